"""A labelled table, checked and made discrete, and the counts that every judgement reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from pp_scope.errors import InputError
from pp_scope.features.alignment import to_pandas
from pp_scope.features.columns import ID_NAME, as_numbers, bookkeeping, kind_of
from pp_scope.spellings import is_missing

MISSING = "(missing)"
OTHER = "(other)"
MAX_UNBINNED = 10  # a numeric column with more distinct values than this is binned
MAX_CATEGORIES = 50  # in a sample, rarer categories are pooled
MAX_CLASSES = 100
MAX_COLUMNS = 2_000
MAX_BINS = 50
MAX_EXACT_VALUES = 1_000  # distinct values of one column of an exact distribution
MAX_TOTAL_COUNT = 10**9  # of frequency weights; log-factorials lose precision beyond it


class Column(NamedTuple):
    """A discrete column: row j has the value ``levels[codes[j]]``."""

    codes: np.ndarray
    levels: list[str]
    treatment: str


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

    def cross_tables(self, members: Sequence[int]) -> Iterable[np.ndarray]:
        """For each member in turn, weights of shape (settings of the other members, its values, classes)."""
        if not self.fits_densely(members):
            return (self._occupied(member, [m for m in members if m != member]) for member in members)
        columns, key = [*(self.columns[member] for member in members), self.label], np.zeros(self.rows, np.int32)
        shape = [len(column.levels) for column in columns]
        for codes, levels, _ in columns:
            key *= len(levels)
            key += codes
        joint = np.bincount(key, self.weights, prod(shape))
        return (
            joint.reshape(prod(shape[:axis]), values, -1, shape[-1]).swapaxes(1, 2).reshape(-1, values, shape[-1])
            for axis, values in enumerate(shape[:-1])
        )

    def _occupied(self, feature: int, context: Sequence[int]) -> np.ndarray:
        """The same for one feature, keeping only settings that two rows share: the rest say nothing."""
        strata = self.cells(context)
        shared = np.bincount(strata) > 1
        rows, columns = shared[strata], (self.columns[feature], self.label)
        shape = [shared.sum(), *(len(each.levels) for each in columns)]
        key = np.ravel_multi_index(
            [(shared.cumsum() - 1)[strata[rows]], *(each.codes[rows] for each in columns)], shape
        )
        return np.bincount(key, None if self.weights is None else self.weights[rows], prod(shape)).reshape(shape)


def names_of(columns: Any) -> list[str]:
    """One column name, several or none, as a list of text."""
    return [] if columns is None else list(map(str, columns if is_list_like(columns) else [columns]))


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
    frame: pd.DataFrame, label: str, weight: str | None, group: list[str], seed: int
) -> tuple[pd.DataFrame, np.ndarray | None, list[str]]:
    """Labelled rows of positive weight, one from each group; their weights; and notes on what was left."""
    notes = []
    labelled = unblanked(frame[label]).notna()
    if not labelled.any():
        raise InputError(f"no row has a value in the label column {label!r}")
    if not labelled.all():
        notes.append(f"Rows with no label were left out: {(~labelled).sum():,} of {len(frame):,}.")
        frame = frame[labelled]
    if weight is not None:
        weights = as_numbers(frame[weight]).values
        if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
            raise InputError(f"the weights in {weight!r} must be finite numbers, none negative and not all zero")
        return frame[weights > 0], weights[weights > 0], notes
    if group:
        keys = frame[group].apply(unblanked)
        if keys.isna().any(axis=None):
            raise InputError(f"the grouping column {keys.columns[keys.isna().any()][0]!r} has blank cells")
        shuffled = keys.iloc[np.random.default_rng(seed).permutation(len(keys))]
        frame = frame.loc[shuffled.drop_duplicates().index.sort_values()]
        notes.append(
            f"Rows that share {' and '.join(group)} may be dependent, so one was drawn at random from each "
            f"of the {len(frame):,} groups. The groups are assumed independent."
        )
    return frame, None, notes


def encode(
    features: pd.DataFrame,
    labels: pd.Series,
    categorical: Sequence[str],
    bins: int | None,
    weights: np.ndarray | None = None,
    exact: bool = False,
) -> DiscreteTable:
    """Apply the column policy. An exact distribution is binned only on request, and never pooled."""
    if features.shape[1] > MAX_COLUMNS:
        raise InputError(f"the table has {features.shape[1]:,} features, and the limit is {MAX_COLUMNS:,}")
    if bins is not None and not 2 <= bins <= MAX_BINS:
        raise InputError(f"bins must be between 2 and {MAX_BINS}, not {bins}")
    table = DiscreteTable([], [], categories(unblanked(labels)), weights)
    if (classes := len(table.label.levels)) > MAX_CLASSES:
        raise InputError(f"the label {labels.name!r} has {classes:,} values; the limit is {MAX_CLASSES} classes")
    if bins is None and not exact:
        rows_per_class = (table.rows if weights is None else weights.sum()) / classes
        bins = 4 if rows_per_class >= 100 else 3 if rows_per_class >= 10 else 2
    for name in features:
        guessed = name not in categorical
        values = (typed if guessed else unblanked)(features[name])
        if guessed and _is_id_like(values, weights is not None):
            table.excluded[name] = f"id-like ({values.nunique():,} distinct values in {len(values):,} rows)"
            continue
        if guessed and bins and is_continuous(values):
            column = _binned(values, bins, weights)
            table.measurements[len(table.names)] = as_floats(values)
        else:
            column = categories(values, None if exact else MAX_CATEGORIES)
        if len(column.levels) > MAX_EXACT_VALUES:
            raise InputError(
                f"{name!r} has {len(column.levels):,} values, and the limit is {MAX_EXACT_VALUES:,}: "
                "bin it with `bins`, or name it in `ignore`"
            )
        table.names.append(name)
        table.columns.append(column)
    return table


def unblanked(values: pd.Series) -> pd.Series:
    """Blank text becomes missing."""
    return values if values.dtype.kind != "O" else values.mask(values.astype(str).str.strip() == "")


def typed(values: pd.Series) -> pd.Series:
    """Numbers where a model would read numbers, and dates where all are written the ISO way."""
    if values.dtype.kind != "O":
        return values
    if (kind := kind_of(values)) == "numeric":
        return pd.Series(as_numbers(values).values, values.index, name=values.name)
    if bookkeeping(values := unblanked(values), kind) == "dates":
        dates = pd.to_datetime(values, errors="coerce", format="ISO8601", utc=True)
        if all(is_missing(str(cell)) for cell in values[dates.isna()].dropna()):
            return dates
    return values


def is_ordered(values: pd.Series) -> bool:
    """Whether they are numbers or dates."""
    return values.dtype.kind in "iufM"


def is_continuous(values: pd.Series) -> bool:
    return is_ordered(values) and values.nunique() > MAX_UNBINNED


def _is_id_like(values: pd.Series, weighted: bool) -> bool:
    """A weighted table lists each combination once, so there only a name shows that distinct values are ids."""
    if values.dtype.kind == "M" or values.nunique() <= max(values.count() / 2, MAX_UNBINNED):
        return False
    if weighted:
        return bool(ID_NAME.fullmatch(str(values.name)))
    return not is_ordered(values) or (bookkeeping(values, "numeric") == "a counter" and not (values % 1).any())


def as_floats(values: pd.Series) -> np.ndarray:
    """Numbers as they are, dates as seconds since 1970, and NaN where missing."""
    if values.dtype.kind == "M":
        values = (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return values.to_numpy(dtype=float, na_value=np.nan)


def quantile_edges(numbers: np.ndarray, bins: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Upper ends of all bins but the last. Ties stay together, and never leave only one bin."""
    present = ~np.isnan(numbers)
    distinct, which = np.unique(numbers[present], return_inverse=True)
    if len(distinct) < 2:
        return distinct[:0]
    mass = np.bincount(which, None if weights is None else weights[present]).cumsum()
    cuts = np.searchsorted(mass, mass[-1] * np.arange(1, bins) / bins)
    return distinct[np.unique(np.minimum(cuts, len(distinct) - 2))]


def _binned(values: pd.Series, bins: int, weights: np.ndarray | None) -> Column:
    """Bins of equal weight. The label plays no part, so binning cannot invent a dependence on it."""
    numbers = as_floats(values)
    edges = quantile_edges(numbers, bins, weights)
    if values.dtype.kind == "M":
        names = [_name(pd.Timestamp(edge, unit="s").floor("min")) for edge in edges]
    else:
        digits = next(d for d in range(4, 18) if len({f"{edge:.{d}g}" for edge in edges}) == len(edges))
        names = [f"{edge:.{digits}g}" for edge in edges]
    levels = [f"≤ {names[0]}", *(f"({low}, {high}]" for low, high in pairwise(names)), f"> {names[-1]}"]
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))
    return _with_missing(codes, levels, f"{len(levels)} bins")


def categories(values: pd.Series, limit: int | None = None) -> Column:
    """Each distinct value is a level; beyond ``limit`` of them, the rarest are pooled."""
    codes, distinct = pd.factorize(values, sort=True)
    levels = [_name(value) for value in distinct]
    if limit is None or len(levels) <= limit:
        return _with_missing(codes, levels, "as given")
    kept = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: limit - 1])
    renumber = np.full(len(levels), len(kept))
    renumber[kept] = np.arange(len(kept))
    treatment = f"{len(levels) - len(kept)} rare values pooled"
    return _with_missing(np.append(renumber, -1)[codes], [*(levels[level] for level in kept), OTHER], treatment)


def _name(value: object) -> str:
    """As a person would write it: with no idle zeros, and a moment in UTC."""
    if isinstance(value, pd.Timestamp):
        text = str(value.tz_convert(None) if value.tz else value)
        return text if value.second or value.microsecond or value.nanosecond else text[:-3].removesuffix(" 00:00")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _with_missing(codes: np.ndarray, levels: list[str], treatment: str) -> Column:
    """The code −1 is a level of its own, the last."""
    levels = [*levels, MISSING] if (codes < 0).any() else levels
    return Column((codes % len(levels)).astype(np.int32), levels, treatment if len(levels) > 1 else "constant")
