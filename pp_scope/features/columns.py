"""What kind of input a column is, by one set of rules for Python's frames and for files."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import filterfalse
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from pp_scope.errors import InputError, warn
from pp_scope.features.vectors import holds_vectors
from pp_scope.io.cells import PADDED, cell_text, decimal_evidence, quantity
from pp_scope.io.dates import is_date, readings
from pp_scope.io.table import Table
from pp_scope.spellings import is_missing, spelling

#: A column is judged by about this many of its rows, in stretches that are evenly spread.
SAMPLE, _STRETCH = 2000, 250
#: With fewer different values, a pattern may be chance, and whole numbers lose little as categories.
MANY = 15
_NEARLY_ALL = 0.85
#: In the first or last of this many parts, sorted measurements lie over twice as far apart as is usual for them.
_PARTS = 8

ID_NAME = re.compile(
    r"(?i:column 1|Unnamed: [\d.]+|index|level_0|__index_level_\d+__|nr\.?|#|counter|(.*[ _.-])?(uu|gu)?id"
    r"|(row|rec(ord)?|seq(uence)?|serial|sample|scan).?(n[or]\.?|num(ber)?|#)?)|No\.?|.*[a-z]I[dD]"
)
_TIME = re.compile(r"(?i)date|datum|stamp|time|zeit|elapsed|(?<![a-z])(day|doy|week|month|year|hour|minute|second)")
_CLOCK = re.compile(r"(?i)\d\d?(:\d\d){1,2}([.,]\d+)?( ?[ap]m)?")
_DATES = ("date", "datetime", "datetime64", "timedelta", "timedelta64", "period")


class Numbers(NamedTuple):
    """``values`` has NaN for an empty cell, and for the ``strangers``, which are no numbers in this ``unit``."""

    values: NDArray[np.float64]
    strangers: list[str]
    unit: str


def as_numbers(column: pd.Series, missing: Sequence[str] = (), unit: str = "", decimal: str | None = None) -> Numbers:
    """Cells of any type as numbers. ``missing`` holds the user's words for an empty cell.

    The unit is the commonest, unless one is given. The ``decimal`` mark counts only if the cells do not show theirs.
    """
    if column.dtype.kind in "biuf":
        return Numbers(column.to_numpy(np.float64, na_value=np.nan), [], "")
    codes, distinct = pd.factorize(_texts(column))
    if not (mark := decimal_evidence(distinct) or decimal):
        for cell in distinct:
            if "," in cell and quantity(cell, ","):
                raise InputError(f"column {column.name!r}: {cell!r} could have a decimal mark or a thousands separator")
    found = {c: quantity(c, mark or ".") for c in distinct if not is_missing(c) and spelling(c) not in missing}
    unit = unit or mode([each[1] for each in found.values() if each] or [""])
    values = {cell: each[0] for cell, each in found.items() if each and each[1] in ("", unit)}
    strangers = [cell for cell in found if cell not in values]
    return Numbers(np.array([values.get(cell, np.nan) for cell in distinct])[codes], strangers, unit)


def kinds_of(frame: pd.DataFrame, named: Mapping[str, list[str]], missing: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The columns of each kind, as they are ``named`` or else guessed. Python reads all, but warns of doubtful ones."""
    kinds = dict.fromkeys([*named, "numeric"], tuple[str, ...]())
    for name, column in frame.items():
        asked = [kind for kind in named if name in named[kind]]
        if asked[1:]:
            raise InputError(f"column {name!r} is in both {' and '.join(asked)} columns; give it one kind")
        kind = asked[0] if asked else kind_of(column, missing, frame.shape[1] == 1)
        if kind == "dates":
            raise InputError(f"column {name!r} holds dates, which make scopes, not features; drop it from X")
        kinds[kind] += (name,)
        if len(frame) >= MANY and not asked and (what := bookkeeping(column, kind)):
            warn(f"column {name!r} seems to hold {what}, which would mislead in a new scope; if so, leave it out")
        elif kind == "categorical" and _nearly_all_differ(column):
            warn(f"column {name!r} is read as categories, though nearly all its values differ, as numbers or ids do")
    return kinds


def kind_of(column: pd.Series, missing: Sequence[str] = (), alone: bool = False) -> str:
    """One of "text", "categorical", "numeric", "vectors" and "dates". Words that stand ``alone`` are a text."""
    if column.dtype.kind in "biuf":
        return "numeric"
    if holds_vectors(column):
        return "vectors"
    filled = _sample(column.dropna())
    if len(filled) and infer_dtype(filled) in _DATES:
        return "dates"
    if str(column.name).casefold() == "text":
        return "text"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "text" if alone else "categorical"
    if _are_numbers(filled, missing):
        return "numeric"
    texts = list(filter(None, _texts(filled)))
    return "text" if alone or 2 * sum(t.count(" ") >= 3 or len(t) > 40 for t in texts) > len(texts) else "categorical"


def bookkeeping(column: pd.Series, kind: str) -> str | None:
    """What the column holds, if it says only when or in which order the rows were written, or tells them apart."""
    cells, is_named = _sample(column).dropna(), bool(ID_NAME.fullmatch(name := str(column.name)))
    if kind == "vectors" or name == "text" or not len(cells):
        return None
    if kind == "numeric":
        values = as_numbers(cells, decimal=".").values
        return _numbering(values[np.isfinite(values)], name, is_named)
    texts = list(filterfalse(is_missing, _texts(cells)))
    if all(is_date(text) or _CLOCK.fullmatch(text) for text in texts[:100] or [""]):
        return "dates"
    are_codes = all(re.fullmatch(r"(?=.*\d)[^\s.]+", text) for text in texts) and _nearly_all_differ(cells)
    return "ids" if are_codes or (is_named and kind == "categorical" and len(set(texts)) == len(texts)) else None


def _nearly_all_differ(column: pd.Series) -> bool:
    """Whether hardly two filled cells are alike, so that as categories they could teach nothing."""
    texts = list(filter(None, _texts(_sample(column))))
    return len(set(texts)) >= max(MANY, _NEARLY_ALL * len(texts))


def sampled(n_rows: int) -> NDArray[np.integer]:
    """The rows by which a column is judged. Neighbours stay together, so that a counter's steps show."""
    rows = np.add.outer(range(0, n_rows, _STRETCH * (1 + n_rows // SAMPLE)), range(_STRETCH))
    return rows[rows < n_rows].astype(int)


def _sample(column: pd.Series) -> pd.Series:
    return column.iloc[sampled(len(column))]


def _texts(column: pd.Series) -> NDArray[np.object_]:
    return np.array([cell_text(cell).strip() for cell in column.to_numpy(object, na_value=None)], object)


def _are_numbers(cells: pd.Series, missing: Sequence[str]) -> bool:
    """Two in three of the different cells must be numbers, or one in three if those are many and have fractions.

    A few whole numbers beside words, as in 0, 1, 2+, lose nothing as categories.
    """
    values, strangers, unit = as_numbers(cells, missing, decimal=".")
    numbers, texts = np.unique(values[~np.isnan(values)]), [cell for cell in cells if isinstance(cell, str)]
    are_whole, are_many = (numbers == numbers.round()).all(), len(numbers) >= MANY
    least = len(strangers) * (0.5 if are_many and not are_whole else 2)
    if len(numbers) < max(1, least) or (are_whole and any(re.match(PADDED, text) for text in texts)):
        return False
    if len(texts) == len(cells) and all(re.fullmatch(r"[\d.]*", text) for text in texts):
        return are_many and not are_whole  # Whoever stored plain numbers as text meant codes, such as zip codes.
    return are_many or not (are_whole and (strangers or unit))


def _numbering(values: NDArray[np.float64], name: str, is_named: bool) -> str | None:
    """A counter or a clock keeps its direction but for a few restarts, and gives each value about as many rows.

    Where several run in turn, one for each scope, each value still first appears after the next smaller one. One that
    was shuffled still has even steps. A measurement that the file is sorted by has ties, or thins out at an end.
    """
    if not len(values):
        return None
    distinct, first, counts = np.unique(values, return_index=True, return_counts=True)
    are_many, are_whole, all_differ = len(distinct) >= MANY, not (values % 1).any(), counts.max() == 1
    is_ordered = _keeps_direction(values) or (are_many and counts.max() < len(distinct) and _keeps_direction(first))
    is_time = _TIME.search(name)
    # Excel's serial numbers are small enough to be measurements. Packed dates and Unix times are not.
    if distinct[0] > (1e4 if is_ordered or is_time else 1e7):
        moments = (readings(f"{value:.0f}").values() for value in values[:100])
        if all(any(2000 <= moment.year <= 2040 for moment in each) for each in moments):
            return "dates"
    if is_time and is_ordered and len(distinct) > 1 and len(values) >= MANY:
        return "dates"
    if not are_many:
        return "a counter" if is_named and are_whole and all_differ else None
    is_even = np.isclose(gaps := np.diff(distinct), np.median(gaps), 0.5, 0).mean() >= _NEARLY_ALL
    if is_ordered:
        steps = abs(np.diff(values))
        is_steady = steps.astype(bool).mean() >= _NEARLY_ALL or counts.max() <= 2 * np.median(counts)
        start, *_, end = map(np.median, np.array_split(steps := steps[steps > 0], _PARTS))
        is_clock = distinct[0] >= 0 and max(start, end) < 2 * np.median(steps)
        counts_up = is_steady and (are_whole or is_even or is_clock)
    else:
        counts_up = are_whole and is_even and all_differ
    return "a counter" if counts_up or (is_named and are_whole) else None


def _keeps_direction(values: NDArray[np.number]) -> bool:
    moves = np.sign(np.diff(values))
    return bool(abs(moves.sum()) >= (2 * _NEARLY_ALL - 1) * np.count_nonzero(moves))


def split_names(names: Sequence[str], table: Table) -> list[str]:
    """An entry may list several columns with commas, unless a column has that very name."""
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]
