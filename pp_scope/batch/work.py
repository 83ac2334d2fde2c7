"""What a worker does: adapt to each scope of a task, or else give its rows flat predictions."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.output import FAILED, Extras, Outcome, Record, output_table, own_review, random_labels, taught
from pp_scope.errors import InputError, warn
from pp_scope.features.kinds import Labels
from pp_scope.features.tags import read_cells
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.model import Read
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows, joined
from pp_scope.spellings import Classes
from pp_scope.target import Target

FLAT_BLOCK_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class Task:
    """Whole scopes to adapt to; or, with a ``refusal`` to give as their status, rows to predict flat."""

    scopes: list[Rows]
    refusal: str | None = None


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its tasks. It is sent to each worker once.

    The ``adapter`` comes from `Adapter.for_run`. With no ``extras``, an outcome has neither cells nor health.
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
        if task.refusal:
            return [self._flat(rows, task.refusal) for rows in task.scopes]
        wholes = [rows.with_past() for rows in task.scopes]
        read = _attempt(self.adapter.model.read, joined([whole.inputs for whole in wholes]), progress)
        if isinstance(read, str):  # Each is tried alone, so that only the culprit fails.
            return [self(Task([rows], None if wholes[1:] else read))[0] for rows in task.scopes]
        outcomes, start = [], 0
        for rows, whole in zip(task.scopes, wholes, strict=True):
            own = read.take(np.arange(start, start := start + len(whole))) if wholes[1:] else read
            outcome = _attempt(self._adapted, rows, whole, own)
            outcomes.append(self._flat(rows, outcome) if isinstance(outcome, str) else outcome)
        return outcomes

    def outcome(self, rows: Rows, proba: Floats, flat: Floats, scope: Scope | None, status: str) -> Outcome:
        """For a scope's rows. They have no ``scope`` if they were never adapted to."""
        health: dict[str, Any] = {}
        details = self.inspect(scope, rows) if scope and self.inspect else {}
        drawn, notices = random_labels(rows)
        cells = self.extras.cells(self.target, rows, proba, flat, scope, status) if self.extras else {}
        if self.extras and scope:
            health = dict(scope.health(drawn or None, among=np.arange(len(rows))))
            if (max_error := self.extras.max_error) is not None:
                details["review"] = int(cells["review"].sum())
                health["alerts"] += filter(None, [own_review(scope, rows).shortfall(max_error)])
        elif self.extras:
            health = {
                "expected_error": float(1 - self.target.confidence(proba).mean()),
                "error_interval": [0.0, 1.0],
                "alerts": [f"These rows have flat predictions, and their health was not checked ({status})."],
            }
        told = (*(scope.notices if scope else ()), *notices)
        changed = int((self.target.chosen(proba) != self.target.chosen(flat)).any(axis=1).sum())
        record = Record(
            rows.scopes[0], len(rows), status, changed, list(dict.fromkeys(map(str, told))), details, health
        )
        return Outcome(record, rows.positions, proba, flat, cells, told, scope if self.keep_scopes else None)

    def _adapted(self, rows: Rows, whole: Rows, read: Read) -> Outcome:
        scope = self.adapter.adapt(whole, read)
        proba, flat = (self._widened(each[: len(rows)], scope.classes) for each in (scope.proba, scope.flat_proba))
        return self.outcome(rows, proba, flat, scope, scope.status)

    def _flat(self, rows: Rows, status: str) -> Outcome:
        blocks = map(rows.take, np.array_split(np.arange(len(rows)), -(-len(rows) // FLAT_BLOCK_ROWS)))
        flat = self._widened(np.vstack(list(map(self.adapter.flat_proba, blocks))), self.adapter.model.classes)
        known, classes = taught(self.target, rows), self.target.classes
        proba, labels = flat.copy(), [rows.known[row] for row in known]
        if self.target.exclusive:
            proba[known] = _indicator(labels, classes)
        else:
            said = read_cells([labels], classes, "known_labels").matrix
            proba[known] = np.where(np.isnan(said), flat[known], said)
        return self.outcome(rows, proba, flat, None, status)

    def _widened(self, proba: Floats, classes: Any) -> Floats:
        """With a column for each class of the run."""
        return proba @ _indicator(classes.tolist(), self.target.classes) if self.adapter.added else proba


def predicted(adapter: Adapter, rows: Rows) -> tuple[Scope, pd.DataFrame]:
    """The `Scope` of one scope's rows, and the table that `predict` writes for them, in the order of the rows."""
    job = Job(adapter.for_run(rows, "ep", warn), Extras(), keep_scopes=True)
    [outcome] = job(Task([rows]))
    if outcome.scope is None:
        raise InputError(f"`predict` gives these rows flat predictions ({outcome.record.status})")
    return outcome.scope, output_table(outcome.cells, outcome.proba, job.target.classes)


def _indicator(labels: list[Any], classes: Labels) -> Floats:
    return np.eye(len(classes))[np.fromiter(map(Classes(classes).find, labels), int)]


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result; or a failed scope's status, once the traceback no longer holds the attempt's arrays."""
    try:
        return work(*arguments)
    except MemoryError:
        return FAILED + "out of memory"
    except Exception as error:
        if os.environ.get("PP_SCOPE_DEBUG"):
            raise
        return FAILED + " ".join(f"{type(error).__name__}: {error}".split())[:200]
