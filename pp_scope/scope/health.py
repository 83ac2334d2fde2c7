"""How far to trust a scope's labels, and which rows a person should see."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import KnownLabels, Mask
from pp_scope.features.labels import cells, known_positions, name_some, stray_labels
from pp_scope.learning.default.experience import Experience
from pp_scope.network import Floats
from pp_scope.scope.alerts import scope_alerts
from pp_scope.scope.solution import Solution

#: The probability that an interval holds the truth.
LEVEL = 0.9
#: How far a scope's error lies from its expected error e, in units of √(e(1 − e)): with held-out scopes, and without.
_MISS, _UNTRIED_MISS = 0.13, 0.2
#: Those figures, and the guess that the misses have no bias, count as this many held-out scopes.
_PRIOR_SCOPES = 3
#: The ratio of real to expected errors among confident held-out rows starts from this many of each.
_PRIOR_ERRORS = 5


class Health(TypedDict, total=False):
    """See `Scope.health`."""

    expected_error: float
    error_interval: tuple[float, float]
    alerts: list[str]
    random_labels: int
    class_mix_intervals: dict[str, tuple[float, float]]


def scope_health(scope: Solution, random_labels: KnownLabels | None, among: ArrayLike | None) -> Health:
    """See `Scope.health`."""
    rows, experience = scope.positions(among), scope.experience
    if not len(rows):
        raise InputError("among names no rows")
    expected, interval = _expected_error(1 - scope.confidence[rows], experience)
    alerts = scope_alerts(scope, rows, expected, experience)
    health: Health = {"expected_error": expected, "error_interval": interval, "alerts": alerts}
    drawn, strangers = _drawn(scope, random_labels)
    if not drawn:
        return health
    if drawn.keys() & scope.network.known_labels.keys():
        raise InputError("`random_labels` has a row whose label was given as known, so its prediction tests nothing")
    truth = np.array(list(drawn.values()))
    wrong = int((scope.proba[list(drawn)].argmax(axis=1) != truth).sum())
    health["expected_error"], health["error_interval"] = wrong / len(truth), share_interval(wrong, len(truth))
    health["random_labels"] = len(truth)
    health["class_mix_intervals"] = {
        str(name): share_interval(int((truth == position).sum()), len(truth))
        for position, name in enumerate(scope.classes)
    }
    if health["error_interval"][0] > interval[1]:
        alerts.append(f"{wrong} of {len(truth)} random rows are wrong, far more than the expected {expected:.0%}.")
    if strangers:
        count = int((truth >= len(scope.classes)).sum())
        alerts.append(
            f"{count} of the random labels are no class of the model, and count as wrong: {name_some(strangers)}."
        )
    return health


def rows_to_review(scope: Solution, max_error: float, among: ArrayLike | None) -> Mask:
    """All but the most confident rows whose errors, plus one standard deviation, stay within ``max_error``.

    A row's chance of error is raised as far as the confident rows of held-out scopes were wrong more than expected.
    """
    if not (isinstance(max_error, Real) and 0 <= max_error <= 1):
        raise InputError(f"`max_error` must be a share from 0 to 1, such as 0.05; got {max_error!r}")
    doubt = 1 - scope.confidence[scope.positions(among)]
    order = np.argsort(doubt, kind="stable")
    trials, ratio = scope.experience.trials, 1.0
    if trials:
        ratio = (trials["sure_errors"].sum() + _PRIOR_ERRORS) / (trials["sure_expected"].sum() + _PRIOR_ERRORS)
    chances = np.minimum(doubt[order] * max(ratio, 1.0), 1.0)
    errors = np.cumsum(chances) + np.sqrt(np.cumsum(chances * (1 - chances)))
    within = np.flatnonzero(np.minimum(errors / np.arange(1, len(doubt) + 1), 1.0) <= max_error)
    review = np.ones(len(doubt), bool)
    review[order[: within.max(initial=-1) + 1]] = False
    return review


def share_interval(hits: int, draws: int) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share, which holds it at least as often as ``LEVEL``."""
    tail = (1 - LEVEL) / 2
    low = betaincinv(hits, draws - hits + 1, tail) if hits else 0.0
    return float(low), float(betaincinv(hits + 1, draws - hits, 1 - tail) if hits < draws else 1.0)


def _drawn(scope: Solution, labels: KnownLabels | None) -> tuple[dict[int, int], list[Hashable]]:
    """{row: class position}, and the labels that are no class. Those get further positions, and so count as errors."""
    if labels is None:
        return {}, []
    if isinstance(labels, pd.Series) and not labels.index.equals(pd.RangeIndex(len(scope.proba))):
        raise InputError(
            "a scope knows its rows only by position, so `random_labels` must be {row position: label}; "
            "the result of adapt_each takes a Series, and goes by its index"
        )
    given = labels.values() if isinstance(labels, Mapping) else cells(labels, "random_labels")
    strangers = stray_labels(given, scope.classes, "random_labels")
    classes = np.array([*scope.classes.tolist(), *strangers], object)
    return known_positions(labels, classes, Alignment(len(scope.proba))), strangers


def _expected_error(doubt: Floats, experience: Experience) -> tuple[float, tuple[float, float]]:
    """The mean doubt, corrected by how it missed on held-out scopes, whose scatter also sets the interval."""
    misses = np.zeros(0)
    if trials := experience.trials:
        misses = (trials["error"] - trials["expected_error"]) / np.maximum(_unit(trials["expected_error"]), 0.1)
    scopes = len(misses) + _PRIOR_SCOPES
    bias = misses.sum() / scopes
    scatter = np.sqrt(
        (_PRIOR_SCOPES * (_MISS if trials else _UNTRIED_MISS) ** 2 + ((misses - bias) ** 2).sum()) / scopes
    )
    expected = float(np.clip(doubt.mean() + bias * _unit(doubt.mean()), doubt.mean() / 2, 1))
    margin = ndtri((1 + LEVEL) / 2) * _unit(expected) * np.sqrt(scatter**2 + 1 / len(doubt))
    return expected, (float(max(expected - margin, 0)), float(min(expected + margin, 1)))


def _unit(error: Floats | float) -> Floats:
    return np.sqrt(np.multiply(error, np.subtract(1, error)))
