"""What a stream remembers between runs: a bounded number of recent rows, and no weights."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope import storage
from pp_scope.batch.rows import Rows
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io.output import PathLike
from pp_scope.scope.adapter import Adapter

#: A model is recognised by its flat probabilities for this many remembered rows.
_PROBE_ROWS = 20


@dataclass(frozen=True)
class State:
    """`Rows` as plain values, for the file. ``origin`` holds the one date from which windows are counted."""

    origin: Any
    ids: Any
    scopes: Any
    times: Any
    inputs: dict[str, Any] | sparse.csr_array
    known: Any
    base_proba: dict[Any, Any] | None
    probe: Any
    base_labels: Any = None  # a class or None for each row

    @classmethod
    def of(cls, rows: Rows, origin: np.datetime64, model: Adapter) -> State:
        inputs, base_proba = _plain(rows.inputs), _plain(rows.base_proba)
        probe = _probe(rows, model)
        answers = None
        if rows.base_labels is not None:
            answers = np.array([*rows.base_labels.categories.tolist(), None], dtype=object)[rows.base_labels.codes]
        per_row = rows.ids, rows.scopes, rows.times, inputs, rows.known, base_proba
        return cls(np.array([origin]), *per_row, probe, answers)

    @classmethod
    def load(cls, path: PathLike) -> State:
        try:
            kind, fields = storage.read(path)
        except InputError as error:
            raise InputError(str(error).replace("model file", "state file")) from None
        if kind != "stream-state":
            raise InputError(f"{path} holds a model, not a stream's state")
        return cls(**fields)

    def rows_for(self, model: Adapter, new: Rows) -> Rows:
        """The remembered rows, if they can stand beside the ``new`` ones. Any model scores them afresh."""
        classes = new.classes(model)
        rows = Rows(
            positions=np.full(len(self.ids), -1),
            ids=self.ids,
            scopes=self.scopes,
            inputs=_frame(self.inputs) if isinstance(self.inputs, dict) else self.inputs,
            known=np.array(self.known, dtype=object),
            base_proba=None if self.base_proba is None else pd.DataFrame(self.base_proba),
            times=self.times,
            base_labels=None if self.base_labels is None else _answers(self.base_labels, classes),
        )
        if _layout(rows) != _layout(new):
            raise InputError(f"the state holds {_layout(rows)}, but this run has {_layout(new)}; start a new state")
        probe = _probe(rows, model)
        if probe.shape != self.probe.shape or not np.allclose(probe, self.probe, rtol=1e-5, atol=0):
            message = "the model has changed since the state was saved; the new one rescores the remembered rows"
            warnings.warn(message, ScopeWarning, stacklevel=4)
        return replace(rows, class_mix=new.class_mix, base_accuracy=new.base_accuracy)


def merged(old: Rows, new: Rows, by_id: bool) -> Rows:
    """Old rows, then new. A row that comes again replaces its old copy, and keeps its label if it has none.

    An id names the same row if its date or its content is the same too: some exports number each night's
    rows from 1. Rows with no ids are known by date and content.
    """

    def keys(rows: Rows) -> list[list[Any]]:
        assert rows.times is not None
        times, contents = rows.times.astype(np.int64).tolist(), rows.contents()
        pairs = [(rows.ids, times), (rows.ids, contents)] if by_id else [(times, contents)]
        return [list(zip(rows.scopes, *pair, strict=True)) for pair in pairs]

    copies = np.full(len(old), -1)
    for before, now in zip(keys(old), keys(new), strict=True):
        place = {key: row for row, key in enumerate(now)}
        copies = np.maximum(copies, [place.get(key, -1) for key in before])
    assert old.known is not None and new.known is not None
    known, labelled = new.known.copy(), (copies >= 0) & pd.notna(old.known)
    known[copies[labelled]] = old.known[labelled]
    new = replace(new, known=np.where(pd.isna(new.known), known, new.known))
    return Rows.join([old.take(np.flatnonzero(copies < 0)), new])


def _probe(rows: Rows, model: Adapter) -> Any:
    if rows.outside():
        return np.zeros(0)
    return model.flat_proba(rows.take(np.arange(min(len(rows), _PROBE_ROWS))).inputs)


def _plain(values: Any) -> Any:
    if isinstance(values, pd.DataFrame):
        return {name: _array(column) for name, column in values.items()}
    return values


def _array(column: pd.Series) -> Any:
    """A column of vectors becomes a matrix, with NaN for a missing one."""
    vectors = column.map(np.ndim).to_numpy() > 0 if column.dtype == object else np.zeros(0, bool)
    if not vectors.any():
        return column.to_numpy()
    present = np.stack(column[vectors].tolist())
    matrix = np.full((len(column), present.shape[1]), np.nan)
    matrix[vectors] = present
    return matrix


def _frame(columns: dict[str, Any]) -> pd.DataFrame:
    def cells(values: Any) -> Any:
        return values if values.ndim == 1 else [None if np.isnan(row).all() else row for row in values]

    return pd.DataFrame({name: cells(values) for name, values in columns.items()})


def _answers(labels: Any, classes: list[Any]) -> pd.Categorical:
    names = pd.Index(classes)
    return pd.Categorical.from_codes(names.get_indexer(labels), names)


def _layout(rows: Rows) -> str:
    inputs, base_proba = rows.inputs, rows.base_proba
    columns = f"the columns {sorted(inputs)}" if isinstance(inputs, pd.DataFrame) else f"{inputs.shape[1]} features"
    if rows.base_labels is not None:
        return f"{columns} with another classifier's answers"
    return columns + ("" if base_proba is None else f" with base probabilities for {list(base_proba)}")
