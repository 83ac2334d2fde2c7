"""Fit the flat model, and keep what it said about the rows that it held out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from os import cpu_count
from typing import Any

import numpy as np

from pp_scope.features.kinds import Integers, Mask
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.flat.blend import blend
from pp_scope.learning.flat.folds import Fold, Unit, folds_of
from pp_scope.learning.flat.views import EMBEDDINGS, View, views_of
from pp_scope.learning.linear import Linear
from pp_scope.learning.recipe import Training
from pp_scope.network import Floats

#: In judging held-out rows, each class counts alike, but for a class of about this few rows.
_FEW_ROWS = 5
_MOST_THREADS = 4


@dataclass(frozen=True)
class HeldOutLogits:
    """Training rows of one scope, window or fold, with the logits of a model that had not seen them.

    ``learnable`` marks the rows whose class that model had seen.
    """

    rows: Integers
    logits: Floats
    learnable: Mask


@dataclass(frozen=True)
class Flat:
    """``embedding_share`` is the part of the held-out logits' spread that came from embeddings."""

    model: Linear
    unit: Unit
    held_out: list[HeldOutLogits]
    embedding_share: float


def fit_flat(training: Training, chosen: Callable[[View], bool] = lambda view: True) -> Flat:
    """γ, with the classes weighted alike, from the ``chosen`` views."""
    unit, folds = folds_of(training)
    every = np.arange(len(training.labels))
    with (
        training.progress("Fitting", len(folds) + 1) as advance,
        ThreadPoolExecutor(min(cpu_count() or 1, _MOST_THREADS)) as pool,  # The products release the GIL.
    ):
        final = pool.submit(_fit_views, training, every, chosen)
        trials = [pool.submit(_try_views, training, fold, chosen) for fold in folds]
        jobs: list[Future[Any]] = [*trials, final]
        for _ in as_completed(jobs):
            advance(1)
    names, fitted = list(final.result()), list(final.result().values())
    if not folds:
        models = [each[len(each) // 2] for each in fitted]
        return Flat(_summed(models, np.full(len(names), 1 / len(names))), unit, [], (EMBEDDINGS in names) / len(names))

    scopes = [rows for fold in folds for rows in fold.held]
    learnable = [np.isin(training.labels[rows], training.labels[fold.kept]) for fold in folds for rows in fold.held]
    logits = [np.concatenate([trial.result()[name] for trial in trials], axis=1) for name in names]
    shares, picks = _choose(training, np.concatenate(scopes), np.concatenate(learnable), names, logits)
    parts = np.stack([share * view[pick] for share, view, pick in zip(shares, logits, picks, strict=True)])
    spreads = (parts - parts.mean(axis=1, keepdims=True)).std(axis=(1, 2))
    embedded = float(spreads[-1] / max(spreads.sum(), 1e-12)) if names[-1] == EMBEDDINGS else 0.0
    by_scope = np.split(parts.sum(axis=0), np.cumsum([len(rows) for rows in scopes])[:-1])
    model = _summed([each[pick] for each, pick in zip(fitted, picks, strict=True)], shares)
    return Flat(model, unit, list(map(HeldOutLogits, scopes, by_scope, learnable)), embedded)


def judging_weights(labels: Integers, n_classes: int) -> Floats:
    """Weights with a mean of one, under which the classes count about alike."""
    weights = 1 / (np.bincount(labels, minlength=n_classes)[labels] + _FEW_ROWS)
    return weights / weights.mean()


def _fit_views(training: Training, kept: Integers, chosen: Callable[[View], bool]) -> dict[str, list[Linear]]:
    """Each view's regression at each of its values of C."""
    rows = training.rows if len(kept) == training.rows.n_rows else training.rows.take(kept)
    labels, n_classes, given = training.labels[kept], training.n_classes, training.settings.C
    own = np.ones(len(kept)) if training.sample_weight is None else training.sample_weight[kept]
    own = own / (np.bincount(labels, own)[labels] / np.bincount(labels)[labels])
    weights = own / np.bincount(labels)[labels]
    return {
        view.name: list(view.fit(labels, n_classes, weights / weights.mean(), [given] if given else view.penalties))
        for view in views_of(rows, np.eye(n_classes)[labels] * own[:, None])
        if chosen(view)
    }


def _try_views(training: Training, fold: Fold, chosen: Callable[[View], bool]) -> dict[str, Floats]:
    """Each view's logits for the held-out rows, of shape (values of C, n, K)."""
    rows = training.rows.take(np.concatenate(fold.held))
    fitted = _fit_views(training, fold.kept, chosen)
    return {name: np.stack([model.logits(rows) for model in models]) for name, models in fitted.items()}


def _choose(
    training: Training, rows: Integers, seen: Mask, names: list[str], logits: list[Floats]
) -> tuple[Floats, list[int]]:
    """Each view's share and C, judged on those held-out ``rows`` whose class their fold had ``seen``."""
    truth = training.labels[rows][seen]
    weights = judging_weights(truth, training.n_classes)
    if training.sample_weight is not None:
        own = training.sample_weight[rows][seen]
        weights *= own * np.bincount(truth)[truth] / np.bincount(truth, own)[truth]
    picks = [
        int(np.argmin([blend(one[None, seen], [name], truth, weights)[1] for one in view])) if len(view) > 1 else 0
        for name, view in zip(names, logits, strict=True)
    ]
    chosen = np.stack([view[pick][seen] for view, pick in zip(logits, picks, strict=True)])
    return blend(chosen, names, truth, weights)[0], picks


def _summed(models: Sequence[Linear], shares: Floats) -> Linear:
    scaled = list(zip(models, shares, strict=True))  # A share is a double, and so makes the weights doubles.
    return Linear(
        FeatureMap(tuple(part for model in models for part in model.features.parts)),
        _stacked([share * model.weights for model, share in scaled]),
        np.sum([share * model.intercept for model, share in scaled], axis=0),
        tuple(replace(each, weights=share * each.weights) for model, share in scaled for each in model.spellings),
    )


def _stacked(parts: list[Floats]) -> Floats:
    """One above the other. A lone part that has rows is not copied."""
    filled = [part for part in parts if len(part)]
    return filled[0] if len(filled) == 1 else np.vstack(parts)
