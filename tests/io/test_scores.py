"""From cells of text to labels and probabilities."""

import numpy as np
import pandas as pd
import pytest

from pp_scope import ScopeClassifier
from pp_scope.batch import Roles, read_rows
from pp_scope.batch.training import labelled_tables
from pp_scope.errors import InputError, ScopeWarning
from tests.io.saving import table


def test_labels_stay_as_typed_and_rows_without_one_are_counted():
    with (
        pytest.warns(ScopeWarning, match="is taken for a class"),
        pytest.warns(match=r"2 row\(s\) have no label.*row 4"),
    ):
        [rows], labels = labelled_tables([table(label=["007", "NA", "", "None", " ", "-1", "NA"])], "label")
    assert labels.tolist() == ["007", "NA", "None", "-1", "NA"]
    assert rows.rows.tolist() == [2, 3, 5, 7, 8]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", "a"], "only one class, 'a'"),
        (["", ""], "no labels"),
        (list(map(str, range(50))), "look like ids"),
    ],
)
def test_a_column_that_cannot_be_the_label_is_refused(labels, message):
    with pytest.raises(InputError, match=f"in.csv, column 'label': .*{message}"):
        labelled_tables([table(label=labels)], "label")


@pytest.fixture
def read_probabilities(tmp_path):
    def read(scores, columns, classes=(), logits=False):
        scores.data.to_pandas().assign(text="a text").to_csv(tmp_path / "in.csv", index=False)
        roles = Roles(classes=classes or (), **{"base_logits" if logits else "base_proba": columns})
        [rows] = read_rows(ScopeClassifier(), tmp_path / "in.csv", roles)
        return pd.DataFrame(rows.outside.proba, columns=rows.classes)

    return read


def test_probabilities_may_be_missing_rounded_top_k_or_a_hair_out_of_range(read_probabilities):
    scores = table(p_a=["", "0.33", "0.8", "1.0000001"], p_b=["NA", "0.33", "", "-1e-9"], p_c=["", "0.33", "", "0"])
    expected = [[np.nan] * 3, [1 / 3] * 3, [0.8, 0.1, 0.1], [1, 0, 0]]
    np.testing.assert_allclose(read_probabilities(scores, ["p_"]), expected)


def test_logits_become_probabilities(read_probabilities):
    scores = table(z_a=["0", "-inf", ""], z_b=[str(np.log(3)), "2", ""])
    expected = [[0.25, 0.75], [0, 1], [np.nan] * 2]
    np.testing.assert_allclose(read_probabilities(scores, ["z_"], logits=True), expected)
    np.testing.assert_allclose(read_probabilities(scores, ["b=z_b"], ["a", "b"], logits=True)[::2], expected[::2])


SCORES = table(p_spam=["0.25", "90%"], p_ham=["0.75", "0.1"], wild=["0.5", "1.5"], half=["0.75", "0.5"])


@pytest.mark.parametrize("columns", [["p_"], ["spam=p_spam", "ham=P ham"], ["spam=p_spam"]])
def test_probabilities_follow_the_classes_however_they_are_named(read_probabilities, columns):
    frame = read_probabilities(SCORES, columns, ["ham", "spam"])
    assert list(frame.columns) == ["ham", "spam"]
    np.testing.assert_allclose(frame, [[0.75, 0.25], [0.1, 0.9]])


def test_one_probability_with_no_model_implies_the_other_class(read_probabilities):
    assert list(read_probabilities(SCORES, ["spam=p_spam"]).columns) == ["not spam", "spam"]


@pytest.mark.parametrize(
    ("columns", "classes", "message"),
    [
        (["q_"], None, "no columns named 'q_'"),
        (["a=wild"], None, "row 3: 1.5 is not a probability"),
        (["a=p_spam", "b=half"], None, "row 3: the probabilities sum to 1.4"),
        (["p_"], ["ham", "spam", "eggs"], "but the classes are .*'eggs'"),
        (["p_"], ["ham", "spams"], "but the classes are .*'spams'"),
        (["spam=p_spam", "Spam=p_ham"], ["ham", "spam"], "has the columns .*'spam', 'Spam'"),
    ],
)
def test_wrong_probabilities_are_refused(read_probabilities, columns, classes, message):
    with pytest.raises(InputError, match=message):
        read_probabilities(SCORES, columns, classes)
