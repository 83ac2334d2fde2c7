"""Turney's Definitions 1 to 8, read off the dependences that a search finds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from pp_scope.context.findings import ContextAnalysis, Feature, SearchSummary, Sensitivity
from pp_scope.context.search import DEFAULT_BUDGET, ROUNDING, Criterion, Search, reconcile
from pp_scope.context.shift import SHIFT_SHARE, find_shifts
from pp_scope.context.table import MAX_TOTAL_COUNT, DiscreteTable, checked_frame, encode, names_of, usable_rows
from pp_scope.context.witnesses import Cells
from pp_scope.errors import InputError

DEFAULT_LEVEL = 0.05
MIN_CELL_ROWS = 10  # with ε given directly, smaller cells of a sample are ignored

_NO_EVIDENCE = (
    "From a sample, “weak”, “contextual” and “irrelevant” mean only that no evidence of more was found, and "
    "α and β are bounds. “Strong” and β assume that the columns called irrelevant really are."
)


def identify(
    data: pd.DataFrame,
    label: str,
    *,
    exact: bool = False,
    weight: str | None = None,
    level: float | None = None,
    epsilon: float | None = None,
    group: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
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
    label, weight = str(label), None if weight is None else str(weight)
    group, ignore, categorical = names_of(group), names_of(ignore), names_of(categorical)
    if level is not None:
        check_level(level)
        if exact or epsilon is not None:
            raise InputError("a significance level cannot be combined with an exact distribution or with epsilon")
    if epsilon is not None and not 0 <= epsilon < 1:
        raise InputError(f"epsilon must be at least 0 and below 1, not {epsilon}")
    if group and (exact or weight is not None):
        raise InputError("a grouping column applies to a sample of single rows, not to exact or weighted ones")
    if weight == label:
        raise InputError(f"{label!r} cannot be both the label and the weight")
    if label in ignore:
        raise InputError(f"{label!r} is the label, so it cannot be ignored")
    if not budget >= 1:
        raise InputError(f"the budget must be at least 1, not {budget}")
    frame = checked_frame(data, [label, *names_of(weight), *group, *ignore, *categorical])
    frame, weights, notes = usable_rows(frame, label, weight, group, seed)
    mode: Literal["exact", "test", "epsilon"] = "exact" if exact else "test" if epsilon is None else "epsilon"
    if exact:
        weights = np.ones(len(frame)) if weights is None else weights / weights.max()
        weights = weights / weights.sum()
    elif weights is not None and ((weights % 1 != 0).any() or weights.max() > MAX_TOTAL_COUNT / len(weights)):
        raise InputError(
            f"in a sample, the weights in {weight!r} must be whole counts of at most "
            f"{MAX_TOTAL_COUNT // len(weights):,}; for probabilities, use `exact=True`"
        )
    candidates = frame.drop(columns=[label, *names_of(weight), *ignore])
    table = encode(candidates, frame[label], categorical, bins, weights, exact)
    if not table.names:
        ids = ", ".join(map(repr, table.excluded))
        raise InputError("the table has no column to analyse" + f" but id-like ones ({ids})" * bool(ids))

    varying = sum(len(column.levels) > 1 for column in table.columns)
    shift_level = 0.0
    if mode == "test":
        level = DEFAULT_LEVEL if level is None else level
        shift_level = level * SHIFT_SHARE if table.measurements and weights is None else 0.0
        criterion = Criterion(varying, level - shift_level, seed=seed)
    else:
        criterion = Criterion(varying, None, (epsilon or 0) + ROUNDING, 0 if exact else MIN_CELL_ROWS)
    search = Search(table, criterion, budget, progress)
    search.run(exhaustive)
    for needed, needing in ({} if exact else reconcile(search)).items():
        notes.append(
            f"{table.names[needed]} passed no test itself. It is called contextual because "
            f"{table.names[needing]} was found to matter only beside it."
        )
    features = {name: _feature(index, search, exact) for index, name in enumerate(table.names)}
    primary = [feature.role == "primary" for feature in features.values()]
    analysis = ContextAnalysis(
        label=label,
        mode=mode,
        rows=table.rows if exact or weights is None else int(weights.sum()),
        level=level,
        epsilon=epsilon,
        search=SearchSummary(
            "exhaustive" if search.exhaustive else "heuristic",
            len(search.scores),
            len(table.names) - 1 if search.exhaustive else max(search.complete_size - 1, 0),
            budget,
        ),
        features=features,
        sensitive=_sensitivities(search, features),
        shifts=find_shifts(table, primary, level, seed) if level and shift_level else [],
        excluded=table.excluded,
        notes=notes,
    )
    notes[:0] = _caveats(analysis, table, bool(group))
    return analysis


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"the significance level must be between 0 and 1, not {level}")


def _feature(index: int, search: Search, exact: bool) -> Feature:
    table = search.table
    treatment = table.columns[index].treatment
    proven = exact and search.exhaustive
    sets = [members for members, dependent in search.found.items() if index in dependent]
    if not sets:
        return Feature("irrelevant", "irrelevant", treatment, proven or (exact and index not in search.active))
    # An irrelevant column can join any context without changing a probability (Definition 3). So the largest
    # context includes all of them, although a sample is far too sparse to show that directly.
    others = len(table.names) - 1
    needed = set(search.active) if exact else search.relevant
    smallest = min(sets, key=lambda members: (len(members), -search.found[members][index].score))
    largest = max(sets, key=lambda members: (len(needed.intersection(members)), -len(members)))
    alpha, beta = len(smallest) - 1, others - len(needed.difference(largest))
    witness, largest_witness = (
        next(iter(Cells(search, each).witnesses([index])), None) for each in (smallest, largest)
    )
    return Feature(
        relevance="strong" if beta == others else "weak",
        role="primary" if alpha == 0 else "contextual",
        treatment=treatment,
        proven=exact and search.active in search.scores,
        min_context=alpha,
        max_context=beta,
        min_context_is_bound=alpha > (search.complete_size if exact else 0),
        max_context_is_bound=not (proven or (exact and beta == others)),
        witness=witness,
        largest_witness=largest_witness,
    )


def _sensitivities(search: Search, features: dict[str, Feature]) -> list[Sensitivity]:
    """Definition 7 needs both columns to matter in one set, and to do so in the same cell."""
    names = search.table.names
    found: dict[tuple[int, int], Sensitivity] = {}
    for members in sorted(search.found, key=len):
        if not (open_pairs := [pair for pair in combinations(search.found[members], 2) if pair not in found]):
            continue
        cells = Cells(search, members)
        for pair in open_pairs:
            if witnesses := dict(zip(pair, cells.witnesses(pair), strict=False)):
                for i, j in (pair, pair[::-1]):
                    strong = (features[names[i]].role, features[names[j]].role) == ("primary", "contextual")
                    found[i, j] = Sensitivity(names[i], names[j], strong, witnesses[j], witnesses[i])
    return [found[pair] for pair in sorted(found)]


def _caveats(analysis: ContextAnalysis, table: DiscreteTable, grouped: bool) -> list[str]:
    notes = [analysis.search.sentence()]
    if analysis.mode == "exact":
        notes.append("The table was read as an exact distribution; events of probability zero were skipped.")
        if analysis.search.method == "heuristic":
            notes.append("“Irrelevant” holds only for the contexts searched, and sizes marked ≤ or ≥ are bounds.")
    elif analysis.mode == "test":
        notes.append(
            f"The chance of reporting any dependence that is not there is at most {analysis.level:g}"
            + ("." if grouped else ", if the rows are independent. If they are not, name a grouping column.")
        )
    else:
        notes.append(
            f"Differences above ε = {analysis.epsilon:g} count, in cells of {MIN_CELL_ROWS} rows or more. "
            "No error rate is controlled: small cells exceed a fixed ε by chance."
        )
    if analysis.mode != "exact":
        notes.append(_NO_EVIDENCE)
    if len(table.label.levels) == 1:
        notes.append("The label has only one value, so nothing can be relevant to it.")
    if analysis.shifts:
        notes.append(
            "A “likely context” moves the measurements within each class. That is a sign of context, "
            "but the tests did not show it to change the label's probabilities."
        )
    if table.measurements:
        notes.append("Numeric columns were cut into bins of equal size; the findings are about those bins.")
    return notes + [f"{name} was left out as {reason}." for name, reason in table.excluded.items()]
