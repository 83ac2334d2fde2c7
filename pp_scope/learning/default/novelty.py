"""How unlike training a scope's vocabulary is. Only what training has not settled is left to learn from a scope."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pp_scope.features.blocks import BAGS, FeatureRows, presence
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.network import Floats

#: On fewer rows the figure is too noisy to repay thinning, and stays diluted.
_THINNED_FROM = 50


@dataclass(frozen=True)
class Vocabulary:
    """The features of one block of training, and the number of rows that held each."""

    names: pd.Index
    counts: Floats

    @cached_property
    def sums(self) -> Floats:
        """What all its features give `_sums` if the scope has none of them."""
        return _sums(np.zeros(len(self.counts)), self.counts)

    def counts_of(self, names: pd.Index) -> Floats:
        """Zero for a name that training never saw."""
        places = self.names.get_indexer(names)
        return np.where(places >= 0, self.counts[places], 0.0) if len(self.counts) else np.zeros(len(names))


def vocabularies(features: FeatureMap, row_counts: Integers) -> dict[str, Vocabulary]:
    """By block."""
    counts = np.split(row_counts.astype(float), np.cumsum([len(part.names) for part in features.parts])[:-1])
    return {part.block: Vocabulary(part.names, each) for part, each in zip(features.parts, counts, strict=True)}


def training_counts(rows: FeatureRows, training: dict[str, Vocabulary]) -> dict[str, Floats]:
    """For each block of words or categories, the number of training rows that held each of its features."""
    blocks = {key: block for key, block in rows.blocks.items() if block.kind in (*BAGS, "categories")}
    return {key: training[key].counts_of(block.names) for key, block in blocks.items() if key in training}


def novelty(rows: FeatureRows, weights: Floats, training: dict[str, Vocabulary], counts: dict[str, Floats]) -> float:
    """From 0, for rows drawn like training's, to 1, for rows that share no word with them.

    It is the intraclass correlation of "in the scope" among the occurrences of a word: how much more often than by
    chance two of them fall on the same side. Unlike the share of unseen words, it does not grow as training shrinks.
    A side that is much the smaller would dilute it, so a large training set is first thinned to the scope's size.
    """
    totals = np.zeros(6)
    for key, there in counts.items():
        if rows.blocks[key].kind in BAGS:
            here = weights @ presence(rows.blocks[key].values)
            vocabulary = training[key]
            if rows.n_rows >= _THINNED_FROM and (kept := here.sum() / max(vocabulary.counts.sum(), 1)) < 0.5:
                thinned = np.random.default_rng(0).binomial(vocabulary.counts.astype(int), kept).astype(float)
                vocabulary = Vocabulary(vocabulary.names, thinned)
                there = vocabulary.counts_of(rows.blocks[key].names)
            totals += vocabulary.sums - _sums(np.zeros(len(there)), there) + _sums(here, there)
    inside, occurrences, squares, products, total_squares, chance = totals
    if not 0 < inside < occurrences:
        return 0.0
    share = inside / occurrences
    excess = (squares - 2 * share * products + share**2 * total_squares) / (share * (1 - share)) - chance
    return float(np.clip(excess / occurrences, 0, 1))


def _sums(here: Floats, there: Floats) -> Floats:
    """Sums over the features that occur twice or more, a times here and t times in all."""
    repeated = here + there >= 2
    a, t = here[repeated], (here + there)[repeated]
    pairs = 1 / (t - 1)
    return np.array([a.sum(), t.sum(), a * a @ pairs, a * t @ pairs, t * t @ pairs, t @ pairs])
