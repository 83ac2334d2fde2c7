"""Workers on a Dask cluster. Only this module needs Dask."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import distributed

from pp_scope.errors import DependencyError, InputError
from pp_scope.version import __version__

CONNECT_SECONDS, NO_WORKER_SECONDS, STALL_SECONDS, POLL_SECONDS = 10, 120, 30, 0.2
#: What a worker holds before its first scope: Python, Dask, pandas and JAX.
LIBRARY_BYTES = 400_000_000

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "4GB"}  # A scope's rows travel with its task.


class _Job(distributed.WorkerPlugin):
    """The scheduler hands a plugin once to each worker, including those that join or restart later."""

    def __init__(self, job: object) -> None:
        self.pickled = cloudpickle.dumps(job)

    @cached_property
    def job(self) -> Any:
        return pickle.loads(self.pickled)


class _Cluster:
    """A `Pool`. Dask itself moves a dead worker's tasks to another, and gives up on one that has outlived several."""

    deaths = distributed.KilledWorker
    memory: int

    def __init__(self, client: distributed.Client) -> None:
        self._client, self._executor, self.plugin = client, client.get_executor(pure=False), uuid4().hex
        self._moved = time.monotonic()

    def workers(self) -> int:
        """It waits for the first. A paused one finishes the task in hand, and takes no other until its memory falls."""
        while self._client.status == "running":
            workers = self._client.scheduler_info(n_workers=-1).get("workers", {}).values()
            if any(each["status"] != "paused" or each["metrics"]["task_counts"].get("executing") for each in workers):
                self._moved = time.monotonic()
            elif time.monotonic() - self._moved > (STALL_SECONDS if workers else NO_WORKER_SECONDS):
                paused = "every Dask worker has paused for lack of memory, so raise their --memory-limit"
                raise _lost(paused if workers else f"the Dask scheduler has had no workers for {NO_WORKER_SECONDS} s")
            if workers:
                return len(workers)
            time.sleep(POLL_SECONDS)
        raise _lost()

    def submit(self, task: object) -> Any:
        """As bytes, or Dask would search every cell for the keys of other tasks."""
        return self._executor.submit(_work, self.plugin, pickle.dumps(task))


@contextmanager
def dask_pool(job: object, address: str, memory: int) -> Iterator[_Cluster]:
    """A scope may take the memory at which the smallest worker pauses; or this much, if none has a limit."""
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise InputError(f"`scheduler` {address!r} is not an address such as tcp://HOST:8786") from None
    except OSError:
        raise _lost(f"no Dask scheduler answered at {address}") from None
    with dask.config.set(_SETTINGS), client:
        (pool := _Cluster(client)).workers()
        try:
            client.register_plugin(_Job(job), pool.plugin)
            rooms, versions = zip(*client.run(_describe).values(), strict=True)
            pool.memory = min(filter(None, rooms), default=memory)
            for theirs in set(versions) - {__version__}:  # Dask itself compares those of NumPy and pandas.
                raise DependencyError(f"a Dask worker has pp-scope {theirs}, but this machine has {__version__}")
            yield pool
        except ImportError as error:
            raise DependencyError(f"install pp-scope on the scheduler and every worker: {error}") from None
        except (distributed.CancelledError, distributed.comm.CommClosedError):
            raise _lost() from None
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):  # The scheduler is gone, or never got the job.
                    client.unregister_worker_plugin(pool.plugin)


def _work(plugin: str, task: bytes) -> Any:
    return distributed.get_worker().plugins[plugin].job(pickle.loads(task)), []  # type: ignore[attr-defined]


def _describe(dask_worker: distributed.Worker) -> tuple[Any, str]:
    """The memory that a scope may take before this worker pauses, if it has a limit; and its version."""
    limit, share = dask_worker.memory_manager.memory_limit, dask_worker.memory_manager.memory_pause_fraction
    return limit and max(int(limit * (share or 1)) - LIBRARY_BYTES, 1), __version__


def _lost(message: str = "the Dask scheduler has gone") -> ConnectionError:
    return ConnectionError(None, f"{message}; run the same command again to resume")
