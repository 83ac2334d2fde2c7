from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import softmax

from pp_scope import Network, infer
from pp_scope.audit import audit
from pp_scope.audit.modes import find_modes
from tests.support.small_scopes import topical, two_clusters


def modes_of(network):
    return find_modes(network, softmax(network.logits, axis=1), "abc", 0)


@pytest.mark.parametrize("evidence", [0.0, 1e-3, 0.02])
def test_competing_modes_are_named_and_inconclusive(evidence):
    result = audit(two_clusters(24, evidence))
    assert result.verdict == "inconclusive"
    assert "2 modes" in result.reasons[0] and "24 labels differ" in result.reasons[0]
    assert "--known" in result.remedies[0]


def test_an_ep_that_is_right_by_symmetry_does_not_agree_by_luck():
    network = two_clusters(12, 0.0)
    result = audit(network, posterior=replace(infer(network, "exact"), method="ep"))
    assert result.max_gap < 1e-6 and result.verdict != "agree" and "2 modes" in str(result)


def test_enumeration_proves_ep_wrong_between_two_modes():
    result = audit(two_clusters(12, 0.01))
    assert result.verdict == "disagree" and "2 modes" in str(result)


def test_a_negligible_mirror_mode_is_named_and_excluded():
    result = audit(two_clusters(24, 0.5), class_names=["ham", "spam"])
    mirror = result.modes().iloc[1]
    assert result.verdict == "agree"
    assert mirror["start"] == "ham and spam flipped" and mirror["negligible"] and not mirror["share_of_draws"]
    assert mirror["log_mass"] == pytest.approx(-24, abs=0.01)  # both modes are all but single labellings


def test_an_answer_in_the_negligible_mode_disagrees():
    network = two_clusters(24, 0.5)
    result = audit(network, posterior=infer(network.replace(global_scores=-network.global_scores)))
    assert result.verdict == "disagree" and "EP settled in a negligible mode" in str(result)


def test_known_labels_settle_the_competition():
    assert audit(two_clusters(24, 1e-3).replace(known_labels={0: 1, 23: 0})).verdict == "agree"


def test_the_one_class_modes_of_an_uncentred_network_are_found():
    scores = np.tile([0.05, 0.0, -0.05], (20, 1))
    modes = modes_of(Network(scores, np.ones((20, 1)), prior_variance=0.3))
    assert [mode.proba[0].argmax() for mode in modes] == [0, 1, 2]
    assert [mode.share for mode in modes] == pytest.approx(softmax([1, 0, -1]), abs=1e-3)


def test_a_few_copies_that_flip_together_are_a_mode():
    plain = topical(30, evidence=3.0)
    scores, copies = plain.global_scores.copy(), (np.arange(30) < 5)[:, None]
    scores[:5] = 0.02
    words = np.hstack([plain.local_features.toarray() * ~copies, copies])
    modes = modes_of(Network(scores, words, prior_variance=np.append(plain.prior_variance / 10, 2.0)))
    assert [mode.share for mode in modes] == pytest.approx(softmax([0.1, -0.1]), abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_the_masses_match_enumeration(seed):
    network = topical(14, strength=3.0, evidence=0.3, seed=seed)
    modes, features = modes_of(network), network.design.dense()
    spins = np.array(list(product([-1, 1], repeat=14)))
    mass = softmax(spins @ network.global_scores + (spins @ features) ** 2 @ network.design.variance / 2)
    nearest = np.argmin([((spins - (2 * mode.proba[:, 1] - 1)) ** 2).sum(axis=1) for mode in modes], axis=0)
    assert len(modes) > 1
    # The audit leaves a tenfold margin before it calls a mode negligible: a factor of two is well inside it.
    assert np.abs(np.log([mode.share for mode in modes] / np.bincount(nearest, mass))).max() < np.log(2)
