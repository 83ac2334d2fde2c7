"""The last check on an adaptation that no evidence vouches for."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pp_scope.features.blocks import presence
from pp_scope.network import Design, Floats

NOTHING_SHARED = "no two rows share a local feature"
#: The share of labels that may change, and that the classes which adapting empties may have had.
MOST_CHANGED, MOST_EMPTIED = 0.4, 0.25
#: Held-out scopes vouch for this many times a change that did them all good.
_VOUCHED = 1.5
#: The least correlation between a row's logits and those of the rows that share its features.
_LEAST_AGREEMENT = 0.25


def overturned(before: Floats, after: Floats, weights: Floats, vouched: float = 0.0) -> str | None:
    """Why logits ``after``, of shape (n, K), are too far from those ``before``. A few rows may differ by chance."""
    old, new, n_classes = before.argmax(axis=1), after.argmax(axis=1), before.shape[1]
    total = weights.sum()
    allowed, chance = _VOUCHED * vouched, 1 / np.sqrt(total)
    if (changed := weights @ (old != new) / total) > max(MOST_CHANGED, allowed) + chance:
        return f"adapting would have overturned {changed:.0%} of the labels"
    had, has = np.bincount(old, weights, n_classes), np.bincount(new, weights, n_classes)
    emptied = (had > 0) & (has == 0)
    if (share := had[emptied].sum() / total) > max(MOST_EMPTIED, allowed) + chance:
        return f"adapting would have emptied {emptied.sum()} class(es) that had {share:.0%} of the rows"
    return None


def unrelated(features: sparse.csr_array, logits: Floats, weights: Floats) -> str | None:
    """Whether another model's logits have nothing to do with the features, so that coupling would add only noise.

    Only the presence of a feature counts. Its value was chosen with these logits, and would flatter them.
    """
    held = presence(features)
    counts = np.maximum(weights @ held, 1)
    scales = weights / np.sqrt(np.maximum(np.diff(held.indptr), 1))
    values = sparse.csr_array((np.repeat(scales, np.diff(held.indptr)), held.indices, held.indptr), held.shape)
    design = Design(values, scales, np.zeros(len(counts)), np.zeros(0), 1 / counts)
    own = logits - logits.mean(axis=1, keepdims=True)
    own = (own - np.average(own, axis=0, weights=scales)) * (scales > 0)[:, None]
    others = design.couple(own) - design.self_couplings()[:, None] * own
    agreement = (own * others).sum() / max(np.linalg.norm(own) * np.linalg.norm(others), 1e-12)
    error = np.sqrt(2 / weights.sum())  # of that correlation, were the logits dealt at random
    if agreement + 2 * error < _LEAST_AGREEMENT:
        return "rows that share features do not share flat predictions"
    return None
