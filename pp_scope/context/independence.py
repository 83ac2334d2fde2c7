"""Is the label independent of a feature, given a context? An exact conditional test, and the paper's ε.

With both margins of each stratum fixed, the null law of a cross-table has no unknown parameter. Filling it
cell by cell, each count is hypergeometric given those before it. Q flattens each of these steps, so that
its normaliser is a product of short sums.

With P for the null law of a table t, Q ∝ P^(1−θ) favours unlikely tables.
The ratio E = Q(t)/P(t) has mean 1 under the null, so 1/E is a p-value, though tens of times too large.
Where that matters, tables t₁ … tₙ are drawn from Q, and

    p = (1/E(t) + Σ 1[E(tᵢ) ≥ E(t)] / E(tᵢ)) / (n + 1)

estimates the exact tail. Counting the observed table among the draws makes this a valid p-value for every n
(Harrison, 2012, "Conservative hypothesis tests and confidence intervals using importance sampling").
It never exceeds 1/E. Both θ and n may depend on the margins, but on nothing else in the table.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, gammaln, xlogy

SIMULATION_WORK = 2e7  # terms summed in refining one p-value; large tables get fewer draws
DRAWS = 499
SMALLEST_P = 1e-300
_LOG_FACTORIALS = gammaln(np.arange(1, 2**18))


class Judgement(NamedTuple):
    """A decision; a score that only steers the search; and, from a test, a p-value (an upper bound)."""

    dependent: bool
    score: float
    p_value: float | None = None
    simulated: float = 0  # terms summed in refining the p-value, for the budget


def tolerance_test(counts: np.ndarray, epsilon: float, min_weight: float) -> Judgement:
    """Eq. 19 in every context: does any |d(y | x, s) − d(y | s)| exceed ε, where (x, s) occurs?"""
    weight = counts.sum(axis=2)
    strata, values = np.nonzero((weight > 0) & (weight >= min_weight))
    pooled = counts.sum(axis=1)[strata]
    gaps = counts[strata, values] / weight[strata, values, None] - pooled / pooled.sum(axis=1, keepdims=True)
    largest = float(np.abs(gaps).max(initial=0))
    return Judgement(largest > epsilon, largest)


def conditional_test(counts: np.ndarray, threshold: float, seed: int | list[int]) -> Judgement:
    """Test whole-number ``counts`` of shape (strata, values, classes); reject at p ≤ ``threshold``."""
    by_value, by_class = np.einsum("svc->sv", counts), np.einsum("svc->sc", counts)
    totals = by_value.sum(axis=1)
    if len(counts) and (by_value.min(axis=1) * by_class.min(axis=1) >= 5 * np.maximum(totals, 1)).all():
        # Where every cell is full, χ² is good enough to dismiss a table. It is never used to accept one.
        deviance = 2 * (_xlogx(counts) - _xlogx(by_value) - _xlogx(by_class) + _xlogx(totals))
        rough = chdtrc(len(counts) * (counts.shape[1] - 1) * (counts.shape[2] - 1), max(deviance, 0))
        if rough > 10 * threshold:
            return Judgement(False, -float(np.log(rough)) - 3, 1.0)  # log E runs about 3 below −log p

    freedom = ((by_value > 0).sum(axis=1) - 1) * ((by_class > 0).sum(axis=1) - 1)
    informative = (freedom > 0) & (totals > 2)  # the two tables of a two-row stratum are equally likely
    if not informative.any():
        return Judgement(False, -np.inf, 1.0)
    counts, freedom, totals = counts[informative].astype(np.int64), freedom[informative], totals[informative]
    # This θ puts a typical draw from Q at the edge of significance. It affects power only.
    theta = np.clip(1 - freedom.sum() / chdtri(freedom.sum(), max(threshold, SMALLEST_P)), 0.01, 0.95)
    observed = log_ratio(counts, theta)
    work = (freedom * np.minimum(totals, 1000)).sum() + counts.size
    draws = int(np.clip(SIMULATION_WORK / work, 9, DRAWS))
    p_value = bound(observed)
    if not threshold < p_value <= min(threshold * (draws + 1), 0.99):  # draws could not change the decision
        return Judgement(p_value <= threshold, observed, p_value)
    p_value = refined(observed, draw_log_ratios(counts, theta, draws, np.random.default_rng(seed)))
    return Judgement(p_value <= threshold, observed, p_value, float(draws * work))


def bound(log_ratio: float) -> float:
    """The p-value 1/E."""
    return max(float(np.exp(-max(log_ratio, 0.0))), SMALLEST_P)


def refined(log_ratio: float, drawn: np.ndarray) -> float:
    """The sharper p-value, from the log E of tables drawn from Q."""
    as_extreme = drawn[drawn >= log_ratio - 1e-7]  # rounding must not break ties
    return min(bound(log_ratio), float(bound(log_ratio) + np.exp(-as_extreme).sum()) / (len(drawn) + 1))


def log_factorial(counts: np.ndarray) -> np.ndarray:
    return _LOG_FACTORIALS[counts] if counts.max(initial=0) < len(_LOG_FACTORIALS) else gammaln(counts + 1.0)


def log_ways(count: np.ndarray, row: np.ndarray, column: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The hypergeometric log-probability of a 2×2 table's corner, up to a constant of its margins."""
    cells = (count, row - count, column - count, total - row - column + count)
    return -sum((log_factorial(cell) for cell in cells), np.zeros(()))


def log_ratio(counts: np.ndarray, theta: float) -> float:
    """log Q/P of a table. Each step's margins are sums over the part of the table not yet filled."""
    row = counts[:, :, ::-1].cumsum(axis=2)[:, :, ::-1]
    column = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    total = row[:, ::-1].cumsum(axis=1)[:, ::-1]
    free = _is_free(row, column, total)
    return float(_Steps(row[free], column[free], total[free], theta).log_ratio(counts[free]).sum())


def draw_log_ratios(counts: np.ndarray, theta: float, draws: int, rng: np.random.Generator) -> np.ndarray:
    """log Q/P of tables drawn from Q, with the margins of ``counts``."""
    rows_left = np.tile(counts.sum(axis=2), (draws, 1)).T.copy()
    columns_left = np.tile(counts.sum(axis=1), (draws, 1)).T.copy()
    ratios = np.zeros(draws * len(counts))
    for row in rows_left[:-1]:
        total = columns_left.sum(axis=0)
        for column in columns_left:
            count = np.minimum(row, column)
            free = _is_free(row, column, total)
            if free.any():
                steps = _Steps(row[free], column[free], total[free], theta)
                count[free] = steps.draw(rng)
                ratios[free] += steps.log_ratio(count[free])
            total -= column
            row -= count
            column -= count
    return ratios.reshape(draws, -1).sum(axis=1)


class _Steps:
    """Many flattened hypergeometric laws, with their supports laid end to end."""

    def __init__(self, row: np.ndarray, column: np.ndarray, total: np.ndarray, theta: float) -> None:
        self.margins, self.theta = (row, column, total), theta
        mean = row * (column / total)
        variance = mean * (1 - column / total) * (total - row) / (total - 1)
        # By Bernstein's inequality, flattened terms further than this from the mean are below e⁻³⁰.
        depth = 30 / (1 - theta)
        reach = depth / 3 + np.sqrt(depth**2 / 9 + 2 * depth * variance)
        low = np.maximum(np.maximum(row + column - total, 0), (mean - reach).astype(np.int64))
        high = np.minimum(np.minimum(row, column), (mean + reach).astype(np.int64))
        self.lengths = high - low + 1
        self.starts = self.lengths.cumsum() - self.lengths
        self.support = np.arange(self.lengths.sum()) + np.repeat(low - self.starts, self.lengths)
        ways = log_ways(self.support, *(np.repeat(margin, self.lengths) for margin in self.margins))
        self.peak = np.maximum.reduceat(ways, self.starts)
        ways -= np.repeat(self.peak, self.lengths)
        self.flattened = np.exp((1 - theta) * ways)
        self.mass = np.add.reduceat(self.flattened, self.starts)
        self.offset = np.log(np.add.reduceat(np.exp(ways), self.starts) / self.mass)

    def log_ratio(self, count: np.ndarray) -> np.ndarray:
        return self.offset - self.theta * (log_ways(count, *self.margins) - self.peak)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        cumulative = (self.flattened / np.repeat(self.mass, self.lengths)).cumsum()
        chosen = np.searchsorted(cumulative, np.arange(len(self.mass)) + rng.random(len(self.mass)))
        return self.support[np.clip(chosen, self.starts, self.starts + self.lengths - 1)]


def _is_free(row: np.ndarray, column: np.ndarray, total: np.ndarray) -> np.ndarray:
    return (row > 0) & (column > 0) & (row < total) & (column < total)


def _xlogx(counts: np.ndarray) -> float:
    return float(xlogy(counts, counts).sum())
