"""Parquet, by pyarrow. Its cells become text like any other's."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pp_scope.io.cells import Grid, cell_text
from pp_scope.io.source import Source

_BATCH_ROWS = 128  # Few, since a dictionary lets a small file repeat a huge cell in every row.
_UNREADABLE = "not a readable Parquet file"

pa.array(pd.array([], dtype="period[M]"))  # Has pandas tell Arrow of its periods and intervals.


def read_parquet(source: Source) -> Grid:
    with source.damaged(_UNREADABLE):
        file = pq.ParquetFile(source.stream)
        source.check_expansion(sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups)))
        names = list(file.schema_arrow.names)

    def rows() -> Iterator[list[str]]:
        size = 0
        with source.damaged(_UNREADABLE):
            for batch in file.iter_batches(_BATCH_ROWS):
                columns = [[cell_text(value, source.options.decimal) for value in _values(c)] for c in batch.columns]
                source.check_expansion(size := size + sum(sum(map(len, column)) for column in columns))
                yield from map(list, zip(*columns, strict=True))

    return Grid(names, enumerate(rows(), 1))


def _values(column: pa.Array) -> list[object]:
    kind = column.type
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return list(column.to_pandas())
    if isinstance(kind, pa.FixedShapeTensorType):
        return _values(column.storage)
    if pa.types.is_floating(kind):  # By way of text, or the float32 0.1 would come out as 0.10000000149.
        return list(map(float, column.to_numpy(zero_copy_only=False).astype(str)))
    if not pa.types.is_dictionary(kind) and getattr(kind, "value_type", None) in (pa.float32(), pa.float64()):
        vectors = pc.binary_join(column.cast(pa.list_(pa.string())), ", ").to_pylist()  # Null if one is.
        return [f"[{text}]" if text else column[row].as_py() for row, text in enumerate(vectors)]
    return list(column.to_pylist())
