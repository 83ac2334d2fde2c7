"""What stands out in a scope's rows, in a sentence each."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pp_scope.features.kinds import Integers
from pp_scope.learning.mixture import OVERLAPPING
from pp_scope.learning.plan import ADVISED_AGAINST, NOTHING_SHARED, POOLED, departure
from pp_scope.scope.groups import EXAMPLES, new_groups
from pp_scope.scope.solution import OK, Solution
from pp_scope.spellings import name_some

#: An expected error stands out if it is this much above that of every held-out scope; a class mix, if it is this far
#: from training's, and further than any held-out scope's was.
_RISE, _DEPARTURE = 0.1, 0.3
#: A scope that stays flat for these reasons is no cause for alarm.
_ORDINARY = (OK, *(f"backed off: {reason}" for reason in (NOTHING_SHARED, OVERLAPPING, ADVISED_AGAINST)))


def scope_alerts(scope: Solution, rows: Integers, expected: float) -> Iterator[str]:
    """Those that adapting raised, and then those of these rows, whose ``expected`` error is given."""
    yield from scope.alerts
    advice, table, flat, noise = scope.advice, scope.model.rehearsals, scope.model.flat, 1 / np.sqrt(len(rows))
    if advice and table.unit != "rows":
        if advice.likeness @ np.isin(table.kinds, POOLED) > 0.5 and scope.model.measurements:
            yield (
                "The rows look like several scopes pooled, or like a random split of training's own. If they come from "
                "several people, devices or sites, say which with `scopes`."
            )
        usual = (np.stack([table.errors, table.doubts])[:, table.whole] @ advice.weights).max()
        if expected > usual + _RISE + noise / 2:
            yield f"The expected error, {expected:.0%}, is well above any held-out training scope's ({usual:.0%})."
    is_plain = scope.target.exclusive and not np.any(flat.class_offset)
    if advice and is_plain and flat.mix is not None and flat.usual_mix is not None:
        shares, limit = scope.indicator[rows].mean(axis=0), max(_DEPARTURE, table.departure) + noise
        if min(departure(scope.flat_proba[rows].mean(axis=0), flat.usual_mix), 2 * departure(shares, flat.mix)) > limit:
            grown = (shares - flat.mix).argmax()
            yield (
                f"The class mix has shifted: {shares[grown]:.0%} of the rows are predicted {scope.classes[grown]}, "
                f"against {flat.mix[grown]:.0%} in training. Either the mix has changed, or the model is biased here."
            )
    if groups := [(count, words) for members, words in new_groups(scope) if (count := np.isin(members, rows).sum())]:
        marks = "; ".join(", ".join(words[:EXAMPLES]) for _, words in groups[:2])
        yield (
            f"About {sum(count for count, _ in groups):,} rows fit no class well, and form {len(groups)} group(s)"
            f"{marks and ', marked by: '}{marks}. They may be a new class: label a few of them."
        )
    if labels := [scope.strangers[row] for row in np.intersect1d(list(scope.strangers), rows)]:
        yield (
            f"{len(labels):,} known label(s) name no class of the model: {name_some(labels)}. Those rows need review. "
            "Mend the spelling, or learn a new class with new_classes=True (--new-classes)."
        )
    if scope.status not in _ORDINARY:
        yield f"The scope was not adapted to ({scope.status})."
