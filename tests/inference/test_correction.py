"""The adaptive TAP correction, against enumeration and Gibbs sampling."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from pp_scope import Network, infer
from pp_scope.inference import correction
from tests.support.small_scopes import brute_force, copies, moments, tiny_arguments, topical


def enumerated(bias, couplings):
    states = np.array(list(product((0.0, 1.0), repeat=len(bias))))
    return softmax(states @ bias + (states @ couplings * states).sum(axis=1) / 2) @ states


def test_many_weak_couplings_get_the_reaction_that_mean_field_lacks():
    rng = np.random.default_rng(0)
    couplings = np.triu(rng.uniform(-0.9, 0.9, (16, 16)), 1)  # too weak for any two to share a group
    couplings += couplings.T
    bias, mean_field = rng.normal(0, 1, 16) - couplings.sum(axis=1) / 2, np.full(16, 0.5)
    for _ in range(200):
        mean_field += (expit(bias + couplings @ mean_field) - mean_field) / 2
    exact, found = enumerated(bias, couplings), correction.adaptive_tap(bias, couplings, np.arange(16), mean_field)[0]
    # Mean field errs at second order in the couplings, and TAP at third, with terms of either sign.
    assert np.abs(found - exact).max() < np.abs(mean_field - exact).max() / 5


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_that_fit_in_one_group_are_solved_exactly(n_classes, monkeypatch):
    monkeypatch.setattr(correction, "_JOIN_ABOVE", 0.0)
    arguments = tiny_arguments(n_classes, "everything")
    arguments["prior_variance"] *= 5
    posterior, (proba, mean, variance) = infer(Network(**arguments), correct=True), brute_force(arguments)
    assert_allclose(posterior.proba, proba, atol=1e-6)
    closed_form = infer(Network(**arguments), correct=True, quadrature_threshold=np.inf)
    assert_allclose(moments(closed_form)[1], variance, rtol=1e-5)
    assert_allclose(moments(posterior)[0], mean, atol=0.02)  # these keep the shifts that quadrature gave them


@pytest.mark.parametrize(("n_classes", "few"), [(2, 400), (3, 400), (3, 100)])
def test_copies_in_a_large_scope_no_longer_confirm_each_other(n_classes, few, monkeypatch):
    monkeypatch.setattr(correction, "_FEW_RIVALS", few)
    network = copies(n_classes, sizes=(3,), others=117, coupling=3.0).replace(centre=True)
    truth = infer(network, "gibbs", draws=4000).proba
    assert np.abs(infer(network, correct=False).proba - truth).max() > 0.3
    assert_allclose(infer(network).proba, truth, atol=0.02)  # five Monte Carlo errors of the copies


def test_copies_that_ep_is_all_but_sure_of_are_weighed_too():
    network = Network([0.05] * 3, np.ones((3, 400)), prior_variance=13 / 1600)
    assert infer(network, correct=False).proba.min() < 1e-5
    assert_allclose(infer(network, correct=True).proba, infer(network, "exact").proba, atol=1e-3)  # its tolerance


@pytest.mark.parametrize("network", [topical(99, strength=2.0), topical(200, strength=0.3)], ids=["small", "weak"])
def test_small_or_weakly_coupled_scopes_are_left_alone(network):
    assert_array_equal(infer(network).proba, infer(network, correct=False).proba)


def test_a_correction_that_does_not_settle_leaves_the_answer_alone(monkeypatch):
    monkeypatch.setattr(correction, "_MAX_STEPS", 1)
    network = topical(40, strength=2.0)
    assert_array_equal(infer(network, correct=True).proba, infer(network, correct=False).proba)
