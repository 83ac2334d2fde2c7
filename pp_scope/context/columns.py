"""The policy that turns one column of any kind into a few discrete values."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from pp_scope.spellings import is_missing

MISSING = "(missing)"
OTHER = "(other)"
MAX_UNBINNED = 10  # a numeric column with more distinct values than this is binned
MAX_CATEGORIES = 50  # in a sample, rarer categories are pooled
MIN_ID_ROWS = 20  # in fewer rows than this, distinct values do not suggest an identifier

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key)$)|[a-z]I[dD]$")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMBER = re.compile(r"\s*[-+]?\.?\d")
_CODE = re.compile(r"0\d")  # such as 007


class Column(NamedTuple):
    """A discrete column: row j has the value ``levels[codes[j]]``."""

    codes: np.ndarray
    levels: list[str]
    treatment: str = "as given"


def typed(values: pd.Series, parse: bool = True) -> pd.Series:
    """Blank text becomes missing. With ``parse``, text that is all numbers or all ISO dates becomes those."""
    is_text = types.is_object_dtype(values) or types.is_string_dtype(values)
    if not is_text or isinstance(values.dtype, pd.CategoricalDtype):
        return values
    # Parsing each distinct value once keeps long tables quick. Missing cells have the code -1.
    codes, distinct = pd.factorize(values.astype("string"))
    text = pd.Series([*(cell if cell.strip() else None for cell in distinct.tolist()), None], dtype=object)
    return (_parsed(text) if parse else text).take(codes).set_axis(values.index)


def _parsed(text: pd.Series) -> pd.Series:
    cells = text.dropna().tolist()
    first = next((cell for cell in cells if not is_missing(cell)), "")
    if _ISO_DATE.match(first):
        parsed = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
    elif _NUMBER.match(first) and not any(map(_CODE.match, cells)):
        parsed = pd.to_numeric(text, errors="coerce")
    else:
        return text
    # What did not parse must be one of the usual spellings of a gap, such as NA or ?.
    return parsed if all(map(is_missing, text[parsed.isna()].dropna())) else text


def is_number(values: pd.Series) -> bool:
    return types.is_numeric_dtype(values) and not types.is_bool_dtype(values)


def is_ordered(values: pd.Series) -> bool:
    return is_number(values) or types.is_datetime64_any_dtype(values)


def is_continuous(values: pd.Series) -> bool:
    return is_ordered(values) and values.nunique() > MAX_UNBINNED


def is_id_like(name: str, values: pd.Series, by_name_only: bool = False) -> bool:
    """A mostly distinct column named like a key; also mostly distinct text, or a row counter."""
    present = values.dropna()
    distinct = present.nunique()
    if _ID_NAME.search(name) and distinct > max(len(present) / 2, MAX_UNBINNED):
        return True
    if by_name_only or types.is_datetime64_any_dtype(values):
        return False
    if len(present) < MIN_ID_ROWS or distinct <= len(present) / 2:
        return False
    if not is_number(values):
        return True
    numbers = as_floats(present)
    return bool(distinct == len(present) and np.ptp(numbers) < 2 * distinct and (numbers % 1 == 0).all())


def as_floats(values: pd.Series) -> np.ndarray:
    """Numbers as they are, dates as seconds since 1970, and NaN where missing."""
    if types.is_datetime64_any_dtype(values):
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


def binned(values: pd.Series, bins: int, weights: np.ndarray | None = None) -> Column:
    """Bins of equal weight. The label plays no part, so binning cannot invent a dependence on it."""
    numbers = as_floats(values)
    edges = quantile_edges(numbers, bins, weights)
    if types.is_datetime64_any_dtype(values):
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
    return _with_missing(
        np.where(codes < 0, -1, renumber[codes]),
        [*(levels[level] for level in kept), OTHER],
        f"{len(levels) - len(kept)} rare values pooled",
    )


def _name(value: object) -> str:
    """As a person would write it: with no idle zeros, and a moment in UTC."""
    if isinstance(value, pd.Timestamp):
        text = str(value.tz_convert(None) if value.tz else value)
        return text if value.second or value.microsecond or value.nanosecond else text[:-3].removesuffix(" 00:00")
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _with_missing(codes: np.ndarray, levels: list[str], treatment: str) -> Column:
    if (codes < 0).any():
        return Column(np.where(codes < 0, len(levels), codes), [*levels, MISSING], treatment)
    return Column(codes, levels, treatment)
