"""What a stream remembers between runs: a bounded number of recent rows, and no weights."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.batch.rows import Rows
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io.output import PathLike
from pp_scope.storage import archive

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier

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

    @classmethod
    def of(cls, rows: Rows, origin: np.datetime64, model: ScopeClassifier) -> State:
        inputs, base_proba = _plain(rows.inputs), _plain(rows.base_proba)
        probe = _probe(rows, model)
        return cls(np.array([origin]), rows.ids, rows.scopes, rows.times, inputs, rows.known, base_proba, probe)

    @classmethod
    def load(cls, path: PathLike) -> State:
        try:
            state = archive.load(path)
        except InputError as error:
            raise InputError(str(error).replace("model file", "state file")) from None
        if not isinstance(state, cls):
            raise InputError(f"{path} holds a model, not a stream's state")
        return state

    def rows_for(self, model: ScopeClassifier, new: Rows) -> Rows:
        """The remembered rows, if they can stand beside the ``new`` ones. Any model scores them afresh."""
        classes = new.classes(model)
        rows = Rows(
            positions=np.full(len(self.ids), -1),
            ids=self.ids,
            scopes=self.scopes,
            inputs=pd.DataFrame(self.inputs) if isinstance(self.inputs, dict) else self.inputs,
            known=np.array([label if label in classes else None for label in self.known], dtype=object),
            base_proba=None if self.base_proba is None else pd.DataFrame(self.base_proba),
            times=self.times,
        )
        if _layout(rows) != _layout(new):
            raise InputError(f"the state holds {_layout(rows)}, but this run has {_layout(new)}; start a new state")
        probe = _probe(rows, model)
        if probe.shape != self.probe.shape or not np.allclose(probe, self.probe, rtol=1e-5, atol=0):
            message = "the model has changed since the state was saved; the new one rescores the remembered rows"
            warnings.warn(message, ScopeWarning, stacklevel=4)
        return replace(rows, class_mix=new.class_mix)


def merged(old: Rows, new: Rows, by_id: bool) -> Rows:
    """Old rows, then new. A row that comes again replaces its old copy, and keeps its label if it has none.

    An id names the same row if its date or its content is the same too: some exports number each night's
    rows from 1. Rows with no ids are known by date and content.
    """

    def keys(rows: Rows) -> list[list[Any]]:
        assert rows.times is not None
        times, contents = rows.times.astype(np.int64).tolist(), _contents(rows.inputs)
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


def _contents(inputs: Any) -> list[int]:
    if isinstance(inputs, pd.DataFrame):
        return list(pd.util.hash_pandas_object(inputs, index=False))
    parts = (np.split(values, inputs.indptr[1:-1]) for values in (inputs.indices, inputs.data))
    return [hash((*columns.tolist(), *values.tolist())) for columns, values in zip(*parts, strict=True)]


def _probe(rows: Rows, model: ScopeClassifier) -> Any:
    if rows.base_proba is not None:
        return np.zeros(0)
    return model.predict_flat_proba(rows.take(np.arange(min(len(rows), _PROBE_ROWS))).inputs)


def _plain(values: Any) -> Any:
    if isinstance(values, pd.DataFrame):
        return {name: column.to_numpy() for name, column in values.items()}
    return values


def _layout(rows: Rows) -> str:
    inputs, base_proba = rows.inputs, rows.base_proba
    columns = f"the columns {sorted(inputs)}" if isinstance(inputs, pd.DataFrame) else f"{inputs.shape[1]} features"
    return columns + ("" if base_proba is None else f" with base probabilities for {list(base_proba)}")
