"""The public sets of measurements, and the tasks cut from them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from comparisons.data import DATA

SUITES = ("defects", "digits", "electricity", "emg", "gas", "office_googlenet", "vowel")
#: These were not looked at until the design was fixed.
SET_ASIDE = ("defects", "office_googlenet")


class Task(NamedTuple):
    """Training's rows, labels and scopes; and a new scope, whose labels are for scoring only."""

    X: Any
    y: Any
    scopes: Any
    new: Any
    truth: Any

    def take(self, rows: Any) -> Task:
        return self._replace(new=self.new[rows], truth=self.truth[rows])

    def lopsided(self) -> Task:
        """Every second class in sorted order keeps the first tenth of its rows."""
        kept = np.ones(len(self.truth), bool)
        for label in np.unique(self.truth)[1::2]:
            rows = np.flatnonzero(self.truth == label)
            kept[rows[max(1, round(len(rows) / 10)) :]] = False
        return self.take(kept)


def tasks(suite: str, training_scopes: int = 3) -> list[Task]:
    """Each of the first six scopes, cut to 1,500 rows, after 500 rows of each of the next few."""
    if not (path := DATA / "vectors" / f"{suite}.npz").exists():
        raise SystemExit(f"{path} is missing; set PP_SCOPE_DATA to the folder that holds the data sets")
    with np.load(path) as arrays:
        order = np.random.default_rng(0).permutation(len(arrays["y"]))
        X, y, scopes = (arrays[name][order] for name in ("X", "y", "scope"))
    members = [np.flatnonzero(scopes == name) for name in np.unique(scopes)]
    found = []
    for place, own in enumerate(members[:6]):
        others = [members[(place + step) % len(members)] for step in range(1, len(members))]
        train = np.concatenate([rows[:500] for rows in others[:training_scopes]])
        found.append(Task(X[train], y[train], scopes[train], X[own[:1500]], y[own[:1500]]))
    return found
