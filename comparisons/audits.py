"""Audits of whole scopes, and EP's error against exact methods by strength, scope size and class count."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import FIELD_SUITES, field_tasks, group_task, large_scope, tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope import Network, Scope, infer

#: Above what the default chooses, and still inside the trusted range.
STRONG = {"amazon": 9.0, "newsgroups": 12.0}
_FLAT = "On {name} the default kept the flat model ({status}), so that audit had nothing to test."
_FAILED = "On {name}, at ρ = {strength:.2f}: {}"

STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
#: With more than four classes, the chains have stopped mixing by the last of these.
MANY_CLASS_STRENGTHS = STRENGTHS[:4]
#: (classes, rows) that can be enumerated, each drawn with many seeds.
TINY, TINY_SEEDS = ((2, 16), (3, 9), (4, 8)), 5
#: The separation of the classes in the synthetic global scores, in units of their noise.
EVIDENCE = {"timid": 0.3, "clear": 2.0}
#: (suite or "synthetic", classes, rows) to sample. A suite gives a seeded sample of its first task's scope.
SAMPLED = (
    *(("amazon", 2, rows) for rows in (30, 100, 350)),
    ("synthetic", 2, 100),
    ("reuters-4", 4, 100),
    *(("newsgroups", classes, 100) for classes in (8, 20)),
)
DRAWS = 2000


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


def measure_one(table: str, name: str, scope: Scope) -> dict[str, Any]:
    started = time.process_time()
    audit = scope.audit()
    seconds, found, network = time.process_time() - started, audit.to_dict(), scope.network
    kept = ("verdict", "reference", "rows_audited", "strength", "mean_gap", "max_gap", "labels_differing", "reasons")
    return {key: found[key] for key in kept} | {
        "table": table,
        "name": name,
        "status": scope.status,
        "classes": network.n_classes,
        "processor_seconds": round(seconds),
    }


def publish_audits() -> None:
    audits = results.load("audits")["audits"]
    columns = {
        "Scope": "{name}",
        "Rows": "{rows_audited:,}",
        "Classes": "{classes}",
        "ρ": "{strength:.2f}",
        "Reference": "{reference}",
        "Verdict": "{verdict}",
        "Mean gap": "{mean_gap:.4f}",
        "Largest gap": "{max_gap:.3f}",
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
    results.show("audit-scopes", "\n\n".join([results.table(list(columns), rows), *notes]))


def synthetic(n_classes: int, n_rows: int, evidence: float, seed: int) -> Network:
    """Unit rows of about 12 words, each three times as likely in its own class, with noisy global logits."""
    rng, n_words = np.random.default_rng(seed), 30 + 2 * n_rows
    labels, leaning = rng.integers(n_classes, size=n_rows), np.arange(n_words) % n_classes
    rates = np.where(labels[:, None] == leaning, 3.0, 1.0) / np.sqrt(1 + np.arange(n_words))
    words = rng.random(rates.shape) < 12 * rates / rates.sum(axis=1, keepdims=True)
    words = words[:, words.sum(axis=0) > 1]
    features = words / np.sqrt(np.maximum(words.sum(axis=1, keepdims=True), 1))
    # These are the true log-likelihoods of a unit-variance signal, so the global model is calibrated.
    logits = evidence * (evidence * np.eye(n_classes)[labels] + rng.standard_normal((n_rows, n_classes)))
    return Network(logits, features, centre=True, intercept_variance=2 / (n_classes * n_rows))


def real(suite: str, n_classes: int, n_rows: int) -> Network:
    task = tasks(suite)[0] if n_classes <= 4 else group_task(n_classes)
    scope = task.scope.sample(min(n_rows, len(task.scope)), random_state=0)
    return adapted(fitted(task.train, strength=1.0), scope).network


def networks() -> Iterator[tuple[str, Network]]:
    for (n_classes, n_rows), name, seed in product(TINY, EVIDENCE, range(TINY_SEEDS)):
        yield f"synthetic, {name}", synthetic(n_classes, n_rows, EVIDENCE[name], seed)
    for source, n_classes, n_rows in SAMPLED:
        if source == "synthetic":
            yield source, synthetic(n_classes, n_rows, 1.0 if n_classes <= 4 else EVIDENCE["clear"], 0)
        else:
            yield source, real(source, n_classes, n_rows)


def measure_network(network: Network) -> dict[str, Any]:
    tiny = (network.n_classes, network.n_rows) in TINY
    with warnings.catch_warnings(action="ignore"):  # Many of these strengths are beyond the trusted range.
        ep, reference = infer(network), infer(network, "exact") if tiny else infer(network, "gibbs", draws=DRAWS)
    gaps = np.abs(ep.proba - reference.proba)
    figures = {"max_gap": round(float(gaps.max()), 4), "mean_gap": round(float(gaps.mean()), 4)}
    return figures | {"mixed": reference.converged, "converged": ep.converged}


def measure() -> dict[str, Any]:
    runs = [
        {"source": source, "classes": network.n_classes, "rows": network.n_rows, "strength": strength}
        | measure_network(network.with_strength(strength))
        for source, network in tracked("Networks", list(networks()))
        for strength in (STRENGTHS if network.n_classes <= 4 else MANY_CLASS_STRENGTHS)
    ]
    return {"audits": [measure_one(*each) for each in scopes()], "runs": pd.DataFrame(runs).to_dict("list")}


def publish() -> None:
    publish_audits()
    rows = []
    for key, own in pd.DataFrame(results.load("audits")["runs"]).groupby(["classes", "rows", "source"]):
        cells = [
            f"{cell['max_gap'].median():.3f}" if cell["mixed"].all() else "?" for _, cell in own.groupby("strength")
        ]
        rows.append([*key, *cells, *[""] * (len(STRENGTHS) - len(cells))])
    header = ["Classes", "Rows", "Scope", *(f"ρ = {strength:g}" for strength in STRENGTHS)]
    results.show("audit-map", results.table(header, rows))


if __name__ == "__main__":
    results.command("audits", __doc__, measure, publish)
