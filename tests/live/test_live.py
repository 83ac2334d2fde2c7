"""`live()` as a user meets it."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from comparisons import live as recordings
from pp_scope import InputError, ScopeClassifier, ScopeWarning, TagClassifier, load
from pp_scope.learning.live import WAYS
from tests.support.wearers import GESTURES, PATTERNS, error, new_wearer, training, wearer

X, y = new_wearer()
ROUNDING = 1e-9  # A product of one row is summed in another order than that of many.
SINGLE = 1e-4  # The general reader passes measurements through float32.


def test_it_follows_a_new_wearer(clf):
    flat = error(clf.predict_flat_proba(X), y)
    assert flat > 0.1 and error(clf.live().update(X), y) < flat / 2


def test_the_answers_are_the_same_however_the_rows_are_split_and_never_use_later_rows(clf):
    labels, live = np.where(np.arange(len(X)) % 7 == 3, y, None), clf.live()
    cuts = [1, 2, 3, 50, 51, 200]
    parts = [live.update(*each) for each in zip(np.split(X, cuts), np.split(labels, cuts), strict=True)]
    assert np.vstack(parts) == pytest.approx(clf.live().update(X, labels), abs=ROUNDING)


def test_lists_frames_and_sparse_rows_give_the_same(clf):
    expected = clf.live().update(X[:20])
    for rows in (X[:20].tolist(), pd.DataFrame(X[:20]), sparse.csr_array(X[:20])):
        assert clf.live().update(rows) == pytest.approx(expected, abs=ROUNDING)


def test_predict_proba_is_the_next_answer_and_learns_nothing(clf):
    (live := clf.live()).update(X[:50])
    before, proba = live.memory, live.predict_proba(X[50:60])
    assert (live.memory == before).all() and live.update(X[57:58]) == pytest.approx(proba[7:8], abs=ROUNDING)


def test_its_memory_does_not_grow(clf):
    (live := clf.live()).update(X[:1])
    size = len(pickle.dumps(live))
    live.update(X)
    assert len(pickle.dumps(live)) == size


def test_it_goes_on_from_a_file_or_a_pickle(clf, tmp_path):
    (live := clf.live()).update(X[:100])
    live.save(tmp_path / "live")
    copies, expected = (load(tmp_path / "live"), pickle.loads(pickle.dumps(live))), live.update(X[100:])
    for copy in copies:
        assert copy.update(X[100:]) == pytest.approx(expected, abs=ROUNDING) and copy.health() == live.health()


@pytest.mark.parametrize("gesture", GESTURES)
def test_one_class_for_a_long_time_stays_as_good_as_flat(clf, gesture):
    rows, labels = wearer(5, 900)
    rows = rows[labels == gesture]
    assert error(clf.live().update(rows), gesture) <= error(clf.predict_flat_proba(rows), gesture)


def test_one_noisy_class_does_not_pass_for_several(clf):
    rows = 20 + PATTERNS[0] + np.random.default_rng(0).normal(0, 2, (300, 5))  # over twice training's noise
    assert error(clf.live().update(rows), "fist") <= error(clf.predict_flat_proba(rows), "fist") + 0.01


def test_it_follows_a_drift_that_ruins_the_flat_model(clf):
    rows, labels = wearer(6, 1200, np.zeros(5))
    rows = rows + np.linspace(0, 1, len(rows))[:, None] * (PATTERNS[1] - PATTERNS[0]) * 0.7
    flat = error(clf.predict_flat_proba(rows)[-300:], labels[-300:])
    assert flat > 0.2 and error(clf.live().update(rows)[-300:], labels[-300:]) < flat / 3


@pytest.mark.parametrize("distance", [0.8, 2])  # Much further, the readings would count as wild.
def test_a_few_known_labels_mend_a_misnamed_class(clf, distance):
    rows, labels = wearer(7, 300, distance * (PATTERNS[1] - PATTERNS[0]))
    known = {row: labels[row] for row in (0, 1, 2, 10, 11, 12, 20, 21, 22)}
    proba = clf.live().update(rows, known)
    assert all(proba[row].tolist() == (label == GESTURES).tolist() for row, label in known.items())
    assert error(proba[30:], labels[30:]) < error(clf.live().update(rows)[30:], labels[30:]) / 2


def test_a_label_that_is_no_class_is_named_and_ignored(clf):
    with pytest.warns(ScopeWarning, match="wave"):
        assert (clf.live().update(X[:5], {1: "wave"}) == clf.live().update(X[:5])).all()


FAULTS = {
    "empty": np.full((200, 5), np.nan),
    "zeros": np.zeros((200, 5)),
    "infinite": np.full((200, 5), np.inf),
    "huge": np.random.default_rng(0).normal(0, 1e200, (200, 5)),
    "stuck": np.tile(X[99], (200, 1)),
    "flat line": 15 + np.random.default_rng(0).normal(0, 1e-3, (200, 5)),
    "codes": np.where(np.random.default_rng(0).random((200, 5)) < 0.3, -9999, X[:200]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_rows_raise_an_alert_and_do_no_lasting_harm(clf, fault):
    clean, live = error(clf.live().update(X)[100:], y[100:]), clf.live()
    live.update(X[:100])
    assert not live.health()["alerts"]
    assert live.update(FAULTS[fault]).sum(axis=1) == pytest.approx(1) and live.health()["alerts"]
    assert error(live.update(X[100:]), y[100:]) <= clean + 0.01


@pytest.mark.parametrize(
    "rows, labels, message",
    [(X[:3, :4], None, "4 features.*5"), (X[0], None, "2D"), (X[:0], None, "no rows"), (X[:3], ["fist"], "3")],
)
def test_a_refused_call_leaves_the_state_as_it_was(clf, rows, labels, message):
    (live := clf.live()).update(X[:20])
    before = live.memory
    with pytest.raises(InputError, match=message):
        live.update(rows, labels)
    assert (live.memory == before).all()


def test_health_covers_the_recent_error(clf):
    live = clf.live()
    assert live.health()["rows"] == 0
    wrong, health = error(live.update(X)[-200:], y[-200:]), live.health()
    assert health["rows"] == len(X) and health["error_interval"][0] <= wrong <= health["error_interval"][1] < 0.5


def test_an_adapted_scope_goes_on_without_starting_again(clf):
    flat = error(clf.predict_flat_proba(X[150:180]), y[150:180])
    assert error(clf.adapt(X[:150]).live().update(X[150:180]), y[150:180]) <= flat / 3


def test_a_class_that_the_scope_added_is_followed(clf):
    rows, labels = np.vstack([X[:90], X[:30] * 0.3 + [14, 14, 14, 8, 8]]), np.append(y[:90], ["wave"] * 30)
    scope = clf.adapt(rows, known_labels={row: labels[row] for row in range(0, 120, 5)}, new_classes=True)
    live = scope.live()
    assert (live.classes_[live.update(rows).argmax(axis=1)][90:] == "wave").mean() > 0.9


@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_training_without_its_order_gets_the_cautious_pace(clf, order):
    rows, labels, scopes = training()
    order = np.random.default_rng(0).permutation(len(rows)) if order == "shuffled" else labels.argsort(kind="stable")
    other = ScopeClassifier().fit(rows[order], labels[order], scopes=scopes[order])
    assert np.array_equal(other.model_.live, WAYS) and not np.array_equal(clf.model_.live, WAYS)
    assert error(other.live().update(X), y) < error(other.predict_flat_proba(X), y)


def test_the_flat_preset_stays_flat_with_its_class_weights():
    rows, labels, _ = training()
    flat = ScopeClassifier(preset="flat", class_weight={"fist": 5}).fit(rows, labels)
    assert flat.live().update(X) == pytest.approx(flat.predict_flat_proba(X), abs=SINGLE)


def test_a_table_with_categories_and_a_users_estimator_are_followed_too():
    rows, labels, scopes = training()
    table = lambda rows: pd.DataFrame(rows).add_prefix("s").assign(hand=np.resize(["left", "right"], len(rows)))  # noqa: E731
    for model, read in (
        (ScopeClassifier(), table),
        (ScopeClassifier(estimator=LogisticRegression(max_iter=999)), np.array),
    ):
        model.fit(read(rows), labels, scopes=scopes)
        assert error(model.live().update(read(X)), y) < error(model.predict_flat_proba(read(X)), y) / 2


def test_words_and_tags_are_pointed_to_stream():
    words = ScopeClassifier().fit(["a refund", "a crash", "my refund", "my crash"], ["pay", "bug"] * 2)
    tags = TagClassifier().fit(X[:60], [[label] for label in y[:60]])
    for model in (words, tags):
        with pytest.raises(InputError, match="Stream"):
            model.live()


def test_a_model_of_an_earlier_release_has_a_cautious_pace():
    folder = Path(__file__).parents[1] / "storage" / "format_3"
    old, rows = (
        load(folder / "measurements.model.ppscope"),
        pd.DataFrame(pd.read_json(folder / "measurements.json", typ="series")["X"]),
    )
    truth = np.resize(["rest", "walk", "run"], len(rows))
    live, flat = (
        old.classes_[each.argmax(axis=1)] != truth for each in (old.live().update(rows), old.predict_flat_proba(rows))
    )
    assert live.sum() <= flat.sum()


def test_it_needs_neither_jax_nor_scikit_learn(clf, tmp_path):
    clf.live().save(tmp_path / "live")
    code = "import sys, pp_scope; live = pp_scope.load(sys.argv[1]); live.update([[20] * 5], ['fist']); live.health()\n"
    subprocess.run(
        [sys.executable, "-c", code + "assert not {'jax', 'sklearn'} & set(sys.modules)", tmp_path / "live"], check=True
    )


@pytest.mark.parametrize(
    "suite, place, labels",
    [("heartbeats", 3, ["normal", "ventricular"]), ("cows", 2, ["grazing"])],
    ids=["far noisier than training", "with wild cells"],
)
def test_on_a_true_recording_each_class_alone_stays_as_good_as_flat(data_dir, suite, place, labels):
    task = list(recordings.tasks(suite))[place]
    model = ScopeClassifier().fit(task.X, task.y, scopes=task.scopes)
    for label in labels:
        rows = task.new[task.truth == label][:200]
        live, flat = model.live().update(rows), model.predict_flat_proba(rows)
        live, flat = (np.mean(model.classes_[each.argmax(axis=1)] != label) for each in (live, flat))
        assert live <= flat + 0.01  # two rows


def test_on_a_true_recording_it_halves_the_errors_with_or_without_drift(data_dir):
    task = next(recordings.tasks("emg"))
    model = ScopeClassifier().fit(task.X, task.y, scopes=task.scopes)
    for rows in (task.new, recordings.drifted(task)):
        live, flat = (
            model.classes_[each.argmax(axis=1)] != task.truth
            for each in (model.live().update(rows), model.predict_flat_proba(rows))
        )
        assert live.mean() < flat.mean() / 2
