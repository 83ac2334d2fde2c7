"""Predictions against labels that came later. The predictions are made up, so every figure can be counted."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from pp_scope import InputError, ScopeWarning
from pp_scope.evaluation import score
from tests.support.browser import open_report
from tests.support.cli import refusal, run

PREDICTIONS = """id,scope,prediction,flat_prediction,status,p_a,p_<b>,confidence,review
1,north,a,<b>,ok,0.9,0.1,0.8,false
2,north,a,a,ok,0.6,0.4,0.5,true
3,north,<b>,<b>,ok,0.3,0.7,0.6,false
1,south,<b>,a,ok,0.2,0.8,0.7,false
'=2,south,a,<b>,ok,0.7,0.3,0.6,true
"""
LABELS = "site,id,label\nsouth,1,<b>\nsouth,=2,<b>\nnorth,1,A\nnorth,2,a\nnorth,3,\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.csv").write_text(PREDICTIONS)
    (tmp_path / "labels.csv").write_text(LABELS)


def test_the_command_counts_each_scope_and_class(tmp_path):
    summary = json.loads(
        run("score", tmp_path / "out.csv", "labels.csv", "--scope", "site", "--json", "-o", "r.html").stdout
    )
    # Two labels stand for north's three rows.
    counted = {"rows": 4, "error": 0.2, "flat_error": 0.5, "fixed": 2, "broken": 1, "unlabelled_rows": 1}
    counted |= {"expected_error": 0.35, "reviewed": 0.5, "unreviewed_error": 0}
    assert {name: summary[name] for name in counted} == pytest.approx(counted)
    assert [(s["name"], s["error"], s["flat_error"]) for s in summary["scopes"]] == [
        ("north", 0, 0.5),
        ("south", 0.5, 0.5),
    ]
    with open_report("r.html") as page:
        assert page.locator("header .text").inner_text() == "out.csv"
        assert page.locator("#scopes tbody tr").first.inner_text().split("\t")[:4] == [
            "south",
            "2",
            "50.0% → 50.0%",
            "35.0%",
        ]
        assert page.locator("#classes tbody tr").last.inner_text().split("\t") == [
            "<b>",
            "2",
            "40.0% → 100.0%",
            "50.0% → 50.0%",
        ]
    lines = run("score", "out.csv", "labels.csv", "--scope", "site").stdout.splitlines()
    assert lines[3].split() == ["(all)", "4", "50.0%", "20.0%", "35.0%", "50.0%", "0.0%"]


def test_labels_that_could_belong_to_two_rows_are_refused(tmp_path):
    assert "with --scope" in refusal("score", "out.csv", "labels.csv")
    for labels, cause in [
        ("id,label\n1,a\n", "ambiguous"),
        ("label\na\na\n", "2 rows are not the 5 predictions"),
        ("id,label\n9,a\n", "no label belongs"),
    ]:
        (tmp_path / "labels.csv").write_text(labels)
        assert cause in refusal("score", "out.csv", "labels.csv")
    assert "prediction" in refusal("score", "labels.csv", "out.csv")


def test_a_frame_takes_a_series_on_its_index_and_a_new_class_counts_as_wrong():
    table = pd.DataFrame({"prediction": [1, 1, 0], "flat_prediction": [0, 1, 0]}, index=[30, 20, 10])
    table = table.assign(status="ok", p_0=[0.1, 0.3, 0.8], p_1=[0.9, 0.7, 0.2])
    with pytest.warns(ScopeWarning, match="no class of the model.*'2'"):
        found = score(table, pd.Series({10: 2.0, 20: np.nan, 30: 1.0}))
    assert (found.summary["rows"], found.summary["error"], found.summary["flat_error"]) == (2, 0.5, 1)
    assert found.summary["expected_error"] == pytest.approx(0.15) and found.by_class().loc["2", "recall"] == 0
    with pytest.raises(InputError, match="has 5 rows, but labels has 1"):
        score("out.csv", pd.Series(["a"]))


@pytest.mark.parametrize("prefix", ["north / ", ""])
def test_a_window_takes_the_labels_of_its_scope(prefix):
    table = pd.DataFrame({"id": [1, 2], "window": ["2025-01", "2025-02"], "prediction": "a", "flat_prediction": "b"})
    labels = pd.DataFrame({"id": [2, 1], "scope": "north", "label": ["b", "a"]})
    assert score(table.assign(scope=prefix + table["window"]), labels).by_scope()["error"].tolist() == [0, 1]


def test_labels_count_by_the_size_of_their_scope():
    """Thirty rows of each scope are labelled, and each sample has its scope's own error."""
    sizes = {"large": 3000, "a": 60, "b": 60}
    table = pd.DataFrame({"scope": np.repeat(list(sizes), list(sizes.values())), "prediction": "x"})
    table = table.assign(flat_prediction="y", confidence=np.where(table["scope"] == "large", 0.9, 0.5))
    truth = pd.Series(np.where(table.index % np.where(table["scope"] == "large", 10, 2), "x", "y"))
    drawn, whole = (score(table, labels).summary for labels in (truth.groupby(table["scope"]).head(30), truth))
    assert drawn["rows"] == 90 and drawn["error"] == pytest.approx((truth != "x").mean())
    for key in ("error", "flat_error", "expected_error", "macro_f1"):
        assert drawn[key] == pytest.approx(whole[key])
    assert drawn["by_class"][0]["precision"] == pytest.approx(whole["by_class"][0]["precision"])
    pd.testing.assert_frame_equal(*(pd.DataFrame(each["automation"]["adapted"]) for each in (drawn, whole)))


def test_the_file_that_was_predicted_is_scored_though_its_ids_repeat():
    table = pd.DataFrame({"id": [1, 1, 2], "scope": "all", "prediction": [*"aab"], "flat_prediction": "a"})
    labels = pd.DataFrame({"id": [1, 1, 2], "scope": ["north", "south", "south"], "label": [*"abb"]})
    assert score(table, labels).summary["error"] == pytest.approx(1 / 3)
    with pytest.raises(InputError, match="either could be meant"):
        score(table, labels[::-1])


def test_labels_with_no_ids_are_checked_for_their_order(tmp_path):
    (tmp_path / "labels.csv").write_text("scope,label\nnorth,a\nsouth,a\nnorth,a\nnorth,a\nsouth,a\n")
    assert "rows are not the 5 predictions' in order" in refusal("score", "out.csv", "labels.csv")
    for labels in ("label\n" + "a\n" * 5, "scope,label\nnorth,a\n" + ",a\n" * 4):  # A blank scope is no objection.
        (tmp_path / "labels.csv").write_text(labels)
        result = run("score", "out.csv", "labels.csv", "--json")
        assert "taken to be in the order" in result.stderr and json.loads(result.stdout)["error"] == 0.4


def test_the_frame_that_was_predicted_goes_by_its_index_and_not_by_its_own_ids():
    rows = pd.DataFrame({"id": [1, 2, 3, 4], "label": [*"abab"]})
    table = pd.DataFrame({"id": rows.index, "prediction": rows["label"], "flat_prediction": "a"})
    for labels in (rows, rows[::-1], rows[["label"]][::-1], [*"abab"], pl.Series([*"abab"])):
        assert (score(table, labels).summary["error"], score(table, labels).summary["rows"]) == (0, 4)
    with pytest.raises(InputError, match="by its index or by its column 'id'"):
        score(table, rows[:3])
    assert score(table, rows[:3], id="id").summary["error"] == 1
