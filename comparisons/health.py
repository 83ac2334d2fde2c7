"""Expected errors, review, alerts and the class mix, against the true labels of text, measurements and tags."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from comparisons import measured, results
from comparisons.data import FIELD_SUITES, Task, field_tasks
from comparisons.runs import adapted, fitted, tracked
from pp_scope import Scope, ScopeClassifier, ScopeWarning, TagClassifier

MAX_ERROR, TOLERATED = 0.1, 0.15
TAG_SUITES = ("comment_tags", "disaster_messages", "reuters_tags")
FOREIGN_ROWS, RANDOM_LABELS, DRAWS = 150, 100, 10
#: Each measure's title, and its unit.
MEASURES = {
    "miss": ("Mean distance of `expected_error` from the true error", " points"),
    "covered": ("Scopes whose error lies in the 90% `error_interval`", "%"),
    "width": ("Mean width of that interval", " points"),
    "review_holds": ("At `max_error=0.1`: scopes whose unreviewed rows have at most 15% error", "%"),
    "review_exact": ("Those where they have at most 10%", "%"),
    "automated": ("Mean share unreviewed", "%"),
    "oracle": ("The most that could be, at 10% error, if the labels were known", "%"),
    "all_reviewed": ("Scopes where every row goes to review, which count as holding", "%"),
    "bound_holds": ("With 100 random labels and `max_error=0.15`: draws that keep the bound", "%"),
    "bound_automated": ("Mean share unreviewed", "%"),
    "error_covered": ("Draws whose interval holds the error", "%"),
    "mix_covered": ("Without labels: classes whose share lies in its interval", "%"),
    "mix_width": ("Mean width of that interval", " points"),
    "absent_covered": ("Scopes cleared of their second largest class, whose interval for it starts at zero", "%"),
    "foreign_alerts": ("Scopes of 150 rows from another corpus that raise an alert", "%"),
    "alerts": ("Ordinary scopes that raise one", "%"),
    "served": ("Rows to which the predictor gives the scope's own label", "%"),
}


def with_random_labels(scope: Scope, truth: Any, wrong: Any) -> dict[str, float]:
    rng, found = np.random.default_rng(0), []
    for _ in range(DRAWS):
        drawn = {int(row): truth[row] for row in rng.permutation(len(truth))[:RANDOM_LABELS]}
        kept, (low, high) = ~scope.needs_review(TOLERATED, random_labels=drawn), scope.health(drawn)["error_interval"]
        found.append([wrong[kept].sum() <= TOLERATED * kept.sum(), kept.mean(), low <= wrong.mean() <= high])
    return dict(zip(("bound_holds", "bound_automated", "error_covered"), np.mean(found, axis=0), strict=True))


def judged(scope: Scope, truth: Any) -> dict[str, float]:
    """The measures that any scope has. ``truth`` holds each row's label, or its list of tags."""
    real, given = ([set(np.atleast_1d(cell).tolist()) for cell in cells] for cells in (truth, scope.labels))
    health, wrong = scope.health(), np.array(real) != np.array(given)
    kept, labelled = ~scope.needs_review(MAX_ERROR), with_random_labels(scope, truth, wrong)
    low, high = health["error_interval"]
    lows, highs = np.transpose(list(health["class_mix_intervals"].values()))
    shares = np.array([np.mean([name in row for row in real]) for name in scope.classes.tolist()])
    errors = np.cumsum(wrong[np.argsort(-scope.confidence, kind="stable")]) / np.arange(1, len(wrong) + 1)
    return labelled | {
        "miss": abs(health["expected_error"] - wrong.mean()),
        "covered": float(low <= wrong.mean() <= high),
        "width": high - low,
        "review_holds": float(wrong[kept].sum() <= TOLERATED * kept.sum()),
        "review_exact": float(wrong[kept].sum() <= MAX_ERROR * kept.sum()),
        "automated": kept.mean(),
        "oracle": (np.flatnonzero(errors <= MAX_ERROR).max(initial=-1) + 1) / len(wrong),
        "all_reviewed": float(not kept.any()),
        "mix_covered": np.mean((lows <= shares) & (shares <= highs)),
        "mix_width": np.mean(highs - lows),
        "alerts": float(bool(health["alerts"])),
    }


def measure_task(task: Task, foreign: pd.DataFrame) -> dict[str, float]:
    model, truth = fitted(task.train, by_scope=True), task.scope["label"].to_numpy()
    scope = adapted(model, task.scope)
    found = judged(scope, truth) | {
        "foreign_alerts": float(bool(adapted(model, foreign).health()["alerts"])),
        "served": np.mean(scope.predict(task.scope["text"].tolist()) == scope.labels),
    }
    for absent in task.scope["label"][np.isin(truth, scope.classes)].value_counts().index[1:2]:
        bounds = adapted(model, task.scope[truth != absent]).health()["class_mix_intervals"]
        found["absent_covered"] = float(bounds[str(absent)][0] == 0)
    return found


def measure_vectors(task: measured.Task) -> dict[str, float]:
    scope = ScopeClassifier().fit(task.X, task.y, task.scopes).adapt(task.new)
    return judged(scope, task.truth) | {"served": np.mean(scope.predict(task.new) == scope.labels)}


def measure_tags(task: Task) -> dict[str, float]:
    model = TagClassifier().fit(task.train["text"], task.train["labels"], task.train["scope"])
    return judged(model.adapt(task.scope["text"]), task.scope["labels"].tolist())


def measure() -> dict[str, Any]:
    """The models of a corpus meet the first scope of the next corpus, of the one after, and so on."""
    samples = [field_tasks(suite)[0].scope[:FOREIGN_ROWS] for suite in FIELD_SUITES]
    found: dict[str, dict[str, Any]] = {"Text": {}, "Measurements": {}, "Tags": {}}
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        for place, suite in enumerate(FIELD_SUITES):
            tasks = enumerate(tracked(suite, field_tasks(suite)), place + 1)
            found["Text"][suite] = _columns([measure_task(task, samples[at % len(samples)]) for at, task in tasks])
        for suite in measured.SUITES:
            found["Measurements"][suite] = _columns(list(map(measure_vectors, tracked(suite, measured.tasks(suite)))))
        for suite in TAG_SUITES:
            found["Tags"][suite] = _columns(list(map(measure_tags, tracked(suite, field_tasks(suite)))))
    return {"kinds": found}


def _columns(tasks: list[dict[str, float]]) -> dict[str, list[float]]:
    return {key: [round(float(task[key]), 3) for task in tasks if key in task] for key in MEASURES if key in tasks[0]}


def publish() -> None:
    kinds = results.load("health")["kinds"]
    pooled = [
        {key: [figure for suite in suites.values() for figure in suite.get(key, [])] for key in MEASURES}
        for suites in kinds.values()
    ]
    header = ["Measure", *(f"{kind}, {len(each['miss'])} tasks" for kind, each in zip(kinds, pooled, strict=True))]
    rows = [
        [title, *(f"{100 * np.mean(each[key]):.1f}{unit}" if each[key] else "" for each in pooled)]
        for key, (title, unit) in MEASURES.items()
    ]
    results.show("trust-health", results.table(header, rows))


if __name__ == "__main__":
    results.command("health", __doc__, measure, publish)
