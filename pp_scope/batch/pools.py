"""Worker processes on this machine. This imports nothing heavy, so that they start side by side."""

from __future__ import annotations

import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor
from functools import cache, partial
from typing import Any

import cloudpickle
from joblib.externals import loky

_WATCH_SECONDS = 0.5

_pickled_job = b""


class Processes:
    """A `Pool` whose workers are spawned, never forked, since JAX's threads do not survive a fork."""

    deaths = BrokenExecutor

    def __init__(self, job: object, count: int, memory: int) -> None:
        self._count, self.memory = count, memory // count
        threads = str(loky.cpu_count() // count or 1)
        settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
        settings["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or each worker would claim most of a shared GPU.
        given = os.getpid(), cloudpickle.dumps(job)
        self._start = partial(
            loky.ProcessPoolExecutor, count, initializer=_keep, initargs=given, env=settings | os.environ
        )
        self._executor = self._start()

    def workers(self) -> int:
        return self._count

    def submit(self, task: object) -> Any:
        try:
            return self._executor.submit(_work, task)
        except BrokenExecutor:  # One death ends them all.
            self._executor = self._start()
            return self.submit(task)

    def close(self) -> None:
        """Give up the tasks that are under way."""
        self._executor.shutdown(kill_workers=True)


def _keep(parent: int, pickled_job: bytes) -> None:
    """Keep the job, in memory alone; and end this process when its parent ends, however that happens."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    global _pickled_job
    _pickled_job = pickled_job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to answer.
    threading.Thread(target=watch, daemon=True).start()


def _work(task: object) -> tuple[Any, list[Any]]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as seen:
        return _job()(task), [warning.message for warning in seen]


@cache
def _job() -> Any:
    return pickle.loads(_pickled_job)
