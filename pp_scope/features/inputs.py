"""Whatever the user passes as X, from any library, as either a DataFrame or a sparse matrix."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import as_matrix, is_full
from pp_scope.features.kinds import Data, Integers, Mask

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


Inputs: TypeAlias = pd.DataFrame | sparse.csr_array

#: The name of the one column that plain texts become.
TEXT = "text"
_TEXT_COLUMN = pd.Index([TEXT])


def as_inputs(X: Data) -> Inputs:
    """Texts become a frame of one column; arrays become a sparse matrix, with NaN for a missing cell.

    A sparse one is never densified, and a dense one is not copied.
    """
    if isinstance(X, str | bytes | os.PathLike):
        raise InputError("X must be a list of texts, a DataFrame or a matrix; put a single text in a list")
    X = to_pandas(reusable(X))
    if isinstance(X, Mapping) and not sparse.issparse(X):
        try:
            X = pd.DataFrame(X)
        except ValueError as error:
            raise InputError(f"X is not a table: {error}") from None
    elif isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        X = pd.DataFrame(list(X))
    if (X.shape[:1] == (0,)) if hasattr(X, "shape") else (isinstance(X, list | tuple) and not X):
        raise InputError("X has no rows")
    if isinstance(X, pd.Series) and isinstance(next(iter(X.dropna()), None), list | np.ndarray):
        X = X.to_frame("vector")
    if isinstance(X, pd.DataFrame):
        return _frame(X)
    texts = _texts(X)
    return _matrix(X) if texts is None else pd.DataFrame(texts[:, None], columns=_TEXT_COLUMN, dtype=object)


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


def as_texts(column: pd.Series) -> list[str]:
    """`as_text` of each cell. A refusal names the cell."""
    texts = column.tolist()
    if set(map(type, texts)) == {str}:
        return list(texts)
    for row, cell in enumerate(texts):
        try:
            texts[row] = as_text(cell)
        except InputError as error:
            raise InputError(f"row {row}, column {column.name!r} of X: {error}") from None
    return texts


def as_text(cell: object) -> str:
    """A missing cell is empty. 7.0 is "7", since one missing cell turns a column of integers into floats."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes | bytearray):
        with suppress(UnicodeDecodeError):
            if 0 not in cell:  # Western text in UTF-16 is valid UTF-8, with a zero beside each letter.
                return cell.decode()
        raise InputError("a cell holds bytes that are not UTF-8; decode them with their own encoding")
    if not pd.api.types.is_scalar(cell):
        raise InputError(f"a cell holds a {type(cell).__name__}; it must be a string or a number")
    if pd.isna(cell):
        return ""
    return str(int(cell)) if isinstance(cell, float | np.floating) and cell.is_integer() else str(cell)


def _frame(frame: pd.DataFrame) -> pd.DataFrame:
    names = [str(name) for name in frame.columns]
    if not names:
        raise InputError("X has no columns")
    if len(set(names)) < len(names):
        raise InputError(f"X has two columns named {next(n for n in names if names.count(n) > 1)!r}")
    return frame if names == list(frame.columns) else frame.set_axis(names, axis=1)


def _texts(X: Data) -> np.ndarray | None:
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind not in "OUST"):
        return None
    cells = np.asarray(X, dtype=object)
    if cells.ndim == 0 or cells.shape[1:] not in ((), (1,)):
        return None
    cells = cells.ravel()
    is_text = any(isinstance(cell, str | bytes) for cell in cells) or all(cell is None for cell in cells)
    return cells if is_text else None


def _matrix(X: Data) -> sparse.csr_array:
    from sklearn.utils import check_array  # slow to import, and texts do without it

    try:
        checked = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False)
    except ValueError as error:
        lines = str(error).splitlines()
        raise InputError(f"X is not a matrix of numbers: {' '.join(dict.fromkeys([lines[0], lines[-1]]))}") from None
    matrix = sparse.csr_array(checked) if sparse.issparse(checked) else as_matrix(checked)
    if not matrix.has_canonical_format or not (is_full(matrix) or matrix.data.all()):
        # There and back is a counting sort, which beats sorting each row unless most columns are empty.
        matrix = matrix.tocsc().tocsr() if matrix.shape[1] < matrix.nnz else matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if len(bad := np.flatnonzero(np.isinf(matrix.data))):
        row = np.searchsorted(matrix.indptr, bad[0], side="right") - 1
        raise InputError(f"X contains infinity, first in row {row}, column {matrix.indices[bad[0]]}")
    return matrix
