"""Pick the cell that shows a dependence best."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from pp_scope.context.discrete import DiscreteTable
from pp_scope.context.findings import Witness
from pp_scope.context.independence import Judgement
from pp_scope.context.search import ROUNDING, Criterion, Members
from pp_scope.context.tempering import SMALLEST_P


class Cells:
    """The combinations of values that a set of columns takes. None has probability zero."""

    def __init__(self, table: DiscreteTable, members: Members, criterion: Criterion) -> None:
        self.table, self.members, self.criterion = table, members, criterion
        cells = table.cells(members)
        counts = table.by_class(cells)
        self.example = np.empty(len(counts), dtype=int)  # one row from each cell
        self.example[cells] = np.arange(table.rows)
        self.counts, self.weight = counts, counts.sum(axis=1, keepdims=True)
        self.probability = counts / self.weight
        self._views: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def witnesses(self, features: Sequence[int], evidence: dict[int, Judgement]) -> list[Witness]:
        """One witness for each feature, all from the same cell and class; none if no cell serves them all."""
        merits = []
        for feature in features:
            _, baseline, error = self._without(feature)
            gap = np.abs(self.probability - baseline)
            counted = (gap > self.criterion.epsilon) & (self.weight >= self.criterion.min_weight)
            # In a sample, the clearest cell is the one that chance explains least well.
            merits.append(counted * (gap if self.criterion.level is None else gap / np.maximum(error, ROUNDING)))
        merit = np.min(merits, axis=0)
        if not merit.any():
            return []
        cell, label = np.argwhere(merit >= merit.max() * (1 - 1e-9))[-1]  # on a tie, "1" reads better than "0"
        return [self._describe(feature, cell, label, evidence[feature]) for feature in features]

    def _without(self, feature: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each cell: its stratum without the feature, p(y | stratum), and the gap's null error."""
        if feature not in self._views:
            strata = self.table.cells(m for m in self.members if m != feature)[self.example]
            pooled = np.zeros((strata.max() + 1, self.counts.shape[1]))
            np.add.at(pooled, strata, self.counts)
            total = pooled.sum(axis=1, keepdims=True)[strata]
            baseline = pooled[strata] / total
            error = np.zeros_like(baseline)
            if self.criterion.level is not None:
                error = np.sqrt(baseline * (1 - baseline) * (1 / self.weight - 1 / total))
            self._views[feature] = strata, baseline, error
        return self._views[feature]

    def _value(self, member: int, cell: int) -> str:
        column = self.table.columns[member]
        return column.levels[column.codes[self.example[cell]]]

    def _describe(self, feature: int, cell: int, label: int, evidence: Judgement) -> Witness:
        strata, baseline, error = self._without(feature)
        epsilon, p_value = self.criterion.epsilon, None
        if self.criterion.level is not None and evidence.p_value is not None:
            threshold = max(self.criterion.threshold(self.members), SMALLEST_P)
            epsilon = float(-ndtri(threshold / 2) * error[cell, label])
            p_value = evidence.p_value * self.criterion.level / threshold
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
