"""What the report needs of a scope's measurements, as JSON of bounded size."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from pp_scope.scope.shift import measurements_of, shift_table
from pp_scope.scope.solution import OK, Solution

COLUMNS = 10


def moves_digest(scope: Solution, n_rows: int) -> dict[str, Any] | None:
    """Of the scope's first rows. Each pictured row is x, y and its class's position."""
    known, found = measurements_of(scope.predictor.model), scope.moved
    if known is None or found is None or not (own := found.rows < n_rows).any():
        return None

    def listed(places: np.ndarray, labels: np.ndarray) -> Any:
        return np.column_stack([places, labels]).astype(float).round(2).tolist()

    rows, table = found.rows[own], scope_shift(scope).dropna(subset="shift")
    return {
        "training": listed(known.profile.picture, known.profile.picture_labels),
        "before": listed(found.before[own], scope.flat_proba[rows].argmax(axis=1)),
        "after": None if found.after is None else listed(found.after[own], scope.proba[rows].argmax(axis=1)),
        "columns": json.loads(table.head(COLUMNS).to_json(orient="records", double_precision=15)),
        "usual": bool(table["usual_size"].notna().any()),
    }


def scope_shift(scope: Solution) -> Any:
    """See `Scope.shift`."""
    marginals = scope.posterior.proba if scope.posterior.centres and scope.status == OK else scope.proba
    return shift_table(scope.predictor.model, scope.moved, marginals, scope.proba)
