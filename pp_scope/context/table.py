"""A labelled table, checked and made discrete, and the counts that every judgement reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import as_inputs, to_pandas
from pp_scope.features.columns import ID_NAME, as_numbers, bookkeeping, kind_of
from pp_scope.io.cells import cell_text
from pp_scope.io.table import as_times
from pp_scope.spellings import suggest

MAX_UNBINNED = 10  # a numeric column with more distinct values than this is binned
MAX_CATEGORIES = 50  # in a sample, rarer categories are pooled
MAX_CLASSES = 100
MAX_COLUMNS = 2_000
MAX_BINS = 50
MAX_EXACT_VALUES = 1_000  # distinct values of one column of an exact distribution
MAX_TOTAL_COUNT = 10**9  # of frequency weights; log-factorials lose precision beyond it

#: One column's name, several, or none.
Names = str | Sequence[str] | None
Members = tuple[str, ...]


class Column(NamedTuple):
    """A discrete column: row j has the value ``levels[codes[j]]``."""

    codes: np.ndarray
    levels: Any
    treatment: str = "as given"


@dataclass
class DiscreteTable:
    """The ``rows`` that are used, as they were given; and their label and features, made discrete."""

    rows: pd.DataFrame
    weights: np.ndarray
    label: Column
    notes: list[str]
    columns: dict[str, Column] = field(default_factory=dict)
    measurements: dict[str, pd.Series] = field(default_factory=dict)  # the binned columns, before binning
    excluded: dict[str, str] = field(default_factory=dict)

    @property
    def varying(self) -> Members:
        """A constant column changes no conditional probability, so only these need enter a context."""
        return tuple(name for name, column in self.columns.items() if len(column.levels) > 1)

    def strata(self, members: Iterable[str]) -> Column:
        """The combinations of these columns' values that occur, in sorted order."""
        return Column(*pd.factorize(self._combined(map(self.columns.__getitem__, members)), sort=True))

    def count(self, *columns: Column) -> np.ndarray:
        """The cross-table of the weights, with an axis for each column and then one for the label."""
        shape = [len(column.levels) for column in (*columns, self.label)]
        return np.bincount(self._combined([*columns, self.label]), self.weights, prod(shape)).reshape(shape)

    def cross_tables(self, members: Members) -> Iterator[np.ndarray]:
        """For each member in turn, weights of shape (strata of the other members, its values, classes)."""
        columns = [self.columns[name] for name in members]
        if self.is_full(prod(len(column.levels) for column in columns)):
            joint = self.count(*columns)
            for axis in range(len(members)):
                yield joint.swapaxes(axis, -2).reshape(-1, joint.shape[axis], joint.shape[-1])
            return
        for name, column in zip(members, columns, strict=True):
            # A stratum of one row says nothing. All those get the number 0, and are dropped.
            strata = self.strata(other for other in members if other != name).codes
            shared = np.bincount(strata) > 1
            yield self.count(Column((shared.cumsum() * shared)[strata], range(shared.sum() + 1)), column)[1:]

    def is_full(self, combinations: float) -> bool:
        """Whether it is quicker to count all of so many combinations of values than to find those that occur."""
        return combinations * len(self.label.levels) <= max(4 * len(self.weights), 4096)

    def _combined(self, columns: Iterable[Column]) -> np.ndarray:
        """Each row's codes as the digits of one number. They are renumbered where that would overflow."""
        key, span = np.zeros(len(self.weights), np.int64), 1
        for codes, levels, _ in columns:
            if (span := span * len(levels)) > 2**62:
                key, span = pd.factorize(key, sort=True)[0], len(key) * len(levels)
            key *= len(levels)
            key += codes
        return key


def discretise(
    data: pd.DataFrame,
    label: str,
    ignore: Names,
    group: Names,
    categorical: Names,
    bins: int | None,
    seed: int,
    weight: str | None = None,
    exact: bool = False,
) -> DiscreteTable:
    """The arguments are those of `identify`. An exact distribution is binned only on request, and never pooled."""
    if not isinstance(data := to_pandas(data), pd.DataFrame):
        raise InputError("the table must be a DataFrame of pandas, Polars or Arrow")
    frame: Any = as_inputs(data.reset_index(drop=True))
    label, apart = str(label), names_of(weight) + names_of(ignore)
    group, categorical = names_of(group), names_of(categorical)
    for name in {label, *apart, *group, *categorical}.difference(frame):
        raise InputError(f"no column named {name!r}; {suggest(name, frame, 'the columns')}")
    if label in apart:
        raise InputError(f"{label!r} is the label, so it cannot also be a weight or a text, or be ignored")
    if bins is not None and not 2 <= bins <= MAX_BINS:
        raise InputError(f"bins must be between 2 and {MAX_BINS}, not {bins}")

    table = _usable_rows(frame, label, weight, group, seed, exact)
    features, classes = table.rows.drop(columns=[label, *apart]), len(table.label.levels)
    check_limit(features.shape[1], MAX_COLUMNS, "columns in the table")
    check_limit(classes, MAX_CLASSES, f"classes in {label!r}")
    if bins is None and not exact:
        rows_per_class = table.weights.sum() / classes
        bins = 4 if rows_per_class >= 100 else 3 if rows_per_class >= 10 else 2
    for name in features:
        guessed = name not in categorical
        values = (typed if guessed else _unblanked)(features[name])
        if guessed and _is_id_like(values, exact or weight is not None):
            table.excluded[name] = f"id-like ({values.nunique():,} distinct values in {len(values):,} rows)"
        elif guessed and bins and is_continuous(values):
            table.columns[name], table.measurements[name] = _column(values, table.weights, bins), values
        else:
            table.columns[name] = column = _column(values, table.weights, most=np.inf if exact else MAX_CATEGORIES)
            check_limit(len(column.levels), MAX_EXACT_VALUES, f"values in {name!r}, which `bins` or `ignore` may mend")
    return table


def _usable_rows(
    frame: pd.DataFrame, label: str, weight: str | None, group: list[str], seed: int, exact: bool
) -> DiscreteTable:
    """Labelled rows of positive weight, one from each group, with no features yet."""
    rows, notes = frame[_unblanked(frame[label]).notna()], []
    if rows.empty:
        raise InputError(f"no row has a value in the label column {label!r}")
    if len(rows) < len(frame):
        notes.append(f"Rows with no label were left out: {len(frame) - len(rows):,} of {len(frame):,}.")
    if group:
        keys = rows[group].apply(_unblanked).iloc[np.random.default_rng(seed).permutation(len(rows))]
        if exact or weight is not None or keys.isna().any(axis=None):
            raise InputError("a grouping column can have no blank cells, and cannot go with exact or weighted rows")
        rows = rows[~keys.duplicated().sort_index()]
        notes.append(
            f"Rows that share {' and '.join(group)} may be dependent, so one was drawn at random from each "
            f"of the {len(rows):,} groups. The groups are assumed independent."
        )
    weights = np.ones(len(rows)) if weight is None else as_numbers(rows[str(weight)]).values
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise InputError(f"the weights in {weight!r} must be finite numbers, none negative and not all zero")
    if not exact and ((weights % 1).any() or weights.sum() > MAX_TOTAL_COUNT):
        raise InputError(
            f"in a sample, the weights in {weight!r} must be whole counts, of at most {MAX_TOTAL_COUNT:,} in all; "
            "for probabilities, use `exact=True`"
        )
    rows, weights = rows[weights > 0], weights[weights > 0] / (weights.sum() if exact else 1)
    return DiscreteTable(rows, weights, _column(rows[label], weights), notes)


def _column(values: pd.Series, weights: np.ndarray, bins: int = 0, most: float = np.inf) -> Column:
    """Each distinct value is a level, and so is a missing cell. Some levels may then be merged.

    Either the values are cut into ``bins`` of equal weight, in which the label plays no part, so that binning cannot
    invent a dependence on it. Or, of over ``most`` values, the rarest are pooled.
    """
    codes, distinct = pd.factorize(values, sort=True)
    mass, merged = np.bincount(codes + 1, weights)[1:], np.arange(len(distinct))
    if bins:
        cuts = np.searchsorted(mass.cumsum(), mass.sum() * np.arange(1, bins) / bins)
        cuts = np.unique(cuts.clip(max=len(distinct) - 2))  # Ties stay together, and never leave only one bin.
        edges = _rounded(distinct[cuts])
        levels = [f"≤ {edges[0]}", *(f"> {low} and ≤ {high}" for low, high in pairwise(edges)), f"> {edges[-1]}"]
        merged, treatment = np.searchsorted(cuts, merged), f"{len(levels)} bins"
    elif len(distinct) > most:
        ranked = np.argsort(-mass, kind="stable")
        levels = [*map(cell_text, distinct[ranked[: MAX_CATEGORIES - 1]]), "(other)"]
        merged, treatment = ranked.argsort().clip(max=most - 1), f"{len(distinct) - most + 1} rare values pooled"
    else:
        levels, treatment = list(map(cell_text, distinct)), "as given"
    codes = np.append(merged, [len(levels)]).astype(np.int32)[codes]
    levels += ["(missing)"] * values.hasnans
    return Column(codes, levels, treatment if len(levels) > 1 else "constant")


def _rounded(edges: Any) -> list[str]:
    """Numbers to four digits, if they then still differ."""
    rounded = [edge if edges.dtype.kind == "M" else float(f"{edge:.4g}") for edge in edges]
    return list(map(cell_text, rounded if len(set(rounded)) == len(edges) else edges))


def names_of(columns: Any) -> list[str]:
    """`Names` as a list of text."""
    return [] if columns is None else list(map(str, columns if pd.api.types.is_list_like(columns) else [columns]))


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"there are {count:,} {what}; the limit is {limit:,}")


def typed(values: pd.Series) -> pd.Series:
    """Numbers where a model would read numbers, and dates where a stream would read dates."""
    if values.dtype.kind != "O":
        return values
    if (kind := kind_of(values)) == "numeric":
        return pd.Series(as_numbers(values).values, values.index, name=values.name)
    if bookkeeping(values, kind) == "dates":
        with suppress(InputError):
            return pd.Series(as_times(values), values.index)
    return _unblanked(values)


def is_ordered(values: pd.Series) -> bool:
    """Whether they are numbers or dates."""
    return values.dtype.kind in "iufM"


def is_continuous(values: pd.Series) -> bool:
    return is_ordered(values) and values.nunique() > MAX_UNBINNED


def _unblanked(values: pd.Series) -> pd.Series:
    return values if values.dtype.kind != "O" else values.mask(values.astype(str).str.strip() == "")


def _is_id_like(values: pd.Series, weighted: bool) -> bool:
    """A weighted table lists each combination once, so there only a name shows that distinct values are ids."""
    if values.dtype.kind == "M" or values.nunique() <= max(values.count() / 2, MAX_UNBINNED):
        return False
    if weighted:
        return bool(ID_NAME.fullmatch(str(values.name)))
    return not is_ordered(values) or (bookkeeping(values, "numeric") == "a counter" and not (values % 1).any())
