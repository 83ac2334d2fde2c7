"""Error against the number of known labels: adapting against refitting, and suggested rows against random."""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory

from comparisons import results
from comparisons.data import Task, tasks
from pp_scope import ScopeClassifier

COUNTS = (0, 5, 10, 20, 50)
#: The benchmark tasks that are used. Each of webkb's and newsgroups' pairs of labels keeps half of its tasks.
SUITES = {"webkb": np.s_[::2], "youtube": np.s_[:], "newsgroups": np.s_[::2]}
METHODS = {
    "refit": "Flat, refitted with random rows",
    "random": "Adapted, random rows",
    "suggested": "Adapted, suggested rows",
}


def fitted(train: pd.DataFrame) -> ScopeClassifier:
    return ScopeClassifier().fit(train["text"], train["label"])


def refitted(train: pd.DataFrame, scope: pd.DataFrame, known: Any) -> Any:
    """The scope's labels from a flat model that was trained on its ``known`` rows too."""
    model = fitted(pd.concat([train, scope.iloc[known]]))
    return model.classes_[model.predict_flat_proba(scope["text"]).argmax(axis=1)]


def measure_task(task: Task, rng: np.random.Generator, cache: Memory) -> dict[int, dict[str, float]]:
    """Each count's errors. Labels add up: the rows of one count are among those of the next."""
    model, texts, truth = cache.cache(fitted)(task.train), task.scope["text"], task.scope["label"].to_numpy()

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
            refit = cache.cache(refitted)(task.train, task.scope, drawn)
        errors[count] = {
            "refit": error(refit, drawn),
            "random": error(random.labels, drawn),
            "suggested": error(suggested.labels, asked),
            # Asking for a hard row also takes it out of the score. These two are scored on the same rows.
            "random_on_common_rows": error(random.labels, drawn, asked),
            "suggested_on_common_rows": error(suggested.labels, drawn, asked),
        }
    return errors


def measure(suite: str, cache: Memory) -> dict[str, Any]:
    started, rng = time.process_time(), np.random.default_rng(0)
    found = [measure_task(task, rng, cache) for task in tasks(suite)[SUITES[suite]]]
    by_count = {count: pd.DataFrame([task[count] for task in found if count in task]) for count in COUNTS}
    means = pd.DataFrame({count: errors.mean() for count, errors in by_count.items()}).round(3)
    print(f"{suite}, {time.process_time() - started:.0f} CPU-seconds", means, sep="\n", file=sys.stderr)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--publish-only", action="store_true", help="rewrite the docs from stored results")
    parser.add_argument("--cache", type=Path, help="a folder for fitted models; empty it when `fit` changes")
    arguments = parser.parse_args()
    if not arguments.publish_only:
        memory = Memory(arguments.cache, verbose=0)
        results.save("known_labels", {"suites": {suite: measure(suite, memory) for suite in SUITES}})
    publish()
