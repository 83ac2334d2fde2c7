"""One process: order, isolation, the memory budget and resuming."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from pp_scope import ScopeClassifier
from pp_scope.batch import Roles, Workers, predict_to_file, read_rows
from pp_scope.batch.runner import Job, Spool, machine_bytes, row_bytes
from pp_scope.batch.to_file import open_checkpoint
from pp_scope.demo import LABELS
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.rows import Rows
from tests.support.cli import PROBA, WRITTEN, read_csv, run
from tests.support.faults import faulty_model, scoped_rows
from tests.support.help_desk import training

pytestmark = pytest.mark.filterwarnings("ignore:scope .*audit")


@pytest.fixture
def model(tmp_path):
    return faulty_model(tmp_path)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.csv"


def in_chunks(rows, size):
    return (rows.take(rows.positions[start : start + size]) for start in range(0, len(rows), size))


def test_scopes_spread_over_chunks_give_the_estimators_answer_in_input_order(model, out):
    rows = scoped_rows()
    result = predict_to_file(model, in_chunks(rows, 7), out)
    written = read_csv(out)
    assert written["id"].tolist() == rows.ids.tolist() and written["scope"].tolist() == rows.scopes.tolist()
    np.testing.assert_allclose(written[PROBA], model.predict_proba(rows.inputs, rows.scopes), atol=WRITTEN)
    assert [(scope.name, scope.rows) for scope in result.scopes] == [(f"s{i}", 30) for i in range(4)]
    assert not list(out.parent.glob("*.resume*"))


@pytest.mark.parametrize(("order", "cause"), [("RAISE", "RuntimeError: a bug"), ("STARVE", "out of memory")])
def test_a_failed_scope_is_flat_keeps_its_known_labels_and_costs_the_others_nothing(model, out, order, cause):
    rows = scoped_rows(s1=order)
    flat = model.predict_flat_proba(rows.inputs)
    known = np.full(len(rows), None)
    known[5] = model.classes_[flat[5].argmin()]
    with pytest.warns(ScopeWarning, match=f"scope 's1' failed: {cause}"):
        result = predict_to_file(model, [replace(rows, known=known)], out)
    assert [scope.failed for scope in result.scopes] == [False, True, False, False]
    written, failed = read_csv(out), rows.scopes == "s1"
    assert set(written["status"][failed]) == {f"failed: {cause}"}
    assert written["prediction"][5] == known[5] != written["flat_prediction"][5]
    flat[5] = model.classes_ == known[5]
    np.testing.assert_allclose(written[PROBA][failed], flat[failed], atol=WRITTEN)
    others = rows.take(np.flatnonzero(~failed))
    expected = model.predict_proba(others.inputs, others.scopes)
    np.testing.assert_allclose(written[PROBA][~failed], expected, atol=WRITTEN)


def test_a_scope_over_the_budget_is_never_adapted_and_gets_flat_predictions(model, out):
    rows = scoped_rows()
    rows = replace(rows, scopes=np.where(rows.scopes == "s0", "small", "large").astype(object))
    budget = row_bytes(rows).sum() // 2
    with pytest.warns(ScopeWarning, match="scope 'large' failed: needs about .* over the memory budget"):
        result = predict_to_file(model, in_chunks(rows, 50), out, Workers(memory=budget))
    assert [(scope.rows, scope.failed) for scope in result.scopes] == [(30, False), (90, True)]
    assert len(model.processes("adapted")) == 1
    large = rows.scopes == "large"
    flat = model.predict_flat_proba(rows.inputs)
    np.testing.assert_allclose(read_csv(out)[PROBA][large], flat[large], atol=WRITTEN)


def test_input_is_held_a_scope_at_a_time():
    def chunk(number):
        positions = np.arange(100 * number, 100 * number + 100)
        names = (positions % 50).astype(str).astype(object)
        return Rows(
            pd.DataFrame({"text": [f"{row:>5000}" for row in positions]}, dtype=object),
            positions,
            names,
            names,
            classes=LABELS,
        )

    spool = Spool(file := tempfile.TemporaryFile())  # noqa: SIM115
    tracemalloc.start()
    try:
        for number in range(40):
            spool.add(chunk(number))
        sizes = [sum(map(len, scopes)) for scopes, _ in spool.tasks(10**8, 5)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        file.close()
    assert sizes == [80] * 50
    assert peak < 20e6 / 5  # The texts are 20 MB in all; a chunk is 0.5 MB, and a scope 0.4 MB.


def test_a_containers_limit_counts_where_it_has_one(tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.batch.runner.LIMIT_FILES", [tmp_path / "absent", limit := tmp_path / "memory.max"])
    limit.write_text("max\n")
    assert machine_bytes() == psutil.virtual_memory().total
    limit.write_text("2000\n")
    assert machine_bytes() == 2000


def test_workers_start_only_for_work_that_they_can_share(model):
    def pool(needs):
        with Workers(jobs=2)._start(Job(Adapter.of(model)), needs) as started:
            return started.workers() if started else 1

    assert pool([10**5] * 3) == pool([10**10, 10**5]) == 1
    assert pool([10**10] * 2) == pool([10**5] * 5000) == 2


def test_a_base_classifier_and_an_embedding_function_need_no_pickle_of_their_own(out):
    rows, train = scoped_rows(2), training(60)
    base = make_pipeline(CountVectorizer(), LogisticRegression()).fit(train["text"], train["label"])
    embedded = ScopeClassifier(
        embeddings=lambda texts: np.array([[len(text), text.count("e") + 1.0] for text in texts])
    )
    for model in (ScopeClassifier(base=base), embedded.fit(train["text"], train["label"])):
        pd.DataFrame({"scope": rows.scopes, "text": rows.inputs["text"]}).to_csv(out.with_name("in.csv"), index=False)
        predict_to_file(model, read_rows(model, out.with_name("in.csv"), Roles(scope="scope")), out)
        expected = model.predict_proba(rows.inputs["text"], rows.scopes)
        np.testing.assert_allclose(read_csv(out)[PROBA], expected, atol=WRITTEN)


def interrupt(model, rows, out):
    with pytest.raises(KeyboardInterrupt):
        predict_to_file(model, [rows], out)
    return len(model.processes("adapted")) - 1


@pytest.fixture
def interrupted(model, out):
    """Rows whose smallest scope, which comes last, interrupts the first run."""
    rows = scoped_rows(s3="INTERRUPT_ONCE")
    rows = rows.take(np.flatnonzero((rows.scopes != "s3") | (rows.positions < 60)))
    rows = replace(rows, positions=np.arange(len(rows)))
    out.write_text("earlier")
    assert interrupt(model, rows, out) == 3
    assert out.read_text() == "earlier"
    return rows


def test_an_interrupted_run_resumes_without_redoing_finished_scopes(model, out, interrupted):
    result = predict_to_file(model, [interrupted], out)
    assert (result.resumed, len(model.processes("adapted"))) == (3, 1)
    resumed = out.read_bytes()
    afresh = predict_to_file(model, [interrupted], out)
    assert afresh.resumed == 0 and afresh.scopes == result.scopes
    assert out.read_bytes() == resumed


@pytest.mark.parametrize("changed", ["model", "text", "ids", "option"])
def test_any_change_starts_afresh(model, out, interrupted, changed):
    changes = {
        "text": {"inputs": pd.DataFrame({"text": [*interrupted.inputs["text"][:-1], "another text"]})},
        "ids": {"ids": interrupted.ids[::-1]},
        "option": {"mixes": {None: {"billing": 0.5, "technical": 0.5}}},
    }
    if changed == "model":
        model.set_params(strength=0.5)
    with pytest.warns(ScopeWarning, match="starts afresh"):
        result = predict_to_file(model, [replace(interrupted, **changes.get(changed, {}))], out)
    assert (result.resumed, len(model.processes("adapted"))) == (0, 4)


KILLED_AT_THE_THIRD_SCOPE = """
import os, sys
from pp_scope.batch.to_file import Checkpoint
from pp_scope.cli.app import main

add = Checkpoint.add
Checkpoint.add = lambda self, *a, **k: os._exit(9) if len(self.records) == 2 else add(self, *a, **k)
main()
"""


def test_a_killed_command_resumes_in_another_process(tmp_path, out):
    rows, data, saved = scoped_rows(), tmp_path / "new.csv", tmp_path / "model"
    lines = (
        f"{s},{t},{LABELS[i % 2]}\n" for i, (s, t) in enumerate(zip(rows.scopes, rows.inputs["text"], strict=True))
    )
    data.write_text("scope,text,label\n" + "".join(lines))
    run("fit", data, "-o", saved)
    arguments = ["predict", str(saved), str(data), "--scope", "scope", "-o", str(out)]
    command = [sys.executable, "-c", KILLED_AT_THE_THIRD_SCOPE, *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    assert subprocess.run(command, env=environment | {"PP_SCOPE_CACHE": str(tmp_path)}).returncode == 9
    assert any((tmp_path / "jax").iterdir()), "the command keeps its compiled programs"
    assert not out.exists()
    assert "Resumed: 2 scope(s)" in run(*arguments).stderr
    assert len(read_csv(out)) == len(rows)


def test_two_runs_cannot_share_an_output_and_a_foreign_file_is_left_alone(model, out):
    path = out.with_name("out.csv.resume")
    with open_checkpoint(out, "other"), pytest.raises(InputError, match="another run is writing"):
        predict_to_file(model, [scoped_rows()], out)
    path.write_text("my own notes " * 100)
    with pytest.raises(InputError, match="cannot resume"):
        predict_to_file(model, [scoped_rows()], out)
    assert path.read_text() == "my own notes " * 100
