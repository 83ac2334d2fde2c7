"""Sentence embeddings beside the words on the field suite, against embeddings with logistic regression."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from comparisons import results
from comparisons.data import FIELD_SUITES, Task, field_tasks
from comparisons.runs import (
    LASTING,
    adapted,
    by_method,
    flat_and_adapted,
    geometric_mean,
    logistic,
    mean,
    score,
    tracked,
)
from pp_scope import EmbeddingModel, ScopeClassifier, ScopeWarning
from pp_scope.features.embeddings import Embedder

MODEL = EmbeddingModel("Xenova/all-MiniLM-L6-v2", max_tokens=192, weights="onnx/model_quantized.onnx")
#: The model is English, so this suite shows only whether it does harm.
CHINESE = "shopping_zh"


@LASTING.cache
def vectors_of(texts: list[str]) -> Any:
    return Embedder.pin(MODEL, "").embed(texts)


def texts_of(suite: str) -> list[str]:
    return sorted({text for task in field_tasks(suite) for rows in (task.train, task.scope) for text in rows["text"]})


def measure_task(task: Task, vectors: dict[str, Any]) -> dict[str, dict[str, float]]:
    def embed(texts: Any) -> Any:
        return np.array([vectors[text] for text in texts])

    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        model = ScopeClassifier(embeddings=embed).fit(task.train["text"], task.train["label"], task.train["scope"])
    peer = logistic(10).fit(embed(task.train["text"]), task.train["label"]).predict_proba(embed(task.scope["text"]))
    found = flat_and_adapted(adapted(model, task.scope), task.scope)
    return found | {"peer": score(peer, model.classes_, task.scope["label"])}


def measure() -> dict[str, Any]:
    suites = {}
    for suite in FIELD_SUITES:
        vectors = dict(zip(texts_of(suite), vectors_of(texts_of(suite)), strict=True))
        suites[suite] = by_method([measure_task(task, vectors) for task in tracked(suite, field_tasks(suite))])
    return {"suites": suites}


def publish() -> None:
    suites, words = (results.load(name)["suites"] for name in ("embeddings", "field"))
    errors = {s: [mean(f, "peer"), mean(words[s], "auto"), mean(f, "flat"), mean(f, "auto")] for s, f in suites.items()}
    rows = [[suite, *results.lowest_in_bold(row)] for suite, row in errors.items()]
    ratios = np.array([np.divide(row, mean(words[s], "flat")) for s, row in errors.items() if s != CHINESE])
    rows.append(
        ["*÷ `flat` on words, without the Chinese suite*", *(f"{geometric_mean(column):.3f}" for column in ratios.T)]
    )
    header = ["Error, %", "Embeddings + logistic regression", "`auto`, words alone", "`flat`, both", "`auto`, both"]
    results.show("text-embeddings", results.table(header, rows))


if __name__ == "__main__":
    results.command("embeddings", __doc__, measure, publish)
