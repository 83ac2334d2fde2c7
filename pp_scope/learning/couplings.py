"""Which features of a scope are local, what their values are, and how freely their weights vary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import fdtri

from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, Weighting, presence, relevance
from pp_scope.learning.flat import as_scores
from pp_scope.learning.plan import is_named
from pp_scope.learning.space import NOISE_LEVEL, SMALL_GROUP
from pp_scope.learning.survey import Survey
from pp_scope.network import Floats, Network

#: A word's value goes with this power of its relevance.
_RELEVANCE_POWER = 0.6
#: Kρ of a large category, or of the words of a large and familiar scope.
GENTLE_GAIN = 1.5


def local_features(
    rows: FeatureRows, proba: Floats, seen: Survey, named: Sequence[str | int] | None, own: bool
) -> FeatureMap:
    """The features that two rows share: those ``named``, or every word, sparse column, embedding and new category.

    A bag gets log counts in rows of unit length. A word counts for more if it goes with the flat ``proba``, so that
    topics that have nothing to do with the classes couple less. Only our ``own`` model knows training's categories.
    """
    parts, memberships = [], proba * seen.weights[:, None]
    for key, block in rows.blocks.items():
        if named is None and block.kind not in (*BAGS, "embedding", "categories"):
            continue
        chosen = block.row_counts >= 2
        if named is not None:
            chosen &= is_named(block, named)
        elif block.kind == "categories" and own:
            chosen &= seen.in_training.get(key, 0) == 0
        elif key in seen.left_out:
            chosen &= ~seen.left_out[key]
        if chosen.any() and block.kind in BAGS:
            scale = relevance(presence(block.values), memberships)[chosen] ** _RELEVANCE_POWER
            parts.append(Weighting(key, block.names[chosen], scale, "log", "unit", prefix=block.prefix))
        elif chosen.any():
            parts.append(Weighting(key, block.names[chosen], np.ones(chosen.sum()), prefix=block.prefix))
    return FeatureMap(tuple(parts))


@dataclass(frozen=True)
class Couplings:
    """``shared`` has no global scores yet, and its words and embeddings couple at ρ = 1 together.

    ``categories`` holds the variances of the other features.
    """

    shared: Network
    categories: Floats

    @classmethod
    def of(
        cls,
        rows: FeatureRows,
        local: FeatureMap,
        proba: Floats,
        weights: Floats,
        known: Mapping[int, int],
        embedding_share: float,
    ) -> Couplings:
        """A word's variance falls with its count, as in the paper's Unseen-fc: it must not outweigh many rare ones.

        A column of categories that has nothing to do with the classes, such as a cost centre, must not couple its
        rows. So its variance follows how much the flat probabilities ``proba`` differ between them, beyond chance.
        """
        values, width = local.transform(rows), len(local)
        counts = np.bincount(values.indices, np.repeat(weights, np.diff(values.indptr)), width)
        words, vectors, categories, end = np.zeros(width), np.zeros(width), np.zeros(width), 0
        for part in local.parts:
            block, own = rows.blocks[part.block], slice(end, end := end + len(part.names))
            if block.kind == "categories":
                members = presence(values[:, own])
                categories[own] = GENTLE_GAIN * _reliability(members, proba) / (members.sum(axis=0) + SMALL_GROUP)
            elif block.kind == "embedding":
                vectors[own] = 1.0
            else:
                words[own] = 1 / np.maximum(counts[own], 2)
        scores = as_scores(np.zeros_like(proba))
        network = Network(scores, values, 0.0, words + vectors, centre=True, row_weights=weights, known_labels=known)
        if words.any() and vectors.any():
            words, vectors = (
                each / (network.design.with_variance(each).top_eigenvalue() or np.inf) for each in (words, vectors)
            )
            network = network.replace(prior_variance=(1 - embedding_share) * words + embedding_share * vectors)
        return cls(network.with_strength(1.0), categories)

    def agreement(self, proba: Floats) -> float:
        """How well the couplings fit the main contrast between the rows' probabilities: its Rayleigh quotient.

        It is 1 if that contrast is the pattern that coupling amplifies most. It is low if the strongest patterns are
        something else, such as sites pooled in one scope, or the topics within a class that fills the scope.
        """
        design, weights = self.shared.design, self.shared.row_weights
        centred = proba - weights @ proba / weights.sum()
        energies, directions = np.linalg.eigh(centred.T * weights @ centred)
        contrast = centred @ directions[:, -1]
        coupled = design.variance @ design.transpose_dot(contrast) ** 2 - design.self_couplings() @ contrast**2
        return max(float(coupled / max(energies[-1], 1e-12)), 0.0)

    def at_gain(self, gain: float, category_factor: float) -> Network:
        """With Kρ = ``gain`` for words and embeddings, and the categories' own variances times their factor."""
        network = self.shared.with_strength(gain / self.shared.n_classes)
        if self.categories.any():
            return network.replace(prior_variance=network.prior_variance + category_factor * self.categories)
        return network


def _reliability(members: sparse.csr_array, proba: Floats) -> float:
    """1 − F*/F, or zero: F is that of an analysis of variance, and F* its critical value."""
    sizes, held = members.sum(axis=0), members.sum(axis=1) > 0
    means = members.T @ proba / sizes[:, None]
    between = sizes @ ((means - proba[held].mean(axis=0)) ** 2).sum(axis=1)
    within = ((proba - members @ means)[held] ** 2).sum()
    freedom = len(sizes) - 1, held.sum() - len(sizes)
    if not min(freedom) or between < 1e-12:
        return 0.0
    return max(0.0, 1 - fdtri(*freedom, 1 - NOISE_LEVEL) * (within / freedom[1]) / (between / freedom[0]))
