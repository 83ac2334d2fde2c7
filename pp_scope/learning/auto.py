"""The default preset, and `flat`, which is its global model alone. docs/default.md gives the reasons."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.features.threads import at_once
from pp_scope.features.wording import PairCounter, mark_block
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.linear import Linear
from pp_scope.learning.measurements.planner import Measurements
from pp_scope.learning.measurements.untrained import plan_untrained
from pp_scope.learning.recipe import Evidence, Plan, uncoupled_plan
from pp_scope.learning.rules import Rules
from pp_scope.learning.words.planner import WordPlanner
from pp_scope.learning.words.survey import vocabularies


@dataclass(frozen=True)
class Auto:
    """``pairs`` and ``marks`` hold those of each text column, by the name of its block of words."""

    flat: Linear | None = None
    row_counts: Integers = field(default_factory=lambda: np.zeros(0, int))
    pairs: dict[str, pd.Index] = field(default_factory=dict)
    validation: dict[str, Any] | None = None
    marks: dict[str, pd.Index] = field(default_factory=dict)
    experience: Experience = field(default_factory=Experience)
    rules: Rules = field(default_factory=Rules)
    measurements: Measurements | None = None

    def __getstate__(self) -> dict[str, object]:
        """Without the caches, so that a model's hash does not change with use."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def expand(self, rows: FeatureRows) -> FeatureRows:
        """With the blocks of word pairs and of punctuation marks."""
        steps = {}
        for key, texts in rows.texts.items():
            prefix, column = rows.blocks[key].prefix, key.removeprefix("words:")
            if key in self.pairs:
                steps[f"pairs:{column}"] = partial(self._counters[key].block, rows.tokens[key], prefix)
            if key in self.marks:
                steps[f"marks:{column}"] = partial(mark_block, texts, self.marks[key], prefix)
        return rows.with_blocks(dict(zip(steps, at_once(list(steps.values()), rows.n_rows), strict=True)))

    def plan(self, evidence: Evidence) -> Plan:
        """The scope's network, from the planner for its kind of features."""
        settings, offset = evidence.settings, 0.0 if evidence.from_base else self.experience.class_offset
        if settings.preset == "flat" or (settings.strength == 0 and not evidence.known_labels):
            return uncoupled_plan(evidence, offset)
        by_words = settings.strength == 0 or settings.local_columns
        if self.flat is None and not (by_words or self.experience.new_classes):
            return plan_untrained(evidence, self.rules) or self.words.plan(evidence)
        measured = None if by_words else self.measurements
        if measured and self.experience.new_classes:  # The known labels first give each new class flat logits.
            update = self.words.plan(replace(evidence, settings=replace(settings, strength=0.0))).update
            assert update is not None
            taught = replace(evidence, logits=evidence.logits + update.logits(evidence.rows))
            plan = measured.plan(taught, self.rules, offset)
            return replace(plan, update=update) if plan else self.words.plan(evidence)
        return (measured and measured.plan(evidence, self.rules, offset)) or self.words.plan(evidence)

    @cached_property
    def _counters(self) -> dict[str, PairCounter]:
        return {key: PairCounter(names) for key, names in self.pairs.items()}

    @cached_property
    def words(self) -> WordPlanner:
        """The planner for words, categories and embeddings."""
        vocabulary = vocabularies(self.flat.features, self.row_counts) if self.flat else {}
        return WordPlanner(self.rules, self.experience, vocabulary, self.flat, self.row_counts)
