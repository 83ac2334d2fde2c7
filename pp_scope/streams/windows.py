"""Cut dated rows into windows: by the calendar, by their count, or where the vocabulary changes.

To find the changes, rows are embedded in a few dimensions with unit covariance. The embedding ignores their order,
so in a steady stream the scaled difference between the means of two neighbouring stretches is close to χ². It is
scanned over stretches of every scale (seeded binary segmentation), against a Bonferroni threshold.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pp_scope.errors import InputError
from pp_scope.features.alignment import as_inputs, take
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.schema import Schema
from pp_scope.io.table import as_times
from pp_scope.network import Floats

Times = NDArray[np.datetime64]

#: Each unit's spellings; then NumPy's unit, how many of those it holds, and where its first window starts.
_UNITS = {
    "^auto": ("auto", 1, ""),
    "rows?": ("rows", 1, ""),
    "ms|milliseconds?": ("ms", 1, "D"),
    "s|secs?|seconds?": ("s", 1, "D"),
    "min|minutes?": ("m", 1, "D"),
    "h|hours?": ("h", 1, "D"),
    "d|days?": ("D", 1, "D"),
    "w|weeks?": ("D", 7, "monday"),
    "mo|months?": ("M", 1, "M"),
    "q|quarters?": ("M", 3, "Y"),
    "y|years?": ("Y", 1, "Y"),
}
MIN_ROWS = 30  # between changes; fewer would also strain the χ² approximation
FALSE_ALARMS = 0.01  # a bound on the share of steady streams that are cut
DIMENSIONS = 32


class Windows(NamedTuple):
    """Each row's window, as a position in ``names``, or −1 if it has no date. The oldest comes first."""

    codes: Integers
    names: list[str]
    starts: Times


def period_of(every: str | int) -> tuple[int, Any, Any]:
    """The length, unit and start that ``every`` spells. An integer counts rows, and "auto" is a unit."""
    text = f"{every}rows" if isinstance(every, Integral) else str(every).strip().lower()
    for spelling, (unit, size, anchor) in _UNITS.items():
        if match := re.fullmatch(rf"([1-9][0-9]{{0,8}})? ?(?:{spelling})", text):
            return int(match[1] or 1) * size, unit, anchor
    lengths = "250ms, 1s, 15min, 6h, 30d, 2w, 1mo, 1q, 1y or 100rows"
    raise InputError(f"`every` must be auto, or a length such as {lengths}; got {every!r}")


def cut_windows(
    times: Any, every: str | int, X: Any = None, *, origin: Any = None, schema: Schema | None = None
) -> Windows:
    """The windows of one stream. Rows may come in any order.

    ``every`` is a length such as "30d" or "250ms", counted from ``origin`` (the earliest date, unless given); or a
    number of rows, after the ``origin`` rows that came before; or "auto", which cuts where the vocabulary of ``X``
    changes. Only a number of rows can part the rows of one moment.
    """
    times, (length, unit, anchor) = as_times(times), period_of(every)
    codes, order = np.full(len(times), -1), np.argsort(times, kind="stable")[~np.isnat(np.sort(times))]
    if not len(ordered := times[order]):
        return Windows(codes, [], ordered)
    if unit == "rows":
        places = (np.arange(len(order)) + (origin or 0)) // length * length
        before, firsts, codes[order] = np.unique(places, return_index=True, return_inverse=True)
        return Windows(codes, [f"rows {count + 1}..{count + length}" for count in before], ordered[firsts])
    if unit == "auto":
        if X is None or (inputs := as_inputs(X)).shape[0] != len(times):
            raise InputError("every='auto' needs X, with a row for each of the times")
        rows = (schema or Schema.learn(inputs)).read(take(inputs, order))
        starts = ordered[_changes(rows, ordered > np.roll(ordered, 1))]
        codes[order] = starts.searchsorted(ordered, "right") - 1
        return Windows(codes, [f"from {name}" for name in np.datetime_as_string(starts, "auto")], starts)
    # Windows are counted from the start of the day, week, month or year that holds the origin.
    first: Any = np.datetime64(ordered[0] if origin is None else origin, "D" if anchor == "monday" else anchor)
    if anchor == "monday":
        first = np.busday_offset(first, 0, "backward", "Mon")
    first, span = np.datetime64(first, unit), np.timedelta64(length, unit)
    starts, codes[order] = np.unique(first + (ordered.astype(first.dtype) - first) // span * span, return_inverse=True)
    names = np.datetime_as_string(starts, "m" if unit == "h" else unit).tolist()
    if unit in "DMY" and length > 1:
        names = [f"{start}..{start + span - np.timedelta64(1, unit)}" for start in starts]
    return Windows(codes, names, starts.astype(times.dtype))


def _changes(rows: FeatureRows, may_cut: Mask) -> list[int]:
    """The first position, and those at which a new vocabulary starts. Rows are in order of time."""
    # Which words and categories each row holds; or, if it has neither, its measurements.
    bags = [block.values.sign() for block in rows.blocks.values() if block.kind != "numbers"]
    matrix, n = sparse.hstack(bags or [block.values for block in rows.blocks.values()], "csr", float), rows.n_rows
    level = FALSE_ALARMS / (1 + sum(stop - start - 2 * MIN_ROWS + 1 for start, stop in _stretches(n)))

    def strongest(start: int, stop: int) -> list[int]:
        """The best cut between these positions, if it is significant.

        They are embedded afresh, since a long stream has more topics than the embedding has dimensions.
        """
        points, scores = _embed(matrix[start:stop]), np.zeros(stop - start)
        sums = np.pad(points.cumsum(axis=0), ((1, 0), (0, 0)))
        for first, last in _stretches(stop - start):
            cuts = np.arange(first + MIN_ROWS, last - MIN_ROWS + 1)
            share = (cuts - first) / (last - first)
            excess = sums[cuts] - sums[first] - np.outer(share, sums[last] - sums[first])
            np.maximum.at(scores, cuts, (excess**2).sum(axis=1) / (share * (last - cuts)))
        scores *= may_cut[start:stop]
        return [start + int(scores.argmax())] if scores.max() > special.chdtri(points.shape[1] or 1, level) else []

    edges, pending = [n], [(0, n)]
    for start, stop in pending:
        for cut in strongest(start, stop):
            edges.append(cut)
            pending += (start, cut), (cut, stop)
    # A cut is placed best, or seen to be needless, when its two windows are compared alone.
    settled = [0]
    for stop in sorted(edges)[1:]:
        settled += strongest(settled[-1], stop)
    return settled


def _stretches(n: int) -> Iterator[tuple[int, int]]:
    """The whole, then halves, quarters and so on, each overlapping its neighbours by half."""
    length = n
    while length >= 2 * MIN_ROWS:
        for first in np.linspace(0, n - length, 2 * (n // length) - 1, dtype=int):
            yield first, first + length
        length //= 2


def _embed(matrix: sparse.csr_array) -> Floats:
    """Latent semantic analysis, then whitening. Unit lengths between the steps keep the tails light."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    counts, n = np.bincount(matrix.indices), matrix.shape[0]
    if not len(shared := np.flatnonzero(counts >= 3)):
        return np.zeros((n, 0))
    weighted = normalize(matrix[:, shared] * np.log1p(n / counts[shared]))
    left, sizes, _ = randomized_svd(weighted, DIMENSIONS, n_iter=3, random_state=0)
    points = left * sizes
    for _ in range(2):
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        points /= np.where(lengths > 1e-8, lengths, np.inf)
        left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
        points = left[:, sizes > 1e-6] * np.sqrt(n)
    return points
