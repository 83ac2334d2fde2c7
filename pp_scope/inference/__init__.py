"""From a `Network` to its `Posterior`, by one of four backends. Each is imported on first use."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from typing import Any

from pp_scope.errors import InputError
from pp_scope.inference.mixture import Centres
from pp_scope.network import Floats, Network

METHODS = ("ep", "gibbs", "nuts", "exact")
#: Each method's name in a sentence.
NAMES = {"ep": "EP", "gibbs": "Gibbs sampling", "nuts": "NUTS", "exact": "enumeration"}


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
    for a sampler, ``iterations`` counts each chain's draws.
    If a run did not converge, ``failure`` says what went wrong and what to try. ``centres`` goes with a mixture.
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
    centres: Centres | None = None

    @property
    def converged(self) -> bool:
        """Whether ``status`` is "converged"."""
        return self.status == Status.CONVERGED

    @classmethod
    def from_design(
        cls, network: Network, proba: Floats, mean: Floats, variance: Floats, *run: Any, **named: Any
    ) -> Posterior:
        """Build from the (D, K) moments of the weights of ``network.design``, and the fields from ``method`` on."""
        if network.global_scores.ndim == 1:
            mean, variance = mean[:, 1], variance[:, 1]
        d = network.n_features
        intercept = (mean[d], variance[d]) if network.has_intercept else (None, None)
        return cls(proba, mean[:d], variance[:d], *intercept, *run, **named)


def infer(network: Network, method: str = "ep", **options: float | None) -> Posterior:
    """Compute the marginals of a network's labels and weights.

    ``method`` is "ep" (expectation propagation, for production), "gibbs" (sampling, at any size),
    "nuts" (sampling, for small scopes) or "exact" (enumeration, for tiny ones).
    ``options`` go to ``solve`` in the module of that name.
    A run that does not converge gives a ``ConvergenceWarning``.
    """
    posterior = solve(network, method, **options)
    if warning := convergence_warning(posterior):
        warnings.warn(warning, stacklevel=2)
    return posterior


def solve(network: Network, method: str = "ep", **options: float | None) -> Posterior:
    """`infer` without its warning, for callers that read ``posterior.converged`` themselves."""
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
    return import_module(f"pp_scope.inference.{method}").solve(network, **options)


def convergence_warning(posterior: Posterior) -> Warning | None:
    """The ``ConvergenceWarning`` that a run deserves, or None if it converged."""
    if posterior.converged:
        return None
    from sklearn.exceptions import ConvergenceWarning  # a second to import, which a sound run is spared

    return ConvergenceWarning(posterior.failure or f"{posterior.method} did not converge")


def trusted_strength(n_rows: float, n_classes: int) -> float:
    """The largest ρ at which EP is trusted.

    The same ρ over more rows makes each coupling weaker. Over more classes it makes each stronger, since a
    weight's variance is Kσ².
    """
    return (0.75 + n_rows / 100) * min(4 / n_classes, 1)


def outside_trusted_range(network: Network, posterior: Posterior) -> str | None:
    """One line saying why EP's answer deserves an audit, or None."""
    rows = network.row_weights.sum()
    if posterior.method == "ep" and network.coupling_strength > (limit := trusted_strength(rows, network.n_classes)):
        return (
            f"coupling strength {network.coupling_strength:.3g} is above {limit:.3g}, "
            f"the trusted range for {rows:.0f} effective rows and {network.n_classes} classes; "
            "run an audit, or sample this scope with `method='gibbs'`"
        )
    return None
