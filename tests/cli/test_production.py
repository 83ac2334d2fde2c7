"""`predict` in a nightly job: more columns, health, labels that come back, and outside answers."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from pp_scope import ScopeClassifier, load
from pp_scope.cli.app import healed
from pp_scope.io.output import locked
from pp_scope.scope.result import Scope
from tests.support.browser import open_report
from tests.support.cli import PROBA, WRITTEN, read_csv, refusal, run
from tests.support.tickets import tickets, trained, training

USUAL = ["id", "scope", "prediction", "flat_prediction", "status", "p_billing", "p_technical"]
SCOPED, QUARTERS = ("--scope", "scope"), ("--time", "date", "--every", "1q")

pytestmark = pytest.mark.filterwarnings("ignore::pp_scope.ScopeWarning")


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained().save("model")
    return tickets().iloc[::2].reset_index(drop=True)


def predict(frame, *flags, model=("model",), status=0):
    frame.to_csv("new.csv", index=False)
    result = run("predict", *model, "new.csv", "-o", "out.csv", "--json", *flags, status=status)
    return read_csv("out.csv"), json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("windows", [(), QUARTERS])
def test_kept_columns_stay_with_their_rows_and_take_no_name_of_ours(rows, windows):
    rows = rows.sample(frac=1, random_state=0).assign(status="open", note=[f"00{i}" for i in range(len(rows))])
    rows.iloc[0, rows.columns.get_loc("scope")] = ""
    table, _, messages = predict(
        rows, *SCOPED, *windows, "--keep", "note,status", "--keep", "text", "--max-error", 0.1, "--report", "r.html"
    )
    assert list(table) == [*USUAL, *["window"][: len(windows)], "confidence", "review", "note", "input_status", "text"]
    assert table[["id", "note", "text"]].to_numpy().tolist() == rows[["id", "note", "text"]].to_numpy().tolist()
    assert set(table["review"]) == {"true", "false"} and table["review"][0] == "true"
    marked = (table["review"] == "true").sum()
    assert f"\n{marked} row(s) (" in messages
    assert f"Marked for review</dt><dd>{marked} " in Path("r.html").read_text(encoding="utf-8")


def test_a_blank_text_has_a_status_of_its_own(rows):
    rows.loc[3, "text"] = " "
    table, _, _ = predict(rows, *SCOPED)
    assert table.index[table["status"] == "empty"].tolist() == [3]


@pytest.mark.parametrize("flags", [(), (*SCOPED, *QUARTERS, "--state", "state"), ("--base-label", "label")])
def test_a_quiet_night_gives_an_empty_output(rows, flags):
    extras = "--report", "r.html", "--suggest", "ask.csv", "--fail-on-alert", "--keep", "text"
    table, summary, _ = predict(rows[:0], *flags, *extras)
    assert list(table)[:7] == USUAL and list(table)[-1] == "text"
    assert not len(table) and summary["rows"] == 0 and summary["scopes"] == []
    assert "no rows" in Path("r.html").read_text(encoding="utf-8")
    run("predict", "model", "new.csv", "-o", "out.parquet")
    assert list(pd.read_parquet("out.parquet")) == USUAL


def test_health_is_in_the_json_and_fails_the_job_only_on_request(rows):
    _, summary, _ = predict(rows, *SCOPED)
    found = {scope["name"]: scope["health"] for scope in summary["scopes"]}
    expected = trained().adapt(rows["text"][rows["scope"] == "school"]).health()
    assert found["school"] == json.loads(json.dumps(expected))
    worst = max(health["expected_error"] for health in found.values())
    predict(rows, *SCOPED, "--fail-above", worst + 0.001)
    table, _, messages = predict(rows, *SCOPED, "--fail-above", worst - 0.001, status=6)
    assert len(table) == len(rows) and "(--fail-above)" in messages


def test_an_alert_leads_the_report_and_can_fail_the_job(rows, tmp_path):
    def health(scope, *given, **more):
        alerts = ["<i>Odd</i> words."] if len(scope.proba) == (rows["scope"] == "clinic").sum() else []
        return {"expected_error": 0.25, "error_interval": (0.2, 0.3), "alerts": alerts}

    rows.to_csv("new.csv", index=False)
    with mock.patch.object(Scope, "health", health):
        flags = "-o", "out.csv", "--report", "r.html", "--fail-on-alert"
        result = run("predict", "model", tmp_path / "new.csv", *SCOPED, *flags, status=6)
    assert "alert: scope 'clinic': <i>Odd</i> words." in result.stderr
    with open_report("r.html") as page:
        first = page.locator("header + section").inner_text()
        assert "about 25%" in first and "1 of 3 scopes" in first and "clinic: <i>Odd</i> words." in first
        assert page.locator("header .text").inner_text() == "new.csv"


def test_random_labels_judge_the_predictions_and_change_none(rows):
    before, _, _ = predict(rows, *SCOPED, "--draw", "check.csv", "--draw-rows", 25, "--suggest", "ask.csv")
    sheet = read_csv("check.csv")
    assert set(sheet["scope"].value_counts()) == {25}
    sheet["label"] = sheet["id"].map(rows.set_index("id")["label"])
    sheet.to_csv("check.csv", index=False)
    after, summary, _ = predict(rows, *SCOPED, "--random-from", "check.csv", "--report", "r.html")
    assert after.equals(before)
    own = rows[rows["scope"] == "school"].reset_index()
    expected = trained().adapt(own["text"]).health(dict(own["label"][own["id"].isin(sheet["id"])]))
    assert next(s for s in summary["scopes"] if s["name"] == "school")["health"] == json.loads(json.dumps(expected))
    assert "From the random labels" in Path("r.html").read_text(encoding="utf-8")
    sheet.assign(label="sales").to_csv("new-class.csv", index=False)
    _, summary, _ = predict(rows, *SCOPED, "--random-from", "new-class.csv")
    assert all(scope["health"]["error_interval"][0] > 0.8 for scope in summary["scopes"])
    sheet[:2].to_csv("known.csv", index=False)
    _, summary, messages = predict(rows, *SCOPED, "--random-from", "check.csv", "--known-from", "known.csv")
    assert "2 random label(s) are known labels too" in messages and not summary["failed"]
    for flags, message in [
        (("--random-from", "ask.csv"), "not random"),
        (("--draw", "check.csv"), "holds labels; choose another name for --draw"),
    ]:
        assert message in refusal("predict", "model", "new.csv", "-o", "out.csv", *flags)


@pytest.mark.parametrize(("windows", "named"), [((), "school"), (QUARTERS, "school / 2025-01..2025-03")])
def test_ids_that_restart_in_each_scope_are_matched_on_both(rows, windows, named):
    rows["id"] = rows.groupby("scope").cumcount()
    Path("known.csv").write_text(f"id,scope,label\n0,{named},billing\n0,clinic,technical\n")
    table, _, _ = predict(rows, *SCOPED, *windows, "--known-from", "known.csv")
    first = table["p_billing"][rows["id"] == 0].set_axis(rows["scope"][rows["id"] == 0])
    assert (first["school"], first["clinic"]) == (1, 0) and 0 < first["airline"] < 1
    Path("known.csv").write_text("id,label\n0,billing\n")
    line = refusal("predict", "model", "new.csv", "-o", "o.csv", *SCOPED, *windows, "--known-from", "known.csv")
    assert "--known-from: the id '0' is ambiguous" in line and not Path("o.csv").exists()


@pytest.mark.parametrize("windows", [(), QUARTERS])
def test_a_run_that_pools_its_scopes_still_matches_labels_on_them(rows, windows):
    rows["id"] = rows.groupby("scope").cumcount()
    Path("known.csv").write_text("id,scope,label\n0,school,billing\n1,clinic,technical\n")
    table, _, _ = predict(rows[rows["scope"] == "clinic"], *windows, "--known-from", "known.csv")
    assert 0 < table["p_billing"][0] < 1 and table["p_billing"][1] == 0
    table, _, _ = predict(rows, *windows, "--known-from", "known.csv")
    given = rows[table["p_billing"].isin([0, 1])]
    assert sorted(zip(given["scope"], given["id"], strict=True)) == [("clinic", 1), ("school", 0)]


def test_a_sheet_of_pooled_windows_finds_its_rows_again(rows):
    predict(rows, *QUARTERS, "--suggest", "ask.csv")
    read_csv("ask.csv").assign(label="billing").to_csv("known.csv", index=False)
    table, _, _ = predict(rows, *QUARTERS, "--known-from", "known.csv")
    assert set(table["id"][table["p_billing"] == 1]) == set(read_csv("ask.csv")["id"])


def test_labels_for_last_nights_rows_show_in_the_report_unless_their_ids_come_again(rows):
    flags = *SCOPED, "--time", "date", "--every", "1mo", "--state", "state"
    predict(rows[:120], *flags)
    rows[:4].to_csv("known.csv", index=False)
    predict(rows[120:], *flags, "--known-from", "known.csv", "--report", "r.html")
    assert "<dt>Known labels used</dt>" in Path("r.html").read_text(encoding="utf-8")
    again = rows[120:].assign(id=list(rows["id"][:120]))  # Tonight's ids are last night's.
    again.to_csv("new.csv", index=False)
    rows[:120].to_csv("known.csv", index=False)
    assert "ambiguous" in refusal("predict", "model", "new.csv", "-o", "o.csv", *flags, "--known-from", "known.csv")


@pytest.mark.parametrize("held", ["state", "out.csv"])
def test_a_second_run_on_one_state_or_output_is_refused(rows, held):
    rows.to_csv("new.csv", index=False)
    with locked(held):
        assert held in refusal("predict", "model", "new.csv", "-o", "out.csv", *QUARTERS, "--state", "state")
    assert not Path("out.csv").exists() and not Path("state").exists()


def test_each_scopes_predictor_is_saved(rows):
    _, summary, _ = predict(rows, *SCOPED, "--save-predictors", "served")
    assert {scope["details"]["predictor"] for scope in summary["scopes"]} == set(map(str, Path("served").iterdir()))
    served, scope = load("served/school.ppscope"), trained().adapt(rows["text"][rows["scope"] == "school"])
    assert list(served.classes_) == ["billing", "technical"]
    np.testing.assert_allclose(served.predict_proba(rows["text"]), scope.predict_proba(rows["text"]))


@pytest.fixture
def answered(rows):
    """A tenth of the answers are wrong, and a tenth missing."""
    wrong = rows["label"].map({"billing": "technical", "technical": "billing"})
    return rows.assign(answer=rows["label"].mask(rows.index % 10 == 1, wrong).mask(rows.index % 10 == 2))


def test_answers_on_measurements_need_no_model_but_name_their_columns():
    truth = np.arange(120) % 2
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)) + 6 * truth[:, None], columns=["x", "y"])
    rows["answer"] = np.where(np.arange(120) % 7 == 0, 1 - truth, truth)
    table, _, _ = predict(rows, "--base-label", "answer", "--numeric", "x,y", model=())
    assert list(table["prediction"].astype(int)) == list(truth)


def test_hard_answers_need_no_model_and_the_doubted_ones_are_listed(answered):
    untidy = answered.assign(answer=answered["answer"].mask(answered.index == 0, answered["answer"].str.title() + "."))
    flags = "--base-label", "answer", "--base-accuracy", 0.75, "--strength", 4, "--report", "r.html"
    table, summary, _ = predict(untidy, *SCOPED, *flags, model=())
    given = {"base_labels": answered["answer"], "base_accuracy": 0.75}
    expected = ScopeClassifier(strength=4).predict_proba(answered["text"], answered["scope"], **given)
    np.testing.assert_allclose(table[PROBA], expected, atol=WRITTEN)
    assert list(table["status"] == "no answer") == list(answered["answer"].isna())
    doubted = answered["id"][answered["answer"].notna() & (answered["answer"] != table["prediction"])]
    assert list(table["id"][table["doubted"] == "true"]) == list(doubted) and len(doubted)
    assert sorted(id_ for scope in summary["scopes"] for id_ in scope["details"]["doubted"]) == sorted(doubted)
    with open_report("r.html") as page:
        assert {cell.removeprefix("id ") for cell in page.locator(".doubted .id").all_inner_texts()} <= set(doubted)
        assert page.locator(".doubted li").count() and "Moved by" in page.locator(".doubted").first.inner_text()
        assert not {cell.removeprefix("id ") for cell in page.locator(".changed .id").all_inner_texts()} & set(doubted)


def test_an_answer_outside_the_listed_classes_is_no_answer(answered):
    answered.loc[0, "answer"] = "Sorry, I cannot tell"
    table, summary, messages = predict(
        answered, *SCOPED, "--base-label", "answer", "--classes", "technical,billing", model=()
    )
    assert summary["classes"] == ["billing", "technical"] and table["status"][0] == "no answer" and "Sorry" in messages
    assert "even 'Sorry, I cannot tell'" in predict(answered, *SCOPED, "--base-label", "answer", model=())[2]
    assert "look like ids or free text" in refusal("predict", "new.csv", *SCOPED, "--base-label", "text", "-o", "o.csv")


def test_whole_numbers_are_their_classes_though_a_gap_made_floats_of_them(answered):
    codes = {"billing": 0, "technical": 1}
    numbered = answered.assign(label=answered["label"].map(codes), answer=answered["answer"].map(codes))
    numbered[:100].to_csv("first.csv", index=False)
    numbered.assign(label=numbered["label"].where(numbered.index >= 200)).to_csv("later.csv", index=False)
    run("fit", "first.csv", "later.csv", "-o", "numbered")
    assert load("numbered").classes_.tolist() == ["0", "1"]
    flags = *SCOPED, "--base-label", "answer", "--known-from", "later.csv"
    table, _, messages = predict(numbered, *flags, model=("numbered",))
    assert "warning" not in messages and list(table["status"] == "no answer") == list(numbered["answer"].isna())
    assert list(table["p_1"][200:]) == list(numbered["label"][200:])


def test_hard_answers_are_remembered_from_night_to_night(answered):
    flags = *SCOPED, *QUARTERS, "--base-label", "answer"
    whole, _, _ = predict(answered, *flags, model=())
    late = answered["date"] >= "2025-04"
    predict(answered[~late], *flags, "--state", "state", model=())
    table, _, _ = predict(answered[late], *flags, "--state", "state", model=())
    np.testing.assert_allclose(table[PROBA], whole[PROBA][late], atol=WRITTEN)


def test_logits_give_what_their_probabilities_do_and_a_row_may_lack_them(rows):
    rows["p"] = pd.Series(trained().predict_flat_proba(rows["text"])[:, 1]).mask(rows.index == 5)
    by_proba, _, _ = predict(rows, *SCOPED, "--base-proba", "technical=p")
    by_logit, _, _ = predict(rows.assign(z=logit(rows["p"])), *SCOPED, "--base-logits", "technical=z")
    np.testing.assert_allclose(by_logit[PROBA], by_proba[PROBA], atol=1e-6)  # logit and its inverse round
    assert by_logit.index[by_logit["status"] == "no answer"].tolist() == [5]


def test_gibbs_sampling_is_what_python_gives(rows):
    table, _, _ = predict(rows[:30], "--method", "gibbs")
    scope = trained().adapt(rows["text"][:30], method="gibbs")
    assert scope.posterior.method == "gibbs"
    np.testing.assert_allclose(table[PROBA], scope.proba, atol=WRITTEN)


def test_vectors_reach_the_model_and_a_streams_state(rows):
    random = np.random.default_rng(0)
    train, new = (
        part.assign(vector=list(random.normal(size=(len(part), 4)) + (part[["label"]] == "billing").to_numpy()))
        for part in (training(), rows)
    )
    train.to_parquet("train.parquet")
    new.rename(columns={"vector": "v"}).to_json("new.jsonl", orient="records", lines=True, double_precision=15)
    run("fit", "train.parquet", "--vectors", "vector", "-o", "model")
    run("predict", "model", "new.jsonl", "--vectors", "v", *SCOPED, "-o", "out.csv", "--report", "r.html", "--reasons")
    fitted = ScopeClassifier(vector_columns=["vector"]).fit(train[["text", "vector"]], train["label"])
    expected = fitted.predict_proba(new[["text", "vector"]], new["scope"])
    np.testing.assert_allclose(read_csv("out.csv")[PROBA], expected, atol=1e-4)  # vectors are single precision
    for name in ("first.csv", "again.csv"):
        run("predict", "model", "new.jsonl", "--vectors", "v", *QUARTERS, "--state", "state", "-o", name)
    assert len(load("state").ids) == len(rows) and read_csv("first.csv").equals(read_csv("again.csv"))


def test_a_damaged_cache_is_emptied_if_it_is_ours(tmp_path):
    (folder := tmp_path / "jax").mkdir()
    (entry := folder / "jit_iterate-cache").write_bytes(b"cut sh")
    trouble = "Error reading persistent compilation cache entry for 'jit_iterate': error: Error -5"
    with mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=str(folder), PP_SCOPE_CACHE="elsewhere"):
        assert healed(trouble) == trouble and entry.exists()
        os.environ["PP_SCOPE_CACHE"] = str(tmp_path)
        assert healed("another warning") == "another warning" and entry.exists()
        assert "was emptied" in healed(trouble) and not entry.exists()
