"""How a scope's measurements moved from training's: column by column, and in a plane."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pp_scope.errors import InputError
from pp_scope.learning.model import Model
from pp_scope.network import Floats
from pp_scope.scope.solution import OK, Solution

#: The report shows this many columns.
_SHOWN_COLUMNS = 10


def shift_table(scope: Solution) -> pd.DataFrame:
    """See `Scope.shift`. The class mix is that of the marginals, and ``proba`` says how far to doubt it."""
    model, found, proba = scope.model, scope.moved, scope.proba
    marginals = scope.posterior.proba if scope.posterior.centres and scope.status == OK else proba
    if found is None or (known := model.measurements) is None:
        raise InputError("this model has no measurements: shift() needs one fitted on numeric columns or vectors")
    mix, doubt = marginals.mean(axis=0)[: len(known.means)] + 1e-12, 1 - scope.confidence.mean()
    mix /= mix.sum() if model.target.exclusive else 1
    expected, between = known.origin + mix @ known.means, mix @ (known.means - mix @ known.means) ** 2
    # Sampling, here and in training; and the doubtful rows, which may all err the same way.
    variance = np.maximum(found.variance - between, (known.deviation / 2) ** 2) / np.maximum(found.counts, 1e-9)
    variance += known.deviation**2 * (mix**2 / np.maximum(known.counts, 1)).sum() + doubt**2 * between
    shift, error = np.where(found.counts > 0, found.mean - expected, np.nan), np.sqrt(variance)
    origin, unit = _units(model)
    spread = np.maximum(np.where(known.deviation > 1e-6, known.deviation, np.sqrt(found.variance)), 1e-6)
    table = {
        "measurement": pd.Series(known.gauge.features.names, dtype=object),
        "expected": origin + unit * expected,
        "found": origin + unit * (expected + shift),
        "shift": unit * shift,
        "standard_error": unit * error,
        "certainty": ndtr(np.abs(shift) / np.maximum(error, 1e-6)),
        "size": shift / spread,
        "usual_size": known.usual / spread,
    }
    return pd.DataFrame(table).sort_values("size", key=np.abs, ascending=False, kind="stable", ignore_index=True)


def moves_digest(scope: Solution, n_rows: int) -> dict[str, Any] | None:
    """What the report needs of the scope's first rows, as JSON. Each pictured row is x, y and its class's position."""
    known, found = scope.model.measurements, scope.moved
    if (
        known is None
        or found is None
        or found.before is None
        or known.picture is None
        or not (own := found.rows < n_rows).any()
    ):
        return None

    def listed(places: np.ndarray, labels: np.ndarray) -> Any:
        return np.column_stack([places, labels]).astype(float).round(2).tolist()

    rows, table = found.rows[own], shift_table(scope).dropna(subset="shift")
    return {
        "training": listed(known.picture[:, :-1], known.picture[:, -1]),
        "before": listed(found.before[own], scope.flat_proba[rows].argmax(axis=1)),
        "after": None if found.after is None else listed(found.after[own], scope.proba[rows].argmax(axis=1)),
        "columns": table.head(_SHOWN_COLUMNS).astype(object).where(table.notna(), None).to_dict("records"),
        "usual": bool(table["usual_size"].notna().any()),
    }


def _units(model: Model) -> tuple[Floats, Floats]:
    """What undoes the standardising of each column."""
    assert model.measurements is not None
    parts = [(model.numerics.get(part.block), len(part.names)) for part in model.measurements.gauge.features.parts]
    pairs = [(own.mean, own.deviation) if own else (np.zeros(width), np.ones(width)) for own, width in parts]
    origins, units = np.hstack(pairs)
    return origins, units
