"""`predict` with --time, --state, --suggest and --known-from."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pp_scope import ScopeClassifier, Stream
from tests.support.cli import read_csv, refusal, run
from tests.support.tickets import tickets, trained

QUARTERS = ("--time", "date", "--every", "1q")


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained().save("model")
    rows = tickets("airline")
    rows.to_csv("all.csv", index=False)
    rows[rows["date"] < "2025-05"].to_csv("monday.csv", index=False)
    rows[rows["date"] >= "2025-04-20"].to_csv("tuesday.csv", index=False)
    return rows


def predict(data, *flags):
    result = run("predict", "model", data, "-o", "out.csv", "--json", *flags)
    return read_csv("out.csv"), json.loads(result.stdout), result.stderr


def test_the_command_agrees_with_python(rows):
    table, summary, _ = predict("all.csv", "--scope", "scope", *QUARTERS)
    expected = Stream(trained(), "1q").predict(rows["text"], rows["date"], rows["scope"], ids=rows["id"])
    assert list(table) == list(expected)
    assert table.iloc[:, :5].to_numpy().tolist() == expected.iloc[:, :5].to_numpy().tolist()
    np.testing.assert_allclose(table.iloc[:, 5:7], expected.iloc[:, 5:7], rtol=1e-8)  # nine digits are written
    assert list(table)[7:] == ["window"] and table["scope"].equals("airline / " + table["window"])
    first, second = summary["scopes"]
    assert second["details"]["past_rows"] == first["rows"] == 200 - second["details"]["rows"]
    assert second["details"]["changed"] == second["changed"]


def test_overlapping_nights_give_what_one_run_would():
    whole = predict("all.csv", *QUARTERS)[0].set_index("id")
    assert "starts the stream" in predict("monday.csv", *QUARTERS, "--state", "state")[2]
    table, _, messages = predict("tuesday.csv", *QUARTERS, "--state", "state")
    assert "warning" not in messages
    # The same rows in another order; EP stops within its tolerance.
    np.testing.assert_allclose(table["p_billing"], whole["p_billing"][table["id"]], atol=2e-3)
    saved = Path("state").read_bytes()
    assert predict("tuesday.csv", *QUARTERS, "--state", "state")[0].equals(table)
    assert Path("state").read_bytes() == saved


def test_a_refused_run_leaves_the_state_alone(rows):
    predict("monday.csv", *QUARTERS, "--state", "state")
    saved = Path("state").read_bytes()
    rows.assign(date=["soon", *rows["date"][1:]]).to_csv("bad.csv", index=False)
    line = refusal("predict", "model", "bad.csv", "-o", "out.csv", *QUARTERS, "--state", "state")
    assert "row 2, column 'date': 'soon' is not a date" in line
    assert Path("state").read_bytes() == saved


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--every", "1d"], "--time is needed, unless --every is a number of rows"),
        (["--state", "state"], "--state need --every"),
        (["--time", "date"], "need --every"),
        (["--time", "date", "--every", "often"], "--every must be"),
        (["--time", "dates", "--every", "1d"], "did you mean 'date'"),
        ([*QUARTERS, "--state", "model"], "is an input"),
        ([*QUARTERS, "--state", "monday.csv"], "not a pp_scope model or state file"),
        (["--report", "out.csv"], "two outputs"),
        (["--report", "-"], "outputs go to files"),
        (["--suggest", "monday.csv"], "holds labels"),
    ],
)
def test_bad_usage_is_refused_before_any_output(flags, message):
    assert message in refusal("predict", "model", "all.csv", "-o", "out.csv", *flags)
    assert not Path("out.csv").exists()


def test_suggested_rows_come_back_as_known_labels(rows):
    rows = rows.assign(id="=" + rows["id"])  # These are escaped on the way out.
    rows.to_csv("all.csv", index=False)
    predict("all.csv", "--suggest", "ask.csv", "--suggest-rows", 4)
    ask, best = read_csv("ask.csv"), trained().adapt(rows["text"]).suggest(4)
    assert list(ask["id"]) == list("'" + rows["id"][best])
    assert list(ask["text"]) == list(rows["text"][best]) and set(ask["label"]) == {""}

    ask.assign(label=["billing", "technical", "", "sales"]).to_csv("ask.csv", index=False)
    table, summary, messages = predict("all.csv", "--known-from", "ask.csv", "--suggest", "more.csv")
    assert list(table["p_billing"][best[:2]]) == [1, 0]
    assert summary["scopes"][0]["details"]["known_labels"] == 2
    assert "'sales'" in messages and "not in the data" not in messages
    assert not set(ask["id"][:2]) & set(read_csv("more.csv")["id"])


def test_late_labels_reach_remembered_rows_and_only_new_rows_are_suggested(rows):
    predict("monday.csv", *QUARTERS, "--state", "state")
    Path("late.csv").write_text(f"id,label\n{rows['id'][0]},billing\nnobody,billing\n")
    flags = ["--state", "state", "--known-from", "late.csv", "--suggest", "ask.csv", "--suggest-rows", 500]
    table, summary, messages = predict("tuesday.csv", *QUARTERS, *flags)
    assert summary["scopes"][0]["details"]["known_labels"] == 1
    assert "1 id(s) that are not in the data, such as 'nobody'" in messages
    assert sorted(read_csv("ask.csv")["id"]) == list(table["id"])


def test_a_cell_that_is_no_number_is_named_as_it_is_without_windows(rows):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    ScopeClassifier("flat").fit(X, X["a"] > 0).save("model")
    X.assign(b=["ERR", *X["b"][1:]], date=rows["date"]).to_csv("new.csv", index=False)
    for flags in ((), QUARTERS):
        assert any("'b'" in line and "ERR" in line for line in predict("new.csv", *flags)[2].splitlines())


@pytest.mark.parametrize("dated", [(), ("--time", "date")])
def test_counts_of_rows_go_on_from_night_to_night(rows, dated, monkeypatch):
    monkeypatch.setattr("pp_scope.streams.stream.OPEN_WINDOW_ROWS", 40)  # so that most rows are forgotten
    flags = *dated, "--every", "40rows", "--past", 10
    whole, _, _ = predict("all.csv", *flags, "--report", "r.html")
    assert "0001-" not in Path("r.html").read_text(encoding="utf-8")
    assert list(whole["window"]) == [f"rows {row // 40 * 40 + 1}..{row // 40 * 40 + 40}" for row in range(200)]
    for start, stop in ((0, 130), (130, 200)):
        rows[start:stop].to_csv("night.csv", index=False)
        assert list(predict("night.csv", *flags, "--state", "state")[0]["window"]) == list(whole["window"][start:stop])
    in_python = Stream(trained(), 40, past=10).predict(rows["text"], *(rows[name] for name in dated[1:]))
    np.testing.assert_allclose(whole["p_billing"], in_python["p_billing"], rtol=1e-8)  # nine digits are written
