"""How far to trust a scope's labels: its expected error and its class mix, from the table of rehearsals."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, KnownLabels, Mask
from pp_scope.features.tags import read_cells
from pp_scope.learning.plan import PARTIAL, Advice, Rehearsals
from pp_scope.network import Floats
from pp_scope.scope.alerts import scope_alerts
from pp_scope.scope.groups import misfit_rows
from pp_scope.scope.review import Review
from pp_scope.scope.rows import drawn_column
from pp_scope.scope.solution import Solution, with_mean
from pp_scope.spellings import Classes, name_some
from pp_scope.target import indicator

#: The probability that an interval holds the truth.
LEVEL = 0.9
_DEVIATIONS = float(ndtri((1 + LEVEL) / 2))
#: How far a scope's error e lies from the expected one, in units of √(e(1 − e)). That guess counts as this many scopes.
_SCATTER, _SCATTER_SCOPES = 0.1, 3.0
#: The same for a scope on which no rehearsal bears.
_UNTRIED_SCATTER = 0.24
#: Classes differ in their error, so that grows by this much for each unit by which the class mix is unusual, and by
#: twice as much in a scope that seems to lack classes.
_MIX_SCATTER = 0.7
#: A model that has grown unsure is still too sure. So on that scale the error rises with any doubt beyond that of every
#: held-out scope, and with the first sign beyond theirs. It falls a little, as the final model learned from more rows.
_RISE_WITH_DOUBT, _RISE_WITH_SIGNS, _FULLER_TRAINING = 0.8, 0.5, 0.03
#: The share of the errors that fall on any row alike, however confident, such as those of wrong labels.
_BLIND = 0.05
#: For the class mix, each row is allowed to be wrong this many times as often as its doubt says.
_MIX_DOUBT = 3.0


class Health(TypedDict, total=False):
    """See `Scope.health`."""

    expected_error: float
    error_interval: tuple[float, float]
    alerts: list[str]
    basis: str
    random_labels: int
    class_mix_intervals: dict[str, tuple[float, float]]


class Estimate(NamedTuple):
    """Each row's chance of being wrong, and the ``best`` and the ``worst`` that it could well be.

    ``scatter`` is how far a whole scope's error may lie from its mean chance, in units of √(e(1 − e)).
    """

    chances: Floats
    best: Floats
    worst: Floats
    scatter: float

    def interval(self, rows: Integers) -> tuple[float, float]:
        """Symmetric in 2 arcsin √e, on which scale a share of n rows has the variance 1/n whatever it is."""
        margin = _DEVIATIONS * np.sqrt(self.scatter**2 + 1 / len(rows))
        low, high = _share(_angle(self.chances[rows].mean()) + np.array([-margin, margin]))
        return float(min(low, self.best[rows].mean())), float(max(high, self.worst[rows].mean()))


class Drawn(NamedTuple):
    """Random labels: their rows, whether each is wrong, each class's number, and the labels that are no class."""

    rows: Integers
    wrong: Mask
    counts: Integers
    strangers: list[Hashable]


def scope_health(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Health:
    """See `Scope.health`."""
    if not len(rows := scope.positions(among)):
        raise InputError("among names no rows")
    estimate, drawn = scope_estimate(scope), _drawn(scope, random_labels, rows)
    expected, interval = float(estimate.chances[rows].mean()), estimate.interval(rows)
    alerts, health = list(scope_alerts(scope, rows, expected)), Health()
    if drawn and (count := len(drawn.rows)):
        # The labels were drawn among the rows that are not known, and say nothing of the others, which are right.
        known, wrong = scope.known[rows], int(drawn.wrong.sum())
        free = 1 - float(known.mean())
        low, high = (free * float(end) for end in share_interval(wrong, count))
        if low > interval[1]:
            alerts.append(f"{wrong} of {count} random rows are wrong, far more than the expected {expected:.0%}.")
        if strangers := drawn.strangers:
            named = name_some(list(dict.fromkeys(strangers)))
            alerts.append(
                f"{len(strangers)} of the random labels are no class of the model, and count as wrong: {named}."
            )
        expected, interval, health["random_labels"] = free * wrong / count, (low, high), count
        basis = f"It is measured on {count:,} random label(s)."
        mix = free * np.transpose([share_interval(hits, count) for hits in drawn.counts])
        mix += known @ scope.proba[rows] / len(rows)
    else:
        if (unknown := _unknown(scope)) and not scope.beyond:
            alerts.insert(0, unknown)
        basis, mix = unknown or _basis(scope, rows), _mix_intervals(scope, rows, estimate, interval[1] - expected)
    return {
        "expected_error": expected,
        "error_interval": interval,
        "alerts": alerts,
        "basis": basis if scope.target.exclusive else f"It counts the rows with any tag wrong or missing. {basis}",
        **health,
        "class_mix_intervals": dict(zip(map(str, scope.classes), zip(*mix.tolist(), strict=True), strict=True)),
    }


def scope_review(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Review:
    """That of the rows ``among``, in their order."""
    rows, wrong = scope.positions(among), None
    if drawn := _drawn(scope, random_labels, rows):
        wrong = dict(zip(pd.Index(rows).get_indexer(drawn.rows).tolist(), drawn.wrong.tolist(), strict=True))
    # Where the error is unknown, only random labels can vouch for a row.
    barred = misfit_rows(scope) | np.asarray(scope.aside, bool) | bool(_unknown(scope) and not wrong)
    return Review(scope_estimate(scope).chances[rows], scope.known[rows], (barred & ~scope.known)[rows], wrong)


def scope_estimate(scope: Solution) -> Estimate:
    """The rows' own doubt, corrected by how the rehearsals most like the scope missed. A known row is right."""
    free, chances = ~scope.known, np.zeros(len(scope.proba))
    if not free.any():
        return Estimate(chances, chances, chances, 0.0)
    doubt, table = 1 - scope.confidence[free], scope.model.rehearsals
    mean, variance, reach = doubt.mean(), _UNTRIED_SCATTER**2, 0.5
    if advice := scope.advice:
        mean, variance = _as_rehearsed(table, advice, mean)
        # Held-out rows flatter the model, and the more so the newer the scope.
        reach = (table.unit == "rows") * max(scope.novelty or 0.0, (1 - advice.likeness @ (table.kinds == "whole")) / 2)
    elif scope.novelty is not None and not scope.predictor.from_base and scope.model.flat.usual_mix is not None:
        reach = scope.novelty
    guessing = 1 - scope.target.exclusive / len(scope.classes)
    mean = min(mean, guessing - 1e-12)
    chances[free] = (1 - _BLIND) * with_mean(doubt, mean) + _BLIND * mean
    best, worst = chances, chances + free * reach * (guessing - mean) * (1 - chances) / (1 - mean)
    if _unknown(scope):
        best, worst = np.zeros_like(best), free.astype(float)
    if scope.answers is not None:  # Answers that err independently of the words are mended, as ``proba`` supposes.
        best = np.minimum(best, 1 - scope.proba.max(axis=1))
    if scope.unanswered is not None and scope.model.flat.linear is None:
        worst[scope.unanswered & free] = 1.0
    changed = 0.0 if scope.predictor.from_base else float(scope.changed[free].mean())
    return Estimate(chances, best, worst, float(np.sqrt(variance + (changed / 2) ** 2)))


def _as_rehearsed(table: Rehearsals, advice: Advice, doubt: float) -> tuple[float, float]:
    """The error that goes with this mean doubt, and the variance of a scope's about it, in 2 arcsin √e."""
    likeness, signs, angle = advice.likeness, advice.signs, _angle(doubt)
    stated = _angle(table.doubts @ advice.weights)
    misses, telling = _angle(table.errors @ advice.weights) - stated, likeness * ~np.isin(table.kinds, PARTIAL)
    by_mix = _MIX_SCATTER * signs[1:2].sum() * (2 - telling.sum())
    count = min(1 / float(likeness @ likeness + 1e-12), table.scopes)
    bias = telling @ misses / (telling.sum() + 1e-12) * count / (count + 1)
    variance = (_SCATTER_SCOPES * _SCATTER**2 + count * likeness @ (misses - bias) ** 2) / (_SCATTER_SCOPES + count - 1)
    rise = _RISE_WITH_DOUBT * max(angle - stated[table.whole].max(), 0.0)
    if len(signs) and table.signs.size and table.unit != "rows":
        rise += _RISE_WITH_SIGNS * (signs[0] - table.signs[table.whole, 0].mean())
    return float(_share(angle + bias + rise - _FULLER_TRAINING)), variance + by_mix**2


def share_interval(hits: int, draws: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share, which holds it at least as often as ``LEVEL``."""
    from scipy.stats import binomtest

    return binomtest(hits, draws).proportion_ci(LEVEL)


def _unknown(scope: Solution) -> str | None:
    """Why nothing can be said of the error without random labels, if that is so."""
    if scope.predictor.from_base:
        return None
    if scope.model.flat.names:
        made = f"names and {scope.known.sum():,} known label(s)" if scope.known.any() else "names alone"
        return f"The model was made from {made}, so it cannot know its error: label some random rows to measure it."
    if scope.model.rehearsals.unit == "classes":
        return "Each training scope held one class, so the error on a new scope is unknown: label some random rows."
    return "The scope is beyond every rehearsal, so its error is unknown." if scope.beyond else None


def _basis(scope: Solution, rows: Integers) -> str:
    if scope.advice and (table := scope.model.rehearsals).unit != "rows":
        return f"It is judged by {table.scopes} held-out training scope(s)."
    if not scope.predictor.from_base:
        tried = scope.advice or scope.model.flat.usual_mix is not None
        cause = "Training had no scopes or dates to hold out, so the model was never tried on a new scope"
        cause = cause if tried else "This model's probabilities were never calibrated on held-out rows"
    elif scope.answers is None:
        cause = "Nothing has checked the other model's probabilities"
    else:
        cause = f"The given answers are taken to be {scope.answers_accuracy:.0%} right"
    if scope.unanswered is not None and (unanswered := int(scope.unanswered[rows].sum())):
        cause += f", and {unanswered:,} row(s) had no answer"
    return f"{cause}, so the interval is wide."


def _mix_intervals(scope: Solution, rows: Integers, estimate: Estimate, spare: float) -> Floats:
    """A class has its predicted rows, less those that may be wrong, plus its part of the others that may be.

    Adapting can grow sure of a class that is absent, so a row is doubted at least as much as the flat model doubts it.
    """
    proba, has, free = scope.proba[rows], scope.indicator[rows], ~scope.known[rows, None]
    if scope.target.exclusive:
        doubt = np.maximum(estimate.chances[rows], 1 - scope.flat_proba[rows][has])[:, None]
        others = (proba + 1e-12) * ~has
        wrong = free * np.minimum(_MIX_DOUBT * doubt + spare, 1.0) * (has + others / others.sum(axis=1, keepdims=True))
    else:  # Each tag is a class of its own, against its absence.
        wrong = free * np.minimum(2 * np.abs(proba - has) + bool(_unknown(scope)), 1.0)
    lost, gained = (wrong * has).sum(axis=0), (wrong * ~has).sum(axis=0)
    changes = [-lost - _DEVIATIONS * np.sqrt(lost), gained + _DEVIATIONS * np.sqrt(gained + 1)]
    return np.clip((has.sum(axis=0) + changes) / len(rows), 0, 1)


def _drawn(scope: Solution, labels: KnownLabels | None, rows: Integers) -> Drawn | None:
    """Those among ``rows``. A label that is no class counts as an error."""
    if labels is None:
        return None
    if isinstance(labels, pd.Series) and not labels.index.equals(pd.RangeIndex(len(scope.proba))):
        raise InputError(
            "a scope knows its rows only by position, so `random_labels` must be {row position: label}; "
            "the result of adapt_each takes a Series, and goes by its index"
        )
    cells = drawn_column(labels, scope.target, Alignment(len(scope.proba)))
    if scope.known[rows := rows[pd.notna(cells[rows])]].any():
        raise InputError("`random_labels` has a row whose label was given as known, so its prediction tests nothing")
    if not scope.target.exclusive:
        given = read_cells([cells[rows]], scope.classes, "random_labels")
        if np.isnan(given.matrix).any():
            raise InputError("`random_labels` must give all of a row's tags, or its error would seem too low")
        strangers = [tags[0] for tags in given.strangers.values()]
        return Drawn(rows, given.wrong(scope.indicator[rows]), (given.matrix == 1).sum(axis=0), strangers)
    find = Classes(scope.classes).find
    places = np.array([-1 if (place := find(cell)) is None else place for cell in cells[rows]], int)
    counts = indicator(places, len(scope.classes)).sum(axis=0)
    return Drawn(rows, scope.target.wrong(scope.proba[rows], places), counts, cells[rows][places < 0].tolist())


def _angle(error: Floats | float) -> Floats:
    return 2 * np.arcsin(np.sqrt(np.clip(error, 0, 1)))


def _share(angle: Floats) -> Floats:
    return np.sin(np.clip(angle, 0, np.pi) / 2) ** 2
