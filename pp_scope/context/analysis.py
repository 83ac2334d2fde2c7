"""Turney's Definitions 1 to 8, read off the dependences that a search finds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import combinations, islice, permutations

import pandas as pd

from pp_scope.context.findings import ContextAnalysis, Feature, SearchSummary, Sensitivity
from pp_scope.context.search import DEFAULT_BUDGET, ROUNDING, Criterion, Search
from pp_scope.context.shift import MAX_SHIFTS, SHIFT_SHARE, find_shifts
from pp_scope.context.table import Names, discretise
from pp_scope.context.witnesses import View, witnesses
from pp_scope.errors import InputError

DEFAULT_LEVEL = 0.05
MIN_CELL_ROWS = 10  # with ε given directly, smaller cells of a sample are ignored


def identify(
    data: pd.DataFrame,
    label: str,
    *,
    exact: bool = False,
    weight: str | None = None,
    level: float | None = None,
    epsilon: float | None = None,
    group: Names = None,
    ignore: Names = None,
    categorical: Names = None,
    bins: int | None = None,
    budget: int = DEFAULT_BUDGET,
    exhaustive: bool = False,
    seed: int = 0,
    progress: Callable[[], object] | None = None,
) -> ContextAnalysis:
    """Find which columns are primary, contextual or irrelevant, and which are sensitive to which.

    Parameters
    ----------
    data, label : the table, and the name of its class column. Every other column is a feature.
    exact : read the table as the distribution itself, not as a sample from it.
    weight : a column of probabilities (with ``exact``) or of counts.
    level : the chance, 0.05 by default, of reporting any false dependence in the whole search.
    epsilon : the paper's tolerance, in place of a test. It controls no error rate.
    group : columns whose shared values mark rows that are not independent. They remain features.
    ignore, categorical : columns to leave out; columns never to bin or to take for identifiers.
    bins : how many bins a numeric column gets; by default 2 to 4, by the rows in each class.
    budget : the work allowed. The search is exhaustive if that fits, and heuristic if not.
    exhaustive : refuse at once, rather than fall back on the heuristic search.
    seed : for the draw from each group and for Monte Carlo p-values.
    progress : called once for each subset of columns that is examined.
    """
    mode = "exact" if exact else "test" if epsilon is None else "epsilon"
    if mode == "test":
        level = checked_level(level)
    elif level is not None:
        raise InputError("a significance level cannot be combined with an exact distribution or with epsilon")
    if not 0 <= (epsilon or 0) < 1:
        raise InputError(f"epsilon must be at least 0 and below 1, not {epsilon}")
    if not budget >= 1:
        raise InputError(f"the budget must be at least 1, not {budget}")
    table = discretise(data, label, ignore, group, categorical, bins, seed, weight, exact)
    if not table.columns:
        raise InputError("the table has no column to analyse, besides any that are ignored or look like ids")

    shift_share = SHIFT_SHARE if level and table.measurements and weight is None else 0
    if level:
        criterion = Criterion(level * (1 - shift_share), seed)
    else:
        criterion = Criterion(epsilon=(epsilon or 0) + ROUNDING, min_weight=0 if exact else MIN_CELL_ROWS - 1)
    search = Search(table, criterion, budget, progress)
    search.run(exhaustive)
    needed_by = {} if exact else search.reconcile()
    features = {name: _feature(name, search, exact) for name in table.columns}
    primary = [name for name in features if features[name].role == "primary"]
    complete = len(features) if search.exhaustive else max(search.complete_size, 1)
    analysis = ContextAnalysis(
        label=str(label),
        mode=mode,
        rows=len(table.rows) if exact else int(table.weights.sum()),
        level=level,
        epsilon=epsilon,
        search=SearchSummary(
            "exhaustive" if search.exhaustive else "heuristic", len(search.scores), complete - 1, budget
        ),
        features=features,
        sensitive=_sensitivities(search, features),
        shifts=list(islice(find_shifts(table, primary, level, seed), MAX_SHIFTS)) if level and shift_share else [],
        excluded=table.excluded,
        notes=table.notes,
    )
    analysis.notes[:0] = _caveats(analysis, search, needed_by)
    return analysis


def checked_level(level: float | None) -> float:
    if level is not None and not 0 < level < 1:
        raise InputError(f"the significance level must be between 0 and 1, not {level}")
    return level or DEFAULT_LEVEL


def _feature(name: str, search: Search, exact: bool) -> Feature:
    treatment, proven = search.table.columns[name].treatment, exact and search.exhaustive
    if not (sets := [members for members, dependent in search.found.items() if name in dependent]):
        return Feature("irrelevant", "irrelevant", treatment, proven or (exact and treatment == "constant"))
    # An irrelevant column can join any context without changing a probability (Definition 3). So the largest
    # context includes all of them, although a sample is far too sparse to show that directly.
    needed = set(search.active) if exact else search.relevant
    smallest = min(sets, key=lambda members: (len(members), -search.found[members][name].score))
    largest = min(sets, key=lambda members: (len(needed.difference(members)), len(members)))
    alpha, lacking = len(smallest) - 1, len(needed.difference(largest))
    witness, largest_witness = (next(witnesses(View(search, each, name)), None) for each in (smallest, largest))
    return Feature(
        relevance="weak" if lacking else "strong",
        role="contextual" if alpha else "primary",
        treatment=treatment,
        proven=exact and tuple(sorted(needed)) in search.scores,
        min_context=alpha,
        max_context=len(search.table.columns) - 1 - lacking,
        min_context_is_bound=alpha > search.complete_size * exact,
        max_context_is_bound=not (proven or (exact and not lacking)),
        witness=witness,
        largest_witness=largest_witness,
    )


def _sensitivities(search: Search, features: dict[str, Feature]) -> list[Sensitivity]:
    """Definition 7 needs both columns to matter in one set, and to do so in the same cell."""
    found: dict[tuple[str, ...], Sensitivity] = {}
    for members in sorted(search.found, key=len):
        view = cache(partial(View, search, members))
        for pair in combinations(search.found[members], 2):
            for own, other in permutations(() if pair in found else witnesses(*map(view, pair)), 2):
                strong = (features[own.feature].role, features[other.feature].role) == ("primary", "contextual")
                found[own.feature, other.feature] = Sensitivity(own.feature, other.feature, strong, other, own)
    return [found[pair] for pair in sorted(found)]


def _caveats(analysis: ContextAnalysis, search: Search, needed_by: dict[str, str]) -> Iterator[str]:
    subsets = analysis.search.subsets
    if search.exhaustive:
        yield f"The search was exhaustive: every column in every context (subsets: {subsets:,})."
    else:
        yield (
            f"The search was heuristic: {subsets:,} subsets, covering every context of size up to "
            f"{analysis.search.complete_context_size} and promising larger ones. A larger budget may find more, so "
            "“irrelevant” is not final, and α and β are bounds."
        )
    if analysis.mode == "exact":
        yield "The table was read as an exact distribution; events of probability zero were skipped."
    else:
        yield (
            f"The chance of reporting any dependence that is not there is at most {analysis.level:g}, if the rows "
            "are independent. Rows that are not need a grouping column."
            if analysis.level
            else f"Differences above ε = {analysis.epsilon:g} count, in cells of {MIN_CELL_ROWS} rows or more. "
            "No error rate is controlled: small cells exceed a fixed ε by chance."
        )
        yield (
            "From a sample, “weak”, “contextual” and “irrelevant” mean only that no evidence of more was found, and "
            "α and β are bounds. “Strong” and β assume that the columns called irrelevant really are."
        )
    if len(search.table.label.levels) == 1:
        yield "The label has only one value, so nothing can be relevant to it."
    if search.table.measurements:
        yield "Numeric columns were cut into bins of equal size; the findings are about those bins."
    for name, reason in analysis.excluded.items():
        yield f"{name} was left out as {reason}."
    for name, other in needed_by.items():
        yield f"{name} passed no test itself. It is called contextual because {other} matters only beside it."
