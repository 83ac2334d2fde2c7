"""What is wrong with a scope's numbers: codes for a missing value, rows that an idle device wrote, other units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pp_scope.features.blocks import FeatureRows, as_dense
from pp_scope.features.kinds import Mask
from pp_scope.features.numeric import Numeric
from pp_scope.learning.flat import Flat
from pp_scope.learning.gauge import SAMPLE_ROWS
from pp_scope.network import Floats

#: A value or a row is repeated on purpose if it stands this many times, and this many times as often as is usual.
_OFTEN = 3
#: A code lies outside training's range, and apart from its column's other values, by this share of that range.
_APART = 0.1
#: A column's reach is this quantile of its distance from training's mean. The spread of a constant column is the next.
_MOST, _LEAST_SPREAD = 0.75, 0.1


@dataclass(frozen=True)
class Screened:
    """A scope's ``rows`` without its codes, and the rows to set ``aside``. ``alerts`` tells the user of both."""

    rows: FeatureRows
    aside: Mask
    alerts: tuple[str, ...] = ()


def screen(rows: FeatureRows, flat: Flat, numerics: dict[str, Numeric]) -> Screened:
    """``numerics`` says how each block of numbers was standardised."""
    aside, alerts, gaps = np.zeros(rows.n_rows, bool), [], dict[str, Mask]()
    if flat.ranges and not rows.texts:
        copies = multiplicities(rows)
        usual = max(np.median(copies[np.unique(_keys(rows), return_index=True)[1]]), flat.repeats * rows.n_rows)
        if (aside := (copies >= _OFTEN * usual) & (copies**2 >= rows.n_rows / 2) & ~rows.empty).any():
            alerts.append(
                f"{aside.sum():,} rows repeat the very same numbers, as an idle or stuck device writes them. "
                "They had no part in adapting, and need review."
            )
    wild = flat.wild(rows)
    for key, (low, high) in flat.ranges.items():
        block, numeric = rows.blocks[key], numerics[key]
        values, told = as_dense(block.values), []
        for column, code in _codes(values[~aside] if aside.any() else values, low, high):
            cells = gaps.setdefault(key, np.zeros(values.shape, bool))
            cells[:, column] |= values[:, column] == code
            written = round(code * numeric.deviation[column] + numeric.mean[column], 9) + 0.0
            told.append(column)
            alerts.append(
                f"Column {block.names[column]} holds {written:.6g} in {cells[:, column].sum():,} rows, far from "
                "its other values. That was taken for a code, and read as an empty cell. Declare it in missing_values."
            )
        counts = wild[key][~aside].sum(axis=0) * (high > low + 1e-9) if key in wild else np.zeros(0)
        if len(far := np.setdiff1d(np.flatnonzero(counts >= _OFTEN), told)):
            alerts.append(
                f"{len(far):,} column(s), such as {block.names[far[counts[far].argmax()]]}, hold values far outside "
                "anything in training. The flat model read those as empty cells. Check their units."
            )
    return Screened(rows.with_gaps(gaps) if gaps else rows, aside, tuple(alerts))


def multiplicities(rows: FeatureRows) -> Floats:
    """For each row, how many have the same numbers."""
    _, groups, counts = np.unique(_keys(rows), return_inverse=True, return_counts=True)
    return counts[groups].astype(float)


def strangeness(rows: FeatureRows, aside: Mask, ranges: dict[str, Floats]) -> tuple[Floats, str]:
    """How far a scope's numbers are from training's, and the name of the furthest column.

    The first figure is the log of the distance that most rows keep from training's mean in that column. The second is
    minus the log of the spread of all columns. Both are in training's standard deviations.
    """
    reaches, spreads, names = [np.zeros(1)], [], [""]
    sample = np.flatnonzero(~aside)[:: 1 + rows.n_rows // SAMPLE_ROWS]
    for key, (low, high) in ranges.items():
        values = as_dense(rows.blocks[key].values)[sample][:, varies := high > low + 1e-9]
        reaches.append(np.sort(np.abs(values), axis=0)[int(_MOST * (len(values) - 1))])
        spreads.append(values.var(axis=0))
        names += list(map(str, rows.blocks[key].names[varies]))
    reach, variances = np.concatenate(reaches), np.concatenate([np.zeros(0), *spreads])
    # A few rows may well lie close together.
    spread = variances.mean() + _LEAST_SPREAD ** (len(sample) - 1) if len(variances) else 1.0
    return np.log([1 + reach.max(), 1 / np.sqrt(spread + 1e-300)]), names[reach.argmax()]


def _keys(rows: FeatureRows) -> Floats:
    """A number for each row, which is the same for rows of the same numbers."""
    numbers = (block.values for block in rows.blocks.values() if block.kind == "numbers")
    return np.asarray(sum(values @ np.cos(np.arange(values.shape[1])) for values in numbers))


def _codes(values: np.ndarray, low: Floats, high: Floats) -> Iterator[tuple[int, float]]:
    """Each column's least or greatest value, if it is repeated, and lies apart from the others and from training's."""
    margin = _APART * (high - low)
    for sign, edge in ((1, low), (-1, -high)):
        extremes = sign * (values.min(axis=0, initial=0) if sign == 1 else values.max(axis=0, initial=0))
        for column in np.flatnonzero((extremes < edge - margin) & (margin > 1e-9)):
            distinct, counts = np.unique(sign * values[:, column], return_counts=True)
            steps = np.diff(distinct)
            if _OFTEN <= counts[0] < len(values) / 2 and steps[0] > max(margin[column], _OFTEN * np.median(steps)):
                yield int(column), sign * distinct[0]
