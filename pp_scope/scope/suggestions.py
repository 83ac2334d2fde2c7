"""Which rows of a scope are most worth labelling next."""

from __future__ import annotations

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers
from pp_scope.learning.gauge import SAMPLE_ROWS
from pp_scope.network import Floats
from pp_scope.scope.groups import Likeness, evenly, new_groups
from pp_scope.scope.solution import Solution

#: It plans this many questions, and heeds as many known rows, and then goes by doubt.
_PLANNED = 300
#: Beside a likeness of one: the variance of a label about its row's logit, and what all rows share.
_NOISE, _SHARED = 1.0, 0.1
_COPY = 1 - 1e-4


def suggest_rows(scope: Solution, n: int, among: ArrayLike | None = None) -> Integers:
    """``n`` rows whose labels are not known. Asking for more only adds to them.

    The logits are taken for a Gaussian process over the rows' `Likeness`. Each question is the doubtful row whose
    answer would most shrink the variance of the other doubtful rows, given all the earlier ones. So the questions go
    to large groups of like rows, and never twice to one. The first go to any groups that fit no class.
    """
    if not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
    known = np.array([*scope.network.known_labels, *scope.strangers], np.intp)
    candidates, doubt = np.setdiff1d(scope.positions(among), known), _doubt(scope)
    by_doubt = candidates[np.argsort(-doubt[candidates], kind="stable")]
    unasked = (group.members for group in new_groups(scope) if not np.isin(group.members, known).any())
    first = [int(row) for members in unasked for row in members[np.isin(members, candidates)][:1]]
    pool = np.union1d(evenly(by_doubt[: max(SAMPLE_ROWS, len(by_doubt) // 2)], SAMPLE_ROWS), first).astype(np.intp)
    rows = np.concatenate([pool, evenly(known, _PLANNED)])
    alike, size = Likeness.of(scope).between(rows, rows), len(pool)
    fresh = ~(alike[:size, size:] > _COPY).any(axis=1)
    covariance = alike + np.float32(_SHARED)
    given = covariance[size:, size:] + _NOISE * np.eye(len(rows) - size, dtype=np.float32)
    covariance = covariance[:size, :size] - covariance[:size, size:] @ np.linalg.solve(given, covariance[size:, :size])

    chosen, weights, forced = [], np.sqrt(doubt[pool], dtype=np.float32), np.searchsorted(pool, first).tolist()
    while len(chosen) < min(int(n), _PLANNED) and fresh.any():
        variance = covariance.diagonal()
        others = np.maximum(np.einsum("ij,ij,j->i", covariance, covariance, weights) - weights * variance**2, 1e-6)
        worth = np.where(fresh, doubt[pool] * others / (variance + _NOISE), -1)
        chosen.append(best := forced.pop(0) if forced else int(worth.argmax()))
        fresh &= (alike[best, :size] <= _COPY) & (np.arange(size) != best)
        covariance -= np.outer(covariance[best], covariance[best] / (variance[best] + _NOISE))
    asked = pool[np.array(chosen, np.intp)]
    return np.concatenate([asked, by_doubt[~np.isin(by_doubt, asked)]])[:n]


def _doubt(scope: Solution) -> Floats:
    """One less the lead of each row's label over the next. An empty row's label would teach nothing."""
    if scope.target.exclusive:
        second, best = np.partition(scope.proba, -2, axis=1)[:, -2:].T
    else:  # For tags, the chance that any is wrong.
        second, best = 0.0, scope.confidence
    return (1 - best + second) * ~(scope.empty | scope.aside)
