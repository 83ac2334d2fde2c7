"""Known labels in the new scope."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax

from comparisons.data import field_tasks
from pp_scope import InputError, ScopeClassifier, ScopeWarning
from pp_scope.features.blocks import Block, FeatureRows, full_rows
from pp_scope.learning import known
from pp_scope.learning.flat import Flat
from pp_scope.learning.plan import Evidence, Settings
from pp_scope.learning.survey import survey
from pp_scope.target import Target
from tests.support.tickets import tickets, trained
from tests.support.topics import error, topic_rows, training_scopes

AIRLINE = tickets("airline")
TEXTS, TRUTH = AIRLINE["text"].tolist(), AIRLINE["label"].to_numpy()


def test_known_rows_keep_their_labels_and_the_model_is_unchanged():
    before = trained().predict_proba(TEXTS)
    wrong = "billing" if TRUTH[0] == "technical" else "technical"
    scope = trained().adapt(TEXTS, {0: wrong})
    assert scope.labels[0] == wrong and scope.proba[0].max() == 1
    assert_array_equal(trained().predict_proba(TEXTS), before)


@pytest.mark.parametrize("new", [0, 1])
def test_the_update_is_the_mode_of_its_posterior(new):
    """There, the logits' change is their prior covariance, written out here, times the log likelihood's gradient."""
    rng, n, k = np.random.default_rng(0), 40, 3
    values, logits, given = rng.normal(size=(n, 5)) + 1, rng.normal(size=(n, k)), np.arange(15) % k
    rows = FeatureRows(n, {"x": Block("numbers", full_rows(values), pd.RangeIndex(5))})
    labels = dict(enumerate(given.tolist()))
    evidence = Evidence(Settings(), Target(np.arange(k)), Flat(), None, rows, logits, True, labels, added=new)
    after = 2 * known.fit_update(evidence, survey(evidence), logits, 2.0).applied(logits, rows)

    gradient = np.eye(k)[given] - softmax(after[:15], axis=1)
    gradient[old := given < k - new] /= 2
    gradient *= 2  # A new class's row counts twice.
    drift = known.intercept_variance(softmax(2 * logits[:15][old, : k - new], axis=1), given[old])
    centred, swing = values - values.mean(axis=0), 2 * (logits - logits.mean(axis=0))
    swing -= swing.mean(axis=1, keepdims=True)
    expected = 2 * logits + known._NARROW * (swing[:15] * gradient).sum() * swing
    likeness = centred @ centred.T
    topics = likeness @ likeness / (likeness[:15] ** 2).sum(axis=1).mean()
    for label in range(k):
        own = known._WIDE_VARIANCE * (1 + topics) if label >= k - new else drift
        covariance = known._VARIANCE / values.var(axis=0).sum() * likeness + own
        expected[:, label] += covariance[:, :15] @ gradient[:, label]
    assert np.abs(after - 2 * logits).max() > 2
    # 0.1% of a whitened length of 5, at prior deviations up to 10
    assert_allclose(log_softmax(after, axis=1), log_softmax(expected, axis=1), atol=0.05)


def test_the_intercept_is_freer_where_the_known_labels_contradict_the_predicted_mix():
    even = np.full((20, 2), 0.5)
    assert known.intercept_variance(even, [0, 1] * 10) == known._NARROW
    # The counts are off by ±10, and H is 5 × [[1, −1], [−1, 1]], so τ² = (200 − 10) / 100.
    assert known.intercept_variance(even, [0] * 20) == pytest.approx(1.9)


@pytest.mark.parametrize("on_base", [False, True])
def test_labels_that_contradict_training_win_over_the_other_rows(on_base):
    swapped = np.where(TRUTH == "billing", "technical", "billing")
    model = ScopeClassifier(base=trained()) if on_base else trained()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trained(), "predict_proba", trained().predict_flat_proba)
        scope = model.adapt(TEXTS, dict(enumerate(swapped[:120])))
    assert (scope.labels == swapped)[120:].mean() > 0.5 > (scope.flat_labels == swapped)[120:].mean()


def test_known_labels_give_a_weight_to_words_that_training_never_saw():
    """With no coupling, and a word whose spelling training never saw either, only the update can carry it."""
    texts = [f"{text} {'zzqx' if label == 'billing' else 'xqjj'}" for text, label in zip(TEXTS, TRUTH, strict=True)]
    model = copy(trained()).set_params(strength=0)
    proba = model.adapt(texts, dict(enumerate(TRUTH[:40]))).predict_proba(["zzqx", "xqjj"])
    assert proba[0, 0] > 0.5 > proba[1, 0]


def test_many_known_labels_do_not_count_the_class_mix_twice():
    """The update has the mix already, so pushing toward it again would starve the rare class."""
    train, new = training_scopes([150, 150], shared=0.25, own=0), topic_rows("new", [1700, 300], 9, 0.25, 0)
    scope = ScopeClassifier().fit(train["text"], train["label"]).adapt(new["text"], new["label"][:1000])
    share = (new["label"][1000:] == "c001").mean()
    assert scope.proba[1000:, 1].mean() == pytest.approx(share, abs=2 * np.sqrt(0.15 * 0.85 / 1000))


def test_a_label_outside_the_classes_is_reported_and_skipped():
    with pytest.warns(ScopeWarning, match="'refund'"):
        scope = trained().adapt(TEXTS, {0: "refund", 1: TRUTH[1], 2: ""})
    assert list(scope.network.known_labels) == [1]


def test_suggested_rows_are_unknown_and_more_often_wrong_than_the_rest():
    scope = trained().adapt(TEXTS, {0: TRUTH[0]})
    suggested = scope.suggest(20)
    assert len(set(suggested)) == 20 and 0 not in suggested
    assert (scope.flat_labels != TRUTH)[suggested].mean() > (scope.flat_labels != TRUTH).mean()
    assert_array_equal(scope.suggest(5), suggested[:5])
    assert sorted(scope.suggest(10_000)) == list(range(1, len(TEXTS)))
    with pytest.raises(InputError, match="n must be"):
        scope.suggest(-1)


def test_labelling_the_suggested_rows_does_not_shift_the_class_mix(data_dir):
    """Nineteen of this scope's twenty least certain rows are of one class, though its classes are even."""
    _, train, new = field_tasks("shopping_zh")[2]
    model = ScopeClassifier().fit(train["text"], train["label"], train["scope"])
    blind = model.adapt(new["text"])
    informed = model.adapt(new["text"], new["label"].iloc[blind.suggest(20)])
    assert error(informed.labels, new) <= error(blind.labels, new) + 0.02
