"""From what another model said about each row to the row's flat logits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pp_scope.features.kinds import Integers
from pp_scope.features.outside import Outside
from pp_scope.learning.flat import ABSENT
from pp_scope.network import Floats

#: A probability of exactly zero counts as this, so that a rounded or saturated row can still be moved.
_SMALLEST = 1e-12
#: The share of hard answers that are taken to be right. The guess counts as this many known labels, which are often
#: the rows most in doubt, and so lower it only to the third number.
ASSUMED_ACCURACY, _ASSUMED_ROWS, _LEAST_ACCURACY = 0.9, 5.0, 0.7


def outside_logits(outside: Outside, n_classes: int, own: Floats | None) -> Floats:
    """A row with no answer gets our ``own`` flat logits or, with no flat model, the mean of the other rows."""
    proba = outside.proba
    if proba is None:
        accuracy = outside.accuracy or ASSUMED_ACCURACY
        proba = np.where(np.eye(n_classes, dtype=bool)[outside.answers], accuracy, (1 - accuracy) / (n_classes - 1))
    if own is None:
        answered = proba[~outside.unanswered]
        own = base_logits((answered.sum(axis=0) + 1 / n_classes) / (len(answered) + 1))
    return np.where(outside.unanswered[:, None], own, base_logits(proba))


def with_absent(logits: Floats, count: int) -> Floats:
    """With further classes, `ABSENT` under each row's mean, as in a flat model. A vanishing probability is no lower."""
    if not count:
        return logits
    level = np.maximum(logits, logits.max(axis=1, keepdims=True) + ABSENT / 5).mean(axis=1, keepdims=True)
    return np.hstack([logits, np.repeat(level + ABSENT, count, axis=1)])


def with_measured_accuracy(outside: Outside, known: Mapping[int, int]) -> Outside:
    """Hard answers of no stated accuracy get the one that the known labels suggest."""
    if outside.answers is None or outside.accuracy is not None:
        return outside
    hits = [outside.answers[row] == label for row, label in known.items() if outside.answers[row] >= 0]
    accuracy = (sum(hits) + _ASSUMED_ROWS * ASSUMED_ACCURACY) / (len(hits) + _ASSUMED_ROWS)
    return replace(outside, accuracy=max(float(accuracy), _LEAST_ACCURACY)) if hits else outside


def zero_floor(logits: Floats, hard: bool) -> float | None:
    """Where a probability of exactly zero is taken to lie, as a logit under its row's largest; None if there is none.

    A vote of five neighbours, or a figure rounded for a file, says only that the truth is under half of its least step.
    ``hard`` answers have no steps, and get the accuracy that is assumed of them.
    """
    zeros = logits <= np.log(_SMALLEST)
    if not zeros.any():
        return None
    if hard:
        return float(np.log((1 - ASSUMED_ACCURACY) / (logits.shape[1] - 1) / ASSUMED_ACCURACY))
    return float(logits[~zeros].min() - np.log(2))


def hard_answers(outside: Outside) -> Integers | None:
    """The other model's hard answers, also where it gave them as probabilities that are all 0 or 1."""
    if outside.proba is None or not np.isin(outside.proba[~outside.unanswered], (0, 1)).all():
        return outside.answers
    return np.where(outside.unanswered, -1, np.nan_to_num(outside.proba).argmax(axis=1))


def base_logits(proba: Floats) -> Floats:
    """Finite logits for another model's probabilities."""
    return np.log(np.maximum(proba, _SMALLEST))


def as_given(proba: Floats, outside: Outside) -> Floats:
    """The flat probabilities, with another model's own exactly as they were given."""
    if outside.proba is None:
        return proba
    given = np.zeros_like(proba)
    given[:, : outside.proba.shape[1]] = outside.proba
    return np.where(outside.unanswered[:, None], proba, given)
