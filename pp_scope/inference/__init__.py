"""Backends that turn a Network into a Posterior. Each is imported on first use."""

import warnings
from importlib import import_module

from pp_scope.errors import InputError
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.network import Network

__all__ = ["METHODS", "Posterior", "Status", "convergence_warning", "infer", "solve"]

METHODS = ("ep", "gibbs", "nuts", "exact")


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
    posterior: Posterior = import_module(f"pp_scope.inference.{method}").solve(network, **options)
    return posterior


def convergence_warning(posterior: Posterior) -> Warning | None:
    """The ``ConvergenceWarning`` that a run deserves, or None if it converged."""
    if posterior.converged:
        return None
    from sklearn.exceptions import ConvergenceWarning  # a second to import, which a sound run is spared

    return ConvergenceWarning(posterior.failure or f"{posterior.method} did not converge")
