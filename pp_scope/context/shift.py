"""Does a column move the measurements within each class, as a speaker's voice moves every vowel?

Binned cross-tables cannot show this when each context has only a row or two of each class. Pooling over
classes and measurements can. It is a sign of context, not Definition 6, so it is reported apart.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pp_scope.context.findings import Shift
from pp_scope.context.table import DiscreteTable

SHIFT_SHARE = 0.1  # of the level, in tables that have measurements
MAX_ROWS = 1_000  # a random subset of this size is tested
MAX_MEASUREMENTS = 20
MAX_SHIFTS = 5  # each costs a full run of permutations, so only the largest are confirmed
MAX_PERMUTATIONS = 20_000
_EXCEEDANCES = 5  # permutations are enough for this many to beat the data at the threshold


def find_shifts(table: DiscreteTable, primary: Sequence[bool], level: float, seed: int) -> list[Shift]:
    """Permute each other discrete column within classes; the statistic is the spread of its mean within-class ranks."""
    discrete = [i for i, c in enumerate(table.columns) if len(c.levels) > 1 and i not in table.measurements]
    candidates = [i for i in discrete if not primary[i]]
    measurements = [i for i in table.measurements if primary[i]][:MAX_MEASUREMENTS]
    if not candidates or not measurements:
        return []
    # The level is split over all the discrete columns, since passing over some looks at the data.
    share = SHIFT_SHARE / len(discrete)
    threshold = level * share
    rng = np.random.default_rng(seed)
    rows = rng.permutation(table.rows)[:MAX_ROWS]
    rows = rows[np.argsort(table.label.codes[rows], kind="stable")]
    labels = table.label.codes[rows]
    ranks = pd.DataFrame({m: table.measurements[m][rows] for m in measurements}).groupby(labels).rank(pct=True)
    centred = np.asfortranarray((ranks - ranks.groupby(labels).transform("mean")).fillna(0))
    contexts = {i: table.columns[i].codes[rows].astype(np.intp) for i in candidates}
    spreads = {i: _spread(context, centred) for i, context in contexts.items()}
    permutations = min(int(np.ceil(_EXCEEDANCES / threshold)), MAX_PERMUTATIONS)
    shifts: list[Shift] = []
    for candidate in sorted(candidates, key=lambda i: -spreads[i].sum() / (len(table.columns[i].levels) - 1)):
        as_large = 1  # the data count as one of the permutations
        for _ in range(permutations):
            shuffled = contexts[candidate][np.argsort(labels + rng.random(len(rows)))]
            as_large += int(_spread(shuffled, centred).sum() >= spreads[candidate].sum() - 1e-12)
            if as_large > threshold * (permutations + 1):
                break
        else:
            moved = [table.names[measurements[position]] for position in np.argsort(-spreads[candidate])]
            shifts.append(Shift(table.names[candidate], moved, as_large / (permutations + 1) / share))
            if len(shifts) == MAX_SHIFTS:
                break
    return shifts


def _spread(context: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """The between-context sum of squares of each measurement."""
    sums = np.array([np.bincount(context, column) for column in centred.T])
    return (sums**2 / np.maximum(np.bincount(context), 1)).sum(axis=1)
