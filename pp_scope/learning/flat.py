"""The flat model, as it is served: a linear score over named features, and for a table what bends it.

A word also gets a weight from its spelling, so that one that training never saw has one too. This is the paper's idea
of meta-features. In that role are *subwords*: the runs of three to five characters in a word, between two spaces.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import (
    BAGS,
    Block,
    Cached,
    FeatureMap,
    FeatureRows,
    Weighting,
    as_dense,
    at_once,
    count,
    is_full,
    places_in,
    presence,
    unit_length,
)
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.wording import PairCounter, mark_block
from pp_scope.learning.bends import Bends
from pp_scope.learning.informing import Informing
from pp_scope.network import Floats

#: A number is wild if it lies outside training's range by this many times that range. It then counts as an empty cell.
_WILD_SPANS = 3.0
#: The flat logit of a class that only a scope's known labels name. It gives no probability that shows.
ABSENT = -50.0

SHORTEST, LONGEST = 3, 5
#: A longer word is a code or an address, and its end adds nothing.
_LONGEST_WORD = 30
#: A subword is known by its characters' code points, as digits in this base, modulo 2⁶⁴. Saved models rely on it.
_BASE = np.uint64(0x9E3779B97F4A7C15)


def subword_codes(words: pd.Index) -> tuple[NDArray[np.uint64], Integers]:
    """The code of every subword, word by word, and the position of its word."""
    spaced = [f" {word[:_LONGEST_WORD]} " for word in words.tolist()]
    sizes = np.fromiter(map(len, spaced), int)
    owners = np.repeat(np.arange(len(sizes)), sizes)
    room = sizes.cumsum()[owners] - np.arange(len(owners))
    places, lengths = np.nonzero(room[:, None] >= np.arange(SHORTEST, LONGEST + 1))
    points = np.frombuffer(("".join(spaced) + " " * LONGEST).encode("utf-32-le"), np.uint32).astype(np.uint64)
    codes = [points[:-LONGEST]]  # of the runs of each length that start at each place
    for last in range(1, LONGEST):
        codes.append(codes[-1] * _BASE + points[last : last - LONGEST])
    return np.column_stack(codes[SHORTEST - 1 :])[places, lengths], owners[places]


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
class Spelling(Cached):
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

    def factors(self, block: Block) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The rows' values of each word, and the words' values of each subword."""
        codes, owners = subword_codes(block.names)
        starts = np.searchsorted(owners, np.arange(len(block.names) + 1))
        words = count(places_in(self._columns, codes), starts, len(self.codes))
        words.data = self.scale[words.indices]
        lengths = unit_length(words)
        return Weighting(self.block, block.names, lengths, "log", "unit").transform(block), words

    def of_text(self, words: pd.Index, counts: Floats) -> tuple[Floats, float]:
        """As `read` for one text of these words and log counts: its logits before norming, and its squared length."""
        codes, owners = subword_codes(words)
        columns = places_in(self._columns, codes)
        owners, columns = np.divmod(np.unique((owners * len(self.codes) + columns)[columns >= 0]), len(self.codes))
        values = counts[owners] * self.scale[columns]
        return values @ self.weights[columns], float(values @ values)

    def read(self, block: Block) -> Spelled:
        """What the spelling of its words says about each row."""
        values, words = self.factors(block)
        return Spelled(block.names, block.prefix, values, times(words, self.weights))


@dataclass(frozen=True)
class Terms:
    """A model's logits for some rows, and the features that they came from."""

    logits: Floats
    features: sparse.csr_array
    spelled: tuple[Spelled, ...]

    def take(self, rows: Integers) -> Terms:
        """Those of these rows."""
        return Terms(self.logits[rows], self.features[rows], tuple(each.take(rows) for each in self.spelled))


@dataclass(frozen=True)
class Linear:
    """logits = features(rows) @ weights + intercept, with a column for each class even when there are two.

    Each of ``spellings`` adds what the spelling of a block's words says. In the flat model, a row that holds
    no feature at all gets the logits ``prior``, if there are any.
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
        return Terms(logits, features, tuple(spelled))

    def logits(self, rows: FeatureRows) -> Floats:
        """Of shape (n, K)."""
        return self.terms(rows).logits


@dataclass(frozen=True)
class Flat(Cached):
    """The model that a scope starts from, and what training was like. With no ``linear``, there was no training.

    Attributes
    ----------
    row_counts
        The number of training rows that held each of the linear model's features.
    pairs, marks
        Those that training had in each column of text, by the key of its block of words.
    informing
        For tags: from each tag's own logit to its log-odds in the light of the others.
    ranges, repeats
        The least and the greatest value of each column in each block of numbers; and the largest share of the rows
        that had the same numbers.
    mix, usual_mix
        Each class's share of training, and the mean flat probabilities that an unremarkable scope has.
    class_offset
        What the user's class weights add to the logits.
    embedding_share
        The part of the logits' spread that comes from embeddings.
    names
        The words of each class's name and description, if the model was made from those and no rows.
    fingerprints
        A short hash of each training row, by which a test on those same rows is found out.
    overconfidence
        By how much the user's estimator was wrong on held-out rows more often than it expected to be.
    """

    linear: Linear | None = None
    row_counts: Integers = field(default_factory=lambda: np.zeros(0, int))
    pairs: dict[str, pd.Index] = field(default_factory=dict)
    marks: dict[str, pd.Index] = field(default_factory=dict)
    bends: Bends | None = None
    informing: Informing | None = None
    ranges: dict[str, Floats] = field(default_factory=dict)
    repeats: float = 1.0
    rows: int = 0
    mix: Floats | None = None
    usual_mix: Floats | None = None
    class_offset: Floats | float = 0.0
    embedding_share: float = 0.5
    names: tuple[str, ...] = ()
    fingerprints: NDArray[np.uint32] | None = None
    overconfidence: float = 0.0

    def expand(self, rows: FeatureRows) -> FeatureRows:
        """With the blocks of word pairs and of punctuation marks."""
        steps = {}
        for key, texts in rows.texts.items():
            prefix, column = rows.blocks[key].prefix, key.removeprefix("words:")
            if key in self.pairs:
                steps[f"pairs:{column}"] = partial(self._counters[key].block, rows.tokens[key], prefix)
            if key in self.marks:
                steps[f"marks:{column}"] = partial(mark_block, texts, self.marks[key], prefix)
        return rows.with_blocks(dict(zip(steps, at_once(list(steps.values()), rows.n_rows), strict=True)))

    def terms(self, rows: FeatureRows) -> Terms:
        """The logits of these rows, each alone, with their parts."""
        assert self.linear is not None
        terms = self.linear.terms(rows := rows.with_gaps(self.wild(rows)))
        logits = terms.logits
        if self.bends:
            bent = self.bends.logits(self.bends.values(terms.features))
            logits[:, : bent.shape[1]] += bent
        if self.informing:
            logits[:] = self.informing.logits(logits, lengths_of(rows))
        if self.linear.prior is not None:
            logits[rows.empty] = self.linear.prior
        return terms

    def wild(self, rows: FeatureRows) -> dict[str, Mask]:
        """The cells that lie far outside training's range, for each block of numbers that has any."""
        found = {key: wild_cells(as_dense(rows.blocks[key].values), *span) for key, span in self.ranges.items()}
        return {key: cells for key, cells in found.items() if cells.any()}

    def with_classes(self, count: int) -> Flat:
        """With further classes, which it never predicts."""

        def wider(values: Any, value: float = 0.0) -> Any:
            return np.insert(values, [values.shape[-1]] * count, value, axis=-1) if np.ndim(values) else values

        if linear := self.linear:
            spellings = tuple(replace(each, weights=wider(each.weights)) for each in linear.spellings)
            intercept, prior = wider(linear.intercept, ABSENT), wider(linear.prior, ABSENT)
            linear = Linear(linear.features, wider(linear.weights), intercept, spellings, prior)
        mixes = {name: wider(getattr(self, name)) for name in ("mix", "usual_mix", "class_offset")}
        return replace(self, linear=linear, **mixes)

    def counts_of(self, key: str, names: pd.Index) -> Floats:
        """The training rows that held each of these features of a block: zero for one that training never saw."""
        known, counts = self.vocabulary[key]
        return np.append(counts, 0.0)[places_in(known, names)]

    @cached_property
    def vocabulary(self) -> dict[str, tuple[pd.Index, Floats]]:
        """The features of each block, and their `row_counts`."""
        spans = self.linear.features.spans() if self.linear else ()
        return {part.block: (part.names, self.row_counts[own].astype(float)) for part, own in spans}

    @cached_property
    def _counters(self) -> dict[str, PairCounter]:
        return {key: PairCounter(names) for key, names in self.pairs.items()}


def wild_cells(values: Any, low: Floats, high: Floats) -> Any:
    """Those that lie far outside this range of each column."""
    margin = _WILD_SPANS * (high - low) + 1e-9
    return (values < low - margin) | (values > high + margin)


def lengths_of(rows: FeatureRows) -> Floats:
    """The log of the number of each row's words, (n, 1). The features hide it, and a longer text has more tags."""
    counts = [np.diff(block.values.indptr) for block in rows.blocks.values() if block.kind in BAGS]
    return np.log1p(sum(counts, np.zeros(rows.n_rows)))[:, None]


def fingerprints(features: sparse.csr_array) -> NDArray[np.uint32]:
    """A hash of each row's features. Single precision lets a number from a CSV file match that from Parquet."""
    sums = features @ np.random.default_rng(0).standard_normal((features.shape[1], 2))
    return pd.util.hash_array(np.ascontiguousarray(sums, np.float32).view(np.uint64).ravel()).astype(np.uint32)


def as_scores(logits: Floats) -> Floats:
    """Logits, or weights on them, in a Network's shape: half the log-odds when there are two classes."""
    return (logits[..., 1] - logits[..., 0]) / 2 if logits.shape[-1] == 2 else logits
