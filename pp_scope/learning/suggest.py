"""Which rows of a scope are most worth labelling next."""

from __future__ import annotations

from typing import Any

import numpy as np

from pp_scope.errors import InputError
from pp_scope.network import Floats, Network


def suggest_rows(network: Network, proba: Floats, flat_proba: Floats, n: int) -> Any:
    """The ``n`` least certain rows whose labels are not known."""
    if n < 0:
        raise InputError(f"n must not be negative; got {n}")
    order = np.argsort((proba + flat_proba).max(axis=1), kind="stable")
    return order[~np.isin(order, list(network.known_labels))][:n]
