"""Which rows of a scope are most worth labelling next."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers
from pp_scope.scope.solution import Solution

_POWER, _GOLDEN = 3, (5**0.5 - 1) / 2


def suggest_rows(scope: Solution, n: int, among: ArrayLike | None = None) -> Integers:
    """``n`` rows whose labels are not known, spread over the doubtful ones. Asking for more only adds to them.

    The very least certain rows tend to err in one direction, and their labels would pass for a shift of the class mix.
    So rows are drawn in proportion to a power of their doubt, with evenly spread numbers in place of random ones.
    """
    if not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
    candidates = np.setdiff1d(scope.positions(among), list(scope.network.known_labels))
    doubt = 1 - (scope.proba + scope.flat_proba)[candidates].max(axis=1) / 2
    ranked = np.argsort(-doubt, kind="stable")
    waits = -np.log1p(-(np.arange(len(ranked)) * _GOLDEN % 1)) / np.maximum(doubt[ranked], 1e-12) ** _POWER
    return candidates[ranked[np.argsort(waits, kind="stable")[:n]]]
