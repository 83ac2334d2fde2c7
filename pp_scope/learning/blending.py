"""Fit the flat model: several members, each at the share that gives held-out rows the least log loss.

The shares also calibrate it. Tags have one share for all, since a rare tag could not calibrate itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from itertools import islice
from os import cpu_count
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from pp_scope.features.blocks import BAGS, FeatureMap, FeatureRows, places_in
from pp_scope.features.kinds import Integers
from pp_scope.features.numeric import TABLE_COLUMNS
from pp_scope.learning.bends import Bends, Forest, Kernel
from pp_scope.learning.flat import Linear
from pp_scope.learning.folds import Fold
from pp_scope.learning.gauge import SAMPLE_ROWS, measured_blocks, thinned
from pp_scope.learning.mixture import MOST_CLASSES
from pp_scope.learning.plan import FEW_ROWS
from pp_scope.learning.regression import blend, blend_cells
from pp_scope.learning.training import Training
from pp_scope.learning.views import by_relevance, summed, views_of
from pp_scope.network import Floats

#: The precision with which members are expected to count alike, and their shares to sum to one, in held-out rows.
_ALIKE, _CALIBRATED = 40.0, 0.5
#: A member that held-out rows speak against still breaks ties. The bends must lower the log loss by as much to stay.
_LEAST_SHARE = 0.01
#: For tags: what the log-odds of a tag's rate counts for, until held-out rows say more.
_USUAL_RATE = 0.4
#: A fold's forest has this many trees, and learns from this many cells or `SAMPLE_ROWS`. The final one has the factor
#: more of both.
_TREES, _CELLS, _FINAL = 36, 2**17, 3


class Members(NamedTuple):
    """Each view's regression at each of its values of C, and the bends."""

    linear: list[list[Linear]]
    bends: Bends | None

    def logits(self, rows: FeatureRows) -> list[Floats]:
        """For each member, (its values of C, n, K)."""
        found = [np.stack([model.logits(rows) for model in models]) for models in self.linear]
        if self.bends:
            values = self.bends.values(self.linear[0][0].features.transform(rows))
            found += [replace(self.bends, members=(member,)).logits(values)[None] for member in self.bends.members]
        return found


class Blend(NamedTuple):
    """The position of each member's C, and its share. A tag also gets ``by_rate`` @ (the log-odds of its rate, 1)."""

    picks: list[int]
    shares: Floats
    by_rate: Floats

    def parts(self, logits: Sequence[Floats]) -> Floats:
        """What each member adds, from `Members.logits`."""
        return np.stack(
            [share * each[pick] for share, each, pick in zip(self.shares, logits, self.picks, strict=False)]
        )

    def intercept(self, training: Training, rows: Integers | slice = slice(None)) -> Any:
        """What is added to the members that were fitted on these rows."""
        return 0.0 if training.exclusive else self.by_rate[0] * logit(training.rates(rows)) + self.by_rate[1]

    def of(self, members: Members, training: Training, rows: Integers | slice) -> tuple[Linear, Bends | None]:
        """The members that were fitted on these rows, as one model."""
        models = [each[: pick + 1][-1] for each, pick in zip(members.linear, self.picks, strict=False)]
        varies, intercept = True, self.intercept(training, rows)
        if not training.exclusive:  # A tag that all rows have, or none, leaves nothing to learn but its rate.
            intercept = np.where(varies := training.varies(rows), intercept, logit(training.rates(rows)))
        linear = summed(models, np.multiply.outer(self.shares, varies), intercept)
        bends = members.bends if len(bent := self.shares[len(models) :]) else None
        return linear, bends and bends.at(bent)


class Fitted(NamedTuple):
    """The final model; and for each fold, its logits for `Fold.rows` and, if there are measurements, its own model."""

    model: tuple[Linear, Bends | None]
    logits: list[Floats]
    folds: list[tuple[Linear, Bends | None] | None]
    embedding_share: float
    total: float  # of the members' shares


def fit_flat(training: Training, folds: list[Fold]) -> Fitted:
    """With no folds, the linear members count alike, at their second C if they have one, and nothing bends."""
    every = np.arange(len(training.truth))
    is_embedded = any(block.kind == "embedding" for block in training.rows.blocks.values())

    def tried(fold: Fold) -> tuple[list[Floats], Members | None]:
        linear = list(map(list, _regressions(training, fold.kept)))
        members = Members(linear, _bends(linear[0][0].features, training, fold.kept, 1))
        return members.logits(training.rows.take(fold.rows)), members if measured_blocks(training.rows) else None

    def begun() -> list[tuple[Linear, Iterator[Linear]]]:
        """Each final regression at its first C. The others wait until the folds have asked for them."""
        return [(next(each), each) for each in _regressions(training, every)]

    with training.progress("Fitting", len(folds) + 1) as advance, ThreadPoolExecutor(cpu_count()) as pool:
        final = pool.submit(begun)  # Products release the GIL.
        trials = [pool.submit(tried, fold) for fold in folds]
        for _ in as_completed([*trials, final]):  # type: ignore[arg-type]
            advance(1)
    logits, count = [trial.result()[0] for trial in trials], len(final.result())
    chosen = Blend([1] * count, np.full(count, (2 - training.exclusive) / count), np.array([_USUAL_RATE, 0]))
    spreads = chosen.shares
    if folds:
        chosen = _choose(training, folds, logits, count, is_embedded)
        parts = np.hstack([chosen.parts(each) for each in logits])
        spreads = (parts - parts.mean(axis=1, keepdims=True)).std(axis=(1, 2))
    linear = [[first, *islice(later, pick)] for (first, later), pick in zip(final.result(), chosen.picks, strict=False)]
    bends = _bends(linear[0][0].features, training, every, _FINAL) if len(chosen.shares) > count else None
    return Fitted(
        chosen.of(Members(linear, bends), training, slice(None)),
        [chosen.parts(each).sum(axis=0) + chosen.intercept(training) for each in logits],
        [
            (own := trial.result()[1]) and chosen.of(own, training, fold.kept)
            for trial, fold in zip(trials, folds, strict=True)
        ],
        float(is_embedded * spreads[count - 1] / max(spreads.sum(), 1e-12)),
        float(chosen.shares.sum()),
    )


def _regressions(training: Training, kept: Integers) -> list[Iterator[Linear]]:
    """For each view, those at its values of C. Any view of embeddings is the last."""
    values = training.truth[kept]
    weights = training.fitting_weights(kept)
    rows = training.rows if len(kept) == training.rows.n_rows else training.rows.take(kept)
    if training.exclusive:
        own = values * training.weights[kept, None]
        views = views_of(rows, own * values.sum(axis=0) / np.maximum(own.sum(axis=0), 1e-300))
    else:
        plain = views_of(rows, np.ones((len(kept), 1)))
        views = [each for view in plain for each in by_relevance(view, rows, values * training.cells[kept])]
    return [view.fit(values.T, weights, training.exclusive, training.settings.C) for view in views]


def _bends(features: FeatureMap, training: Training, kept: Integers, factor: int) -> Bends | None:
    """They read the numbers, and the commonest flags and categories. Text and sparse counts have none."""
    measured = measured_blocks(training.rows)
    blocks = [(training.rows.blocks[part.block], part) for part in features.parts]
    is_read = training.follows_mix or any(block.kind in ("numbers", "categories") for block, _ in blocks)
    is_in_range = training.n_classes <= MOST_CLASSES and len(training.truth) >= FEW_ROWS
    if not (is_read and is_in_range) or training.settings.estimator:
        return None
    counts = []
    for block, part in blocks:
        held = block.row_counts[places_in(block.names, part.names)] * (block.kind in (*BAGS[1:], "categories"))
        counts.append(np.full(len(held), np.inf) if part.block in measured else held)
    order = np.argsort(-(held := np.concatenate(counts)), kind="stable")[: TABLE_COLUMNS + np.isinf(held).sum()]
    bends = Bends(np.sort(order[: max(np.count_nonzero(held), 1)]))
    rows = thinned(kept, factor * max(SAMPLE_ROWS, _CELLS // len(bends.columns)))
    weights = training.fitting_weights(rows) if training.exclusive else training.weights[rows]
    data = bends.values(features.transform(training.rows.take(rows))), training.truth[rows] * 1.0, weights
    return replace(bends, members=(Forest.fit(*data, factor * _TREES, training.exclusive), Kernel.fit(*data)))


def _choose(training: Training, folds: list[Fold], by_fold: list[list[Floats]], count: int, is_embedded: bool) -> Blend:
    """On the held-out scopes, as far as their folds had seen the class or the tag. ``count`` members are linear."""
    sizes = [sum(map(len, fold.held)) for fold in folds]
    rows = np.concatenate([each for fold in folds for each in fold.held])
    seen = np.repeat([training.varies(fold.kept) for fold in folds], sizes, axis=0)
    logits = [
        np.concatenate([each[:, :size] for each, size in zip(own, sizes, strict=True)], axis=1)
        for own in zip(*by_fold, strict=True)
    ]
    values = training.truth[rows]
    learnable = (seen & values).any(axis=1)

    def judged(terms: list[Floats]) -> tuple[Floats, float]:
        """Held-out rows may say that a member is of no use, but not that it means the opposite."""
        usual = np.ones(len(terms)) / len(terms)
        least = [_LEAST_SHARE] * len(terms)
        if not training.exclusive:
            terms, usual = [*terms, logit(training.rates()), np.ones(1)], np.append(2 * usual, [_USUAL_RATE, 0])
            return blend_cells(terms, values * 1.0, training.cells[rows] * seen, usual, 1.0, least)
        # As in Platt scaling, the targets are smoothed by one row, so that separable data does not ask for certainty.
        targets = (values[learnable] * (n := learnable.sum()) + 1 / training.n_classes) / (n + 1)
        tied = (np.arange(len(terms)) != count - 1) | (not is_embedded)  # An embedding may be of no use at all.
        precision = _ALIKE * (np.diag(tied) - np.outer(tied, tied) / max(tied.sum(), 1)) + _CALIBRATED
        weights = training.judging_weights(rows[learnable])
        return blend(np.stack(terms)[:, learnable], targets, weights, usual, precision, least)

    picks = [int(np.argmin([judged([one])[1] for one in each])) if len(each) > 1 else 0 for each in logits]
    terms = [each[pick] for each, pick in zip(logits, picks, strict=True)]
    found, loss = judged(terms[:count])
    if len(terms) > count and (bent := judged(terms))[1] < (1 - _LEAST_SHARE) * loss:
        found, count = bent[0], len(terms)
    return Blend(picks, *np.split(found, [count]))
