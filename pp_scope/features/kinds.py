"""The types of what users give and of the arrays that it becomes, and the way in from other libraries' frames."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.io.cells import index_columns

#: X as the user gives it: texts, a table of pandas, Polars or Arrow, or a matrix.
Data: TypeAlias = Iterable[object] | pd.DataFrame | sparse.sparray | sparse.spmatrix
#: Something for each row of X: a list, an array, a Series, or a frame with as many rows.
PerRow: TypeAlias = Sequence[object] | NDArray[np.generic] | pd.Series | pd.DataFrame
#: {row position: label}, or a label or a blank for each row.
KnownLabels: TypeAlias = Mapping[int, Hashable] | PerRow
#: {class: share}, or the shares in the order of the classes.
ClassMix: TypeAlias = Mapping[Hashable, float] | ArrayLike

#: Labels or classes, of whatever type the user gave.
Labels: TypeAlias = NDArray[np.generic]
#: Strings, or values among which None can stand.
Objects: TypeAlias = NDArray[np.object_]
#: Positions or counts.
Integers: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]


class Classifier(Protocol):
    """A fitted classifier of the user's own."""

    classes_: ArrayLike

    def predict_proba(self, X: Data, /) -> ArrayLike:
        """A row for each row of X, and a column for each of ``classes_``."""


def to_pandas(value: object) -> object:
    """Another library's table or column as a DataFrame or Series, and anything else as it is."""
    if type(value).__module__.partition(".")[0] in ("builtins", "numpy", "pandas", "scipy"):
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

    if len(index := index_columns(table.schema)) < table.num_columns:
        table = table.drop_columns(index)
    table = table.cast(pa.schema([field.with_type(signed(field.type)) for field in table.schema]))
    return table.to_pandas(types_mapper=kept, ignore_metadata=True)
