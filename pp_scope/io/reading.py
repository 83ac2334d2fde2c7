"""The one way in: any supported source becomes a `Table`, whole or in chunks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pp_scope.errors import InputError
from pp_scope.io import source as limits
from pp_scope.io.cells import NumberedRow, name_key
from pp_scope.io.folder import read_folder
from pp_scope.io.formats import read_file
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.source import open_source, oversized
from pp_scope.io.table import Table

CHUNK_ROWS = 20_000
CHUNK_CHARACTERS = 16_000_000


def read_table(
    source: PathLike, options: ReadOptions | None = None, wanted: Iterable[str | None] = (), allow_empty: bool = False
) -> Table:
    """Read a file, a folder, or "-" for standard input. Every cell is text, as it was typed.

    ``wanted`` names the columns that will be looked up, ``text`` and ``label`` by default: the header is the row
    that holds them. A source with no rows is an error, unless ``allow_empty``.
    """
    chunks = list(read_chunks(source, options, wanted, allow_empty))
    return replace(chunks[0], cells=pd.concat([chunk.cells for chunk in chunks]))


def read_chunks(
    source: PathLike, options: ReadOptions | None = None, wanted: Iterable[str | None] = (), allow_empty: bool = False
) -> Iterator[Table]:
    """The same rows as `read_table`, in tables of bounded size."""
    options, name = options or ReadOptions(), os.fspath(source)
    asked = {name_key(part): part for names in wanted if names for part in (names, *names.split(",")) if part}
    asked = asked or {"text": "text", "label": "label"}
    with ExitStack() as stack:
        if name != "-" and Path(name).is_dir():
            kind, (header, rows, separator) = read_folder(Path(name), options, frozenset(asked))
        else:
            file = stack.enter_context(open_source(name, options, frozenset(asked)))
            name, (kind, (header, rows, separator)) = file.name, read_file(file)
        bases = _column_names(header or list(asked.values()))  # JSON with no rows has no header either.
        names, repeats = list(bases), {column: base for column, base in bases.items() if column != base}
        table = Table(name, pd.DataFrame(columns=names, dtype=object), options, kind, separator, repeats=repeats)
        for batch in _batches(rows, names, name):
            numbers, cells = zip(*batch, strict=True)
            yield (table := replace(table, cells=pd.DataFrame(list(cells), list(numbers), names, dtype=object)))
        if not len(table):
            if not allow_empty:
                raise InputError(f"{name} has no rows" + (" below its header" if separator or kind == "xlsx" else ""))
            yield table


def _column_names(header: list[str]) -> dict[str, str]:
    """Distinct names, and what each was before a repeat got its number. A blank one is named by its position."""
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        name = base = " ".join(cell.replace("\u200b", "").split()) or f"column {position}"
        copy = 1
        while name in names:
            name = f"{base} ({(copy := copy + 1)})"
        names[name] = base
    return names


def _batches(rows: Iterator[NumberedRow], names: list[str], name: str) -> Iterator[list[NumberedRow]]:
    batch: list[NumberedRow] = []
    size = 0
    for number, cells in rows:
        length = sum(map(len, cells))
        if length > limits.MAX_CELL_CHARACTERS and len(longest := max(cells, key=len)) > limits.MAX_CELL_CHARACTERS:
            raise oversized(f"{name}, row {number}, column {names[cells.index(longest)]!r}")
        batch.append((number, cells))
        size += length + 8 * len(cells)
        if len(batch) >= CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
