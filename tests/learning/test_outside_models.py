"""How much embeddings and hard answers count."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pp_scope import ScopeClassifier
from tests.support.topics import error, mends_beyond_chance, topic_rows, training_scopes

NEW = topic_rows("new", [200, 200], 9)
TRUTH = NEW["label"].to_numpy()
WRONG = np.random.default_rng(0).random(400) < 0.2
ANSWERS = np.where(WRONG, np.where(TRUTH == "c000", "c001", "c000"), TRUTH)


def with_vectors(rows, signal, seed=0):
    """Noise, plus a direction for each class: one that all scopes share, and a longer one of the scope's own."""
    rng = np.random.default_rng(seed)
    side, vectors = np.where(rows["label"] == "c000", -1, 1), rng.standard_normal((len(rows), 32))
    vectors[:, 0] += signal * side
    vectors[np.arange(len(rows)), rows["scope"].map({"a": 1, "b": 2, "c": 3, "new": 4})] += 1.5 * signal * side
    return rows[["text"]].assign(vector=list(vectors))


def test_a_useless_embedding_gets_no_weight_and_does_no_harm():
    rows = training_scopes([150, 150], shared=0.25)
    new = topic_rows("new", [500, 500], 9, shared=0.25)
    words = ScopeClassifier().fit(rows["text"], rows["label"], rows["scope"]).adapt(new["text"])
    both = ScopeClassifier().fit(with_vectors(rows, 0), rows["label"], rows["scope"]).adapt(with_vectors(new, 0, 1))
    assert both.model.flat.embedding_share < 0.15
    assert error(both.labels, new) <= error(words.labels, new) + 0.005


def test_rows_that_share_meaning_but_no_word_inform_each_other():
    rows = training_scopes([150, 150])
    vectors = [*with_vectors(rows, 1.0)["vector"], *with_vectors(NEW, 1.0, 1)["vector"]]
    texts = [chr(0x4E00 + number) for number in range(len(vectors))]  # one character each, and no two alike
    by_text = dict(zip(texts, vectors, strict=True))
    model = ScopeClassifier(embeddings=lambda batch: [by_text[text] for text in batch])
    scope = model.fit(texts[: len(rows)], rows["label"], rows["scope"]).adapt(texts[len(rows) :])
    assert mends_beyond_chance(scope, NEW)
    row = int((scope.labels != scope.flat_labels).argmax())
    parts = scope.explain(row).set_index("feature")["contribution"]
    assert parts["(embedding)"] + parts["(intercept)"] < 0 < parts["(rows of like meaning)"]
    assert parts.sum() == pytest.approx(abs(np.diff(np.log(scope.proba[row]))[0]), abs=1e-6)
    assert scope.audit(method="gibbs").verdict == "agree"


def test_the_network_corrects_noisy_answers_and_lists_them():
    scope = ScopeClassifier().adapt(NEW["text"], base_labels=ANSWERS, base_accuracy=0.8)
    assert mends_beyond_chance(scope, NEW) and error(scope.labels, NEW) < WRONG.mean() / 2
    assert WRONG[scope.doubted()].mean() > 0.8  # a fifth by chance


def test_right_answers_of_no_stated_accuracy_are_left_alone():
    scope = ScopeClassifier().adapt(NEW["text"], base_labels=TRUTH)
    assert error(scope.labels, NEW) <= 0.005


def test_answers_that_are_said_to_be_all_right_are_kept():
    assert_array_equal(ScopeClassifier().adapt(NEW["text"], base_labels=ANSWERS, base_accuracy=1).labels, ANSWERS)


def test_known_labels_measure_the_accuracy():
    scope = ScopeClassifier().adapt(NEW["text"], dict(enumerate(TRUTH[:95])), base_labels=ANSWERS)
    assert scope.predictor.base_accuracy == pytest.approx(((~WRONG[:95]).sum() + 5 * 0.9) / 100)


def test_answers_written_as_probabilities_of_zero_and_one_are_answers():
    one_hot = ScopeClassifier().adapt(NEW["text"], base_proba=pd.get_dummies(ANSWERS).astype(float))
    assert_array_equal(one_hot.labels, ScopeClassifier().adapt(NEW["text"], base_labels=ANSWERS).labels)
    assert len(one_hot.doubted()) > 0
