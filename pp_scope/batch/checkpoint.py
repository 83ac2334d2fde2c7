"""Finished scopes, kept in SQLite until the output is whole. It also puts the rows back in order."""

from __future__ import annotations

import json
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.rows import Rows
from pp_scope.batch.work import Outcome, Record
from pp_scope.errors import InputError, ScopeWarning

FETCH_ROWS = 20_000

_SCHEMA = """
CREATE TABLE IF NOT EXISTS run (fingerprint TEXT);
CREATE TABLE IF NOT EXISTS scopes (name TEXT PRIMARY KEY, record TEXT, whole INTEGER);
CREATE TABLE IF NOT EXISTS rows (
    position INTEGER PRIMARY KEY, id TEXT, scope TEXT, label INTEGER, flat_label INTEGER, proba BLOB
);
"""


class Checkpoint:
    """Each scope is added in one transaction, so a run that is killed leaves only whole scopes."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.records = {
            name: Record(**json.loads(record)) for name, record in database.execute("SELECT name, record FROM scopes")
        }

    def add(self, rows: Rows, outcome: Outcome, whole: bool) -> None:
        """``whole`` is false for a piece of a scope. Pieces and failed scopes are redone on resuming."""
        record = outcome.record
        if earlier := self.records.get(record.name):
            record = replace(earlier, rows=earlier.rows + record.rows, changed=earlier.changed + record.changed)
        self.records[record.name] = record
        labels = outcome.labels.tolist(), outcome.flat_labels.tolist()
        proba = (row.tobytes() for row in outcome.proba.astype("<f8"))
        values = zip(rows.positions.tolist(), map(str, rows.ids), repeat(record.name), *labels, proba)
        with self._database as database:
            database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)", values)
            stored = record.name, json.dumps(asdict(record), default=_plain), whole and not record.failed
            database.execute("INSERT OR REPLACE INTO scopes VALUES (?, ?, ?)", stored)

    def frames(self, classes: list[Any]) -> Iterator[pd.DataFrame]:
        """The predictions, in the input's order, a block at a time."""
        names = [str(value) for value in classes]
        cursor = self._database.execute("SELECT id, scope, label, flat_label, proba FROM rows ORDER BY position")
        while block := cursor.fetchmany(FETCH_ROWS):
            ids, scopes, labels, flat_labels, proba = zip(*block, strict=True)
            columns: dict[str, Any] = {
                "id": ids,
                "scope": scopes,
                "prediction": [names[label] for label in labels],
                "flat_prediction": [names[label] for label in flat_labels],
                "status": [self.records[scope].status for scope in scopes],
            }
            by_class = np.frombuffer(b"".join(proba), "<f8").reshape(len(block), -1).T
            yield pd.DataFrame(columns | {f"p_{name}": p for name, p in zip(names, by_class, strict=True)})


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
        raise OSError(None, str(error), str(path or "the temporary folder")) from error


def _connect(path: Path | None, fingerprint: str) -> sqlite3.Connection:
    database = sqlite3.connect(path or "", timeout=0)
    try:
        database.executescript(f"PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; {_SCHEMA} COMMIT;")
        with database:
            earlier = database.execute("SELECT fingerprint FROM run").fetchall()
            if earlier != [(fingerprint,)]:
                for table in ("run", "scopes", "rows"):
                    database.execute(f"DELETE FROM {table}")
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
