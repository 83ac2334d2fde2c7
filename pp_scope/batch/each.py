"""Many scopes in memory: what `ScopeClassifier.adapt_each` returns, and what `predict` rests on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.output import Details, Extras, Outcome, Record, notices_of, predictor_paths, table_of
from pp_scope.batch.runner import Job, Spool, Workers, run
from pp_scope.errors import InputError, issue, warn
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import KnownLabels
from pp_scope.features.labels import scope_name
from pp_scope.io.output import PathLike
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows, drawn_column, joined

_SHOWN = ["rows", "status", "changed", "expected_error", "error_interval", "alerts"]


def outcomes_of(job: Job, chunks: Iterable[Rows]) -> list[Outcome]:
    """That of each scope, in order of first appearance."""
    spool, jobs = Spool(), job.adapter.parameters.get("n_jobs")
    for chunk in chunks:
        spool.add(chunk)
    found = {each.record.name: each for each in chain(*run(job, spool, Workers(1 if jobs is None else jobs)))}
    return [found[name] for name in spool.pieces]


def adapt_each(adapter: Adapter, rows: Rows, method: str = "ep", keep_scopes: bool = True) -> AdaptedScopes:
    """Adapt to each scope of ``rows``. It issues no warning: see ``notices``.

    Without ``keep_scopes``, the result holds only probabilities and records.
    """
    job = Job(adapter.for_run(rows, method, rows.note), Extras() if keep_scopes else None, keep_scopes=keep_scopes)
    return AdaptedScopes(job, replace(rows, positions=np.arange(len(rows))))


def predicted(adapter: Adapter, rows: Rows) -> tuple[Scope, pd.DataFrame]:
    """The `Scope` of one scope's rows, and the table that `predict` writes for them, in the order of the rows."""
    [outcome] = Job(adapter.for_run(rows, "ep", warn), Extras(), keep_scopes=True)(([rows], None))
    if outcome.scope is None:
        raise InputError(f"`predict` gives these rows flat predictions ({outcome.record.status})")
    return outcome.scope, outcome.table.reset_index(drop=True)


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

    def __init__(self, job: Job, rows: Rows) -> None:
        self._job, self._rows, self.target, self.classes = job, rows, job.target, job.target.classes
        outcomes = outcomes_of(job, [rows])
        records, positions, proba, flat, *_ = zip(*outcomes, strict=True)
        self.records: list[Record] = list(records)
        self.notices: list[Warning] = rows.notices + notices_of(records, outcomes)
        order = np.argsort(joined(positions))
        self.proba, self.flat_proba = joined(proba)[order], joined(flat)[order]
        self._outcomes = {outcome.record.name: outcome for outcome in outcomes}
        keys = rows.scopes if rows.keys is None else rows.keys
        self._keys = {name: keys[each.positions[0]] if name else None for name, each in self._outcomes.items()}

    def __getitem__(self, key: Any) -> Scope:
        outcome = self._outcomes[scope_name(key)]
        if outcome.scope is None:
            raise KeyError(f"{key!r} has flat predictions and no Scope: {outcome.record.status}")
        return outcome.scope

    def __iter__(self) -> Iterator[Any]:
        return (key for name, key in self._keys.items() if self._outcomes[name].scope)

    def __len__(self) -> int:
        return len([*iter(self)])

    def __repr__(self) -> str:
        return self.health()[_SHOWN].to_string(max_rows=20, max_colwidth=60)

    def _repr_html_(self) -> str:
        return self.health()[_SHOWN].to_html(max_rows=40)

    @property
    def labels(self) -> Any:
        """Each row's most probable class, or its list of tags."""
        return self.target.labels(self.proba)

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
        outcomes = self._again(random_labels, extras=Extras(max_error, confidence, flat_proba, reasons))
        doubts = []  # What stands between a scope and ``max_error`` shows as a further alert.
        for (record, *_, scope), first in zip(outcomes, self.records, strict=True):
            if max_error and scope:
                said = [alert for alert in record.health["alerts"] if alert not in first.health["alerts"]]
                if random_labels is not None and "random_labels" not in record.health:
                    said.append("it has no random label, so nothing is guaranteed")
                doubts.append(replace(record, warnings=said))
        issue(notices_of(doubts))
        return table_of(outcomes).assign(scope=self._ids(self._rows.scopes)).set_axis(self._rows.ids)

    def health(self, random_labels: KnownLabels | None = None) -> pd.DataFrame:
        """A row for each scope, with its rows, status and `Scope.health`.

        ``random_labels`` are the true labels of rows from `draw`, which make the intervals valid: a Series on X's
        index, {row position: label}, or a label or blank for every row. Blank ones are skipped.
        """
        records = self.records if random_labels is None else self._records(random_labels=random_labels)
        table = [{"rows": each.rows, "status": each.status, "changed": each.changed} | each.health for each in records]
        return pd.DataFrame(table, self._ids(self._keys))

    def suggest(self, n: int = 10) -> pd.DataFrame:
        """The ``n`` rows most worth labelling over all scopes, the best first, on X's index."""
        return self._sheet(Details(suggest=n), n, "suggested")

    def draw(self, n: int = 30, seed: int = 0) -> pd.DataFrame:
        """``n`` random rows of each scope, on X's index. Fill in ``label``, and pass that column to `health`."""
        return self._sheet(Details(draw=n, seed=seed), n, "drawn")

    def report(self, path: PathLike) -> None:
        """Write the page of ``predict --report``."""
        from pp_scope.reports.predict import write_report

        write_report(path, self._records(inspect=Details(report=True)))

    def save_predictors(self, folder: PathLike) -> dict[Any, Path]:
        """Save each scope's predictor in the folder, for serving. Returns each scope's file."""
        by_name = predictor_paths(folder, self._outcomes)
        paths = {key: by_name[scope_name(key)] for key in self}
        for key, path in paths.items():
            self[key].predictor.save(path)
        return paths

    def _ids(self, names: Iterable[str]) -> pd.Index:
        """These scopes' ids as they were given. Beside a blank, whole numbers must not become floats."""
        ids = list(map(self._keys.get, names))
        return pd.Index(ids, object if "" in self._keys else None, name="scope", tupleize_cols=False)

    def _again(self, random_labels: KnownLabels | None = None, **changes: Any) -> list[Outcome]:
        """The outcomes that the run would have had with these labels, and these changes to its `Job`."""
        job, rows = replace(self._job, **changes), self._rows
        if random_labels is not None:
            rows = replace(rows, drawn=drawn_column(random_labels, self.target, Alignment(len(rows), rows.ids)))
        return [
            job.outcome(rows.take(positions), proba, flat, scope, record.status)
            for record, positions, proba, flat, *_, scope in self._outcomes.values()
        ]

    def _records(self, **changes: Any) -> list[Record]:
        return [outcome.record for outcome in self._again(**changes)]

    def _sheet(self, details: Details, n: int, kind: str) -> pd.DataFrame:
        if not isinstance(n, Integral) or n < 0:
            raise InputError(f"n must be a number of rows, zero or more; got {n!r}")
        table = details.sheet(self._records(inspect=details, extras=None), kind)
        return table.set_axis(self._rows.ids.take(table.index))
