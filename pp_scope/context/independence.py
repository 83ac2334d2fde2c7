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

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri, gammaln, rel_entr

SIMULATION_WORK = 2e7  # terms summed in refining one p-value; large tables get fewer draws
DRAWS = 499
SMALLEST_P = 1e-300
_LOG_FACTORIALS = gammaln(np.arange(1, 2**18))


class Judgement(NamedTuple):
    """A decision, and a score that only steers the search. A test adds a p-value, as a share of its ``threshold``."""

    dependent: bool
    score: float
    threshold: float = 0
    p_share: float = 0
    simulated: float = 0  # terms summed in refining the p-value, for the budget


def tolerance_test(counts: np.ndarray, epsilon: float, min_weight: float) -> Judgement:
    """Eq. 19 in every context: does any |d(y | x, s) − d(y | s)| exceed ε, where (x, s) occurs?"""
    strata, values = np.nonzero(counts.sum(axis=2) > min_weight)
    inside, pooled = (
        each / each.sum(axis=1, keepdims=True) for each in (counts[strata, values], counts.sum(axis=1)[strata])
    )
    largest = abs(inside - pooled).max(initial=0)
    return Judgement(largest > epsilon, largest)


def conditional_test(counts: np.ndarray, threshold: float, seed: int) -> Judgement:
    """Test whole-number ``counts`` of shape (strata, values, classes); reject at p ≤ ``threshold``."""
    by_value, by_class = np.einsum("svc->sv", counts), np.einsum("svc->sc", counts)
    totals = by_value.sum(axis=1)
    if len(counts) and (by_value.min(axis=1) * by_class.min(axis=1) > 5 * totals).all():
        # Where every cell is full, χ² is good enough to dismiss a table. It is never used to accept one.
        deviance = 2 * rel_entr(counts, by_value[:, :, None] * (by_class / totals[:, None])[:, None]).sum()
        if (rough := chdtrc(counts[:, 1:, 1:].size, abs(deviance))) > 10 * threshold:
            return Judgement(False, -np.log(rough) - 3)  # log E runs about 3 below −log p

    freedom = ((by_value > 0).sum(axis=1) - 1) * ((by_class > 0).sum(axis=1) - 1)
    informative = (freedom > 0) & (totals > 2)  # the two tables of a two-row stratum are equally likely
    if not informative.any():
        return Judgement(False, -np.inf)
    counts, degrees = counts[informative].astype(np.int64), freedom @ informative
    # This θ puts a typical draw from Q at the edge of significance. It affects power only.
    theta = np.clip(1 - degrees / chdtri(degrees, threshold), 0.01, 0.95)
    observed = log_ratio(counts, theta)
    p_value = max(np.exp(-max(observed, 0)), SMALLEST_P)
    work = freedom * informative @ np.minimum(totals, 1000) + counts.size
    draws, simulated = int(np.clip(SIMULATION_WORK / work, 9, DRAWS)), 0
    if threshold < p_value <= min(threshold * (draws + 1), 0.99):  # Otherwise draws could not change the decision.
        p_value = refined(observed, draw_log_ratios(counts, theta, draws, np.random.default_rng(seed)))
        simulated = draws * work
    return Judgement(p_value <= threshold, observed, threshold, p_value / threshold, simulated)


def refined(log_ratio: float, drawn: np.ndarray) -> float:
    """The sharper p-value, from the log E of tables drawn from Q."""
    ratios = np.append(drawn, log_ratio)
    return float(np.exp(-ratios[ratios >= log_ratio - 1e-7]).sum() / len(ratios))  # Rounding must not break ties.


def log_ratio(counts: np.ndarray, theta: float) -> float:
    """log Q/P of a table. Once it is turned round, the cells not yet filled are those up to each."""
    counts = np.flip(counts)
    row, column = counts.cumsum(axis=2), counts.cumsum(axis=1)
    steps = _Steps(row, column, row.cumsum(axis=1), theta)
    return float(steps.log_ratio(counts[steps.free]).sum())


def draw_log_ratios(counts: np.ndarray, theta: float, draws: int, rng: np.random.Generator) -> np.ndarray:
    """log Q/P of tables drawn from Q, with the margins of ``counts``."""
    rows_left, columns_left = (np.tile(counts.sum(axis).T, draws) for axis in (2, 1))
    ratios = np.zeros(draws * len(counts))
    for row in rows_left[:-1]:
        total = columns_left.sum(axis=0)
        for column in columns_left:
            count, steps = np.minimum(row, column), _Steps(row, column, total, theta)
            count[steps.free] = drawn = steps.draw(rng)
            ratios[steps.free] += steps.log_ratio(drawn)
            total -= column
            row -= count
            column -= count
    return ratios.reshape(draws, -1).sum(axis=1)


def _log_ways(count: np.ndarray, row: np.ndarray, column: np.ndarray, total: np.ndarray) -> Any:
    """The hypergeometric log-probability of a 2×2 table's corner, up to a constant of its margins."""
    cells = (count, row - count, column - count, total - row - column + count)
    is_small = total.max(initial=0) < len(_LOG_FACTORIALS)
    return -sum(_LOG_FACTORIALS[cell] if is_small else gammaln(cell + 1) for cell in cells)


class _Steps:
    """The flattened hypergeometric laws of the cells that their margins leave ``free``.

    The margins are sums over the part of the table not yet filled. The laws' supports are laid end to end.
    """

    def __init__(self, row: np.ndarray, column: np.ndarray, total: np.ndarray, theta: float) -> None:
        self.free, self.theta = (row > 0) & (column > 0) & (row < total) & (column < total), theta
        self.margins = row, column, total = row[self.free], column[self.free], total[self.free]
        # By Bernstein's inequality, flattened terms further than this from the mean are below e⁻³⁰.
        mean, depth = row * (column / total), 30 / (1 - theta)
        reach = depth + np.sqrt(2 * depth * mean)
        least, most = np.maximum(row + column - total, 0), np.minimum(row, column)
        low, high = np.clip([mean - reach, mean + reach], least, most).astype(np.int64)
        self.lengths = high - low + 1
        self.starts = self.lengths.cumsum() - self.lengths
        self.support = np.arange(self.lengths.sum()) + np.repeat(low - self.starts, self.lengths)
        ways = _log_ways(self.support, *(np.repeat(margin, self.lengths) for margin in self.margins))
        self.peak = np.maximum.reduceat(ways, self.starts)
        ways -= np.repeat(self.peak, self.lengths)
        self.flattened = np.exp((1 - theta) * ways)
        self.mass = np.add.reduceat(self.flattened, self.starts)
        self.offset = np.log(np.add.reduceat(np.exp(ways), self.starts) / self.mass)

    def log_ratio(self, count: np.ndarray) -> np.ndarray:
        return self.offset - self.theta * (_log_ways(count, *self.margins) - self.peak)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        cumulative = (self.flattened / np.repeat(self.mass, self.lengths)).cumsum()
        chosen = np.searchsorted(cumulative, np.arange(len(self.mass)) + rng.random(len(self.mass)))
        return self.support[np.clip(chosen, self.starts, self.starts + self.lengths - 1)]
