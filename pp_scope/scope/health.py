"""How far to trust a scope's labels, and which rows a person should see."""

from __future__ import annotations

from numbers import Real
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import KnownLabels, Mask
from pp_scope.features.labels import known_positions
from pp_scope.scope.solution import OK, Solution

#: The probability that an interval holds the truth.
LEVEL = 0.9


class Health(TypedDict, total=False):
    """See `Scope.health`."""

    expected_error: float
    error_interval: tuple[float, float]
    alerts: list[str]
    class_mix_intervals: dict[str, tuple[float, float]]


def scope_health(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Health:
    """See `Scope.health`."""
    doubt = 1 - scope.confidence[scope.positions(among)]
    if not len(doubt):
        raise InputError("among names no rows")
    expected, margin = doubt.mean(), ndtri((1 + LEVEL) / 2) * np.sqrt(doubt @ (1 - doubt)) / len(doubt)
    health: Health = {
        "expected_error": float(expected),
        "error_interval": (float(max(expected - margin, 0)), float(min(expected + margin, 1))),
        "alerts": [] if scope.status == OK else [f"The scope was not adapted to ({scope.status})."],
    }
    rows = Alignment(len(scope.proba))
    drawn = known_positions(random_labels, scope.classes, rows)
    if rows.notices:
        raise InputError("random_labels holds a label that is not one of the classes")
    if drawn:
        truth = np.array(list(drawn.values()))
        wrong = int((scope.proba[list(drawn)].argmax(axis=1) != truth).sum())
        health["expected_error"], health["error_interval"] = wrong / len(truth), _interval(wrong, len(truth))
        health["class_mix_intervals"] = {
            str(name): _interval(int((truth == position).sum()), len(truth))
            for position, name in enumerate(scope.classes)
        }
    return health


def rows_to_review(scope: Solution, max_error: float, among: ArrayLike | None) -> Mask:
    """All but the most confident rows whose mean chance of error is at most ``max_error``."""
    if not (isinstance(max_error, Real) and 0 <= max_error <= 1):
        raise InputError(f"`max_error` must be a share from 0 to 1, such as 0.05; got {max_error!r}")
    doubt = 1 - scope.confidence[scope.positions(among)]
    order = np.argsort(doubt, kind="stable")
    review = np.empty(len(doubt), bool)
    review[order] = np.cumsum(doubt[order]) > max_error * np.arange(1, len(doubt) + 1)
    return review


def _interval(hits: int, draws: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share, which holds it at least as often as ``LEVEL``."""
    tail = (1 - LEVEL) / 2
    low = betaincinv(hits, draws - hits + 1, tail) if hits else 0.0
    return float(low), float(betaincinv(hits + 1, draws - hits, 1 - tail) if hits < draws else 1.0)
