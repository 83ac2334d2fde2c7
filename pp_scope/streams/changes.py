"""Find the points at which a stream's vocabulary changes.

Rows are embedded in a few dimensions with unit covariance. The embedding ignores their order, so in a steady
stream the scaled difference between the means of two neighbouring stretches is close to χ². It is scanned
over stretches of every scale (seeded binary segmentation), against a Bonferroni threshold.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from pp_scope.features.blocks import FeatureRows
from pp_scope.network import Floats

MIN_ROWS = 30  # in a window; fewer would also strain the χ² approximation
FALSE_ALARMS = 0.01  # a bound on the share of steady streams that are cut
DIMENSIONS = 32


class _Change(NamedTuple):
    statistic: float
    position: int


def find_changes(rows: FeatureRows, allowed: Any) -> list[int]:
    """The positions at which a new vocabulary starts, among those ``allowed``. Rows are in order of time."""
    matrix, n = _vocabulary(rows), rows.n_rows
    may_cut = np.isin(np.arange(n + 1), allowed)
    level = FALSE_ALARMS / max(1, sum(stop - start - 2 * MIN_ROWS + 1 for start, stop in _stretches(n)))

    def scan(start: int, stop: int) -> _Scan:
        return _Scan(_embed(matrix[start:stop]), may_cut[start : stop + 1], level)

    edges, pending = [0, n], [(0, n)]
    while pending:
        # Each part is embedded afresh, since a long stream has more topics than the embedding has dimensions.
        start, stop = pending.pop()
        if stop - start >= 2 * MIN_ROWS and (cuts := [start + cut for cut in scan(start, stop).all_cuts()]):
            edges += cuts
            pending += pairwise([start, *cuts, stop])
    edges.sort()

    # A cut is placed best, or seen to be needless, when its two windows are compared alone.
    settled = [0]
    for stop in edges[2:]:
        if change := scan(settled[-1], stop).strongest(0, stop - settled[-1]):
            settled.append(settled[-1] + change.position)
    return settled[1:]


class _Scan:
    def __init__(self, points: Floats, may_cut: Any, level: float) -> None:
        self.sums = np.vstack([np.zeros(points.shape[1]), np.cumsum(points, axis=0)])
        self.may_cut = may_cut
        self.threshold = special.chdtri(max(points.shape[1], 1), level)

    def strongest(self, start: int, stop: int) -> _Change | None:
        """The cut of this stretch that parts its means most, if that is significant."""
        cuts = np.arange(start + MIN_ROWS, stop - MIN_ROWS + 1)
        cuts = cuts[self.may_cut[cuts]]
        if not len(cuts):
            return None
        share = (cuts - start) / (stop - start)
        excess = self.sums[cuts] - self.sums[start] - np.outer(share, self.sums[stop] - self.sums[start])
        statistic = np.einsum("ij,ij->i", excess, excess) / (share * (stop - cuts))
        best = statistic.argmax()
        return _Change(statistic[best], int(cuts[best])) if statistic[best] > self.threshold else None

    def all_cuts(self) -> list[int]:
        """The strongest first. A stretch that holds a cut already has nothing more to say."""
        stretches = _stretches(len(self.sums) - 1)
        found = [(change, *stretch) for stretch in stretches if (change := self.strongest(*stretch))]
        cuts: list[int] = []
        for change, start, stop in sorted(found, reverse=True):
            if not any(start < cut < stop for cut in cuts):
                cuts.append(change.position)
        return sorted(cuts)


def _stretches(n: int) -> Iterator[tuple[int, int]]:
    """The whole, then halves, quarters and so on, each overlapping its neighbours by half."""
    length = n
    while length >= 2 * MIN_ROWS:
        for start in np.linspace(0, n - length, 2 * (n // length) - 1, dtype=int).tolist():
            yield start, start + length
        length //= 2


def _vocabulary(rows: FeatureRows) -> sparse.csr_array:
    """Which words and categories each row holds; or, if it has neither, its measurements."""
    bags = [block.values.sign() for block in rows.blocks.values() if block.kind != "numbers"]
    return sparse.hstack(bags or [block.values for block in rows.blocks.values()], "csr", np.float64)


def _embed(matrix: sparse.csr_array) -> Floats:
    """Latent semantic analysis, then whitening. Unit lengths between the steps keep the tails light."""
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
