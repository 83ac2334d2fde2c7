"""The peers for measurements. Each returns the scope's probabilities, of shape (n, K).

The defaults are the settings that did best in ``python -m comparisons.measurement_peers``.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

from pp_scope.errors import InputError
from pp_scope.evaluation.peers import logistic
from pp_scope.network import Floats

#: A transport plan has a cell for each pair of rows, so it takes at most this many of each side.
_TRANSPORTED_ROWS = 750
#: Values are cut to this many deviations, since a row far from all others would be sent nowhere.
_FAR = 6.0


class Measured(NamedTuple):
    """Training's measurements and the scope's, standardised by training's, with that mean in an empty cell."""

    train: Floats
    labels: NDArray[np.intp]
    scope: Floats
    train_scopes: NDArray[Any]

    @classmethod
    def of(cls, train: NDArray[Any], labels: Any, scope: NDArray[Any], train_scopes: Any = None) -> Measured:
        scaler = StandardScaler().fit(train)
        train, scope = (np.nan_to_num(scaler.transform(part).astype(float)) for part in (train, scope))
        groups = np.zeros(len(train)) if train_scopes is None else np.asarray(train_scopes)
        return cls(train, np.unique(labels, return_inverse=True)[1], scope, groups)


def standardised(data: Measured, scale: bool = True, C: float = 1.0) -> Floats:
    """Logistic regression, once each scope has lost its own mean, and with ``scale`` its own deviation."""
    train, scaler = data.train.copy(), StandardScaler(with_std=scale)
    for name in np.unique(data.train_scopes):
        train[data.train_scopes == name] = scaler.fit_transform(train[data.train_scopes == name])
    return np.asarray(logistic(C).fit(train, data.labels).predict_proba(scaler.fit_transform(data.scope)))


def coral(data: Measured, shrinkage: float | str = "auto", C: float = 0.03) -> Floats:
    """Training's rows are given the scope's covariance (Sun, Feng and Saenko, 2016)."""
    return _aligned(data, C, "CORALAdapter", reg=shrinkage)


def subspace_alignment(data: Measured, components: int = 40, C: float = 0.03) -> Floats:
    """Training's principal directions are turned to the scope's (Fernando et al., 2013)."""
    components = min(components, *data.train.shape, len(data.scope))
    return _aligned(data, C, "SubspaceAlignmentAdapter", n_components=components, random_state=0)


def optimal_transport(data: Measured, blur: float = 0.1, C: float = 1.0) -> Floats:
    """Training's rows are moved onto the scope's by entropic transport (Courty et al., 2017)."""
    kept = np.random.default_rng(0).permutation(len(data.train))[:_TRANSPORTED_ROWS]
    kept = np.union1d(kept, np.unique(data.labels, return_index=True)[1])
    train, scope = (rows.clip(-_FAR, _FAR) for rows in (data.train[kept], data.scope))
    sample = data._replace(train=train, labels=data.labels[kept], scope=scope)
    settings = {"reg_e": blur, "norm": "median", "max_iter": 100, "tol": 1e-3}
    return _aligned(sample, C, "EntropicOTMappingAdapter", _TRANSPORTED_ROWS, **settings)


def self_training(data: Measured, C: float = 0.03) -> Floats:
    """scikit-learn's self-training over logistic regression."""
    rows, labels = np.vstack([data.train, data.scope]), np.r_[data.labels, np.full(len(data.scope), -1)]
    return np.asarray(SelfTrainingClassifier(logistic(C)).fit(rows, labels).predict_proba(data.scope))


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
