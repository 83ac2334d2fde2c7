"""What is audited, and the measurements from which a verdict follows: the gaps to the reference, and its own checks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pp_scope.audit.modes import Mode
from pp_scope.audit.output import Output
from pp_scope.inference import NAMES, Posterior
from pp_scope.inference.chains import Chains, Check
from pp_scope.network import Floats, Indices, Network, per_class

#: A gap is taken as measured to within this many Monte Carlo standard errors.
MARGIN = 3.0
#: A weight of no variance is a constant, which rounding alone must not set apart.
MIN_SD = 1e-6


@dataclass(frozen=True)
class Case:
    """What is fixed before the chains run. ``network`` is ``whole``, or the sample of its rows at ``positions``."""

    whole: Network
    network: Network
    positions: Indices
    row_ids: np.ndarray
    feature_names: np.ndarray  # of the columns, so the intercept's and a mixture's too
    class_names: np.ndarray
    output: Output  # of the whole
    strays: Indices  # the rows whose output does not follow from the solver's answer
    ep: Posterior  # the audited answer, on `network`
    ep_converged: bool  # there, and on the whole scope
    exact: Posterior | None
    method: str  # the sampler's
    modes: list[Mode]
    tolerance: float
    weight_tolerance: float

    @property
    def reference(self) -> str:
        return NAMES["exact" if self.exact else self.method]

    @property
    def solver(self) -> str:
        """The name of what gave the audited answer."""
        return NAMES.get(self.ep.method, self.ep.method)

    @property
    def substantial(self) -> list[Mode]:
        """The modes that matter. The rest together could move a probability by a tenth of the tolerance."""
        from_here_on = np.cumsum([mode.share for mode in reversed(self.modes)])
        return self.modes[: (from_here_on > self.tolerance / 10).sum()]


@dataclass(frozen=True)
class Measurements:
    sampled: Posterior
    sampled_error: Floats  # (n, K), of each probability
    labels: pd.DataFrame  # a line for each row and class, the largest gap first
    weights: pd.DataFrame  # a line for each column, at its worst class, likewise
    labels_differing: int  # between the audited answer and the reference
    checks: list[Check]
    visits: Indices  # (chains, draws), the nearest mode

    def entries(self, mode: int) -> int:
        """How often a chain moved into this mode."""
        inside = self.visits == mode
        return int((inside[:, 1:] & ~inside[:, :-1]).sum())


def gather(case: Case, chains: Chains) -> Measurements:
    """Compare the answer with enumeration where there is one, or else with the chains, and check the chains."""
    from pp_scope.audit.diagnostics import convergence  # ArviZ is slow to import

    sampled, error = chains.posterior(), chains.proba_error()
    reference, noisy = case.exact or sampled, case.exact is None

    # The probabilities are those that a user gets.
    output, (n_rows, n_classes) = case.output, error.shape
    given, wanted = (output.mapped(case.network, each, case.positions) for each in (case.ep, reference))
    if output.proba is not None and output.flat is None and case.network is case.whole:
        given = output.proba
    labels = {
        "row": np.repeat(case.positions, n_classes),
        "id": np.repeat(case.row_ids, n_classes),
        "class": np.tile(case.class_names, n_rows),
        "ep": given.ravel(),
        "reference": wanted.ravel(),
        "gap": np.abs(given - wanted).ravel(),
        "error": output.error(reference.proba, noisy * error, wanted, case.positions).ravel(),
    }
    differing = (given * output.favour).argmax(axis=1) != (wanted * output.favour).argmax(axis=1)

    (ep_mean, ep_sd), (mean, sd) = _moments(case.ep), _moments(reference)
    unit = np.maximum(sd, MIN_SD)
    gap = np.maximum(np.abs(ep_mean - mean), np.abs(ep_sd - sd)) / unit
    # Of two classes' equal gaps, the second's is shown.
    columns, worst = np.arange(len(gap)), n_classes - 1 - gap[:, ::-1].round(9).argmax(axis=1)
    figures = {"ep_mean": ep_mean, "reference_mean": mean, "ep_sd": ep_sd, "reference_sd": sd, "gap": gap}
    # Only part of a weight's variance is estimated, so its standard deviation errs less than its mean.
    figures["error"] = noisy * chains.column_error() / unit
    weights = {"column": columns, "feature": case.feature_names, "label": worst, "class": case.class_names[worst]}
    weights |= {name: values[columns, worst] for name, values in figures.items()}
    by_row, by_column = (
        pd.DataFrame(table).sort_values("gap", ascending=False, na_position="first", kind="stable", ignore_index=True)
        for table in (labels, weights)
    )
    # A log density that is constant has nothing to diagnose.
    ranked = [convergence(chains.stats["lp"])] if not np.ptp(chains.stats["lp"]) < 1e-9 else []
    checks = chains.checks(case.row_ids, *ranked)
    return Measurements(sampled, error, by_row, by_column, int(differing.sum()), checks, chains.visits)


def beyond(gaps: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """The lines whose gap exceeds the tolerance by more than chance explains. A NaN does too."""
    return gaps[~(gaps["gap"] - MARGIN * gaps["error"] <= tolerance)]


def _moments(posterior: Posterior) -> tuple[Floats, Floats]:
    """Means and standard deviations, (D + d, K), of the weights, any intercept, and a mixture's directions."""
    mean, variance = posterior.weight_mean, posterior.weight_variance
    if posterior.intercept_mean is not None and posterior.intercept_variance is not None:
        mean = np.concatenate([mean, [posterior.intercept_mean]])
        variance = np.concatenate([variance, [posterior.intercept_variance]])
    mean, variance = per_class(mean), np.abs(per_class(variance))
    if centres := posterior.centres:
        mean, variance = np.vstack([mean, centres.mean.T]), np.vstack([variance, centres.variance.T])
    return mean, np.sqrt(variance)
