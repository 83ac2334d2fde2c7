"""The date of each row, as the user gives it."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import PerRow
from pp_scope.features.labels import cells
from pp_scope.io.table import Table
from pp_scope.network import Floats


def row_times(times: PerRow, rows: Alignment) -> Floats:
    """Numbers as they are, and dates as seconds since 1970. A blank is NaN."""
    column = pd.Series(cells(rows.align(times, "times"), "times"))
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    return (as_times(column) - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def as_times(times: ArrayLike) -> NDArray[np.datetime64]:
    """Dates, times or their spellings from Python, read as a file's would be. A blank is NaT."""
    if isinstance(times, str) or np.ndim(times) != 1:
        raise InputError("`times` must hold a date for each row, such as a column of a DataFrame")
    column = pd.Series(times).reset_index(drop=True)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if column.dtype.kind == "M":
        return np.asarray(column.to_numpy(), "datetime64[us]")
    cells = ["" if pd.isna(cell) else str(cell) for cell in column.tolist()]
    return Table("times", pd.DataFrame({"times": cells}, dtype=object)).dates("times", allow_missing=True)
