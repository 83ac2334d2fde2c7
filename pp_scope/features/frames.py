"""Tables and columns of Polars, Arrow and their like, as those of pandas."""

from __future__ import annotations

import pandas as pd
import pyarrow as pa

from pp_scope.errors import InputError

#: Values of these packages need no converting, which spares most runs the import of Narwhals.
_OWN = ("builtins", "numpy", "pandas", "scipy")


def to_pandas(value: object) -> object:
    """Another library's table or column as a DataFrame or Series, and anything else as it is."""
    if type(value).__module__.partition(".")[0] in _OWN:
        return value
    import narwhals

    if isinstance(value, pa.Array | pa.RecordBatch):
        value = pa.chunked_array([value]) if isinstance(value, pa.Array) else pa.table(value)
    wrapped = narwhals.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        raise InputError("a lazy frame holds no rows yet; collect it first")
    if isinstance(wrapped, narwhals.Series):
        return _from_arrow(wrapped.to_frame().to_arrow()).iloc[:, 0]
    return _from_arrow(wrapped.to_arrow()) if isinstance(wrapped, narwhals.DataFrame) else value


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """Whole numbers and booleans keep their type beside a missing cell, where floats would merge long ids.

    The index of a frame that the table was made from is left out, unless it is all that is there.
    """

    def kept(kind: pa.DataType) -> pd.ArrowDtype | None:
        return pd.ArrowDtype(kind) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None

    def signed(kind: pa.DataType) -> pa.DataType:
        """Polars numbers its categories without a sign, which older releases of Arrow cannot give to pandas."""
        return pa.dictionary(pa.int64(), kind.value_type, kind.ordered) if pa.types.is_dictionary(kind) else kind

    from pp_scope.io.arrays import index_columns

    if len(index := index_columns(table.schema)) < table.num_columns:
        table = table.drop_columns(index)
    table = table.cast(pa.schema([field.with_type(signed(field.type)) for field in table.schema]))
    return table.to_pandas(types_mapper=kept, ignore_metadata=True)
