"""Any supported source becomes a `Table`, whole or in chunks. The readers of folders and svmlight are here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pp_scope.errors import InputError, warn
from pp_scope.io import source as limits
from pp_scope.io.cells import TEXT, as_texts, name_key, text_array
from pp_scope.io.delimited import read_delimited
from pp_scope.io.options import MBOX, SUFFIXES, TYPED_FORMATS, ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.records import read_json
from pp_scope.io.source import Cells, Grid, NumberedRow, Source, in_blocks, open_source, oversized
from pp_scope.io.table import Table

CHUNK_ROWS = 20_000
CHUNK_BYTES = 32_000_000

_SIGNATURES = {
    rb"PAR1.*\x15": "parquet",
    rb"ARROW1|\xff\xff\xff\xff...\0": "arrow",
    rb"PK\x03\x04.{26}[^\0]*\.npy": "npz",
    rb"PK\x03\x04.*(\[Content_Types\]|xl/|docProps/|_rels/)": "xlsx",
    MBOX: "mbox",
}
_NOT_TABLES = {
    rb"PK\x03\x04": "a zip archive or a model, not a table; unpack an archive first",
    rb"\x93NUMPY": "one array; save it with the labels, as numpy.savez('data.npz', X=X, y=y) does",
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as xlsx or CSV",
    rb"(?=.*\0).{257}ustar": "a tar archive; unpack it and give the folder",
}
_LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini")
_PART = re.compile(r".*\.(parquet|parq|pq|arrow|feather)|part[-.]\d.*\.(csv|tsv|jsonl?)(\.gz|\.bz2)?", re.IGNORECASE)
_METADATA = re.compile(r"(^|/)_[^=/]*(/|$)")
_PARTITION = re.compile(r"([^/=]+)=(?:__HIVE_DEFAULT_PARTITION__)?([^/]*)/")
_PAIR = re.compile(r"(\d{1,9}):[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LINE = re.compile(r"(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?(.*)")


def read_table(
    source: PathLike, options: ReadOptions | None = None, wanted: Iterable[str | None] = (), allow_empty: bool = False
) -> Table:
    """Read a file, a folder, or "-" for standard input. A cell keeps its type, or else is text as it was typed.

    ``wanted`` names the columns that will be looked up, ``text`` and ``label`` by default: the header is the row
    that holds them. A source with no rows is an error, unless ``allow_empty``.
    """
    if not ((table := _joined(list(_blocks(source, options, wanted)))) or allow_empty):
        raise InputError(f"{table.name} has no rows of data")
    return table


def read_chunks(
    source: PathLike, options: ReadOptions | None = None, wanted: Iterable[str | None] = ()
) -> Iterator[Table]:
    """The same rows as `read_table`, in tables of bounded size. A source with no rows gives one empty table."""
    held: list[Table] = []
    for block in _blocks(source, options, wanted):
        step = max(1, min(CHUNK_ROWS, len(block) * CHUNK_BYTES // (block.data.nbytes + 1)))
        for start in range(0, len(block) or 1, step):
            piece = block.take(slice(start, start + step))
            if held and sum(map(len, held)) + len(piece) > step:
                yield _joined(held)
                held = []
            held.append(piece)
    yield _joined(held)


def _joined(tables: list[Table]) -> Table:
    """One table, without copying. A column whose types cannot be reconciled becomes text."""

    def column(name: str) -> pa.ChunkedArray:
        try:
            return pa.concat_tables([table.data.select([name]) for table in tables], promote_options="permissive")[0]
        except pa.ArrowException:
            return text_array(chain(*(as_texts(table.data[name], table.options.decimal) for table in tables)))

    data = pa.table({name: column(name) for name in tables[0].columns})
    return replace(tables[0], data=data, rows=np.concatenate([table.rows for table in tables]))


def _blocks(source: PathLike, options: ReadOptions | None, wanted: Iterable[str | None]) -> Iterator[Table]:
    options, name = options or ReadOptions(), os.fspath(source)
    asked = [part for names in filter(None, wanted) for part in (names, *names.split(","))] or ["text", "label"]
    keys = frozenset(map(name_key, filter(None, asked)))
    with ExitStack() as stack:
        if name != "-" and Path(name).is_dir():
            kind, grid = _read_folder(Path(name), options, keys)
        else:
            file = stack.enter_context(open_source(name, options, keys))
            name, (kind, grid) = file.name, _read_file(file)
        names = _distinct_names(grid.header or dict.fromkeys(asked))  # JSON with no rows has no header either.
        repeats = {column: base for column, base in names.items() if column != base}
        none = pa.table(dict.fromkeys(names, text_array([])))
        table = Table(name, none, np.arange(0), options, kind, grid.separator, repeats, grid.index)
        for columns, rows in grid.blocks:
            for cells in columns:
                if cells.type == TEXT and cells.nbytes > limits.MAX_CELL_CHARACTERS:
                    for row in rows[np.asarray(pc.utf8_length(cells)) > limits.MAX_CELL_CHARACTERS]:
                        raise oversized(f"{name}, row {row}")
            if len(rows):
                yield (table := replace(table, data=pa.table(columns, table.columns), rows=rows))
        if not table:
            yield table


def _distinct_names(header: Iterable[str]) -> dict[str, str]:
    """Distinct names, and what each was before a repeat got its number. A blank one is named by its position."""
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        name = base = " ".join(cell.replace("\u200b", "").split()) or f"column {position}"
        copy = 1
        while name in names:
            name = f"{base} ({(copy := copy + 1)})"
        names[name] = base
    return names


def _read_file(source: Source) -> tuple[str, Grid]:
    """The format, and what the file holds. The heavy readers are imported when needed, so that CSV stays light."""
    kind = source.options.format or source.matching(_SIGNATURES)
    if not kind and (what := source.matching(_NOT_TABLES)) and not (source.suffix == ".xlsx" and "zip" in what):
        raise InputError(f"{source.name} is {what}")
    kind = kind or SUFFIXES.get(source.suffix)
    if kind in TYPED_FORMATS:
        from pp_scope.io.arrays import read_typed

        return kind, read_typed(source, kind)
    if kind == "xlsx":
        from pp_scope.io.xlsx import read_xlsx as read
    elif kind == "mbox":
        from pp_scope.io.documents import read_mbox as read
    else:
        source = source.as_text()
        kind = kind or _text_format(source)
        read = read_json if "json" in kind else _read_svmlight if kind == "svmlight" else read_delimited
    return kind, read(source)


def _text_format(source: Source) -> str:
    first = next((line.strip() for line in source.lines() if line.strip() and line[0] != "#"), "")
    if re.match(r'\{\s*("|$)|\[\s*(\{|\]?$)', first):
        return "jsonl"
    return "svmlight" if re.match(rf"[^\s,;]+\s+(qid:\S+\s+)?{_PAIR.pattern}(\s|$)", first) else "csv"


def _read_svmlight(source: Source) -> Grid:
    """Labels and groups stay as typed. `Table.matrix` gives the features to scikit-learn, which wants them in order."""
    return Grid(["label", "qid", "features"], in_blocks(_svmlight_rows(source)))


def _svmlight_rows(source: Source) -> Iterator[NumberedRow]:
    for number, line in enumerate(source.lines(), 1):
        if (content := " ".join(line.partition("#")[0].split())) and (match := _LINE.fullmatch(content)):
            pairs: dict[int, str] = {}
            for pair in match[3].split():
                if not (found := _PAIR.fullmatch(pair)) or pairs.setdefault(int(found[1]), pair) is not pair:
                    raise InputError(
                        f"{source.name}, row {number}: {pair[:40]!r} is not index:number, "
                        "or its index is a repeat or has over 9 digits"
                    )
            yield number, [*match.groups("")[:2], " ".join(pairs[index] for index in sorted(pairs))]


def _read_folder(root: Path, options: ReadOptions, wanted: frozenset[str]) -> tuple[str, Grid]:
    """Either one table in many parts, as Spark, Dask and Arrow write it, or a file for each row."""
    if not (paths := [path.relative_to(root.resolve()) for path in _files(root.resolve())]):
        raise InputError(f"the folder {root} holds no files")
    if (root / "_delta_log").exists():
        raise InputError(f"{root} is a Delta table, whose files also hold deleted rows; export it as Parquet")
    data = [path for path in paths if not _METADATA.search(path.as_posix()) and (root / path).stat().st_size]
    is_marked = (root / "_SUCCESS").exists()
    parts = [path for path in data if is_marked or _is_part(root / path)]
    if not is_marked and 2 * len(parts) < max(len(data), 1):
        from pp_scope.io.documents import read_documents

        return "folder", read_documents(root, paths, options)
    if others := sorted(set(data) - set(parts)):
        warn(f"{len(others):,} file(s) are no part of the table, and were skipped (first: {root / others[0]})")
    parts.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))  # 2 before 10
    return _read_parts(root, parts, options, wanted)


def _read_parts(root: Path, parts: list[Path], options: ReadOptions, wanted: frozenset[str]) -> tuple[str, Grid]:
    """Parts need not share their columns, so a first pass collects them. A folder such as site=007 is one more."""

    def opened() -> Iterator[tuple[str, Grid, dict[str, str]]]:
        for path in parts:
            partitions = {unquote(name): unquote(value) for name, value in _PARTITION.findall(path.as_posix())}
            with open_source(str(root / path), options, wanted) as source:
                yield *_read_file(source), partitions

    def keyed(names: Iterable[str], values: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(_distinct_names(map(name_key, names)), values, strict=True))

    def blocks() -> Iterator[Cells]:
        start = 1
        for _, grid, partitions in opened():
            for columns, rows in grid.blocks:
                shared = (text_array([value] * len(rows)) for value in partitions.values())
                own = keyed(partitions, shared) | keyed(grid.header, columns)
                yield [own.get(key, pa.nulls(len(rows))) for key in names], np.arange(start, start := start + len(rows))

    names, kind, last = dict[str, str](), "", Grid([], blocks())
    for kind, last, partitions in opened():  # noqa: B007
        names |= keyed(last.header, last.header) | keyed(partitions, partitions) | names
    return kind if kind in TYPED_FORMATS else "parts", last._replace(header=list(names.values()), blocks=blocks())


def _is_part(path: Path) -> bool:
    if path.suffix:
        return bool(_PART.fullmatch(path.name))
    with path.open("rb") as file:  # Hive and Athena give their Parquet files no suffix.
        return file.read(5) == b"PAR1\x15"


def _files(folder: Path) -> Iterator[Path]:
    """Regular files in order, without hidden ones and systems' litter. Links are followed, but not back up."""
    for path in sorted(folder.iterdir()):
        if _LITTER.fullmatch(path.name):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not any(above.resolve().is_relative_to(path.resolve()) for above in path.parents):
            yield from _files(path)
