"""The estimator's parameters, and their checks."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.inputs import Inputs
from pp_scope.features.kinds import Classifier
from pp_scope.features.schema import Schema
from pp_scope.learning.recipe import Settings
from pp_scope.presets import DEFAULT_PRESETS, PRESETS

#: Words or column names; for a matrix, positions, a mask or a slice.
LocalColumns: TypeAlias = Iterable[str | int] | str | int | slice


@dataclass(frozen=True)
class Parameters:
    """As the user gave them to `ScopeClassifier`, which describes them."""

    preset: str = "auto"
    base: Classifier | None = None
    estimator: Any = None
    strength: float | None = None
    local_columns: LocalColumns | None = None
    text_columns: Sequence[str] | None = None
    categorical_columns: Sequence[str] | None = None
    vector_columns: Sequence[str] | None = None
    embeddings: EmbeddingSource | None = None
    C: float | None = None
    class_weight: Mapping[Hashable, float] | str | None = None
    options: Mapping[str, object] | None = None
    n_jobs: int | None = None
    zero_shot: bool = False

    def schema(self, inputs: Inputs) -> Schema:
        """How to read inputs like these."""
        return Schema.learn(inputs, self.text_columns, self.categorical_columns, self.vector_columns, self.embeddings)

    def settings(self, schema: Schema) -> Settings:
        """What a recipe is told, checked."""
        if not isinstance(self.preset, str) or self.preset not in PRESETS:
            raise InputError(f"preset must be one of {', '.join(PRESETS)}; got {self.preset!r}")
        if self.strength is not None and not (isinstance(self.strength, Real) and 0 <= self.strength < np.inf):
            raise InputError(f"strength must be a number, zero or more; got {self.strength!r}")
        if self.C is not None and not (isinstance(self.C, Real) and 0 < self.C < np.inf):
            raise InputError(f"C must be a positive number; got {self.C!r}")
        if self.options is not None and not isinstance(self.options, Mapping):
            raise InputError(f"options must be a dict; got {self.options!r}")
        if self.estimator is not None:
            if self.base is not None:
                raise InputError("give `base`, a fitted classifier, or `estimator`, one to fit; not both")
            if self.preset not in DEFAULT_PRESETS:
                raise InputError(f"`estimator` needs the preset 'auto' or 'flat'; got {self.preset!r}")
            if not (hasattr(self.estimator, "fit") and hasattr(self.estimator, "predict_proba")):
                raise InputError("`estimator` needs fit and predict_proba; wrap it in CalibratedClassifierCV")
        local = None if self.local_columns is None else _local_names(self.local_columns, schema)
        options = dict(self.options or {})
        return Settings(self.preset, self.strength, local, self.C, options, bool(self.zero_shot), self.estimator)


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
        names = [position for position, chosen in enumerate(names) if chosen]
    for name in names:
        if not (-len(known) <= int(name) < len(known) if isinstance(name, Integral) else name in schema.numeric):
            raise InputError(f"local_columns names {name!r}, which is none of the {len(known)} columns of X")
    return [known[int(name)] if isinstance(name, Integral) else name for name in names]
