"""Where a scope's rows lie in its mixture, and their global scores. It serves further rows too, so it needs no JAX."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.gauge import Gauge, Readings, Usual, Values
from pp_scope.features.kinds import Integers
from pp_scope.inference import Posterior
from pp_scope.network import Floats, Network
from pp_scope.network.mixture import log_densities

_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Neighbours:
    """A point goes ``share`` of the way to the mean of the ``targets`` of its ``count`` nearest ``landmarks``.

    The landmarks are a bounded sample of the scope, so the cost is linear in its rows.
    """

    landmarks: Values
    targets: Values
    count: int
    share: float

    @classmethod
    def among(cls, landmarks: Floats, count: int, share: float) -> Neighbours:
        """The targets are the landmarks after one such step of their own."""
        points = landmarks.astype(np.float32)
        return cls(points, cls(points, points, count, share).drawn(points).astype(np.float32), count, share)

    def drawn(self, points: Floats | Values) -> Floats:
        """The points after the step."""
        chunks = np.split(nearest(points, self.landmarks, self.count), range(_CHUNK_ROWS, len(points), _CHUNK_ROWS))
        means = np.vstack([self.targets[chunk].mean(axis=1, dtype=float) for chunk in chunks])
        return (1 - self.share) * points + self.share * means


def nearest(points: np.ndarray, landmarks: Values, count: int) -> Integers:
    """The positions of each point's nearest landmarks, (n, ``count``)."""
    origin, found = landmarks.mean(axis=0), np.empty((len(points), count), np.intp)
    halves = ((landmarks := landmarks - origin) ** 2).sum(axis=1) / 2
    for start in range(0, len(points), _CHUNK_ROWS):
        closeness = (points[start : start + _CHUNK_ROWS] - origin).astype(np.float32) @ landmarks.T
        closeness -= halves
        for column in found[start : start + _CHUNK_ROWS].T:  # For a handful, this is much faster than a partial sort.
            column[:] = closeness.argmax(axis=1)
            closeness[np.arange(len(column)), column] = -np.inf
    return found


@dataclass(frozen=True)
class Placement:
    """From training's space to the scope's points z, and from those and the flat logits x to the global scores:

        h = flat_weight · bounded(x + flat_offset) + prior_weight · bounded(z @ slopes + intercepts)

    The second term is the opinion of training's centres after the shift. It keeps each cluster to its class.
    ``bounded`` is the log of the probabilities plus ``doubt`` / K, so that neither opinion can veto a class.
    """

    neighbours: Neighbours | None
    rescale: Floats  # (d, d)
    offset: Floats  # (d,)
    flat_weight: float
    flat_offset: Floats
    prior_weight: float
    slopes: Floats
    intercepts: Floats
    doubt: float

    def points(self, projected: Floats) -> Floats:
        """z."""
        return (self.neighbours.drawn(projected) if self.neighbours else projected) @ self.rescale + self.offset

    def scores(self, points: Floats, logits: Floats) -> Floats:
        """h."""
        floor = np.log(self.doubt / logits.shape[1])
        flat, prior = (
            np.logaddexp(log_softmax(each, axis=1), floor)
            for each in (logits + self.flat_offset, points @ self.slopes + self.intercepts)
        )
        return self.flat_weight * flat + self.prior_weight * prior


@dataclass(frozen=True)
class Placer:
    """All that places a scope's rows.

    Once the scope is solved, each class has its ``centres``, the ``variance`` of a new point about them, and ``mix``.
    """

    gauge: Gauge
    projection: Values
    usual: Usual
    placement: Placement
    centres: Floats | None = None
    variance: Floats | None = None
    mix: Floats | None = None

    def solved(self, network: Network, posterior: Posterior) -> Placer:
        """With what the posterior says of a further row."""
        found = posterior.centres
        assert network.mixture is not None and found is not None
        return replace(self, centres=found.mean, variance=1 / network.mixture.precision + found.variance, mix=found.mix)

    def logits(self, rows: FeatureRows, logits: Floats) -> tuple[Floats, Floats]:
        """Further rows' logits from their flat ones, and their weights: zero for a row with no measurement."""
        assert self.mix is not None
        readings = Readings.of(rows, self.gauge.features)
        points = self.placement.points(project(readings, self.gauge, self.projection, self.usual))
        placed = self.placement.scores(points, logits) + log_densities(points, self.centres, self.variance)
        return np.where(readings.present[:, None], placed + np.log(self.mix), logits), readings.present.astype(float)


def project(readings: Readings, gauge: Gauge, projection: Values, usual: Usual) -> Floats:
    """The rows in training's space."""
    return np.vstack([gauge.read(values, usual) @ projection for _, values in readings.chunks()], dtype=float)
