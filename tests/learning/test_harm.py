"""Scopes that invite harm from adapting. Each is no worse for it, or the user is told the truth."""

import warnings
from copy import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom

from comparisons.data import corpus
from comparisons.measured import tasks as measured_tasks
from pp_scope import ScopeClassifier, ScopeWarning, TagClassifier
from tests.support.blobs import ROWS, blobs, model, tagger, tags_of
from tests.support.embedders import hub_model  # noqa: F401

seeds = pytest.mark.parametrize("seed", range(3))
#: Two rows of a scope of blobs. A row on a boundary may fall either way.
SLACK = 2 / ROWS + 1e-9


def errors(scope, truth, rows=slice(None)):
    """Flat, and adapted."""
    truth = np.asarray(truth)
    if truth.ndim == 1:
        return [np.mean(labels[rows] != truth) for labels in (scope.flat_labels, scope.labels)]
    return [
        ((proba >= scope.thresholds)[rows] != truth).any(axis=1).mean() for proba in (scope.flat_proba, scope.proba)
    ]


def assert_no_worse(scope, truth):
    flat, adapted = errors(scope, truth)
    assert adapted <= flat + max(0.01, 1 / len(truth)) + 1e-9, scope.account


def assert_interval_holds(scope, truth):
    low, high = scope.health()["error_interval"]
    assert low <= errors(scope, truth)[1] <= high


def alerts(scope):
    return " ".join(scope.health()["alerts"])


def passing(scope, max_error=0.05):
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        return ~scope.needs_review(max_error)


@cache
def emg_rows(folder):
    with np.load(folder / "vectors" / "emg.npz") as arrays:
        order = np.random.default_rng(0).permutation(len(arrays["y"]))
        return tuple(arrays[name][order] for name in ("X", "y", "scope"))


@cache
def emg(folder, person):
    """A model of the three people who follow this one by name, and this one's rows and gestures."""
    X, y, people = emg_rows(folder)
    names = sorted(set(people)) * 2
    kept = np.isin(people, names[names.index(person) + 1 :][:3])
    return ScopeClassifier().fit(X[kept], y[kept], people[kept]), X[people == person], y[people == person]


@seeds
@pytest.mark.parametrize("shape", [{}, {"spread": 8.0, "shift": 0.0}], ids=["shifted", "far apart and still"])
def test_a_scope_of_one_class(seed, shape):
    *_, new, truth = blobs(seed, **shape)
    for label in range(4):
        assert_no_worse(model(seed, **shape).adapt(new[truth == label]), truth[truth == label])


@pytest.mark.parametrize("person", ["Female0", "Male0"])
def test_a_scope_of_one_gesture(data_dir, person):
    fitted, new, truth = emg(data_dir, person)
    found = np.array([errors(fitted.adapt(new[truth == each]), truth[truth == each]) for each in np.unique(truth)])
    flat, adapted = found.T
    assert adapted.mean() <= flat.mean() + 0.01
    # Where the flat model mostly names another gesture, no label shows which cluster the scope is.
    assert (adapted <= flat + 0.02)[flat < 0.5].all()


def test_one_class_of_banking77_from_its_names(data_dir, hub_model):  # noqa: F811
    rows = corpus("banking77").query("scope == 'test'")
    named, found = ScopeClassifier.from_names(names := sorted(set(rows["label"])), hub_model), []
    for name in names[::8]:
        own = rows[rows["label"] == name]
        found.append(errors(named.adapt(own["text"]), own["label"]))
    flat, adapted = np.mean(found, axis=0)
    assert adapted <= flat + 0.01 + 1e-9


def test_a_random_split_of_three_people_that_is_predicted_without_scopes(data_dir):
    X, y, people = emg_rows(data_dir)
    train, test = np.array_split(np.flatnonzero(np.isin(people, sorted(set(people))[:3])), 2)
    scope = ScopeClassifier().fit(X[train], y[train], people[train]).adapt(X[test])
    assert_no_worse(scope, y[test])
    assert "several scopes" in alerts(scope)


@seeds
@pytest.mark.parametrize("width", [2, 8])
def test_inputs_that_move_under_a_rule_that_stays(seed, width):
    old, new = np.random.default_rng(seed).normal(size=(2, 400, width))
    new[:, 0] += 1
    y, truth = (rows[:, 0] + 0.3 * rows[:, 1] > 0 for rows in (old, new))
    assert_no_worse(ScopeClassifier().fit(old, y).adapt(new), truth)


def assert_a_code_is_an_empty_cell(fitted, new, share, name):
    cells = np.zeros(new.shape, bool)
    cells[: int(share * len(new)), 2] = True
    masked = new.mask if isinstance(new, pd.DataFrame) else lambda cells, value: np.where(cells, value, new)
    coded, empty = (fitted.adapt(masked(cells, value)) for value in (-999, np.nan))
    assert_allclose(coded.proba, empty.proba, atol=1e-5)  # single precision
    assert f"Column {name} holds -999 " in alerts(coded)


@seeds
@pytest.mark.parametrize("share", [0.1, 1 / 3])
@pytest.mark.parametrize("kind", [model, tagger])
def test_a_code_for_a_missing_value(seed, share, kind):
    assert_a_code_is_an_empty_cell(kind(seed), blobs(seed)[3], share, "x2")


@pytest.mark.parametrize("share", [0.1, 1 / 3])
def test_a_code_for_a_missing_value_in_emg(data_dir, share):
    assert_a_code_is_an_empty_cell(*emg(data_dir, "Male0")[:2], share, "2")


@seeds
@pytest.mark.parametrize("kind", [model, tagger])
def test_the_zeros_of_an_idle_device(seed, kind):
    new = blobs(seed)[3]
    clean, scope = kind(seed).adapt(new), kind(seed).adapt(pd.concat([new, 0 * new[: ROWS // 10]]))
    assert (scope.indicator[:ROWS] != clean.indicator).any(axis=1).mean() <= SLACK
    assert not passing(scope, 0.5)[ROWS:].any() and passing(scope, 0.5)[:ROWS].any()


@seeds
@pytest.mark.parametrize(("kind", "form"), [(model, np.asarray), (tagger, tags_of)], ids=["classes", "tags"])
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_a_scope_in_other_units(seed, kind, form, factor):
    *_, new, truth = blobs(seed)
    scope = kind(seed).adapt(factor * new)
    assert_interval_holds(scope, form(truth))
    assert not passing(scope).any() and "units" in alerts(scope)


@seeds
@pytest.mark.parametrize(("kind", "form"), [(model, np.asarray), (tagger, tags_of)], ids=["classes", "tags"])
@pytest.mark.parametrize("factor", [10, 1000])
def test_one_column_in_other_units(seed, kind, form, factor):
    *_, new, truth = blobs(seed)
    scope = kind(seed).adapt(new.assign(x3=factor * new["x3"]))
    assert_interval_holds(scope, form(truth))
    assert "x3" in alerts(scope)


@seeds
def test_a_training_scope_in_other_units_is_named(seed):
    X, y, scopes, *_ = blobs(seed)
    with pytest.warns(ScopeWarning, match="scope east seems to be in other units"):
        ScopeClassifier().fit(X.mul(np.where(scopes == "east", 1000, 1), axis=0), y, scopes)


@seeds
def test_training_scopes_of_one_class_each(seed):
    X, y, scopes, new, truth = blobs(seed)
    kept = y == pd.factorize(scopes)[0]
    with pytest.warns(ScopeWarning, match="class and scope cannot be told apart"):
        fitted = ScopeClassifier().fit(X[kept], y[kept], scopes[kept])
    assert_interval_holds(fitted.adapt(new), truth)


@seeds
def test_a_column_that_is_constant_but_for_rounding(seed):
    X, y, scopes, new, _ = blobs(seed)
    rounded = np.where(np.random.default_rng(seed).random(len(y)) < 0.5, 0.3, 0.1 + 0.2)
    exact, nearly = (ScopeClassifier().fit(X.assign(c=c), y, scopes).adapt(new.assign(c=0.31)) for c in (0.3, rounded))
    assert_allclose(nearly.proba, exact.proba, atol=1e-5)  # single precision


@seeds
@pytest.mark.parametrize("kind", [ScopeClassifier, TagClassifier])
@pytest.mark.parametrize("form", [pd.DataFrame, lambda table: table.to_numpy(float)], ids=["frame", "matrix"])
def test_units_never_matter_beside_dummies(seed, kind, form):
    rng = np.random.default_rng(seed)
    plain, towns = rng.normal(size=(800, 2)), rng.integers(12, size=800)
    score = plain @ [1.0, -1.0] + rng.normal(size=12)[towns]
    y = score > 0 if kind is ScopeClassifier else np.column_stack([score > 0, plain[:, 0] > 0])

    def scope_of(numbers):
        X = form(pd.get_dummies(towns, prefix="town").assign(age=numbers[:, 0], income=numbers[:, 1]))
        return kind().fit(X[:600], y[:600]).adapt(X[600:])

    raw, centred = scope_of([45, 50_000] + plain * [10, 12_000]), scope_of(plain)
    assert_allclose(raw.proba, centred.proba, atol=0.02)  # Rounding may move a row across one of the trees' cuts.
    assert max(errors(raw, y[600:])) < 0.15  # The labels have no noise, and a guess errs on half.


def test_confidence_rises_where_the_rehearsals_bear_it_out(data_dir):
    fitted, new, truth = emg(data_dir, "Male0")
    scope = fitted.adapt(new)
    passed = passing(scope)
    assert passed.mean() > 0.5 and scope.confidence.max() > 0.95
    assert binom.sf((scope.labels != truth)[passed].sum() - 1, passed.sum(), 0.05) > 0.001


@seeds
def test_a_strength_acts_on_measurements(seed):
    weak, strong = (copy(model(seed)).set_params(strength=each).adapt(blobs(seed)[3]) for each in (1e-6, 100))
    assert weak.network.mixture.precision < 1e-5 and strong.network.mixture.precision > 0.9
    assert np.abs(strong.proba - weak.proba).max() > 0.1


@seeds
def test_the_status_and_fit_give_the_true_reason_for_staying_flat(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(5, ROWS, 6)) + rng.normal(0, 0.8, (5, 1, 6))
    labels = rows[..., :3].argmax(axis=2)
    fitted = ScopeClassifier().fit(np.vstack(rows[:4]), labels[:4].ravel(), np.repeat(range(4), ROWS))
    assert fitted.adapt(rows[4]).status.endswith("were predicted as well or better without adapting")
    told = fitted.validation_
    helped = told["adapted_error"] < told["flat_error"]
    assert any("did not help" in line for line in told["summary"]) or helped
    assert told["adapted_error"] <= told["flat_error"] + SLACK


def test_one_training_scope_of_overlapping_classes_is_not_taken_for_clusters(data_dir):
    for task in measured_tasks("weather", 1)[::2]:  # Following clusters makes 40 to 50% of these rows wrong.
        assert_no_worse(ScopeClassifier().fit(task.X, task.y).adapt(task.new), task.truth)


def test_equal_class_weights_do_not_drown_a_timid_flat_model(data_dir):
    task = measured_tasks("digits")[2]  # Its two training scopes tell little of each other, so its logits are small.
    plain, balanced = (
        np.mean(ScopeClassifier("flat", class_weight=each).fit(*task[:3]).adapt(task.new).labels != task.truth)
        for each in (None, "balanced")
    )
    assert balanced <= plain + 0.02  # The classes are all but equal, so the weights should change next to nothing.


def test_a_few_known_labels_do_not_spoil_a_good_flat_model(data_dir):
    task, rng, found = measured_tasks("electricity")[0], np.random.default_rng(0), []
    fitted = ScopeClassifier().fit(task.X, task.y, task.scopes)
    for rows in (rng.permutation(len(task.new))[:400] for _ in range(6)):
        scope = fitted.adapt(task.new[rows], known_labels=dict(enumerate(task.truth[rows[:12]])))
        found.append(errors(scope, task.truth[rows[12:]], slice(12, None)))
    flat, taught = np.mean(found, axis=0)
    assert taught <= flat + 0.02  # The mean of six draws has a standard error of about 0.01.
