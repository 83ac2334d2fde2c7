"""The measurements from which a verdict follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from pp_scope.audit.gaps import label_gaps, weight_gaps
from pp_scope.audit.modes import Mode, closeness
from pp_scope.audit.subject import Subject
from pp_scope.inference.posterior import Posterior
from pp_scope.inference.sampling import MAX_R_HAT, MIN_ESS
from pp_scope.network import Floats

if TYPE_CHECKING:
    from pp_scope.inference.nuts import Chains

#: The weights with the largest gaps get draws and diagnostics of their own.
WATCHED_WEIGHTS = 30


class Check(NamedTuple):
    """One condition that the chains must meet before they may judge EP."""

    name: str
    value: float
    required: str
    passed: bool
    where: str


@dataclass(frozen=True)
class Measurements:
    nuts: Posterior
    nuts_error: Floats  # (n, K), of each probability
    labels: pd.DataFrame
    weights: pd.DataFrame
    weight_draws: Floats  # (chains, draws, watched), for the first lines of `weights`
    convergence: pd.DataFrame
    log_density: Floats  # (chains, draws)
    divergences: int
    visits: NDArray[np.intp]  # (chains, draws), the nearest mode

    @property
    def checks(self) -> list[Check]:
        def worst(name: str, column: str, sign: int, limit: float) -> Check:
            values = self.convergence[column].to_numpy()
            place = int(np.argmax(sign * values))  # the first NaN, if there is one
            required = f"at {'most' if sign > 0 else 'least'} {limit:g}"
            passed = bool(sign * values[place] <= sign * limit)
            return Check(name, float(values[place]), required, passed, self.convergence["quantity"][place])

        return [
            worst("R-hat", "r_hat", 1, MAX_R_HAT),
            worst("bulk ESS", "ess_bulk", -1, MIN_ESS),
            worst("tail ESS", "ess_tail", -1, MIN_ESS),
            Check("divergences", self.divergences, "none", not self.divergences, "all chains"),
        ]

    def entries(self, mode: int) -> int:
        """How often a chain moved into this mode."""
        inside = self.visits == mode
        return int((inside[:, 1:] & ~inside[:, :-1]).sum())


def gather(
    subject: Subject, ep: Posterior, exact: Posterior | None, chains: Chains, modes: list[Mode], seed: int
) -> Measurements:
    """Compare EP with enumeration where there is one, or else with the chains, and diagnose the chains."""
    from pp_scope.audit.diagnostics import convergence, monte_carlo_error

    nuts, centres = chains.space.posterior(chains.draws), np.stack([mode.proba for mode in modes])
    error, nearness = np.zeros_like(nuts.proba), np.zeros((*chains.draws.shape[:2], len(modes)))
    tables = [convergence(chains.stats["lp"][:, :, None], ["log density"])]
    for rows, logits in chains.space.logits(chains.draws):
        proba = softmax(logits, axis=-1)
        nearness += closeness(proba, centres[:, rows])
        # With two classes, one probability says all.
        error[rows] = monte_carlo_error(proba[..., 1:] if proba.shape[-1] == 2 else proba)
        scores = logits[:, :, np.arange(len(rows)), nuts.proba[rows].argmax(axis=1)]
        tables.append(convergence(scores, [f"score of row {name}" for name in subject.row_ids[rows]]))

    weights = weight_gaps(subject, ep, exact or nuts)
    watched = weights.head(WATCHED_WEIGHTS)
    draws = chains.space.weights(chains.draws, watched["column"].to_numpy(), np.random.default_rng(seed))
    draws = draws[:, :, np.arange(len(watched)), watched["label"].to_numpy()]
    tables.append(convergence(draws, [f"weight of {name}" for name in watched["feature"]]))
    weights["error"] = 0.0
    if not exact and len(watched):
        scaled = draws / np.maximum(watched["reference_sd"].to_numpy(), 1e-6)
        errors = np.maximum(monte_carlo_error(scaled), monte_carlo_error(scaled, of="sd"))
        # The other weights have smaller gaps, and are given the typical error.
        weights["error"] = np.append(errors, np.full(len(weights) - len(errors), np.median(errors)))

    return Measurements(
        nuts,
        error,
        label_gaps(subject, ep, exact or nuts, np.zeros_like(error) if exact else error),
        weights,
        draws,
        pd.concat(tables, ignore_index=True),
        chains.stats["lp"],
        int(chains.stats["diverging"].sum()),
        nearness.argmax(axis=-1),
    )
