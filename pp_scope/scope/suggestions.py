"""Which rows of a scope are most worth labelling next."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from pp_scope.errors import InputError

if TYPE_CHECKING:
    from pp_scope.scope.result import Scope


def suggest_rows(scope: Scope, n: int, among: Any = None) -> Any:
    """The ``n`` least certain rows whose labels are not known."""
    candidates = _candidates(scope, n, among)
    return candidates[np.argsort((scope.proba + scope.flat_proba)[candidates].max(axis=1), kind="stable")][:n]


def _candidates(scope: Scope, n: int, among: Any) -> Any:
    if not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
    rows = np.arange(len(scope.proba))
    try:
        rows = rows if among is None else rows[np.asarray(among) if len(among) else slice(0)]
    except (IndexError, TypeError):
        raise InputError(f"among must hold positions from 0 to {len(rows) - 1}, or be a mask of the rows") from None
    return np.setdiff1d(rows, list(scope.network.known_labels))
