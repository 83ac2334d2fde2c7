"""Cut dated rows into windows: by the calendar, by their count, or where the vocabulary changes.

To find the changes, rows are embedded in a few dimensions with unit covariance. The embedding ignores their order,
so in a steady stream the scaled difference between the means of two neighbouring stretches is close to χ². It is
scanned over stretches of every scale (seeded binary segmentation), against a Bonferroni threshold.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.schema import Schema, as_inputs, take
from pp_scope.io.table import as_times
from pp_scope.network import Floats

Times = NDArray[np.datetime64]

#: Each unit's spellings; then NumPy's unit, how many of those it holds, and where its first window starts.
_UNITS = {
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
    if (text := str(every).strip().lower()) == "auto":
        return 0, text, ""
    for spelling, (unit, size, anchor) in _UNITS.items():
        match = re.fullmatch(rf"([0-9]{{1,9}})? ?(?:{spelling})", text + "rows" * isinstance(every, Integral))
        if match and 0 < (count := int(match[1] or 1)) < (10_000 if unit in "DMY" else np.inf):
            return count * size, unit, anchor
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
    codes, order = np.full(len(times), -1), np.argsort(times, kind="stable")[: (~np.isnat(times)).sum()]
    if not len(ordered := times[order]):
        return Windows(codes, [], ordered)
    if unit == "rows":
        places = (np.arange(len(order)) + (origin or 0)) // length
        steps, firsts, codes[order] = np.unique(places, return_index=True, return_inverse=True)
        return Windows(codes, [f"rows {step * length + 1}..{(step + 1) * length}" for step in steps], ordered[firsts])
    if unit == "auto":
        if X is None or (inputs := as_inputs(X)).shape[0] != len(times):
            raise InputError(f"every='auto' needs X, with a row for each of the {len(times)} times")
        rows = (schema or Schema.learn(inputs)).read(take(inputs, order))
        starts = ordered[_changes(rows, np.r_[False, ordered[1:] > ordered[:-1], False])]
        codes[order] = np.searchsorted(starts, ordered, side="right") - 1
        return Windows(codes, [f"from {np.datetime_as_string(start, unit='auto')}" for start in starts], starts)
    # Windows are counted from the start of the day, week, month or year that holds the origin.
    first = np.datetime64(ordered[0] if origin is None else origin, "D" if anchor == "monday" else anchor)
    if anchor == "monday":
        first = np.busday_offset(first, 0, roll="backward", weekmask="Mon")
    first, tick = first.astype(f"datetime64[{unit}]"), np.timedelta64(1, unit)
    steps, codes[order] = np.unique((ordered.astype(first.dtype) - first) // (length * tick), return_inverse=True)
    starts = first + steps * length * tick
    names = np.datetime_as_string(starts, "m" if unit == "h" else unit).tolist()
    if unit in "DMY" and length > 1:
        names = [f"{start}..{start + (length - 1) * tick}" for start in starts]
    return Windows(codes, names, starts.astype(times.dtype))


def _changes(rows: FeatureRows, may_cut: Mask) -> list[int]:
    """The first position, and those at which a new vocabulary starts. Rows are in order of time."""
    # Which words and categories each row holds; or, if it has neither, its measurements.
    bags = [block.values.sign() for block in rows.blocks.values() if block.kind != "numbers"]
    matrix, n = sparse.hstack(bags or [block.values for block in rows.blocks.values()], "csr", np.float64), rows.n_rows
    level = FALSE_ALARMS / max(1, sum(stop - start - 2 * MIN_ROWS + 1 for start, stop in _stretches(0, n)))

    def scan(start: int, stop: int, stretches: Any) -> list[int]:
        """The significant cuts of the stretches, the strongest first. One that holds a cut has no more to say."""
        points = _embed(matrix[start:stop])
        sums, found = np.pad(np.cumsum(points, axis=0), ((1, 0), (0, 0))), []
        for first, last in stretches:
            cuts = np.flatnonzero(may_cut[first + MIN_ROWS : max(last - MIN_ROWS + 1, 0)]) + first + MIN_ROWS
            share, own = (cuts - first) / (last - first), sums[first - start : last - start + 1]
            excess = own[cuts - first] - own[0] - np.outer(share, own[-1] - own[0])
            statistic = (excess**2).sum(axis=1) / (share * (last - cuts))
            if statistic.max(initial=0) > special.chdtri(max(points.shape[1], 1), level):
                found.append((statistic.max(), int(cuts[statistic.argmax()]), first, last))
        kept: list[int] = []
        for _, cut, first, last in sorted(found, reverse=True):
            kept += [cut] * (not any(first < other < last for other in kept))
        return sorted(kept)

    edges, pending = [n], [(0, n)]
    while pending:
        # Each part is embedded afresh, since a long stream has more topics than the embedding has dimensions.
        start, stop = pending.pop()
        if stop - start >= 2 * MIN_ROWS and (cuts := scan(start, stop, _stretches(start, stop))):
            edges += cuts
            pending += pairwise([start, *cuts, stop])
    # A cut is placed best, or seen to be needless, when its two windows are compared alone.
    settled = [0]
    for stop in sorted(edges)[1:]:
        settled += scan(settled[-1], stop, [(settled[-1], stop)])
    return settled


def _stretches(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The whole, then halves, quarters and so on, each overlapping its neighbours by half."""
    length = n = stop - start
    while length >= 2 * MIN_ROWS:
        for first in (start + np.linspace(0, n - length, 2 * (n // length) - 1, dtype=int)).tolist():
            yield first, first + length
        length //= 2


def _embed(matrix: sparse.csr_array) -> Floats:
    """Latent semantic analysis, then whitening. Unit lengths between the steps keep the tails light."""
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
    shared = np.flatnonzero(counts >= 3)
    if not len(shared):
        return np.zeros((matrix.shape[0], 0))
    weighted = normalize(matrix[:, shared] @ sparse.diags_array(np.log1p(matrix.shape[0] / counts[shared])))
    left, sizes, _ = randomized_svd(weighted, DIMENSIONS, n_iter=3, random_state=0)
    points = left * sizes
    for _ in range(2):
        if not points.shape[1]:
            break
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        points = points / np.where(lengths > 1e-8, lengths, np.inf)
        left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
        points = left[:, sizes > 1e-6] * np.sqrt(len(points))
    return points
