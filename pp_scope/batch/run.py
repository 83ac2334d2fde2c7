"""From chunks of rows to a file of predictions, with one scope to a task."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import joblib

from pp_scope import __version__
from pp_scope.batch.checkpoint import open_checkpoint
from pp_scope.batch.pools import Workers, run_tasks
from pp_scope.batch.rows import Rows
from pp_scope.batch.spool import Spool
from pp_scope.batch.work import Inspect, Job, Record
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io.output import PathLike, is_stream
from pp_scope.io.writing import write_frames

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier

SHOWN_WARNINGS = 10

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], Any]]]
"""Given a description and a total, yields a function to call with each amount done."""


class Run(NamedTuple):
    classes: list[Any]
    scopes: list[Record]  # in order of first appearance
    resumed: int  # scopes that an interrupted run had finished


def predict_to_file(
    model: ScopeClassifier,
    chunks: Iterable[Rows],
    output: PathLike,
    workers: Workers | None = None,
    *,
    inspect: Inspect | None = None,
    progress: Progress = lambda description, total: nullcontext(lambda amount: None),
) -> Run:
    """Adapt to each scope, and write one row for each input row, in order.

    All input is read, and so checked, before any scope is adapted. Finished scopes are kept in
    ``OUTPUT.resume`` until the output is whole. Warnings from the scopes are raised again here.
    """
    workers = workers or Workers()
    predictor = Job(model, inspect)
    with closing(Spool()) as spool:
        fingerprint, classes = joblib.hash((__version__, predictor), "sha1"), []
        with progress("Reading rows", None) as advance:
            for chunk in chunks:
                classes = chunk.classes(model)
                spool.add(chunk, len(classes))
                fingerprint = joblib.hash((fingerprint, chunk), "sha1")
                advance(len(chunk))
        if not spool.rows:
            raise InputError("there are no rows to predict")
        with open_checkpoint(resume_path(output), fingerprint) as checkpoint:
            finished = dict(checkpoint.records)
            with workers.start(predictor) as pool, progress("Predicting rows", spool.rows) as advance:
                advance(sum(record.rows for record in finished.values()))
                tasks = spool.tasks(workers.memory or pool.memory, finished)
                with closing(run_tasks(pool, predictor, tasks)) as outcomes:
                    for task, outcome in outcomes:
                        checkpoint.add(task.rows, outcome, whole=not task.refusal)
                        advance(len(task.rows))
            with progress("Writing predictions", None):
                write_frames(output, checkpoint.frames(classes))
        records = [checkpoint.records[name] for name in spool.names]
    warn_of(records)
    return Run(classes, records, len(finished))


def resume_path(output: PathLike) -> Path | None:
    return None if is_stream(output) else Path(f"{output}.resume")


def warn_of(records: list[Record]) -> None:
    """Failures first. A night's run could have thousands of warnings, so the rest are counted."""
    lines = [f"scope {r.name!r} {r.status}; its rows got flat predictions" for r in records if r.failed]
    lines += [f"{r.rows:,} row(s) have no scope, and got flat predictions" for r in records if not r.name]
    for record in records:
        lines += [f"scope {record.name!r}: {text}" if records[1:] else text for text in record.warnings]
    if len(lines) > SHOWN_WARNINGS + 1:
        lines[SHOWN_WARNINGS:] = [f"and {len(lines) - SHOWN_WARNINGS:,} more warnings, which --json lists by scope"]
    for line in lines:
        warnings.warn(line, ScopeWarning, stacklevel=3)
