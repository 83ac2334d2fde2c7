"""Error against the number of known labels: adapting against refitting, and suggested rows against random."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import Task, tasks
from comparisons.runs import fitted, tracked

COUNTS = (0, 5, 10, 20, 50)
#: The tasks that are used: of each of newsgroups' pairs of labels, one direction.
SUITES = {"webkb": np.s_[:], "youtube": np.s_[:], "newsgroups": np.s_[::2]}
METHODS = {
    "refit": "Flat, refitted with random rows",
    "random": "Adapted, random rows",
    "suggested": "Adapted, suggested rows",
}


def refitted(train: pd.DataFrame, scope: pd.DataFrame, known: Any) -> Any:
    """The scope's labels from a flat model that was trained on its ``known`` rows too."""
    model = fitted(pd.concat([train, scope.iloc[known]]))
    return model.classes_[model.predict_flat_proba(scope["text"]).argmax(axis=1)]


def measure_task(task: Task, rng: np.random.Generator) -> dict[int, dict[str, float]]:
    """Each count's errors. Labels add up: the rows of one count are among those of the next."""
    model, texts, truth = fitted(task.train), task.scope["text"], task.scope["label"].to_numpy()

    def adapt(known: Any) -> Any:
        return model.adapt(texts, {int(row): truth[row] for row in known})

    def error(labels: Any, *known: Any) -> float:
        return 100 * float(np.delete(labels != truth, np.concatenate(known)).mean())

    order, asked, errors = rng.permutation(len(truth)), np.zeros(0, int), {}
    random = suggested = adapt(asked)
    refit = random.flat_labels
    for count in (count for count in COUNTS if 2 * count <= len(truth)):
        drawn = order[:count]
        if count:
            asked = np.append(asked, suggested.suggest(count - len(asked)))
            random, suggested = adapt(drawn), adapt(asked)
            refit = refitted(task.train, task.scope, drawn)
        errors[count] = {
            "refit": error(refit, drawn),
            "random": error(random.labels, drawn),
            "suggested": error(suggested.labels, asked),
            # Asking for a hard row also takes it out of the score. These two are scored on the same rows.
            "random_on_common_rows": error(random.labels, drawn, asked),
            "suggested_on_common_rows": error(suggested.labels, drawn, asked),
        }
    return errors


def measure(suite: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    found = [measure_task(task, rng) for task in tracked(suite, tasks(suite)[SUITES[suite]])]
    by_count = {count: pd.DataFrame([task[count] for task in found if count in task]) for count in COUNTS}
    means = pd.DataFrame({count: errors.mean() for count, errors in by_count.items()}).round(3)
    errors = {method: row.tolist() for method, row in means.iterrows()}
    return {"tasks": [len(errors) for errors in by_count.values()], "errors": errors}


def publish() -> None:
    rows, common = [], []
    for suite, result in results.load("known_labels")["suites"].items():
        errors, counts = result["errors"], result["tasks"]
        name = f"{suite}, {counts[0]} tasks" + (f" ({counts[-1]} at {COUNTS[-1]})" * (counts[-1] < counts[0]))
        for place, (method, title) in enumerate(METHODS.items()):
            rows.append(["" if place else name, title, *errors[method], f"**{np.mean(errors[method]):.2f}**"])
        common.append([suite, *(np.mean(errors[f"{way}_on_common_rows"]) for way in ("random", "suggested"))])
    header = ["Suite", "Known labels", *map(str, COUNTS), "Mean"]
    results.publish("known-labels.md", "known-labels", results.table(header, rows))
    results.publish("known-labels.md", "common-rows", results.table(["Suite", "Random", "Suggested"], common))


if __name__ == "__main__":
    results.command("known_labels", __doc__, lambda: {"suites": {suite: measure(suite) for suite in SUITES}}, publish)
