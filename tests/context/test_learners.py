"""The three strategies, and the classifier that chooses among them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from comparisons.context_data import sites
from pp_scope import InputError, ScopeWarning
from pp_scope.context import ContextClassifier, ContextualExpander, ContextualNormaliser, ContextualWeighter, identify


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore")  # the checks feed odd data on purpose
@pytest.mark.parametrize(
    "estimator",
    [
        ContextualNormaliser(0),
        ContextualExpander(0),
        ContextualWeighter(0),
        ContextClassifier(LogisticRegression(), cv=2, budget=30),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_contract(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert {r["check_name"]: repr(r["exception"])[:300] for r in results if r["status"] == "failed"} == {}


def test_normalising_gives_z_scores_in_seen_and_new_contexts(rng):
    z = rng.normal(size=(3, 2000))
    z = (z - z.mean(axis=1, keepdims=True)) / z.std(axis=1, keepdims=True)
    frame = pd.DataFrame({"x": (z * [[1], [2], [3]] + [[0], [5], [-4]]).ravel(), "site": np.repeat([*"abc"], 2000)})
    normaliser = ContextualNormaliser("site").fit(frame[:4000])
    # Two prior rows among 2,000 move a mean or a scale by a few thousandths.
    np.testing.assert_allclose(normaliser.transform(frame).ravel(), z.ravel(), atol=0.01)
    np.testing.assert_array_equal(normaliser.transform(frame[:1]), normaliser.transform(frame)[:1])
    with pytest.warns(ScopeWarning, match="new context"):
        normaliser.transform(frame[-1:])


def test_normalising_removes_a_smooth_trend_in_a_continuous_context(rng):
    heat, signal = rng.uniform(-1, 1, 2000), rng.normal(size=2000)
    result = ContextualNormaliser(1).fit_transform(np.c_[signal + 10 * heat**2, heat])
    assert np.corrcoef(result.ravel(), signal)[0, 1] > 0.99  # a quadratic is in the splines' span


def test_expansion_is_features_indicators_and_products():
    frame = pd.DataFrame({"x": [-1.0, 1.0], "site": ["a", "b"]}, index=[7, 3])
    expander = ContextualExpander("site").set_output(transform="pandas").fit(frame)
    result = expander.transform(frame.assign(site=["a", "new"]))
    assert list(result) == ["x", "site_a", "site_b", "x × site_a", "x × site_b"]
    assert result.index.tolist() == [7, 3]
    assert result.to_numpy().tolist() == [[-1, 1, 0, -1, 0], [1, 0, 0, 0, 0]]


def test_weighting_favours_the_feature_that_works_in_each_context(rng):
    site, label = rng.integers(0, 2, (2, 2000))
    values = rng.normal(size=(2000, 2)) + np.eye(2)[site] * (2 * label[:, None] - 1)
    weighter = ContextualWeighter(2).fit(np.c_[values, site], label)
    weights = weighter.transform([[9, 9, 0], [9, 9, 1], [9, 9, 5]])
    assert weights[0, 0] > 5 * weights[0, 1] and weights[1, 1] > 5 * weights[1, 0]
    assert weights[2, 0] == pytest.approx(weights[2, 1], rel=0.25)  # equal by symmetry, up to sampling error


def test_the_classifier_finds_offsets_and_carries_over_to_new_sites(rng):
    frame = sites(rng, 24, 50, "offset")
    X, y = frame.drop(columns="label").assign(id=range(1200)), frame["label"]
    model = ContextClassifier(LogisticRegression(), budget=2000).fit(X[:600], y[:600])
    assert (model.context_, model.validation_) == (["site"], "across")
    assert model.strategy_ in ("centre", "normalise") and "id" not in model.columns_
    assert model.score(X[600:], y[600:]) > 0.81  # Bayes' rate is 0.87; this is four standard errors below
    assert ContextClassifier(context=[]).fit(X[:600], y[:600]).score(X[600:], y[600:]) < 0.75


def test_the_classifier_expands_when_a_meaning_reverses(rng):
    frame = sites(rng, 2, 600, "reversal").sample(frac=1, random_state=0)
    X, y = frame.drop(columns="label"), frame["label"].map({0: "no", 1: "yes"})
    model = ContextClassifier(LogisticRegression(), budget=2000).fit(X[:600], y[:600])
    assert (model.strategy_, model.validation_) == ("expand", "within")
    assert model.score(X[600:], y[600:]) > 0.81
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))


def test_groups_stay_whole_in_validation(rng):
    """The labels are noise, so only a leak between copies can beat chance."""
    X, y, groups = (np.repeat(a, 5, axis=0) for a in (rng.normal(size=(100, 2)), rng.integers(0, 2, 100), range(100)))
    model = ContextClassifier(KNeighborsClassifier(1), budget=100)
    assert model.fit(X, y).results_["accuracy"].max() > 0.95
    assert model.fit(X, y, groups).results_["accuracy"].max() < 0.7  # four standard errors above a half


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": "town"}, "'town' is none of"),
        ({"validation": "guess"}, "validation must"),
        ({"cv": 1}, "cv=1 folds"),
        ({"context": "m0", "validation": "across"}, "needs a discrete context"),
    ],
)
def test_bad_settings_are_named(rng, options, message):
    frame = sites(rng, 2, 40, "none")
    with pytest.raises(InputError, match=message):
        ContextClassifier(**options).fit(frame.drop(columns="label"), frame["label"])


@pytest.mark.parametrize("estimator", [ContextClassifier(), ContextualNormaliser(0)], ids=type)
def test_a_sparse_matrix_is_refused_with_the_way_round(estimator):
    with pytest.raises(InputError, match=r"sparse matrix; pass X\.toarray"):
        estimator.fit(sparse.eye_array(6).tocsr(), [0, 1] * 3)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_columns_are_matched_by_name_in_any_librarys_frame(rng, convert):
    frame = pd.DataFrame({"x": rng.normal(size=80), "noise": rng.normal(size=80), "site": [*"ab"] * 40})
    labels, learner = frame["x"] > 0, ContextClassifier(context="site", cv=2)
    expected = learner.fit(frame, labels).predict_proba(frame)
    found = learner.fit(convert(frame), labels).predict_proba(convert(frame[["site", "noise", "x"]]))
    np.testing.assert_array_equal(found, expected)
    assert identify(convert(frame.assign(label=labels)), "label").with_role("primary") == ["x"]
