"""A model applied to a dated stream, window by window and from one run to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pp_scope import storage
from pp_scope.batch.answers import LabelIndex
from pp_scope.batch.arguments import checked_rows
from pp_scope.batch.details import Details
from pp_scope.batch.output import Extras, joined_table
from pp_scope.batch.record import NO_SCOPE, notices_of
from pp_scope.batch.rows import POOLED, SEPARATOR, Positions, Rows
from pp_scope.batch.work import Job, Task
from pp_scope.errors import InputError, issue
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import as_text
from pp_scope.features.kinds import Data, KnownLabels, PerRow
from pp_scope.features.labels import scope_name
from pp_scope.features.outside import OutsideArguments
from pp_scope.io.cells import warn
from pp_scope.io.output import PathLike
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.scope.result import Scope
from pp_scope.spellings import Classes
from pp_scope.streams.past import DEFAULT_PAST, Timeline
from pp_scope.streams.rows import dated, normalised
from pp_scope.streams.state import State, merged
from pp_scope.streams.windows import check_every, cut_windows


class Window(NamedTuple):
    """Row i of ``scope`` is row ``positions[i]`` of X. Its further rows are the past that it drew on."""

    name: str
    positions: Positions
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

    def __init__(self, model: Adaptable, every: str, *, past: int | None = None, state: PathLike | None = None) -> None:
        check_every(every)
        past = DEFAULT_PAST if past is None else past
        if not isinstance(past, Integral) or past < 0:
            raise InputError(f"past must be a number of rows, zero or more; got {past!r}")
        self.model: Adaptable = model
        self.every: str = every
        self.past: int = int(past)
        self._state: State | None = None if state is None else State.load(state)

    def adapt(
        self,
        X: Data,
        times: PerRow,
        scopes: PerRow | None = None,
        *,
        ids: PerRow | None = None,
        known_labels: KnownLabels | None = None,
        base_proba: PerRow | None = None,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        new_classes: bool = False,
    ) -> Iterator[Window]:
        """Each scope's windows in order of time, adapted one at a time. Rows with no date are in none.

        ``ids`` tell which rows an earlier call has seen. The rest is as in `ScopeClassifier.adapt`.
        """
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        adapter, rows = self._rows(X, times, scopes, ids, known_labels, given, new_classes)
        parts = self.split(rows, by_id=ids is not None, new_classes=new_classes)
        return (Window(p.scopes[0], p.positions, p.adapt(adapter)) for p in parts if p.scopes[0])

    def predict(
        self,
        X: Data,
        times: PerRow,
        scopes: PerRow | None = None,
        *,
        ids: PerRow | None = None,
        known_labels: KnownLabels | None = None,
        base_proba: PerRow | None = None,
        report: PathLike | None = None,
        extras: Extras | None = None,
        method: str = "ep",
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        new_classes: bool = False,
    ) -> pd.DataFrame:
        """`adapt`, as the table that ``pp-scope predict`` writes. A window that fails gets flat predictions.

        ``report`` names an HTML file to write, and ``extras`` adds columns, such as ``Extras(max_error=0.05)``.
        """
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        adapter, rows = self._rows(X, times, scopes, ids, known_labels, given, new_classes)
        windows = list(self.split(rows, by_id=ids is not None, new_classes=new_classes))
        labels = (label for window in windows for label in window.labels_in_reach)
        adapter = adapter.vetted(labels, rows.classes(adapter), warn)
        job = Job(adapter, method, extras=extras or Extras(), inspect=None if report is None else Details(report=True))
        parts = [
            (replace(part, past=None), outcome)
            for part in windows
            for outcome in job(Task(part, None if part.scopes[0] else NO_SCOPE))
        ]
        records = [outcome.record for _, outcome in parts]
        issue(notices_of(records, (notice for _, outcome in parts for notice in outcome.notices)))
        if report is not None:
            from pp_scope.reports.predict import write_report

            write_report(report, [record.as_dict() for record in records])
        table = joined_table(parts, adapter.all_classes)
        table = (
            table.drop(columns="id")
            if ids is None
            else table.assign(id=list(Alignment.of(X, len(rows)).align(ids, "ids")))
        )
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else table

    def label(self, labels: Mapping[Any, Any]) -> list[str]:
        """Give labels to rows of earlier calls, as {id: label} or {(scope, id): label}. Returns the ids found.

        An id that could mean two of the remembered rows is refused.
        """
        if self._state is None:
            return []
        keys = [key if isinstance(key, tuple) else ("", key) for key in labels]
        index, state = LabelIndex("labels", "give (scope, id) as the key"), self._state
        index.add([scope_name(scope) for scope, _ in keys], [as_text(id_).strip() for _, id_ in keys], labels.values())
        known, found = state.known.copy(), []
        for row, (scope, id_) in enumerate(zip(state.scopes, state.ids, strict=True)):
            if (label := index.find(scope, id_, row)) is not None:
                known[row] = label
                found.append(id_)
        self._state = replace(state, known=known)
        return found

    def save(self, path: PathLike) -> None:
        """Write the remembered rows, text included, for ``Stream(..., state=path)``."""
        if self._state is None:
            raise InputError("the stream has seen no dated rows, so it has no state to save")
        storage.save(path, "stream-state", self._state)

    @property
    def has_state(self) -> bool:
        """Whether the stream has rows to remember."""
        return self._state is not None

    def split(
        self, rows: Rows, by_id: bool, label: Callable[[Rows], Rows] = lambda rows: rows, new_classes: bool = False
    ) -> Iterator[Rows]:
        """Each window's rows with their ``past``, then any rows that are in no window; and remember them.

        ``label`` adds known labels to new and remembered rows, each of which it sees once.
        """
        if not len(rows):
            return iter([rows])
        adapter = Adapter.of(self.model).learning(new_classes)
        adapter, rows = rows.ready(adapter)
        has_known = rows.known is not None
        rows, schema = normalised(rows, adapter)
        assert rows.times is not None
        placed = ~np.isnat(rows.times) & (rows.scopes != "")
        strays = label(rows.take(np.flatnonzero(~placed)))
        strays = replace(strays, scopes=np.full(len(strays), "", object))
        if not placed.any():
            return iter([strays])
        pool, origin = rows.take(np.flatnonzero(placed)), rows.times[placed].min()
        if self._state:
            old, origin = self._state.rows_for(adapter, rows), self._state.origin[0]
            pool = merged(old, pool, by_id)
        # Row numbers start again in every file, so they cannot name a remembered row.
        pool = label(pool) if by_id else _labelled_if_new(pool, label)
        assert pool.times is not None

        planned, remembered = [], []
        for name, scope in pool.take(np.argsort(pool.times, kind="stable")).by_scope():
            if (is_new := scope.positions >= 0).any():
                windows = cut_windows(scope.times, self.every, scope.inputs, origin=origin, schema=schema)
                timeline = Timeline(windows.codes, is_new, pd.notna(scope.known), self.past)
                prefix = "" if name == POOLED and (rows.scopes == POOLED).all() else name + SEPARATOR
                whole = adapter.learns_classes or adapter.tagging
                usable = scope if whole else _without_old_strangers(scope, rows.classes(adapter))
                planned.append((usable, timeline, [prefix + window for window in windows.names]))
                scope = scope.take(timeline.to_remember())
            remembered.append(scope)
        self._state = State.of(Rows.join(remembered), origin, adapter)
        parts = _windows(rows, planned, strays)
        if has_known or pd.notna(pool.known).any() or pd.notna(strays.known).any():
            return parts
        return (replace(part, known=None) for part in parts)  # so that the output has no column for them

    def _rows(
        self,
        X: Data,
        times: PerRow,
        scopes: PerRow | None,
        ids: PerRow | None,
        known_labels: KnownLabels | None,
        given: OutsideArguments,
        new_classes: bool = False,
    ) -> tuple[Adapter, Rows]:
        checked = checked_rows(Adapter.of(self.model).learning(new_classes), X, scopes, given, known_labels)
        rows = dated(checked.rows, checked.alignment, times, ids)
        issue(checked.alignment.notices, depth=1)
        return checked.adapter, rows


def _without_old_strangers(rows: Rows, classes: list[Any]) -> Rows:
    """A remembered label that is no class stays in the state, for a later run that learns it."""
    assert rows.known is not None
    find = Classes(classes).find
    kept = [
        label if new or find(label) is not None else None
        for label, new in zip(rows.known, rows.positions >= 0, strict=True)
    ]
    return replace(rows, known=np.array(kept, object))


def _labelled_if_new(pool: Rows, label: Callable[[Rows], Rows]) -> Rows:
    new = pool.positions >= 0
    return Rows.join([pool.take(np.flatnonzero(~new)), label(pool.take(np.flatnonzero(new)))])


def _windows(rows: Rows, planned: list[tuple[Rows, Timeline, list[str]]], strays: Rows) -> Iterator[Rows]:
    places = pd.Index(rows.positions)
    for scope, timeline, names in planned:
        for window, name in enumerate(names):
            if len(own := timeline.own(window)):
                # Taken from the new rows, since the pool has only the fields that a state holds too.
                part = rows.take(places.get_indexer(scope.positions[own]))
                known, past = scope.take(own).known, scope.take(timeline.drawn_on(window))
                yield replace(part, scopes=np.full(len(own), name, object), known=known, past=past or None)
    if strays:
        yield strays
