"""Files of typed columns: Parquet and Arrow by pyarrow, and .npz by NumPy. Numbers are never turned into text."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from itertools import count
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pp_scope.errors import InputError
from pp_scope.io.cells import TEXT, as_texts, cell_text, index_columns, name_key, text_array
from pp_scope.io.source import Cells, Grid, Source

_WIDE = 64  # With more columns, a page of each takes more memory than a whole row group read column by column.
#: The bytes of one value of each of Parquet's types. A text takes as many as a number, besides its characters.
_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}
#: How a frame of Zstandard and one of LZ4 begin. Arrow writes the unpacked size in the eight bytes before it.
_FRAMES = (rb"\x28\xb5\x2f\xfd[^\0]", rb"\x04\x22\x4d\x18[\x40-\x7f]")

pa.array(pd.array([], dtype="period[M]"))  # Has pandas tell Arrow of its periods and intervals.


def read_typed(source: Source, kind: str) -> Grid:
    """Each format gives its schema, and then its rows in pieces."""
    read, problem = {"parquet": _parquet, "arrow": _arrow, "npz": _npz}[kind], f"not a readable {kind} file"
    with source.damaged(problem):
        schema = next(pieces := read(source))
    described = (schema.pandas_metadata or {}).get("columns", [])
    # Parquet keeps no categories of numbers, but pandas notes which columns were.
    categories = {column.get("field_name") for column in described if column.get("pandas_type") == "categorical"}
    fields = _flat(pa.Table.from_batches([], schema)).schema

    def plain(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if field.name in categories or pa.types.is_dictionary(field.type):
            return text_array(as_texts(column)).dictionary_encode()
        if re.match("(large_)?string", str(field.type)):
            return column.cast(TEXT)
        # Arrow can do little with pandas's periods and intervals, Polars's views, or dictionaries inside lists.
        if "<pandas." in str(field.type):
            return text_array(map(cell_text, column.to_pandas()))
        column = column.cast(field.type.storage_type) if hasattr(field.type, "storage_type") else column  # a tensor
        return text_array(as_texts(column)) if re.search("view|dictionary", str(column.type)) else column

    def blocks() -> Iterator[Cells]:
        start, size = 1, 0
        with source.damaged(problem):
            for piece in map(_flat, map(pa.table, pieces)):
                source.check_expansion(size := size + sum(_unpacked(part) for c in piece.columns for part in c.chunks))
                yield list(map(plain, fields, piece.columns)), np.arange(start, start := start + len(piece))

    return Grid(fields.names, blocks(), index=index_columns(schema))


def _parquet(source: Source) -> Iterator[Any]:
    """The size is known from the number of values, which a dictionary or a run may store in hardly any bytes."""
    stored = pq.read_metadata(source.path)
    leaves, groups = list(stored.schema), range(stored.num_row_groups)
    source.check_expansion(
        sum(
            max(part.total_uncompressed_size, part.num_values * (leaf.length or _BYTES.get(leaf.physical_type, 8)))
            for group in map(stored.row_group, groups)
            for leaf, part in zip(leaves, map(group.column, count()), strict=False)
        )
    )
    yield (schema := stored.schema.to_arrow_schema())
    # A dictionary also lets a small file repeat a huge text in every row, so texts are measured while packed.
    texts, names = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"], schema.names
    with pq.ParquetFile(source.path, read_dictionary=texts, buffer_size=2**16, pre_buffer=False) as file:
        # Arrow gives the dictionaries of nested texts only by row group.
        if len(set(names)) < len(names) or (set(texts) <= set(names) and len(names) < _WIDE):
            yield from file.iter_batches(2**13)
        else:
            yield from ({name: file.read_row_group(group, [name], False)[0] for name in names} for group in groups)


def _arrow(source: Source) -> Iterator[Any]:
    with source.path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as packed:
        starts = [found.start() for frame in _FRAMES for found in re.finditer(frame, packed)]
        sizes = [int.from_bytes(packed[at - 8 : at], "little") for at in starts if not at % 8]
        source.check_expansion(sum(size for size in sizes if size < 2**40))
        is_file = packed[:6] == b"ARROW1"
        yield (reader := (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream)).schema
        yield from map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader


def _npz(source: Source) -> Iterator[Any]:
    """A column for each array that has a value or a vector for each row. Pickled arrays are never loaded."""
    arrays, columns = {}, {}
    with source.path.open("rb") as stream, np.load(stream) as file:
        source.check_expansion(sum(member.file_size for member in file.zip.infolist()))
        if {"data", "format", "shape"} <= set(file):
            raise InputError(f"{source.name} holds a sparse matrix alone; save it with its labels as svmlight")
        for name in file:
            try:
                arrays[name] = np.asarray(file[name])
            except (ValueError, MemoryError):  # A header may claim any shape.
                advice = f"drop it, or save {name}.astype(str) or .astype(float)"
                raise InputError(f"{source.name}: {name!r} is pickled, which is unsafe, or damaged; {advice}") from None
    rows = len(arrays["X"]) if "X" in arrays else mode(len(array) for array in arrays.values() if array.ndim)
    for name, array in arrays.items():
        if array.shape[:1] == (rows,):
            flat = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
            columns[name] = flat if len(flat) == rows else pa.FixedSizeListArray.from_arrays(flat, array[0].size)
        elif name_key("label" if name == "y" else name) in source.wanted:
            raise InputError(f"{source.name} has {rows:,} rows, but {name!r} has the shape {array.shape}")
    yield pa.table(columns).schema
    yield columns


def _unpacked(values: pa.Array) -> int:
    """The bytes that the values would take with no dictionary."""
    if isinstance(values, pa.DictionaryArray) and re.search("string|binary", str(values.type)):
        return pc.sum(pc.binary_length(values.dictionary.cast(pa.large_binary())).take(values.indices)).as_py() or 0
    if isinstance(values, pa.StructArray):
        return sum(map(_unpacked, values.flatten()))
    if hasattr(values.type, "value_field"):
        return _unpacked(values.values)
    return int(max(values.get_total_buffer_size(), len(values)))


def _flat(table: pa.Table) -> pa.Table:
    """Nested records become columns such as user.name."""
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table
