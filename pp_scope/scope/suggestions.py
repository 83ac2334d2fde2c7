"""Which rows of a scope are most worth labelling next."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers
from pp_scope.scope.solution import Solution


def suggest_rows(scope: Solution, n: int, among: ArrayLike | None = None) -> Integers:
    """The ``n`` least certain rows whose labels are not known."""
    if not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
    candidates = np.setdiff1d(scope.positions(among), list(scope.network.known_labels))
    return candidates[np.argsort((scope.proba + scope.flat_proba)[candidates].max(axis=1), kind="stable")][:n]
