import json
import re
from pathlib import Path

import numpy as np
import pytest

from pp_scope import ScopeClassifier
from pp_scope.evaluation import compare
from pp_scope.evaluation.methods import METHODS
from pp_scope.presets import PAPER_PRESETS
from tests.support.browser import open_report
from tests.support.cli import refusal, run
from tests.support.tickets import tickets

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = tickets()
    frame["p_billing"] = np.random.default_rng(0).beta(np.where(frame["label"] == "billing", 4, 1), 2)
    frame.to_csv("rows.csv", index=False)
    return frame


def test_the_page_shows_the_figures_of_the_json(rows):
    summary = json.loads(run("compare", "rows.csv", "--scope", "scope", "-o", "r.html", "--json").stdout)
    assert list(summary["methods"]) == [
        name for name, method in METHODS.items() if method.kind not in ("base", "numbers")
    ]
    assert [scope["rows"] for scope in summary["scopes"]] == rows.groupby("scope", sort=False).size().tolist()
    with open_report("r.html") as page:
        assert page.locator("h2").first.inner_text() == summary["recommendation"]["headline"]
        lines = page.locator("#methods tbody tr").all_inner_texts()
        assert not page.locator("#paper table").is_visible()
        page.locator("#paper summary").click()
        folded = page.locator("#paper tbody tr").all_inner_texts()
        shown = dict(line.split("\t")[:2] for line in lines + folded)
        assert shown == {name: f"{scores['error']:.1%}" for name, scores in summary["methods"].items()}
        assert {line.split("\t")[0] for line in folded} == set(PAPER_PRESETS) - {summary["recommendation"]["method"]}
        largest = max(summary["by_class"], key=lambda line: line["rows"])
        assert (
            "{flat_recall:.1%} → {recall:.1%}".format(**largest) in page.locator("#classes tbody tr").first.inner_text()
        )
        assert page.locator("#confusions tbody tr").count() == len(summary["confusions"]) == 2
        assert page.locator("#automation tbody tr").last.inner_text().split("\t") == [
            "100%",
            shown["flat"],
            shown["auto"],
        ]
        assert page.locator("#worst td:first-child").all_inner_texts() == summary["worst_scopes"]
        assert page.locator("img").count() == 1
        first = page.locator("details.scope").first
        first.locator("summary").click()
        assert f"{summary['scopes'][0]['methods']['tsvm']['error']:.1%}" in first.locator("table").inner_text()


def test_users_text_stays_text_and_a_rare_class_gets_its_table(rows):
    rows = rows[(rows["label"] == "billing") | (rows.index % 12 == 0)]
    names = {"airline": SCRIPT, "clinic": "$x^$ & " + "w" * 500, "school": "مدرسة 学校"}
    rows.replace({"label": {"technical": SCRIPT}, "scope": names}).to_csv("odd.csv", index=False)
    run("compare", "odd.csv", "--scope", "scope", "--methods", "tsvm", "--precision", 0.5, "-o", "r.html")
    with open_report("r.html") as page:
        assert {SCRIPT, "مدرسة 学校"} < set(page.locator("#worst td:first-child").all_inner_texts())
        assert f"Finding the class {SCRIPT}" in page.locator("h2").all_inner_texts()
        assert page.locator("#rare tbody tr").count() == 4
        assert "at least 50.0%" in page.locator("main").inner_text()


def test_one_window_with_base_probabilities(rows):
    flags = "--time", "date", "--every", "1q", "--base-proba", "p_", "--methods", "auto", "--rare", "billing"
    lines = run("compare", "rows.csv", *flags, "-o", "r.html").stdout.splitlines()
    later = rows[rows["date"] >= "2025-04"]
    error = np.mean((later["p_billing"] > 0.5) != (later["label"] == "billing"))
    table = {line.split()[0]: line.split()[1:] for line in lines[lines.index("") + 1 :] if line}
    assert lines[0].startswith("Adapting") and "base-adapted" in table
    assert table["base"][0] == f"{error:.1%}"
    assert table["method"][-2:] == ["AP", "recall"]
    with open_report("r.html") as page:
        assert "with your classifier" in page.locator("#recommendation").inner_text()
        assert "no interval" in page.locator("#recommendation").inner_text()


def test_the_scope_and_the_probabilities_are_never_features(rows):
    """With every column allowed as input, probabilities that give the label away must not reach flat."""
    rows.assign(p_billing=(rows["label"] == "billing") * 1.0).to_csv("rows.csv", index=False)
    flags = "--scope", "scope", "--methods", "flat", "--json"
    plain, wide = (
        json.loads(run("compare", "rows.csv", *flags, *more).stdout)["methods"]
        for more in ((), ("--all-columns", "--base-proba", "p_"))
    )
    assert wide["base"]["error"] == 0 < wide["flat"]["error"] == plain["flat"]["error"]


def test_thousands_of_scopes_make_a_small_page(rows):
    found = compare(rows["text"], rows["label"], rows["scope"], methods=[])
    found.summary["scopes"] += [found.summary["scopes"][0] | {"name": str(n)} for n in range(5000)]
    found.to_html("r.html")
    page = Path("r.html").read_text(encoding="utf-8")
    assert page.count('<details class="scope">') == 40 and len(page) < 500_000


def test_the_help_lists_every_method():
    assert set(METHODS) <= set(re.findall(r"[\w-]+", re.sub(r"-\n *", "-", run("compare", "--help").stdout)))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "either --scope or --time"),
        (("--scope", "scope", "--time", "date"), "either --scope or --time"),
        (("--scope", "scope", "--every", "1w"), "needs --time"),
        (("--scope", "scopes"), "did you mean 'scope'"),
        (("--scope", "label"), "is the label"),
        (("--time", "scope"), "date"),
        (("--time", "date", "--every", "5y"), "at least two windows"),
        (("--scope", "scope", "--methods", "flat,svm"), "no method 'svm'"),
        (("--scope", "scope", "--rare", "biling"), "did you mean 'billing'"),
        (("--scope", "scope", "--base-proba", "q_"), "no columns named 'q_'"),
        (("--scope", "scope", "-o", "rows.csv"), "rows.csv"),
    ],
)
def test_bad_usage_is_refused_in_one_line(rows, flags, cause):
    assert cause in refusal("compare", "rows.csv", *flags)


def test_the_flags_of_fit_reach_the_model_that_is_compared(rows):
    rows = rows.assign(weight=1 + rows.index % 3, answer=rows["label"].mask(rows.index % 7 == 0))
    rows[:200].to_csv("first.csv", index=False)
    rows[200:].to_csv("second.tsv", sep="\t", index=False)
    flags = (
        "--strength",
        0.5,
        "--class-weight",
        "billing=3",
        "--weight",
        "weight",
        "--base-label",
        "answer",
        "--zero-shot",
    )
    told = json.loads(
        run("compare", "first.csv", "second.tsv", "--scope", "scope", "--methods", "auto", *flags, "--json").stdout
    )
    given = {"sample_weight": rows["weight"], "base_labels": rows["answer"], "methods": []}
    estimator = ScopeClassifier(strength=0.5, class_weight={"billing": 3}, zero_shot=True)
    expected = compare(rows["text"], rows["label"], rows["scope"], estimator=estimator, **given).summary
    for name in ("auto", "base-adapted"):
        assert told["methods"][name]["log_loss"] == pytest.approx(expected["methods"][name]["log_loss"])
