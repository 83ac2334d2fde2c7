"""The default preset: what it promises on synthetic messages, and its error on real news."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from comparisons.data import field_tasks, tasks
from pp_scope import ScopeClassifier, ScopeWarning
from pp_scope.learning.couplings import agreement
from tests.support.tickets import tickets, trained

AIRLINE = tickets("airline")
TEXTS, TRUTH = AIRLINE["text"].tolist(), AIRLINE["label"].to_numpy()


def test_adapting_mends_more_rows_than_chance_would():
    rows = tickets()
    flat = trained().classes_[trained().predict_flat_proba(rows["text"]).argmax(axis=1)] == rows["label"]
    adapted = trained().predict(rows["text"], rows["scope"]) == rows["label"]
    mended, broken = (adapted & ~flat).sum(), (flat & ~adapted).sum()
    assert mended - broken > 3 * np.sqrt(mended + broken)  # three standard errors of McNemar's test


def test_adapting_to_one_scope_leaves_no_trace_on_the_next():
    first = trained().adapt(TEXTS).proba
    trained().adapt(tickets("clinic")["text"])
    assert_array_equal(trained().adapt(TEXTS).proba, first)


def test_the_order_of_the_rows_changes_nothing():
    texts = TEXTS + TEXTS[:1] * 20  # with a group of copies
    order = np.random.default_rng(0).permutation(len(texts))
    shuffled = trained().predict_proba([texts[row] for row in order])
    assert_allclose(shuffled, trained().predict_proba(texts)[order], atol=1e-5)  # ρ is solved to 1e-6


def test_rows_with_no_shared_word_get_the_flat_probabilities():
    scope = trained().adapt([*TEXTS, "", "zzyzx qwop"])
    assert scope.status == "ok"
    assert_array_equal(scope.proba[-2:], scope.flat_proba[-2:])
    assert_allclose(scope.predict_proba(["", "zzyzx qwop"]), scope.flat_proba[-2:], atol=1e-12)


def test_a_scope_of_one_row_backs_off():
    scope = trained().adapt(TEXTS[:1])
    assert scope.status == "backed off: no two rows share a local feature"
    assert_array_equal(scope.proba, scope.flat_proba)


def test_a_scope_that_shares_no_word_with_training_is_warned_of():
    with pytest.warns(ScopeWarning, match="shares no word"):
        scope = trained().adapt(["xa xb", "xb xc", "xc xa", "xd xa"] * 2)
    assert_allclose(scope.proba, scope.flat_proba, atol=0.05)


def test_probabilities_that_ignore_the_words_are_left_alone():
    given = np.random.default_rng(0).dirichlet([1, 1], len(tickets()))
    scope = ScopeClassifier().adapt(tickets()["text"], base_proba=given)
    assert scope.status.startswith("backed off: rows that share features")
    assert_allclose(scope.proba, given, atol=1e-15)


@pytest.mark.parametrize("ending", ["ref {}", "sent at {} past", ""])
def test_a_thousand_near_copies_do_not_outvote_real_news(data_dir, ending):
    _, train, new = tasks("reuters")[0]
    model, texts = ScopeClassifier().fit(train["text"], train["label"]), new["text"].tolist()
    copies = [f"{texts[0]} {ending.format(number % 300)}" for number in range(1000)]
    assert np.mean(model.predict(texts + copies)[: len(texts)] != model.predict(texts)) < 0.01


def test_a_thousand_near_copies_of_a_short_message_weigh_as_three_rows():
    words, rng = "win a free cruise now call this number today to claim".split(), np.random.default_rng(0)  # noqa: SIM905
    copies = [" ".join([*np.delete(words, rng.integers(len(words))), f"code{n}"]) for n in range(1000)]
    scope = trained().adapt(TEXTS + copies)
    assert scope.network.row_weights[len(TEXTS) :].sum() == pytest.approx(3)
    assert np.mean(scope.labels[: len(TEXTS)] != trained().predict(TEXTS)) < 0.01


@pytest.mark.parametrize("label", ["billing", "technical"])
def test_a_scope_of_one_class_is_not_split(label):
    scope = trained().adapt(AIRLINE["text"][label == TRUTH])
    assert (scope.labels == label).mean() >= (scope.flat_labels == label).mean()
    assert scope.class_mix[label] > 0.6


@pytest.mark.parametrize("share", [0.0, 0.1, 0.5])
def test_a_given_class_mix_is_met(share):
    mix = {"billing": share, "technical": 1 - share}
    scope = trained().adapt(TEXTS, class_mix=mix)
    assert scope.class_mix == pytest.approx(mix, abs=1e-4)
    assert scope.explain(0).attrs["score"] == pytest.approx(abs(np.diff(np.log(scope.proba[0]))[0]), abs=1e-6)


def test_zero_strength_returns_the_users_probabilities():
    given = np.random.default_rng(0).dirichlet([1, 1, 1], len(TEXTS))
    given[0] = 0, 1, 0
    assert_allclose(ScopeClassifier(strength=0).adapt(TEXTS, base_proba=given).proba, given, rtol=1e-12)


@pytest.mark.parametrize("factors", [(0.01, 0.1), (6.0, 9.0)])
def test_among_timid_or_among_overconfident_probabilities_the_confidence_changes_no_label(factors):
    logits = np.log(trained().predict_flat_proba(TEXTS))
    logits = np.clip(logits - logits.mean(axis=1, keepdims=True), -1.5, 1.5)  # so that none rounds to zero
    first, second = (ScopeClassifier().adapt(TEXTS, base_proba=softmax(each * logits, axis=1)) for each in factors)
    assert_array_equal(first.labels, second.labels)
    assert first.network.coupling_strength > 0


def test_reported_logits_have_the_spread_of_the_flat_ones():
    scope = trained().adapt(TEXTS)
    flat, adapted, raw = (np.diff(np.log(p)).ravel() for p in (scope.flat_proba, scope.proba, scope.posterior.proba))
    assert raw.std() > adapted.std() == pytest.approx(flat.std(), rel=0.01)  # a few near-copies weigh less


def test_agreement_is_the_rayleigh_quotient_of_the_couplings():
    scope = trained().adapt(TEXTS)
    network = scope.network.with_strength(1.0)
    features, weights = network.design.dense(), network.row_weights
    between = features * network.design.variance @ features.T
    np.fill_diagonal(between, 0)
    contrast = scope.flat_proba[:, 1] - np.average(scope.flat_proba[:, 1], weights=weights)
    found = agreement(network, scope.flat_proba)
    assert found == pytest.approx(contrast @ between @ contrast / (weights @ contrast**2))


def test_after_the_solver_comes_only_a_temperature():
    scope = trained().adapt(TEXTS)
    whole = scope.network.row_weights == 1
    tempered = softmax(np.log(scope.posterior.proba) / scope.predictor.calibration.temperature, axis=1)
    assert whole.mean() > 0.9
    assert_allclose(scope.proba[whole], tempered[whole], atol=1e-12)


def test_a_cluster_that_tips_into_another_class_weakens_the_coupling(data_dir):
    """At the first strength, EP gives an eighth of this scope to another class than the offsets intend."""
    _, train, new = field_tasks("support_intents")[4]
    scope = ScopeClassifier().fit(train["text"], train["label"], train["scope"]).adapt(new["text"])
    assert scope.status == "ok" and (scope.labels == new["label"]).mean() > (scope.flat_labels == new["label"]).mean()


def test_identical_rows_are_not_coupled_by_rounding_error():
    scope = trained().adapt(TEXTS[:1] * 50)
    assert scope.converged and scope.network.coupling_strength == 0
    assert_array_equal(scope.labels, scope.flat_labels)


def test_a_scope_is_freed_without_the_garbage_collector():
    """A cycle would keep a large scope's features until the next collection, and so double the peak memory."""
    texts = [f"{word} {word}s {other}" for word in ("pay", "bug") for other in ("now", "today", "again")] * 5
    model = ScopeClassifier().fit(texts, [text[:3] for text in texts])
    gc.disable()
    try:
        features = weakref.ref(model.adapt(texts).network.local_features)
        assert features() is None
    finally:
        gc.enable()
