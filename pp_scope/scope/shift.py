"""How a scope's measurements moved from training's: column by column, and in a plane."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pp_scope.errors import InputError
from pp_scope.features.blocks import FeatureRows
from pp_scope.features.gauge import Readings, column_means
from pp_scope.inference import Posterior
from pp_scope.learning.measurements.planner import Measurements
from pp_scope.learning.measurements.profile import PICTURED_ROWS, Moved
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats, Network
from pp_scope.scope.solution import OK, Solution

#: The columns are summarised on at most this many rows.
_MOST_ROWS = 10_000
_SHOWN_COLUMNS = 10


def measurements_of(model: Trained) -> Measurements | None:
    """Only the default learns them, and only a model saved with them has them."""
    return getattr(model.recipe, "measurements", None)


def moved(model: Trained, rows: FeatureRows, network: Network, posterior: Posterior | None) -> Moved | None:
    """``posterior`` is None for a scope that was left flat."""
    if (known := measurements_of(model)) is None:
        return None
    readings, plane = Readings.of(rows, known.gauge.features), known.profile.plane
    sample, shown = readings.sample(_MOST_ROWS), readings.sample(PICTURED_ROWS)
    if posterior:  # A class that training lacked has no place to have moved from.
        trained = posterior.proba[sample].argmax(axis=1) < len(model.trained_classes)
        sample = sample[trained] if trained.any() else sample
    values = readings.dense(sample)
    mean, after = column_means(values), None
    before = known.gauge.read(readings.dense(shown)) @ known.space.projection @ plane
    if network.mixture and posterior and posterior.centres and len(network.mixture.centres.T) == len(plane):
        moves = posterior.proba[shown] @ (posterior.centres.mean - network.mixture.centres)
        after = (network.mixture.points[shown] - moves) @ plane
    variance = column_means((values - mean.astype(np.float32)) ** 2)
    return Moved(mean, variance, (~np.isnan(values)).sum(axis=0), shown, before, after)


def shift_table(scope: Solution) -> pd.DataFrame:
    """See `Scope.shift`. The class mix is that of the marginals, and ``proba`` says how far to doubt it."""
    model, found, proba = scope.predictor.model, scope.moved, scope.proba
    marginals = scope.posterior.proba if scope.posterior.centres and scope.status == OK else proba
    if found is None or (known := measurements_of(model)) is None:
        raise InputError("this model has no measurements: shift() needs one fitted on numeric columns or vectors")
    profile, doubt = known.profile, 1 - proba.max(axis=1).mean()
    mix = marginals.mean(axis=0)[: len(model.trained_classes)] + 1e-12
    mix /= mix.sum()
    expected = mix @ profile.means
    between = mix @ (profile.means - expected) ** 2
    # Sampling, here and in training; and the doubtful rows, which may all err the same way.
    variance = np.maximum(found.variance - between, profile.deviation**2 / 4) / np.maximum(found.counts, 1e-9)
    variance += profile.deviation**2 * (mix**2 / profile.counts).sum() + doubt**2 * between
    shift, error = np.where(found.counts > 0, found.mean - expected, np.nan), np.sqrt(variance)
    origin, unit = _units(model, known)
    spread = np.maximum(np.where(profile.deviation > 1e-6, profile.deviation, np.sqrt(found.variance)), 1e-6)
    table = {
        "measurement": pd.Series(known.gauge.features.names, dtype=object),
        "expected": origin + unit * expected,
        "found": origin + unit * (expected + shift),
        "shift": unit * shift,
        "standard_error": unit * error,
        "certainty": ndtr(np.abs(shift) / np.maximum(error, 1e-6)),
        "size": shift / spread,
        "usual_size": profile.usual / spread,
    }
    return pd.DataFrame(table).sort_values("size", key=np.abs, ascending=False, kind="stable", ignore_index=True)


def moves_digest(scope: Solution, n_rows: int) -> dict[str, Any] | None:
    """What the report needs of the scope's first rows, as JSON. Each pictured row is x, y and its class's position."""
    known, found = measurements_of(scope.predictor.model), scope.moved
    if known is None or found is None or not (own := found.rows < n_rows).any():
        return None

    def listed(places: np.ndarray, labels: np.ndarray) -> Any:
        return np.column_stack([places, labels]).astype(float).round(2).tolist()

    rows, table = found.rows[own], shift_table(scope).dropna(subset="shift")
    return {
        "training": listed(known.profile.picture, known.profile.picture_labels),
        "before": listed(found.before[own], scope.flat_proba[rows].argmax(axis=1)),
        "after": None if found.after is None else listed(found.after[own], scope.proba[rows].argmax(axis=1)),
        "columns": json.loads(table.head(_SHOWN_COLUMNS).to_json(orient="records", double_precision=15)),
        "usual": bool(table["usual_size"].notna().any()),
    }


def _units(model: Trained, known: Measurements) -> tuple[Floats, Floats]:
    """What undoes the standardising of each column."""
    origins, units = [], []
    for part in known.gauge.features.parts:
        kind, _, column = part.block.partition(":")
        numeric = (model.schema.measured[column] if column else model.schema.numbers) if kind == "numbers" else None
        origins.append(numeric.mean if numeric else np.zeros(len(part.names)))
        units.append(numeric.deviation if numeric else np.ones(len(part.names)))
    return np.concatenate(origins), np.concatenate(units)
