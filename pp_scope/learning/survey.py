"""What can be said of a scope's words without any label: its passages, its near-copies and its novelty."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import BAGS, Block, FeatureRows, Tokens, places_in, presence, side_by_side
from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.flat import Flat
from pp_scope.learning.plan import Evidence
from pp_scope.network import Floats

#: A passage is in this share and this number of the rows. It is sought among the third number of words.
_PASSAGE_SHARE, _PASSAGE_ROWS, _MOST_CANDIDATES = 0.15, 15, 300
#: It has more than `_FEW` words that are this many times rarer in training, and that share this much of their rows.
_RARER, _TOGETHER = 10.0, 0.9
#: A near-copy has this cosine with a message, and a passage's words are those that this share of its rows have.
_ALIKE = 0.8
#: All the copies of a message weigh as this many rows. A message, or a row beside its passage, has as many words.
_FEW = 3
#: Copies are sought for this many messages, and training is thinned for a scope of this many rows.
_MANY = 50
_HASHES = 6
_MULTIPLIERS = pd.util.hash_array(np.arange(1, _HASHES + 1)) | np.uint64(1)
_NO_HASH = ~np.uint64()


class Survey(NamedTuple):
    """Each row's weight; the scope's novelty; its longest passage's text and rows; all its passages' words.

    ``in_training`` has, for each block of words or categories, the training rows that held each of its features.
    """

    weights: Floats
    novelty: float | None
    passage: tuple[str, int] | None
    left_out: dict[str, Mask]
    in_training: dict[str, Floats]


def survey(evidence: Evidence) -> Survey:
    """Against the training of the flat model, if it had any. Rows that were set aside get no weight."""
    rows, flat = evidence.rows, evidence.flat
    counts = {
        key: flat.counts_of(key, block.names)
        for key, block in rows.blocks.items()
        if key in flat.vocabulary and block.kind in (*BAGS, "categories")
    }
    left_out: dict[str, Any] = defaultdict(np.bool_)
    longest = None
    for key, words, passage in _passages(rows, counts, flat.rows):
        left_out[key] |= words
        longest = longest or passage
    weights = _copy_weights(rows, left_out)
    novelty = _novelty(rows, weights, flat, counts) if flat.linear else None
    return Survey(np.where(evidence.aside, 0, weights), novelty, longest, left_out, counts)


def _novelty(rows: FeatureRows, weights: Floats, flat: Flat, counts: dict[str, Floats]) -> float:
    """From 0, for rows drawn like training's, to 1, for rows that share no word with them.

    It is the intraclass correlation of "in the scope" among the occurrences of a word: how much more often than by
    chance two of them fall on the same side. Unlike the share of unseen words, it does not grow as training shrinks.
    A side that is much the smaller would dilute it, so a large training set is first thinned to the scope's size.
    """
    sides = [np.zeros((2, 0))]
    for key in counts:
        if (block := rows.blocks[key]).kind in BAGS:
            here, (names, there) = weights @ presence(block.values), flat.vocabulary[key]
            if rows.n_rows >= _MANY and 2 * (kept := here.sum() / max(there.sum(), 1)) < 1:
                there = np.random.default_rng(0).binomial(there.astype(int), kept).astype(float)
            places = places_in(names, block.names)
            trained = np.bincount(places + 1, here, len(there) + 1)[1:]
            sides += [np.array([trained, trained + there]), np.tile(here[places < 0], (2, 1))]
    # Of the words that occur twice or more: how often in the scope, and how often in all.
    inside, total = (both := np.hstack(sides))[:, both[1] >= 2]
    if not 0 < inside.sum() < total.sum():
        return 0.0
    share = inside.sum() / total.sum()
    excess = ((inside - share * total) ** 2 / (share * (1 - share)) - total) / (total - 1)
    return float(np.clip(excess.sum() / total.sum(), 0, 1))


def _passages(
    rows: FeatureRows, in_training: dict[str, Floats], training_rows: float
) -> Iterator[tuple[str, Mask, tuple[str, int]]]:
    """What many rows repeat and training never had, such as a footer or a tracking link. The longest first.

    Each comes as the key of its block, its words there, and its beginning with the number of its rows.
    """
    least = max(_PASSAGE_ROWS, _PASSAGE_SHARE * rows.n_rows)
    for key, tokens in rows.tokens.items():
        here = rows.blocks[key].row_counts
        new = (here >= least) & (here * training_rows >= _RARER * in_training.get(key, np.inf) * rows.n_rows)
        if new.sum() <= _FEW:
            continue
        held = presence(rows.blocks[key].values)
        candidates = np.flatnonzero(new)[np.argsort(-here[new], kind="stable")[:_MOST_CANDIDATES]]
        columns, sizes = held[:, candidates], here[candidates]
        together = (columns.T @ columns).toarray() >= _TOGETHER * np.maximum.outer(sizes, sizes)
        while (core := together[together.sum(axis=1).argmax()].copy()).sum() > _FEW:
            together[core], together[:, core] = False, False
            members = columns @ core >= _TOGETHER * core.sum()
            words = members @ held >= _ALIKE * members.sum()
            if members.sum() >= least and np.median((held @ ~words)[members]) >= _FEW:
                yield key, words, (_beginning(tokens, members.argmax(), words), int(members.sum()))


def _beginning(tokens: Tokens, row: int, words: Mask) -> str:
    """That of the row's longest unbroken run of the passage's ``words``."""
    ids = tokens.ids[tokens.starts[row] : tokens.starts[row + 1]]
    breaks = np.flatnonzero(np.r_[True, ~words[ids], True])
    longest = np.diff(breaks).argmax()
    return " ".join(tokens.words[ids[breaks[longest] : breaks[longest + 1] - 1][:_PASSAGE_ROWS]])


def _copy_weights(rows: FeatureRows, left_out: Mapping[str, Mask]) -> Floats:
    """One for most rows, and `_FEW` / m for each of m near-copies.

    Rows with equal MinHash signatures propose a message, the features that most of them hold. Every row is
    then compared with those few messages, so no pair of rows is ever formed. The words ``left_out``, by block, do not
    count.
    """
    weights = np.ones(rows.n_rows)
    blocks = {key: block for key, block in rows.blocks.items() if block.kind in (*BAGS, "categories")}
    if not any(block.kind in BAGS for block in blocks.values()):
        return weights
    shared = {key: (block.row_counts >= 2) & ~left_out[key] for key, block in blocks.items()}
    lowest = np.minimum.reduce([_lowest_hashes(block, shared[key]) for key, block in blocks.items()])
    filled = np.flatnonzero(lowest[0] < _NO_HASH)
    _, buckets, sizes = np.unique(np.bitwise_xor.reduce(lowest)[filled], return_inverse=True, return_counts=True)
    if sizes.max(initial=0) <= _FEW:
        return weights
    held = side_by_side([presence(block.values)[:, shared[key]] for key, block in blocks.items()])
    messages = _messages(held, filled, buckets, sizes)
    if messages.shape[0]:
        lengths = np.diff(held.indptr)  # A copy has at least the squared cosine's share of its features in a message.
        near = np.flatnonzero(held @ (messages.sum(axis=0) > 0) >= _ALIKE**2 * lengths - 1e-4)
        sizes = np.outer(lengths[near], np.diff(messages.indptr))
        matches = (held[near] @ messages.T).toarray() / np.sqrt(np.maximum(sizes, 1)) >= _ALIKE
        # The first match is the most common message, so its variants form no groups of their own.
        groups = matches.argmax(axis=1)[is_copy := matches.any(axis=1)]
        weights[near[is_copy]] = np.minimum(1, _FEW / np.bincount(groups)[groups])
    return weights


def _lowest_hashes(block: Block, shared: Mask) -> NDArray[np.uint64]:
    """Each row's least code of a shared feature, under each hash. Names are hashed: positions follow the order."""
    values = block.values
    codes = np.full((_HASHES, len(shared)), _NO_HASH)
    named = pd.util.hash_array(block.names.to_numpy()[shared], categorize=False)
    codes[:, shared] = np.multiply.outer(_MULTIPLIERS, named)
    lowest = np.full((_HASHES, values.shape[0]), _NO_HASH)
    filled = np.flatnonzero(np.diff(values.indptr))
    columns = values.indices.astype(np.intp)
    for own, code in zip(lowest, codes, strict=True):
        own[filled] = np.minimum.reduceat(code.take(columns), values.indptr[filled])
    return lowest


def _messages(held: sparse.csr_array, filled: Integers, buckets: Integers, sizes: Integers) -> sparse.csr_array:
    """The features that most rows of a bucket hold, for the largest buckets."""
    largest = np.argsort(-sizes, kind="stable")[:_MANY]
    largest = largest[sizes[largest] > _FEW]
    shares = sparse.csr_array((1 / sizes[buckets], (buckets, filled)), shape=(len(sizes), held.shape[0]))
    messages = sparse.csr_array(2 * shares[largest] @ held > 1 + 1e-4, dtype=held.dtype)
    return messages[np.diff(messages.indptr) >= _FEW]
