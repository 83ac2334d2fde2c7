"""Tasks on a Dask cluster. Only this module needs Dask."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from itertools import islice
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import distributed

from pp_scope.batch.memory import machine_bytes, show_bytes
from pp_scope.batch.output import Outcome
from pp_scope.batch.work import TASKS_PER_WORKER, Job, Keyed, Pool
from pp_scope.errors import DependencyError, InputError
from pp_scope.version import __version__

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 120
STALL_SECONDS = 30
POLL_SECONDS = 2
#: What a worker holds before its first scope: Python, Dask, pandas and JAX.
LIBRARY_BYTES = 400_000_000
#: The libraries whose objects travel between machines.
PICKLED = ("numpy", "pandas", "scipy")

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "4GB"}  # A scope's rows travel with its task.


class _Model(distributed.WorkerPlugin):
    """The scheduler hands a plugin once to each worker, including those that join or restart later."""

    def __init__(self, job: Job) -> None:
        self.pickled = cloudpickle.dumps(job)
        self.versions = _versions()

    @cached_property
    def job(self) -> Job:
        job: Job = pickle.loads(self.pickled)
        return job

    @cached_property
    def mismatch(self) -> str:
        """On a worker: how its libraries differ from the client's, if they do."""
        here = _versions()
        names = [name for name in here if here[name] != self.versions[name]]
        worker, client = (", ".join(f"{name} {found[name]}" for name in names) for found in (here, self.versions))
        return f"a Dask worker has {worker}, but this machine has {client}" if names else ""


def _versions() -> dict[str, str]:
    return {"pp-scope": __version__} | {name: version(name) for name in PICKLED}


def _work(plugin: str, task: bytes) -> list[Outcome]:
    model: Any = distributed.get_worker().plugins[plugin]
    if model.versions["pp-scope"] != __version__:
        raise DependencyError(model.mismatch)
    try:
        outcomes: list[Outcome] = model.job(pickle.loads(task))
    except Exception as error:
        if not model.mismatch:
            raise
        raise DependencyError(f"{model.mismatch}; install the same versions ({error!r:.120})") from None
    for position, outcome in enumerate(outcomes):
        if model.mismatch and outcome.record.failed:
            record = replace(outcome.record, warnings=[model.mismatch, *outcome.record.warnings])
            outcomes[position] = outcome._replace(record=record)
    return outcomes


def _room(dask_worker: distributed.Worker) -> float | None:
    """The memory that a scope may take before this worker pauses, if it has a limit."""
    manager = dask_worker.memory_manager
    return manager.memory_limit * (manager.memory_pause_fraction or 1) - LIBRARY_BYTES if manager.memory_limit else None


@contextmanager
def dask_pool(job: Job, address: str) -> Iterator[Pool]:
    with dask.config.set(_SETTINGS), _connect(address) as client:
        plugin = f"pp-scope-{uuid4().hex}"
        try:
            _wait_for_workers(client)
            try:
                client.register_plugin(_Model(job), plugin)
                rooms = [room for room in client.run(_room).values() if room is not None]
            except ImportError as error:
                raise DependencyError(f"install pp-scope on the scheduler and every worker: {error}") from None
            yield _Cluster(client, plugin, max(0, int(min(rooms, default=machine_bytes()))))
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):  # The scheduler is gone, or never got the model.
                    client.unregister_worker_plugin(plugin)


def _connect(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise InputError(f"`scheduler` {address!r} is not an address such as tcp://HOST:8786") from None
    except OSError:
        raise _lost(f"no Dask scheduler answered at {address} within {CONNECT_SECONDS} s") from None


def _wait_for_workers(client: distributed.Client) -> dict[str, Any]:
    deadline = time.monotonic() + NO_WORKER_SECONDS
    while client.status == "running":
        if workers := client.scheduler_info(n_workers=-1).get("workers"):
            return dict(workers)
        if time.monotonic() > deadline:
            raise _lost(f"the Dask scheduler has had no workers for {NO_WORKER_SECONDS} s")
        time.sleep(POLL_SECONDS / 10)
    raise _lost("the Dask scheduler has gone")


@dataclass
class _Cluster:
    client: distributed.Client
    plugin: str
    memory: int

    def run(self, tasks: Iterator[Keyed]) -> Iterator[tuple[int, list[Outcome]]]:
        """Dask itself moves a dead worker's tasks to another, and gives up on one that has outlived several."""
        client, moved = self.client, time.monotonic()
        keys: dict[distributed.Future, int] = {}
        try:
            while True:
                workers = _wait_for_workers(client)
                for key, task in islice(tasks, max(TASKS_PER_WORKER * len(workers) - len(keys), 0)):
                    # As bytes, or Dask would search every cell for the keys of other tasks.
                    keys[client.submit(_work, self.plugin, pickle.dumps(task), pure=False)] = key
                if not keys:
                    return
                if not all(map(_is_stuck, workers.values())):
                    moved = time.monotonic()
                elif time.monotonic() - moved > STALL_SECONDS:
                    limit = show_bytes(min(worker["memory_limit"] for worker in workers.values()))
                    raise _lost(f"every Dask worker has paused for lack of memory, so raise their limit of {limit}")
                with suppress(TimeoutError), client.as_current():
                    distributed.wait(list(keys), POLL_SECONDS, "FIRST_COMPLETED")
                for future in [future for future in keys if future.done()]:
                    with suppress(TimeoutError):  # Its worker died with the result, which is being made again.
                        outcomes = future.result(POLL_SECONDS * 15)
                        yield keys.pop(future), outcomes
        except distributed.KilledWorker as error:
            client.cancel(list(keys))
            raise BrokenExecutor(str(error)) from None
        except (distributed.CancelledError, distributed.comm.CommClosedError):
            raise _lost("the Dask scheduler has gone") from None


def _is_stuck(worker: dict[str, Any]) -> bool:
    """A paused worker finishes the task in hand, and takes no other until its memory falls."""
    return worker["status"] == "paused" and not worker["metrics"]["task_counts"].get("executing")


def _lost(message: str) -> ConnectionError:
    return ConnectionError(None, f"{message}; run the same command again to resume")
