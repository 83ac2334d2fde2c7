"""Which training rows are held out: whole scopes or later windows where there are any, and otherwise rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from pp_scope.features.kinds import Integers
from pp_scope.learning.copies import copy_groups, without_copies_of
from pp_scope.learning.gauge import MOST_ROWS, SAMPLE_ROWS, thinned
from pp_scope.learning.training import Training
from pp_scope.network import Floats

Unit = Literal["scopes", "windows", "rows"]

_FOLDS = 3
#: Dates are cut into this many windows, and the last few are each held out from those before them.
_WINDOWS = 2 * _FOLDS
#: No further fold is fitted once this many rows are held out, and enough scopes to learn from.
ENOUGH_ROWS, _ENOUGH_SCOPES = 1000, 2 * _FOLDS
#: Scopes that leave each other less than this share of their rows are the same rows again, as those of annotators.
_LEAST_LEFT = 0.25
#: One in this many of a fold's kept rows is held out as familiar.
_FAMILIAR = 10


class Fold(NamedTuple):
    """Positions among the training rows. ``held`` has an entry for each held-out scope, the largest first."""

    kept: Integers
    held: list[Integers]
    familiar: Integers = np.zeros(0, int)  # rows that are held out of the scopes that are kept

    @property
    def rows(self) -> Integers:
        """All that are held out."""
        return np.concatenate([*self.held, self.familiar])


def folds_of(training: Training) -> tuple[Unit, list[Fold]]:
    """Scopes and windows serve only if most held-out rows are of classes that their fold has seen.

    No fold learns from a near-copy of a row that it holds out.
    """
    labels, copies = training.strata, copy_groups(training.rows)
    splits: dict[Unit, Iterator[Fold]] = {"scopes": _by_scope(training.scopes), "windows": _by_time(training.times)}
    for unit, split in splits.items():
        folds = []
        for fold in split:
            kept = without_copies_of(fold.rows, fold.kept, copies)
            if len(set(labels[kept])) > 1 and len(kept) >= _LEAST_LEFT * len(fold.kept):
                folds.append(Fold(kept, fold.held))
        seen = [np.isin(labels[fold.rows], labels[fold.kept]) for fold in folds]
        if folds and np.concatenate(seen).mean() > 0.5:
            return unit, [_with_familiar(fold, labels, copies) for fold in _bounded(folds, _ENOUGH_SCOPES)]
    return "rows", _bounded(_by_row(labels, copies), 1)


def _with_familiar(fold: Fold, labels: Integers, copies: Integers) -> Fold:
    """Some of the kept rows are held out too, to stand for a random split. No class loses its last rows to that."""
    rows = thinned(fold.kept, min(len(fold.kept) // _FAMILIAR, ENOUGH_ROWS // _FOLDS))
    kept = without_copies_of(rows, fold.kept, copies)
    whole = np.isin(labels[rows], labels[kept]).all() and 2 * len(kept) > len(fold.kept)
    return Fold(kept, fold.held, rows) if whole else fold


def _by_scope(scopes: Integers | None) -> Iterator[Fold]:
    """Scopes are dealt out by size. Rows with no scope are always kept."""
    if scopes is None:
        return
    names, sizes = np.unique(scopes[scopes >= 0], return_counts=True)
    for first in range(min(_FOLDS, len(names)) * (len(names) > 1)):
        held = names[np.argsort(-sizes, kind="stable")][first::_FOLDS]
        yield Fold(np.flatnonzero(~np.isin(scopes, held)), [np.flatnonzero(scopes == name) for name in held])


def windows_of(times: Floats, count: int = _WINDOWS) -> Integers:
    """Each row's window, or −1 if it has no date."""
    starts = np.unique(np.nanquantile(times, np.arange(count) / count, method="higher"))
    return np.where(np.isnan(times), -1, np.searchsorted(starts, times, side="right") - 1)


def _by_time(times: Floats | None) -> Iterator[Fold]:
    """Rows of one moment stay together. Rows with no date are always kept."""
    if times is None or np.isnan(times).all():
        return
    windows = windows_of(times)
    for window in range(windows.max(), 0, -1)[:_FOLDS]:
        yield Fold(np.flatnonzero(windows < window), [np.flatnonzero(windows == window)])


def _by_row(labels: Integers, copies: Integers) -> list[Fold]:
    """Each class is dealt out in turn, so that the folds are stratified with no seed. A lone row is always kept.

    Near-copies go with the first of them, which alone is judged.
    """
    firsts = np.flatnonzero(copies == np.arange(len(labels)))
    own, dealt = labels[firsts], np.full(len(labels), -1)
    dealt[firsts] = np.where(np.bincount(own)[own] > 1, np.argsort(np.argsort(own, kind="stable")) % _FOLDS, -1)
    return [Fold(np.flatnonzero(dealt[copies] != fold), [np.flatnonzero(dealt == fold)]) for fold in set(dealt) - {-1}]


def _bounded(folds: list[Fold], enough_scopes: int) -> list[Fold]:
    chosen: list[Fold] = []
    for kept, held, _ in folds:
        # Small scopes are taken until they fill what two large scopes may.
        within = np.cumsum([0, *map(len, held)])[:-1] < 2 * SAMPLE_ROWS
        held = held[: max(int(within.sum()), enough_scopes)]
        chosen.append(Fold(thinned(kept, MOST_ROWS), [thinned(rows, SAMPLE_ROWS) for rows in held]))
        sizes = [len(rows) for fold in chosen for rows in fold.held]
        if sum(sizes) >= ENOUGH_ROWS and len(sizes) >= enough_scopes:
            break
    return chosen
