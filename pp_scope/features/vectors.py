"""Embedding vectors as a block of features, whether an embedder made them or they came in a column."""

from __future__ import annotations

from numbers import Real
from operator import length_hint
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import Block
from pp_scope.features.kinds import LISTS
from pp_scope.features.labels import is_blank

#: (n, d). Each row has unit length, or is zero where there was nothing to embed.
Vectors: TypeAlias = NDArray[np.float32]

#: How the name of each coordinate begins.
EMBEDDING = "(embedding "
#: Lengths that vary by no more than this share are equal but for rounding. Beside a text, a vector is likely to be
#: its embedding, and models that do not normalise those keep their lengths within the second share.
_SPREAD, _TEXT_SPREAD = 1e-3, 0.2


def embedding_block(vectors: Vectors, prefix: str) -> Block:
    """A feature for each coordinate."""
    names = pd.Index([f"{EMBEDDING}{number})" for number in range(vectors.shape[1])], dtype=object)
    return Block("embedding", sparse.csr_array(vectors), names, prefix)


def unit_rows(vectors: NDArray[np.floating]) -> Vectors:
    """Each row at unit length, unless it is zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def holds_vectors(column: pd.Series) -> bool:
    """Whether the first filled cell is a list or an array of numbers."""
    return isinstance(first := _first(column), LISTS) and isinstance(first[0], Real)


def column_vectors(column: pd.Series, width: int | None = None) -> NDArray[np.float64]:
    """The vectors in a column's cells, which all have one length: ``width``, if that is given. NaN is missing."""
    if not (width := width or length_hint(_first(column))):
        raise InputError(f"column {column.name!r} of X holds no vectors")
    vectors = np.full((len(column), width), np.nan)
    for row, cell in enumerate(column):
        try:
            if _is_filled(cell):
                if not isinstance(cell, LISTS) or len(cell) != width:
                    raise ValueError(f"a vector must be a list of {width} numbers, like the others; got {cell!r}")
                vectors[row] = cell
        except (TypeError, ValueError) as error:
            raise InputError(f"row {row}, column {column.name!r} of X: {error!s:.100}") from None
    for row in np.flatnonzero(np.isinf(vectors).any(axis=1)).tolist():
        raise InputError(f"row {row}, column {column.name!r} of X: the vector contains infinity")
    return vectors


def is_direction(vectors: NDArray[np.float64], beside_text: bool) -> bool:
    """Whether these are embeddings, whose length says nothing, rather than measurements."""
    lengths = np.linalg.norm(vectors, axis=1)
    lengths = lengths[lengths > 0]
    return not len(lengths) or bool(lengths.std() <= (_TEXT_SPREAD if beside_text else _SPREAD) * lengths.mean())


def directions(vectors: NDArray[np.float64]) -> Vectors:
    """At unit length. A vector with a missing number is no vector."""
    return unit_rows(np.where(np.isnan(vectors).any(axis=1, keepdims=True), 0, vectors))


def _first(column: pd.Series) -> object:
    return next(filter(_is_filled, column), None)


def _is_filled(cell: object) -> bool:
    return len(cell) > 0 if isinstance(cell, LISTS) else not is_blank(cell)
