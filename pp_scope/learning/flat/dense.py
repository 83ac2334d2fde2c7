"""The same logistic regression for a large dense table with more rows than columns, in the space of the weights.

There the columns' covariance is cheap, and L-BFGS in coordinates that whiten it needs a few passes over the rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pp_scope.features.kinds import Integers
from pp_scope.learning.flat.logistic import Scores, softmax_in_place
from pp_scope.network import Floats

#: A table is large with this many cells, and this many rows for each column.
_CELLS, _ROWS_PER_COLUMN = 2**21, 4
#: The covariance comes from about this many rows for each column, and p(1 − p) is taken to be the second number.
_SAMPLE, _CURVATURE = 8, 0.03
#: Stop when a step gains under this many nats a row.
_GAIN, _MAX_STEPS = 1e-4, 200


def is_large(values: Scores) -> bool:
    """Whether `fit_dense` is the faster way."""
    return values.size >= _CELLS and len(values) >= _ROWS_PER_COLUMN * values.shape[1]


def fit_dense(
    values: Scores, constant: float, labels: Integers, n_classes: int, weights: Floats, penalties: Sequence[float]
) -> Iterator[tuple[Floats, Floats]]:
    """γ and the intercept at each C in turn. The intercept is the weight of a feature whose square is ``constant``."""
    from scipy.optimize import minimize

    (n, width), own, weighted = values.shape, (labels, np.arange(len(labels))), weights.astype(np.float32)
    sample = values[:: max(n // (_SAMPLE * width), 1)]
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    variances, axes = np.append(np.maximum(variances, 0), constant), axes.astype(np.float32)
    turned = np.zeros((n_classes, width + 1))  # γ along the axes, and then the intercept's weight

    def unturned(turned: Floats) -> tuple[Scores, Floats]:
        return turned[:, :-1].astype(np.float32) @ axes.T, np.sqrt(constant) * turned[:, -1]

    def objective(whitened: Floats, scale: Floats, C: float) -> tuple[float, Floats]:
        gamma, intercept = unturned(turned := whitened.reshape(n_classes, -1) * scale)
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
        options = {"ftol": _GAIN, "gtol": 0, "maxiter": _MAX_STEPS}
        found = minimize(objective, (turned / scale).ravel(), (scale, C), "L-BFGS-B", True, options=options)
        gamma, intercept = unturned(turned := found.x.reshape(n_classes, -1) * scale)
        yield gamma.T.astype(float), intercept
