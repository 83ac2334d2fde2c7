"""Tags on three public corpora, against one scikit-learn regression for each tag; and the cost of more tags."""

from __future__ import annotations

import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from comparisons import results
from comparisons.data import Task, field_tasks
from pp_scope import ScopeWarning, TagClassifier

SUITES = ("comment_tags", "disaster_messages", "reuters_tags")
METHODS = {"plain": "scikit-learn", "flat": "`flat`", "auto": "`auto`", "known": "`auto`, 100 known rows"}
KNOWN_ROWS, MAX_ERROR, TAG_COUNTS = 100, 0.1, (30, 120, 480)


def plain(task: Task) -> np.ndarray:
    vectoriser = TfidfVectorizer(sublinear_tf=True)
    train, scope = vectoriser.fit_transform(task.train["text"]), vectoriser.transform(task.scope["text"])
    columns = MultiLabelBinarizer().fit_transform(task.train["labels"]).T
    model = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    return np.column_stack([model.fit(train, column).predict_proba(scope)[:, 1] for column in columns])


def ours(task: Task) -> tuple[TagClassifier, Any]:
    model = TagClassifier().fit(
        task.train["text"].tolist(), task.train["labels"].tolist(), task.train["scope"].tolist()
    )
    return model, model.adapt(task.scope["text"].tolist())


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the processor's seconds once it is warm."""
    work()
    start = time.process_time()
    return work(), time.process_time() - start


def figures(truth: np.ndarray, proba: np.ndarray, thresholds: Any) -> list[float]:
    chosen, has = proba >= thresholds, truth.any(axis=0)
    found = (
        f1_score(truth, chosen, average="micro"),
        f1_score(truth[:, has], chosen[:, has], average="macro"),
        average_precision_score(truth[:, has], proba[:, has]),
    )
    return [round(100 * float(each), 2) for each in found]


def measure_task(task: Task) -> dict[str, Any]:
    (theirs, their_time), ((model, scope), our_time) = timed(partial(plain, task)), timed(partial(ours, task))
    truth = np.array([[tag in row for tag in model.classes_] for row in task.scope["labels"]])
    taught = model.adapt(task.scope["text"].tolist(), dict(enumerate(task.scope["labels"][:KNOWN_ROWS])))
    wrong, health, passed = (scope.indicator != truth).any(axis=1), scope.health(), ~scope.needs_review(MAX_ERROR)
    audits = scope.audit(method="gibbs")
    print(f"{task.name}: done", file=sys.stderr)
    return {
        "plain": figures(truth, theirs, 0.5),
        "flat": figures(truth, scope.flat_proba, scope.thresholds),
        "auto": figures(truth, scope.proba, scope.thresholds),
        "known": figures(truth[KNOWN_ROWS:], taught.proba[KNOWN_ROWS:], scope.thresholds),
        "time": round(our_time / their_time, 2),
        "error": np.round([wrong.mean(), health["expected_error"], *health["error_interval"]], 4).tolist(),
        "passed": [len(wrong), int(passed.sum()), int(wrong[passed].sum())],
        "audit": [str(audits.verdict), round(audits.max_gap, 4)],
    }


def measure_cost(count: int) -> list[float]:
    """Each synthetic tag says that a disaster message holds one of its commoner words."""
    task = field_tasks("disaster_messages")[0]
    words = TfidfVectorizer(max_features=TAG_COUNTS[-1]).fit(task.train["text"])
    held = words.transform(task.train["text"]).toarray()[:, :: TAG_COUNTS[-1] // count] > 0
    task = task._replace(train=task.train.assign(labels=[np.flatnonzero(row).astype(str).tolist() for row in held]))
    seconds = timed(partial(ours, task))[1]
    tracemalloc.start()
    ours(task)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [round(seconds, 2), round(peak / 1e6)]


def measure() -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        return {
            "suites": {suite: [measure_task(task) for task in field_tasks(suite)] for suite in SUITES},
            "cost": {str(count): measure_cost(count) for count in TAG_COUNTS},
        }


def publish() -> None:
    stored, accuracy, trust = results.load("tags"), [], []
    for suite, tasks in stored["suites"].items():
        means = {key: np.mean([task[key] for task in tasks], axis=0) for key in (*METHODS, "time", "error")}
        cells = [" / ".join(f"{each:.1f}" for each in means[method]) for method in METHODS]
        accuracy.append([suite, *cells, f"{means['time']:.1f}×"])
        inside = sum(low <= error <= high for error, _, low, high in (task["error"] for task in tasks))
        rows, passed, wrong = np.sum([task["passed"] for task in tasks], axis=0)
        agree, gap = sum(task["audit"][0] == "agree" for task in tasks), max(task["audit"][1] for task in tasks)
        errors = "{:.0%}; {:.0%}".format(*means["error"][:2])
        review = f"{passed / rows:.0%}; {wrong / passed:.0%}" if passed else "none"
        trust.append([suite, errors, f"{inside} of {len(tasks)}", review, f"{agree} of {len(tasks)}; {gap:.3f}"])
    titles = [
        "Wrong rows; expected",
        "Inside the interval",
        "Rows passed; their error",
        "Audits that agree; largest gap",
    ]
    cost = [[count, f"{seconds:.1f}", f"{peak:,}"] for count, (seconds, peak) in stored["cost"].items()]
    results.show("tags-accuracy", results.table(["Suite", *METHODS.values(), "Time"], accuracy))
    results.show("tags-trust", results.table(["Suite", *titles], trust))
    results.show("tags-cost", results.table(["Tags", "Seconds", "NumPy's peak, MB"], cost))


if __name__ == "__main__":
    results.command("tags", __doc__, measure, publish)
