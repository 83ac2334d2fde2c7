"""The forest and the kernel model of the flat model, against scikit-learn's own trees and dense algebra."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.metrics.pairwise import rbf_kernel

from pp_scope import ScopeClassifier, TagClassifier
from pp_scope.learning import bends
from pp_scope.learning.bends import Forest, Kernel

RNG = np.random.default_rng(0)
VALUES, LATER = RNG.normal(size=(2, 300, 5)).astype(np.float32)
WEIGHTS = RNG.uniform(0.5, 2, 300)
TRUTH = np.eye(4)[2 * (VALUES[:, 0] * VALUES[:, 1] > 0) + (VALUES[:, 2] > 1) * (VALUES[:, 0] * VALUES[:, 1] > 0)]


def crossed(seed, rows):
    """The label is whether a and b have the same sign, of which no straight line knows anything."""
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 4)), columns=list("abcd"))
    return table, (table["a"] * table["b"] > 0).to_numpy()


@pytest.mark.parametrize(("exclusive", "columns"), [(True, 4), (False, 4), (False, 1)])
def test_the_forest_votes_as_scikit_learns_trees_do(exclusive, columns):
    """No row has the second class."""
    truth, votes = TRUTH[:, :columns], np.zeros((300, columns))
    settings = {"max_depth": bends._DEPTH, "max_features": "sqrt", "random_state": 0}
    if exclusive:
        theirs = ExtraTreesClassifier(10, **settings).fit(VALUES, truth.argmax(axis=1), WEIGHTS)
        votes[:, theirs.classes_] = theirs.predict_proba(LATER)
    else:
        votes = ExtraTreesRegressor(10, **settings).fit(VALUES, truth.squeeze(), WEIGHTS).predict(LATER)
    found = np.exp(Forest.fit(VALUES, truth, WEIGHTS, 10, exclusive).logits(LATER)) - bends._SPARE_VOTE
    assert_allclose(found, votes.reshape(300, -1), atol=1e-6)  # single precision


def test_the_kernel_model_is_the_least_squares_fit_on_its_centres():
    kernel = Kernel.fit(VALUES, TRUTH, WEIGHTS)

    def design(rows):
        return np.column_stack([rbf_kernel(rows * kernel.scale, kernel.centres, 1.0), np.ones(len(rows))])

    among = rbf_kernel(kernel.centres, gamma=1.0)
    root = np.linalg.cholesky(bends._PENALTY * among + 1e-4 * np.eye(len(among))).T
    left = np.vstack([np.sqrt(WEIGHTS)[:, None] * design(VALUES), np.pad(root, ((0, 0), (0, 1)))])
    right = np.vstack([np.sqrt(WEIGHTS)[:, None] * TRUTH, np.zeros((len(root), 4))])
    wanted = design(LATER) @ np.linalg.lstsq(left, right)[0]
    assert_allclose(kernel.logits(LATER) / bends._TO_LOGITS, wanted, atol=1e-4)  # Distances are in single precision.


def test_the_kernel_scales_each_column_by_its_spread_between_the_classes_over_that_within():
    frame = pd.DataFrame(VALUES)
    between, total = frame.groupby(TRUTH.argmax(axis=1)).transform("mean").var(ddof=0), frame.var(ddof=0)
    wanted = np.sqrt((between + total * 4 / 300) / (total - between + bends.RIDGE * total))
    scale = Kernel.fit(VALUES, TRUTH, WEIGHTS).scale
    assert_allclose(scale / scale.max(), wanted / wanted.max(), rtol=1e-3)  # single precision
    assert cdist(VALUES * scale, VALUES * scale, "sqeuclidean").mean() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("kind", [ScopeClassifier, TagClassifier])
def test_the_flat_model_bends_and_names_the_columns_that_bend_it(kind):
    (X, y), (new, truth) = crossed(0, 400), crossed(1, 200)
    scope = kind("flat").fit(X, y if kind is ScopeClassifier else np.column_stack([y, ~y])).adapt(new)
    positive = scope.indicator[:, 1 if kind is ScopeClassifier else 0]
    assert np.mean(positive != truth) < 0.15  # A linear model errs on half.
    tables = [scope.explain(row) for row in range(20)]
    for table, proba in zip(tables, scope.proba, strict=False):
        chance = proba[scope.classes.tolist().index(table.attrs.get("label", table.attrs.get("tag")))]
        assert table["contribution"].sum() == pytest.approx(np.log(chance / (1 - chance)), abs=1e-4)  # single precision
    sizes = pd.concat(tables).groupby("feature")["contribution"].apply(lambda parts: parts.abs().mean())
    assert sizes[["a", "b"]].min() > 3 * sizes[["c", "d"]].max()


@pytest.mark.parametrize("copies", [1, 4])
def test_a_saved_model_holds_no_training_row(tmp_path, copies):
    X, y = crossed(0, 200)
    X = ((X - X.mean()) / X.std(ddof=0)).to_numpy()
    model = ScopeClassifier().fit(np.repeat(X, copies, axis=0), np.repeat(y, copies))
    assert model.model_.flat.bends
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
    tables = [array for array in arrays if array.shape[1:] == (4,)]
    assert max(map(len, tables)) > 20 and cdist(np.vstack(tables), X).min() > 1e-3
    kernel = model.model_.flat.bends.members[-1]
    assert cdist(kernel.centres / kernel.scale, X).min() > 1e-3


def test_the_flat_model_of_a_table_follows_trainings_class_mix():
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.1
    X = rng.normal(size=(1000, 3)) + np.outer(y, [0.5, 0, 0])
    plain, balanced = (ScopeClassifier("flat", class_weight=each).fit(X, y) for each in (None, "balanced"))
    assert plain.predict_flat_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=0.03)  # three standard errors
    assert plain.predict(X).mean() < 0.05 < 0.25 < balanced.predict(X).mean()


@pytest.mark.parametrize("kind", [ScopeClassifier, TagClassifier])
def test_units_never_matter(kind):
    X, y = crossed(0, 500)
    y, other = (
        y if kind is ScopeClassifier else np.column_stack([y, X["c"] > 0]),
        X * [2**-30, 2**30, 1, 8] + [0, 0, 1e4, 5],
    )
    plain, converted = (kind().fit(each[:400], y[:400]).adapt(each[400:]) for each in (X, other))
    assert_allclose(converted.proba, plain.proba, atol=0.02)  # Rounding may move a row across one of the trees' cuts.
