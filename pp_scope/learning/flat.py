"""The default's global model: logistic regression whose penalty and temperature come from cross-validation."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.weighting import FeatureMap, Weighting, inverse_frequency
from pp_scope.learning.linear import Linear, penalty
from pp_scope.learning.recipe import Training
from pp_scope.learning.relevance import relevance
from pp_scope.network import Floats

PENALTIES = (3.0, 30.0, 300.0)  # values of C
_FOLDS = 4
#: No further fold is fitted once this many rows have been held out.
_ENOUGH_HELD_OUT = 1000


def fit_flat(training: Training) -> Linear:
    """γ, with the classes weighted alike, scaled so that its held-out probabilities are calibrated."""
    rows, labels, n_classes = training.rows, training.labels, training.n_classes
    grid = PENALTIES if training.settings.C is None else (training.settings.C,)
    held_out, truth = [], []
    for kept in _folds(labels, training.scopes):
        matrix = _features(rows, labels, kept).transform(rows)
        held_out.append(
            [matrix[~kept] @ w + b for w, b in _path(matrix[kept], labels[kept], grid, training.weights[kept])]
        )
        truth.append(labels[~kept])
        if sum(map(len, truth)) >= _ENOUGH_HELD_OUT:
            break
    C, sharpness = grid[len(grid) // 2], 1.0
    if held_out:
        fits = [_calibrate(logits, np.concatenate(truth), n_classes) for logits in np.hstack(held_out)]
        C, (_, sharpness) = min(zip(grid, fits, strict=True), key=lambda choice: choice[1])
    features = _features(rows, labels, np.ones(len(labels), bool))
    weights, intercept = next(_path(features.transform(rows), labels, (C,), training.weights))
    return Linear(features, sharpness * weights, sharpness * intercept)


def _folds(labels: Any, scopes: Any) -> list[Any]:
    """Masks of the rows to fit on. Whole scopes are held out where that leaves every class to learn from."""
    n_rows, sizes = len(labels), np.bincount(labels)

    def complete(kept: Any) -> bool:
        return not kept.all() and len(np.unique(labels[kept])) == len(sizes)

    if scopes is not None and (n_scopes := len(np.unique(scopes))) > 1:
        splits = GroupKFold(min(_FOLDS, n_scopes)).split(labels, groups=scopes)
        masks = [np.isin(np.arange(n_rows), kept) for kept, _ in splits]
        if all(map(complete, masks)):
            return masks
    # Each class is dealt out in turn, so that the folds are stratified with no seed. A lone row stays in.
    fold = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    return list(filter(complete, ((fold != index) | (sizes[labels] == 1) for index in range(_FOLDS))))


def _features(rows: FeatureRows, labels: Any, kept: Any) -> FeatureMap:
    """Words and other bags get log counts × √(IDF × relevance) in rows of unit length."""
    parts: dict[str, Weighting] = {}
    memberships = np.eye(labels.max() + 1)[labels[kept]]
    for key, whole in rows.blocks.items():
        block = replace(whole, values=whole.values[kept])
        seen = np.flatnonzero(block.row_counts >= (2 if block.kind == "pairs" else 1))
        part = Weighting(key, block.names[seen], np.ones(len(seen)), prefix=block.prefix)
        if len(seen) and block.kind not in ("numbers", "embedding", "categories"):
            scale = np.sqrt(inverse_frequency(block)[seen] * relevance(block.values[:, seen], memberships))
            part = replace(part, scale=scale, frequency="log", norm="unit")
        words = key.replace("pairs:", "words:", 1)
        if block.kind == "pairs" and len(seen):
            parts[words] = replace(parts.pop(words), norm="none")
            part = replace(part, norm="none", joins=True)
        parts[key] = part
    return FeatureMap(tuple(parts.values()))


def _path(
    matrix: sparse.csr_array, labels: Any, grid: tuple[float, ...], weights: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Weights and intercepts, with a column for each class, for each C in turn."""
    n_classes = labels.max() + 1
    model = LogisticRegression(solver="newton-cg", class_weight="balanced", warm_start=True)
    for C in grid:
        if not matrix.nnz:
            yield np.zeros((matrix.shape[1], n_classes)), np.zeros(n_classes)
            continue
        with warnings.catch_warnings():
            # Near the optimum of separable data, rounding ends the line search. The fit is good.
            warnings.filterwarnings("ignore", message=".*line search.*")
            warnings.filterwarnings("ignore", message=".*unique classes.*")
            # The gradient is of the mean loss, so it shrinks with C and n, and the tolerance must follow.
            model.set_params(**penalty(C), tol=min(1e-4, 0.05 / (C * len(labels)))).fit(matrix, labels, weights)
        sides = np.array([-0.5, 0.5]) if n_classes == 2 else 1.0
        yield model.coef_.T * sides, model.intercept_ * sides


def _calibrate(logits: Floats, labels: Any, n_classes: int) -> tuple[float, float]:
    """The least log loss of sharpness × logits, and that sharpness.

    As in Platt scaling, the targets are smoothed by one row, so that separable data does not ask for certainty.
    """
    sizes = np.bincount(labels, minlength=n_classes)[labels, None]
    targets = (np.eye(n_classes)[labels] * sizes + 1 / n_classes) / (sizes + 1)

    def loss(log_sharpness: float) -> float:
        return float(-(targets * log_softmax(np.exp(log_sharpness) * logits, axis=1)).sum())

    best = minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 0.01})
    return float(best.fun), float(np.exp(best.x))
