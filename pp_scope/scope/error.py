"""The error to expect of rows that have no labels: their doubt, corrected by what held-out scopes showed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri

from pp_scope.learning.rules import Rules
from pp_scope.network import Floats

#: The probability that an interval holds the truth.
LEVEL = 0.9
DEVIATIONS = float(ndtri((1 + LEVEL) / 2))
#: Errors nearer to 0 or 1 than this cannot be told apart on a held-out scope, and those of one row than the second.
_RESOLVED, _LEAST_DOUBT = 0.01, 1e-12
_NEWTON_STEPS = 30


@dataclass(frozen=True)
class Estimate:
    """Each row's chance of being wrong; and, for the top of an interval, the ``worst`` that it could well be.

    ``scatter`` is how far a whole scope's error may lie from its mean chance, in units of √(e(1 − e)).
    ``best`` is each row's chance for the bottom of an interval.
    """

    chances: Floats
    best: Floats
    worst: Floats
    scatter: float

    def take(self, rows: np.ndarray) -> Estimate:
        """That of some of the rows."""
        return Estimate(self.chances[rows], self.best[rows], self.worst[rows], self.scatter)

    @property
    def expected(self) -> float:
        """The share of the rows that are likely to be wrong."""
        return float(self.chances.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Symmetric in 2 arcsin √e, on which scale a share of n rows has the variance 1/n whatever it is."""
        margin = DEVIATIONS * np.sqrt(self.scatter**2 + 1 / len(self.chances))
        ends = _angle(self.expected) + np.array([-margin, margin])
        low, high = np.sin(np.clip(ends, 0, np.pi) / 2) ** 2
        return float(min(low, self.best.mean())), float(max(high, self.worst.mean()))


def estimate_error(
    doubt: Floats, guessing: float, trials: Mapping[str, Floats], novelty: float | None, changed: float, rules: Rules
) -> Estimate:
    """From each row's ``doubt``, the error of ``guessing``, and the share of labels that adapting ``changed``.

    ``trials`` has the "rows", "error" and "expected_error" of each held-out scope, and perhaps its "novelty". With
    none, the scope's ``novelty`` says how little held-out rows have to do with it; and None, that nothing is known.
    """
    mean = min(float(doubt.mean()), 1 - _LEAST_DOUBT)
    if trials:
        weights = trials["rows"] / (trials["rows"] + rules.few_rows)
        stated = _logit(trials["expected_error"])
        bias = weights @ (_logit(trials["error"]) - stated) / (weights.sum() + rules.unbiased_scopes)
        misses = _angle(trials["error"]) - _angle(expit(stated + bias))
        # A model that has grown unsure is still too sure, and the more so the newer the scope.
        usual = trials.get("novelty") if novelty is not None else None
        strange = rules.doubt_rise * max(float(_logit(mean) - stated.max()), 0.0)
        strange += 0.0 if usual is None else rules.novelty_rise * (novelty - usual.mean())
        strange *= len(doubt) / (len(doubt) + rules.few_rows)
        familiar = logit(np.clip(mean, _LEAST_DOUBT, 1 - _LEAST_DOUBT)) + bias - rules.fuller_training
        mean = min(float(expit(familiar + strange)), 1 - _LEAST_DOUBT)
        variance = (rules.scatter_scopes * rules.scatter**2 + weights @ misses**2) / (
            rules.scatter_scopes + len(misses) - 1
        )
        scatter = float(np.sqrt(variance + ((_angle(mean) - _angle(expit(familiar))) / 2) ** 2))
        reach = 0.0 if usual is None else np.clip((novelty - usual.max()) / rules.wholly_strange, 0, 1)
    else:
        scatter, reach = rules.untried_scatter, rules.untested_reach if novelty is None else novelty
    chances = (1 - rules.blind_errors) * with_mean(doubt, mean) + rules.blind_errors * mean
    worst = chances + reach * max(guessing - mean, 0.0) * (1 - chances) / (1 - mean)
    return Estimate(chances, chances, worst, float(np.hypot(scatter, changed)))


def with_mean(chances: Floats, mean: float) -> Floats:
    """The chances, with their odds multiplied alike so that they have this mean."""
    logits, shift = logit(np.clip(chances, _LEAST_DOUBT, 1 - _LEAST_DOUBT)), 0.0
    for _ in range(_NEWTON_STEPS):
        moved = expit(logits + shift)
        step = float(np.clip((mean - moved.mean()) / max(moved @ (1 - moved) / len(moved), _LEAST_DOUBT), -2, 2))
        if abs(step) < 1e-6:
            break
        shift += step
    return moved


def _logit(error: Floats | float) -> Floats:
    return logit(np.clip(error, _RESOLVED, 1 - _RESOLVED))


def _angle(error: Floats | float) -> Floats:
    return 2 * np.arcsin(np.sqrt(error))
