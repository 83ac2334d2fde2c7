"""A linear score over named features: γ, and anything else that is added to the logits.

A word also gets a weight from its spelling, so that one that training never saw has one too. This is the paper's idea
of meta-features. In that role are *subwords*: the runs of three to five characters in a word, between two spaces.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import Block, FeatureRows, as_dense, count, is_full, presence
from pp_scope.features.kinds import Integers
from pp_scope.features.threads import at_once
from pp_scope.features.weighting import FeatureMap, Weighting, unit_length
from pp_scope.network import Floats

SHORTEST, LONGEST = 3, 5
#: A longer word is a code or an address, and its end adds nothing.
_LONGEST_WORD = 30
#: A subword is known by its characters' code points, as digits in this base, modulo 2⁶⁴. Saved models rely on it.
_BASE = np.uint64(0x9E3779B97F4A7C15)


def subword_codes(words: pd.Index) -> tuple[NDArray[np.uint64], Integers]:
    """The code of every subword, word by word, and the position of its word."""
    cut = [word[:_LONGEST_WORD] for word in words.tolist()]
    points = np.frombuffer(f" {'  '.join(cut)} ".encode("utf-32-le"), np.uint32).astype(np.uint64)
    owners = np.repeat(np.arange(len(cut)), np.fromiter(map(len, cut), np.intp, len(cut)) + 2)
    size = len(owners)
    points, beyond = np.append(points, np.zeros(LONGEST, np.uint64)), np.append(owners, np.full(LONGEST, -1))
    code, codes, within = points[:size], [], []
    for last in range(1, LONGEST):
        code = code * _BASE + points[last : last + size]
        if last + 1 >= SHORTEST:
            codes.append(code)
            within.append(beyond[last : last + size] == owners)
    places, lengths = np.nonzero(np.column_stack(within))
    return np.column_stack(codes)[places, lengths], owners[places]


def times(values: sparse.csr_array, weights: Floats) -> Floats:
    """Their product. SciPy would copy weights of single precision, which can be far larger than the values."""
    return (values.astype(np.float32) if weights.dtype == np.float32 else values) @ weights


@dataclass(frozen=True)
class Spelled:
    """What spelling says about some rows: their logits gain ``values @ weights``, with a column for each word."""

    words: pd.Index
    prefix: str
    values: sparse.csr_array
    weights: Floats

    def take(self, rows: Integers) -> Spelled:
        """These rows, and only their words."""
        values = self.values[rows]
        used, columns = np.unique(values.indices, return_inverse=True)
        values = sparse.csr_array((values.data, columns, values.indptr), shape=(len(rows), len(used)))
        return Spelled(self.words[used], self.prefix, values, self.weights[used])


@dataclass(frozen=True)
class Spelling:
    """The ``weights`` of the subwords with these ``codes``, for one block of words. ``scale`` is their IDF.

    A word is the unit vector of its subwords. Its value in a row is its log count times the length that this vector
    had, so a word of rare subwords counts for more. No row is ever written out as subwords.
    """

    block: str
    codes: NDArray[np.uint64]
    scale: Floats
    weights: Floats  # (subwords, K)

    @classmethod
    def unfitted(cls, key: str, block: Block) -> Spelling:
        """With the subwords of this block's rows, and no weights."""
        used = np.flatnonzero(block.row_counts)
        codes, owners = subword_codes(block.names[used])
        columns, distinct = pd.factorize(codes)
        held = presence(count(columns, np.searchsorted(owners, np.arange(len(used) + 1)), len(distinct)))
        n_rows = block.values.shape[0]
        rows_with = np.minimum(block.row_counts[used] @ held, n_rows)
        return cls(key, distinct, 1 + np.log((1 + n_rows) / (1 + rows_with)), np.zeros((len(distinct), 0)))

    @cached_property
    def _columns(self) -> pd.Index:
        return pd.Index(self.codes)

    def __getstate__(self) -> dict[str, object]:
        """Without the cache, so that a model's hash does not change with use."""
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    def factors(self, block: Block) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The rows' values of each word, and the words' values of each subword."""
        codes, owners = subword_codes(block.names)
        columns = self._columns.get_indexer(codes)
        found = np.flatnonzero(columns >= 0)
        words = count(columns[found], np.searchsorted(owners[found], np.arange(len(block.names) + 1)), len(self.codes))
        words.data = self.scale[words.indices]
        lengths = unit_length(words)
        return Weighting(self.block, block.names, lengths, "log", "unit").transform(block), words

    def of_text(self, words: pd.Index, counts: Floats) -> tuple[Floats, float]:
        """As `read` for one text of these words and log counts: its logits before norming, and its squared length."""
        codes, owners = subword_codes(words)
        columns = self._columns.get_indexer(codes)
        owners, columns = np.divmod(np.unique((owners * len(self.codes) + columns)[columns >= 0]), len(self.codes))
        values = counts[owners] * self.scale[columns]
        return values @ self.weights[columns], float(values @ values)

    def read(self, block: Block) -> Spelled:
        """What the spelling of its words says about each row."""
        values, words = self.factors(block)
        return Spelled(block.names, block.prefix, values, times(words, self.weights))


@dataclass(frozen=True)
class Terms:
    """A `Linear`'s logits for some rows, and the features that they came from."""

    logits: Floats
    features: sparse.csr_array
    spelled: tuple[Spelled, ...]

    def take(self, rows: Integers) -> Terms:
        """Those of these rows."""
        return Terms(self.logits[rows], self.features[rows], tuple(each.take(rows) for each in self.spelled))


@dataclass(frozen=True)
class Linear:
    """logits = features(rows) @ weights + intercept, with a column for each class even when there are two.

    Each of ``spellings`` adds what the spelling of a block's words says. A row that holds no feature at all gets
    the logits ``prior``, if there are any.
    """

    features: FeatureMap
    weights: Floats  # (features, K)
    intercept: Floats  # (K,)
    spellings: tuple[Spelling, ...] = ()
    prior: Floats | None = None  # (K,)

    def terms(self, rows: FeatureRows) -> Terms:
        """The logits of these rows, with their parts."""
        steps: list[Callable[[], Any]] = [partial(self.features.transform, rows)]
        steps += [partial(spelling.read, rows.blocks[spelling.block]) for spelling in self.spellings]
        features, *spelled = at_once(steps, rows.n_rows)
        product = as_dense(features) @ self.weights if is_full(features) else times(features, self.weights)
        logits = sum((times(each.values, each.weights) for each in spelled), product + self.intercept)
        if self.prior is not None:
            logits[rows.empty] = self.prior
        return Terms(logits, features, tuple(spelled))

    def logits(self, rows: FeatureRows) -> Floats:
        """Of shape (n, K)."""
        return self.terms(rows).logits


def as_scores(logits: Floats) -> Floats:
    """Logits, or weights on them, in a Network's shape: half the log-odds when there are two classes."""
    return (logits[..., 1] - logits[..., 0]) / 2 if logits.shape[-1] == 2 else logits


def penalty(C: float) -> dict[str, Any]:
    """LogisticRegression's argument for the inverse penalty C. scikit-learn 1.10 replaces C by alpha = 1 / C."""
    from sklearn.linear_model import LogisticRegression

    return {"alpha": 1 / C} if "alpha" in LogisticRegression().get_params() else {"C": C}
