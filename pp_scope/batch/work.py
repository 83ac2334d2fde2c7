"""One scope's work, wherever it runs. Whatever goes wrong in adapting, its rows get predictions."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pp_scope.batch.rows import Rows

if TYPE_CHECKING:
    from pp_scope import Scope, ScopeClassifier

FAILED = "failed: "  # How the status of a failed scope begins.
FLAT_BLOCK_ROWS = 5_000

Inspect = Callable[["Scope", Rows], dict[str, Any]]
"""Runs beside an adapted scope, in its worker, and returns JSON data."""

# The filters that collect a scope's warnings are global, and the memory budget is for a whole process.
_ONE_AT_A_TIME = threading.Lock()


class Task(NamedTuple):
    """A scope to adapt; or, with a ``refusal`` to give as their status, rows to predict flat."""

    key: int
    name: str
    rows: Rows
    refusal: str | None = None


@dataclass(frozen=True)
class Record:
    """What happened to one scope. It holds JSON data only."""

    name: str
    rows: int
    status: str
    changed: int = 0  # rows whose prediction differs from the flat one
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.status.startswith(FAILED)


class Outcome(NamedTuple):
    key: int
    record: Record
    proba: NDArray[np.float64]
    labels: NDArray[np.intp]  # positions among the classes
    flat_labels: NDArray[np.intp]


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its tasks. It is sent to each worker once."""

    model: ScopeClassifier
    inspect: Inspect | None = None

    def __call__(self, task: Task) -> Outcome:
        with (
            _ONE_AT_A_TIME,
            warnings.catch_warnings(record=True, action="always", category=UserWarning) as seen,
        ):
            outcome = self._flat(task, task.refusal) if task.refusal else self._adapt_or_flat(task)
        messages = list(dict.fromkeys(str(warning.message) for warning in seen))
        return outcome._replace(record=replace(outcome.record, warnings=messages))

    def _adapt_or_flat(self, task: Task) -> Outcome:
        try:
            return self._adapt(task)
        except MemoryError:
            cause = "out of memory"
        except Exception as error:
            if os.environ.get("PP_SCOPE_DEBUG"):
                raise
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        # Outside the handler, so that the traceback no longer holds the failed attempt's arrays.
        return self._flat(task, FAILED + cause)

    def _adapt(self, task: Task) -> Outcome:
        scope = task.rows.adapt(self.model)
        place = {value: position for position, value in enumerate(task.rows.classes(self.model))}
        own = slice(len(task.rows))  # without the rows of its past
        labels, flat = (np.array([place[y] for y in ys[own]]) for ys in (scope.labels, scope.flat_labels))
        proba = np.empty_like(scope.proba[own])
        proba[:, [place[value] for value in scope.classes]] = scope.proba[own]
        details = self.inspect(scope, task.rows) if self.inspect else {}
        record = Record(task.name, len(labels), scope.status, int((labels != flat).sum()), details=details)
        return Outcome(task.key, record, proba, labels, flat)

    def _flat(self, task: Task, status: str) -> Outcome:
        rows = task.rows
        if rows.base_proba is not None:
            proba = rows.base_proba.to_numpy(copy=True)
        else:
            blocks = np.array_split(np.arange(len(rows)), -(-len(rows) // FLAT_BLOCK_ROWS))
            proba = np.vstack([self.model.predict_flat_proba(rows.take(block).inputs) for block in blocks])
        flat, classes = proba.argmax(axis=1), rows.classes(self.model)
        for row, label in rows.known_labels.items():
            proba[row] = [value == label for value in classes]
        labels = proba.argmax(axis=1)
        record = Record(task.name, len(rows), status, int((labels != flat).sum()))
        return Outcome(task.key, record, proba, labels, flat)
