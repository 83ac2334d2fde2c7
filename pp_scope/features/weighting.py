"""Blocks to a matrix with fixed columns, and each feature's scale. Global and local features both go through here."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import Block, FeatureRows, compressed, places_in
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
                    places = places_in(other_part.names, part.names)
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
    _divide(matrix, lengths := _lengths(matrix.data, matrix.indptr, 2))
    return lengths


def _lengths(data: Floats, starts: Integers, power: int) -> Floats:
    sums, filled = np.zeros(len(starts) - 1), np.flatnonzero(np.diff(starts))
    sums[filled] = np.add.reduceat(np.abs(data) ** power, starts[filled])
    return sums ** (1 / power)


def _divide(matrix: sparse.csr_array, lengths: Floats) -> None:
    matrix.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(matrix.indptr))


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
    # With many classes most counts are zero, so the overlap of the two mixes is summed over what the counts add to it.
    is_sparse = 2 * np.count_nonzero(memberships) < memberships.size
    counts = (held.T @ (sparse.csc_array(memberships) if is_sparse else memberships)).astype(float)
    sizes, rows = counts.sum(axis=0) + _LEAST, counts.sum(axis=1) + prior_rows
    usual = sizes / sizes.sum()
    prior = prior_rows * (np.repeat(usual, np.diff(counts.indptr)) if is_sparse else usual)
    cells = counts.data if is_sparse else counts
    cells[:] = np.sqrt(cells + prior) - np.sqrt(prior)
    overlap = (np.sqrt(prior_rows) + counts @ np.sqrt(usual)) / np.sqrt(rows)
    return np.sqrt(np.maximum(2 - 2 * overlap, 0)) + _LEAST
