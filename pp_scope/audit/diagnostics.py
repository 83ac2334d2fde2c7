"""Everything that touches ArviZ, written for both 0.23 and 1.x. Only an audit imports this module."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from pp_scope.errors import DependencyError
from pp_scope.network import Floats

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)  # 0.23 announces 1.0
    try:
        import arviz
    except OSError as error:  # 0.23 keeps the date of that announcement in the user's cache folder
        raise DependencyError(
            f"ArviZ cannot write to its cache folder {error.filename or ''} ({error.strerror}); "
            "set XDG_CACHE_HOME to a folder that can be written"
        ) from None


def convergence(draws: Floats) -> list[float]:
    """Rank-normalised R-hat, and bulk and tail ESS, of one quantity's draws (chains, draws). A constant has none."""
    if np.ptp(draws) < 1e-9:
        return []
    with np.errstate(all="ignore"):  # a chain that never moves gives NaN, which fails every threshold
        found = arviz.rhat(draws), arviz.ess(draws), arviz.ess(draws, method="tail", prob=(0.05, 0.95))
    return list(map(float, found))


def inference_data(groups: dict[str, dict[str, Any]], **axes: dict[str, Any]) -> Any:
    """An InferenceData under ArviZ 0.23, and a DataTree under 1.x."""
    from_dict: Any = arviz.from_dict
    return from_dict(**groups, **axes) if arviz.__version__.startswith("0.") else from_dict(groups, **axes)
