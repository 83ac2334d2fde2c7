"""A cheap check, with no sampling, of whether a scope lies where EP was measured to be accurate."""

from __future__ import annotations

from pp_scope.inference.posterior import Posterior
from pp_scope.network import Network

MAX_STRENGTH = 25.0


def outside_trusted_range(network: Network, posterior: Posterior) -> str | None:
    """One line saying why EP's answer deserves an audit, or None."""
    if posterior.method == "ep" and network.coupling_strength > MAX_STRENGTH:
        return f"coupling strength {network.coupling_strength:.3g} is above {MAX_STRENGTH:g}; run an audit"
    return None
