"""Rehearse: adapt to held-out training rows in every way, cut as the scopes that users really bring."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.bends import RIDGE
from pp_scope.learning.folds import ENOUGH_ROWS, Unit
from pp_scope.learning.gauge import Readings
from pp_scope.learning.mixture import FEWEST_ROWS
from pp_scope.learning.model import strangeness
from pp_scope.learning.plan import FEW_ROWS, WHOLE, Evidence, Planner, Rehearsals, departure
from pp_scope.learning.space import Measurements
from pp_scope.learning.training import Training
from pp_scope.network import Floats

#: At most this many scopes are rehearsed, and the first few of them also in the hard cuts.
_MOST_SCOPES, _HARD_SCOPES = 12, 4
#: A hard cut of a scope has at most this many rows.
CUT_ROWS = 200
#: In a lopsided scope, half of the classes keep this share of their rows. A contaminated one has it of strangers.
_RARE = 0.1
#: With one scope: the sizes of its moves, in deviations within a class.
_MOVES = 0.5, 1.0, 2.0
#: The temperatures among which each way's is chosen, and the shares of stray probability for clusters.
_TEMPERATURES, _MISNAMED = np.geomspace(0.5, 32, 19), np.geomspace(1e-4, 0.3, 8)


class Stage(NamedTuple):
    """A held-out scope, and after its ``size`` rows some of the scopes that its models learned from.

    ``evidence`` is what those models make of them, and ``positions`` are the rows' in training.
    """

    evidence: Evidence
    positions: Integers
    size: int
    learnable: Mask

    def take(self, rows: Integers) -> Stage:
        """These of its rows, as a scope."""
        evidence = replace(self.evidence, rows=self.evidence.rows.take(rows), logits=self.evidence.logits[rows])
        return Stage(evidence, self.positions[rows], len(rows), self.learnable[rows])

    def suffices(self, rows: Integers) -> bool:
        """Whether enough of these rows hold something."""
        return (~self.evidence.rows.empty[rows]).sum() >= FEWEST_ROWS


class _Trial(NamedTuple):
    """One rehearsal. Its ``forecasts`` are the logits of each way, and whether they need a temperature."""

    kind: str
    place: int
    scene: Stage
    planner: Planner
    forecasts: list[tuple[Floats, bool]]


def rehearse(
    kind: type[Planner], ways: dict[tuple[float, ...], float], stages: list[Stage], training: Training, unit: Unit
) -> tuple[Rehearsals, Floats]:
    """The table, and the place of each rehearsal's scope among the stages."""
    trials, stages, tried = [], stages[:_MOST_SCOPES], np.array(list(ways), float)
    with training.progress("Rehearsing on held-out rows", len(stages)) as advance:
        for place, stage in enumerate(stages):
            for name, whole, rows in _cuts(stage, training, unit, place < _HARD_SCOPES and len(ways) > 1, place):
                if whole.suffices(rows):
                    planner = kind((scene := whole.take(rows)).evidence)
                    forecast = (planner if len(ways) > 1 else Planner(scene.evidence)).forecast
                    trials.append(_Trial(name, place, scene, planner, list(map(forecast, tried))))
            advance(1)
    kinds, places, scenes, planners, _ = zip(*trials, strict=True)
    maps = [_calibrated(trials, way, training, not kind.blends) for way in range(len(ways))]
    losses, errors, doubts = np.stack([_figures(trial, maps, training) for trial in trials], axis=1)
    temperatures, misnamed = np.column_stack(maps)
    table = Rehearsals(
        tried,
        np.array(list(ways.values())) / sum(ways.values()),
        temperatures,
        misnamed,
        unit,
        len(stages),
        np.array(kinds),
        np.array([scene.size for scene in scenes], float),
        np.array([planner.signs for planner in planners]),
        losses,
        errors,
        doubts,
        np.max(list(map(_limits, planners)), axis=0),
        any(planner.passage for planner in planners),
        max(_departure(trial.scene.evidence) for trial in trials if trial.kind == "whole"),
    )
    return table, np.array(places)


def _cuts(stage: Stage, training: Training, unit: Unit, hard: bool, seed: int) -> Iterator[tuple[str, Stage, Integers]]:
    """Each rehearsal's kind, the stage that it is cut from, and its rows there."""
    rng, labels = np.random.default_rng(seed), training.strata[stage.positions]
    own, familiar = rng.permutation(stage.size), np.arange(stage.size, len(labels))
    yield "whole", stage, own[:ENOUGH_ROWS]
    if not hard:
        return
    classes = rng.permutation(np.unique(labels := labels[own]))
    cuts = [("lopsided", own[kept]) for kept in _lopsided(labels, classes, _RARE, rng)]
    halves = np.array_split(rng.permutation(classes), 2)
    cuts += [("few classes", own[np.isin(labels, some)]) for some in halves if len(some) > 1]
    cuts += [("one class", own[labels == label]) for label in classes[:2]]
    cuts += [("small", own[: int(FEW_ROWS)]), ("familiar", familiar)]
    if len(familiar):
        pooled = rng.permutation(np.append(familiar, own[: len(familiar)]))
        strangers = familiar[: int(_RARE * min(len(own), CUT_ROWS))]
        cuts += [("pooled", pooled), ("contaminated", np.append(strangers, own))]
    if moves := unit == "rows" and stage.evidence.measurements:
        # Inputs that move under a fixed rule: rows are drawn in proportion to exp(their place along a direction).
        for direction in rng.standard_normal((2, training.n_classes)):
            place = stage.evidence.logits[own] @ (direction - direction.mean())
            odds = np.exp(np.clip((place - place.mean()) / (place.std() + 1e-12), -2, 2))
            cuts.append(("tilted", own[np.argsort(rng.exponential(size=len(own)) / odds)[: len(own) // 3]]))
    for kind, rows in cuts:
        yield kind, stage, rows[:CUT_ROWS]
    # A scope that has moved has seldom kept its class mix, and where classes overlap the two are confused.
    for moved in _moved(stage.take(own[: 2 * CUT_ROWS]), moves, training, rng) if moves else ():
        for kept in (np.arange(moved.size), *_lopsided(labels[: moved.size], rng.permutation(classes), 2 * _RARE, rng)):
            yield "moved", moved, kept


def _lopsided(labels: Integers, classes: Integers, share: float, rng: np.random.Generator) -> Iterator[Integers]:
    """The rows that are left when every second class keeps only this share of its own, both ways round."""
    for rare in (classes[::2], classes[1::2]):
        yield np.flatnonzero(~np.isin(labels, rare) | (rng.random(len(labels)) < share))


def _moved(stage: Stage, known: Measurements, training: Training, rng: np.random.Generator) -> Iterator[Stage]:
    """With no scope to show how measurements move, they are moved: all together, and each class by itself."""
    evidence, has = stage.evidence, training.truth[stage.positions]
    scatter = np.nan_to_num(Readings.of(evidence.rows, known.gauge.features).dense() - known.origin - has @ known.means)
    centred, unit = known.means - known.means.mean(axis=0), np.maximum(known.deviation, 1e-6)
    _, spreads, axes = np.linalg.svd(scatter / unit / np.sqrt(len(scatter)), full_matrices=False)

    def apart(places: Floats) -> float:
        """Their Mahalanobis norm, in which a step across correlated columns is a long one."""
        explained = (places / unit @ axes.T) ** 2 * spreads**2 / (spreads**2 + RIDGE)
        return float(np.sqrt(((places / unit) ** 2).sum() - explained.sum()))

    for size in _MOVES:
        # Half of a move follows the columns' correlations, as a row's own scatter does, and half does not.
        shape = len(centred) + 1, scatter.shape[1]
        shift, *others = size * (rng.choice(scatter, shape[0]) + unit * rng.standard_normal(shape)) / np.sqrt(2)
        # The classes stay as far apart as they were. Otherwise their moves would make clusters of any classes.
        places = centred + others - np.mean(others, axis=0)
        places *= apart(centred) / (apart(places) + 1e-12)
        rows = evidence.rows.moved(known.by_block(shift + has @ (places - centred)))
        yield stage._replace(evidence=replace(evidence, rows=rows, logits=evidence.flat.terms(rows).logits))


def _limits(planner: Planner) -> Floats:
    rows, flat = planner.evidence.rows, planner.evidence.flat
    return np.append(strangeness(rows, np.zeros(rows.n_rows, bool), flat.ranges)[0], [planner.novelty or 0.0])


def _departure(evidence: Evidence) -> float:
    usual = evidence.flat.usual_mix
    return 0.0 if usual is None else departure(softmax(evidence.logits, axis=1).mean(axis=0), usual)


def _calibrated(trials: list[_Trial], way: int, training: Training, may_misname: bool) -> tuple[float, float]:
    """The temperature and the stray share of least log loss on whole scopes, each of which counts as a few rows."""
    trials = [trial for trial in trials if trial.kind in WHOLE and trial.forecasts[way][1]]
    if not trials:
        return 1.0, 0.0
    strays = _MISNAMED if may_misname else np.zeros(1)
    losses = np.log(_TEMPERATURES)[:, None] ** 2 * (not may_misname)
    for trial in trials:
        logits, scene = trial.forecasts[way][0], trial.scene
        has = training.truth[scene.positions] & scene.learnable[:, None]
        right = np.array([softmax(logits / each, axis=1)[has] for each in _TEMPERATURES])[..., None]
        mixed = (1 - strays) * right + strays / logits.shape[1]
        losses = losses - FEWEST_ROWS * np.log(mixed + 1e-4).sum(axis=1) / scene.size
    temperature, stray = divmod(losses.argmin(), len(strays))
    return _TEMPERATURES[temperature], strays[stray]


def _figures(trial: _Trial, maps: list[tuple[float, float]], training: Training) -> Floats:
    """Half the Brier score, the error, and the doubt: (3, ways)."""
    target, rows = trial.scene.evidence.target, trial.scene.positions
    labels, found = training.labels[rows], []
    # Halfway to classes that count alike, so that no way of adapting text can win by giving up a rare one.
    weights = np.sqrt(training.weights[rows] * training.judging_weights(rows))
    if training.exclusive and training.class_weight is not None and training.follows_mix:
        weights = weights * training.class_weight[labels] + 1e-12
    for (logits, is_tempered), fitted in zip(trial.forecasts, maps, strict=True):
        temperature, stray = fitted if is_tempered else (1, 0)
        proba = (1 - stray) * target.link(logits / temperature) + stray / logits.shape[1]
        misses = proba - (training.truth[rows] if training.exclusive else labels)
        loss = np.average(np.nansum(misses**2, axis=1), weights=weights) / 2
        found.append((loss, target.wrong(proba, labels).mean(), 1 - target.confidence(proba).mean()))
    return np.column_stack(found)
