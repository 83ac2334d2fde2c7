"""The methods that `compare` can run. Each sees a `Trial`, which has no place for a held-out label."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from pp_scope.errors import InputError
from pp_scope.estimator import ScopeClassifier
from pp_scope.evaluation import numeric, peers
from pp_scope.features.alignment import as_inputs
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Data
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.scope.result import Scope
from pp_scope.target import Target

COMMONEST = "commonest-class"
ON_BASE = ("base", "base-adapted")
#: What a preset of another family takes from the estimator under test. The other settings have their own meanings.
_SHARED = ("text_columns", "categorical_columns", "vector_columns", "missing_values", "class_weight")


@dataclass(frozen=True)
class Trial:
    """Labelled training rows, and the inputs of one held-out scope."""

    train: Data
    y: Any  # labels, among which some classes may be lacking; or an indicator frame of tags
    scope: Data
    target: Target
    rows: FeatureRows  # the features of training's rows, and then of the scope's
    train_scopes: Any  # its windows, if the rows are split by time
    estimator: ScopeClassifier  # unfitted
    fitting: dict[str, Any]  # further arguments of its `fit`
    validation: Any  # for the paper's presets
    other: Any  # the user's own classifier, unfitted; or what that said of the scope, as `adapt` takes it

    @cached_property
    def base(self) -> dict[str, Any]:
        """What the user's own classifier says of the scope."""
        if isinstance(self.other, dict):
            return self.other
        fitted = clone(self.other).fit(self.train, self.y, **_weighing(self.other, self.fitting.get("sample_weight")))
        classes = pd.Index(self.target.classes)
        if not hasattr(fitted, "predict_proba"):
            return {"base_labels": pd.Categorical(fitted.predict(self.scope), classes)}
        proba = pd.DataFrame(fitted.predict_proba(self.scope), columns=fitted.classes_)
        return {"base_proba": proba.reindex(columns=classes, fill_value=0.0)}


def _weighing(estimator: Any, weights: Floats | None) -> dict[str, Floats]:
    """The keyword by which this estimator's ``fit`` takes the weights. In a pipeline, they go to the last step."""
    prefix = ""
    while isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return {} if weights is None else {f"{prefix}sample_weight": weights}


def _preset(name: str, trial: Trial) -> Scope:
    model, train, scope, fitting = clone(trial.estimator), trial.train, trial.scope, trial.fitting
    if name != model.preset and not {name, model.preset} <= set(DEFAULT_PRESETS):
        model = ScopeClassifier(**{key: value for key, value in model.get_params().items() if key in _SHARED})
    if name not in DEFAULT_PRESETS:
        fitting = fitting | {"validation": trial.validation}
    if name not in DEFAULT_PRESETS and model.vector_columns:  # The paper's presets read no vectors.
        train, scope = (pd.DataFrame(as_inputs(part)).drop(columns=[*model.vector_columns]) for part in (train, scope))
        if train.columns.empty:
            raise InputError("the rows hold only vectors, which it cannot read")
        model.set_params(vector_columns=None)
    model.set_params(preset=name, strength=None if name == "flat" else model.strength)
    return model.fit(train, trial.y, exact_labels=True, **fitting).adapt(scope)


def _on_base(trial: Trial) -> ScopeClassifier:
    return clone(trial.estimator).set_params(preset="auto")


def _commonest(trial: Trial) -> Floats:
    return np.tile(pd.get_dummies(trial.y).mean().fillna(0), (trial.rows.n_rows - len(trial.y), 1))


class Method(NamedTuple):
    """``run`` takes a `Trial`; or for the kinds "words" and "numbers", the matrices that such peers read.

    Without ``probabilities``, a method only ranks the classes.
    """

    kind: str
    about: str
    run: Callable[[Any], Scope | Floats]
    probabilities: bool = True


_PRESETS = {
    "flat": "the trained model, with no adapting",
    "auto": "pp_scope's default: flat, adapted to each scope",
    "paper-flat": "the paper's logistic regression",
    "paper-flat-global": "the same, on words in over eight training rows",
    "unseen": "the paper's model, with one variance for all unseen words",
    "unseen-fc": "the same, with less variance for frequent words",
    "context": "unseen-fc, with prior means from neighbouring words",
}
METHODS = {
    "base": Method(
        "base",
        "your own classifier, as it is",
        lambda trial: _on_base(trial).predict_flat_proba(trial.scope, **trial.base),
    ),
    "base-adapted": Method(
        "base", "the same, adapted to each scope", lambda trial: _on_base(trial).adapt(trial.scope, **trial.base)
    ),
    COMMONEST: Method("constant", "training's commonest answer, for every row", _commonest),
    **{name: Method("preset", about, partial(_preset, name)) for name, about in _PRESETS.items()},
    "practitioner": Method(
        "numbers",
        "the best on held-out scopes of five scikit-learn models, as they are or with each scope standardised",
        numeric.practitioner,
        probabilities=False,
    ),
    "self-training": Method("words", "scikit-learn's SelfTrainingClassifier", peers.self_training),
    "label-spreading": Method("words", "scikit-learn's LabelSpreading on nearest neighbours", peers.label_spreading),
    "em-naive-bayes": Method("words", "naive Bayes, refitted on the scope by EM", peers.em_naive_bayes),
    "prior-correction": Method("words", "logistic regression, with class shares found by EM", peers.prior_correction),
    "tsvm": Method("words", "a linear transductive SVM", peers.transductive_svm, probabilities=False),
    "standardised": Method("numbers", "logistic regression, with each scope standardised", numeric.standardised),
    "coral": Method("numbers", "skada's CORAL, which gives training the scope's covariance", numeric.coral),
    "subspace-alignment": Method("numbers", "skada's alignment of principal directions", numeric.subspace_alignment),
    "optimal-transport": Method("numbers", "skada's entropic transport to the scope", numeric.optimal_transport),
    "dense-self-training": Method(
        "numbers", "self-training, with settings for measurements", partial(peers.self_training, C=numeric.FIRM)
    ),
    "extra-trees": Method("numbers", "a tree ensemble, which does not adapt", numeric.extra_trees),
}


_READERS: dict[str, Callable[..., peers.Matrices]] = {"words": peers.weighted_words, "numbers": numeric.measured}


def choose_methods(wanted: Sequence[str] | None, needed: list[str], tabular: bool) -> list[str]:
    """The methods asked for, or else all that suit the rows, and those ``needed``: in the order of `METHODS`."""
    offered = [name for name in METHODS if name in needed or name not in ON_BASE]
    if wanted is None:
        wanted = [name for name in offered if tabular or METHODS[name].kind != "numbers"]
    chosen = {*needed, *np.atleast_1d(wanted).tolist()}
    for name in chosen.difference(offered):
        raise InputError(
            f"there is no method {name!r} among {', '.join(offered)}; base needs your classifier's answers"
        )
    return [name for name in METHODS if name in chosen]


def run_methods(names: Sequence[str], trial: Trial) -> tuple[dict[str, Any], dict[str, str]]:
    """By method: the last fields of a `Marked`; and a status, which is "ok", or why those are flat or absent."""
    answers, statuses = {}, {}
    for name in names:
        read = _READERS.get(METHODS[name].kind)
        excused = (ValueError, MemoryError) if read else InputError  # Another library may fail in its own ways.
        try:
            # What a warning would say of one fit among hundreds, the scores and the status say better.
            with warnings.catch_warnings(action="ignore"):
                result: Any = METHODS[name].run(read(trial.rows, trial.y, trial.train_scopes) if read else trial)
        except excused as error:
            statuses[name] = str(error) or "it ran out of memory"
            continue
        proba, target = getattr(result, "proba", result), getattr(result, "target", trial.target)
        if proba.shape[1] < len(classes := trial.target.classes):  # A class that training lacked gets zeros.
            proba = proba @ np.equal.outer(np.unique(trial.y), classes)
        answers[name] = target.chosen(proba), proba, target.confidence(proba)
        statuses[name] = getattr(result, "status", "ok")
    return answers, statuses
