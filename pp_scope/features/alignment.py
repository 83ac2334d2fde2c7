"""What the user gives, from whichever library: X as a frame or a matrix, and the rest in the order of X's rows."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import mode
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse
from scipy.sparse import issparse

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.blocks import as_matrix, is_full
from pp_scope.features.kinds import Data, Integers, Mask, PerRow
from pp_scope.io.cells import index_columns

Inputs: TypeAlias = pd.DataFrame | sparse.csr_array
#: The name of the one column that plain texts become.
TEXT = "text"
_INDEXED = (pd.DataFrame, pd.Series)


@dataclass(frozen=True)
class Alignment:
    """X's rows, with their ``index`` if X is of pandas. ``notices`` collects the warnings of one call.

    ``where`` names a place in a message, from an argument's name and a row's position. A file has its own.
    """

    n_rows: int
    index: pd.Index | None = None
    notices: list[Warning] = field(default_factory=list)
    where: Callable[[str, int], str] = "{}, row {}".format

    @classmethod
    def of(cls, X: object, n_rows: int) -> Alignment:
        """For X as the user gave it."""
        return cls(n_rows, X.index if isinstance(X, _INDEXED) else None)

    def note(self, message: str) -> None:
        """Keep a warning for the public method to issue, once."""
        if message not in map(str, self.notices):
            self.notices.append(ScopeWarning(message))

    def align(self, values: Any, name: str, *, sparse: bool = False) -> Any:
        """A value for each row. A Series or frame goes by X's index, and anything else by position.

        If ``sparse``, a Series, a frame or {row position: value} may name only some rows, and the others are blank.
        """
        values = values.toarray() if issparse(values) else values
        if sparse and isinstance(values, Mapping):
            return self._by_position(values, name)
        if self.index is not None and isinstance(values, _INDEXED) and not values.index.equals(self.index):
            values = self._by_index(values, self.index, name, sparse)
        values = list(values) if isinstance(values, Iterator) else to_pandas(values)
        if hasattr(values, "__array__") and not type(values).__module__.startswith("pandas"):
            values = np.asanyarray(values)
        if not is_list_like(values, allow_sets=False) or isinstance(values, Mapping):
            expected = "Expected array-like (array or non-string sequence)"  # in the words of scikit-learn
            raise InputError(f"{name} must hold a value for each row of X. {expected}, got {values!r:.60}")
        if len(values) != self.n_rows:
            raise InputError(f"X has {self.n_rows} rows, but {name} has {len(values)}")
        return values

    def check_order(self, y: object, name: str) -> None:
        """Labels go by position, as everywhere in scikit-learn. Note it if their index says otherwise."""
        index = self.index
        if index is not None and isinstance(y, _INDEXED) and not index.equals(y.index) and set(index) == set(y.index):
            self.note(f"{name} has the index of X in another order, but is matched to X by position; reorder it first")

    def _by_position(self, values: Mapping[int, object], name: str) -> PerRow:
        advice, cells = "pass a Series to match rows by index", np.full(self.n_rows, None)
        if values and self.index is not None and not _is_numbered(self.index):
            self.note(f"the keys of {name} are taken as positions, but the index of X is not 0, 1, 2...; {advice}")
        positions = pd.RangeIndex(self.n_rows)  # A plain range would search for NumPy's integers one by one.
        for row, value in values.items():
            if row not in positions:
                raise InputError(f"{name} names row {row!r}, but X has the rows 0 to {self.n_rows - 1}; {advice}")
            cells[int(row)] = value
        return cells

    def _by_index(self, values: pd.DataFrame | pd.Series, index: pd.Index, name: str, sparse: bool) -> PerRow:
        """A new frame or Series, such as one made from an array, is only numbered, and has no names for its rows."""
        own, as_many = values.index, len(values) == self.n_rows
        found, is_new = index.isin(own) & own.is_unique, as_many and _is_numbered(own)
        advice = f"pass a list or an array if {name} is in X's order already"
        if found.all() and (index.is_unique or not as_many):
            if is_new and isinstance(own, pd.RangeIndex):
                self.note(f"X has the index 0, 1, 2... in another order, so {name} was matched by number; {advice}")
            return values.reindex(index)
        names_some = sparse and (own.empty or found.any())
        if names_some and index.is_unique and not (is_new or (as_many and _is_numbered(index))):
            return values.astype(object).reindex(index)
        if not as_many:
            raise InputError(f"X has {self.n_rows} rows, but {name} has {len(values)}, and another index")
        if names_some or not is_new:
            self.note(f"the index of {name} is not that of X, so their rows were matched by position; {advice}")
        return values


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


def _is_numbered(index: pd.Index) -> bool:
    return bool(index.equals(pd.RangeIndex(len(index))))


class _NoInputs(InputError, TypeError):
    """scikit-learn's contract asks for a TypeError here."""


def as_inputs(X: Data) -> Inputs:
    """Texts become a frame of one column; arrays become a sparse matrix, with NaN for a missing or masked cell.

    A sparse one is never densified, and a dense one is not copied. The refusals are worded as scikit-learn's.
    """
    if isinstance(X, str | bytes | os.PathLike):
        raise InputError("X must be a list of texts, a DataFrame or a matrix; put a single text in a list")
    given = to_pandas(reusable(X))
    try:
        inputs = _matrix(given) if sparse.issparse(given) or (frame := _frame(given)) is None else frame
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise _NoInputs(f"X is not texts, not a table and not a matrix of numbers: {error!s:.200}") from None
    if not inputs.shape[0]:
        raise InputError("X has no rows")
    if not inputs.shape[1]:
        raise InputError(f"X has 0 feature(s) (shape={inputs.shape}) while a minimum of 1 is required.")
    return inputs


def reusable(X: Data) -> Data:
    """X, but as a list if it could be read only once, or is Arrow's texts, which scikit-learn cannot read."""
    if isinstance(X, pa.Array | pa.ChunkedArray) and not pa.types.is_nested(X.type):
        return list(X.to_pylist())
    return list(X) if isinstance(X, Iterator) else X


def has_named_columns(X: Data) -> bool:
    """Whether X is a table whose columns all have strings for names, which is when scikit-learn keeps them."""
    names = getattr(X, "column_names", None) or getattr(X, "columns", None)  # Arrow's columns are the arrays
    return names is not None and all(isinstance(name, str) for name in names)


def take(inputs: Inputs, positions: Integers | Mask) -> Inputs:
    """These rows."""
    return inputs.iloc[positions] if isinstance(inputs, pd.DataFrame) else inputs[positions]


def _frame(X: Any) -> pd.DataFrame | None:
    """A table in any form, or one column of vectors or of texts. None for anything else."""
    if isinstance(X, pd.Series) and isinstance(next(iter(X.dropna()), None), list | np.ndarray):
        return X.to_frame("vector")
    are_records = isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)
    if are_records or isinstance(X, Mapping) or (isinstance(X, np.ndarray) and X.dtype.names):
        X = pd.DataFrame(list(X) if are_records else X)
    if isinstance(X, pd.DataFrame):
        if len(set(names := list(map(str, X)))) < len(names):
            raise ValueError(f"it has two columns named {mode(names)!r}")
        return X if names == list(X) else X.set_axis(names, axis=1)
    cells = X if isinstance(X, np.ndarray) else np.asarray(X, object)
    if cells.dtype.kind not in "OUST" or not cells.ndim or cells.shape[1:] not in ((), (1,)):
        return None
    is_text = any(isinstance(cell, str | bytes) for cell in cells.flat) or all(cell is None for cell in cells.flat)
    return pd.DataFrame(cells.reshape(-1, 1), columns=[TEXT], dtype=object) if is_text else None


def _matrix(X: Any) -> sparse.csr_array:
    X = np.ma.filled(X.astype(object), np.nan) if isinstance(X, np.ma.MaskedArray) else X
    values = X if sparse.issparse(X) else np.asarray(X)
    if values.dtype.kind in "cmM":
        raise ValueError("Complex data not supported, nor dates")
    if values.ndim != 2:
        raise ValueError(f"Expected 2D array, got {values.ndim}D. Reshape your data to a row for each case")
    values = values.astype(np.float32 if values.dtype == np.float32 else np.float64, copy=False)
    matrix = sparse.csr_array(values) if sparse.issparse(X) else as_matrix(values)
    if not matrix.has_canonical_format or not (is_full(matrix) or matrix.data.all()):
        # There and back is a counting sort, which beats sorting each row unless most columns are empty.
        matrix = matrix.tocsc().tocsr() if matrix.shape[1] < matrix.nnz else matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix
