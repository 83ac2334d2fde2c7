"""The report of what was learned in each scope. Its size is bounded, however large the run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from pp_scope.batch.rows import POOLED, Rows
from pp_scope.batch.work import Record
from pp_scope.errors import InputError
from pp_scope.features.inputs import as_inputs
from pp_scope.io.output import PathLike, atomic_write
from pp_scope.reports.digest import inspect
from pp_scope.reports.page import render
from pp_scope.reports.trends import colour, trends
from pp_scope.streams.rows import names

if TYPE_CHECKING:
    from pp_scope import Scope

LISTED_SCOPES = 500
DETAIL_BYTES = 2_500_000
MIX_CLASSES = 12  # the largest, in a scope's bar


def write_scope_report(path: PathLike, scope: Scope, X: Any, ids: Any = None) -> None:
    """The report of one scope, which was adapted to ``X``."""
    inputs: Any = as_inputs(X)
    n = len(scope.proba)
    if inputs.shape[0] != n:
        raise InputError(f"the scope has {n} rows, but X has {inputs.shape[0]}; pass the X that it was adapted to")
    rows = Rows(np.arange(n), names(range(n) if ids is None else ids, n, "ids"), np.full(n, POOLED), inputs)
    details = inspect(scope, rows)
    write_report(path, [Record(POOLED, n, scope.status, details["changed"], details=details)])


def write_report(path: PathLike, records: Sequence[Record]) -> None:
    """Where there are too many scopes to show, those that need attention come first, then the largest."""
    by_need = sorted(range(len(records)), key=lambda i: (records[i].status == "ok", -records[i].rows))
    listed = {i: _overview(i, records[i]) for i in sorted(by_need[:LISTED_SCOPES])}
    room = DETAIL_BYTES
    for i in by_need[:LISTED_SCOPES]:
        section = render("predict_scope.html", scope=listed[i], colour=colour, opened=len(records) <= 3)
        room -= len(section.encode(errors="replace"))
        if room < 0:
            break
        listed[i]["section"] = Markup(section)
    shown_trends, more_trends = trends(records)
    page = render(
        "predict.html",
        scopes=list(listed.values()),
        count=len(records),
        detailed=sum(scope["section"] is not None for scope in listed.values()),
        rows=sum(record.rows for record in records),
        changed=sum(record.changed for record in records),
        adapted=sum(record.status == "ok" for record in records),
        known=sum(record.details.get("report", {}).get("known_labels", 0) for record in records),
        unit="window" if any(scope["report"] and scope["report"]["window"] for scope in listed.values()) else "scope",
        trends=shown_trends,
        more_trends=more_trends,
        colour=colour,
    )
    with atomic_write(path, "wb") as handle:
        handle.write(page.encode(errors="replace"))


def _overview(number: int, record: Record) -> dict[str, Any]:
    report = record.details.get("report")
    largest = np.sort(np.argsort(report["mix"])[::-1][:MIX_CLASSES]).tolist() if report else []
    return {
        "anchor": f"scope-{number + 1}",
        "record": replace(record, name=record.name or "(no scope or date)"),
        "tone": "good" if record.status == "ok" else "bad" if record.failed else "warn",
        "summary": record.details,
        "report": report,
        "largest": largest,
        "section": None,
    }
