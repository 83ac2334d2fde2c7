"""What a worker process on this machine runs. It imports nothing heavy, so that workers start side by side."""

from __future__ import annotations

import os
import pickle
import signal
import threading
import time
import warnings
from functools import cache
from typing import Any

WATCH_SECONDS = 0.5

_pickled_job = b""


def start(parent: int, pickled_job: bytes) -> None:
    """Keep the job, in memory alone; and end this process when its parent ends, however that happens."""
    global _pickled_job
    _pickled_job = pickled_job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to answer.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def work(task: Any) -> tuple[Any, list[Any]]:
    """The task's outcomes, and any warnings of libraries, for the parent to give. This process is ours alone."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as seen:
        return _job()(task), [warning.message for warning in seen]


@cache
def _job() -> Any:
    return pickle.loads(_pickled_job)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    os._exit(1)
