"""How far to trust a scope's labels: its expected error, its class mix and its alerts, from the table of rehearsals."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, KnownLabels, Mask
from pp_scope.features.tags import read_cells
from pp_scope.learning.mixture import OVERLAPPING
from pp_scope.learning.plan import ADVISED_AGAINST, NOTHING_SHARED, PARTIAL, POOLED, departure
from pp_scope.network import Floats
from pp_scope.scope.groups import EXAMPLES, misfit_rows, new_groups
from pp_scope.scope.review import Review
from pp_scope.scope.rows import drawn_column
from pp_scope.scope.solution import OK, Solution, with_mean
from pp_scope.spellings import Classes, name_some

Intervals = dict[str, tuple[float, float]]
#: The probability that an interval holds the truth.
LEVEL = 0.9
_DEVIATIONS = float(ndtri((1 + LEVEL) / 2))
#: How far a scope's error e lies from the expected one, in units of √(e(1 − e)). That guess counts as this many scopes.
_SCATTER, _SCATTER_SCOPES = 0.12, 3.0
#: Classes differ in their error, so that grows by this much for each unit by which the class mix is unusual, and by
#: twice as much in a scope that seems to lack classes.
_MIX_SCATTER = 0.65
#: A model that has grown unsure is still too sure. So on that scale the error rises with any doubt beyond that of every
#: held-out scope, and with the first sign beyond theirs. It falls a little, as the final model learned from more rows.
_RISE_WITH_SIGNS, _FULLER_TRAINING = 0.6, 0.03
#: The share of the errors that fall on any row alike, however confident, such as those of wrong labels.
_BLIND = 0.05
#: For the class mix, each row is allowed to be wrong this many times as often as its doubt says.
_MIX_DOUBT = 3.0
#: An expected error stands out if it is this much above that of every held-out scope; a class mix, if it is this far
#: from training's, and further than any held-out scope's was.
_RISE, _DEPARTURE = 0.1, 0.3
#: A scope that stays flat for these reasons is no cause for alarm.
_ORDINARY = (OK, *(f"backed off: {reason}" for reason in (NOTHING_SHARED, OVERLAPPING, ADVISED_AGAINST)))


class Health(TypedDict, total=False):
    """See `Scope.health`."""

    expected_error: float
    error_interval: tuple[float, float]
    alerts: list[str]
    basis: str
    random_labels: int
    class_mix_intervals: Intervals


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
    alerts, meaning = (
        _alerts(scope, rows, expected),
        "It counts the rows with any tag wrong or missing. " * (not scope.target.exclusive),
    )
    if not (count := len(drawn.rows)):
        unknown = _unknown(scope)
        return {
            "expected_error": expected,
            "error_interval": interval,
            "alerts": [unknown, *alerts] if unknown and not scope.beyond else alerts,
            "basis": meaning + (unknown or _basis(scope, rows)),
            "class_mix_intervals": _mix_intervals(scope, rows, estimate, interval[1] - expected),
        }
    # The labels were drawn among the rows that are not known, and say nothing of the others, which are right.
    known, wrong = scope.known[rows], int(drawn.wrong.sum())
    free, (low, high) = 1 - float(known.mean()), share_interval(wrong, count)
    if free * low > interval[1]:
        alerts.append(f"{wrong} of {count} random rows are wrong, far more than the expected {expected:.0%}.")
    if drawn.strangers:
        named = name_some(list(dict.fromkeys(drawn.strangers)))
        alerts.append(
            f"{len(drawn.strangers)} of the random labels are no class of the model, and count as wrong: {named}."
        )
    given = known @ scope.proba[rows] / len(rows)
    shares = (given[:, None] + free * np.array([share_interval(hits, count) for hits in drawn.counts])).tolist()
    return {
        "expected_error": free * wrong / count,
        "error_interval": (free * low, free * high),
        "alerts": alerts,
        "basis": f"{meaning}It is measured on {count:,} random label(s).",
        "random_labels": count,
        "class_mix_intervals": dict(zip(map(str, scope.classes), map(tuple, shares), strict=True)),
    }


def scope_review(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Review:
    """That of the rows ``among``, in their order."""
    rows, wrong = scope.positions(among), None
    if random_labels is not None:
        drawn = _drawn(scope, random_labels, rows)
        wrong = dict(zip(pd.Index(rows).get_indexer(drawn.rows).tolist(), drawn.wrong.tolist(), strict=True))
    # Where the error is unknown, only random labels can vouch for a row.
    barred = (
        misfit_rows(scope) | bool(_unknown(scope) and not wrong) | (scope.aside if scope.aside is not None else False)
    )
    return Review(scope_estimate(scope).chances[rows], scope.known[rows], (barred & ~scope.known)[rows], wrong)


def scope_estimate(scope: Solution) -> Estimate:
    """The rows' own doubt, corrected by how the rehearsals most like the scope missed. A known row is right."""
    free, doubt, guessing = ~scope.known, 1 - scope.confidence, 1 - scope.target.exclusive / len(scope.classes)
    chances, best, worst = np.zeros((3, len(doubt)))
    if not free.any():
        return Estimate(chances, best, worst, 0.0)
    mean, table, variance, reach = doubt[free].mean(), scope.model.rehearsals, (2 * _SCATTER) ** 2, 0.5
    if scope.advice:
        mean, variance = _as_rehearsed(scope, mean)
        reach = 0.0
        if table.unit == "rows":  # Those flatter the model, and the more so the newer the scope.
            reach = max(scope.novelty or 0.0, (1 - scope.advice.likeness @ (table.kinds == "whole")) / 2)
    elif scope.novelty is not None and not scope.predictor.from_base and scope.model.flat.usual_mix is not None:
        reach = scope.novelty
    mean = min(float(mean), 1 - 1e-12)
    chances[free] = best[free] = (1 - _BLIND) * with_mean(doubt[free], mean) + _BLIND * mean
    worst[free] = chances[free] + reach * max(guessing - mean, 0.0) * (1 - chances[free]) / (1 - mean)
    if _unknown(scope):
        best[:], worst[free] = 0.0, 1.0
    if scope.answers is not None:  # Answers that err independently of the words are mended, as ``proba`` supposes.
        best = np.minimum(best, 1 - scope.proba.max(axis=1))
    if scope.unanswered is not None and scope.model.flat.linear is None:
        worst[scope.unanswered & free] = 1.0
    changed = 0.0 if scope.predictor.from_base else float(scope.changed[free].mean())
    return Estimate(chances, best, worst, float(np.sqrt(variance + (changed / 2) ** 2)))


def _as_rehearsed(scope: Solution, doubt: float) -> tuple[float, float]:
    """The error that goes with this mean doubt, and the variance of a scope's about it, in 2 arcsin √e."""
    assert scope.advice is not None
    table, likeness, signs = scope.model.rehearsals, scope.advice.likeness, scope.advice.signs
    stated = _angle(table.doubts @ scope.advice.weights)
    misses, telling = _angle(table.errors @ scope.advice.weights) - stated, likeness * ~np.isin(table.kinds, PARTIAL)
    by_mix = _MIX_SCATTER * signs[1:2].sum() * (2 - telling.sum())
    count = min(1 / float(likeness @ likeness + 1e-12), table.scopes)
    bias = telling @ misses / (telling.sum() + 1e-12) * count / (count + 1)
    variance = (_SCATTER_SCOPES * _SCATTER**2 + count * likeness @ (misses - bias) ** 2) / (_SCATTER_SCOPES + count - 1)
    beyond = max(_angle(doubt) - stated[table.whole].max(), 0.0)
    if len(signs) and table.signs.size and table.unit != "rows":
        beyond += signs[0] - table.signs[table.whole, 0].mean()
    return float(_share(_angle(doubt) + bias + _RISE_WITH_SIGNS * beyond - _FULLER_TRAINING)), variance + by_mix**2


def share_interval(hits: int, draws: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share, which holds it at least as often as ``LEVEL``."""
    tail = (1 - LEVEL) / 2
    low = betaincinv(hits, draws - hits + 1, tail) if hits else 0.0
    return float(low), float(betaincinv(hits + 1, draws - hits, 1 - tail) if hits < draws else 1.0)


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
    table = scope.model.rehearsals
    if scope.advice and table.unit != "rows":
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


def _alerts(scope: Solution, rows: Integers, expected: float) -> list[str]:
    """One sentence for each thing that stands out in these rows."""
    alerts, table, flat, noise = list(scope.alerts), scope.model.rehearsals, scope.model.flat, 1 / np.sqrt(len(rows))
    if scope.advice and table.unit != "rows":
        if scope.advice.likeness @ np.isin(table.kinds, POOLED) > 0.5 and scope.model.measurements:
            alerts.append(
                "The rows look like several scopes pooled, or like a random split of training's own. If they come from "
                "several people, devices or sites, say which with `scopes`."
            )
        usual = max((each[table.whole] @ scope.advice.weights).max() for each in (table.errors, table.doubts))
        if expected > usual + _RISE + noise / 2:
            alerts.append(
                f"The expected error, {expected:.0%}, is well above any held-out training scope's ({usual:.0%})."
            )
    if (
        scope.advice
        and scope.target.exclusive
        and flat.mix is not None
        and flat.usual_mix is not None
        and not np.any(flat.class_offset)
    ):
        shares = scope.indicator[rows].mean(axis=0)
        limit = max(_DEPARTURE, table.departure) + noise
        if min(departure(scope.flat_proba[rows].mean(axis=0), flat.usual_mix), 2 * departure(shares, flat.mix)) > limit:
            grown = int((shares - flat.mix).argmax())
            alerts.append(
                f"The class mix has shifted: {shares[grown]:.0%} of the rows are predicted {scope.classes[grown]}, "
                f"against {flat.mix[grown]:.0%} in training. Either the mix has changed, or the model is biased here."
            )
    if groups := [(count, group.words) for group in new_groups(scope) if (count := np.isin(group.members, rows).sum())]:
        words = "; ".join(", ".join(words[:EXAMPLES]) for _, words in groups[:2])
        alerts.append(
            f"About {sum(count for count, _ in groups):,} rows fit no class well, and form {len(groups)} group(s)"
            f"{words and ', marked by: '}{words}. They may be a new class: label a few of them."
        )
    if labels := [scope.strangers[row] for row in np.intersect1d(list(scope.strangers), rows)]:
        alerts.append(
            f"{len(labels):,} known label(s) name no class of the model: {name_some(labels)}. Those rows need review. "
            "Mend the spelling, or learn a new class with new_classes=True (--new-classes)."
        )
    return alerts + [f"The scope was not adapted to ({scope.status})."] * (scope.status not in _ORDINARY)


def _mix_intervals(scope: Solution, rows: Integers, estimate: Estimate, spare: float) -> Intervals:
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
    low = np.maximum(has.sum(axis=0) - lost - _DEVIATIONS * np.sqrt(lost), 0) / len(rows)
    high = np.minimum(has.sum(axis=0) + gained + _DEVIATIONS * np.sqrt(gained + 1), len(rows)) / len(rows)
    return dict(zip(map(str, scope.classes), zip(low.tolist(), high.tolist(), strict=True), strict=True))


def _drawn(scope: Solution, labels: KnownLabels | None, rows: Integers) -> Drawn:
    """Those among ``rows``. A label that is no class counts as an error."""
    if labels is None:
        return Drawn(rows[:0], np.zeros(0, bool), rows[:0], [])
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
    counts = np.bincount(places[places >= 0], minlength=len(scope.classes))
    return Drawn(rows, scope.target.wrong(scope.proba[rows], places), counts, cells[rows][places < 0].tolist())


def _angle(error: Floats | float) -> Floats:
    return 2 * np.arcsin(np.sqrt(np.clip(error, 0, 1)))


def _share(angle: Floats) -> Floats:
    return np.sin(np.clip(angle, 0, np.pi) / 2) ** 2
