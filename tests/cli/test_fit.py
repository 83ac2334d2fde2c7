import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from pp_scope import ScopeClassifier, load
from tests.support.cli import PROBA, WRITTEN, read_csv, refusal, run

pytestmark = pytest.mark.filterwarnings("ignore::pp_scope.ScopeWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_rows_without_a_label_are_counted_and_the_settings_are_saved(demo):
    train = read_csv(demo / "train.csv")
    train.loc[[3, 4], "label"] = ""
    result = run("fit", "-", "-o", "model", "--strength", "0.5", "--json", stdin=train.to_csv(sep=";"))
    assert "2 row(s) have no label, and are left out (first: row 5)" in result.stderr
    told = json.loads(result.stdout)
    assert (told["rows"], told["unlabelled_rows"], sum(told["classes"].values())) == (298, 2, 298)
    assert load("model").strength == 0.5


def test_a_validation_file_tunes_the_papers_preset_as_in_python(demo):
    train, new = read_csv(demo / "train.csv"), read_csv(demo / "new.csv")
    held_out = new[new["scope"] == "school"]
    held_out.to_csv("validation.csv", index=False)
    run("fit", demo / "train.csv", "--preset", "unseen", "--validation", "validation.csv", "-o", "model")
    validation = held_out["text"], held_out["label"]
    expected = ScopeClassifier("unseen").fit(train["text"], train["label"], validation=validation)
    np.testing.assert_allclose(*(m.predict_proba(held_out["text"]) for m in (load("model"), expected)))


def test_table_columns_reach_the_estimator_by_kind(demo):
    frames = []
    for name in ("train", "new"):
        frame = read_csv(demo / f"{name}.csv").rename(columns={"text": "Body", "label": "queue"})[:150]
        frame["desk"] = [f"0{len(text) % 3}" for text in frame["Body"]]
        frame["size"] = (frame["Body"].str.len() / 8).mask(frame.index % 10 == 0)
        frame.to_csv(f"{name}.csv", sep=";", decimal=",", index=False)
        frames.append(frame)
    run("fit", "train.csv", "--label", "queue", "--scope", "scope", "--all-columns", "-o", "model")
    assert load("model").input_columns_ == {"text": ["Body"], "categorical": ["desk"], "numeric": ["size"]}
    frames[1].rename(columns={"Body": "message"}).to_excel("new.xlsx", index=False)
    run("predict", "model", "new.xlsx", "--text", "message", "-o", "out.csv")
    train, new = (frame[["Body", "desk", "size"]] for frame in frames)
    expected = ScopeClassifier().fit(train, frames[0]["queue"], frames[0]["scope"]).predict_proba(new)
    np.testing.assert_allclose(read_csv("out.csv")[PROBA], expected, atol=WRITTEN)


def test_a_wide_svmlight_file_stays_sparse_and_may_bring_new_columns():
    """Dense, each file would take 3.2 GB."""
    labels = np.arange(2000) % 2 * 2 - 1
    for name, first in (("train", 100_000), ("new", 150_000)):
        cues = np.where(np.arange(2000) % 5 > 0, labels + 1, 1)
        columns = np.column_stack([cues, first + labels, 198_000 + np.arange(2000)])
        matrix = sparse.csr_matrix((np.ones(6000), columns.ravel(), np.arange(0, 6001, 3)))
        dump_svmlight_file(matrix, labels, f"{name}.svm")
    run("fit", "train.svm", "-o", "model", "--width", 200_000)
    run("predict", "model", "new.svm", "-o", "out.csv")
    written = read_csv("out.csv")
    assert list(written)[-2:] == ["p_-1", "p_1"]
    assert (written["prediction"].astype(int) == labels)[cues != 1].all()
    assert "needs a width of 200,000, but the width is 9" in refusal("fit", "train.svm", "-o", "m", "--width", 9)


def test_a_folder_of_files_trains_and_is_predicted(demo, tmp_path):
    for row in read_csv(demo / "train.csv")[:60].itertuples():
        path = tmp_path / "pages" / row.label / row.scope / f"{row.id}.html"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"<html><p>{row.text}")
    run("fit", "pages", "--preset", "flat", "-o", "model")
    run("predict", "model", "pages", "--scope", "folder2", "-o", "out.csv")
    written = read_csv("out.csv")
    assert set(written["scope"]) == {"bookshop", "gym", "hotel"}
    assert (written["id"].str.split("/").str[0] == written["prediction"]).mean() > 0.8  # its own training rows


def test_several_files_are_one_training_set_and_a_later_one_may_hold_one_class(demo):
    train, later = read_csv(demo / "train.csv"), read_csv(demo / "new.csv").query("label == 'billing'")[:20]
    later = later.assign(scope="later.tsv", size=2.0)
    train.assign(size=1).to_csv("train.csv", index=False)
    later[["label", "size", "text"]].to_csv("later.tsv", sep="\t", index=False)
    later[:0].to_csv("none.csv", index=False)
    flags = "--scope", "scope", "--weight", "size", "--class-weight", "balanced"
    result = run("fit", "train.csv", "none.csv", "later.tsv", *flags, "-o", "model")
    assert "later.tsv has no column 'scope'" in result.stderr and "320 rows" in result.stderr
    both = pd.concat([train.assign(size=1.0), later], ignore_index=True)
    expected = ScopeClassifier(class_weight="balanced").fit(
        both["text"], both["label"], both["scope"], None, both["size"]
    )
    np.testing.assert_allclose(*(model.predict_flat_proba(both["text"]) for model in (load("model"), expected)))
    assert load("model").metadata_ == {}


def test_what_was_found_on_held_out_dates_is_printed(demo):
    result = run("fit", demo / "train.csv", "--time", "date", "-o", "model", "--json")
    train = read_csv(demo / "train.csv")
    found = ScopeClassifier().fit(train["text"], train["label"], times=train["date"]).validation_
    assert json.loads(result.stdout)["validation"] == found
    assert result.stderr.splitlines()[1:] == (found["summary"] if found else [])


GOOD = "id,text,label,size\n" + "".join(f"r{i},word{i % 3} more,{'ab'[i % 2]},{i}\n" for i in range(30))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "train.csv: no such file"),
        (GOOD, ["--label", "lable"], "no column 'lable'; did you mean 'label'?"),
        (GOOD.replace("text", "body"), [], "no column 'text'"),
        (GOOD.replace(",b,", ",a,"), [], "only one class, 'a'"),
        (GOOD, ["--label", "id"], "look like ids"),
        (GOOD, ["--text", "label"], "'label' is the label"),
        (GOOD, ["--scope", "label"], "'label' is the label"),
        ("size,label\n1,a\ninf,b\n", [], "column 'size' of X contains infinity"),
        ("text,label\n,a\n,b\n", [], "every labelled row is empty"),
        (GOOD, ["--class-weight", "a:2"], "--class-weight: 'a:2' is not CLASS=NUMBER"),
        (GOOD, ["--class-weight", "a=-2"], "none negative"),
        (GOOD.replace(",7\n", ",-7\n"), ["--weight", "size"], "row 9, column 'size': '-7' is negative"),
        (GOOD, ["--strength", "nan"], "zero or more"),
        (GOOD, ["--validation", "other.csv"], "--validation is for the paper's presets"),
        (GOOD, ["-o", "train.csv"], "is an input of this command"),
        (GOOD, ["-o", "nowhere/model"], "does not exist"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_is_refused_in_one_line_and_nothing_is_written(tmp_path, content, flags, message):
    if content:
        (tmp_path / "train.csv").write_text(content)
    assert message in refusal("fit", "train.csv", "-o", "model", *flags)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content] * bool(content)
