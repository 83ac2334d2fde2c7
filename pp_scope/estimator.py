"""The scikit-learn face."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.inputs import Inputs, as_inputs, take
from pp_scope.features.labels import as_labels, encode_labels, encode_scopes
from pp_scope.features.schema import Schema
from pp_scope.io.output import PathLike
from pp_scope.learning.default.auto import Auto
from pp_scope.learning.recipe import PRESETS, Settings, Training, fit_recipe
from pp_scope.learning.trained import Trained, base_classes, proba_classes
from pp_scope.network import Floats
from pp_scope.scope.adaptation import adapt
from pp_scope.scope.result import Scope
from pp_scope.storage import archive


class ScopeClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression that learns each new scope's own features while it predicts that scope.

    Parameters
    ----------
    preset
        "auto", the default; "flat", its global model alone; or one of the paper's models: "paper-flat",
        "paper-flat-global", "unseen", "unseen-fc" and "context".
    base
        A fitted classifier or pipeline to adapt, in place of the flat model. It is never refitted.
    strength
        The coupling strength ρ, instead of the preset's choice. Zero turns adapting off.
    local_columns
        The only features that may be local: words, column names, or positions in a matrix.
    text_columns, categorical_columns
        The kind of a DataFrame's columns, where it should not be guessed.
    embeddings
        A sentence-embedding model in ONNX form, as a name on the Hugging Face hub or a folder.
    C
        The inverse penalty of the logistic regression, instead of one chosen from the training data.
    options
        Settings of the paper's presets.
    n_jobs
        The number of processes that share the scopes in `predict`.

    Attributes
    ----------
    classes_
        The labels, in the order of the columns of `predict_proba`.
    input_columns_
        The columns that the model reads, by kind: "text", "categorical" and "numeric".
    metadata_
        Plain values of the user's own, which are saved with the model.
    """

    model_: Trained

    __metadata_request__fit: ClassVar = {"scopes": True}
    __metadata_request__predict: ClassVar = {"scopes": True}
    __metadata_request__predict_proba: ClassVar = {"scopes": True}
    __metadata_request__score: ClassVar = {"scopes": True}

    def __init__(
        self,
        preset: str = "auto",
        *,
        base: Any = None,
        strength: float | None = None,
        local_columns: Sequence[Any] | None = None,
        text_columns: Sequence[str] | None = None,
        categorical_columns: Sequence[str] | None = None,
        embeddings: PathLike | None = None,
        C: float | None = None,
        options: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.preset = preset
        self.base = base
        self.strength = strength
        self.local_columns = local_columns
        self.text_columns = text_columns
        self.categorical_columns = categorical_columns
        self.embeddings = embeddings
        self.C = C
        self.options = options
        self.n_jobs = n_jobs

    @property
    def classes_(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this ScopeClassifier is not fitted yet: call fit, or give base or base_proba")
        return self.model_.classes if hasattr(self, "model_") else base_classes(self.base)

    def fit(self, X: Any, y: Any, scopes: Any = None, validation: tuple[Any, Any] | None = None) -> ScopeClassifier:
        """Learn the global model from texts, a DataFrame or a matrix.

        ``scopes`` gives each training row's scope. ``validation`` is a labelled scope, (X, y), on which the
        paper's presets choose their variances.
        """
        inputs = as_inputs(X)
        n_rows = inputs.shape[0]
        classes, labels = encode_labels(as_labels(y, n_rows))
        groups = None if scopes is None else encode_scopes(scopes, n_rows)
        if self.base is not None:
            model = self._untrained(inputs, base_classes(self.base))
            self._settings(model.schema)
            _positions(classes, model.classes, "y")
        else:
            schema = Schema.learn(inputs, self.text_columns, self.categorical_columns)
            training = Training(self._settings(schema), schema.read(inputs), labels, len(classes), groups)
            if validation is not None:
                rows = schema.read(as_inputs(validation[0]))
                truth = _positions(as_labels(validation[1], rows.n_rows), classes, "validation")
                training = replace(training, validation=(rows, truth))
            model = Trained(classes, schema, fit_recipe(training))
        self._adopt(model, with_scopes=groups is not None and groups.max() > 0, metadata={})
        return self

    def adapt(self, X: Any, known_labels: Any = None, base_proba: Any = None, class_mix: Any = None) -> Scope:
        """Infer one scope's labels and local weights together. The classifier is unchanged.

        ``known_labels`` is {row position: label}. ``base_proba`` holds another classifier's probabilities to
        start from, and needs no `fit`. ``class_mix`` is {class: share}, for a user who knows it.
        """
        X, inputs, model = self._prepare(X, base_proba)
        settings = self._settings(model.schema)
        return _announced(adapt(model, settings, inputs, model.base_proba(X, base_proba), known_labels, class_mix))

    def predict_proba(self, X: Any, scopes: Any = None, base_proba: Any = None) -> Floats:
        """Adapt to each scope and predict its rows jointly. With no ``scopes``, all rows are one scope."""
        X, inputs, model = self._prepare(X, base_proba)
        settings, given = self._settings(model.schema), model.base_proba(X, base_proba)
        if scopes is None:
            if getattr(self, "fitted_with_scopes_", False):
                message = "the model was fitted with scopes but got none here, so all rows are pooled as one"
                warnings.warn(message, ScopeWarning, stacklevel=2)
            return _announced(adapt(model, settings, inputs, given)).proba
        groups = encode_scopes(scopes, inputs.shape[0])
        if given is not None and len(given) != len(groups):
            raise InputError(f"base_proba has {len(given)} rows, but X has {len(groups)}")
        if (groups < 0).any():
            message = f"{(groups < 0).sum()} rows have a blank scope id, and get flat predictions"
            warnings.warn(message, ScopeWarning, stacklevel=2)
        members = pd.Series(groups).groupby(groups).indices
        results = Parallel(self.n_jobs)(
            delayed(_predict_scope)(
                replace(model, base=None),
                settings if group >= 0 else None,
                take(inputs, rows),
                None if given is None else given[rows],
            )
            for group, rows in members.items()
        )
        proba = np.empty((len(groups), len(model.classes)))
        for rows, (part, caught) in zip(members.values(), results, strict=True):
            proba[rows] = part
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
        return proba

    def predict(self, X: Any, scopes: Any = None, base_proba: Any = None) -> Any:
        """The most probable class under `predict_proba`."""
        positions = self.predict_proba(X, scopes, base_proba).argmax(axis=1)
        return self._classes(base_proba)[positions]

    def predict_flat_proba(self, X: Any, base_proba: Any = None) -> Floats:
        """The probabilities before adapting."""
        X, inputs, model = self._prepare(X, base_proba)
        return softmax(model.logits(model.read(inputs), model.base_proba(X, base_proba)), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None, scopes: Any = None) -> float:
        """The accuracy of `predict`."""
        return float(accuracy_score(y, self.predict(X, scopes), sample_weight=sample_weight))

    def save(self, path: PathLike) -> None:
        """Write the model as one file, without ``base``. `pp_scope.load` opens it."""
        if not hasattr(self, "model_"):
            raise NotFittedError("there is no model to save: call fit, or save the scope that adapt returns")
        archive.save(self, path)

    def to_record(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False) | {"base": None, "embeddings": self._embeddings()}
        return {
            "parameters": parameters,
            "model": self.model_,
            "with_scopes": self.fitted_with_scopes_,
            "metadata": self.metadata_,
        }

    @classmethod
    def from_record(cls, parameters: dict[str, Any], **state: Any) -> ScopeClassifier:
        classifier = cls(**parameters)
        classifier._adopt(**state)
        return classifier

    def use_base(self, base: Any) -> None:
        self.model_, self.base = self.model_.with_base(base), base

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_") or self.base is not None

    def __sklearn_clone__(self) -> ScopeClassifier:
        """As usual, except that ``base`` stays fitted."""
        bare = copy.copy(self).set_params(base=None)
        return super(ScopeClassifier, bare).__sklearn_clone__().set_params(base=self.base)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _adopt(self, model: Trained, with_scopes: bool, metadata: dict[str, Any]) -> None:
        schema = model.schema
        self.model_, self.metadata_ = model, metadata
        self.fitted_with_scopes_ = bool(with_scopes)
        self.input_columns_ = {kind: list(getattr(schema, kind)) for kind in ("text", "categorical", "numeric")}
        self.n_features_in_ = len(schema.text + schema.categorical) + (schema.numbers.width if schema.numbers else 0)

    def _classes(self, base_proba: Any) -> Any:
        return self.classes_ if self.__sklearn_is_fitted__() or base_proba is None else proba_classes(base_proba)

    def _prepare(self, X: Any, base_proba: Any) -> tuple[Any, Inputs, Trained]:
        classes = self._classes(base_proba)
        X = list(X) if isinstance(X, Iterator) else X
        inputs = as_inputs(X)
        return X, inputs, self.model_ if hasattr(self, "model_") else self._untrained(inputs, classes)

    def _untrained(self, inputs: Inputs, classes: Any) -> Trained:
        if self.preset not in ("auto", "flat"):
            raise InputError(f"base and base_proba with no training need the preset 'auto'; got {self.preset!r}")
        schema = Schema.learn(inputs, self.text_columns, self.categorical_columns)
        return Trained(classes, schema, Auto(), self.base)

    def _embeddings(self) -> str | None:
        return None if self.embeddings is None else str(self.embeddings)

    def _settings(self, schema: Schema) -> Settings:
        if not isinstance(self.preset, str) or self.preset not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}; got {self.preset!r}")
        if self.strength is not None and not (isinstance(self.strength, Real) and 0 <= self.strength < np.inf):
            raise InputError(f"strength must be a number, zero or more; got {self.strength!r}")
        if self.C is not None and not (isinstance(self.C, Real) and 0 < self.C < np.inf):
            raise InputError(f"C must be a positive number; got {self.C!r}")
        if self.options is not None and not isinstance(self.options, Mapping):
            raise InputError(f"options must be a dict; got {self.options!r}")
        local = None if self.local_columns is None else _local_names(self.local_columns, schema)
        return Settings(self.preset, self.strength, local, self._embeddings(), self.C, dict(self.options or {}))


def _local_names(columns: Any, schema: Schema) -> list[Any]:
    """Positions become the names of their features. Any word is allowed, since a scope may yet bring it."""
    names: Any = [columns] if isinstance(columns, str | Integral) else columns
    if not isinstance(names, slice):
        names = list(names)
    if schema.text or schema.categorical or not schema.numbers:
        if isinstance(names, slice):
            raise InputError("local_columns can be a slice only for a matrix; list the words or columns")
        return [str(name) for name in names]
    known = schema.numeric or range(schema.numbers.width)
    if isinstance(names, slice):
        return list(known[names])
    if np.asarray(names).dtype == bool and len(names) == len(known):
        names = np.flatnonzero(names)
    for name in names:
        if not (-len(known) <= int(name) < len(known) if isinstance(name, Integral) else name in schema.numeric):
            raise InputError(f"local_columns names {name!r}, which is none of the {len(known)} columns of X")
    return [known[int(name)] if isinstance(name, Integral) else name for name in names]


def _positions(labels: Any, classes: Any, source: str) -> Any:
    positions = pd.Index(classes).get_indexer(labels)
    if (positions < 0).any():
        raise InputError(f"{source} has the label {labels.tolist()[positions.argmin()]!r}, which is not a class")
    return positions


def _predict_scope(
    model: Trained, settings: Settings | None, inputs: Inputs, base_proba: Floats | None
) -> tuple[Floats, list[Any]]:
    """The scope's probabilities (flat, with no settings), and its warnings, which a worker would lose."""
    if settings is None:
        return softmax(model.logits(model.read(inputs), base_proba), axis=1), []
    scope = adapt(model, settings, inputs, base_proba)
    return scope.proba, list(scope.notices)


def _announced(scope: Scope) -> Scope:
    for notice in scope.notices:
        warnings.warn(notice, stacklevel=3)
    return scope
