"""What every backend returns."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pp_scope.network import Floats, Network


class Status(StrEnum):
    CONVERGED = "converged"
    EXHAUSTED = "exhausted"  # the iteration limit came first, or the chains did not mix
    NON_FINITE = "non-finite"


@dataclass(frozen=True)
class Posterior:
    """Marginals of a network's labels and weights, as NumPy arrays.

    ``proba`` has shape (n, K), with −1 before +1. ``weight_mean`` and ``weight_variance`` have shape (d,)
    or (d, K), following the network's global scores; the intercept's have shape () or (K,), and are None
    without one. ``iterations``, ``residual`` and ``repairs`` (numerical repairs made) describe an EP run;
    for Gibbs sampling, ``iterations`` counts each chain's draws.
    If a run did not converge, ``failure`` says what went wrong and what to try.
    """

    proba: Floats
    weight_mean: Floats
    weight_variance: Floats
    intercept_mean: Floats | None
    intercept_variance: Floats | None
    method: str
    status: Status = Status.CONVERGED
    iterations: int = 0
    residual: float = 0.0
    repairs: int = 0
    failure: str = ""

    @property
    def converged(self) -> bool:
        """Whether ``status`` is "converged"."""
        return self.status == Status.CONVERGED

    @classmethod
    def from_design(
        cls, network: Network, proba: Floats, mean: Floats, variance: Floats, **diagnostics: Any
    ) -> Posterior:
        """Build from the (D, K) moments of the weights of ``network.design``."""
        if network.global_scores.ndim == 1:
            mean, variance = mean[:, 1], variance[:, 1]
        d = network.n_features
        intercept = (mean[d], variance[d]) if network.has_intercept else (None, None)
        return cls(proba, mean[:d], variance[:d], *intercept, **diagnostics)
