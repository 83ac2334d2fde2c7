"""Backends that turn a Network into a Posterior. Each is imported on first use."""

from importlib import import_module
from typing import Any

from pp_scope.errors import InputError
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.network import Network

__all__ = ["Posterior", "Status", "infer"]

METHODS = ("ep", "nuts", "exact")


def infer(network: Network, method: str = "ep", **options: Any) -> Posterior:
    """Compute the marginals of a network's labels and weights.

    ``method`` is "ep" (expectation propagation, for production), "nuts" (sampling, for small scopes) or
    "exact" (enumeration, for tiny ones). ``options`` go to ``solve`` in the module of that name.
    A run that does not converge gives a ``ConvergenceWarning``.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
    posterior: Posterior = import_module(f"pp_scope.inference.{method}").solve(network, **options)
    return posterior
