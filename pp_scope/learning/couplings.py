"""Which features of a scope are local, what their values are, and how freely their weights vary."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import fdtri

from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, Weighting, presence, relevance, tf_idf
from pp_scope.learning.flat import as_scores
from pp_scope.learning.plan import Evidence, is_named
from pp_scope.learning.space import NOISE_LEVEL, SMALL_GROUP
from pp_scope.learning.survey import Survey
from pp_scope.network import Floats, Network

#: A word's value goes with this power of its relevance.
_RELEVANCE_POWER = 0.6
#: Kρ of a large category, or of the words of a large and familiar scope.
GENTLE_GAIN = 1.5


def couplings(evidence: Evidence, rows: FeatureRows, proba: Floats, seen: Survey) -> tuple[FeatureMap, Network, Floats]:
    """The local features; their network, with no global scores yet; and the variances to add for categories.

    In that network, words and embeddings couple at ρ = 1 together. A word's variance falls with its count, as in the
    paper's Unseen-fc: it must not outweigh many rare ones.

    A column of categories that has nothing to do with the classes, such as a cost centre, must not couple its
    rows. So its variance follows how much the flat probabilities ``proba`` differ between them, beyond chance.
    """
    local = FeatureMap(tuple(_local_parts(evidence, rows, proba, seen)))
    values = local.transform(rows)
    counts = seen.weights @ presence(values)
    words, vectors, categories = np.zeros_like(counts), np.zeros_like(counts), np.zeros_like(counts)
    for part, own in local.spans():
        if (kind := rows.blocks[part.block].kind) == "categories":
            members = presence(values[:, own])
            categories[own] = GENTLE_GAIN * _reliability(members, proba) / (members.sum(axis=0) + SMALL_GROUP)
        elif kind == "embedding":
            vectors[own] = 1.0
        else:
            words[own] = 1 / np.maximum(counts[own], 2)
    scores, share = as_scores(np.zeros_like(proba)), evidence.flat.embedding_share
    network = Network(
        scores, values, 0.0, words + vectors, centre=True, row_weights=seen.weights, known_labels=evidence.known
    )
    if words.any() and vectors.any():
        words, vectors = (
            each / (network.design.with_variance(each).top_eigenvalue() or np.inf) for each in (words, vectors)
        )
        network = network.replace(prior_variance=(1 - share) * words + share * vectors)
    return local, network.with_strength(1.0), categories


def agreement(network: Network, proba: Floats) -> float:
    """How well the couplings fit the main contrast between the rows' probabilities: its Rayleigh quotient.

    It is 1 if that contrast is the pattern that coupling amplifies most. It is low if the strongest patterns are
    something else, such as sites pooled in one scope, or the topics within a class that fills the scope.
    """
    design, weights = network.design, network.row_weights
    centred = proba - weights @ proba / weights.sum()
    energies, directions = np.linalg.eigh(centred.T * weights @ centred)
    contrast = centred @ directions[:, -1:]
    return max(float(np.vdot(contrast, design.from_others(contrast)) / max(energies[-1], 1e-12)), 0.0)


def _local_parts(evidence: Evidence, rows: FeatureRows, proba: Floats, seen: Survey) -> Iterator[Weighting]:
    """The features that two rows share: the user's, or every word, sparse column, embedding and new category.

    A bag gets log counts in rows of unit length. A word counts for more if it goes with the flat ``proba``, so that
    topics that have nothing to do with the classes couple less. Only our own model knows training's categories.
    """
    for key, block in rows.blocks.items():
        if (named := evidence.settings.local_columns) is not None:
            chosen = is_named(block, named)
        elif block.kind == "categories" and not evidence.from_base:
            chosen = np.equal(seen.in_training.get(key, 0), 0)
        elif block.kind in (*BAGS, "embedding", "categories"):
            chosen = ~seen.left_out[key]
        else:
            continue
        if (chosen := chosen & (block.row_counts >= 2)).any():
            part = tf_idf(key, block, chosen)
            if block.kind in BAGS:
                scale = relevance(presence(block.values), proba * seen.weights[:, None])[chosen]
                part = replace(part, scale=scale**_RELEVANCE_POWER)
            yield part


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
