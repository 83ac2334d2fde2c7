"""Files of typed columns: Parquet and Arrow by pyarrow, and .npz by NumPy. Numbers are never turned into text."""

from __future__ import annotations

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
from pp_scope.io.cells import TEXT, Cells, Grid, as_texts, cell_text, name_key
from pp_scope.io.source import Source

_WIDE = 64  # With more columns, a page of each takes more memory than a whole row group read column by column.
_TEXTS = ("string", "large_string", "string_view")

pa.array(pd.array([], dtype="period[M]"))  # Has pandas tell Arrow of its periods and intervals.


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored a frame's index. They are no features."""
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name in listed or re.fullmatch(r"__index_level_\d+__", name)]


def read_parquet(source: Source) -> Grid:
    with source.damaged(problem := "not a readable Parquet file"):
        schema = pq.read_schema(source.stream)
        # A dictionary lets a small file repeat a huge text in every row, so texts are measured while packed.
        texts = [field.name for field in schema if str(field.type) in _TEXTS]
        file = pq.ParquetFile(source.stream, read_dictionary=texts, buffer_size=2**16, pre_buffer=False)
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        source.check_expansion(sum(max(g.total_byte_size, g.num_rows * g.num_columns) for g in groups))
        if len(set(names := schema.names)) < max(_WIDE, len(names)):
            return _grid(source, schema, file.iter_batches(2**13), problem)
        read = partial(file.read_row_group, use_threads=False)
        pieces = (pa.table([read(group, [name])[name] for name in names], names) for group in range(len(groups)))
        return _grid(source, schema, pieces, problem)


def read_arrow(source: Source) -> Grid:
    with source.damaged(problem := "not a readable Arrow file"):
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
            elif _is_wanted(source, name):
                raise InputError(f"{source.name} has {count:,} rows, but {name!r} has the shape {array.shape}")
        return _grid(source, (table := pa.table(columns)).schema, [table], problem)


def _array(source: Source, file: Any, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(file[name])
    except ValueError as error:
        if "pickle" in str(error) and name != "X" and not _is_wanted(source, name):
            return np.array(None)
        advice = f"is pickled, which is unsafe to load; save {name}.astype(str) or {name}.astype(float)"
        raise InputError(f"{source.name}: {name!r} {advice}") if "pickle" in str(error) else error from None
    if array.dtype.kind == "b" and name == "X":
        return array.view(np.uint8)
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _is_wanted(source: Source, name: str) -> bool:
    return name_key("label" if name == "y" else name) in source.wanted


def _grid(source: Source, schema: pa.Schema, pieces: Iterable[pa.Table | pa.RecordBatch], problem: str) -> Grid:
    described = (schema.pandas_metadata or {}).get("columns", [])
    categories = {column.get("field_name") for column in described if column.get("pandas_type") == "categorical"}

    def blocks() -> Iterator[Cells]:
        start, size = 1, 0
        with source.damaged(problem):
            for piece in map(pa.table, pieces):
                columns = []
                for field, column in zip(schema, piece.columns, strict=True):
                    if str(field.type) in _TEXTS:
                        source.check_expansion(size := size + sum(map(_text_bytes, column.chunks)))
                        column = column.cast(TEXT)
                    elif isinstance(field.type, pa.BaseExtensionType):  # a period or an interval; a tensor
                        storage = pa.chunked_array([part.storage for part in column.chunks], field.type.storage_type)
                        is_pandas = field.type.extension_name.startswith("pandas.")
                        column = pa.array(map(cell_text, column.to_pandas()), TEXT) if is_pandas else storage
                    elif field.name in categories:  # Parquet itself keeps only the numbers that name them.
                        column = pa.array(as_texts(column), TEXT)
                    columns.append(column)
                yield Cells(_flat(pa.table(columns, schema.names)), np.arange(start, start := start + len(piece)))

    return Grid(_flat(pa.Table.from_batches([], schema)).column_names, blocks(), index=index_columns(schema))


def _text_bytes(texts: pa.Array) -> int:
    if not isinstance(texts, pa.DictionaryArray):
        return int(texts.nbytes)
    return pc.sum(pc.binary_length(texts.dictionary).take(texts.indices)).as_py() or 0


def _flat(table: pa.Table) -> pa.Table:
    """Nested records become columns such as user.name."""
    return _flat(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table
