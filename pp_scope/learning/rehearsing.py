"""Rehearse: adapt to held-out training rows in every way, cut as the scopes that users really bring."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pp_scope.features.kinds import Integers
from pp_scope.learning.bends import RIDGE
from pp_scope.learning.blending import Truth
from pp_scope.learning.folds import ENOUGH_ROWS, Unit
from pp_scope.learning.gauge import Readings
from pp_scope.learning.mixture import FEWEST_ROWS
from pp_scope.learning.model import strangeness
from pp_scope.learning.plan import FEW_ROWS, WHOLE, Evidence, Planner, Rehearsals, departure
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
    learnable: np.ndarray


@dataclass(frozen=True)
class _Trial:
    """One rehearsal: the logits of each way, and whether they need a temperature."""

    kind: str
    stage: int
    positions: Integers
    learnable: np.ndarray
    planner: Planner
    forecasts: list[tuple[Floats, bool]]


def rehearse(
    kind: type[Planner], ways: dict[tuple[float, ...], float], stages: list[Stage], truth: Truth, unit: Unit
) -> tuple[Rehearsals, Floats]:
    """The table, and the place of each rehearsal's scope among the stages."""
    trials, stages = [], stages[:_MOST_SCOPES]
    with truth.training.progress("Rehearsing on held-out rows", len(stages)) as advance:
        for place, stage in enumerate(stages):
            for name, rows, evidence in _scenes(stage, truth, unit, place < _HARD_SCOPES and len(ways) > 1, place):
                planner = kind(evidence)
                forecasts = [
                    (planner if len(ways) > 1 else Planner(evidence)).forecast(np.array(way, float)) for way in ways
                ]
                trials.append(_Trial(name, place, stage.positions[rows], stage.learnable[rows], planner, forecasts))
            advance(1)
    maps = np.array([_calibrated(trials, way, truth, not kind.blends) for way in range(len(ways))])
    figures = np.array([[_figures(trial, way, maps[way], truth) for way in range(len(ways))] for trial in trials])
    limits = [
        np.append(
            strangeness(
                each.planner.evidence.rows, np.zeros(len(each.positions), bool), each.planner.evidence.flat.ranges
            )[0],
            each.planner.novelty or 0.0,
        )
        for each in trials
    ]
    losses, errors, doubts = np.moveaxis(figures, -1, 0).copy()
    table = Rehearsals(
        np.array(list(ways), float),
        np.array(list(ways.values())) / sum(ways.values()),
        maps[:, 0].copy(),
        maps[:, 1].copy(),
        unit,
        len(stages),
        np.array([trial.kind for trial in trials]),
        np.array([len(trial.positions) for trial in trials], float),
        np.array([trial.planner.signs for trial in trials]),
        losses,
        errors,
        doubts,
        np.max(limits, axis=0),
        any(trial.planner.passage for trial in trials),
        max(_departure(trial.planner.evidence) for trial in trials if trial.kind == "whole"),
    )
    return table, np.array([trial.stage for trial in trials])


def _scenes(stage: Stage, truth: Truth, unit: Unit, hard: bool, seed: int) -> Iterator[tuple[str, Integers, Evidence]]:
    """Each rehearsal's kind, its rows among the stage's, and the scope that they make."""
    evidence, rng, labels = stage.evidence, np.random.default_rng(seed), truth.training.strata[stage.positions]
    own, familiar = rng.permutation(stage.size), np.arange(stage.size, len(labels))
    cuts = [("whole", own[:ENOUGH_ROWS])]
    if hard:
        classes = rng.permutation(np.unique(labels[own]))
        cuts += [("lopsided", own[kept]) for kept in _lopsided(labels[own], classes, _RARE, rng)]
        for some in np.array_split(rng.permutation(classes), 2):
            cuts += [("few classes", own[np.isin(labels[own], some)])] * (len(some) > 1)
        cuts += [("one class", own[labels[own] == label]) for label in classes[:2]]
        cuts += [("small", own[: int(FEW_ROWS)]), ("familiar", familiar)]
        if len(familiar):
            strangers = familiar[: int(_RARE * min(len(own), CUT_ROWS))]
            cuts += [("pooled", rng.permutation(np.append(familiar, own[: len(familiar)])))]
            cuts += [("contaminated", np.append(strangers, own))]
    moves = unit == "rows" and hard and evidence.measurements
    if moves:
        # Inputs that move under a fixed rule: rows are drawn in proportion to exp(their place along a direction).
        for direction in rng.standard_normal((2, evidence.logits.shape[1])):
            place = evidence.logits[own] @ (direction - direction.mean())
            odds = np.exp(np.clip((place - place.mean()) / (place.std() + 1e-12), -2, 2))
            cuts.append(("tilted", own[np.argsort(rng.exponential(size=len(own)) / odds)[: len(own) // 3]]))
    for kind, rows in cuts:
        rows = rows if kind == "whole" else rows[:CUT_ROWS]
        if (~evidence.rows.empty[rows]).sum() >= FEWEST_ROWS:
            yield kind, rows, replace(evidence, rows=evidence.rows.take(rows), logits=evidence.logits[rows])
    if moves:
        # A scope that has moved has seldom kept its class mix, and where classes overlap the two are confused.
        rows = own[: 2 * CUT_ROWS]
        for moved in _moved(evidence, rows, truth.values[stage.positions], rng):
            for kept in (np.arange(len(rows)), *_lopsided(labels[rows], rng.permutation(classes), 2 * _RARE, rng)):
                if (~moved.rows.empty[kept]).sum() >= FEWEST_ROWS:
                    yield "moved", rows[kept], replace(moved, rows=moved.rows.take(kept), logits=moved.logits[kept])


def _lopsided(labels: Integers, classes: Integers, share: float, rng: np.random.Generator) -> Iterator[Integers]:
    """The rows that are left when every second class keeps only this share of its own, both ways round."""
    for rare in (classes[::2], classes[1::2]):
        yield np.flatnonzero(~np.isin(labels, rare) | (rng.random(len(labels)) < share))


def _moved(evidence: Evidence, rows: Integers, truth: Floats, rng: np.random.Generator) -> Iterator[Evidence]:
    """With no scope to show how measurements move, they are moved: all together, and each class by itself."""
    assert evidence.measurements is not None
    known, own, truth = evidence.measurements, evidence.rows.take(rows), truth[rows]
    parts = known.gauge.features.parts
    scatter = np.nan_to_num(
        Readings.of(own, known.gauge.features).dense(slice(None)) - known.origin - truth @ known.means
    )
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
        move = shift + truth @ (places - centred)
        moves = np.split(move, np.cumsum([len(part.names) for part in parts]), axis=1)
        moved = own.moved(
            {part.block: move for part, move in zip(parts, moves, strict=False) if not part.block.startswith("bag")}
        )
        yield replace(evidence, rows=moved, logits=evidence.flat.terms(moved).logits)


def _departure(evidence: Evidence) -> float:
    usual = evidence.flat.usual_mix
    return 0.0 if usual is None else departure(softmax(evidence.logits, axis=1).mean(axis=0), usual)


def _calibrated(trials: list[_Trial], way: int, truth: Truth, may_misname: bool) -> tuple[float, float]:
    """The temperature and the stray share of least log loss on whole scopes, each of which counts as a few rows."""
    trials = [trial for trial in trials if trial.kind in WHOLE and trial.forecasts[way][1]]
    if not trials:
        return 1.0, 0.0
    strays, losses = _MISNAMED if may_misname else np.zeros(1), 0.0
    for trial in trials:
        logits, has = trial.forecasts[way][0][trial.learnable], truth.values[trial.positions[trial.learnable]]
        right = np.array([softmax(logits / each, axis=1)[has] for each in _TEMPERATURES])[:, None]
        mixed = (1 - strays[:, None]) * right + strays[:, None] / logits.shape[1]
        losses -= FEWEST_ROWS * np.log(mixed + 1e-4).sum(axis=2) / len(trial.positions)
    best = np.unravel_index(
        np.argmin(losses + np.log(_TEMPERATURES)[:, None] ** 2 * (not may_misname)), np.shape(losses)
    )
    return _TEMPERATURES[best[0]], strays[best[1]]


def _figures(trial: _Trial, way: int, fitted: Floats, truth: Truth) -> tuple[float, float, float]:
    """Half the Brier score, the error, and the doubt."""
    (logits, is_tempered), target, training = trial.forecasts[way], trial.planner.evidence.target, truth.training
    proba, (temperature, stray) = target.link(logits), fitted
    if is_tempered:
        proba = (1 - stray) * target.link(logits / temperature) + stray / logits.shape[1]
    labels, weights = training.labels[trial.positions], training.weights[trial.positions]
    # Halfway to classes that count alike, so that no way of adapting text can win by giving up a rare one.
    weights = np.sqrt(weights * truth.judging_weights(trial.positions))
    if training.exclusive and training.class_weight is not None and truth.follows_mix:
        weights = weights * training.class_weight[labels] + 1e-12
    misses = proba - truth.values[trial.positions] if training.exclusive else np.nan_to_num(proba - labels)
    loss = np.average((misses**2).sum(axis=1), weights=weights) / 2
    return loss, target.wrong(proba, labels).mean(), 1 - target.confidence(proba).mean()
