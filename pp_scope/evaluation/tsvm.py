"""A linear transductive SVM, after Joachims (1999), "Transductive inference for text classification"."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.svm import LinearSVC

from pp_scope.network import Floats

#: The weight of the unlabelled rows rises to that of the labelled ones by these steps.
_SCHEDULE = np.geomspace(1e-3, 1, 7)
_SWITCHES_PER_STEP = 5


def transductive_margins(train: Any, positive: NDArray[np.bool_], scope: Any, C: float) -> Floats:
    """The margins of the scope's rows, having sought their labels y* together with the hyperplane:

        min ½‖w‖² + C Σᵢ hinge(yᵢ f(xᵢ)) + C* Σⱼ hinge(y*ⱼ f(x*ⱼ))

    As in the original, the scope is given the training rows' share of positives, C* rises in steps, and pairs
    of opposite labels are switched while that lowers the objective. All such pairs are switched at once
    (Sindhwani and Keerthi, 2006), which needs far fewer refits.
    """
    n_train, n_scope = train.shape[0], scope.shape[0]
    both = sparse.vstack([train, scope], format="csr")
    svm = LinearSVC(C=C, loss="hinge", tol=0.05, random_state=0)
    margins: Floats = svm.fit(train, positive).decision_function(scope)
    guess = np.zeros(n_scope, dtype=bool)
    guess[np.argsort(-margins, kind="stable")[: round(positive.mean() * n_scope)]] = True
    for share in _SCHEDULE:
        weights = np.r_[np.ones(n_train), np.full(n_scope, share)]
        for _ in range(_SWITCHES_PER_STEP):
            margins = svm.fit(both, np.r_[positive, guess], sample_weight=weights).decision_function(scope)
            switched = switches(margins, guess)
            if not len(switched):
                break
            guess[switched] ^= True
    return margins


def switches(margins: Floats, guess: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The rows of every pair that meets Joachims's rule: opposite labels, and slacks ξ > 0 that sum above 2."""
    slack = 1 - np.where(guess, margins, -margins)
    order = np.argsort(-slack, kind="stable")
    order = order[slack[order] > 0]
    positives, negatives = order[guess[order]], order[~guess[order]]
    count = min(len(positives), len(negatives))
    pairs = np.stack([positives[:count], negatives[:count]])
    return pairs[:, slack[pairs].sum(axis=0) > 2].ravel()
