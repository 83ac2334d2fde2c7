"""Where EP can be trusted: its error against enumeration and NUTS, by strength, scope size and class count."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from comparisons import results
from comparisons.data import group_task, tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope import Network, Posterior, infer
from pp_scope.audit import audit
from pp_scope.inference.trust import trusted_strength
from pp_scope.learning.default.planner import Planner

STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
#: With more than four classes, NUTS has stopped mixing by the last of these.
MANY_CLASS_STRENGTHS = STRENGTHS[:4]
#: (classes, rows) that can be enumerated, each drawn with many seeds.
TINY, TINY_SEEDS = ((2, 16), (3, 9), (4, 8)), 5
#: The separation of the classes in the synthetic global scores, in units of their noise.
EVIDENCE = {"timid": 0.3, "clear": 2.0}
#: (suite or "synthetic", classes, rows) for NUTS. A suite gives a seeded sample of its first task's scope.
SAMPLED = (
    *((source, 2, rows) for rows in (30, 100, 350) for source in ("reuters", "youtube", "amazon")),
    ("synthetic", 2, 100),
    ("reuters-4", 4, 100),
    ("synthetic", 4, 100),
    *(("newsgroups", classes, rows) for classes in (8, 20) for rows in (30, 100)),
    ("synthetic", 40, 60),
)
#: A map needs less precision than a verdict: half an audit's draws, and a looser R-hat.
DRAWS, MAX_R_HAT = 500, 1.05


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
    return adapted(fitted(task.train), scope, Planner(), strength=1.0).network


def networks() -> Iterator[tuple[str, Network]]:
    for (n_classes, n_rows), name, seed in product(TINY, EVIDENCE, range(TINY_SEEDS)):
        yield f"synthetic, {name}", synthetic(n_classes, n_rows, EVIDENCE[name], seed)
    for source, n_classes, n_rows in SAMPLED:
        if source == "synthetic":
            yield source, synthetic(n_classes, n_rows, 1.0 if n_classes <= 4 else EVIDENCE["clear"], 0)
        else:
            yield source, real(source, n_classes, n_rows)


def timed(network: Network, method: str) -> tuple[Posterior, float]:
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it is recorded
        return infer(network, method), time.perf_counter() - began


def measure_network(network: Network) -> dict[str, Any]:
    timed(network, "ep")  # compile
    (ep, ep_seconds), mixed = timed(network, "ep"), True
    if (network.n_classes, network.n_rows) in TINY:
        reference, seconds = timed(network, "exact")
    else:
        result = audit(network, posterior=ep, draws=DRAWS)
        reference, seconds, modes = result.evidence.nuts, result.seconds["nuts"], result.modes().query("not negligible")
        mixed = result.evidence.checks[0].value <= MAX_R_HAT and (len(modes) == 1 or modes["entries"].min() >= 10)
    gaps = np.abs(ep.proba - reference.proba)
    figures = {"max_gap": gaps.max(), "mean_gap": gaps.mean(), "ep_seconds": ep_seconds, "seconds": seconds}
    return {name: round(float(value), 4) for name, value in figures.items()} | {
        "mixed": bool(mixed),
        "converged": ep.converged,
    }


def measure() -> dict[str, Any]:
    runs = [
        {"source": source, "classes": network.n_classes, "rows": network.n_rows, "strength": strength}
        | measure_network(network.with_strength(strength))
        for source, network in tracked("Networks", list(networks()))
        for strength in (STRENGTHS if network.n_classes <= 4 else MANY_CLASS_STRENGTHS)
    ]
    return {"runs": pd.DataFrame(runs).to_dict("list")}


def publish() -> None:
    runs = pd.DataFrame(results.load("trust_map")["runs"])
    rows, times = [], []
    for (classes, n_rows, source), own in runs.groupby(["classes", "rows", "source"]):
        cells = []
        for strength, cell in own.groupby("strength"):
            gap = f"{cell['max_gap'].median():.3f}" if cell["mixed"].all() else "?"
            cells.append(gap if strength <= trusted_strength(n_rows, classes) else f"*{gap}*")
        rows.append([classes, n_rows, source, *cells, *[""] * (len(STRENGTHS) - len(cells))])
    header = ["Classes", "Rows", "Scope", *(f"ρ = {strength:g}" for strength in STRENGTHS)]
    trusted = runs["strength"] <= list(map(trusted_strength, runs["rows"], runs["classes"]))
    notes = [
        f"{side} the trusted range, {(part['max_gap'] <= 0.05).sum()} of {len(part)} networks with a sound reference "
        f"have no gap above 0.05, and the largest is {part['max_gap'].max():.2f}."
        for side, part in (("Inside", runs[trusted & runs["mixed"]]), ("Outside", runs[~trusted & runs["mixed"]]))
    ]
    results.publish("audit.md", "trust-map", "\n\n".join([results.table(header, rows), " ".join(notes)]))
    for (classes, n_rows), own in runs[runs["strength"] == 1].groupby(["classes", "rows"]):
        backend = "enumeration" if (classes, n_rows) in TINY else "NUTS"
        times.append(
            [classes, n_rows, *(f"{1000 * own[key].median():,.0f}" for key in ("ep_seconds", "seconds")), backend]
        )
    results.publish(
        "audit.md", "times", results.table(["Classes", "Rows", "EP, ms", "Reference, ms", "Reference"], times)
    )


if __name__ == "__main__":
    results.command("trust_map", __doc__, measure, publish)
