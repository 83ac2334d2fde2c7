"""The features that the user named in ``local_columns``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pp_scope.features.blocks import Block
from pp_scope.features.kinds import Mask


def is_named(block: Block, named: Sequence[str | int]) -> Mask:
    """A feature answers to its own name, with or without its prefix, and to the name of its column."""
    if block.kind in ("embedding", "pairs", "marks"):
        return np.zeros(len(block.names), bool)
    bare = [name.removeprefix(block.prefix) if isinstance(name, str) else name for name in named]
    return block.names.isin(bare) | (bool(block.prefix) and block.prefix[:-1] in named)
