"""All that training leaves behind, as plain values: enough to read rows and give them flat logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.inputs import as_inputs
from pp_scope.features.kinds import Classifier, Data, Labels
from pp_scope.features.known import with_new
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.learning.auto import Auto
from pp_scope.learning.linear import Linear
from pp_scope.learning.outside import ABSENT, outside_logits, with_absent
from pp_scope.learning.recipe import Recipe
from pp_scope.learning.tags.planner import Tagging
from pp_scope.network import Floats
from pp_scope.target import Tags, Target


@dataclass(frozen=True)
class Trained:
    """``base`` is the user's own classifier, which is never saved."""

    classes: Labels
    schema: Schema
    recipe: Recipe
    base: Classifier | None = None

    @property
    def target(self) -> Target:
        """Classes or tags."""
        if isinstance(recipe := self.recipe, Tagging):
            return Tags(self.classes, recipe.thresholds, recipe.experience.sharpness)
        return Target(self.classes)

    @property
    def trained_classes(self) -> Labels:
        """Without those that a scope added."""
        added = self.recipe.experience.new_classes if isinstance(self.recipe, Auto) else 0
        return self.classes[: len(self.classes) - added]

    def with_classes(self, new: Sequence[Any]) -> Trained:
        """With further classes, which the flat model never predicts."""
        if not new:
            return self
        recipe = self.recipe
        assert isinstance(recipe, Auto)
        flat = recipe.flat and _widened(recipe.flat, len(new))
        recipe = replace(recipe, flat=flat, experience=recipe.experience.with_classes(len(new)))
        return replace(self, classes=with_new(self.classes, new), recipe=recipe)

    def given(self, base: Classifier | None = None, embeddings: EmbeddingSource | None = None) -> Trained:
        """With what a file cannot hold: the user's own classifier, and the embedding function or its new folder."""
        # scikit-learn's ensembles fit their members on the positions of the classes.
        own = self.trained_classes
        if base is not None and list(own) not in (list(found := base_classes(base)), list(range(len(found)))):
            raise InputError(f"base has the classes {found.tolist()}, not {own.tolist()}")
        schema = self.schema if embeddings is None else self.schema.with_embeddings(embeddings)
        return replace(self, schema=schema, base=self.base if base is None else base)

    def read(self, X: Data) -> FeatureRows:
        """X's features."""
        return self.recipe.expand(self.schema.read(as_inputs(X)))

    def outside(self, X: Data, given: OutsideArguments, rows: Alignment) -> Outside | None:
        """What the user's own model says about X, checked, if there is one. Only ``base`` looks at X."""
        if not given and self.base is not None:
            answer = OutsideArguments(self.base.predict_proba(X))
            return answer.read(base_classes(self.base), replace(rows, index=None))
        if not given and self.recipe.flat is None:
            raise InputError("this model adapts another classifier: pass base_proba, or base to load()")
        return given.read(self.trained_classes, rows)

    def logits(self, rows: FeatureRows, outside: Outside | None = None) -> Floats:
        """The logits before adapting."""
        flat = self.recipe.flat
        if outside is None:
            assert flat is not None
            return flat.logits(rows)
        kept = len(self.trained_classes)
        own = flat.logits(rows)[:, :kept] if flat and outside.unanswered.any() else None
        logits = outside_logits(outside, kept, own, self.recipe.rules)
        return with_absent(logits, len(self.classes) - kept)


def _widened(flat: Linear, count: int) -> Linear:
    columns = (0, 0), (0, count)
    return replace(
        flat,
        weights=np.pad(flat.weights, columns),
        intercept=np.pad(flat.intercept, (0, count), constant_values=ABSENT),
        spellings=tuple(replace(each, weights=np.pad(each.weights, columns)) for each in flat.spellings),
        prior=None if flat.prior is None else np.pad(flat.prior, (0, count), constant_values=ABSENT),
    )


def base_classes(base: Classifier) -> Labels:
    """The classes of the user's own classifier, if it can serve as ``base``."""
    if not hasattr(base, "predict_proba"):
        raise InputError("base must have predict_proba; wrap it in scikit-learn's CalibratedClassifierCV")
    if not hasattr(base, "classes_"):
        raise InputError("base must be fitted already, since it is never refitted")
    return np.asarray(base.classes_)
