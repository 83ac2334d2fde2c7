"""The measurements from which a verdict follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pp_scope.audit.gaps import MIN_SD, label_gaps, weight_gaps
from pp_scope.audit.reference import Sampler
from pp_scope.audit.subject import Subject
from pp_scope.inference.posterior import Posterior
from pp_scope.inference.sampling import MAX_ERROR, MAX_R_HAT, MIN_ESS
from pp_scope.network import Floats, Indices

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
    sampled: Posterior
    sampled_error: Floats  # (n, K), of each probability
    labels: pd.DataFrame
    weights: pd.DataFrame
    labels_differing: int  # between the audited answer and the reference
    weight_draws: Floats  # (chains, draws, watched), for the first lines of `weights`
    convergence: pd.DataFrame
    log_density: Floats  # (chains, draws)
    divergences: int | None
    visits: Indices  # (chains, draws), the nearest mode

    @property
    def nuts(self) -> Posterior | None:
        """``sampled``, if it came from NUTS."""
        return self.sampled if self.sampled.method == "nuts" else None

    @property
    def checks(self) -> list[Check]:
        def worst(name: str, column: str, sign: int, limit: float) -> Check:
            required = f"at {'most' if sign > 0 else 'least'} {limit:g}"
            values = self.convergence[column].to_numpy(float)
            if not len(values):
                return Check(name, np.nan, required, True, "nothing varies")
            place = int(np.argmax(sign * values))  # the first NaN, if there is one
            passed = bool(sign * values[place] <= sign * limit)
            return Check(name, float(values[place]), required, passed, self.convergence["quantity"][place])

        if self.divergences is None:
            error = float(self.sampled_error.max())
            last = Check("Monte Carlo error", error, f"at most {MAX_ERROR:g}", error <= MAX_ERROR, "all probabilities")
        else:
            last = Check("divergences", self.divergences, "none", not self.divergences, "all chains")
        return [
            worst("R-hat", "r_hat", 1, MAX_R_HAT),
            worst("bulk ESS", "ess_bulk", -1, MIN_ESS),
            worst("tail ESS", "ess_tail", -1, MIN_ESS),
            last,
        ]

    def entries(self, mode: int) -> int:
        """How often a chain moved into this mode."""
        inside = self.visits == mode
        return int((inside[:, 1:] & ~inside[:, :-1]).sum())


def gather(subject: Subject, ep: Posterior, exact: Posterior | None, sampler: Sampler) -> Measurements:
    """Compare EP with enumeration where there is one, or else with the chains, and diagnose the chains."""
    from pp_scope.audit.diagnostics import convergence

    reading = sampler.read()
    reference, tables = exact or reading.posterior, [reading.convergence]
    weights = weight_gaps(subject, ep, reference)
    watched = weights.head(WATCHED_WEIGHTS)
    sd = np.maximum(watched["reference_sd"].to_numpy(), MIN_SD)
    draws, errors = sampler.watch(watched["column"].to_numpy(), watched["label"].to_numpy(), sd)
    # Gibbs draws its weights exactly, given the labels; and a mixture's chains keep too few draws to judge.
    if sampler.method == "nuts" and not subject.network.mixture:
        tables.append(convergence(draws, [f"weight of {name}" for name in watched["feature"]]))
    weights["error"] = 0.0
    if not exact and len(watched):
        # The other weights have smaller gaps, and are given the typical error.
        weights["error"] = np.append(errors, np.full(len(weights) - len(errors), np.median(errors)))

    labels = label_gaps(subject, ep, reference, np.zeros_like(reading.error) if exact else reading.error)
    favour = labels["class"].map(dict(zip(subject.class_names, subject.output.favour, strict=False))).fillna(1.0)
    chosen = labels[["ep", "reference"]].fillna(0).mul(favour, axis=0).groupby(labels["row"]).idxmax()
    return Measurements(
        sampled=reading.posterior,
        sampled_error=reading.error,
        labels=labels,
        weights=weights,
        labels_differing=int((chosen["ep"] != chosen["reference"]).sum()),
        weight_draws=draws,
        convergence=pd.concat(tables, ignore_index=True),
        log_density=reading.log_density,
        divergences=reading.divergences,
        visits=reading.visits,
    )
