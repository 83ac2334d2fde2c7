"""Real worker processes: joblib's, and a Dask scheduler with two workers on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

from pp_scope.batch import Workers, predict_to_file
from pp_scope.batch.work import TASK_ROWS, TASK_SCOPES, bundles
from pp_scope.cli.cache import use_compilation_cache
from pp_scope.errors import ScopeWarning
from tests.support.cli import read_csv
from tests.support.faults import faulty_model, scoped_rows

distributed = pytest.importorskip("distributed")

ROOT = Path(__file__).parents[2]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

pytestmark = pytest.mark.filterwarnings("ignore:scope .*audit")


@pytest.fixture(scope="module")
def shared_compilations(tmp_path_factory):
    """Workers, which these tests keep killing, share the command's compilation cache."""
    with mock.patch.dict(os.environ, PP_SCOPE_CACHE=str(tmp_path_factory.mktemp("cache"))):
        import_module("jax")  # It reads the environment once, so this process stays without the cache.
        use_compilation_cache()
        yield


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory, shared_compilations):
    """Started by the commands that the manual gives."""
    folder = tmp_path_factory.mktemp("dask")
    contact = folder / "scheduler.json"
    settings = {
        "PYTHONPATH": str(ROOT),
        "DASK_TEMPORARY_DIRECTORY": str(folder),
    }
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        with (folder / "log").open("a") as log:
            started.append(subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log))

    try:
        start("scheduler", "--port", "0", "--scheduler-file", contact)
        while not (contact.exists() and contact.read_text().endswith("}")):
            assert started[0].poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        address = json.loads(contact.read_text())["address"]
        start("worker", address, "--nworkers", "2", "--nthreads", "1")
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
        yield address
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait()


@pytest.fixture(scope="module", params=["joblib", "dask"])
def workers(request, shared_compilations):
    if request.param == "dask":
        yield Workers(scheduler=request.getfixturevalue("scheduler"))
    else:
        with mock.patch("pp_scope.batch.pools.START_SECONDS", 0):  # or so little work would stay in this process
            yield Workers(jobs=2)


def assert_same(path, other):
    # The same code on the same machine, though BLAS may sum in another order with another count of threads.
    pd.testing.assert_frame_equal(read_csv(path), read_csv(other), rtol=0, atol=1e-7)


def test_workers_give_the_serial_answer_and_its_warnings_and_get_the_model_once(workers, tmp_path):
    model, rows = faulty_model(tmp_path, strength=12.0), scoped_rows(8)  # far outside EP's trusted range
    told = []
    for name, how in (("serial", Workers()), ("parallel", workers)):
        model.processes("adapted")
        with pytest.warns(ScopeWarning) as caught:
            predict_to_file(model, [rows], tmp_path / f"{name}.csv", how)
        told.append([str(warning.message) for warning in caught])
    assert_same(tmp_path / "serial.csv", tmp_path / "parallel.csv")
    assert told[0] == told[1] and any("scope 's" in line and "audit" in line for line in told[1])
    adapted = model.processes("adapted")
    assert len(adapted) == 8 and str(os.getpid()) not in adapted
    assert sorted(model.processes("loaded")) == sorted(set(adapted))


def test_a_worker_killed_in_mid_run_costs_no_rows(workers, tmp_path):
    model, rows = faulty_model(tmp_path), scoped_rows(6, s2="DIE_ONCE")
    run = predict_to_file(model, [rows], tmp_path / "parallel.csv", workers)
    assert (tmp_path / "spent").exists() and not any(scope.failed for scope in run.scopes)
    predict_to_file(model, [rows], tmp_path / "serial.csv")
    assert_same(tmp_path / "serial.csv", tmp_path / "parallel.csv")


def test_small_scopes_travel_in_batches_and_a_killed_batch_costs_no_rows(workers, tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.batch.work.GROWTH", 3)  # so that tasks of three scopes begin within 12
    model, rows = faulty_model(tmp_path, preset="flat"), scoped_rows(12, s9="DIE_ONCE")
    run = predict_to_file(model, [rows], tmp_path / "parallel.csv", workers)
    assert (tmp_path / "spent").exists() and not any(scope.failed for scope in run.scopes)
    predict_to_file(model, [rows], tmp_path / "serial.csv")
    assert_same(tmp_path / "serial.csv", tmp_path / "parallel.csv")


def test_tasks_keep_every_scope_and_leave_large_and_early_ones_alone():
    sizes = list(enumerate([5000] * 40 + [600] * 30 + [10] * 1000))
    found = list(bundles(sizes))
    assert [name for task in found for name in task] == list(range(len(sizes)))
    assert {len(task) for task in found[:40]} == {1} and {len(task) for task in found[40:49]} == {TASK_ROWS // 600}
    assert max(map(len, found)) == TASK_SCOPES
    assert [len(task) for task in bundles(sizes[-8:])] == [1] * 8


def test_a_scope_that_kills_every_worker_fails_alone(workers, tmp_path):
    if workers.scheduler:  # Dask would let it kill four before giving up, which only takes longer.
        with distributed.Client(workers.scheduler, set_as_default=False) as client:
            client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    model, rows = faulty_model(tmp_path, preset="flat"), scoped_rows(2, s1="DIE")
    with pytest.warns(ScopeWarning, match="scope 's1' failed: its worker died"):
        run = predict_to_file(model, [rows], tmp_path / "out.csv", workers)
    assert [scope.failed for scope in run.scopes] == [False, True]
    assert read_csv(tmp_path / "out.csv")["id"].tolist() == rows.ids.tolist()


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.batch.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"no Dask scheduler answered at {address}"):
            predict_to_file(faulty_model(tmp_path), [scoped_rows()], tmp_path / "out", Workers(scheduler=address))
    assert not list(tmp_path.iterdir())
