"""Write a table in the format that its name asks for, a block at a time."""

from __future__ import annotations

import csv
import gzip
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pp_scope.errors import InputError
from pp_scope.io.output import PathLike, as_spreadsheet_text, atomic_write

if TYPE_CHECKING:
    import pandas as pd

_FORMATS = {".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet"}
_MISLEADING = (".xlsx", ".xls", ".json", ".html", ".zip", ".bz2", ".xz", ".ppscope", ".npz", ".arrow", ".feather")


def output_format(path: PathLike) -> str:
    """CSV, unless the name ends as another format's does. Call it before the work, since it may refuse."""
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    if suffix in _MISLEADING:
        raise InputError(f"cannot write {path}: a table's name may end in .csv, .tsv, .jsonl or .parquet")
    return _FORMATS.get(suffix, "csv")


def write_frames(path: PathLike, frames: Iterable[pd.DataFrame]) -> None:
    """Write frames of text, numbers, booleans and lists as one table; "-" is standard output, and .gz compresses."""
    kind = output_format(path)
    with ExitStack() as stack:
        stream: Any = sys.stdout.buffer if path == "-" else stack.enter_context(atomic_write(path, "wb"))
        if str(path).lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        if kind == "parquet":
            _write_parquet(stream, iter(frames))
        elif kind == "jsonl":
            rows = chain.from_iterable(frame.to_dict("records") for frame in frames)
            stream.writelines(f"{json.dumps(row, ensure_ascii=False)}\n".encode() for row in rows)
        else:
            stream.writelines(_delimited(frame, kind, at == 0).encode() for at, frame in enumerate(frames))
        stream.flush()


def _delimited(frame: pd.DataFrame, kind: str, header: bool) -> str:
    shown = frame.rename(columns=as_spreadsheet_text)
    for name, column in shown.items():
        if column.dtype.kind not in "fi":
            shown[name] = column.map(json.dumps if column.dtype.kind == "b" else _as_text)
    layout = {"sep": "\t" if kind == "tsv" else ",", "float_format": "%.9g", "lineterminator": "\n", "na_rep": "nan"}
    text = shown.to_csv(index=False, header=header, **layout)
    # Some releases of Python leave a carriage return unquoted.
    return str(shown.to_csv(index=False, header=header, quoting=csv.QUOTE_ALL, **layout) if "\r" in text else text)


def _as_text(cell: Any) -> Any:
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else as_spreadsheet_text(cell)


def _write_parquet(stream: IO[bytes], frames: Iterator[pd.DataFrame]) -> None:
    import pyarrow
    import pyarrow.parquet

    first = next(frames)
    fields = pyarrow.Schema.from_pandas(first, preserve_index=False)
    # A column with no rows shows no type, and is text; and likewise one of empty lists.
    text = {pyarrow.null(): pyarrow.string(), pyarrow.list_(pyarrow.null()): pyarrow.list_(pyarrow.string())}
    schema = pyarrow.schema(field.with_type(text.get(field.type, field.type)) for field in fields)
    with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
        for frame in chain([first], frames):
            writer.write_table(pyarrow.Table.from_pandas(frame, schema, preserve_index=False))
