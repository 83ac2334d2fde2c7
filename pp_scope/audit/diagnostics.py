"""Everything that touches ArviZ, written for both 0.23 and 1.x. Only an audit imports this module."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray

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


def convergence(draws: Floats, names: Any) -> pd.DataFrame:
    """Rank-normalised R-hat and bulk and tail ESS of the quantities (chains, draws, names) that vary."""
    varies = np.ptp(draws, axis=(0, 1)) > 1e-9
    draws = draws[:, :, varies]
    table = {
        "quantity": np.asarray(names, dtype=object)[varies],
        "r_hat": _each(arviz.rhat, draws, method="rank"),
        "ess_bulk": _each(arviz.ess, draws, method="bulk"),
        "ess_tail": _each(arviz.ess, draws, method="tail", prob=(0.05, 0.95)),
    }
    return pd.DataFrame(table)


def monte_carlo_error(draws: Floats, of: str = "mean") -> Floats:
    """The standard error of the "mean" or "sd" of each quantity in (chains, draws, ...)."""
    error = draws.std(axis=(0, 1))  # a bound, and good enough where it is tiny
    varies = error > 1e-4
    error[varies] = _each(arviz.mcse, draws[:, :, varies], method=of)
    return error


def inference_data(groups: dict[str, dict[str, Any]], coords: dict[str, Any], dims: dict[str, Any]) -> Any:
    """An InferenceData under ArviZ 0.23, and a DataTree under 1.x."""
    from_dict: Any = arviz.from_dict
    if arviz.__version__.startswith("0."):
        return from_dict(**groups, coords=coords, dims=dims)
    return from_dict(groups, coords=coords, dims=dims)


def _each(statistic: Any, draws: Floats, **options: Any) -> Floats:
    if not draws.shape[2]:
        return np.empty(0)
    data = xarray.Dataset({"value": (("chain", "draw", "quantity"), draws)})
    with np.errstate(all="ignore"):  # a chain that never moves gives NaN, which fails every threshold
        return np.asarray(statistic(data, **options)["value"])
