"""`pp-scope live`."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pp_scope import ScopeClassifier
from tests.support.cli import WRITTEN, refusal, run
from tests.support.wearers import GESTURES, new_wearer, training

X, y = new_wearer(60)
FRAME = pd.DataFrame(X.astype(float).round(3), columns=list("abcde"))
PROBA = [f"p_{name}" for name in GESTURES]


def answers(*arguments, stdin):
    return pd.read_csv(io.StringIO(run("live", *arguments, stdin=stdin).stdout))


def test_each_scope_learns_apart_and_takes_its_labels(clf, saved):
    table = FRAME.assign(who=np.resize(["ann", "=bob"], 60), label=np.where(np.arange(60) < 4, y, None))
    table.iloc[8, 1] = np.nan
    found = answers(saved, "--scope", "who", "--known", "label", stdin=table.to_csv(index=False))
    assert found["id"].tolist() == list(range(1, 61)) and found["scope"][:2].tolist() == ["ann", "'=bob"]
    assert (found["prediction"] == GESTURES[found[PROBA].to_numpy().argmax(axis=1)]).all()
    for _, rows in table.groupby("who"):
        expected = clf.live().update(rows[list("abcde")], rows["label"])
        assert found.loc[rows.index, PROBA].to_numpy() == pytest.approx(expected, abs=WRITTEN)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
        FRAME.to_csv(index=False, sep="\t").rstrip(),
        FRAME[:30].to_csv(index=False) + "\n" + FRAME[30:].to_csv(index=False),
    ],
    ids=["spreadsheet", "tabs", "two files"],
)
def test_csv_as_people_save_it(clf, saved, text):
    assert answers(saved, stdin=text.encode())[PROBA].to_numpy() == pytest.approx(clf.live().update(FRAME), abs=WRITTEN)


def test_json_lines_are_read_by_name_and_answered_in_kind(tmp_path):
    rows, labels, _ = training(30)
    (model := ScopeClassifier().fit(pd.DataFrame(rows, columns=FRAME.columns), labels)).save(tmp_path / "model")
    text = FRAME[list("edcba")].assign(id=np.arange(60) + 7, note="x").to_json(orient="records", lines=True)
    found = pd.DataFrame(map(json.loads, run("live", tmp_path / "model", stdin=text).stdout.splitlines()))
    assert found["id"][0] == 7 and found[PROBA].to_numpy() == pytest.approx(model.live().update(FRAME), abs=WRITTEN)
    assert "line 1: there is no column 'b'" in refusal_of(tmp_path / "model", '{"a": 1}')


def refusal_of(model, text, *flags):
    return run("live", model, *flags, stdin=text, status=2).stderr


def test_a_bad_line_stops_the_run_and_what_came_before_it_is_kept(clf, saved, tmp_path):
    state = "--state", tmp_path / "state"
    result = run("live", saved, *state, stdin=FRAME[:20].to_csv(index=False) + "1,2\n", status=2)
    assert "line 22: it has 2 cells" in result.stderr and len(result.stdout.splitlines()) == 21
    found = answers(saved, *state, stdin=FRAME[20:].to_csv(index=False))
    assert found[PROBA].to_numpy() == pytest.approx(clf.live().update(FRAME)[20:], abs=WRITTEN)


def test_it_answers_at_once_and_a_kill_loses_nothing(clf, saved, tmp_path):
    code = "import sys; sys.modules.update(jax=None, sklearn=None); from pp_scope.cli.app import app; app()"
    command, pipe = [sys.executable, "-c", code, "live", saved, "--state", tmp_path / "state"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        for line in FRAME[:20].to_json(orient="records", lines=True).splitlines():
            print(line, file=process.stdin)
            assert json.loads(process.stdout.readline())["prediction"] in GESTURES
        process.kill()
    found = answers(saved, "--state", tmp_path / "state", stdin=FRAME[20:].to_csv(index=False))
    assert found[PROBA].to_numpy() == pytest.approx(clf.live().update(FRAME)[20:], abs=WRITTEN)


def test_refusals(saved, tmp_path):
    rows, labels, _ = training(30)
    ScopeClassifier().fit(rows, labels).save(other := tmp_path / "other")
    ScopeClassifier().fit(["a refund", "a crash", "my refund", "my crash"], ["pay", "bug"] * 2).save(tmp_path / "words")
    run("live", other, "--state", tmp_path / "state", stdin="")
    assert "another model" in refusal("live", saved, "--state", tmp_path / "state")
    assert "cannot keep the state" in refusal("live", saved, "--state", other)
    assert "Stream" in refusal("live", tmp_path / "words")
    assert "names of the columns" in refusal_of(saved, "20,21,22,23,24\n")
    assert "expecting 5" in refusal_of(saved, "a,b\n1,2\n")
    assert "no column 'who'" in refusal_of(saved, FRAME.to_csv(index=False), "--scope", "who")
    assert "UTF-8" in refusal_of(saved, FRAME.to_csv(index=False).encode("utf-16"))


def test_the_demo_shows_a_gain_and_its_command_runs(tmp_path):
    lines = [line.split() for line in run("demo", "--live", "-o", tmp_path).stdout.splitlines()]
    flat, live = np.mean(
        [[float(cell[:-1]) for cell in line[2:]] for line in lines if line and "%" in line[-1]], axis=0
    )
    assert live < flat
    assert len(answers(tmp_path / "model.ppscope", "--scope", "scope", stdin=(tmp_path / "new.csv").read_text())) == 480
