"""The default on measurements, through the public interface. All the data is synthetic, so the truth is known."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pp_scope
from pp_scope import InputError, ScopeClassifier, ScopeWarning

CENTRES = 4.0 * np.eye(3, 6)
MOVE = np.array([-2.5, 2.5, 0, 0, 6, 0])
UNITS = np.array([1, 1, 1, 1, 100, 0.01])
NAMES = list("abcdef")


def readings(seed, move=None, mix=(1, 1, 1), rows=120):
    """Three classes, which a scope moves together, and each a little by itself."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=np.divide(mix, sum(mix)))
    centres = CENTRES + (rng.normal(0, 1.5, 6) if move is None else move) + rng.normal(0, 0.3, (3, 6))
    return (centres[labels] + rng.normal(size=(rows, 6))) * UNITS, labels


X, Y = (np.concatenate(parts) for parts in zip(*(readings(seed) for seed in range(4)), strict=True))
SCOPES = np.repeat(list("pqrs"), 120)
NEW, TRUTH = readings(9, MOVE)


@cache
def model():
    return ScopeClassifier().fit(X, Y, scopes=SCOPES)


@cache
def adapted():
    return model().adapt(NEW)


def error(labels, truth=TRUTH):
    return np.mean(labels != truth)


def test_a_shift_that_ruins_the_flat_model_is_undone():
    scope = adapted()
    assert error(scope.flat_labels) > 0.2 and error(scope.labels) < 0.04  # The classes overlap by about 0.5%.
    assert model().validation_["adapted_error"] < model().validation_["flat_error"]
    assert error(scope.labels) <= scope.health()["error_interval"][1]


@pytest.mark.parametrize("mix", [(10, 1, 1), (1, 1, 0)])
def test_a_lopsided_scope_or_a_missing_class_is_not_taken_for_a_shift(mix):
    new, truth = readings(10, np.zeros(6), mix)
    scope = model().adapt(new)
    assert error(scope.labels, truth) <= error(scope.flat_labels, truth) + 0.025


def test_with_one_training_scope_a_scope_is_mended_if_it_moved_and_unharmed_if_not():
    old, labels = readings(0, np.zeros(6), rows=480)
    alone = ScopeClassifier().fit(old[:360], labels[:360])
    still = alone.adapt(old[360:])
    assert error(still.labels, labels[360:]) <= error(still.flat_labels, labels[360:])
    assert error(alone.predict(NEW)) < 0.04 < 0.1 < error(alone.adapt(NEW).flat_labels)


def test_where_the_inputs_move_but_the_rule_stays_the_model_stays_flat():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 120, 6)) + rng.normal(0, 0.8, (5, 1, 6))
    labels = rows[..., :3].argmax(axis=2)
    scope = ScopeClassifier().fit(rows[:4].reshape(-1, 6), labels[:4].ravel(), SCOPES).adapt(rows[4])
    assert_array_equal(scope.proba, scope.flat_proba)
    assert len(scope.shift()) == 6


@pytest.mark.parametrize(
    "form", [lambda rows: pd.DataFrame(rows, columns=NAMES), lambda rows: pd.DataFrame({"v": list(rows)})]
)
def test_columns_and_vectors_give_the_answer_of_the_matrix(form):
    scope = ScopeClassifier().fit(form(X), Y, SCOPES).adapt(form(NEW))
    assert_allclose(scope.proba, adapted().proba, atol=1e-6)
    assert scope.shift()["measurement"][0] in ("e", "v[4]")


def test_measurements_are_adapted_beside_text_and_categories():
    def table(rows):
        words = np.random.default_rng(0).choice(["calm", "noisy", "warm", "cold"], (len(rows), 3))
        return pd.DataFrame(rows, columns=NAMES).assign(text=list(map(" ".join, words)), site=words[:, 0])

    assert error(ScopeClassifier().fit(table(X), Y, SCOPES).adapt(table(NEW)).labels) < 0.04


def test_constant_copied_and_noise_columns_and_empty_cells_do_no_harm():
    def spoiled(rows):
        rng = np.random.default_rng(len(rows))
        wide = np.column_stack([rows, rows[:, 0], np.ones(len(rows)), rng.normal(size=(len(rows), 500))])
        return np.where(rng.random(wide.shape) < 0.02, np.nan, wide)

    new = spoiled(NEW)
    new[0] = np.nan
    scope = ScopeClassifier().fit(spoiled(X), Y, SCOPES).adapt(new)
    assert error(scope.labels) < 0.08 and scope.row_status[0] == "empty"
    assert_allclose(scope.proba[0], scope.flat_proba[0])
    assert_allclose(scope.predict_proba(new[:1]), scope.flat_proba[:1])


def test_shift_tells_how_far_each_measurement_moved_in_its_own_units():
    table = adapted().shift().set_index("measurement").loc[list("012345")]
    training = np.mean([X[label == Y].mean(axis=0) / UNITS - CENTRES[label] for label in range(3)], axis=0)
    # The classes' own moves, of 0.3, are part of what is found, and leave 0.2 in their mean.
    assert_allclose(table["shift"] / UNITS, MOVE - training, atol=0.6)
    assert_allclose(table["found"], NEW.mean(axis=0), rtol=1e-4)
    assert table["certainty"]["4"] > 0.999 and table["size"].abs().idxmax() == "4"
    with pytest.raises(InputError, match="no measurements"):
        ScopeClassifier().fit(["a b", "c d"] * 3, [0, 1] * 3).adapt(["a b", "a d"]).shift()


def test_an_explanation_sums_to_the_log_odds_and_names_the_measurement():
    row = int(np.flatnonzero((TRUTH == 0) & (adapted().flat_labels == 1))[0])
    parts = adapted().explain(row)
    assert parts["contribution"].sum() == pytest.approx(np.log(adapted().proba[row, 0] / adapted().proba[row, 1]))
    assert parts.query("source == 'local'").set_index("feature")["contribution"].abs().idxmax() in "01"


def test_known_labels_settle_classes_that_have_changed_places():
    swapped = np.array([1, 0, 2])[TRUTH]
    scope = model().adapt(NEW, known_labels=dict(enumerate(swapped[:12])))
    assert error(scope.labels, swapped) < 0.04


def test_a_given_mix_and_another_models_scores_count():
    assert_allclose(model().adapt(NEW, class_mix=[0.5, 0.3, 0.2]).proba.mean(axis=0), [0.5, 0.3, 0.2], atol=1e-4)
    wrong = np.random.default_rng(0).random(len(TRUTH)) < 0.25
    answers = np.eye(3)[(TRUTH + wrong) % 3]
    scope = model().adapt(NEW, base_proba=0.1 + 0.7 * answers)
    assert error(scope.flat_labels) == wrong.mean() and error(scope.labels) < 0.04
    against = model().adapt(NEW, base_proba=0.1 + 0.7 * np.roll(answers, 1, axis=1))
    assert (scope.proba[range(120), TRUTH] > against.proba[range(120), TRUTH])[~wrong].all()


@pytest.mark.parametrize("form", ["base_labels", "base_proba"])
def test_another_models_answers_are_mended_with_no_training_rows(form, tmp_path):
    wrong = np.random.default_rng(0).random(len(TRUTH)) < 0.2
    answers = (TRUTH + wrong) % 3
    given = {form: answers if form == "base_labels" else 0.1 + 0.7 * np.eye(3)[answers]}
    scope = ScopeClassifier().adapt(NEW, **given)
    assert error(scope.flat_labels) == wrong.mean() and error(scope.labels) < 0.04
    assert scope.audit(draws=400).verdict == "agree"
    scope.predictor.save(tmp_path / "served")
    assert error(pp_scope.load(tmp_path / "served").predict(NEW, **given)) < 0.04


def test_answers_that_cut_one_cloud_in_two_are_left_alone():
    rows = np.random.default_rng(0).normal(size=(400, 4))
    proba = 1 / (1 + np.exp(np.outer(rows[:, 0], [1, -1])))
    answers = np.random.default_rng(1).random(400) < proba[:, 1]
    scope = ScopeClassifier().adapt(rows, base_labels=answers)
    assert scope.status == "backed off: the classes form no clusters here" and (scope.labels == answers).all()


def test_an_edit_can_hold_the_centres_still():
    def still(network):
        return network.replace(mixture=network.mixture.replace(shift_variance=0, centre_variance=0))

    scope = model().adapt(NEW, edit=still)
    assert_allclose(scope.posterior.centres.mean, scope.network.mixture.centres)


def test_scopes_of_a_few_rows_and_wild_values_get_valid_answers():
    rows = np.vstack([NEW[:8], np.full((1, 6), 1e30), NEW[[9] * 6]])
    proba = model().predict_proba(rows, scopes=["one", "two", "two", *["wild"] * 6, *["same"] * 6])
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(proba[:3], model().predict_flat_proba(rows[:3]))


def test_bad_input_is_named():
    with pytest.raises(InputError, match="row 0, column 1 of X contains infinity"):
        model().adapt(np.where(np.arange(6) == 1, np.inf, NEW))
    with pytest.raises(InputError, match="expecting 6 features"):
        model().adapt(NEW[:, :5])
    frame = pd.DataFrame(NEW, columns=NAMES).astype({"f": object})
    frame.loc[3, "f"] = "broken"
    with pytest.warns(ScopeWarning, match="'f' is numeric"):
        assert error(ScopeClassifier().fit(pd.DataFrame(X, columns=NAMES), Y, SCOPES).adapt(frame).labels) < 0.04


def test_saved_files_give_the_same_answers_and_the_predictor_needs_no_jax(tmp_path):
    scope, (later, truth) = adapted(), readings(9, MOVE, rows=120)
    for name, saved in (("model", model()), ("scope", scope), ("predictor", scope.predictor)):
        saved.save(tmp_path / name)
    assert_array_equal(pp_scope.load(tmp_path / "model").adapt(NEW).proba, scope.proba)
    pd.testing.assert_frame_equal(pp_scope.load(tmp_path / "scope").shift(), scope.shift())
    assert error(scope.predict(later + 0.1 * UNITS), truth) < 0.04
    code = (
        f"import sys, pp_scope; print(pp_scope.load(sys.argv[1]).predict_proba({later[:1].tolist()}).tolist());"
        "assert 'jax' not in sys.modules"
    )
    served = subprocess.run([sys.executable, "-c", code, tmp_path / "predictor"], capture_output=True, check=True)
    assert_allclose(json.loads(served.stdout), scope.predict_proba(later)[:1], atol=1e-5)


def test_the_audit_agrees_with_what_the_user_gets():
    assert adapted().audit().verdict == "agree"


def test_a_few_wild_cells_in_a_scope_change_no_other_row():
    wild = NEW.copy()
    wild[:3, 3] = -9999
    assert_array_equal(model().adapt(wild).labels[3:], adapted().labels[3:])


def test_a_scope_with_no_measurement_at_all_stays_flat():
    scope = model().adapt(np.full((8, 6), np.nan))
    assert_array_equal(scope.proba, scope.flat_proba)
