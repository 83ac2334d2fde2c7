"""From chunks of rows to a file of predictions."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pp_scope.batch.checkpoint import Fingerprint, open_checkpoint
from pp_scope.batch.output import Extras, Outcome, empty_table
from pp_scope.batch.pools import Workers, run_tasks
from pp_scope.batch.predictors import predictor_paths
from pp_scope.batch.record import Record, notices_of
from pp_scope.batch.rows import Rows
from pp_scope.batch.spool import Spool
from pp_scope.batch.work import Inspect, Job
from pp_scope.errors import InputError, issue
from pp_scope.io.cells import warn
from pp_scope.io.output import PathLike, is_stream
from pp_scope.io.progress import Progress, silent
from pp_scope.io.writing import write_frames
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.version import __version__


class Run(NamedTuple):
    """What `predict_to_file` did."""

    classes: list[Any]
    scopes: list[Record]  # in order of first appearance
    resumed: int  # scopes that an interrupted run had finished


def predict_to_file(
    model: Adaptable,
    chunks: Iterable[Rows],
    output: PathLike,
    workers: Workers | None = None,
    *,
    inspect: Inspect | None = None,
    progress: Progress = silent,
    method: str = "ep",
    extras: Extras | None = None,
    save_predictors: PathLike | None = None,
) -> Run:
    """Adapt to each scope, and write one row for each input row, in order.

    All input is read, and so checked, before any scope is adapted. Finished scopes are kept in
    ``OUTPUT.resume`` until the output is whole. Warnings from the scopes are raised again here.
    ``extras`` adds columns, and ``save_predictors`` names a folder for each scope's predictor.
    """
    workers, extras, adapter = workers or Workers(), extras or Extras(), Adapter.of(model)
    fingerprint, last, labels = Fingerprint(), None, list[Any]()
    with closing(Spool()) as spool:
        with progress("Reading rows", None) as advance:
            for last in chunks:
                if len(last):
                    adapter, last = last.ready(adapter)
                spool.add(last, len(last.classes(adapter)))
                fingerprint.dump(last)
                labels += last.labels_in_reach if adapter.learns_classes else []
                advance(len(last))
        if last is None:
            raise InputError("there are no rows to predict")
        adapter = adapter.vetted(labels, classes := last.classes(adapter), warn)
        job = Job(adapter, method, extras=extras, inspect=inspect, keep_predictors=save_predictors is not None)
        fingerprint.dump((__version__, job, str(save_predictors)))
        classes = [*classes, *(adapter.added or ())]
        header, cells = empty_table(last, extras, classes, job.thresholds)
        paths = {} if save_predictors is None else predictor_paths(save_predictors, spool.names)
        with open_checkpoint(resume_path(output), fingerprint.hash.hexdigest()) as checkpoint:
            finished = dict(checkpoint.records)
            needs = [need for name, need in spool.needs.items() if name not in finished]
            with workers.start(job, needs, progress) as pool, progress("Predicting rows", spool.rows) as advance:
                advance(sum(record.rows for record in finished.values()))
                tasks = spool.tasks(workers.memory or pool.memory, finished)
                with closing(run_tasks(pool, job, tasks)) as done:
                    for task, outcomes in done:
                        outcomes = [_saved(outcome, paths) for outcome in outcomes]
                        checkpoint.add(task.rows, outcomes, classes, whole=not task.refusal)
                        advance(len(task.rows))
            with progress("Writing predictions", None):
                write_frames(output, checkpoint.frames(classes, cells) if spool.rows else [header])
        records = [checkpoint.records[name] for name in spool.names]
    issue(notices_of(records))
    return Run(classes, records, len(finished))


def resume_path(output: PathLike) -> Path | None:
    """Where the finished scopes of a run are kept."""
    return None if is_stream(output) else Path(f"{output}.resume")


def _saved(outcome: Outcome, paths: dict[str, Path]) -> Outcome:
    if outcome.predictor is None:
        return outcome
    record = outcome.record
    outcome.predictor.save(paths[record.name])
    return outcome._replace(record=replace(record, details=record.details | {"predictor": str(paths[record.name])}))
