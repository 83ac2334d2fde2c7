"""Each tag's own logit: the views of the flat model with a column for each tag, blended alike for all of them.

A rare tag could not calibrate itself. So the blend is one for all tags, as a function of how common each is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from pp_scope.features.blocks import BAGS, FeatureRows, presence
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.flat.folds import Unit, folds_of
from pp_scope.learning.flat.views import EMBEDDINGS, FEATURES, SPELLING, View, views_of
from pp_scope.learning.linear import Linear
from pp_scope.learning.recipe import Training
from pp_scope.learning.tags.logistic import Scores, fit_each, fit_shared
from pp_scope.network import Floats

#: The prior variance of the weights, with a tag's rows and the others weighted alike. Only text needs no choice.
_WORDS_C, _SPELLING_C, _TABLE_C, _EMBEDDING_C = (1.0,), (4.0,), (0.02, 0.2, 2.0), (0.5, 4.0)
_INTERCEPT_SHARE = 0.1
#: A feature's share of a tag is shrunk toward that of all features by this many rows.
_RELEVANCE_ROWS = 4.0
#: What the views' shares sum to, and what the log-odds of a tag's rate counts for, until held-out rows say more.
_USUAL_SHARES, _USUAL_RATE, _PRECISION = 2.0, 0.4, 1.0
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Truth:
    """The tags of some rows, (n, T). A cell about which nothing was said has no weight."""

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, matrix: Floats, row_weights: Floats | None = None) -> Truth:
        """From a matrix with NaN in such cells."""
        said = ~np.isnan(matrix)
        own = 1.0 if row_weights is None else row_weights[:, None] / row_weights.mean()
        return cls(np.where(said, matrix, 0.0), said * own)

    def take(self, rows: Integers | slice) -> Truth:
        """These rows."""
        return Truth(self.values[rows], self.weights[rows])

    @property
    def rates(self) -> Floats:
        """The share of the rows that have each tag. It is never 0 or 1."""
        return ((self.values * self.weights).sum(axis=0) + 0.5) / (self.weights.sum(axis=0) + 1)

    @property
    def varies(self) -> Floats:
        """One for each tag that some rows have and some lack."""
        return np.multiply(
            (self.values * self.weights).any(axis=0), ((1 - self.values) * self.weights).any(axis=0), dtype=float
        )


class HeldOut(NamedTuple):
    """The rows of each held-out scope; and, stacked, their logits, `lengths_of` and tags.

    A tag that a fold lacked has no weight."""

    unit: Unit
    scopes: list[Integers]
    logits: Floats
    lengths: Floats
    truth: Truth

    def parts(self) -> list[slice]:
        """Each scope's place in the stack."""
        ends = np.cumsum([len(rows) for rows in self.scopes]).tolist()
        return list(map(slice, [0, *ends], ends))


def lengths_of(rows: FeatureRows) -> Floats:
    """The log of the number of each row's words, (n, 1). The views hide it, and a longer text has more tags."""
    counts = [np.diff(block.values.indptr) for block in rows.blocks.values() if block.kind in BAGS]
    return np.log1p(sum(counts, np.zeros(rows.n_rows)))[:, None]


def fit_flat(training: Training, truth: Truth) -> tuple[Linear, HeldOut]:
    """γ, whose logits are each tag's log-odds, and what models without them said of the held-out rows."""
    (unit, folds), given = folds_of(training), training.settings.C
    with training.progress("Fitting", len(folds) + 1) as advance:
        tried, usable = [], []
        for kept, held in folds:
            rows, own = training.rows.take(np.concatenate(held)), truth.take(kept)
            tried.append([_logits(each, rows) for each in _fit_views(training.rows.take(kept), own, given)])
            usable.append(np.tile(own.varies, (rows.n_rows, 1)))
            advance(1)
        fitted = _fit_views(training.rows, truth, given)
        advance(1)
    scopes, none = [rows for fold in folds for rows in fold.held], np.zeros((0, truth.values.shape[1]))
    judged = truth.take(places := np.concatenate([np.zeros(0, int), *scopes]))
    judged = replace(judged, weights=judged.weights * np.vstack([none, *usable]))
    logits = [
        [np.vstack([none, *(fold[view][place] for fold in tried)]) for place in range(len(models))]
        for view, models in enumerate(fitted)
    ]
    rates = logit(truth.rates)
    picks = [len(each) // 2 if len(each) == 1 or not folds else _best(each, rates, judged) for each in logits]
    chosen = [each[pick] for each, pick in zip(logits, picks, strict=True)]
    shares, intercept, _ = _blend(chosen, rates, judged)
    # A tag that all rows have, or none, leaves nothing to learn but its rate.
    shares, intercept = np.outer(shares, truth.varies), np.where(truth.varies, intercept, rates)
    model = _summed([each[pick] for each, pick in zip(fitted, picks, strict=True)], shares, intercept)
    blended = sum(share * each for share, each in zip(shares, chosen, strict=True)) + intercept
    return replace(model, prior=rates), HeldOut(unit, scopes, blended, lengths_of(training.rows)[places], judged)


def _best(logits: list[Floats], rates: Floats, truth: Truth) -> int:
    return int(np.argmin([_blend([each], rates, truth)[2] for each in logits]))


def _blend(logits: list[Floats], rates: Floats, truth: Truth) -> tuple[Floats, Floats, float]:
    """Each view's share, each tag's intercept, and the loss."""
    count = len(logits)
    usual = np.array([*[_USUAL_SHARES / count] * count, _USUAL_RATE, 0.0])
    found, loss = fit_shared([*logits, rates, np.ones(1)], truth.values, truth.weights, usual, _PRECISION)
    # Held-out rows may say that the features are of no use, but not that they mean the opposite.
    shares = found[:count] if found[:count].sum() > 0 else np.full(count, _LEAST_SHARE)
    return shares, found[-2] * rates + found[-1], loss


def _fit_views(rows: FeatureRows, truth: Truth, given: float | None) -> list[list[Linear]]:
    """Each view's regression at each of its values of C. Words are seen twice: as all tags weigh them, and as each."""
    rates = truth.rates
    weights = truth.weights / np.where(truth.values > 0, 2 * rates, 2 - 2 * rates)
    kinds, fitted = {block.kind for block in rows.blocks.values()}, []
    for view in views_of(rows, np.ones((rows.n_rows, 1))):
        by_features = _TABLE_C if kinds & {"numbers", "categories"} else _WORDS_C
        penalties = {FEATURES: by_features, SPELLING: _SPELLING_C, EMBEDDINGS: _EMBEDDING_C}[view.name]
        variances: list[Scores | None] = [None]
        if view.name == FEATURES and kinds & set(BAGS):
            view, own = _by_relevance(view, rows, truth.values * truth.weights)
            variances += [own] * (len(rates) > 1)
        for variance in variances:
            fitted.append(
                [_fit_view(view, truth.values, weights, C, variance) for C in ([given] if given else penalties)]
            )
    return fitted


def _by_relevance(view: View, rows: FeatureRows, tags: Floats) -> tuple[View, Scores]:
    """The view with its words scaled by their relevance to all tags; and each tag's own variances, relative to that.

    Rare tags so learn from common ones which words matter. Relevance is as in `relevance`, of a tag against the rest.
    """
    parts, values = view.features.parts, sparse.csr_array(view.values)
    sizes = [len(part.names) for part in parts]
    in_bag = np.repeat([part.frequency == "log" for part in parts], sizes)
    held = presence(values)
    counts = held.T @ tags.astype(np.float32)
    totals = np.bincount(values.indices, minlength=len(in_bag)).astype(np.float32)[:, None]
    usual = np.clip(counts.sum(axis=0) / max(totals.sum(), 1), 1e-6, 1 - 1e-6)
    own = np.minimum((counts + _RELEVANCE_ROWS * usual) / (totals + _RELEVANCE_ROWS), 1)
    squared = (np.sqrt(own) - np.sqrt(usual)) ** 2 + (np.sqrt(1 - own) - np.sqrt(1 - usual)) ** 2 + 1e-6
    squared /= _energy(values, in_bag) @ squared
    shared = np.where(in_bag, squared.mean(axis=1), 1)
    scales = np.split(np.sqrt(shared), np.cumsum(sizes)[:-1])
    features = FeatureMap(tuple(replace(part, scale=part.scale * by) for part, by in zip(parts, scales, strict=True)))
    values = features.transform(rows).astype(np.float32)
    squared /= shared[:, None]
    squared /= _energy(values, in_bag) @ squared
    squared[~in_bag] = 1
    return replace(view, values=values, features=features), squared


def _energy(values: sparse.csr_array, chosen: np.ndarray) -> Scores:
    """Each chosen feature's share of the sum of their squares."""
    squares = np.bincount(values.indices, values.data**2, values.shape[1]) * chosen + 1e-12
    return (squares / squares.sum()).astype(np.float32)


def _fit_view(view: View, truth: Floats, weights: Floats, C: float, variance: Scores | None) -> Linear:
    values, subwords = view.values, view.subwords
    entries = values.ravel() if isinstance(values, np.ndarray) else values.data
    constant = np.float32(_INTERCEPT_SHARE * max(1.0, float(entries @ entries) / len(truth)))

    def to_weights(dual: Scores) -> Scores:
        found = values.T @ (np.float32(C) * dual)
        return subwords.T @ found if subwords is not None else found if variance is None else variance * found

    def gram(dual: Scores) -> Scores:
        found = to_weights(dual)
        return values @ (found if subwords is None else subwords @ found) + C * constant * dual.sum(axis=0)

    dual = fit_each(gram, truth, weights)
    return view.linear(to_weights(dual), C * constant * dual.sum(axis=0, dtype=float))


def _logits(models: list[Linear], rows: FeatureRows) -> list[Floats]:
    return [model.logits(rows) for model in models]


def _summed(models: list[Linear], shares: Floats, intercept: Floats) -> Linear:
    """Models of the same features add their weights."""
    groups: dict[int, tuple[FeatureMap, Floats]] = {}
    for model, share in zip(models, shares, strict=True):
        _, others = groups.get(id(model.features), (None, 0.0))
        groups[id(model.features)] = model.features, others + share * model.weights
    scaled = list(zip(models, shares, strict=True))
    return Linear(
        FeatureMap(tuple(part for features, _ in groups.values() for part in features.parts)),
        np.vstack([weights for _, weights in groups.values()]),
        intercept + sum(share * model.intercept for model, share in scaled),
        tuple(replace(each, weights=share * each.weights) for model, share in scaled for each in model.spellings),
    )
