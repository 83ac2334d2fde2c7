"""A classifier without scikit-learn's face. It starts quickly, can be sent to a worker, and issues no warning."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.alignment import Alignment
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.inputs import Inputs, as_inputs, reusable
from pp_scope.features.kinds import Classifier, ClassMix, Data, Integers, KnownLabels, Labels, PerRow
from pp_scope.features.known import Known, known_by_row, new_classes_among, note_strangers, with_new
from pp_scope.features.labels import class_shares
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.features.tags import known_tags
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.auto import Auto
from pp_scope.learning.linear import Terms
from pp_scope.learning.outside import flat_probabilities
from pp_scope.learning.tags.planner import Tagging
from pp_scope.learning.trained import Trained, base_classes
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS
from pp_scope.scope.adaptation import Edit, adapt
from pp_scope.scope.parameters import Parameters
from pp_scope.scope.result import Scope
from pp_scope.scope.tags.adaptation import adapt_tags
from pp_scope.scope.tags.predictor import NO_OUTSIDE
from pp_scope.spellings import Note

NO_MIX = "tags take no class mix and no edit of their networks; in fitting, a class weight moves a tag's threshold"


class Adaptable(Protocol):
    """A `ScopeClassifier` or an `Adapter`."""

    def _adapter(self) -> Adapter: ...


@dataclass(frozen=True)
class Read:
    """Rows, the schema that read them, and what the flat model says of them, if there is one."""

    schema: Schema
    rows: FeatureRows
    terms: Terms | None = None

    def take(self, positions: Integers) -> Read:
        """The rows at these positions."""
        return Read(self.schema, self.rows.take(positions), self.terms and self.terms.take(positions))


@dataclass(frozen=True)
class Adapter:
    """With no ``model`` it was never fitted, and adapts on top of another model's answers.

    ``with_scopes`` says whether training had several scopes. ``source`` describes the file that it was fitted on.
    If it ``learns_classes``, known labels may name new ones. ``added`` holds those of a whole run, once it is `vetted`.
    """

    parameters: Parameters = field(default_factory=Parameters)
    model: Trained | None = None
    with_scopes: bool = False
    source: dict[str, Any] = field(default_factory=dict)
    learns_classes: bool = False
    added: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, classifier: Adaptable) -> Adapter:
        """The adapter of a `ScopeClassifier`, as it is now."""
        return classifier._adapter()

    @classmethod
    def load(cls, path: PathLike, base: Classifier | None = None, embeddings: EmbeddingSource | None = None) -> Adapter:
        """As `pp_scope.load`, for a file that holds a classifier."""
        kind, fields = storage.read(path)
        if kind != "classifier":
            held = "a stream's state" if kind == "stream-state" else "an adapted scope"
            raise InputError(f"{path} holds {held}; this needs the model that it came from")
        parameters, model = Parameters(**fields["parameters"] | {"base": base}), fields["model"].given(base, embeddings)
        return cls(parameters, model, fields["with_scopes"], fields.get("source", {}))

    @property
    def classes(self) -> Labels | None:
        """None where only another model's answers can tell."""
        if self.model is not None:
            return self.model.classes
        return None if self.parameters.base is None else base_classes(self.parameters.base)

    @property
    def tagging(self) -> Tagging | None:
        """The recipe, if the classes are tags."""
        return self.model.recipe if self.model and isinstance(self.model.recipe, Tagging) else None

    @property
    def input_columns(self) -> dict[str, list[str]]:
        """The columns that the model reads, by kind. It is empty with no model."""
        return {} if self.model is None else self.model.schema.by_kind

    @property
    def n_features(self) -> int:
        """The number of those columns, or the width of the model's matrix."""
        return 0 if self.model is None else self.model.schema.width

    def with_strength(self, strength: float | None) -> Adapter:
        """A copy that couples at this ρ."""
        return replace(self, parameters=replace(self.parameters, strength=strength))

    def learning(self, new_classes: bool) -> Adapter:
        """A copy for which a known label outside the classes is a new class, if ``new_classes`` is true."""
        if not isinstance(new_classes, bool | np.bool_):
            raise InputError(f"`new_classes` is True or False, and known labels name them; got {new_classes!r:.60}")
        if new_classes and self.tagging:
            raise InputError("`new_classes` is not for tags; fit again with rows that have the new tag")
        if new_classes and self.parameters.preset not in DEFAULT_PRESETS:
            raise InputError(f"`new_classes` needs the preset 'auto'; got {self.parameters.preset!r}")
        return replace(self, learns_classes=True) if new_classes else self

    def vetted(self, labels: Iterable[Any], classes: Iterable[Any], note: Note) -> Adapter:
        """A copy with the new classes among all of a run's known ``labels``, so that its scopes spell them alike."""
        return replace(self, added=tuple(new_classes_among(labels, classes, note)) if self.learns_classes else ())

    @property
    def all_classes(self) -> Labels:
        """The columns of a run's output: the model's classes, and those that any scope adds."""
        assert self.classes is not None
        return with_new(self.classes, self.added or ())

    def schema(self, inputs: Inputs) -> Schema:
        """The model's; or, with no model, one that reads inputs like these."""
        return self.parameters.schema(inputs) if self.model is None else self.model.schema

    def model_for(self, inputs: Inputs | Read, given: OutsideArguments) -> Trained:
        """The model; or, with none, one for inputs like these that has the classes of the other model's answers."""
        if self.tagging and given:
            raise InputError(NO_OUTSIDE)
        if self.model is not None:
            return self.model
        if self.parameters.preset not in DEFAULT_PRESETS:
            preset = self.parameters.preset
            raise InputError(f"base and base_proba with no training need the preset 'auto'; got {preset!r}")
        if self.classes is None and not given:
            raise InputError("with no model, there must be `base_proba`, `base_logits` or `base_labels` to adapt")
        classes = given.classes() if self.classes is None else self.classes
        schema = inputs.schema if isinstance(inputs, Read) else self.schema(inputs)
        return Trained(classes, schema, Auto(), self.parameters.base)

    def read(self, X: Data, progress: Progress = silent) -> Read:
        """The rows of many scopes, read once. `adapt` and `flat_proba` accept them, or some of them, as X."""
        schema = self.schema(inputs := as_inputs(X))
        recipe = Auto() if self.model is None else self.model.recipe
        rows = recipe.expand(schema.read(inputs, progress))
        return Read(schema, rows, recipe.flat.terms(rows) if recipe.flat else None)

    def adapt(
        self,
        X: Data | Read,
        known_labels: KnownLabels | None = None,
        base_proba: PerRow | None = None,
        class_mix: ClassMix | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        method: str = "ep",
        edit: Edit | None = None,
    ) -> Scope:
        """As `ScopeClassifier.adapt`. The warnings are in the scope's ``notices``."""
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        model, rows, outside, alignment = self._begin(X, given)
        if self.tagging:
            if class_mix is not None or edit is not None:
                raise InputError(NO_MIX)
            tags, settings = known_tags(known_labels, model.classes, alignment), self.parameters.settings(model.schema)
            return adapt_tags(
                model, settings, rows, tags, method, alignment.notices, X.terms if isinstance(X, Read) else None
            )
        labels, added = known_by_row(known_labels, model.classes, alignment), self.added
        if added is None:
            added = self.vetted(labels.values(), model.classes, alignment.note).added
            if not self.learns_classes:
                note_strangers(labels.values(), model.classes, alignment.note)
        known = Known.of(labels, model.classes, added or ())
        mix = None if class_mix is None else _mix(class_mix, model.classes, known)
        settings = self.parameters.settings(model.schema)
        if known.new and settings.preset == "flat":  # It learns from the labels, but its rows stay apart.
            settings = replace(settings, preset="auto", strength=0.0)
        terms = X.terms if isinstance(X, Read) and not known.new else None
        model = model.with_classes(known.new)
        scope = adapt(model, settings, rows, outside, known.positions, mix, method, alignment.notices, terms, edit)
        scope.strangers = known.strangers
        return scope

    def flat_proba(
        self,
        X: Data | Read,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_accuracy: float | None = None,
        base_logits: PerRow | None = None,
        notices: list[Warning] | None = None,
    ) -> Floats:
        """The probabilities before adapting. Warnings are added to ``notices``."""
        given = OutsideArguments(base_proba, base_labels, base_accuracy, base_logits)
        model, rows, outside, alignment = self._begin(X, given)
        if notices is not None:
            notices += [*alignment.notices, *map(ScopeWarning, rows.notices)]
        if self.tagging:
            return expit(self.tagging.flat_logits(model.logits(rows), rows))
        return flat_probabilities(model.logits(rows, outside), outside)

    def _adapter(self) -> Adapter:
        return self

    def _begin(self, X: Data | Read, given: OutsideArguments) -> tuple[Trained, FeatureRows, Outside | None, Alignment]:
        inputs = X if isinstance(X, Read) else as_inputs(X := reusable(X))
        model = self.model_for(inputs, given)
        rows = inputs.rows if isinstance(inputs, Read) else model.read(inputs)
        alignment = Alignment.of(X, rows.n_rows)
        return model, rows, model.outside(X, given, alignment), alignment


def _mix(class_mix: ClassMix, classes: Labels, known: Known) -> Floats:
    """If the user's shares leave out the new classes, each gets its share of the known labels."""
    if not known.new or (isinstance(class_mix, Sized) and len(class_mix) > len(classes)):
        return class_shares(class_mix, with_new(classes, known.new))
    new = np.bincount(list(known.positions.values()))[len(classes) :] / (len(known.positions) + len(classes))
    return np.append((1 - new.sum()) * class_shares(class_mix, classes), new)
