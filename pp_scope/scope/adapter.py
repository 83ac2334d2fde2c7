"""A classifier without scikit-learn's face. It starts quickly, can be sent to a worker, and issues no warning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy.special import expit

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Data, Integers, Labels
from pp_scope.features.labels import class_shares, new_classes_among
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.schema import Inputs, Schema, as_inputs, reusable
from pp_scope.features.tags import read_cells
from pp_scope.inference import METHODS
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.auto import Auto
from pp_scope.learning.linear import Terms
from pp_scope.learning.outside import flat_probabilities
from pp_scope.learning.recipe import Settings
from pp_scope.learning.trained import Trained, base_classes
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS, PRESETS
from pp_scope.scope.adaptation import Edit, adapt
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows
from pp_scope.scope.tags.adaptation import adapt_tags
from pp_scope.spellings import Classes, Note, written

#: Words or column names; for a matrix, positions, a mask or a slice.
LocalColumns: TypeAlias = Iterable[str | int] | str | int | slice
#: The parameters that say how to read the columns, in the order of `Schema.learn`.
COLUMN_PARAMETERS = ("text_columns", "categorical_columns", "vector_columns", "embeddings", "missing_values")


class Adaptable(Protocol):
    """A `ScopeClassifier` or an `Adapter`."""

    def _adapter(self) -> Adapter: ...


class Read(NamedTuple):
    """The features of some rows, and what the flat model says of them, if there is one."""

    rows: FeatureRows
    terms: Terms | None = None

    def take(self, positions: Integers) -> Read:
        """The rows at these positions."""
        return Read(self.rows.take(positions), self.terms and self.terms.take(positions))


@dataclass(frozen=True)
class Adapter:
    """The estimator's ``parameters`` and its ``model``. With none, it adapts on top of another model's answers.

    ``with_scopes`` says whether training had several scopes, and ``source`` describes the file that it was fitted on.
    For one run, it has the ``method`` of inference, the classes that the known labels ``added``, and checked ``mixes``.
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Trained = None  # type: ignore[assignment]  # only until `with_model`
    with_scopes: bool = False
    source: dict[str, Any] = field(default_factory=dict)
    method: str = "ep"
    added: Sequence[Any] = ()
    mixes: Mapping[str | None, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, classifier: Adaptable) -> Adapter:
        """The adapter of a `ScopeClassifier`, as it is now."""
        return classifier._adapter()

    @classmethod
    def load(cls, path: PathLike, embeddings: EmbeddingSource | None = None) -> Adapter:
        """As `pp_scope.load`, for a file that holds a classifier."""
        kind, fields = storage.read(path)
        if kind != "classifier":
            held = "a stream's state" if kind == "stream-state" else "an adapted scope"
            raise InputError(f"{path} holds {held}; this needs the model that it came from")
        model = fields["model"].given(None, embeddings)
        return cls(fields["parameters"], model, fields["with_scopes"], fields.get("source", {}))

    @property
    def tagging(self) -> Any:
        """The target, if the classes are tags."""
        return None if not self.model or self.model.target.exclusive else self.model.target

    def schema(self, inputs: Inputs) -> Schema:
        """How to read inputs like these."""
        return Schema.learn(inputs, *map(self.parameters.get, COLUMN_PARAMETERS))

    def settings(self, schema: Schema) -> Settings:
        """What learning and adapting are told, checked."""
        given = Settings(**{name: value for name, value in self.parameters.items() if name in vars(Settings())})
        if not isinstance(given.preset, str) or given.preset not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}; got {given.preset!r}")
        if given.strength is not None and not (isinstance(given.strength, Real) and 0 <= given.strength < np.inf):
            raise InputError(f"strength must be a number, zero or more; got {given.strength!r}")
        if given.C is not None and not (isinstance(given.C, Real) and 0 < given.C < np.inf):
            raise InputError(f"C must be a positive number; got {given.C!r}")
        if not isinstance(given.options, Mapping | None):
            raise InputError(f"options must be a dict; got {given.options!r}")
        local = None if given.local_columns is None else _local_names(given.local_columns, schema)
        return replace(given, local_columns=local, options=given.options or {})

    def with_model(self, inputs: Inputs, classes: Labels | None = None) -> Adapter:
        """With no model, it gets one that reads inputs like these, and has the classes of ``base``, or else these."""
        if self.model:
            return self
        self.need_default("base and base_proba with no training need")
        if (base := self.parameters.get("base")) is None and classes is None:
            raise InputError("with no model, there must be `base_proba`, `base_logits` or `base_labels` to adapt")
        classes = classes if base is None else base_classes(base)
        return replace(self, model=Trained(classes, self.schema(inputs), Auto(), base))

    def need_default(self, subject: str) -> None:
        """Refuse the paper's presets."""
        if (preset := self.parameters.get("preset", "auto")) not in DEFAULT_PRESETS:
            raise InputError(f"{subject} the preset 'auto' or 'flat'; got {preset!r}")

    def parse(self, X: Data, given: OutsideArguments, **columns: Any) -> tuple[Adapter, Rows]:
        """An adapter that is sure to have a model, and `Rows.parse` for it."""
        adapter = self
        if not self.model:
            named = given.classes() if self.parameters.get("base") is None else None
            adapter = self.with_model(as_inputs(X := reusable(X)), named)
        return adapter, Rows.parse(adapter.model, X, given, **columns)

    def for_run(self, rows: Rows, method: str, note: Note, labels: Mapping[Any, Any] | None = None) -> Adapter:
        """For all the scopes of a run, so that bad arguments fail before any, and all spell the new classes alike.

        If ``rows`` are only a chunk, ``labels`` are the `Rows.labels_in_reach` of all of them.
        """
        if method not in METHODS:
            raise InputError(f"`method` must be one of {', '.join(METHODS)}; got {method!r}")
        model, added = self.with_model(rows.inputs, rows.classes).model, []
        self.settings(model.schema)
        if rows.new_classes:
            self.need_default("`new_classes` needs")
            added = new_classes_among((labels or rows.labels_in_reach()).values(), model.classes, note)
        mixes = {name: class_shares(mix, model.classes, added) for name, mix in rows.mixes.items()}
        return replace(self, model=model, method=method, added=added, mixes=mixes)

    def read(self, inputs: Inputs, progress: Progress = silent) -> Read:
        """The rows of many scopes, read at once."""
        recipe = self.model.recipe
        rows = recipe.expand(self.model.schema.read(inputs, progress))
        return Read(rows, recipe.flat.terms(rows) if recipe.flat else None)

    def adapt(self, rows: Rows, read: Read | None = None, edit: Edit | None = None) -> Scope:
        """To one scope's rows, which may be ``read`` already. The warnings are in the scope's ``notices``."""
        model, settings, labels = self.model, self.settings(self.model.schema), rows.labels()
        features, terms = read or Read(model.read(rows.inputs))
        if not model.target.exclusive:
            if edit is not None:
                raise InputError("tags take no edit of their networks")
            cells = [None] * len(rows) if rows.known is None else rows.known
            return adapt_tags(
                model, settings, features, read_cells([cells], model.classes, "").matrix, self.method, (), terms
            )
        # The scope has the model's classes, and those of the run's new ones that its own labels name.
        old, find = len(model.classes), Classes([*model.classes.tolist(), *self.added]).find if labels else str
        places = {row: place for row, label in labels.items() if (place := find(label)) is not None}
        own = sorted({*range(old), *places.values()})
        known = {row: own.index(place) for row, place in places.items()}
        if new := [self.added[place - old] for place in own[old:]]:
            model, terms = model.with_classes(new), None
            if settings.preset == "flat":  # It learns from the labels, but its rows stay apart.
                settings = replace(settings, preset="auto", strength=0.0)
        if (mix := self.mixes.get(rows.scopes[0], self.mixes.get(None))) is not None:
            # A new class that the mix leaves out gets its share of the known labels.
            left = (
                np.isnan(mix := mix[own]) * np.bincount(list(known.values()), minlength=len(own)) / (len(known) + old)
            )
            mix = np.nan_to_num(mix) / np.nansum(mix) * (1 - left.sum()) + left
        scope = adapt(model, settings, features, rows.outside, known, mix, self.method, (), terms, edit)
        # A remembered label that is no class was named in its own run.
        scope.strangers = {
            row: written(label) for row, label in labels.items() if row not in known and rows.positions[row] >= 0
        }
        return scope

    def flat_proba(self, rows: Rows) -> Floats:
        """The probabilities before adapting. Warnings are added to the rows' ``notices``."""
        model = self.model
        features = model.read(rows.inputs)
        rows.notices.extend(map(ScopeWarning, features.notices))
        if not model.target.exclusive:
            return expit(model.recipe.flat_logits(model.logits(features), features))
        return flat_probabilities(model.logits(features, rows.outside), rows.outside)

    def _adapter(self) -> Adapter:
        return self


def _local_names(columns: LocalColumns, schema: Schema) -> list[str | int]:
    """Positions become the names of their features. Any word is allowed, since a scope may yet bring it."""
    known: Sequence[str | int] = schema.numeric or range(schema.numbers.width if schema.numbers else 0)
    if isinstance(columns, slice):
        if not schema.is_matrix:
            raise InputError("local_columns can be a slice only for a matrix; list the words or columns")
        return list(known[columns])
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not schema.is_matrix:
        return [str(name) for name in names]
    if np.asarray(names).dtype == bool and len(names) == len(known):
        names = np.flatnonzero(names).tolist()
    for name in names:
        if not (-len(known) <= int(name) < len(known) if isinstance(name, Integral) else name in schema.numeric):
            raise InputError(f"local_columns names {name!r}, which is none of the {len(known)} columns of X")
    return [known[int(name)] if isinstance(name, Integral) else name for name in names]
