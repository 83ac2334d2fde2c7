"""The conditioned Markov network of one scope, as plain arrays: what every variant builds, and every backend reads."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pp_scope.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

#: The logit of a class that a known label rules out. exp(−10⁶) is exactly zero, and sums stay finite.
RULED_OUT = -1e6
#: A column is *full* if this share of the rows have it, as with an embedding's.
_FULL_SHARE = 0.75
#: Fewer full columns or cells than these do not repay a dense product, or the solvers' compiling one.
_MIN_FULL_COLUMNS, _MIN_FULL_CELLS = 16, 4096
#: Up to this many rows, the couplings are quicker as a dense matrix.
DENSE_ROWS = 200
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
        local_features: ArrayLike | sparse.sparray | sparse.spmatrix,
        prior_mean: ArrayLike = 0.0,
        prior_variance: ArrayLike = 1.0,
        *,
        centre: bool = False,
        intercept_variance: float = 0.0,
        row_weights: ArrayLike = 1.0,
        known_labels: Mapping[int, int] | None = None,
        mixture: Mixture | None = None,
    ) -> None:
        self.global_scores = _checked(global_scores, "global_scores")
        shape, given = self.global_scores.shape, local_features
        if len(shape) not in (1, 2) or 0 in shape or shape[1:] == (1,):
            raise InputError(f"global_scores must have shape (n,) or (n, K), with n ≥ 1 and K ≥ 2; got {shape}")
        matrix: Any = given if sparse.issparse(given) else _checked(given, "local_features")
        if matrix.shape[:-1] != shape[:1]:
            raise InputError(f"local_features must have shape ({shape[0]}, d), like the scores; got {matrix.shape}")
        self.local_features = features = sparse.csr_array(matrix, dtype=float, copy=True)
        features.sum_duplicates()
        features.eliminate_zeros()
        _checked(features.data, "local_features")
        (self.n_rows, self.n_features), self.n_classes = features.shape, 2 if len(shape) == 1 else shape[1]
        self.prior_mean = _checked(prior_mean, "prior_mean", (self.n_features, *shape[1:]))
        self.prior_variance = _checked(prior_variance, "prior_variance", (self.n_features,), signed=False)
        self.centre = bool(centre)
        self.intercept_variance = float(_checked(intercept_variance, "intercept_variance", (), signed=False))
        if not isinstance(mixture, Mixture | None):
            raise InputError(f"mixture must be a Mixture; got {type(mixture).__name__}")
        self.mixture = mixture and mixture.checked(self.n_rows, self.n_classes)
        inside = (np.diff(features.indptr) > 0) | bool(mixture)
        self.row_weights = _checked(row_weights, "row_weights", shape[:1], signed=False) * inside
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
        other = copy(self)
        other.global_scores, other.design = (
            _checked(global_scores, "global_scores", self.global_scores.shape),
            self.design,
        )
        for cached in ("logits", "prior_logits"):
            vars(other).pop(cached, None)
        return other

    def with_strength(self, strength: float, intercept_variance: float | None = None) -> Network:
        """A copy whose prior variances are scaled so that ρ = strength. With no couplings, they are zero."""
        if intercept_variance is not None:
            return self.replace(intercept_variance=intercept_variance).with_strength(strength)
        current, scaled, variance = self.coupling_strength, copy(self), self.design.variance.copy()
        variance[: self.n_features] *= _checked(strength, "strength", (), signed=False) / current if current else 0
        scaled.prior_variance, scaled.design = variance[: self.n_features], self.design.with_variance(variance)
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

    def checked(self, n_rows: int, n_classes: int) -> Mixture:
        """A copy whose fields are finite, and have their full shapes."""
        points = _checked(self.points, "the mixture's points")
        if points.shape[:-1] != (n_rows,) or not points.size:
            raise InputError(f"the mixture's points must have shape ({n_rows}, d), with d ≥ 1; got {points.shape}")
        counts, directions = _checked(self.prior_counts, "prior_counts", (n_classes,)), points.shape[1:]
        if min(precision := float(_checked(self.precision, "precision", ())), *counts) <= 0:
            raise InputError("the mixture's precision and prior_counts must be positive")
        return Mixture(
            points,
            _checked(self.centres, "the mixture's centres", (n_classes, *directions)),
            _checked(self.shift_variance, "shift_variance", directions, signed=False),
            _checked(self.centre_variance, "centre_variance", directions, signed=False),
            precision,
            counts,
        )

    def take(self, rows: Indices) -> Mixture:
        """Some rows, under priors that weigh as much against them as these do against all."""
        share = len(rows) / len(self.points)
        variances = self.shift_variance / share, self.centre_variance / share
        return Mixture(self.points[rows], self.centres, *variances, self.precision, self.prior_counts * share)

    def tally(self, proba: Floats) -> tuple[Floats, Floats]:
        """Each class's rows (…, K, 1) and the sum of their points (…, K, d), from ``proba`` (…, n, K)."""
        return proba.mT.sum(axis=-1, keepdims=True), proba.mT @ self.points


class Parts(NamedTuple):
    """A design's values, split for fast products."""

    rest: sparse.csr_array  # (n, D), without the full columns
    transposed: sparse.csc_array  # the same
    full: Floats  # (n, F)
    full_columns: Indices  # (F,)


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
        rest, counts = self.values, np.bincount(self.values.indices)
        columns = np.flatnonzero(counts >= _FULL_SHARE * np.count_nonzero(np.diff(rest.indptr)))
        if len(columns) < _MIN_FULL_COLUMNS or counts[columns].sum() < _MIN_FULL_CELLS:
            return Parts(rest, rest.T, np.zeros((rest.shape[0], 0), rest.dtype), columns[:0])
        rest = rest.copy()
        rest.data[np.isin(rest.indices, columns)] = 0.0
        rest.eliminate_zeros()
        return Parts(rest, rest.T, self.values[:, columns].toarray(), columns)

    @cached_property
    def squares(self) -> Design:
        """A ∘ A, which has the same form."""
        values = copy(self.values)
        centring = np.repeat(self.row_weights, np.diff(values.indptr)) * self.offsets[values.indices]
        values.data = values.data * (values.data - 2 * centring)
        return replace(self, values=values, row_weights=self.row_weights**2, offsets=-(self.offsets**2))

    def with_variance(self, variance: Floats) -> Design:
        """A copy with another σ², which shares the features."""
        other = copy(self)
        other.variance, other.parts, other.squares = variance, self.parts, self.squares
        return other

    def combined(self, rows: sparse.csr_array) -> Design:
        """S A, for a sparse matrix S that picks or sums ``rows``. They are still centred on the whole scope."""
        return replace(self, values=rows @ self.values, row_weights=rows @ self.row_weights)

    def dot(self, weights: Floats) -> Floats:
        """A @ weights, for a vector or a matrix."""
        rest, _, full, columns = self.parts
        product = rest @ weights - np.dot(self.row_weights[:, None], [self.offsets @ weights])
        return product + full @ weights[columns] if len(columns) else product

    def transpose_dot(self, rows: Floats) -> Floats:
        """Aᵀ @ rows, for a vector or a matrix."""
        _, transposed, full, columns = self.parts
        product = transposed @ rows
        product[columns] = full.T @ rows
        return product - np.dot(self.offsets[:, None], [self.row_weights @ rows])

    def couple(self, rows: Floats) -> Floats:
        """J @ rows, for a vector or a matrix, where J = A diag(σ²) Aᵀ holds the couplings between the rows."""
        return self.dot((self.variance * self.transpose_dot(rows).T).T)

    def from_others(self, rows: Floats) -> Floats:
        """The same for a matrix, without each row's coupling with itself."""
        return self.couple(rows) - self.self_couplings()[:, None] * rows

    def couplings(self) -> Floats:
        """J itself."""
        if len(self.row_weights) * len(self.offsets) <= _SMALL_CELLS:
            return (dense := self.dense()) * self.variance @ dense.T
        (rest, transposed, full, columns), pull = self.parts, self.variance * self.offsets
        # The centring is of rank two, and joins the full columns' product.
        cross = self.values @ pull - pull @ self.offsets / 2 * self.row_weights
        left = np.column_stack([full * self.variance[columns], -cross, -self.row_weights])
        return (rest * self.variance @ transposed).toarray() + left @ np.vstack([full.T, self.row_weights, cross])

    def self_couplings(self) -> Floats:
        """The diagonal of J."""
        return self.squares.dot(self.variance)

    def top_eigenvalue(self) -> float:
        """That of J without its diagonal. Zero if the rows share nothing, or are all the same."""
        own, n = self.self_couplings(), len(self.row_weights)
        rounding = _ROUNDING * (own.max() + self.variance @ self.offsets**2)
        if n <= DENSE_ROWS:
            top = np.linalg.eigvalsh(self.couplings() - np.diag(own))[-1]
            return float(top * (top > rounding))
        from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import, and small scopes do without it

        operator = LinearOperator((n, n), lambda rows: self.couple(rows) - own * rows, dtype=float)
        start = operator @ np.random.default_rng(0).standard_normal(n)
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


def _checked(value: Any, name: str, shape: tuple[int, ...] | None = None, signed: bool = True) -> Floats:
    """A finite copy in float64, of this ``shape``, which a scalar fills."""
    try:
        array = np.array(value, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity")
    if not signed and (array < 0).any():
        raise InputError(f"{name} must not be negative")
    if shape in (None, array.shape):
        return array
    if array.ndim:
        raise InputError(f"{name} must be a scalar or have shape {shape}; got {array.shape}")
    return np.full(shape, array)
