"""A mixture has several modes, and the audit must not agree by luck."""

from dataclasses import replace

import numpy as np

from pp_scope import Network, infer
from pp_scope.audit import audit
from pp_scope.network import Mixture

LABELS = np.arange(40) % 2
POINTS = np.array([[0.0, 4], [0, -4]])[LABELS] + np.random.default_rng(0).normal(size=(40, 2))


def clusters(lean):
    """Training's centres lie across the clusters, so only the global scores' ``lean`` says which is which."""
    mixture = Mixture(POINTS, np.array([[1.0, 0], [-1, 0]]), 0.0, [1e-4, 9.0], prior_counts=5.0)
    points = POINTS * [0, 1]
    return Network(lean * np.eye(2)[LABELS], np.zeros((40, 0)), mixture=mixture.replace(points=points))


def test_two_namings_of_like_mass_are_found_and_ep_is_not_passed():
    result = audit(clusters(lean=0.01), draws=500)
    assert result.verdict == "disagree" and "2 modes" in str(result)
    # The odds of the two namings are exp(40 × 0.01), and 2,000 draws measure a share to about 0.011.
    assert abs(result.evidence.sampled.proba[0, 0] - 1 / (1 + np.exp(-0.4))) < 0.05


def test_one_naming_is_agreed_and_the_other_is_caught():
    network = clusters(lean=1.0)
    found = infer(network)
    assert audit(network, draws=500).verdict == "agree"
    assert audit(network, posterior=replace(found, proba=found.proba[:, ::-1]), draws=500).verdict == "disagree"
    moved = replace(found.centres, mean=found.centres.mean + 0.5 * np.sqrt(found.centres.variance))
    assert audit(network, posterior=replace(found, centres=moved), draws=500).verdict == "disagree"
