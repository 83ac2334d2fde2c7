import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pp_scope import InputError, Stream
from pp_scope.batch import Record, Rows
from pp_scope.batch.details import Details
from pp_scope.features.schema import Schema
from pp_scope.features.tokens import tokenise
from pp_scope.reports.predict import write_report
from pp_scope.scope.excerpts import excerpt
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
        assert page.locator(".changed li").count() == min(15, len(changed)) > 0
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
        assert f"{100 * low:.0f} to {high:.0%}" in page.locator("#classes tr", has_text="billing").inner_text()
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
        assert page.locator(".heat tbody tr").count() == 20 and page.locator("img").count() == 2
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
    given = Rows(np.arange(200), rows["id"].to_numpy(), rows["scope"].to_numpy(), texts)
    details = Details(report=True)(
        trained().adapt(rows["text"]), replace(given, times=rows["date"].to_numpy("datetime64[us]"))
    )
    health = {"expected_error": 0.1, "error_interval": [0, 1], "alerts": ["It is odd."]}
    records = [Record(f"customer {i % 50} / {i}", 200, "ok", details=details, health=health) for i in range(2000)]
    records.append(Record("broken", 1, "failed: out of memory", health=health))
    write_report(tmp_path / "r.html", [record.as_dict() for record in records])
    assert (tmp_path / "r.html").stat().st_size < LIMIT
    assert re.search("Status: failed: out of memory", (tmp_path / "r.html").read_text(encoding="utf-8"))


def pieces(text, words, width=280):
    [field] = excerpt(pd.DataFrame({"text": [text]}), Schema(("text",)), 0, words, width)
    return field["pieces"]


@pytest.mark.parametrize(
    ("text", "words", "marked"),
    [
        ("Fare, FARE and welfare", ["fare"], ["Fare", "FARE"]),
        ("Straße, cafe\u0301 🎉", ["strasse", "caf\u00e9", "🎉"], ["Straße", "cafe\u0301", "🎉"]),
        ("请退款给我", ["退款"], ["退款"]),
        ("बिल गलत है", ["गलत"], ["गलत"]),
        ("early " + "filler " * 2000 + "late", ["late", "early"], ["early", "late"]),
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
    schema = Schema(("subject", "note"), ("merchant",), ("amount",))
    fields = excerpt(frame, schema, 0, ["note:taxi", "merchant=Acme"], 280)
    assert {field["name"]: field["pieces"] for field in fields} == {
        "subject": [("taxi home", False)],
        "note": [("taxi", True)],
        "merchant": [("Acme", True)],
        "amount": [("7", False)],
    }
