"""Where a scope's rows lie among its clusters, and their global scores. It serves further rows too, without JAX."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.features.blocks import Block, FeatureMap, FeatureRows, count
from pp_scope.inference import Posterior
from pp_scope.inference.mixture import log_densities
from pp_scope.learning.bends import Values, product, softmax
from pp_scope.learning.gauge import Gauge, Readings, Usual
from pp_scope.network import Floats, Network

#: How the name of each of the features of `Neighbourhoods` begins.
NEIGHBOURHOOD = "(neighbourhood"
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

    def drawn(self, points: Any) -> Any:
        """The points after the step."""
        xp, near = points.__array_namespace__(), nearest(points, self.landmarks, self.count)
        targets = xp.asarray(self.targets.astype(float))
        total = sum(xp.take(targets, near[:, rank], axis=0) for rank in range(self.count))
        return (1 - self.share) * points + self.share * total / self.count


@dataclass(frozen=True)
class Neighbourhoods:
    """For tags: a sparse local feature for each of some rows of a scope, which a row holds if that is near it."""

    measurements: FeatureMap
    landmarks: Values
    count: int

    def added(self, rows: FeatureRows) -> FeatureRows:
        """The rows with a block of these features."""
        readings = Readings.of(rows, self.measurements)
        found = np.vstack([nearest(np.nan_to_num(part), self.landmarks, self.count) for _, part in readings.chunks()])
        starts = self.count * np.append(0, np.cumsum(readings.present))
        values = count(found[readings.present].ravel(), starts, len(self.landmarks))
        names = pd.Index([f"{NEIGHBOURHOOD} {number})" for number in range(len(self.landmarks))], dtype=object)
        return rows.with_blocks({NEIGHBOURHOOD: Block("amounts", values, names)})


def nearest(points: Any, landmarks: Values, count: int) -> Any:
    """The positions of each point's nearest landmarks, (n, ``count``)."""
    origin = np.median(landmarks, axis=0)
    halves = ((landmarks := landmarks - origin) ** 2).sum(axis=1) / 2
    if (xp := points.__array_namespace__()) is not np:
        return xp.argsort(halves - product(points - origin, landmarks.T), axis=1)[:, :count]
    found = np.empty((len(points), count), np.intp)
    for start in range(0, len(points), _CHUNK_ROWS):
        closeness = (points[start : start + _CHUNK_ROWS] - origin).astype(np.float32) @ landmarks.T
        closeness -= halves
        for column in found[start : start + _CHUNK_ROWS].T:  # For a handful, this is much faster than a partial sort.
            column[:] = closeness.argmax(axis=1)
            closeness[np.arange(len(column)), column] = -np.inf
    return found


@dataclass(frozen=True)
class Placer:
    """From a row's measurements to its point z in the mixture, and from its flat logits x to its global scores:

        h = flat_weight · bounded(x + flat_offset) + opinion_weight · bounded((z, 1) @ opinion)

    ``bounded`` is the log of the probabilities plus ``doubt`` / K, so that no one opinion can veto a class. The second
    term, and the map ``turn`` of (z, 1) that comes first, are in predictors that were saved in format 3.
    Once the scope is solved, each class has its ``centres``, the ``variance`` of a new point about them, and ``mix``.
    """

    gauge: Gauge
    projection: Values
    usual: Usual
    neighbours: Neighbours | None
    flat_weight: float
    flat_offset: Floats
    doubt: float
    centres: Floats | None = None
    variance: Floats | None = None
    mix: Floats | None = None
    turn: Floats | None = None
    opinion: Floats | None = None
    opinion_weight: float = 0.0

    def scores(self, logits: Floats) -> Floats:
        """The first term of h."""
        return self.flat_weight * self._bounded(logits + self.flat_offset)

    def solved(self, network: Network, posterior: Posterior) -> Placer:
        """With what the posterior says of a further row."""
        found = posterior.centres
        assert network.mixture is not None and found is not None
        return replace(self, centres=found.mean, variance=1 / network.mixture.precision + found.variance, mix=found.mix)

    def logits(self, rows: FeatureRows, logits: Floats) -> tuple[Floats, Floats]:
        """Further rows' logits from their flat ones, and their weights: zero for a row with no measurement."""
        readings = Readings.of(rows, self.gauge.features)
        placed = self.placed(project(readings, self.gauge, self.projection, self.usual), logits)
        return np.where(readings.present[:, None], placed, logits), readings.present.astype(float)

    def placed(self, points: Any, logits: Any) -> Any:
        """The logits of rows at these points. It is array-API code, which also builds the ONNX graph."""
        assert self.mix is not None
        xp, scores = points.__array_namespace__(), self.scores(logits) + np.log(self.mix)
        points = self.neighbours.drawn(points) if self.neighbours else points
        if self.turn is not None and self.opinion is not None:
            points = product(points, self.turn[:-1]) + self.turn[-1]
            scores += self.opinion_weight * self._bounded(product(points, self.opinion[:-1]) + self.opinion[-1])
        return scores + log_densities(points, xp.asarray(self.centres), xp.asarray(self.variance))

    def _bounded(self, logits: Any) -> Any:
        return logits.__array_namespace__().log(softmax(logits) + self.doubt / len(self.flat_offset))


def project(readings: Readings, gauge: Gauge, projection: Values, usual: Usual) -> Floats:
    """The rows in training's space."""
    return np.vstack([gauge.read(values, usual) @ projection for _, values in readings.chunks()], dtype=float)
