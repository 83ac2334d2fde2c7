"""Row by row: one forward pass of EP over a scope's mixture, and the rehearsal that sets its pace.

The step is array-API code, with any leading axes before (ways, classes, directions). So the same lines serve NumPy,
rehearse all held-out scopes at once, and build the ONNX graph. docs/live.md has the equations.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.inference.mixture import given
from pp_scope.learning.bends import product
from pp_scope.learning.flat import Flat
from pp_scope.learning.gauge import ROUNDS, Gauge, Readings, Usual, group_means
from pp_scope.learning.plan import Evidence, Settings
from pp_scope.learning.space import Measurements, Space
from pp_scope.network import Floats

#: A *way* is a row: its part in the answer; the weights of the flat logits and of the clusters; what an unlabelled row
#: counts for; the share that is forgotten at each row; and whether a label may persist. The first does nothing.
WAYS = np.array(
    [
        [2, 1, 0, 0, 0, 0],
        [2, 0.5, 0.25, 0.2, 0.005, 0],
        [1, 0.3, 0.25, 0.2, 0.001, 1],
        [1, 0.7, 0.25, 0.2, 0.001, 1],
        [1, 0.3, 0.15, 0.5, 0.005, 1],
        [1, 0.3, 0.5, 0.05, 0.02, 0],
    ]
)
#: With nothing rehearsed, only the cautious ones have a part.
UNTRIED = WAYS[:3]
#: The least variance of the shift and of a class's own move, and the flat model's doubt where it has no weight.
_LEAST_VARIANCE, _DOUBT = 0.05, 0.1
#: No way can veto a class by a probability under this.
_VETO = 1e-3
#: A row counts in full once its mean squared step from the last is this large. A stuck sensor so teaches nothing.
_STILL = 0.02
#: A known label counts as this many rows without one, and at most as a whole row.
_LABELLED = 8.0
#: The answer is the flat model's until the points have spread this share of the way from one class to all of them. The
#: latest row has at least the second share in that spread.
_SEVERAL, _RECENT = 0.3, 0.01
#: All centres follow a row's miss by twice the share that is forgotten, plus this much of its root.
_DRIFT = 0.08
#: Labels persist as far as the flat answers did, once those have varied by about this much, and at most so far.
_VARIED, _STAYS = 3.0, 0.9
#: At most this many scopes are rehearsed, each on this many rows, and on no more than fill this many cells of state.
_MOST_SCOPES, _MOST_ROWS, _MOST_CELLS = 6, 1000, 2e7
#: Rows have an order if their likeness to the next is this many standard errors from zero.
_ORDERED = 3.0
#: Each held-out scope multiplies a way's share by its loss to minus this power. Harm counts double, over a floor.
_EVIDENCE, _FLOOR = 4.0, 0.03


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
    point: Any  # (1, 1, d), its point
    flat: Any  # (1, K, 1), its flat probabilities
    total: Any  # (1, K, 1), the sum of all rows' flat probabilities
    squares: Any  # (1, 1, 1), of their squares
    products: Any  # (1, 1, 1), and of their products with the row before
    middle: Any  # (1, K, 1), the recent points' mean along the directions between the classes
    spread: Any  # (1, 1, 1), and their variance
    opened: Any  # (1, 1, 1), from 0 to 1 as that spread, or known labels, have shown more than one class


@dataclass(frozen=True)
class Filter:
    """The priors of a `Mixture`, and some ``ways`` to follow it. A point is Student's t with this much ``freedom``."""

    centres: Floats  # (…, K, d)
    shift_variance: Floats  # (…, 1, d)
    centre_variance: Floats
    mix: Floats  # (…, K, 1)
    ways: Floats
    freedom: float = 10.0
    precision: float = 1.0

    @classmethod
    def of(cls, space: Space, ways: Floats) -> Filter:
        """B and Λ lie half along the training scopes' own axes, and are half alike in all."""
        learned = space.shift_variance, space.centre_variance
        if space.scopes < 2:  # Nothing shows how far scopes move.
            learned = (np.full(len(space.within), 1 / 2),) * 2
        shared, own = ((each[None] + max(each.mean(), _LEAST_VARIANCE)) / 2 for each in learned)
        return cls(space.centres.astype(float), shared, own, space.mix[:, None], ways)

    @cached_property
    def _between(self) -> tuple[Floats, Floats, Floats]:
        """The directions between the classes; a spread along them that one class explains; and the span above it."""
        between = (self.centres - _sum(self.mix * self.centres)) * np.sqrt(self.mix)
        one, every = (_sum(_sum(each**2, -1)) for each in (between, between @ between.mT))
        return between, one, _SEVERAL * every + 1e-9

    def start(self) -> State:
        """Before the first row."""
        ways, (k, d), one = len(self.ways), self.centres.shape[-2:], (1, 1, 1)
        shapes = (ways, k, 1), (ways, k, d), (ways, 1, d), (ways, k, 1), (1, 1, d), (1, k, 1), (1, k, 1)
        return State(*map(np.zeros, (*shapes, one, one, (1, k, 1), one, one)))

    def step(self, state: State, row: Seen) -> tuple[Any, State]:
        """Each way's probabilities (…, ways, K, 1) for one row, and the state that has learned from it."""
        xp, (k, d) = row.points.__array_namespace__(), self.centres.shape[-2:]
        flat, known = row.flat[..., None, :, None], row.known[..., None, :, None]
        point, filled = row.points[..., None, None, :], row.filled[..., None, None, :]
        _, trust, weight, rate, forgetting, persistence = self.ways.T[..., None, None]

        # The answer: the flat model's opinion, the density about each centre so far, and the last row's label.
        found = given(self, state.counts, state.sums)
        away, variance = point - state.drift - found.centres, 1 + found.centre_variance * rate
        distance = _sum(away**2 / variance, -1)
        surprise = (self.freedom + d) * xp.log(1 + distance / self.freedom) + _sum(xp.log(variance), -1)
        chance = _sum(state.total**2) / (_sum(state.total) + 1e-9)
        stays = xp.maximum((state.products - chance) / (state.squares - chance + _VARIED), 0.0) * (_STAYS * persistence)
        opinion = xp.log((flat + (_DOUBT * (1 - trust) / k + 1e-30)) / self.mix) * trust
        prior = xp.log((1 - stays) * self.mix + stays * state.last)
        proba = softmax(opinion + prior - surprise * filled * (weight / 2), axis=-2)

        # The lesson. A row with no label counts for less if it is still, or far from its class.
        labelled = _sum(known)
        heed = filled * xp.minimum(_sum((point - state.point) ** 2, -1) / (_STILL * d) + labelled, 1.0)
        guessed = proba * (1 - labelled)
        usual = guessed * xp.minimum((self.freedom + d) / (self.freedom + distance / 2), 1.0)
        shares, kept = heed * (known * np.minimum(_LABELLED * rate, 1) + usual * rate), 1 - heed * forgetting
        (between, least, span), rows = self._between, _sum(state.total)
        aside, pace = _sum(point * between, -1) - state.middle, xp.maximum(1 / (rows + 1), _RECENT) * heed
        spread = (
            state.spread + (_sum(aside**2) * (1 - pace) - state.spread) * xp.maximum(1 / (rows + 4), _RECENT) * heed
        )
        return proba, State(
            kept * state.counts + shares,
            kept * state.sums + shares * (point - state.drift),
            state.drift + _sum((known + usual) * away) * heed * (2 * forgetting + _DRIFT * forgetting**0.5),
            state.last + heed * (known + guessed - state.last),
            state.point + filled * (point - state.point),
            state.flat + heed * (flat - state.flat),
            state.total + heed * flat,
            state.squares + heed * _sum(flat**2),
            state.products + heed * _sum(flat * state.flat),
            state.middle + pace * aside,
            spread,
            xp.minimum(xp.maximum(state.opened + labelled / k, (spread - least) / span), 1.0),
        )

    def pooled(self, proba: Any, flat: Any, state: State) -> Any:
        """The geometric mean (1, K) of the ways' probabilities, as far as ``state`` has opened. Not normalised."""
        xp = proba.__array_namespace__()
        mean = (xp.log(proba + _VETO) * self.ways[:, :1, None]).sum(axis=0).mT / self.ways[:, 0].sum()
        opened = state.opened[0, ...]
        return xp.maximum(xp.exp(opened * mean + (1 - opened) * xp.log(flat + _VETO)) - _VETO, 0.0)


def _sum(values: Any, axis: int = -2) -> Any:
    return values.sum(axis=axis, keepdims=True)


def softmax(logits: Any, axis: int = -1) -> Any:
    """SciPy's, for any array library."""
    powers = logits.__array_namespace__().exp(logits - logits.max(axis=axis, keepdims=True))
    return powers / _sum(powers, axis)


def located(values: Any, gauge: Gauge, projection: Any, usual: Usual | None = None) -> tuple[Any, Any]:
    """The points of some measurements, as in `Gauge.read`, and each row's share of cells that are no gaps."""
    xp = values.__array_namespace__()
    mean, reach = (usual.mean, usual.reach) if usual else (gauge.scaled(0 * gauge.origin), gauge.span)
    steps = (values - gauge.origin) / gauge.knee
    size = xp.minimum(xp.abs(steps), 1e15)
    away = xp.sign(steps) * xp.log(size + xp.sqrt(size**2 + 1)) * gauge.gain - mean  # ONNX's asinh is single precision.
    filled = xp.abs(away) <= reach
    away = xp.where(filled, away, 0.0)
    for _ in range(0 if xp is np and filled.all() else ROUNDS):
        away = xp.where(filled, away, product(product(away, gauge.axes), gauge.axes.T))
    return product(away + mean, projection), _sum(xp.astype(filled, xp.float64), -1) / len(mean)


def located_rows(rows: FeatureRows, flat: Flat, known: Measurements) -> tuple[Floats, Floats]:
    """`located` in training's space, for rows of any kind."""
    assert known.space is not None
    values = Readings.of(rows.with_gaps(flat.wild(rows)), known.gauge.features).dense(slice(None))
    return located(values.astype(float), known.gauge, known.space.projection)


def rehearse_live(scopes: list[tuple[Evidence, Integers]], settings: Settings, unit: str) -> Floats:
    """`WAYS`, with the shares that these held-out scopes and their labels earn them.

    Rows that were shuffled or sorted by class would mislead, and rows of one scope show no shift. They give `UNTRIED`.
    """
    if settings.preset == "flat" or settings.strength == 0:
        return WAYS[:1]
    trials: list[tuple[Filter, Seen]] = []
    likeness = []
    for evidence, labels in scopes[: _MOST_SCOPES * (unit != "rows")]:
        known, rows = evidence.measurements, np.arange(min(len(labels), _MOST_ROWS))
        if not (known and known.space) or evidence.rows.texts:
            break
        if np.count_nonzero(np.diff(labels)) < len(np.unique(labels)):
            continue
        points, filled = located_rows(evidence.rows.take(rows), evidence.flat, known)
        if not trials or points.shape[1] == trials[0][1].points.shape[1]:
            own = points - group_means(points, labels[rows])[labels[rows]]
            likeness.append(len(rows) * (np.vdot(own[1:], own[:-1]) / (np.vdot(own, own) + 1e-9)) ** 2)
            flat = softmax(evidence.logits[rows] - evidence.class_offset)
            trials.append(
                (Filter.of(known.space, WAYS), Seen(flat, points, filled, np.eye(flat.shape[1])[labels[rows]]))
            )
    if not trials or np.mean(likeness) < _ORDERED**2:
        return UNTRIED
    ratios = np.log((losses := _losses(*zip(*trials, strict=True)) + _FLOOR) / losses[:, :1])
    shares = softmax(np.log(WAYS[:, 0]) - _EVIDENCE * (ratios + np.maximum(ratios, 0)).sum(axis=0))
    return np.column_stack([shares, WAYS[:, 1:]])


def _losses(filters: tuple[Filter, ...], scopes: tuple[Seen, ...]) -> Floats:
    """(scopes, ways): the mean of the error and half the Brier score. The scopes run side by side, unlabelled."""
    priors = zip(
        *((each.centres, each.shift_variance, each.centre_variance, each.mix) for each in filters), strict=True
    )
    together = Filter(*(np.stack(each)[:, None] for each in priors), ways=WAYS)  # type: ignore[misc, arg-type]
    n = min(max(len(scope.flat) for scope in scopes), 1 + int(_MOST_CELLS / together.centres.size / len(WAYS)))
    *parts, truth = (
        np.stack([np.pad(each[:n], ((0, n - len(each[:n])), (0, 0))) for each in part], axis=1)
        for part in zip(*scopes, strict=True)
    )
    state, answers = together.start(), []
    for row in zip(*parts, 0 * truth, strict=True):
        proba, state = together.step(state, Seen(*row))
        answers.append(proba[..., 0])
    proba, truth = np.array(answers), truth[:, :, None]
    losses = (proba.argmax(axis=-1) != truth.argmax(axis=-1)) + ((proba - truth) ** 2).sum(axis=-1) / 2
    return (losses * truth.sum(axis=-1)).sum(axis=0) / truth.sum(axis=(0, -1)) / 2
