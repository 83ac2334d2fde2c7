"""Correct a starting model that never saw rows like these, such as one made from names, by the scope's own rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import entr, softmax

from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, tf_idf, word_block
from pp_scope.features.tokens import tokenise_all
from pp_scope.learning.flat import Linear, Spelling
from pp_scope.learning.known import Update
from pp_scope.learning.plan import FEW_ROWS, spread
from pp_scope.learning.survey import Survey
from pp_scope.network import Floats


def variety(logits: Floats, weights: Floats) -> float:
    """From 0 for a scope that seems to hold one class, to 1 for one that seems to hold half of them or more.

    What marks a class out is judged against the scope's other rows, so it needs rows of other classes.
    """
    classes = np.exp(entr(np.bincount(logits.argmax(axis=1), weights) / weights.sum()).sum())
    return float(min(2 * (classes - 1) / (min(logits.shape[1], weights.sum() + 1) - 1), 1) ** 2)


def spelled_like(names: Sequence[str], rows: FeatureRows, n_classes: int, weight: float) -> Update:
    """Add each row's cosine with each class's words, over the subwords of the scope."""
    spellings, own = [], word_block(tokenise_all([*names, *[""] * (n_classes - len(names))]))
    for key in rows.tokens:
        spelling = Spelling.unfitted(key, rows.blocks[key])
        words, subwords = spelling.factors(own)
        spellings.append(replace(spelling, weights=weight * (words @ subwords).toarray().T))
    return Update(Linear(FeatureMap(), np.zeros((0, n_classes)), np.zeros(n_classes), tuple(spellings)), 1.0)


def fed_back(rows: FeatureRows, logits: Floats, seen: Survey, unbias: bool, share: float) -> Update:
    """Let a class's own rows describe it, as Rocchio did; and to ``unbias`` it, take half of its mean logit away.

    A class's description is the direction from all rows to those that lean toward it. The rows' likeness to that gets
    this ``share`` of the logits' spread. Both steps fade in a small scope, and in one of little `variety`.
    """
    n = seen.weights.sum()
    weights, grown = seen.weights / n, n / (n + FEW_ROWS) * variety(logits, seen.weights)
    parts = []
    for key, block in rows.blocks.items():
        if block.kind in BAGS:
            part = tf_idf(key, block, (block.row_counts >= 2) & ~seen.left_out.get(key, np.False_))
            parts.append(replace(part, gain=2.0))
        elif block.kind == "embedding":
            variance = weights @ block.values.power(2).sum(axis=1) - ((weights @ block.values) ** 2).sum()
            parts.append(replace(tf_idf(key, block, block.row_counts > 0), gain=1 / np.sqrt(max(variance, 1e-6))))
    features = FeatureMap(tuple(parts))
    values, mean = features.transform(rows), weights @ logits
    centre, kept = weights @ values, (1 - grown * unbias / 2) * mean

    def width(scores: Floats) -> float:
        return max(spread(scores.T, weights), 1e-9)

    found = logits - mean
    for _ in range(2):
        leaning = softmax((found + kept) / width(logits), axis=1)
        directions = values.T @ (weights[:, None] * (leaning - weights @ leaning))
        directions /= np.maximum(np.linalg.norm(directions, axis=0), 1e-12)
        likeness = values @ directions - centre @ directions
        drawn = grown * share / (1 - grown * share) * width(logits) / width(likeness)
        found = logits - mean + drawn * likeness
        found *= (trust := width(logits) / width(found))
    return Update(Linear(features, drawn * directions, kept / trust - drawn * centre @ directions - mean), trust)
