import numpy as np
import pandas as pd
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
    assert list(result.proba) == ["commonest-class", "flat", "auto", "coral", "dense-self-training"]
    assert result.summary["methods"]["coral"]["error"] < 0.1


def test_the_practitioner_standardises_scopes_only_where_held_out_scopes_gain_by_it():
    def error(X, y):
        data = numeric.Measured.of(X[:160], y[:160], X[160:], SCOPES[:160])
        return np.mean(numeric.practitioner(data).argmax(axis=1) != y[160:])

    assert error(X + np.outer(SCOPES == "b", [-7, 0, 0]), Y) < 0.05
    # Here nothing moves but the class mix, which standardising would take for a shift.
    y = (np.arange(240) % 10 < np.repeat([2, 8, 9], 80)).astype(int)
    assert error(X[:, 1:] + np.outer(y, [5, 0]), y) < 0.05


def test_compare_runs_the_practitioner_on_a_table_of_categories_and_with_one_training_scope():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("xy"), (240, 2)), columns=["first", "second"])
    table = table.assign(other=np.random.default_rng(1).choice(list("abcdefghijklmnop"), 240))
    found = compare(table, table["first"] == table["second"], np.arange(240) % 2, methods=["practitioner"])
    assert found.summary["methods"]["practitioner"]["error"] < 0.05  # No linear model can learn this.
