"""What an audit needs of a sampler, whichever it is."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from pp_scope.inference.posterior import Posterior
from pp_scope.io.progress import Advance
from pp_scope.network import Floats, Indices

#: Each method's name in a sentence.
NAMES = {"ep": "EP", "gibbs": "Gibbs sampling", "nuts": "NUTS", "exact": "enumeration"}


class Reading(NamedTuple):
    """What the chains say so far."""

    posterior: Posterior
    error: Floats  # (n, K), the Monte Carlo standard error of each probability
    convergence: pd.DataFrame  # as `diagnostics.convergence` gives it
    log_density: Floats  # (chains, draws)
    divergences: int | None  # None for a sampler that cannot diverge
    visits: Indices  # (chains, draws), the nearest mode


class Draws(NamedTuple):
    """Draws to keep, each of shape (chains, draws, ...)."""

    proba: Floats  # (…, rows with local features, K)
    weights: Floats  # (…, columns, K)
    stats: dict[str, np.ndarray]  # under ArviZ's names


class Sampler(Protocol):
    """Four warmed-up chains on the audited network."""

    method: str
    warmup: int

    @property
    def dimensions(self) -> int: ...

    def extend(self, count: int, advance: Advance) -> None: ...

    def may_double(self) -> bool: ...

    def read(self) -> Reading: ...

    def watch(self, columns: Indices, labels: Indices, sd: Floats) -> tuple[Floats, Floats]:
        """Draws of one class of each of some weights, (chains, draws, columns), and their errors over ``sd``."""

    def keep(self, columns: Indices) -> Draws: ...
