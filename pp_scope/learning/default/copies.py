"""Weights under which many near-copies of one message count as a few rows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.features.blocks import BAGS, FeatureRows, presence
from pp_scope.features.kinds import Mask
from pp_scope.network import Floats

#: All the copies of a message together weigh as much as this many rows.
GROUP_WEIGHT = 3
#: A copy has at least this cosine with the message, over the features that rows share.
_SIMILAR = 0.8
_FEWEST_FEATURES = 3
_MOST_MESSAGES = 50
_HASHES = 6


def copy_weights(rows: FeatureRows, left_out: Mapping[str, Mask]) -> Floats:
    """One for most rows, and GROUP_WEIGHT / m for each of m near-copies.

    Rows with equal MinHash signatures propose a message, the features that most of them hold. Every row is
    then compared with those few messages, so no pair of rows is ever formed. The words ``left_out``, by block, do not
    count.
    """
    weights = np.ones(rows.n_rows)
    keys = [key for key, block in rows.blocks.items() if block.kind in (*BAGS, "categories")]
    blocks = [rows.blocks[key] for key in keys]
    if not any(block.kind in BAGS for block in blocks):
        return weights
    shared = [np.flatnonzero((rows.blocks[key].row_counts >= 2) & ~left_out.get(key, np.False_)) for key in keys]
    held = sparse.hstack([presence(b.values)[:, s] for b, s in zip(blocks, shared, strict=True)], format="csr")
    # Names are hashed, not positions, which depend on the order of the rows.
    codes = [pd.util.hash_array(b.names[s].to_numpy(), categorize=False) for b, s in zip(blocks, shared, strict=True)]
    messages = _messages(held, np.concatenate(codes))
    if messages.shape[0]:
        sizes = np.outer(np.diff(held.indptr), np.diff(messages.indptr))
        cosines = (held @ messages.T).toarray() / np.sqrt(np.maximum(sizes, 1))
        copies = np.flatnonzero(cosines.max(axis=1) >= _SIMILAR)
        # The first match is the most common message, so its variants form no groups of their own.
        groups = (cosines[copies] >= _SIMILAR).argmax(axis=1)
        weights[copies] = np.minimum(1, GROUP_WEIGHT / np.bincount(groups)[groups])
    return weights


def _messages(held: sparse.csr_array, codes: np.ndarray) -> sparse.csr_array:
    filled = np.flatnonzero(np.diff(held.indptr))
    signatures = np.zeros(len(filled), np.uint64)
    for _ in range(_HASHES if len(filled) else 0):
        codes = pd.util.hash_array(codes, categorize=False)
        signatures ^= np.minimum.reduceat(codes[held.indices], held.indptr[filled])
    _, buckets, sizes = np.unique(signatures, return_inverse=True, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_MESSAGES]
    largest = largest[sizes[largest] > GROUP_WEIGHT]
    shares = sparse.csr_array((1 / sizes[buckets], (buckets, filled)), shape=(len(sizes), held.shape[0]))
    messages = sparse.csr_array(shares[largest] @ held > 0.501, dtype=held.dtype)
    return messages[np.flatnonzero(np.diff(messages.indptr) >= _FEWEST_FEATURES)]
