"""Which features of a scope are local, how they are weighted, and how freely their weights vary."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pp_scope.features.blocks import BAGS, Block, FeatureRows, presence
from pp_scope.features.weighting import FeatureMap, Weighting, inverse_frequency
from pp_scope.learning.relevance import relevance
from pp_scope.network import Floats


def local_features(
    rows: FeatureRows,
    proba: Floats,
    row_weights: Floats,
    relevance_power: float,
    named: Sequence[Any] | None = None,
    trained: FeatureMap | None = None,
) -> FeatureMap:
    """The features that two rows share: those ``named``, or every word and sparse column and each new category.

    A bag gets sublinear TF-IDF in rows of unit length. A word counts for more if it goes with ``proba``, the
    global model's view of the scope, so that topics that have nothing to do with the classes couple less.
    """
    parts, seen = [], {part.block: part.names for part in trained.parts} if trained else {}
    for key, block in rows.blocks.items():
        if named is not None:
            wanted = is_named(block, named)
        else:
            wanted = ~block.names.isin(seen.get(key, ())) if block.kind == "categories" else block.kind in BAGS
        chosen = (block.row_counts >= 2) & wanted
        if not chosen.any():
            continue
        scale = inverse_frequency(block, row_weights)
        if block.kind in BAGS:
            scale = scale * relevance(block.values, proba * row_weights[:, None]) ** relevance_power
            parts.append(Weighting(key, block.names[chosen], scale[chosen], "log", "unit", prefix=block.prefix))
        else:
            parts.append(Weighting(key, block.names[chosen], scale[chosen], prefix=block.prefix))
    return FeatureMap(tuple(parts))


def relative_variances(features: sparse.csr_array, row_weights: Floats, count_power: float) -> Floats:
    """σ² up to a factor. It falls with a feature's count, as in the paper's Unseen-fc, so that a common word
    does not outweigh many rare ones."""
    return np.maximum(row_weights @ presence(features), 2) ** count_power


def is_named(block: Block, named: Sequence[Any]) -> Any:
    """A feature answers to its own name, with or without its prefix, and to the name of its column."""
    if block.kind in ("embedding", "pairs"):
        return np.zeros(len(block.names), bool)
    bare = [name.removeprefix(block.prefix) if isinstance(name, str) else name for name in named]
    return block.names.isin(bare) | (bool(block.prefix) and block.prefix[:-1] in named)
