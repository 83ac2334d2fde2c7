"""``pp-scope live``, which answers rows as they come down a pipe, and ``pp-scope export``."""

from __future__ import annotations

import csv
import json
import sqlite3
import sys
import zlib
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import OPTIONS, Sectioned, check_files, flags
from pp_scope.errors import InputError
from pp_scope.io.output import as_spreadsheet_text, locked

if TYPE_CHECKING:
    from pp_scope.scope.live import Live


@click.command("live", cls=Sectioned, short_help="Answer rows of measurements one by one, as they arrive.")
@click.argument("model")
@flags(
    OPTIONS,
    ("--scope COL", "The column that names each row's scope. Each learns apart. Default: one scope."),
    ("--id COL", "The column of row ids. Default: the one named id, or else 1, 2, 3..."),
    ("--known COL", "A column with the labels that you know, and empty cells elsewhere."),
    ("--state FILE", "Go on from this file if it exists, and keep it up to date before each answer."),
)
def command(model: str, state: str | None, **roles: str | None) -> None:
    """Read CSV with a header, or JSON Lines, on standard input. Answer each row at once, and then learn from it.

    The answers go to standard output in the same format. MODEL may also be a saved scope, predictor or live model.
    """
    check_files([state], [model])
    live = _open(model, live=True)
    try:
        with locked(state), closing(sqlite3.connect(state or ":memory:", isolation_level=None)) as store:
            _Pipe(live, store, roles).run()
    except sqlite3.Error as error:
        raise InputError(f"cannot keep the state of pp-scope live in {state}: {error}") from None


@click.command("export", cls=Sectioned, short_help="Write a model of numbers as ONNX.")
@click.argument("file")
@flags(
    OPTIONS,
    ("-o --output FILE !", "The ONNX file to write."),
    ("--live", "Write the step that answers one row and learns."),
)
def export(file: str, output: str, live: bool) -> None:
    """Write a saved model's flat model, a scope's predictor, or a live model's step, for ONNX Runtime.

    The input is "X", and the output "probabilities". A step also takes a "state", and gives the "next_state".
    """
    check_files([output], [file])
    _open(file, live).to_onnx(output)


def _open(path: str, live: bool) -> Any:
    """A file's `Live`, or its predictor. A classifier gives its flat one, which needs no scikit-learn."""
    from pp_scope import load, storage
    from pp_scope.scope.live import Live
    from pp_scope.scope.predictor import Predictor

    kind, fields = storage.read(path)
    if kind == "stream-state":
        raise InputError(f"{path} holds a stream's state; this needs the model that it came from")
    found: Any = Predictor(fields["model"]) if kind == "classifier" else load(path)
    if kind == "scope":
        return found.live() if live else found.predictor
    return Live(found) if live and kind != "live" else found


class _Pipe:
    """Each scope's memory is a row of the ``store``, which is written before the answer goes out."""

    def __init__(self, live: Live, store: sqlite3.Connection, roles: dict[str, str | None]) -> None:
        self.live, self.store, self.roles, self.start = live, store, roles, live.memory
        self.header: list[str] = []
        self.separator, self.rows = "", 0
        mark = zlib.crc32(live.model.measurements.space.centres.tobytes()) >> 1  # type: ignore[union-attr]
        if store.execute("PRAGMA user_version").fetchone()[0] != mark:
            if store.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise InputError("--state belongs to another model; name a new file")
            store.executescript(f"PRAGMA user_version = {mark}")
        # With a write-ahead log, a row's commit need not wait for the disk.
        store.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        store.execute("CREATE TABLE IF NOT EXISTS live (scope PRIMARY KEY, memory)")

    def run(self) -> None:
        try:
            for number, line in enumerate(click.open_file("-", encoding="utf-8-sig"), 1):
                try:
                    if line.strip() and (record := self._record(line)) is not None:
                        self._write(self._answer(record))
                except (ValueError, csv.Error) as error:
                    raise InputError(f"line {number}: {error}") from None
        except UnicodeDecodeError:
            raise InputError("standard input is not UTF-8; convert it, as with iconv") from None

    def _record(self, line: str) -> dict[str, Any] | None:
        """The first line settles the format, and names the columns."""
        if not self.header and not line.lstrip().startswith("{"):
            self.separator = max(",;\t|", key=line.count)
            self.header = [name.strip() for name in next(csv.reader([line], delimiter=self.separator))]
            with suppress(ValueError):  # pandas names the columns of a matrix 0, 1, 2...
                if [*map(float, self.header)] != [*range(len(self.header))] and not self.live.model.schema.columns:
                    raise csv.Error("it holds numbers, where the names of the columns belong")
            if len(set(self.header)) < len(self.header):
                raise InputError("two columns have the same name")
            return None
        if not self.separator:
            if not isinstance(record := json.loads(line), dict):
                raise InputError("it is no JSON object")
            self.header = self.header or list(record)
            return record
        if len(cells := next(csv.reader([line], delimiter=self.separator))) != len(self.header):
            raise InputError(f"it has {len(cells)} cells, and the header has {len(self.header)}")
        return None if cells == self.header else dict(zip(self.header, cells, strict=True))

    def _answer(self, record: dict[str, Any]) -> dict[str, Any]:
        import numpy as np
        import pandas as pd

        from pp_scope.features.labels import scope_name
        from pp_scope.scope.rows import POOLED

        live, schema, roles = self.live, self.live.model.schema, self.roles
        names = schema.columns or [
            name for name in dict.fromkeys(self.header) | record if name not in (*roles.values(), "id")
        ]
        # JSON may well leave out a label until there is one.
        for name in filter(None, (*names, roles["scope"], roles["id"], self.separator and roles["known"])):
            if name not in record:
                raise InputError(f"there is no column {name!r}")
        cells, scope = (
            [record[name] for name in names],
            scope_name(record[roles["scope"]]) if roles["scope"] else POOLED,
        )
        row: Any = None
        with suppress(ValueError, TypeError):
            row = np.array([[cell.replace(",", ".") if self.separator == ";" else cell for cell in cells]], float)
        if row is None or not schema.is_matrix:
            row = pd.DataFrame([cells], columns=names)
        stored = self.store.execute("SELECT memory FROM live WHERE scope = ?", [scope]).fetchone()
        live.memory = np.frombuffer(stored[0], "<f8") if stored else self.start
        [proba] = live.update(row, [record.get(roles["known"])] if roles["known"] else None)
        self.store.execute("REPLACE INTO live VALUES (?, ?)", [scope, live.memory.astype("<f8").tobytes()])
        self.rows += 1
        classes = live.classes_.tolist()
        answer = {
            "id": record.get(roles["id"] or "id", self.rows),
            "scope": scope,
            "prediction": classes[proba.argmax()],
        }
        return answer | {f"p_{name}": float(f"{share:.9g}") for name, share in zip(classes, proba, strict=True)}

    def _write(self, answer: dict[str, Any]) -> None:
        if self.separator:
            for line in [answer, answer.values()][self.rows > 1 :]:
                csv.writer(sys.stdout, lineterminator="\n").writerow(as_spreadsheet_text(str(cell)) for cell in line)
        else:
            print(json.dumps(answer, default=str))
        sys.stdout.flush()
