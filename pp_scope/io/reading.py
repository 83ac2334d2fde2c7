"""Any supported source becomes a `Table`, whole or in chunks. The readers of folders, svmlight and JSON are here."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pp_scope.errors import InputError, warn
from pp_scope.io import source as limits
from pp_scope.io.cells import TEXT, as_texts, name_key
from pp_scope.io.delimited import read_delimited
from pp_scope.io.options import MBOX, SUFFIXES, TYPED_FORMATS, ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.source import Cells, Grid, NumberedRow, Source, in_blocks, open_source, oversized, typed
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
_PAIR = re.compile(r"(\d{1,9}):[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_LINE = re.compile(r"(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?(.*)")
# Half an emoji, left by cutting a text short, cannot be written. The first two choices step over what is whole.
_HALVES = re.compile(r"\\(?:(\\|u[dD][89abAB]..\\u[dD][c-fC-F]..)|u[dD][89a-fA-F]..)")
_VALUE = re.compile(r"[^\s,]")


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
    """One table, without copying. A column whose types cannot be reconciled becomes text."""
    parts, decimal = [table.data for table in tables], tables[0].options.decimal
    for at, name in enumerate(tables[0].columns):
        try:
            pa.unify_schemas([pa.schema([part.field(at)]) for part in parts], promote_options="permissive")
        except pa.ArrowException:
            parts = [part.set_column(at, name, pa.array(as_texts(part[at], decimal), TEXT)) for part in parts]
    data = pa.concat_tables(parts, promote_options="permissive")
    return replace(tables[0], data=data, rows=np.concatenate([table.rows for table in tables]))


def _blocks(
    source: PathLike, options: ReadOptions | None, wanted: Iterable[str | None], allow_empty: bool
) -> Iterator[Table]:
    options, name = options or ReadOptions(), os.fspath(source)
    asked = {name_key(part): part for names in wanted if names for part in (names, *names.split(",")) if part}
    asked = asked or {"text": "text", "label": "label"}
    with ExitStack() as stack:
        if name != "-" and Path(name).is_dir():
            kind, grid = _read_folder(Path(name), options, frozenset(asked))
        else:
            file = stack.enter_context(open_source(name, options, frozenset(asked)))
            name, (kind, grid) = file.name, _read_file(file)
        bases = _distinct_names(grid.header or list(asked.values()))  # JSON with no rows has no header either.
        names, repeats = list(bases), {column: base for column, base in bases.items() if column != base}
        none = pa.table({column: pa.array([], TEXT) for column in names})
        table = Table(name, none, np.arange(0), options, kind, grid.separator, repeats, tuple(grid.index))
        for data, rows in (block for block in grid.blocks if len(block.rows)):
            for column, cells in zip(names, data.columns, strict=True):
                if cells.type == TEXT and cells.nbytes > limits.MAX_CELL_CHARACTERS:
                    for row in rows[pc.utf8_length(cells).to_numpy() > limits.MAX_CELL_CHARACTERS]:
                        raise oversized(f"{name}, row {row}, column {column!r}")
            yield (table := replace(table, data=data.rename_columns(names), rows=rows))
        if not len(table):
            if not allow_empty:
                raise InputError(f"{name} has no rows of data")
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
        from pp_scope.io.arrays import read_arrow, read_npz, read_parquet

        return kind, {"parquet": read_parquet, "arrow": read_arrow, "npz": read_npz}[kind](source)
    if kind == "xlsx":
        from pp_scope.io.xlsx import read_xlsx as read
    elif kind == "mbox":
        from pp_scope.io.documents import read_mbox as read
    else:
        source = replace(source, options=replace(source.options, format=kind)).as_text()
        kind = kind or _text_format(source)
        read = {"json": _read_json, "jsonl": _read_json, "svmlight": _read_svmlight}.get(kind, read_delimited)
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
    if not (paths := sorted(_files(root))):
        raise InputError(f"the folder {root} holds no files")
    if (root / "_delta_log").exists():
        raise InputError(f"{root} is a Delta table, whose files also hold deleted rows; export it as Parquet")
    is_marked = (root / "_SUCCESS").exists()
    data = [path for path in paths if not any(part.startswith("_") and "=" not in part for part in path.parts)]
    parts = [path for path in data if is_marked or _is_part(root / path)]
    if not is_marked and 2 * len(parts) < max(len(data), 1):
        from pp_scope.io.documents import read_documents

        return "folder", read_documents(root, paths, options)
    if others := sorted(set(data) - set(parts)):
        warn(f"{len(others):,} file(s) are no part of the table, and were skipped (first: {root / others[0]})")
    parts = [path for path in parts if (root / path).stat().st_size]
    parts.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))  # 2 before 10
    return _read_parts(root, parts, options, wanted)


def _read_parts(root: Path, parts: list[Path], options: ReadOptions, wanted: frozenset[str]) -> tuple[str, Grid]:
    """Parts need not share their columns, so a first pass collects them."""

    def opened() -> Iterator[tuple[str, Grid, dict[str, str]]]:
        for path in parts:
            with open_source(str(root / path), options, wanted) as source:
                yield *_read_file(source), _partitions(path)

    names, index, separator, kind = dict[str, str](), list[str](), None, ""
    for kind, (header, _, separator, own_index), partitions in opened():  # noqa: B007
        index += own_index
        for key, name in zip(_keys(header) + _keys(partitions), [*header, *partitions], strict=True):
            names.setdefault(key, name)

    def blocks() -> Iterator[Cells]:
        start = 1
        for _, grid, partitions in opened():
            for data, rows in grid.blocks:
                shared = [pa.repeat(pa.scalar(value, TEXT), len(rows)) for value in partitions.values()]
                own = dict(zip(_keys(partitions) + _keys(grid.header), shared + data.columns, strict=True))
                data = pa.table([own.get(key, pa.nulls(len(rows))) for key in names], list(names))
                yield Cells(data, np.arange(start, start := start + len(rows)))

    return kind if kind in TYPED_FORMATS else "parts", Grid(list(names.values()), blocks(), separator, index)


def _keys(header: Iterable[str]) -> list[str]:
    """What matches a column across parts."""
    return list(_distinct_names(map(name_key, header)))


def _is_part(path: Path) -> bool:
    if path.suffix:
        return bool(_PART.fullmatch(path.name))
    with path.open("rb") as file:  # Hive and Athena give their Parquet files no suffix.
        return file.read(5) == b"PAR1\x15"


def _partitions(path: Path) -> dict[str, str]:
    """The columns that folders such as site=007 stand for. Arrow's own reader would make 7 of that."""
    pairs = (map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part)
    return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}


def _files(root: Path) -> Iterator[Path]:
    """Regular files, without hidden ones and systems' litter. Links are followed, but not back up."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder).relative_to(root)
        above = {(root / path).resolve() for path in (here, *here.parents)} | set(Path(folder).resolve().parents)
        subfolders[:] = [n for n in subfolders if not _LITTER.fullmatch(n) and Path(folder, n).resolve() not in above]
        yield from (here / name for name in files if not _LITTER.fullmatch(name) and Path(folder, name).is_file())


def _read_json(source: Source) -> Grid:
    """Objects need not share their keys, so a first pass collects the columns. Nested ones are named as user.name."""
    decimal = source.options.decimal
    with source.damaged("not a table of JSON objects"):
        keys = list(dict.fromkeys(chain.from_iterable(record for _, record in _records(source))))
    rows = ((number, list(map(record.get, keys))) for number, record in _records(source))
    return Grid(keys, in_blocks(rows, lambda cells: typed(cells, decimal), weight=5))  # Python's floats are large.


def _flat(record: dict[str, Any], decimal: str, prefix: str = "") -> dict[str, Any]:
    """With no nested object, and with each `_Numeral` that is alone in a cell changed to its text."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if type(value) is dict:
            flat |= _flat(value, decimal, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value.text.replace(".", decimal) if type(value) is _Numeral else value
    return flat


def _records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    values = _json_values(source)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict) and (rows := _unfolded(first[0][1], source)) is not None:
        first = list(enumerate(rows, 1))
    for number, value in chain(first, values):
        if not isinstance(value, dict):
            raise InputError(f'{source.name}, row {number}: expected an object such as {{"text": "..."}}')
        if record := _flat(value, source.options.decimal or "."):
            yield number, record


def _json_values(source: Source) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in the file, with arrays opened, and the row of each."""
    lines = source.lines()
    whole = re.match(r"\[|.*[{\[]$", next(filter(None, map(str.strip, source.lines())), ""))
    count = 0
    for line, text in [(1, "".join(lines))] if whole else enumerate(lines, 1):
        position, text = 0, _HALVES.sub(lambda found: "\\" + (found[1] or "ufffd"), text.rstrip())
        while start := _VALUE.search(text, position):
            try:
                value, position = _DECODER.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                place = f"{source.name}, line {line + error.lineno - 1}, character {error.colno}"
                raise InputError(f"{place}: not valid JSON ({error.msg.removesuffix(' at')})") from None
            for item in value if isinstance(value, list) else [value]:
                yield (count := count + 1) if whole else line, item


def _unfolded(only: dict[str, Any], source: Source) -> list[Any] | None:
    """The rows of a table that is one object, as pandas and web services write it. None if it is one row."""
    values, names_columns = list(only.values()), source.wanted.intersection(map(name_key, only))
    kinds = set(map(type, values))
    lists = {name: value for name, value in only.items() if isinstance(value, list)}
    tables = [value for value in lists.values() if value and isinstance(value[0], dict)]
    texts = [name_key(name) for name, value in lists.items() if str in map(type, value)]
    with source.damaged("one JSON object of columns, which do not line up"):
        if kinds == {list} and {"columns", "data"} <= only.keys() and not tables:
            return [dict(zip(map(str, only["columns"]), row, strict=True)) for row in only["data"]]
        if len(tables) == 1 and not names_columns:
            return tables[0]
        if kinds == {list} or (source.suffix == ".json" and source.wanted.intersection(texts)):
            return [only | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        if kinds == {dict} and (names_columns or all(map(str.isdigit, values[0]))):
            return [{name: only[name].get(row) for name in only} for row in dict.fromkeys(chain(*values))]
    holds_rows = kinds == {dict} and (source.wanted.intersection(map(name_key, values[0])) or "0" in only)
    return values if holds_rows else None


class _Numeral(float):
    """A number whose spelling would not survive as a float. Alone in a cell it may be an id, such as 1.10."""

    text: str


def _number(text: str) -> float:
    if (is_whole := text.lstrip("-").isdigit()) and len(text) < 16:
        return int(text)
    if not is_whole and (text[-1] != "0" or text[-2] == "."):
        return float(text)
    (number := _Numeral(text)).text = text
    return number


_DECODER = json.JSONDecoder(parse_int=_number, parse_float=_number, strict=False)
