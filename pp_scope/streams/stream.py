"""A model applied to a dated stream, window by window and from one run to the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pp_scope.batch.rows import POOLED, Rows
from pp_scope.batch.run import warn_of
from pp_scope.batch.spool import NO_SCOPE
from pp_scope.batch.work import Job, Task
from pp_scope.errors import InputError
from pp_scope.features.inputs import as_text
from pp_scope.io.output import PathLike
from pp_scope.storage import archive
from pp_scope.streams.past import DEFAULT_PAST, Timeline
from pp_scope.streams.rows import dated_rows, normalised
from pp_scope.streams.state import State, merged
from pp_scope.streams.windows import check_every, cut_windows

if TYPE_CHECKING:
    from pp_scope import Scope, ScopeClassifier

#: Between the name of a scope and that of one of its windows.
SEPARATOR = " / "


class Window(NamedTuple):
    """Row i of ``scope`` is row ``positions[i]`` of X. Its further rows are the past that it drew on."""

    name: str
    positions: Any
    scope: Scope


class Stream:
    """Adapts ``model`` to each window of time, and remembers recent rows from one call to the next.

    Parameters
    ----------
    every
        The windows' length, such as "6h", "30d", "2w" or "1mo"; or "auto", to cut where the words change.
    past
        The number of earlier rows of its own scope that each window draws on. Zero leaves windows alone.
    state
        A file written by `save`, to continue from.
    """

    def __init__(
        self, model: ScopeClassifier, every: str, *, past: int | None = None, state: PathLike | None = None
    ) -> None:
        check_every(every)
        past = DEFAULT_PAST if past is None else past
        if not isinstance(past, Integral) or past < 0:
            raise InputError(f"past must be a number of rows, zero or more; got {past!r}")
        self.model: ScopeClassifier = model
        self.every: str = every
        self.past: int = int(past)
        self._state: State | None = None if state is None else State.load(state)

    def adapt(
        self,
        X: Any,
        times: Any,
        scopes: Any = None,
        *,
        ids: Any = None,
        known_labels: Any = None,
        base_proba: Any = None,
    ) -> Iterator[Window]:
        """Each scope's windows in order of time, adapted one at a time. Rows with no date are in none.

        ``ids`` tell which rows an earlier call has seen. The rest is as in `ScopeClassifier.adapt`.
        """
        rows = dated_rows(self.model, X, times, scopes, ids, known_labels, base_proba)
        parts = self.split(rows, by_id=ids is not None)
        return (Window(p.scopes[0], p.positions, p.adapt(self.model)) for p in parts if p.scopes[0])

    def predict(
        self,
        X: Any,
        times: Any,
        scopes: Any = None,
        *,
        ids: Any = None,
        known_labels: Any = None,
        base_proba: Any = None,
        report: PathLike | None = None,
    ) -> pd.DataFrame:
        """`adapt`, as the table that ``pp-scope predict`` writes. ``report`` names an HTML file to write."""
        from pp_scope.reports.predict import inspect, write_report

        rows = dated_rows(self.model, X, times, scopes, ids, known_labels, base_proba)
        predictor = Job(self.model, None if report is None else inspect)
        classes, tables, records = pd.Index(rows.classes(self.model)), [], []
        for part in self.split(rows, by_id=ids is not None):
            name = part.scopes[0]
            _, record, proba, labels, flat_labels = predictor(Task(0, name, part, None if name else NO_SCOPE))
            columns = {"scope": name, "prediction": classes[labels], "flat_prediction": classes[flat_labels]}
            columns |= {"status": record.status} | {f"p_{c}": p for c, p in zip(classes, proba.T, strict=True)}
            tables.append(pd.DataFrame(columns, index=part.positions))
            records.append(record)
        warn_of(records)
        if report is not None:
            write_report(report, records)
        table = pd.concat(tables).sort_index()
        if ids is not None:
            table.insert(0, "id", list(ids))
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else table

    def label(self, labels: Mapping[Any, Any]) -> list[str]:
        """Give labels, as {id: label}, to rows of earlier calls. Returns the ids that it remembers."""
        if self._state is None:
            return []
        given = {as_text(id_).strip(): label for id_, label in labels.items()}
        known, found = self._state.known.copy(), []
        for row, id_ in enumerate(self._state.ids):
            if id_ in given:
                known[row] = given[id_]
                found.append(id_)
        self._state = replace(self._state, known=known)
        return found

    def save(self, path: PathLike) -> None:
        """Write the remembered rows, text included, for ``Stream(..., state=path)``."""
        if self._state is None:
            raise InputError("the stream has seen no dated rows, so it has no state to save")
        archive.save(self._state, path)

    @property
    def has_state(self) -> bool:
        return self._state is not None

    def split(self, rows: Rows, by_id: bool) -> Iterator[Rows]:
        """Each window's rows with their ``past``, then any rows that are in no window; and remember them."""
        rows, schema = normalised(rows, self.model)
        assert rows.times is not None
        placed = ~np.isnat(rows.times) & (rows.scopes != "")
        strays = replace(rows, scopes=np.full(len(rows), "", object)).take(np.flatnonzero(~placed))
        if not placed.any():
            return iter([strays])
        pool, origin = rows.take(np.flatnonzero(placed)), rows.times[placed].min()
        if self._state:
            old, origin = self._state.rows_for(self.model, rows), self._state.origin[0]
            pool = merged(old, pool, by_id)
        assert pool.times is not None

        planned, remembered = [], []
        for name, scope in pool.take(np.argsort(pool.times, kind="stable")).by_scope():
            if (is_new := scope.positions >= 0).any():
                windows = cut_windows(scope.times, self.every, scope.inputs, origin=origin, schema=schema)
                timeline = Timeline(windows.codes, is_new, pd.notna(scope.known), self.past)
                prefix = "" if name == POOLED and (rows.scopes == POOLED).all() else name + SEPARATOR
                planned.append((scope, timeline, [prefix + window for window in windows.names]))
                scope = scope.take(timeline.to_remember())
            remembered.append(scope)
        self._state = State.of(Rows.join(remembered), origin, self.model)
        return _windows(planned, strays)


def _windows(planned: list[tuple[Rows, Timeline, list[str]]], strays: Rows) -> Iterator[Rows]:
    for scope, timeline, names in planned:
        for window, name in enumerate(names):
            if len(own := timeline.own(window)):
                past = scope.take(timeline.drawn_on(window))
                yield replace(scope.take(own), scopes=np.full(len(own), name, object), past=past or None)
    if strays:
        yield strays


def summary(scope: Scope, rows: Rows) -> dict[str, Any]:
    """`Scope.summary`, but with the rows, changes and class mix of ``rows`` alone, without their past."""
    if not rows.past:
        return scope.summary()
    own = slice(len(rows))
    return scope.summary() | {
        "rows": len(rows),
        "past_rows": len(rows.past),
        "changed": int((scope.labels != scope.flat_labels)[own].sum()),
        "class_mix": dict(zip(map(str, scope.classes), scope.proba[own].mean(axis=0).tolist(), strict=True)),
    }
