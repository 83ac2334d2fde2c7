"""The solvers of the tags' axis, against answers that share no code with them."""

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from pp_scope import Network, infer
from pp_scope.inference.ep import GROUP, solve_together
from pp_scope.learning.informing import thresholds
from pp_scope.learning.regression import blend_cells, fit_logistic, penalty
from pp_scope.network.tags import TagNetworks


def test_tags_solved_together_match_enumeration_of_each():
    random, count = np.random.default_rng(0), GROUP + 2
    features = sparse.csr_array(random.random((10, 6)) * (random.random((10, 6)) < 0.4))
    shared = Network(np.zeros(10), features, centre=True).with_strength(0.4)
    known = np.where(random.random((10, count)) < 0.15, random.integers(2, size=(10, count)), np.nan)
    networks = TagNetworks(shared, random.normal(-1, 1.5, (10, count)), known)
    moved = 0.0
    for tag, found in enumerate(solve_together(networks)):
        exact = infer(networks[tag], "exact")
        assert found.converged
        # EP's own error at this strength, well under what coupling moves.
        np.testing.assert_allclose(found.proba, exact.proba, atol=0.01)
        free = np.isnan(known[:, tag])
        np.testing.assert_array_equal(found.proba[~free, 1], known[~free, tag])
        moved = max(moved, np.abs(exact.proba[:, 1] - expit(networks.log_odds[:, tag]))[free].max())
    assert moved > 0.1


def test_rows_that_are_equally_likely_do_not_move_each_other():
    features = sparse.csr_array(np.random.default_rng(0).random((12, 5)) < 0.3, dtype=float)
    shared = Network(np.zeros(12), features, centre=True).with_strength(0.1)
    networks = TagNetworks(shared, np.full((12, 1), -3.0), np.full((12, 1), np.nan))
    with_echo = infer(shared.with_scores(np.full(12, -1.5)), "exact").proba[:, 1]
    # What is left is of second order in the couplings.
    assert np.abs(infer(networks[0], "exact").proba[:, 1] - expit(-3)).max() < np.abs(with_echo - expit(-3)).max() / 20


def test_each_regression_is_scikit_learns():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(80, 7)).astype(np.float32), random.random((80, 3)) * 2
    truth = 1.0 * (X @ random.normal(size=(7, 3)) + random.normal(size=(80, 3)) > [0, 2, 4])
    found = X.T @ fit_logistic(lambda dual: dual @ X @ X.T, truth.T > 0, weights.T, exclusive=False, tolerance=1e-3).T
    for tag in range(3):
        theirs = LogisticRegression(**penalty(1.0), fit_intercept=False, tol=1e-8).fit(
            X, truth[:, tag], weights[:, tag]
        )
        # The tolerance asked for, times the length of the weights, with room for single precision.
        np.testing.assert_allclose(found[:, tag], theirs.coef_[0], atol=1e-2)


def test_shared_coefficients_are_recovered_from_a_sample_of_the_cells():
    random = np.random.default_rng(0)
    own = random.normal(size=(3000, 40))
    truth = 1.0 * (random.random(own.shape) < expit(1.5 * own - 3))
    found, _ = blend_cells([own, np.ones(1)], truth, np.ones(own.shape), np.zeros(2), 1.0)
    np.testing.assert_allclose(found, [1.5, -3], atol=0.08)  # four standard errors


def test_thresholds_are_those_that_a_search_finds_best():
    random = np.random.default_rng(0)
    proba = expit(random.normal([-1, -3], 1.5, (20_000, 2)))
    has = random.random(proba.shape) < proba

    def f1(has, chosen):
        return f1_score(has.ravel(), chosen.ravel())

    for each_alike, columns in ((False, [slice(None)]), (True, [[0], [1]])):
        cuts = thresholds(proba, 1.0 * has, np.ones(has.shape), has.mean(axis=0), each_alike)
        for some in columns:
            best = max(f1(has[:, some], proba[:, some] >= cut) for cut in np.arange(0.05, 0.5, 0.02))
            assert f1(has[:, some], (proba >= cuts)[:, some]) > best - 0.005  # the search follows the sample's noise
    assert cuts[1] < cuts[0] - 0.05
