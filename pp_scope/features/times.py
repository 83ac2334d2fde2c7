"""The date of each row, as the user gives it."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import PerRow
from pp_scope.features.labels import cells
from pp_scope.io.table import as_times as as_times
from pp_scope.network import Floats


def row_times(times: PerRow, rows: Alignment) -> Floats:
    """Numbers as they are, and dates as seconds since 1970. A blank is NaN."""
    column = pd.Series(cells(rows.align(times, "times"), "times"))
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    return (as_times(column) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
