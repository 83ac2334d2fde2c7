import json

import pandas as pd
import pytest

from pp_scope import load
from pp_scope.batch import output
from tests.support.browser import open_report
from tests.support.cli import read_csv, refusal, run

QUICK = ("--draws", 8)


@pytest.fixture
def small(demo, tmp_path):
    """The demo's model, and a file with 14, 12 and 10 rows of its three scopes."""
    rows = read_csv(demo / "new.csv")
    sizes = {"airline": 14, "clinic": 12, "school": 10}
    parts = [rows[rows["scope"] == name].head(size) for name, size in sizes.items()]
    pd.concat(parts).to_csv(tmp_path / "small.csv", index=False)
    return demo / "model.ppscope", tmp_path / "small.csv"


def test_it_audits_the_network_that_predict_builds(small, tmp_path):
    flags = "--scope", "scope", "--only", "clinic", "--strength", 0.3, "--save-draws", tmp_path / "d.nc"
    result = json.loads(run("audit", *small, *flags, "--json").stdout)
    rows = read_csv(small[1]).query("scope == 'clinic'")
    scope = load(small[0]).set_params(strength=0.3).adapt(rows["text"])
    worst = result["scopes"][0]["worst_rows"][0]
    assert result["verdict"] == "agree" and result["mean_gap"] <= result["max_gap"] == worst["gap"]
    assert worst["id"] == rows["id"].iloc[worst["row"]]
    assert worst["ep"] == pytest.approx(scope.proba[worst["row"], list(scope.classes).index(worst["class"])])
    assert (tmp_path / "d.nc").read_bytes().startswith(b"\x89HDF")


def test_a_fault_in_the_columns_that_predict_writes_is_found(small, monkeypatch):
    sound = output._by_class
    monkeypatch.setattr(output, "_by_class", lambda prefix, classes, proba: sound(prefix, classes, proba[:, ::-1]))
    assert "does not follow" in run("audit", *small, "--scope", "scope", "--only", "clinic", *QUICK, status=3).stdout


def test_it_audits_a_window_with_the_past_and_the_labels_that_predict_had(small, tmp_path):
    rows, state = read_csv(small[1]).query("scope == 'airline'"), tmp_path / "state"
    for name, part in {"first": rows[:8], "second": rows[8:], "known": rows[:2]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    flags = "--scope", "scope", "--time", "date", "--every", "1y", "--state", state, "--strength", 0.3
    run("predict", small[0], tmp_path / "first.csv", *flags, "-o", tmp_path / "out.csv")
    second = small[0], tmp_path / "second.csv", *flags, "--known-from", tmp_path / "known.csv", "--json"
    [window] = json.loads(run("predict", *second, "-o", tmp_path / "out.csv").stdout)["scopes"]
    saved = state.read_bytes()
    [audited] = json.loads(run("audit", *second, "--only", window["name"], *QUICK, status=4).stdout)["scopes"]
    assert (audited["rows_audited"], audited["known_labels"]) == (14, 2) and state.read_bytes() == saved
    assert audited["ep"]["residual"] == window["details"]["residual"]


def test_the_method_flag_chooses_the_sampler_for_the_whole_file(demo):
    flags = "--method", "gibbs", "--strength", 0.3, "--json"
    result = json.loads(run("audit", demo / "model.ppscope", demo / "new.csv", *flags).stdout)
    assert result["rows_audited"] == len(read_csv(demo / "new.csv"))
    assert (result["verdict"], result["scopes"][0]["reference"]) == ("agree", "Gibbs sampling")


def test_the_exit_status_tells_the_verdict(small):
    one = "audit", *small, "--scope", "scope", "--only", "school", "--strength", 0.3, *QUICK
    assert run(*one, status=4).stdout.startswith("school: inconclusive")
    assert run(*one, "--tolerance", 1e-9, status=3).stdout.startswith("school: disagree")


def test_the_largest_scopes_are_audited_and_the_rest_are_counted(small, tmp_path):
    flags = "--scope", "scope", "--max-scopes", 2, "--strength", 0.3, "-o", tmp_path / "audit.html"
    done = run("audit", *small, *flags, *QUICK, "--json", status=4)
    result = json.loads(done.stdout)
    assert [scope["scope"] for scope in result["scopes"]] == ["airline", "clinic"]
    assert result["not_audited"] == 1 and "2 of 3 scopes" in done.stderr
    assert result["max_gap"] == max(scope["max_gap"] for scope in result["scopes"])
    with open_report(tmp_path / "audit.html") as page:
        assert page.locator("#scopes a").all_inner_texts() == ["airline", "clinic"]
        assert "1 other scope of" in page.inner_text("main")


def test_known_labels_and_base_probabilities_need_no_model(small):
    rows = read_csv(small[1]).head(14)
    billing = (rows["label"] == "billing") * 0.6 + 0.2
    rows = rows.assign(p_billing=billing, p_technical=1 - billing, known=rows["label"].head(3))
    rows.to_csv(small[1], index=False)
    flags = "--base-proba", "p_", "--known", "known", "--strength", 0.3
    [scope] = json.loads(run("audit", small[1], *flags, *QUICK, "--json", status=4).stdout)["scopes"]
    assert scope["known_labels"] == 3 and scope["classes"] == ["billing", "technical"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--only", "clinic"), "name their column with --scope"),
        (("--scope", "scope", "--only", "zoo"), "no scope 'zoo'"),
        (("--scope", "scope", "--save-draws", "draws.nc"), "pick it with --only"),
        (("--tolerance", "2"), "--tolerance"),
        (("--scope", "scope", "--draws", "2"), "--draws"),
        (("-o", "-"), "go to files"),
    ],
)
def test_bad_flags_are_refused_in_one_line(small, flags, message):
    assert message in refusal("audit", *small, *flags)


def test_a_report_never_replaces_an_input(small):
    assert "is an input" in refusal("audit", *small, "-o", small[1])
