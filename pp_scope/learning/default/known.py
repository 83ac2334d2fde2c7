"""Known labels update a copy of γ."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.linear import Linear
from pp_scope.network import Floats

#: The prior variances of the change in each weight and in the intercept, for logits of the network's spread.
WEIGHT_VARIANCE = 20.0
LEAST_INTERCEPT_VARIANCE, MOST_INTERCEPT_VARIANCE = 0.1, 10.0
#: A weight's variance is halved once this many rows held its feature.
HALVING_ROWS = 40


def fit_update(
    features: FeatureMap,
    row_counts: Integers,
    rows: FeatureRows,
    logits: Floats,
    scale: float,
    known: Mapping[int, int],
) -> Linear:
    """The most probable change to γ, under a Gaussian prior around the trained γ.

    The training data enters only through γ and ``row_counts``: a weight that many rows settled moves less.
    ``scale`` brings ``logits`` to the spread that the priors assume, however confident their source.
    """
    from scipy.optimize import minimize

    positions, n_classes = sorted(known), logits.shape[1]
    matrix = features.transform(rows)[positions]
    used = np.unique(matrix.indices)
    # A table's rows are longer than a text's, and would otherwise get a looser prior.
    length = max(1.0, (matrix.data**2).sum() / len(positions))
    deviation = np.sqrt(WEIGHT_VARIANCE / length / (1 + row_counts[used] / HALVING_ROWS))
    start, targets = scale * logits[positions], np.eye(n_classes)[[known[row] for row in positions]]
    drift = np.sqrt(intercept_variance(softmax(start, axis=1), targets))
    constant = sparse.csr_array(np.full((len(positions), 1), drift))
    design = sparse.hstack([matrix[:, used].multiply(deviation[None, :]), constant], format="csr")

    def loss(whitened: Floats) -> tuple[float, Floats]:
        fitted = log_softmax(start + design @ whitened.reshape(-1, n_classes), axis=1)
        gradient = (design.T @ (np.exp(fitted) - targets)).ravel() + whitened
        return whitened @ whitened / 2 - (targets * fitted).sum(), gradient

    best = minimize(loss, np.zeros(design.shape[1] * n_classes), jac=True, method="L-BFGS-B", tol=1e-12)
    change, weights = best.x.reshape(-1, n_classes) / scale, np.zeros((len(features), n_classes))
    weights[used] = deviation[:, None] * change[:-1]
    return Linear(features, weights, drift * change[-1])


def intercept_variance(proba: Floats, targets: Floats) -> float:
    """Wider where the known labels' class counts are further from the predicted ones than chance explains.

    Their difference has the covariance H + τ²H², where H is that of the counts, and τ² follows by its moments.
    """
    surplus, chance = (targets - proba).sum(axis=0), np.diag(proba.sum(axis=0)) - proba.T @ proba
    variance = (surplus @ surplus - np.trace(chance)) / max((chance**2).sum(), 1e-12)
    return float(np.clip(variance, LEAST_INTERCEPT_VARIANCE, MOST_INTERCEPT_VARIANCE))
