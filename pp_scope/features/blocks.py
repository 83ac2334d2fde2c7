"""A batch of rows as blocks of named features. Every feature is kept, whether or not a model has seen it.

Beside its words, a text has pairs of adjacent words and punctuation marks. Pairs are handled as integers: only those
that training kept ever get a name.
"""

from __future__ import annotations

import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.kinds import Integers, Mask

#: words, pairs, marks and counts are counted; categories are 0 or 1; amounts (such as TF-IDF) come weighted already;
#: numbers are standardised; an embedding is a unit vector.
Kind = Literal["words", "pairs", "marks", "counts", "categories", "amounts", "numbers", "embedding"]
#: The kinds whose rows are bags of many sparse features.
BAGS = ("words", "counts", "amounts")
#: From this many entries on, a row is quicker to sort by counting.
_LONG_ROWS = 40
#: On fewer rows, starting a thread costs more than it saves.
_WORTHWHILE_ROWS = 2000
_LOOKING_UP = Lock()


class Tokens(NamedTuple):
    """Text j is ``words[ids[starts[j]:starts[j + 1]]]``."""

    ids: Integers
    starts: Integers
    words: pd.Index

    def take(self, rows: Integers) -> Tokens:
        """These texts, with only their own words, in the order in which they occur."""
        lengths = np.diff(self.starts)[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        ids, used = pd.factorize(self.ids[np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])])
        return Tokens(ids, starts, self.words[used])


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


def places_in(known: pd.Index, names: Any) -> Integers:
    """The position of each name, or −1. Every look-up in an index that threads may share must go through here.

    pandas fills an index's hash table at its first use, and another thread can meanwhile find it half full.
    """
    with _LOOKING_UP:
        return known.get_indexer(names)


def at_once(steps: Sequence[Callable[[], Any]], n_rows: int) -> list[Any]:
    """Each step's result, in order, from a thread of its own. NumPy, SciPy and Arrow release the GIL in long loops."""
    if n_rows < _WORTHWHILE_ROWS or len(steps) < 2:
        return [step() for step in steps]
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(lambda step: step(), steps))


def compressed(data: NDArray[np.floating], columns: Integers, starts: Integers, width: int) -> sparse.csr_array:
    """Row j has ``data[starts[j]:starts[j + 1]]`` in those ``columns``. The matrix shares the memory of ``data``."""
    index = np.result_type(np.int32, np.min_scalar_type(-1 - len(data)))
    return sparse.csr_array((data, columns.astype(index), starts.astype(index)), shape=(len(starts) - 1, width))


def full_rows(values: NDArray[np.floating]) -> sparse.csr_array:
    """A dense matrix in the sparse form that all blocks have, zeros included. It shares the values' memory."""
    n_rows, width = values.shape
    columns = np.tile(np.arange(width, dtype=np.min_scalar_type(width)), n_rows)
    matrix = compressed(values.ravel(), columns, np.arange(n_rows + 1) * width, width)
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
    return full_rows(values) if 4 * np.count_nonzero(values) >= values.size else sparse.csr_array(values)


def count(ids: Integers, starts: Integers, width: int) -> sparse.csr_array:
    """Row j counts ``ids[starts[j]:starts[j + 1]]``, but for any that are −1."""
    found = np.flatnonzero(ids >= 0)
    matrix = compressed(np.ones(len(found), np.float32), ids[found], np.searchsorted(found, starts), width)
    if len(found) > max(_LONG_ROWS * len(starts), width):
        matrix = matrix.tocsc()
    matrix.sum_duplicates()
    return matrix.tocsr()


def presence(values: sparse.csr_array) -> sparse.csr_array:
    """One wherever ``values`` has an entry."""
    held = copy(values)
    held.data = np.ones(values.nnz, np.float32)
    return held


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
        codes = _pair_codes(places_in(self._words, tokens.words)[tokens.ids], tokens.starts, len(self._words))
        return Block("pairs", count(places_in(self._codes, codes), tokens.starts, len(self.names)), self.names, prefix)


def repeated_pairs(tokens: Tokens) -> pd.Index:
    """The pairs that two texts or more hold."""
    words = tokens.words.to_numpy()
    columns, codes = pd.factorize(_pair_codes(tokens.ids, tokens.starts, len(words)))
    rows = np.bincount(count(columns, tokens.starts, len(codes)).indices)
    first, second = np.divmod(codes[(rows >= 2) & (codes >= 0)], len(words))
    return pd.Index(words[first] + " " + words[second], dtype=object)


def _pair_codes(ids: Integers, starts: Integers, width: int) -> Integers:
    """That of the pair that each word ends. It is −1 at the start of a text, and where either word's id is."""
    before = np.append(-1, ids)
    before[starts] = -1
    return np.where(np.minimum(before[:-1], ids) < 0, -1, before[:-1] * width + ids)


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
    starts = np.cumsum([0, *map(len, rests)])
    return Block("marks", count(pd.Index(known).get_indexer(points), starts, len(names)), names, prefix)


def without_plain(text: str) -> str:
    """Deleting bytes is many times faster than a pattern, and leaves little to look at."""
    rest = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return rest.encode(errors="ignore").translate(None, _PLAIN).decode()
