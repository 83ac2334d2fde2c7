"""Labels from the scope: their worth against refitting, suggested rows, a class cut from training, and names alone."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from comparisons import results
from comparisons.data import Task, corpus, field_tasks
from comparisons.embeddings import texts_of, vectors_of
from comparisons.field import plain_proba
from comparisons.results import BLUE, GREY, LIGHT_BLUE, ORANGE, figure
from comparisons.runs import adapted, fitted, geometric_mean, logistic, tracked
from pp_scope import ScopeClassifier, ScopeWarning

ROWS, COUNTS, ROUNDS, ASKED = 1000, (0, 20, 50, 100), 5, 10
CUT = ("airline_tweets", "commit_types", "crisis_tweets", "nyt_headlines", "support_intents", "webkb")
KNOWN = (*CUT, "github_issues", "product_titles", "youtube")
NAMED = (
    "airline_tweets",
    "amazon",
    "banking77",
    "crisis_tweets",
    "github_issues",
    "product_titles",
    "webkb",
    "youtube",
)


@cache
def embedding(suite: str) -> Callable[[Any], Any]:
    """The suite's vectors are cached, and any other text, such as a class's name, is embedded."""
    vectors = dict(zip(texts_of(suite), vectors_of(texts_of(suite)), strict=True))
    return lambda texts: np.array([vectors[text] if text in vectors else vectors_of([text])[0] for text in texts])


def taught(model: ScopeClassifier, rows: pd.DataFrame, known: Any, new_classes: bool = True) -> Any:
    labels = {int(row): rows["label"].iloc[row] for row in known}
    return adapted(model, rows, known_labels=labels, new_classes=new_classes)


def error(labels: Any, rows: pd.DataFrame, known: Any) -> float:
    """In percent, on the rows whose labels were not given."""
    return 100 * float(np.delete(labels != rows["label"].to_numpy(), np.array(known, int)).mean())


def regression(embed: Callable[[Any], Any], train: pd.DataFrame, rows: pd.DataFrame, **settings: Any) -> Any:
    if train["label"].nunique() == 1:
        return np.full(len(rows), train["label"].iloc[0])
    with warnings.catch_warnings(action="ignore"):
        return (
            logistic(10).set_params(**settings).fit(embed(train["text"]), train["label"]).predict(embed(rows["text"]))
        )


def with_labels(task: Task, suite: str) -> dict[str, float]:
    rows, embed, found = task.scope[:ROWS], embedding(suite), dict[str, float]()
    model = fitted(task.train, by_scope=True)
    with warnings.catch_warnings(action="ignore", category=ScopeWarning):
        both = ScopeClassifier(embeddings=embed).fit(task.train["text"], task.train["label"], task.train["scope"])
    scopes = {count: taught(model, rows, range(count)) for count in COUNTS}
    for count, scope in scopes.items():
        train = pd.concat([task.train, rows[:count]])
        plain = plain_proba(train["text"].tolist(), train["label"].tolist(), rows["text"].tolist())
        labels = {
            "none": scopes[0].labels,
            "words": scope.labels,
            "both": taught(both, rows, range(count)).labels,
            "plain": np.unique(train["label"])[plain.argmax(axis=1)],
            "embedded": regression(embed, train, rows),
        }
        if count in (20, 100):
            labels["refit"] = taught(fitted(train, by_scope=True), rows, range(count)).labels
        found |= {f"{method} {count}": error(each, rows, range(count)) for method, each in labels.items()}
    asked: list[int] = []
    scope = scopes[0]
    for _ in range(ROUNDS):
        asked += scope.suggest(ASKED).tolist()
        scope = taught(model, rows, asked)
    either = [*asked, *range(100)]
    return found | {"suggested": error(scope.labels, rows, either), "random": error(scopes[100].labels, rows, either)}


def with_a_class_cut(task: Task, suite: str) -> dict[str, float]:
    rows = task.scope[:ROWS]
    cut = rows["label"].value_counts().index[1]
    model = fitted(task.train[task.train["label"] != cut], by_scope=True)
    blind, whole = adapted(model, rows), adapted(fitted(task.train, by_scope=True), rows)
    return {
        "ignored": error(taught(model, rows, range(50), new_classes=False).labels, rows, range(50)),
        "learned": error(taught(model, rows, range(50)).labels, rows, range(50)),
        "doubt": roc_auc_score(rows["label"] == cut, 1 - blind.flat_proba.max(axis=1)),
        "unfamiliar": roc_auc_score(rows["label"] == cut, blind.unfamiliar),
        "group": len(blind.new_groups()) > 0,
        "group, uncut": len(whole.new_groups()) > 0,
        "alert": bool(blind.health()["alerts"]),
        "alert, uncut": bool(whole.health()["alerts"]),
    }


def from_names(task: Task, suite: str) -> dict[str, float]:
    rows, embed, names = task.scope[:ROWS], embedding(suite), np.unique(corpus(suite)["label"])
    model = ScopeClassifier.from_names(names, embeddings=embed)
    found = {"nearest": error(names[(embed(rows["text"]) @ embed(names).T).argmax(axis=1)], rows, [])}
    for count in COUNTS:
        found[f"names {count}"] = error(taught(model, rows, range(count)).labels, rows, range(count))
        for way, weights in (("balanced", "balanced"), ("unweighted", None)) if count else ():
            labels = regression(embed, rows[:count], rows, class_weight=weights)
            found[f"{way} {count}"] = error(labels, rows, range(count))
    return found


def measure() -> dict[str, Any]:
    def over(suites: tuple[str, ...], one: Callable[[Task, str], dict[str, float]], most: int) -> dict[str, Any]:
        tables = {
            suite: pd.DataFrame([one(task, suite) for task in tracked(suite, field_tasks(suite)[:most])])
            for suite in suites
        }
        return {suite: table.mean().round(3).to_dict() | {"tasks": len(table)} for suite, table in tables.items()}

    return {
        "known": over(KNOWN, with_labels, 2),
        "cut": over(CUT, with_a_class_cut, 6),
        "names": over(NAMED, from_names, 3),
    }


def publish() -> None:
    known, cut, names = (pd.DataFrame(results.load("known_labels")[part]).T for part in ("known", "cut", "names"))
    for count in COUNTS[1:]:  # The peer gets the better of its two weightings, suite by suite.
        names[f"peer {count}"] = names[[f"balanced {count}", f"unweighted {count}"]].min(axis=1)

    def table(block: str, frame: pd.DataFrame, columns: dict[str, tuple[str, str | None]]) -> None:
        """Each column has a key, and that of the figure to which its ratio is taken."""
        rows = [[suite, *(row[key] for key, _ in columns.values())] for suite, row in frame.iterrows()]
        ratios = [f"{geometric_mean(frame[key] / frame[base]):.3f}" if base else "" for key, base in columns.values()]
        results.show(f"labels-{block}", results.table(["Error, %", *columns], [*rows, ["*Ratio*", *ratios]]))

    ways = {"known": "words", "refitted": "refit"}
    columns: dict[str, tuple[str, str | None]] = {"No labels": ("none 0", None)}
    columns |= {f"{n} {title}": (f"{key} {n}", f"none {n}") for n in (20, 100) for title, key in ways.items()}
    table("known", known, columns | {"100 random": ("random", None), "50 suggested": ("suggested", "random")})
    table("cut", cut, {"Class ignored": ("ignored", None), "Class learned": ("learned", "ignored")})
    columns = {"Nearest name": ("nearest", None), "`from_names`": ("names 0", "nearest")}
    table(
        "names",
        names,
        columns | {"Regression on 50": ("peer 50", None), "`from_names` and 50": ("names 50", "peer 50")},
    )

    shares = (
        cut[["group", "group, uncut", "alert", "alert, uncut"]].mul(cut["tasks"], axis=0).sum() / cut["tasks"].sum()
    )
    rows = [["AUC of the flat model's doubt", f"{cut['doubt'].mean():.3f}", ""]]
    rows += [["AUC of `unfamiliar`", f"{cut['unfamiliar'].mean():.3f}", ""]]
    for title, key in (("Scopes with a group", "group"), ("Scopes with any alert", "alert")):
        rows.append([title, f"{shares[key]:.0%}", f"{shares[f'{key}, uncut']:.0%}"])
    results.show("labels-found", results.table(["With no labels", "A class cut", "None cut"], rows))

    lines = {
        "labels-trained": (
            known,
            {
                "plain": ("TF-IDF, logistic regression, retrained", GREY),
                "embedded": ("Embeddings, logistic regression, retrained", LIGHT_BLUE),
                "words": ("pp_scope, words", BLUE),
                "both": ("pp_scope, words and embeddings", ORANGE),
            },
        ),
        "labels-names": (
            names.assign(**{"peer 0": names["nearest"]}),
            {
                "peer": ("Nearest name, then logistic regression on the labels", LIGHT_BLUE),
                "names": ("pp_scope from names", ORANGE),
            },
        ),
    }
    for name, (frame, methods) in lines.items():
        with figure(name, "Random labels from the scope", columns=2) as axes:
            for key, (title, colour) in methods.items():
                errors = [geometric_mean(frame[f"{key} {count}"]) for count in COUNTS]
                axes.plot(COUNTS, errors, "o-", label=title, color=colour)


if __name__ == "__main__":
    results.command("known_labels", __doc__, measure, publish)
