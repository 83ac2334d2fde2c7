"""Row by row on six true recordings: errors, known labels, drift, health, and the time that one row takes."""

from __future__ import annotations

import time
import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comparisons import results
from comparisons.data import DATA
from comparisons.measured import Task
from pp_scope import ScopeClassifier

SUITES = ("cows", "electricity", "emg", "heartbeats", "pump", "weather")
TASKS, TRAINING_SCOPES, ROWS, FIRST, LABELS, RECENT, STRETCH = 4, 3, 1500, 100, 3, 200, 100
COLUMNS = {
    "flat": "Flat",
    "live": "Live",
    "flat_first": "First 100 rows: flat",
    "live_first": "Live",
    "one_flat": "One class: flat",
    "one": "Live",
    "labelled": "With 3 labels a class",
    "shuffled": "Training was shuffled",
}


def tasks(suite: str) -> Iterator[Task]:
    """Each of the first four scopes in its order, after training on the next three."""
    if not (path := DATA / "recordings" / f"{suite}.npz").exists():
        raise SystemExit(f"{path} is missing; set PP_SCOPE_DATA to the folder that holds the data sets")
    with np.load(path) as arrays:
        X, y, scopes = arrays["X"], arrays["y"].astype(str), arrays["scope"].astype(str)
    members = [np.flatnonzero(scopes == name)[:ROWS] for name in np.unique(scopes)]
    for place, own in enumerate(members[:TASKS]):
        train = np.concatenate((members[place + 1 :] + members[:place])[:TRAINING_SCOPES])
        yield Task(X[train], y[train], scopes[train], X[own], y[own])


def drifted(task: Task) -> Any:
    """Each column moves steadily up or down, by two of its deviations within a class in the end."""
    deviation = np.sqrt(np.mean([task.new[task.truth == label].var(axis=0) for label in set(task.truth)], axis=0))
    signs = np.random.default_rng(0).choice([-1, 1], len(deviation))
    return task.new + np.linspace(0, 2, len(task.new))[:, None] * deviation * signs


def judged(task: Task) -> tuple[dict[str, Any], ScopeClassifier]:
    classifier = ScopeClassifier().fit(task.X, task.y, scopes=task.scopes)
    order = np.random.default_rng(0).permutation(len(task.y))
    shuffled = ScopeClassifier().fit(task.X[order], task.y[order], scopes=task.scopes[order])

    def wrong(proba: Any) -> Any:
        return 100.0 * (classifier.classes_[proba.argmax(axis=1)] != task.truth)

    firsts = [row for label in classifier.classes_ for row in np.flatnonzero(task.truth == label)[:LABELS].tolist()]
    live, found, healths = classifier.live(), np.zeros(0), []
    for start in range(0, len(task.new), RECENT):
        rows = np.arange(len(task.new))[start : start + RECENT]
        found = np.append(
            found, 100.0 * (live.classes_[live.update(task.new[rows]).argmax(axis=1)] != task.truth[rows])
        )
        health, error = live.health(), found[-RECENT:].mean() / 100
        low, high = health["error_interval"]
        healths.append([abs(health["expected_error"] - error), low <= error <= high, high - low])
    flat = wrong(classifier.predict_flat_proba(task.new))
    labelled = wrong(classifier.live().update(task.new, {row: task.truth[row] for row in firsts}))
    alone = [rows for label in live.classes_ if len(rows := np.flatnonzero(task.truth == label)[:RECENT]) >= FIRST]
    figures = {
        "flat": flat.mean(),
        "live": found.mean(),
        "flat_first": flat[:FIRST].mean(),
        "live_first": found[:FIRST].mean(),
        "unlabelled": np.delete(found, firsts).mean(),
        "labelled": np.delete(labelled, firsts).mean(),
        "shuffled_flat": wrong(shuffled.predict_flat_proba(task.new)).mean(),
        "shuffled": wrong(shuffled.live().update(task.new)).mean(),
        "drift_flat": wrong(classifier.predict_flat_proba(drifted(task))).mean(),
        "drift": wrong(classifier.live().update(drifted(task))).mean(),
        "one_flat": np.mean([flat[rows].mean() for rows in alone]),
        "one": np.mean(
            [
                np.mean(
                    100.0 * (live.classes_[classifier.live().update(task.new[rows]).argmax(axis=1)] != task.truth[rows])
                )
                for rows in alone
            ]
        ),
        "health": 100 * np.mean(healths, axis=0),
        "curves": [[part.mean() for part in np.array_split(each, ROWS // STRETCH)] for each in (flat, found)],
    }
    return figures, classifier


def microseconds(task: Task, classifier: ScopeClassifier) -> dict[str, float]:
    """Processor time for one row: the best of several runs."""
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(task.X, task.y)
    rows = task.new[:RECENT, None]
    return {
        name: round(
            1e6
            * min(timeit.repeat(lambda: list(map(call, rows)), timer=time.process_time, number=1, repeat=5))  # noqa: B023
            / len(rows)
        )
        for name, call in (("pipeline", pipeline.predict_proba), ("live", classifier.live().update))
    }


def measure() -> dict[str, Any]:
    suites = {}
    for suite in SUITES:
        runs = [(task, *judged(task)) for task in tasks(suite)]
        means = {name: np.mean([figures[name] for _, figures, _ in runs], axis=0) for name in runs[0][1]}
        suites[suite] = {name: mean.round(2).tolist() for name, mean in means.items()}
        if suite == "emg":
            times = microseconds(runs[0][0], runs[0][2])
    return {"suites": suites, "microseconds": times}


def write() -> None:
    result = results.load("live")
    suites, times, emg = result["suites"], result["microseconds"], result["suites"]["emg"]
    rows = [[suite, *(f"{found[name]:.1f}" for name in COLUMNS)] for suite, found in suites.items()]
    miss, covered, width = np.mean([found["health"] for found in suites.values()], axis=0)
    results.publish(
        "live.md",
        "live",
        results.table(["Recording", *COLUMNS.values()], rows)
        + f"\n\n- With a drift that grows to two deviations within a class, emg's error is {emg['drift']:.1f}% "
        f"(flat: {emg['drift_flat']:.1f}%).\n"
        f"- `expected_error` misses the error of the last 200 rows by {miss:.0f} points on average. Its interval is "
        f"{width:.0f} points wide, and holds that error {covered:.0f}% of the time.\n"
        f"- One row of emg takes {times['live']} µs on {result['environment']['machine']}. scikit-learn's scaler and "
        f"logistic regression take {times['pipeline']} µs.",
    )
    with results.figure("live", "Rows of a new wearer", columns=2) as axes:
        middles = np.arange(STRETCH / 2, ROWS, STRETCH)
        for name, colour, curve in zip(("Flat", "Live"), (results.GREY, results.BLUE), emg["curves"], strict=True):
            axes.plot(middles, curve, marker="o", color=colour, label=name)


if __name__ == "__main__":
    results.command("live", __doc__, measure, write)
