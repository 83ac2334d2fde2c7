"""All that training leaves behind, as plain values: enough to read rows and give them flat logits."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.inputs import as_inputs
from pp_scope.features.schema import Schema
from pp_scope.learning.recipe import Recipe
from pp_scope.network import Floats

#: Probabilities may have been rounded for a file.
_SUM_TOLERANCE = 0.05
#: A probability of exactly zero counts as this, so that a rounded or saturated row can still be moved.
_SMALLEST = 1e-12


@dataclass(frozen=True)
class Trained:
    """``base`` is the user's own classifier, which is never saved."""

    classes: Any
    schema: Schema
    recipe: Recipe
    base: Any = None

    def to_record(self) -> dict[str, Any]:
        return {"classes": self.classes, "schema": self.schema, "recipe": self.recipe}

    def with_base(self, base: Any) -> Trained:
        if list(base_classes(base)) != list(self.classes):
            raise InputError(f"base has the classes {list(base.classes_)}, not {list(self.classes)}")
        return replace(self, base=base)

    def read(self, X: Any) -> FeatureRows:
        return self.recipe.expand(self.schema.read(as_inputs(X)))

    def base_proba(self, X: Any, given: Any = None) -> Floats | None:
        """The user's own probabilities for X, checked and in the order of the classes, if there are any."""
        if given is None and self.base is not None:
            given = self.base.predict_proba(X)
        if given is None and self.recipe.flat is None:
            raise InputError("this model adapts another classifier: pass base_proba, or base to load()")
        return None if given is None else checked_proba(given, self.classes)

    def logits(self, rows: FeatureRows, base_proba: Floats | None) -> Floats:
        if base_proba is None:
            assert self.recipe.flat is not None
            return self.recipe.flat.logits(rows)
        if len(base_proba) != rows.n_rows:
            raise InputError(f"base_proba has {len(base_proba)} rows, but X has {rows.n_rows}")
        return base_logits(base_proba)


def base_logits(proba: Floats) -> Floats:
    return np.log(np.maximum(proba, _SMALLEST))


def base_classes(base: Any) -> Any:
    if not hasattr(base, "predict_proba"):
        raise InputError("base must have predict_proba; wrap it in scikit-learn's CalibratedClassifierCV")
    if not hasattr(base, "classes_"):
        raise InputError("base must be fitted already, since it is never refitted")
    return np.asarray(base.classes_)


def proba_classes(proba: Any) -> Any:
    """The classes that bare probabilities imply: a DataFrame's columns, or else 0, 1, …"""
    if isinstance(proba, pd.DataFrame) and proba.shape[1] > 1:
        return proba.columns.to_numpy()
    shape = np.shape(proba)
    return np.arange(max(shape[1], 2) if len(shape) > 1 else 2)


def checked_proba(given: Any, classes: Any) -> Floats:
    """One column alone is the probability of the second of two classes."""
    if isinstance(given, pd.DataFrame) and given.shape[1] > 1:
        columns = {str(name): name for name in given.columns}
        if all(str(name) in columns for name in classes):
            given = given[[columns[str(name)] for name in classes]]
        elif not isinstance(given.columns, pd.RangeIndex):
            raise InputError(f"base_proba has the columns {list(columns)}, but the classes are {classes.tolist()}")
    try:
        proba = np.array(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"base_proba must hold numbers: {error}") from None
    if len(classes) == 2 and proba.ndim and proba.shape[1:] in ((), (1,)):
        proba = np.column_stack([1 - proba, proba])
    if proba.shape[1:] != (len(classes),):
        raise InputError(f"base_proba must have a column for each of {len(classes)} classes; got {proba.shape}")
    totals = proba.sum(axis=1, keepdims=True)
    valid = (proba >= 0).all(axis=1) & (np.abs(totals[:, 0] - 1) <= _SUM_TOLERANCE)
    if not valid.all():
        row = valid.argmin()
        raise InputError(f"row {row} of base_proba is {proba[row].tolist()}, not probabilities that sum to 1")
    return proba / totals
