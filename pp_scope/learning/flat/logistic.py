"""Multinomial logistic regression by conjugate gradients, in the space of the rows.

It minimises Σⱼ wⱼ·loss(fⱼ, yⱼ) + ‖γ‖²/2C, where f = Xγ. The optimum is γ = Xᵀα, so every vector here has a row for
each training row, however many features there are, and X enters only through products with XXᵀ. That suits many
classes, and features such as subwords that are cheap as a product of two matrices.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pp_scope.features.kinds import Integers
from pp_scope.network import Floats

#: (K, n): with the classes first, sums over them are fast even when there are two.
Scores = NDArray[np.float32]

#: Stop when γ is within this share of its length from the optimum. The bound is loose, and no label feels the rest.
TOLERANCE = 0.1
_MAX_STEPS, _MAX_SEARCH_STEPS = 300, 20
#: A line search ends when the slope has fallen to this share.
_FLAT_SLOPE = 0.1


def fit_logistic(
    gram: Callable[[Scores], Scores],
    labels: Integers,
    n_classes: int,
    weights: Floats,
    C: float,
    start: Scores | None = None,
    tolerance: float = TOLERANCE,
    offset: Scores | float = 0.0,
) -> Scores:
    """α, given the product ``gram`` of any (K, n) array with XXᵀ. ``offset`` is added to f."""
    weighted, own = weights.astype(np.float32), (labels, np.arange(len(labels)))
    dual = np.zeros((n_classes, len(labels)), np.float32) if start is None else start.copy()
    scores = (offset + (dual if start is None else gram(dual))).astype(np.float32, copy=False)
    # With many classes a new array costs more than the arithmetic on it, so these few are written over.
    proba, (direction, moves, gradient, last_gradient) = (
        softmax_in_place(scores.copy()),
        np.zeros((4, *dual.shape), np.float32),
    )
    last_length = np.inf
    for _ in range(_MAX_STEPS):
        _add(np.multiply(proba, weighted, out=gradient), 1 / C, dual)
        gradient[own] -= weighted
        pull = gram(gradient)
        length = _inner(gradient, pull)
        size = _inner(dual, scores) - (_inner(dual, offset) if isinstance(offset, np.ndarray) else offset * dual.sum())
        # The objective curves by at least 1/C, so γ is within C‖gradient‖ of the optimum.
        if C**2 * length <= tolerance**2 * max(size, 1e-6):
            break
        momentum = np.float32(max(0.0, (length - _inner(last_gradient, pull)) / last_length))  # Polak and Ribière
        for total, latest in ((direction, gradient), (moves, pull)):
            total *= momentum
            total -= latest
        gradient, last_gradient, last_length = last_gradient, gradient, length
        penalty = _inner(dual, moves) / C - _inner(weighted, moves[own]), _inner(direction, moves) / C
        step = _line_search(scores, proba, moves, weighted, *penalty)
        _add(dual, step, direction)
        _add(scores, step, moves)
    return dual


def _line_search(
    scores: Scores, proba: Scores, moves: Scores, weights: Scores, slope_at_zero: float, curvature: float
) -> float:
    """Newton's method within a bracket. It updates ``proba``. The last two arguments give the quadratic terms."""
    step, low, high, enough = 0.0, 0.0, np.inf, None
    for _ in range(_MAX_SEARCH_STEPS):
        expected = np.einsum("kn,kn->n", proba, moves)
        slope = _inner(weights, expected) + slope_at_zero + step * curvature
        if enough is None:
            enough = _FLAT_SLOPE * -slope
        if abs(slope) <= enough or enough <= 0:
            break
        low, high = (step, high) if slope < 0 else (low, step)
        variance = np.einsum("kn,kn,kn->n", proba, moves, moves) - expected**2
        step -= slope / max(_inner(weights, variance) + curvature, 1e-30)
        if not low < step < high:
            step = (low + high) / 2 if np.isfinite(high) else 2 * low
        softmax_in_place(np.add(np.multiply(moves, np.float32(step), out=proba), scores, out=proba))
    return step


def _add(total: Scores, factor: float, term: Scores) -> None:
    for start in range(0, len(total), 16):  # so that the products stay in the cache
        total[start : start + 16] += np.float32(factor) * term[start : start + 16]


def softmax_in_place(powers: Scores) -> Scores:
    """Over the classes."""
    powers -= powers.max(axis=0)
    np.exp(np.maximum(powers, -60, out=powers), out=powers)  # Smaller numbers would be subnormal, which is slow.
    powers /= powers.sum(axis=0)
    return powers


def _inner(left: Scores, right: Scores) -> float:
    return float(np.vdot(left, right))
