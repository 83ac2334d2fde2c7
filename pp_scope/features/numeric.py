"""Numeric columns: which are measurements, and how those are standardised."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.features.blocks import Block, Kind, as_dense, full_rows, is_full
from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

#: A matrix at least this full holds measurements. An emptier one is a bag of features, like words.
_DENSE = 0.25
#: A value is wild if it lies outside the middle 80% of its column by this many times their range. For normal
#: data that is 27 standard deviations, and for log-normal data, one row in 7,000.
_WILD = 10
#: A matrix wider than this, and mostly of empty columns, is read without those, so memory follows its non-zeros.
_WIDE = 2**18
#: A table has at most this many columns of numbers among its flags. A column of counts has this share of ones or more.
TABLE_COLUMNS, _SELDOM = 200, 0.1


@dataclass(frozen=True)
class Numeric:
    """The numeric columns: those at ``measured`` are standardised, and the rest are a bag of ``kind``.

    A column that had wild values in training, such as 999999 for "unknown", is first cut to ``low`` and ``high``,
    the range of its other values.
    """

    width: int
    kind: Kind
    measured: Integers
    mean: Floats
    deviation: Floats
    low: Floats | float = -np.inf
    high: Floats | float = np.inf

    @classmethod
    def learn(cls, matrix: sparse.csr_array) -> Numeric:
        """From the training rows, in which NaN is a missing cell."""
        n_rows, width = matrix.shape
        if narrowed := _narrowed(matrix, np.arange(0)):
            narrow = cls.learn(narrowed[0])
            return replace(narrow, width=width, measured=narrowed[1][narrow.measured])

        def rows_with(entries: Mask) -> Integers:
            if is_full(matrix):
                return np.count_nonzero(entries.reshape(matrix.shape), axis=0)
            return np.bincount(matrix.indices[entries], minlength=width)

        used = rows_with(stored := matrix.data != 0)
        if used.sum() >= _DENSE * n_rows * np.count_nonzero(used):
            measured = rows_with(stored & (matrix.data != 1)) > 0
        else:
            # Flags and counts often hold exactly 1. A few columns that seldom do are numbers beside one-hot columns.
            ones = rows_with(matrix.data == 1)
            measured, counted = _SELDOM * used > ones, (ones < used) & (_SELDOM * used <= ones)
            if not counted.sum() <= measured.sum() <= TABLE_COLUMNS:
                measured = (2 * used > n_rows) & (rows_with((matrix.data < 0) | np.isnan(matrix.data)) > 0)
        columns = columns_of(matrix, np.flatnonzero(measured)).T
        low, high, mean, deviation = np.reshape(list(map(_summary, columns)), (-1, 4)).T
        rest = np.zeros(0) if measured.all() else np.nan_to_num(matrix.data[~measured[matrix.indices]])
        kind: Kind = "counts" if (rest == np.round(rest)).all() else "amounts"
        # A constant column's deviation is rounding error, which must not be magnified.
        usual = np.median(deviation) if len(deviation) else 0.0
        deviation[deviation <= np.maximum(1e-12 * np.abs(mean), 1e-14 * usual)] = 1.0
        return cls(width, kind, np.flatnonzero(measured), mean, deviation, low, high)

    def blocks(self, matrix: sparse.csr_array, names: pd.Index, suffix: str = "") -> dict[str, Block]:
        """A missing measurement counts as the training mean, and any other missing cell as zero."""
        if narrowed := _narrowed(matrix, self.measured):
            matrix, kept = narrowed
            narrow = replace(self, width=len(kept), measured=np.searchsorted(kept, self.measured))
            return narrow.blocks(matrix, names.take(kept), suffix)
        blocks = {}
        if len(self.measured):
            values = columns_of(matrix, self.measured).clip(self.low, self.high) - self.mean
            values /= self.deviation
            missing = np.isnan(values) if np.isnan(values.sum()) else None
            if missing is not None:
                values[missing] = 0.0
            blocks["numbers" + suffix] = Block("numbers", full_rows(values), names[self.measured], missing=missing)
            if len(self.measured) == self.width:
                return blocks
            rest = np.setdiff1d(np.arange(self.width), self.measured)
            matrix, names = matrix[:, rest], names[rest]
        if np.isnan(matrix.data).any() or not matrix.data.all():
            matrix = matrix.copy()
            np.nan_to_num(matrix.data, copy=False)
            matrix.eliminate_zeros()
        return blocks | {"bag" + suffix: Block(self.kind, matrix, names)}


def _narrowed(matrix: sparse.csr_array, needed: Integers) -> tuple[sparse.csr_array, Integers] | None:
    """A very wide matrix's used and ``needed`` columns, and their positions. One more keeps the bag from vanishing."""
    if matrix.shape[1] <= max(_WIDE, 2 * (matrix.nnz + len(needed) + 1)):
        return None
    kept = np.unique(np.concatenate([matrix.indices, needed, [matrix.shape[1] - 1]]))
    parts = matrix.data, np.searchsorted(kept, matrix.indices).astype(matrix.indptr.dtype), matrix.indptr
    return sparse.csr_array(parts, shape=(matrix.shape[0], len(kept))), kept


def columns_of(matrix: sparse.csr_array, chosen: Integers) -> np.ndarray:
    """These columns, which are in order, as a dense matrix that is to be read only."""
    if len(chosen) == matrix.shape[1]:
        return as_dense(matrix)
    return as_dense(matrix).take(chosen, axis=1) if is_full(matrix) else matrix[:, chosen].toarray()


def _summary(column: Floats) -> tuple[float, float, float, float]:
    """The range of the values that are not wild, on each side that has wild ones; and the mean and deviation in it."""
    column = np.sort(column.astype(float))
    column = column[: np.searchsorted(column, np.nan)] if not np.isnan(column[0]) else np.zeros(1)  # NaN comes last.
    first, last = (column[round(share * (len(column) - 1))] for share in (0.1, 0.9))
    if first == last:  # Most rows hold one value, so only the others show the column's scale.
        values = np.append(column[column != first], first)
        first = min(first, np.quantile(values, 0.1, method="higher"))
        last = max(last, np.quantile(values, 0.9, method="lower"))
    margin = _WILD * (last - first) or np.inf
    tame = column[(first - margin <= column) & (column <= last + margin)]
    low = tame[0] if tame[0] > column[0] else -np.inf
    high = tame[-1] if tame[-1] < column[-1] else np.inf
    column = column.clip(low, high)
    return low, high, column.mean(), column.std()
