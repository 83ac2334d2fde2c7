"""P-values that are valid at any sample size, and reach far enough into the tail for a large search.

Given its margins, a table t has a known null law P. A flattened copy Q ∝ P^(1−θ) favours unlikely tables.
The ratio E = Q(t)/P(t) has mean 1 under the null, so 1/E is a p-value, though tens of times too large.
Where that matters, tables t₁ … tₙ are drawn from Q, and

    p = (1/E(t) + Σ 1[E(tᵢ) ≥ E(t)] / E(tᵢ)) / (n + 1)

estimates the exact tail. Counting the observed table among the draws makes this a valid p-value for every n
(Harrison, 2012, "Conservative hypothesis tests and confidence intervals using importance sampling").
It never exceeds 1/E. Both θ and n may depend on the margins, but on nothing else in the table.
"""

from __future__ import annotations

import numpy as np
from scipy.special import chdtri, gammaln

DRAWS = 499
SMALLEST_P = 1e-300

_LOG_FACTORIALS = gammaln(np.arange(1, 2**18))


def log_factorial(counts: np.ndarray) -> np.ndarray:
    return _LOG_FACTORIALS[counts] if counts.max(initial=0) < len(_LOG_FACTORIALS) else gammaln(counts + 1.0)


def log_ways(count: np.ndarray, row: np.ndarray, column: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The hypergeometric log-probability of a 2×2 table's corner, up to a constant of its margins."""
    cells = (count, row - count, column - count, total - row - column + count)
    return -sum((log_factorial(cell) for cell in cells), np.zeros(()))


def flattening(freedom: float, threshold: float) -> float:
    """The θ that puts a typical draw from Q at the edge of significance. It affects power only."""
    return float(np.clip(1 - freedom / chdtri(freedom, max(threshold, SMALLEST_P)), 0.01, 0.95))


def bound(log_ratio: float) -> float:
    """The p-value 1/E."""
    return max(float(np.exp(-max(log_ratio, 0.0))), SMALLEST_P)


def refined(log_ratio: float, drawn: np.ndarray) -> float:
    """The sharper p-value, from the log E of tables drawn from Q."""
    as_extreme = drawn[drawn >= log_ratio - 1e-7]  # rounding must not break ties
    return min(bound(log_ratio), float(bound(log_ratio) + np.exp(-as_extreme).sum()) / (len(drawn) + 1))
