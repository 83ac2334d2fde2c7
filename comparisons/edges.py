"""Does the default do harm where the suites do not look? Tiny and huge scopes, rare classes, and other tasks."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from comparisons import results
from comparisons.data import MAIN_SUITES, Task, corpus, group_task, large_scope, lopsided, tasks
from comparisons.runs import adapted, by_method, fitted, flat_and_adapted, mean, tracked
from comparisons.suite import vectoriser
from pp_scope import ScopeClassifier, ScopeWarning
from pp_scope.evaluation.peers import logistic

#: Rows in a cut scope, and how many such scopes are drawn from each task.
CUTS = {5: 10, 20: 4, 100: 1}
#: The same for the large scope, with many of its groups as classes.
MANY_CLASS_CUTS = {100: 30, 1000: 10}
NEAR_GROUPS = (
    ("comp.sys.ibm.pc.hardware", "comp.sys.mac.hardware"),
    ("alt.atheism", "talk.religion.misc"),
    ("comp.graphics", "comp.windows.x"),
    ("talk.politics.guns", "talk.politics.misc"),
    ("rec.sport.baseball", "rec.sport.hockey"),
)


def other_tasks() -> Iterator[tuple[str, Task]]:
    """Tasks that had no part in choosing the default's constants."""
    for name in ("amazon", "youtube", "webkb"):
        rows = corpus(name)
        if name == "webkb":
            rows = rows.assign(label=np.where(rows["label"] == "student", "student", "other"))
        for scope, own in rows.groupby("scope"):
            yield "Several scopes pooled as one", Task(scope, own, rows.drop(own.index))
            yield "Trained on all other scopes", Task(scope, rows.drop(own.index), own)
    posts = corpus("newsgroups").sample(frac=1, random_state=0)
    posts = posts.assign(label=posts["scope"])
    for pair in NEAR_GROUPS:
        rows = posts[posts["label"].isin(pair)]
        for size in (100, 800):
            yield "Similar newsgroups, no shift", Task(pair[0], rows[:size], rows[800:])
    for first, second in pairwise(NEAR_GROUPS):
        rows = posts[posts["label"].isin(first + second)]
        rows = rows.assign(label=np.where(rows["label"].isin([first[0], second[0]]), "one", "two"))
        yield "Classes that cut across the topics", Task(first[0], rows[:300], rows[1000:])
    for suite in MAIN_SUITES:
        for task in tasks(suite)[::4]:
            yield "One row in five of the rarer class", task._replace(scope=lopsided(task.scope, 4))


def edge_tasks() -> Iterator[tuple[str, Task]]:
    rng, main = np.random.default_rng(0), [task for suite in MAIN_SUITES for task in tasks(suite)]
    for size, draws in CUTS.items():
        for task in main:
            for _ in range(draws):
                cut = task.scope.sample(min(size, len(task.scope)), random_state=rng)
                yield f"Scopes cut to {size} rows", task._replace(scope=cut)
    for n_classes in (2, 20):
        yield f"The large scope, {n_classes} classes", large_scope(n_classes)
    for n_classes in (8, 20):
        task = group_task(n_classes)
        for size, draws in MANY_CLASS_CUTS.items():
            for _ in range(draws):
                cut = task.scope.sample(size, random_state=rng)
                yield f"{n_classes} classes, cut to {size:,} rows", task._replace(scope=cut)
    for task in main:
        larger = task.scope["label"].value_counts().sort_index().idxmax()
        yield "Scopes of one class", task._replace(scope=task.scope[task.scope["label"] == larger])
        common = task.train["label"] == larger
        train = task.train[common | ((~common).cumsum() <= max(2, common.sum() // 49))]
        yield "Lopsided, 2% positives in training", Task(task.name, train, lopsided(task.scope))
    yield from other_tasks()


def on_top_of_others(task: Task) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    def proba(model: Any) -> pd.DataFrame:
        pipeline = make_pipeline(vectoriser(), model).fit(task.train["text"], task.train["label"])
        return pd.DataFrame(pipeline.predict_proba(task.scope["text"]), columns=pipeline.classes_)

    usual = proba(logistic(1000))
    bases = {
        "Base: the reference": usual,
        "Base: timid (C = 1)": proba(logistic(1)),
        "Base: overconfident (logits × 10)": pd.DataFrame(softmax(10 * np.log(usual), axis=1), columns=usual.columns),
        "Base: naive Bayes": proba(MultinomialNB(alpha=0.1, fit_prior=False)),
    }
    for name, given in bases.items():
        with warnings.catch_warnings(action="ignore", category=ScopeWarning):
            yield name, flat_and_adapted(ScopeClassifier().adapt(task.scope["text"], base_proba=given), task.scope)


def measure() -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    train, model = None, ScopeClassifier()
    for name, task in tracked("Edges", list(edge_tasks())):
        if task.train is not train:
            train, model = task.train, fitted(task.train)
        found.setdefault(name, []).append(flat_and_adapted(adapted(model, task.scope), task.scope))
    for task in tracked("Other classifiers", [task for suite in MAIN_SUITES for task in tasks(suite)[::2]]):
        for name, scores in on_top_of_others(task):
            found.setdefault(name, []).append(scores)
    cases = {}
    for name, scored in found.items():
        columns = by_method(scored)
        means = {m: {figure: round(mean(columns, m, figure), 4) for figure in columns[m]} for m in columns}
        cases[name] = {"scopes": len(scored), **means}
    return {"cases": cases}


def publish() -> None:
    rows = []
    for name, case in results.load("edges")["cases"].items():
        flat, auto = case["flat"], case["auto"]
        row = [name, case["scopes"], f"{flat['error']:.2f} → {auto['error']:.2f}"]
        for figure in ("log_loss", "average_precision"):
            row.append(f"{flat[figure]:.3f} → {auto[figure]:.3f}" if figure in flat else "")
        rows.append(row)
    header = ["Case", "Scopes", "Error, %", "Log loss", "Average precision"]
    results.publish("measurements/field.md", "edges", results.table(header, rows))


if __name__ == "__main__":
    results.command("edges", __doc__, measure, publish)
