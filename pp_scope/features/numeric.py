"""Numeric columns: which are measurements, and how those are standardised."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.features.blocks import Block, Kind
from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

#: A matrix at least this full holds measurements. An emptier one is a bag of features, like words.
_DENSE = 0.25
#: A value is wild if it lies outside the middle 80% of its column by this many times their range. For normal
#: data that is 27 standard deviations, and for log-normal data, one row in 7,000.
_WILD = 10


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

        def rows_with(entries: Mask | slice) -> Integers:
            return np.bincount(matrix.indices[entries], minlength=width)

        used = rows_with(slice(None))
        if matrix.nnz >= _DENSE * n_rows * np.count_nonzero(used):
            measured = rows_with(matrix.data != 1) > 0
        else:
            measured = (2 * used > n_rows) & (rows_with((matrix.data < 0) | np.isnan(matrix.data)) > 0)
        values = matrix[:, np.flatnonzero(measured)].toarray().astype(np.float64)
        values[:, np.isnan(values).all(axis=0)] = 0.0
        low, high = np.array([_bounds(column[~np.isnan(column)]) for column in values.T]).reshape(-1, 2).T
        values = values.clip(low, high)
        mean, deviation = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        rest = matrix.data[~measured[matrix.indices]]
        kind: Kind = "counts" if (rest == np.round(rest)).all() else "amounts"
        # A constant column's deviation is rounding error, which must not be magnified.
        deviation[deviation <= 1e-12 * np.abs(mean)] = 1.0
        return cls(width, kind, np.flatnonzero(measured), mean, deviation, low, high)

    def blocks(self, matrix: sparse.csr_array, names: pd.Index) -> dict[str, Block]:
        """A missing measurement counts as the training mean, and any other missing cell as zero."""
        blocks = {}
        if len(self.measured):
            values = matrix[:, self.measured].toarray().clip(self.low, self.high)
            standard = np.nan_to_num((values - self.mean) / self.deviation)
            blocks["numbers"] = Block("numbers", sparse.csr_array(standard), names[self.measured])
            rest = np.setdiff1d(np.arange(self.width), self.measured)
            matrix, names = matrix[:, rest], names[rest]
        if np.isnan(matrix.data).any():
            matrix = sparse.csr_array((np.nan_to_num(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
            matrix.eliminate_zeros()
        if len(names):
            blocks["bag"] = Block(self.kind, matrix, names)
        return blocks


def _bounds(column: Floats) -> tuple[float, float]:
    """The range of the values that are not wild, on each side that has wild ones."""
    first, last = np.quantile(column, [0.1, 0.9], method="nearest")
    if first == last:  # Most rows hold one value, so only the others show the column's scale.
        values = np.append(column[column != first], first)
        first = min(first, np.quantile(values, 0.1, method="higher"))
        last = max(last, np.quantile(values, 0.9, method="lower"))
    margin = _WILD * (last - first) or np.inf
    tame = column[(column >= first - margin) & (column <= last + margin)]
    return tame.min() if tame.min() > column.min() else -np.inf, tame.max() if tame.max() < column.max() else np.inf
