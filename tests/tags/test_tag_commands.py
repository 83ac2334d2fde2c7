"""Tags through files, many scopes, `score` and `compare`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score, precision_score, recall_score

import pp_scope
from pp_scope import ScopeWarning, Stream, TagClassifier
from pp_scope.evaluation import compare, score
from pp_scope.reports.digest import digest
from tests.support.cli import WRITTEN, read_csv, refusal, run
from tests.support.tagged import TAGS, indicator, model, tickets, training

NEW = pd.concat([tickets("new"), tickets("other")], ignore_index=True)
TRUTH, PROBA = indicator(NEW["tags"]), [f"p_{tag}" for tag in TAGS]


@pytest.fixture(scope="module")
def each():
    return model().adapt_each(NEW["text"], NEW["scope"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    model().save(folder / "model.ppscope")
    NEW.assign(tags=NEW["tags"].map(json.dumps)).to_csv(folder / "new.csv", index=False)
    return folder


def predict(folder, *flags):
    return run("predict", folder / "model.ppscope", folder / "new.csv", "--scope", "scope", *flags)


def write(form, rows, path):
    """The file of this form, and the flags that name its tags."""
    tags, rest = rows["tags"], rows.drop(columns="tags")
    if form == "jsonl":
        rows.to_json(path := path / "train.jsonl", orient="records", lines=True)
    elif form == "parquet":
        rows.to_parquet(path := path / "train.parquet")
    else:
        columns = {
            "joined": tags.map(lambda row: "; ".join(reversed(row)) or "[]"),
            "jira": pd.DataFrame([dict(enumerate(row or ["[]"])) for row in tags]).rename(columns=lambda _: "tags"),
            "indicator": pd.DataFrame(indicator(tags).astype(int), columns=TAGS),
        }[form]
        pd.concat([rest, columns], axis=1).to_csv(path := path / "train.csv", index=False)
    return path, "--tags", ",".join(TAGS) if form == "indicator" else "tags"


@pytest.mark.parametrize("form", ["jsonl", "parquet", "joined", "jira", "indicator"])
def test_each_form_of_file_gives_pythons_model(form, tmp_path):
    told = run("fit", *write(form, training(), tmp_path), "--scope", "scope", "-o", tmp_path / "model.ppscope")
    assert "360 rows of 4 tags" in told.stderr
    fitted = pp_scope.load(tmp_path / "model.ppscope")
    assert fitted.classes_.tolist() == TAGS
    np.testing.assert_allclose(fitted.predict_flat_proba(NEW["text"]), model().predict_flat_proba(NEW["text"]))


def test_lists_without_the_flag_are_refused(tmp_path):
    path = write("jsonl", training(), tmp_path)[0]
    assert "--tags" in refusal("fit", path, "--label", "tags", "-o", tmp_path / "model.ppscope")


def test_each_format_of_output_has_pythons_lists(folder, each):
    predict(folder, "-o", folder / "out.csv", "--report", folder / "out.html", "--reasons", "--max-error", 0.2)
    written = read_csv(folder / "out.csv")
    assert written.columns[:5].tolist() == ["id", "scope", "prediction", "flat_prediction", "status"]
    assert written["prediction"].map(json.loads).tolist() == each.labels == each.to_frame()["prediction"].tolist()
    np.testing.assert_allclose(written[PROBA], each.proba, atol=WRITTEN)
    assert each.labels[120:] == each["other"].labels
    assert "Learned features" in (folder / "out.html").read_text(encoding="utf-8")
    for name, read in (("out.jsonl", lambda path: pd.read_json(path, lines=True)), ("out.parquet", pd.read_parquet)):
        predict(folder, "-o", folder / name)
        assert read(folder / name)["prediction"].map(list).tolist() == each.labels


def test_the_report_shows_a_changed_row_by_the_tag_that_changed():
    texts = NEW["text"][:120].tolist()
    scope = model().adapt(texts, known_labels={row: {"outage": True} for row in range(30)})
    changed = digest(scope, pd.DataFrame({"text": texts}), range(120), scope.review_curve())["changed"]["rows"]
    assert changed
    for line in changed:
        row, (tag, after), (same, before) = int(line["id"]), line["label"], line["flat"]
        assert (same, after, before) == (tag, scope.proba[row, tag], scope.flat_proba[row, tag])
        assert (after >= scope.thresholds[tag]) != (before >= scope.thresholds[tag])


def test_suggested_and_drawn_rows_come_back_with_tags(folder):
    asked, drawn = folder / "asked.csv", folder / "drawn.csv"
    predict(folder, "-o", folder / "first.csv", "--suggest", asked, "--draw", drawn)
    truth = dict(zip(NEW["id"], NEW["tags"], strict=True))
    for sheet in (asked, drawn):
        rows = read_csv(sheet)
        rows.assign(label=["; ".join(truth[id_]) or "[]" for id_ in rows["id"]]).to_csv(sheet, index=False)
    told = predict(folder, "-o", folder / "second.csv", "--known-from", asked, "--random-from", drawn, "--json")
    second = read_csv(folder / "second.csv").set_index("id")
    known = second[second["known"] == "true"]
    assert sorted(known.index) == sorted(read_csv(asked)["id"])
    assert known["prediction"].map(json.loads).tolist() == [truth[id_] for id_ in known.index]
    judged = second.loc[read_csv(drawn)["id"]].query("scope == 'new' and known == 'false'")
    wrong = [json.loads(cell) != truth[id_] for id_, cell in judged["prediction"].items()]
    unknown = (second.query("scope == 'new'")["known"] == "false").mean()
    assert json.loads(told.stdout)["scopes"][0]["health"]["expected_error"] == pytest.approx(unknown * np.mean(wrong))


def test_rows_with_no_scope_are_flat_and_keep_their_known_tags():
    with pytest.warns(ScopeWarning, match="no scope"):
        found = model().adapt_each(NEW["text"][:3], [None] * 3, known_labels={0: ["outage"], 1: {"login": True}})
    flat = model().predict_flat_proba(NEW["text"][:3])
    np.testing.assert_allclose(found.proba, [[0, 0, 1, 0], [flat[1, 0], 1, *flat[1, 2:]], flat[2]])
    assert found.to_frame(confidence=True)[["prediction", "known", "confidence"]].iloc[0].tolist() == [
        ["outage"],
        True,
        1,
    ]


def test_known_tags_may_come_scope_by_scope():
    found = model().adapt_each(NEW["text"].tolist(), NEW["scope"], {"other": {1: ["outage"]}})
    assert found.to_frame().query("known")["prediction"].to_dict() == {121: ["outage"]}


def test_a_stream_remembers_known_tags():
    stream, rows = Stream(model(), every="1d"), NEW[:120]
    stream.predict(rows["text"][:60], ["2024-01-01"] * 60, known_labels={0: ["outage"]})
    [window] = stream.adapt(rows["text"][60:].tolist(), ["2024-01-02"] * 60)
    assert [window.scope.labels[row] for row in np.flatnonzero(window.scope.known)] == [["outage"]]


def test_score_gives_scikit_learns_figures(folder, each):
    chosen = indicator(each.labels)
    predict(folder, "-o", folder / "scored.csv", "--flat-proba")
    told = run("score", folder / "scored.csv", folder / "new.csv", "--tags", "tags", "--json", "-o", folder / "s.html")
    assert "Average precision" in (folder / "s.html").read_text(encoding="utf-8")
    frame, forms = (
        each.to_frame(flat_proba=True),
        (NEW["tags"], list(NEW["tags"]), TRUTH, pd.DataFrame(TRUTH, columns=TAGS)),
    )
    summaries = [score(frame, labels).summary for labels in forms]
    for summary in (json.loads(told.stdout), score(frame, NEW[["tags"]], label="tags").summary, *summaries):
        table = pd.DataFrame(summary["by_class"])
        assert summary["error"] == (chosen != TRUTH).any(axis=1).mean()
        assert summary["micro_f1"] == pytest.approx(f1_score(TRUTH, chosen, average="micro"))
        assert summary["macro_f1"] == pytest.approx(f1_score(TRUTH, chosen, average="macro"))
        np.testing.assert_allclose(table["precision"], precision_score(TRUTH, chosen, average=None))
        np.testing.assert_allclose(table["recall"], recall_score(TRUTH, chosen, average=None))
        for column, proba in (("average_precision", each.proba), ("flat_average_precision", each.flat_proba)):
            np.testing.assert_allclose(table[column], average_precision_score(TRUTH, proba, average=None))


def test_compare_reports_each_tag(tmp_path):
    rows = training()
    found = compare(rows["text"], rows["tags"], rows["scope"], estimator=TagClassifier())
    expected = average_precision_score(indicator(rows["tags"]), found.proba["auto"], average=None)
    np.testing.assert_allclose(found.by_class()["average_precision"], expected)
    told = run("compare", *write("joined", rows, tmp_path), "--scope", "scope", "-o", tmp_path / "c.html").stdout
    assert f"{found.overall().loc['auto', 'micro_f1']:.3f}" in told
    assert f"{expected[2]:.1%}" in told.splitlines()[-2]
    assert "Each tag" in (tmp_path / "c.html").read_text(encoding="utf-8")


def test_the_audit_command_checks_the_written_tags(folder):
    told = run(
        "audit",
        folder / "model.ppscope",
        folder / "new.csv",
        "--scope",
        "scope",
        "--only",
        "new",
        "--method",
        "gibbs",
        "--json",
    )
    assert {(each["scope"], each["verdict"]) for each in json.loads(told.stdout)["scopes"]} == {
        (f"new, tag {tag}", "agree") for tag in TAGS
    }
