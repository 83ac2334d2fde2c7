"""What a row's other tags say about each of its tags, and the probability from which a tag is given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from pp_scope.features.kinds import Integers
from pp_scope.learning.tags.flat import HeldOut, Truth
from pp_scope.learning.tags.logistic import Scores, fit_each, fit_shared
from pp_scope.network import Floats

#: The commonest tags inform the others one by one. Their number is bounded, so that the cost is linear in the tags.
_INFORMERS = 48
#: The prior variance of what one tag says of another, when inferred and when known; and of a tag's own intercept.
_PAIR_VARIANCE, _KNOWN_VARIANCE, _OWN_VARIANCE = 0.2, 1.0, 0.05
#: The precision with which the shared coefficients are expected to leave the logits alone.
_PRECISION = 3.0
#: The thresholds seek the best micro-F1 plus this much of macro-F1.
MACRO_WEIGHT = 0.3
#: A wild measurement gives log-odds of thousands, which would outweigh all other rows in any mean or spread.
CERTAIN = 30.0
#: F1 would have a tag that cannot be told given to many rows, nearly all of them wrongly.
_LEAST_THRESHOLD = 0.1


@dataclass(frozen=True)
class Informing:
    """From each tag's own logit x, with p = sigmoid(x), to its log-odds in the light of the others:

        slope · x + intercept + by_length · (the row's length − length) + rivals(p) @ rivalry + √p[informers] @ pairs

    ``rivalry`` learns whether tags exclude each other, and whether every row has one. A row has each tag whose
    probability reaches its threshold.
    """

    slope: float
    intercept: Floats  # (T,)
    by_length: float
    length: float
    rivalry: Floats  # (2,)
    informers: Integers
    pairs: Floats  # (informers, T)
    surprises: Floats  # (informers, T)
    thresholds: Floats  # (T,)
    spare: float = 0.05

    def logits(self, own: Floats, lengths: Floats) -> Floats:
        """(n, T)."""
        others = rivals(proba := expit(own), self.spare) @ self.rivalry + np.sqrt(proba[:, self.informers]) @ self.pairs
        logits = self.slope * own + self.intercept + self.by_length * (lengths - self.length) + others
        return np.clip(logits, -CERTAIN, CERTAIN)

    def told(self, logits: Floats, known: Floats) -> Floats:
        """What a row's ``known`` tags add to its others, by how unexpected they were. Other cells are NaN."""
        return np.nan_to_num(known - expit(logits))[:, self.informers] @ self.surprises


def learn_informing(held: HeldOut, rates: Floats, macro_weight: float) -> Informing:
    """From held-out rows' logits. First comes what holds for all tags alike, and then each tag's departure from it."""
    own, truth, length = held.logits, held.truth, held.lengths.sum() / max(len(held.lengths), 1)
    proba, informers = expit(own), np.sort(np.argsort(-rates, kind="stable")[:_INFORMERS])
    others = rivals(proba, Informing.spare)
    terms = [own, logit(rates), np.ones(1), held.lengths - length, *np.moveaxis(others, -1, 0)]
    found = fit_shared(terms, truth.values, truth.weights, np.eye(len(terms))[0], _PRECISION)[0]
    (slope, by_rate, constant, by_length), rivalry = found[:4], found[4:]
    slope, intercept = max(slope, 0.1), by_rate * logit(rates) + constant
    roots = np.sqrt(proba[:, informers])
    mean = roots.sum(axis=0) / max(len(roots), 1)
    start, others_only = (
        slope * own + intercept + by_length * (held.lengths - length) + others @ rivalry,
        informers[:, None] != np.arange(len(rates)),
    )
    pairs, constants = _regress(roots - mean, _PAIR_VARIANCE * others_only, start, truth)
    logits = start + (roots - mean) @ pairs + constants
    unexpected = ((truth.values - expit(logits)) * (truth.weights > 0))[:, informers]
    surprises = _regress(unexpected, _KNOWN_VARIANCE * others_only, logits, truth)[0]
    cuts, intercept = thresholds(expit(logits), truth, rates, macro_weight), intercept + constants - mean @ pairs
    return Informing(
        float(slope), intercept, float(by_length), float(length), rivalry, informers, pairs, surprises, cuts
    )


def _regress(values: Floats, variances: Floats, start: Floats, truth: Truth) -> tuple[Floats, Floats]:
    """Each tag's weights on these values, which have these prior variances, and its intercept."""
    narrow, spread = values.astype(np.float32), variances.astype(np.float32)

    def gram(dual: Scores) -> Scores:
        return narrow @ (spread * (narrow.T @ dual)) + _OWN_VARIANCE * dual.sum(axis=0)

    dual = fit_each(gram, truth.values, truth.weights, start).astype(float)
    return variances * (values.T @ dual), _OWN_VARIANCE * dual.sum(axis=0)


def thresholds(proba: Floats, truth: Truth, rates: Floats, macro_weight: float) -> Floats:
    """For calibrated probabilities, F1 is best when they are cut at half of that best F1.

    So each tag's threshold is half of a mean of two: the best micro-F1 of the held-out rows, and the best F1 that the
    tag's own probabilities promise. Each counts by how much one more row of the tag would move it, so a rare tag goes
    by its own. A rare tag's few labels are too noisy to set that figure themselves.
    """
    if not (truth.values * truth.weights).any():
        return np.full(len(rates), 0.5)
    micro = _best_f1(*(each.reshape(-1, 1) for each in (proba, truth.values, truth.weights)))
    odds = macro_weight * rates.mean() / rates
    own = _best_f1(proba, proba, np.ones_like(proba))
    return np.clip((micro + odds * own) / (1 + odds) / 2, _LEAST_THRESHOLD, 0.5)


def _best_f1(proba: Floats, truth: Floats, weights: Floats) -> Floats:
    order = np.argsort(-proba, axis=0)
    hits, given = (np.take_along_axis(each, order, axis=0).cumsum(axis=0) for each in (truth * weights, weights))
    return (2 * hits / np.maximum(given + hits[-1], 1e-12)).max(axis=0)


def rivals(proba: Floats, spare: float) -> Floats:
    """(n, T, 2): the log of the number of other tags that a row is expected to have, and its chance of having none."""
    lacks = np.log1p(-np.minimum(proba, 0.999))
    count, none = (each.sum(axis=1, keepdims=True) - each for each in (proba, lacks))
    return np.stack([np.log(np.maximum(count, 0) + spare), np.exp(none)], axis=-1)
