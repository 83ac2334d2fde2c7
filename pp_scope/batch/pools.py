"""The one runner: rows are sorted into scopes, and adapted to in this process, in workers, or on a Dask cluster."""

from __future__ import annotations

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd
import psutil
from rich.filesize import decimal

from pp_scope.batch import worker
from pp_scope.batch.output import FAILED, Outcome
from pp_scope.batch.work import Job, Task
from pp_scope.errors import DependencyError, InputError, install_advice, issue
from pp_scope.features.blocks import is_full
from pp_scope.features.kinds import Integers
from pp_scope.io.output import temporary_space
from pp_scope.io.progress import Progress, silent
from pp_scope.scope.rows import Rows

#: Small scopes share a task, and so are read and scored together. A task is closed when it reaches either number.
TASK_SCOPES, TASK_ROWS = 64, 2000
#: Tasks grow by a scope for every so many scopes sent, so that a short run still reaches every worker.
GROWTH = 8
#: Workers start only if they promise to save this many seconds, about what each spends on imports and compiling.
START_SECONDS = 4.0
#: A rough price of a scope, from the estimate of its memory. A sampler or an embedding model costs far more.
SECONDS_PER_SCOPE, SECONDS_PER_BYTE, COSTLY = 0.01, 20e-9, 20
CHARACTERS_PER_WORD = 6
BYTES_PER_NUMBER, BYTES_PER_WORD, BYTES_PER_WORD_AND_CLASS, BYTES_PER_ROW_AND_CLASS = 70, 200, 16, 200
#: Where a container finds its limit, under versions 2 and 1 of Linux's control groups.
LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class Pool(Protocol):
    """Where tasks run. ``memory`` is each worker's, in bytes, and one that dies raises one of the ``deaths``."""

    memory: int
    deaths: Any

    def workers(self) -> int:
        """How many there are now."""

    def submit(self, task: Task) -> Future[tuple[list[Outcome], list[Warning]]]:
        """The task's outcomes, and any warnings of libraries."""

    def close(self) -> None:
        """Give up the tasks that are under way. Further ones may still be submitted."""


@dataclass(frozen=True)
class Workers:
    """Up to ``jobs`` processes here (−1 for one to a core), or the cluster of the Dask ``scheduler``.

    ``memory`` is the budget for one scope, in bytes. By default it is a worker's share of its machine.
    """

    jobs: int = 1
    scheduler: str | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.jobs, Integral) or self.jobs == 0:
            raise InputError(f"`jobs` must be 1 or more, or -1 for every core; got {self.jobs!r}")
        if self.scheduler and self.jobs != 1:
            raise InputError("`jobs` is for this machine and `scheduler` for a cluster; give one of them")

    def _start(self, job: Job, needs: Collection[int]) -> AbstractContextManager[Pool | None]:
        """``needs`` is each scope's estimated memory. Too little work gets no pool, and stays in this process."""
        if self.scheduler:
            try:
                from pp_scope.batch.cluster import dask_pool
            except ImportError:
                raise DependencyError(f"`scheduler` needs Dask: {install_advice('dask')}") from None
            return dask_pool(job, self.scheduler, machine_bytes())
        rate = COSTLY if job.adapter.method != "ep" or job.adapter.model.schema.embedder else 1
        seconds = [rate * (SECONDS_PER_SCOPE + SECONDS_PER_BYTE * need) for need in needs]
        share = sum(seconds) / (self.jobs if self.jobs > 0 else os.cpu_count() or 1)
        if sum(seconds) - max([share, *seconds]) > START_SECONDS:
            import joblib

            if (jobs := joblib.effective_n_jobs(self.jobs)) > 1:
                return closing(_Processes(job, min(jobs, len(needs))))
        return nullcontext()


class Spool:
    """The input, sorted into scopes. With a temporary ``file``, only the scopes in work need to be in memory."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file: Any = file
        #: What fetches each piece of each scope, in order of first appearance.
        self.pieces: dict[str, list[Callable[[], Rows]]] = defaultdict(list)
        self.sizes: Counter[str] = Counter()
        self.needs: Counter[str] = Counter()  # bytes, to adapt to each scope

    def add(self, chunk: Rows) -> None:
        """Rows of any scopes, or of one window."""
        needs, past = row_bytes(chunk), row_bytes(chunk.past).sum() if chunk.past else 0
        for name, members in chunk.members().items():
            fetch = partial(chunk.take, members)
            if self._file:
                with temporary_space():
                    fetch = partial(self._read, self._file.tell())
                    pickle.dump(chunk.take(members), self._file, pickle.HIGHEST_PROTOCOL)
                    self._file.flush()
            self.pieces[name].append(fetch)
            self.sizes[name] += len(members)
            self.needs[name] += int(needs[members].sum() + past)

    def tasks(self, budget: float, finished: Container[str]) -> Iterator[Task]:
        """The largest first, so that no worker is left with a long scope when the others are done."""
        held: list[Rows] = []
        size = 0
        for sent, (name, need) in enumerate(item for item in self.needs.most_common() if item[0] not in finished):
            if not name or need > budget:  # These come piece by piece, since they may not fit in memory together.
                status = "flat: the row has no scope"
                if name:
                    status = f"{FAILED}needs about {decimal(need)}, over the memory budget of {decimal(int(budget))}"
                yield from (Task([fetch()], status) for fetch in self.pieces[name])
                continue
            held.append(rows := Rows.join([fetch() for fetch in self.pieces[name]]))
            size += len(rows) + len(rows.past or ())
            if size >= TASK_ROWS or need * TASK_SCOPES > budget or len(held) > min(TASK_SCOPES - 1, sent // GROWTH):
                yield Task(held)
                held, size = [], 0
        if held:
            yield Task(held)

    def _read(self, offset: int) -> Any:
        self._file.seek(offset)
        return pickle.load(self._file)


def run(
    job: Job, spool: Spool, workers: Workers, finished: Container[str] = (), progress: Progress = silent
) -> Generator[list[Outcome]]:
    """The outcomes of each task, as it ends, for all the scopes that are not ``finished``."""
    with workers._start(job, [need for name, need in spool.needs.items() if name not in finished]) as pool:
        # Rows that are in memory already are always tried.
        budget = workers.memory or (np.inf if not spool._file else pool.memory if pool else machine_bytes())
        tasks = spool.tasks(budget, finished)
        yield from _in_pool(pool, job, tasks) if pool else (job(task, progress) for task in tasks)


def row_bytes(rows: Rows) -> Integers:
    """The memory that adapting takes for each row, beyond the libraries and the model.

    A word, a category or a non-zero of a sparse matrix has a weight for each class. A measurement has not.
    """
    inputs, n_classes = rows.inputs, len(rows.classes)
    per_word, needs = BYTES_PER_WORD + BYTES_PER_WORD_AND_CLASS * n_classes, n_classes * BYTES_PER_ROW_AND_CLASS
    if not isinstance(inputs, pd.DataFrame):
        return needs + np.diff(inputs.indptr).astype(int) * (BYTES_PER_NUMBER if is_full(inputs) else per_word)

    def of(cell: Any) -> int:
        if isinstance(cell, str):
            return (1 + len(cell) // CHARACTERS_PER_WORD) * per_word
        return BYTES_PER_NUMBER * (len(cell) if isinstance(cell, list | np.ndarray) else 1)

    others = inputs.select_dtypes(exclude=["number", "bool"]).to_numpy(object)
    needs += BYTES_PER_NUMBER * (inputs.shape[1] - others.shape[1])
    return needs + np.vectorize(of, [int])(others).sum(axis=1)


def machine_bytes() -> int:
    """This machine's memory, or its container's."""
    limits: list[int] = [psutil.virtual_memory().total]
    for path in LIMIT_FILES:
        with suppress(OSError, ValueError):  # No such file, or "max".
            limits.append(int(path.read_bytes()))
    return min(limits)


class _Processes:
    """Workers are spawned, never forked, since JAX's threads do not survive a fork."""

    deaths: Any = BrokenExecutor

    def __init__(self, job: Job, jobs: int) -> None:
        import cloudpickle

        self._jobs, self.memory = jobs, machine_bytes() // jobs
        self._pickled = cloudpickle.dumps(job)
        self._executor: Any = None

    def workers(self) -> int:
        return self._jobs

    def submit(self, task: Task) -> Any:
        from joblib.externals import loky

        if not self._executor:
            threads = str(max(1, loky.cpu_count() // self._jobs))
            settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
            settings["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or each worker would claim most of a shared GPU.
            environment = {name: os.environ.get(name, value) for name, value in settings.items()}
            given = os.getpid(), self._pickled
            self._executor = loky.ProcessPoolExecutor(
                self._jobs, initializer=worker.start, initargs=given, env=environment
            )
        return self._executor.submit(worker.work, task)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor = None


def _in_pool(pool: Pool, job: Job, tasks: Iterator[Task], is_suspect: bool = False) -> Iterator[list[Outcome]]:
    """When a worker dies, each scope that was under way runs again alone.

    That tells the one that kills workers, which gets flat predictions, from those that were merely beside it.
    """
    under_way: list[Task] = []
    futures: dict[Future[Any], Task] = {}
    while True:
        try:
            # One at work and one waiting, so that a worker is not idle while results travel.
            for task in islice(tasks, max(2 * pool.workers() - len(under_way), 0)):
                under_way.append(task)
                futures[pool.submit(task)] = task
            if not under_way:
                return
            for future in wait(futures, worker.WATCH_SECONDS, FIRST_COMPLETED).done:
                outcomes, caught = future.result()
                under_way.remove(futures.pop(future))
                issue(caught)
                yield outcomes
        except pool.deaths:
            pool.close()
            for task in under_way:
                for rows in task.scopes:
                    if is_suspect or task.refusal:
                        yield job(Task([rows], task.refusal or f"{FAILED}its worker died"))
                    else:
                        yield from _in_pool(pool, job, iter([Task([rows])]), is_suspect=True)
            under_way, futures = [], {}
