"""The sampler's settings and limits, which can be checked before NumPyro is imported."""

from numbers import Integral
from typing import Any

from pp_scope.errors import InputError

CHAINS, WARMUP, DRAWS = 4, 200, 1000
#: The fewest draws for which a split chain has an autocorrelation.
MIN_DRAWS = 8
MAX_ROWS, MAX_DIMENSIONS = 2000, 8000
#: What chains must meet to count as converged: the thresholds that ArviZ and Stan advise.
MAX_R_HAT, MIN_ESS = 1.01, 100 * CHAINS


def row_limit(n_classes: int) -> int:
    """The most rows with local features that NUTS takes. Each adds K − 1 dimensions."""
    return min(MAX_ROWS, MAX_DIMENSIONS // (n_classes - 1))


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")


def check_settings(draws: int, warmup: int, seed: int) -> None:
    check_count("draws", draws, MIN_DRAWS)
    check_count("warmup", warmup, 0)
    check_count("seed", seed, 0)
