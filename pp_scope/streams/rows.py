"""A stream's rows in one form, whether they come from Python, from a file or from an earlier run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pp_scope.batch.rows import POOLED, Rows
from pp_scope.errors import InputError
from pp_scope.features.inputs import TEXT, Inputs, as_inputs, as_text
from pp_scope.features.schema import Schema
from pp_scope.learning.trained import base_classes, proba_classes
from pp_scope.scope.adaptation import known_positions
from pp_scope.streams.windows import as_times

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier


def dated_rows(
    model: ScopeClassifier, X: Any, times: Any, scopes: Any, ids: Any, known_labels: Any, base_proba: Any
) -> Rows:
    """The arguments of `Stream.adapt`, checked."""
    inputs: Any = as_inputs(X)
    n = inputs.shape[0]
    given = None
    if model.base is None and base_proba is None and hasattr(model, "classes_"):
        classes = model.classes_
    else:
        # The user's classifier is asked once, here, since only it knows what form X must have.
        proba = model.predict_flat_proba(X, base_proba)
        classes = getattr(model, "classes_", None)
        if classes is None:
            classes = proba_classes(base_proba) if model.base is None else base_classes(model.base)
        given = pd.DataFrame(proba, columns=classes)
    known = np.full(n, None, object)
    for row, position in known_positions(known_labels, classes, n).items():
        known[row] = classes.tolist()[position]
    moments = as_times(times)
    if len(moments) != n:
        raise InputError(f"X has {n} rows, but times has {len(moments)}")
    return Rows(
        positions=np.arange(n),
        ids=names(range(1, n + 1) if ids is None else ids, n, "ids"),
        scopes=names([POOLED] * n if scopes is None else scopes, n, "scopes"),
        inputs=inputs,
        known=known,
        base_proba=given,
        times=moments,
    )


def normalised(rows: Rows, model: ScopeClassifier) -> tuple[Rows, Schema]:
    """The rows with `plain_inputs` and a place for each known label; and the schema that reads them."""
    inputs: Any = as_inputs(rows.inputs)
    if hasattr(model, "model_"):
        schema = model.model_.schema
    else:
        schema = Schema.learn(inputs, model.text_columns, model.categorical_columns)
    schema.read(inputs[:1])  # It names what is wrong with the columns.
    known = np.full(len(rows), None, object) if rows.known is None else rows.known
    return replace(rows, inputs=plain_inputs(inputs, schema), known=known), schema


def plain_inputs(X: Any, schema: Schema) -> Inputs:
    """Only the columns that the model reads, under its names for them, as plain text and floats."""
    frame = as_inputs(X)
    if not isinstance(frame, pd.DataFrame):
        return frame
    if not schema.columns:
        return as_inputs(frame.to_numpy())
    columns = {}
    for name in schema.columns:
        # A model with one column takes it under another name too.
        column = frame[name if name in frame else TEXT if TEXT in frame else frame.columns[0]]
        if name in schema.numeric:
            try:
                columns[name] = column.to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError):
                raise InputError(f"the model reads numbers, but column {name!r} of X holds text") from None
        else:
            columns[name] = np.array([as_text(cell) for cell in column.tolist()], dtype=object)
    return pd.DataFrame(columns)


def names(values: Any, n_rows: int, argument: str) -> Any:
    """Ids or scopes as text, which is empty where they are missing."""
    if isinstance(values, str) or np.ndim(values) != 1 or len(values) != n_rows:
        raise InputError(f"{argument} must hold one value for each of the {n_rows} rows of X")
    return np.array([as_text(value).strip() for value in values], dtype=object)
