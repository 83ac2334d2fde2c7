"""Pick the cell that shows a dependence best."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri

from pp_scope.context.findings import Witness
from pp_scope.context.search import ROUNDING, Search
from pp_scope.context.table import Members


class View:
    """What one ``feature`` adds to the other ``members`` of a set, in each cell that occurs and for each class."""

    def __init__(self, search: Search, members: Members, feature: str) -> None:
        table, criterion = self.table, self.criterion = search.table, search.criterion
        self.feature, self.judgement = feature, search.found[members][feature]
        self.context = [name for name in members if name != feature]
        cells, strata = table.strata(members), table.strata(self.context)
        self.example = np.unique(cells.codes, return_index=True)[1]  # one row from each cell
        self.strata = strata.codes[self.example]
        counts, pooled = table.count(cells), table.count(strata)[self.strata]
        self.weight, total = counts.sum(axis=1, keepdims=True), pooled.sum(axis=1, keepdims=True)
        self.probability, self.baseline = counts / self.weight, pooled / total
        gap = abs(self.probability - self.baseline)
        self.error = np.sqrt(abs(self.baseline * (1 - self.baseline) * (1 / self.weight - 1 / total)))
        counted = (gap > criterion.epsilon) & (self.weight > criterion.min_weight)
        # In a sample, the clearest cell is the one that chance explains least well.
        self.merit = counted * gap / (np.maximum(self.error, ROUNDING) if criterion.level else 1)

    def witness(self, cell: int, label: int) -> Witness:
        def value(name: str, cell: Any) -> Any:
            codes, levels, _ = self.table.columns[name]
            return levels[codes[self.example[cell]]]

        epsilon, p_value = self.criterion.epsilon, None
        if threshold := self.judgement.threshold:
            epsilon = float(-ndtri(threshold / 2) * self.error[cell, label])
            p_value = float(self.judgement.p_share * self.criterion.level)
        alike = np.flatnonzero(self.strata == self.strata[cell])
        by_value = {value(self.feature, other): self.probability.item(other, label) for other in alike}
        return Witness(
            feature=self.feature,
            value=value(self.feature, cell),
            context={name: value(name, cell) for name in self.context},
            label=self.table.label.levels[label],
            probability=self.probability.item(cell, label),
            baseline=self.baseline.item(cell, label),
            by_value=by_value,
            weight=self.weight.item(cell),
            epsilon=epsilon,
            p_value=p_value,
        )


def witnesses(*views: View) -> Iterator[Witness]:
    """One for each view of a set, all from the same cell and class; or none, if no cell serves them all."""
    merit = np.min([view.merit for view in views], axis=0)
    cell, label = np.argwhere(merit >= merit.max() * (1 - 1e-9))[-1]  # On a tie, "1" reads better than "0".
    return (view.witness(cell, label) for view in views if merit.any())
