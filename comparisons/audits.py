"""The audit's verdicts on the default, on the first task of every suite and on more of Reuters."""

from __future__ import annotations

import time
from typing import Any

from comparisons import results
from comparisons.data import SUITES, tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope.audit.run import MAX_DRAWS
from pp_scope.inference.sampling import MAX_ROWS

#: Each of Reuters' six pairs of labels has five tasks in a row.
AUDITED = [(suite, place, False) for suite in SUITES for place in ((0, 10, 20) if suite == "reuters" else (0,))]
#: The strongly coupled scopes of two classes also get the largest audit that there is.
AUDITED += [("amazon", 0, True), ("newsgroups", 0, True)]
#: Otherwise larger scopes are sampled, to keep each audit to a minute or two.
ROWS = 800


def measure_one(suite: str, place: int, largest: bool) -> dict[str, Any]:
    task = tasks(suite)[place]
    scope, started = adapted(fitted(task.train), task.scope), time.perf_counter()
    rows = len(task.scope)
    usual = rows if rows <= ROWS else ROWS // 2
    result = scope.audit(rows=MAX_ROWS, draws=MAX_DRAWS) if largest else scope.audit(rows=usual)
    gaps = result.evidence.labels.drop_duplicates("row")["gap"]
    return {
        "suite": suite,
        "rows": rows,
        "audited": len(gaps),
        "strength": round(scope.network.coupling_strength, 1),
        "verdict": str(result.verdict),
        "mean_gap": round(result.mean_gap, 5),
        "max_gap": round(result.max_gap, 3),
        "rows_beyond": int((gaps > 0.05).sum()),
        "reason": result.reasons[0],
        "seconds": round(time.perf_counter() - started),
    }


def publish() -> None:
    rows = [
        [
            found["suite"],
            f"{found['rows']:,}" if found["audited"] == found["rows"] else f"{found['audited']:,} of {found['rows']:,}",
            f"{found['strength']:.1f}",
            found["verdict"],
            f"{found['mean_gap']:.4f}",
            f"{found['max_gap']:.3f}",
            found["rows_beyond"],
            found["seconds"],
        ]
        for found in results.load("audits")["audits"]
    ]
    header = ["Suite", "Rows", "ρ", "Verdict", "Mean gap", "Largest gap", "Rows beyond 0.05", "Seconds"]
    results.publish("audit.md", "verdicts", results.table(header, rows))


if __name__ == "__main__":
    results.command(
        "audits", __doc__, lambda: {"audits": [measure_one(*each) for each in tracked("Audits", AUDITED)]}, publish
    )
