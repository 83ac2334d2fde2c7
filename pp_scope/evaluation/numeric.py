"""The peers for numbers and tables. Each returns the scope's probabilities, of shape (n, K).

Each one's settings are the best of a small grid, on seven public sets of measurements.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import softmax
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from pp_scope.errors import InputError
from pp_scope.evaluation.peers import Matrices, logistic
from pp_scope.features.blocks import FeatureRows
from pp_scope.learning.gauge import measured_blocks
from pp_scope.learning.regression import penalty
from pp_scope.network import Floats
from pp_scope.target import indicator

#: An SVM's time grows as the square of its rows, so it learns from at most this many, as does the choice of a model.
_KERNEL_ROWS = 5_000
_FOLDS = 3
#: The C of a logistic regression that learns from moved or guessed rows.
FIRM = 0.03
_CATEGORIES = 50  # of each column
#: A transport plan has a cell for each pair of rows, so it takes at most this many of each side.
_TRANSPORTED_ROWS = 750
#: Values are cut to this many deviations, since a row far from all others would be sent nowhere.
_FAR = 6.0


class Measured(Matrices):
    """Training's rows and the scope's, standardised by training's, with that mean in an empty cell.

    Both are frames, indexed by scope.
    """

    @classmethod
    def of(cls, train: NDArray[Any], labels: Any, scope: NDArray[Any], train_scopes: Any = None) -> Measured:
        scaler = StandardScaler().fit(train)

        def scaled(rows: NDArray[Any], scopes: Any = None) -> pd.DataFrame:
            values = np.nan_to_num(scaler.transform(rows))
            return pd.DataFrame(values, np.zeros(len(rows)) if scopes is None else scopes, dtype=float)

        return cls(scaled(train, train_scopes), np.unique(labels, return_inverse=True)[1], scaled(scope))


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


def within(rows: pd.DataFrame, pooled: float = 0.1) -> pd.DataFrame:
    """Standardised within each scope, which the index names. A share of each variance is that of all the columns."""
    scopes = rows.groupby(level=0)
    variance = scopes.transform("var", ddof=0).to_numpy()
    variance = (1 - pooled) * variance + pooled * variance.mean(axis=1, keepdims=True)
    return (rows - scopes.transform("mean")) / np.sqrt(variance + 1e-9)


def practitioner(data: Measured) -> Floats:
    """What a capable user of scikit-learn would do. The result only ranks the classes.

    Five models are each tried on the rows as they are, and on rows that are standardised within each scope. The one
    that errs least on held-out training scopes predicts the new scope.
    """
    (train, labels, scope), width = data, data.train.shape[1]
    boosting = {"max_iter": 40, "learning_rate": 0.15, "max_bins": 32, "max_leaf_nodes": 12}
    models = (
        LogisticRegression(**penalty(min(1, 30 / width)), max_iter=200),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2),
        SVC(C=3),
        ExtraTreesClassifier(100, random_state=0),
        HistGradientBoostingClassifier(**boosting, max_features=min(1.0, 20 / width), random_state=0),
    )
    steps = Pipeline([("common", StandardScaler().set_output(transform="pandas")), ("each", None), ("model", SVC())])
    rows = _sample(labels, _KERNEL_ROWS)
    groups = train.index[rows] if train.index[rows].nunique() > 1 else rows
    grid = {"each": [None, FunctionTransformer(within)], "model": models}
    # A model for which a fold has too few rows loses to the others.
    search = GridSearchCV(steps, grid, cv=GroupKFold(min(len(set(groups)), _FOLDS)), refit=False, error_score=0)
    each, model = search.fit(train.iloc[rows], labels[rows], groups=groups).best_params_.values()
    if each:
        train, scope = within(train), within(scope)
    if isinstance(model, SVC):
        margins = model.fit(train.iloc[rows], labels[rows]).decision_function(scope)
        shares = softmax(margins if margins.ndim == 2 else np.outer(margins, [-1, 1]), axis=1)
    else:
        shares = model.fit(train, labels).predict_proba(scope)
    # Half goes to the predicted class, which for an SVM need not be that of the highest margin.
    return np.asarray(shares + indicator(model.predict(scope), shares.shape[1])) / 2


def _sample(labels: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """About so many random rows, in their order, with one of each class among them."""
    drawn = np.random.default_rng(0).permutation(len(labels))[:most]
    return np.union1d(drawn, np.unique(labels, return_index=True)[1])


def standardised(data: Measured) -> Floats:
    """Logistic regression, once each scope has lost its own mean and deviation."""
    return logistic(1).fit(within(data.train, 0), data.labels).predict_proba(within(data.scope, 0))


def coral(data: Measured) -> Floats:
    """Training's rows are given the scope's covariance (Sun, Feng and Saenko, 2016)."""
    return _aligned(data, FIRM, "CORALAdapter")


def subspace_alignment(data: Measured) -> Floats:
    """Training's principal directions are turned to the scope's (Fernando et al., 2013)."""
    components = min(40, *data.train.shape, len(data.scope))
    return _aligned(data, FIRM, "SubspaceAlignmentAdapter", n_components=components, random_state=0)


def optimal_transport(data: Measured) -> Floats:
    """Training's rows are moved onto the scope's by entropic transport (Courty et al., 2017)."""
    kept = _sample(data.labels, _TRANSPORTED_ROWS)
    sample = Measured(data.train.iloc[kept].clip(-_FAR, _FAR), data.labels[kept], data.scope.clip(-_FAR, _FAR))
    return _aligned(
        sample, 1, "EntropicOTMappingAdapter", _TRANSPORTED_ROWS, reg_e=0.1, norm="median", max_iter=100, tol=1e-3
    )


def extra_trees(data: Measured) -> Floats:
    """A tree ensemble, which does not adapt, but needs no class to be a cluster."""
    trees = ExtraTreesClassifier(200, min_samples_leaf=5, class_weight="balanced", random_state=0)
    return trees.fit(data.train, data.labels).predict_proba(data.scope)


def _aligned(data: Measured, C: float, adapter: str, most: int | None = None, **settings: Any) -> Floats:
    """Logistic regression after one of skada's adapters, which is fitted on at most so many rows of the scope."""
    with config_context(enable_metadata_routing=True):  # Importing skada would otherwise set this for good.
        try:
            import skada
        except ImportError:
            raise InputError("it needs skada: pip install skada") from None
        seen, fitted = np.random.default_rng(0).permutation(data.scope)[:most], getattr(skada, adapter)(**settings)
        domains = np.repeat([1, -1], [len(data.train), len(seen)])
        train = fitted.fit_transform(np.vstack([data.train, seen]), sample_domain=domains)[domains > 0]
        scope = fitted.transform(data.scope, sample_domain=np.full(len(data.scope), -1))
    return logistic(C).fit(np.nan_to_num(train), data.labels).predict_proba(scope)
