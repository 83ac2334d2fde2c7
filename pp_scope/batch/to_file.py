"""From chunks of rows to a file of predictions. Finished scopes wait in SQLite, so that a run can resume."""

from __future__ import annotations

import hashlib
import json
import pickle
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pp_scope.batch.output import PROBA, Extras, Outcome, Record, notices_of, predictor_paths
from pp_scope.batch.runner import Job, Spool, Workers, run
from pp_scope.errors import InputError, issue, warn
from pp_scope.io.output import PathLike, is_stream, temporary_space, write_frames
from pp_scope.io.progress import Progress, silent
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows
from pp_scope.version import __version__

FETCH_ROWS = 20_000

_TABLES = """
    PRAGMA locking_mode = EXCLUSIVE;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS finished (run TEXT, record TEXT);
    CREATE TABLE IF NOT EXISTS predictions (position INTEGER PRIMARY KEY, cells TEXT, proba BLOB);
"""
_as_json = json.JSONEncoder(default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)).encode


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
    inspect: Callable[[Scope, Rows], dict[str, Any]] | None = None,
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
    extras, fingerprint, last, total = extras or Extras(), _Fingerprint(), None, 0
    labels: dict[Any, Any] = {}
    with ExitStack() as stack:
        with temporary_space():  # The file has no name, and so is this process's alone.
            spool = Spool(tempfile.TemporaryFile())  # noqa: SIM115
        stack.callback(spool.file.raw.close)  # What could not be written is no longer needed.
        with progress("Reading rows", None) as advance:
            for last in chunks:
                spool.add(last)
                fingerprint.dump(last)
                labels |= last.labels_in_reach() if last.new_classes else {}
                total += len(last)
                advance(len(last))
        if last is None:
            raise InputError("there are no rows to predict")
        job = Job(Adapter.of(model).for_run(last, method, warn, labels), extras, inspect, bool(save_predictors))
        fingerprint.dump((__version__, job, str(save_predictors)))
        paths = predictor_paths(save_predictors, spool.pieces) if save_predictors else {}
        checkpoint = stack.enter_context(open_checkpoint(output, fingerprint.hash.hexdigest()))
        resumed, classes = len(records := checkpoint.records), job.target.classes.tolist()
        numbers = [f"{PROBA}{name}" for name in classes]
        with progress("Predicting rows", total) as advance:
            for record in records.values():
                del spool.needs[record.name]
                advance(record.rows)
            for outcomes in stack.enter_context(closing(run(job, spool, workers or Workers(), progress))):
                for record, *_, scope in outcomes:
                    if scope:
                        scope.predictor.save(path := paths[record.name])
                        record.details["predictor"] = str(path)
                    advance(record.rows)
                checkpoint.add(outcomes, numbers)
        with progress("Writing predictions", None):
            none = np.empty((0, len(classes) or 1))  # With no model and no rows, there may be no class.
            header = extras.table(job.target, last.take(np.arange(0)), none, none, None, "")
            write_frames(output, map(_as_text, checkpoint.frames(header.columns, numbers) if total else [header]))
    issue(notices_of(scopes := [records[name] for name in spool.pieces]))
    return Run(classes, scopes, resumed)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """In a file, ids and labels are text, whatever their type in Python."""
    for name in ("id", "prediction", "flat_prediction"):
        table[name] = np.fromiter(([*map(str, c)] if isinstance(c, list) else str(c) for c in table[name]), object)
    return table


class _Fingerprint(pickle.Pickler):
    """A hash of whatever is dumped: all that decides a run's output."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self.hash.update), protocol=4)
        self.fast = True  # Equal values give equal bytes, whether or not they are the same object.

    def reducer_override(self, value: Any) -> Any:
        """A function, such as one that embeds texts, counts by its name."""
        return (str, (value.__qualname__,)) if isinstance(value, FunctionType | MethodType) else NotImplemented


class Checkpoint:
    """Each task is added in one transaction, so a run that is killed leaves only whole scopes."""

    def __init__(self, database: sqlite3.Connection, fingerprint: str) -> None:
        self._database, self._fingerprint = database, fingerprint
        self.records: dict[str, Record] = {}
        database.executescript(_TABLES)
        if database.execute("DELETE FROM finished WHERE run != ?", [fingerprint]).rowcount:
            warn("an interrupted run had another model, input or options, so this one starts afresh")
        for [text] in database.execute("SELECT record FROM finished"):
            self._keep(text)
        if not self.records:
            database.execute("DELETE FROM predictions")

    def add(self, outcomes: Sequence[Outcome], numbers: list[str]) -> None:
        """The columns ``numbers`` are kept as bytes. Rows with no scope and failed scopes are redone on resuming."""
        with self._database as database:
            for record, positions, proba, _, table, *_ in outcomes:
                cells = map(_as_json, table.drop(columns=numbers).to_numpy(object).tolist())
                lines = zip(positions.tolist(), cells, map(np.ndarray.tobytes, proba.astype(float)), strict=True)
                database.executemany("REPLACE INTO predictions VALUES (?, ?, ?)", lines)
                self._keep(text := _as_json(vars(record)))
                if record.name and not record.failed:
                    database.execute("INSERT INTO finished VALUES (?, ?)", (self._fingerprint, text))

    def frames(self, columns: pd.Index, numbers: list[str]) -> Iterator[pd.DataFrame]:
        """The predictions, in the input's order, a block at a time."""
        cursor = self._database.execute("SELECT cells, proba FROM predictions ORDER BY position")
        while block := cursor.fetchmany(FETCH_ROWS):
            cells, proba = zip(*block, strict=True)
            rest = pd.DataFrame(map(json.loads, cells), columns=columns.drop(numbers))
            values = np.frombuffer(b"".join(proba)).reshape(len(block), -1)
            yield rest.join(pd.DataFrame(values, columns=numbers))[columns]

    def _keep(self, text: str) -> None:
        """Rows that stay flat may come in pieces, whose records are added up."""
        record = Record(**json.loads(text))
        if earlier := self.records.get(record.name):
            sizes = earlier.rows, record.rows
            errors = [each.health["expected_error"] for each in (earlier, record)]
            record.health["expected_error"] = np.average(errors, weights=sizes)
            record = replace(record, rows=sum(sizes), changed=earlier.changed + record.changed)
        self.records[record.name] = record


@contextmanager
def open_checkpoint(output: PathLike, fingerprint: str) -> Iterator[Checkpoint]:
    """What an earlier run to this output left, if it had this fingerprint. It is removed once the block ends well.

    A pipe gets a temporary database, which nothing can resume from.
    """
    path, is_spent = "" if is_stream(output) else f"{output}.resume", False
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            checkpoint = Checkpoint(database, fingerprint)
            try:
                yield checkpoint
                is_spent = True
            finally:
                is_spent |= not checkpoint.records
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InputError(f"another run is writing the same output, and holds {path}") from None
        if error.sqlite_errorname in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise InputError(f"{path} is damaged, so the run cannot resume; delete it") from None
        raise OSError(None, str(error), path or "the temporary folder, which TMPDIR names") from error
    finally:
        if path and is_spent:
            Path(path).unlink(missing_ok=True)
