"""A batch of rows as blocks of named features, and the weightings that make a matrix with fixed columns of them.

A block keeps every feature, whether or not a model has seen it. A `FeatureMap` chooses global or local ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain, product
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

#: words, pairs, marks and counts are counted; categories are 0 or 1; amounts (such as TF-IDF) come weighted already;
#: numbers are standardised; an embedding is a unit vector.
Kind = Literal["words", "pairs", "marks", "counts", "categories", "amounts", "numbers", "embedding"]
#: The kinds whose rows are bags of many sparse features.
BAGS = ("words", "counts", "amounts")
#: From this many entries on, a row is quicker to sort by counting.
_LONG_ROWS = 40
#: On fewer rows, starting a thread costs more than it saves.
_WORTHWHILE_ROWS = 2000
#: Every feature has at least this `relevance`, so that none is lost.
_LEAST = 1e-3
#: A feature's class mix is shrunk toward that of all features by this many rows.
PRIOR_ROWS = 4.0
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


@dataclass(frozen=True)
class Weighting:
    """The chosen ``names`` of one block, each valued at ``gain · norm(scale · frequency(count))``.

    ``frequency`` is the count itself, 1 + log of it, or 1. ``norm`` gives the chosen features of a row unit
    length ("unit"), divides by the Euclidean length or by the sum of all the row's frequencies, chosen or
    not ("length", "sum"), or does nothing. With ``joins``, the block's features and those of the weightings
    before it, back to the last that does not join, get unit length together.
    """

    block: str
    names: pd.Index
    scale: Floats
    frequency: Literal["count", "log", "binary"] = "count"
    norm: Literal["unit", "length", "sum", "none"] = "none"
    gain: float = 1.0
    prefix: str = ""
    joins: bool = False

    def transform(self, block: Block) -> sparse.csr_array:
        """A column for each of ``names``."""
        values = block.values
        plain = block.kind == "numbers" and (self.frequency, self.norm, self.gain) == ("count", "none", 1)
        if plain and (self.scale == 1).all() and self.names.equals(block.names):
            return values  # Measurements can be too large to copy.
        columns = places_in(self.names, block.names).astype(values.indices.dtype)[values.indices]
        chosen, frequencies = np.flatnonzero(columns >= 0), self._frequencies(values.data)
        columns, starts = columns[chosen], np.searchsorted(chosen, values.indptr)
        matrix = compressed(frequencies[chosen] * self.scale[columns], columns, starts, len(self.names))
        if self.norm == "unit":
            unit_length(matrix)
        elif self.norm != "none":
            _divide(matrix, _lengths(frequencies, values.indptr, 1 if self.norm == "sum" else 2))
        matrix.data *= self.gain
        return matrix

    def _frequencies(self, values: NDArray[np.floating]) -> Floats:
        counts = values.astype(np.float64)
        if self.frequency == "log":
            # Continuous at ±1, so that values that are not counts pass as well.
            large = np.flatnonzero(np.abs(counts) > 1)
            counts[large] = np.sign(counts[large]) * (1 + np.log(np.abs(counts[large])))
        return np.sign(counts) if self.frequency == "binary" else counts


class Cached:
    """A dataclass that is pickled without its cached properties, so that a model's hash does not change with use."""

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]


@dataclass(frozen=True)
class FeatureMap(Cached):
    """Weightings side by side."""

    parts: tuple[Weighting, ...] = ()

    def __len__(self) -> int:
        return sum(len(part.names) for part in self.parts)

    @cached_property
    def names(self) -> list[str]:
        """Each column's name, as the user reads it."""
        return [f"{part.prefix}{name}" for part in self.parts for name in part.names]

    def transform(self, rows: FeatureRows) -> sparse.csr_array:
        """A column for each of ``names``."""
        groups: list[list[sparse.csr_array]] = []
        for part in self.parts:
            if not part.joins:
                groups.append([])
            groups[-1].append(part.transform(rows.blocks[part.block]))
        matrices = []
        for group in groups:
            matrices.append(side_by_side(group))
            if len(group) > 1:
                unit_length(matrices[-1])
        return side_by_side(matrices) if matrices else sparse.csr_array((rows.n_rows, 0))

    def look_up(self, other: FeatureMap, values: NDArray[Any]) -> NDArray[Any]:
        """For each of these columns, the entry of ``values`` at the same feature of ``other``, or zero."""
        found = np.zeros((len(self), *values.shape[1:]), values.dtype)
        for (part, own), (known, columns) in product(self.spans(), other.spans()):
            if known.block == part.block:
                places = places_in(known.names, part.names)
                found[own][places >= 0] = values[columns][places[places >= 0]]
        return found

    def spans(self) -> Iterator[tuple[Weighting, slice]]:
        """Each part, with its columns."""
        end = 0
        for part in self.parts:
            yield part, slice(end, end := end + len(part.names))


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
    ids, names = pd.factorize(np.array(list(chain(*lists)), dtype=object))
    starts = np.cumsum([0, *map(len, lists)])
    return Block(kind, count(ids, starts, len(names)), pd.Index(names, dtype=object), prefix)


def plain_features(blocks: dict[str, Block]) -> FeatureMap:
    """The blocks' columns as they are."""
    parts = (
        Weighting(key, block.names, np.ones(len(block.names)), prefix=block.prefix) for key, block in blocks.items()
    )
    return FeatureMap(tuple(parts))


def inverse_frequency(block: Block) -> Floats:
    """Each feature's smoothed IDF where the block is counted, and 1 where it comes weighted already."""
    if block.kind not in ("words", "pairs", "marks", "counts"):
        return np.ones(len(block.names))
    return 1 + np.log((1 + block.values.shape[0]) / (1 + block.row_counts))


def side_by_side(matrices: list[sparse.csr_array]) -> sparse.csr_array:
    """The matrices' columns in one matrix. A lone one is not copied."""
    return matrices[0] if len(matrices) == 1 else sparse.hstack(matrices, format="csr")


def unit_length(matrix: sparse.csr_array) -> Floats:
    """Give each row that is not zero unit length, in place, and return the lengths that they had."""
    _divide(matrix, lengths := _lengths(matrix.data, matrix.indptr, 2))
    return lengths


def _lengths(data: Floats, starts: Integers, power: int) -> Floats:
    sums, filled = np.zeros(len(starts) - 1), np.flatnonzero(np.diff(starts))
    sums[filled] = np.add.reduceat(np.abs(data) ** power, starts[filled])
    return sums ** (1 / power)


def _divide(matrix: sparse.csr_array, lengths: Floats) -> None:
    matrix.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(matrix.indptr))


def tf_idf(key: str, block: Block, chosen: Integers | Mask | slice) -> Weighting:
    """Sublinear TF-IDF in rows of unit length for a bag; other blocks pass as they are."""
    part = Weighting(key, block.names[chosen], inverse_frequency(block)[chosen], prefix=block.prefix)
    return part if block.kind in ("numbers", "embedding", "categories") else replace(part, frequency="log", norm="unit")


def relevance(held: sparse.csr_array, memberships: Floats) -> Floats:
    """The Hellinger distance, times √2, of the class mix of each feature's rows from that of all features.

    ``held`` is one where a row holds a feature, and ``memberships`` is (n, K): labels as indicators, or probabilities.
    A class counts by its size, so a class of one row changes next to nothing.
    """
    # With many classes most counts are zero, so the overlap of the two mixes is summed over what the counts add to it.
    is_sparse = 2 * np.count_nonzero(memberships) < memberships.size
    counts = (held.T @ (sparse.csc_array(memberships) if is_sparse else memberships)).astype(float)
    sizes, rows = counts.sum(axis=0) + _LEAST, counts.sum(axis=1) + PRIOR_ROWS
    usual = sizes / sizes.sum()
    prior = PRIOR_ROWS * (np.repeat(usual, np.diff(counts.indptr)) if is_sparse else usual)
    cells = counts.data if is_sparse else counts
    cells[:] = np.sqrt(cells + prior) - np.sqrt(prior)
    overlap = (np.sqrt(PRIOR_ROWS) + counts @ np.sqrt(usual)) / np.sqrt(rows)
    return np.sqrt(np.maximum(2 - 2 * overlap, 0)) + _LEAST
