"""Where EP can be trusted: its error against exact methods, by strength, scope size and class count."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import group_task, tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope import Network
from pp_scope.inference import solve
from pp_scope.inference.posterior import trusted_strength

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
    ep, reference = solve(network), solve(network, "exact") if tiny else solve(network, "gibbs", draws=DRAWS)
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
    return {"runs": pd.DataFrame(runs).to_dict("list")}


def publish() -> None:
    runs = pd.DataFrame(results.load("trust_map")["runs"])
    rows = []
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
    results.publish("measurements/health.md", "trust-map", "\n\n".join([results.table(header, rows), " ".join(notes)]))


if __name__ == "__main__":
    results.command("trust_map", __doc__, measure, publish)
