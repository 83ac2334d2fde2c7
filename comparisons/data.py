"""The public data sets, and the benchmark tasks cut from them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from itertools import combinations, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

DATA = Path(os.environ.get("PP_SCOPE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

MAIN_SUITES = ("reuters", "webkb", "newsgroups", "amazon", "youtube")
FOUR_CLASS_SUITES = ("reuters-4", "webkb-4", "newsgroups-4")
LOPSIDED_SUITES = tuple(f"{suite} lopsided" for suite in MAIN_SUITES)
SUITES = (*MAIN_SUITES, "newswire", *FOUR_CLASS_SUITES, *LOPSIDED_SUITES)

FIELD_SUITES = (
    *("afrisenti", "airline_tweets", "amazon", "banking77", "commit_types", "crisis_tweets", "drug_screening"),
    *("github_issues", "nyt_headlines", "product_titles", "shopping_zh", "support_intents", "webkb", "youtube"),
)

SCHOOLS = ("cornell", "texas", "washington", "wisconsin")
NEWSGROUP_HALVES = (
    (
        *("comp.graphics", "comp.os.ms-windows.misc", "rec.autos", "rec.motorcycles"),
        *("sci.crypt", "sci.electronics", "talk.politics.guns", "talk.politics.misc"),
    ),
    (
        *("comp.sys.ibm.pc.hardware", "comp.sys.mac.hardware", "rec.sport.baseball", "rec.sport.hockey"),
        *("sci.med", "sci.space", "talk.politics.mideast", "talk.religion.misc"),
    ),
)


class Task(NamedTuple):
    """Labelled training rows and one new scope, whose labels are for scoring only."""

    name: str
    train: pd.DataFrame
    scope: pd.DataFrame


@cache
def corpus(name: str) -> pd.DataFrame:
    """A corpus, with columns ``text`` and ``label``, and ``scope`` or ``date``."""
    path = DATA / ("reuters_topics.csv" if name == "reuters" else f"{name}.jsonl.gz")
    if not path.exists():
        raise SystemExit(f"{path} is missing; set PP_SCOPE_DATA to the folder that holds the data sets")
    return pd.read_csv(path, keep_default_na=False) if name == "reuters" else pd.read_json(path, lines=True)


def segments(rows: pd.DataFrame, count: int = 9) -> list[pd.DataFrame]:
    return [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), count)]


def lopsided(rows: pd.DataFrame, ratio: int = 20) -> pd.DataFrame:
    """Keep the larger class (on a tie, the first by name), and the first 1/ratio as many of the other."""
    counts = rows["label"].value_counts().sort_index()
    larger = rows["label"] == counts.idxmax()
    return rows[larger | ((~larger).cumsum() <= counts.max() // ratio)]


def lopsided_classes(rows: pd.DataFrame) -> pd.DataFrame:
    """Up to 400 rows, in which every second class by name is cut to a tenth."""
    rare = rows["label"].isin(sorted(set(rows["label"]))[1::2])
    return rows[~rare | (rare.cumsum() % 10 == 0)][:400]


def tasks(suite: str) -> list[Task]:
    if suite.endswith(" lopsided"):
        return [task._replace(scope=lopsided(task.scope)) for task in tasks(suite.removesuffix(" lopsided"))]
    name = suite.removesuffix("-4")
    rows = corpus(name)
    if name == "newsgroups":
        rows = rows[rows["scope"].isin(sum(NEWSGROUP_HALVES, ()))]
    labels = sorted(rows["label"].unique())
    return [
        Task(f"{'/'.join(chosen)}: {split}", train, scope)
        for chosen in combinations(labels, 4 if suite.endswith("-4") else 2)
        for split, train, scope in _splits(suite, rows[rows["label"].isin(chosen)])
    ]


def _splits(suite: str, rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    def within(*scopes: str) -> pd.DataFrame:
        return rows[rows["scope"].isin(scopes)]

    if suite.startswith(("reuters", "newswire")):
        parts = segments(rows)
        for index in range(5):
            yield f"{index + 1} → 7-9", parts[index], pd.concat(parts[6:])
    elif suite.startswith("newsgroups"):
        first, second = (within(*half) for half in NEWSGROUP_HALVES)
        yield "A → B", first, second
        yield "B → A", second, first
    elif suite == "webkb-4":
        for school in SCHOOLS:
            yield f"others → {school}", rows[rows["scope"] != school], within(school)
    else:
        pairs = list(permutations(rows["scope"].unique(), 2))
        if suite == "webkb":
            pairs = [(SCHOOLS[i], SCHOOLS[(i + step) % 4]) for i in range(4) for step in (2, 3)]
        for source, target in pairs:
            yield f"{source} → {target}", within(source), within(target)


def field_tasks(suite: str) -> list[Task]:
    """Each of the first six scopes by name, predicted from 500 rows of each of the next three."""
    rows = corpus(suite)
    rows = rows.iloc[np.random.default_rng(0).permutation(len(rows))]
    scopes = {name: rows[rows["scope"] == name] for name in sorted(rows["scope"].unique())}
    if suite == "banking77":  # It has no natural scopes, only its makers' split.
        train, test = scopes["train"], scopes["test"]
        return [Task(f"rows from {start}", train[start : start + 1000], test[:1500]) for start in (0, 1000)]
    names = list(scopes)
    return [
        Task(
            str(name),
            pd.concat([scopes[names[(place + step) % len(names)]][:500] for step in (1, 2, 3)]),
            scopes[name][:1500],
        )
        for place, name in enumerate(names[:6])
    ]


def whole_banking77() -> Task:
    rows = corpus("banking77")
    return Task("all of banking77", rows[rows["scope"] == "train"], rows[rows["scope"] == "test"])


def large_scope(n_classes: int = 2) -> Task:
    """All the newsgroups: 1,000 random posts train, and the rest are the scope.

    The two classes are comp, sci and misc against the rest; the twenty are the groups.
    """
    posts = corpus("newsgroups").sample(frac=1, random_state=0)
    technical = posts["scope"].str.split(".").str[0].isin(["comp", "sci", "misc"])
    posts = posts.assign(label=np.where(technical, "technical", "other") if n_classes == 2 else posts["scope"])
    return Task(f"large, {n_classes} classes", posts[:1000], posts[1000:])


def group_task(n_classes: int) -> Task:
    """The large scope with its groups as classes, keeping ``n_classes`` that are evenly spaced by name."""
    task = large_scope(20)
    groups = np.unique(task.train["label"])[np.arange(n_classes) * 20 // n_classes]
    train, scope = (rows[rows["label"].isin(groups)] for rows in (task.train, task.scope))
    return Task(f"{n_classes} groups", train, scope)
