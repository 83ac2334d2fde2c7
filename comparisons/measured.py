"""The public sets of measurements and recordings, and the tasks cut from them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from comparisons.data import DATA

#: In these the classes are mostly clusters that move with the scope. The others are more like ordinary tables.
MOVING = ("defects", "digits", "electricity", "emg", "gas", "office_googlenet", "vowel")
ORDINARY = ("census", "crops", "cytometry", "loans", "microbiome", "pacs", "weather", "wifi")
SUITES = MOVING + ORDINARY
RECORDINGS = ("cows", "electricity", "emg", "heartbeats", "pump", "weather")


class Task(NamedTuple):
    """Training's rows, labels and scopes; and a new scope, whose labels are for scoring only."""

    X: Any
    y: Any
    scopes: Any
    new: Any
    truth: Any


def tasks(suite: str, training_scopes: int = 3, folder: str = "vectors") -> list[Task]:
    """Each of the first four scopes, cut to 1,500 rows, after 500 rows of each of the next few.

    A recording keeps its order, and trains on 1,500 rows of each.
    """
    if not (path := DATA / folder / f"{suite}.npz").exists():
        raise SystemExit(f"{path} is missing; set PP_SCOPE_DATA to the folder that holds the data sets")
    with np.load(path) as arrays:
        X, y, scopes = arrays["X"], arrays["y"].astype(str), arrays["scope"].astype(str)
    shuffled = folder == "vectors"
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else np.arange(len(y))
    members, found = [order[scopes[order] == name][:1500] for name in np.unique(scopes)], []
    for place, own in enumerate(members[:4]):
        others = [members[(place + step) % len(members)] for step in range(1, len(members))]
        train = np.concatenate([rows[: 500 if shuffled else None] for rows in others[:training_scopes]])
        found.append(Task(X[train], y[train], scopes[train], X[own], y[own]))
    return found


def hard_cuts(truth: Any) -> Iterator[tuple[str, Any]]:
    """Up to 400 rows of a scope: lopsided both ways round, with half of its classes twice, and with one three times."""
    classes, rng = np.unique(truth), np.random.default_rng(0)
    rare = [np.isin(truth, some) for some in (classes[1::2], classes[::2])]
    cuts = [("lopsided", ~each | (np.cumsum(each) % 10 == 0)) for each in rare]
    for _ in range(2 if len(classes) > 3 else 0):
        cuts.append(("half", np.isin(truth, rng.choice(classes, len(classes) // 2, replace=False))))
    cuts += [("one class", truth == label) for label in rng.permutation(classes)[:3]]
    return ((kind, np.flatnonzero(kept)[:400]) for kind, kept in cuts if kept.sum() >= 6)
