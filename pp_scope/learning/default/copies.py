"""Weights under which many near-copies of one message count as a few rows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import BAGS, Block, FeatureRows, presence
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.weighting import side_by_side
from pp_scope.network import Floats

#: All the copies of a message together weigh as much as this many rows.
GROUP_WEIGHT = 3
#: A copy has at least this cosine with the message, over the features that rows share.
_SIMILAR = 0.8
_FEWEST_FEATURES = 3
_MOST_MESSAGES = 50
_HASHES = 6
_MULTIPLIERS = pd.util.hash_array(np.arange(1, _HASHES + 1)) | np.uint64(1)
_NO_HASH = np.uint32(2**32 - 1)


def copy_weights(rows: FeatureRows, left_out: Mapping[str, Mask]) -> Floats:
    """One for most rows, and GROUP_WEIGHT / m for each of m near-copies.

    Rows with equal MinHash signatures propose a message, the features that most of them hold. Every row is
    then compared with those few messages, so no pair of rows is ever formed. The words ``left_out``, by block, do not
    count.
    """
    weights = np.ones(rows.n_rows)
    blocks = {key: block for key, block in rows.blocks.items() if block.kind in (*BAGS, "categories")}
    if not any(block.kind in BAGS for block in blocks.values()):
        return weights
    shared = {key: (block.row_counts >= 2) & ~left_out.get(key, np.False_) for key, block in blocks.items()}
    lowest = np.minimum.reduce([_lowest_hashes(block, shared[key]) for key, block in blocks.items()])
    filled = np.flatnonzero(lowest[0] < _NO_HASH)
    _, buckets, sizes = np.unique(np.bitwise_xor.reduce(lowest)[filled], return_inverse=True, return_counts=True)
    if sizes.max(initial=0) <= GROUP_WEIGHT:
        return weights
    held = side_by_side([presence(block.values)[:, np.flatnonzero(shared[key])] for key, block in blocks.items()])
    messages = _messages(held, filled, buckets, sizes)
    if messages.shape[0]:
        sizes = np.outer(np.diff(held.indptr), np.diff(messages.indptr))
        cosines = (held @ messages.T).toarray() / np.sqrt(np.maximum(sizes, 1))
        copies = np.flatnonzero(cosines.max(axis=1) >= _SIMILAR)
        # The first match is the most common message, so its variants form no groups of their own.
        groups = (cosines[copies] >= _SIMILAR).argmax(axis=1)
        weights[copies] = np.minimum(1, GROUP_WEIGHT / np.bincount(groups)[groups])
    return weights


def _lowest_hashes(block: Block, shared: Mask) -> NDArray[np.uint32]:
    """Each row's least code of a shared feature, under each hash. Names are hashed: positions follow the order."""
    values, codes = block.values, np.full((_HASHES, len(shared)), _NO_HASH)
    named = pd.util.hash_array(block.names.to_numpy()[shared], categorize=False)
    codes[:, shared] = np.multiply.outer(_MULTIPLIERS, named) >> np.uint64(33)
    lowest, filled = np.full((_HASHES, values.shape[0]), _NO_HASH), np.flatnonzero(np.diff(values.indptr))
    for own, code in zip(lowest, codes, strict=True):
        own[filled] = np.minimum.reduceat(code[values.indices], values.indptr[filled])
    return lowest


def _messages(held: sparse.csr_array, filled: Integers, buckets: Integers, sizes: Integers) -> sparse.csr_array:
    """The features that most rows of a bucket hold, for the largest buckets."""
    largest = np.argsort(-sizes, kind="stable")[:_MOST_MESSAGES]
    largest = largest[sizes[largest] > GROUP_WEIGHT]
    shares = sparse.csr_array((1 / sizes[buckets], (buckets, filled)), shape=(len(sizes), held.shape[0]))
    messages = sparse.csr_array(shares[largest] @ held > 0.501, dtype=held.dtype)
    return messages[np.flatnonzero(np.diff(messages.indptr) >= _FEWEST_FEATURES)]
