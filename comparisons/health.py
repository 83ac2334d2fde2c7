"""Expected errors, review, alerts and the intervals from random labels, on the field suite."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import FIELD_SUITES, Task, field_tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope import Scope

MAX_ERROR, TOLERATED = 0.1, 0.15
FOREIGN_ROWS, RANDOM_LABELS, DRAWS = 150, 30, 100
#: Each measure's title, and its unit.
MEASURES = {
    "miss": ("Mean distance of `expected_error` from the true error", " points"),
    "covered": ("Scopes whose error lies in the 90% `error_interval`", "%"),
    "width": ("Mean width of that interval", " points"),
    "review_holds": ("Scopes where the rows not sent to review at `max_error=0.1` have at most 15% error", "%"),
    "all_reviewed": ("Scopes among those where every row is sent", "%"),
    "automated": ("Mean share of rows not sent", "%"),
    "foreign_alerts": ("Scopes of 150 rows from another corpus that raise an alert", "%"),
    "alerts": ("Ordinary tasks that raise one", "%"),
    "error_covered": ("Draws of 30 random labels whose interval holds the error", "%"),
    "share_covered": ("Their intervals that hold a class's share", "%"),
}


def random_label_coverage(scope: Scope, truth: Any) -> dict[str, float]:
    rng, errors, shares = np.random.default_rng(0), [], []
    true_shares = {str(name): np.mean(truth == name) for name in scope.classes}
    for _ in range(DRAWS):
        health = scope.health({int(row): truth[row] for row in rng.choice(len(truth), RANDOM_LABELS, replace=False)})
        errors.append(health["error_interval"][0] <= np.mean(scope.labels != truth) <= health["error_interval"][1])
        shares += [low <= true_shares[name] <= high for name, (low, high) in health["class_mix_intervals"].items()]
    return {"error_covered": float(np.mean(errors)), "share_covered": float(np.mean(shares))}


def measure_task(task: Task, foreign: list[pd.DataFrame]) -> dict[str, float]:
    model, truth = fitted(task.train, by_scope=True), task.scope["label"].to_numpy()
    scope = adapted(model, task.scope)
    health, wrong, kept = scope.health(), scope.labels != truth, ~scope.needs_review(MAX_ERROR)
    low, high = health["error_interval"]
    return random_label_coverage(scope, truth) | {
        "miss": abs(health["expected_error"] - wrong.mean()),
        "covered": float(low <= wrong.mean() <= high),
        "width": high - low,
        "review_holds": float(wrong[kept].sum() <= TOLERATED * kept.sum()),
        "all_reviewed": float(not kept.any()),
        "automated": kept.mean(),
        "foreign_alerts": float(np.mean([bool(adapted(model, rows).health()["alerts"]) for rows in foreign])),
        "alerts": float(bool(health["alerts"])),
    }


def measure() -> dict[str, Any]:
    """Each task's model also meets the first scope of every other corpus."""
    samples = {suite: field_tasks(suite)[0].scope[:FOREIGN_ROWS] for suite in FIELD_SUITES}
    suites = {}
    for suite in FIELD_SUITES:
        foreign = [rows for name, rows in samples.items() if name != suite]
        found = [measure_task(task, foreign) for task in tracked(suite, field_tasks(suite))]
        suites[suite] = pd.DataFrame(found).round(4).to_dict("list")
    return {"suites": suites}


def publish() -> None:
    suites = results.load("health")["suites"]
    means = [100 * pd.concat([pd.DataFrame(suites[s]) for s in among]).mean() for among in (FIELD_SUITES)]
    rows = [[title, *(f"{each[key]:.1f}{unit}" for each in means)] for key, (title, unit) in MEASURES.items()]
    results.publish("measurements/health.md", "health", results.table(["Measure", "All tasks"], rows))


if __name__ == "__main__":
    results.command("health", __doc__, measure, publish)
