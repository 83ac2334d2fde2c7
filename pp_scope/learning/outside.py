"""From what another model said about each row to the row's flat logits."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from pp_scope.features.outside import Outside
from pp_scope.network import Floats

#: A probability of exactly zero counts as this, so that a rounded or saturated row can still be moved.
_SMALLEST = 1e-12
#: The share of hard answers that are taken to be right, unless the user says. Too low a guess overturns good answers.
ASSUMED_ACCURACY = 0.9


def outside_logits(outside: Outside, n_classes: int, own: Floats | None) -> Floats:
    """A row with no answer gets our ``own`` flat logits or, with no flat model, the mean of the other rows."""
    proba = outside.proba
    if proba is None:
        accuracy = outside.accuracy or ASSUMED_ACCURACY
        proba = np.where(np.eye(n_classes, dtype=bool)[outside.answers], accuracy, (1 - accuracy) / (n_classes - 1))
    unanswered = outside.unanswered
    if own is None:
        own = base_logits((proba[~unanswered].sum(axis=0) + 1 / n_classes) / ((~unanswered).sum() + 1))
    return np.where(unanswered[:, None], own, base_logits(proba))


def flat_probabilities(logits: Floats, outside: Outside | None) -> Floats:
    """The softmax of the logits; but another model's probabilities stay exactly as they were given."""
    proba = softmax(logits, axis=1)
    if outside is None or outside.proba is None:
        return proba
    return np.where(outside.unanswered[:, None], proba, outside.proba)


def base_logits(proba: Floats) -> Floats:
    """Finite logits for another model's probabilities."""
    return np.log(np.maximum(proba, _SMALLEST))
