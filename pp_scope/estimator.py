"""The scikit-learn face."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from pp_scope import storage
from pp_scope.batch.arguments import checked_rows
from pp_scope.batch.each import AdaptedScopes
from pp_scope.errors import InputError, issue
from pp_scope.features.alignment import Alignment
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.inputs import as_inputs, has_named_columns, reusable
from pp_scope.features.kinds import Classifier, ClassMix, Data, KnownLabels, Labels, PerRow
from pp_scope.features.labels import accuracy
from pp_scope.features.outside import OutsideArguments
from pp_scope.inference import METHODS
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.names import Names
from pp_scope.learning.trained import Trained, base_classes
from pp_scope.network import Floats
from pp_scope.scope import fitting
from pp_scope.scope.adaptation import Edit
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.parameters import LocalColumns, Parameters
from pp_scope.scope.result import Scope

_NOT_FITTED = "this ScopeClassifier is not fitted yet: call fit, or give base, base_proba or base_labels"
_NEVER_REFITTED = ("base__", "embeddings__")


class ScopeClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression that learns each new scope's own features while it predicts that scope.

    Parameters
    ----------
    preset
        "auto", the default; "flat", its global model alone; or one of the paper's models, `presets.PAPER_PRESETS`.
    base
        A fitted classifier or pipeline to adapt, in place of the flat model. It is never refitted.
    estimator
        An unfitted scikit-learn classifier for the flat model. It is cloned, fitted, and tried on held-out scopes.
    strength
        The coupling strength ρ, instead of the preset's choice. Zero turns adapting off.
    local_columns
        The only features that may be local: words, column names, or positions in a matrix.
    text_columns, categorical_columns, vector_columns
        The kind of a DataFrame's columns, where it should not be guessed. A vector column holds embeddings.
    embeddings
        A function from a list of texts to an (n, d) array; or a sentence-embedding model, as a name on the
        Hugging Face hub, a folder, or an `EmbeddingModel` that has options.
    C
        The inverse penalty of the logistic regression, instead of one chosen from the training data.
    class_weight
        "balanced", or {class: weight}, as in scikit-learn.
    options
        Settings of the paper's presets.
    n_jobs
        The number of processes that share the scopes in `predict` and `adapt_each`.
    zero_shot
        Whether the other model, whose scores are adapted, was never trained on such rows. Its bias is then corrected.

    Attributes
    ----------
    classes_
        The labels, in the order of the columns of `predict_proba`.
    estimator_
        The fitted clone of ``estimator``. It is never saved: give it back with ``load(path, estimator=...)``.
    input_columns_
        The columns that the model reads, by kind: "text", "categorical" and "numeric", and "vector" if any.
    n_features_in_, feature_names_in_
        The number of X's columns, and their names if they had any.
    validation_
        What `fit` found on held-out rows, as plain values, or None.
    source_
        The columns and counts of the files that ``pp-scope fit`` read. It is empty after `fit`.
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
        base: Classifier | None = None,
        estimator: BaseEstimator | None = None,
        strength: float | None = None,
        local_columns: LocalColumns | None = None,
        text_columns: Sequence[str] | None = None,
        categorical_columns: Sequence[str] | None = None,
        vector_columns: Sequence[str] | None = None,
        embeddings: EmbeddingSource | None = None,
        C: float | None = None,
        class_weight: Mapping[Hashable, float] | str | None = None,
        options: Mapping[str, object] | None = None,
        n_jobs: int | None = None,
        zero_shot: bool = False,
    ) -> None:
        self.preset = preset
        self.base = base
        self.estimator = estimator
        self.strength = strength
        self.local_columns = local_columns
        self.text_columns = text_columns
        self.categorical_columns = categorical_columns
        self.vector_columns = vector_columns
        self.embeddings = embeddings
        self.C = C
        self.class_weight = class_weight
        self.options = options
        self.n_jobs = n_jobs
        self.zero_shot = zero_shot

    @property
    def classes_(self) -> Labels:
        """The labels, in the order of the columns of `predict_proba`."""
        if hasattr(self, "model_"):
            return self.model_.classes
        if self.base is None:
            raise NotFittedError(_NOT_FITTED)
        return base_classes(self.base)

    @property
    def estimator_(self) -> Classifier:
        """The fitted clone of ``estimator``."""
        if self.estimator is None or not hasattr(self, "model_") or self.model_.base is None:
            raise AttributeError("there is no estimator_ until a ScopeClassifier with an `estimator` is fitted")
        return self.model_.base

    def fit(
        self,
        X: Data,
        y: PerRow,
        scopes: PerRow | None = None,
        validation: tuple[Data, PerRow] | None = None,
        sample_weight: PerRow | None = None,
        *,
        times: PerRow | None = None,
        progress: Progress | None = None,
        exact_labels: bool | None = None,
    ) -> ScopeClassifier:
        """Learn the global model from texts, a table or a matrix.

        ``scopes`` gives each training row's scope, and ``times`` its date. ``validation`` is a labelled scope, (X, y),
        on which the paper's presets choose their variances. A row whose ``sample_weight`` is zero is left out.
        ``progress`` is told of each long step: see `pp_scope.io.progress`. Labels such as billing and Billing are
        one class, unless ``exact_labels`` is true; if it is false, so are hid and hId, and NA is no label.
        """
        inputs = as_inputs(X := reusable(X))
        rows = Alignment.of(X, inputs.shape[0])
        given = y, scopes, validation, sample_weight, times, progress or silent, exact_labels
        model, with_scopes = fitting.fit(self._parameters(), inputs, rows, *given)
        self._adopt(model, with_scopes, {}, feature_names=list(inputs.columns) if has_named_columns(X) else None)
        issue(rows.notices)
        return self

    @classmethod
    def from_names(cls, names: Names, embeddings: EmbeddingSource | None = None, **parameters: Any) -> ScopeClassifier:
        """A fitted classifier of texts, from no training rows. It cannot know its error until random rows are labelled.

        ``names`` is a list, or {class: a description, or a list of examples}. ``embeddings`` says what they mean.
        """
        classifier = cls(embeddings=embeddings, **parameters)
        classifier._adopt(fitting.fit_from_names(classifier._parameters(), names), False, {})
        return classifier

    def adapt(
        self,
        X: Data,
        known_labels: KnownLabels | None = None,
        base_proba: PerRow | None = None,
        class_mix: ClassMix | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        method: str = "ep",
        edit: Edit | None = None,
        new_classes: bool = False,
    ) -> Scope:
        """Infer one scope's labels and local weights together. The classifier is unchanged.

        Parameters
        ----------
        known_labels
            {row position: label}, or a label or a blank for each row. A Series is aligned on X's index.
        base_proba, base_logits
            Another model's scores to start from, which need no `fit`: a column for each class, or each row's
            likeliest labels with their scores. A row is blank where that model failed.
        class_mix
            {class: share}, for a user who knows it.
        base_labels, base_accuracy
            The hard answers of a language model or of rules, with None for no answer, and the share that are right.
        method
            "ep", or another method of `pp_scope.infer` for a scope where EP is doubted.
        edit
            A function from the scope's `Network` to the one to solve in its place, such as one with another prior.
        new_classes
            Whether a known label outside ``classes_`` becomes a class of this scope. It comes last in its ``classes``.
        """
        adapter = self._ready(OutsideArguments(base_proba, base_labels, base_accuracy, base_logits), method)
        scope = adapter.learning(new_classes).adapt(
            X,
            known_labels,
            base_proba,
            class_mix,
            base_labels=base_labels,
            base_accuracy=base_accuracy,
            base_logits=base_logits,
            method=method,
            edit=edit,
        )
        issue(scope.notices)
        return scope

    def adapt_each(
        self,
        X: Data,
        scopes: PerRow,
        known_labels: KnownLabels | Mapping[Hashable, KnownLabels] | None = None,
        class_mix: ClassMix | Mapping[Hashable, ClassMix] | None = None,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        method: str = "ep",
        new_classes: bool = False,
    ) -> AdaptedScopes:
        """`adapt` to each scope. The result maps each id to its `Scope`, and has ``to_frame`` and ``report``.

        ``known_labels`` refers to the rows of all of X, and ``class_mix`` holds in every scope. Either may instead be
        {scope id: what `adapt` takes for that scope}. A scope in which an error arises gets flat predictions.
        """
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        adapter = self._ready(given, method).learning(new_classes)
        checked = checked_rows(adapter, X, scopes, given, known_labels, class_mix)
        run = checked.run(method, self.n_jobs, keep_scopes=True)
        issue(run.notices)
        return run

    def predict_proba(
        self,
        X: Data,
        scopes: PerRow | None = None,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        method: str = "ep",
    ) -> Floats:
        """Adapt to each scope and predict its rows jointly. With no ``scopes``, all rows are one scope.

        A scope in which an error arises gets flat predictions, and a warning. The rest is as in `adapt`.
        """
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        return self._predict(X, scopes, given, method).proba

    def predict(
        self,
        X: Data,
        scopes: PerRow | None = None,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        method: str = "ep",
    ) -> Labels:
        """The most probable class under `predict_proba`."""
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        return self._predict(X, scopes, given, method).labels

    def predict_flat_proba(
        self,
        X: Data,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
    ) -> Floats:
        """The probabilities before adapting."""
        adapter = self._ready(OutsideArguments(base_proba, base_labels, base_accuracy, base_logits))
        notices: list[Warning] = []
        proba = adapter.flat_proba(
            X,
            base_proba,
            base_labels=base_labels,
            base_accuracy=base_accuracy,
            base_logits=base_logits,
            notices=notices,
        )
        issue(notices)
        return proba

    def score(self, X: Data, y: PerRow, sample_weight: PerRow | None = None, scopes: PerRow | None = None) -> float:
        """The accuracy of `predict`."""
        predicted = self.predict(X, scopes)
        (rows := Alignment.of(X, len(predicted))).check_order(y, "y")
        issue(rows.notices)
        return accuracy(y, predicted, self.classes_, sample_weight)

    def save(self, path: PathLike) -> None:
        """Write the model as one file, without ``base`` or an embedding function. `pp_scope.load` opens it."""
        if not hasattr(self, "model_"):
            raise NotFittedError("there is no model to save: call fit, or save the scope that adapt returns")
        storage.save(path, "classifier", self.to_record())

    def to_record(self) -> dict[str, Any]:
        """What `save` writes: the arguments of `from_record`."""
        embedder, names = self.model_.schema.embedder, getattr(self, "feature_names_in_", None)
        embeddings = embedder and embedder.source
        return {
            "parameters": self.get_params(deep=False) | {"base": None, "estimator": None, "embeddings": embeddings},
            "model": self.model_,
            "with_scopes": self.fitted_with_scopes_,
            "metadata": self.metadata_,
            "source": self.source_,
            "feature_names": None if names is None else names.tolist(),
        }

    @classmethod
    def from_record(cls, parameters: dict[str, Any], **state: Any) -> ScopeClassifier:
        """The fitted classifier that gave this `to_record`."""
        classifier = cls(**parameters)
        classifier._adopt(**state)
        return classifier

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, and with ``deep`` those of ``estimator``. Those of ``base`` cannot be set."""
        return {name: value for name, value in super().get_params(deep).items() if not name.startswith(_NEVER_REFITTED)}

    def set_params(self, **params: Any) -> ScopeClassifier:
        """As usual, but ``base`` and ``embeddings`` are the user's own objects, and are never changed."""
        for name in (name for name in params if name.startswith(_NEVER_REFITTED)):
            part = name.partition("__")[0]
            raise InputError(
                f"{name} cannot be set, since {part} is never refitted; search over ready ones, as {{'{part}': [a, b]}}"
            )
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_") or self.base is not None

    def __sklearn_clone__(self) -> ScopeClassifier:
        """As usual, except that ``base`` stays fitted, and that a model behind ``embeddings`` is not copied."""
        bare = copy.copy(self).set_params(base=None, embeddings=None)
        return super(ScopeClassifier, bare).__sklearn_clone__().set_params(base=self.base, embeddings=self.embeddings)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _adopt(
        self,
        model: Trained,
        with_scopes: bool,
        metadata: dict[str, Any],
        source: dict[str, Any] | None = None,
        feature_names: list[str] | None = None,
    ) -> None:
        self.model_, self.metadata_, self.source_ = model, metadata, source or {}
        self.fitted_with_scopes_, self.validation_ = bool(with_scopes), model.recipe.validation
        self.input_columns_, self.n_features_in_ = model.schema.by_kind, model.schema.width
        self.__dict__.pop("feature_names_in_", None)
        if feature_names is not None:
            self.feature_names_in_ = np.array(feature_names, dtype=object)

    def _parameters(self) -> Parameters:
        return Parameters(**{field.name: getattr(self, field.name) for field in fields(Parameters)})

    def _adapter(self) -> Adapter:
        if not hasattr(self, "model_"):
            return Adapter(self._parameters())
        return Adapter(self._parameters(), self.model_, self.fitted_with_scopes_, self.source_)

    def _ready(self, given: OutsideArguments, method: str = "ep") -> Adapter:
        if not (given or self.__sklearn_is_fitted__()):
            raise NotFittedError(_NOT_FITTED)
        if method not in METHODS:
            raise InputError(f"`method` must be one of {', '.join(METHODS)}; got {method!r}")
        return self._adapter()

    def _predict(self, X: Data, scopes: PerRow | None, given: OutsideArguments, method: str) -> AdaptedScopes:
        checked = checked_rows(self._ready(given, method), X, scopes, given)
        if scopes is None and checked.adapter.with_scopes:
            checked.alignment.note("the model was fitted with scopes but got none here, so all rows are pooled as one")
        run = checked.run(method, self.n_jobs, keep_scopes=False)
        issue(run.notices, depth=1)
        return run
