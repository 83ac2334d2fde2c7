"""Rows that are one item over again, such as an export's row for each annotator, or a message sent twice.

A model that is tested on a copy of a row that it learned from looks better than it is.
"""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import BAGS, FeatureRows, as_dense, presence, side_by_side
from pp_scope.features.kinds import Integers

#: Texts that are near-copies have this share of their information in common.
_IN_COMMON = 0.8
#: A word that no other row has, such as a ticket's number, counts this much.
_ONE_OFF = 1 / 3
#: Rows that agree in the two hashes of any of this many bands are compared. Near-copies do so nine times in ten.
_BANDS = 6
#: Measurements that are near-copies lie within this share of the usual distance between rows.
_NEAR = 0.02
#: They are compared in at most this many columns, along this many random directions, with this many neighbours.
_COLUMNS, _DIRECTIONS, _NEIGHBOURS = 48, 12, 4

Pairs = tuple[Integers, Integers]


def copy_groups(rows: FeatureRows) -> Integers:
    """For each row, the position of the first of its near-copies, which may be its own.

    A feature that a share s of the rows hold has the information −log s. Copies have more than log n of it in common,
    which none of n rows would match by chance: two rows that just say "thanks" are no copies. Words decide where
    there are any, since a copy may well have another date or author.
    """
    from scipy.sparse.csgraph import connected_components

    n, blocks = rows.n_rows, [block for block in rows.blocks.values() if block.values.nnz]
    if not blocks:
        return np.arange(n)
    if (bags := [block for block in blocks if block.kind in BAGS]) or {b.kind for b in blocks} == {"categories"}:
        first, second = _alike(side_by_side([presence(block.values) for block in bags or blocks]))
    else:
        first, second = _near(np.hstack([as_dense(b.values)[:, :: ceil(len(b.names) / _COLUMNS)] for b in blocks]))
    pairs = sparse.csr_matrix((np.ones(len(first)), (first, second)), shape=(n, n))
    return _firsts(connected_components(pairs, directed=False)[1])


def without_copies_of(held_out: Integers, kept: Integers, groups: Integers) -> Integers:
    """The ``kept`` rows that are in none of the `copy_groups` of the held-out rows."""
    return kept[~np.isin(groups[kept], groups[held_out])]


def _alike(held: sparse.csr_array) -> Pairs:
    """Of the rows with equal MinHashes, which favour rare features, each is compared with the next in size."""
    n, counts = held.shape[0], np.bincount(held.indices, minlength=held.shape[1])
    information = np.log(n / np.maximum(counts, 1)) * np.where(counts > 1, 1, _ONE_OFF)
    filled, own = np.flatnonzero(np.diff(held.indptr)), held @ information
    random, found = np.random.default_rng(0), []
    for _ in range(_BANDS):
        codes = (random.exponential(size=(2, len(counts))) / (information**2 + 1e-9)).astype(np.float32)
        lowest = np.column_stack([np.minimum.reduceat(code[held.indices], held.indptr[filled]) for code in codes])
        order = np.lexsort((own[filled], keys := lowest.view(np.uint64).ravel()))
        rows = filled[order]
        found.append((rows[:-1] * n + rows[1:])[np.diff(keys[order]) == 0])
    first, second = np.divmod(np.unique(np.concatenate(found)), n)
    common = held[first].multiply(held[second]) @ information
    copies = (common >= _IN_COMMON * np.sqrt(own[first] * own[second])) & (common > np.log(n))
    return first[copies], second[copies]


def _near(values: NDArray[np.floating]) -> Pairs:
    """Measurements seldom vary independently, so they need twice the information. A value's is that of its step."""
    from scipy.spatial import KDTree

    n, random = len(values), np.random.default_rng(0)
    values = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)
    steps = (pd.factorize(column)[0] for column in np.floor(values.T / (8 * _NEAR)))
    rows = np.flatnonzero(sum(np.log(n / np.bincount(codes))[codes] for codes in steps) > 2 * np.log(n))
    points = values[rows] @ random.normal(size=(values.shape[1], _DIRECTIONS))
    same = _firsts(points[:, :2].astype(np.float32).view(np.complex64).ravel())
    if len(distinct := np.unique(same)) < 2:
        return rows, rows[same]
    points, firsts = points[distinct], rows[distinct]
    usual = np.median(np.linalg.norm(points - np.roll(points, len(points) // 2, axis=0), axis=1))
    nearest = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=_NEAR * usual)[1]
    row, rank = np.nonzero(nearest < len(points))
    return np.append(rows, firsts[row]), np.append(rows[same], firsts[nearest[row, rank]])


def _firsts(keys: NDArray[Any]) -> Integers:
    """The position of each key's first occurrence."""
    codes = pd.factorize(keys)[0]
    return np.unique(codes, return_index=True)[1][codes]
