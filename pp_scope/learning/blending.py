"""Fit the flat model: several members, each at the share that gives held-out rows the least log loss.

The shares also calibrate it. Tags have one share for all, since a rare tag could not calibrate itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property
from os import cpu_count
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from pp_scope.features.blocks import BAGS, FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.features.numeric import TABLE_COLUMNS
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.bends import Bends, Forest, Kernel
from pp_scope.learning.flat import Linear
from pp_scope.learning.folds import Fold, thinned
from pp_scope.learning.gauge import SAMPLE_ROWS, measured_blocks
from pp_scope.learning.mixture import FEWEST_ROWS, MOST_CLASSES
from pp_scope.learning.plan import FEW_ROWS, Training
from pp_scope.learning.regression import blend, blend_cells
from pp_scope.learning.views import EMBEDDINGS, by_relevance, is_table, views_of
from pp_scope.network import Floats
from pp_scope.target import indicator

#: The precision with which members are expected to count alike, and their shares to sum to one, in held-out rows.
_ALIKE, _CALIBRATED = 40.0, 0.5
#: A member that held-out rows speak against still breaks ties. The bends must lower the log loss by as much to stay.
_LEAST_SHARE = 0.01
#: For tags: what the log-odds of a tag's rate counts for, until held-out rows say more.
_USUAL_RATE = 0.4
#: A fold's forest has this many trees, and learns from this many cells or `SAMPLE_ROWS`. The final one has the factor
#: more of both.
_TREES, _CELLS, _FINAL = 36, 2**17, 3


@dataclass(frozen=True)
class Truth:
    """The classes or tags of training's rows as indicators, (n, K), and how much each row or tag counts."""

    training: Training

    @cached_property
    def values(self) -> Any:
        labels = self.training.labels
        return indicator(labels, self.training.n_classes) if labels.ndim == 1 else labels == 1

    @cached_property
    def cells(self) -> Floats:
        """For tags, the weight of each cell: none where nothing was said."""
        return ~np.isnan(self.training.labels) * self.training.weights[:, None]

    @cached_property
    def follows_mix(self) -> bool:
        """A model of numbers or a table follows training's class mix. One of text weighs the classes alike."""
        rows = self.training.rows
        return is_table(rows) or (not rows.texts and bool(measured_blocks(rows)))

    def rates(self, rows: Integers | slice = slice(None)) -> Floats:
        """The share of these rows that have each tag. It is never 0 or 1."""
        return ((self.values[rows] * self.cells[rows]).sum(axis=0) + 0.5) / (self.cells[rows].sum(axis=0) + 1)

    def varies(self, rows: Integers | slice = slice(None)) -> Any:
        """Whether these rows show each class; or each tag, and its lack."""
        has = self.values[rows].any(axis=0)
        return has if self.training.exclusive else has & (self.training.labels[rows] == 0).any(axis=0)

    def fitting_weights(self, rows: Integers, spare: float = 0.0) -> Floats:
        """With a mean of one. Where classes or tags count alike, each is taken to have ``spare`` more rows."""
        if not self.training.exclusive:
            return (self.cells[rows] / np.where(self.values[rows], rates := self.rates(rows), 1 - rates) / 2).T
        weights, labels = self.training.weights[rows], self.training.labels[rows]
        if not self.follows_mix:
            sizes = np.bincount(labels)[labels]
            weights = weights * sizes / np.bincount(labels, weights)[labels] / (sizes + spare)
        return weights / weights.mean()

    def judging_weights(self, rows: Integers) -> Floats:
        """Those of held-out rows. In text each class counts alike, but for one of a very few rows."""
        return self.fitting_weights(rows, FEWEST_ROWS) if self.training.exclusive else self.training.weights[rows]


class Members(NamedTuple):
    """Each view's regression at each of its values of C, and the bends."""

    names: list[str]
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
    """The position of each member's C, and its share. ``by_rate`` is what tags add to their logits, by their rates."""

    picks: list[int]
    shares: Floats
    by_rate: Floats

    def parts(self, logits: Sequence[Floats]) -> Floats:
        """What each member adds, from `Members.logits`."""
        return np.stack(
            [share * each[pick] for share, each, pick in zip(self.shares, logits, self.picks, strict=False)]
        )

    def of(self, members: Members, truth: Truth, rows: Integers | slice) -> tuple[Linear, Bends | None]:
        """The members that were fitted on these rows, as one model. Those of the same features add their weights."""
        models = [each[pick] for each, pick in zip(members.linear, self.picks, strict=False)]
        shares, intercept = list(self.shares), np.zeros(truth.training.n_classes)
        if not truth.training.exclusive:  # A tag that all rows have, or none, leaves nothing to learn but its rate.
            rates, varies = logit(truth.rates(rows)), truth.varies(rows)
            shares, intercept = (
                [share * varies for share in shares],
                np.where(varies, self.by_rate @ [rates, 1 + 0 * rates], rates),
            )
        scaled, groups = list(zip(models, shares, strict=False)), dict[int, tuple[FeatureMap, Floats]]()
        for model, share in scaled:  # A share is a double, and so makes the weights doubles.
            other = groups.get(id(model.features))
            groups[id(model.features)] = (
                model.features,
                share * model.weights + other[1] if other else share * model.weights,
            )
        weights = [each for _, each in groups.values() if len(each)] or [models[0].weights]
        linear = Linear(
            FeatureMap(tuple(part for features, _ in groups.values() for part in features.parts)),
            weights[0] if len(weights) == 1 else np.vstack(weights),  # Many classes' weights are too large to copy.
            intercept + sum(share * model.intercept for model, share in scaled),
            tuple(replace(each, weights=share * each.weights) for model, share in scaled for each in model.spellings),
        )
        bent = self.shares[len(models) :]
        return linear, members.bends.at(bent) if members.bends and len(bent) else None


class Fitted(NamedTuple):
    """The final model; and for each fold, its logits for `Fold.rows` and, if there are measurements, its own model."""

    model: tuple[Linear, Bends | None]
    logits: list[Floats]
    folds: list[tuple[Linear, Bends | None] | None]
    embedding_share: float
    total: float  # of the members' shares


def fit_flat(truth: Truth, folds: list[Fold]) -> Fitted:
    """With no folds, the linear members count alike, and nothing bends."""
    training, every = truth.training, np.arange(len(truth.values))
    is_measured = bool(measured_blocks(training.rows))
    for block in training.rows.blocks.values():  # pandas builds an index's table at first use, unsafely for threads.
        block.names.get_indexer(block.names[:1])

    def tried(fold: Fold) -> tuple[list[Floats], Members | None]:
        members = _with_bends(_linear_members(truth, fold.kept), truth, fold.kept, 1)
        return members.logits(training.rows.take(fold.rows)), members if is_measured else None

    with (
        training.progress("Fitting", len(folds) + 1) as advance,
        ThreadPoolExecutor(cpu_count()) as pool,  # The products release the GIL.
    ):
        final, trials = pool.submit(_linear_members, truth, every), [pool.submit(tried, fold) for fold in folds]
        for _ in as_completed([*trials, final]):  # type: ignore[arg-type]
            advance(1)
    members, logits = final.result(), [trial.result()[0] for trial in trials]
    count, share = len(members.names), (EMBEDDINGS in members.names) / len(members.names)
    chosen = Blend(
        [len(each) // 2 for each in members.linear],
        np.full(count, (2 - training.exclusive) / count),
        np.array([_USUAL_RATE, 0]),
    )
    if folds:
        chosen = _choose(truth, folds, logits, members.names, chosen.by_rate)
        parts = chosen.parts([np.concatenate(each, axis=1) for each in zip(*logits, strict=False)])
        spreads = (parts - parts.mean(axis=1, keepdims=True)).std(axis=(1, 2))
        share = float(spreads[count - 1] / max(spreads.sum(), 1e-12)) if share else 0.0
    if len(chosen.shares) > count:
        members = _with_bends(members, truth, every, _FINAL)
    rates = 0.0 if training.exclusive else chosen.by_rate[0] * logit(truth.rates()) + chosen.by_rate[1]
    models = [
        (own := trial.result()[1]) and chosen.of(own, truth, fold.kept)
        for trial, fold in zip(trials, folds, strict=True)
    ]
    return Fitted(
        chosen.of(members, truth, slice(None)),
        [chosen.parts(each).sum(axis=0) + rates for each in logits],
        models,
        share,
        float(chosen.shares.sum()),
    )


def _linear_members(truth: Truth, kept: Integers) -> Members:
    training, values = truth.training, truth.values[kept]
    rows = training.rows if len(kept) == training.rows.n_rows else training.rows.take(kept)
    if training.exclusive:
        own, labels = training.weights[kept], training.labels[kept]
        views = views_of(rows, values * (own * np.bincount(labels)[labels] / np.bincount(labels, own)[labels])[:, None])
    else:
        plain = views_of(rows, np.ones((len(kept), 1)))
        views = [each for view in plain for each in by_relevance(view, rows, values * truth.cells[kept])]
    weights = truth.fitting_weights(kept)
    fits = [list(view.fit(values.T, weights, training.exclusive, training.settings.C)) for view in views]
    return Members([view.name for view in views], fits, None)


def _with_bends(members: Members, truth: Truth, kept: Integers, factor: int) -> Members:
    """They read the numbers, and the commonest flags and categories. Text and sparse counts have none."""
    training, features = truth.training, members.linear[0][0].features
    blocks = [(training.rows.blocks[part.block], part) for part in features.parts]
    is_read = truth.follows_mix or any(block.kind in ("numbers", "categories") for block, _ in blocks)
    if not is_read or training.settings.estimator or training.n_classes > MOST_CLASSES or len(truth.values) < FEW_ROWS:
        return members
    measured, counts = measured_blocks(training.rows), []
    for block, part in blocks:
        held = block.row_counts[block.names.get_indexer(part.names)] * (block.kind in (*BAGS[1:], "categories"))
        counts.append(np.full(len(held), np.inf) if part.block in measured else held)
    order = np.argsort(-(held := np.concatenate(counts)), kind="stable")[: TABLE_COLUMNS + np.isinf(held).sum()]
    if not len(columns := np.sort(order[held[order] > 0])):
        columns = order[:1]
    rows = thinned(kept, factor * max(SAMPLE_ROWS, _CELLS // len(columns)))
    values, labels, weights = (
        Bends(columns).values(features.transform(training.rows.take(rows))),
        truth.values[rows] * 1.0,
        training.weights[rows],
    )
    if training.exclusive:
        weights = truth.fitting_weights(rows)
    bent = Forest.fit(values, labels, weights, factor * _TREES, training.exclusive), Kernel.fit(values, labels, weights)
    return members._replace(bends=Bends(columns, bent))


def _choose(truth: Truth, folds: list[Fold], by_fold: list[list[Floats]], names: list[str], by_rate: Floats) -> Blend:
    """On the held-out scopes, as far as their folds had seen the class or the tag."""
    training, sizes = truth.training, [sum(map(len, fold.held)) for fold in folds]
    rows = np.concatenate([each for fold in folds for each in fold.held])
    seen = np.repeat([truth.varies(fold.kept) for fold in folds], sizes, axis=0)
    logits = [
        np.concatenate([each[:, :size] for each, size in zip(own, sizes, strict=True)], axis=1)
        for own in zip(*by_fold, strict=True)
    ]
    values, learnable = truth.values[rows], (seen & truth.values[rows]).any(axis=1)

    def judged(terms: list[Floats], tied: Floats) -> tuple[Floats, float]:
        count = len(terms)
        if not training.exclusive:
            usual = np.append(np.full(count, 2 / count), by_rate)
            found, loss = blend_cells(
                [*terms, logit(truth.rates()), np.ones(1)], values * 1.0, truth.cells[rows] * seen, usual, 1.0
            )
            # Held-out rows may say that a member is of no use, but not that it means the opposite.
            if (bent := found[len(names) : count]).min(initial=0) < 0:
                worst = len(names) + int(bent.argmin())
                found, loss = judged(terms[:worst] + terms[worst + 1 :], tied)
                return np.insert(found, worst, 0.0), loss
            return found if found[:count].sum() > 0 else np.append(np.full(count, _LEAST_SHARE), found[count:]), loss
        # As in Platt scaling, the targets are smoothed by one row, so that separable data does not ask for certainty.
        targets = (values[learnable] * (n := learnable.sum()) + 1 / training.n_classes) / (n + 1)
        precision = _ALIKE * (np.diag(tied) - np.outer(tied, tied) / max(tied.sum(), 1)) + _CALIBRATED
        weights = truth.judging_weights(rows[learnable])
        return blend(
            np.stack(terms)[:, learnable], targets, weights, np.full(count, 1 / count), precision, _LEAST_SHARE
        )

    picks = [int(np.argmin([judged([one], np.ones(1))[1] for one in each])) if len(each) > 1 else 0 for each in logits]
    terms = [each[pick] for each, pick in zip(logits, picks, strict=True)]
    tied = np.array([name != EMBEDDINGS for name in names] + [True] * (len(terms) - len(names)), float)
    (found, loss), count = judged(terms[: len(names)], tied[: len(names)]), len(names)
    if len(terms) > count and (bent := judged(terms, tied))[1] < (1 - _LEAST_SHARE) * loss:
        found, count = bent[0], len(terms)
    return Blend(picks, found[:count], found[count:])
