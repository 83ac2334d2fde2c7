"""How much each view counts, from its logits for held-out rows. The blend is also the model's calibration."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from pp_scope.features.kinds import Integers
from pp_scope.learning.flat.views import EMBEDDINGS
from pp_scope.network import Floats

#: The precision with which features and spelling are expected to count alike, in held-out rows.
_ALIKE = 40.0
#: The precision with which the shares are expected to sum to one, which matters only for a handful of rows.
_CALIBRATED = 0.5
#: A view that held-out rows speak against still breaks ties.
_LEAST_SHARE = 0.01
_MAX_STEPS, _SETTLED = 50, 1e-3


def blend(logits: Floats, names: Sequence[str], labels: Integers, weights: Floats) -> tuple[Floats, float]:
    """The share of each view of ``logits`` (views, n, K) that gives the least log loss, and that loss.

    As in Platt scaling, the targets are smoothed by one row, so that separable data does not ask for certainty.
    """
    n_views, n_rows, n_classes = logits.shape
    targets = (np.eye(n_classes)[labels] * n_rows + 1 / n_classes) / (n_rows + 1)
    tied = np.array([name != EMBEDDINGS for name in names], float)
    precision = _ALIKE * (np.diag(tied) - np.outer(tied, tied) / max(tied.sum(), 1)) + _CALIBRATED
    even = np.full(n_views, 1 / n_views)

    def judge(shares: Floats) -> tuple[float, Floats]:
        fitted = log_softmax(np.tensordot(shares, logits, 1), axis=1)
        prior = (shares - even) @ precision @ (shares - even) / 2
        return float(prior - weights @ (targets * fitted).sum(axis=1)), np.exp(fitted)

    shares, (loss, proba) = even, judge(even)
    for _ in range(_MAX_STEPS):  # Newton's method, over the shares that are free to move
        gradient = np.tensordot(logits, weights[:, None] * (proba - targets), 2) + precision @ (shares - even)
        centred = (logits - (logits * proba).sum(axis=2, keepdims=True)) * np.sqrt(weights[:, None] * proba)
        hessian = np.tensordot(centred, centred, ((1, 2), (1, 2))) + precision
        free, step = (shares > _LEAST_SHARE) | (gradient < 0), np.zeros(n_views)
        step[free] = -np.linalg.lstsq(hessian[free][:, free], gradient[free])[0]
        while (found := judge(moved := np.maximum(shares + step, _LEAST_SHARE)))[0] > loss and abs(step).max() > 1e-6:
            step /= 2
        settled = np.abs(moved - shares).max() < _SETTLED
        shares, (loss, proba) = moved, found
        if settled:
            break
    return shares, loss
