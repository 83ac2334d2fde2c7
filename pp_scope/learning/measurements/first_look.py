"""A first look at a scope: did its mean move because the measurements shifted, or because the class mix changed?

The answer only sets the network's priors and global scores. The shift and the mix are then inferred by the solver.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from pp_scope.learning.calibration import probabilities
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats
from pp_scope.network.mixture import log_densities

_ROWS, _ROUNDS = 300, 5


class Look(NamedTuple):
    """``steadiness`` is the rows for each class that the usual class mix is worth."""

    mix: Floats
    shift: Floats
    steadiness: float


def first_look(points: Floats, centres: Floats, usual: Look, variances: tuple[Floats, Floats], rules: Rules) -> Look:
    """The likelier of two accounts: the mix is as steady as ``usual``, or it is free. ``variances`` are B and Λ."""
    (n, k), (shared, own) = (len(points), len(centres)), variances
    mean, noise = points.mean(axis=0), own * (usual.mix @ usual.mix) + 1 / n
    sample, variance = points[:: 1 + n // _ROWS], np.tile(1 + own, (k, 1))
    rows = n * rules.look_rows / (n + rules.look_rows)  # Classes are never quite Gaussian, so rows count for little.

    def by_mean(steadiness: float) -> Look:
        """The shift and the mix share the mean's move in proportion to their variances."""
        mixing = (np.diag(usual.mix) - np.outer(usual.mix, usual.mix)) * (1 / (1 + steadiness * k) + 1 / n)
        surprise = np.linalg.solve(np.diag(shared + noise) + centres.T @ mixing @ centres, mean - usual.mix @ centres)
        mix = np.maximum(usual.mix + mixing @ centres @ surprise, rules.least_share * usual.mix)
        return Look(mix / mix.sum(), shared * surprise, steadiness)

    def judged(look: Look) -> tuple[float, Floats]:
        """Its log probability, and the mix that follows from the rows under it."""
        logits = log_densities(sample, centres + look.shift, variance) + np.log(look.mix)
        proba = probabilities(logits := np.ascontiguousarray(logits.T))
        totals = logits.max(axis=0) - np.log(proba.max(axis=0))
        shares, prior = proba.mean(axis=1), look.steadiness * k * usual.mix
        counts = prior + rows * shares
        dirichlet = (gammaln(counts) - gammaln(prior)).sum() - gammaln(counts.sum()) + gammaln(prior.sum())
        fit = rows * (totals.mean() - shares @ np.log(look.mix)) - look.shift**2 @ (1 / (shared + noise)) / 2
        return float(fit + dirichlet), counts / counts.sum()

    steady = by_mean(usual.steadiness)
    if usual.steadiness >= rules.given_steadiness:
        return steady
    accounts = [(judged(steady)[0] + rules.steady_odds, steady)]
    for look in (by_mean(rules.free_steadiness), usual._replace(steadiness=rules.free_steadiness)):
        for _ in range(_ROUNDS):
            mix = judged(look)[1]
            look = look._replace(mix=mix, shift=(mean - mix @ centres) * shared / (shared + noise))
        accounts.append((judged(look)[0], look._replace(steadiness=min(usual.steadiness, rules.loose_steadiness))))
    return max(accounts, key=lambda account: account[0])[1]
