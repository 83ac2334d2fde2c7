"""A classifier from the classes' names alone."""

import json
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from pp_scope import InputError, ScopeClassifier, load
from pp_scope.batch.training import read_names
from pp_scope.io.options import ReadOptions
from tests.support.cli import refusal, run
from tests.support.embedders import hub_model  # noqa: F401

NAMES = ["alpha", "omega"]
TRUTH = np.random.default_rng(0).permutation(np.repeat(NAMES, 80))
RNG = np.random.default_rng(1)
TEXTS = [
    " ".join(f"{'xy'[label == 'omega']}{word}" for word in RNG.integers(0, 12, 4)) + f" n{row}"
    for row, label in enumerate(TRUTH)
]


def meaning(texts):
    """A noisy and biased stand-in for a model, under which most rows are nearer to alpha."""

    def vector(text):
        noise = np.random.default_rng(zlib.crc32(text.encode())).normal(size=8)
        return (
            np.eye(8)[NAMES.index(text)]
            if text in NAMES
            else np.eye(8)[int("y" in text)] + 0.7 * (noise + np.eye(8)[0])
        )

    return np.array([vector(text) for text in texts])


def test_it_adapts_to_the_rows_serves_what_it_learned_and_says_that_it_cannot_know_its_error(tmp_path):
    ScopeClassifier.from_names(NAMES, embeddings=meaning).save(tmp_path / "model")
    scope = load(tmp_path / "model", embeddings=meaning).adapt(TEXTS)
    assert_array_equal(scope.flat_labels, np.array(NAMES)[meaning(TEXTS)[:, :2].argmax(axis=1)])
    assert (scope.labels != TRUTH).mean() < 0.25 * (scope.flat_labels != TRUTH).mean()
    assert (scope.predict(TEXTS) == scope.labels).mean() > 0.97
    assert_allclose(scope.explain(0).attrs["score"], abs(np.diff(np.log(scope.proba[0]))[0]), atol=1e-6)
    health = scope.health()
    assert health["error_interval"] == (0, 1) and "cannot know its error" in health["alerts"][0]
    assert scope.needs_review(0.2).all()
    drawn = dict(enumerate(TRUTH[:60]))
    assert not scope.health(drawn)["alerts"] and not scope.needs_review(0.2, random_labels=drawn).all()


def test_known_labels_overrule_misleading_names():
    swapped = np.where(TRUTH == "alpha", "omega", "alpha")
    scope = ScopeClassifier.from_names(NAMES, embeddings=meaning).adapt(TEXTS, dict(enumerate(swapped[:40])))
    assert (scope.labels == swapped).mean() > 0.9


def test_the_same_correction_serves_a_zero_shot_models_scores():
    given = pd.DataFrame(softmax(3 * meaning(TEXTS)[:, :2], axis=1), columns=NAMES)
    plain, corrected = (ScopeClassifier(zero_shot=told).adapt(TEXTS, base_proba=given) for told in (False, True))
    assert (corrected.labels != TRUTH).mean() < 0.5 * (plain.labels != TRUTH).mean()
    assert_array_equal(corrected.flat_proba, plain.flat_proba)
    assert (corrected.predict(TEXTS, given) == corrected.labels).mean() > 0.97


def test_a_description_or_examples_speak_for_a_code():
    model = ScopeClassifier.from_names({7: "omega", 3: ["alpha", ""]}, embeddings=meaning)
    assert_allclose(
        model.predict_flat_proba(TEXTS), ScopeClassifier.from_names(NAMES, meaning).predict_flat_proba(TEXTS)
    )
    assert model.classes_.tolist() == [3, 7]


@pytest.mark.parametrize(
    ("names", "given", "message"),
    [
        (["card_lost", "Card lost", "other"], {}, "duplicates"),
        (["billing"], {}, "only one name"),
        ("billing, login", {}, "must be a list"),
        (["billing", ""], {}, "each of the names"),
        ({"a": 1, "b": 2}, {}, "needs a description"),
        (NAMES, {"embeddings": None}, "need an embedding model"),
        (NAMES, {"embeddings": lambda texts: np.ones((len(texts), 3))}, "cannot tell 'alpha' from 'omega'"),
        (NAMES, {"class_weight": "balanced"}, "needs training rows"),
    ],
)
def test_bad_names_are_refused(names, given, message):
    with pytest.raises(InputError, match=message):
        ScopeClassifier.from_names(names, **{"embeddings": meaning} | given)


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("names.txt", "café: a drink\r\n\r\ntype:bug\r\n", "utf-16"),
        ("names.json", json.dumps({"café": ["a drink"], "type:bug": []}), "utf-8-sig"),
        ("names.csv", "Name;Description\ncafé;a drink\ntype:bug;\n", "utf-8-sig"),
    ],
)
def test_files_of_names(tmp_path, name, content, encoding):
    (tmp_path / name).write_bytes(content.encode(encoding))
    found = read_names(str(tmp_path / name), "label", (), ReadOptions())
    assert {name: list(filter(None, more)) for name, more in found.items()} == {"café": ["a drink"], "type:bug": []}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "x\ny\nx", "duplicates"),
        ("a.json", '{"x": "", "x": ""}', "duplicates"),
        ("a.csv", "x\ny\nz\n", "has no column 'label'"),
    ],
)
def test_files_that_would_lose_a_name_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_names(str(tmp_path / name), "label", (), ReadOptions())


def test_the_command_with_a_real_model(hub_model, tmp_path):  # noqa: F811
    (tmp_path / "names.txt").write_text("food\nsport: games and athletes\n")
    common = "fit", "--names", tmp_path / "names.txt", "-o", tmp_path / "model"
    assert "--embeddings" in refusal(*common)
    assert "cannot know its error" in run(*common, "--embeddings", hub_model, "--embeddings-prompt", "on ").stderr
    model = load(tmp_path / "model")
    assert model.embeddings.prompt == "on "
    assert model.predict_flat_proba(["spicy curry with rice", "basketball tonight"]).argmax(axis=1).tolist() == [0, 1]
