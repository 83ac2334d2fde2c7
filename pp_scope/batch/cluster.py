"""Tasks on a Dask cluster. Only this module needs Dask."""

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

from pp_scope.batch.work import Job, Task
from pp_scope.errors import DependencyError, InputError
from pp_scope.version import __version__

CONNECT_SECONDS, NO_WORKER_SECONDS, STALL_SECONDS, POLL_SECONDS = 10, 120, 30, 0.2
#: What a worker holds before its first scope: Python, Dask, pandas and JAX.
LIBRARY_BYTES = 400_000_000

_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "4GB"}  # A scope's rows travel with its task.


class _Model(distributed.WorkerPlugin):
    """The scheduler hands a plugin once to each worker, including those that join or restart later."""

    def __init__(self, job: Job) -> None:
        self.pickled = cloudpickle.dumps(job)

    @cached_property
    def job(self) -> Any:
        return pickle.loads(self.pickled)


class _Cluster:
    """Dask itself moves a dead worker's tasks to another, and gives up on one that has outlived several."""

    deaths: Any = distributed.KilledWorker

    def __init__(self, client: distributed.Client, memory: int) -> None:
        self.client, self.memory, self.plugin = client, memory, f"pp-scope-{uuid4().hex}"
        self._executor, self._moved = client.get_executor(pure=False), time.monotonic()

    def workers(self) -> int:
        """It waits for the first. A paused one finishes the task in hand, and takes no other until its memory falls."""
        deadline = time.monotonic() + NO_WORKER_SECONDS
        while (
            not (workers := self.client.scheduler_info(n_workers=-1).get("workers")) or self.client.status != "running"
        ):
            if self.client.status != "running":
                raise _lost("the Dask scheduler has gone")
            if time.monotonic() > deadline:
                raise _lost(f"the Dask scheduler has had no workers for {NO_WORKER_SECONDS} s")
            time.sleep(POLL_SECONDS)
        if any(
            each["status"] != "paused" or each["metrics"]["task_counts"].get("executing") for each in workers.values()
        ):
            self._moved = time.monotonic()
        elif time.monotonic() - self._moved > STALL_SECONDS:
            limit = min(each["memory_limit"] for each in workers.values())
            raise _lost(
                f"every Dask worker has paused for lack of memory, so raise their limit of {limit / 1e6:,.0f} MB"
            )
        return len(workers)

    def submit(self, task: Task) -> Any:
        """As bytes, or Dask would search every cell for the keys of other tasks."""
        return self._executor.submit(_work, self.plugin, pickle.dumps(task))

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        self._executor = self.client.get_executor(pure=False)


@contextmanager
def dask_pool(job: Job, address: str, memory: int) -> Iterator[_Cluster]:
    """A scope may take the ``memory`` at which the smallest worker pauses; or this much, if none has a limit."""
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError):
        raise InputError(f"`scheduler` {address!r} is not an address such as tcp://HOST:8786") from None
    except OSError:
        raise _lost(f"no Dask scheduler answered at {address} within {CONNECT_SECONDS} s") from None
    with dask.config.set(_SETTINGS), client:
        pool = _Cluster(client, memory)
        try:
            pool.workers()
            client.register_plugin(_Model(job), pool.plugin)
            found = client.run(_describe).values()
            pool.memory = max(0, int(min((room for room, _ in found if room is not None), default=memory)))
            for theirs in {version for _, version in found} - {__version__}:  # Dask compares NumPy's and pandas's.
                raise DependencyError(f"a Dask worker has pp-scope {theirs}, but this machine has {__version__}")
            yield pool
        except ImportError as error:
            raise DependencyError(f"install pp-scope on the scheduler and every worker: {error}") from None
        except (distributed.CancelledError, distributed.comm.CommClosedError):
            raise _lost("the Dask scheduler has gone") from None
        finally:
            if client.status == "running":
                with suppress(OSError, ValueError):  # The scheduler is gone, or never got the model.
                    client.unregister_worker_plugin(pool.plugin)


def _work(plugin: str, task: bytes) -> Any:
    model: Any = distributed.get_worker().plugins[plugin]
    return model.job(pickle.loads(task)), []


def _describe(dask_worker: distributed.Worker) -> tuple[float | None, str]:
    """The memory that a scope may take before this worker pauses, if it has a limit; and its version."""
    limit, share = dask_worker.memory_manager.memory_limit, dask_worker.memory_manager.memory_pause_fraction
    return limit * (share or 1) - LIBRARY_BYTES if limit else None, __version__


def _lost(message: str) -> ConnectionError:
    return ConnectionError(None, f"{message}; run the same command again to resume")
