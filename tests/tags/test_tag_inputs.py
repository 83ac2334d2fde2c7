"""Every form in which tags come gives the same matrix."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pp_scope import InputError, ScopeClassifier, ScopeWarning, TagClassifier
from pp_scope.features.alignment import Alignment
from pp_scope.features.tags import MAX_TAGS, given_tags, training_tags
from tests.support.tagged import tickets

LISTS = [["login", "billing"], [], ["billing"], ["outage", "login"]]
NAMES = ["billing", "login", "outage"]
MATRIX = np.array([[1, 1, 0], [0, 0, 0], [1, 0, 0], [0, 1, 1]])
NAMED = {
    "lists": LISTS,
    "sets": [set(row) for row in LISTS],
    "tuples with repeats": [(*row, *row) for row in LISTS],
    "arrays, as Parquet gives": pd.Series([np.array(row, object) for row in LISTS]),
    "a generator": None,
    "JSON": [json.dumps(row) for row in LISTS],
    "joined": ["login; billing", "[]", " billing ", "outage;login"],
    "a frame of numbers": pd.DataFrame(MATRIX, columns=NAMES),
    "a frame of truths": pd.DataFrame(MATRIX > 0, columns=NAMES),
    "a frame of yes and no": pd.DataFrame(np.where(MATRIX, "Yes", "No"), columns=NAMES),
    "repeated columns": pd.DataFrame([["login", "billing"], ["[]", None], ["billing", ""], ["outage", "login"]]),
    "a frame of one column": pd.DataFrame({"tags": LISTS}),
}


@pytest.mark.parametrize("form", NAMED)
def test_named_forms(form):
    def given():
        return iter(LISTS) if NAMED[form] is None else NAMED[form]

    names, matrix = training_tags(given(), Alignment(4))
    assert names.tolist() == NAMES
    np.testing.assert_array_equal(matrix, MATRIX)
    np.testing.assert_array_equal(given_tags(given(), names, Alignment(4), "known").matrix, MATRIX)


@pytest.mark.parametrize(
    "y", [MATRIX, MATRIX > 0, MATRIX.tolist(), sparse.csr_array(MATRIX), [[1, 0], [], [0], [2, 1]]]
)
def test_unnamed_tags_are_numbered(y):
    names, matrix = training_tags(y, Alignment(4))
    assert names.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(matrix, MATRIX)


def test_an_empty_list_is_no_tag_and_a_missing_cell_is_no_label():
    rows = tickets("a")
    tags = [None if place % 4 == 0 else row for place, row in enumerate(rows["tags"])]
    with pytest.warns(ScopeWarning, match="30 row.* have no label"):
        partly = TagClassifier().fit(rows["text"], tags)
    kept = rows[rows.index % 4 > 0]
    whole = TagClassifier().fit(kept["text"], kept["tags"])
    np.testing.assert_allclose(partly.predict_flat_proba(rows["text"]), whole.predict_flat_proba(rows["text"]))


def test_what_is_said_of_some_tags_leaves_the_others_open_and_survives_as_text():
    names, rows = np.array(NAMES, object), Alignment(4)
    given = given_tags({0: {"Login": True, "outage": False}, 2: "billing; spam", 3: None}, names, rows, "known")
    nan = np.nan
    np.testing.assert_array_equal(given.matrix, [[nan, 1, 0], [nan] * 3, [1, 0, 0], [nan] * 3])
    assert given.strangers == {2: ["spam"]}
    again = given_tags(given.cells(names), names, rows, "known")
    np.testing.assert_array_equal(again.matrix, given.matrix)
    assert again.strangers == given.strangers


def test_a_frame_of_some_rows_and_tags_goes_by_its_index():
    rows = Alignment(4, pd.Index(list("wxyz")))
    given = given_tags(pd.DataFrame({"login": [1, 0]}, list("zx")), np.array(NAMES, object), rows, "known")
    np.testing.assert_array_equal(given.matrix[:, 1], [np.nan, 0, np.nan, 1])
    assert np.isnan(given.matrix[:, [0, 2]]).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[], [], [], []], "no row of y has a tag"),
        (LISTS[:3], "X has 4 rows, but y has 3"),
        ([0.5, 1.2, 0.1, 3.0], "continuous"),
        (MATRIX * 2, "only 0 and 1"),
        ([list(range(2, MAX_TAGS + 3)), [], [], []], f"the limit is {MAX_TAGS}"),
        ([[["billing"]], [], [], []], "a tag must be a word or a number"),
    ],
)
def test_refusals(y, message):
    with pytest.raises(InputError, match=message):
        TagClassifier().fit(["a b", "b c", "c d", "d a"], y)


def test_a_classifier_of_one_label_names_the_way():
    with pytest.raises(InputError, match=r"TagClassifier.*--tags"):
        ScopeClassifier().fit(["a b", "b c", "c d", "d a"], LISTS)
