"""Context's prior means: μᵢ = w·mᵢ, with w learned from the trained weights of all words (section 3.2)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.features.blocks import Block, FeatureMap, FeatureRows, Weighting
from pp_scope.features.meta import Counts, source
from pp_scope.learning.flat import Linear
from pp_scope.network import Floats

RIDGE_PENALTY = 0.1


@dataclass(frozen=True)
class PriorMeans:
    """``sources`` are as the user gave them, and ``names`` holds each one's kept meta-features.

    mᵢ counts them over word i's occurrences, and has unit length for each source, so that a word's mean does
    not grow with the size of its scope.
    """

    sources: tuple[Any, ...]
    names: tuple[pd.Index, ...]
    weights: Floats  # (meta-features, K)

    def __post_init__(self) -> None:
        if len(self.weights) != sum(map(len, self.names)):
            raise ValueError("its meta-features and their weights differ in number")

    def predict(self, rows: FeatureRows, features: FeatureMap) -> Floats:
        """Each feature's prior mean, of shape (d, K). It is zero for all but words."""
        means = np.zeros((len(features), self.weights.shape[1]))
        for part, own in features.spans():
            if part.block in rows.texts:
                means[own] = _describe(_count(self.sources, rows, part), self.names) @ self.weights
        return means


def fit_means(sources: Sequence[Any], rows: FeatureRows, flat: Linear) -> PriorMeans:
    from sklearn.linear_model import Ridge

    parts = tuple(part for part in flat.features.parts if part.block in rows.texts)
    counted = [_count(sources, rows, part) for part in parts]
    kept = []
    for limits, *own in zip(map(source, sources), *counted, strict=True):
        seen = pd.concat(pd.Series(counts.sum(axis=0), names) for counts, names in own)
        totals = seen.groupby(level=0, sort=False).sum()
        kept.append(totals.index[totals.between(limits.min_count, limits.max_count)].astype(object))
    described = sparse.vstack([_describe(counts, kept) for counts in counted], format="csr")
    weights = np.zeros((described.shape[1], flat.weights.shape[1]))
    if described.nnz:
        ridge = Ridge(RIDGE_PENALTY, fit_intercept=False, solver="sparse_cg", tol=1e-5)
        weights = ridge.fit(described, FeatureMap(parts).look_up(flat.features, flat.weights)).coef_.T
    return PriorMeans(tuple(sources), tuple(kept), weights)


def _count(sources: Sequence[Any], rows: FeatureRows, part: Weighting) -> list[Counts]:
    return [source(wanted).count(rows.texts[part.block], rows.tokens[part.block], part.names) for wanted in sources]


def _describe(counted: Sequence[Counts], kept: Sequence[pd.Index]) -> sparse.csr_array:
    blocks = [
        Weighting("", names, np.ones(len(names)), norm="unit").transform(Block("counts", *counts))
        for counts, names in zip(counted, kept, strict=True)
    ]
    return sparse.hstack(blocks, format="csr")
