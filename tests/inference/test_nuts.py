import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from pp_scope import InputError, Network, infer
from pp_scope.inference.chains import Chains
from pp_scope.inference.nuts import Nuts
from tests.support.small_scopes import VARIANTS, brute_force, moments, tiny_arguments, two_clusters


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_nuts_matches_a_brute_force_reading(n_classes, variant):
    arguments = tiny_arguments(n_classes, variant, features=8)  # more weights than directions
    arguments["prior_variance"] /= 2  # eight uncentred features would otherwise make a mode of each class
    posterior = infer(Network(**arguments), "nuts", draws=2000)
    (proba, mean, variance), (found_mean, found_variance) = brute_force(arguments), moments(posterior)
    assert posterior.converged and posterior.method == "nuts"
    # Four standard errors, if 8,000 draws are worth 2,000: 0.09 SD of a mean and 13% of a variance.
    # A probability's SD is under 0.4.
    assert_allclose(posterior.proba, proba, atol=0.036)
    assert np.abs((found_mean - mean) / np.sqrt(variance)).max() < 0.09
    assert_allclose(found_variance, variance, rtol=0.13)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_draws_of_the_weights_have_their_moments_and_give_the_draws_of_the_labels(n_classes):
    arguments = tiny_arguments(n_classes, "everything", features=8)  # more weights than directions
    network, (_, mean, variance) = Network(**arguments), brute_force(arguments)
    starts = [softmax(network.logits, axis=1)]
    chains = Chains(Nuts(network, starts, 200, np.random.default_rng(0)), starts)
    chains.extend(2000)
    proba, weights = chains.replay(2000, np.arange(9))
    implied = softmax(network.logits + network.design.dense() @ weights, axis=-1)
    assert_allclose(implied, proba, atol=1e-5)  # labels are in single precision
    assert np.abs((weights.mean(axis=(0, 1)) - mean) / np.sqrt(variance)).max() < 0.09  # as above
    assert_allclose(weights.var(axis=(0, 1)), variance, rtol=0.13)


@pytest.mark.parametrize("features", [np.zeros((3, 0)), np.ones((3, 2))])
def test_no_features_or_no_variance_gives_logistic_regression(features):
    posterior = infer(Network([0.3, -1.0, 50.0], features, 0.0, 0.0), "nuts")
    assert_allclose(posterior.proba, softmax(np.outer([0.3, -1.0, 50.0], [-1, 1]), axis=1), atol=1e-6)  # float32


def test_a_large_sparse_network_with_few_coupled_rows_is_never_densified():
    values = sparse.csr_array(([0.5, 0.5], ([0, 1], [7, 7])), shape=(200_000, 20_000))
    network = Network(np.linspace(1, 0, 200_000), values, known_labels={0: 0})
    found = infer(network, "nuts").proba[1, 1]
    assert found == pytest.approx(1 / (1 + np.exp(-2 * (1 - 0.25))), abs=0.02)  # four standard errors


def test_the_seed_alone_decides_the_draws_whatever_the_x64_setting():
    network = Network(**tiny_arguments(2, "centred"))
    with jax.enable_x64(True):
        first = infer(network, "nuts", seed=1)
    assert_array_equal(infer(network, "nuts", seed=1).proba, first.proba)
    assert not np.array_equal(infer(network, "nuts", seed=2).proba, first.proba)


@pytest.mark.parametrize(
    ("network", "draws"), [(two_clusters(24, 0.0), 1000), (Network(**tiny_arguments(2, "plain")), 20)]
)
def test_chains_that_disagree_or_are_short_give_a_warning(network, draws):
    with pytest.warns(ConvergenceWarning, match="NUTS did not converge"):
        assert not infer(network, "nuts", draws=draws).converged


@pytest.mark.parametrize(("n_classes", "rows", "limit"), [(2, 2001, "2,000"), (41, 50_000, "200")])
def test_a_large_network_is_refused(n_classes, rows, limit):
    with pytest.raises(InputError, match=f"at most {limit} rows"):
        infer(Network(np.zeros((rows, n_classes)), np.ones((rows, 1))), "nuts")


@pytest.mark.parametrize("option", [{"draws": 0}, {"draws": 1e3}, {"warmup": -1}, {"seed": None}])
def test_bad_settings_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        infer(two_clusters(4, 1.0), "nuts", **option)
