"""A batch of rows as blocks of named features. Every feature is kept, whether or not a model has seen it.

Beside its words, a text has pairs of adjacent words and punctuation marks. Pairs are handled as integers: only those
that training kept ever get a name.
"""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.tokens import Tokens

#: words, pairs, marks and counts are counted; categories are 0 or 1; amounts (such as TF-IDF) come weighted already;
#: numbers are standardised; an embedding is a unit vector.
Kind = Literal["words", "pairs", "marks", "counts", "categories", "amounts", "numbers", "embedding"]
#: The kinds whose rows are bags of many sparse features.
BAGS = ("words", "counts", "amounts")
_LONG_ROWS = 40


@dataclass(frozen=True)
class Block:
    """Features of one kind. ``prefix`` goes before each name wherever the user reads it.

    Numbers are stored as `full_rows`, and ``missing`` marks their cells that were empty, if any were.
    """

    kind: Kind
    values: sparse.csr_array
    names: pd.Index
    prefix: str = ""
    missing: Mask | None = None

    @cached_property
    def row_counts(self) -> Integers:
        """The number of rows that hold each feature."""
        if is_full(self.values):
            return np.full(len(self.names), self.values.shape[0])
        return np.bincount(self.values.indices, minlength=len(self.names))

    def take(self, rows: Integers) -> Block:
        """These rows. Categories keep only the names that occur, in the order in which they do."""
        if self.kind == "numbers":
            missing = None if self.missing is None else self.missing[rows]
            return replace(self, values=full_rows(as_dense(self.values)[rows]), missing=missing)
        values = self.values[rows]
        if self.kind != "categories":
            return replace(self, values=values)
        ids, used = pd.factorize(values.indices)
        return replace(self, values=count(ids, values.indptr, len(used)), names=self.names[used])


@dataclass(frozen=True)
class FeatureRows:
    """``texts`` and ``tokens`` are keyed like the block of that column's words.

    ``notices`` say what was wrong with the columns that the rows were read from.
    """

    n_rows: int
    blocks: dict[str, Block]
    texts: dict[str, Sequence[str]] = field(default_factory=dict)
    tokens: dict[str, Tokens] = field(default_factory=dict)
    notices: tuple[str, ...] = ()

    @property
    def empty(self) -> Mask:
        """The rows that hold no feature at all. A measurement at its mean is a feature, though its value is zero."""
        held = [
            np.diff(block.values.indptr) > 0 if block.missing is None else ~block.missing.all(axis=1)
            for block in self.blocks.values()
        ]
        return ~np.any([np.zeros(self.n_rows, bool), *held], axis=0)

    def with_blocks(self, blocks: dict[str, Block]) -> FeatureRows:
        """With these blocks added, or in place of those of the same keys."""
        return replace(self, blocks=self.blocks | blocks)

    def with_gaps(self, gaps: dict[str, Mask]) -> FeatureRows:
        """With these cells of the blocks of numbers emptied."""
        blocks = {}
        for key, cells in gaps.items():
            block = self.blocks[key]
            missing = cells if block.missing is None else cells | block.missing
            blocks[key] = replace(block, values=full_rows(np.where(cells, 0, as_dense(block.values))), missing=missing)
        return self.with_blocks(blocks)

    def moved(self, moves: dict[str, Any]) -> FeatureRows:
        """With a vector, or one for each row, added to the filled cells of these blocks of numbers or embeddings."""
        blocks = {}
        for key, move in moves.items():
            block = self.blocks[key]
            filled = np.diff(block.values.indptr)[:, None] > 0 if block.missing is None else ~block.missing
            stored = full_rows if block.kind == "numbers" else sparse.csr_array
            blocks[key] = replace(block, values=stored(as_dense(block.values) + filled * move))
        return self.with_blocks(blocks)

    def take(self, rows: Integers) -> FeatureRows:
        """These rows, as if they had been read alone."""
        tokens = {key: whole.take(rows) for key, whole in self.tokens.items()}
        blocks = {
            key: word_block(tokens[key], block.prefix) if key in tokens else block.take(rows)
            for key, block in self.blocks.items()
        }
        texts: dict[str, Sequence[str]] = {key: [column[row] for row in rows] for key, column in self.texts.items()}
        return replace(self, n_rows=len(rows), blocks=blocks, texts=texts, tokens=tokens)


def full_rows(values: NDArray[np.floating]) -> sparse.csr_array:
    """A dense matrix in the sparse form that all blocks have, zeros included. It shares the values' memory."""
    (n_rows, width), index = values.shape, np.int32 if values.size < 2**31 else np.int64
    columns, starts = np.tile(np.arange(width, dtype=index), n_rows), np.arange(n_rows + 1, dtype=index) * width
    matrix = sparse.csr_array((values.ravel(), columns, starts), shape=values.shape)
    matrix.has_canonical_format = True
    return matrix


def is_full(matrix: sparse.csr_array) -> bool:
    """Whether every cell is stored, in order."""
    return matrix.nnz == matrix.shape[0] * matrix.shape[1] > 0 and matrix.has_canonical_format


def as_dense(matrix: sparse.csr_array) -> NDArray[np.floating]:
    """To be read only: that of `full_rows` is no copy."""
    return matrix.data.reshape(matrix.shape) if is_full(matrix) else matrix.toarray()


def as_matrix(values: NDArray[np.floating]) -> sparse.csr_array:
    """`full_rows`, unless the values are mostly zeros."""
    sample = values[:: 1 + len(values) // 1000]
    return full_rows(values) if 4 * np.count_nonzero(sample) >= sample.size else sparse.csr_array(values)


def count(ids: Integers, starts: Integers, width: int) -> sparse.csr_array:
    """Row j counts ``ids[starts[j]:starts[j + 1]]``."""
    index = np.int32 if len(ids) < 2**31 else np.int64
    parts = np.ones(len(ids), np.float32), np.array(ids, index), np.array(starts, index)
    matrix = sparse.csr_array(parts, shape=(len(starts) - 1, width))
    if len(ids) > max(_LONG_ROWS * matrix.shape[0], width):
        matrix = matrix.tocsc()  # There and back is a counting sort, which beats sorting each long row.
        matrix.sum_duplicates()
        return matrix.tocsr()
    matrix.sum_duplicates()
    return matrix


def presence(values: sparse.csr_array) -> sparse.csr_array:
    """One wherever ``values`` has an entry."""
    return sparse.csr_array((np.ones(values.nnz, np.float32), values.indices, values.indptr), values.shape)


def word_block(tokens: Tokens, prefix: str = "") -> Block:
    """Count each text's words."""
    return Block("words", count(tokens.ids, tokens.starts, len(tokens.words)), tokens.words, prefix)


def listed_block(kind: Kind, features: Iterable[Sequence[str]], prefix: str = "") -> Block:
    """Count the features that are listed for each row."""
    lists = list(features)
    ids, names = pd.factorize(np.array([name for row in lists for name in row], dtype=object))
    starts = np.cumsum([0, *map(len, lists)])
    return Block(kind, count(ids, starts, len(names)), pd.Index(names, dtype=object), prefix)


class PairCounter:
    """Counts the given pairs, each named by its two words with a space between."""

    def __init__(self, names: pd.Index) -> None:
        ids, words = pd.factorize(np.array(" ".join(names).split(), dtype=object))
        self.names, self._words = names, pd.Index(words, dtype=object)
        self._codes = pd.Index(ids[::2].astype(np.int64) * len(words) + ids[1::2])

    def block(self, tokens: Tokens, prefix: str = "") -> Block:
        """How often each text holds each of the pairs."""
        ids = self._words.get_indexer(tokens.words)[tokens.ids]
        places, codes = _adjacent(ids, tokens.starts, len(self._words))
        columns = self._codes.get_indexer(codes)
        found = np.flatnonzero(columns >= 0)
        values = count(columns[found], np.searchsorted(places[found], tokens.starts), len(self.names))
        return Block("pairs", values, self.names, prefix)


def repeated_pairs(tokens: Tokens) -> pd.Index:
    """The pairs that two texts or more hold."""
    width = len(tokens.words)
    places, codes = _adjacent(tokens.ids, tokens.starts, width)
    columns, distinct = pd.factorize(codes)
    values = count(columns, np.searchsorted(places, tokens.starts), len(distinct))
    first, second = np.divmod(distinct[np.bincount(values.indices, minlength=len(distinct)) >= 2], width)
    words = tokens.words.to_numpy()
    return pd.Index(words[first] + " " + words[second], dtype=object)


def _adjacent(ids: Integers, starts: Integers, width: int) -> tuple[Integers, Integers]:
    """Where each pair begins, and its code. No pair spans two texts, or holds a word whose id is −1."""
    follows = ids >= 0
    follows[starts[starts < len(ids)]] = False
    places = np.flatnonzero((ids[:-1] >= 0) & follows[1:])
    return places, ids[places].astype(np.int64) * width + ids[places + 1]


_PLAIN = (string.ascii_letters + string.digits + string.whitespace).encode()
#: Unicode's categories of punctuation, and of mathematical and currency symbols.
_MARKS = ("P", "Sm", "Sc")


def marks_in(texts: Sequence[str]) -> pd.Index:
    """The marks that these texts hold."""
    characters = sorted(set("".join(map(without_plain, texts))))
    return pd.Index([each for each in characters if unicodedata.category(each).startswith(_MARKS)], dtype=object)


def mark_block(texts: Sequence[str], names: pd.Index, prefix: str = "") -> Block:
    """Count the marks ``names`` in each text."""
    rests = [without_plain(text) for text in texts]
    points, known = (np.frombuffer("".join(each).encode("utf-32-le"), np.uint32) for each in (rests, names.tolist()))
    places = np.full(max(points.max(initial=0), known.max(initial=0)) + 1, -1, np.int32)
    places[known] = np.arange(len(known))
    columns = places[points]
    found, starts = np.flatnonzero(columns >= 0), np.cumsum([0, *map(len, rests)])
    return Block("marks", count(columns[found], np.searchsorted(found, starts), len(names)), names, prefix)


def without_plain(text: str) -> str:
    """Deleting bytes is many times faster than a pattern, and leaves little to look at."""
    rest = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return rest.encode(errors="ignore").translate(None, _PLAIN).decode()
