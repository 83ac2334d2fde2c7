"""The network itself: its arguments, each checked and copied, and what follows from them."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.network.design import Design, Floats, Indices
from pp_scope.network.mixture import Mixture

Matrix: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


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


#: The logit of a class that a known label rules out. exp(−10⁶) is exactly zero, and sums stay finite.
RULED_OUT = -1e6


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
        self.n_rows, self.n_features = (int(size) for size in self.local_features.shape)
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
        return {
            "global_scores": self.global_scores,
            "local_features": self.local_features,
            "prior_mean": self.prior_mean,
            "prior_variance": self.prior_variance,
            "centre": self.centre,
            "intercept_variance": self.intercept_variance,
            "row_weights": self.row_weights,
            "known_labels": self.known_labels,
            "mixture": self.mixture,
        }

    def replace(self, **changes: Any) -> Network:
        """A copy with some of the constructor's arguments changed."""
        return Network(**(self.to_record() | changes))

    def of_points(self, rows: Indices) -> Network:
        """Some rows of a network that has a mixture, with their local features' weights fixed at the prior means."""
        assert self.mixture is not None
        return Network(
            self.prior_logits[rows],
            np.zeros((len(rows), 0)),
            row_weights=self.row_weights[rows],
            mixture=self.mixture.take(rows),
        )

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
        current = self.coupling_strength
        variance = non_negative(
            self.prior_variance * (strength / current if current else 0.0), "strength", (self.n_features,)
        )
        if intercept_variance is None or intercept_variance == self.intercept_variance:
            scaled = copy(self)  # the features are checked and laid out already
            scaled.prior_variance = variance
            scaled.design = self.design.with_variance(np.append(variance, self.design.variance[self.n_features :]))
        else:
            scaled = self.replace(prior_variance=variance, intercept_variance=intercept_variance)
        scaled.coupling_strength = float(strength if current else 0)  # ρ is linear in σ²: no second solve
        return scaled


def per_class(array: Floats) -> Floats:
    """Scores or weights with a column for each class: h of shape (n,) stands for (−h, h)."""
    return np.stack([-array, array], axis=1) if array.ndim == 1 else array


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
