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

from pp_scope.batch.output import Extras, Outcome, Record, notices_of, output_table, predictor_paths
from pp_scope.batch.pools import Spool, Workers, run
from pp_scope.batch.work import Job
from pp_scope.errors import InputError, issue, warn
from pp_scope.io.output import PathLike, is_stream, temporary_space, write_frames
from pp_scope.io.progress import Progress, silent
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows
from pp_scope.version import __version__

FETCH_ROWS = 20_000

_AFRESH = (
    "DELETE FROM run",
    "DROP TABLE IF EXISTS scopes",
    "DROP TABLE IF EXISTS rows",
    "CREATE TABLE scopes (name TEXT PRIMARY KEY, record TEXT)",
    "CREATE TABLE rows (position INTEGER PRIMARY KEY, proba BLOB, cells TEXT)",
)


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
    extras, fingerprint, last, labels = extras or Extras(), _Fingerprint(), None, dict[Any, Any]()
    with ExitStack() as stack:
        with temporary_space():  # The file has no name, and so is this process's alone.
            spool = Spool(file := tempfile.TemporaryFile())  # noqa: SIM115
        stack.callback(file.raw.close)  # What could not be written is no longer needed.
        with progress("Reading rows", None) as advance:
            for last in chunks:
                spool.add(last)
                fingerprint.dump(last)
                labels |= last.labels_in_reach() if last.new_classes else {}
                advance(len(last))
        if last is None:
            raise InputError("there are no rows to predict")
        job = Job(Adapter.of(model).for_run(last, method, warn, labels), extras, inspect, bool(save_predictors))
        fingerprint.dump((__version__, job, str(save_predictors)))
        paths = predictor_paths(save_predictors, spool.pieces) if save_predictors else {}
        resume = None if is_stream(output) else Path(f"{output}.resume")
        checkpoint = stack.enter_context(open_checkpoint(resume, fingerprint.hash.hexdigest()))
        finished = set(checkpoint.records)
        with progress("Predicting rows", spool.sizes.total()) as advance:
            advance(sum(spool.sizes[name] for name in finished))
            for outcomes in stack.enter_context(closing(run(job, spool, workers or Workers(), finished, progress))):
                for record, *_, scope in outcomes:
                    if scope:
                        scope.predictor.save(paths[record.name])
                        record.details["predictor"] = str(paths[record.name])
                    advance(record.rows)
                checkpoint.add(outcomes)
        with progress("Writing predictions", None):
            classes = job.target.classes.tolist()
            none = np.empty((0, len(classes) or 1))  # With no model and no rows, there may be no class.
            cells = extras.cells(job.target, last.take(np.arange(0)), none, none, None)
            header = output_table(cells, none, classes)
            header = header.astype(dict.fromkeys(header.select_dtypes(exclude=["number", "bool"]), "string"))
            write_frames(output, checkpoint.frames(classes, list(cells)) if spool.sizes else [header])
    records = [checkpoint.records[name] for name in spool.pieces]
    issue(notices_of(records))
    return Run(classes, records, len(finished))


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

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.records = {
            name: Record(**json.loads(record)) for name, record in database.execute("SELECT name, record FROM scopes")
        }

    def add(self, outcomes: Sequence[Outcome]) -> None:
        """Rows with no scope and failed scopes may come in pieces, and are done again on resuming."""
        with self._database as database:
            for record, positions, proba, _, cells, *_ in outcomes:
                text = json.dumps(vars(self._total(record)), default=_plain)
                self.records[record.name] = Record(**json.loads(text))
                by_row = zip(*(column.tolist() for column in cells.values()), strict=True)
                lines = map(json.JSONEncoder(default=_plain).encode, by_row)
                values = zip(positions.tolist(), map(np.ndarray.tobytes, proba.astype("<f8")), lines, strict=True)
                database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", values)
                if record.name and not record.failed:
                    database.execute("INSERT INTO scopes VALUES (?, ?)", (record.name, text))

    def frames(self, classes: Sequence[Any], columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        """The predictions, in the input's order, a block at a time. ``columns`` names each row's cells."""
        cursor = self._database.execute("SELECT proba, cells FROM rows ORDER BY position")
        while block := cursor.fetchmany(FETCH_ROWS):
            packed, lines = zip(*block, strict=True)
            cells: dict[str, Any] = dict(
                zip(columns, zip(*json.loads(f"[{','.join(lines)}]"), strict=True), strict=True)
            )
            for name in ("id", "prediction", "flat_prediction"):
                cells[name] = [[*map(str, cell)] if isinstance(cell, list) else str(cell) for cell in cells[name]]
            yield output_table(cells, np.frombuffer(b"".join(packed), "<f8").reshape(len(block), -1), classes)

    def _total(self, piece: Record) -> Record:
        if not (earlier := self.records.get(piece.name)):
            return piece
        error = np.average([r.health["expected_error"] for r in (earlier, piece)], weights=[earlier.rows, piece.rows])
        health = earlier.health | {"expected_error": error}
        return replace(earlier, rows=earlier.rows + piece.rows, changed=earlier.changed + piece.changed, health=health)


@contextmanager
def open_checkpoint(path: Path | None, fingerprint: str) -> Iterator[Checkpoint]:
    """What an earlier run with this fingerprint left. The file is removed once the block ends well.

    With no path, a temporary database that nothing can resume from.
    """
    try:
        with closing(sqlite3.connect(path or "", timeout=0)) as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            with database:
                database.execute("BEGIN EXCLUSIVE")
                database.execute("CREATE TABLE IF NOT EXISTS run (fingerprint TEXT)")
                if (earlier := database.execute("SELECT fingerprint FROM run").fetchall()) != [(fingerprint,)]:
                    if earlier:
                        warn("an interrupted run had another model, input or options, so this one starts afresh")
                    for statement in _AFRESH:
                        database.execute(statement)
                    database.execute("INSERT INTO run VALUES (?)", (fingerprint,))
            checkpoint, done = Checkpoint(database), False
            try:
                yield checkpoint
                done = True
            finally:
                if path and (done or not checkpoint.records):
                    database.close()
                    path.unlink(missing_ok=True)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InputError(f"another run is writing the same output, and holds {path}") from None
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise InputError(f"{path} is damaged, so the run cannot resume; delete it") from None
        remedy = "" if path else f"; make room in {tempfile.gettempdir()}, or set TMPDIR to another folder"
        raise OSError(None, f"{error}{remedy}", str(path or "the temporary folder")) from error


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
