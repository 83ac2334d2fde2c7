"""Twenty known labels on the field suite: adapting against refitting, and suggested rows against random ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import Task
from comparisons.runs import adapted, fitted, geometric_mean, over_field

KNOWN = 20
METHODS = {"none": "No labels", "refit": "`flat`, refitted", "random": "Adapted"}


def measure_task(task: Task) -> dict[str, float]:
    """Errors in percent, on the rows whose labels were not given."""
    model, truth = fitted(task.train, by_scope=True), task.scope["label"].to_numpy()

    def labels_given(known: Any) -> Any:
        return adapted(model, task.scope, known_labels={int(row): truth[row] for row in known}).labels

    def error(labels: Any, *known: Any) -> float:
        return round(100 * float(np.delete(labels != truth, np.concatenate(known)).mean()), 3)

    blind = adapted(model, task.scope)
    drawn, asked = np.random.default_rng(0).permutation(len(truth))[:KNOWN], blind.suggest(KNOWN)
    # The known rows are not held out as a scope of their own: twenty rows would only add noise.
    again = fitted(pd.concat([task.train, task.scope.iloc[drawn].assign(scope=None)]), by_scope=True, preset="flat")
    random = labels_given(drawn)
    return {
        "none": error(blind.labels, drawn),
        "refit": error(again.classes_[again.predict_flat_proba(task.scope["text"]).argmax(axis=1)], drawn),
        "random": error(random, drawn),
        # Asking for a hard row also takes it out of the score, so these two are scored on the same rows.
        "random, common": error(random, drawn, asked),
        "suggested, common": error(labels_given(asked), drawn, asked),
    }


def measure() -> dict[str, Any]:
    found = over_field("Known labels", measure_task)
    return {"suites": {suite: pd.DataFrame(tasks).mean().round(3).to_dict() for suite, tasks in found.items()}}


def publish() -> None:
    suites, common = results.load("known_labels")["suites"], ("random, common", "suggested, common")
    rows = [
        [suite, *results.lowest_in_bold([row[m] for m in METHODS]), *(row[m] for m in common)]
        for suite, row in suites.items()
    ]
    pairs = [*((method, "none") for method in METHODS), *((method, common[0]) for method in common)]
    rows.append(["*Ratio*", *(f"{geometric_mean(row[a] / row[b] for row in suites.values()):.3f}" for a, b in pairs)])
    header = ["Error, %", *METHODS.values(), "Random rows", "Suggested rows"]
    results.publish("measurements/evidence.md", "known-labels", results.table(header, rows))


if __name__ == "__main__":
    results.command("known_labels", __doc__, measure, publish)
