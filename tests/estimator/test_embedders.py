"""Where embeddings come from, and how a saved model holds on to them."""

import json
import pickle
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from pp_scope import InputError, ScopeClassifier, load
from pp_scope.features import embeddings
from pp_scope.features.embeddings import Embedder
from tests.support.embedders import hashed

TEXTS, LABELS = ["tasty soup", "tennis match", "fresh bread", "marathon run"] * 2, ["food", "sport"] * 4
NEW = ["spicy curry", "basketball tonight", "", "spicy curry"]
SINGLE = 1e-6  # vectors are kept in single precision


def fitted(source, X=TEXTS, **settings):
    return ScopeClassifier("flat", C=1.0, embeddings=source, **settings).fit(X, LABELS)


class Logged:
    """Like a sentence-transformers model, it has `encode`."""

    def __init__(self):
        self.texts = []

    def encode(self, texts):
        self.texts += texts
        return hashed(texts).tolist()


@pytest.fixture
def folder(hub_model, tmp_path):
    from huggingface_hub import hf_hub_download

    (tmp_path / "model").mkdir()
    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        shutil.copy(hf_hub_download(hub_model, name), tmp_path / "model" / Path(name).name)
    return tmp_path / "model"


def test_each_distinct_text_is_embedded_once_with_progress_and_no_blank_is():
    logged, steps = Logged(), []

    def progress(description, total):
        return nullcontext(lambda amount: steps.append((description, total, amount)))

    model = ScopeClassifier(embeddings=logged).fit(TEXTS, LABELS, ["a"] * 4 + ["b"] * 4, progress=progress)
    model.predict(NEW * 3, [1, 2, 3] * 4)
    assert logged.texts == [embeddings.PROBE, *TEXTS[:4], *NEW[:2]]
    assert ("Embedding texts", 4, 4) in steps and clone(model).embeddings is logged


def test_the_memory_of_vectors_is_bounded(monkeypatch):
    monkeypatch.setattr(embeddings, "_REMEMBERED_BYTES", 10 * 16 * 4)
    embedder, texts = Embedder.pin(hashed, "a text"), [f"text {number}" for number in range(300)]
    expected = hashed(texts) / np.linalg.norm(hashed(texts), axis=1, keepdims=True)
    for _ in range(2):
        assert_allclose(embedder.embed(texts), expected, atol=SINGLE)
        assert 0 < len(embedder._remembered) <= 10


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_column_of_vectors_gives_what_their_function_gives(table):
    def with_vectors(texts):
        return table({"text": texts, "vector": [hashed([text])[0].tolist() if text else None for text in texts]})

    model = fitted(None, with_vectors(TEXTS))
    assert model.input_columns_["vector"] == ["vector"]
    assert_allclose(model.predict_proba(with_vectors(NEW)), fitted(hashed).predict_proba(NEW), atol=SINGLE)


def test_a_function_may_return_a_sparse_matrix():
    model = fitted(lambda texts: sparse.csr_array(hashed(texts)))
    assert_allclose(model.predict_proba(NEW), fitted(hashed).predict_proba(NEW), atol=SINGLE)


def test_vectors_alone_are_enough():
    X = pd.DataFrame({"vector": list(hashed(TEXTS))})
    assert fitted(None, X, vector_columns=["vector"]).predict(X).tolist() == LABELS
    assert fitted(None, X["vector"]).predict(X["vector"]).tolist() == LABELS


@pytest.mark.parametrize(
    ("cell", "message"),
    [([1.0, 2.0], "list of 16 numbers"), ("[1, 2]", "must be a list"), ([np.inf] * 16, "infinity")],
)
def test_a_bad_vector_is_refused_with_its_row(cell, message):
    model = fitted(None, pd.DataFrame({"vector": list(hashed(TEXTS))}))
    with pytest.raises(InputError, match=f"row 2, column 'vector' of X: .*{message}"):
        model.predict(pd.DataFrame({"vector": [*hashed(TEXTS[:2]), cell]}), scopes=[1, 2, 2])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda texts: hashed(texts)[0], "a row for each of 1 texts"),
        (lambda texts: hashed(texts) * np.nan, "contains NaN"),
        (lambda texts: [{"embedding": [1.0]} for _ in texts], "array of numbers"),
        (np.eye(8), "a model's name, a folder or a function"),
        ("./no/such/folder", "does not exist"),
    ],
)
def test_a_bad_source_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        fitted(source)


def test_a_matrix_and_the_papers_presets_take_no_embeddings():
    with pytest.raises(InputError, match="embeddings need texts"):
        fitted(hashed, np.eye(8))
    with pytest.raises(InputError, match="cannot use embeddings"):
        ScopeClassifier("unseen", embeddings=hashed).fit(TEXTS, LABELS)


def test_a_function_is_given_again_and_must_be_the_same(tmp_path):
    model = fitted(hashed)
    expected, scope = model.predict_proba(NEW), model.adapt(NEW)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(NEW), expected)
    for saved in (model, scope, scope.predictor):
        saved.save(path := tmp_path / "saved")
        assert_array_equal(
            load(path, embeddings=lambda texts: 2 * hashed(texts)).predict_proba(NEW), saved.predict_proba(NEW)
        )
        with pytest.raises(InputError, match=r"hashed: pass it again, load\(path, embeddings="):
            load(path).predict(NEW)
    for other in (lambda texts: hashed(texts, "other"), lambda texts: hashed(texts)[:, :8]):
        with pytest.raises(InputError, match="has changed since"):
            load(path, embeddings=other)


def test_a_function_may_only_look_texts_up():
    known = dict(zip(TEXTS, hashed(TEXTS), strict=True))
    assert fitted(lambda texts: [known[text] for text in texts]).predict(TEXTS).tolist() == LABELS


def test_a_vector_has_unit_length_however_long_its_text_and_a_blank_has_none(hub_model):
    lengths = np.linalg.norm(Embedder.pin(hub_model, "").embed(["word " * 100_000, " "]), axis=1)
    assert_allclose(lengths, [1, 0], atol=SINGLE)


def test_a_hub_model_is_asked_for_by_its_revision_and_weights(hub_model, tmp_path, monkeypatch):
    import huggingface_hub

    (model := fitted(hub_model)).save(tmp_path / "saved")
    download, asked = huggingface_hub.hf_hub_download, []

    def logged(name, file, revision):
        asked.append((file, len(revision)))
        return download(name, file, revision=revision)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", logged)
    assert_array_equal(load(tmp_path / "saved").predict_proba(NEW), model.predict_proba(NEW))
    assert sorted(asked) == [("onnx/model.onnx", 40), ("tokenizer.json", 40)]


def test_a_network_error_is_no_reason_to_take_other_weights(hub_model, monkeypatch):
    import huggingface_hub

    download = huggingface_hub.hf_hub_download

    def flaky(name, file, **options):
        if file == "onnx/model.onnx":
            raise ConnectionError
        return download(name, file, **options)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", flaky)
    with pytest.raises(InputError, match=r"model.onnx from the Hugging Face hub failed \(ConnectionError"):
        fitted(hub_model)


def test_a_relative_folder_is_found_from_elsewhere_and_may_move(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    (model := fitted("model")).save(saved := folder.parent / "saved")
    expected = model.predict_proba(NEW)
    monkeypatch.chdir(folder)
    assert_array_equal(load(saved).predict_proba(NEW), expected)
    monkeypatch.undo()
    moved = folder.rename(folder.with_name("moved"))
    with pytest.raises(InputError, match="is gone"):
        load(saved).predict(NEW)
    assert_array_equal(load(saved, embeddings=moved).predict_proba(NEW), expected)


def test_a_model_that_changes_under_a_classifier_is_refused(folder):
    fitted(folder).save(saved := folder.parent / "saved")
    tokeniser = json.loads((folder / "tokenizer.json").read_bytes())
    words = tokeniser["model"]["vocab"]
    words["soup"], words["tennis"] = words["tennis"], words["soup"]  # which the probe's text does not show
    (folder / "tokenizer.json").write_text(json.dumps(tokeniser))
    with pytest.raises(InputError, match="has changed since"):
        load(saved).predict(NEW)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("cut", "is damaged"),
        (None, "has no onnx"),
    ],
)
def test_weights_that_are_not_weights(folder, content, message):
    (weights := folder / "model_quantized.onnx").unlink()
    if content:
        weights.write_text(content)
    with pytest.raises(InputError, match=message):
        fitted(folder)
