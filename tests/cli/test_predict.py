import json

import numpy as np
import pandas as pd
import pytest

from pp_scope import ScopeClassifier, load
from tests.support.cli import PROBA, WRITTEN, read_csv, refusal, run

pytestmark = pytest.mark.filterwarnings("ignore::pp_scope.ScopeWarning")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(demo):
    return demo / "model.ppscope"


@pytest.fixture
def school(demo):
    rows = read_csv(demo / "new.csv")
    return rows[rows["scope"] == "school"].reset_index(drop=True)


def predict(model, frame, *flags, status=0):
    frame.to_csv("new.csv", index=False)
    result = run("predict", *filter(None, [model]), "new.csv", "-o", "out.csv", *flags, status=status)
    return read_csv("out.csv"), result


def test_the_file_holds_the_estimators_answer(demo, model):
    new, written = read_csv(demo / "new.csv"), read_csv(demo / "predictions.csv")
    assert list(written) == ["id", "scope", "prediction", "flat_prediction", "status", *PROBA]
    assert written[["id", "scope"]].equals(new[["id", "scope"]])
    loaded = load(model)
    proba, flat = loaded.predict_proba(new["text"], new["scope"]), loaded.predict_flat_proba(new["text"])
    np.testing.assert_allclose(written[PROBA], proba, atol=WRITTEN)
    assert written["prediction"].tolist() == loaded.classes_[proba.argmax(axis=1)].tolist()
    assert written["flat_prediction"].tolist() == loaded.classes_[flat.argmax(axis=1)].tolist()


def test_the_label_column_is_never_read(model, school):
    shuffled = school.assign(label=np.random.default_rng(0).permutation(school["label"]))
    first, *others = (predict(model, frame)[0] for frame in (school, shuffled, school.drop(columns="label")))
    assert all(first.equals(other) for other in others)


def test_empty_cells_line_breaks_and_odd_ids_keep_their_rows(model):
    ids = ["007", "NA", "", "007", "=1+1", "a,b"]
    frame = pd.DataFrame({"id": ids, "text": ["refund\nplease", "", "bug", 'a "b"', "\r\n", "unheard"]})
    written, _ = predict(model, frame)
    assert written["id"].tolist() == ["007", "NA", "", "007", "'=1+1", "a,b"]
    np.testing.assert_allclose(written[PROBA].sum(axis=1), 1, atol=WRITTEN)
    run("predict", model, "new.csv", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["id"].tolist() == ids


def test_a_file_with_no_text_at_all_is_warned_of(model):
    result = run("predict", model, "-", "-o", "-", stdin="id,text\n1,\n2, \n")
    assert "the text of every row is empty" in result.stderr and len(result.stdout.splitlines()) == 3


def test_a_pipe_in_and_out_numbers_the_rows(model):
    result = run("predict", model, "-", "-o", "-", stdin='{"text": "refund"}\n{"text": "crashing"}\n')
    rows = [line.split(",")[:3] for line in result.stdout.splitlines()]
    assert rows == [["id", "scope", "prediction"], ["1", "all", "billing"], ["2", "all", "technical"]]


def test_pooling_is_warned_of_and_blank_scopes_are_flat(model, school):
    assert "pooled into one scope" in predict(model, school.drop(columns="scope"))[1].stderr
    school.loc[:4, "scope"] = " "
    assert "pass --scope scope" in predict(model, school)[1].stderr
    written, result = predict(model, school, "--scope", "scope")
    assert "5 row(s) have no scope" in result.stderr and "pooled" not in result.stderr
    assert set(written["status"][:5]) == {"flat: the row has no scope"}
    flat = load(model).predict_flat_proba(school["text"][:5])
    np.testing.assert_allclose(written[PROBA][:5], flat, atol=WRITTEN)


def test_known_labels_and_class_mix_reach_the_model(model, school):
    school["checked"] = school["label"].where(school.index < 20, "")
    school.loc[30, "checked"] = "biling"
    written, result = predict(model, school, "--known", "checked", "--class-mix", "billing=60%")
    assert "row 32, column 'checked': 'biling'" in result.stderr and "did you mean 'billing'" in result.stderr
    known, mix = dict(school["label"][:20]), {"billing": 0.6, "technical": 0.4}
    expected = load(model).adapt(school["text"], known_labels=known, class_mix=mix)
    np.testing.assert_allclose(written[PROBA], expected.proba, atol=WRITTEN)
    assert written["prediction"][:20].equals(school["label"][:20])


def test_base_probabilities_need_no_model_and_zero_strength_returns_them(model, school):
    school[PROBA] = load(model).predict_flat_proba(school["text"])
    written, _ = predict(None, school, "--base-proba", "p_")
    base = school[PROBA].set_axis(["billing", "technical"], axis=1)
    expected = ScopeClassifier().adapt(school["text"], base_proba=base)
    np.testing.assert_allclose(written[PROBA], expected.proba, atol=WRITTEN)
    school["score"] = np.linspace(0, 1, len(school))
    written, _ = predict(model, school, "--base-proba", "technical=score", "--strength", 0)
    np.testing.assert_allclose(written["p_technical"], school["score"], atol=WRITTEN)


def test_a_model_fitted_in_python_keeps_its_columns_and_its_kind_of_labels(school):
    school["urgent"] = school["text"].str.contains("Urgent").astype(int)
    inputs = school[["text", "urgent"]]
    fitted = ScopeClassifier("flat").fit(inputs, np.where(school["label"] == "billing", -1, 1))
    fitted.save("model")
    written, _ = predict("model", school.assign(seen=["-1"] + [""] * 119), "--known", "seen")
    np.testing.assert_allclose(written[["p_-1", "p_1"]][1:], fitted.predict_proba(inputs)[1:], atol=WRITTEN)
    assert set(written["prediction"]) == {"-1", "1"} and written["p_-1"][0] == 1


def test_a_scope_outside_the_trusted_range_is_warned_of(model, school):
    _, result = predict(model, school, "--strength", 12, "--json")
    [scope] = json.loads(result.stdout)["scopes"]
    assert any("audit" in warning and f"warning: {warning}" in result.stderr for warning in scope["warnings"])


def test_a_failed_scope_gives_status_5_with_every_row_written(model, school):
    written, result = predict(model, school, "--memory", "1kB", "--json", status=5)
    assert len(written) == len(school) and written["prediction"].equals(written["flat_prediction"])
    assert written["status"].str.endswith("over the memory budget of 1.0 kB").all()
    assert json.loads(result.stdout)["failed"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--scope", "scop"], "did you mean 'scope'"),
        (["--text", "body"], "no column 'body'"),
        (["--class-mix", "billing"], "is not CLASS=NUMBER"),
        (["--class-mix", "billing=2"], "no share for the class 'technical'"),
        (["--class-mix", "bill=0.5,technical=0.5"], "did you mean 'billing'"),
        (["--base-proba", "billing=text"], "row 2, column 'text'"),
        (["--memory", "4"], "such as 500MB"),
        (["--jobs", "0"], "--jobs must be"),
        (["--jobs", "2", "--scheduler", "tcp://127.0.0.1:0"], "give one of them"),
        (["-o", "new.csv"], "is an input of this command"),
        (["-o", "out.xlsx"], "may end in .csv"),
        (["-o", "-", "--json"], "both need standard output"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_is_refused_in_one_line_and_nothing_is_written(model, school, tmp_path, flags, message):
    school.to_csv("new.csv", index=False)
    assert message in refusal("predict", model, "new.csv", "-o", "out.csv", *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_a_wrong_model_is_refused(demo, model, tmp_path):
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-50])
    load(model).adapt(["refund"]).save("scope")
    for files, message in [
        ([demo / "new.csv", model], "not a pp_scope model"),
        (["cut", demo / "new.csv"], "truncated"),
        (["scope", demo / "new.csv"], "holds an adapted scope"),
        ([demo / "new.csv"], "or the data alone with --base-proba"),
    ]:
        assert message in refusal("predict", *files, "-o", "out.csv")


def test_real_news_cut_by_date_is_predicted_better_than_flat(data_dir):
    news = read_csv(data_dir / "reuters_topics.csv")
    news[:250].to_csv("train.csv", index=False)
    run("fit", "train.csv", "-o", "model")
    written, _ = predict("model", late := news[1500:].reset_index(drop=True))
    assert (written["prediction"] != late["label"]).sum() < (written["flat_prediction"] != late["label"]).sum()
