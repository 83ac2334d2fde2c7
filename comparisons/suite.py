"""The default against its flat model and two baselines, on every benchmark suite."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.semi_supervised import SelfTrainingClassifier

from comparisons import results
from comparisons.data import LOPSIDED_SUITES, MAIN_SUITES, SUITES, Task, tasks
from comparisons.runs import LASTING, adapted, by_method, fitted, flat_and_adapted, mean, score, tracked
from pp_scope.evaluation.peers import logistic

TARGETS = dict(zip(SUITES, (1.35, 8.8, 8.0, 23.0, 11.0, 2.3, 11.0, 28.0, 1.3, 5.1, 32.4, 24.8, 14.0), strict=True))


def vectoriser() -> TfidfVectorizer:
    return TfidfVectorizer(token_pattern=r"\b[a-zA-Z]{2,}\b", sublinear_tf=True)


def self_training(matrix: Any, labels: Any) -> Any:
    """The probabilities of the rows that follow the labelled ones. ``labels`` are class positions."""
    partial = np.r_[labels, np.full(matrix.shape[0] - len(labels), -1)]
    with warnings.catch_warnings(action="ignore"):
        model = SelfTrainingClassifier(logistic(100).set_params(max_iter=100)).fit(matrix, partial)
    return model.predict_proba(matrix[len(labels) :])


@LASTING.cache
def baselines(train: list[str], labels: list[str], scope: list[str]) -> dict[str, Any]:
    positions, words = np.unique(labels, return_inverse=True)[1], vectoriser()
    reference = logistic(1000)
    return {
        "reference": reference.fit(words.fit_transform(train), positions).predict_proba(words.transform(scope)),
        "self-training": self_training(vectoriser().fit_transform(train + scope), positions),
    }


def measure_task(task: Task) -> dict[str, dict[str, float]]:
    scope = adapted(fitted(task.train), task.scope)
    others = baselines(task.train["text"].tolist(), task.train["label"].tolist(), task.scope["text"].tolist())
    found = {name: score(proba, scope.classes, task.scope["label"]) for name, proba in others.items()}
    found |= flat_and_adapted(scope, task.scope)
    found["auto"] |= {"strength": round(scope.network.coupling_strength, 2), "adapted": int(scope.status == "ok")}
    return found


def measure() -> dict[str, Any]:
    return {"suites": {suite: by_method(list(map(measure_task, tracked(suite, tasks(suite))))) for suite in SUITES}}


def publish() -> None:
    suites = results.load("suite")["suites"]
    rows = []
    for suite, found in suites.items():
        errors = [mean(found, method) for method in ("reference", "self-training", "flat", "auto")]
        verdict = "" if errors[-1] <= TARGETS[suite] else ", missed"
        rows.append(
            [suite, len(found["auto"]["error"]), *errors[:3], f"**{errors[3]:.2f}**", f"{TARGETS[suite]}{verdict}"]
        )
    header = ["Suite", "Tasks", "Reference", "Self-training", "`flat`", "`auto`", "Target"]
    results.publish("results.md", "suites", results.table(header, rows))
    headline = [[row[0], *row[2:6]] for row in rows if row[0] in MAIN_SUITES]
    header = ["Error, %", "Logistic regression", "Self-training", "pp_scope `flat`", "pp_scope `auto`"]
    results.publish("../README.md", "headline", results.table(header, headline))

    rows = []
    for suite in MAIN_SUITES:
        found = suites[suite]
        gaps = np.subtract(found["auto"]["error"], found["flat"]["error"])
        losses = [f"{mean(found, method, 'log_loss'):.3f}" for method in ("flat", "auto")]
        strength = "{:.1f} to {:.1f}".format(*np.percentile(found["auto"]["strength"], [0, 100]))
        rows.append([suite, f"{(gaps < 0).sum()} : {(gaps > 0).sum()}", (gaps > 2).sum(), *losses, strength])
    header = ["Suite", "Tasks better : worse", "Over 2 points worse", "Log loss, `flat`", "Log loss, `auto`", "ρ"]
    results.publish("results.md", "harm", results.table(header, rows))

    precision = {s: [mean(suites[s], m, "average_precision") for m in ("flat", "auto")] for s in LOPSIDED_SUITES}
    precision["*mean*"] = np.mean(list(precision.values()), axis=0).tolist()
    rows = [[suite, *(f"{value:.3f}" for value in values)] for suite, values in precision.items()]
    results.publish("results.md", "precision", results.table(["Suite", "`flat`", "`auto`"], rows))


if __name__ == "__main__":
    results.command("suite", __doc__, measure, publish)
