"""What training teaches of measurements: where the classes lie, and how far its scopes moved, in a few directions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import fdtrc

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.inference import Posterior
from pp_scope.learning.bends import RIDGE, Values
from pp_scope.learning.gauge import (
    AXES,
    MOST_ROWS,
    ROUNDS,
    SAMPLE_ROWS,
    Gauge,
    Readings,
    column_means,
    filled,
    group_means,
    leading_directions,
)
from pp_scope.learning.placement import project
from pp_scope.network import Floats, Network

#: A column is noise unless groups of rows differ in it at this level: classes and scopes, or its own categories.
NOISE_LEVEL = 0.01
#: The least variance of the shift and of a class's own move, beside a variance of one within a class.
LEAST_VARIANCE = 0.05
#: A class or a category with this many rows in a scope counts half as much as a large one.
SMALL_GROUP = 10
#: A picture shows this many rows of training, and of a scope.
PICTURED_ROWS = 600


@dataclass(frozen=True)
class Space:
    """points = readings @ projection, in which a class's rows have about unit variance within a scope.

    It has the directions between the classes, and the `AXES` in which rows vary most. Its axes are those along
    which the training scopes' shifts, and their classes' own moves, are uncorrelated.
    """

    projection: Values  # (columns, d)
    centres: Floats  # (K, d), m
    within: Floats  # (d, d), the covariance within a class and scope
    shift_variance: Floats  # (d,), of the training scopes' b
    centre_variance: Floats  # (d,), of their δ
    mix: Floats  # (K,)
    scopes: int

    @classmethod
    def learn(cls, values: Values, labels: Integers, scopes: Integers, every: int) -> Space:
        """By least squares on the mean of each class in each scope. No number of a scope is skipped.

        A class of the ``every`` that has no row lies in the middle, and is all but ruled out by its share.
        """
        classes, labels = np.unique(labels, return_inverse=True)
        n_classes, n_scopes = len(classes), int(scopes.max()) + 1
        found, cells, sizes = np.unique(scopes * n_classes + labels, return_inverse=True, return_counts=True)
        scope_of, class_of = np.divmod(found, n_classes)
        means, weights = group_means(values, cells), sizes / (sizes + SMALL_GROUP)
        shifts = np.zeros_like(means[:n_scopes])
        for _ in range(ROUNDS):
            centres = group_means(means - shifts[scope_of], class_of, weights)
            shifts = group_means(means - centres[class_of], scope_of, weights, extra=RIDGE * weights.mean())
            shifts -= shifts.mean(axis=0)
        moves = means - centres[class_of] - shifts[scope_of]
        # A lone row cannot tell its class's move from its own noise, and is taken for noise.
        residuals = values - (means - moves * (sizes == 1)[:, None])[cells]
        residuals /= np.sqrt(max(len(values) - int((sizes > 1).sum()), 1), dtype=np.float32)

        noise, most = np.einsum("nc,nc->c", residuals, residuals), n_classes - 1 + AXES
        kept = _informative(values, noise, len(found), n_classes) | (len(noise) <= most)
        spread = np.vstack([residuals, shifts / np.sqrt(n_scopes, dtype=np.float32)])
        basis = np.zeros((len(kept), min(kept.sum(), most)), np.float32)
        differences = (centres - centres.mean(axis=0))[1:, kept].T
        basis[kept] = leading_directions(spread.compress(kept, axis=1), differences)
        narrow = (residuals @ basis).astype(float)
        variances, axes = np.linalg.eigh(within := narrow.T @ narrow)
        whiten = axes / np.sqrt(np.maximum(variances, 0) + RIDGE * max(float(noise[kept].mean()), 1e-4))

        shifted, moved = shifts @ basis @ whiten, moves @ basis @ whiten
        shared = shifted.T @ shifted / max(n_scopes - 1, 1)
        own = weights * moved.T @ moved / weights.sum() / ((1 - 1 / max(n_scopes, 2)) * (1 - 1 / max(n_classes, 2)))
        axes = np.linalg.eigh(shared + own)[1][:, ::-1]
        whiten, mix = whiten @ axes, np.bincount(labels) / len(labels)
        shared, own = (np.maximum(np.diag(axes.T @ each @ axes), 0) for each in (shared, own))
        projection = (basis @ whiten).astype(np.float32)
        places, shares = np.tile(mix @ centres @ projection, (every, 1)), np.full(every, 1e-6)
        places[classes], shares[classes] = centres @ projection, mix
        return cls(projection, places, whiten.T @ within @ whiten, shared, own, shares / shares.sum(), n_scopes)

    def priors(self, moved: float, apart: float = 0.0) -> list[Floats]:
        """B and Λ lie half along the training scopes' own axes, and are half alike in all.

        A new scope counts as one more. Its mean has ``moved`` by this variance, and its classes at least ``apart``.
        """
        seen = self.scopes - 1
        shared = (seen * self.shift_variance.mean() + moved) / self.scopes
        apart = max(apart, self.centre_variance.mean() if seen else moved / 2)
        pairs = (self.shift_variance, shared), (self.centre_variance, apart)
        return [(learned + max(alike, LEAST_VARIANCE)) / (1 + bool(seen)) for learned, alike in pairs]

    def between(self, mix: Floats) -> Floats:
        """The covariance of the centres under this class mix."""
        centred = self.centres - mix @ self.centres
        return mix * centred.T @ centred


@dataclass(frozen=True)
class Measurements:
    """A scale for each column, its mean in each class, and for classes the `Space` in which they are clusters.

    A scope that has not moved has the mean ``origin + its shares of the classes or tags @ means``. ``deviation`` is
    each column's within a class and scope, and ``usual`` that of the training scopes' shifts, or NaN with one scope.
    ``plane`` (d, 2) holds the directions that part the classes best, and ``picture`` some rows in it, with their class.
    """

    gauge: Gauge
    origin: Floats | float
    means: Floats  # (K, columns)
    counts: Floats  # (K,)
    deviation: Floats
    usual: Floats
    space: Space | None = None
    plane: Floats | None = None
    picture: Values | None = None

    @classmethod
    def learn(
        cls, gauge: Gauge, readings: Readings, rows: Integers, truth: Any, scopes: Integers, exclusive: bool = True
    ) -> Measurements:
        """From these ``rows``, of which ``truth`` (n, K) marks the classes or tags."""
        rows = np.random.default_rng(0).permutation(rows[readings.present[rows]])
        rows = np.concatenate([rows[:MOST_ROWS], np.setdiff1d(rows[truth[rows].argmax(axis=0)], rows[:MOST_ROWS])])
        values, truth = filled(given := readings.dense(rows)), truth[rows]
        scopes = np.unique(scopes[rows], return_inverse=True)[1]
        shares, mean = truth.mean(axis=0), values.mean(axis=0)
        centred = (truth - shares).astype(np.float32)
        means = np.linalg.solve(centred.T @ centred + 1e-4 * np.eye(len(shares)), centred.T @ (values - mean))
        shifts = group_means(residuals := values - mean - centred @ means.astype(np.float32), scopes)
        usual = shifts.std(axis=0, ddof=1) if len(shifts) > 1 else np.full(values.shape[1], np.nan)
        deviation = (residuals - shifts[scopes]).std(axis=0).astype(float)
        found = cls(gauge, mean - shares @ means, means, truth.sum(axis=0) * 1.0, deviation, usual.astype(float))
        if not exclusive:
            return found
        space = Space.learn(read := gauge.read(given), labels := truth.argmax(axis=1), scopes, len(shares))
        # Two classes differ along one line. The second direction is then that in which scopes move most.
        spread = space.between(np.full(len(means), 1 / len(means))) + 1e-4 * np.diag(space.shift_variance + 1e-4)
        plane = np.pad(np.linalg.eigh(spread)[1][:, ::-1], ((0, 0), (0, 1)))[:, :2]
        picture = np.column_stack([read[:PICTURED_ROWS] @ space.projection @ plane, labels[:PICTURED_ROWS]])
        return replace(found, space=space, plane=plane, picture=picture.astype(np.float32))

    def shift(self, readings: Readings, shares: Floats) -> dict[str, Floats]:
        """What to add to each block of a scope that has these ``shares``, to bring its mean back to training's.

        This is Turney's contextual normalisation, but for the part of the move that the class mix explains.
        """
        values = readings.dense(readings.sample(MOST_ROWS))
        usual = self.gauge.usual(values)
        values[~(np.abs(self.gauge.scaled(values) - usual.mean) <= usual.reach)] = np.nan
        return self.by_block(self.origin + shares @ self.means - column_means(values))

    def by_block(self, move: Floats) -> dict[str, Floats]:
        """A move of the measurements, as `FeatureRows.moved` takes it. Sparse columns stay as they are."""
        return {
            part.block: move[..., own] for part, own in self.gauge.features.spans() if not part.block.startswith("bag")
        }

    def moved(self, rows: FeatureRows, aside: Mask, network: Network, posterior: Posterior | None) -> Moved:
        """``posterior`` is None for a scope that was left flat."""
        readings = Readings.of(rows, self.gauge.features, aside)
        sample, shown = readings.sample(MOST_ROWS), readings.sample(PICTURED_ROWS)
        # A class that training lacked has no place to have moved from.
        if posterior and (trained := posterior.proba[sample].argmax(axis=1) < len(self.means)).any():
            sample = sample[trained]
        mean = column_means(values := readings.dense(sample))
        variance = column_means((values - mean.astype(np.float32)) ** 2)
        found = Moved(mean, variance, (~np.isnan(values)).sum(axis=0), shown)
        if self.space is None or self.plane is None or not len(sample):
            return found
        before = self.gauge.read(readings.dense(shown)) @ self.space.projection @ self.plane
        if network.mixture and posterior and posterior.centres and len(network.mixture.centres.T) == len(self.plane):
            moves = posterior.proba[shown] @ (posterior.centres.mean - network.mixture.centres)
            return replace(found, before=before, after=(network.mixture.points[shown] - moves) @ self.plane)
        points = project(readings, self.gauge, self.space.projection, self.gauge.usual(values[:SAMPLE_ROWS]))
        return replace(found, before=before, points=points.astype(np.float32))


@dataclass(frozen=True)
class Moved:
    """Each measurement's ``mean``, ``variance`` and filled cells in a scope; and some ``rows`` in training's plane.

    They are there ``before`` adapting, and ``after`` each has been taken back by the move of its class, if any.
    ``points`` has all the rows in training's space.
    """

    mean: Floats
    variance: Floats
    counts: Integers
    rows: Integers
    before: Floats | None = None
    after: Floats | None = None
    points: Values | None = None


def _informative(values: Values, noise: Values, n_cells: int, n_classes: int) -> Mask:
    """By an F test of the cells' means against each column's ``noise``. The clearest few columns stay in any case."""
    spare, between = max(len(values) - n_cells, 1), max(n_cells - 1, 1)
    ratios = (len(values) * values.var(axis=0) - spare * noise) / between / (noise + 1e-9)
    clearest = ratios >= np.sort(ratios)[-max(n_classes, SMALL_GROUP) :][0]
    return clearest | (fdtrc(between, spare, np.maximum(ratios, 0)) < NOISE_LEVEL)
