"""The conditioned Markov network of one scope, as plain arrays: what every variant builds, and every backend reads."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pp_scope.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Matrix: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix

#: The logit of a class that a known label rules out. exp(−10⁶) is exactly zero, and sums stay finite.
RULED_OUT = -1e6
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


class Network:
    """Eq. 2 of Taskar, Wong and Koller (2003) for one scope of n rows and d local features.

        p(y, λ) ∝ ∏ᵢ N(λᵢ; μᵢ, σᵢ²) · ∏ⱼ exp{yⱼ (hⱼ + λ·zⱼ)},   yⱼ ∈ {−1, +1}

    With K classes, λᵢ ~ N(μᵢ, Kσᵢ²(I − 11ᵀ/K)) and row j's factor is exp{(hⱼ + λᵀzⱼ)[yⱼ]}.

    Parameters
    ----------
    global_scores
        h. Shape (n,) holds half the log-odds, and stands for the logits (−h, h). Shape (n, K) holds logits.
    local_features
        Z, sparse or dense, of shape (n, d).
    prior_mean
        μ: a scalar, or of shape (d,) or (d, K), following h.
    prior_variance
        σ²: a scalar or of shape (d,). Zero fixes a weight at its mean.
    centre
        Subtract each feature's mean within the scope. Z is never densified.
    intercept_variance
        If positive, add one constant, uncentred feature with this prior variance.
    row_weights
        Multiply each row's (centred) features by this, and weight the centring mean likewise.
        A row with no local feature always has weight zero: it stays outside the network.
    known_labels
        {row position: class position}, clamped in every backend. Class 0 is −1, and class 1 is +1.
    mixture
        Measurements, whose term has its normaliser. Every row of positive weight then counts wholly in it.
    """

    def __init__(
        self,
        global_scores: ArrayLike,
        local_features: Matrix,
        prior_mean: ArrayLike = 0.0,
        prior_variance: ArrayLike = 1.0,
        *,
        centre: bool = False,
        intercept_variance: float = 0.0,
        row_weights: ArrayLike = 1.0,
        known_labels: Mapping[int, int] | None = None,
        mixture: Mixture | None = None,
    ) -> None:
        self.global_scores = finite(global_scores, "global_scores")
        shape = self.global_scores.shape
        if len(shape) not in (1, 2) or shape[0] == 0 or shape[1:] in ((0,), (1,)):
            raise InputError(f"global_scores must have shape (n,) or (n, K), with n ≥ 1 and K ≥ 2; got {shape}")
        self.local_features = sparse_features(local_features, shape[0])
        self.n_rows, self.n_features = self.local_features.shape
        self.n_classes = 2 if len(shape) == 1 else shape[1]
        self.prior_mean = shaped(prior_mean, "prior_mean", (self.n_features, *shape[1:]))
        self.prior_variance = non_negative(prior_variance, "prior_variance", (self.n_features,))
        self.centre = bool(centre)
        self.intercept_variance = float(non_negative(intercept_variance, "intercept_variance", ()))
        self.mixture = None if mixture is None else _checked(mixture, self.n_rows, self.n_classes)
        has_features = (np.diff(self.local_features.indptr) > 0) | (mixture is not None)
        self.row_weights = non_negative(row_weights, "row_weights", (self.n_rows,)) * has_features
        self.known_labels = dict(known_labels or {})
        for row, label in self.known_labels.items():
            if row not in range(self.n_rows) or label not in range(self.n_classes):
                raise InputError(
                    f"known_labels gives class {label!r} to row {row!r}, but the network has rows "
                    f"0 to {self.n_rows - 1} and classes 0 to {self.n_classes - 1}"
                )

    def __repr__(self) -> str:
        measured = f", {self.mixture.points.shape[1]} directions" if self.mixture else ""
        return f"Network({self.n_rows} rows, {self.n_features} features{measured}, {self.n_classes} classes)"

    @property
    def has_intercept(self) -> bool:
        """Whether the design ends with the scope intercept's column."""
        return self.intercept_variance > 0

    @property
    def channel_factor(self) -> int:
        """τ² / σ²: the variance of a weight on the log-odds of two classes, or on one of K logits, over σ²."""
        return 4 if self.n_classes == 2 else self.n_classes

    @property
    def free_rows(self) -> Indices:
        """The rows whose label is unknown and coupled to the weights."""
        free = self.row_weights > 0
        free[list(self.known_labels)] = False
        return np.flatnonzero(free)

    @cached_property
    def logits(self) -> Floats:
        """The global logits, of shape (n, K) whatever h's shape, with known labels clamped."""
        logits = per_class(self.global_scores).copy()
        for row, label in self.known_labels.items():
            logits[row] = RULED_OUT
            logits[row, label] = 0.0
        return logits

    @cached_property
    def prior_logits(self) -> Floats:
        """Each row's logits with the weights at their prior means, h + Aμ, of shape (n, K)."""
        return self.logits + (self.design.dot(self.design.mean) if self.prior_mean.any() else 0)

    @cached_property
    def design(self) -> Design:
        """The features and priors with centring, row weights and the intercept applied."""
        features, weights = self.local_features, self.row_weights
        data = features.data * np.repeat(weights, np.diff(features.indptr))
        width = self.n_features + self.has_intercept
        values = sparse.csr_array((data, features.indices, features.indptr), shape=(self.n_rows, width))
        offsets, mean, variance = np.zeros(width), per_class(self.prior_mean), self.prior_variance
        if self.centre and weights.any():
            offsets = np.bincount(features.indices, data, width) / weights.sum()
        if self.has_intercept:
            offsets[-1] = -1.0
            mean = np.vstack([mean, np.zeros(self.n_classes)])
            variance = np.append(variance, self.intercept_variance)
        return Design(values, weights, offsets, mean, variance)

    @cached_property
    def coupling_strength(self) -> float:
        """ρ: the top eigenvalue of the couplings A diag(σ²) Aᵀ, without their diagonal or the intercept."""
        variance = self.design.variance.copy()
        variance[self.n_features :] = 0.0
        return self.design.with_variance(variance).top_eigenvalue()

    def to_record(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in _ARGUMENTS}

    def replace(self, **changes: Any) -> Network:
        """A copy with some of the constructor's arguments changed."""
        return Network(**(self.to_record() | changes))

    def with_scores(self, global_scores: ArrayLike) -> Network:
        """A copy with other global scores of the same shape. It shares the design and the coupling strength."""
        scores = finite(global_scores, "global_scores")
        if scores.shape != self.global_scores.shape:
            raise InputError(f"global_scores must keep the shape {self.global_scores.shape}; got {scores.shape}")
        other = copy(self)
        other.global_scores, other.design = scores, self.design
        for cached in ("logits", "prior_logits"):
            vars(other).pop(cached, None)
        return other

    def with_strength(self, strength: float, intercept_variance: float | None = None) -> Network:
        """A copy whose prior variances are scaled so that ρ = strength. With no couplings, they are zero."""
        if intercept_variance is not None:
            return self.replace(intercept_variance=intercept_variance).with_strength(strength)
        current, scaled = self.coupling_strength, copy(self)  # the features are checked and laid out already
        variance = self.prior_variance * (strength / current if current else 0.0)
        scaled.prior_variance = non_negative(variance, "strength", variance.shape)
        scaled.design = self.design.with_variance(np.append(variance, self.design.variance[self.n_features :]))
        scaled.coupling_strength = float(strength if current else 0)  # ρ is linear in σ²: no second solve
        return scaled


_ARGUMENTS = signature(Network).parameters


@dataclass(frozen=True)
class Mixture:
    """Rows as points around class centres, which have moved in this scope. Row j's factor gains the term

        π[yⱼ] · exp{w (λ[yⱼ]·zⱼ − ½ |λ[yⱼ]|²)},   λₖ = mₖ + b + δₖ,   b ~ N(0, B),  δₖ ~ N(0, Λ),  π ~ Dirichlet(α)

    Parameters
    ----------
    points
        z, of shape (n, d), whitened so that a class's rows spread alike in every direction.
    centres
        m, of shape (K, d): where training had each class.
    shift_variance
        The diagonal of B, a scalar or of shape (d,): how far all classes move together. Zero holds them still.
    centre_variance
        The diagonal of Λ, likewise: how far each class moves by itself.
    precision
        w: one over the variance of a point about its centre.
    prior_counts
        α, a scalar or of shape (K,): the class mix that is expected, as so many rows.
    """

    points: Floats
    centres: Floats
    shift_variance: Any = 1.0
    centre_variance: Any = 1.0
    precision: float = 1.0
    prior_counts: Any = 1.0

    def replace(self, **changes: Any) -> Mixture:
        """A copy with some fields changed."""
        return replace(self, **changes)

    def take(self, rows: Indices) -> Mixture:
        """Some rows, under priors that weigh as much against them as these do against all."""
        share = len(rows) / len(self.points)
        variances = self.shift_variance / share, self.centre_variance / share
        return Mixture(self.points[rows], self.centres, *variances, self.precision, self.prior_counts * share)

    def tally(self, proba: Floats) -> tuple[Floats, Floats]:
        """Each class's rows (…, K, 1) and the sum of their points (…, K, d), from ``proba`` (…, n, K)."""
        by_class = proba.swapaxes(-1, -2)
        return by_class.sum(axis=-1, keepdims=True), by_class @ self.points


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
        return replace(self, values=self.values[rows], row_weights=self.row_weights[rows])

    def summed(self, members: sparse.csr_array) -> Design:
        """S A, for a 0/1 matrix S: each set of rows as one row."""
        return replace(self, values=members @ self.values, row_weights=members @ self.row_weights)

    def take_columns(self, columns: Indices) -> Design:
        of_columns = self.offsets[columns], self.mean[columns], self.variance[columns]
        return Design(self.values[:, columns], self.row_weights, *of_columns)

    def dot(self, weights: Floats) -> Floats:
        """A @ weights, for a vector or a matrix."""
        return self.parts.dot(weights) - np.dot(self.row_weights[:, None], [self.offsets @ weights])

    def transpose_dot(self, rows: Floats) -> Floats:
        """Aᵀ @ rows, for a vector or a matrix."""
        return self.parts.transpose_dot(rows) - np.dot(self.offsets[:, None], [self.row_weights @ rows])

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
        start = operator @ np.random.default_rng(0).standard_normal(n_rows)
        if np.abs(start).max() <= rounding:
            return 0.0
        # The tolerance is on the residual, and the eigenvalue errs by about its square.
        tolerance = 1e-3 if self.values.nnz < _HUGE_EDGES else 3e-2
        return float(eigsh(operator, k=1, which="LA", v0=start, ncv=8, tol=tolerance)[0][0])

    def dense(self) -> Floats:
        """A itself. For small scopes only."""
        return self.values.toarray() - np.outer(self.row_weights, self.offsets)


def per_class(array: Floats) -> Floats:
    """Scores or weights with a column for each class: h of shape (n,) stands for (−h, h)."""
    return np.stack([-array, array], axis=1) if array.ndim == 1 else array


def contrasts(n_classes: int) -> Floats:
    """C, of shape (K − 1, K), with CᵀC = K(I − 11ᵀ/K). For two classes it is (−1, +1)."""
    from scipy.linalg import helmert  # slow to import, and EP does without it

    return -np.sqrt(n_classes) * helmert(n_classes)


def _checked(mixture: Mixture, n_rows: int, n_classes: int) -> Mixture:
    if not isinstance(mixture, Mixture):
        raise InputError(f"mixture must be a Mixture; got {type(mixture).__name__}")
    points = finite(mixture.points, "the mixture's points")
    if points.ndim != 2 or len(points) != n_rows or not points.size:
        raise InputError(f"the mixture's points must have shape ({n_rows}, d), with d ≥ 1; got {points.shape}")
    checked = Mixture(
        points,
        shaped(mixture.centres, "the mixture's centres", (n_classes, points.shape[1])),
        non_negative(mixture.shift_variance, "shift_variance", points.shape[1:]),
        non_negative(mixture.centre_variance, "centre_variance", points.shape[1:]),
        float(shaped(mixture.precision, "precision", ())),
        shaped(mixture.prior_counts, "prior_counts", (n_classes,)),
    )
    if checked.precision <= 0 or checked.prior_counts.min() <= 0:
        raise InputError("the mixture's precision and prior_counts must be positive")
    return checked


def finite(value: ArrayLike, name: str) -> Floats:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity")
    return array


def shaped(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = finite(value, name)
    if array.shape == shape:
        return array
    if array.ndim == 0 or (array.shape == shape[:1] and not array.any()):
        return np.full(shape, array.sum())
    raise InputError(f"{name} must be a scalar or have shape {shape}; got {array.shape}")


def non_negative(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = shaped(value, name, shape)
    if (array < 0).any():
        raise InputError(f"{name} must not be negative")
    return array


def sparse_features(features: Matrix, n_rows: int) -> sparse.csr_array:
    given = features if isinstance(features, sparse.sparray | sparse.spmatrix) else finite(features, "local_features")
    if given.ndim != 2 or given.shape[0] != n_rows:
        raise InputError(
            f"local_features must have shape ({n_rows}, d), a row for each global score; got {given.shape}"
        )
    if not given.shape[1]:
        return sparse.csr_array((n_rows, 0))
    matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise InputError("local_features contains NaN or infinity")
    return matrix
