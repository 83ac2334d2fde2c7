"""What must hold of a process in which EP runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import jax

#: The id of the process that first asked. A forked child inherits the answer.
_first_process = cache(os.getpid)


@contextmanager
def precise_jax() -> Iterator[None]:
    """Double precision, for this thread alone. A child of a process that ran JAX lacks its threads, and would hang."""
    if _first_process() != os.getpid():
        raise RuntimeError(
            "this process was forked after adapting, so JAX cannot run in it; "
            "use n_jobs, joblib, or multiprocessing.get_context('spawn')"
        )
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield
