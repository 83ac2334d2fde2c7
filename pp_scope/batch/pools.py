"""Where tasks run: this process, workers on this machine, or a Dask cluster; and what happens when a worker dies."""

from __future__ import annotations

import os
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import Any

from pp_scope.batch import worker
from pp_scope.batch.memory import machine_bytes
from pp_scope.batch.output import Outcome
from pp_scope.batch.record import FAILED
from pp_scope.batch.work import TASKS_PER_WORKER, Job, Keyed, Pool, Task
from pp_scope.errors import DependencyError, InputError, issue
from pp_scope.io.progress import Progress, silent

#: Workers start only if they promise to save this many seconds, about what each spends on imports and compiling.
START_SECONDS = 4.0
#: A rough price of a scope, from the estimate of its memory. A sampler or an embedding model costs far more.
SECONDS_PER_SCOPE, SECONDS_PER_BYTE, COSTLY = 0.01, 20e-9, 20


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

    def start(
        self, predictor: Job, needs: Collection[int] | None = None, progress: Progress = silent
    ) -> AbstractContextManager[Pool]:
        """A pool for the job. ``needs`` is each scope's estimated memory: too little work stays in this process."""
        if self.scheduler:
            try:
                from pp_scope.batch.cluster import dask_pool
            except ImportError:
                raise DependencyError("`scheduler` needs Dask: pip install 'pp-scope[dask]'") from None
            return dask_pool(predictor, self.scheduler)
        if self.jobs != 1 and _pays(predictor, needs, self.jobs if self.jobs > 0 else os.cpu_count() or 1):
            import joblib

            if (jobs := joblib.effective_n_jobs(self.jobs)) > 1:
                return closing(_Processes(predictor, jobs if needs is None else min(jobs, len(needs))))
        return nullcontext(_Here(predictor, progress))


def _pays(job: Job, needs: Collection[int] | None, jobs: int) -> bool:
    if needs is None:
        return True
    rate = COSTLY if job.method != "ep" or job.adapter.parameters.embeddings is not None else 1
    seconds = [rate * (SECONDS_PER_SCOPE + SECONDS_PER_BYTE * need) for need in needs]
    return sum(seconds) - max([sum(seconds) / jobs, *seconds]) > START_SECONDS


class _Here:
    def __init__(self, job: Job, progress: Progress) -> None:
        self.job, self.progress, self.memory = job, progress, machine_bytes()

    def run(self, tasks: Iterator[Keyed]) -> Iterator[tuple[int, list[Outcome]]]:
        return ((key, self.job(task, self.progress)) for key, task in tasks)


class _Processes:
    """Workers are spawned, never forked, since JAX's threads do not survive a fork."""

    def __init__(self, job: Job, jobs: int) -> None:
        import cloudpickle

        self.jobs, self.memory = jobs, machine_bytes() // jobs
        self._pickled, self._executor = cloudpickle.dumps(job), None

    def run(self, tasks: Iterator[Keyed]) -> Iterator[tuple[int, list[Outcome]]]:
        executor = self._executor = self._executor or self._spawn()
        keys: dict[Future[Any], int] = {}
        try:
            while True:
                for key, task in islice(tasks, TASKS_PER_WORKER * self.jobs - len(keys)):
                    keys[executor.submit(worker.work, task)] = key
                if not keys:
                    return
                for future in wait(keys, return_when=FIRST_COMPLETED).done:
                    outcomes, caught = future.result()
                    issue(caught)
                    yield keys.pop(future), outcomes
        except BrokenExecutor:
            self.close()
            raise

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor = None

    def _spawn(self) -> Any:
        from joblib.externals import loky

        threads = str(max(1, loky.cpu_count() // self.jobs))
        settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
        settings["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or each worker would claim most of a shared GPU.
        environment = {name: os.environ.get(name, value) for name, value in settings.items()}
        given = os.getpid(), self._pickled
        return loky.ProcessPoolExecutor(self.jobs, initializer=worker.start, initargs=given, env=environment)


def run_tasks(pool: Pool, job: Job, tasks: Iterator[Task]) -> Generator[tuple[Task, list[Outcome]]]:
    """Every task with its outcomes, as they finish.

    When a worker dies, each scope that was under way runs again alone. That tells the one that kills workers,
    which gets flat predictions, from those that were merely beside it.
    """
    under_way: dict[int, Task] = {}
    keyed = enumerate(tasks)

    def tracked() -> Iterator[Keyed]:
        for key, task in keyed:
            under_way[key] = task
            yield key, task

    while True:
        try:
            for key, outcomes in pool.run(tracked()):
                yield under_way.pop(key), outcomes
            return
        except BrokenExecutor:
            if not under_way:
                raise
        while under_way:
            _, suspect = under_way.popitem()
            for _, rows in suspect.rows.by_scope():
                task = suspect._replace(rows=rows)
                try:
                    [(_, outcomes)] = pool.run(iter([(0, task)]))
                except BrokenExecutor:
                    outcomes = job(task._replace(refusal=task.refusal or f"{FAILED}its worker died"))
                yield task, outcomes
