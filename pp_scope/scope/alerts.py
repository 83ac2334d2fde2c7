"""What is unusual about a scope, in plain words. Held-out training scopes say what is usual, where there were any."""

from __future__ import annotations

import numpy as np

from pp_scope.features.blocks import presence
from pp_scope.features.kinds import Integers
from pp_scope.features.vectors import EMBEDDING
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.mix import departure
from pp_scope.learning.rules import Rules
from pp_scope.learning.words.planner import NOTHING_SHARED
from pp_scope.scope.solution import OK, Solution

#: A quiet night of one row is no cause for alarm.
_ORDINARY_STATUSES = (OK, f"backed off: {NOTHING_SHARED}")
#: A cluster's word is in this many rows and this share of them, and this many times rarer in training.
_CLUSTER_ROWS, _CLUSTER_SHARE, _RARER = 8, 0.02, 8
#: Its rows rank this low in confidence on average, which is this many standard errors under the middle.
_LOW_RANK, _STANDARD_ERRORS = 0.3, 4.0
#: A cluster has at least this many such words, and the alert names at most the second number.
_CLUSTER_WORDS, _SHOWN_WORDS = 3, 6
#: A smaller share of the rows is a topic, of which every scope has some.
_LEAST_CLUSTER = 0.08


def scope_alerts(scope: Solution, rows: Integers, expected_error: float, experience: Experience) -> list[str]:
    """One sentence for each thing that stands out in these rows."""
    alerts = [
        _unlike(scope, experience),
        _shifted(scope, rows, experience),
        _misfits(scope, experience),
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


def _misfits(scope: Solution, experience: Experience) -> str | None:
    """New words whose rows the flat model is far less sure of than it is of the rest."""
    if not experience.training_rows:
        return None
    n_rows, held = len(scope.proba), presence(scope.network.local_features)
    counts = np.bincount(held.indices, minlength=held.shape[1])
    new = counts * experience.training_rows >= _RARER * scope.training_counts * n_rows
    candidates = np.flatnonzero(new & (counts >= max(_CLUSTER_ROWS, _CLUSTER_SHARE * n_rows)))
    candidates = candidates[np.array([EMBEDDING not in scope.local_names[each] for each in candidates], bool)]
    if len(candidates) < _CLUSTER_WORDS:
        return None
    sure = scope.flat_proba.max(axis=1)
    ordered = np.sort(sure)
    ranks = (np.searchsorted(ordered, sure) + np.searchsorted(ordered, sure, "right")) / (2 * n_rows)
    columns = held[:, candidates].toarray()
    mean_ranks = ranks @ columns / counts[candidates]
    scores = (0.5 - mean_ranks) * np.sqrt(12 * counts[candidates])
    low = np.flatnonzero((mean_ranks < _LOW_RANK) & (scores > _STANDARD_ERRORS))
    if len(low) < _CLUSTER_WORDS:
        return None
    low = low[np.argsort(-scores[low], kind="stable")][:_SHOWN_WORDS]
    if (members := int(columns[:, low].any(axis=1).sum())) < _LEAST_CLUSTER * n_rows:
        return None
    words = ", ".join(scope.local_names[each] for each in candidates[low])
    return (
        f"About {members:,} rows fit no class well, and share words that training "
        f"lacked: {words}. They may be a new class."
    )
