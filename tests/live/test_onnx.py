"""ONNX Runtime against our own probabilities."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from pp_scope import InputError, ScopeClassifier, load
from pp_scope.errors import DependencyError
from pp_scope.scope.dense import Dense
from tests.support.cli import refusal, run
from tests.support.wearers import GESTURES, new_wearer, training

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("ndonnx")

PROMISED = 1e-4
X, y = new_wearer()
#: With an empty cell, a wild one, an empty row and a row of zeros.
ROUGH = X.copy()
ROUGH[3, 1], ROUGH[5, 2], ROUGH[7], ROUGH[9] = np.nan, 1e9, np.nan, 0


def session(source, folder, **options):
    source.to_onnx(folder / "model.onnx", **options)
    (settings := onnxruntime.SessionOptions()).intra_op_num_threads = 1  # Idle threads would spin beside other tests.
    return onnxruntime.InferenceSession(folder / "model.onnx", settings)


def answers(source, folder, rows):
    return session(source, folder).run(["probabilities"], {"X": rows})[0]


def test_a_flat_model_with_a_forest_flags_a_code_and_class_weights(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=(400, 3)), rng.random(400) < 0.3]).astype(np.float32)
    labels = rows[:, 0] * rows[:, 1] + rows[:, 3] > 0  # No line parts them.
    rows[::9, 2], rows[-1], rows[-2, 0] = -99, np.nan, 1e6
    frame = pd.DataFrame(rows, columns=list("abcd"))
    model = ScopeClassifier(missing_values=-99, class_weight={True: 2}).fit(frame[:300], labels[:300])
    assert model.model_.flat.bends
    found = session(model, tmp_path)
    assert found.run(["probabilities"], {"X": rows})[0] == pytest.approx(model.predict_flat_proba(frame), abs=PROMISED)
    about = found.get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == [False, True] and json.loads(about["columns"]) == list("abcd")


def test_a_predictor_that_follows_clusters(clf, tmp_path):
    predictor = clf.adapt(X).predictor
    assert predictor.placer and predictor.placer.neighbours
    assert answers(predictor, tmp_path, ROUGH) == pytest.approx(predictor.predict_proba(ROUGH), abs=PROMISED)


@pytest.mark.parametrize("way", [(0, 1, 0), (1, 1, 0), (0, 1, 0.3)], ids=["alone", "shifted", "clusters"])
@pytest.mark.parametrize(
    "given",
    [{}, {"known_labels": {0: "fist", 10: "open", 20: "point"}}, {"class_mix": [0.6, 0.2, 0.2]}],
    ids=["plain", "labels", "mix"],
)
def test_the_graphs_code_gives_every_kind_of_predictors_answers(clf, way, given, monkeypatch):
    """NumPy runs the same lines as ndonnx, and much sooner."""
    from pp_scope.learning.mixture import MixturePlanner

    plan = MixturePlanner.plan
    monkeypatch.setattr(MixturePlanner, "plan", lambda self, _, *rest: plan(self, np.array(way, float), *rest))
    dense = Dense(predictor := clf.adapt(X, **given).predictor)
    assert dense.proba(dense.standard(ROUGH.astype(float))) == pytest.approx(
        predictor.predict_proba(ROUGH), abs=PROMISED
    )


def test_a_predictor_of_an_earlier_release(tmp_path):
    folder = Path(__file__).parents[1] / "storage" / "format_3"
    rows = pd.DataFrame(json.loads((folder / "measurements.json").read_text())["X"])
    predictor = load(folder / "measurements.predictor.ppscope")
    assert predictor.placer.turn is not None
    found = answers(predictor, tmp_path, rows.to_numpy(np.float32))
    assert found == pytest.approx(predictor.predict_proba(rows), abs=PROMISED)


def test_a_predictor_of_sparse_counts_with_known_labels(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    rows = rng.poisson(np.where(np.arange(300) % 2 == labels[:, None], 0.04, 0.01)).astype(np.float32)
    rows[-1] = 0
    model = ScopeClassifier().fit(rows[:80], labels[:80])
    predictor = model.adapt(rows[80:], known_labels={0: 0, 1: 1}).predictor
    assert len(predictor.local.features)
    assert answers(predictor, tmp_path, rows) == pytest.approx(predictor.predict_proba(rows), abs=PROMISED)


def test_the_live_step_goes_on_through_a_whole_recording_with_labels(clf, tmp_path):
    (live := clf.live()).update(X[:40])
    step, labels = session(live, tmp_path, known_labels=True), np.where(np.arange(len(X)) % 25 == 0, y, None)
    state, found = np.zeros(step.get_inputs()[1].shape), []
    for row, label in zip(ROUGH, labels, strict=True):
        known = (label == GESTURES)[None] * 1.0
        proba, state = step.run(
            ["probabilities", "next_state"], {"X": row[None], "state": state, "known_labels": known}
        )
        found.append(proba)
    assert np.vstack(found) == pytest.approx(live.update(ROUGH, labels), abs=PROMISED)


def test_the_command_exports_a_flat_model_or_a_step(clf, saved, tmp_path):
    for flags, expected in (((), clf.predict_flat_proba(X[:1])), (("--live",), clf.live().update(X[:1]))):
        run("export", saved, "-o", tmp_path / "out.onnx", *flags)
        found = onnxruntime.InferenceSession(tmp_path / "out.onnx")
        state = {each.name: np.zeros(each.shape) for each in found.get_inputs()[1:]}
        assert found.run(["probabilities"], {"X": X[:1]} | state)[0] == pytest.approx(expected, abs=PROMISED)
    assert saved.name in refusal("export", saved, "-o", saved)


def test_words_and_a_users_estimator_are_refused(tmp_path):
    rows, labels, _ = training(30)
    words = ScopeClassifier().fit(["a refund", "a crash", "my refund", "my crash"], ["pay", "bug"] * 2)
    own = ScopeClassifier(estimator=LogisticRegression(max_iter=999)).fit(rows, labels)
    for source, reason in ((words, "words"), (own, "your own estimator"), (own.live(), "your own estimator")):
        with pytest.raises(InputError, match=reason):
            source.to_onnx(tmp_path / "no.onnx")
    assert not list(tmp_path.iterdir())


def test_without_the_extra_it_says_how_to_install_it_from_the_source(clf, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ndonnx", None)
    with pytest.raises(DependencyError, match=r"pip install '\.\[onnx\]'"):
        clf.to_onnx(tmp_path / "no.onnx")
