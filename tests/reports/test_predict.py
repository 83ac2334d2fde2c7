import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from pp_scope import InputError, ScopeClassifier, Stream
from pp_scope.batch.output import Details, Record
from pp_scope.features.schema import Schema
from pp_scope.features.tokens import tokenise
from pp_scope.reports.digest import excerpt
from pp_scope.reports.predict import class_shares, write_report
from pp_scope.scope.rows import Rows, plain_inputs
from tests.support.browser import open_report
from tests.support.cli import read_csv, run
from tests.support.tickets import tickets, trained

SCRIPT = "<script>alert(1)</script>"
LIMIT = 5_000_000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained().save("model")
    return tmp_path


def test_the_page_shows_what_the_scope_learned(tmp_path):
    rows = tickets("airline")
    scope = trained().adapt(rows["text"])
    scope.report(tmp_path / "r.html", rows["text"])
    features, words = scope.features().set_index("feature"), rows["text"].map(tokenise)
    with open_report(tmp_path / "r.html") as page:
        assert f"{scope.new_share:.0%}" in page.locator(".scope .stats").first.inner_text()
        assert f"billing {scope.class_mix['billing']:.0%}" in page.locator(".mix").first.inner_text()
        for table, label in zip(page.locator(".words").all(), scope.classes, strict=True):
            lines = [line.locator("th, td").all_inner_texts() for line in table.locator("tbody tr").all()]
            assert len(lines) == 10 and sum(line[3] == "new" for line in lines) >= 5
            for name, weight, count, _, example in lines:
                assert features["favours"][name] == label and weight == f"{features['weight'][name]:+.2f}"
                assert int(count) == sum(name in row for row in words) and name in tokenise(example)

        changed = np.flatnonzero(scope.labels != scope.flat_labels)
        assert page.locator(".changed li").count() == min(10, len(changed)) > 0
        for item in page.locator(".changed li").all():
            row = int(item.locator(".id").inner_text().removeprefix("id "))
            helped = scope.explain(row).query("source == 'local' and contribution > 0")["feature"]
            assert row in changed and item.locator(".text").inner_text() == rows["text"][row]
            assert {word.lower() for word in item.locator("mark").all_inner_texts()} <= set(helped)
        assert page.locator(".changed mark").count() > 0
        least = [f"id {row}" for row in np.argsort(scope.proba.max(axis=1), kind="stable")[:10]]
        assert page.locator(".uncertain .id").all_inner_texts() == least
    with pytest.raises(InputError, match="200 rows, but X has 5"):
        scope.report(tmp_path / "r.html", rows["text"][:5])


def test_the_first_screen_is_for_a_manager(tmp_path):
    rows = tickets("airline")
    texts = (
        rows["text"].where(rows["label"] != "billing", rows["text"] + " 4711").where(rows.index % 2 == 0, rows["text"])
    )
    scope = trained().adapt(texts)
    scope.report(tmp_path / "r.html", texts)
    assert "4711" in scope.features()["feature"][:10].tolist()
    low, high = scope.health()["class_mix_intervals"]["billing"]
    half = np.ceil(100 * scope.review_curve().query("automated >= 0.5")["max_error"].min())
    with open_report(tmp_path / "r.html") as page:
        assert not re.search("ρ|sweep|EP", page.inner_text("main"))
        assert "4711" not in page.locator(".words tbody th").all_inner_texts()
        line = page.locator("#classes tr", has_text="billing").inner_text()
        assert (f"{100 * low:.0f} to {high:.0%}" in line) == (high - low <= 0.5)
        assert f"Allowing {half:.0f}% of errors would automate half" in page.inner_text("#automation")
        box = page.locator("#automation").bounding_box()
        assert box["y"] + box["height"] < 900


def test_markup_in_texts_ids_scopes_and_classes_stays_text(folder):
    rows, hostile = tickets("airline"), '"><img src=x onerror=alert(1)>'
    proba = pd.DataFrame(trained().predict_flat_proba(rows["text"]), columns=["p_<b>", f"p_{hostile}"])
    rows = rows.assign(text=f"{SCRIPT} " + rows["text"] + " " + "w" * 200, id=SCRIPT + rows["id"], scope=SCRIPT)
    rows.loc[0, "date"] = ""
    rows.join(proba).to_csv("new.csv", index=False)
    flags = ["--base-proba", "p_", "--scope", "scope", "--time", "date", "--every", "1q", "--json"]
    result = run("predict", "new.csv", "-o", "out.csv", "--report", "r.html", *flags)
    assert "My colleague" not in result.stdout
    with open_report("r.html") as page:
        assert page.locator(".uncertain .text").first.inner_text().startswith(SCRIPT)
        assert page.locator(".overview a").nth(1).inner_text() == f"{SCRIPT} / 2025-04..2025-06"
        assert page.locator(".heat tbody tr").count() == 20 and page.locator("img").count() == 1
        assert "These rows have flat predictions. Status: flat" in page.inner_text("main")


def test_a_word_rises_and_fades_in_its_season(tmp_path):
    rows = tickets("airline")
    in_season = (rows["date"].str[:7] == "2025-04") & (rows["label"] == "billing")
    texts = rows["text"].where(~in_season, rows["text"] + " Easter")
    Stream(trained(), "1mo").predict(texts, rows["date"], report=tmp_path / "r.html")
    with open_report(tmp_path / "r.html") as page:
        line = page.locator(".heat tbody tr", has_text="easter")
        shades = [cell.get_attribute("style")[-2:] for cell in line.locator("td").all()]
        assert [shade != "00" for shade in shades] == [False, False, False, True, False, False]
        assert line.get_attribute("title") == "for billing"
        page.locator(".overview a", has_text="2025-04").click()
        assert page.locator("details.scope[open] > summary").inner_text().startswith("2025-04")


def test_100_000_rows_fit_in_5_mb(folder):
    rng, rows = np.random.default_rng(0), tickets()
    words = " ".join(rows["text"]).split()
    texts = [" ".join(words[start : start + 8]) for start in rng.integers(len(words), size=100_000)]
    pd.DataFrame({"text": texts}).to_csv("new.csv", index=False)
    run("predict", "model", "new.csv", "-o", "out.csv", "--report", "r.html")
    assert len(read_csv("out.csv")) == 100_000 and (folder / "r.html").stat().st_size < LIMIT
    with open_report("r.html") as page:
        assert "100,000 rows" in page.inner_text("header")


def test_thousands_of_windows_of_long_texts_fit_too_and_failures_come_first(tmp_path):
    rows = tickets("airline")
    texts = list(rows["text"] + " <&語>" * 500)
    given = Rows(texts, np.arange(200), rows["id"].to_numpy(), rows["scope"].to_numpy())
    details = Details(report=True)(
        trained().adapt(rows["text"]), replace(given, times=rows["date"].to_numpy("datetime64[us]"))
    )
    health = {"expected_error": 0.1, "error_interval": [0, 1], "alerts": ["It is odd."]}
    records = [Record(f"customer {i % 50} / {i}", 200, "ok", details=details, health=health) for i in range(2000)]
    records.append(Record("broken", 1, "failed: out of memory", health=health))
    write_report(tmp_path / "r.html", records)
    assert (tmp_path / "r.html").stat().st_size < LIMIT
    assert re.search("Status: failed: out of memory", (tmp_path / "r.html").read_text(encoding="utf-8"))


@pytest.mark.parametrize("named", [True, False], ids=["frame", "matrix"])
def test_measurements_are_a_table_of_the_columns_that_mattered(tmp_path, named):
    """Of twenty columns, only the last two tell the classes apart, and they alone move from scope to scope."""
    random, y, scopes = np.random.default_rng(0), np.arange(500) % 2, np.arange(500) // 100
    X = random.normal(size=(500, 20))
    X[:, 18:] += (5 * y + np.array([0, 1.5, -1.5, 0.5, 3.5])[scopes])[:, None]
    names = [f"sensor {number}" if named else f"column {number}" for number in range(20)]
    rows = pd.DataFrame(X, columns=names) if named else X
    scope = ScopeClassifier().fit(rows[:400], np.array(["rest", "fist"])[y[:400]], scopes[:400]).adapt(rows[400:])
    scope.report(tmp_path / "r.html", rows[400:])
    with open_report(tmp_path / "r.html") as page:
        headings = page.locator("table.changed thead th").all_inner_texts()[2:]
        assert len(headings) == 6 and set(headings[:2]) == set(names[18:])
        for line in page.locator("table.changed tbody").all():
            row, _, *cells, _, reason = line.locator("td").all_inner_texts()
            expected = X[400 + int(row), list(map(names.index, headings))]
            np.testing.assert_allclose(list(map(float, cells)), expected, rtol=1e-3)  # four digits are shown
            assert re.fullmatch(r"Allowing for this scope's higher \w+ 1[89] and higher \w+ 1[89], .*rest.*\.", reason)
        assert scope.account in page.inner_text("#adapting")
        assert "commonest answer was wrong on 50%" in page.inner_text("#baseline")
        assert not re.search(r"New words|class centres|\(intercept", page.inner_text("main"))


def test_an_interval_that_says_nothing_gives_way_to_the_labels_that_would_narrow_it(tmp_path):
    def opening(interval):
        health = {"expected_error": 0.3, "error_interval": interval, "alerts": []}
        write_report(tmp_path / "r.html", [Record("north", 500, "ok", health=health)])
        return (tmp_path / "r.html").read_text(encoding="utf-8")

    assert "25 to 35%" in opening((0.25, 0.35)) and "random rows" not in opening((0.25, 0.35))
    page = opening((0.1, 1.0))
    assert "10 to 100%" not in page and "not known yet" in page
    labels = int(re.search(r"Labels for (\d+) random rows would measure the error .* within 10 points", page)[1])
    for wrong in range(labels + 1):
        assert np.abs(np.subtract(binomtest(wrong, labels).proportion_ci(0.9), wrong / labels)).max() <= 0.1


def test_the_shares_of_all_scopes_hold_the_truth_though_their_sizes_differ():
    random, sizes, true = np.random.default_rng(0), np.array([5000, 60, 60, 60]), np.array([0.1, 0.9, 0.8, 0.9])

    def holds():
        scopes = []
        for rows, hits in zip(sizes, random.binomial(30, true), strict=True):
            health = {"class_mix_intervals": {"a": binomtest(hits, 30).proportion_ci(0.9)}}
            scopes.append({"rows": rows, "health": health, "report": {"classes": ["a"], "mix": [0.5]}})
        [(*_, low, high)] = class_shares(scopes, sizes.sum())
        return low <= np.average(true, weights=sizes) <= high < 0.6

    assert np.mean([holds() for _ in range(100)]) >= 0.9 - 2 * 0.03  # two standard errors


def pieces(text, words, width=280):
    return excerpt(pd.Series({"text": text}), ["text"], words, width)["text"]


@pytest.mark.parametrize(
    ("text", "words", "marked"),
    [
        ("Fare, FARE and welfare", ["fare"], ["Fare", "FARE"]),
        ("Straße, cafe\u0301 🎉", ["strasse", "caf\u00e9", "🎉"], ["Straße", "cafe\u0301", "🎉"]),
        ("请退款给我", ["退款"], ["退款"]),
        ("बिल गलत है", ["गलत"], ["गलत"]),
        ("early " + "filler " * 2000 + "late", ["late", "early"], ["late"]),
    ],
    ids=range(5),
)
def test_words_are_marked_as_written(text, words, marked):
    found = pieces(text, words)
    assert [piece for piece, mark in found if mark] == marked
    assert sum(len(piece) for piece, _ in found) < 350


@given(st.text("aB 退款<é\u0301", min_size=1, max_size=60).filter(str.strip))
def test_marking_a_short_text_loses_and_repeats_nothing(text):
    assert "".join(piece for piece, _ in pieces(text, tokenise(text))) == " ".join(text.split())


def test_a_table_marks_each_feature_in_its_own_column():
    frame = pd.DataFrame({"subject": ["taxi home"], "note": ["taxi"], "merchant": ["Acme"], "amount": [7.0]})
    assert excerpt(frame.iloc[0], ["subject", "note"], ["note:taxi", "merchant=Acme"], 280) == {
        "subject": [("taxi home", False)],
        "note": [("taxi", True)],
        "merchant": [("Acme", True)],
        "amount": [("7", False)],
    }


def test_plain_inputs_reads_numbers_as_the_model_does():
    schema, notes = Schema.learn(pd.DataFrame({"volts": [f"{number * 7 % 31}.5 mV" for number in range(30)]})), []
    found = plain_inputs(pd.DataFrame({"volts": ["19 mV", "ERR", "0.02 V"]}), schema, notes.append)
    assert found["volts"][0] == 19 and np.isnan(found["volts"][1]) and found["volts"][2] != 0.02
    assert "ERR" in notes[0]
