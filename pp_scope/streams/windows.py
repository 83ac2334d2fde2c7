"""Cut dated rows into windows: by the calendar, or where the vocabulary changes."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.features.times import as_times

if TYPE_CHECKING:
    from pp_scope.features.schema import Schema

Times = NDArray[np.datetime64]

AUTO = "auto"
_MOMENT = "datetime64[us]"
#: Each unit's spellings; then NumPy's unit, how many of those it holds, and where its first window starts.
_UNITS = {
    "min|minutes?": ("m", 1, "D"),
    "h|hours?": ("h", 1, "D"),
    "d|days?": ("D", 1, "D"),
    "w|weeks?": ("D", 7, "monday"),
    "mo|months?": ("M", 1, "M"),
    "q|quarters?": ("M", 3, "Y"),
    "y|years?": ("Y", 1, "Y"),
}


class Windows(NamedTuple):
    """Each row's window, as a position in ``names``, or −1 if it has no date. The oldest comes first."""

    codes: NDArray[np.intp]
    names: list[str]
    starts: Times


class Period(NamedTuple):
    length: int
    unit: str
    anchor: str

    @classmethod
    def parse(cls, every: str) -> Period:
        for spelling, (unit, size, anchor) in _UNITS.items():
            match = re.fullmatch(rf"([0-9]{{1,4}})? ?(?:{spelling})", str(every).strip().lower())
            if match and (count := int(match[1] or 1)):
                return cls(count * size, unit, anchor)
        raise InputError(f"`every` must be auto, or a length such as 15min, 6h, 30d, 2w, 1mo, 1q or 1y; got {every!r}")

    def windows(self, times: Times, origin: np.datetime64) -> Windows:
        """Windows are counted from the start of the day, week, month or year that holds ``origin``."""
        unit = f"datetime64[{self.unit}]"
        if self.anchor == "monday":
            first = np.busday_offset(origin.astype("datetime64[D]"), 0, roll="backward", weekmask="Mon")
        else:
            first = origin.astype(f"datetime64[{self.anchor}]").astype(unit)
        steps, codes = np.unique((times.astype(unit) - first).astype(int) // self.length, return_inverse=True)
        starts = first + (steps * self.length).astype(f"timedelta64[{self.unit}]")
        if self.unit in "hm":
            names = np.datetime_as_string(starts.astype("datetime64[m]")).tolist()
        else:
            ends = starts + np.array(self.length - 1, f"timedelta64[{self.unit}]")
            names = [str(a) if a == b else f"{a}..{b}" for a, b in zip(starts, ends, strict=True)]
        return Windows(codes, names, starts.astype(_MOMENT))


def check_every(every: str) -> Period | None:
    """The period that ``every`` spells, or None for "auto"."""
    return None if str(every).strip().lower() == AUTO else Period.parse(every)


def cut_windows(
    times: Any,
    every: str,
    X: Any = None,
    *,
    origin: np.datetime64 | None = None,
    schema: Schema | None = None,
) -> Windows:
    """The windows of one stream. Rows may come in any order, and rows of the same moment stay together.

    ``every`` is a length such as "30d" or "1mo", counted from ``origin`` (the earliest date, unless given);
    or "auto", which cuts where the vocabulary of ``X`` changes.
    """
    times, period = as_times(times), check_every(every)
    codes, dated = np.full(len(times), -1), np.flatnonzero(~np.isnat(times))
    if not len(dated):
        return Windows(codes, [], times[:0])
    if period:
        found = period.windows(times[dated], times[dated].min() if origin is None else origin)
    else:
        found = _between_changes(times, dated, X, schema)
    codes[dated] = found.codes
    return found._replace(codes=codes)


def _between_changes(times: Times, dated: Any, X: Any, schema: Schema | None) -> Windows:
    from pp_scope.features.inputs import as_inputs, take
    from pp_scope.features.schema import Schema
    from pp_scope.streams.changes import find_changes

    inputs: Any = None if X is None else as_inputs(X)
    if inputs is None or inputs.shape[0] != len(times):
        raise InputError(f"every='auto' needs X, with a row for each of the {len(times)} times")
    order = dated[np.argsort(times[dated], kind="stable")]
    rows = (schema or Schema.learn(inputs)).read(take(inputs, order))
    ordered = times[order]
    starts = ordered[[0, *find_changes(rows, np.flatnonzero(ordered[1:] > ordered[:-1]) + 1)]]
    codes = np.searchsorted(starts, times[dated], side="right") - 1
    return Windows(codes, [f"from {np.datetime_as_string(start, unit='auto')}" for start in starts], starts)
