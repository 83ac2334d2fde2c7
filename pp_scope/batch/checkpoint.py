"""Finished scopes, kept in SQLite until the output is whole. It also puts the rows back in order."""

from __future__ import annotations

import hashlib
import json
import pickle
import sqlite3
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import repeat
from pathlib import Path
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.output import PREDICTIONS, Outcome, kept_cells, output_table
from pp_scope.batch.record import Record
from pp_scope.batch.rows import Rows
from pp_scope.errors import InputError, ScopeWarning

FETCH_ROWS = 20_000

_TABLES = {
    "run": "fingerprint TEXT",
    "scopes": "name TEXT PRIMARY KEY, record TEXT, whole INTEGER",
    "rows": "position INTEGER PRIMARY KEY, id TEXT, scope TEXT, flat_label INTEGER, proba BLOB, cells TEXT",
}


class Fingerprint(pickle.Pickler):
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

    def add(self, rows: Rows, outcomes: Sequence[Outcome], classes: Sequence[Any], whole: bool) -> None:
        """``whole`` is false for a piece of a scope. Pieces and failed scopes are redone on resuming."""
        kept = kept_cells(rows, list(outcomes[0].cells), classes)
        with self._database as database:
            for outcome in outcomes:
                own, text = outcome.members, json.dumps(asdict(self._total(outcome.record)), default=_plain)
                record = self.records[outcome.record.name] = Record(**json.loads(text))
                columns = outcome.cells | {name: column[own] for name, column in kept.items()}
                by_row = zip(*(column.tolist() for column in columns.values()), strict=True)
                values = zip(
                    rows.positions[own].tolist(),
                    map(str, rows.ids[own]),
                    repeat(record.name),
                    outcome.flat_proba.argmax(axis=1).tolist(),
                    (row.tobytes() for row in outcome.proba.astype("<f8")),
                    map(json.dumps, by_row),
                )
                database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)", values)
                stored = record.name, text, whole and not record.failed
                database.execute("INSERT OR REPLACE INTO scopes VALUES (?, ?, ?)", stored)

    def frames(self, classes: Sequence[Any], columns: Sequence[str]) -> Iterator[pd.DataFrame]:
        """The predictions, in the input's order, a block at a time. ``columns`` names each row's cells."""
        names = np.array([str(value) for value in classes], dtype=object)
        cursor = self._database.execute("SELECT id, scope, flat_label, proba, cells FROM rows ORDER BY position")
        while block := cursor.fetchmany(FETCH_ROWS):
            ids, scopes, flat_labels, packed, texts = zip(*block, strict=True)
            proba = np.frombuffer(b"".join(packed), "<f8").reshape(len(block), -1)
            cells: dict[str, Any] = dict(
                zip(columns, zip(*json.loads(f"[{','.join(texts)}]"), strict=True), strict=True)
            )
            cells |= {name: [[*map(str, tags)] for tags in cells[name]] for name in PREDICTIONS if name in cells}
            yield output_table(
                ids, scopes, names[proba.argmax(axis=1)], names[list(flat_labels)], proba, cells, classes
            )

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
        with closing(_connect(path, fingerprint)) as database:
            checkpoint = Checkpoint(database)
            done = False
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


def _connect(path: Path | None, fingerprint: str) -> sqlite3.Connection:
    database = sqlite3.connect(path or "", timeout=0)
    try:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        with database:
            database.execute("BEGIN EXCLUSIVE")
            database.execute("CREATE TABLE IF NOT EXISTS run (fingerprint TEXT)")
            earlier = database.execute("SELECT fingerprint FROM run").fetchall()
            if earlier != [(fingerprint,)]:
                for table, columns in _TABLES.items():
                    database.execute(f"DROP TABLE IF EXISTS {table}")
                    database.execute(f"CREATE TABLE {table} ({columns})")
                database.execute("INSERT INTO run VALUES (?)", (fingerprint,))
            database.execute("DELETE FROM scopes WHERE NOT whole")
        if earlier and earlier != [(fingerprint,)]:
            message = "an interrupted run had another model, input or options, so this one starts afresh"
            warnings.warn(message, ScopeWarning, stacklevel=2)
    except BaseException:
        database.close()
        raise
    return database


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
