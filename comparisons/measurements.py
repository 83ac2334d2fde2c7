"""Numbers and tables: the default beside a capable user of scikit-learn, on whole scopes and on hard cuts of them."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comparisons import results
from comparisons.measured import MOVING, ORDINARY, RECORDINGS, SUITES, Task, hard_cuts, tasks
from comparisons.runs import LASTING, geometric_mean, tracked
from pp_scope import Scope, ScopeClassifier
from pp_scope.evaluation.numeric import Measured, practitioner

KINDS = ("whole", "lopsided", "half", "one class")


def practitioners_labels(task: Task) -> Any:
    return np.unique(task.y)[practitioner(Measured.of(task.X, task.y, task.new, task.scopes)).argmax(axis=1)]


def percent(labels: Any, truth: Any) -> float:
    return round(100 * float(np.mean(labels != truth)), 2)


def figures(scope: Scope, truth: Any) -> list[float]:
    """The flat and the adapted error, the expected one, and the ends of its interval."""
    health = scope.health()
    stated = 100 * np.array([health["expected_error"], *health["error_interval"]])
    return [percent(scope.flat_labels, truth), percent(scope.labels, truth), *stated.round(2).tolist()]


def adapted(task: Task, **settings: Any) -> Scope:
    return ScopeClassifier(**settings).fit(task.X, task.y, task.scopes).adapt(task.new)


def measure_suite(suite: str) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for task, alone in zip(tracked(suite, tasks(suite)), tasks(suite, 1), strict=True):
        model = ScopeClassifier().fit(task.X, task.y, task.scopes)
        own: list[tuple[str, Any]] = [
            (kind, figures(model.adapt(task.new[rows]), task.truth[rows]))
            for kind, rows in [("whole", slice(None)), *hard_cuts(task.truth)]
        ]
        balanced = recall_score(
            task.truth, adapted(task, class_weight="balanced").labels, average="macro", labels=np.unique(task.truth)
        )
        own += [("one scope", figures(adapted(alone), task.truth)), ("recall", round(100 * balanced, 2))]
        own += [("practitioner", percent(LASTING.cache(practitioners_labels)(task), task.truth))]
        for name, value in own:
            found.setdefault(name, []).append(value)
    first = tasks(suite)[0]  # Boosting many classes is slow.
    return found | {"estimator": [figures(adapted(first, estimator=HistGradientBoostingClassifier()), first.truth)]}


def seconds(work: Callable[[], Any]) -> float:
    """Processor time, warm."""
    work()
    start = time.process_time()
    work()
    return time.process_time() - start


def measure_speed() -> dict[str, float]:
    """Our time to fit and predict over the other's."""
    found = {}
    for suite in ("emg", "census", "pacs"):
        task = tasks(suite)[0]
        found[suite] = seconds(lambda: adapted(task)) / seconds(lambda: practitioners_labels(task))  # noqa: B023
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 0.15, (10, 512))

    def scope(rows: int) -> tuple[Any, Any]:
        labels = rng.integers(10, size=rows)
        moved = (centres + rng.normal(0, 0.15, 512) + rng.normal(0, 0.05, (10, 512))).astype(np.float32)
        return moved[labels] + rng.standard_normal((rows, 512), np.float32), labels

    X, y = map(np.concatenate, zip(*(scope(5000) for _ in range(4)), strict=True))
    task, plain = (
        Task(X, y, np.repeat(range(4), 5000), *scope(20_000)),
        make_pipeline(StandardScaler(), LogisticRegression()),
    )
    found["synthetic"] = seconds(lambda: adapted(task)) / seconds(lambda: plain.fit(X, y).predict(task.new))
    model, large = ScopeClassifier().fit(X, y, task.scopes), scope(200_000)[0]
    found["ten times the rows"] = seconds(lambda: model.adapt(large)) / seconds(lambda: model.adapt(task.new))
    return {name: round(ratio, 2) for name, ratio in found.items()}


def measure() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        suites = {suite: measure_suite(suite) for suite in SUITES}
        whole = {
            name: [figures(adapted(task), task.truth) for task in tasks(name, folder="recordings")]
            for name in RECORDINGS
        }
        return {"suites": suites, "recordings": whole, "speed": measure_speed()}


def publish() -> None:
    found = results.load("measurements")
    suites = {
        suite: {name: np.mean(each, axis=0) for name, each in own.items()} for suite, own in found["suites"].items()
    }

    def arrow(pair: Any) -> str:
        return "" if pair is None else f"{pair[0]:.1f} → {pair[1]:.1f}"

    columns = (*KINDS, "one scope", "estimator")
    header = [
        "Error, %",
        "Practitioner",
        "Whole",
        "Lopsided",
        "Half the classes",
        "One class",
        "One training scope",
        "Boosting, first task",
        "Mean recall, balanced",
    ]
    rows = [
        [suite, f"{own['practitioner']:.1f}", *map(arrow, map(own.get, columns)), f"{own['recall']:.1f}"]
        for suite, own in suites.items()
    ]
    rows += [
        [f"{name} (recording)", "", arrow(np.mean(own, axis=0)), *[""] * 6] for name, own in found["recordings"].items()
    ]
    results.show("numbers-suites", results.table(header, rows))

    def ratio(names: Any, kind: str, other: str) -> str:
        pairs = [
            (own[kind][1], own["practitioner"] if other == "practitioner" else own[kind][0])
            for name in names
            if kind in (own := suites[name])
        ]
        return f"{geometric_mean((ours + 0.1) / (theirs + 0.1) for ours, theirs in pairs):.2f}"

    def worst(kind: str, other: str) -> str:
        rises = {
            name: own[kind][1] - (own["practitioner"] if other == "practitioner" else own[kind][0])
            for name, own in suites.items()
            if kind in own
        }
        return f"{rises[name := max(rises, key=rises.__getitem__)]:+.1f} ({name})"

    lines = [
        ("Whole scopes", "whole", "practitioner"),
        ("Whole scopes", "whole", "flat model"),
        ("Lopsided scopes", "lopsided", "flat model"),
    ]
    lines += [
        ("Half of the classes", "half", "flat model"),
        ("One class", "one class", "flat model"),
        ("One training scope", "one scope", "flat model"),
    ]
    rows = [
        [
            title,
            f"The {other}",
            *(ratio(names, kind, other) for names in (MOVING, ORDINARY, SUITES)),
            worst(kind, other),
        ]
        for title, kind, other in lines
    ]
    results.show(
        "numbers-ratios",
        results.table(
            ["New scope", "Against", "Seven sets that move", "Eight ordinary sets", "All", "Worst set, in points"], rows
        ),
    )

    rows = []
    for kind in KINDS[1:]:  # `comparisons.health` has the whole scopes.
        _, error, expected, low, high = np.vstack([own[kind] for own in found["suites"].values() if kind in own]).T
        held = np.mean((low <= error) & (error <= high))
        rows.append(
            [
                kind.capitalize(),
                len(error),
                f"{np.abs(error - expected).mean():.1f}",
                f"{(high - low).mean():.1f}",
                f"{held:.0%}",
            ]
        )
    results.show(
        "numbers-health",
        results.table(
            ["Kind of scope", "Scopes", "Miss of `expected_error`, points", "Width of its interval", "Holds the error"],
            rows,
        ),
    )

    titles = {name: f"`fit` and `predict` on {name} ÷ the practitioner" for name in ("emg", "census", "pacs")}
    titles["synthetic"] = (
        "Synthetic, 512 columns, 20,000 rows to train and to predict ÷ `StandardScaler` and `LogisticRegression`"
    )
    titles["ten times the rows"] = "`adapt` on 200,000 such rows ÷ on 20,000"
    results.show(
        "numbers-speed",
        results.table(
            ["Processor time", "Ratio"], [[titles[name], f"{value:.2f}"] for name, value in found["speed"].items()]
        ),
    )


if __name__ == "__main__":
    results.command("measurements", __doc__, measure, publish)
