"""Logistic regressions: on many features, on a large dense table, and on the few terms of a blend.

The first minimises Σⱼ wⱼ·loss(fⱼ, yⱼ) + ‖γ‖²/2C, where f = Xγ. The optimum is γ = Xᵀα, so every vector there has an
entry for each training row, however many features there are, and X enters only through products with XXᵀ. That suits
many classes, and features such as subwords that are cheap as a product of two matrices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax

from pp_scope.features.kinds import Mask
from pp_scope.network import Floats

#: (K, n): with the classes first, sums over them are fast even when there are two.
Scores = NDArray[np.float32]

#: Stop when γ is within this share of its length from the optimum; a line search, when its slope is this share.
_TOLERANCE = 0.1
_MAX_STEPS = 300
#: Arrays are updated for this many classes at a time, so that the products stay in the processor's cache.
CLASSES_AT_ONCE = 32
#: A dense table's covariance needs this many rows for each column, and p(1 − p) is taken as the second.
ROWS_PER_COLUMN, _CURVATURE = 4, 0.03
#: A blend for tags is fitted on about this many cells at most: all that have their tag, and a sample of the rest.
_MOST_CELLS = 30_000


def fit_logistic(
    gram: Callable[[Scores], Scores],
    truth: Mask,
    weights: Floats,
    *,
    exclusive: bool,
    C: float = 1.0,
    start: Scores | None = None,
    offset: Floats | float = 0.0,
    tolerance: float = _TOLERANCE,
) -> Scores:
    """α by conjugate gradients, given the product ``gram`` of any (K, n) array with XXᵀ. ``offset`` is added to f.

    ``exclusive`` classes share one softmax. Tags each have a regression, with its own direction and step, and
    ``weights`` for each cell. They share only the products with the features.
    """
    link = softmax_in_place if exclusive else lambda scores: expit(scores, out=scores)
    weighted, fixed = weights.astype(np.float32), np.asarray(offset, np.float32)
    own = np.nonzero(truth)
    pulls = np.broadcast_to(weighted, truth.shape)[own]
    dual = np.zeros(truth.shape, np.float32) if start is None else start.copy()
    scores = fixed + (dual if start is None else gram(dual))
    # With many classes a new array costs more than the arithmetic on it, so these few are written over.
    proba = link(scores.copy())
    direction, moves, gradient, last_gradient = np.zeros((4, *dual.shape), np.float32)

    def inner(left: Scores, right: Scores) -> Any:
        return np.vdot(left, right) if exclusive else np.einsum("kn,kn->k", left, right)[:, None]

    def slopes() -> tuple[Any, Any]:
        """The first two derivatives of the weighted normalisers along ``moves``."""
        if not exclusive:
            return inner(pushes := weighted * moves, proba), inner(pushes * moves, proba - proba**2)
        expected = np.einsum("kn,kn->n", proba, moves)
        return weighted @ expected, weighted @ (np.einsum("kn,kn,kn->n", proba, moves, moves) - expected**2)

    def line_search(slope: Any, curvature: Any) -> Any:
        """Newton's method within a bracket. It updates ``proba``. The ``curvature`` is the penalty's."""
        rise, bend = slopes()
        enough, rest = _TOLERANCE * -slope, slope - rise
        step = low = 0 * slope
        high = low + np.inf
        for _ in range(_MAX_STEPS):
            if not np.any(moving := (np.abs(slope) > enough) & (enough > 0)):
                break
            low, high = np.where(slope < 0, step, low), np.where(slope < 0, high, step)
            newton = step - slope / np.maximum(bend + curvature, 1e-30)
            halved = np.where(np.isinf(high), 2 * low, (low + high) / 2)
            step = np.where(moving, np.where((low < newton) & (newton < high), newton, halved), step).astype(np.float32)
            link(np.add(np.multiply(moves, step, out=proba), scores, out=proba))
            rise, bend = slopes()
            slope = rest + rise + step * curvature
        return step

    last_length = np.inf
    for _ in range(_MAX_STEPS):
        _add(np.multiply(proba, weighted, out=gradient), 1 / C, dual)
        gradient[own] -= pulls
        length = inner(gradient, pull := gram(gradient))
        # The objective curves by at least 1/C, so γ is within C‖gradient‖ of the optimum.
        size = inner(dual, scores - fixed if fixed.ndim else scores)
        if not np.any(moving := C**2 * length > tolerance**2 * np.maximum(size, 1e-6)):
            break
        momentum = np.maximum(length - inner(last_gradient, pull), 0) / np.maximum(last_length, 1e-30) * moving
        for total, latest in ((direction, gradient), (moves, pull)):  # Polak and Ribière
            total *= momentum
            total -= latest
        step = line_search(inner(gradient, moves) * moving, inner(direction, moves) / C)
        gradient, last_gradient, last_length = last_gradient, gradient, length
        _add(dual, step, direction)
        _add(scores, step, moves)
    return dual


def _add(total: Scores, factor: Any, term: Scores) -> None:
    factors = np.broadcast_to(np.float32(factor), (len(total), 1))
    for start in range(0, len(total), CLASSES_AT_ONCE):
        some = slice(start, start + CLASSES_AT_ONCE)
        total[some] += factors[some] * term[some]


def softmax_in_place(powers: Scores) -> Scores:
    """Over the classes."""
    powers -= powers.max(axis=0)
    np.exp(np.maximum(powers, -60, out=powers), out=powers)  # Smaller numbers would be subnormal, which is slow.
    powers /= powers.sum(axis=0)
    return powers


def fit_dense(
    values: Scores, constant: float, truth: Mask, weights: Floats, penalties: Sequence[float]
) -> Iterator[tuple[Floats, Floats]]:
    """γ and the intercept at each C in turn. The intercept is the weight of a feature whose square is ``constant``.

    With far more rows than columns, the columns' covariance is cheap, and L-BFGS in coordinates that whiten it needs
    a few passes over the rows.
    """
    from scipy.optimize import minimize

    n, width = values.shape
    weighted = weights.astype(np.float32)
    own = truth.argmax(axis=0), np.arange(n)
    sample = values[:: max(n // (ROWS_PER_COLUMN * width), 1)]
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    variances, axes = np.append(np.maximum(variances, 0), [constant]), axes.astype(np.float32)
    turned = np.zeros((len(truth), width + 1))  # γ along the axes, and then the intercept's weight

    def unturned(turned: Floats) -> tuple[Scores, Floats]:
        return turned[:, :-1].astype(np.float32) @ axes.T, np.sqrt(constant) * turned[:, -1]

    def objective(whitened: Floats, scale: Floats, C: float) -> tuple[float, Floats]:
        gamma, intercept = unturned(turned := whitened.reshape(len(truth), -1) * scale)
        scores = np.ascontiguousarray((values @ gamma.T).T) + intercept[:, None].astype(np.float32)
        margins = scores.max(axis=0) - scores[own]
        proba = softmax_in_place(scores)
        loss = weights @ (margins - np.log(proba.max(axis=0))) + (turned**2).sum() / (2 * C)
        proba[own] -= 1
        proba *= weighted
        gradient = np.column_stack([proba @ values @ axes, np.sqrt(constant) * proba.sum(axis=1)]) + turned / C
        return float(loss / n), (gradient * scale).ravel() / n

    for C in penalties:
        scale = 1 / np.sqrt(_CURVATURE * variances + 1 / (C * n))
        options = {"ftol": 1e-4, "gtol": 0, "maxiter": _MAX_STEPS}
        found = minimize(objective, (turned / scale).ravel(), (scale, C), "L-BFGS-B", True, options=options)
        gamma, intercept = unturned(turned := found.x.reshape(len(truth), -1) * scale)
        yield gamma.T.astype(float), intercept


def blend(
    terms: Floats, targets: Floats, weights: Floats, usual: Floats, precision: Floats, least: Sequence[float] = ()
) -> tuple[Floats, float]:
    """The share of each of ``terms`` (m, n, K) that gives their sum the least log loss, and that loss.

    The shares have a Gaussian prior of mean ``usual`` and this ``precision`` matrix, and may have a ``least``.
    """
    from scipy.optimize import minimize

    def judge(shares: Floats) -> tuple[float, Floats]:
        fitted, pull = log_softmax(np.tensordot(shares, terms, 1), axis=1), precision @ (shares - usual)
        loss = (shares - usual) @ pull / 2 - weights @ (targets * fitted).sum(axis=1)
        return loss, pull + np.tensordot(terms, weights[:, None] * (np.exp(fitted) - targets))

    found = minimize(judge, usual, jac=True, bounds=[(low, None) for low, _ in zip_longest(least, usual)], tol=1e-6)
    return found.x, found.fun


def blend_cells(
    terms: Sequence[Any], truth: Floats, weights: Floats, usual: Floats, precision: float, least: Sequence[float] = ()
) -> tuple[Floats, float]:
    """`blend` for tags, whose ``terms`` broadcast to (n, T). Each cell is a row with two classes."""
    every = max(1, round(truth.size / _MOST_CELLS))
    sampled = np.random.default_rng(0).integers(every, size=truth.shape) == 0
    cells = np.nonzero((weights > 0) & ((truth > 0) | sampled))
    odds = np.array([np.broadcast_to(term, truth.shape)[cells] for term in terms], float)
    has = truth[cells]
    counts = weights[cells] * np.where(has > 0, 1, every)
    prior = precision * np.eye(len(usual))
    return blend(np.stack([0 * odds, odds], axis=2), np.column_stack([1 - has, has]), counts, usual, prior, least)


def penalty(C: float) -> dict[str, Any]:
    """LogisticRegression's argument for the inverse penalty C. scikit-learn 1.10 replaces C by alpha = 1 / C."""
    from sklearn.linear_model import LogisticRegression

    return {"alpha": 1 / C} if "alpha" in LogisticRegression().get_params() else {"C": C}
