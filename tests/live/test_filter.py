"""The filter against dense algebra and against NUTS."""

import numpy as np
import pytest
from scipy.special import softmax

from pp_scope import Network, infer
from pp_scope.inference.mixture import given
from pp_scope.learning.live import Filter, Seen
from pp_scope.learning.space import Space
from pp_scope.network import Mixture

CENTRES, B, OWN = np.array([[0.0, 0.0], [4.0, 0.0], [0.0, 4.0]]), np.array([1.0, 0.5]), np.array([0.2, 0.3])
MIX = np.array([0.5, 0.3, 0.2])
#: Every weight is one, nothing is forgotten, labels do not persist, and the density is all but Gaussian.
PLAIN = Filter(Space(np.eye(2), CENTRES, np.eye(2), B, OWN, MIX, scopes=3), np.array([[1.0, 1, 1, 0, 0]]))
PLAIN.shift_variance, PLAIN.centre_variance, PLAIN.freedom, PLAIN.rate = B, OWN, 1e9, 1.0


def run(flat, points, known):
    state = PLAIN.start()
    for row in map(Seen, flat, points, np.ones((len(flat), 1)), known):
        logits, state = PLAIN.step(state, row)
    return softmax(logits.ravel()), given(PLAIN, state.counts, state.sums)


def sample(rows):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, rows, p=MIX)
    return labels, CENTRES[labels] + [1.0, -0.5] + rng.standard_normal((rows, 2)), rng.normal(0, 0.5, (rows, 3))


def test_with_every_label_known_the_state_is_the_closed_form_posterior():
    labels, points, logits = sample(40)
    _, found = run(softmax(logits, axis=1), points, members := np.eye(3)[labels])
    for axis in range(2):
        prior = np.linalg.inv(B[axis] + OWN[axis] * np.eye(3))
        covariance = np.linalg.inv(prior + members.T @ members)
        mean = covariance @ (prior @ CENTRES[:, axis] + members.T @ points[:, axis])
        assert found.centres[0, :, axis] == pytest.approx(mean, abs=1e-10)  # Only rounding differs.
        assert found.centre_variance[0, :, axis] == pytest.approx(np.diag(covariance), abs=1e-10)


def test_a_short_unlabelled_run_ends_where_nuts_does():
    _, points, logits = sample(60)
    points[-1] = [3.0, -0.5]  # between two classes, so that the last answer turns on what was learned
    last, found = run(softmax(logits + np.log(MIX), axis=1), points, np.zeros((60, 3)))
    network = Network(logits, np.zeros((60, 0)), mixture=Mixture(points, CENTRES, B, OWN, 1.0, 1e4 * MIX))
    sampled = infer(network, "nuts", draws=500)
    assert 0.1 < sampled.proba[-1].max() < 0.9 and np.abs(sampled.centres.mean - CENTRES).max() > 0.5
    # One pass never revises an early row. That gets the audit's 0.05, and sampling as much again.
    assert last == pytest.approx(sampled.proba[-1], abs=0.1)
    unlearned, _ = run(softmax(logits[-1:] + np.log(MIX), axis=1), points[-1:], np.zeros((1, 3)))
    assert np.abs(last - sampled.proba[-1]).max() < np.abs(unlearned - sampled.proba[-1]).max()
    assert (np.abs(found.centres[0] - sampled.centres.mean) < np.sqrt(sampled.centres.variance) / 2).all()
