"""Hard answers on the field suite: those of the plain baseline, and true labels with a fifth of them made wrong."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import Task
from comparisons.field import as_lists, plain_proba
from comparisons.runs import over_field
from pp_scope import ScopeClassifier, ScopeWarning

SHARE = 0.2  # of the answers that are missing, or wrong
COLUMNS = {
    "plain": "Plain's answers",
    "adapted": "Adapted",
    "missing": "Adapted, a fifth missing",
    "flipped": "Flipped labels",
    "mended": "Adapted, accuracy given",
}


def measure_task(task: Task) -> dict[str, float]:
    rng, truth = np.random.default_rng(0), task.scope["label"].to_numpy()
    plain = np.unique(task.train["label"])[plain_proba(*as_lists(task)).argmax(axis=1)]
    classes, positions = np.unique(np.concatenate([truth, task.train["label"]]), return_inverse=True)
    chosen = rng.random(len(truth)) < SHARE
    flipped = classes[(positions[: len(truth)] + chosen * rng.integers(1, len(classes), len(truth))) % len(classes)]

    def mended(answers: Any, **more: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=ScopeWarning):
            return ScopeClassifier().adapt(task.scope["text"].tolist(), base_labels=list(answers), **more).labels

    labels = (
        plain,
        mended(plain),
        mended(np.where(chosen, None, plain)),
        flipped,
        mended(flipped, base_accuracy=1 - SHARE),
    )
    return {name: 100 * float(np.mean(found != truth)) for name, found in zip(COLUMNS, labels, strict=True)}


def measure() -> dict[str, Any]:
    found = over_field("Hard answers", measure_task)
    return {"suites": {suite: pd.DataFrame(tasks).mean().round(3).to_dict() for suite, tasks in found.items()}}


def publish() -> None:
    rows = [[suite, *(row[c] for c in COLUMNS)] for suite, row in results.load("answers")["suites"].items()]
    results.show("outside-answers", results.table(["Error, %", *COLUMNS.values()], rows))


if __name__ == "__main__":
    results.command("answers", __doc__, measure, publish)
