"""Files of formats 1 and 2, which every later release must open. See make_samples.py."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pp_scope import Stream, load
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
        if "paper" in name:  # The default adapts as it does today, but the paper's models are fixed.
            np.testing.assert_allclose(scope.proba, expected["adapted"], atol=SOLVED)


@samples("scope")
def test_a_scope_keeps_its_probabilities_and_explains_them(name, expected, tmp_path):
    for scope in opened(name, "scope", tmp_path):
        assert scope.classes.tolist() == expected["classes"]
        np.testing.assert_allclose(scope.proba, expected["adapted"], atol=LINEAR)
        np.testing.assert_allclose(scope.predict_proba(expected["X"]), expected["served"], atol=LINEAR)
        assert len(scope.features()) == scope.network.n_features
        parts, proba = scope.explain(9).attrs, dict(zip(expected["classes"], scope.proba[9], strict=True))
        assert parts["score"] == pytest.approx(np.log(proba[parts["label"]] / proba[parts["against"]]))
        assert 0 < scope.health()["expected_error"] < 1 and scope.row_status[0] == "ok"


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
    approach = model.model_.recipe.experience.approach
    assert (approach.boost, approach.steady) == pytest.approx((model.validation_["boost"], model.validation_["steady"]))


@pytest.mark.parametrize("folder", [FOLDER / "format_1", FOLDER / "format_2"], ids=["1", "2"])
def test_a_stream_goes_on_from_its_state(folder):
    stream = Stream(load(folder / "default.model.ppscope"), "7d", state=folder / "default.state.ppscope")
    [window] = stream.adapt(["The projector again"], ["2026-01-01"], ids=[1])
    assert len(window.scope.proba) == 41 and len(window.scope.network.known_labels) == 1
    assert stream.label({139: "billing", 7: "billing"}) == ["139"]
