"""Many scopes in memory: what `ScopeClassifier.adapt_each` returns, and what `predict` rests on."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch import asking
from pp_scope.batch.details import Details
from pp_scope.batch.memory import estimate_bytes
from pp_scope.batch.output import Extras, Outcome, joined_table, own_review
from pp_scope.batch.pools import Workers, run_tasks
from pp_scope.batch.predictors import predictor_paths
from pp_scope.batch.record import NO_SCOPE, Record, notices_of
from pp_scope.batch.rows import Rows, by_position
from pp_scope.batch.work import Job, Task, bundles, health_of
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import KnownLabels
from pp_scope.features.labels import cells, scope_name
from pp_scope.features.tags import as_lists, given_tags
from pp_scope.io.output import PathLike
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.result import Scope


def adapt_each(
    adapter: Adapter,
    rows: Rows,
    *,
    keys: Mapping[str, Hashable] | None = None,
    index: pd.Index | None = None,
    class_mixes: Mapping[str, Any] | None = None,
    method: str = "ep",
    n_jobs: int | None = None,
    keep_scopes: bool = True,
) -> AdaptedScopes:
    """Adapt to each scope of ``rows``, whose positions count from 0. It issues no warning: see ``notices``.

    ``keys`` holds the user's own id for each scope's name, and ``index`` the labels of the rows. Without
    ``keep_scopes``, the result holds only probabilities and records.
    """
    adapter, rows = rows.ready(adapter)
    notes: list[str] = []
    adapter = adapter.vetted(rows.labels_in_reach, rows.classes(adapter), notes.append)
    job = Job(adapter, method, class_mixes or {}, Extras() if keep_scopes else None, keep_scopes=keep_scopes)
    workers, members, classes = Workers(1 if n_jobs is None else n_jobs), rows.members(), rows.classes(adapter)
    whole = estimate_bytes(rows, len(classes)) if workers.jobs != 1 else 0
    needs = [whole * len(own) // len(rows) for own in members.values()]
    sizes = sorted(((name, len(own)) for name, own in members.items() if name), key=lambda size: -size[1])

    def tasks() -> Iterator[Task]:
        if "" in members:
            yield Task(rows.take(members[""]), NO_SCOPE)
        for names in bundles(sizes):
            yield Task(rows.take(np.concatenate([members[name] for name in names])))

    with workers.start(job, needs) as pool, closing(run_tasks(pool, job, tasks())) as done:
        found = {outcome.record.name: outcome for _, outcomes in done for outcome in outcomes}
    outcomes = [found[name]._replace(members=own) for name, own in members.items()]
    index = pd.RangeIndex(len(rows)) if index is None else index
    run = AdaptedScopes(rows, outcomes, adapter.all_classes, keys or {}, index)
    run.notices[:0] = map(ScopeWarning, notes)
    return run


class AdaptedScopes(Mapping[Any, Scope]):
    """Each scope's id and its `Scope`, in order of first appearance; and all their rows together, in X's order.

    A scope in which an error arose has no `Scope`. Its rows have flat predictions, as have those with no scope.

    Attributes
    ----------
    proba, flat_proba
        (n, K) probabilities after and before adapting, in the order of ``classes``. Those end with the new
        classes of all scopes, and a row has probability zero for one that its own scope lacks.
    records
        For every scope, failed or not: its name, rows, status, changed rows, warnings and health.
    notices
        The warnings that the run earned.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, rows: Rows, outcomes: list[Outcome], classes: Any, keys: Mapping[str, Hashable], index: pd.Index
    ) -> None:
        self._rows, self._index = rows, index
        self._outcomes = {keys.get(o.record.name, o.record.name) if o.record.name else None: o for o in outcomes}
        self._by_name = {outcome.record.name: outcome for outcome in outcomes}
        self.classes, self._thresholds = classes, outcomes[0].thresholds if outcomes else None
        self.records: list[Record] = [outcome.record for outcome in outcomes]
        self.notices: list[Warning] = notices_of(self.records, (n for outcome in outcomes for n in outcome.notices))
        self.proba: Floats = np.empty((len(rows), len(classes)))
        self.flat_proba: Floats = np.empty_like(self.proba)
        for outcome in outcomes:
            self.proba[outcome.members], self.flat_proba[outcome.members] = outcome.proba, outcome.flat_proba

    def __getitem__(self, key: Any) -> Scope:
        outcome = self._by_name.get(scope_name(key))
        if outcome is None:
            raise KeyError(key)
        if outcome.scope is None:
            raise KeyError(f"{key!r} has flat predictions and no Scope: {outcome.record.status}")
        return outcome.scope

    def __iter__(self) -> Iterator[Any]:
        return (key for key, outcome in self._outcomes.items() if outcome.scope)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._overview().to_string(max_rows=20, max_colwidth=60)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self._overview().to_html(max_rows=40)}"

    @property
    def labels(self) -> Any:
        """Each row's most probable class, or its list of tags."""
        if self._thresholds is not None:
            return as_lists(self.proba >= self._thresholds, self.classes)
        return self.classes[self.proba.argmax(axis=1)]

    def to_frame(
        self,
        max_error: float | None = None,
        *,
        confidence: bool = False,
        flat_proba: bool = False,
        reasons: bool = False,
        random_labels: KnownLabels | None = None,
    ) -> pd.DataFrame:
        """The table that ``pp-scope predict`` writes, on X's index. The arguments add columns: see `Extras`.

        ``random_labels``, as for `health`, guarantee ``max_error`` in each scope that has some.
        """
        extras, rows, classes = Extras(max_error, confidence, flat_proba, reasons), self._rows, self.classes.tolist()
        if random_labels is not None:
            rows = replace(rows, drawn=self._aligned(random_labels))
        if max_error:
            self._warn_of_review(rows, max_error)
        parts = [(rows, o._replace(cells=extras.cells(o, rows, classes))) for o in self._outcomes.values()]
        table = joined_table(parts, self.classes)
        keys = {outcome.record.name: key for key, outcome in self._outcomes.items()}
        table["scope"] = pd.Series([keys[name] for name in rows.scopes], dtype=object).infer_objects()
        return table.set_axis(self._index)

    def health(self, random_labels: KnownLabels | None = None) -> pd.DataFrame:
        """A row for each scope, with its rows, status and `Scope.health`.

        ``random_labels`` are the true labels of rows from `draw`, which make the intervals valid: a Series on X's
        index, {row position: label}, or a label or blank for every row. Blank ones are skipped.
        """
        drawn, table = self._aligned(random_labels), []
        for outcome in self._outcomes.values():
            record, labels = outcome.record, by_position(drawn, outcome.members)
            health = health_of(outcome, labels) if labels else record.health
            table.append({"rows": record.rows, "status": record.status, "changed": record.changed} | health)
        return pd.DataFrame(table, pd.Index(list(self._outcomes), name="scope", tupleize_cols=False))

    def suggest(self, n: int = 10) -> pd.DataFrame:
        """The ``n`` rows most worth labelling over all scopes, the best first, on X's index."""
        offers = [asking.offer(scope, rows, n) for scope, rows in self._adapted()]
        return self._sheet(asking.share_suggestions(offers, n), asking.SUGGESTED)

    def draw(self, n: int = 30, seed: int = 0) -> pd.DataFrame:
        """``n`` random rows of each scope, on X's index. Fill in ``label``, and pass that column to `health`."""
        if not isinstance(n, Integral) or n < 0:
            raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
        entries = [entry for scope, rows in self._adapted() for entry in asking.draw(scope, rows, n, seed)]
        return self._sheet(entries, asking.DRAWN)

    def report(self, path: PathLike) -> None:
        """Write the page of ``predict --report``."""
        from pp_scope.reports.predict import write_report

        details = {rows.scopes[0]: Details(report=True)(scope, rows) for scope, rows in self._adapted()}
        write_report(path, [replace(r, details=details.get(r.name, {})).as_dict() for r in self.records])

    def save_predictors(self, folder: PathLike) -> dict[Any, Path]:
        """Save each scope's predictor in the folder, for serving. Returns each scope's file."""
        by_name = predictor_paths(folder, [record.name for record in self.records])
        paths = {key: by_name[self._outcomes[key].record.name] for key in self}
        for key, path in paths.items():
            self[key].predictor.save(path)
        return paths

    def _warn_of_review(self, rows: Rows, max_error: float) -> None:
        records = []
        for outcome in (outcome for outcome in self._outcomes.values() if outcome.record.name):
            review = outcome.scope and own_review(outcome.scope, rows, outcome.members)
            unsure = (
                review
                and rows.drawn is not None
                and review.wrong is None
                and "it has no random label, so nothing is guaranteed"
            )
            said = [text for text in (review and review.shortfall(max_error), unsure) if text]
            records.append(replace(outcome.record, status="", warnings=said))
        issue(notices_of(records), depth=1)

    def _adapted(self) -> Iterator[tuple[Scope, Rows]]:
        return ((o.scope, self._rows.take(o.members)) for o in self._outcomes.values() if o.scope)

    def _sheet(self, entries: list[asking.Entry], columns: list[str]) -> pd.DataFrame:
        table = asking.sheet(entries, columns)
        return table.set_axis(self._index[table.index])

    def _aligned(self, labels: KnownLabels | None) -> Any:
        if labels is None:
            return None
        if self._thresholds is not None:
            rows = Alignment(len(self._rows), None if isinstance(labels, Mapping) else self._index)
            return given_tags(labels, self.classes, rows, "random_labels").cells(self.classes)
        if not isinstance(labels, pd.Series | Mapping):
            every_row = Alignment(len(self._rows), self._index).align(labels, "random_labels")
            labels = dict(enumerate(cells(every_row, "random_labels")))
        if isinstance(labels, pd.Series):
            if not self._index.is_unique:
                raise InputError("X's index repeats a value, so give random_labels as {row position: label}")
            places, values = self._index.get_indexer(labels.index).tolist(), labels.tolist()
        else:
            places, values = list(labels), list(labels.values())
        aligned = np.full(len(self._rows), None)
        for place, name, label in zip(places, labels.keys(), values, strict=True):
            if place not in range(len(aligned)):
                raise InputError(f"random_labels names the row {name!r}, which X does not have")
            aligned[place] = None if pd.isna(label) or not str(label).strip() else label
        return aligned

    def _headline(self) -> str:
        changed = sum(record.changed for record in self.records)
        return f"{len(self._rows):,} rows in {len(self.records):,} scope(s); {changed:,} differ from flat"

    def _overview(self) -> pd.DataFrame:
        table = self.health()
        if "alerts" not in table:
            return table
        spans = zip(table["expected_error"], table["error_interval"], strict=True)
        errors = [f"{error:.1%} ({low:.0%} to {high:.0%})" for error, (low, high) in spans]
        return table[["rows", "status", "changed"]].assign(expected_error=errors, alerts=table["alerts"].map(" ".join))
