"""How a scope's measurements moved from training's, column by column."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pp_scope.errors import InputError
from pp_scope.scope.solution import OK, Solution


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
    parts = [(model.numerics.get(part.block), part.scale) for part in known.gauge.features.parts]
    origin, unit = np.hstack([(own.mean, own.deviation) if own else (0 * ones, ones) for own, ones in parts])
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
