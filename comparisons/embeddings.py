"""Sentence embeddings beside the words, flat and adapted."""

from __future__ import annotations

from typing import Any
from unittest.mock import patch

from comparisons import results
from comparisons.data import tasks
from comparisons.runs import CACHE, adapted, by_method, fitted, flat_and_adapted, mean, tracked
from pp_scope.features import embeddings

MODEL = "Xenova/all-MiniLM-L6-v2"
TARGETS = {"reuters": 1.05, "webkb": 8.0, "youtube": 8.6}


def measure() -> dict[str, Any]:
    suites = {}
    with patch.object(embeddings, "embed", CACHE.cache(embeddings.embed)):  # each text is in many tasks
        for suite in TARGETS:
            scopes = (
                (adapted(fitted(t.train, embeddings=MODEL), t.scope), t.scope) for t in tracked(suite, tasks(suite))
            )
            suites[suite] = by_method([flat_and_adapted(*pair) for pair in scopes])
    return {"suites": suites}


def publish() -> None:
    rows = [
        [
            suite,
            mean(found, "flat"),
            mean(found, "auto"),
            f"{TARGETS[suite]}{', missed' * (mean(found, 'auto') > TARGETS[suite])}",
        ]
        for suite, found in results.load("embeddings")["suites"].items()
    ]
    results.publish("results.md", "embeddings", results.table(["Suite", "`flat`", "`auto`", "Target"], rows))


if __name__ == "__main__":
    results.command("embeddings", __doc__, measure, publish)
