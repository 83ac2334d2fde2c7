"""Where tasks run: this process, joblib's workers, or a Dask cluster; and what happens when a worker dies."""

from __future__ import annotations

import pickle
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import joblib

from pp_scope.batch.memory import machine_bytes
from pp_scope.batch.work import FAILED, Job, Outcome, Task
from pp_scope.errors import DependencyError, InputError

#: Small scopes travel to a worker together. A batch is closed when it reaches either number.
BATCH_SCOPES, BATCH_ROWS = 16, 1000


class Pool(NamedTuple):
    """``run`` takes tasks as workers come free, and raises ``BrokenExecutor`` if a worker dies."""

    run: Callable[[Iterable[Task]], Iterator[Outcome]]
    memory: int  # bytes, for each worker


@dataclass(frozen=True)
class Workers:
    """``jobs`` processes here (−1 for one to a core), or the cluster of the Dask ``scheduler``.

    ``memory`` is the budget for one scope, in bytes. By default it is a worker's share of its machine.
    """

    jobs: int = 1
    scheduler: str | None = None
    memory: int | None = None

    def __post_init__(self) -> None:
        if self.jobs == 0:
            raise InputError("--jobs must be 1 or more, or -1 for every core")
        if self.scheduler and self.jobs != 1:
            raise InputError("--jobs is for this machine and --scheduler for a cluster; give one of them")

    def start(self, predictor: Job) -> AbstractContextManager[Pool]:
        if self.scheduler:
            try:
                from pp_scope.batch.cluster import dask_pool
            except ImportError:
                raise DependencyError("--scheduler needs Dask: pip install 'pp-scope[dask]'") from None
            return dask_pool(predictor, self.scheduler)
        jobs = joblib.effective_n_jobs(self.jobs)
        if jobs == 1:
            return nullcontext(Pool(partial(map, predictor), machine_bytes()))
        return _joblib_pool(predictor, jobs)


def run_tasks(pool: Pool, predictor: Job, tasks: Iterator[Task]) -> Generator[tuple[Task, Outcome]]:
    """Every task with its outcome, as they finish.

    When a worker dies, each task that was under way runs again alone. That tells the one that kills workers,
    which gets flat predictions, from those that were merely beside it.
    """
    under_way: dict[int, Task] = {}

    def tracked() -> Iterator[Task]:
        for task in tasks:
            under_way[task.key] = task
            yield task

    while True:
        try:
            for outcome in pool.run(tracked()):
                yield under_way.pop(outcome.key), outcome
            return
        except BrokenExecutor:
            if not under_way:
                raise
        while under_way:
            _, task = under_way.popitem()
            try:
                [outcome] = pool.run([task])
            except BrokenExecutor:
                outcome = predictor(task._replace(refusal=task.refusal or f"{FAILED}its worker died"))
            yield task, outcome


def batches(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    """Small tasks in batches, since sending one costs about as much as adapting it.

    Batches begin with one task and grow as the run goes on, so that a short run still reaches every worker.
    """
    batch: list[Task] = []
    for sent, task in enumerate(tasks):
        batch.append(task)
        full = len(batch) >= min(BATCH_SCOPES, 1 + sent // BATCH_SCOPES)
        if full or sum(len(member.rows) for member in batch) >= BATCH_ROWS:
            yield batch
            batch = []
    if batch:
        yield batch


@contextmanager
def _joblib_pool(predictor: Job, jobs: int) -> Iterator[Pool]:
    """Workers are spawned, never forked, since JAX's threads do not survive a fork."""
    with tempfile.TemporaryDirectory(prefix="pp-scope-") as folder:
        path = Path(folder, "predictor")
        path.write_bytes(pickle.dumps(predictor))

        def run(tasks: Iterable[Task]) -> Iterator[Outcome]:
            parallel = joblib.Parallel(jobs, "loky", "generator_unordered", batch_size=1, max_nbytes=None)
            outcomes = parallel(joblib.delayed(_work)(path, batch) for batch in batches(tasks))
            try:
                for done in outcomes:
                    yield from done
            finally:
                with warnings.catch_warnings(action="ignore"):  # When interrupted, joblib warns of unused results.
                    outcomes.close()

        yield Pool(run, machine_bytes() // jobs)


def _work(path: Path, batch: list[Task]) -> list[Outcome]:
    return list(map(_load_once(path), batch))


@lru_cache(maxsize=1)
def _load_once(path: Path) -> Job:
    predictor: Job = pickle.loads(path.read_bytes())
    return predictor
