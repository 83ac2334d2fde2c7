"""The field suite: fourteen corpora with natural scopes, trained as a user would. The default beside its peers."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from comparisons import results
from comparisons.data import Task, lopsided_classes, whole_banking77
from comparisons.runs import (
    LASTING,
    adapted,
    by_method,
    fitted,
    flat_and_adapted,
    geometric_mean,
    logistic,
    mean,
    over_field,
    score,
)
from pp_scope.evaluation import peers
from pp_scope.features.alignment import as_inputs
from pp_scope.features.schema import Schema
from pp_scope.features.tokens import tokenise

PEERS: dict[str, Callable[[peers.Matrices], Any]] = {
    "self-training": peers.self_training,
    "label spreading": peers.label_spreading,
    "EM naive Bayes": peers.em_naive_bayes,
    "prior correction": peers.prior_correction,
}
CUTS = ("lopsided", "one class")


@LASTING.cache
def plain_proba(train: list[str], labels: list[Any], scope: list[str]) -> Any:
    """Balanced logistic regression with C = 100, on sublinear TF-IDF of the same words as ours."""
    words = TfidfVectorizer(analyzer=tokenise, sublinear_tf=True)
    with warnings.catch_warnings(action="ignore"):
        return logistic(100).fit(words.fit_transform(train), labels).predict_proba(words.transform(scope))


@LASTING.cache
def peer_proba(train: list[str], labels: list[Any], scope: list[str]) -> dict[str, Any]:
    texts = as_inputs(train + scope)
    joint = peers.weighted_words(Schema.learn(texts).read(texts), labels)
    with warnings.catch_warnings(action="ignore"):
        return {name: peer(joint) for name, peer in PEERS.items()}


def as_lists(task: Task) -> tuple[list[str], list[Any], list[str]]:
    return task.train["text"].tolist(), task.train["label"].tolist(), task.scope["text"].tolist()


def measure_task(task: Task) -> dict[str, dict[str, float]]:
    scope = adapted(model := fitted(task.train, by_scope=True), task.scope)
    others = {"plain": plain_proba(*as_lists(task))} | peer_proba(*as_lists(task))
    found = {name: score(proba, scope.classes, task.scope["label"]) for name, proba in others.items()}
    found |= flat_and_adapted(scope, task.scope)
    largest = task.scope["label"] == task.scope["label"].mode()[0]
    for kind, rows in zip(CUTS, (lopsided_classes(task.scope), task.scope[largest][:400]), strict=True):
        found |= {f"{name}, {kind}": each for name, each in flat_and_adapted(adapted(model, rows), rows).items()}
    return found


def measure() -> dict[str, Any]:
    whole = whole_banking77()
    return {
        "suites": {suite: by_method(found) for suite, found in over_field("Field", measure_task).items()},
        "whole_banking77": flat_and_adapted(adapted(fitted(whole.train), whole.scope), whole.scope),
    }


def publish() -> None:
    found = results.load("field")
    suites = found["suites"]
    errors = {suite: {method: mean(columns, method) for method in columns} for suite, columns in suites.items()}

    methods = ["plain", *PEERS, "flat", "auto"]
    rows = [[suite, *results.lowest_in_bold([row[m] for m in methods])] for suite, row in errors.items()]
    header = ["Error, %", "Plain", *(name[0].upper() + name[1:] for name in PEERS), "`flat`", "`auto`"]
    results.show("text-field", results.table(header, rows))

    for row in errors.values():
        row["best"] = min(row[name] for name in PEERS)
    ratios = [
        geometric_mean(row["auto"] / row[other] for row in errors.values()) for other in ("plain", "best", "flat")
    ]
    sentence = (
        "As a geometric mean, `auto` has {:.3f} of Plain's error, {:.3f} of the best peer's and {:.3f} of `flat`'s."
    )
    results.show("text-ratios", sentence.format(*ratios))

    rows = [[suite, *harm_cells(columns)] for suite, columns in suites.items()]
    whole = found["whole_banking77"]
    rows.append(["All of banking77", *harm_cells(by_method([whole]))])
    results.show("text-harm", results.table(["Suite", *HARM_HEADER], rows))
    if cuts := [f"{name}, {kind}" for kind in CUTS for name in ("flat", "auto") if f"flat, {kind}" in errors["amazon"]]:
        rows = [[suite, *(row[cut] for cut in cuts)] for suite, row in errors.items()]
        results.show("text-cuts", results.table(["Error, %", *cuts], rows))
    sentence = "Trained on all of banking77's `train`, the error on all of `test` is {:.2f}% flat and {:.2f}% adapted."
    results.show("text-banking77", sentence.format(whole["flat"]["error"], whole["auto"]["error"]))


HARM_HEADER = ["Tasks better : worse", "Over 2 points worse", "Log loss", "Macro-F1"]


def harm_cells(columns: dict[str, dict[str, list[float]]]) -> list[str]:
    """How the adapted tasks of a suite compare with the flat ones."""
    gaps = np.subtract(columns["auto"]["error"], columns["flat"]["error"])
    arrows = [f"{mean(columns, 'flat', f):.3f} → {mean(columns, 'auto', f):.3f}" for f in ("log_loss", "macro_f1")]
    return [f"{(gaps < 0).sum()} : {(gaps > 0).sum()}", str((gaps > 2).sum()), *arrows]


if __name__ == "__main__":
    results.command("field", __doc__, measure, publish)
