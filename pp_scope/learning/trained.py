"""All that training leaves behind, as plain values: enough to read rows and give them flat logits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.inputs import as_inputs
from pp_scope.features.kinds import Classifier, Data, Labels
from pp_scope.features.outside import Outside, OutsideArguments
from pp_scope.features.schema import Schema
from pp_scope.learning.outside import outside_logits
from pp_scope.learning.recipe import Recipe
from pp_scope.network import Floats


@dataclass(frozen=True)
class Trained:
    """``base`` is the user's own classifier, which is never saved."""

    classes: Labels
    schema: Schema
    recipe: Recipe
    base: Classifier | None = None

    def given(self, base: Classifier | None = None, embeddings: EmbeddingSource | None = None) -> Trained:
        """With what a file cannot hold: the user's own classifier, and the embedding function or its new folder."""
        # scikit-learn's ensembles fit their members on the positions of the classes.
        if base is not None and list(self.classes) not in (list(found := base_classes(base)), list(range(len(found)))):
            raise InputError(f"base has the classes {found.tolist()}, not {self.classes.tolist()}")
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
        return given.read(self.classes, rows)

    def logits(self, rows: FeatureRows, outside: Outside | None = None) -> Floats:
        """The logits before adapting."""
        flat = self.recipe.flat
        if outside is None:
            assert flat is not None
            return flat.logits(rows)
        own = flat.logits(rows) if flat and outside.unanswered.any() else None
        return outside_logits(outside, len(self.classes), own, self.recipe.rules)


def base_classes(base: Classifier) -> Labels:
    """The classes of the user's own classifier, if it can serve as ``base``."""
    if not hasattr(base, "predict_proba"):
        raise InputError("base must have predict_proba; wrap it in scikit-learn's CalibratedClassifierCV")
    if not hasattr(base, "classes_"):
        raise InputError("base must be fitted already, since it is never refitted")
    return np.asarray(base.classes_)
