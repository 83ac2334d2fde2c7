"""From what another model said about each row to the row's flat logits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from pp_scope.features.kinds import Integers
from pp_scope.features.outside import Outside
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats

#: A probability of exactly zero counts as this, so that a rounded or saturated row can still be moved.
_SMALLEST = 1e-12
#: The flat logit of a class that only a scope's known labels name. It gives no probability that shows.
ABSENT = -50.0


def outside_logits(outside: Outside, n_classes: int, own: Floats | None, rules: Rules) -> Floats:
    """A row with no answer gets our ``own`` flat logits or, with no flat model, the mean of the other rows."""
    proba = outside.proba
    if proba is None:
        accuracy = outside.accuracy or rules.assumed_accuracy
        proba = np.where(np.eye(n_classes, dtype=bool)[outside.answers], accuracy, (1 - accuracy) / (n_classes - 1))
    unanswered = outside.unanswered
    if own is None:
        own = base_logits((proba[~unanswered].sum(axis=0) + 1 / n_classes) / ((~unanswered).sum() + 1))
    return np.where(unanswered[:, None], own, base_logits(proba))


def with_absent(logits: Floats, count: int) -> Floats:
    """With further classes, `ABSENT` under each row's mean, as in a flat model. A vanishing probability is no lower."""
    if not count:
        return logits
    level = np.maximum(logits, logits.max(axis=1, keepdims=True) + ABSENT / 5).mean(axis=1, keepdims=True)
    return np.hstack([logits, np.repeat(level + ABSENT, count, axis=1)])


def with_measured_accuracy(outside: Outside, known: Mapping[int, int], rules: Rules) -> Outside:
    """Hard answers of no stated accuracy get the one that the known labels suggest."""
    if outside.answers is None or outside.accuracy is not None:
        return outside
    hits = [outside.answers[row] == label for row, label in known.items() if outside.answers[row] >= 0]
    accuracy = (sum(hits) + rules.assumed_rows * rules.assumed_accuracy) / (len(hits) + rules.assumed_rows)
    return replace(outside, accuracy=max(float(accuracy), rules.least_accuracy)) if hits else outside


def zero_floor(logits: Floats, hard: bool, rules: Rules) -> float | None:
    """Where a probability of exactly zero is taken to lie, as a logit under its row's largest; None if there is none.

    A vote of five neighbours, or a figure rounded for a file, says only that the truth is under its smallest step.
    ``hard`` answers have no steps, and get the accuracy that is assumed of them.
    """
    zeros = logits <= np.log(_SMALLEST)
    if not zeros.any():
        return None
    if hard:
        return float(np.log((1 - rules.assumed_accuracy) / (logits.shape[1] - 1) / rules.assumed_accuracy))
    return float(logits[~zeros].min() - np.log(rules.zero_ratio))


def hard_answers(outside: Outside) -> Integers | None:
    """The other model's hard answers, also where it gave them as probabilities that are all 0 or 1."""
    if outside.proba is None or not np.isin(outside.proba[~outside.unanswered], (0, 1)).all():
        return outside.answers
    return np.where(outside.unanswered, -1, np.nan_to_num(outside.proba).argmax(axis=1))


def flat_probabilities(logits: Floats, outside: Outside | None) -> Floats:
    """The softmax of the logits; but another model's probabilities stay exactly as they were given."""
    proba = softmax(logits, axis=1)
    if outside is None or outside.proba is None:
        return proba
    added = proba.shape[1] - outside.proba.shape[1]
    return np.where(outside.unanswered[:, None], proba, np.pad(outside.proba, ((0, 0), (0, added))))


def base_logits(proba: Floats) -> Floats:
    """Finite logits for another model's probabilities."""
    return np.log(np.maximum(proba, _SMALLEST))
