"""Which columns are measurements, and a scale for each on which a class's rows spread about like a Gaussian."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.features.blocks import Block, FeatureMap, FeatureRows, as_dense, full_rows, is_full
from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.bends import RIDGE, Values, product
from pp_scope.network import Floats

#: Columns that are mostly zero, such as pixels, may be measurements if this share of their cells is filled.
_FILLED, _MOST_SPARSE_COLUMNS = 0.05, 5000
#: The scales that are tried: asinh about the median or the least value, with a knee at this many deviations.
_SCALES = tuple((middle, knee) for middle in (True, False) for knee in (30.0, 1.0, 0.3) if middle or knee <= 1)
#: The first is all but linear, and stays unless another is this many nats a row more likely.
_MARGIN = 0.02
#: A sample of this many rows is enough for a mean or a scale, and one of the second number for all but the final model.
SAMPLE_ROWS, MOST_ROWS = 1500, 6000
#: Rows are read in chunks of this many cells. No value is larger than the second number, so that its square is finite.
_CHUNK_CELLS, _LARGEST = 2**20, 1e15
#: Gaps are filled from this many axes of training's covariance, in this many rounds.
AXES, ROUNDS = 31, 12
_POWER_STEPS = 2


def measured_blocks(rows: FeatureRows) -> dict[str, Block]:
    """Numbers and vectors that came as such. A text's own embedding is left to the planner for words."""
    numbers = sum(len(block.names) for block in rows.blocks.values() if block.kind == "numbers")

    def is_measured(key: str, block: Block) -> bool:
        if block.kind in ("counts", "amounts"):  # A few flags beside measurements would only split the classes.
            width = len(block.names)
            return numbers < width <= _MOST_SPARSE_COLUMNS and block.values.nnz >= _FILLED * rows.n_rows * width
        return block.kind in ("numbers", "embedding") and key.replace("embedding", "words", 1) not in rows.texts

    return {key: block for key, block in rows.blocks.items() if is_measured(key, block)}


@dataclass(frozen=True)
class Readings:
    """Some rows' measurements, with NaN for an empty cell. ``present`` marks the rows that have any."""

    values: sparse.csr_array
    present: Mask

    @classmethod
    def of(cls, rows: FeatureRows, features: FeatureMap, aside: Mask | bool | None = None) -> Readings:
        """Rows that are set ``aside`` do not count as present."""
        own = FeatureRows(rows.n_rows, {part.block: _with_nan(rows.blocks[part.block]) for part in features.parts})
        return cls(features.transform(own), ~own.empty & ~np.asarray(aside, bool))

    def dense(self, rows: Integers | slice = slice(None)) -> Values:
        """These rows."""
        values = as_dense(self.values)[rows] if is_full(self.values) else self.values[rows].toarray()
        return values.clip(-_LARGEST, _LARGEST).astype(np.float32)

    def chunks(self) -> Iterator[tuple[slice, Values]]:
        """All the rows, without a copy of them all."""
        step = 1 + _CHUNK_CELLS // self.values.shape[1]
        for start in range(0, len(self.present), step):
            yield (rows := slice(start, start + step)), self.dense(rows)

    def sample(self, most: int) -> Integers:
        """A seeded sample of the rows that are present, in order."""
        return thinned(np.flatnonzero(self.present), most)


def _with_nan(block: Block) -> Block:
    if block.missing is None:
        return block
    return replace(block, values=full_rows(np.where(block.missing, np.nan, as_dense(block.values))))


def thinned(rows: Integers, most: int) -> Integers:
    """A seeded sample of at most this many, in order."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


@dataclass(frozen=True)
class Usual:
    """Each column's mean reading in a scope, and how far from that a reading can be without being wild."""

    mean: Values
    reach: Values


@dataclass(frozen=True)
class Gauge:
    """A measurement x is read as gain · asinh((x − origin) / knee): linear near the origin, and logarithmic beyond.

    ``span`` is the range of training's readings, and ``axes`` (columns, r) are their leading axes, each shrunk by the
    root of its share that is not noise.
    """

    features: FeatureMap
    origin: Values
    knee: Values
    gain: Values
    span: Values
    axes: Values

    @classmethod
    def learn(cls, features: FeatureMap, readings: Readings, cells: Integers) -> Gauge:
        """Each column gets the scale under which its values are likeliest, given a mean for each of the ``cells``."""
        rows = readings.sample(SAMPLE_ROWS)
        values = filled(given := readings.dense(rows))
        cells = np.unique(cells[rows], return_inverse=True)[1]
        deviation, ordered = values.std(axis=0), np.sort(values, axis=0)
        deviation[deviation < 1e-6] = 1.0
        origins, fits = [ordered[middle * len(rows) // 2] for middle, _ in _SCALES], list[Floats]()
        for origin, (_, knee) in zip(origins, _SCALES, strict=True):
            read = np.arcsinh(steps := (values - origin) / (knee * deviation))
            within = (read - group_means(read, cells)[cells]).var(axis=0) * knee**2
            fits.append(-(np.log(within + 1e-6) + np.log1p(steps**2).mean(axis=0)) / 2 - _MARGIN * bool(fits))
        best = np.argmax(fits, axis=0)
        origin, knees = best.choose(origins), np.array(_SCALES, np.float32)[best, 1] * deviation
        spread = (read := np.arcsinh((values - origin) / knees)).std(axis=0)
        gain = (spread > 1e-7) / np.maximum(spread, 1e-7)
        gauge = cls(features, origin, knees, gain, np.ptp(read * gain, axis=0), values[:0].T)
        for _ in range(1 + 2 * bool(np.isnan(given).any())):  # The axes fill the gaps, which then sharpen the axes.
            gauge = replace(gauge, axes=_axes(gauge.read(given)))
        return gauge

    def usual(self, values: Values) -> Usual:
        """That of these rows. A column that is empty in all of them has training's mean.

        A reading is wild if it lies further from its scope's median than training's whole span. So wild cells have no
        part in setting their own limit, as long as they are under half of the column.
        """
        read = np.sort(self.scaled(np.where(np.isnan(values).all(axis=0), 0, values)), axis=0)  # NaN comes last.
        away = np.abs(read - read[((~np.isnan(read)).sum(axis=0) - 1) // 2, np.arange(read.shape[1])])
        return Usual(column_means(np.where(away <= self.span, read, np.nan)).astype(np.float32), self.span)

    def read(self, values: Any, usual: Usual | None = None) -> Any:
        """An empty or wild cell gets its mean given the rest of its row, as if rows were normal about ``usual``.

        The column's plain mean would put the row far off the few directions along which its class spreads.
        """
        usual = usual or self.usual(values[:: 1 + len(values) // SAMPLE_ROWS])
        gaps = ~(abs((read := self.scaled(values)) - usual.mean) <= usual.reach)
        if not isinstance(read, np.ndarray):  # An ONNX graph cannot pick out the rows with gaps.
            return self._completed(read, gaps, usual.mean)
        if (rows := gaps.any(axis=1)).any():
            read[rows] = self._completed(read[rows], gaps[rows], usual.mean)
        return read

    def _completed(self, read: Any, gaps: Any, mean: Values) -> Any:
        away = (xp := read.__array_namespace__()).where(gaps, 0.0, read - mean)
        for _ in range(ROUNDS):
            away = xp.where(gaps, product(product(away, self.axes), self.axes.T), away)
        return mean + away

    def scaled(self, values: Any) -> Any:
        """The readings, with their gaps and wild cells as they are."""
        steps = (values - self.origin) / self.knee
        if (xp := steps.__array_namespace__()) is np:
            return np.arcsinh(steps) * self.gain
        return xp.sign(steps) * xp.log(abs(steps) + xp.sqrt(steps**2 + 1)) * self.gain  # ONNX's asinh is too coarse.


def _axes(read: Values) -> Values:
    centred = (read - read.mean(axis=0)) / np.sqrt(len(read), dtype=np.float32)
    basis = leading_directions(centred, centred[:0].T)
    variances, turn = np.linalg.eigh((narrow := centred @ basis).T @ narrow)
    noise = max((float(np.vdot(centred, centred)) - variances.sum()) / max(len(basis) - AXES, 1), RIDGE)
    return basis @ turn * np.sqrt(1 - noise / np.maximum(variances, noise))


def leading_directions(spread: Values, fixed: Values) -> Values:
    """An orthonormal basis of the ``fixed`` columns, and of `AXES` leading directions of ``spread`` beside them."""
    width = spread.shape[1]
    if width <= fixed.shape[1] + AXES:
        return np.eye(width, dtype=np.float32)
    basis = np.random.default_rng(0).standard_normal((width, AXES), np.float32)
    for _ in range(1 + _POWER_STEPS):  # Subspace iteration, which forms no matrix of columns × columns.
        whole = np.linalg.qr(np.hstack([fixed, spread.T @ (spread @ basis)]))[0]
        basis = whole[:, fixed.shape[1] :]
    return whole


def filled(values: Values) -> Values:
    """With each column's mean in its empty cells."""
    return np.where(np.isnan(values), column_means(values).astype(np.float32), values)


def column_means(values: Values | Floats) -> Floats:
    """Of the cells that are filled; zero, which is training's mean, if none is."""
    return np.nansum(values, axis=0, dtype=float) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def group_means(
    values: NDArray[np.floating], groups: Integers, weights: Floats | None = None, extra: float = 0
) -> Values:
    """The weighted mean of each group's rows, drawn to zero by an ``extra`` weight."""
    shares = (1 if weights is None else weights) / (np.bincount(groups, weights) + extra)[groups]
    return sparse.csr_array((shares.astype(np.float32), (groups, np.arange(len(groups))))) @ values
