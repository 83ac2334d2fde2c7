"""The one runner: rows are sorted into scopes, and adapted to in this process, in workers, or on a Dask cluster."""

from __future__ import annotations

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import pandas as pd
import psutil
from rich.filesize import decimal

from pp_scope.batch.output import FAILED, Extras, Outcome, Record, known_truth, own_review, random_labels
from pp_scope.errors import DependencyError, InputError, install_advice, issue
from pp_scope.features.blocks import is_full
from pp_scope.features.kinds import LISTS, Integers, Labels
from pp_scope.features.labels import class_positions
from pp_scope.io.output import temporary_space
from pp_scope.io.progress import Progress, silent
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows, joined
from pp_scope.target import Target

#: Small scopes share a task, and so are read together, until they need these bytes or this part of a worker's share.
TASK_BYTES, TASK_SHARE = 20_000_000, 0.1
FLAT_BLOCK_ROWS = 5_000
#: Workers start only if they promise to save this many seconds, about what each spends on imports and compiling.
START_SECONDS = 4.0
#: A rough price of a scope, from the estimate of its memory. A sampler or an embedding model costs far more.
SECONDS_PER_SCOPE, SECONDS_PER_BYTE, COSTLY = 0.01, 20e-9, 20
CHARACTERS_PER_WORD = 6
BYTES_PER_NUMBER, BYTES_PER_WORD, BYTES_PER_WORD_AND_CLASS, BYTES_PER_ROW_AND_CLASS = 70, 200, 16, 200
#: Where a container finds its limit, under versions 2 and 1 of Linux's control groups.
LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

#: Whole scopes to adapt to; or, with a status to give them, rows to predict flat.
Task = tuple[list[Rows], str | None]


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its tasks. It is sent to each worker once.

    The ``adapter`` comes from `Adapter.for_run`. With no ``extras``, an outcome has neither a table nor health.
    ``inspect`` runs beside each adapted scope, and returns the JSON data of its record's details.
    """

    adapter: Adapter
    extras: Extras | None = None
    inspect: Callable[[Scope, Rows], dict[str, Any]] | None = None
    keep_scopes: bool = False

    @cached_property
    def target(self) -> Target:
        """With the model's classes, and those that any scope adds."""
        return self.adapter.model.with_classes(self.adapter.added).target

    def __call__(self, task: Task, progress: Progress = silent) -> list[Outcome]:
        """An outcome for each of the task's scopes. Whatever goes wrong in adapting, its rows get predictions."""
        scopes, status = task
        if not status:
            try:
                return list(self._adapted(scopes, progress))
            except Exception as error:
                if os.environ.get("PP_SCOPE_DEBUG"):
                    raise
                cause = "out of memory" if isinstance(error, MemoryError) else f"{type(error).__name__}: {error}"
                status = FAILED + " ".join(cause.split())[:200]
        if scopes[1:]:  # Each is tried alone, so that only the culprit fails.
            return [self(([rows], None))[0] for rows in scopes]
        return [self._flat(scopes[0], status)]

    def outcome(self, rows: Rows, proba: Floats, flat: Floats, scope: Scope | None, status: str) -> Outcome:
        """For a scope's rows. They have no ``scope`` if they were never adapted to."""
        target, extras, notices = self.target, self.extras, scope.notices if scope else ()
        changed = int((target.chosen(proba) != target.chosen(flat)).any(axis=1).sum())
        details = self.inspect(scope, rows) if scope and self.inspect else {}
        told = list(map(str, notices))
        health: Any = {}
        table: Any = extras and extras.table(target, rows, proba, flat, scope, status)
        if extras and scope:
            health = scope.health(random_labels(rows, told.append), among=range(len(rows)))
            if extras.max_error is not None:
                details["review"] = int(table["review"].sum())
                health["alerts"] += filter(None, [own_review(scope, rows).shortfall(extras.max_error)])
        elif extras:
            health = {
                "expected_error": float(1 - target.confidence(proba).mean()),
                "error_interval": [0.0, 1.0],
                "alerts": [f"These rows have flat predictions, and their health was not checked ({status})."],
            }
        record = Record(rows.scopes[0], len(rows), status, changed, told, details, health)
        return Outcome(record, rows.positions, proba, flat, table, notices, scope if self.keep_scopes else None)

    def _adapted(self, scopes: list[Rows], progress: Progress) -> Iterator[Outcome]:
        wholes, start = list(map(Rows.with_past, scopes)), 0
        read = self.adapter.model.read(joined([whole.inputs for whole in wholes]), progress)
        read = read if self.extras or self.inspect or self.keep_scopes else read.unexplained()
        for rows, whole in zip(scopes, wholes, strict=True):
            own = read.take(np.arange(start, start := start + len(whole))) if scopes[1:] else read
            scope = self.adapter.adapt(whole, own)
            proba, flat = (self._widened(each[: len(rows)], scope.classes) for each in (scope.proba, scope.flat_proba))
            yield self.outcome(rows, proba, flat, scope, scope.status)

    def _flat(self, rows: Rows, status: str) -> Outcome:
        blocks = map(rows.take, np.array_split(np.arange(len(rows)), 1 + len(rows) // FLAT_BLOCK_ROWS))
        flat = self._widened(np.vstack(list(map(self.adapter.flat_proba, blocks))), self.adapter.model.classes)
        truth = known_truth(self.target, rows)
        return self.outcome(rows, np.where(np.isnan(truth), flat, truth), flat, None, status)

    def _widened(self, proba: Floats, classes: Labels) -> Floats:
        """With a column for each class of the run."""
        every = self.target.classes
        return proba @ np.eye(len(every))[class_positions(classes, every, "a scope")] if self.adapter.added else proba


class Pool(Protocol):
    """Where tasks run. ``memory`` is each worker's, in bytes, and one that dies raises one of the ``deaths``."""

    memory: int
    deaths: Any

    def workers(self) -> int:
        """How many there are now."""

    def submit(self, task: Task) -> Future[tuple[list[Outcome], list[Warning]]]:
        """The task's outcomes, and any warnings of libraries."""


@dataclass(frozen=True)
class Workers:
    """Up to ``jobs`` processes here (−1 for one to a core), or the cluster of the Dask ``scheduler``.

    ``memory`` is the budget for one scope, in bytes. By default it is a worker's share of its machine.
    """

    jobs: int = 1
    scheduler: str | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.jobs, Integral) and self.jobs):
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
        count = self.jobs
        if count < 0:
            from joblib import effective_n_jobs

            count = effective_n_jobs(count)
        if sum(seconds) - max([sum(seconds) / count, *seconds]) <= START_SECONDS:
            return nullcontext()
        from pp_scope.batch.pools import Processes

        return closing(Processes(job, min(count, len(needs)), machine_bytes()))


class Spool:
    """The input, sorted into scopes. With a temporary ``file``, only the scopes in work need to be in memory."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.file: Any = file
        #: What fetches each piece of each scope, in order of first appearance.
        self.pieces: dict[str, list[Callable[[], Rows]]] = defaultdict(list)
        #: The bytes that it takes to adapt to each scope that is still to be done.
        self.needs: Counter[str] = Counter()

    def add(self, chunk: Rows) -> None:
        """Rows of any scopes, or of one window."""
        needs = row_bytes(chunk.with_past())
        for name, members in chunk.members().items():
            fetch = partial(chunk.take, members)
            if self.file:
                with temporary_space():
                    piece, fetch = fetch(), partial(self._read, self.file.tell())
                    pickle.dump(piece, self.file)
                    self.file.flush()
            self.pieces[name].append(fetch)
            self.needs[name] += needs[members].sum() + needs[len(chunk) :].sum()

    def tasks(self, budget: float, workers: int) -> Iterator[Task]:
        """The largest first, so that no worker is left with a long scope when the others are done."""
        held, size, full = [], 0, min(TASK_BYTES, TASK_SHARE * self.needs.total() / workers)
        for name, need in self.needs.most_common():
            pieces = (fetch() for fetch in self.pieces[name])
            if name and need <= budget:
                held.append(Rows.join(list(pieces)))
                if (size := size + need) >= full:
                    yield held, None
                    held, size = [], 0
            else:  # These come piece by piece, since they may not fit in memory together.
                status = "flat: the row has no scope"
                if name:
                    status = f"{FAILED}needs about {decimal(need)}, over the memory budget of {decimal(int(budget))}"
                yield from (([piece], status) for piece in pieces)
        if held:
            yield held, None

    def _read(self, offset: int) -> Any:
        self.file.seek(offset)
        return pickle.load(self.file)


def run(job: Job, spool: Spool, workers: Workers, progress: Progress = silent) -> Generator[list[Outcome]]:
    """The outcomes of each task, as it ends. Rows that are in memory already have no budget."""
    with workers._start(job, spool.needs.values()) as pool:
        budget = workers.memory or (pool.memory if pool else machine_bytes()) if spool.file else np.inf
        tasks = spool.tasks(budget, pool.workers() if pool else 1)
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
        return BYTES_PER_NUMBER * (len(cell) if isinstance(cell, LISTS) else 1)

    others = inputs.select_dtypes(exclude=["number", "bool"]).to_numpy(object)
    needs += BYTES_PER_NUMBER * (inputs.shape[1] - others.shape[1])
    return needs + np.vectorize(of, [int])(others).sum(axis=1)


def machine_bytes() -> int:
    """This machine's memory, or its container's."""
    memory: int = psutil.virtual_memory().total
    for path in LIMIT_FILES:
        with suppress(OSError, ValueError):  # No such file, or "max".
            memory = min(memory, int(Path(path).read_bytes()))
    return memory


def _in_pool(pool: Pool, job: Job, tasks: Iterator[Task], is_suspect: bool = False) -> Iterator[list[Outcome]]:
    """A scope whose worker dies runs again alone, once the others are done.

    That tells the one that kills workers, which gets flat predictions, from those that were merely beside it.
    """
    under_way: dict[Future[Any], Task] = {}
    suspects: list[Task] = []
    while True:
        # One at work and one waiting, so that a worker is not idle while results travel.
        under_way |= {pool.submit(task): task for task in islice(tasks, max(2 * pool.workers() - len(under_way), 0))}
        if not under_way:
            break
        for future in wait(under_way, 1, FIRST_COMPLETED).done:
            scopes, status = under_way.pop(future)
            try:
                outcomes, caught = future.result()
            except pool.deaths:
                suspects += [([rows], status) for rows in scopes]
            else:
                issue(caught)
                yield outcomes
    for scopes, status in suspects:
        if is_suspect:
            yield job((scopes, status or f"{FAILED}its worker died"))
        else:
            yield from _in_pool(pool, job, iter([(scopes, status)]), is_suspect=True)
