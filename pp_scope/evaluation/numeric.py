"""The peers for numbers and tables. Each returns the scope's probabilities, of shape (n, K).

Each one's defaults are the best of a small grid, on seven public sets of measurements.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

from pp_scope.errors import InputError
from pp_scope.evaluation import peers
from pp_scope.evaluation.peers import Matrices, logistic
from pp_scope.features.blocks import FeatureRows
from pp_scope.learning.gauge import measured_blocks
from pp_scope.learning.regression import penalty
from pp_scope.network import Floats

#: An SVM's time grows as the square of its rows, so it learns from at most this many, as does the choice of a model.
_KERNEL_ROWS = 5_000
_FOLDS = 3
_CATEGORIES = 50  # of each column
#: A transport plan has a cell for each pair of rows, so it takes at most this many of each side.
_TRANSPORTED_ROWS = 750
#: Values are cut to this many deviations, since a row far from all others would be sent nowhere.
_FAR = 6.0


class Measured(Matrices):
    """Training's rows and the scope's, standardised by training's, with that mean in an empty cell."""

    @classmethod
    def of(cls, train: NDArray[Any], labels: Any, scope: NDArray[Any], train_scopes: Any = None) -> Measured:
        scaler = StandardScaler().fit(train)
        train, scope = (np.nan_to_num(scaler.transform(part).astype(float)) for part in (train, scope))
        groups = np.zeros(len(train)) if train_scopes is None else np.asarray(train_scopes)
        return cls(train, np.unique(labels, return_inverse=True)[1], scope, groups)


def measured(rows: FeatureRows, labels: Any, train_scopes: Any) -> Measured:
    """The numbers, vectors and commonest categories of training's rows, and of the scope's, which follow."""
    columns = [block.values for block in measured_blocks(rows).values()]
    for block in rows.blocks.values():
        if block.kind == "categories":
            columns.append(block.values[:, np.argsort(-block.row_counts, kind="stable")[:_CATEGORIES]])
    if not columns:
        raise InputError("the rows hold no numbers or categories")
    train, scope = np.split(sparse.hstack(columns).toarray(), [len(labels)])
    return Measured.of(train, labels, scope, train_scopes)


def within(rows: Floats) -> Floats:
    """One scope's rows less their mean, over their deviation. A tenth of each variance is that of all the columns."""
    variance = rows.var(axis=0)
    return np.asarray((rows - rows.mean(axis=0)) / np.sqrt(0.9 * variance + 0.1 * variance.mean() + 1e-9))


def practitioner(data: Measured) -> Floats:
    """What a capable user of scikit-learn would do. The result only ranks the classes.

    Five models are each tried on the rows as they are, and on rows that are standardised within each scope. The one
    that errs least on held-out training scopes predicts the new scope.
    """
    width = data.train.shape[1]
    boosting = {"max_iter": 40, "learning_rate": 0.15, "max_bins": 32, "max_leaf_nodes": 12}
    models = (
        LogisticRegression(**penalty(min(1, 30 / width)), max_iter=200),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2),
        SVC(C=3),
        ExtraTreesClassifier(100, random_state=0),
        HistGradientBoostingClassifier(**boosting, max_features=min(1.0, 20 / width), random_state=0),
    )
    candidates = list(product((False, True), models))
    errors = np.zeros(len(candidates))
    rows = _sample(data.labels, _KERNEL_ROWS)
    groups = data.train_scopes[rows] if len(set(data.train_scopes[rows])) > 1 else np.arange(len(rows))
    for kept, held in GroupKFold(min(len(set(groups)), _FOLDS)).split(rows, groups=groups):
        kept, held = rows[kept], rows[held]
        if len(set(data.labels[kept])) > 1:
            fold = Measured.of(data.train[kept], data.labels[kept], data.train[held], data.train_scopes[kept])
            for number, candidate in enumerate(candidates):
                ranking = _ranking(fold, data.train_scopes[held], *candidate)
                errors[number] += np.mean(np.unique(data.labels[kept])[ranking.argmax(axis=1)] != data.labels[held])
    return _ranking(data, np.zeros(len(data.scope)), *candidates[errors.argmin()])


def _ranking(data: Measured, scopes: Any, standardise: bool, model: Any) -> Floats:
    """Half goes to the predicted class, which for an SVM need not be that of the highest margin."""
    train, scope = data.train, data.scope
    if standardise:
        train, scope = _each_scope(within, train, data.train_scopes), _each_scope(within, scope, scopes)
    rows = _sample(data.labels, _KERNEL_ROWS if isinstance(model, SVC) else len(train))
    try:
        model.fit(train[rows], data.labels[rows])
    except ValueError:  # Too few rows for this model, which then loses to the others.
        model = DummyClassifier().fit(train, data.labels)
    if isinstance(model, SVC):
        margins = model.decision_function(scope)
        shares = softmax(margins if margins.ndim == 2 else np.outer(margins, [-1, 1]), axis=1)
    else:
        shares = model.predict_proba(scope)
    return np.asarray((shares + (model.predict(scope)[:, None] == model.classes_)) / 2)


def _each_scope(standardise: Callable[[Floats], Floats], rows: Floats, scopes: Any) -> Floats:
    result = rows.copy()
    for name in np.unique(scopes):
        result[scopes == name] = standardise(rows[scopes == name])
    return result


def _sample(labels: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """About so many random rows, in their order, with one of each class among them."""
    drawn = np.random.default_rng(0).permutation(len(labels))[:most]
    return np.union1d(drawn, np.unique(labels, return_index=True)[1])


def standardised(data: Measured, C: float = 1.0) -> Floats:
    """Logistic regression, once each scope has lost its own mean and deviation."""
    fitted = logistic(C).fit(_each_scope(scale, data.train, data.train_scopes), data.labels)
    return np.asarray(fitted.predict_proba(scale(data.scope)))


def coral(data: Measured, shrinkage: float | str = "auto", C: float = 0.03) -> Floats:
    """Training's rows are given the scope's covariance (Sun, Feng and Saenko, 2016)."""
    return _aligned(data, C, "CORALAdapter", reg=shrinkage)


def subspace_alignment(data: Measured, components: int = 40, C: float = 0.03) -> Floats:
    """Training's principal directions are turned to the scope's (Fernando et al., 2013)."""
    components = min(components, *data.train.shape, len(data.scope))
    return _aligned(data, C, "SubspaceAlignmentAdapter", n_components=components, random_state=0)


def optimal_transport(data: Measured, blur: float = 0.1, C: float = 1.0) -> Floats:
    """Training's rows are moved onto the scope's by entropic transport (Courty et al., 2017)."""
    kept = _sample(data.labels, _TRANSPORTED_ROWS)
    train, scope = (rows.clip(-_FAR, _FAR) for rows in (data.train[kept], data.scope))
    sample = data._replace(train=train, labels=data.labels[kept], scope=scope)
    settings = {"reg_e": blur, "norm": "median", "max_iter": 100, "tol": 1e-3}
    return _aligned(sample, C, "EntropicOTMappingAdapter", _TRANSPORTED_ROWS, **settings)


def self_training(data: Measured, C: float = 0.03) -> Floats:
    return peers.self_training(data, C)


def extra_trees(data: Measured, leaf: int = 5) -> Floats:
    """A tree ensemble, which does not adapt, but needs no class to be a cluster."""
    trees = ExtraTreesClassifier(200, min_samples_leaf=leaf, class_weight="balanced", random_state=0)
    return np.asarray(trees.fit(data.train, data.labels).predict_proba(data.scope))


def _aligned(data: Measured, C: float, adapter: str, most: int | None = None, **settings: Any) -> Floats:
    """Logistic regression after one of skada's adapters, which is fitted on at most so many rows of the scope."""
    with config_context(enable_metadata_routing=True):  # Importing skada would otherwise set this for good.
        try:
            import skada
        except ImportError:
            raise InputError("it needs skada: pip install skada") from None
        seen = data.scope if most is None else np.random.default_rng(0).permutation(data.scope)[:most]
        domains, fitted = np.repeat([1, -1], [len(data.train), len(seen)]), getattr(skada, adapter)(**settings)
        train = fitted.fit_transform(np.vstack([data.train, seen]), sample_domain=domains)[: len(data.train)]
        scope = fitted.transform(data.scope, sample_domain=np.full(len(data.scope), -1))
    return np.asarray(logistic(C).fit(np.nan_to_num(train), data.labels).predict_proba(scope))
