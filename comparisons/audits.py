"""Audits of whole scopes: the first task of each field suite, two large scopes, and two strongly coupled ones."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from comparisons import results
from comparisons.data import FIELD_SUITES, field_tasks, large_scope, tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope import Network, Scope
from pp_scope.inference import solve
from pp_scope.inference.ep.driver import default_precision
from pp_scope.inference.ep.layout import lay_out

PAGE = "measurements/health.md"
#: Above what the default chooses, and still inside the trusted range.
STRONG = {"amazon": 9.0, "newsgroups": 12.0}
_FLAT = "On {name} the default kept the flat model ({status}), so that audit had nothing to test."
_FAILED = "On {name}, at ρ = {strength:.2f}: {}"


def scopes() -> Iterator[tuple[str, str, Scope]]:
    """The table that each scope belongs in, its name, and the scope as production adapts it."""
    for suite in tracked("Field suite", FIELD_SUITES):
        task = field_tasks(suite)[0]
        yield "field", suite, adapted(fitted(task.train, by_scope=True), task.scope)
    for name, task in (("amazon", tasks("amazon")[0]), ("The large scope", large_scope())):
        yield "large", name, adapted(fitted(task.train), task.scope)
    for suite, strength in STRONG.items():
        task = tasks(suite)[0]
        yield "strong", suite, adapted(fitted(task.train, strength=strength), task.scope)


def quadrature_share(network: Network) -> float:
    """The share of the non-zeros whose feature gets quadrature."""
    precision = default_precision(network)
    refined = lay_out(network, precision.dtype, precision.quadrature_threshold).edges.features
    return float(np.isin(network.local_features.indices, refined).sum() / max(network.local_features.nnz, 1))


def measure_one(table: str, name: str, scope: Scope) -> dict[str, Any]:
    started = time.process_time()
    audit = scope.audit()
    seconds, found, network = time.process_time() - started, audit.to_dict(), scope.network
    plain = np.abs(solve(network, correct=False).proba - audit.evidence.sampled.proba)
    kept = ("verdict", "reference", "rows_audited", "strength", "mean_gap", "max_gap", "labels_differing", "reasons")
    return {key: found[key] for key in kept} | {
        "table": table,
        "name": name,
        "status": scope.status,
        "classes": network.n_classes,
        "draws": found[found["method"]]["draws"],
        "quadrature": quadrature_share(network),
        "uncorrected_mean_gap": plain.mean(),
        "uncorrected_max_gap": plain.max(),
        "processor_seconds": round(seconds),
    }


def publish() -> None:
    audits = results.load("audits")["audits"]
    columns = {
        "Scope": "{name}",
        "Rows": "{rows_audited:,}",
        "Classes": "{classes}",
        "ρ": "{strength:.2f}",
        "Quadrature": "{quadrature:.0%}",
        "Reference": "{reference}",
        "Verdict": "{verdict}",
        "Mean gap": "{mean_gap:.4f}",
        "Largest gap": "{max_gap:.3f}",
        "Uncorrected": "{uncorrected_max_gap:.3f}",
        "Labels that change": "{labels_differing}",
        "Seconds": "{processor_seconds}",
    }
    field = [found for found in audits if found["table"] == "field"]
    largest = {key: max(found[key] for found in field) for key, value in field[0].items() if isinstance(value, Real)}
    verdicts = Counter(found["verdict"] for found in field)
    summary = largest | {
        "name": f"Field suite, the most of {len(field)}",
        "reference": ", ".join(sorted({found["reference"] for found in field})),
        "verdict": ", ".join(f"{count} {verdict}" for verdict, count in sorted(verdicts.items())),
    }
    shown = [summary, *(found for found in audits if found["table"] != "field")]
    rows = [[cell.format(**found) for cell in columns.values()] for found in shown]
    notes = [_FLAT.format(**found) for found in audits if found["status"] != "ok"]
    notes += [_FAILED.format(found["reasons"][0], **found) for found in audits if found["verdict"] != "agree"]
    results.publish(PAGE, "audits", "\n\n".join([results.table(list(columns), rows), *notes]))


if __name__ == "__main__":
    results.command("audits", __doc__, lambda: {"audits": [measure_one(*each) for each in scopes()]}, publish)
