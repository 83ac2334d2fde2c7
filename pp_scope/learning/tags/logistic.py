"""Logistic regressions for all tags at once: each with weights of its own, or all with the same few."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from pp_scope.network import Floats

#: (n, T)
Scores = NDArray[np.float32]

#: Stop when each tag's weights are within this share of their length from the optimum.
_TOLERANCE = 0.1
_MAX_STEPS, _MAX_SEARCH_STEPS = 300, 20
#: A line search ends when the slope has fallen to this share.
_FLAT_SLOPE = 0.1
#: Shared coefficients are fitted on about this many cells at most: all that have their tag, and a sample of the rest.
_MOST_CELLS = 30_000


def fit_each(
    gram: Callable[[Scores], Scores],
    truth: Floats,
    weights: Floats,
    offset: Floats | float = 0.0,
    tolerance: float = _TOLERANCE,
) -> Scores:
    """The α whose logits, ``offset + gram(α)``, are the most probable under a Gaussian prior of covariance ``gram``.

    As in `flat.logistic`, it runs conjugate gradients in the space of the rows. The tags share each product with the
    features, but each has its own direction and step.
    """
    targets, weighted = truth.astype(np.float32), weights.astype(np.float32)
    dual, fitted = np.zeros_like(weighted), np.zeros_like(weighted)
    start, direction, moves, last_gradient = np.asarray(offset, np.float32), dual, dual, dual
    proba, last_length = _sigmoid(fitted + start), np.full(targets.shape[1], np.inf, np.float32)
    for _ in range(_MAX_STEPS):
        gradient = weighted * (proba - targets) + dual
        length = _inner(gradient, pull := gram(gradient))
        if not (moving := length > tolerance**2 * np.maximum(_inner(dual, fitted), 1e-6)).any():
            break
        momentum = np.maximum(length - _inner(last_gradient, pull), 0) / np.maximum(last_length, 1e-12) * moving
        direction, moves = momentum * direction - gradient, momentum * moves - pull
        last_gradient, last_length = gradient, length
        quadratic = _inner(dual - weighted * targets, moves), _inner(direction, moves)
        step, proba = _line_search(fitted + start, proba, moves, weighted, *quadratic, moving)
        dual, fitted = dual + step * direction, fitted + step * moves
    return dual


def _line_search(
    logits: Scores,
    proba: Scores,
    moves: Scores,
    weights: Scores,
    slope_at_zero: Scores,
    curvature: Scores,
    moving: NDArray[np.bool_],
) -> tuple[Scores, Scores]:
    """Newton's method within a bracket, for each tag that is still ``moving``."""
    step = low = np.zeros_like(curvature)
    high, pushes, enough = np.full_like(step, np.inf), weights * moves, None
    for _ in range(_MAX_SEARCH_STEPS):
        slope = _inner(pushes, proba) + slope_at_zero + step * curvature
        enough = _FLAT_SLOPE * -slope if enough is None else enough
        if not (moving := moving & (np.abs(slope) > enough) & (enough > 0)).any():
            break
        low, high = np.where(slope < 0, step, low), np.where(slope < 0, high, step)
        newton = step - slope / np.maximum(_inner(pushes * moves, proba - proba * proba) + curvature, 1e-12)
        inside = (low < newton) & (newton < high)
        step = np.where(moving, np.where(inside, newton, np.where(np.isinf(high), 2 * low, (low + high) / 2)), step)
        proba = _sigmoid(logits + step * moves)
    return step, proba


def fit_shared(
    terms: list[Floats], truth: Floats, weights: Floats, usual: Floats, precision: float
) -> tuple[Floats, float]:
    """A coefficient for each of ``terms``, which broadcast to (n, T), with a prior around ``usual``; and the loss."""
    every = max(1, round(truth.size / _MOST_CELLS))
    rows, tags = np.nonzero(
        (weights > 0) & ((truth > 0) | (np.random.default_rng(0).integers(every, size=truth.shape) == 0))
    )
    design = np.array([np.broadcast_to(term, truth.shape)[rows, tags] for term in terms], float)
    targets = truth[rows, tags]
    own = weights[rows, tags] * np.where(targets > 0, 1, every)

    def loss(found: Floats) -> float:
        logits = found @ design
        return float(own @ (np.logaddexp(0, logits) - targets * logits) + precision * ((found - usual) ** 2).sum() / 2)

    best, least = usual, loss(usual)
    for _ in range(_MAX_SEARCH_STEPS):
        proba = expit(best @ design)
        hessian = design * (own * proba * (1 - proba)) @ design.T + precision * np.eye(len(usual))
        step = np.linalg.solve(hessian, design @ (own * (proba - targets)) + precision * (best - usual))
        while (found := loss(best - step)) > least and np.abs(step).max() > 1e-6:
            step /= 2
        best, least = best - step, found
        if np.abs(step).max() < 0.02:
            break
    return best, least


def _sigmoid(logits: Scores) -> Scores:
    return 1 / (1 + np.exp(-np.clip(logits, -60, 60)))


def _inner(left: Scores, right: Scores) -> Scores:
    return np.einsum("nt,nt->t", left, right)
