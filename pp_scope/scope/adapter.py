"""A classifier without scikit-learn's face. It starts quickly, can be sent to a worker, and issues no warning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, Protocol, TypeAlias

import numpy as np

from pp_scope import storage
from pp_scope.errors import InputError
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Data, Labels
from pp_scope.features.labels import class_shares, new_classes_among
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.schema import Inputs, Schema, as_inputs, reusable
from pp_scope.inference import METHODS
from pp_scope.io.output import PathLike
from pp_scope.learning.model import Model, Read, base_classes
from pp_scope.learning.plan import Settings
from pp_scope.network import Floats
from pp_scope.presets import DEFAULT_PRESETS, PRESETS
from pp_scope.scope.adaptation import Edit, adapt
from pp_scope.scope.result import Scope
from pp_scope.scope.rows import Rows
from pp_scope.spellings import Note
from pp_scope.target import Target

#: Words or column names; for a matrix, positions, a mask or a slice.
LocalColumns: TypeAlias = Iterable[str | int] | str | int | slice
#: The parameters that say how to read the columns, in the order of `Schema.learn`.
COLUMN_PARAMETERS = ("text_columns", "categorical_columns", "vector_columns", "embeddings", "missing_values")


class Adaptable(Protocol):
    """A `ScopeClassifier` or an `Adapter`."""

    def _adapter(self) -> Adapter: ...


@dataclass(frozen=True)
class Adapter:
    """The estimator's ``parameters`` and its ``model``. With none, it adapts on top of another model's answers.

    ``with_scopes`` says whether training had several scopes, and ``source`` describes the file that it was fitted on.
    For one run, it has the ``method`` of inference, the classes that the known labels ``added``, and checked ``mixes``.
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    model: Model = None  # type: ignore[assignment]  # only until `with_model`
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

    def schema(self, inputs: Inputs) -> Schema:
        """How to read inputs like these."""
        return Schema.learn(inputs, *map(self.parameters.get, COLUMN_PARAMETERS))

    def settings(self, schema: Schema) -> Settings:
        """What learning and adapting are told, checked."""
        given = Settings(**{name: self.parameters[name] for name in vars(Settings()) if name in self.parameters})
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
        if (classes := classes if (base := self.parameters.get("base")) is None else base_classes(base)) is None:
            raise InputError("with no model, there must be `base_proba`, `base_logits` or `base_labels` to adapt")
        return replace(self, model=Model(self.schema(inputs), Target(classes), base=base))

    def need_default(self, subject: str) -> None:
        """Refuse the paper's presets."""
        if (preset := self.parameters.get("preset", "auto")) not in DEFAULT_PRESETS:
            raise InputError(f"{subject} the preset 'auto' or 'flat'; got {preset!r}")

    def parse(self, X: Data, given: OutsideArguments | None, **columns: Any) -> tuple[Adapter, Rows]:
        """An adapter that is sure to have a model, and `Rows.parse` for it."""
        adapter = self
        if not self.model:
            named = given.classes() if given and self.parameters.get("base") is None else None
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

    def adapt(self, rows: Rows, read: Read | None = None, edit: Edit | None = None) -> Scope:
        """To one scope's rows, which may be ``read`` already. The warnings are in the scope's ``notices``."""
        rows = replace(rows, added=self.added, mixes=self.mixes)
        return adapt(self.model, self.settings(self.model.schema), rows, self.method, read, edit)

    def flat_proba(self, rows: Rows) -> Floats:
        """The probabilities before adapting. Warnings are added to the rows' ``notices``."""
        features, terms = self.model.read(rows.inputs)
        for notice in features.notices:
            rows.note(notice)
        return self.model.flat_proba(self.model.logits(terms, rows.outside), rows.outside)

    def _adapter(self) -> Adapter:
        return self


def _local_names(columns: LocalColumns, schema: Schema) -> list[str | int]:
    """Positions become the names of their features. Any word is allowed, since a scope may yet bring it."""
    known: Sequence[str | int] = schema.numeric or range(schema.numbers.width if schema.numbers else 0)
    if isinstance(columns, slice):
        if not schema.is_matrix:
            raise InputError("local_columns can be a slice only for a matrix; list the words or columns")
        return list(known[columns])
    names: list[Any] = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not schema.is_matrix:
        return [str(name) for name in names]
    if np.asarray(names).dtype == bool and len(names) == len(known):
        names = np.flatnonzero(names).tolist()
    for name in names:
        if not (-len(known) <= int(name) < len(known) if isinstance(name, Integral) else name in schema.numeric):
            raise InputError(f"local_columns names {name!r}, which is none of the {len(known)} columns of X")
    return [known[int(name)] if isinstance(name, Integral) else name for name in names]
