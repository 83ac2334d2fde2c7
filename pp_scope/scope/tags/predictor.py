"""Serving: the tags of further rows of an adapted scope, one by one. Imports no JAX."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Data, Integers, PerRow
from pp_scope.features.tags import as_lists, exact_share
from pp_scope.learning.tags.planner import Tagging, TagMap
from pp_scope.network import Floats
from pp_scope.scope.predictor import Predictor

NO_OUTSIDE = "a model of tags starts from its own flat model, and takes no other classifier's answers"


@dataclass(eq=False, repr=False)
class TagPredictor(Predictor):
    """A `Predictor` whose columns are tags, and whose ``calibration`` is a `TagMap`."""

    calibration: TagMap = field(kw_only=True)  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"TagPredictor({len(self.classes_)} tags)"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    @property
    def recipe(self) -> Tagging:
        """What training learned."""
        assert isinstance(self.model.recipe, Tagging)
        return self.model.recipe

    @property
    def thresholds_(self) -> Floats:
        """The probability from which a row has each tag."""
        return self.recipe.thresholds

    def predict_proba(self, X: Data, base_proba: PerRow | None = None, **outside: PerRow | None) -> Floats:
        """The probability that each row has each tag. The rows do not affect each other."""
        if any(given is not None for given in (base_proba, *outside.values())):
            raise InputError(NO_OUTSIDE)
        rows = self.model.read(X)
        for notice in rows.notices:
            warnings.warn(ScopeWarning(notice), stacklevel=2)
        logits = self.recipe.informed(self.calibration, self.model.logits(rows), rows)
        rows = self.calibration.with_local(rows)
        if self.update:
            logits = logits + self.update.logits(rows)
        if not self.local:
            return expit(logits)
        features = self.local.features.transform(rows)
        inside = (np.diff(features.indptr) > 0).astype(float)
        logits += features @ self.local.weights + inside[:, None] * self.local.intercept
        return expit(self.calibration.after(logits, inside))

    def predict(self, X: Data, base_proba: PerRow | None = None, **outside: PerRow | None) -> Integers:
        """An indicator matrix, as in scikit-learn: 1 where `predict_proba` reaches the tag's threshold."""
        return (self.predict_proba(X, base_proba, **outside) >= self.thresholds_).astype(np.intp)

    def predict_tags(self, X: Data) -> list[list[Any]]:
        """`predict`, as a list of tags for each row."""
        return as_lists(self.predict(X) > 0, self.classes_)

    def score(self, X: Data, y: PerRow, sample_weight: PerRow | None = None) -> float:
        """The share of the rows whose tags are all right."""
        chosen = self.predict(X)
        return exact_share(y, chosen, self.classes_, Alignment.of(X, len(chosen)), sample_weight)
