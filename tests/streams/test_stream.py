import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from pp_scope import InputError, ScopeClassifier, ScopeWarning, Stream, load
from tests.support.tickets import tickets, trained, training


def plan(stream, rows, with_ids=True):
    """{window: (its ids, the ids that it draws on)}, with no inference."""
    known, ids = rows.get("known"), rows["id"] if with_ids else None
    _, windows = stream._windows(rows["text"], rows["date"], rows["scope"], ids, known, False, None)
    return {part.scopes[0]: (list(part.ids), list(part.past.ids) if part.past else []) for part in windows}


def predict(stream, rows, **options):
    return stream.predict(rows["text"], rows["date"], ids=rows["id"], **options)


def remembered(stream, tmp_path):
    stream.save(tmp_path / "state")
    return load(tmp_path / "state")


def test_a_window_draws_on_the_latest_earlier_rows_of_its_own_scope():
    rows = tickets()
    expected = {}
    for (scope, month), own in rows.groupby(["scope", rows["date"].str[:7]]):
        earlier = rows[(rows["scope"] == scope) & (rows["date"] < month)]
        expected[f"{scope} / {month}"] = (list(own["id"]), list(earlier["id"][-40:]))
    assert plan(Stream(trained(), "1mo", past=40), rows) == expected
    assert not any(drawn for _, drawn in plan(Stream(trained(), "1mo", past=0), rows).values())


def test_predictions_are_those_of_adapting_to_a_window_and_its_past():
    rows = tickets("airline").sample(frac=1, random_state=0)
    table = predict(Stream(trained(), "1q"), rows)
    assert table.index.equals(rows.index) and list(table["id"]) == list(rows["id"])
    early = (rows["date"] < "2025-04").to_numpy()
    # Rows in another order are summed in another order, and EP stops within its tolerance.
    np.testing.assert_allclose(table.filter(like="p_")[early], trained().adapt(rows["text"][early]).proba, atol=2e-3)
    np.testing.assert_allclose(table.filter(like="p_")[~early], trained().adapt(rows["text"]).proba[~early], atol=2e-3)
    for window in Stream(trained(), "1q").adapt(rows["text"], rows["date"]):
        own = table.iloc[window.positions]
        assert set(own["scope"]) == {window.name}
        assert list(own["prediction"]) == list(window.scope.labels[: len(own)])


@settings(max_examples=10)
@given(st.integers(1, 479), st.sampled_from(["10d", "1mo"]), st.sampled_from([0, 25]))
def test_a_second_run_sees_what_one_long_run_would(split, every, size):
    rows = tickets()
    whole, stream = plan(Stream(trained(), every, past=size), rows), Stream(trained(), every, past=size)
    plan(stream, rows[:split])
    second = plan(stream, rows[split:])
    assert sorted(id_ for own, _ in second.values() for id_ in own) == list(rows["id"][split:])
    for name, (own, drawn) in second.items():
        assert sorted(own + drawn) == sorted(whole[name][0] + whole[name][1])


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_repeated_run_changes_nothing(with_ids, tmp_path):
    rows, stream = tickets(), Stream(trained(), "2w", past=30)
    plan(stream, rows[:200], with_ids)
    first, size = plan(stream, rows[200:], with_ids), len(remembered(stream, tmp_path).ids)
    assert plan(stream, rows[200:], with_ids) == first
    assert len(remembered(stream, tmp_path).ids) == size


def test_an_edited_row_replaces_its_old_copy_and_keeps_its_label(tmp_path):
    rows, stream = tickets("school")[:20], Stream(trained(), "1y")
    plan(stream, rows.assign(known="billing"))
    plan(stream, rows[:1].assign(text="edited"))
    plan(stream, rows[1:2].assign(date="2025-12-01", known="technical"))
    state = remembered(stream, tmp_path)
    found = pd.DataFrame({"text": state.inputs["text"], "known": state.known}, index=state.ids)
    assert len(found) == 20
    assert list(found.loc[rows["id"][0]]) == ["edited", "billing"]
    assert found["known"][rows["id"][1]] == "technical"


def test_ids_that_restart_each_night_are_not_replays(tmp_path):
    rows, stream = tickets("school"), Stream(trained(), "1y")
    for night in (rows[:50], rows[50:100]):
        plan(stream, night.assign(id=range(50)))
    assert len(remembered(stream, tmp_path).ids) == 100


@pytest.mark.parametrize("every", ["1d", "1y", "auto"])
def test_the_state_stays_bounded(every, tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.streams.stream.OPEN_WINDOW_ROWS", 15)
    rows, stream = tickets("airline"), Stream(trained(), every, past=10)
    for start in range(0, 200, 10):
        plan(stream, rows[start : start + 10])
        assert len(remembered(stream, tmp_path).ids) <= 2 * (10 + 15)


def test_labels_outlast_their_neighbours_and_may_come_late():
    rows, stream = tickets("airline"), Stream(trained(), "1mo", past=5)
    plan(stream, rows[:100].assign(known=["billing"] + [None] * 99))
    assert stream.label({rows["id"][99]: "technical", "nobody": "billing"}) == [rows["id"][99]]
    _, drawn = plan(stream, rows[100:])["airline / 2025-06"]
    assert drawn[:2] == [rows["id"][0], rows["id"][99]] and len(drawn) == 7


def test_a_late_label_names_its_scope_where_ids_restart(tmp_path):
    rows, stream = tickets()[:30], Stream(trained(), "1y")
    plan(stream, rows.assign(id=rows.groupby("scope").cumcount()))
    with pytest.raises(InputError, match="'0' is ambiguous"):
        stream.label({0: "billing"})
    assert stream.label({("school", 0): "billing"}) == ["0"]
    state = remembered(stream, tmp_path)
    assert list(state.scopes[pd.notna(state.known)]) == ["school"]


def test_rows_with_no_date_or_no_scope_are_flat():
    rows = tickets("school")[:4].assign(date=["2025-01-01", None, "2025-01-01", "2025-01-01"])
    with pytest.warns(ScopeWarning, match="2 row.* no scope"):
        table = predict(Stream(trained(), "1d"), rows, scopes=["a", "a", " ", "b"])
    assert list(table["scope"]) == ["a / 2025-01-01", "", "", "b / 2025-01-01"]
    np.testing.assert_allclose(table.filter(like="p_")[1:3], trained().predict_flat_proba(rows["text"][1:3]))


def test_a_retrained_model_is_noticed_once_and_rescores_the_past(tmp_path):
    rows, old, other = tickets("airline"), Stream(trained(), "1mo"), training()[:150]
    plan(old, rows[:100].assign(known=["billing"] + [None] * 99))
    old.save(tmp_path / "state")
    retrained = ScopeClassifier().fit(other["text"], other["label"].str.upper())
    stream = Stream(retrained, "1mo", state=tmp_path / "state")
    with pytest.warns(ScopeWarning, match="model has changed"):
        found = plan(stream, rows[100:150])
    assert found == plan(old, rows[100:150])
    plan(stream, rows[150:])
    assert set(remembered(stream, tmp_path).known) == {None, "billing"}  # No label is lost.


def test_matrices_and_base_classifiers_continue_from_a_file(tmp_path):
    rows, train = tickets("airline"), training()
    base = make_pipeline(CountVectorizer(), LogisticRegression()).fit(train["text"], train["label"])
    words = CountVectorizer().fit([*train["text"], *rows["text"]])
    on_matrix = ScopeClassifier().fit(words.transform(train["text"]), train["label"])
    early, late = (np.flatnonzero((rows["date"] < "2025-04") == side) for side in (True, False))
    for model, X in [(ScopeClassifier(base=base), rows["text"]), (on_matrix, words.transform(rows["text"]))]:
        whole, stream = Stream(model, "1q").predict(X, rows["date"]), Stream(model, "1q")
        stream.predict(X[early], rows["date"][early])
        stream.save(tmp_path / "state")
        continued = Stream(model, "1q", state=tmp_path / "state").predict(X[late], rows["date"][late])
        np.testing.assert_allclose(continued.filter(like="p_"), whole.filter(like="p_").iloc[late], atol=1e-9)
    with pytest.raises(InputError, match=r"state holds \d+ features, but this run has the columns"):
        plan(Stream(trained(), "1q", state=tmp_path / "state"), rows)


def test_bad_arguments_are_refused(tmp_path):
    stream, texts, times = Stream(trained(), "1d"), ["a", "b"], ["2025-01-01"] * 2
    trained().save(tmp_path / "model")
    (tmp_path / "notes").write_text("hello")
    for call, message in [
        (lambda: Stream(trained(), "1d", past=-1), "past must be"),
        (lambda: Stream(trained(), "1d", state=tmp_path / "model"), "not a stream's state"),
        (lambda: Stream(trained(), "1d", state=tmp_path / "notes"), "not a pp_scope model or state file"),
        (lambda: stream.predict(texts, times[:1]), "times has 1"),
        (lambda: stream.predict(texts, times, "scope"), "scopes must hold"),
        (lambda: stream.predict(texts, times, ids=[1]), "ids has 1"),
        (lambda: stream.save(tmp_path / "state"), "no state"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_a_cell_that_is_no_number_is_named_before_the_stream_forgets_it():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    model = ScopeClassifier("flat").fit(X, X["a"] > 0)
    with pytest.warns(ScopeWarning, match="'b'"):
        Stream(model, 20).predict(X.assign(b=["ERR", *X["b"][1:]]))


def test_vectors_with_gaps_and_another_models_scores_continue_from_a_file(tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(80) % 2
    X = pd.DataFrame({"v": list(rng.normal(size=(80, 3)) + 3 * truth[:, None])})
    X.loc[5, "v"] = None
    proba = pd.DataFrame({"no": 0.7 - 0.4 * truth, "yes": 0.3 + 0.4 * truth})
    whole, stream = Stream(ScopeClassifier(), 40).predict(X, base_proba=proba), Stream(ScopeClassifier(), 40)
    stream.predict(X[:40], base_proba=proba[:40])
    stream.save(tmp_path / "state")
    continued = Stream(ScopeClassifier(), 40, state=tmp_path / "state").predict(X[40:], base_proba=proba[40:])
    pd.testing.assert_frame_equal(continued, whole[40:])
