"""Files of typed columns: Parquet and Arrow by pyarrow, and .npz by NumPy. Numbers are never turned into text."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterable, Iterator
from functools import partial
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.io.cells import TEXT, as_texts, cell_text, index_columns, name_key
from pp_scope.io.source import Cells, Grid, Source

_WIDE = 64  # With more columns, a page of each takes more memory than a whole row group read column by column.
#: The bytes of one value of each of Parquet's types. A text takes as many as a number, besides its characters.
_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}
#: How a frame of Zstandard and one of LZ4 begin. Arrow writes the unpacked size in the eight bytes before it.
_FRAMES = (rb"\x28\xb5\x2f\xfd[^\0]", rb"\x04\x22\x4d\x18[\x40-\x7f]")

pa.array(pd.array([], dtype="period[M]"))  # Has pandas tell Arrow of its periods and intervals.


def read_parquet(source: Source) -> Grid:
    """The size is known from the number of values, which a dictionary or a run may store in hardly any bytes."""
    with source.damaged(problem := "not a readable Parquet file"):
        stored = pq.read_metadata(source.stream)
        leaves, groups = list(stored.schema), range(stored.num_row_groups)
        source.check_expansion(
            sum(
                max(part.total_uncompressed_size, part.num_values * (leaf.length or _BYTES.get(leaf.physical_type, 8)))
                for group in map(stored.row_group, groups)
                for at, leaf in enumerate(leaves)
                for part in [group.column(at)]
            )
        )
        # A dictionary also lets a small file repeat a huge text in every row, so texts are measured while packed.
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        file = pq.ParquetFile(source.stream, read_dictionary=texts, buffer_size=2**16, pre_buffer=False)
        schema = stored.schema.to_arrow_schema()
        is_nested = not set(texts) <= set(names := schema.names)  # Arrow gives such dictionaries only by row group.
        if len(set(names)) < len(names) or not (is_nested or len(names) >= _WIDE):
            return _grid(source, schema, file.iter_batches(2**13), problem)
        read = partial(file.read_row_group, use_threads=False)
        return _grid(
            source, schema, (pa.table([read(g, [name])[name] for name in names], names) for g in groups), problem
        )


def read_arrow(source: Source) -> Grid:
    with source.damaged(problem := "not a readable Arrow file"):
        with mmap.mmap(source.stream.fileno(), 0, access=mmap.ACCESS_READ) as packed:
            starts = [found.start() for frame in _FRAMES for found in re.finditer(frame, packed)]
            sizes = [int.from_bytes(packed[at - 8 : at], "little") for at in starts if not at % 8]
        source.check_expansion(sum(size for size in sizes if size < 2**40))
        if source.start(6) != b"ARROW1":
            return _grid(source, (stream := pa.ipc.open_stream(source.stream)).schema, stream, problem)
        file = pa.ipc.open_file(source.stream)
        return _grid(source, file.schema, map(file.get_batch, range(file.num_record_batches)), problem)


def read_npz(source: Source) -> Grid:
    """A column for each array that has a value or a vector for each row. Pickled arrays are never loaded."""
    with source.damaged(problem := "not a readable .npz file"), np.load(source.stream) as file:
        source.check_expansion(sum(member.file_size for member in file.zip.infolist()))
        if {"data", "format", "shape"} <= set(file):
            raise InputError(f"{source.name} holds a sparse matrix alone; save it with its labels as svmlight")
        arrays, columns = {name: _array(source, file, name) for name in file}, {}
        count = len(arrays["X"]) if "X" in arrays else mode(len(array) for array in arrays.values() if array.ndim)
        for name, array in arrays.items():
            if array.shape[:1] == (count,):
                flat = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
                columns[name] = flat if len(flat) == count else pa.FixedSizeListArray.from_arrays(flat, array[0].size)
            elif name_key("label" if name == "y" else name) in source.wanted:
                raise InputError(f"{source.name} has {count:,} rows, but {name!r} has the shape {array.shape}")
        return _grid(source, (table := pa.table(columns)).schema, [table], problem)


def _array(source: Source, file: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(file[name])
    except (ValueError, MemoryError) as error:  # A header may claim any shape.
        if "pickle" not in str(error):
            raise ValueError(error) from None
        advice = f"is pickled, which is unsafe to load; drop it, or save {name}.astype(str) or .astype(float)"
        raise InputError(f"{source.name}: {name!r} {advice}") from None
    if array.dtype.kind == "b" and name == "X":
        return array.view(np.uint8)
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _grid(source: Source, schema: pa.Schema, pieces: Iterable[pa.Table | pa.RecordBatch], problem: str) -> Grid:
    described = (schema.pandas_metadata or {}).get("columns", [])
    categories = {column.get("field_name") for column in described if column.get("pandas_type") == "categorical"}
    fields = _flat(pa.Table.from_batches([], schema)).schema

    def plain(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if isinstance(field.type, pa.BaseExtensionType):
            if field.type.extension_name.startswith("pandas."):  # a period or an interval
                return pa.array(map(cell_text, column.to_pandas()), TEXT)
            column = pa.chunked_array([part.storage for part in column.chunks], field.type.storage_type)  # a tensor
        elif "string" in str(field.type) and field.type.num_fields == 0 and not pa.types.is_dictionary(field.type):
            return column.cast(TEXT)
        if field.name in categories or pa.types.is_dictionary(field.type):  # Parquet keeps no categories of numbers.
            return pa.array(as_texts(column), TEXT).dictionary_encode()
        # Arrow can do little with Polars's views of texts, or with dictionaries inside lists.
        return pa.array(as_texts(column), TEXT) if re.search("view|dictionary", str(column.type)) else column

    def blocks() -> Iterator[Cells]:
        start, size = 1, 0
        with source.damaged(problem):
            for piece in map(_flat, map(pa.table, pieces)):
                source.check_expansion(size := size + sum(_unpacked(part) for c in piece.columns for part in c.chunks))
                data = pa.table(list(map(plain, fields, piece.columns)), fields.names)
                yield Cells(data, np.arange(start, start := start + len(piece)))

    return Grid(fields.names, blocks(), index=index_columns(schema))


def _unpacked(values: pa.Array) -> int:
    """The bytes that the values would take with no dictionary."""
    if isinstance(values, pa.DictionaryArray) and re.search("string|binary", str(values.type)):
        return pc.sum(pc.binary_length(values.dictionary.cast(pa.large_binary())).take(values.indices)).as_py() or 0
    if isinstance(values, pa.StructArray):
        return sum(map(_unpacked, values.flatten()))
    inside = values.values if hasattr(values.type, "value_field") else None
    return _unpacked(inside) if inside is not None else int(max(values.get_total_buffer_size(), len(values)))


def _flat(table: pa.Table) -> pa.Table:
    """Nested records become columns such as user.name."""
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table
