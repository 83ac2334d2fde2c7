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
    weighted = weights.astype(np.float32)
    targets = (np.arange(n_classes)[:, None] == labels) * weighted
    dual = np.zeros_like(targets) if start is None else start.copy()
    scores = offset + (dual if start is None else gram(dual))
    proba = _softmax(scores)
    direction = moves = last_gradient = np.zeros_like(dual)
    last_length = np.inf
    for _ in range(_MAX_STEPS):
        gradient = proba * weighted - targets + dual / np.float32(C)
        pull = gram(gradient)
        length = _inner(gradient, pull)
        # The objective curves by at least 1/C, so γ is within C‖gradient‖ of the optimum.
        if C**2 * length <= tolerance**2 * max(_inner(dual, scores - offset), 1e-6):
            break
        momentum = np.float32(max(0.0, (length - _inner(last_gradient, pull)) / last_length))  # Polak and Ribière
        direction, moves = momentum * direction - gradient, momentum * moves - pull
        last_gradient, last_length = gradient, length
        penalty = _inner(dual, moves) / C - _inner(targets, moves), _inner(direction, moves) / C
        step, proba = _line_search(scores, proba, moves, weighted, *penalty)
        dual += step * direction
        scores += step * moves
    return dual


def _line_search(
    scores: Scores, proba: Scores, moves: Scores, weights: Scores, slope_at_zero: float, curvature: float
) -> tuple[np.float32, Scores]:
    """Newton's method within a bracket. The last two arguments describe the objective's terms that are quadratic."""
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
        proba = _softmax(scores + np.float32(step) * moves)
    return np.float32(step), proba


def _softmax(scores: Scores) -> Scores:
    powers = scores - scores.max(axis=0)
    np.exp(np.maximum(powers, -60, out=powers), out=powers)  # Smaller numbers would be subnormal, which is slow.
    powers /= powers.sum(axis=0)
    return powers


def _inner(left: Scores, right: Scores) -> float:
    return float(np.vdot(left, right))
