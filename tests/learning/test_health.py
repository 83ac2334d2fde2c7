"""Expected errors, alerts, review, and the intervals from random labels."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pp_scope import InputError, ScopeClassifier
from pp_scope.scope.health import share_interval
from tests.support.topics import error, topic_rows, training_scopes

RATES = {"shared": 0.2, "own": 0.05}


@cache
def model():
    rows = training_scopes([200, 200], **RATES)
    return ScopeClassifier().fit(rows["text"], rows["label"], rows["scope"])


@cache
def ordinary():
    rows = topic_rows("new", [500, 500], 9, **RATES)
    return model().adapt(rows["text"]), rows


def alerts(rows):
    return " ".join(model().adapt(rows["text"]).health()["alerts"])


def test_an_ordinary_scope_has_no_alert_and_its_error_is_in_the_interval():
    scope, rows = ordinary()
    health = scope.health()
    low, high = health["error_interval"]
    assert health["alerts"] == [] and low < error(scope.labels, rows) < high < low + 0.2
    assert low < health["expected_error"] < high


def test_a_scope_of_other_words_is_unlike_training():
    assert "unlike anything in training" in alerts(topic_rows("new", [100, 100], 9, shared=0.05, own=0.05, decoys=0.8))


def test_a_shifted_mix_is_named():
    assert "predicted c001, against 50% in training" in alerts(topic_rows("new", [10, 390], 9, **RATES))


def test_a_new_class_is_shown_by_its_words():
    rng, rows = np.random.default_rng(0), ordinary()[1][:300]
    novel = ["parcel", "courier", "depot", "customs", "pallet", "freight", "lorry", "tracking"]
    strangers = pd.DataFrame({"text": [" ".join(rng.choice(novel, 4, replace=False)) for _ in range(50)]})
    found = alerts(pd.concat([rows, strangers]))
    assert "may be a new class" in found and sum(word in found for word in novel) >= 3


def test_a_scope_of_one_row_raises_no_alert():
    assert alerts(ordinary()[1][:1]) == ""


@pytest.mark.parametrize("max_error", [0.02, 0.05, 0.1])
def test_the_rows_that_are_not_reviewed_have_about_the_error_asked_for(max_error):
    scope, rows = ordinary()
    review = scope.needs_review(max_error)
    wrong = (scope.labels != rows["label"].to_numpy())[~review]
    assert len(wrong) > 100 and stats.binom.sf(wrong.sum() - 1, len(wrong), max_error) > 0.001
    assert scope.confidence[review].max(initial=0) <= scope.confidence[~review].min()


def test_review_at_the_extremes():
    scope = ordinary()[0]
    assert scope.needs_review(0).all() and not scope.needs_review(1).any()


def test_the_interval_of_thirty_labels_holds_any_share_nine_times_in_ten():
    """By enumeration of the binomial."""
    low, high = np.transpose([share_interval(hits, 30) for hits in range(31)])
    for share in np.linspace(0, 1, 201):
        assert stats.binom.pmf(np.arange(31), 30, share) @ ((low <= share) & (share <= high)) >= 0.9


def test_random_labels_measure_the_error_and_a_label_that_is_no_class_is_one():
    scope = ordinary()[0]
    labels = dict(enumerate(scope.labels[:30])) | {0: "other", 1: "other", 2: "other"}
    health = scope.health(labels)
    assert health["random_labels"] == 30 and health["expected_error"] == 0.1
    assert health["error_interval"] == pytest.approx(stats.binomtest(3, 30).proportion_ci(0.9))


def test_labels_that_would_give_a_false_figure_are_refused():
    scope, rows = ordinary()
    with pytest.raises(InputError, match="only by position"):
        scope.health(rows["label"].sample(frac=1, random_state=0))
    with pytest.raises(InputError, match="given as known"):
        model().adapt(rows["text"], {0: "c000"}).health({0: "c000"})
