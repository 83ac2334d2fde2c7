"""Labels as they are typed, through the commands. Each refusal's advice is followed, to see that it works."""

import json

import numpy as np
import pandas as pd
import pytest

from pp_scope import InputError, ScopeClassifier, ScopeWarning, load
from tests.support.cli import read_csv, refusal, run

TEXTS = ["the refund is late", "cannot sign in", "charged twice", "the app freezes", "wrong invoice", "reset fails"]
LABELS = ["billing", "technical"] * 3


@pytest.fixture
def save(tmp_path):
    def save(name, **columns):
        frame = pd.DataFrame(columns)
        jsonl = name.endswith("jsonl")
        (tmp_path / name).write_text(
            frame.to_json(orient="records", lines=True) if jsonl else frame.to_csv(index=False)
        )
        return tmp_path / name

    return save


def fit(path, *flags):
    return "fit", path, "--preset", "flat", "-o", path.with_name("model"), *flags


@pytest.mark.parametrize(
    ("name", "labels", "flags", "classes"),
    [
        ("a.csv", ["1", "0", "1.0", "0.0", "1", "0"], [], {"1": 3, "0": 3}),
        ("a.csv", ["bill", "tech", "Bill", "tech\u200b", "#N/A", "TECH"], [], {"bill": 2, "tech": 3}),
        ("a.csv", ["bill", "Bill"] * 3, ["--exact-labels"], {"bill": 3, "Bill": 3}),
        ("a.csv", ["hid", "hId"] * 3, [], {"hid": 3, "hId": 3}),
        ("a.csv", ["hid", "hId", "had", "had", "NULL", "hid"], ["--loose-labels"], {"hid": 3, "had": 2}),
        ("a.jsonl", [["a"], ["b"], [], ["a"], ["b"], ["b", "b"]], [], {"a": 2, "b": 3}),
    ],
)
def test_the_classes_of_a_file(save, name, labels, flags, classes):
    told = json.loads(run(*fit(save(name, text=TEXTS, label=labels), *flags, "--json")).stdout)
    assert told["classes"] == classes and told["unlabelled_rows"] == 6 - sum(classes.values())
    assert load(told["output"]).classes_.tolist() == sorted(classes)


@pytest.mark.parametrize(("name", "both"), [("a.jsonl", ["billing", "technical"]), ("a.csv", "technical; billing")])
def test_several_labels_on_a_row_are_tags(save, name, both):
    assert "--tags" in refusal(*fit(save(name, text=TEXTS, label=[both, *LABELS[1:]])))


def test_known_and_random_labels_are_matched_as_score_does_and_known_rows_judge_nothing(save, tmp_path):
    run(*fit(data := save("a.csv", text=TEXTS, label=LABELS)))
    known, drawn = save("k.csv", id=[1, 2], label=["Technical", "#N/A"]), save("r.csv", id=[3], label=["BILLING"])
    out = tmp_path / "out.csv"
    told = run("predict", tmp_path / "model", data, "--known-from", known, "--random-from", drawn, "-o", out, "--json")
    assert "warning" not in told.stderr and not json.loads(told.stdout)["scopes"][0]["health"]["alerts"]
    assert read_csv(out)["prediction"][0] == "technical"
    assert read_csv(out)["known"].tolist() == ["true"] + ["false"] * 5
    scores = json.loads(run("score", out, data, "--json").stdout)
    assert (scores["rows"], scores["known_rows"], scores["error"]) == (5, 1, 0)
    assert "was known in predicting" in refusal("score", out, known)


def test_the_other_class_of_one_column_can_be_named(save, tmp_path):
    data, out = save("a.csv", text=TEXTS, score=[0.9, 0.1] * 3, scope=["North", "north"] * 3), tmp_path / "out.csv"
    flags = "--base-proba", "1=score", "--classes", "0,1", "--scope", "scope", "--strength", 0
    assert "'North' and 'north'" in run("predict", data, *flags, "-o", out).stderr
    assert read_csv(out)["prediction"].tolist() == ["1", "0"] * 3


def test_sentences_for_answers_ask_for_the_classes(save, tmp_path):
    answers = [f"Ticket {row} is a {label} matter." for row, label in enumerate(LABELS * 5)]
    data, out = save("a.csv", text=TEXTS * 5, llm=answers), tmp_path / "out.csv"
    command = "predict", data, "--base-label", "llm", "--strength", 0, "-o", out
    assert "--classes" in refusal(*command)
    run(*command, "--classes", "billing,technical")
    assert read_csv(out)["prediction"].tolist() == LABELS * 5


@pytest.mark.parametrize("kind", ["shuffled", "from zero", "some"])
def test_row_numbers_are_not_joined_to_ids(save, kind):
    random = np.random.default_rng(0)
    truth = random.choice(["a", "b"], 200)
    predicted = np.where(np.arange(200) < 20, np.where(truth == "a", "b", "a"), truth)
    ids = np.arange(200) if kind == "from zero" else random.permutation(200) + 1
    some = slice(100 if kind == "some" else None)
    made = save("out.csv", id=np.arange(1, 201), prediction=predicted, flat_prediction=predicted)
    labels = save("labels.csv", id=ids[some], label=truth[some])
    assert "--id id" in refusal("score", made, labels)
    run("score", made, labels, "--id", "id")
    order = random.permutation(200)
    for fitting in (save("bare.csv", label=truth), save("real.csv", id=order + 1, label=truth[order])):
        assert json.loads(run("score", made, fitting, "--json").stdout)["error"] == 0.1


def test_one_row_for_each_class_fits_if_asked_to(save):
    names = [f"intent_{number}" for number in range(77)]
    data = save("a.csv", text=[f"please help with topic{number} now" for number in range(77)], label=names)
    assert "--exact-labels" in refusal(*fit(data))
    assert (
        len(json.loads(run("fit", data, "--exact-labels", "-o", data.with_name("m"), "--json").stdout)["classes"]) == 77
    )
    with pytest.raises(InputError, match="`exact_labels=True`"):
        ScopeClassifier().fit(names, names)


def test_python_reads_labels_as_the_commands_do():
    typed = ["billing", "technical", "Billing", "technical\u200b", "#N/A", "TECHNICAL"]
    with pytest.warns(ScopeWarning, match="taken for one label"), pytest.warns(match=r"1 row\(s\) have no label"):
        model = ScopeClassifier("flat").fit(TEXTS, typed, sample_weight=[1, 0, 1, 1, 1, 1])
    assert model.classes_.tolist() == ["billing", "technical"]
    assert model.score(TEXTS, ["BILLING", "#N/A", "other", "Technical", "", "technical"]) == 0.75
    assert not model.adapt(TEXTS).health({0: "Billing", 1: "#N/A", 2: ["billing"]})["alerts"]
