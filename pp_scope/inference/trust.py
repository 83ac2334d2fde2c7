"""A cheap check, with no sampling, of whether a scope lies where EP was measured to be accurate."""

from __future__ import annotations

from pp_scope.inference.posterior import Posterior
from pp_scope.network import Network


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
