"""Columns that hold wild values, or that change between training and a scope."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pp_scope import ScopeClassifier, ScopeWarning
from pp_scope.features.numeric import Numeric


def measurements(rows, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 2, rows)
    return pd.DataFrame({"size": 50 + 5 * rng.normal(2.2 * labels), "noise": rng.normal(size=rows)}), labels


@pytest.mark.parametrize("wild", [[999_999], [-9999], [1e300], [999_999] * 4 + [-9999] * 2], ids=str)
def test_wild_training_values_cost_under_a_point(wild):
    (X, y), (new, truth) = measurements(200, 0), measurements(4000, 1)
    clean = ScopeClassifier("flat").fit(X, y).score(new, truth)
    X.loc[: len(wild) - 1, "size"] = wild
    assert ScopeClassifier("flat").fit(X, y).score(new, truth) > clean - 0.01 > 0.8


@pytest.mark.parametrize(
    ("column", "high"),
    [
        (np.exp(np.linspace(-3, 3, 200)), np.inf),
        ([0] * 190 + [*range(100, 1100, 100)], np.inf),
        ([0] * 199 + [5000], np.inf),
        ([0] * 189 + [*range(100, 1100, 100), 999_999], 1000),
        ([0] * 197 + [1, 1, 999_999], 1),
        ([0, 1] * 100 + [999_999], 1),
    ],
    ids=["skewed", "mostly zero", "one value", "mostly zero and wild", "rare flag and wild", "flag and wild"],
)
def test_only_wild_values_are_cut(column, high):
    matrix = sparse.csr_array(np.column_stack([column, np.arange(len(column)) + 2.0]))
    numbers = Numeric.learn(matrix)
    assert numbers.high.tolist() == [high, np.inf] and numbers.low.tolist() == [-np.inf] * 2


@pytest.mark.parametrize("blank", [np.nan, None, "", pd.NaT], ids=repr)
@pytest.mark.parametrize("later", ["a note", 3.5, pd.Timestamp(0)], ids=type)
def test_a_column_that_was_empty_in_training_is_named_and_does_not_count(train, new, blank, later):
    model = ScopeClassifier("flat", C=1.0).fit(train[["text"]].assign(note=blank), train["label"])
    with pytest.warns(ScopeWarning, match="column 'note' was empty in training"):
        proba = model.predict_proba(new[["text"]].assign(note=later))
    assert_array_equal(proba, model.predict_proba(new[["text"]].assign(note=blank)))


def test_text_in_a_column_of_numbers_is_named_and_counts_as_missing():
    X, y = measurements(50, 0)
    model = ScopeClassifier("flat", C=1.0).fit(X, y)
    expected = model.predict_proba(pd.DataFrame({"size": [61.5, np.nan, np.nan], "noise": 0}))
    with pytest.warns(ScopeWarning, match="column 'size' is numeric; these count as missing: 'unknown'"):
        proba = model.predict_proba(pd.DataFrame({"size": [" 61.5", "unknown", ""], "noise": "0"}))
    assert_allclose(proba, expected, atol=1e-15)


def test_categories_may_come_back_as_numbers():
    model = ScopeClassifier("flat", C=1.0).fit(pd.DataFrame({"code": ["1", "2"] * 5, "size": 1.5}), [0, 1] * 5)
    assert model.predict(pd.DataFrame({"code": [2.0, 1.0], "size": 1.5})).tolist() == [1, 0]


@pytest.mark.parametrize("later", [3.5, True, pd.Timestamp(0)], ids=type)
def test_a_column_of_text_that_comes_back_as_another_type_is_named(later):
    model = ScopeClassifier("flat", C=1.0).fit(pd.DataFrame({"level": ["low", "high"] * 5, "size": 1.5}), [0, 1] * 5)
    with pytest.warns(ScopeWarning, match="column 'level' held text in training"):
        proba = model.predict_proba(pd.DataFrame({"level": [later], "size": 1.5}))
    assert_array_equal(proba, model.predict_proba(pd.DataFrame({"level": [np.nan], "size": 1.5})))
