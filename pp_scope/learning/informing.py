"""What a row's other tags say about each of its tags, and the probability from which a tag is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pp_scope.features.kinds import Integers
from pp_scope.learning.gauge import column_means
from pp_scope.learning.regression import Scores, blend_cells, fit_logistic
from pp_scope.network import Floats

#: The commonest tags inform the others one by one. Their number is bounded, so that the cost is linear in the tags.
_INFORMERS = 48
#: The prior variance of what one tag says of another, and of a tag's own intercept.
_PAIR_VARIANCE, _OWN_VARIANCE = 0.2, 0.05
#: The thresholds seek the best micro-F1 plus this much of macro-F1.
_MACRO_WEIGHT = 0.3
#: A wild measurement gives log-odds of thousands, which would outweigh all other rows in any mean or spread.
_CERTAIN = 30.0
#: The least slope and the least threshold. F1 would have a tag that cannot be told given to many rows, mostly wrongly.
_LEAST = 0.1
#: Keeps the log of a row's number of other tags finite.
_SPARE_TAGS = 0.05


@dataclass(frozen=True)
class Informing:
    """From each tag's own logit x, with p = sigmoid(x), to its log-odds in the light of the others:

        slope · x + intercept + by_length · (the row's length − length) + rivals(p) @ rivalry + √p[informers] @ pairs

    ``rivalry`` learns whether tags exclude each other, and whether every row has one.
    """

    slope: float
    intercept: Floats  # (T,)
    by_length: float
    length: float
    rivalry: Floats  # (2,)
    informers: Integers
    pairs: Floats  # (informers, T)
    surprises: Floats  # (informers, T)

    def logits(self, own: Floats, lengths: Floats) -> Floats:
        """(n, T)."""
        others = rivals(proba := expit(own)) @ self.rivalry + np.sqrt(proba[:, self.informers]) @ self.pairs
        logits = self.slope * own + self.intercept + self.by_length * (lengths - self.length) + others
        return np.clip(logits, -_CERTAIN, _CERTAIN)

    def told(self, logits: Floats, known: Floats) -> Floats:
        """What a row's ``known`` tags add to its others, by how unexpected they were. Other cells are NaN."""
        return np.nan_to_num(known - expit(logits))[:, self.informers] @ self.surprises


def learn_informing(own: Floats, lengths: Floats, truth: Floats, weights: Floats, rates: Floats) -> Informing:
    """From held-out rows' own logits. First comes what holds for all tags alike, and then each tag's departure."""
    proba, informers = expit(own), np.sort(np.argsort(-rates, kind="stable")[:_INFORMERS])
    others, roots = rivals(proba), np.sqrt(proba[:, informers])
    length, mean = float(column_means(lengths)[0]), column_means(roots)
    terms = [own, logit(rates), np.ones(1), lengths - length, *np.moveaxis(others, -1, 0)]
    shares = blend_cells(terms, truth, weights, np.eye(len(terms))[0], 1.0)[0]
    shares[0] = max(shares[0], _LEAST)

    def regress(values: Floats, variance: float, start: Floats) -> tuple[Floats, Floats]:
        """Each tag's weights on these values of the other tags, and its intercept."""
        spread = variance * (np.arange(len(rates))[:, None] != informers)

        def gram(dual: Scores) -> Scores:
            product = spread * (dual @ values) @ values.T + _OWN_VARIANCE * dual.sum(axis=1, keepdims=True)
            return product.astype(np.float32)

        dual = fit_logistic(gram, truth.T > 0, weights.T, exclusive=False, offset=start.T).astype(float)
        return (spread * (dual @ values)).T, _OWN_VARIANCE * dual.sum(axis=1)

    start: Any = sum(map(np.multiply, shares, terms))
    pairs, constants = regress(roots - mean, _PAIR_VARIANCE, start)
    logits = start + (roots - mean) @ pairs + constants
    surprises = regress(((truth - expit(logits)) * (weights > 0))[:, informers], 1.0, logits)[0]
    slope, by_rate, constant, by_length, *rivalry = shares
    intercept = by_rate * logit(rates) + constant + constants - mean @ pairs
    return Informing(slope, intercept, by_length, length, np.array(rivalry), informers, pairs, surprises)


def thresholds(proba: Floats, truth: Floats, weights: Floats, rates: Floats, each_alike: bool) -> Floats:
    """For calibrated probabilities, F1 is best when they are cut at half of that best F1.

    So each tag's threshold is half of a mean of two: the best micro-F1 of the held-out rows, and the best F1 that the
    tag's own probabilities promise. Each counts by how much one more row of the tag would move it, so a rare tag goes
    by its own. A rare tag's few labels are too noisy to set that figure themselves. With ``each_alike``,
    every tag goes by its own, which is best for macro-F1.
    """
    if not (truth * weights).any():
        return np.ones_like(rates) / 2
    micro = _best_f1(*(each.reshape(-1, 1) for each in (proba, truth, weights)))
    own = _best_f1(proba, proba, np.ones_like(proba))
    odds = _MACRO_WEIGHT * rates.mean() / rates
    return np.clip(own if each_alike else (micro + odds * own) / (1 + odds), 2 * _LEAST, 1) / 2


def _best_f1(proba: Floats, truth: Floats, weights: Floats) -> Floats:
    order = np.argsort(-proba, axis=0)
    hits, given = (np.take_along_axis(each, order, axis=0).cumsum(axis=0) for each in (truth * weights, weights))
    return (2 * hits / np.maximum(given + hits[-1], 1e-12)).max(axis=0)


def rivals(proba: Floats) -> Floats:
    """(n, T, 2): the log of the number of other tags that a row is expected to have, and its chance of having none."""
    lacks = np.log1p(-np.minimum(proba, 0.999))
    count, none = (each.sum(axis=1, keepdims=True) - each for each in (proba, lacks))
    return np.stack([np.log(np.maximum(count, 0) + _SPARE_TAGS), np.exp(none)], axis=-1)
