"""What is unusual about a scope, in plain words. Held-out training scopes say what is usual, where there were any."""

from __future__ import annotations

import numpy as np

from pp_scope.features.kinds import Integers
from pp_scope.learning.calibration import departure
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.measurements.untrained import OVERLAPPING
from pp_scope.learning.rules import Rules
from pp_scope.learning.words.planner import NOTHING_SHARED
from pp_scope.scope.groups import new_groups
from pp_scope.scope.shift import shift_table
from pp_scope.scope.solution import OK, Solution
from pp_scope.spellings import name_some

#: A quiet night of one row is no cause for alarm.
_ORDINARY_STATUSES = (OK, f"backed off: {NOTHING_SHARED}", f"backed off: {OVERLAPPING}")
_SHOWN_GROUPS, _SHOWN_WORDS = 3, 6


def scope_alerts(scope: Solution, rows: Integers, expected_error: float, experience: Experience) -> list[str]:
    """One sentence for each thing that stands out in these rows."""
    alerts = [
        _unlike(scope, experience),
        _moved(scope),
        _shifted(scope, rows, experience),
        _misfits(scope, rows),
        _strangers(scope, rows),
        _unsure(len(rows), expected_error, experience, scope.rules),
        scope.passage and passage_alert(*scope.passage),
        None if scope.status in _ORDINARY_STATUSES else f"The scope was not adapted to ({scope.status}).",
    ]
    return [alert for alert in alerts if alert]


def passage_alert(text: str, rows: int) -> str:
    """Also given as a warning, since the remedy lies with the user."""
    return (
        f"{rows:,} rows repeat a passage that training never had (“{text} …”), which may sway their labels. "
        "If it is a footer or a link, cut it from the texts."
    )


def median_shift(scope: Solution) -> tuple[float, float]:
    """That of its measurements, beyond sampling, and that of training's scopes, in deviations within a class."""
    table = shift_table(scope)
    size, usual = (np.nan_to_num(table[name].dropna().abs().median()) for name in ("size", "usual_size"))
    return max(float(size) - len(scope.proba) ** -0.5, 0.0), float(usual)


def _moved(scope: Solution) -> str | None:
    if scope.moved is None or not scope.exclusive:
        return None
    size, usual = median_shift(scope)
    if size <= max(scope.rules.ordinary_shift, scope.rules.alert_beyond * usual):
        return None
    return (
        f"The measurements have moved far: half of them by {size:.1f} deviations within a class or more"
        + (f", against {usual:.1f} in training." if usual else ".")
        + " Check their units. The expected error may be far too low."
    )


def _unlike(scope: Solution, experience: Experience) -> str | None:
    held_out, rules = experience.trials.get("novelty"), scope.rules
    limit = (
        rules.untried_novelty if held_out is None else max(rules.ordinary_novelty, rules.alert_beyond * held_out.max())
    )
    if scope.novelty is None or scope.novelty <= min(limit, rules.always_novel):
        return None
    usual = "" if held_out is None else f", and that of held-out training scopes at most {held_out.max():.2f}"
    return (
        f"The scope is unlike anything in training: the novelty of its words is {scope.novelty:.2f} out of 1{usual}. "
        "Its expected error may be far too low."
    )


def _shifted(scope: Solution, rows: Integers, experience: Experience) -> str | None:
    if experience.usual_mix is None or experience.training_mix is None or np.any(experience.class_offset):
        return None
    rules = scope.rules
    usual = max(rules.ordinary_departure, rules.alert_beyond * experience.trials.get("departure", np.zeros(1)).max())
    if departure(scope.flat_proba[rows].mean(axis=0), experience.usual_mix) <= usual + 1 / np.sqrt(len(rows)):
        return None
    shares = np.bincount(scope.proba[rows].argmax(axis=1), minlength=len(scope.classes)) / len(rows)
    grown = int((shares - experience.training_mix).argmax())
    if departure(shares, experience.training_mix) <= rules.ordinary_departure / 2:
        return None
    return (
        f"The class mix has shifted: {shares[grown]:.0%} of the rows are predicted {scope.classes[grown]}, against "
        f"{experience.training_mix[grown]:.0%} in training. Either the mix has changed, or the model is biased here."
    )


def _unsure(n_rows: int, expected_error: float, experience: Experience, rules: Rules) -> str | None:
    if not experience.trials:
        return None
    usual = max(experience.trials["error"].max(), experience.trials["expected_error"].max())
    if expected_error <= usual + rules.ordinary_rise + 0.5 / np.sqrt(n_rows):
        return None
    return f"The expected error, {expected_error:.0%}, is well above that of any held-out training scope ({usual:.0%})."


def _misfits(scope: Solution, rows: Integers) -> str | None:
    groups = [(count, group.words) for group in new_groups(scope) if (count := np.isin(group.members, rows).sum())]
    if not groups:
        return None
    words = "; ".join(", ".join(words[: _SHOWN_WORDS // min(len(groups), 2)]) for _, words in groups[:_SHOWN_GROUPS])
    return (
        f"About {sum(count for count, _ in groups):,} rows fit no class well, and form {len(groups)} group(s)"
        f"{words and ', marked by: '}{words}. They may be a new class: label a few of them."
    )


def _strangers(scope: Solution, rows: Integers) -> str | None:
    if not scope.strangers or not (
        labels := [scope.strangers[row] for row in np.intersect1d(list(scope.strangers), rows)]
    ):
        return None
    return (
        f"{len(labels):,} known label(s) name no class of the model: {name_some(labels)}. Those rows need review. "
        "Mend the spelling, or learn a new class with new_classes=True (--new-classes)."
    )
