"""``pp-scope context`` and its report."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from comparisons.context_data import messages, parity, sites, table_2
from pp_scope.cli.app import app
from pp_scope.context import analyse_table
from pp_scope.context.search import DEFAULT_BUDGET
from pp_scope.io import read_table
from tests.support.browser import open_report

EXACT = ("--label", "y", "--weight", "p", "--exact")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(frame, *arguments, **csv):
        frame.to_csv("table.csv", index=False, **csv)
        return CliRunner().invoke(app, ["context", "table.csv", *arguments])

    return run


@pytest.mark.parametrize("csv", [{}, {"sep": ";", "decimal": ","}])
def test_the_json_has_the_promised_shape(run, csv):
    result = json.loads(run(table_2(), *EXACT, "--json", **csv).stdout)
    keys = ("relevance", "role", "min_context", "max_context")
    assert {name: [feature[key] for key in keys] for name, feature in result["features"].items()} == {
        "X1": ["strong", "primary", 0, 2],
        "X2": ["strong", "contextual", 1, 2],
        "X3": ["irrelevant", "irrelevant", None, None],
    }
    pairs = [(each["feature"], each["context"], each["strong"]) for each in result["sensitive"]]
    assert pairs == [("X1", "X2", True), ("X2", "X1", False)]


def test_the_terminal_and_the_report_give_the_papers_numbers(run):
    result = run(table_2(), *EXACT, "-o", "report.html")
    with open_report("report.html") as page:
        assert page.locator("#roles tbody tr").count() == 3 and page.locator("#grid .tag").count() == 2
        shown = page.inner_text("main")
    for text in (" ".join(result.stdout.split()), shown):
        for phrase in ("X1 is strongly sensitive to X2", "is 0.50. It becomes 0.44", "0.53 when X2 = 1"):
            assert phrase in text


def test_users_text_stays_text(run):
    markup = "<script>alert(1)</script> [bold]$x^$ " + "W" * 200
    frame = messages(np.random.default_rng(0), 1500, reversed_word=True).rename(columns={"site": markup})
    frame["label"] = frame["label"].replace("k0", "<img src=x>\x1b[2J")
    frame["shift"] = (frame["label"] == "k1") ^ (frame[markup] == "north")
    result = run(frame, "-o", "report.html")
    assert "\x1b" not in result.stdout and "[bold]" in result.stdout
    with open_report("report.html") as page:
        assert "<script>alert(1)</script>" in page.inner_text("#roles")
        assert "<img src=x>" in page.inner_text(".word") and page.locator(".pair").count() == 1


def test_texts_are_found_and_scopes_ranked(run):
    result = json.loads(run(messages(np.random.default_rng(0), 1500, reversed_word=True), "--json").stdout)
    best = result["scopes"]["candidates"][0]
    assert (best["column"], [each["word"] for each in best["words"]]) == ("site", ["jaguar"])
    assert list(result["features"]) == ["shift", "site"]
    assert result["level"] + result["scopes"]["level"] == 0.05


def test_local_numbers_and_dates_are_binned(run):
    frame = sites(np.random.default_rng(0), 2, 200, "none")[["m0", "label"]]
    frame["day"] = pd.date_range("2024-01-01", periods=400).strftime("%d.%m.%Y")
    features = json.loads(run(frame, "--json", sep=";", decimal=",").stdout)["features"]
    assert [feature["treatment"] for feature in features.values()] == ["4 bins", "4 bins"]
    assert features["m0"]["role"] == "primary"


def test_nothing_relevant_is_a_valid_answer(run):
    result = run(pd.DataFrame({"a": [1, 1, None, None], "b": 1, "label": [*"xyxy"]}), "-o", "report.html")
    assert result.exit_code == 0 and "No column was found relevant" in result.stdout


def test_the_report_is_bounded_when_everything_is_sensitive(tmp_path):
    pd.DataFrame(np.random.default_rng(0).integers(0, 2, (50, 61))).add_prefix("c").to_csv(
        tmp_path / "wide.csv", index=False
    )
    findings = analyse_table(read_table(tmp_path / "wide.csv"), "c60", exact=True, budget=3000)
    findings.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert len(findings.analysis.pairs()) > 1000 and len(page) < 400_000
    assert "wide.csv" in page and str(tmp_path) not in page


@pytest.mark.parametrize(
    ("make", "start"),
    [
        (lambda rng: messages(rng, 1500, reversed_word=True), "compare table.csv --scope site"),
        (lambda rng: sites(rng, 2, 200, "none")[["m0", "label"]], "fit table.csv --label label --numeric m0"),
    ],
)
def test_the_findings_end_with_a_command_that_runs(run, make, start):
    result = run(make(np.random.default_rng(0)), "-o", "report.html", "--separator", ":", sep=":")
    command = result.stdout.splitlines()[-1].strip()
    assert command.startswith(f"pp-scope {start}") and command in Path("report.html").read_text()
    result = CliRunner().invoke(app, shlex.split(command)[1:])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--label", "lable"], "did you mean 'label'"),
        (["--exhaustive"], "the limit is 262,144"),
        (["--text", "c1", "--exact"], "--text needs a plain sample"),
        (["--level", "5"], "between 0 and 1"),
        (["--group", "nobody"], "no column 'nobody'"),
        (["-o", "table.csv"], "is an input"),
    ],
)
def test_bad_usage_is_one_line(run, arguments, message):
    result = run(parity(np.random.default_rng(0), 50, 30)[0], *arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_the_help_states_the_real_default_budget():
    assert str(DEFAULT_BUDGET) in CliRunner().invoke(app, ["context", "--help"]).stdout


def test_a_column_whose_class_mix_differs_is_worth_comparing_and_days_are_written_plainly(run):
    rng = np.random.default_rng(0)
    late = rng.random(400) < 0.5
    frame = pd.DataFrame({"text": "the same words", "label": rng.random(400) < 0.2 + 0.6 * late})
    result = run(frame.assign(day=np.where(late, "2024-03-02", "2024-03-01")))
    assert "day = 2024-03-01" in " ".join(result.stdout.split()) and "00:00" not in result.stdout
    assert "pp-scope compare table.csv --time day" in result.stdout
