"""The one path for many scopes: adapt to each, wherever it runs, or else give its rows flat predictions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from pp_scope.batch.output import Extras, Outcome, joined_table, own_review
from pp_scope.batch.record import FAILED, Record
from pp_scope.batch.rows import Positions, Rows, by_position
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.tags import read_cells
from pp_scope.inference import METHODS
from pp_scope.io.cells import warn
from pp_scope.io.progress import Progress, silent
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adapter, Read
from pp_scope.scope.result import Scope
from pp_scope.spellings import Classes

FLAT_BLOCK_ROWS = 5_000
#: Small scopes share a task, and so are read and scored together. A task is closed when it reaches either number.
TASK_SCOPES, TASK_ROWS = 64, 2000
#: Tasks grow by a scope for every so many scopes sent, so that a short run still reaches every worker.
GROWTH = 8
TASKS_PER_WORKER = 2  # One at work and one waiting, so that a worker is not idle while results travel.

Inspect = Callable[[Scope, Rows], dict[str, Any]]
"""Runs beside an adapted scope, in its worker, and returns JSON data."""


class Task(NamedTuple):
    """Whole scopes to adapt to; or, with a ``refusal`` to give as their status, rows to predict flat."""

    rows: Rows
    refusal: str | None = None


Keyed = tuple[int, Task]


class Pool(Protocol):
    """Where tasks run. ``memory`` is each worker's, in bytes."""

    memory: int

    def run(self, tasks: Iterator[Keyed]) -> Iterator[tuple[int, list[Outcome]]]:
        """Takes tasks as workers come free, and raises ``BrokenExecutor`` if a worker dies."""


def bundles(sizes: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    """The names of the scopes of each task, given each scope's name and rows."""
    names: list[str] = []
    rows = 0
    for sent, (name, size) in enumerate(sizes):
        if names and rows + size > TASK_ROWS:
            yield names
            names, rows = [], 0
        names.append(name)
        rows += size
        if len(names) >= min(TASK_SCOPES, 1 + sent // GROWTH):
            yield names
            names, rows = [], 0
    if names:
        yield names


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its tasks. It is sent to each worker once.

    The ``adapter`` must have a model: see `Rows.ready`. With no ``extras``, an outcome has neither cells nor health.
    """

    adapter: Adapter
    method: str = "ep"
    class_mixes: Mapping[str, Any] = field(default_factory=dict)  # by scope
    extras: Extras | None = None
    inspect: Inspect | None = None
    keep_scopes: bool = False
    keep_predictors: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"`method` must be one of {', '.join(METHODS)}; got {self.method!r}")

    @property
    def thresholds(self) -> Floats | None:
        """The probability from which a row has each class, if those are tags."""
        return self.adapter.tagging.thresholds if self.adapter.tagging else None

    def __call__(self, task: Task, progress: Progress = silent) -> list[Outcome]:
        """An outcome for each of the task's scopes. Whatever goes wrong in adapting, its rows get predictions."""
        scopes = task.rows.members()
        if task.refusal:
            return [self._flat(task.rows, members, task.refusal) for members in scopes.values()]
        whole = task.rows.with_past()
        read, cause = _attempt(lambda: self.adapter.read(whole.inputs, progress))
        if read is None and len(scopes) > 1:  # Each is tried alone, so that only the culprit fails.
            return [self(Task(task.rows.take(rows)))[0]._replace(members=rows) for rows in scopes.values()]
        outcomes = []
        for members in scopes.values():
            outcome = None
            if read is not None:
                outcome, cause = _attempt(lambda: self._adapt(task.rows, whole, read, members))  # noqa: B023
            outcomes.append(outcome or self._flat(task.rows, members, FAILED + cause))
        return outcomes

    def _adapt(self, rows: Rows, whole: Rows, read: Read, members: Positions) -> Outcome:
        name, n = rows.scopes[members[0]], len(members)
        alone = n == len(rows)
        among = slice(None) if alone else members
        scope = self.adapter.adapt(
            read if alone else read.take(members),
            by_position(whole.known, among) or None,
            class_mix=self.class_mixes.get(name, rows.class_mix),
            method=self.method,
            **whole.outside(among),
        )
        details = self.inspect(scope, rows if alone else rows.take(members)) if self.inspect else {}
        record = Record(name, n, scope.status, details=details)
        proba, flat = (self._in_columns(each[:n], scope.classes) for each in (scope.proba, scope.flat_proba))
        return self._finish(Outcome(record, members, proba, flat, {}, scope.notices, scope), rows)

    def _in_columns(self, proba: Floats, classes: Any) -> Floats:
        """With a column for each class of the run."""
        if len(classes) == len(every := self.adapter.all_classes):
            return proba
        wide = np.zeros((len(proba), len(every)))
        wide[:, list(map(Classes(every).find, classes.tolist()))] = proba  # type: ignore[index]
        return wide

    def _flat(self, rows: Rows, members: Positions, status: str) -> Outcome:
        blocks = map(rows.take, np.array_split(members, -(-len(members) // FLAT_BLOCK_ROWS)))
        flat = np.vstack([self.adapter.flat_proba(block.inputs, **block.outside()) for block in blocks])
        flat = self._in_columns(flat, self.adapter.classes)
        proba, classes = flat.copy(), Classes(self.adapter.all_classes)
        for row, label in by_position(rows.known, members).items():
            if self.adapter.tagging:
                [said] = read_cells([[label]], self.adapter.all_classes, "known labels").matrix
                proba[row] = np.where(np.isnan(said), proba[row], said)
            elif (position := classes.find(label)) is not None:
                proba[row] = np.arange(proba.shape[1]) == position
        return self._finish(
            Outcome(Record(rows.scopes[members[0]], len(members), status), members, proba, flat, {}), rows
        )

    def _finish(self, outcome: Outcome, rows: Rows) -> Outcome:
        outcome = outcome._replace(thresholds=self.thresholds)
        cells, health, notices, details = {}, {}, list(outcome.notices), outcome.record.details
        if self.extras:
            drawn = by_position(rows.drawn, outcome.members)
            if known := drawn.keys() & by_position(rows.known, outcome.members).keys():
                notices.append(
                    ScopeWarning(f"{len(known)} random label(s) are known labels too, so they judge nothing")
                )
                drawn = {row: label for row, label in drawn.items() if row not in known}
            cells = self.extras.cells(outcome, rows, self.adapter.all_classes.tolist())
            health = health_of(outcome, drawn)
            if outcome.scope and (max_error := self.extras.max_error) is not None:
                details = details | {"review": int(cells["review"].sum())}
                if shortfall := own_review(outcome.scope, rows, outcome.members).shortfall(max_error):
                    health["alerts"].append(shortfall)
        record = replace(
            outcome.record,
            changed=outcome.changed,
            warnings=list(dict.fromkeys(map(str, notices))),
            details=details,
            health=health,
        )
        scope = outcome.scope if self.keep_scopes else None
        predictor = outcome.scope.predictor if outcome.scope and self.keep_predictors else None
        return outcome._replace(record=record, cells=cells, notices=tuple(notices), scope=scope, predictor=predictor)


def predicted(adapter: Adapter, rows: Rows) -> tuple[Scope, pd.DataFrame]:
    """The `Scope` of one scope's rows, and the table that `predict` writes for them, in the order of the rows."""
    adapter, rows = rows.ready(adapter)
    adapter = adapter.vetted(rows.labels_in_reach, rows.classes(adapter), warn)
    [outcome] = Job(adapter, extras=Extras(), keep_scopes=True)(Task(rows))
    if outcome.scope is None:
        raise InputError(f"`predict` gives these rows flat predictions ({outcome.record.status})")
    table = joined_table([(rows, outcome)], outcome.scope.classes)
    return outcome.scope, table.iloc[np.argsort(np.argsort(rows.positions))]


def health_of(outcome: Outcome, random_labels: Mapping[int, Any]) -> dict[str, Any]:
    """`Scope.health` of a scope's own rows. Of rows that were never adapted to, only the flat model has a view."""
    if outcome.scope:
        return dict(outcome.scope.health(random_labels or None, among=np.arange(len(outcome.proba))))
    return {
        "expected_error": float(1 - outcome.confidence.mean()),
        "error_interval": [0.0, 1.0],
        "alerts": [f"These rows have flat predictions, and their health was not checked ({outcome.record.status})."],
    }


def _attempt(work: Callable[[], Any]) -> tuple[Any, str]:
    """The result; or None and the cause, once the traceback no longer holds the failed attempt's arrays."""
    try:
        return work(), ""
    except MemoryError:
        return None, "out of memory"
    except Exception as error:
        if os.environ.get("PP_SCOPE_DEBUG"):
            raise
        return None, " ".join(f"{type(error).__name__}: {error}".split())[:200]
