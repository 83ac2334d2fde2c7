"""How much each feature has to do with the classes."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pp_scope.network import Floats

#: Every feature is worth this little, so that none is lost.
_LEAST = 1e-3


def relevance(held: sparse.csr_array, memberships: Floats, prior_rows: float = 4.0) -> Floats:
    """The Hellinger distance, times √2, of the class mix of each feature's rows from that of all features.

    ``held`` is one where a row holds a feature, and ``memberships`` is (n, K): labels as indicators, or probabilities.
    A class counts by its size, so a class of one row changes next to nothing. A feature's mix is shrunk toward that
    of all features by ``prior_rows``.
    """
    if 20 * np.count_nonzero(memberships) < memberships.size:
        return _of_many_classes(sparse.coo_array(held.T @ sparse.csr_array(memberships)), prior_rows)
    counts = held.T @ memberships
    usual = (counts.sum(axis=0) + _LEAST) / (counts.sum() + _LEAST * counts.shape[1])
    own = (counts + prior_rows * usual) / (counts.sum(axis=1, keepdims=True) + prior_rows)
    return np.sqrt(np.maximum(2 - 2 * np.sqrt(own) @ np.sqrt(usual), 0)) + _LEAST


def _of_many_classes(counts: sparse.coo_array, prior_rows: float) -> Floats:
    """The same from sparse counts. A feature that no row of any class held would have an overlap of √prior_rows."""
    usual = (counts.sum(axis=0) + _LEAST) / (counts.sum() + _LEAST * counts.shape[1])
    prior = prior_rows * usual[counts.col]
    added = (np.sqrt(counts.data + prior) - np.sqrt(prior)) * np.sqrt(usual[counts.col])
    overlap = np.sqrt(prior_rows) + np.bincount(counts.row, added, counts.shape[0])
    return np.sqrt(np.maximum(2 - 2 * overlap / np.sqrt(counts.sum(axis=1) + prior_rows), 0)) + _LEAST
