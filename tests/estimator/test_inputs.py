"""The forms that X, y and scopes come in."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from pp_scope import ScopeClassifier, ScopeWarning

TEXTS = {
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "array": lambda texts: np.array(list(texts)),
    "column array": lambda texts: np.array(list(texts), dtype=object)[:, None],
    "series with another index": lambda texts: texts.set_axis(texts.index[::-1] + 7),
    "frame": lambda texts: texts.to_frame("body"),
    "records": lambda texts: [{"text": text} for text in texts],
    "bytes": lambda texts: [text.encode() for text in texts],
}


@pytest.mark.parametrize("form", TEXTS)
def test_texts_give_the_same_result_in_any_container(model, train, new, form):
    other = ScopeClassifier(strength=1.0).fit(TEXTS[form](train["text"]), train["label"])
    expected = model.predict_proba(new["text"])
    for fitted, X in ((model, TEXTS[form](new["text"])), (other, new["text"])):
        np.testing.assert_array_equal(fitted.predict_proba(X), expected)


@pytest.mark.parametrize("names", [("007", "NA"), (False, True), (-1, 1), (0.0, 2.0)], ids=repr)
def test_labels_come_back_as_given_and_minus_one_is_a_class(model, train, new, names):
    rename = dict(zip(model.classes_, names, strict=True))
    other = ScopeClassifier(strength=1.0).fit(train["text"], [rename[label] for label in train["label"]])
    predicted = other.predict(new["text"]).tolist()
    assert predicted == [rename[label] for label in model.predict(new["text"])]
    assert {type(label) for label in predicted} == {type(names[0])} and set(predicted) == set(names)
    row = predicted.index(names[1])
    assert other.adapt(new["text"], known_labels={row: names[0]}).labels[row] == names[0]


def test_missing_texts_are_empty(model, new):
    texts = new["text"].tolist()[:-3]
    np.testing.assert_array_equal(
        model.predict_proba([*texts, None, np.nan, pd.NA]), model.predict_proba([*texts, "", "", ""])
    )


def test_a_matrix_gives_the_same_result_in_any_format_and_is_left_unchanged(train, new):
    counts = CountVectorizer().fit_transform([*train["text"], *new["text"]])
    seen, unseen = counts[: len(train)], counts[len(train) :].astype(float)
    model = ScopeClassifier(strength=1.0).fit(seen, train["label"])
    before, expected = unseen.copy(), model.predict_proba(unseen)
    for form in (sparse.coo_array, sparse.csc_matrix, sparse.dok_array, lambda matrix: matrix.toarray()):
        np.testing.assert_array_equal(model.predict_proba(form(unseen)), expected)
    assert (before != unseen).nnz == 0


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
def test_a_wide_sparse_matrix_is_never_densified(kind):
    """Dense, it would take 32 GB. Half of the columns are new to the scope."""
    rng, n, width = np.random.default_rng(0), 20_000, 200_000

    def rows(offset):
        labels = rng.integers(0, 2, n)
        columns = [2 * rng.integers(0, 200, n) + labels, *rng.integers(offset, offset + width // 2, (2, n))]
        places = np.tile(np.arange(n), 3), np.concatenate(columns)
        return kind((np.ones(3 * n), places), shape=(n, width)), labels

    (X, y), (X_new, y_new) = rows(0), rows(width // 2)
    model = ScopeClassifier(C=10.0, strength=0.5)
    model.fit(X, y).predict(X_new)  # imports and compilation are slow when traced
    tracemalloc.start()
    try:
        predicted = model.fit(X, y).predict(X_new)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.01 * 8 * n * width and (predicted == y_new).mean() > 0.9


@pytest.mark.parametrize(
    "named",
    [[2, 3], (-2, -1), slice(2, None), np.array([False, False, True, True]), ["c", "d"], {"c", "d"}],
    ids=["positions", "from the end", "slice", "mask", "names", "set of names"],
)
def test_local_columns_are_named_in_any_way(named):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 4)), columns=[*"abcd"])
    model = ScopeClassifier(C=1.0, strength=0.5, local_columns=named).fit(X, X["a"] > 0)
    assert sorted(model.adapt(X).local_names) == ["c", "d"]


def test_a_frames_columns_are_found_by_name_and_others_are_ignored(train, new):
    def table(rows):
        return rows[["text"]].assign(size=rows["text"].str.len(), day=rows["date"].str[-1])

    model = ScopeClassifier(strength=1.0).fit(table(train), train["label"])
    assert model.input_columns_ == {"text": ["text"], "categorical": ["day"], "numeric": ["size"]}
    shuffled = table(new)[["day", "size", "text"]].assign(label=new["label"])
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(table(new)))


def test_pooled_rows_are_warned_of_and_blank_scopes_are_flat(train, new):
    model = ScopeClassifier(strength=1.0).fit(train["text"], train["label"], train["scope"])
    with pytest.warns(ScopeWarning, match="pooled"):
        model.predict(new["text"])
    with pytest.warns(ScopeWarning, match="4 row.* blank scope id"):
        proba = model.predict_proba(new["text"], [None, "", " ", np.nan, *["a"] * 56])
    np.testing.assert_array_equal(proba[:4], model.predict_flat_proba(new["text"][:4]))
    np.testing.assert_array_equal(proba[4:], model.adapt(new["text"][4:]).proba)


def test_adapting_leaves_the_classifier_as_it_was(model, train, new):
    first = model.adapt(new["text"]).proba
    model.adapt(train["text"][:60], known_labels={0: "billing"})
    np.testing.assert_array_equal(model.adapt(new["text"]).proba, first)
