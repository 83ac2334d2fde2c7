"""The default preset, and `flat`, which is its global model alone. docs/default.md gives the reasons."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.pairs import PairCounter, repeated_pairs
from pp_scope.learning.default.planner import Planner
from pp_scope.learning.linear import Linear
from pp_scope.learning.recipe import Evidence, Plan, Training, check_options


@dataclass(frozen=True)
class Auto:
    """``pairs`` holds the word pairs of each text column, by the name of its block of words."""

    flat: Linear | None = None
    row_counts: Any = None
    pairs: dict[str, pd.Index] = field(default_factory=dict)
    validation: dict[str, Any] | None = None

    @cached_property
    def _counters(self) -> dict[str, PairCounter]:
        return {key: PairCounter(names) for key, names in self.pairs.items()}

    def __getstate__(self) -> dict[str, Any]:
        """Without the cache, so that a model's hash does not change with use."""
        return {name: value for name, value in vars(self).items() if name != "_counters"}

    def expand(self, rows: FeatureRows) -> FeatureRows:
        blocks = {}
        for key in rows.texts:
            prefix, column = rows.blocks[key].prefix, key.removeprefix("words:")
            if key in self.pairs:
                blocks[f"pairs:{column}"] = self._counters[key].block(rows.tokens[key], prefix)
        return rows.with_blocks(blocks)

    def plan(self, evidence: Evidence) -> Plan:
        return Planner().plan(evidence, self)


def fit(training: Training) -> Auto:
    from pp_scope.learning.flat import fit_flat

    check_options(training.settings, [])
    pairs = {key: repeated_pairs(tokens) for key, tokens in training.rows.tokens.items()}
    recipe = Auto(pairs=pairs)
    rows = recipe.expand(training.rows)
    if not any(block.values.nnz or block.kind == "numbers" for block in rows.blocks.values()):
        raise InputError("the training rows hold no word or feature to learn from")
    flat = fit_flat(replace(training, rows=rows))
    counts = np.bincount(flat.features.transform(rows).indices, minlength=len(flat.features))
    return replace(recipe, flat=flat, row_counts=counts)
