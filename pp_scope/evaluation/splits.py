"""Which rows train, and which are held out."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.copies import without_copies_of
from pp_scope.features.labels import read_scopes
from pp_scope.features.schema import Schema
from pp_scope.features.times import as_times
from pp_scope.streams.windows import cut_windows

Positions = NDArray[np.integer]

DEFAULT_WINDOWS = 8
MIN_WINDOW_ROWS = 30
#: Most data has a few near-copies, which need no remark until they are this share of training.
_NOTABLE_COPIES = 0.1


class Split(NamedTuple):
    name: str
    train: Positions
    held_out: Positions


class Grouping(NamedTuple):
    """Each row's scope, as a position in ``names``, or −1 for none. Windows of time stand oldest first."""

    codes: Positions
    names: list[str]
    forward: bool
    times: NDArray[np.datetime64] | None = None

    def split(self, scope: int) -> Split:
        """Hold out one scope. Training has the others or, going forward in time, the earlier ones."""
        usable = self.codes < scope if self.forward else self.codes != scope
        train = np.flatnonzero(usable & (self.codes >= 0))
        return Split(self.names[scope], train, np.flatnonzero(self.codes == scope))


def group_rows(rows: Alignment, scopes: Any, times: Any, every: str | None, X: Any, schema: Schema) -> Grouping:
    if (scopes is None) == (times is None):
        raise InputError("give either each row's scope or each row's time")
    if every is not None and times is None:
        raise InputError("every is the length of a window of time, so it needs times")
    if isinstance(scopes, str) or isinstance(times, str):
        raise InputError("give a scope or a time for each row, not the name of a column")
    if times is None:
        codes, names = pd.factorize(np.array([name or None for name in read_scopes(scopes, rows)[0]], dtype=object))
        return Grouping(codes, list(names), forward=False)
    given = as_times(cast(ArrayLike, rows.align(times, "times")))
    if every is None:
        return by_equal_windows(given)._replace(times=given)
    windows = cut_windows(given, every, X, schema=schema)
    return Grouping(windows.codes, list(windows.names), forward=True, times=given)


def choose_splits(
    grouping: Grouping, labels: Any, copies: Positions, max_scopes: int | None, max_train_rows: int | None, seed: int
) -> tuple[list[Split], list[str]]:
    """The splits that can be run, and a sentence for each thing that is left out. ``copies`` is `copy_groups`."""
    unit = "window" if grouping.forward else "scope"
    if len(grouping.names) < 2:
        raise InputError(f"comparing needs at least two {unit}s, and the rows have {len(grouping.names)}")
    if (max_scopes is not None and max_scopes < 1) or (max_train_rows is not None and max_train_rows < 2):
        raise InputError("max_scopes must be 1 or more, and max_train_rows 2 or more")
    random, notes = np.random.default_rng(seed), []
    if blank := int((grouping.codes < 0).sum()):
        notes.append(f"{blank:,} row(s) have no {'date' if grouping.forward else 'scope'}, and are left out")
    candidates = np.arange(int(grouping.forward), len(grouping.names))
    if max_scopes is not None and max_scopes < len(candidates):
        notes.append(f"only a random {max_scopes} of {len(candidates):,} {unit}s are held out")
        candidates = np.sort(random.choice(candidates, max_scopes, replace=False))
    splits, one_class, thinned, leaked = [], [], False, 0
    for whole in map(grouping.split, candidates.tolist()):
        split = whole._replace(train=without_copies_of(whole.held_out, whole.train, copies))
        if len(split.train) < (1 - _NOTABLE_COPIES) * len(whole.train):
            leaked = max(leaked, len(whole.train) - len(split.train))
        if max_train_rows is not None and max_train_rows < len(split.train):
            thinned = True
            split = split._replace(train=np.sort(random.choice(split.train, max_train_rows, replace=False)))
        if len(np.unique(labels[split.train])) > 1:
            splits.append(split)
        else:
            one_class.append(split.name)
    if not splits:
        cause = f", once up to {leaked:,} near-copies of its rows are taken out," if leaked else ""
        raise InputError(f"whichever {unit} is held out, the rows left for training{cause} have only one class")
    if leaked:
        notes.append(f"up to {leaked:,} near-copies of a held-out {unit}'s rows are left out of its training")
    if thinned:
        notes.append(f"training is cut to a random {max_train_rows:,} rows")
    if one_class:
        first = f"(first: {one_class[0]!r})"
        notes.append(f"{len(one_class):,} {unit}(s) are not held out, since training would have one class {first}")
    return splits, notes


def by_equal_windows(times: NDArray[np.datetime64]) -> Grouping:
    """Up to eight windows with about as many rows each. Rows of the same moment stay together."""
    dated = ~np.isnat(times)
    ordered = np.sort(times[dated])
    count = int(np.clip(len(ordered) // MIN_WINDOW_ROWS, 2, DEFAULT_WINDOWS))
    starts = np.unique([part[0] for part in np.array_split(ordered, count) if len(part)]).astype(times.dtype)
    codes = np.where(dated, np.searchsorted(starts, times, side="right") - 1, -1)
    for unit in ("D", "m", "us"):
        names = np.datetime_as_string(starts.astype(f"datetime64[{unit}]")).tolist()
        if len(set(names)) == len(names):
            break
    return Grouping(codes, [f"from {name}" for name in names], forward=True)
