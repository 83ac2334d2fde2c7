"""The methods that `compare` can run. Each sees a `Trial`, which has no place for a held-out label."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from pp_scope.errors import InputError
from pp_scope.estimator import ScopeClassifier
from pp_scope.evaluation import numeric, peers
from pp_scope.evaluation.tags import Tagged
from pp_scope.features.gauge import Readings, measured_blocks, plain_features
from pp_scope.features.inputs import Inputs, as_inputs
from pp_scope.features.schema import Schema
from pp_scope.features.weighting import FeatureMap, tf_idf
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.scope.result import Scope
from pp_scope.scope.solution import OK
from pp_scope.scope.tags.result import TagScope

_KINDS = ("text", "categorical", "vector")


@dataclass(frozen=True)
class Trial:
    """Labelled training rows, and the inputs of one held-out scope.

    Labels are positions among ``n_classes``, some of which training may lack; or a matrix of tags. ``columns`` holds
    the estimator's ``text_columns`` and the like, and ``outside`` what another classifier said of the scope, as
    `adapt` takes it.
    """

    train: Inputs
    labels: Any
    scope: Inputs
    n_classes: int
    train_scopes: Any = None
    outside: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    classes: Any = None  # the labels that the positions stand for
    fitting: dict[str, Any] = field(default_factory=dict)  # further arguments of `ScopeClassifier.fit`
    estimator: Any = None  # the user's own, unfitted
    given: tuple[Any, Any] | None = None  # the training rows and the scope's, in the form that the user gave

    @property
    def y(self) -> Any:
        """The training labels as the user gave them, since an estimator's settings may name classes."""
        if self.labels.ndim == 2:
            return pd.DataFrame(self.labels, columns=self.classes)
        return self.labels if self.classes is None else self.classes[self.labels]

    @cached_property
    def base(self) -> dict[str, Any]:
        """``outside``; or else what the user's estimator says of the scope, once it is fitted on the training rows."""
        if self.outside:
            return self.outside
        (train, scope), weights = self.given or (self.train, self.scope), self.fitting.get("sample_weight")
        fitted = clone(self.estimator).fit(train, self.y, **_weighing(self.estimator, weights))
        classes = pd.Index(self.classes)
        if not hasattr(fitted, "predict_proba"):
            return {"base_labels": pd.Categorical(fitted.predict(scope), classes)}
        proba = pd.DataFrame(fitted.predict_proba(scope), columns=fitted.classes_)
        return {"base_proba": proba.reindex(columns=classes, fill_value=0.0)}

    @cached_property
    def without_vectors(self) -> Trial:
        """For the peers and the paper's presets, which cannot read embeddings."""
        if not (vectors := list(self.columns.get("vector_columns", ()))):
            return self
        train, scope = (pd.DataFrame(part).drop(columns=vectors) for part in (self.train, self.scope))
        if train.columns.empty:
            raise InputError("the rows hold only vectors, which only flat and auto can read")
        return replace(self, train=train, scope=scope, columns=self.columns | {"vector_columns": ()})

    @cached_property
    def joint(self) -> peers.Joint:
        """What the peers read: the estimator's own features, weighted over training and scope together."""
        parts = [self.without_vectors.train, self.without_vectors.scope]
        both = sparse.vstack(parts, format="csr") if sparse.issparse(self.train) else pd.concat(parts)
        kinds = self.columns.get("text_columns"), self.columns.get("categorical_columns")
        rows = Schema.learn(both, *kinds).read(as_inputs(both))
        features = FeatureMap(tuple(tf_idf(key, b, b.row_counts > 0) for key, b in rows.blocks.items()))
        if not len(features):
            raise InputError("the rows hold no word or feature")
        matrix = features.transform(rows)
        # liblinear takes only 32-bit indices, which this constructor chooses wherever they suffice.
        narrow = sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        return peers.Joint(narrow.sorted_indices(), np.unique(self.labels, return_inverse=True)[1])

    @cached_property
    def measured(self) -> numeric.Measured:
        """What the peers for measurements read: the numeric columns and vectors alone."""
        both = sparse.vstack([self.train, self.scope], format="csr") if sparse.issparse(self.train) else None
        both = as_inputs(pd.concat([self.train, self.scope]) if both is None else both)
        rows = Schema.learn(both, *(self.columns.get(f"{kind}_columns") for kind in _KINDS)).read(both)
        if not (blocks := measured_blocks(rows)):
            raise InputError("the rows hold no measurements")
        train, scope = np.split(Readings.of(rows, plain_features(blocks)).dense(slice(None)), [len(self.labels)])
        return numeric.Measured.of(train, self.labels, scope, self.train_scopes)

    def widen(self, proba: Floats) -> Floats:
        """With a column of zeros for each class that a trained method never saw."""
        if proba.shape[1] == self.n_classes:
            return proba
        return np.asarray(proba @ np.eye(self.n_classes)[np.unique(self.labels)])


def _weighing(estimator: Any, weights: Floats | None) -> dict[str, Floats]:
    """The keyword by which this estimator's ``fit`` takes the weights. In a pipeline, they go to the last step."""
    if weights is None:
        return {}
    prefix = ""
    while isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return {f"{prefix}sample_weight": weights}


class MethodResult(NamedTuple):
    """``status`` is "ok", or why these are flat probabilities. With no ``proba``, it is why there are none."""

    proba: Floats | None
    status: str = OK
    seconds: float = 0.0
    tagged: Tagged | None = None


class Method(NamedTuple):
    """``kind`` is "preset", "base" or "peer". Without ``probabilities``, a method only ranks the classes.

    A ``measured`` one reads measurements alone, and runs unasked only where there are some.
    """

    kind: str
    about: str
    run: Callable[[Trial], Scope | Floats]
    probabilities: bool = True
    measured: bool = False


def _preset(name: str, about: str) -> Method:
    def run(trial: Trial) -> Scope:
        own, classifier, fitting = trial.estimator, ScopeClassifier(name), dict(trial.fitting)
        if name not in (*DEFAULT_PRESETS, getattr(own, "preset", None)):
            trial = trial.without_vectors
        train, scope = trial.train, trial.scope
        if isinstance(own, ScopeClassifier) and (name == own.preset or {name, own.preset} <= set(DEFAULT_PRESETS)):
            classifier = clone(own).set_params(preset=name, strength=None if name == "flat" else own.strength)
            train, scope = trial.given or (train, scope)
        elif isinstance(own, ScopeClassifier) and name in DEFAULT_PRESETS:
            classifier.set_params(embeddings=own.embeddings, class_weight=own.class_weight)
        if name in DEFAULT_PRESETS:
            fitting.pop("validation", None)
        classifier.set_params(**trial.columns).fit(train, trial.y, trial.train_scopes, exact_labels=True, **fitting)
        return classifier.adapt(scope)

    return Method("preset", about, run)


def _peer(function: Callable[[peers.Joint], Floats], about: str, probabilities: bool = True) -> Method:
    return Method("peer", about, lambda trial: function(trial.joint), probabilities)


def _aligner(function: Callable[[numeric.Measured], Floats], about: str) -> Method:
    return Method("peer", about, lambda trial: function(trial.measured), measured=True)


def _base(trial: Trial) -> Floats:
    return ScopeClassifier(**trial.columns).predict_flat_proba(trial.scope, **trial.base)


def _adapt_base(trial: Trial) -> Scope:
    return ScopeClassifier(**trial.columns).adapt(trial.scope, **trial.base)


METHODS = {
    "base": Method("base", "your own classifier, as it is", _base),
    "base-adapted": Method("base", "the same, adapted to each scope", _adapt_base),
    "flat": _preset("flat", "logistic regression, with no adapting"),
    "auto": _preset("auto", "pp_scope's default: flat, adapted to each scope"),
    "paper-flat": _preset("paper-flat", "the paper's logistic regression"),
    "paper-flat-global": _preset("paper-flat-global", "the same, on words in over eight training rows"),
    "unseen": _preset("unseen", "the paper's model, with one variance for all unseen words"),
    "unseen-fc": _preset("unseen-fc", "the same, with less variance for frequent words"),
    "context": _preset("context", "unseen-fc, with prior means from neighbouring words"),
    "self-training": _peer(peers.self_training, "scikit-learn's SelfTrainingClassifier"),
    "label-spreading": _peer(peers.label_spreading, "scikit-learn's LabelSpreading on nearest neighbours"),
    "em-naive-bayes": _peer(peers.em_naive_bayes, "naive Bayes, refitted on the scope by EM"),
    "prior-correction": _peer(peers.prior_correction, "logistic regression, with class shares found by EM"),
    "tsvm": _peer(peers.transductive_svm, "a linear transductive SVM", probabilities=False),
    "standardised": _aligner(numeric.standardised, "logistic regression, with each scope standardised by itself"),
    "coral": _aligner(numeric.coral, "skada's CORAL, which gives training the scope's covariance"),
    "subspace-alignment": _aligner(numeric.subspace_alignment, "skada's alignment of principal directions"),
    "optimal-transport": _aligner(numeric.optimal_transport, "skada's entropic transport of training to the scope"),
    "dense-self-training": _aligner(numeric.self_training, "self-training, with settings for measurements"),
    "extra-trees": _aligner(numeric.extra_trees, "a tree ensemble, which does not adapt"),
}


def choose_methods(
    wanted: Sequence[str] | None, with_base: bool, adapted: str = "auto", measured: bool = False
) -> list[str]:
    """The methods asked for, and those that the recommendation needs, in the order of `METHODS`."""
    wanted = [wanted] if isinstance(wanted, str) else wanted
    for name in wanted or ():
        if name not in METHODS:
            raise InputError(f"there is no method {name!r}; the methods are {', '.join(METHODS)}")
        if METHODS[name].kind == "base" and not with_base:
            raise InputError(f"the method {name!r} needs your classifier's probabilities (`base_proba`)")
    usual = [name for name, method in METHODS.items() if measured or not method.measured]
    chosen = {"flat", "auto", adapted, *(usual if wanted is None else wanted)}
    return [name for name, m in METHODS.items() if (with_base if m.kind == "base" else name in chosen)]


def run_methods(names: Sequence[str], trial: Trial) -> Iterator[MethodResult]:
    """Fit and predict with each in turn. The peers vectorise once, and each is charged that time."""
    shared = 0.0
    for name in names:
        method, start = METHODS[name], time.perf_counter()
        # What a warning would say of one fit among hundreds, the scores and the status say better.
        with warnings.catch_warnings(action="ignore"):
            try:
                if method.kind == "peer" and not (shared or method.measured):
                    _ = trial.joint
                    shared, start = time.perf_counter() - start, time.perf_counter()
                result = method.run(trial)
                proba, status = (result.proba, result.status) if isinstance(result, Scope) else (result, OK)
                tagged = Tagged(result.indicator, proba, result.confidence) if isinstance(result, TagScope) else None
                outcome = MethodResult(trial.widen(proba), status, tagged=tagged)
            except InputError as error:
                outcome = MethodResult(None, str(error))
            except (ValueError, MemoryError) as error:
                if method.kind != "peer":
                    raise
                outcome = MethodResult(None, f"it failed with {error!r}")
        yield outcome._replace(
            seconds=time.perf_counter() - start + shared * (method.kind == "peer" and not method.measured)
        )
