"""Sentence embeddings, with a real model from the hub."""

import numpy as np
import pytest

from pp_scope import ScopeClassifier
from tests.support.embedders import hub_model  # noqa: F401

TRAIN = {
    "food": ["the soup was delicious", "we baked fresh bread", "a tasty pasta dinner", "grilled fish for lunch"],
    "sport": ["she won the tennis match", "he scored a goal", "the team lost the final", "a fast marathon run"],
}
TEXTS, LABELS = sum(TRAIN.values(), []), np.repeat(list(TRAIN), 4)  # noqa: RUF017
UNSEEN = ["spicy curry with rice", "basketball playoffs tonight"]


@pytest.fixture(scope="module")
def model(hub_model):  # noqa: F811
    return ScopeClassifier(embeddings=hub_model).fit(TEXTS, LABELS)


def test_texts_with_no_seen_word_are_classified_by_meaning(model):
    scope = model.adapt(UNSEEN)
    assert scope.labels.tolist() == ["food", "sport"]
    parts = scope.explain(0)
    assert parts["feature"][0] == "(embedding)"
    assert parts.attrs["score"] == pytest.approx(np.log(scope.proba[0, 0] / scope.proba[0, 1]))
