"""The one way in: any supported source becomes a `Table`, whole or in chunks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd

from pp_scope.errors import InputError
from pp_scope.io import source as limits
from pp_scope.io.delimited import read_delimited
from pp_scope.io.encoding import read_lines, text_encoding
from pp_scope.io.folder import read_folder
from pp_scope.io.grid import Record, Rows
from pp_scope.io.lines import SVMLIGHT_PAIR, Lines, read_json, read_svmlight
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.source import COMPRESSED_SUFFIXES, open_bytes, oversized, peek
from pp_scope.io.table import Table
from pp_scope.io.typed import read_parquet, read_xlsx

CHUNK_ROWS = 20_000
CHUNK_CHARACTERS = 16_000_000

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".svm": "svmlight",
    ".svmlight": "svmlight",
    ".libsvm": "svmlight",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}


def read_table(source: PathLike, options: ReadOptions | None = None) -> Table:
    """Read a file, a folder, or "-" for standard input. Every cell is text, as it was typed."""
    chunks = list(read_chunks(source, options))
    return replace(chunks[0], cells=pd.concat([chunk.cells for chunk in chunks]))


def read_chunks(source: PathLike, options: ReadOptions | None = None) -> Iterator[Table]:
    """The same rows as `read_table`, in tables of bounded size. A source with no rows is an error."""
    options = options or ReadOptions()
    source = os.fspath(source)
    name = "standard input" if source == "-" else source
    with ExitStack() as stack:
        separator = None
        if source != "-" and Path(source).is_dir():
            kind, rows = "folder", read_folder(Path(source), options)
        else:
            kind, rows, separator = _read_file(stack.enter_context(open_bytes(source, name)), name, options)
        names = _column_names(rows[0])
        empty = True
        settled: dict[tuple[str, str], str] = {}
        for batch in _batches(rows[1], names, name):
            numbers, cells = zip(*batch, strict=True)
            frame = pd.DataFrame(list(cells), index=list(numbers), columns=names, dtype=object)
            yield Table(name, frame, options, kind, separator, settled)
            empty = False
        if empty:
            raise InputError(f"{name} has no rows" + (" below its header" if separator or kind == "xlsx" else ""))


def _read_file(stream: IO[bytes], name: str, options: ReadOptions) -> tuple[str, Rows, str | None]:
    path = Path(name.lower())
    suffix = (path.with_suffix("") if path.suffix in COMPRESSED_SUFFIXES else path).suffix
    kind = options.format or _binary_format(peek(stream, 512), name) or _SUFFIXES.get(suffix)
    if kind == "parquet":
        return kind, read_parquet(stream, name, options), None
    if kind == "xlsx":
        return kind, read_xlsx(stream, name, options), None
    encoding = text_encoding(stream, name, options.encoding)

    # A JSON array is often one line, however many rows it holds.
    is_array = bool(re.match(r"\ufeff?\s*\[\s*\{", peek(stream, 512).decode(encoding, "ignore")))

    def lines() -> Iterator[str]:
        return _without_fence(read_lines(stream, name, encoding, any_length=is_array))

    kind = kind or _text_format(lines)
    if kind in ("jsonl", "json"):
        return kind, read_json(lines, name, options), None
    if kind == "svmlight":
        return kind, read_svmlight(lines, name), None
    return kind, *read_delimited(lines(), name, options, "\t" if kind == "tsv" else ",")


def _without_fence(lines: Iterator[str]) -> Iterator[str]:
    """Blank out the Markdown fence around a table that was copied from a page."""
    first = next(lines, "")
    if not re.fullmatch(r"```\w*\s*", first):
        return chain([first], lines)
    return chain(["\n"], ("\n" if line.strip() == "```" else line for line in lines))


def _binary_format(start: bytes, name: str) -> str | None:
    if start.startswith(b"PAR1") and b"\x15" in start:
        return "parquet"
    if start.startswith(b"PK\x03\x04"):
        if re.search(rb"\[Content_Types\]|xl/|docProps/|_rels/", start):
            return "xlsx"
        if not name.lower().endswith(".xlsx"):
            raise InputError(f"{name} is a zip archive or a model, not a table; unpack an archive first")
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected Excel file; save it as xlsx or CSV")
    if start[257:262] == b"ustar" and b"\0" in start:
        raise InputError(f"{name} is a tar archive; unpack it and give the folder")
    return None


def _text_format(lines: Lines) -> str:
    first = next((line.strip() for line in lines() if line.strip() and not line.startswith("#")), "")
    if re.match(r'\{\s*("|$)|\[\s*(\{|$)', first):
        return "jsonl"
    return "svmlight" if re.match(rf"[^\s,;]+\s+(qid:\S+\s+)?{SVMLIGHT_PAIR}(\s|$)", first) else "csv"


def _column_names(header: list[str]) -> list[str]:
    """Names without stray spaces. A blank one is named by its position; a repeat gets a number."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = base = " ".join(cell.replace("\u200b", "").split()) or f"column {position}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{base} ({copy})"
        names[name] = None
    return list(names)


def _batches(records: Iterator[Record], names: list[str], name: str) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for number, cells in records:
        length = sum(map(len, cells))
        if length > limits.MAX_CELL_CHARACTERS:
            for column, cell in zip(names, cells, strict=True):
                if len(cell) > limits.MAX_CELL_CHARACTERS:
                    raise oversized(f"{name}, row {number}, column {column!r}")
        batch.append((number, cells))
        size += length + 8 * len(cells)
        if len(batch) >= CHUNK_ROWS or size >= CHUNK_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
