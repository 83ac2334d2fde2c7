"""The conditioned Markov network of one scope, as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from pp_scope.errors import InputError

Floats = NDArray[np.float64]

#: The logit of a class that a known label rules out. exp(−10⁶) is exactly zero, and sums stay finite.
RULED_OUT = -1e6
_DENSE_EIGENVALUE_ROWS = 64


class Design(NamedTuple):
    """What every backend reads: A = values − row_weights · offsetsᵀ, and the prior of A's D weights.

    The scope intercept, if there is one, is the last column: it has no values and an offset of −1.
    """

    values: sparse.csr_array  # (n, D), already multiplied by the row weights
    row_weights: Floats  # (n,), zero for rows outside the network
    offsets: Floats  # (D,)
    mean: Floats  # (D, K)
    variance: Floats  # (D,), σ²

    def dot(self, weights: Floats) -> Floats:
        """A @ weights, for a vector or a matrix, without forming A."""
        return self.values @ weights - np.multiply.outer(self.row_weights, self.offsets @ weights)

    def transpose_dot(self, rows: Floats) -> Floats:
        """Aᵀ @ rows, for a vector or a matrix, without forming A."""
        return self.values.T @ rows - np.multiply.outer(self.offsets, self.row_weights @ rows)

    def couplings(self) -> Floats:
        """A diag(σ²) Aᵀ as a dense matrix, without forming A."""
        values, weights, pull = self.values, self.row_weights, self.variance * self.offsets
        cross = np.outer(values @ pull - (pull @ self.offsets) / 2 * weights, weights)
        return (values @ sparse.diags_array(self.variance) @ values.T).toarray() - cross - cross.T

    def self_couplings(self) -> Floats:
        """The diagonal of A diag(σ²) Aᵀ."""
        cross = self.values @ (self.variance * self.offsets)
        absent = self.variance @ self.offsets**2
        squares = self.values.power(2) @ self.variance
        return squares - 2 * self.row_weights * cross + self.row_weights**2 * absent

    def dense(self) -> Floats:
        """A itself. For small scopes only."""
        return self.values.toarray() - np.outer(self.row_weights, self.offsets)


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
    """

    def __init__(
        self,
        global_scores: ArrayLike,
        local_features: Any,
        prior_mean: ArrayLike = 0.0,
        prior_variance: ArrayLike = 1.0,
        *,
        centre: bool = False,
        intercept_variance: float = 0.0,
        row_weights: ArrayLike = 1.0,
        known_labels: Mapping[int, int] | None = None,
    ) -> None:
        self.global_scores = _finite(global_scores, "global_scores")
        shape = self.global_scores.shape
        if len(shape) not in (1, 2) or shape[0] == 0 or shape[1:] in ((0,), (1,)):
            raise InputError(f"global_scores must have shape (n,) or (n, K), with n ≥ 1 and K ≥ 2; got {shape}")
        self.local_features = _sparse_features(local_features, shape[0])
        self.n_rows, self.n_features = (int(size) for size in self.local_features.shape)
        self.n_classes = 2 if len(shape) == 1 else shape[1]
        self.prior_mean = _shaped(prior_mean, "prior_mean", (self.n_features, *shape[1:]))
        self.prior_variance = _non_negative(prior_variance, "prior_variance", (self.n_features,))
        self.centre = bool(centre)
        self.intercept_variance = float(_non_negative(intercept_variance, "intercept_variance", ()))
        has_features = np.diff(self.local_features.indptr) > 0
        self.row_weights = _non_negative(row_weights, "row_weights", (self.n_rows,)) * has_features
        self.known_labels = dict(known_labels or {})
        for row, label in self.known_labels.items():
            if row not in range(self.n_rows) or label not in range(self.n_classes):
                raise InputError(
                    f"known_labels gives class {label!r} to row {row!r}, but the network has rows "
                    f"0 to {self.n_rows - 1} and classes 0 to {self.n_classes - 1}"
                )

    def __repr__(self) -> str:
        return f"Network({self.n_rows} rows, {self.n_features} features, {self.n_classes} classes)"

    @property
    def has_intercept(self) -> bool:
        return self.intercept_variance > 0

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
        return self.logits + self.design.dot(self.design.mean)

    @cached_property
    def design(self) -> Design:
        """The features and priors with centring, row weights and the intercept applied."""
        features, weights = self.local_features, self.row_weights
        data = features.data * np.repeat(weights, np.diff(features.indptr))
        width = self.n_features + self.has_intercept
        values = sparse.csr_array((data, features.indices, features.indptr), shape=(self.n_rows, width))
        offsets, mean, variance = np.zeros(width), per_class(self.prior_mean), self.prior_variance
        if self.centre and weights.any():
            offsets = values.sum(axis=0) / weights.sum()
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
        design = self.design._replace(variance=variance)
        diagonal = design.self_couplings()

        def couple(rows: Floats) -> Floats:
            return design.dot(variance * design.transpose_dot(rows)) - diagonal * rows

        start = np.random.default_rng(0).standard_normal(self.n_rows)
        # Rows that share nothing, or are all the same, leave only rounding error.
        if np.abs(couple(start)).max() <= 1e-10 * (diagonal.max() + variance @ design.offsets**2):
            return 0.0
        if self.n_rows <= _DENSE_EIGENVALUE_ROWS:
            return float(np.linalg.eigvalsh(design.couplings() - np.diag(diagonal))[-1])
        operator = LinearOperator((self.n_rows, self.n_rows), matvec=couple, dtype=float)
        return float(eigsh(operator, k=1, which="LA", v0=start, ncv=12, tol=1e-6)[0][0])

    def to_record(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {
            "global_scores": self.global_scores,
            "local_features": self.local_features,
            "prior_mean": self.prior_mean,
            "prior_variance": self.prior_variance,
            "centre": self.centre,
            "intercept_variance": self.intercept_variance,
            "row_weights": self.row_weights,
            "known_labels": self.known_labels,
        }

    def replace(self, **changes: Any) -> Network:
        """A copy with some of the constructor's arguments changed."""
        return Network(**(self.to_record() | changes))

    def with_strength(self, strength: float, intercept_variance: float | None = None) -> Network:
        """A copy whose prior variances are scaled so that ρ = strength. With no couplings, they are zero."""
        current = self.coupling_strength
        scaled = self.replace(
            prior_variance=self.prior_variance * (strength / current if current else 0.0),
            intercept_variance=self.intercept_variance if intercept_variance is None else intercept_variance,
        )
        scaled.coupling_strength = float(strength if current else 0)  # ρ is linear in σ²: no second solve
        return scaled


def per_class(array: Floats) -> Floats:
    """Scores or weights with a column for each class: h of shape (n,) stands for (−h, h)."""
    return np.stack([-array, array], axis=1) if array.ndim == 1 else array


def _finite(value: ArrayLike, name: str) -> Floats:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} contains NaN or infinity")
    return array


def _shaped(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = _finite(value, name)
    if array.shape == shape:
        return array
    if array.ndim == 0 or (array.shape == shape[:1] and not array.any()):
        return np.full(shape, array.sum())
    raise InputError(f"{name} must be a scalar or have shape {shape}; got {array.shape}")


def _non_negative(value: ArrayLike, name: str, shape: tuple[int, ...]) -> Floats:
    array = _shaped(value, name, shape)
    if (array < 0).any():
        raise InputError(f"{name} must not be negative")
    return array


def _sparse_features(features: Any, n_rows: int) -> sparse.csr_array:
    if not sparse.issparse(features):
        features = _finite(features, "local_features")
    if features.ndim != 2 or features.shape[0] != n_rows:
        raise InputError(
            f"local_features must have shape ({n_rows}, d), a row for each global score; got {features.shape}"
        )
    matrix = sparse.csr_array(features, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise InputError("local_features contains NaN or infinity")
    return matrix
