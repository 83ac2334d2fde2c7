"""Which features of a scope are local, and how they are weighted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pp_scope.features.rows import Block, Rows
from pp_scope.features.weighting import FeatureMap, tf_idf


def local_features(rows: Rows, named: Sequence[Any] | None = None) -> FeatureMap:
    """The features that two rows share: those ``named``, or else every word, category and sparse column."""
    parts = []
    for key, block in rows.blocks.items():
        wanted = block.kind not in ("numbers", "embedding") if named is None else is_named(block, named)
        chosen = (block.row_counts >= 2) & wanted
        if chosen.any():
            parts.append(tf_idf(key, block, chosen))
    return FeatureMap(tuple(parts))


def is_named(block: Block, named: Sequence[Any]) -> Any:
    """A feature answers to its own name, with or without its prefix, and to the name of its column."""
    if block.kind == "embedding":
        return np.zeros(len(block.names), bool)
    bare = [name.removeprefix(block.prefix) if isinstance(name, str) else name for name in named]
    return block.names.isin(bare) | (bool(block.prefix) and block.prefix[:-1] in named)
