"""A labelled table, checked and made discrete, and the counts that every judgement reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
import pandas as pd

from pp_scope.context import columns as policy
from pp_scope.context.columns import Column
from pp_scope.errors import InputError
from pp_scope.features.inputs import to_pandas

MAX_CLASSES = 100
MAX_COLUMNS = 2_000
MAX_BINS = 50
MAX_EXACT_VALUES = 1_000  # distinct values of one column of an exact distribution
MAX_TOTAL_COUNT = 10**9  # of frequency weights; log-factorials lose precision beyond it


@dataclass
class DiscreteTable:
    """Discrete features and a label. Rows of weight zero and rows with no label are already gone."""

    names: list[str]
    columns: list[Column]
    label: Column
    weights: np.ndarray | None
    measurements: dict[int, np.ndarray] = field(default_factory=dict)  # binned columns, before binning
    excluded: dict[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return len(self.label.codes)

    def size(self, members: Iterable[int]) -> int:
        """How many cells the full cross-table of these columns and the label has."""
        return prod(len(self.columns[member].levels) for member in members) * len(self.label.levels)

    def fits_densely(self, members: Sequence[int]) -> bool:
        return self.size(members) <= max(4 * self.rows, 4096)

    def cells(self, members: Iterable[int]) -> np.ndarray:
        """Number each row by its combination of values: 0, 1, ... in sorted order, with no gaps."""
        key, span = np.zeros(self.rows, dtype=np.int64), 1
        for member in members:
            codes, levels, _ = self.columns[member]
            if span * len(levels) >= 2**62:
                key, span = pd.factorize(key, sort=True)[0], self.rows
            key, span = key * len(levels) + codes, span * len(levels)
        if span <= 4 * self.rows:
            return (np.cumsum(np.bincount(key) > 0) - 1)[key]
        return np.unique(key, return_inverse=True)[1]

    def by_class(self, cells: np.ndarray) -> np.ndarray:
        """The weight of each class in each cell, with shape (cells, classes)."""
        classes = len(self.label.levels)
        key = cells * classes + self.label.codes
        return np.bincount(key, self.weights, (cells.max() + 1) * classes).reshape(-1, classes)

    def cross_tables(self, members: Sequence[int]) -> Iterable[np.ndarray]:
        """For each member in turn, weights of shape (settings of the other members, its values, classes)."""
        if not self.fits_densely(members):
            return (self._occupied(member, [m for m in members if m != member]) for member in members)
        shape = [*(len(self.columns[member].levels) for member in members), len(self.label.levels)]
        key = self.columns[members[0]].codes.astype(np.int32)
        for column in (*(self.columns[member] for member in members[1:]), self.label):
            key *= len(column.levels)
            key += column.codes
        joint = np.bincount(key, self.weights, prod(shape))
        return (
            joint.reshape(prod(shape[:axis]), values, -1, shape[-1]).swapaxes(1, 2).reshape(-1, values, shape[-1])
            for axis, values in enumerate(shape[:-1])
        )

    def _occupied(self, feature: int, context: Sequence[int]) -> np.ndarray:
        """The same for one feature, keeping only settings that two rows share: the rest say nothing."""
        strata = self.cells(context)
        shared = np.bincount(strata) > 1
        rows = shared[strata]
        shape = (int(shared.sum()), len(self.columns[feature].levels), len(self.label.levels))
        position = ((shared.cumsum() - 1)[strata[rows]], self.columns[feature].codes[rows])
        key = (position[0] * shape[1] + position[1]) * shape[2] + self.label.codes[rows]
        return np.bincount(key, None if self.weights is None else self.weights[rows], prod(shape)).reshape(shape)


def names_of(columns: Hashable | Iterable[Hashable]) -> list[str]:
    """One column name, several or none, as a list of text."""
    if columns is None:
        return []
    return [
        str(name) for name in (columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns])
    ]


def checked_frame(data: pd.DataFrame, needed: Iterable[str]) -> pd.DataFrame:
    """The table with text for column names, once those that the user named are known to exist."""
    if not isinstance(table := to_pandas(data), pd.DataFrame):
        raise InputError(f"the table must be a DataFrame of pandas, Polars or Arrow, not {type(data).__name__}")
    frame = table.rename(columns=str).reset_index(drop=True)
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    for name in needed:
        if name not in frame:
            raise InputError(f"no column named {name!r}; the table has {', '.join(map(repr, frame.columns[:20]))}")
    return frame


def usable_rows(
    frame: pd.DataFrame, label: str, weight: str | None, group: Sequence[str], seed: int
) -> tuple[pd.DataFrame, np.ndarray | None, list[str]]:
    """Labelled rows of positive weight, one from each group; their weights; and notes on what was left."""
    notes = []
    labelled = policy.typed(frame[label], parse=False).notna()
    if not labelled.any():
        raise InputError(f"no row has a value in the label column {label!r}")
    if not labelled.all():
        notes.append(f"Rows with no label were left out: {(~labelled).sum():,} of {len(frame):,}.")
        frame = frame[labelled]
    if weight is not None:
        weights = policy.as_floats(pd.to_numeric(frame[weight], errors="coerce"))
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise InputError(f"the weights in {weight!r} must be finite numbers, none negative and not all zero")
        return frame[weights > 0], weights[weights > 0], notes
    if group:
        keys = pd.DataFrame({name: policy.typed(frame[name], parse=False) for name in group})
        if keys.isna().any(axis=None):
            raise InputError(f"the grouping column {keys.columns[keys.isna().any()][0]!r} has blank cells")
        shuffled = keys.iloc[np.random.default_rng(seed).permutation(len(keys))]
        frame = frame.loc[shuffled.drop_duplicates().index.sort_values()]
        notes.append(
            f"Rows that share {' and '.join(group)} may be dependent, so one was drawn at random from each "
            f"of the {len(frame):,} groups. The groups are assumed independent."
        )
    return frame, None, notes


def encode_label(values: pd.Series) -> Column:
    label = policy.categories(policy.typed(values, parse=False))
    if len(label.levels) > MAX_CLASSES:
        raise InputError(
            f"the label {values.name!r} has {len(label.levels):,} values; the limit is {MAX_CLASSES} classes"
        )
    return label


def encode(
    features: pd.DataFrame,
    labels: pd.Series,
    weights: np.ndarray | None,
    *,
    exact: bool,
    bins: int | None,
    categorical: Sequence[str],
) -> DiscreteTable:
    """Apply the column policy. An exact distribution is binned only on request, and never pooled."""
    if features.shape[1] > MAX_COLUMNS:
        raise InputError(f"the table has {features.shape[1]:,} features, and the limit is {MAX_COLUMNS:,}")
    if bins is not None and not 2 <= bins <= MAX_BINS:
        raise InputError(f"bins must be between 2 and {MAX_BINS}, not {bins}")
    table = DiscreteTable([], [], encode_label(labels), weights)
    if bins is None and not exact:
        rows_per_class = (table.rows if weights is None else weights.sum()) / len(table.label.levels)
        bins = 4 if rows_per_class >= 100 else 3 if rows_per_class >= 10 else 2
    for name in features:
        values = policy.typed(features[name], parse=name not in categorical)
        # A weighted table lists each combination once, so distinct values are no sign of an identifier.
        if name not in categorical and policy.is_id_like(name, values, by_name_only=weights is not None):
            table.excluded[name] = f"id-like ({values.nunique():,} distinct values in {len(values):,} rows)"
            continue
        if bins is not None and name not in categorical and policy.is_continuous(values):
            column = policy.binned(values, bins, weights)
            table.measurements[len(table.names)] = policy.as_floats(values)
        else:
            column = policy.categories(values, None if exact else policy.MAX_CATEGORIES)
        if len(column.levels) > MAX_EXACT_VALUES:
            raise InputError(
                f"{name!r} has {len(column.levels):,} values, and the limit is {MAX_EXACT_VALUES:,}: "
                "bin it with `bins`, or name it in `ignore`"
            )
        treatment = "constant" if len(column.levels) == 1 else column.treatment
        table.names.append(name)
        table.columns.append(Column(column.codes.astype(np.int32), column.levels, treatment))
    table.label = table.label._replace(codes=table.label.codes.astype(np.int32))
    return table
