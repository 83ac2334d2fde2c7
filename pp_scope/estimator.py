"""The scikit-learn face, for classes and for tags."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, _safe_indexing

from pp_scope import storage
from pp_scope.batch.each import AdaptedScopes, adapt_each
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.alignment import Alignment, as_inputs, has_named_columns, reusable, take
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Classifier, ClassMix, Data, KnownLabels, Labels, Mask, PerRow
from pp_scope.features.labels import (
    as_labels,
    class_positions,
    class_weights,
    encode_labels,
    encode_scopes,
    note_unlabelled,
    read_scopes,
    row_times,
    row_weights,
    training_labels,
)
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.schema import MissingValues
from pp_scope.features.tags import training_tags
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.learning import fitting
from pp_scope.learning.model import Model, base_classes
from pp_scope.learning.names import Names, fit_names
from pp_scope.learning.training import Training
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adapter, Edit, LocalColumns
from pp_scope.scope.live import Live
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows, accuracy
from pp_scope.spellings import name_some
from pp_scope.target import Target

#: The user's own objects, which are never refitted, copied or saved.
_BORROWED = ("base", "embeddings")
#: How the names of their own parameters begin.
_WITHIN = ("base__", "embeddings__")
#: A class is tiny if it has at most this many rows, and this many times fewer than the classes have on average.
_TINY_ROWS, _TINY_RATIO = 4, 10


@dataclass(repr=False, eq=False)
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
    missing_values
        What else stands for an empty cell, such as -999 or "ERR": a number, a string, or a list of them.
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

    preset: str = "auto"
    _: KW_ONLY
    base: Classifier | None = None
    estimator: BaseEstimator | None = None
    strength: float | None = None
    local_columns: LocalColumns | None = None
    text_columns: Sequence[str] | None = None
    categorical_columns: Sequence[str] | None = None
    vector_columns: Sequence[str] | None = None
    missing_values: MissingValues = None
    embeddings: EmbeddingSource | None = None
    C: float | None = None
    class_weight: Mapping[Hashable, float] | str | None = None
    options: Mapping[str, object] | None = None
    n_jobs: int | None = None
    zero_shot: bool = False

    __metadata_request__fit: ClassVar = {"scopes": True}
    __metadata_request__predict: ClassVar = {"scopes": True}
    __metadata_request__predict_proba: ClassVar = {"scopes": True}
    __metadata_request__score: ClassVar = {"scopes": True}

    @property
    def classes_(self) -> Labels:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.model_.classes if self._ready().model else base_classes(cast(Classifier, self.base))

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
        adapter, rows = Adapter(self.get_params(deep=False)), Alignment.of(X, inputs.shape[0])
        progress = progress or silent
        weights = row_weights(1 if sample_weight is None else sample_weight, rows)
        classes, labels, kept = self._labels(y, rows, exact_labels, weights > 0)
        names = None if scopes is None else read_scopes(scopes, rows)[0][kept]
        inputs = inputs if kept.all() else take(inputs, kept)
        if self.estimator is not None:
            adapter.need_default("`estimator` needs")
            if self.base is not None or not hasattr(self.estimator, "predict_proba"):
                raise InputError("`estimator` must be a classifier with predict_proba, and cannot go with `base`")
        if self.base is not None:
            model = self._on_base(adapter.with_model(inputs).model, classes)
        else:
            schema, by_class, held_out = adapter.schema(inputs), None, None
            if self.class_weight is not None:
                sizes: Any = np.bincount(labels, weights[kept]) if labels.ndim == 1 else np.ones(len(classes))
                by_class = class_weights(self.class_weight, classes, sizes)
            if validation is not None:
                features = schema.read(as_inputs(validation[0]))
                held_out = features, class_positions(as_labels(validation[1], features.n_rows), classes, "validation")
            training = Training(
                adapter.settings(schema),
                schema.read(inputs, progress),
                labels,
                len(classes),
                None if names is None else encode_scopes(names, len(names)),
                held_out,
                None if sample_weight is None else weights[kept],
                by_class,
                None if times is None else row_times(times, rows)[kept],
                progress,
                isinstance(self.class_weight, str),
                X if self.estimator is None or kept.all() else _safe_indexing(X, np.flatnonzero(kept)),
                names,
            )
            model = fitting.fit(classes, schema, training)
            for note in training.notes:
                rows.note(note)
        adapter.settings(model.schema)
        with_scopes = names is not None and len(set(names) - {""}) > 1
        self._adopt(model, with_scopes, inputs.columns if has_named_columns(X) else None)
        issue(rows.notices)
        return self

    @classmethod
    def from_names(cls, names: Names, embeddings: EmbeddingSource | None = None, **parameters: Any) -> ScopeClassifier:
        """A fitted classifier of texts, from no training rows. It cannot know its error until random rows are labelled.

        ``names`` is a list, or {class: a description, or a list of examples}. ``embeddings`` says what they mean.
        """
        for name in parameters.keys() - {"preset", "strength", "local_columns", "n_jobs", "zero_shot"}:
            if parameters[name] is not None:
                raise InputError(f"that `{name}` needs training rows, so it cannot go with names alone")
        (adapter := Adapter(parameters)).need_default("any other `preset` needs training rows, so names alone need")
        adapter.settings((model := fit_names(names, embeddings)).schema)
        return cls(embeddings=embeddings, **parameters)._adopt(model)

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
        given = _outside(base_proba, base_labels, base_accuracy, base_logits)
        adapter, rows = self._rows(X, given, known_labels=known_labels, class_mix=class_mix, new_classes=new_classes)
        scope = adapter.for_run(rows, method, rows.note).adapt(rows, edit=edit)
        scope.notices = (*rows.notices, *scope.notices)
        if scope.notices:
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
        given = _outside(base_proba, base_labels, base_accuracy, base_logits)
        adapter, rows = self._rows(
            X, given, scopes=scopes, known_labels=known_labels, class_mix=class_mix, new_classes=new_classes
        )
        run = adapt_each(adapter, rows, method)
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
        return self._predict(X, scopes, _outside(base_proba, base_labels, base_accuracy, base_logits), method).proba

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
        """The most probable class under `predict_proba`; or for tags, an indicator matrix, as in scikit-learn."""
        run = self._predict(X, scopes, _outside(base_proba, base_labels, base_accuracy, base_logits), method)
        return run.target.predictions(run.proba)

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
        adapter, rows = self._rows(X, _outside(base_proba, base_labels, base_accuracy, base_logits))
        proba = adapter.flat_proba(rows)
        issue(rows.notices)
        return proba

    def score(self, X: Data, y: PerRow, sample_weight: PerRow | None = None, scopes: PerRow | None = None) -> float:
        """The accuracy of `predict`. With tags, a row is right if all of them are."""
        run = self._predict(X, scopes, None)
        return accuracy(run.target, run.proba, X, y, sample_weight)

    def live(self) -> Live:
        """Follow a new scope of measurements row by row, from its first row on."""
        return Live(self._flat_predictor())

    def to_onnx(self, path: PathLike) -> None:
        """Write `predict_flat_proba` as an ONNX graph from "X" to "probabilities". It is for numeric columns."""
        self._flat_predictor().to_onnx(path)

    def save(self, path: PathLike) -> None:
        """Write the model as one file, without ``base`` or an embedding function. `pp_scope.load` opens it."""
        if not hasattr(self, "model_"):
            raise NotFittedError("there is no model to save: call fit, or save the scope that adapt returns")
        parameters = self.get_params(deep=False)
        fields = {
            "parameters": {name: parameters[name] for name in parameters if name not in (*_BORROWED, "estimator")},
            "model": self.model_,
            "with_scopes": self.fitted_with_scopes_,
            "metadata": self.metadata_,
            "source": self.source_,
            "feature_names": getattr(self, "feature_names_in_", None),
        }
        storage.save(path, "classifier", fields)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, and with ``deep`` those of ``estimator``. Those of ``base`` cannot be set."""
        return {name: value for name, value in super().get_params(deep).items() if not name.startswith(_WITHIN)}

    def set_params(self, **params: Any) -> ScopeClassifier:
        """As usual, but ``base`` and ``embeddings`` are the user's own objects, and are never changed."""
        for name in params:
            if name.startswith(_WITHIN):
                raise InputError(f"{name} cannot be set, since that object is never refitted; search over ready ones")
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_") or self.base is not None

    def __sklearn_clone__(self) -> ScopeClassifier:
        """As usual, except that ``base`` stays fitted, and that a model behind ``embeddings`` is not copied."""
        own = {name: value for name, value in self.get_params(deep=False).items() if name in _BORROWED}
        bare = copy.copy(self).set_params(**dict.fromkeys(own))
        return super(ScopeClassifier, bare).__sklearn_clone__().set_params(**own)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _adopt(
        self,
        model: Model,
        with_scopes: bool = False,
        feature_names: Iterable[str] | None = None,
        metadata: dict[str, Any] | None = None,
        source: dict[str, Any] | None = None,
    ) -> Self:
        """Become fitted. The arguments are those that `save` writes."""
        self.model_, self.fitted_with_scopes_, self.validation_ = model, with_scopes, model.validation
        self.metadata_, self.source_ = {} if metadata is None else metadata, source or {}
        self.input_columns_, self.n_features_in_ = model.schema.by_kind, model.schema.width
        self.__dict__.pop("feature_names_in_", None)
        if feature_names is not None:
            self.feature_names_in_ = np.array(feature_names, object)
        return self

    def _labels(self, y: Any, rows: Alignment, exact: bool | None, wanted: Mask) -> tuple[Labels, Any, Mask]:
        """The classes; the truth about those of the ``wanted`` rows that have a label; and which rows those are."""
        given, labelled = training_labels(y, rows, self.base is not None or exact)
        classes, labels = encode_labels(given[wanted[labelled]])
        sizes = np.bincount(labels)
        if self.base is None and (tiny := (sizes <= _TINY_ROWS) & (_TINY_RATIO * sizes <= sizes.mean())).any():
            few = f"the class(es) {name_some(classes[tiny])} have at most {sizes[tiny].max()} row(s)"
            rows.note(f"{few}, too few to learn from; check the spelling, or label more")
        return classes, labels, wanted & labelled

    def _on_base(self, model: Model, seen: Labels) -> Model:
        """Only the columns are learned, since ``base`` is never refitted."""
        if self.class_weight is not None:
            raise InputError("class_weight cannot apply to base, which is never refitted; give it to base's own fit")
        # VotingClassifier and cross_val_predict hand on each label's position, and expect positions back.
        positions, labels = range(len(model.classes)), set(seen.tolist())
        if seen.dtype.kind in "iu" and {positions[-1]} <= labels <= set(positions) and labels - set(model.classes):
            return replace(model, target=Target(np.array(positions)))
        class_positions(seen, model.classes, "y")
        return model

    def _adapter(self) -> Adapter:
        fitted = (self.model_, self.fitted_with_scopes_, self.source_) if hasattr(self, "model_") else ()
        return Adapter(self.get_params(deep=False), *fitted)

    def _ready(self, is_given_answers: bool = False) -> Adapter:
        if not (is_given_answers or self.__sklearn_is_fitted__()):
            advice = ", or give base, base_proba or base_labels" * ("base" in vars(self))
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit{advice}")
        return self._adapter()

    def _flat_predictor(self) -> Predictor:
        model = self._ready().model
        return Predictor(model, from_base=model.base is not None and not model.estimated)

    def _rows(self, X: Data, given: OutsideArguments | None, **columns: Any) -> tuple[Adapter, Rows]:
        return self._ready(bool(given) and "base" in vars(self)).parse(X, given, **columns)

    def _predict(
        self, X: Data, scopes: PerRow | None, given: OutsideArguments | None, method: str = "ep"
    ) -> AdaptedScopes:
        adapter, rows = self._rows(X, given, scopes=scopes)
        run = adapt_each(adapter, rows, method, keep_scopes=False)
        pooled = ScopeWarning("the model was fitted with scopes but got none here, so all rows are pooled as one")
        issue([pooled] * (scopes is None and adapter.with_scopes) + run.notices, depth=1)
        return run


@dataclass(repr=False, eq=False)
class TagClassifier(ScopeClassifier):
    """A `ScopeClassifier` for rows that have any number of tags. `adapt` returns a `TagScope`.

    ``y`` holds a list or a set for each row, or a text such as "billing; login"; or it is an indicator matrix or
    frame, or a frame with one tag in each cell. An empty list is a row with no tag, and a missing value is no label.
    ``known_labels`` takes the same forms, and {tag: True or False} for a row of which only some tags are known.

    Parameters
    ----------
    class_weight
        {tag: weight} says how much worse it is to miss that tag than usual, and lowers its threshold to match.
        "balanced" sets the thresholds for macro-F1, under which a rare tag counts as much as a common one.

    The other parameters are those of `ScopeClassifier`, and ``preset`` is "auto" or "flat".

    Attributes
    ----------
    classes_
        The tags, in the order of the columns of `predict` and `predict_proba`.
    thresholds_
        The probability from which a row has each tag, as held-out rows advised.
    """

    # These are no parameters here.
    base: None = field(default=None, init=False)
    estimator: None = field(default=None, init=False)
    options: None = field(default=None, init=False)
    zero_shot: bool = field(default=False, init=False)

    @classmethod
    def from_names(cls, *names: Any, **parameters: Any) -> TagClassifier:
        """Not for tags: names cannot say how many a row has."""
        raise InputError("tags need training rows, since their names cannot say how many a row has")

    @property
    def thresholds_(self) -> Floats:
        """The probability from which a row has each tag."""
        return self._ready().model.target.thresholds

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Any,
        scopes: PerRow | None = None,
        sample_weight: PerRow | None = None,
        *,
        times: PerRow | None = None,
        progress: Progress | None = None,
        exact_labels: bool | None = None,
    ) -> TagClassifier:
        """Learn all the tags from texts, a table or a matrix. The arguments are those of `ScopeClassifier.fit`."""
        self._adapter().need_default("tags need")
        return super().fit(X, y, scopes, None, sample_weight, times=times, progress=progress, exact_labels=exact_labels)

    def predict_tags(self, X: Data, scopes: PerRow | None = None, *, method: str = "ep") -> list[list[Any]]:
        """`predict`, as a list of tags for each row."""
        return self._predict(X, scopes, None, method).labels

    def decision_function(self, X: Data, scopes: PerRow | None = None) -> Floats:
        """Each tag's log-odds, less that of its threshold. Scorers such as "roc_auc" rank rows by this."""
        proba, tiny = self._predict(X, scopes, None).proba, np.finfo(float).eps
        return logit(proba.clip(tiny, 1 - tiny)) - logit(self.thresholds_.clip(tiny, 1 - tiny))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    def _labels(self, y: Any, rows: Alignment, exact: bool | None, wanted: Mask) -> tuple[Labels, Any, Mask]:
        tags, matrix = training_tags(y, rows, exact)
        labelled: Any = ~np.isnan(matrix).all(axis=1)
        note_unlabelled(labelled, rows, "; a row that has no tag needs an empty list")
        having, lacking = ((matrix[wanted] == value).sum(axis=0) for value in (1, 0))
        for chosen, message in (
            (having == 1, "only one row has the tag(s) {}; check the spelling, or label more"),
            (having == 0, "no row has the tag(s) {}, so they will not be given"),
            ((lacking == 0) & (having > 0), "every row has the tag(s) {}, so they will always be given"),
        ):
            if chosen.any():
                rows.note(message.format(name_some(tags[chosen])))
        return tags, matrix[wanted & labelled], wanted & labelled


def _outside(*given: Any) -> OutsideArguments | None:
    return OutsideArguments(*given) if any(each is not None for each in given) else None
