"""Gibbs sampling against a brute-force reading, enumeration and NUTS, within its own Monte Carlo error."""

from copy import copy

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.signal import lfilter
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from pp_scope import InputError, Network, infer
from pp_scope.audit import audit
from pp_scope.inference import chains, gibbs
from pp_scope.network import Mixture
from tests.support.small_scopes import (
    VARIANTS,
    brute_force,
    copies,
    embedded,
    moments,
    tiny_arguments,
    topical,
    two_clusters,
)

#: Errors are estimated with 31 degrees of freedom. One of a few hundred gaps passes 5 of them once in a hundred seeds.
ERRORS = 5


def sampled(network, draws=4000):
    starts = [softmax(network.prior_logits, axis=1)]
    run = chains.Chains(gibbs.Gibbs(network, starts, 200, np.random.default_rng(0)), starts)
    run.extend(draws)
    return run


def errors_off(run, truth, truth_error=0.0):
    """The largest gap in a probability, in Monte Carlo errors. Single precision adds a little to each."""
    error = np.hypot(run.proba_error(), truth_error) + 1e-5
    assert error.max() < 0.015  # or agreement would say little
    # A marginal too small for draws to measure is approximated, and promised only to be that small.
    found, truth = (np.maximum(each, chains._UNMEASURED) for each in (run.posterior().proba, truth))
    return (np.abs(found - truth) / error).max()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("n_classes", "binary_scores"), [(2, True), (2, False), (5, False)])
def test_gibbs_matches_a_brute_force_reading(n_classes, binary_scores, variant):
    arguments = tiny_arguments(n_classes, variant, rows=5, binary_scores=binary_scores)
    run, (proba, mean, variance) = sampled(Network(**arguments)), brute_force(arguments)
    found_mean, found_variance = moments(run.posterior())
    assert errors_off(run, proba) < ERRORS
    assert (np.abs(found_mean - mean) < ERRORS * run.column_error() + 1e-5).all()
    assert_allclose(found_variance, variance, rtol=0.08)  # four errors of a variance from 5,000 effective draws


def clustered(words):
    """Two clusters across training's centres, so that only a swap renames them. One row of a third class is known."""
    rng, side = np.random.default_rng(0), np.array([1, 1, 1, -1, -1, -1, 0])
    points = np.column_stack([6.0 * (side == 0), 5.0 * side]) + rng.normal(0, 0.5, (7, 2))
    mixture = Mixture(points, np.array([[0, 0.5], [0, -0.5], [6, 0]]), [0.5, 0.0], [0.1, 9.0], 1.0, 3.0)
    features = rng.random((7, 3 * words)) < 0.5
    return Network(rng.normal(0, 0.2, (7, 3)), features, prior_variance=0.05, known_labels={6: 2}, mixture=mixture)


@pytest.mark.parametrize("words", [False, True])
def test_gibbs_weighs_the_namings_of_a_mixture(words):
    run, exact = sampled(network := clustered(words)), infer(network, "exact")
    assert 0.1 < exact.proba[0, 0] < 0.9 and errors_off(run, exact.proba) < ERRORS
    gaps = np.abs(run.posterior().centres.mean - exact.centres.mean).T
    assert (gaps < ERRORS * run.column_error()[-2:] + 1e-3).all()  # and what a class adds once in a thousand draws


@pytest.mark.parametrize("network", [topical(30, 2, 1.0), topical(30, 5, 0.4), embedded(130)], ids=["2", "5", "full"])
def test_gibbs_matches_nuts(network):
    nuts = audit(network, method="nuts", draws=1000).evidence
    assert errors_off(sampled(network, 2000), nuts.sampled.proba, nuts.sampled_error) < ERRORS


@pytest.mark.parametrize("n_classes", [2, 5])
def test_cluster_moves_weigh_modes_that_plain_draws_cannot_leave(n_classes, monkeypatch):
    network = copies(n_classes, others=2)
    assert errors_off(sampled(network), infer(network, "exact").proba) < ERRORS
    monkeypatch.setattr(gibbs, "MAX_CLUSTERS", 0)
    with pytest.warns(ConvergenceWarning, match="did not converge in 1,000 draws"):
        infer(network, "gibbs", draws=1000)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_any_overlapping_clusters_leave_the_distribution_alone(n_classes, monkeypatch):
    arguments = tiny_arguments(n_classes, "centred")
    arguments["prior_variance"] *= 3
    rows = len(Network(**arguments).free_rows)
    members = sparse.csr_array(np.tri(rows) - np.tri(rows, k=-3))
    monkeypatch.setattr(gibbs.Clusters, "chosen", lambda model, probas: gibbs.Clusters(model, members))
    assert errors_off(sampled(Network(**arguments)), brute_force(arguments)[0]) < ERRORS


def test_swapping_classes_weighs_the_mirror_mode():
    # Each mode is all but a single labelling, and the mirror is 2 · 24 · 0.02 nats down.
    assert errors_off(sampled(two_clusters(24, 0.02)), softmax(np.repeat([[0, 0.96], [0.96, 0]], 12, 0), 1)) < ERRORS


def with_half_the_fields(swap_classes):
    def spoiled(model, *rest):
        model = copy(model)
        model.fields = model.fields / 2
        return swap_classes(model, *rest)

    return spoiled


FAULTS = {
    "the weights' scale": (chains.Sampler, "labelled", lambda real: lambda self, w, *rest: real(self, w / 2, *rest)),
    "the labels' odds": (chains, "choose", lambda real: lambda proba, rng: real(proba**1.3, rng)),
    "the swap's odds": (gibbs, "swap_classes", with_half_the_fields),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    (owner, name, spoil), arguments = FAULTS[fault], tiny_arguments(2, "plain")
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    assert errors_off(sampled(Network(**arguments), 8000), brute_force(arguments)[0]) > 2 * ERRORS


def test_the_diagnostics_match_the_closed_forms_of_an_autoregression():
    scores = lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((200, 4, 4000)))
    scores[0, 0] += 2.5  # one chain apart, by two standard deviations
    batches = np.array(np.split(scores.T, 8))
    r_hat, ess = chains.split_diagnostics(batches.mean(axis=1), (batches**2).mean(axis=1), 4000)
    assert r_hat[0] == pytest.approx(np.sqrt(1 + 4 * 12 / 56), rel=0.05) and r_hat[1:].max() < 1.01
    assert 1 / np.mean(1 / ess[1:]) == pytest.approx(16_000 * 0.4 / 1.6, rel=0.07)  # four errors of 0.25 / √199


def test_doubled_chains_equal_long_ones_and_a_replay_gives_the_draws_that_were_summed():
    doubled, long = sampled(topical(), 64), sampled(topical(), 256)
    doubled.extend(64)
    doubled.extend(128)
    assert_allclose(doubled.proba_error(), long.proba_error(), atol=1e-6)  # sums in single precision
    assert_allclose(doubled.replay(256, [0])[0].mean(axis=(0, 1)), long.posterior().proba, atol=1e-6)


@pytest.mark.parametrize("features", [np.zeros((3, 0)), np.ones((3, 2))])
def test_no_features_or_no_variance_gives_logistic_regression(features):
    posterior = infer(Network([0.3, -1.0, 50.0], features, 0.0, 0.0), "gibbs")
    assert posterior.converged and posterior.method == "gibbs"
    assert_allclose(posterior.proba, softmax(np.outer([0.3, -1.0, 50.0], [-1, 1]), axis=1), atol=1e-5)  # float32


def test_an_overflow_gives_the_prior_and_says_so():
    network = Network([0.3, -1.0], np.ones((2, 1)), 0.0, 1e300)
    with pytest.warns(ConvergenceWarning, match="overflowed"):
        posterior = infer(network, "gibbs")
    assert posterior.status == "non-finite"
    assert_allclose(posterior.proba, softmax(network.logits, axis=1))


def test_the_seed_alone_decides_the_draws_whatever_the_x64_setting():
    with jax.enable_x64(True):
        first = infer(topical(), "gibbs", seed=1)
    assert_array_equal(infer(topical(), "gibbs", seed=1).proba, first.proba)
    assert not np.array_equal(infer(topical(), "gibbs", seed=2).proba, first.proba)


@pytest.mark.parametrize("option", [{"draws": 0}, {"draws": 1e3}, {"warmup": -1}, {"seed": None}])
def test_bad_settings_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        infer(topical(), "gibbs", **option)
