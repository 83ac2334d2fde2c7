"""Networks with measurements: every backend against dense algebra, which shares no code with them."""

from itertools import product

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy.special import gammaln, logsumexp, softmax
from scipy.stats import dirichlet, multivariate_normal, norm

from pp_scope import InputError, Network, infer
from pp_scope.inference.mixture import search
from pp_scope.model import network_model
from pp_scope.network import Mixture


def tiny(n_classes, words=False, rows=6, **arguments):
    rng = np.random.default_rng(n_classes)
    centres = rng.normal(size=(n_classes, 2))
    points = centres[np.arange(rows) % n_classes] + rng.normal(size=(rows, 2)) + 0.5
    mixture = Mixture(points, centres, [0.6, 0.0], [0.1, 0.3], 0.7, rng.uniform(2, 5, n_classes))
    features = rng.random((rows, 3 * words)) < 0.5
    scores = rng.normal(size=(rows, n_classes))
    return Network(scores, features, prior_variance=0.05, mixture=mixture, **arguments)


def dense_answer(network):
    """Given the labels, each direction of the points is one Gaussian vector. So are the centres, given that."""
    mixture, k, inside = network.mixture, network.n_classes, network.row_weights > 0
    couplings = network.design.dense() * network.design.variance @ network.design.dense().T
    masses, answers = [], []
    for labelling in product(range(k), repeat=network.n_rows):
        labels = np.eye(k)[list(labelling)]
        mass = (labels * network.logits).sum() + k / 2 * (couplings * (labels @ labels.T)).sum()
        mass += gammaln(mixture.prior_counts + labels[inside].sum(axis=0)).sum()
        moments = []
        for z, m, b, own in zip(
            mixture.points[inside].T, mixture.centres.T, mixture.shift_variance, mixture.centre_variance, strict=True
        ):
            prior, y = b + own * np.eye(k), labels[inside]
            seen = y @ prior @ y.T + np.eye(len(y)) / mixture.precision
            mass += multivariate_normal.logpdf(z, y @ m, seen)
            gain = np.linalg.solve(seen, y @ prior).T
            mean = m + gain @ (z - y @ m)
            moments.append([mean, mean**2 + np.diag(prior - gain @ y @ prior)])
        masses.append(mass)
        answers.append((labels, np.transpose(moments, (1, 2, 0))))
    proba, (mean, square) = (np.tensordot(softmax(masses), each, 1) for each in zip(*answers, strict=True))
    return proba, mean, square - mean**2


@pytest.mark.parametrize("n_classes, words", [(2, True), (3, False)])
def test_enumeration_is_the_dense_answer(n_classes, words):
    network = tiny(n_classes, words, rows=5, known_labels={0: 1}, row_weights=[1, 1, 0, 1, 1])
    found, (proba, mean, variance) = infer(network, "exact"), dense_answer(network)
    assert found.proba == pytest.approx(proba, abs=1e-9)
    assert found.centres.mean == pytest.approx(mean, abs=1e-9)
    assert found.centres.variance == pytest.approx(variance, abs=1e-9)


@pytest.mark.parametrize(
    "method, words", [("ep", False), ("ep", True), ("gibbs", False), ("gibbs", True), ("nuts", True)]
)
def test_each_backend_matches_enumeration(method, words):
    network = tiny(3, words, rows=8, known_labels={0: 1}, row_weights=np.arange(8) != 2)
    found, exact = infer(network, method, **({"draws": 500} if method == "nuts" else {})), infer(network, "exact")
    # The audit's own tolerance, and over four standard errors of a sampled probability.
    assert found.proba == pytest.approx(exact.proba, abs=0.05)
    for name in ("mean", "mix"):
        assert getattr(found.centres, name) == pytest.approx(getattr(exact.centres, name), abs=0.1)  # 0.2 deviations
    assert np.sqrt(found.centres.variance) == pytest.approx(np.sqrt(exact.centres.variance), rel=0.15, abs=1e-6)
    assert found.weight_mean == pytest.approx(exact.weight_mean, abs=0.04)


def test_the_numpyro_model_is_the_stated_density():
    network, rng = tiny(3, known_labels={0: 1}), np.random.default_rng(0)
    mixture, moves, mix = network.mixture, rng.normal(size=(4, 2)), np.array([0.2, 0.3, 0.5])
    centres = mixture.centres + moves[0] * mixture.shift_variance**0.5 + moves[1:] * mixture.centre_variance**0.5
    logits = network.logits + np.log(mix) + mixture.precision * (mixture.points @ centres.T - (centres**2).sum(1) / 2)
    wanted = logsumexp(logits, axis=1).sum() + norm.logpdf(moves).sum() + dirichlet.logpdf(mix, mixture.prior_counts)
    with jax.enable_x64(True):
        found, _ = log_density(network_model, (network,), {}, {"moves": moves, "mix": mix})
    assert float(found) == pytest.approx(wanted, abs=1e-9)


def test_ep_is_exact_for_one_unknown_row():
    network = tiny(3, known_labels={row: row % 3 for row in range(1, 6)})
    assert infer(network).proba == pytest.approx(infer(network, "exact").proba, abs=1e-4)  # single precision


def test_a_mixture_that_tells_nothing_leaves_eq_2():
    network = tiny(3, words=True)
    silent = Mixture(np.zeros((6, 1)), np.zeros((3, 1)), 0, 0, prior_counts=1e7)
    plain = infer(network.replace(mixture=None), "exact")
    assert infer(network.replace(mixture=silent), "exact").proba == pytest.approx(plain.proba, abs=1e-5)


def test_ep_finds_the_clusters_where_the_first_start_splits_one():
    """The shift puts one cluster between two of training's centres, and two others near a third."""
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [20, 20, 60])
    centres = np.array([[0.0, 0], [8, 0], [16, 0]])
    points = np.array([[0.0, 0], [0, 9], [12, 4]])[labels] + rng.normal(size=(100, 2))
    found = infer(Network(np.zeros((100, 3)), np.zeros((100, 0)), mixture=Mixture(points, centres, 1, 20)))
    assert len(set(zip(labels, found.proba.argmax(axis=1), strict=True))) == 3


def test_a_small_class_that_many_rows_share_is_swept_until_it_settles():
    """No row has more than a few hundredths of it, so each row's own change passes the tolerance too early."""
    points = np.random.default_rng(0).normal(size=(4000, 8)) / np.sqrt(0.7)
    mixture = Mixture(points, np.zeros((2, 8)), 0.0, 0.5, 0.7, 1000.0)
    network = Network(np.tile([0, -4], (4000, 1)), np.zeros((4000, 0)), mixture=mixture)
    found, settled = infer(network).centres, infer(network, tolerance=1e-7).centres
    # Fifty more sweeps settle it, and each could move it by the tolerance of 0.0002.
    assert (np.abs(found.mean - settled.mean) / np.sqrt(settled.variance)).max() < 0.01


def test_the_search_places_the_rows_beyond_its_sample_and_leaves_those_outside_alone():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 3
    centres, scores = 12 * np.eye(3), rng.normal(size=(6000, 3))
    mixture = Mixture(centres[labels] + 3 + rng.normal(size=(6000, 3)), centres, 9.0, 1.0)
    inside = np.arange(6000) % 4 > 0
    found = search(Network(scores, np.zeros((6000, 0)), row_weights=inside, mixture=mixture))
    assert (found.argmax(axis=1) == labels)[inside].all()  # the clusters are 17 deviations apart
    assert np.exp(found[~inside]) == pytest.approx(softmax(scores[~inside], axis=1))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"points": np.zeros((5, 2))}, "shape"),
        ({"centres": np.full((2, 2), np.nan)}, "NaN"),
        ({"centre_variance": -1}, "negative"),
        ({"precision": 0}, "positive"),
    ],
)
def test_a_bad_mixture_is_refused(change, message):
    network = tiny(2)
    with pytest.raises(InputError, match=message):
        network.replace(mixture=network.mixture.replace(**change))
