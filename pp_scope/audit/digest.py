"""An audit as the plain values that its report draws."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pp_scope.audit.evidence import Measurements
from pp_scope.audit.gaps import beyond
from pp_scope.audit.verdict import Case

_OVERLAYS = 3
#: A chart shows the largest gaps, up to this many, and as many again from the rest.
_POINTS = 5000


def chart_values(case: Case, evidence: Measurements) -> dict[str, Any]:
    """Small arrays, so that the sections of many scopes can wait for one page."""
    varying = np.flatnonzero(evidence.weight_draws.std(axis=(0, 1)) > 1e-9)[:_OVERLAYS]
    moments = ["ep_mean", "reference_mean", "ep_sd", "reference_sd"]
    return {
        "label_points": _points(evidence.labels, case.tolerance, ["ep", "reference", "error"]),
        "weight_points": _points(evidence.weights, case.weight_tolerance, moments),
        "overlays": [
            evidence.weights.iloc[place].to_dict() | {"draws": evidence.weight_draws[:, :, place].ravel()}
            for place in varying
        ],
        "log_density": evidence.log_density,
    }


def _points(gaps: pd.DataFrame, tolerance: float, columns: list[str]) -> dict[str, np.ndarray]:
    shown = pd.concat([gaps.iloc[:_POINTS], gaps.iloc[_POINTS :: 1 + len(gaps) // _POINTS]])
    return {name: shown[name].to_numpy() for name in columns} | {
        "bad": shown.index.isin(beyond(shown, tolerance).index)
    }
