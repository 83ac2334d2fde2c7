"""Files of formats 1 to 3, which every later release must open. See make_samples.py."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from pp_scope import ScopeWarning, Stream, load
from pp_scope.scope.adapter import Adapter

FOLDER = Path(__file__).parent
LINEAR = 1e-6  # features pass through float32, whose last digit may differ between machines
SOLVED = 5e-3  # another machine may stop EP a sweep sooner or later
QUANTISED = 2e-2  # processors round a quantised model's products differently


def samples(kind):
    names = sorted(f"{path.parent.name}/{path.name.split('.')[0]}" for path in FOLDER.glob(f"*/*.{kind}.ppscope"))
    return pytest.mark.parametrize("name", names)


@pytest.fixture
def expected(name, request):
    if "embeddings" in name:
        request.getfixturevalue("hub_model")
    found = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    return found | {"X": pd.DataFrame(found["X"]), "tolerance": QUANTISED if "embeddings" in name else LINEAR}


def opened(name, kind, folder):
    """The old file, and what comes of saving it in today's format."""
    old = load(FOLDER / f"{name}.{kind}.ppscope")
    old.save(folder / "again")
    return old, load(folder / "again")


@samples("model")
@pytest.mark.filterwarnings("ignore:.*trusted range")
def test_a_classifier_keeps_its_flat_model_and_adapts(name, expected, tmp_path):
    for model in opened(name, "model", tmp_path):
        scope = model.adapt(expected["X"])
        assert model.classes_.tolist() == expected["classes"] and scope.converged
        np.testing.assert_allclose(scope.flat_proba, expected["flat"], atol=expected["tolerance"])
        assert scope.status == "ok"
        if name.endswith(("measurements", "one_scope", "mixed")):  # Its rows run through the classes in turn.
            truth = np.resize(["rest", "walk", "run"], len(scope.proba))
            then = scope.classes[np.argmax(expected["adapted"], axis=1)]
            assert (scope.labels != truth).sum() <= (then != truth).sum() + 1
        then = np.array(expected["adapted"])  # Today's default may differ on the rows that the release doubted.
        assert (scope.indicator != scope.target.chosen(then))[abs(then - 0.5) > 0.1].mean() <= 0.05
        assert 0 < scope.health()["expected_error"] < 1
        if "paper" in name:  # The default adapts as it does today, but the paper's models are fixed.
            np.testing.assert_allclose(scope.proba, expected["adapted"], atol=SOLVED)


def test_an_old_model_of_tags_still_follows_a_shift():
    model = load(FOLDER / "format_3/measured_tags.model.ppscope")
    X = pd.DataFrame(json.loads((FOLDER / "format_3/measured_tags.json").read_text(encoding="utf-8"))["X"])
    still, moved = model.adapt(X), model.adapt(X + X.std() * [2, -2, 2, -2])
    assert np.abs(moved.flat_proba - still.flat_proba).mean() > 0.1
    np.testing.assert_allclose(moved.proba, still.proba, atol=0.02)  # Rounding may change a row's neighbours.


@samples("scope")
def test_a_scope_keeps_its_probabilities_and_explains_them(name, expected, tmp_path):
    for scope in opened(name, "scope", tmp_path):
        assert scope.classes.tolist() == expected["classes"]
        np.testing.assert_allclose(scope.proba, expected["adapted"], atol=LINEAR)
        np.testing.assert_allclose(scope.predict_proba(expected["X"]), expected["served"], atol=expected["tolerance"])
        assert "embeddings" in name or len(scope.features()) == scope.network.n_features
        parts, proba = scope.explain(9).attrs, dict(zip(expected["classes"], scope.proba[9], strict=True))
        odds = logit(proba[parts["tag"]]) if "tags" in name else np.log(proba[parts["label"]] / proba[parts["against"]])
        assert parts["score"] == pytest.approx(odds) and scope.reasons(9)
        assert 0 < scope.health()["expected_error"] < 1 and scope.row_status[0] == "ok"


@samples("scope")
def test_a_scope_is_still_reviewed_and_reported(name, expected, tmp_path):
    scope = load(FOLDER / f"{name}.scope.ppscope")
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        assert scope.needs_review(0.1).shape == scope.unfamiliar.shape == (len(expected["X"]),)
    assert len(set(scope.suggest(3))) == 3 and scope.summary()["status"] == "ok"
    scope.report(tmp_path / "report.html", expected["X"])
    assert str(scope.classes[0]) in (tmp_path / "report.html").read_text(encoding="utf-8")
    if scope.network.mixture:
        assert sorted(scope.shift()["measurement"]) == list("abcd")


@pytest.mark.parametrize(
    "name", ["format_1/informed", "format_2/scopes", "format_3/measurements", "format_3/new_class", "format_3/tags"]
)
def test_the_audit_still_agrees_with_a_scope(name):
    assert load(FOLDER / f"{name}.scope.ppscope").audit(method="gibbs").verdict == "agree"


@samples("predictor")
def test_a_predictor_serves_what_it_served(name, expected, tmp_path):
    base_proba = expected["flat"] if "outside" in name else None
    for predictor in opened(name, "predictor", tmp_path):
        assert predictor.classes_.tolist() == expected["classes"]
        served = predictor.predict_proba(expected["X"], base_proba)
        np.testing.assert_allclose(served, expected["served"], atol=expected["tolerance"])


def test_what_the_command_knew_of_its_file_leaves_the_users_metadata():
    model = load(FOLDER / "format_1/command.model.ppscope")
    assert model.metadata_ == {"owner": "the help desk"}
    assert model.source_["columns"]["text"] == ["body"] and model.source_["scope_column"] == "site"
    assert model.source_["training"]["rows"] == 90
    assert Adapter.load(FOLDER / "format_1/command.model.ppscope").source == model.source_


def test_what_held_out_scopes_advised_is_kept():
    model = load(FOLDER / "format_2/scopes.model.ppscope")
    [(boost, steady, _)] = model.model_.rehearsals.ways
    assert (boost, steady) == pytest.approx((model.validation_["boost"], model.validation_["steady"]))


@pytest.mark.parametrize("folder", [FOLDER / f"format_{number}" for number in (1, 2, 3)], ids=["1", "2", "3"])
def test_a_stream_goes_on_from_its_state(folder):
    stream = Stream(load(folder / "default.model.ppscope"), "7d", state=folder / "default.state.ppscope")
    [window] = stream.adapt(["The projector again"], ["2026-01-01"], ids=[1])
    assert len(window.scope.proba) == 41 and len(window.scope.network.known_labels) == 1
    assert stream.label({139: "billing", 7: "billing"}) == ["139"]


def test_a_stream_of_measurements_goes_on_from_its_state():
    folder = FOLDER / "format_3"
    stream = Stream(load(folder / "measurements.model.ppscope"), "7d", state=folder / "measurements.state.ppscope")
    [window] = stream.adapt(pd.DataFrame([[24.0, 20, 20, 20]], columns=list("abcd")), ["2026-01-01"], ids=[1])
    assert len(window.scope.proba) == 41 and len(window.scope.network.known_labels) == 1
