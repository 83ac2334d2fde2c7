"""Means and diagnostics from the sums over a few consecutive batches of each chain's draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from pp_scope.network import Floats

#: For each chain. Four chains then measure a Monte Carlo error with 31 degrees of freedom.
BATCHES = 8
#: A score that varies less than this is a constant, but for single precision's rounding.
_CONSTANT_VARIANCE = 1e-8


@dataclass(frozen=True)
class Batch:
    """Sums over ``draws`` draws of each chain."""

    draws: int
    proba: NDArray[np.floating]  # (n, chains, channels)
    score: Floats  # (n, chains)
    score_squared: Floats

    def __add__(self, other: Batch) -> Batch:
        return Batch(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


def mean_proba(batches: list[Batch]) -> Floats:
    """Over all chains, of shape (n, channels)."""
    return np.sum([batch.proba.mean(axis=1, dtype=float) for batch in batches], axis=0) / _draws(batches)


def standard_error(batches: list[Batch], sums: Sequence[NDArray[np.floating]]) -> Floats:
    """The Monte Carlo error of a mean, by batch means, from each batch's sums: (quantities, chains, ...)."""
    draws, chains = _draws(batches), sums[0].shape[1]
    mean = sum(total.mean(axis=1, keepdims=True, dtype=float) for total in sums) / draws
    pairs = zip(batches, sums, strict=True)
    spread = sum(batch.draws * ((total / batch.draws - mean) ** 2).sum(axis=1) for batch, total in pairs)
    return np.sqrt(spread / (chains * len(batches) - 1) / (chains * draws))


def score_convergence(batches: list[Batch]) -> tuple[NDArray[np.intp], Floats, Floats]:
    """The rows whose score varies, with its split R-hat and its effective sample size."""
    middle = len(batches) // 2
    halves = [sum(part[1:], part[0]) for part in (batches[:middle], batches[middle:])]
    means = np.hstack([half.score / half.draws for half in halves])
    squares = np.hstack([half.score_squared / half.draws for half in halves])
    within, between = np.maximum(squares - means**2, 0).mean(axis=1), means.var(axis=1, ddof=1)
    rows = np.flatnonzero(~(within + between < _CONSTANT_VARIANCE))  # a NaN stays, and fails every threshold
    error = standard_error(batches, [batch.score[rows] for batch in batches])
    length, variance = _draws(batches) / 2, (within + between)[rows]
    with np.errstate(divide="ignore", invalid="ignore"):
        return rows, np.sqrt(variance / (within[rows] * length / (length - 1))), variance / error**2


def _draws(batches: list[Batch]) -> int:
    return sum(batch.draws for batch in batches)
