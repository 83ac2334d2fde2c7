"""Sentence embeddings, with a real model from the hub."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from comparisons.embeddings import MODEL
from pp_scope import InputError, ScopeClassifier, load
from pp_scope.features.embeddings import embed

TRAIN = {
    "food": ["the soup was delicious", "we baked fresh bread", "a tasty pasta dinner", "grilled fish for lunch"],
    "sport": ["she won the tennis match", "he scored a goal", "the team lost the final", "a fast marathon run"],
}
TEXTS, LABELS = sum(TRAIN.values(), []), np.repeat(list(TRAIN), 4)  # noqa: RUF017
UNSEEN = ["spicy curry with rice", "basketball playoffs tonight"]


@pytest.fixture(scope="module")
def model():
    try:
        embed(MODEL, "")
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    return ScopeClassifier(embeddings=MODEL).fit(TEXTS, LABELS)


def test_texts_with_no_seen_word_are_classified_by_meaning(model):
    scope = model.adapt(UNSEEN)
    assert scope.labels.tolist() == ["food", "sport"]
    parts = scope.explain(0)
    assert parts["feature"][0] == "(embedding)"
    assert parts.attrs["score"] == pytest.approx(np.log(scope.proba[0, 0] / scope.proba[0, 1]))


def test_a_vector_has_unit_length_however_long_its_text_and_a_blank_has_none(model):
    assert np.linalg.norm(embed(MODEL, "word " * 100_000)) == pytest.approx(1, abs=1e-6)  # float32
    assert not embed(MODEL, " ").any()


def test_a_folder_and_a_saved_model_give_the_same_probabilities(model, tmp_path):
    from huggingface_hub import hf_hub_download

    for name in ("tokenizer.json", "onnx/model_quantized.onnx"):
        shutil.copy(hf_hub_download(MODEL, name), tmp_path / Path(name).name)
    ScopeClassifier(embeddings=tmp_path).fit(TEXTS, LABELS).save(tmp_path / "saved")
    assert_allclose(load(tmp_path / "saved").predict_proba(UNSEEN), model.predict_proba(UNSEEN), atol=1e-9)


def test_a_folder_with_no_model_and_a_matrix_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        ScopeClassifier(embeddings=tmp_path).fit(TEXTS, LABELS)
    with pytest.raises(InputError, match="embeddings need texts"):
        ScopeClassifier(embeddings=MODEL).fit(np.eye(8), LABELS)
