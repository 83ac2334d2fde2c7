"""How far to trust a scope's labels: its expected error, its class mix, and what those rest on.

`scope.tags.health` registers the two functions that differ for tags.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import singledispatch
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, KnownLabels
from pp_scope.features.labels import cells, name_some
from pp_scope.learning.calibration import dissent
from pp_scope.learning.names import UNKNOWN_ERROR
from pp_scope.network import Floats
from pp_scope.scope.alerts import median_shift, scope_alerts
from pp_scope.scope.error import DEVIATIONS, LEVEL, Estimate, estimate_error, with_mean
from pp_scope.scope.groups import misfit_rows
from pp_scope.scope.review import Review
from pp_scope.scope.solution import OK, Solution
from pp_scope.spellings import Classes

Intervals = dict[str, tuple[float, float]]


class Health(TypedDict, total=False):
    """See `Scope.health`."""

    expected_error: float
    error_interval: tuple[float, float]
    alerts: list[str]
    basis: str
    random_labels: int
    class_mix_intervals: Intervals


class Drawn(TypedDict):
    """Random labels: whether each of their rows is wrong, each class's number, and those that are no class."""

    wrong: dict[int, bool]
    counts: Integers
    strangers: list[Hashable]


def scope_health(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Health:
    """See `Scope.health`."""
    if not len(rows := scope.positions(among)):
        raise InputError("among names no rows")
    estimate = scope_estimate(scope).take(rows)
    alerts = scope_alerts(scope, rows, estimate.expected, scope.experience)
    drawn = drawn_labels(scope, random_labels, rows)
    meaning = "" if scope.exclusive else "It counts the rows with any tag wrong or missing. "
    if not (count := len(drawn["wrong"])):
        return {
            "expected_error": estimate.expected,
            "error_interval": (0.0, 1.0) if (blind := scope.experience.names) else estimate.interval,
            "alerts": [UNKNOWN_ERROR] * bool(blind) + alerts,
            "basis": meaning + _basis(scope, rows),
            "class_mix_intervals": mix_intervals(scope, rows, estimate),
        }
    wrong = sum(drawn["wrong"].values())
    if share_interval(wrong, count)[0] > estimate.interval[1] and not scope.experience.names:
        alerts.append(f"{wrong} of {count} random rows are wrong, far more than the expected {estimate.expected:.0%}.")
    if strangers := drawn["strangers"]:
        named = name_some(list(dict.fromkeys(strangers)))
        alerts.append(f"{len(strangers)} of the random labels are no class of the model, and count as wrong: {named}.")
    return {
        "expected_error": wrong / count,
        "error_interval": share_interval(wrong, count),
        "alerts": alerts,
        "basis": f"{meaning}It is measured on {count:,} random label(s).",
        "random_labels": count,
        "class_mix_intervals": {
            str(name): share_interval(hits, count) for name, hits in zip(scope.classes, drawn["counts"], strict=True)
        },
    }


def scope_review(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Review:
    """That of the rows ``among``, in their order."""
    rows, wrong = scope.positions(among), None
    if random_labels is not None:
        found = drawn_labels(scope, random_labels, rows)["wrong"]
        wrong = {place: found[row] for place, row in enumerate(rows.tolist()) if row in found}
    # With names alone, only random labels can vouch for a row.
    barred = (misfit_rows(scope) | bool(scope.experience.names and not wrong)) & ~scope.known
    return Review(scope_estimate(scope).chances[rows], scope.known[rows], barred[rows], wrong)


def scope_estimate(scope: Solution) -> Estimate:
    """That of all the rows. Those whose labels were given are right."""
    free, doubt, guessing = ~scope.known, 1 - scope.confidence, 1 - scope.exclusive / len(scope.classes)
    chances, best, worst = np.zeros((3, len(doubt)))
    if not free.any():
        return Estimate(chances, best, worst, 0.0)
    changed = 0.0 if scope.predictor.from_base else float(scope.changed[free].mean())
    novelty = scope.novelty if _tried(scope) else None
    if scope.moved is None or not scope.exclusive:
        found = estimate_error(doubt[free], guessing, scope.experience.trials, novelty, changed, scope.rules)
    else:
        found = _with_measurements(scope, doubt[free], guessing, novelty, changed)
    chances[free], best[free], worst[free] = found.chances, found.best, found.worst
    if scope.answers is not None:  # Answers that err independently of the words are mended, as ``proba`` supposes.
        best = np.minimum(best, 1 - scope.proba.max(axis=1))
    if scope.unanswered is not None and scope.predictor.model.recipe.flat is None:
        worst[scope.unanswered & free] = 1.0
    return replace(found, chances=chances, best=best, worst=worst)


def _with_measurements(
    scope: Solution, doubt: Floats, guessing: float, novelty: float | None, changed: float
) -> Estimate:
    """A linear model grows surer as rows move away from training. A mixture errs by whole clusters, or not at all."""
    rules, trials = replace(scope.rules, scatter=scope.rules.measured_scatter), scope.experience.trials
    if not trials and _tried(scope):
        size = median_shift(scope)[0]
        novelty = max(novelty or 0.0, moved := size**2 / (size**2 + rules.half_shift**2))
        if scope.network.mixture is None:
            doubt = with_mean(doubt, doubt.mean() + rules.shift_cost * moved * max(guessing - doubt.mean(), 0.0))
    found = estimate_error(doubt, guessing, trials, novelty, changed, rules)
    if scope.network.mixture is None or scope.status != OK or scope.predictor.from_base:
        return found
    marginals, flat = scope.posterior.proba[~scope.known], scope.flat_proba[~scope.known]
    untempered = 1 - marginals.max(axis=1)
    # An overturned label is as doubtful as the two models are at odds, or a guess if no held-out scope has tried this.
    own = changed * (dissent(flat, marginals) if trials else guessing) + (1 - changed) * untempered.mean()
    chances = with_mean(found.chances, found.expected + rules.overturned_weight * (own - found.expected))
    return replace(found, chances=chances, best=np.minimum(chances, untempered))


def share_interval(hits: int, draws: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share, which holds it at least as often as ``LEVEL``."""
    tail = (1 - LEVEL) / 2
    low = betaincinv(hits, draws - hits + 1, tail) if hits else 0.0
    return float(low), float(betaincinv(hits + 1, draws - hits, 1 - tail) if hits < draws else 1.0)


def _tried(scope: Solution) -> bool:
    """Whether these probabilities come from a model that was calibrated on held-out rows."""
    return scope.experience.usual_mix is not None or (
        not scope.exclusive and bool(scope.predictor.model.recipe.validation)
    )


def _basis(scope: Solution, rows: Integers) -> str:
    if scope.experience.names:
        return "It is only a guess, since the model was made from names and no row has tested it."
    if trials := scope.experience.trials:
        return f"It is judged by {len(trials['rows'])} held-out training scope(s)."
    if _tried(scope):
        cause = "Training had no scopes or dates to hold out, so the model was never tried on a new scope"
    elif not scope.predictor.from_base:
        cause = "This model's probabilities were never calibrated on held-out rows"
    elif scope.answers is None:
        cause = "Nothing has checked the other model's probabilities"
    else:
        cause = f"The given answers are taken to be {scope.answers_accuracy:.0%} right"
    if scope.unanswered is not None and (unanswered := int(scope.unanswered[rows].sum())):
        cause += f", and {unanswered:,} row(s) had no answer"
    return f"{cause}, so the interval is wide."


@singledispatch
def mix_intervals(scope: Solution, rows: Integers, estimate: Estimate) -> Intervals:
    """A class has its predicted rows, less those that may be wrong, plus its part of the others that may be.

    Adapting can grow sure of a class that is absent, so a row is doubted at least as much as the flat model doubts it.
    """
    n, proba, free = len(rows), scope.proba[rows], ~scope.known[rows]
    own = np.arange(n), proba.argmax(axis=1)
    doubt = np.maximum(estimate.chances, 1 - scope.flat_proba[rows][own])
    spare = estimate.interval[1] - estimate.expected
    wrong = free * np.minimum(scope.rules.mix_doubt * doubt + spare, 1.0)
    others = proba + 1e-12
    others[own] = 0.0
    counts, lost = (np.bincount(own[1], weights, proba.shape[1]) for weights in (None, wrong))
    gained = (wrong / others.sum(axis=1)) @ others
    low = np.maximum(counts - lost - DEVIATIONS * np.sqrt(lost), 0) / n
    high = np.minimum(counts + gained + DEVIATIONS * np.sqrt(gained + 1), n) / n
    return dict(zip(map(str, scope.classes), zip(low.tolist(), high.tolist(), strict=True), strict=True))


@singledispatch
def drawn_labels(scope: Solution, labels: KnownLabels | None, rows: Integers) -> Drawn:
    """Those among ``rows``. A label that is no class counts as an error."""
    names, predicted = Classes(scope.classes), scope.proba.argmax(axis=1)
    by_row = labels_by_row(scope, labels, rows)
    given = {
        row: (cell, names.find(cell))
        for row, cell in zip(by_row, cells([*by_row.values()], "random_labels"), strict=True)
    }
    given = {row: pair for row, pair in given.items() if pair[1] is not None or not names.is_no_label(pair[0])}
    if scope.known[list(given)].any():
        raise InputError("`random_labels` has a row whose label was given as known, so its prediction tests nothing")
    positions = np.array([position for _, position in given.values() if position is not None], int)
    return {
        "wrong": {row: bool(position != predicted[row]) for row, (_, position) in given.items()},
        "counts": np.bincount(positions, minlength=len(scope.classes)),
        "strangers": [label for label, position in given.values() if position is None],
    }


def labels_by_row(scope: Solution, labels: KnownLabels | None, rows: Integers) -> dict[int, object]:
    """``random_labels`` in any of its forms, as {position: cell} for those of ``rows``."""
    n = len(scope.proba)
    if labels is None:
        return {}
    if isinstance(labels, pd.Series) and not labels.index.equals(pd.RangeIndex(n)):
        raise InputError(
            "a scope knows its rows only by position, so `random_labels` must be {row position: label}; "
            "the result of adapt_each takes a Series, and goes by its index"
        )
    if not isinstance(labels, Mapping):
        aligned = Alignment(n).align(labels, "random_labels")
        labels = dict(enumerate(aligned.squeeze(axis=1) if isinstance(aligned, pd.DataFrame) else aligned))
    for row in (row for row in labels if row not in range(n)):
        raise InputError(f"`random_labels` names row {row!r}, but the scope has the rows 0 to {n - 1}")
    wanted = set(rows.tolist())
    return {int(row): label for row, label in labels.items() if row in wanted}
