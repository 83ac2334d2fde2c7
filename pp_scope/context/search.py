"""Which sets of columns to examine: all of them, or the most promising that a budget allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from heapq import nlargest
from itertools import combinations
from math import ceil, comb, prod
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from pp_scope.context.independence import SMALLEST_P, Judgement, conditional_test, tolerance_test
from pp_scope.context.table import DiscreteTable, Members
from pp_scope.errors import InputError

DEFAULT_BUDGET = 150_000  # units of work; one is about a test on a small, full table
MAX_EXHAUSTIVE_COLUMNS = 18
MAX_SUBSETS = 2**MAX_EXHAUSTIVE_COLUMNS  # no search examines more, whatever its budget
MAX_TABLE_CELLS = 20_000_000  # a larger cross-table is not examined
BEAM_WIDTH = 10
BEAM_DEPTH = 5
ROUNDING = 1e-10  # probabilities closer than this are equal; sums of floats are not exact


class Criterion(NamedTuple):
    """What counts as a difference: a test at ``level``; or with none, a gap over ``epsilon`` in a heavy cell."""

    level: float = 0
    seed: int = 0
    epsilon: float = ROUNDING
    min_weight: float = 0

    def judge(self, counts: np.ndarray, share: float) -> Judgement:
        """A test spends this ``share`` of the level."""
        if self.level:
            return conditional_test(counts, max(self.level * share, SMALLEST_P), self.seed)
        return tolerance_test(counts, self.epsilon, self.min_weight)


def share_of_level(size: int, features: int) -> float:
    """The part of the significance level spent on one member of one set of this size.

    Sets of size k share 1/(k(k+1)) and the full set takes the remaining 1/m, so the shares of all m·2^(m−1)
    hypotheses add up to 1. They are fixed before any data are seen and cover sets that are never visited, so
    Bonferroni's bound holds however the search adapts.
    """
    return 1 / (size * (size + 1 if size < features else 1) * size * comb(features, size))


class Search:
    """Examining a set judges each member in the context of the others; ``found`` keeps the dependences."""

    def __init__(
        self, table: DiscreteTable, criterion: Criterion, budget: float, progress: Callable[[], object] | None
    ) -> None:
        self.table, self.criterion, self.left, self.progress = table, criterion, budget, progress
        self.active = table.varying
        self.typical_values = geometric_mean([len(table.columns[name].levels) for name in self.active] or [1])
        self.found: dict[Members, dict[str, Judgement]] = {}
        self.scores: dict[Members, float] = {}
        self.relevant: set[str] = set()
        self.complete_size = 0  # every set of up to this many columns has been examined

    @property
    def exhaustive(self) -> bool:
        return self.complete_size == len(self.active)

    def run(self, must_be_exhaustive: bool) -> None:
        """Examine all the sets of each size in turn. Unless that can be finished, some work is kept for exploring."""
        columns, obstacle = len(self.active), self._obstacle()
        if obstacle and must_be_exhaustive:
            raise InputError(f"an exhaustive search of {columns} varying columns {obstacle}")
        reserve = self.left / 4 if obstacle else 0
        for size in range(1, columns + 1):
            affordable = min((self.left - reserve) / self._cost(size), MAX_SUBSETS / 2)
            if obstacle and size > 1 and comb(columns, size) > affordable:
                break
            # Refining p-values is a cost that no estimate foresees. Pairs are worth finishing anyway.
            if not self._try(combinations(self.active, size), -np.inf if must_be_exhaustive or size <= 2 else reserve):
                break
            self.complete_size = size
        if not self.exhaustive:
            self._explore()

    def _obstacle(self) -> str | None:
        """Why every subset cannot be examined, worked out before any is."""
        if (columns := len(self.active)) > MAX_EXHAUSTIVE_COLUMNS:
            return f"has 2^{columns} subsets, and the limit is {MAX_SUBSETS:,}: ignore some columns"
        if self._cells(self.active) > MAX_TABLE_CELLS:
            return f"needs a cross-table of over {MAX_TABLE_CELLS:,} cells: ignore or bin some columns"
        cost = sum(comb(columns, size) * self._cost(size) for size in range(columns + 1))
        return f"needs a budget of {ceil(cost):,}, not {self.left:,}" if cost > self.left else None

    def _explore(self) -> None:
        """Grow the relevant set and the most promising ones by a column at a time. Each step gets part of the rest."""
        self._try([self.active], self.left * 3 / 4)
        # If the table is too wide for every pair, those of the best columns come first.
        ranked = sorted(self.active, key=lambda name: -self.scores.get((name,), -np.inf))
        self._try(combinations(ranked, 2), self.left / 2)
        first = max(self.complete_size, 2)
        for size in range(first, first + BEAM_DEPTH):
            beam = nlargest(BEAM_WIDTH, (m for m in self.scores if len(m) == size), self.scores.__getitem__)
            for seeds in (beam, [tuple(self.relevant)]):
                self._try(({*seed, extra} for seed in seeds for extra in ranked), self.left * 5 / 6)
        # The subsets of the relevant columns tighten α and β. All of them together decide strong against weak.
        known = sorted(self.relevant)
        self._try((members for size in range(2, len(known)) for members in combinations(known, size)), 0)
        self._try([known], -np.inf)

    def _try(self, candidates: Iterable[Iterable[str]], floor: float) -> bool:
        """Examine these sets in turn, while the budget stays above ``floor``. False if some are left."""
        for members in (tuple(sorted(candidate)) for candidate in candidates):
            if not members or members in self.scores:
                continue
            cost = self._cost(len(members))
            if self.left - cost < floor or len(self.scores) >= MAX_SUBSETS or self._cells(members) > MAX_TABLE_CELLS:
                return False
            if self.progress:
                self.progress()
            evidence = self._judge(members, share_of_level(len(members), len(self.active)))
            self.left -= cost + sum(each.simulated for each in evidence.values()) / 8_000
            self.scores[members] = min(each.score for each in evidence.values())  # Every member should matter.
            if dependent := {name: each for name, each in evidence.items() if each.dependent}:
                self.found[members] = dependent
                self.relevant.update(dependent)
        return True

    def _judge(self, members: Members, share: float) -> dict[str, Judgement]:
        tables = zip(members, self.table.cross_tables(members), strict=True)
        return {name: self.criterion.judge(counts, share) for name, counts in tables}

    def _cells(self, members: Members) -> int:
        """The most cells that one of their cross-tables can have."""
        values = [len(self.table.columns[name].levels) for name in members]
        return min(prod(values), len(self.table.weights) // 2 * max(values, default=1)) * len(self.table.label.levels)

    def _cost(self, size: int) -> float:
        """For a typical set of this size. Work is counted, not timed, so that a table always gives the same answer."""
        rows, test = len(self.table.weights), 4 if self.criterion.level else 0.3
        values = self.typical_values ** min(size, MAX_EXHAUSTIVE_COLUMNS)
        cells = min(values, rows * self.typical_values / 2) * len(self.table.label.levels)
        counting = rows / 15_000 if self.table.is_full(values) else size * rows * (20 + size) / 30_000
        return counting + size * test * ((1 / 4 if 20 * cells < rows else 1) + cells / 4_000)

    def reconcile(self) -> dict[str, str]:
        """Rewrite ``found``, so that no finding rests on a column that is itself called irrelevant.

        A truly irrelevant column changes nothing in any context. So if a column passed its test beside one that passed
        none, then either it matters without that one too, or that one is not irrelevant. One more test says which, and
        takes the whole level, since the column is known to be relevant.
        Returns each column that became relevant, and one that needs it.
        """
        doubtful = {m: self.found.pop(m) for m in sorted(self.found, key=len) if not self.relevant.issuperset(m)}
        retest, needed_by = cache(self._judge), dict[str, str]()
        for members, evidence in doubtful.items():
            kept = tuple(filter(self.relevant.__contains__, members))
            for name in (name for name in evidence if retest(kept, 1)[name].dependent):
                self.found.setdefault(kept, {}).setdefault(name, evidence[name])
        explained = set().union(*self.found.values())
        for members, evidence in doubtful.items():
            if unexplained := evidence.keys() - explained:
                idle = dict.fromkeys(sorted(set(members) - self.relevant), min(unexplained))
                self.found[members] = evidence | dict.fromkeys(idle, Judgement(dependent=True, score=0))
                self.relevant.update(idle)
                explained.update(evidence)
                needed_by |= idle
        return needed_by
