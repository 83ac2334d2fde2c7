"""Which sets of columns to examine: all of them, or the most promising that a budget allows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import combinations
from math import ceil, comb
from typing import NamedTuple

import numpy as np

from pp_scope.context.independence import SMALLEST_P, Judgement, conditional_test, tolerance_test
from pp_scope.context.table import DiscreteTable
from pp_scope.errors import InputError

DEFAULT_BUDGET = 150_000  # units of work; one is about a test on a small, full table
MAX_EXHAUSTIVE_COLUMNS = 18
MAX_SUBSETS = 2**MAX_EXHAUSTIVE_COLUMNS  # no search examines more, whatever its budget
MAX_TABLE_CELLS = 20_000_000  # a larger cross-table is not examined
BEAM_WIDTH = 10
BEAM_DEPTH = 5
ROUNDING = 1e-10  # probabilities closer than this are equal; sums of floats are not exact

Members = tuple[int, ...]


class Criterion(NamedTuple):
    """What counts as a difference: a test at ``level``, or, where that is None, a gap above ``epsilon``."""

    features: int
    level: float | None
    epsilon: float = ROUNDING
    min_weight: float = 0
    seed: int = 0

    def threshold(self, members: Members) -> float:
        return (self.level or 0) * share_of_level(len(members) - 1, self.features)

    def judge(self, counts: np.ndarray, feature: int, members: Members) -> Judgement:
        if self.level is None:
            return tolerance_test(counts, self.epsilon, self.min_weight)
        return conditional_test(counts, self.threshold(members), [self.seed, feature, *members])


def share_of_level(context_size: int, features: int) -> float:
    """The part of the significance level spent on one feature in one context.

    Contexts of size k share 1/((k+1)(k+2)) and the full context takes the remaining 1/m, so the shares of
    all m·2^(m−1) hypotheses add up to 1. They are fixed before any data are seen and cover contexts that
    are never visited, so Bonferroni's bound holds however the search adapts.
    """
    size_divisor = features if context_size == features - 1 else (context_size + 1) * (context_size + 2)
    return 1 / (size_divisor * features * comb(features - 1, context_size))


class Search:
    """Examining a set judges each member in the context of the others; ``found`` keeps the dependences."""

    def __init__(
        self, table: DiscreteTable, criterion: Criterion, budget: float, progress: Callable[[], object] | None
    ) -> None:
        self.table, self.criterion, self.left, self.progress = table, criterion, budget, progress
        # A constant column changes no conditional probability, so it need not enter any context.
        self.active = tuple(i for i, column in enumerate(table.columns) if len(column.levels) > 1)
        self.found: dict[Members, dict[int, Judgement]] = {}
        self.scores: dict[Members, float] = {}
        self.relevant: set[int] = set()
        self.complete_size = 0  # every set of up to this many columns has been examined

    @property
    def exhaustive(self) -> bool:
        return self.complete_size >= len(self.active)

    def run(self, must_be_exhaustive: bool) -> None:
        obstacle = self._obstacle()
        if obstacle and must_be_exhaustive:
            raise InputError(f"an exhaustive search of {len(self.active)} varying columns {obstacle}")
        reserve = self.left / 4 if obstacle else 0
        for size in range(1, len(self.active) + 1):
            unconditional = size == 1 or must_be_exhaustive
            if obstacle and not unconditional:
                too_many = len(self.scores) + comb(len(self.active), size) > MAX_SUBSETS * 3 / 4
                if too_many or self._cost_of_size(size) > self.left - reserve:
                    break
            # Refining p-values is a cost that no estimate foresees. Pairs are worth finishing anyway.
            allowance = np.inf if unconditional or size == 2 else self.left - reserve
            if not self._try(combinations(self.active, size), allowance):
                break
            self.complete_size = size
        if not self.exhaustive:
            self._explore()

    def _obstacle(self) -> str | None:
        """Why every subset cannot be examined, worked out before any is."""
        columns = len(self.active)
        if columns > MAX_EXHAUSTIVE_COLUMNS:
            return (
                f"has 2^{columns} subsets, and the limit is {MAX_SUBSETS:,} ({MAX_EXHAUSTIVE_COLUMNS} "
                "columns): ignore some columns, or allow the heuristic search"
            )
        if max(self._cells(self.active), default=0) > MAX_TABLE_CELLS:
            return f"needs a cross-table of over {MAX_TABLE_CELLS:,} cells: ignore or bin some columns"
        cost = sum(map(self._cost_of_size, range(1, columns + 1)))
        return f"needs a budget of {ceil(cost):,}, not {self.left:,}" if cost > self.left else None

    def _explore(self) -> None:
        self._try([self.active], self.left / 4)
        if self.complete_size == 1:
            # Too wide for every pair: pair the columns off, best first.
            ranked = sorted(self.active, key=lambda i: -self.scores.get((i,), -np.inf))
            self._try(combinations(ranked, 2), self.left / 2)
        self._follow_findings(self.left / 3)
        allowance = self.left / (BEAM_DEPTH + 2)
        for size in range(max(self.complete_size, 2), max(self.complete_size, 2) + BEAM_DEPTH):
            beam = sorted((m for m in self.scores if len(m) == size), key=lambda m: -self.scores[m])
            self._try((grown for members in beam[:BEAM_WIDTH] for grown in self._grown(members)), allowance)
        self._follow_findings(self.left)
        if self.relevant:
            self._examine(tuple(sorted(self.relevant)))  # this one decides strong against weak

    def _follow_findings(self, allowance: float) -> None:
        """Use what is known to be relevant as context for the rest, then tighten α and β."""
        floor = self.left - allowance
        known: Members = ()
        while len(known) < len(self.relevant):
            known = tuple(sorted(self.relevant))
            self._try([known, *self._grown(known)], (self.left - floor) / 3)
        for feature in known:
            smallest: Members = ()
            while smallest != (best := min((m for m in self.found if feature in self.found[m]), key=len)):
                smallest = best
                shrunk = (tuple(m for m in best if m != gone) for gone in best if gone != feature)
                self._try(shrunk, (self.left - floor) / 2)
        sizes = range(2, len(known))
        self._try((members for size in sizes for members in combinations(known, size)), self.left - floor)

    def _grown(self, members: Members) -> Iterable[Members]:
        return ((*members, extra) for extra in self.active if extra not in members)

    def _try(self, candidates: Iterable[Sequence[int]], allowance: float) -> bool:
        """Examine these sets in turn. False if the allowance or a limit stopped that."""
        floor = self.left - allowance
        for candidate in candidates:
            members = tuple(sorted(candidate))
            if members not in self.scores and (self._cost(members) > self.left - floor or not self._examine(members)):
                return False
        return True

    def _examine(self, members: Members) -> bool:
        if members in self.scores:
            return True
        if len(self.scores) >= MAX_SUBSETS or max(self._cells(members)) > MAX_TABLE_CELLS:
            return False
        if self.progress:
            self.progress()
        tables = zip(members, self.table.cross_tables(members), strict=True)
        evidence = {feature: self.criterion.judge(counts, feature, members) for feature, counts in tables}
        self.left -= self._cost(members) + sum(each.simulated for each in evidence.values()) / 8_000
        self.scores[members] = min(each.score for each in evidence.values())  # every member should matter
        if dependent := {feature: each for feature, each in evidence.items() if each.dependent}:
            self.found[members] = dependent
            self.relevant.update(dependent)
        return True

    def _cells(self, members: Sequence[int]) -> list[int]:
        size = self.table.size(members)
        return [min(size, self.table.rows // 2 * self.table.size([member])) for member in members]

    def _cost(self, members: Sequence[int]) -> float:
        """Work is counted, not timed, so that the same table always gives the same answer."""
        rows, tests = self.table.rows, len(members)
        sparse_test = 0.3 if self.criterion.level is None else 4
        if not self.table.fits_densely(members):
            return tests * (sparse_test + rows * (20 + tests) / 30_000) + sum(self._cells(members)) / 2_000
        size = self.table.size(members)
        return rows / 15_000 + tests * (sparse_test / (4 if 20 * size < rows else 1) + size * sparse_test / 1_600)

    def _cost_of_size(self, size: int) -> float:
        """An estimate for all sets of this size, from an evenly spread choice of them."""
        columns, ring = len(self.active), self.active * 2
        costs = [self._cost(ring[start : start + size]) for start in range(0, columns, 1 + columns // 50)]
        return comb(columns, size) * float(np.mean(costs))


def reconcile(search: Search) -> dict[int, int]:
    """Rewrite ``search.found``, so that no finding rests on a column that is itself called irrelevant.

    A truly irrelevant column changes nothing in any context. So if a column passed its test beside one that passed
    none, then either it matters without that one too, or that one is not irrelevant. One more test says which.
    Returns each column that became relevant, and the column that needs it.
    """
    criterion, needed_by = search.criterion, dict[int, int]()

    @cache
    def matters(feature: int, members: Members) -> bool:
        """The search's own test already found the feature relevant, so this one takes the whole level."""
        counts = list(search.table.cross_tables(members))[members.index(feature)]
        if criterion.level is None:
            return criterion.judge(counts, feature, members).dependent
        return conditional_test(counts, criterion.level, [criterion.seed, feature, *members]).dependent

    doubtful = {m: search.found.pop(m) for m in sorted(search.found, key=len) if not search.relevant.issuperset(m)}
    for members, evidence in doubtful.items():
        kept = tuple(member for member in members if member in search.relevant)
        scale = criterion.threshold(kept) / max(criterion.threshold(members), SMALLEST_P)
        for feature, judgement in evidence.items():
            if feature not in search.found.get(kept, ()) and (kept == members or matters(feature, kept)):
                p_value = judgement.p_value and judgement.p_value * scale  # The same, once it is corrected.
                search.found.setdefault(kept, {})[feature] = judgement._replace(p_value=p_value)
    explained = {feature for evidence in search.found.values() for feature in evidence}
    for members, evidence in doubtful.items():
        if unexplained := [feature for feature in evidence if feature not in explained]:
            idle = {member: unexplained[0] for member in members if member not in search.relevant}
            search.found[members] = evidence | dict.fromkeys(idle, Judgement(dependent=True, score=0.0))
            search.relevant.update(idle)
            explained.update(evidence)
            needed_by |= idle
    return needed_by
