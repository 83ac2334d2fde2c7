"""The methods that `compare` can run. Each sees a `Trial`, which has no place for a held-out label."""

from __future__ import annotations

import time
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
from pp_scope.evaluation.scoring import Answers
from pp_scope.features.alignment import as_inputs
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Data
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.scope.result import Scope
from pp_scope.target import Target

COMMONEST = "commonest-class"
#: What a preset of another family takes from the estimator under test. The other settings have their own meanings.
_SHARED = ("text_columns", "categorical_columns", "vector_columns", "missing_values", "class_weight")


@dataclass(frozen=True)
class Trial:
    """Labelled training rows, and the inputs of one held-out scope."""

    train: Data
    truth: Any  # class positions, of which training may lack some; or a matrix of tags
    scope: Data
    target: Target
    rows: FeatureRows  # the features of training's rows, and then of the scope's
    train_scopes: Any  # its windows, if the rows are split by time
    estimator: ScopeClassifier  # unfitted
    fitting: dict[str, Any]  # further arguments of its `fit`
    validation: Any  # for the paper's presets
    other: Any  # the user's own classifier, unfitted; or what that said of the scope, as `adapt` takes it

    @property
    def y(self) -> Any:
        """The training labels as the user gave them, since an estimator's settings may name classes."""
        classes = self.target.classes
        return classes[self.truth] if self.target.exclusive else pd.DataFrame(self.truth, columns=classes)

    @cached_property
    def base(self) -> dict[str, Any]:
        """What the user's own classifier says of the scope."""
        if isinstance(self.other, dict):
            return self.other
        fitted = clone(self.other).fit(self.train, self.y, **_weighing(self.other, self.fitting["sample_weight"]))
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
    shares = pd.get_dummies(trial.truth).mean() if trial.target.exclusive else trial.y.mean().fillna(0)
    return np.tile(shares, (trial.rows.n_rows - len(trial.truth), 1))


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
    "dense-self-training": Method("numbers", "self-training, with settings for measurements", numeric.self_training),
    "extra-trees": Method("numbers", "a tree ensemble, which does not adapt", numeric.extra_trees),
}


def choose_methods(wanted: Sequence[str] | None, with_base: bool, preset: str, tabular: bool) -> list[str]:
    """The methods asked for, and those that the recommendation needs, in the order of `METHODS`."""
    if wanted is None:
        wanted = [name for name, method in METHODS.items() if method.kind != "base"]
        wanted = [name for name in wanted if tabular or METHODS[name].kind != "numbers"]
    chosen = {COMMONEST, "flat", "auto", preset, *([wanted] if isinstance(wanted, str) else wanted)}
    for name in chosen - METHODS.keys():
        raise InputError(f"there is no method {name!r}; the methods are {', '.join(METHODS)}")
    if with_base:
        chosen |= {"base", "base-adapted"}
    elif chosen & {"base", "base-adapted"}:
        raise InputError("the method 'base' needs your classifier's probabilities (`base_proba`)")
    return [name for name in METHODS if name in chosen]


class Outcome(NamedTuple):
    """``status`` is "ok", or why these are flat answers."""

    answers: Answers
    status: str = "ok"
    seconds: float = 0.0


def run_methods(names: Sequence[str], trial: Trial) -> dict[str, Outcome | str]:
    """What each method makes of the scope, or why it cannot."""
    outcomes: dict[str, Outcome | str] = {}
    for name in names:
        try:
            # What a warning would say of one fit among hundreds, the scores and the status say better.
            with warnings.catch_warnings(action="ignore"):
                outcomes[name] = _run(METHODS[name], trial)
        except InputError as error:
            outcomes[name] = str(error)
        except (ValueError, MemoryError) as error:
            if METHODS[name].kind not in _READERS:
                raise
            outcomes[name] = f"it failed with {error!r}"
    return outcomes


_READERS: dict[str, Callable[..., peers.Matrices]] = {"words": peers.weighted_words, "numbers": numeric.measured}


def _run(method: Method, trial: Trial) -> Outcome:
    start, read = time.perf_counter(), _READERS.get(method.kind)
    result = method.run(read(trial.rows, trial.truth, trial.train_scopes) if read else trial)
    proba, target, status = (
        (result.proba, result.target, result.status) if isinstance(result, Scope) else (result, trial.target, "ok")
    )
    if proba.shape[1] < (width := len(trial.target.classes)):  # A class that training lacked gets a column of zeros.
        proba = proba @ np.eye(width)[np.unique(trial.truth)]
    return Outcome(Answers(target.chosen(proba), proba, target.confidence(proba)), status, time.perf_counter() - start)
