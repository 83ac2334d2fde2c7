"""Blocks to a matrix with fixed columns, and each feature's scale. Global and local features both go through here."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import Block, FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

Number = TypeVar("Number", bound=np.number)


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
        values, columns = block.values, block.values.indices
        plain = block.kind == "numbers" and (self.frequency, self.norm, self.gain) == ("count", "none", 1)
        if plain and (self.scale == 1).all() and self.names.equals(block.names):
            return values  # Measurements can be too large to copy.
        if block.names is not self.names:
            columns = self.names.get_indexer(block.names).astype(columns.dtype)[columns]
        chosen = np.flatnonzero(columns >= 0)
        if len(chosen) == len(columns):
            counts, columns, starts = values.data, columns.copy(), values.indptr
        else:
            counts, columns, starts = values.data[chosen], columns[chosen], np.searchsorted(chosen, values.indptr)
        data = self._frequencies(counts)
        data *= self.scale[columns]
        lengths = np.ones(values.shape[0])
        if self.norm == "unit":
            lengths = np.sqrt(_row_sums(data**2, starts))
        elif self.norm == "length":
            lengths = np.sqrt(_row_sums(self._frequencies(values.data) ** 2, values.indptr))
        elif self.norm == "sum":
            lengths = _row_sums(np.abs(self._frequencies(values.data)), values.indptr)
        if self.norm != "none" or self.gain != 1:
            data *= np.repeat(self.gain / np.where(lengths > 0, lengths, 1), np.diff(starts))
        parts = data, columns, starts.astype(columns.dtype)
        return sparse.csr_array(parts, shape=(values.shape[0], len(self.names)))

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
        matrices = [side_by_side(group) for group in groups]
        for matrix, group in zip(matrices, groups, strict=True):
            if len(group) > 1:
                unit_length(matrix)
        return side_by_side(matrices) if matrices else sparse.csr_array((rows.n_rows, 0))

    def look_up(self, other: FeatureMap, values: NDArray[Number]) -> NDArray[Number]:
        """For each of these columns, the entry of ``values`` at the same feature of ``other``, or zero."""
        found = np.zeros((len(self), *values.shape[1:]), values.dtype)
        for part, start in self._spans():
            for other_part, other_start in other._spans():
                if other_part.block == part.block:
                    places = other_part.names.get_indexer(part.names)
                    shared = np.flatnonzero(places >= 0)
                    found[start + shared] = values[other_start + places[shared]]
        return found

    def _spans(self) -> zip[tuple[Weighting, int]]:
        return zip(self.parts, np.cumsum([0, *(len(part.names) for part in self.parts)]), strict=False)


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
    lengths = np.sqrt(_row_sums(matrix.data**2, matrix.indptr))
    matrix.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(matrix.indptr))
    return lengths


def _row_sums(data: Floats, starts: Integers) -> Floats:
    sums, filled = np.zeros(len(starts) - 1), np.flatnonzero(np.diff(starts))
    sums[filled] = np.add.reduceat(data, starts[filled])
    return sums


def tf_idf(key: str, block: Block, chosen: Integers | Mask) -> Weighting:
    """Sublinear TF-IDF in rows of unit length for a bag; other blocks pass as they are."""
    names, scale = block.names[chosen], inverse_frequency(block)[chosen]
    if block.kind in ("numbers", "embedding", "categories"):
        return Weighting(key, names, scale, prefix=block.prefix)
    return Weighting(key, names, scale, "log", "unit", prefix=block.prefix)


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
