"""Other ways to use a scope's unlabelled rows. Each returns the scope's probabilities, of shape (n, K).

Each one's defaults are the best of a small grid, on public corpora of news, reviews and web pages.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import LinearSVC

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureMap, FeatureRows, tf_idf
from pp_scope.learning.regression import penalty
from pp_scope.network import Floats

_EM_STEPS = 100
_EM_TOLERANCE = 1e-4
#: In the transductive SVM, the weight of the unlabelled rows rises to that of the labelled ones by these steps.
_SCHEDULE = np.geomspace(1e-3, 1, 7)
_SWITCHES_PER_STEP = 5


class Matrices(NamedTuple):
    """What a peer reads: training's rows, with their labels from 0 to K−1; and the new scope's rows."""

    train: Any
    labels: NDArray[np.intp]
    scope: Any

    def together(self) -> tuple[Any, NDArray[np.intp]]:
        """All the rows, with the label −1 for the scope's, as scikit-learn's semi-supervised estimators expect."""
        stack = sparse.vstack if sparse.issparse(self.train) else np.vstack
        return stack([self.train, self.scope]), np.r_[self.labels, np.full(self.scope.shape[0], -1)]


def weighted_words(rows: FeatureRows, labels: Any, train_scopes: Any = None) -> Matrices:
    """The estimator's own features but for vectors, weighted over training's rows and the scope's, which follow."""
    blocks = {key: block for key, block in rows.blocks.items() if block.kind != "embedding"}
    features = FeatureMap(tuple(tf_idf(key, block, block.row_counts > 0) for key, block in blocks.items()))
    if not len(features):
        raise InputError("the rows hold no word or feature that it can read")
    matrix, n = features.transform(rows), len(labels)
    # liblinear takes only 32-bit indices, which this constructor chooses wherever they suffice.
    matrix = sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape).sorted_indices()
    return Matrices(matrix[:n], np.unique(labels, return_inverse=True)[1], matrix[n:])


def logistic(C: float) -> LogisticRegression:
    return LogisticRegression(**penalty(C), solver="lbfgs", class_weight="balanced", max_iter=500)


def self_training(data: Matrices, C: float = 100) -> Floats:
    """scikit-learn's self-training over logistic regression."""
    return SelfTrainingClassifier(logistic(C)).fit(*data.together()).predict_proba(data.scope)


def label_spreading(data: Matrices, neighbours: int = 100, alpha: float = 0.5) -> Floats:
    """scikit-learn's label spreading on a symmetric cosine nearest-neighbour graph, with balanced classes."""

    def graph(rows: Any, _: Any) -> sparse.csr_matrix:
        near = kneighbors_graph(rows, min(neighbours, rows.shape[0] - 1), mode="distance", metric="cosine")
        near.data = np.maximum(1 - near.data, 0)
        return near.maximum(near.T)

    model = LabelSpreading(kernel=graph, alpha=alpha, max_iter=200).fit(*data.together())
    sizes = np.bincount(data.labels)
    mass = model.label_distributions_[len(data.labels) :] / sizes
    mass[mass.sum(axis=1) == 0] = sizes  # rows that no label reaches
    return normalize(mass, "l1")


def em_naive_bayes(data: Matrices, smoothing: float = 0.1, scope_weight: float = 0.03) -> Floats:
    """Multinomial naive Bayes, refitted by EM on the scope's expected labels (Nigam et al., 2000)."""
    if data.together()[0].min() < 0:
        raise InputError("naive Bayes needs features that are never negative")
    scope, indicators = data.scope, np.eye(data.labels.max() + 1)[data.labels]
    labelled = data.train.T @ indicators + smoothing

    def step(proba: Floats) -> Floats:
        counts, rows = labelled + scope_weight * (scope.T @ proba), indicators.sum(0) + scope_weight * proba.sum(0)
        return softmax(scope @ np.log(counts / counts.sum(axis=0)) + np.log(rows), axis=1)

    return _em(step, np.zeros((scope.shape[0], indicators.shape[1])))


def prior_correction(data: Matrices, C: float = 1e5) -> Floats:
    """Logistic regression, reweighted to the class shares that EM finds in the scope (Saerens et al., 2002)."""
    balanced = logistic(C).fit(data.train, data.labels).predict_proba(data.scope)
    return _em(lambda proba: normalize(balanced * proba.mean(axis=0), "l1"), balanced)


def _em(step: Callable[[Floats], Floats], proba: Floats) -> Floats:
    for _ in range(_EM_STEPS):
        previous, proba = proba, step(proba)
        if abs(proba - previous).max() < _EM_TOLERANCE:
            break
    return proba


def transductive_svm(data: Matrices, C: float = 1.0) -> Floats:
    """One linear transductive SVM (Joachims, 1999) for two classes, or one for each of more."""
    if data.labels.max() == 1:
        return softmax(np.outer(transductive_margins(data, 1, C), [-1, 1]), axis=1)
    return softmax([transductive_margins(data, label, C) for label in np.unique(data.labels)], axis=0).T


def transductive_margins(data: Matrices, label: int, C: float) -> Floats:
    """The margins of the scope's rows for one class, having sought their labels y* together with the hyperplane:

        min ½‖w‖² + C Σᵢ hinge(yᵢ f(xᵢ)) + C* Σⱼ hinge(y*ⱼ f(x*ⱼ))

    As in the original, the scope is given the training rows' share of positives, C* rises in steps, and pairs
    of opposite labels are switched while that lowers the objective. All such pairs are switched at once
    (Sindhwani and Keerthi, 2006), which needs far fewer refits.
    """
    (both, labels), positive = data.together(), data.labels == label
    svm = LinearSVC(C=C, loss="hinge", tol=0.05, random_state=0)
    margins: Floats = svm.fit(data.train, positive).decision_function(data.scope)
    guess = rankdata(-margins, "ordinal") <= round(positive.mean() * len(margins))
    for share in _SCHEDULE:
        for _ in range(_SWITCHES_PER_STEP):
            svm.fit(both, np.r_[positive, guess], np.where(labels < 0, share, 1))
            if not (switched := switches(margins := svm.decision_function(data.scope), guess)):
                break
            guess[switched] ^= True
    return margins


def switches(margins: Floats, guess: NDArray[np.bool_]) -> list[int]:
    """The rows of every pair that meets Joachims's rule: opposite labels, and slacks ξ > 0 that sum above 2."""
    slack = 1 - np.where(guess, margins, -margins)
    order = np.argsort(-slack, kind="stable")[: (slack > 0).sum()]
    pairs = zip(order[guess[order]], order[~guess[order]], strict=False)
    return [row for pair in pairs if slack.take(pair).sum() > 2 for row in pair]
