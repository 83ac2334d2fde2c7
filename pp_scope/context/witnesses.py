"""Pick the cell that shows a dependence best."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from pp_scope.context.findings import Witness
from pp_scope.context.independence import SMALLEST_P
from pp_scope.context.search import ROUNDING, Members, Search


class Cells:
    """The combinations of values that a set of columns takes. None has probability zero."""

    def __init__(self, search: Search, members: Members) -> None:
        table, self.criterion = search.table, search.criterion
        self.table, self.members, self.evidence = table, members, search.found[members]
        cells, classes = table.cells(members), len(table.label.levels)
        self.example = np.unique(cells, return_index=True)[1]  # one row from each cell
        counts = np.bincount(cells * classes + table.label.codes, table.weights, len(self.example) * classes)
        counts = counts.reshape(-1, classes)
        self.weight = counts.sum(axis=1, keepdims=True)
        self.probability = counts / self.weight
        #: For each column that matters, each cell's stratum without it, p(y | stratum), and the gap's null error.
        self.without = {}
        for feature in self.evidence:
            strata = table.cells(m for m in members if m != feature)[self.example]
            pooled = np.zeros_like(counts)
            np.add.at(pooled, strata, counts)
            total = pooled.sum(axis=1, keepdims=True)[strata]
            baseline = pooled[strata] / total
            error = np.sqrt(np.abs(baseline * (1 - baseline) * (1 / self.weight - 1 / total)))
            self.without[feature] = strata, baseline, error

    def witnesses(self, features: Sequence[int]) -> list[Witness]:
        """One witness for each feature, all from the same cell and class; none if no cell serves them all."""
        merits = []
        for feature in features:
            _, baseline, error = self.without[feature]
            gap = np.abs(self.probability - baseline)
            counted = (gap > self.criterion.epsilon) & (self.weight >= self.criterion.min_weight)
            # In a sample, the clearest cell is the one that chance explains least well.
            merits.append(counted * (gap if self.criterion.level is None else gap / np.maximum(error, ROUNDING)))
        merit = np.min(merits, axis=0)
        if not merit.any():
            return []
        cell, label = np.argwhere(merit >= merit.max() * (1 - 1e-9))[-1]  # on a tie, "1" reads better than "0"
        return [self._describe(feature, cell, label) for feature in features]

    def _value(self, member: int, cell: int) -> str:
        column = self.table.columns[member]
        return column.levels[column.codes[self.example[cell]]]

    def _describe(self, feature: int, cell: int, label: int) -> Witness:
        strata, baseline, error = self.without[feature]
        epsilon, p_value = self.criterion.epsilon, self.evidence[feature].p_value
        if self.criterion.level and p_value is not None:
            threshold = max(self.criterion.threshold(self.members), SMALLEST_P)
            epsilon = float(-ndtri(threshold / 2) * error[cell, label])
            p_value *= self.criterion.level / threshold
        return Witness(
            feature=self.table.names[feature],
            value=self._value(feature, cell),
            context={self.table.names[m]: self._value(m, cell) for m in self.members if m != feature},
            label=self.table.label.levels[label],
            probability=float(self.probability[cell, label]),
            baseline=float(baseline[cell, label]),
            by_value={
                self._value(feature, other): float(self.probability[other, label])
                for other in np.flatnonzero(strata == strata[cell]).tolist()
            },
            weight=float(self.weight[cell, 0]),
            epsilon=epsilon,
            p_value=p_value,
        )
