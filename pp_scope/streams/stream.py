"""A model applied to a dated stream, window by window and from one run to the next.

Earlier rows join a window's network as they are. Carrying their posterior forward instead would count the model's
own guesses as evidence. So all that a stream remembers is a bounded number of recent `Rows`, and no weights.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pp_scope import storage
from pp_scope.batch.each import outcomes_of
from pp_scope.batch.output import UNDATED, Details, Extras, notices_of, table_of
from pp_scope.batch.reading import LabelIndex
from pp_scope.batch.runner import Job
from pp_scope.errors import InputError, issue, warn
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import LISTS, Data, Integers, KnownLabels, PerRow
from pp_scope.features.labels import scope_name
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema, as_text
from pp_scope.io.output import PathLike
from pp_scope.io.table import as_times
from pp_scope.scope.adapter import Adaptable, Adapter
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import POOLED, SEPARATOR, Rows, plain_inputs
from pp_scope.streams.windows import cut_windows, period_of

DEFAULT_PAST = 1000
#: A known label outlasts its neighbours: a window draws on this many of the latest, however old.
LABELLED_ROWS = 200
#: The rows of an unfinished window that are remembered for the next run.
OPEN_WINDOW_ROWS = 5000
#: A model is recognised by its flat probabilities for this many remembered rows.
_PROBE_ROWS = 20
_REMEMBERED = ("ids", "scopes", "times", "known")

#: A window's name, its new rows and those that it draws on, as positions among its scope's.
_Part: TypeAlias = tuple[str, Integers, Integers]


class Window(NamedTuple):
    """Row i of ``scope`` is row ``positions[i]`` of X. Its further rows are the past that it drew on."""

    name: str
    positions: Integers
    scope: Scope


class Stream:
    """Adapts ``model`` to each window of time, and remembers recent rows from one call to the next.

    Parameters
    ----------
    every
        The windows' length, such as "250ms", "1s", "6h", "30d", "2w" or "1mo"; a number of rows, as 100 or "100rows";
        or "auto", to cut where the words change.
    past
        The number of earlier rows of its own scope that each window draws on. Zero leaves windows alone.
    state
        A file written by `save`, to continue from.
    """

    def __init__(
        self, model: Adaptable, every: str | int, *, past: int | None = None, state: PathLike | None = None
    ) -> None:
        self.model, self.every, self.past = model, every, DEFAULT_PAST if past is None else past
        self._counts_rows = period_of(every)[1] == "rows"
        if not isinstance(self.past, Integral) or self.past < 0:
            raise InputError(f"past must be a number of rows, zero or more; got {past!r}")
        #: The remembered rows as plain values, as the file holds them.
        self.state: dict[str, Any] = {}
        if state is not None:
            kind, self.state = storage.read(state)
            if kind != "stream-state":
                raise InputError(f"{state} holds a model, not a stream's state")

    def adapt(
        self,
        X: Data,
        times: PerRow | None = None,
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

        ``ids`` tell which rows an earlier call has seen. Windows of a number of rows need no ``times``.
        The rest is as in `ScopeClassifier.adapt`.
        """
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        adapter, windows = self._windows(X, times, scopes, ids, known_labels, new_classes, given)
        return (_adapted(adapter, rows) for rows in windows if rows.scopes[0])

    def predict(
        self,
        X: Data,
        times: PerRow | None = None,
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
        adapter, windows = self._windows(X, times, scopes, ids, known_labels, new_classes, given, method)
        outcomes = outcomes_of(Job(adapter, extras or Extras(), Details(report=True) if report else None), windows)
        issue(notices_of(records := [outcome.record for outcome in outcomes], outcomes))
        if report:
            from pp_scope.reports.predict import write_report

            write_report(report, records)
        aligned = Alignment.of(X, len(table := table_of(outcomes)))
        table = table.drop(columns="id") if ids is None else table.assign(id=list(aligned.align(ids, "ids")))
        return table if aligned.index is None else table.set_axis(aligned.index)

    def label(self, labels: Mapping[Any, Any]) -> list[str]:
        """Give labels to rows of earlier calls, as {id: label} or {(scope, id): label}. Returns the ids found.

        An id that could mean two of the remembered rows is refused.
        """
        keys = [key if isinstance(key, tuple) else ("", key) for key in labels]
        index, state, found = LabelIndex("labels", "give (scope, id) as the key"), self.state, {}
        index.add([scope_name(scope) for scope, _ in keys], [as_text(id_).strip() for _, id_ in keys], labels.values())
        for row, id_ in enumerate(state.get("ids", ())):
            if (label := index.find(state["scopes"][row], id_, row)) is not None:
                found[row] = label
        for row, label in found.items():  # Only now, so that a refusal changes nothing.
            state["known"][row] = label
        return [state["ids"][row] for row in found]

    def save(self, path: PathLike) -> None:
        """Write the remembered rows, text included, for ``Stream(..., state=path)``."""
        if not self.state:
            raise InputError("the stream has seen no dated rows, so it has no state to save")
        storage.save(path, "stream-state", self.state)

    def split(self, rows: Rows, label: Callable[[Rows], Rows] = lambda rows: rows) -> Iterable[Rows]:
        """Each window's rows with their ``past``, and any rows that are in no window; and remember them.

        ``label`` adds known labels to new and remembered rows, each of which it sees once.
        """
        if rows.times is None:
            if not self._counts_rows:
                raise InputError("`times` is needed, unless `every` is a number of rows")
            # Each row is given the tick after the last, which keeps their order from run to run.
            last = self.state["times"].max() if self.state else UNDATED
            rows = replace(rows, times=last + np.timedelta64(1, "us") * (1 + rows.positions))
        if not len(rows):
            return [rows]
        adapter = Adapter.of(self.model).with_model(rows.inputs, rows.classes)
        new = replace(
            rows,
            inputs=plain_inputs(rows.inputs, adapter.model.schema, warn),
            scopes=np.where(np.isnat(rows.times), "", rows.scopes),
            known=np.full(len(rows), None) if rows.known is None else rows.known,
        )
        # Row numbers start again in every file, so they cannot name a remembered row.
        pool = new if rows.has_ids else label(new)
        pool = _merged(_from_state(self.state, adapter, new), pool) if self.state else pool
        pool = label(pool) if rows.has_ids else pool
        origin = self.state.get("origin", np.sort(rows.times)[:1])
        origin = dict(origin) if isinstance(origin, dict) else {None: origin}
        is_pooled, is_labelled = set(rows.scopes) == {POOLED}, rows.known is not None or pool.labels()
        windows: list[Iterable[Rows]] = []
        remembered = []
        for name, scope in pool.take(np.argsort(pool.times, kind="stable")).by_scope():
            shown = scope if is_labelled else replace(scope, known=None)  # so that the output has no column for them
            if not name:
                windows.append([shown])
            elif scope.positions.max() < 0:
                remembered.append(scope)
            else:
                parts, kept = self._cut(scope, origin, adapter.model.schema)
                windows.append(_as_rows(shown, "" if is_pooled else name + SEPARATOR, parts))
                remembered.append(scope.take(kept))
        if remembered:
            self.state = _as_state(adapter, Rows.join(remembered)) | {"origin": origin}
        return chain(*windows)

    def _windows(
        self,
        X: Data,
        times: Any,
        scopes: PerRow | None,
        ids: PerRow | None,
        known_labels: KnownLabels | None,
        new_classes: bool,
        given: OutsideArguments | None,
        method: str = "ep",
    ) -> tuple[Adapter, Iterable[Rows]]:
        adapter, rows = Adapter.of(self.model).parse(
            X, given, scopes=scopes, known_labels=known_labels, new_classes=new_classes
        )
        aligned = replace(Alignment.of(X, len(rows)), notices=rows.notices)
        names = [as_text(id_).strip() for id_ in (rows.positions + 1 if ids is None else aligned.align(ids, "ids"))]
        dates = None if times is None else as_times(aligned.align(times, "times"))
        issue(rows.notices, depth=1)
        windows = self.split(replace(rows, times=dates, ids=np.array(names, object), has_ids=ids is not None))
        labels: dict[Any, Any] = {}
        if new_classes:
            for window in (windows := list(windows)):
                labels |= window.labels_in_reach()
        return adapter.for_run(rows, method, warn, labels), windows

    def _cut(self, scope: Rows, origin: dict[Any, Any], schema: Schema) -> tuple[list[_Part], Integers]:
        """Of a scope's rows in order of time: each window's new ones with those that it draws on; and those to keep.

        A window draws on its own rows of earlier runs and on the latest rows before it, and never on a later window.
        What is kept is what the next run will draw on, and what this one would need in order to be repeated.

        ``origin`` has, under None, the date from which lengths of time are counted. Rows are counted from what it has
        under the scope's name, which is renewed here: the scope's last date, and the number of rows before that.
        """
        ticks, is_labelled = scope.times.astype(np.int64), pd.notna(scope.known)
        last, before = origin.get(scope.scopes[0], (0, 0))
        forgotten = max(before - ticks.searchsorted(last), 0)
        since = forgotten if self._counts_rows else origin[None][0]
        codes, names, _ = cut_windows(scope.times, self.every, scope.inputs, origin=since, schema=schema)

        def latest(rows: Integers, size: int) -> Integers:
            return np.union1d(rows[-size:], rows[is_labelled[rows]][-LABELLED_ROWS:]) if size else rows[:0]

        parts, past, members = [], codes[:0], codes[:0]
        for name, window in zip(names, pd.Series(codes).groupby(codes).indices.values(), strict=True):
            past, members = latest(np.append(past, members), self.past), window
            if (is_new := scope.positions[members] >= 0).any():
                parts.append((name, members[is_new], np.append(past, latest(members[~is_new], OPEN_WINDOW_ROWS))))
        kept = np.unique(np.r_[parts[0][2], past, latest(members, max(OPEN_WINDOW_ROWS, self.past))])
        origin[scope.scopes[0]] = ticks[-1], forgotten + len(scope) - (ticks[kept] == ticks[-1]).sum()
        return parts, kept


def _as_rows(scope: Rows, prefix: str, parts: list[_Part]) -> Iterator[Rows]:
    for name, own, past in parts:
        yield replace(scope.take(own), scopes=np.full(len(own), prefix + name, object), past=scope.take(past) or None)


def _adapted(adapter: Adapter, rows: Rows) -> Window:
    issue((scope := adapter.adapt(rows.with_past())).notices, depth=1)
    return Window(rows.scopes[0], rows.positions, scope)


def _merged(old: Rows, new: Rows) -> Rows:
    """Old rows, then new. A row that comes again replaces its old copy, and keeps its label if it has none.

    An id names the same row if its date or its content is the same too: some exports number each night's
    rows from 1. Rows with no ids are known by date and content.
    """

    def keys(rows: Rows) -> Iterator[tuple[Any, int]]:
        columns = zip(rows.scopes, rows.ids, rows.times.tolist(), rows.contents(), strict=True)
        for row, (scope, id_, time, content) in enumerate(columns):
            for key in [(id_, time), (id_, content)] if new.has_ids else [(time, content)]:
                yield (scope, key), row

    places, known = dict(keys(new)), new.known.copy()
    copies = {row: places[key] for key, row in keys(old) if key in places}
    for row, copy in copies.items():
        if known[copy] is None:
            known[copy] = old.known[row]
    return Rows.join([old.take(np.delete(np.arange(len(old)), list(copies))), replace(new, known=known)])


def _as_state(adapter: Adapter, rows: Rows) -> dict[str, Any]:
    inputs, outside, classes = rows.inputs, rows.outside or Outside(), rows.classes.tolist()
    return {name: getattr(rows, name) for name in _REMEMBERED} | {
        "inputs": {name: _plain(cells) for name, cells in inputs.items()} if hasattr(inputs, "columns") else inputs,
        "base_proba": None if outside.proba is None else dict(zip(classes, outside.proba.T, strict=True)),
        "base_labels": None if outside.answers is None else np.array([*classes, None], object)[outside.answers],
        "probe": _probe(adapter, rows),
    }


def _from_state(state: dict[str, Any], adapter: Adapter, new: Rows) -> Rows:
    """The remembered rows, if they can stand beside the ``new`` ones. Any model scores them afresh."""
    n, inputs, proba = len(state["ids"]), state["inputs"], state["base_proba"]
    if isinstance(inputs, dict):
        inputs = pd.DataFrame({name: cells if cells.ndim == 1 else list(cells) for name, cells in inputs.items()})
    # The fields that a state lacks, which no window reads of its past, are filled from any row.
    rows = replace(
        new.take(np.zeros(n, int)),
        **{name: state[name] for name in _REMEMBERED},
        inputs=inputs,
        positions=np.full(n, -1),
        keys=state["scopes"],
        outside=OutsideArguments(proba and pd.DataFrame(proba), state.get("base_labels")).read(
            new.classes, Alignment(n)
        ),
    )
    if (held := _layout(rows)) != (now := _layout(new)):
        raise InputError(f"the state holds {held}, but this run has {now}; start a new state")
    probe = _probe(adapter, rows)
    if probe.shape != state["probe"].shape or not np.allclose(probe, state["probe"]):
        warn("the model has changed since the state was saved; the new one rescores the remembered rows")
    return rows


def _probe(adapter: Adapter, rows: Rows) -> Any:
    first = replace(rows.take(np.arange(min(len(rows), _PROBE_ROWS))), notices=[])
    return np.zeros(0) if rows.outside else adapter.flat_proba(first)


def _plain(column: pd.Series) -> Any:
    """A column of vectors becomes a matrix, with NaN for a missing one."""
    if not (vectors := [cell for cell in column if isinstance(cell, LISTS)]):
        return column.to_numpy()
    return np.array([cell if np.ndim(cell) else np.full(len(vectors[0]), np.nan) for cell in column], float)


def _layout(rows: Rows) -> str:
    inputs, outside = rows.inputs, rows.outside
    layout = f"the columns {sorted(inputs)}" if hasattr(inputs, "columns") else f"{inputs.shape[1]} features"
    if outside:
        layout += " with another classifier's " + ("answers" if outside.proba is None else "scores")
    return layout
