"""The flat model's parts, each against an independent answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from pp_scope import ScopeClassifier, ScopeWarning
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.wording import mark_block, marks_in
from pp_scope.learning.flat import subword_codes
from pp_scope.learning.folds import folds_of
from pp_scope.learning.plan import Settings, offset_to_mix
from pp_scope.learning.regression import blend, fit_logistic
from pp_scope.learning.training import Training
from pp_scope.target import indicator
from tests.support.topics import error, topic_rows, training_scopes


@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize("tolerance", [0.1, 1e-3])
def test_the_regression_is_within_its_tolerance_of_the_optimum(n_classes, tolerance):
    rng = np.random.default_rng(0)
    X, y, weights = rng.standard_normal((80, 15)) / 4, rng.integers(n_classes, size=80), rng.uniform(0.2, 3, 80)

    def loss(flat):
        gamma = flat.reshape(15, n_classes)
        return flat @ flat / 40 - weights @ log_softmax(X @ gamma, axis=1)[np.arange(80), y]

    best = minimize(loss, np.zeros(15 * n_classes), tol=1e-10).x.reshape(15, n_classes)
    gram = (X @ X.T).astype(np.float32)
    truth = indicator(y, n_classes).T
    found = X.T @ fit_logistic(lambda rows: rows @ gram, truth, weights, exclusive=True, C=20.0, tolerance=tolerance).T
    assert np.linalg.norm(found - best) <= tolerance * np.linalg.norm(found)


def test_two_subwords_share_a_code_exactly_when_they_are_the_same_letters():
    words = ["a", "ab", "banana", "bandana", "naïve", "語", "😀", "x" * 40]
    listed = [
        (position, padded[start : start + size])
        for position, padded in enumerate(f" {word[:30]} " for word in words)
        for start in range(len(padded))
        for size in (3, 4, 5)
        if start + size <= len(padded)
    ]
    codes, owners = subword_codes(pd.Index(words, dtype=object))
    assert owners.tolist() == [position for position, _ in listed]
    assert_array_equal(pd.factorize(codes)[0], pd.factorize(np.array([text for _, text in listed], object))[0])


def test_marks_are_counted_in_any_script():
    texts = ["why? why?! $5", "", "好吗？", "naïve"]
    names = marks_in(texts)
    assert names.tolist() == ["!", "$", "?"]
    assert mark_block(texts, names).values.toarray().tolist() == [[1, 1, 2], [0, 0, 0], [0, 0, 1], [0, 0, 0]]


def test_an_unseen_word_gets_its_weight_from_its_spelling():
    texts = ["refund please", "refunded twice", "my refunds", "it crashed", "crashes daily", "a crash again"]
    model = ScopeClassifier("flat").fit(texts, ["billing"] * 3 + ["technical"] * 3)
    with pytest.warns(ScopeWarning, match="shares no word"):
        scope = model.adapt(["refunding", "crashing"])
    assert scope.labels.tolist() == ["billing", "technical"]
    assert scope.explain(1).iloc[0][["feature", "source"]].tolist() == ["crashing", "spelling"]


def test_the_blend_recovers_the_shares_that_drew_the_labels():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((2, 20_000, 3))
    labels = rng.multinomial(1, softmax(1.5 * logits[0] + 0.3 * logits[1], axis=1)).argmax(axis=1)
    shares, _ = blend(logits, np.eye(3)[labels], np.ones(len(labels)), np.full(2, 0.5), np.eye(2))
    assert_allclose(shares, [1.5, 0.3], atol=0.05)  # over three standard errors, which are about 0.015


@pytest.mark.parametrize("spread", [0.1, 3.0, 20.0])
def test_the_shift_gives_the_mix_that_was_asked_for(spread):
    logits, mix = spread * np.random.default_rng(0).standard_normal((4, 200)), np.array([0.7, 0.25, 0.05, 0.0])
    shift = offset_to_mix(logits, np.full(200, 1 / 200), mix, tolerance=1e-7)
    assert_allclose(softmax(logits + shift[:, None], axis=0).mean(axis=1), mix, atol=1e-5)


def test_no_fold_learns_from_its_own_scope_or_from_the_future():
    rng = np.random.default_rng(0)
    labels, scopes, times = rng.integers(2, size=300), rng.integers(-1, 7, size=300), rng.integers(40, size=300) * 1.0
    unit, folds = folds_of(Training(Settings(), FeatureRows(300, {}), labels, 2, scopes))
    assert unit == "scopes" and sorted(scopes[rows[0]] for fold in folds for rows in fold.held) == list(range(7))
    assert not any({*scopes[fold.kept]} & {*scopes[rows]} for fold in folds for rows in fold.held)
    unit, folds = folds_of(Training(Settings(), FeatureRows(300, {}), labels, 2, times=times))
    assert unit == "windows" and len(folds) == 3
    assert all(times[fold.kept].max() < times[fold.held[0]].min() for fold in folds)
    assert folds_of(Training(Settings(), FeatureRows(300, {}), labels, 2, scopes=labels))[0] == "rows"


def test_two_hundred_classes_of_a_few_rows_each_are_learned_and_calibrated():
    train, new = (topic_rows("a", [size] * 200, seed, shared=0.2) for seed, size in enumerate((6, 3)))
    scope = ScopeClassifier().fit(train["text"], train["label"]).adapt(new["text"])
    assert error(scope.labels, new) <= error(scope.flat_labels, new) + 0.005 < 0.2  # three rows; a guess errs 99.5%
    assert 1 - scope.confidence.mean() == pytest.approx(error(scope.labels, new), abs=0.1)


def test_a_row_of_no_weight_is_absent_and_a_heavy_one_prevails():
    rows = training_scopes([40, 40])
    texts, labels = [*rows["text"], "zebra", "zebra"], [*rows["label"], "c000", "c001"]

    def zebra(*weights):
        return ScopeClassifier("flat").fit(texts, labels, sample_weight=[1] * 240 + [*weights]).predict(["zebra"])[0]

    assert [zebra(1, 0), zebra(0, 1), zebra(8, 1), zebra(1, 8)] == ["c000", "c001", "c000", "c001"]
