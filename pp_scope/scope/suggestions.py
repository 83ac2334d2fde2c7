"""Which rows of a scope are most worth labelling next."""

from __future__ import annotations

from numbers import Integral

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers
from pp_scope.learning.gauge import SAMPLE_ROWS
from pp_scope.scope.groups import Likeness, evenly, new_groups
from pp_scope.scope.solution import Solution

#: It plans this many questions, and heeds as many known rows, and then goes by doubt.
_PLANNED = 300
#: What all rows share, beside a likeness of one. A label's variance about its row's logit is one too.
_SHARED = 0.1
_COPY = 1 - 1e-4


def suggest_rows(scope: Solution, n: int, among: ArrayLike | None = None) -> Integers:
    """``n`` rows whose labels are not known. Asking for more only adds to them.

    The logits are taken for a Gaussian process over the rows' `Likeness`. Each question is the doubtful row whose
    answer would most shrink the variance of the other doubtful rows, given all the earlier ones. So the questions go
    to large groups of like rows, and never twice to one. The first go to any groups that fit no class.
    """
    if not isinstance(n, Integral) or n < 0:
        raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
    # Doubt is one less the lead of a row's label over the next; for tags, the chance that any is wrong.
    second, best = np.sort(scope.proba)[:, -2:].T if scope.target.exclusive else (0.0, scope.confidence)
    doubt = (1 - best + second) * ~(scope.empty | scope.aside)
    known = np.array([*scope.network.known_labels, *scope.strangers], int)
    rows = np.setdiff1d(scope.positions(among), known)
    rows = rows[np.argsort(-doubt[rows], kind="stable")]
    unasked = (members for members, _ in new_groups(scope) if not np.isin(members, known).any())
    asked = [row for members in unasked for row in members[np.isin(members, rows)][:1]]
    pool, likeness = evenly(rows[: max(SAMPLE_ROWS, len(rows) // 2)], SAMPLE_ROWS), Likeness.of(scope)
    told = np.array([*asked, *evenly(known, _PLANNED)], int)
    alike, across = likeness.between(pool, pool), likeness.between(told, pool)
    given = likeness.between(told, told) + _SHARED + np.eye(len(told), dtype=np.float32)
    covariance = alike + _SHARED - (across + _SHARED).T @ np.linalg.solve(given, across + _SHARED)
    fresh, weights = (across < _COPY).all(axis=0), np.sqrt(doubt[pool], dtype=np.float32)
    while len(asked) < min(int(n), _PLANNED) and fresh.any():
        variance = covariance.diagonal()
        others = np.maximum(np.einsum("ij,ij,j->i", covariance, covariance, weights) - weights * variance**2, 1e-6)
        asked.append(pool[place := np.where(fresh, doubt[pool] * others / (variance + 1), -1).argmax()])
        fresh &= (alike[place] < _COPY) & (pool != asked[-1])
        covariance -= np.outer(covariance[place], covariance[place] / (variance[place] + 1))
    return pd.unique(np.array([*asked, *rows], int))[:n]
