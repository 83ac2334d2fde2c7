"""Does a column move the measurements within each class, as a speaker's voice moves every vowel?

Binned cross-tables cannot show this when each context has only a row or two of each class. Pooling over
classes and measurements can. It is a sign of context, not Definition 6, so it is reported apart.
"""

from __future__ import annotations

from collections.abc import Iterator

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


def find_shifts(table: DiscreteTable, primary: list[str], level: float, seed: int) -> Iterator[Shift]:
    """Permute each other discrete column within classes; the statistic is the spread of its mean within-class ranks."""
    discrete = [name for name in table.varying if name not in table.measurements]
    measured = pd.DataFrame(table.measurements).filter(primary).iloc[:, :MAX_MEASUREMENTS]
    if measured.empty or not discrete:
        return
    # The level is split over all the discrete columns, since passing over some looks at the data.
    share, rng = SHIFT_SHARE / len(discrete), np.random.default_rng(seed)
    permutations = int(min(_EXCEEDANCES / (level * share), MAX_PERMUTATIONS))
    rows = sorted(rng.permutation(len(measured))[:MAX_ROWS], key=table.label.codes.item)
    labels = table.label.codes[rows]
    ranks = measured.iloc[rows].groupby(labels).rank(pct=True)
    centred = np.asfortranarray((ranks - ranks.groupby(labels).transform("mean")).fillna(0))

    def spreads(context: np.ndarray) -> np.ndarray:
        """The between-context sum of squares of each measurement."""
        sums = np.array([np.bincount(context, column) for column in centred.T])
        return sums**2 @ (1 / np.maximum(np.bincount(context), 1))

    contexts = {name: table.columns[name].codes[rows] for name in discrete if name not in primary}
    for name in sorted(contexts, key=lambda name: -spreads(contexts[name]).sum() / max(contexts[name].max(), 1)):
        observed, as_large = spreads(contexts[name]), 1  # The data count as one of the permutations.
        for _ in range(permutations - 1):
            shuffled = contexts[name][np.argsort(labels + rng.random(len(rows)))]
            as_large += int(spreads(shuffled).sum() >= observed.sum() - 1e-12)
            if (p_value := as_large / permutations / share) > level:
                break
        else:
            yield Shift(name, list(measured.columns[np.argsort(-observed)]), p_value)
