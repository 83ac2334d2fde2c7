"""Bad input gets one line that names the cause."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from pp_scope import InputError, ScopeClassifier
from pp_scope.features.labels import MAX_CLASSES

TEXTS, LABELS = ["a fare", "a gate", "the fare", "the gate"], ["x", "y", "x", "y"]
MATRIX = np.arange(12.0).reshape(4, 3)
FRAME = pd.DataFrame({"body": TEXTS, "size": [1.0, 2, 3, 4]})


def refuses(call, message):
    with pytest.raises(InputError) as caught:
        call()
    assert message in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ("one text", LABELS, "put a single text in a list"),
        ([], [], "no rows"),
        (TEXTS, ["x"] * 4, "only one class, 'x'"),
        (TEXTS, LABELS[:3], "4 rows, but y has 3"),
        (TEXTS, ["x", "y", None, "y"], "first in row 2"),
        (TEXTS, [0, 1, np.nan, 1], "NaN"),
        (TEXTS, [0.5, 1, 0.5, 1], "continuous"),
        (TEXTS, ["x", 1, "x", 1], "mixes labels"),
        (TEXTS, np.eye(4), "a row has one class"),
        (TEXTS * 6, range(24), "looks like an id"),
        (["a"] * 2 * (MAX_CLASSES + 1), [*range(MAX_CLASSES + 1)] * 2, f"the limit is {MAX_CLASSES}"),
        (np.where(MATRIX == 7, np.inf, MATRIX), LABELS, "row 2, column 1 of X contains infinity"),
        (MATRIX[:, 0], LABELS, "Reshape your data"),
        ([[1, 2], [3], [4], [5]], LABELS, "not a matrix of numbers"),
        ([text.split() for text in TEXTS], LABELS, "not a matrix of numbers"),
        ([["a"], ["b", "c"], ["d"], ["e"]], LABELS, "not a matrix of numbers"),
        ({"a": [1, 2], "b": [1]}, LABELS, "same length"),
        (FRAME.assign(size=np.inf), LABELS, "column 'size' of X contains infinity"),
        (FRAME.assign(day=pd.Timestamp(0)), LABELS, "column 'day' holds dates"),
        (FRAME.assign(tags=[["a"]] * 4), LABELS, "holds a list"),
        (FRAME.set_axis(["a", "a"], axis=1), LABELS, "two columns named 'a'"),
        (["", " ", "?", "!"], LABELS, "no word or feature"),
        (np.zeros((4, 3)), LABELS, "no word or feature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_training_data(X, y, message):
    refuses(lambda: ScopeClassifier().fit(X, y), message)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "best"}, "preset must be one of auto"),
        ({"strength": -1}, "strength must be"),
        ({"strength": np.nan}, "strength must be"),
        ({"C": 0}, "C must be"),
        ({"options": {"speed": 1}}, "no option 'speed'"),
        ({"options": "html"}, "options must be a dict"),
        ({"text_columns": ["bdy"]}, "did you mean 'body'?"),
        ({"text_columns": ["body"], "categorical_columns": ["body"]}, "in both"),
        ({"local_columns": slice(2)}, "only for a matrix"),
        ({"base": LogisticRegression()}, "base must be fitted"),
        ({"base": LinearSVC()}, "base must have predict_proba"),
    ],
    ids=str,
)
def test_bad_settings(settings, message):
    refuses(lambda: ScopeClassifier(**settings).fit(FRAME, LABELS), message)


@pytest.mark.parametrize(
    ("fitted_on", "X", "message"),
    [
        (MATRIX, MATRIX[:, :2], "X has 2 features, but ScopeClassifier is expecting 3"),
        (MATRIX, TEXTS, "the model reads numbers"),
        (TEXTS, MATRIX, "but X is a matrix"),
        (FRAME, FRAME.rename(columns={"size": "sizes"}), "no column 'size'; did you mean 'sizes'?"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rows_that_do_not_match_the_model(fitted_on, X, message):
    model = ScopeClassifier(C=1.0).fit(fitted_on, LABELS)
    refuses(lambda: model.predict(X), message)


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("predict", {"scopes": "site"}, "scopes must hold a value for each row"),
        ("predict", {"scopes": ["a"]}, "4 rows, but scopes has 1"),
        ("predict", {"scopes": LABELS, "base_proba": [0.5]}, "X has 4 rows, but base_proba has 1"),
        ("adapt", {"base_proba": np.ones((4, 2))}, "row 0: the probabilities sum to 2, not 1"),
        ("adapt", {"base_proba": np.ones((4, 3)) / 3}, "a column for each of 2 classes"),
        ("adapt", {"known_labels": {4: "billing"}}, "rows 0 to 3"),
        ("adapt", {"class_mix": {"billing": 2}}, "no share for the class"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_beside_the_rows(model, method, given, message):
    refuses(lambda: getattr(model, method)(TEXTS, **given), message)


def test_an_unfitted_model_neither_predicts_nor_saves(tmp_path):
    with pytest.raises(NotFittedError, match="call fit, or give base"):
        ScopeClassifier().adapt(TEXTS)
    with pytest.raises(NotFittedError, match="no model to save"):
        ScopeClassifier(base=LogisticRegression().fit(MATRIX, LABELS)).save(tmp_path / "model")
