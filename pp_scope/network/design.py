"""The features of a network as every backend reads them: sparse, plus a few full columns, less a rank one."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

#: A column is *full* if this share of the rows have it, as with an embedding's.
_FULL_SHARE = 0.75
#: Fewer full columns or cells than these do not repay a dense product, or the solvers' compiling one.
_MIN_FULL_COLUMNS, _MIN_FULL_CELLS = 16, 4096
#: Up to this many rows, all the eigenvalues cost less than an iteration for the largest.
_DENSE_EIGENVALUE_ROWS = 200
#: Up to this many cells, forming A costs less than setting up a sparse product.
_SMALL_CELLS = 2**14
#: From this many non-zeros on, ρ is found to three digits only.
_HUGE_EDGES = 10**6
#: Couplings this small beside the rows' own are rounding error.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Parts:
    """A matrix, split for fast products. ``by_row`` and its transpose ``by_feature`` lack the full columns."""

    by_row: sparse.csr_array  # (n, D)
    by_feature: sparse.csr_array  # (D, n)
    full: Floats  # (n, F)
    full_columns: Indices  # (F,)

    @classmethod
    def of(cls, values: sparse.csr_array) -> Parts:
        counts = np.bincount(values.indices, minlength=values.shape[1])
        columns = np.flatnonzero(counts >= _FULL_SHARE * np.count_nonzero(np.diff(values.indptr)))
        if len(columns) < _MIN_FULL_COLUMNS or counts[columns].sum() < _MIN_FULL_CELLS:
            return cls(values, values.T.tocsr(), np.zeros((values.shape[0], 0)), columns[:0])
        rest = values.copy()
        rest.data[np.isin(rest.indices, columns)] = 0.0
        rest.eliminate_zeros()
        return cls(rest, rest.T.tocsr(), values[:, columns].toarray(), columns)

    def dot(self, weights: Floats) -> Floats:
        product = self.by_row @ weights
        if len(self.full_columns):
            product += self.full @ weights[self.full_columns]
        return product

    def transpose_dot(self, rows: Floats) -> Floats:
        product = self.by_feature @ rows
        product[self.full_columns] = self.full.T @ rows
        return product

    @cached_property
    def squares(self) -> Parts:
        """Each value squared."""
        by_row, by_feature = copy(self.by_row), copy(self.by_feature)
        by_row.data, by_feature.data = by_row.data**2, by_feature.data**2
        return Parts(by_row, by_feature, self.full**2, self.full_columns)


@dataclass
class Design:
    """What every backend reads: A = values − row_weights · offsetsᵀ, and the prior of A's D weights.

    The scope intercept, if there is one, is the last column: it has no values and an offset of −1.
    No method but `dense` forms a large A.
    """

    values: sparse.csr_array  # (n, D), already multiplied by the row weights
    row_weights: Floats  # (n,), zero for rows outside the network
    offsets: Floats  # (D,)
    mean: Floats  # (D, K)
    variance: Floats  # (D,), σ²

    @cached_property
    def parts(self) -> Parts:
        return Parts.of(self.values)

    def with_variance(self, variance: Floats) -> Design:
        """A copy with another σ², which shares the features."""
        other = copy(self)
        other.variance, other.parts = variance, self.parts
        return other

    def take_rows(self, rows: Indices) -> Design:
        """Some rows of A, still centred on the whole scope."""
        return Design(self.values[rows], self.row_weights[rows], self.offsets, self.mean, self.variance)

    def take_columns(self, columns: Indices) -> Design:
        of_columns = self.offsets[columns], self.mean[columns], self.variance[columns]
        return Design(self.values[:, columns], self.row_weights, *of_columns)

    def dot(self, weights: Floats) -> Floats:
        """A @ weights, for a vector or a matrix."""
        return self.parts.dot(weights) - np.multiply.outer(self.row_weights, self.offsets @ weights)

    def transpose_dot(self, rows: Floats) -> Floats:
        """Aᵀ @ rows, for a vector or a matrix."""
        return self.parts.transpose_dot(rows) - np.multiply.outer(self.offsets, self.row_weights @ rows)

    def squares_transpose_dot(self, rows: Floats) -> Floats:
        """(A ∘ A)ᵀ @ rows, for a matrix."""
        offsets, weights = self.offsets[:, None], self.row_weights
        cross = self.parts.transpose_dot(weights[:, None] * rows)
        return self.parts.squares.transpose_dot(rows) - 2 * offsets * cross + offsets**2 * (weights**2 @ rows)

    def couple(self, rows: Floats) -> Floats:
        """A diag(σ²) Aᵀ @ rows, for a vector or a matrix."""
        return self.dot((self.variance * self.transpose_dot(rows).T).T)

    def couplings(self) -> Floats:
        """A diag(σ²) Aᵀ as a dense matrix."""
        if self.values.shape[0] * self.values.shape[1] <= _SMALL_CELLS:
            dense = self.dense()
            return dense * self.variance @ dense.T
        parts, weights, pull = self.parts, self.row_weights, self.variance * self.offsets
        scaled = copy(parts.by_row)
        scaled.data = scaled.data * self.variance[scaled.indices]
        # The centring is of rank two, and joins the full columns' product.
        cross = parts.dot(pull) - (pull @ self.offsets) / 2 * weights
        left = np.column_stack([parts.full * self.variance[parts.full_columns], -cross, -weights])
        return (scaled @ parts.by_feature).toarray() + left @ np.column_stack([parts.full, weights, cross]).T

    def self_couplings(self) -> Floats:
        """The diagonal of A diag(σ²) Aᵀ."""
        cross = self.parts.dot(self.variance * self.offsets)
        absent = self.variance @ self.offsets**2
        return self.parts.squares.dot(self.variance) - 2 * self.row_weights * cross + self.row_weights**2 * absent

    def top_eigenvalue(self) -> float:
        """That of A diag(σ²) Aᵀ without its diagonal. Zero if the rows share nothing, or are all the same."""
        n_rows = len(self.row_weights)
        couplings = self.couplings() if n_rows <= _DENSE_EIGENVALUE_ROWS else None
        diagonal = self.self_couplings() if couplings is None else couplings.diagonal()
        rounding = _ROUNDING * (diagonal.max() + self.variance @ self.offsets**2)
        if couplings is not None:
            between = couplings - np.diag(diagonal)
            return float(np.linalg.eigvalsh(between)[-1]) if np.abs(between).max() > rounding else 0.0
        from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import, and small scopes do without it

        operator = LinearOperator((n_rows, n_rows), lambda rows: self.couple(rows) - diagonal * rows, dtype=float)
        start = np.random.default_rng(0).standard_normal(n_rows)
        start = operator @ start
        if np.abs(start).max() <= rounding:
            return 0.0
        # The tolerance is on the residual, and the eigenvalue errs by about its square.
        return float(
            eigsh(operator, k=1, which="LA", v0=start, ncv=8, tol=1e-3 if self.values.nnz < _HUGE_EDGES else 3e-2)[0][0]
        )

    def dense(self) -> Floats:
        """A itself. For small scopes only."""
        return self.values.toarray() - np.outer(self.row_weights, self.offsets)
