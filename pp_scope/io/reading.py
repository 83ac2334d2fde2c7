"""The one way in: any supported source becomes a `Table`, whole or in chunks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pp_scope.errors import InputError
from pp_scope.io import source as limits
from pp_scope.io.cells import TEXT, Cells, distinct_names, name_key, stacked
from pp_scope.io.folder import read_folder
from pp_scope.io.formats import read_file
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.source import open_source, oversized
from pp_scope.io.table import Table

CHUNK_ROWS = 20_000
CHUNK_BYTES = 32_000_000


def read_table(
    source: PathLike, options: ReadOptions | None = None, wanted: Iterable[str | None] = (), allow_empty: bool = False
) -> Table:
    """Read a file, a folder, or "-" for standard input. A cell keeps its type, or else is text as it was typed.

    ``wanted`` names the columns that will be looked up, ``text`` and ``label`` by default: the header is the row
    that holds them. A source with no rows is an error, unless ``allow_empty``.
    """
    return _joined(list(_blocks(source, options, wanted, allow_empty)))


def read_chunks(
    source: PathLike, options: ReadOptions | None = None, wanted: Iterable[str | None] = (), allow_empty: bool = False
) -> Iterator[Table]:
    """The same rows as `read_table`, in tables of bounded size."""
    held: list[Table] = []
    for block in _blocks(source, options, wanted, allow_empty):
        step = max(1, min(CHUNK_ROWS, len(block) * CHUNK_BYTES // (block.data.nbytes + 1)))
        for piece in (block.take(slice(start, start + step)) for start in range(0, len(block) or 1, step)):
            if held and sum(map(len, held)) + len(piece) > step:
                yield _joined(held)
                held = []
            held.append(piece)
    yield _joined(held)


def _joined(tables: list[Table]) -> Table:
    return replace(tables[0], cells=stacked([Cells(t.data, t.rows) for t in tables], tables[0].options.decimal))


def _blocks(
    source: PathLike, options: ReadOptions | None, wanted: Iterable[str | None], allow_empty: bool
) -> Iterator[Table]:
    options, name = options or ReadOptions(), os.fspath(source)
    asked = {name_key(part): part for names in wanted if names for part in (names, *names.split(",")) if part}
    asked = asked or {"text": "text", "label": "label"}
    with ExitStack() as stack:
        if name != "-" and Path(name).is_dir():
            kind, grid = read_folder(Path(name), options, frozenset(asked))
        else:
            file = stack.enter_context(open_source(name, options, frozenset(asked)))
            name, (kind, grid) = file.name, read_file(file)
        bases = distinct_names(grid.header or list(asked.values()))  # JSON with no rows has no header either.
        names, repeats = list(bases), {column: base for column, base in bases.items() if column != base}
        none = Cells(pa.table({column: pa.array([], TEXT) for column in names}), np.arange(0))
        table = Table(name, none, options, kind, grid.separator, repeats=repeats, index=tuple(grid.index))
        for data, rows in (block for block in grid.blocks if len(block.rows)):
            for column, cells in zip(names, data.columns, strict=True):
                if cells.type == TEXT and cells.nbytes > limits.MAX_CELL_CHARACTERS:
                    for row in rows[pc.utf8_length(cells).to_numpy() > limits.MAX_CELL_CHARACTERS]:
                        raise oversized(f"{name}, row {row}, column {column!r}")
            yield (table := replace(table, cells=Cells(data.rename_columns(names), rows)))
        if not len(table):
            if not allow_empty:
                raise InputError(f"{name} has no rows" + " below its header" * bool(grid.separator or kind == "xlsx"))
            yield table
