"""Known labels update the flat logits, by a regression on the scope's own features that starts from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, tf_idf
from pp_scope.features.kinds import Integers, Mask
from pp_scope.learning.flat import Linear, Spelling
from pp_scope.learning.gauge import SAMPLE_ROWS
from pp_scope.learning.plan import SETTLED, Evidence
from pp_scope.learning.regression import Scores, fit_logistic
from pp_scope.learning.survey import Survey
from pp_scope.learning.views import summed
from pp_scope.network import Floats
from pp_scope.target import indicator

#: The prior variance of the change in a feature's weight, and the training rows that halve it.
_VARIANCE, HALVING_ROWS = 10.0, 40.0
#: Every row of a table holds every column, so a few labels would move them all. They get only this share of that
#: variance, unless the flat model is wrong on the known rows more often than it expects to be.
_STEADY = 0.03
#: The prior variance of a row's logit through its spelling, embedding or topics, and that of a new class's intercept.
_WIDE_VARIANCE = 20.0
#: That of the factor on the flat logits, the least such factor, and the least variance of an intercept.
_NARROW = 0.1
#: A tag's weights and intercept have this share of the variance of a class's.
_TAG_SHARE = 0.3
#: Beside a new class, the flat model's surest rows stand in for the other classes until this many are known.
_STAND_INS = 10.0
#: This share of a new class's known rows may be surer than a row that stands in for training.
_BY_CHANCE = 0.2


class Update(NamedTuple):
    """The logits become trust · (flat + change)."""

    change: Linear
    trust: float

    def applied(self, logits: Floats, rows: FeatureRows) -> Floats:
        """What becomes of these rows' logits."""
        return self.trust * (logits + self.change.logits(rows))

    def then(self, other: Update) -> Update:
        """This update and then the other, as one."""
        return Update(summed([self.change, other.change], [1, 1 / self.trust]), self.trust * other.trust)


def fit_update(evidence: Evidence, seen: Survey, logits: Floats, scale: float) -> Update:
    """The most probable update, under a Gaussian prior around no change.

    The training rows enter only through ``logits`` and their counts: a weight that many rows settled moves less.
    That does not hold for a class that had no training rows.
    ``scale`` brings ``logits`` to the spread that the priors assume, however confident their source.
    """
    n_classes = logits.shape[1]
    untrained = n_classes if evidence.flat.names and not evidence.from_base else evidence.added
    kept = n_classes - untrained
    stand_ins, share = _stand_ins(logits, evidence.known, kept)
    positions, labels = np.transpose(sorted({**stand_ins, **evidence.known}.items()))
    is_new = np.arange(n_classes) >= kept
    stands_in = np.isin(positions, list(stand_ins))
    terms = _Terms(evidence, seen, positions, is_new)
    start = scale * logits[positions]
    if evidence.flat.ranges and not (evidence.rows.texts or untrained):
        excess = np.mean(start.argmax(axis=1) != labels) - np.mean(1 - softmax(start, axis=1).max(axis=1))
        terms.variances *= _STEADY + (2 * max(excess, 0.0)) ** 2
    swing = start - scale * logits.mean(axis=0)
    swing = (swing - swing.mean(axis=1, keepdims=True)).T
    old = ~is_new[labels] & ~stands_in
    drift = intercept_variance(softmax(start[old, :kept], axis=1), labels[old]) if old.any() else _NARROW
    intercepts = np.where(is_new, _WIDE_VARIANCE, drift)

    def gram(dual: Scores) -> Scores:
        shared = intercepts[:, None] * dual.sum(axis=1, keepdims=True)
        scaling = _NARROW * np.vdot(swing, dual) * swing
        return (terms.scores(dual.T.astype(float)).T + shared + scaling).astype(np.float32)

    weights = np.where(is_new[labels] & (kept > 0), 2.0, 1.0)  # It stands for all that training lacked.
    weights[stands_in] = share
    dual = fit_logistic(gram, indicator(labels, n_classes).T, weights, exclusive=True, offset=start.T, tolerance=5e-4)
    trust = max(1 + _NARROW * float(np.vdot(swing, dual)), _NARROW)
    # The trust scales the trained classes' logits about their means, and so leaves the class mix to the intercepts.
    intercept = intercepts * dual.sum(axis=1) + (1 - trust) * scale * logits.mean(axis=0)
    return Update(terms.linear(dual.T.astype(float) / (scale * trust), intercept / (scale * trust)), trust)


def fit_tag_update(evidence: Evidence, seen: Survey, known: Floats) -> Linear:
    """The same for tags, each by itself. ``known`` has NaN where nothing is said."""
    rows = np.flatnonzero(~np.isnan(known).all(axis=1))
    terms = _Terms(evidence, seen, rows, np.zeros(known.shape[1], bool))
    known = known[rows].T

    def gram(dual: Scores) -> Scores:
        return (terms.scores(dual.T).T + dual.sum(axis=1, keepdims=True)).astype(np.float32)

    start = evidence.logits[rows].T
    dual = fit_logistic(
        gram, known == 1, ~np.isnan(known), exclusive=False, C=_TAG_SHARE, offset=start, tolerance=SETTLED
    )
    return terms.linear(dual.T.astype(float), dual.sum(axis=1, dtype=float))


def _stand_ins(logits: Floats, known: Mapping[int, int], kept: int) -> tuple[dict[int, int], float]:
    """Rows of which the flat model is sure, with its labels, and the weight of each.

    A person who has found a new class may label only that. These then show what is not of it, as training rows would.
    They are surer than most of its known rows. Where no more rows are than by chance, the whole scope may be new.
    """
    new = [row for row, label in known.items() if label >= kept]
    lacking = 1 - (len(known) - len(new)) / _STAND_INS
    if not (new and kept) or lacking <= 0:
        return {}, 0.0
    sureness = softmax(logits[:, :kept], axis=1).max(axis=1)
    free = np.setdiff1d(np.arange(len(logits)), list(known))
    surer = free[sureness[free] > max(np.median(sureness), np.quantile(sureness[new], 1 - _BY_CHANCE))]
    excess = len(surer) / max(len(free), 1) / _BY_CHANCE - 1 - 1 / np.sqrt(len(new))
    apart = min(max(excess, 0.0) + (_STAND_INS / 2 / len(new)) ** 2, 1.0)
    total = lacking * apart * np.clip(len(new), _STAND_INS, 2 * _STAND_INS)
    chosen = surer[:: 1 + len(surer) // int(_STAND_INS**2)]
    return {row: int(logits[row, :kept].argmax()) for row in chosen}, min(total / max(len(chosen), 1), 1.0)


class _Terms:
    """The known rows' features and spellings, with their prior variances for each class.

    The features are the flat model's, if it is ours, and the scope's own. Dense ones lose the scope's ``mean``.
    A class that had no training rows also goes by a row's ``topics``: its centred likeness to a sample of the scope.
    """

    def __init__(self, evidence: Evidence, survey: Survey, known: Integers, is_new: Mask) -> None:
        rows, flat, own = evidence.rows, evidence.flat, not evidence.from_base
        groups = [(flat.linear.features, flat.row_counts.astype(float))] if flat.linear and flat.rows and own else []
        kinds, trained = (*BAGS, "embedding", "numbers") + ("categories",) * (not groups), len(groups)
        for key, block in rows.blocks.items():
            if block.kind in kinds:
                chosen = (block.row_counts >= 2) & ~survey.left_out[key]
                counts = own * survey.in_training.get(key, np.zeros(len(chosen)))[chosen]
                groups.append((FeatureMap((tf_idf(key, block, chosen),)), counts))
        rows = rows.with_gaps(flat.wild(rows))
        sample = rows.take(np.arange(0, rows.n_rows, 1 + rows.n_rows // SAMPLE_ROWS))
        rows = rows.take(known)
        means, variances = [np.zeros(0)], [np.zeros((0, len(is_new)))]
        likened = [sparse.csr_array((sample.n_rows, 0))]
        for place, (features, counts) in enumerate(groups):
            matrix = features.transform(sample)
            held = [rows.blocks[part.block].kind for part in features.parts]
            dense = np.repeat(np.isin(held, ("embedding", "numbers")), [len(part.names) for part in features.parts])
            means.append(mean := matrix.mean(axis=0) * dense)
            # A table's rows are longer than a text's, and some models keep all their vectors close together.
            variance, least = (_WIDE_VARIANCE, 1e-6) if held == ["embedding"] else (_VARIANCE, 1.0)
            length = max(matrix.data @ matrix.data / sample.n_rows - mean @ mean, least)
            variances.append(variance / length / (1 + np.outer(counts, ~is_new) / HALVING_ROWS))
            likened.append(matrix * ((place >= trained) / length))
        self.features = FeatureMap(tuple(part for features, _ in groups for part in features.parts))
        values, mean = self.features.transform(rows), np.concatenate(means)
        self.sample = sparse.hstack(likened, format="csr")[: sample.n_rows if is_new.any() else 1]
        self.centre = self.features.transform(sample).mean(axis=0) if is_new.any() else mean
        topics = (values @ self.sample.T).toarray() - self.sample @ self.centre
        self.topics = topics - topics.mean(axis=1, keepdims=True)
        self.by_topic = is_new * _WIDE_VARIANCE / max((self.topics**2).sum(axis=1).mean(), 1e-9)
        self.used = used = np.union1d(values.indices, np.flatnonzero(mean))
        self.values, self.mean, self.variances = values[:, used], mean[used], np.vstack(variances)[used]
        spellings = (Spelling.unfitted(key, evidence.rows.blocks[key]) for key in rows.tokens)
        self.spelled = [(each, *each.factors(rows.blocks[each.block])) for each in spellings]

    def scores(self, dual: Floats | Scores) -> Floats:
        """The prior covariance of the known rows' logits, times ``dual``. Both are (known rows, K)."""
        weights, by_subword, by_row = self._weights(dual)
        spelled = (words @ (subwords @ own) for (_, words, subwords), own in zip(self.spelled, by_subword, strict=True))
        return sum(spelled, self.values @ weights - self.mean @ weights + self.topics @ by_row)

    def linear(self, dual: Floats, intercept: Floats) -> Linear:
        """What gives any row the `scores` that the known rows get."""
        weights = np.zeros((len(self.features), len(intercept)))
        weights[self.used], by_subword, by_row = self._weights(dual)
        spellings = tuple(replace(each, weights=own) for (each, *_), own in zip(self.spelled, by_subword, strict=True))
        topical = self.sample.T @ by_row
        intercept = intercept - self.mean @ weights[self.used] - self.centre @ topical
        return Linear(self.features, weights + topical, intercept, spellings)

    def _weights(self, dual: Floats | Scores) -> tuple[Floats, list[Floats], Floats]:
        weights = self.variances * (self.values.T @ dual - np.outer(self.mean, dual.sum(axis=0)))
        by_subword = [_WIDE_VARIANCE * (subwords.T @ (words.T @ dual)) for _, words, subwords in self.spelled]
        return weights, by_subword, self.by_topic * (self.topics.T @ dual)


def intercept_variance(proba: Floats, labels: Integers) -> float:
    """Wider where the known labels' class counts are further from the predicted ones than chance explains.

    Their difference has the covariance H + τ²H², where H is that of the counts, and τ² follows by its moments.
    """
    expected = proba.sum(axis=0)
    surplus = np.bincount(labels, minlength=len(expected)) - expected
    chance = np.diag(expected) - proba.T @ proba
    variance = (surplus @ surplus - np.trace(chance)) / max((chance**2).sum(), 1e-12)
    return float(np.clip(variance, _NARROW, _VARIANCE))
