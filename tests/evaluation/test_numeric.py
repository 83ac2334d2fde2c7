import numpy as np
import pytest
from sklearn import get_config

from pp_scope.evaluation import compare, numeric

RNG = np.random.default_rng(0)
Y, SCOPES = np.arange(240) % 2, np.repeat(list("abc"), 80)
X = RNG.normal(size=(240, 3)) + np.outer(Y, [6, 0, 0]) + np.outer(SCOPES == "c", [7, 0, 0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("peer", ["standardised", "coral", "subspace_alignment", "optimal_transport"])
def test_each_aligning_peer_undoes_a_shift_that_the_trees_fall_for(peer):
    data = numeric.Measured.of(X[:160], Y[:160], X[160:], SCOPES[:160])
    assert np.mean(getattr(numeric, peer)(data).argmax(axis=1) != Y[160:]) < 0.05
    assert np.mean(numeric.extra_trees(data).argmax(axis=1) != Y[160:]) > 0.4
    assert not get_config()["enable_metadata_routing"]


def test_compare_runs_them_on_measurements():
    result = compare(X, Y, SCOPES, methods=["coral", "dense-self-training"])
    assert list(result.proba) == ["flat", "auto", "coral", "dense-self-training"]
    assert result.summary["methods"]["coral"]["error"] < 0.1
