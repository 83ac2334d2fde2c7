"""What comes beside X, as other libraries and tools really give it."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from pp_scope import InputError, ScopeClassifier, ScopeWarning, load

pytestmark = pytest.mark.filterwarnings("ignore:.*trusted range")  # the shared model couples small scopes strongly

TEXTS = ["a fare", "a gate", "the fare", "the gate"]
LONG_IDS = [10**17 + 1, 10**17 + 2]


@pytest.fixture(scope="module")
def filtered(new):
    """Its index is 1, 3, 5..., so that a row's name is never its position."""
    return new[1::2]


@pytest.fixture(scope="module")
def scores(model, new):
    return pd.DataFrame(model.predict_flat_proba(new["text"]), columns=model.classes_)


def known_of(scope):
    return {row: scope.classes[label] for row, label in scope.network.known_labels.items()}


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas], ids=["polars", "table", "batch"]
)
def test_other_libraries_frames_are_matched_by_name(train, new, scores, convert):
    def table(rows):
        return rows[["text"]].assign(size=rows["text"].str.len(), spaces=rows["text"].str.count(" "))

    expected = ScopeClassifier(C=1.0).fit(table(train), train["label"])
    model = ScopeClassifier(C=1.0).fit(convert(table(train)), convert(train)["label"])
    assert model.feature_names_in_.tolist() == ["text", "size", "spaces"]
    reordered = convert(table(new)[["spaces", "size", "text"]])
    assert_array_equal(model.predict_flat_proba(reordered), expected.predict_flat_proba(table(new)))
    swapped = convert(scores[scores.columns[::-1]])
    assert_allclose(model.predict_flat_proba(reordered, swapped), scores, atol=1e-15)


def test_other_libraries_columns_serve_for_every_argument(model, new):
    known = [*new["label"][:4], *[None] * 56]
    frame = pl.DataFrame({"text": new["text"].tolist(), "site": [1, 2] * 30, "known": known})
    run = model.adapt_each(frame["text"], frame["site"], known_labels=frame["known"])
    expected = model.adapt_each(new["text"], [1, 2] * 30, known_labels=new["label"][:4].to_dict())
    assert list(run) == [1, 2]
    assert_array_equal(run.proba, expected.proba)
    with pytest.raises(InputError, match="collect it first"):
        model.predict(frame.lazy())


def test_feature_names_are_kept_only_for_named_columns_and_are_saved(tmp_path):
    model = ScopeClassifier(C=1.0).fit(pd.DataFrame({"size": [1, 2, 3, 4], "text": TEXTS}), [0, 1] * 2)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").feature_names_in_.tolist() == ["size", "text"]
    assert not hasattr(model.fit(TEXTS, [0, 1] * 2), "feature_names_in_")


def test_a_list_of_strings_gives_numpy_strings_as_in_scikit_learn():
    model = ScopeClassifier("flat").fit(["red pen", "blue sky"] * 2, ["a", "b"] * 2)
    assert model.classes_.dtype.kind == model.predict(["red"]).dtype.kind == "U"


def test_a_series_of_labels_keeps_its_type():
    model = ScopeClassifier("flat").fit(["red pen", "blue sky"] * 2, pd.Series([0, 1] * 2, dtype="int8"))
    assert model.predict(["red"]).dtype == "int8"


@pytest.mark.parametrize(
    "y",
    [
        pd.Series([False, True] * 2, dtype="boolean"),
        pd.Series([False, True] * 2, dtype="bool[pyarrow]"),
        pd.Series(LONG_IDS * 2, dtype="Int64"),
        pd.Series(LONG_IDS * 2, dtype="int64[pyarrow]"),
        pd.Series(LONG_IDS * 2, dtype="category"),
        pd.Series(["a", "b"] * 2, dtype="string[pyarrow]"),
        pd.array([2**63 + 1, 2**63 + 2] * 2, dtype="UInt64"),
        pd.Series(LONG_IDS * 2, dtype=object),
        [5, 2**63 + 1] * 2,
        pl.Series(LONG_IDS * 2),
        pl.Series(["a", "b"] * 2, dtype=pl.Categorical),
    ],
    ids=lambda y: str(getattr(y, "dtype", "list")),
)
def test_labels_of_a_nullable_type_come_back_as_given(y):
    model = ScopeClassifier("flat", C=10.0).fit(TEXTS, y)
    expected = [label.item() if isinstance(label, np.generic) else label for label in y]
    assert repr(model.predict(TEXTS).tolist()) == repr(expected)
    assert model.score(TEXTS, y) == 1


@pytest.mark.parametrize(
    "y",
    [
        [["a"], ["a", "b"], ["b"], []],
        [["a", "b"]] * 4,
        pd.Series([{"a"}, {"a", "b"}] * 2),
        pl.Series([["a"], ["a", "b"]] * 2),
        np.eye(4),
        sparse.eye_array(4),
        pd.get_dummies(["a", "b"] * 2),
    ],
    ids=type,
)
def test_several_labels_for_a_row_are_refused_with_the_way_round(y):
    with pytest.raises(InputError, match="use TagClassifier"):
        ScopeClassifier().fit(TEXTS, y)


def test_a_series_of_known_labels_goes_by_the_index(model, new, filtered):
    expected = dict(enumerate(filtered["label"][:5]))
    some = filtered["label"][:5]
    for given in (some, some[::-1], new["label"][:10], some.reindex(filtered.index[::-1]), some.reindex(new.index)):
        assert known_of(model.adapt(filtered["text"], known_labels=given)) == expected


def test_a_dict_of_known_labels_stays_positional_and_says_so(model, filtered):
    with pytest.warns(ScopeWarning, match="taken as positions"):
        assert known_of(model.adapt(filtered["text"], known_labels={1: "billing"})) == {1: "billing"}
    with pytest.raises(InputError, match="pass a Series"):
        model.adapt(filtered["text"], known_labels=filtered["label"].to_dict())


def test_a_frame_of_probabilities_goes_by_the_index_unless_it_has_none(model, scores, filtered):
    own = scores[1::2]
    for given in (
        own,
        own[::-1],
        scores,
        own.reset_index(drop=True),
        own["technical"][::-1],
        own.add_prefix("p_").iloc[:, ::-1],
    ):
        assert_allclose(model.predict_flat_proba(filtered["text"], given), own, atol=1e-15)


def test_an_index_that_could_mean_two_things_is_warned_of(model, new, scores, filtered):
    with pytest.warns(ScopeWarning, match="matched by number"):
        assert_allclose(model.predict_flat_proba(new["text"][::-1], scores), scores[::-1], atol=1e-15)
    with pytest.warns(ScopeWarning, match="matched by position"):
        model.predict_flat_proba(filtered["text"], scores[::2])
    with pytest.warns(ScopeWarning, match="matched by position"):
        proba = model.predict_flat_proba(filtered["text"].reset_index(drop=True), scores[1::2])
    assert_allclose(proba, scores[1::2], atol=1e-15)
    with pytest.warns(ScopeWarning, match="matched by position"):
        model.adapt(filtered["text"], known_labels=new["label"][:30])
    with pytest.warns(ScopeWarning, match="y has the index of X in another order"):
        ScopeClassifier(C=1.0).fit(new["text"], new["label"][::-1])
    with pytest.warns(ScopeWarning, match="y has the index of X in another order"):
        model.score(new["text"], new["label"][::-1])
    with pytest.raises(InputError, match="X has 30 rows, but base_proba has 10"):
        model.predict_flat_proba(filtered["text"], scores[:10])


def test_scope_ids_are_one_however_they_are_written_and_follow_the_index(model, new):
    expected = model.predict_proba(new["text"], [7, 8] * 30)
    mixed = [7, "8", 7.0, 8.0, "7", " 8 ", "7.0", np.int64(8), np.float32(7), b"8"] * 6
    for scopes in (mixed, pd.Series(mixed)[::-1], pd.DataFrame({"a": mixed, "b": 1}), pl.Series(LONG_IDS * 30)):
        assert_array_equal(model.predict_proba(new["text"], scopes), expected)
    days = [date(2024, 1, 1), pd.Timestamp("2024-01-01"), "2024-01-01", np.datetime64("2024-01-01", "ns")] * 15
    assert list(model.adapt_each(new["text"], days)) == days[:1]
    assert list(model.adapt_each(new["text"], ["007", "7", "1.10", "1.1"] * 15)) == ["007", "7", "1.10", "1.1"]


def test_each_scope_takes_its_own_labels_and_mix(model, new):
    sites, mix = np.array(["north", "south"] * 30), {"billing": 0.2, "technical": 0.8}
    run = model.adapt_each(new["text"].tolist(), sites, {"south": {2: "billing"}}, {"north": mix})
    assert_array_equal(run["north"].proba, model.adapt(new["text"][::2].tolist(), class_mix=mix).proba)
    assert_array_equal(run["south"].proba, model.adapt(new["text"][1::2].tolist(), {2: "billing"}).proba)
    assert_array_equal(model.adapt_each(new["text"], sites, {5: "billing"})["south"].proba, run["south"].proba)
    assert_array_equal(model.adapt_each(new["text"], sites, class_mix=mix)["north"].proba, run["north"].proba)
    counts = pd.Series({("north", "technical"): 8, ("north", "billing"): 2})
    assert_array_equal(model.adapt_each(new["text"], sites, class_mix=counts).proba[::2], run["north"].proba)
    with pytest.raises(InputError, match="class_mix is given for the scopes 'east', but X has 'north', 'south'"):
        model.adapt_each(new["text"], sites, class_mix={"east": mix})
    with pytest.raises(InputError, match="no share for the class 'technical'"):
        model.adapt_each(new["text"], sites, class_mix={"north": {"billing": 2}})


def test_the_table_of_many_scopes_is_on_the_index_of_x(model, filtered):
    table = model.adapt_each(filtered["text"], ["a", "b"] * 15).to_frame()
    assert table.index.equals(filtered.index)
    assert_array_equal(table["prediction"], model.predict(filtered["text"], ["a", "b"] * 15))


@pytest.mark.parametrize("cell", ["café".encode("cp1252"), "cafe".encode("utf-16-le")])
def test_bytes_that_are_not_utf_8_are_refused_with_their_row(model, cell):
    texts = [b"fine"] * 5 + [cell]
    for call in (
        lambda: model.adapt(texts),
        lambda: model.predict(texts, [1, 2] * 3),
        lambda: ScopeClassifier().fit(texts, [0, 1] * 3),
    ):
        with pytest.raises(InputError, match=r"row 5.*not UTF-8"):
            call()


def test_threads_leave_the_warning_filters_alone(model, new):
    texts, scopes = [*new["text"], "zzz"], [*"ab" * 30, None]
    with pytest.warns(ScopeWarning, match="blank scope id") as caught:
        before = warnings.filters, list(warnings.filters), warnings.showwarning
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda _: model.predict_proba(texts, scopes), range(8)))
        assert warnings.filters is before[0] and (warnings.filters, warnings.showwarning) == before[1:]
    assert sum("blank" in str(each.message) for each in caught) == 8
    assert all((answer == answers[0]).all() for answer in answers)


def test_a_row_of_no_weight_is_left_out(train, new):
    kept = np.arange(len(train)) % 3 > 0
    weighted = ScopeClassifier(C=1.0).fit(train["text"], train["label"], sample_weight=kept)
    without = ScopeClassifier(C=1.0).fit(train["text"][kept], train["label"][kept])
    assert_allclose(weighted.predict_flat_proba(new["text"]), without.predict_flat_proba(new["text"]), atol=1e-12)


def test_a_tiny_class_is_named(train):
    with pytest.warns(ScopeWarning, match="'biling' have at most 1 row"):
        ScopeClassifier(C=1.0).fit(train["text"], ["biling", *train["label"][1:]])


def test_a_label_names_its_class_in_any_type(train, new):
    model, truth = ScopeClassifier(C=1.0).fit(train["text"], 7 + (train["label"] == "billing")), [7, 8, 8]
    assert known_of(model.adapt(new["text"], dict(enumerate(["7", " 8.0", 8.0])))) == dict(enumerate(truth))
    scope = model.adapt(new["text"], class_mix={"8": 0.25, 7.0: 0.75})
    assert scope.class_mix == pytest.approx({7: 0.75, 8: 0.25}, abs=1e-6)
    assert scope.health(dict(enumerate(map(str, truth)))) == scope.health(dict(enumerate(truth)))
    assert scope.health({0: 9, 1: 9, 2: 7})["alerts"][-1].startswith("2 of the random labels are no class")


def test_a_base_classifier_can_read_arrows_texts(train, new):
    model = ScopeClassifier(base=make_pipeline(CountVectorizer(), MultinomialNB()).fit(train["text"], train["label"]))
    assert_array_equal(model.predict_proba(pa.table(new)["text"]), model.predict_proba(new["text"]))
