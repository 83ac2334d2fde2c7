"""Row by row: one forward pass of EP over a scope's mixture, and the rehearsal that sets its pace.

The step is array-API code, so the same lines serve NumPy and build the ONNX graph. docs/live.md has the equations.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.inference.mixture import given
from pp_scope.learning.bends import product, softmax
from pp_scope.learning.flat import Flat
from pp_scope.learning.gauge import Readings, Usual, group_means
from pp_scope.learning.plan import Evidence, Settings
from pp_scope.learning.space import Measurements, Space
from pp_scope.network import Floats

#: The grid: the weights of the flat logits and of the clusters, the chance that a label persists, and the pace.
_WEIGHTS, _PERSISTENCE, _PACES = (0.25, 0.5), (0, 0.8), (0.003, 0.03)
_GRID = list(itertools.product([1], _WEIGHTS, _WEIGHTS, _PERSISTENCE, _PACES))
#: A *way* is a row: its share of the answer, and then those four. The first is the flat model, which starts with half.
WAYS = np.array([(len(_GRID), 1, 0, 0, 0), *_GRID], float)
#: About this many rows count as recent.
RECENT = 200
#: A row counts in full once its mean squared step from the last is this large. A stuck sensor so teaches nothing.
_STILL = 0.002
#: The ways have their full say once the spread has gone this share of the way from one class's to that of all. It is
#: measured as if the second number of rows with no such spread had come first.
_SEVERAL, _FIRST_ROWS = 0.25, 10
#: At most this many scopes are rehearsed, each on this many rows.
_MOST_SCOPES, _MOST_ROWS = 4, 1000
#: Rows have an order if their likeness to the next is this many standard errors from zero.
_ORDERED = 3
#: Each held-out scope multiplies a way's share by its error, plus the second number, to minus this power.
_EVIDENCE, _FLOOR = 8, 0.1


class Seen(NamedTuple):
    """Rows as the filter sees them. A single row has no first axis."""

    flat: Any  # (n, K) probabilities
    points: Any  # (n, d)
    filled: Any  # (n, 1), the share of the cells that were neither empty nor wild
    known: Any  # (n, K), one for a known label


class State(NamedTuple):
    """All that is remembered, in arrays of a fixed size. It starts as zeros."""

    counts: Any  # (ways, K, 1), each class's weighted rows
    sums: Any  # (ways, K, d), of their points, less the drift
    drift: Any  # (ways, 1, d)
    last: Any  # (ways, K, 1), the last row's probabilities
    point: Any  # (1, d), its point
    middle: Any  # (1, d), the mean of the recent points
    rows: Any  # (1, 1), their weight
    spread: Any  # (1, 1), their squares along the directions between the classes, in units of one class's variance
    noise: Any  # (1, 1), and across those
    heed: Any  # (1, 1), the weight of the last row
    missed: Any  # (1, 1), the known labels that the flat model missed, beyond those that it expected to miss
    opened: Any  # (1, 1), from 0 to 1 as that spread has shown more than one class


class Filter:
    """The priors of a `Mixture`, and some ``ways`` to follow it."""

    #: A point is Student's t with this much freedom, and a row with no label counts as this much of one with a label.
    freedom, rate, precision = 3.0, 0.5, 1.0

    def __init__(self, space: Space, ways: Floats) -> None:
        self.centres, self.mix, self.ways = space.centres.astype(float), space.mix[:, None], ways
        # With one training scope, nothing shows how far scopes move.
        self.shift_variance, self.centre_variance = space.priors(space.shift_variance.mean() or 1.0)
        between = space.between(space.mix)
        self._along = between / (np.trace(between) + 1e-9)
        self._across = np.eye(len(between)) - np.linalg.pinv(between, 1e-9) @ between
        self._usual_noise = 1 + np.vdot(self._across, space.within)
        self._all_classes = np.vdot(self._along, between) + 1e-9  # what they add to the spread

    def start(self) -> State:
        """Before the first row."""
        ways, (k, d) = len(self.ways), self.centres.shape
        shapes = (ways, k, 1), (ways, k, d), (ways, 1, d), (ways, k, 1), (1, d), (1, d)
        return State(*map(np.zeros, shapes), *np.zeros((len(State._fields) - len(shapes), 1, 1)))

    def step(self, state: State, row: Seen) -> tuple[Any, State]:
        """Each way's logits (ways, K, 1) for one row, and the state that has learned from it."""
        xp, d = row.points.__array_namespace__(), self.centres.shape[1]
        flat, known, point = row.flat[:, None], row.known[:, None], row.points
        _, trust, weight, persistence, pace = self.ways.T[..., None, None]

        # The answer: the flat model's opinion, the last row's label, and the density about each centre so far.
        found = given(self, state.counts, state.sums)
        away, variance = point - state.drift - found.centres, 1 + self.rate * found.centre_variance
        distance = _sum(away**2 / variance, -1)
        surprise = (self.freedom + d) * xp.log(self.freedom + distance) + _sum(xp.log(variance), -1)
        opinion = xp.log(flat / self.mix + 1e-30) * trust / (1 + state.missed * weight)
        prior = xp.log(self.mix + persistence * (state.last - self.mix))
        logits = opinion + prior - surprise * (weight / 2) * row.filled

        # The lesson. A row counts for less if it has gaps; and with no label, if it is still or far from its class.
        heed = row.filled * xp.minimum(_sum((point - state.point) ** 2, -1) / (_STILL * d) + _sum(known), 1.0)
        guessed, kept = softmax(logits, axis=1) * (1 - _sum(known)), 1 - heed * pace
        near = guessed * xp.minimum((self.freedom + d) / (self.freedom + distance / 2), 1.0)
        shares = heed * (known + self.rate * near)

        # One class spreads as far in every direction, however noisy it is. Several spread further between them.
        # A known label that the flat model missed counts as such a spread, since it too shows something to follow.
        fading = 1 - heed / RECENT
        rows = fading * state.rows + heed
        middle = state.middle + heed / (rows + 1e-9) * (point - state.middle)
        apart = _square(point - middle, self._along) + self._all_classes * _sum(known * (1 - flat))
        spread = fading * state.spread + heed * apart
        noise = fading * state.noise + heed * (1 + _square(point - middle, self._across)) / self._usual_noise
        several = (spread / (noise + _FIRST_ROWS) - 1) / (_SEVERAL * self._all_classes)
        return logits, State(
            kept * state.counts + shares,
            kept * state.sums + shares * (point - state.drift),
            state.drift + _sum((known + near) * away) * (heed * pace),
            state.last + heed * (known + guessed - state.last),
            state.point + row.filled * (point - state.point),
            middle,
            rows,
            spread,
            noise,
            heed,
            xp.maximum(state.missed + _sum(known * (_sum(flat**2) - flat)), 0.0),
            xp.minimum(xp.maximum(state.opened, several), 1.0),
        )

    def pooled(self, logits: Any, state: State) -> Any:
        """The ways' mean logits (1, K), as far as ``state`` has opened; and otherwise those of the flat model."""
        flat, shares = logits[0, ...], self.ways[:, :1, None] / self.ways[:, 0].sum()
        return (flat + state.opened * ((logits - flat) * shares).sum(axis=0)).mT


def _sum(values: Any, axis: int = -2) -> Any:
    return values.sum(axis=axis, keepdims=True)


def _square(row: Any, matrix: Floats) -> Any:
    return _sum(product(row, matrix) * row, -1)


def located(readings: Any, known: Measurements) -> tuple[Any, Any]:
    """The points of some rows in training's space, and each row's share of cells that are neither empty nor wild."""
    assert known.space is not None
    xp, gauge = readings.__array_namespace__(), known.gauge
    usual = Usual(gauge.scaled(0 * gauge.origin), gauge.span)
    points = product(gauge.read(readings, usual), known.space.projection)
    filled = abs(gauge.scaled(readings) - usual.mean) <= usual.reach
    return points, _sum(xp.astype(filled, xp.float64), -1) / len(gauge.origin)


def readings_of(rows: FeatureRows, flat: Flat, known: Measurements) -> Floats:
    """With NaN for an empty or a wild cell."""
    return Readings.of(rows.with_gaps(flat.wild(rows)), known.gauge.features).dense(slice(None)).astype(float)


def rehearse_live(scopes: list[tuple[Evidence, Integers]], settings: Settings, unit: str) -> Floats:
    """`WAYS`, with the shares that these held-out scopes earn them: each scope whole, and each of its classes alone.

    Rows that were shuffled or sorted by class would mislead, and rows of one scope show no shift. They earn nothing.
    """
    if settings.preset == "flat" or settings.strength == 0:
        return WAYS[:1]
    trials, likeness = [], []
    for evidence, every in scopes[: _MOST_SCOPES * (unit != "rows")]:
        known, labels = evidence.measurements, every[:_MOST_ROWS]
        if known and known.space and not evidence.rows.texts and np.count_nonzero(np.diff(every)) >= len(set(every)):
            rows = np.arange(len(labels))
            points, filled = located(readings_of(evidence.rows.take(rows), evidence.flat, known), known)
            flat = softmax(evidence.logits[rows] - evidence.class_offset)
            trials.append((Filter(known.space, WAYS), Seen(flat, points, filled, 0 * flat), labels))
            own = points - group_means(points, labels)[labels]
            likeness.append(len(rows) * (np.vdot(own[1:], own[:-1]) / (np.vdot(own, own) + 1e-9)) ** 2)
    if not trials or np.mean(likeness) < _ORDERED**2:
        return WAYS
    regrets = 0.0
    for follower, seen, labels in trials:
        # A gain on one class alone is easy, and says nothing of whole recordings. Only harm counts there.
        alone = [_regrets(follower, seen, labels, np.flatnonzero(labels == each)[:RECENT]) for each in set(labels)]
        regrets += _regrets(follower, seen, labels, np.arange(len(labels))) + np.maximum(alone, 0).mean(axis=0)
    return np.column_stack([softmax(np.log(WAYS[:, 0]) - _EVIDENCE * regrets), WAYS[:, 1:]])


def _regrets(follower: Filter, seen: Seen, labels: Integers, rows: Integers) -> Floats:
    """The log of each way's error over the flat model's on a run of these rows, as far as the ways had a say."""
    state, errors, say = follower.start(), 0.0, 1e-9
    for row in rows:
        logits, state = follower.step(state, Seen(*(part[row] for part in seen)))
        errors += state.opened[0] * (logits.argmax(axis=1)[:, 0] != labels[row])
        say += state.opened[0]
    losses = np.log(errors / say + _FLOOR)
    return (losses - losses[0]) * say / len(rows)
