"""Other ways to use a scope's unlabelled rows. Each returns the scope's probabilities, of shape (n, K).

The defaults are the settings that did best in ``python -m comparisons.peers --tune``.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

from pp_scope.errors import InputError
from pp_scope.evaluation.tsvm import transductive_margins
from pp_scope.learning.linear import penalty
from pp_scope.network import Floats

_EM_STEPS = 100
_EM_TOLERANCE = 1e-4


class Joint(NamedTuple):
    """The training rows and then the scope's, vectorised together; only the former have labels (0 to K−1)."""

    rows: sparse.csr_matrix
    labels: NDArray[np.intp]

    @property
    def train(self) -> sparse.csr_matrix:
        return self.rows[: len(self.labels)]

    @property
    def scope(self) -> sparse.csr_matrix:
        return self.rows[len(self.labels) :]

    @property
    def partial_labels(self) -> NDArray[np.intp]:
        """With −1 for the scope's rows, as scikit-learn's semi-supervised estimators expect."""
        return np.r_[self.labels, np.full(self.rows.shape[0] - len(self.labels), -1)]

    @property
    def class_shares(self) -> Floats:
        return np.bincount(self.labels) / len(self.labels)


def logistic(C: float) -> LogisticRegression:
    return LogisticRegression(**penalty(C), solver="lbfgs", class_weight="balanced", max_iter=500)


def self_training(data: Joint, C: float = 100) -> Floats:
    """scikit-learn's self-training over logistic regression."""
    model = SelfTrainingClassifier(logistic(C)).fit(data.rows, data.partial_labels)
    return np.asarray(model.predict_proba(data.scope))


def label_spreading(data: Joint, neighbours: int = 100, alpha: float = 0.5) -> Floats:
    """scikit-learn's label spreading on a symmetric cosine nearest-neighbour graph, with balanced classes."""

    def graph(rows: Any, _: Any) -> sparse.csr_matrix:
        near = kneighbors_graph(rows, min(neighbours, rows.shape[0] - 1), mode="distance", metric="cosine")
        near.data = np.maximum(1 - near.data, 0)
        return near.maximum(near.T)

    model = LabelSpreading(kernel=graph, alpha=alpha, max_iter=200).fit(data.rows, data.partial_labels)
    mass = model.label_distributions_[len(data.labels) :] / data.class_shares
    mass[mass.sum(axis=1) == 0] = data.class_shares  # rows that no label reaches
    return np.asarray(normalize(mass, "l1"))


def em_naive_bayes(data: Joint, smoothing: float = 0.1, scope_weight: float = 0.03) -> Floats:
    """Multinomial naive Bayes, refitted by EM on the scope's expected labels (Nigam et al., 2000)."""
    if data.rows.min() < 0:
        raise InputError("naive Bayes needs features that are never negative")
    scope, n_classes = data.scope, len(data.class_shares)
    indicators = np.eye(n_classes)[data.labels]
    labelled_counts, labelled_rows = data.train.T @ indicators, indicators.sum(axis=0)
    proba = np.zeros((scope.shape[0], n_classes))
    for _ in range(_EM_STEPS):
        counts = labelled_counts + scope_weight * (scope.T @ proba) + smoothing
        rows = labelled_rows + scope_weight * proba.sum(axis=0)
        previous, proba = proba, softmax(scope @ np.log(counts / counts.sum(axis=0)) + np.log(rows), axis=1)
        if np.abs(proba - previous).max() < _EM_TOLERANCE:
            break
    return proba


def prior_correction(data: Joint, C: float = 1e5) -> Floats:
    """Logistic regression, reweighted to the class shares that EM finds in the scope (Saerens et al., 2002)."""
    return correct_priors(logistic(C).fit(data.train, data.labels).predict_proba(data.scope))


def correct_priors(balanced: Floats) -> Floats:
    """Probabilities made under equal class shares, moved to the shares that make the rows likeliest."""
    proba = balanced
    for _ in range(_EM_STEPS):
        weighted = balanced * proba.mean(axis=0)
        previous, proba = proba, weighted / weighted.sum(axis=1, keepdims=True)
        if np.abs(proba - previous).max() < _EM_TOLERANCE:
            break
    return proba


def transductive_svm(data: Joint, C: float = 1.0) -> Floats:
    """One transductive SVM for two classes, or one for each of more. The result only ranks the classes."""
    train, scope, n_classes = data.train, data.scope, len(data.class_shares)
    positives = [1] if n_classes == 2 else range(n_classes)
    margins = [transductive_margins(train, data.labels == label, scope, C) for label in positives]
    return np.asarray(softmax(np.column_stack([-margins[0], *margins][-n_classes:]), axis=1))
