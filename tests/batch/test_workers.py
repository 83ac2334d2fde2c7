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

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse

from pp_scope import load
from pp_scope.batch import Roles, Workers, predict_to_file, read_rows
from pp_scope.batch.runner import Job, Spool
from pp_scope.cli.app import use_compilation_cache
from pp_scope.errors import DependencyError, ScopeWarning
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.rows import Rows
from tests.support import tagged
from tests.support.cli import read_csv, run
from tests.support.faults import faulty_model, scoped_rows

distributed = pytest.importorskip("distributed")
cluster = import_module("pp_scope.batch.cluster")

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
        with mock.patch("pp_scope.batch.runner.START_SECONDS", 0):  # or so little work would stay in this process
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
    assert told[0] == told[1] and any("scope" in line and "audit" in line for line in told[1])
    adapted = model.processes("adapted")
    assert len(adapted) == 8 and str(os.getpid()) not in adapted
    assert sorted(model.processes("loaded")) == sorted(set(adapted))


def test_a_worker_killed_in_mid_run_costs_no_rows(workers, tmp_path):
    model, rows = faulty_model(tmp_path), scoped_rows(6, s2="DIE_ONCE")
    done = predict_to_file(model, [rows], tmp_path / "parallel.csv", workers)
    assert (tmp_path / "spent").exists() and not any(scope.failed for scope in done.scopes)
    predict_to_file(model, [rows], tmp_path / "serial.csv")
    assert_same(tmp_path / "serial.csv", tmp_path / "parallel.csv")


def test_small_scopes_travel_in_batches_and_a_killed_batch_costs_no_rows(workers, tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.batch.runner.TASK_SHARE", 0.4)  # so that a task has about three scopes
    model, rows = faulty_model(tmp_path, preset="flat"), scoped_rows(12, s9="DIE_ONCE")
    done = predict_to_file(model, [rows], tmp_path / "parallel.csv", workers)
    assert (tmp_path / "spent").exists() and not any(scope.failed for scope in done.scopes)
    predict_to_file(model, [rows], tmp_path / "serial.csv")
    assert_same(tmp_path / "serial.csv", tmp_path / "parallel.csv")


def test_tasks_keep_every_scope_and_leave_large_or_few_ones_alone():
    def tasks(sizes):
        scopes, spool = np.repeat(np.arange(len(sizes)).astype(str), sizes).astype(object), Spool()
        spool.add(Rows(sparse.csr_array((len(scopes), 1)), np.arange(len(scopes)), scopes, scopes, classes=[0, 1]))
        return [[int(rows.scopes[0]) for rows in held] for held, _ in spool.tasks(np.inf, 2)]

    found = tasks([10] * 1000 + [5000] * 2)
    assert [name for task in found for name in task] == [1000, 1001, *range(1000)]
    assert list(map(len, found)) == [1, 1, *[100] * 10]  # A tenth of what each of two workers has to do.
    assert [len(task) for task in tasks([10] * 8)] == [1] * 8


def test_a_scope_that_kills_every_worker_fails_alone(workers, tmp_path):
    if workers.scheduler:  # Dask would let it kill four before giving up, which only takes longer.
        with distributed.Client(workers.scheduler, set_as_default=False) as client:
            client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
    model, rows = faulty_model(tmp_path, preset="flat"), scoped_rows(2, s1="DIE")
    with pytest.warns(ScopeWarning, match="scope 's1' failed: its worker died"):
        done = predict_to_file(model, [rows], tmp_path / "out.csv", workers)
    assert [scope.failed for scope in done.scopes] == [False, True]
    assert read_csv(tmp_path / "out.csv")["id"].tolist() == rows.ids.tolist()


SLEEPS_IN_TWO_WORKERS = """
import pathlib, sys
from pp_scope.batch import Workers, predict_to_file, runner
from tests.support.faults import faulty_model, scoped_rows

runner.START_SECONDS, folder = 0, pathlib.Path(sys.argv[1])
rows = scoped_rows(2, s0="SLEEP", s1="SLEEP")
predict_to_file(faulty_model(folder, preset="flat"), [rows], folder / "out", Workers(2))
"""


def test_workers_end_with_a_killed_parent_and_leave_no_model_behind(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command, log = [sys.executable, "-c", SLEEPS_IN_TWO_WORKERS, tmp_path], tmp_path / "adapted"
    environment = os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as parent:
        try:
            while not (log.exists() and len(log.read_text().split()) == 2):
                assert parent.poll() is None
                time.sleep(0.1)
            started = [psutil.Process(int(pid)) for pid in log.read_text().split()]
            assert {worker.environ()["XLA_PYTHON_CLIENT_PREALLOCATE"] for worker in started} == {"false"}
        finally:
            parent.kill()
    _, left = psutil.wait_procs(started, timeout=3)
    left = [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE]  # ended, with no one to reap it
    for worker in left:
        worker.kill()
    assert not left and not list(temporary.iterdir())


def test_the_budget_allows_for_a_workers_pause_and_a_stall_ends_with_its_cause(tmp_path, monkeypatch):
    """A worker inside this process, whose limit the process is over from the start."""
    monkeypatch.setattr(cluster, "LIBRARY_BYTES", 10**6)
    model = faulty_model(tmp_path, preset="flat")
    local = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.LocalCluster(memory_limit=10**7, local_directory=tmp_path, protocol="tcp://", **local) as small:
        workers = Workers(scheduler=small.scheduler_address)
        with workers._start(Job(Adapter.of(model)), []) as pool:
            assert pool.memory == 0.8 * 10**7 - 10**6
        monkeypatch.setattr(cluster, "STALL_SECONDS", 0)
        while small.workers[0].status.name != "paused":
            time.sleep(0.05)
        with pytest.raises(ConnectionError, match="paused for lack of memory"):
            predict_to_file(model, [scoped_rows()], tmp_path / "out.csv", workers)


def test_another_version_on_a_worker_is_refused(scheduler, tmp_path, monkeypatch):
    model, workers = faulty_model(tmp_path, preset="flat"), Workers(scheduler=scheduler)
    monkeypatch.setattr(cluster, "__version__", "0.0")
    with pytest.raises(DependencyError, match=r"this machine has 0\.0"):
        predict_to_file(model, [scoped_rows()], tmp_path / "out.csv", workers)


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("pp_scope.batch.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"no Dask scheduler answered at {address}"):
            predict_to_file(faulty_model(tmp_path), [scoped_rows()], tmp_path / "out", Workers(scheduler=address))
    assert not list(tmp_path.iterdir())


def test_workers_give_the_serial_tags(workers, tmp_path):
    new = pd.concat([tagged.tickets("x"), tagged.tickets("y")])
    new.drop(columns="tags").to_csv(tmp_path / "new.csv", index=False)
    for name, how in (("serial", Workers()), ("parallel", workers)):
        chunks = read_rows(tagged.model(), tmp_path / "new.csv", Roles(scope="scope"))
        predict_to_file(tagged.model(), chunks, tmp_path / f"{name}.csv", how)
    assert_same(tmp_path / "serial.csv", tmp_path / "parallel.csv")
    assert set(read_csv(tmp_path / "parallel.csv")["status"]) == {"ok"}


def test_workers_give_the_serial_answer_on_measurements(workers, tmp_path):
    run("demo", "--measurements", "-o", tmp_path)
    model, new, serial = load(tmp_path / "model.ppscope"), tmp_path / "new.csv", tmp_path / "predictions.csv"
    predict_to_file(model, read_rows(model, new, Roles(scope="scope")), tmp_path / "parallel.csv", workers)
    assert_same(serial, tmp_path / "parallel.csv")
    found = read_csv(tmp_path / "parallel.csv")
    assert (found["prediction"] != found["flat_prediction"]).any()
