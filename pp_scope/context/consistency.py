"""Make a sample's findings agree: no finding may rest on a column that is itself called irrelevant.

A truly irrelevant column changes nothing in any context. So if a column passed its test beside one that passed
none, then either it matters without that one too, or that one is not irrelevant. One more test says which.
"""

from __future__ import annotations

from functools import cache

from pp_scope.context.independence import Judgement, conditional_test
from pp_scope.context.search import Members, Search
from pp_scope.context.tempering import SMALLEST_P


def reconcile(search: Search) -> dict[int, int]:
    """Rewrite ``search.found``. Returns each column that became relevant, and the column that needs it."""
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
