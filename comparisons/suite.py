"""The default against its flat model and two baselines, on the suites that train on one scope."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.semi_supervised import SelfTrainingClassifier

from comparisons import results
from comparisons.data import LOPSIDED_SUITES, SUITES, Task, tasks
from comparisons.field import HARM_HEADER, harm_cells
from comparisons.runs import LASTING, adapted, by_method, fitted, flat_and_adapted, mean, score, tracked
from pp_scope.evaluation.peers import logistic

PAGE = "measurements/field.md"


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
    methods = ("reference", "self-training", "flat", "auto")
    rows = [
        [
            suite,
            len(found["auto"]["error"]),
            *results.lowest_in_bold([mean(found, method) for method in methods]),
            *harm_cells(found)[:3],
        ]
        for suite, found in suites.items()
    ]
    header = ["Error, %", "Tasks", "Reference", "Self-training", "`flat`", "`auto`", *HARM_HEADER[:3]]
    results.publish(PAGE, "suites", results.table(header, rows))

    precision = {s: [mean(suites[s], m, "average_precision") for m in ("flat", "auto")] for s in LOPSIDED_SUITES}
    precision["*mean*"] = np.mean(list(precision.values()), axis=0).tolist()
    rows = [[suite, *(f"{value:.3f}" for value in values)] for suite, values in precision.items()]
    results.publish(PAGE, "precision", results.table(["Suite", "`flat`", "`auto`"], rows))


if __name__ == "__main__":
    results.command("suite", __doc__, measure, publish)
