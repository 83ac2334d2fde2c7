"""Rows to predict, with everything that a model is told about them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

if TYPE_CHECKING:
    from pp_scope import Scope, ScopeClassifier

POOLED = "all"  # The name of the only scope, when rows are not given one.
_PER_ROW = ("positions", "ids", "scopes", "inputs", "known", "base_proba", "times")


@dataclass(frozen=True)
class Rows:
    """Every field but ``class_mix`` and ``past`` has one entry to a row."""

    positions: NDArray[np.int64]  # in the whole input, from 0
    ids: NDArray[np.object_]
    scopes: NDArray[np.object_]  # "" for a row that has none
    inputs: Any  # X: a list of texts, a DataFrame or a CSR matrix
    known: NDArray[np.object_] | None = None  # one of the model's classes, or None
    base_proba: pd.DataFrame | None = None  # a column for each class
    class_mix: Mapping[Any, float] | None = None
    times: NDArray[np.datetime64] | None = None
    past: Rows | None = None  # earlier rows of a window's stream, which lend evidence but are not predicted

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Any) -> Rows:
        """The rows at these positions among the present ones."""
        return replace(self, **{name: _take(getattr(self, name), rows) for name in _PER_ROW})

    @staticmethod
    def join(pieces: Sequence[Rows]) -> Rows:
        joined = {name: _join([getattr(piece, name) for piece in pieces]) for name in _PER_ROW}
        return replace(pieces[0], **joined)

    def by_scope(self) -> Iterator[tuple[str, Rows]]:
        """Each scope's name and rows, in order of first appearance."""
        members: dict[str, list[int]] = {}
        for row, name in enumerate(self.scopes):
            members.setdefault(name, []).append(row)
        for name, rows in members.items():
            yield name, self.take(rows)

    @property
    def known_labels(self) -> dict[int, Any]:
        labels = () if self.known is None else self.known
        return {row: label for row, label in enumerate(labels) if label is not None}

    def classes(self, model: ScopeClassifier) -> list[Any]:
        """The model's classes or, with no training data, those of the base probabilities."""
        return model_classes(model, self.base_proba)

    def adapt(self, model: ScopeClassifier) -> Scope:
        """Adapt the model to these rows, as one scope. The rows of ``past`` follow them in the result."""
        if self.past:
            return Rows.join([replace(self, past=None), self.past]).adapt(model)
        return model.adapt(
            self.inputs,
            known_labels=self.known_labels or None,
            base_proba=self.base_proba,
            class_mix=self.class_mix,
        )


def model_classes(model: ScopeClassifier, base_proba: pd.DataFrame | None) -> list[Any]:
    return list(model.classes_.tolist() if base_proba is None else base_proba.columns)


def _take(values: Any, rows: Any) -> Any:
    if isinstance(values, list):
        return [values[row] for row in rows]
    if isinstance(values, pd.DataFrame):
        return values.iloc[rows].reset_index(drop=True)
    return None if values is None else values[rows]


def _join(pieces: list[Any]) -> Any:
    if pieces[0] is None or len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], list):
        return list(chain.from_iterable(pieces))
    if isinstance(pieces[0], pd.DataFrame):
        return pd.concat(pieces, ignore_index=True)
    return sparse.vstack(pieces, format="csr") if sparse.issparse(pieces[0]) else np.concatenate(pieces)
