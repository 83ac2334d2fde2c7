"""What a run gathers from each scope while it has it, since a file's scopes are not kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from pp_scope.batch import asking
from pp_scope.batch.output import own_review
from pp_scope.batch.rows import SEPARATOR, Rows
from pp_scope.scope.digest import digest
from pp_scope.scope.result import Scope

#: The details that quote the user's rows. They are for files that the user asked for, and stay out of logs.
QUOTING = ("report", "suggested", "drawn")


@dataclass(frozen=True)
class Details:
    """An ``inspect`` for `predict_to_file`: the scope's summary and, as asked, what a report or a sheet needs."""

    report: bool = False
    suggest: int = 0
    draw: int = 0

    def __call__(self, scope: Scope, rows: Rows) -> dict[str, Any]:
        details = _own_summary(scope, len(rows))
        if rows.base_labels is not None:
            details["doubted"] = [str(rows.ids[row]) for row in scope.doubted() if row < len(rows)]
        if self.report:
            review = own_review(scope, rows, np.arange(len(rows)))
            details["report"] = digest(scope, rows.inputs, rows.ids, review, rows.times)
            if window := details["report"]["window"]:
                window |= {"stream": rows.scopes[0].rpartition(SEPARATOR)[0], "earlier_labels": _earlier_labels(rows)}
        if self.suggest:
            details["suggested"] = asking.offer(scope, rows, self.suggest)
        if self.draw:
            details["drawn"] = asking.draw(scope, rows, self.draw)
        return details


def _own_summary(scope: Scope, n: int) -> dict[str, Any]:
    """`Scope.summary`, but with the rows, changes and class mix of the first ``n`` alone. The rest are their past."""
    if n == len(scope.proba):
        return scope.summary()
    return scope.summary() | {
        "rows": n,
        "past_rows": len(scope.proba) - n,
        "changed": int(scope.changed[:n].sum()),
        "class_mix": dict(zip(map(str, scope.classes), scope.proba[:n].mean(axis=0).tolist(), strict=True)),
    }


def _earlier_labels(rows: Rows) -> list[str]:
    """A key for each labelled row of an earlier run that this window drew on. Several windows may draw on one."""
    past = rows.past
    if not past or past.times is None:
        return []
    labelled = np.array(list(past.known_labels), dtype=np.intp)
    return [f"{past.scopes[row]} {past.ids[row]} {past.times[row]}" for row in labelled[past.positions[labelled] < 0]]
