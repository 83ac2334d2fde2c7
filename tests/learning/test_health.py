"""Expected errors, alerts, review, and the intervals from random labels."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pp_scope import InputError, ScopeClassifier, ScopeWarning
from pp_scope.scope.health import share_interval
from pp_scope.scope.review import Review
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


def test_no_more_error_is_expected_than_guessing_would_make():
    with pytest.warns(ScopeWarning, match="shares no word"):
        scope = model().adapt([f"unheard{row} never{row}" for row in range(50)])
    assert scope.health()["expected_error"] == pytest.approx(0.5, abs=1e-6)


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


@pytest.mark.parametrize(
    "errors",
    [range(0, 18, 3), range(6), range(12, 18), [0, 7, 9, 11, 13, 15]],
    ids=["spread", "the surest", "the least sure", "just over at each share"],
)
def test_the_guarantee_holds_however_wrong_the_model_is(errors):
    """By enumeration of draws of 14 of 18 rows, of which a third are wrong where the model expects next to none."""
    wrong, none, failures = np.isin(np.arange(18), errors), np.zeros(18, bool), []
    for drawn in list(combinations(range(18), 14))[::7]:
        passed = ~Review(np.linspace(0.001, 0.01, 18), none, none, {row: wrong[row] for row in drawn}).marks(0.3)
        last = np.flatnonzero(passed).max(initial=-1) + 1
        assert not (passed & wrong)[list(drawn)].any()
        failures.append(wrong[:last].sum() > 0.3 * last)
    assert np.mean(failures) <= 0.1


def test_random_labels_pass_a_good_model_and_stop_one_that_is_sure_and_wrong():
    scope, rows = ordinary()
    drawn = rows["label"][:150].to_dict()
    review = scope.needs_review(0.15, random_labels=drawn)
    assert review.mean() < 0.5 and (scope.labels != rows["label"].to_numpy())[~review].mean() <= 0.15
    np.testing.assert_array_equal(scope.needs_review(0.15, drawn), review)
    swapped = {row: {"c000": "c001", "c001": "c000"}[label] for row, label in drawn.items()}
    for labels in (swapped, dict(list(drawn.items())[:5]), {}):
        with pytest.warns(ScopeWarning, match="cannot vouch for an error of 15%"):
            assert scope.needs_review(0.15, random_labels=labels).all()


@pytest.mark.parametrize("labelled", [0, 150])
def test_the_curve_says_which_error_automates_each_share(labelled):
    scope, rows = ordinary()
    drawn = rows["label"][:labelled].to_dict() or None
    curve = scope.review_curve(drawn)
    assert curve["automated"].is_monotonic_increasing and curve["automated"].iloc[-1] == 1
    assert curve["error"].iloc[-1] == pytest.approx(scope.health(drawn)["expected_error"])
    shown_wrong = (scope.labels != rows["label"].to_numpy())[:labelled].sum()
    for point in curve[::5].itertuples():
        assert (~scope.needs_review(point.max_error, random_labels=drawn)).sum() >= point.rows - shown_wrong


def test_a_target_that_no_row_meets_names_one_that_half_do():
    scope = ordinary()[0]
    with pytest.warns(ScopeWarning, match="No row can meet an error of 0.01%") as caught:
        assert scope.needs_review(0.0001).all()
    percent = int(str(caught[0].message).split("Allowing ")[1].split("%")[0])
    assert scope.needs_review(percent / 100).mean() <= 0.5 < scope.needs_review((percent - 1) / 100).mean()


def test_training_rows_that_come_three_times_are_judged_as_if_once():
    """The tolerances are two standard errors of 300 rows."""
    train, new = (topic_rows("a", [150, 150], seed, shared=0.1, own=0.0) for seed in (0, 1))
    once, thrice = (ScopeClassifier().fit(t["text"], t["label"]) for t in (train, train.loc[train.index.repeat(3)]))
    assert thrice.validation_["rows"] == 300
    assert thrice.validation_["flat_error"] == pytest.approx(once.validation_["flat_error"], abs=0.05)
    first, second = (each.adapt(new["text"]).health()["expected_error"] for each in (once, thrice))
    assert second == pytest.approx(first, abs=0.05)


def test_rules_that_miss_a_class_leave_its_rows_in_doubt():
    rows = topic_rows("new", [100, 100, 100], 3)
    answers = rows["label"].where(rows["label"] != "c002").where(rows.index % 4 > 0)
    given = pd.Categorical(answers, ["c000", "c001", "c002"])
    scope = ScopeClassifier().adapt(rows["text"], base_labels=given, base_accuracy=0.95)
    health, unanswered = scope.health(), answers.isna().to_numpy()
    assert health["error_interval"][0] < error(scope.labels, rows) < health["error_interval"][1]
    assert f"{unanswered.sum()} row(s) had no answer, so the interval is wide" in health["basis"]
    assert scope.confidence[unanswered].max() < 0.5 and scope.needs_review(0.1)[unanswered].mean() > 0.8
    assert scope.confidence[~unanswered].mean() <= 0.95 + 1e-6


def test_a_sure_outside_model_gets_a_wide_interval_and_the_reason():
    rows = ordinary()[1][:200]
    sure = pd.DataFrame(np.where(np.eye(2)[rows.index % 2], 0.999, 0.001), columns=["c000", "c001"])
    health = ScopeClassifier().adapt(rows["text"], base_proba=sure).health()
    assert health["error_interval"][1] >= 0.25 and "Nothing has checked" in health["basis"]


def test_the_class_mix_allows_for_a_class_that_is_absent():
    scope = model().adapt(topic_rows("new", [0, 300], 9, shared=0.08, own=0.05)["text"])
    bounds = scope.health()["class_mix_intervals"]
    assert scope.class_mix["c000"] > 0.1 and bounds["c000"][0] < 1 / 300 and bounds["c001"][1] > 299 / 300
    low, high = ordinary()[0].health()["class_mix_intervals"]["c000"]
    assert 0.2 < low < 0.5 < high < 0.8


def test_measurements_in_other_units_are_not_taken_at_their_word():
    """Far from training a linear model is sure of one class, and so wrong about half of the rows."""
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    train, new = (rng.normal(labels[:, None], 1, (400, 6)) for _ in range(2))
    fitted = ScopeClassifier("flat").fit(train, labels)
    still, moved = fitted.adapt(new).health(), (scope := fitted.adapt(new + 8)).health()
    assert still["alerts"] == [] and still["error_interval"][1] < 0.35
    assert scope.confidence.mean() > 0.99 and np.mean(scope.labels != labels) == 0.5
    assert moved["error_interval"][1] > 0.49 and "lies far from its values in training" in moved["alerts"][0]
    assert scope.needs_review(0.1).all() and "no row passes review" in moved["alerts"][0]


def test_the_class_shares_hold_beside_fifty_known_labels_of_one_class():
    rows = ordinary()[1][:200]
    known = rows["label"][rows["label"] == "c000"][:50]
    scope, free = model().adapt(rows["text"], known.to_dict()), rows["label"].drop(known.index)
    share, wrong = (rows["label"] == "c000").mean(), error(scope.labels, rows)
    found = [scope.health(free.sample(40, random_state=seed).to_dict()) for seed in range(50)]
    for truth, bounds in (
        (share, [each["class_mix_intervals"]["c000"] for each in found]),
        (wrong, [each["error_interval"] for each in found]),
    ):
        assert np.mean([low <= truth <= high for low, high in bounds]) >= 0.8  # 90%, less two standard errors
