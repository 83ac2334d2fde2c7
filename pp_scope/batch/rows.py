"""Rows to predict, with all that is known of them: a chunk of a file, a few scopes, or one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pp_scope.errors import ScopeWarning, issue
from pp_scope.features.inputs import as_inputs
from pp_scope.features.outside import OutsideArguments
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.scope.result import Scope

POOLED = "all"  # The name of the only scope, when rows are not given one.
SEPARATOR = " / "  # Between the name of a scope and that of one of its windows.
_SHARED = ("class_mix", "past", "base_accuracy", "has_ids")  # The fields that are not row by row.

Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Rows:
    """Every field but ``class_mix``, ``past``, ``base_accuracy`` and ``has_ids`` has one entry to a row."""

    positions: NDArray[np.int64]  # in the whole input, from 0; −1 for a row of an earlier run
    ids: NDArray[np.object_]
    scopes: NDArray[np.object_]  # "" for a row that has none
    inputs: Any  # X: a list of texts, a DataFrame or a CSR matrix
    known: NDArray[np.object_] | None = None  # a label, which need not be one of the model's classes, or None
    base_proba: pd.DataFrame | None = None  # a column for each class; NaN in a row with no answer
    class_mix: Mapping[Any, float] | None = None
    times: NDArray[np.datetime64] | None = None
    past: Rows | None = None  # earlier rows of a window's stream, which lend evidence but are not predicted
    base_labels: pd.Categorical | None = None  # another classifier's hard answers, over all the classes
    base_accuracy: float | None = None
    drawn: NDArray[np.object_] | None = None  # labels of randomly drawn rows, which only judge the predictions
    kept: pd.DataFrame | None = None  # columns that pass through to the output
    has_ids: bool = True  # rather than row numbers, which start again in every file
    filed_scopes: NDArray[np.object_] | None = None  # those that the file gives, where the run pools them

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: ArrayLike) -> Rows:
        """The rows at these positions among the present ones."""
        if (chosen := np.asarray(rows)).dtype.kind in "iu" and np.array_equal(chosen, np.arange(len(self))):
            return self  # A large matrix is not copied.
        return replace(self, **{name: _take(getattr(self, name), rows) for name in _PER_ROW})

    @staticmethod
    def join(pieces: Sequence[Rows]) -> Rows:
        """The pieces' rows, one piece after another. A field that any piece lacks is left out."""
        joined = {name: _join([getattr(piece, name) for piece in pieces]) for name in _PER_ROW}
        return replace(pieces[0], **joined)

    def members(self) -> dict[str, Positions]:
        """Each scope's name and the positions of its rows, in order of first appearance."""
        codes, names = pd.factorize(self.scopes)
        order = np.argsort(codes, kind="stable")
        return dict(zip(names.tolist(), np.split(order, np.cumsum(np.bincount(codes)))[:-1], strict=True))

    def by_scope(self) -> Iterator[tuple[str, Rows]]:
        """Each scope's name and rows, in order of first appearance."""
        for name, rows in self.members().items():
            yield name, self.take(rows)

    @property
    def known_labels(self) -> dict[int, Any]:
        """The labels that are known, by position."""
        return by_position(self.known)

    @property
    def labels_in_reach(self) -> list[Any]:
        """The known labels of these rows and of their ``past``."""
        return [label for rows in (self, self.past) if rows for label in rows.known_labels.values()]

    def contents(self) -> list[int]:
        """A hash of each row's inputs, by which a copy of the row is recognised within this process."""
        inputs = self.inputs
        if isinstance(inputs, list):
            return list(map(hash, inputs))
        if isinstance(inputs, pd.DataFrame):
            columns = ([_hashable(cell) for cell in column.tolist()] for _, column in inputs.items())
            return list(map(hash, zip(*columns, strict=True)))
        parts = (np.split(values, inputs.indptr[1:-1]) for values in (inputs.indices, inputs.data))
        return [hash((*columns.tolist(), *values.tolist())) for columns, values in zip(*parts, strict=True)]

    def with_past(self) -> Rows:
        """These rows and then those of ``past``: all that a window's network holds."""
        if not self.past:
            return self
        known = [np.full(len(part), None) if part.known is None else part.known for part in (self, self.past)]
        return Rows.join([replace(self, past=None, known=known[0]), replace(self.past, known=known[1])])

    def outside(self, rows: Positions | slice = slice(None)) -> dict[str, Any]:
        """What another classifier said of some rows, as the keywords of `ScopeClassifier.adapt`."""
        if self.base_labels is not None:
            return {"base_labels": self.base_labels[rows], "base_accuracy": self.base_accuracy}
        return {} if self.base_proba is None else {"base_proba": self.base_proba.iloc[rows].reset_index(drop=True)}

    def classes(self, model: Adaptable) -> list[Any]:
        """The model's classes or, with no training data, those of the other classifier's answers."""
        trained = Adapter.of(model).classes
        if trained is not None:
            return list(trained.tolist())
        return list((self.base_labels.categories if self.base_proba is None else self.base_proba.columns).tolist())  # type: ignore[union-attr]

    def ready(self, adapter: Adapter) -> tuple[Adapter, Rows]:
        """An adapter that is sure to have a model, and these rows with the answers of any ``base`` classifier."""
        if adapter.model is None:
            given = OutsideArguments(self.base_proba, self.base_labels)
            adapter = replace(adapter, model=adapter.model_for(as_inputs(self.inputs), given))
        if (base := adapter.parameters.base) is None or self.outside():
            return adapter, self
        return adapter, replace(self, base_proba=pd.DataFrame(base.predict_proba(self.inputs), columns=base.classes_))

    def adapt(self, model: Adaptable, method: str = "ep") -> Scope:
        """Adapt the model to these rows, as one scope. The rows of ``past`` follow them in the result."""
        rows = self.with_past()
        known = rows.known_labels or None
        notes: list[str] = []
        adapter = Adapter.of(model).vetted(rows.known_labels.values(), rows.classes(model), notes.append)
        scope = adapter.adapt(rows.inputs, known, class_mix=rows.class_mix, method=method, **rows.outside())
        issue((*map(ScopeWarning, notes), *scope.notices))
        return scope


_PER_ROW = [field.name for field in fields(Rows) if field.name not in _SHARED]


def by_position(labels: NDArray[np.object_] | None, rows: Positions | slice = slice(None)) -> dict[int, Any]:
    """The labels among some rows that are not None, by their position among those rows."""
    return {} if labels is None else {row: label for row, label in enumerate(labels[rows]) if label is not None}


def _hashable(cell: Any) -> Any:
    if isinstance(cell, np.ndarray | list):
        return np.asarray(cell, np.float32).tobytes()
    return None if pd.isna(cell) else cell


def _take(values: Any, rows: Any) -> Any:
    if isinstance(values, list):
        return [values[row] for row in rows]
    if isinstance(values, pd.DataFrame):
        return values.iloc[rows].reset_index(drop=True)
    return None if values is None else values[rows]


def _join(pieces: list[Any]) -> Any:
    if any(piece is None for piece in pieces):
        return None
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], list):
        return list(chain.from_iterable(pieces))
    if isinstance(pieces[0], pd.DataFrame):
        return pd.concat(pieces, ignore_index=True)
    if isinstance(pieces[0], pd.Categorical):
        return pd.Categorical.from_codes(np.concatenate([piece.codes for piece in pieces]), dtype=pieces[-1].dtype)
    return sparse.vstack(pieces, format="csr") if sparse.issparse(pieces[0]) else np.concatenate(pieces)
