"""Many scopes in memory: `adapt_each`, and the path that it shares with `predict` and the command."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from pp_scope import InputError, ScopeClassifier, ScopeWarning, load
from pp_scope.batch.output import predictor_paths
from pp_scope.learning.model import Model
from pp_scope.scope.adapter import Adapter
from tests.support.browser import open_report
from tests.support.cli import run
from tests.support.faults import faulty_model, scoped_rows
from tests.support.tickets import tickets, trained

ROWS = tickets().iloc[::-2].set_index("id")
TEXT, SCOPE = ROWS["text"], ROWS["scope"]


@pytest.fixture(scope="module")
def each():
    return trained().adapt_each(TEXT, SCOPE)


def test_each_scope_gets_its_own_labels_and_mix():
    known = ROWS["label"][SCOPE == "clinic"][:5]
    mix = {"billing": 0.7, "technical": 0.3}
    found = trained().adapt_each(TEXT, SCOPE, known_labels=known, class_mix={"school": mix})
    assert list(found) == list(SCOPE.unique())
    for name, given in {"clinic": {"known_labels": known}, "school": {"class_mix": mix}, "airline": {}}.items():
        alone = trained().adapt(TEXT[name == SCOPE], **given)
        np.testing.assert_array_equal(found[name].proba, alone.proba)
        np.testing.assert_array_equal(found.proba[name == SCOPE], alone.proba)


def test_small_scopes_are_read_together_and_answered_apart(monkeypatch):
    trained()
    reads, read = [], Model.read
    monkeypatch.setattr(Model, "read", lambda self, X, *more: reads.append(len(X)) or read(self, X))
    scopes = np.arange(len(TEXT)) % 60
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        found = trained().adapt_each(TEXT, scopes)
        assert sum(reads) == len(TEXT) and len(reads) < 30
        for name in (0, 31, 59):
            # A product over more rows may be summed in another order.
            np.testing.assert_allclose(found[name].proba, trained().adapt(TEXT[scopes == name]).proba, atol=1e-6)
    assert found.to_frame()["scope"].tolist() == scopes.tolist()


def test_the_frame_is_the_commands_table_on_the_index_of_x(each, tmp_path):
    ROWS.to_csv(tmp_path / "new.csv")
    trained().save(tmp_path / "model")
    flags = "--scope", "scope", "--max-error", 0.2, "--flat-proba", "--reasons"
    run("predict", tmp_path / "model", tmp_path / "new.csv", "-o", tmp_path / "out.parquet", *flags)
    table = each.to_frame(0.2, flat_proba=True, reasons=True)
    assert table.index.equals(ROWS.index)
    pd.testing.assert_frame_equal(
        table.reset_index(drop=True), pd.read_parquet(tmp_path / "out.parquet"), check_dtype=False
    )
    assert list(each.to_frame()) == [
        "id",
        "scope",
        "prediction",
        "flat_prediction",
        "status",
        "p_billing",
        "p_technical",
    ]
    school = table[SCOPE == "school"]
    assert school["review"].tolist() == each["school"].needs_review(0.2).tolist()
    assert school["reasons"].iloc[3] == each["school"].reasons(3)
    np.testing.assert_array_equal(school[["flat_p_billing", "flat_p_technical"]], each["school"].flat_proba)


def test_an_error_in_one_scope_costs_the_others_nothing(tmp_path):
    model, rows = faulty_model(tmp_path), scoped_rows(s1="RAISE")
    failed = rows.scopes == "s1"
    with pytest.warns(ScopeWarning, match="scope 's1' failed: RuntimeError: a bug"):
        proba = model.predict_proba(rows.inputs, rows.scopes)
        found = model.adapt_each(rows.inputs, rows.scopes)
    np.testing.assert_allclose(proba[failed], model.predict_flat_proba(rows.inputs)[failed])
    np.testing.assert_array_equal(proba[rows.scopes == "s2"], found["s2"].proba)
    assert list(found) == ["s0", "s2", "s3"] and found.to_frame(0.5)["review"][failed].all()
    assert "a bug" in found.health().loc["s1", "alerts"][0]
    with pytest.raises(KeyError, match="a bug"):
        found["s1"]


def test_threads_never_see_the_warning_filters_swapped(monkeypatch):
    expected, seen, adapt = trained().predict_proba(TEXT, SCOPE), [], Adapter.adapt
    filters, together = warnings.filters, threading.Barrier(2, timeout=120)

    def watched(*arguments, **given):
        together.wait()  # Neither thread holds a lock that the other needs.
        seen.append(warnings.filters is filters)
        return adapt(*arguments, **given)

    monkeypatch.setattr(Adapter, "adapt", watched)
    with ThreadPoolExecutor(2) as pool:
        for proba in pool.map(lambda _: trained().predict_proba(TEXT, SCOPE), range(2)):
            np.testing.assert_array_equal(proba, expected)
    assert seen[:2] == [True, True] and warnings.filters is filters


def test_drawn_rows_are_uniform_and_come_back_as_a_measured_error(each):
    draws = pd.concat([each.draw(20, seed) for seed in range(30)])
    counts = draws.index[draws["scope"] == "school"].value_counts().reindex(ROWS.index[SCOPE == "school"], fill_value=0)
    share = 20 / len(counts)
    # Pearson's statistic of 60 binomial counts has a mean of 60 and a deviation of 11.
    assert ((counts - 30 * share) ** 2).sum() / (30 * share * (1 - share)) < 60 + 4 * 11
    sheet = each.draw(30)
    assert list(sheet) == ["id", "scope", "label", "text"] and sheet["text"].equals(TEXT[sheet.index].astype(object))
    labels = ROWS["label"][sheet.index]
    wrong = (each.to_frame()["prediction"][sheet.index] != labels).groupby(sheet["scope"]).mean()
    for name, (low, high) in each.health(labels)["error_interval"].items():
        positions = np.flatnonzero(ROWS.index[name == SCOPE].isin(sheet.index))
        direct = each[name].health({row: ROWS["label"][name == SCOPE].iloc[row] for row in positions})
        assert low <= wrong[name] <= high and (low, high) == tuple(direct["error_interval"])
    every_row = labels.reindex(ROWS.index).tolist()
    assert each.health(every_row).equals(each.health(labels))
    with pytest.raises(InputError, match="random_labels has 1, and another index"):
        each.health(pd.Series({"nobody": "billing"}))


def test_a_scope_is_found_under_any_spelling_of_its_id():
    found = trained().adapt_each(TEXT[:40], [1] * 20 + ["1"] * 20)
    assert list(found) == [1] and found["1"] is found[1.0] and "2" not in found


def test_scopes_share_suggestions_by_their_expected_errors(each):
    claims = [((1 - scope.confidence).sum() / seat, name) for name, scope in each.items() for seat in range(1, 7)]
    asked = each.suggest(6)
    assert list(asked["scope"]) == [name for _, name in sorted(claims, reverse=True)[:6]]
    for name, part in asked.groupby("scope"):
        assert list(part.index) == list(ROWS.index[name == SCOPE][each[name].suggest(len(part))])
    assert len(asked) == 6


def test_a_saved_predictor_serves_its_scope(each, tmp_path):
    paths = each.save_predictors(tmp_path / "served")
    assert paths["school"] == tmp_path / "served" / "school.ppscope"
    np.testing.assert_array_equal(load(paths["school"]).predict_proba(TEXT), each["school"].predict_proba(TEXT))


def test_any_scopes_name_gives_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["north", "a/b", "a_b", "../up", "..", "Up", "up", "北" * 300, "x / 2025-01"]
    paths = predictor_paths(tmp_path, names)
    assert len({str(path).casefold() for path in paths.values()}) == len(names)
    for path in paths.values():
        path.touch()
    assert len(list(tmp_path.glob("[!.]*.ppscope"))) == len(names)


def test_the_display_and_the_report_keep_users_text_as_text(tmp_path):
    found = trained().adapt_each(TEXT, SCOPE.replace("school", "<b>school</b>"))
    assert "&lt;b&gt;school" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert "clinic" in repr(found) and "expected_error" in repr(found)
    found.report(tmp_path / "r.html")
    health = found.health()
    with open_report(tmp_path / "r.html") as page:
        error = np.average(health["expected_error"], weights=health["rows"])
        assert page.locator("h2").first.inner_text() == f"Expect about {error:.0%} of the rows to be wrong"
        assert "<b>school</b>" in page.locator(".overview").inner_text()


def test_hard_answers_need_no_fit_and_no_scope_needs_every_class():
    answers = ROWS["label"].mask(SCOPE == "school", "billing").mask(np.arange(len(ROWS)) % 5 == 0)
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        table = ScopeClassifier().adapt_each(TEXT, SCOPE, base_labels=answers).to_frame()
    assert (table["status"] == "no answer").equals(answers.isna().rename("status"))
    assert table["doubted"].tolist() == (answers.notna() & (answers != table["prediction"])).tolist()


def test_the_frame_names_the_scopes_that_have_no_guarantee_or_pass_no_row(each):
    labels = ROWS["label"][SCOPE == "school"][:3]
    with pytest.warns(ScopeWarning) as caught:
        table = each.to_frame(0.05, random_labels=labels)
    said = {str(warning.message).partition(": ")[0]: str(warning.message) for warning in caught}
    assert "scope 'school'" in said and table["review"][SCOPE == "school"].all()  # Three labels vouch for nothing.
    [unsure] = [names for names, text in said.items() if "nothing is guaranteed" in text]
    assert "clinic" in unsure and "airline" in unsure and "school" not in unsure


def test_the_frame_keeps_an_index_of_several_levels_and_long_ids_beside_a_blank():
    X, scopes = ROWS.set_index("date", append=True)["text"][:21], [10**17 + 1] * 20 + [None]
    with pytest.warns(ScopeWarning, match="no scope"):
        table = trained().adapt_each(X, scopes).to_frame()
    assert table.index.equals(X.index) and list(table["id"]) == list(X.index) and list(table["scope"]) == scopes
