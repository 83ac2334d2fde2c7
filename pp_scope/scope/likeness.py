"""How alike a scope's rows are, by the features that the scope keeps of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.vectors import EMBEDDING, unit_rows
from pp_scope.features.weighting import unit_length
from pp_scope.scope.solution import Solution


@dataclass(frozen=True)
class Likeness:
    """The mean of two cosines: that of the rows' ``words`` by TF-IDF, and that of their centred ``vectors``.

    Those are embeddings or measurements. ``is_word`` marks the local features that ``words`` has, if they are local.
    """

    words: sparse.csr_array
    vectors: NDArray[np.float32]
    is_word: Mask

    @classmethod
    def of(cls, scope: Solution) -> Likeness:
        """From the local features; or where a scope has none, from those of the flat model."""
        network, values = scope.network, scope.network.local_features
        is_word = sparse_columns = np.array([EMBEDDING not in name for name in scope.local_names], bool)
        if not network.n_features and network.mixture is None and scope.global_features is not None:
            values = scope.global_features
            sparse_columns = np.bincount(values.indices, minlength=values.shape[1]) < 0.9 * values.shape[0]
        vectors = values[:, ~sparse_columns].toarray() if network.mixture is None else network.mixture.points
        words = values[:, sparse_columns]
        rarity = 1 + np.log((1 + words.shape[0]) / (1 + np.bincount(words.indices, minlength=words.shape[1])))
        words = sparse.csr_array((words.data * rarity[words.indices], words.indices, words.indptr), words.shape)
        unit_length(words)
        return cls(words.astype(np.float32), unit_rows(vectors - vectors.mean(axis=0)), is_word)

    def between(self, rows: Integers, others: Integers) -> NDArray[np.float32]:
        """A row for each of ``rows``, and a column for each of ``others``."""
        found = (self.words[rows] @ self.words[others].T).toarray() + self.vectors[rows] @ self.vectors[others].T
        return found / np.float32(2 if self.words.nnz and self.vectors.size else 1)


def evenly(rows: Integers, most: int) -> Integers:
    """At most this many of the rows, spread over them. The step is irrational, so no period in a file biases them."""
    if len(rows) <= most:
        return rows
    return rows[np.unique((np.arange(most) * (5**0.5 - 1) / 2 % 1 * len(rows)).astype(int))]
