"""Another model's answers, in the forms that they come in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from pp_scope import InputError, ScopeClassifier, ScopeWarning, load
from pp_scope.features.alignment import Alignment
from pp_scope.features.outside import OutsideArguments

CLASSES = np.array(["billing", "card_lost", "other"])
GAP = [np.nan] * 3
EXACT = 1e-12  # a few operations in double precision


def read(classes=CLASSES, **given):
    [values] = given.values()
    rows = Alignment(len(values))
    outside = OutsideArguments(**given).read(np.array(classes), rows)
    return (outside.answers if "labels" in given else outside.proba), list(map(str, rows.notices))


@pytest.mark.parametrize(
    "proba",
    [
        [[0.7, 0.1, 0.2], None],
        [[0.7, 0.1, 0.2], []],
        [["0.7", 0.1, np.float64(0.2)], ["", None, pd.NA]],
        pd.Series([np.array([0.7, 0.1, 0.2]), np.nan]),
        pd.DataFrame({"other": [0.2, None], "Billing": [0.7, None], "card_lost": [0.1, None]}, dtype="Float64"),
        pd.DataFrame({"id": ["a", "b"], "other": [0.2, None], "billing": [0.7, None], "card_lost": [0.1, None]}),
        pd.DataFrame([[0.2, 0.1, 0.7, 0.7, 0.1, 0.2], GAP * 2], columns=[p + c for p in ("q_", "p_") for c in CLASSES]),
        [{"billing": 0.7, "other": 0.2}, {}],
        [[{"label": "billing", "score": 0.7}, {"label": "other", "score": 0.2}], None],
        [[("billing", 0.7), ("other", 0.2)], np.nan],
        [{"sequence": "a text", "labels": ["billing", "other"], "scores": [0.7, 0.2]}, None],
        [{"billing": 0.4, " Billing": 0.3, "OTHER": 0.2}, None],
        pl.Series([{"billing": 0.7, "card_lost": None, "other": 0.2}, None]),
        pl.Series([[{"label": "billing", "score": 0.7}, {"label": "other", "score": 0.2}], None]),
        pl.DataFrame({"scores": [[0.7, 0.1, 0.2], None]}),
    ],
)
def test_probabilities_in_any_form_with_a_failed_row(proba):
    found, notices = read(proba=proba)
    assert_allclose(found, [[0.7, 0.1, 0.2], GAP], atol=EXACT)
    assert not notices


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([1.0000001, -1e-8, 0.0], [1, 0, 0]),
        ([0.33, 0.33, 0.33], [1 / 3] * 3),
        ([0.3, 0.3, 0.3], [1 / 3] * 3),
        ([0.01] * 77, [1 / 77] * 77),
        ({"label": 1, "score": 0.8}, [0.1, 0.8, 0.1]),
    ],
)
def test_rounding_is_mended_and_unlisted_classes_share_the_rest(row, expected):
    assert_allclose(read(range(len(expected)), proba=[row])[0], [expected], atol=EXACT)


def test_a_listed_label_that_is_no_class_is_named():
    found, [notice] = read(
        proba=[{"billing": 0.6, "The": 0.3}, {"billing": 0.3, "card lost": 0.1, "other": 0.1, "I": 0.5}]
    )
    assert_allclose(found, [[0.6, 0.2, 0.2], [0.6, 0.2, 0.2]], atol=EXACT)
    assert "'The', 'I'" in notice


def test_one_column_is_the_second_class_unless_it_is_named():
    for proba in (
        [0.75],
        pd.DataFrame({"score": [0.75]}),
        pd.DataFrame({"ham": [0.25]}),
        pd.Series([0.25], name="ham"),
    ):
        assert_allclose(read(["ham", "spam"], proba=proba)[0], [[0.25, 0.75]], atol=EXACT)
    assert_allclose(read(["ham", "spam"], logits=[np.log(3), None])[0], [[0.25, 0.75], GAP[:2]], atol=EXACT)


def test_numbered_columns_are_in_order_only_while_their_numbers_are():
    frame = pd.DataFrame([[0.25, 0.75]])
    for classes, proba in [
        ([0, 1], frame.iloc[:, ::-1]),
        ([1, 2], frame),
        (["a", "b"], pl.DataFrame(frame.to_numpy())),
    ]:
        assert_allclose(read(classes, proba=proba)[0], [[0.25, 0.75]], atol=EXACT)


def test_logits_and_log_probabilities():
    whole = np.array([[1000.0, 999, -np.inf], [-2000, -2001, -2002], [3, 0, 1]])
    assert_allclose(read(logits=whole)[0], softmax(whole, axis=1), atol=EXACT)
    listed = [{"billing": np.log(0.7), "other": np.log(0.2)}, {"billing": np.log(6), "other": np.log(2)}, None]
    assert_allclose(read(logits=listed)[0], [[0.7, 0.1, 0.2], [6 / 9, 1 / 9, 2 / 9], GAP], atol=EXACT)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"proba": [[0.5, 0.5, 0], [70, 10, 20]]}, "row 1: 70 is not a probability"),
        ({"proba": [[0.51, 0.2, 0.1]]}, "row 0: the probabilities sum to 0.81"),
        ({"proba": [[0, 0, 0]]}, "leave a row blank where the model failed"),
        ({"proba": [[0.5, 0.5, 0], [0.5, 0.5]]}, "as many in each row"),
        ({"proba": ["billing"]}, "must hold numbers"),
        ({"proba": [{"billing": 1}, "other"]}, "each row of base_proba must be"),
        ({"proba": pd.DataFrame({"a": [1], "b": 0, "c": 0})}, "but the classes are"),
        ({"logits": [[np.inf, 0, 0]]}, "infinite"),
        ({"labels": [["billing", "other"]]}, "holds lists of labels"),
    ],
)
def test_what_cannot_be_read_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        read(**given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"base_labels": ["billing"], "base_proba": [0.5]}, "only one of"),
        ({"base_accuracy": 0.9}, "needs them"),
        ({"base_labels": ["billing"], "base_accuracy": 90}, "at most 1"),
        ({"base_labels": ["billing"], "base_accuracy": 0.5}, "better than a guess"),
        ({"method": "fast"}, "must be one of ep"),
    ],
)
def test_arguments_that_do_not_fit_together(model, given, message):
    for call in (model.adapt, model.predict):
        with pytest.raises(InputError, match=message):
            call(["a text"], **given)


def test_hard_answers_as_a_language_model_writes_them():
    answers = ["billing", " Billing.\n", '"BILLING"', "**Card lost**", "card-lost", None, np.nan, " ", "I cannot tell"]
    found, [notice] = read(labels=answers)
    assert found.tolist() == [0, 0, 0, 1, 1, -1, -1, -1, -1] and "1 answers" in notice and "I cannot tell" in notice


@pytest.mark.parametrize(
    ("classes", "answers", "expected"),
    [
        ([-1, 1], ["-1", 1.0, "1.", -1], [0, 1, 1, 0]),
        ([False, True], ["true", False, "False."], [1, 0, 0]),
        (["1", "2"], [2, 1.0], [1, 0]),
        (["C", "C#", "C++"], ["c++", "c", "c#"], [2, 0, 1]),
        (["US", "us"], ["us", "US", "Us"], [1, 0, -1]),
    ],
)
def test_loose_spelling_never_confuses_two_classes(classes, answers, expected):
    assert read(classes, labels=answers)[0].tolist() == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"labels": ["Spam.", "spam", "spam", " ham", None]}, ["ham", "spam"]),
        ({"labels": [".NET", "Go.", "Go.", "Go"]}, [".NET", "Go"]),
        ({"labels": pd.Series([10, 2, None], dtype="Int64")}, [2, 10]),
        ({"labels": pd.Categorical(["a"], categories=["b", "a", "c"])}, ["a", "b", "c"]),
        ({"proba": [{"b": 0.9}, {"a": 0.8}, None]}, ["a", "b"]),
        ({"logits": [[1, 2, 3], None]}, [0, 1, 2]),
    ],
)
def test_with_no_training_the_answers_name_the_classes(given, expected):
    assert OutsideArguments(**given).classes().tolist() == expected


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("form", ["base_labels", "base_proba", "base_logits"])
def test_rows_with_no_answer_get_predictions_and_a_status(model, new, tmp_path, trained, form):
    said = {"base_labels": lambda y: y.title(), "base_proba": lambda y: {y: 0.8}, "base_logits": lambda y: {y: -0.2}}
    given = {form: [None if row % 5 == 0 else said[form](label) for row, label in enumerate(new["label"])]}
    classifier = model if trained else ScopeClassifier()
    scope = classifier.adapt(new["text"], **given)
    assert_allclose(scope.proba.sum(axis=1), 1, atol=EXACT)
    assert np.flatnonzero(scope.row_status == "no answer").tolist() == list(range(0, 60, 5))
    assert np.mean([label.lower() for label in scope.labels] == new["label"]) > 0.8
    assert_allclose(classifier.predict_proba(new["text"], ["one"] * 60, **given), scope.proba, atol=1e-6)
    scope.predictor.save(tmp_path / "served")
    assert_array_equal(load(tmp_path / "served").predict(new["text"], **given), scope.predict(new["text"], **given))


def test_a_scope_in_which_every_call_failed_still_gets_predictions(new):
    answers = [*new["label"][:30], *["(timed out)"] * 30]
    classifier = ScopeClassifier(C=1.0).fit(new["text"], new["label"])
    with pytest.warns(ScopeWarning, match="30 answers in `base_labels` are no class"):
        run = classifier.adapt_each(new["text"], [0] * 30 + [1] * 30, base_labels=answers)
    assert not any(record.failed for record in run.records)
    assert_array_equal(run[1].flat_labels, classifier.adapt(new["text"][30:]).flat_labels)
