"""Which features of a scope are local, how they are weighted, and how freely their weights vary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from pp_scope.features.blocks import BAGS, Block, FeatureRows, presence
from pp_scope.features.kinds import Mask
from pp_scope.features.weighting import FeatureMap, Weighting
from pp_scope.learning.naming import is_named
from pp_scope.learning.relevance import relevance
from pp_scope.network import Floats


def local_features(
    rows: FeatureRows,
    memberships: Floats,
    relevance_power: float,
    named: Sequence[str | int] | None = None,
    trained: FeatureMap | None = None,
    left_out: Mapping[str, Mask] | None = None,
) -> FeatureMap:
    """The features that two rows share: those ``named``, or every word, sparse column, embedding and new category.

    A bag gets log counts in rows of unit length. A word counts for more if it goes with ``memberships``, the flat
    probabilities times the row weights, so that topics that have nothing to do with the classes couple less.
    """
    parts, seen = [], {part.block: part.names for part in trained.parts} if trained else {}
    for key, block in rows.blocks.items():
        if named is None and block.kind not in (*BAGS, "embedding", "categories"):
            continue
        chosen = block.row_counts >= 2
        if named is not None:
            chosen &= is_named(block, named)
        elif block.kind == "categories":
            chosen &= ~block.names.isin(seen.get(key, ()))
        elif left_out and key in left_out:
            chosen &= ~left_out[key]
        if chosen.any():
            parts.append(_weighting(key, block, chosen, memberships, relevance_power))
    return FeatureMap(tuple(parts))


def kinds_of(local: FeatureMap, rows: FeatureRows) -> np.ndarray:
    """The kind of each local feature's block."""
    kinds = [rows.blocks[part.block].kind for part in local.parts]
    return np.repeat(np.array(kinds, str), [len(part.names) for part in local.parts])


def _weighting(key: str, block: Block, chosen: Mask, memberships: Floats, power: float) -> Weighting:
    if block.kind not in BAGS:
        return Weighting(key, block.names[chosen], np.ones(chosen.sum()), prefix=block.prefix)
    scale = relevance(presence(block.values), memberships)[chosen] ** power
    return Weighting(key, block.names[chosen], scale, "log", "unit", prefix=block.prefix)
