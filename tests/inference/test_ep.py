"""EP against enumeration, closed forms and its own defining property."""

import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import quad
from scipy.special import expit, logit, softmax
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

from pp_scope import InputError, Network, infer
from pp_scope.inference import ep
from pp_scope.inference.ep import lay_out
from pp_scope.inference.sweep import edge_messages, gauss_hermite, probabilities, sweep
from tests.support.small_scopes import VARIANTS, brute_force, embedded, moments, tiny_arguments, topical

WEAK = 0.02  # the accuracy that is promised at ρ ≤ 0.3


def at_strength(arguments, strength):
    return arguments | {"prior_variance": Network(**arguments).with_strength(strength).prior_variance}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("n_classes", "binary_scores"), [(2, True), (2, False), (3, False), (4, False)])
def test_ep_matches_a_brute_force_reading_at_weak_coupling(n_classes, binary_scores, variant):
    arguments = at_strength(tiny_arguments(n_classes, variant, binary_scores=binary_scores), 0.3)
    posterior, (proba, mean, variance) = infer(Network(**arguments)), brute_force(arguments)
    found_mean, found_variance = moments(posterior)
    # The intercept couples every pair of rows beyond what ρ counts, and about doubles the strength here.
    assert_allclose(posterior.proba, proba, atol=WEAK * (1 + ("intercept_variance" in arguments)))
    # Well inside the quarter of a standard deviation that the audit allows.
    assert np.abs((found_mean - mean) / np.sqrt(variance)).max() < 0.1
    assert_allclose(np.sqrt(found_variance), np.sqrt(variance), rtol=0.1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_chain_of_strong_words_needs_the_quadrature(n_classes):
    scores = np.zeros((6, n_classes))
    scores[0, -1], scores[3, 0] = 3, 2
    network = Network(scores, np.eye(6, 5) + np.eye(6, 5, -1), prior_variance=0.8 / n_classes)
    exact = infer(network, "exact").proba
    assert_allclose(infer(network).proba, exact, atol=WEAK / 2)
    assert np.abs(infer(network, quadrature_threshold=np.inf).proba - exact).max() > 0.05  # the audit's tolerance


@given(st.integers(0, 10**6), st.sampled_from([2, 3]), st.sampled_from(["plain", "centred"]), st.floats(0.01, 0.3))
def test_any_tiny_network_is_close_at_weak_coupling(seed, n_classes, variant, strength):
    network = Network(**tiny_arguments(n_classes, variant, rows=8, features=5, seed=seed)).with_strength(strength)
    assert_allclose(infer(network).proba, infer(network, "exact").proba, atol=WEAK)


@pytest.mark.parametrize("features", [np.zeros((5, 0)), np.zeros((5, 2)), np.ones((5, 2))])
@pytest.mark.parametrize("shape", [(5,), (5, 3)])
def test_no_features_or_no_variance_gives_logistic_regression(features, shape):
    scores = np.random.default_rng(0).normal(size=shape)
    expected = softmax(scores, axis=1) if scores.ndim == 2 else expit(2 * np.outer(scores, [-1, 1]))
    assert_allclose(infer(Network(scores, features, 0.0, 0.0)).proba, expected, atol=1e-12)


def test_evidence_moves_another_label_through_a_shared_unseen_word():
    """The paper's Fig. 2. Row 1 shares a word with row 0, row 2 with row 1 alone, and row 3 with nobody."""
    words = [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]]
    up, down = (infer(Network([evidence, 0, 0, 0], words, 0.0, 0.3)) for evidence in (2.0, -2.0))
    # On a chain, each link multiplies the mean label by tanh σ².
    assert_allclose(up.proba[:3, 1], (1 + np.tanh(2) * np.tanh(0.3) ** np.arange(3)) / 2, atol=WEAK)
    assert up.proba[3, 1] == pytest.approx(0.5, abs=1e-9) and up.weight_mean[0] > up.weight_mean[1] > 0
    assert_allclose(down.proba, up.proba[:, ::-1], atol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_order_of_rows_and_features_changes_nothing(n_classes):
    network, rng = topical(40, n_classes, strength=1.5), np.random.default_rng(0)
    rows, columns = rng.permutation(40), rng.permutation(network.n_features)
    shuffled = network.replace(
        global_scores=network.global_scores[rows], local_features=network.local_features[rows][:, columns]
    )
    first, second = infer(network), infer(shuffled)
    assert_allclose(second.proba, first.proba[rows], atol=1e-9)  # only the order of sums differs
    assert_allclose(second.weight_mean, first.weight_mean[columns], atol=1e-9)


def test_the_message_to_a_label_is_the_integral_that_it_stands_for():
    value, log_odds, deviation = 0.7, -1.3, 1.1
    with jax.enable_x64(True):
        rule = gauss_hermite(11, np.dtype(float))
        found, _ = edge_messages(rule, np.float64(value), np.array([log_odds]), np.array([deviation]))
    mean, _ = quad(lambda x: expit(log_odds + value * x) * norm.pdf(x, scale=deviation), -12, 12)
    assert float(found[0]) == pytest.approx(logit(mean) - log_odds, abs=1e-6)  # 11 nodes, on a smooth integrand


@pytest.mark.parametrize("n_classes", [2, 4])
def test_one_more_undamped_sweep_leaves_a_solution_unchanged(n_classes):
    problem = lay_out(topical(40, n_classes, strength=2.0), ep.FINE)
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        final = ep.iterate(problem, np.int32(1000), np.float64(0.9), np.float64(1e-9), nodes=11)
        again, *_ = jax.jit(sweep)(problem, gauss_hermite(11, np.dtype(float)), final.beliefs)
        assert_allclose(probabilities(again.fields), probabilities(final.beliefs.fields), atol=1e-8)


def test_the_closed_form_and_the_coarse_setting_agree_with_quadrature_everywhere(monkeypatch):
    network = topical(300, strength=2.0)
    full = infer(network, quadrature_threshold=0, correct=False).proba
    # Each of a row's seven or so edges may be off by the threshold, and a probability by a quarter of that.
    assert_allclose(infer(network, correct=False).proba, full, atol=2e-3)
    monkeypatch.setattr(ep, "LARGE_EDGES", 0)
    assert_allclose(infer(network, correct=False).proba, full, atol=2e-2)


def test_many_classes_take_the_coarse_setting_and_keep_their_answer(monkeypatch):
    network = topical(100, n_classes=12, strength=0.4, evidence=2.0)
    assert ep.settings_for(network) == ep.COARSE and ep.settings_for(topical(100, 4)) == ep.FINE
    coarse = infer(network).proba
    assert infer(network, tolerance=1e-9).converged  # beyond single precision
    monkeypatch.setattr(ep, "FEW_CLASSES", 12)
    assert_allclose(coarse, infer(network).proba, atol=1e-2)  # a fifth of what the audit allows


@pytest.mark.parametrize("n_classes", [2, 3])
def test_full_columns_are_a_dense_product_with_the_same_answer(n_classes, monkeypatch):
    network = embedded(150, n_classes)
    layout, dense = lay_out(network, ep.FINE).layout, infer(network)
    assert np.count_nonzero(layout.full.values) == 149 * 32
    assert np.count_nonzero(layout.by_row.values) == network.local_features.nnz - 149 * 32
    monkeypatch.setattr("pp_scope.network._MIN_FULL_COLUMNS", 33)
    plain = network.replace()
    assert lay_out(plain, ep.FINE).layout.full is None
    assert plain.coupling_strength == pytest.approx(network.coupling_strength)
    for found, wanted in zip((dense.proba, *moments(dense)), (infer(plain).proba, *moments(infer(plain))), strict=True):
        assert_allclose(found, wanted, atol=1e-9)  # only the order of sums differs


def test_tiny_steps_do_not_pass_for_convergence():
    network = topical(30, strength=1.0)
    with pytest.warns(ConvergenceWarning, match="did not converge in 20 sweeps"):
        stopped = infer(network, damping=0.01, max_iterations=20)
    assert (stopped.status, stopped.iterations) == ("exhausted", 20) and stopped.residual > 1e-2
    patient = infer(network, damping=0.01, max_iterations=10_000)
    assert_allclose(patient.proba, infer(network).proba, atol=2e-3)  # a few times the tolerance


@pytest.mark.parametrize("rows", [10, 50_000])
def test_one_word_in_every_row_is_stable(rows):
    scores = np.random.default_rng(0).normal(0.3, 1, rows)
    posterior = infer(Network(scores, sparse.csr_array(np.ones((rows, 1))), 0.0, 0.5))
    assert posterior.converged and posterior.proba[:, 1].min() > 0.9 and posterior.weight_mean[0] > 0


@pytest.mark.parametrize("variance", [1.0, 1e4, 1e300])
@pytest.mark.parametrize("centre", [False, True])
def test_extreme_scores_copies_and_wide_priors_give_finite_probabilities_or_say_why(variance, centre):
    scores, words = np.repeat([50.0, -50.0, 0.1], 4), np.repeat([[1, 1, 0], [0, 1, 1], [1, 0, 1]], 4, axis=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        posterior = infer(Network(scores, words, 0.0, variance, centre=centre))
    assert np.isfinite(posterior.proba).all()
    assert_allclose(posterior.proba.sum(axis=1), 1)
    assert posterior.converged != any(warning.category is ConvergenceWarning for warning in caught)
    assert posterior.status != "non-finite" or posterior.repairs


def test_scopes_of_many_sizes_share_a_few_compilations():
    before = ep.iterate._cache_size()
    for rows in range(200, 1000, 40):
        infer(topical(rows), correct=False)
    assert ep.iterate._cache_size() - before <= 4  # these 20 sizes span two sizes of block, each with two of edges


@pytest.mark.parametrize("options", [{"damping": 0}, {"damping": 1.5}, {"tolerance": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        infer(topical(), **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.0, np.nan], np.ones((2, 1))), "global_scores contains NaN"),
        (([0.0, 1.0], np.ones((3, 1))), r"shape \(2, d\)"),
        (([0.0, 1.0], np.ones((2, 1)), [1.0, 2.0]), "prior_mean must be a scalar or have shape"),
        (([0.0, 1.0], np.ones((2, 1)), 0.0, -1.0), "must not be negative"),
    ],
)
def test_bad_networks_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Network(*arguments)


def test_a_copy_that_shares_the_design_equals_one_built_afresh():
    network = Network(**tiny_arguments(3, "everything"))
    infer(network, "exact")  # whatever is cached must not outlive the change
    shared = network.with_scores(-network.global_scores).with_strength(0.3)
    assert_allclose(shared.prior_logits, shared.replace().prior_logits)
    assert_allclose(infer(shared).proba, infer(shared.replace()).proba, atol=1e-12)
    assert shared.replace().coupling_strength == pytest.approx(0.3) != network.coupling_strength
    with pytest.raises(InputError, match="have shape"):
        network.with_scores(np.zeros(6))


@pytest.mark.parametrize("rows", [20, 150, 250])
def test_the_strength_is_the_top_eigenvalue_of_the_dense_couplings(rows, monkeypatch):
    monkeypatch.setattr("pp_scope.network._SMALL_CELLS", 1000)  # each size takes a way of its own
    network = embedded(rows) if rows > 20 else topical(rows)
    network = network.replace(prior_variance=np.linspace(0.1, 1, network.n_features))
    centred = network.local_features.toarray()
    centred = centred[centred.any(axis=1)]
    centred -= centred.mean(axis=0)
    couplings = centred * network.prior_variance @ centred.T
    np.fill_diagonal(couplings, 0)
    assert network.coupling_strength == pytest.approx(np.linalg.eigvalsh(couplings)[-1], rel=1e-5)  # Lanczos's
