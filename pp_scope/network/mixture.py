"""Measurements in a network: Eq. 2 with its normaliser, and what follows once the labels are given.

The formulas take NumPy's arrays or JAX's, with any leading axes, so that every backend shares them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from pp_scope.network.design import Floats, Indices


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
        variances = {name: getattr(self, name) / share for name in ("shift_variance", "centre_variance")}
        return replace(self, points=self.points[rows], prior_counts=self.prior_counts * share, **variances)

    def tally(self, proba: Floats) -> tuple[Floats, Floats]:
        """Each class's rows (…, K, 1) and the sum of their points (…, K, d), from ``proba`` (…, n, K)."""
        by_class = proba.swapaxes(-1, -2)
        return by_class.sum(axis=-1, keepdims=True), by_class @ self.points

    def messages(self, proba: Floats, inside: NDArray[np.bool_]) -> Floats:
        """What the other rows add to the logits (n, K) of each that is ``inside``, given everyone's probabilities."""
        counts, sums = self.tally(proba := proba * inside[:, None])
        blocks = []
        for rows in np.array_split(np.arange(len(proba)), 1 + proba.size * self.points.shape[1] // 2**21):
            own, points = proba[rows, :, None], self.points[rows, None]
            blocks.append(left_out(self, points, own, counts, sums))
        return inside[:, None] * (np.vstack(blocks) + np.log(self.prior_counts + np.maximum(counts.T - proba, 0)))

    def log_evidence(self, counts: Floats, sums: Floats) -> Floats:
        """The log of the labels' factors with b, δ and π integrated out, up to a constant."""
        w, found = self.precision, given(self, counts, sums)
        pull, kept = w * (sums - counts * self.centres), 1 / (1 + w * counts * self.centre_variance)
        by_class = w * self.centres * (sums - counts * self.centres / 2)
        by_class += (pull**2 * self.centre_variance * kept + np.log(kept) + pull * kept * found.shift) / 2
        shared = np.log1p(self.shift_variance * w * (counts * kept).sum(axis=-2)).sum(axis=-1) / 2
        return by_class.sum(axis=(-2, -1)) - shared + gammaln(self.prior_counts + counts[..., 0]).sum(axis=-1)


#: A `Mixture`, or its arrays in JAX.
Priors: TypeAlias = Any


class Given(NamedTuple):
    """The Gaussian posterior given the labels. Each direction is independent of the others."""

    shift: Any  # (…, 1, d), the mean of b
    shift_variance: Any
    centres: Any  # (…, K, d), the mean of λ
    centre_variance: Any
    kept: Any  # (…, K, d), the share of b that a centre follows; its own rows decide the rest


def given(priors: Priors, counts: Any, sums: Any) -> Given:
    """From each class's rows (…, K, 1) and the sum of their points (…, K, d). The labels may be soft."""
    pull = priors.precision * (sums - counts * priors.centres)
    kept = 1 / (1 + priors.precision * counts * priors.centre_variance)
    heard = priors.precision * (counts * kept).sum(axis=-2, keepdims=True)
    variance = priors.shift_variance / (1 + priors.shift_variance * heard)
    shift, own = variance * (pull * kept).sum(axis=-2, keepdims=True), priors.centre_variance * kept
    return Given(shift, variance, priors.centres + kept * shift + own * pull, own + kept**2 * variance, kept)


def log_densities(points: Any, centres: Any, variance: Any) -> Any:
    """(…, n, K): log N(z; centre, diagonal variance) of each point under each class, less a constant."""
    weights = (1 / variance).swapaxes(-1, -2)
    constant = centres**2 / variance + variance.__array_namespace__().log(variance)
    quadratic = points @ (centres.swapaxes(-1, -2) * weights) - points**2 @ weights / 2
    return quadratic - constant.sum(axis=-1)[..., None, :] / 2


def left_out(priors: Priors, point: Any, own: Any, counts: Any, sums: Any) -> Any:
    """(…, K): the log density of a point (…, 1, d) under each class, without its ``own`` shares (…, K, 1)."""
    xp = counts.__array_namespace__()
    found = given(priors, xp.maximum(counts - own, 0), sums - own * point)
    variance = 1 / priors.precision + found.centre_variance
    return -((point - found.centres) ** 2 / variance + xp.log(variance)).sum(axis=-1) / 2


def quick_messages(priors: Priors, points: Any, proba: Any, found: Given) -> Any:
    """(…, n, K): `left_out` for all the points, but for their share in the shift.

    Two products give it for a row that has no share and for one that has all, and a soft label lies between.
    With x = w · variance, a whole row's share is taken out by dividing its distance by 1 − x.
    """
    xp, noise = proba.__array_namespace__(), 1 / priors.precision
    own = xp.minimum(found.centre_variance, 0.9 * noise)  # Only a class of under one row comes near the noise.
    outside = log_densities(points, found.centres, noise + found.centre_variance)
    inside = log_densities(points, found.centres, noise - own) + xp.log(1 - own / noise).sum(axis=-1)[..., None, :]
    return outside + proba * (inside - outside)
