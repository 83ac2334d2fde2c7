from itertools import product

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy.special import softmax

from pp_scope import InputError, Network, infer
from pp_scope.inference import exact
from pp_scope.model import network_model
from pp_scope.network import contrasts
from tests.support.small_scopes import VARIANTS, brute_force, moments, read_plainly, tiny_arguments


def assert_marginals(posterior, expected, tolerance):
    for found, wanted in zip((posterior.proba, *moments(posterior)), expected, strict=True):
        assert_allclose(found, wanted, atol=tolerance, rtol=0)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("n_classes", "binary_scores"), [(2, True), (2, False), (3, False), (4, False)])
def test_enumeration_matches_a_brute_force_reading(n_classes, binary_scores, variant):
    arguments = tiny_arguments(n_classes, variant, binary_scores=binary_scores)
    assert_marginals(infer(Network(**arguments), "exact"), brute_force(arguments), 1e-12)  # rounding alone


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_enumeration_matches_the_integral_of_the_numpyro_density(n_classes, variant):
    intercept = variant in ("intercept", "everything")
    arguments = tiny_arguments(n_classes, variant, features=(3 if n_classes == 2 else 2) - intercept)
    network = Network(**arguments)
    shape = len(network.design.variance), n_classes - 1
    nodes, masses = np.polynomial.hermite_e.hermegauss(20)
    grid = np.array(list(product(range(20), repeat=np.prod(shape))))

    def evaluate(point):
        density, trace = log_density(network_model, (network,), {}, {"standard": point})
        return density, trace["weights"]["value"]

    with jax.enable_x64(True):
        density, weights = map(np.asarray, jax.jit(jax.vmap(evaluate))(nodes[grid].reshape(-1, *shape)))
    mass = softmax(density + (nodes**2 / 2 + np.log(masses))[grid].sum(axis=1))
    scores, values, _, _ = read_plainly(arguments)
    mean = np.tensordot(mass, weights, 1)
    proba = np.tensordot(mass, softmax(scores + values @ weights, axis=-1), 1)
    # The integrands are Gaussians shifted by under 4 SD, which 20 nodes integrate to better than this.
    expected = proba, mean, np.tensordot(mass, (weights - mean) ** 2, 1)
    assert_marginals(infer(network, "exact"), expected, 1e-6)


def test_the_binary_model_is_equation_2_as_printed():
    arguments = tiny_arguments(2, "plain")
    h, z, mean, variance = arguments.values()
    standard = np.random.default_rng(1).standard_normal(3)
    with jax.enable_x64(True):
        found, _ = log_density(network_model, (Network(**arguments),), {}, {"standard": standard[:, None]})
    labels = np.log(2 * np.cosh(h + z @ (mean + np.sqrt(variance) * standard))).sum()
    assert float(found) == pytest.approx(labels - (standard**2 + np.log(2 * np.pi)).sum() / 2, abs=1e-12)


@pytest.mark.parametrize("k", [2, 3, 40])
def test_contrasts_give_the_stated_prior_covariance(k):
    assert_allclose(contrasts(k).T @ contrasts(k), k * np.eye(k) - 1, atol=1e-12)


def test_labellings_that_span_several_blocks_are_all_counted(monkeypatch):
    monkeypatch.setattr(exact, "_BLOCK_CELLS", 100)
    arguments = tiny_arguments(3, "centred")
    assert_marginals(infer(Network(**arguments), "exact"), brute_force(arguments), 1e-12)


def test_extreme_scores_and_a_very_wide_prior_stay_exact():
    arguments = tiny_arguments(2, "centred") | {"prior_variance": np.full(3, 1e3)}
    arguments["global_scores"][:2] = 50, -50
    assert_marginals(infer(Network(**arguments), "exact"), brute_force(arguments), 1e-6)  # moments near 1e6


@pytest.mark.parametrize(("n_classes", "rows"), [(2, 21), (3, 13), (4, 11), (2, 100_000)])
def test_too_many_free_rows_are_refused(n_classes, rows):
    with pytest.raises(InputError, match=rf"{n_classes}\^{rows} labellings"):
        infer(Network(np.zeros((rows, n_classes)), np.ones((rows, 1))), "exact")


def test_known_and_featureless_rows_do_not_count_towards_the_limit():
    features = (np.arange(200) < 101)[:, None] * 0.1
    network = Network(np.zeros(200), features, known_labels=dict.fromkeys(range(100), 1))
    # Row 100 feels the field 100 · 0.1 · 0.1 = 1, and the log-odds are twice that.
    assert_allclose(infer(network, "exact").proba[99:102, 1], [1, 1 / (1 + np.exp(-2)), 0.5], atol=1e-12)
