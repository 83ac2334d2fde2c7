"""The field suite's corpora again, with other scopes, less training, and uneven classes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from comparisons import results
from comparisons.data import FIELD_SUITES, corpus
from comparisons.runs import adapted, by_method, fitted, flat_and_adapted, geometric_mean, mean, tracked

SEED, MOST_TASKS, SCOPE_ROWS = 2027, 5, 1500


class Way(NamedTuple):
    """The number of training scopes and the rows of each; whether `fit` is told them; and a class's thinning."""

    scopes: int = 3
    rows: int = 500
    told: bool = True
    one_in: int = 1


WAYS = {
    "Three training scopes": Way(),
    "Two": Way(scopes=2),
    "Three, of 100 rows each": Way(rows=100),
    "Three, not named to `fit`": Way(told=False),
    "Three, with the second largest class cut to a sixth": Way(one_in=6),
    "The same, not named to `fit`": Way(told=False, one_in=6),
}


def draws(suite: str, way: Way) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    rng, rows = np.random.default_rng(SEED), corpus(suite)
    scopes = [own for _, own in rows.iloc[rng.permutation(len(rows))].groupby("scope")]
    for place in rng.permutation(len(scopes))[:MOST_TASKS]:
        others = rng.permutation(np.delete(np.arange(len(scopes)), place))[: way.scopes]
        train, new = pd.concat([scopes[other][: way.rows] for other in others]), scopes[place][:SCOPE_ROWS]
        if train["label"].nunique() > 1:
            rare = train["label"].value_counts().index[1]
            train, new = (x[(x["label"] != rare) | (np.arange(len(x)) % way.one_in == 0)] for x in (train, new))
        if train["label"].nunique() > 1:
            yield train, new


def measure_suite(suite: str, way: Way) -> dict[str, Any]:
    found = (flat_and_adapted(adapted(fitted(train, way.told), new), new) for train, new in draws(suite, way))
    return by_method(list(found))


def measure() -> dict[str, Any]:
    suites = [suite for suite in FIELD_SUITES if suite != "banking77"]
    return {"ways": {name: {s: measure_suite(s, way) for s in tracked(name, suites)} for name, way in WAYS.items()}}


def publish() -> None:
    rows = []
    for name, suites in results.load("further")["ways"].items():
        gaps = np.concatenate([np.subtract(each["auto"]["error"], each["flat"]["error"]) for each in suites.values()])
        ratio = geometric_mean(mean(each, "auto") / mean(each, "flat") for each in suites.values())
        rise, worst = max((mean(each, "auto") - mean(each, "flat"), suite) for suite, each in suites.items())
        rows.append([name, len(gaps), f"{ratio:.3f}", int((gaps > 2).sum()), f"{worst}, {rise:+.1f}"])
    header = ["Training", "Tasks", "`auto` ÷ `flat`", "Over 2 points worse", "The corpus that fares worst, points"]
    results.publish("measurements/field.md", "further", results.table(header, rows))


if __name__ == "__main__":
    results.command("further", __doc__, measure, publish)
