"""Tasks on a Dask cluster. Only this module needs Dask."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any
from uuid import uuid4

import dask
import distributed

from pp_scope import __version__
from pp_scope.batch.memory import machine_bytes
from pp_scope.batch.pools import Pool, batches
from pp_scope.batch.work import Job, Outcome, Task
from pp_scope.errors import DependencyError, InputError

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 120
POLL_SECONDS = 2
TASKS_PER_WORKER = 2  # One at work and one waiting, so that a worker is not idle while results travel.

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "4GB"}  # A scope's rows travel with its task.


class _Model(distributed.WorkerPlugin):
    """The scheduler hands a plugin once to each worker, including those that join or restart later."""

    def __init__(self, predictor: Job) -> None:
        self.pickled = pickle.dumps(predictor)

    @cached_property
    def predictor(self) -> Job:
        predictor: Job = pickle.loads(self.pickled)
        return predictor


def _work(plugin: str, version: str, batch: bytes) -> list[Outcome]:
    if version != __version__:
        raise DependencyError(f"a Dask worker has pp-scope {__version__}, but this machine has {version}")
    model: Any = distributed.get_worker().plugins[plugin]
    return list(map(model.predictor, pickle.loads(batch)))


@contextmanager
def dask_pool(predictor: Job, address: str) -> Iterator[Pool]:
    with dask.config.set(_SETTINGS), _connect(address) as client:
        plugin = f"pp-scope-{uuid4().hex}"
        try:
            limits = [worker["memory_limit"] for worker in _wait_for_workers(client).values()]
            try:
                client.register_plugin(_Model(predictor), plugin)
            except ImportError as error:
                raise DependencyError(f"install pp-scope on the scheduler and every worker: {error}") from None
            yield Pool(partial(_run, client, plugin), min(filter(None, limits), default=machine_bytes()))
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):  # The scheduler is gone, or never got the model.
                    client.unregister_worker_plugin(plugin)


def _connect(address: str) -> distributed.Client:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise InputError(f"--scheduler {address!r} is not an address such as tcp://HOST:8786") from None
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


def _run(client: distributed.Client, plugin: str, tasks: Iterable[Task]) -> Iterator[Outcome]:
    """Dask itself moves a dead worker's tasks to another, and gives up on one that has outlived several."""
    remaining = batches(tasks)
    futures: set[distributed.Future] = set()
    try:
        while True:
            room = max(TASKS_PER_WORKER * len(_wait_for_workers(client)) - len(futures), 0)
            for batch in islice(remaining, room):
                # As bytes, or Dask would search every cell for the keys of other tasks.
                futures.add(client.submit(_work, plugin, __version__, pickle.dumps(batch), pure=False))
            if not futures:
                return
            with suppress(TimeoutError), client.as_current():
                distributed.wait(futures, POLL_SECONDS, "FIRST_COMPLETED")
            for future in [future for future in futures if future.done()]:
                with suppress(TimeoutError):  # Its worker died with the result, which is being made again.
                    outcomes = future.result(POLL_SECONDS * 15)
                    futures.remove(future)
                    yield from outcomes
    except distributed.KilledWorker as error:
        client.cancel(list(futures))
        raise BrokenExecutor(str(error)) from None
    except (distributed.CancelledError, distributed.comm.CommClosedError):
        raise _lost("the Dask scheduler has gone") from None


def _lost(message: str) -> ConnectionError:
    return ConnectionError(None, f"{message}; run the same command again to resume")
