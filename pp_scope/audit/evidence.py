"""What is audited, and the measurements from which a verdict follows: the gaps to the reference, and its own checks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pp_scope.audit.modes import Mode
from pp_scope.inference import NAMES, Posterior
from pp_scope.inference.chains import Chains
from pp_scope.learning.plan import log_proba
from pp_scope.network import Floats, Indices, Network, per_class

#: A gap is taken as measured to within this many Monte Carlo standard errors.
MARGIN = 3.0
#: A weight of no variance is a constant, which rounding alone must not set apart.
MIN_SD = 1e-6


@dataclass(frozen=True)
class Output:
    """What a user was given for a scope, and the map by which that should follow from the network's marginals:

        proba = (1 − Σ blends) · softmax(log(marginals) / temperatures + offsets) + blends

    The map is applied here afresh, so a fault in production's own use of it shows. A scope whose ``status`` is not "ok"
    should have the probabilities ``flat`` instead. ``labels`` should be the largest columns of ``proba`` times
    ``favour``, which sets a tag's threshold. With no ``proba``, the solver's marginals under the map are judged.
    """

    temperatures: Floats  # (n, 1)
    offsets: Any = 0.0  # (n, K)
    blends: Any = 0.0  # (n, K)
    proba: Any = None
    labels: Any = None
    status: str = "ok"
    flat: Any = None
    favour: Any = 1.0  # (K,)

    def mapped(self, posterior: Posterior, rows: Indices | slice = slice(None)) -> Floats:
        """A posterior's probabilities under the map. Its network has these ``rows`` of the scope."""
        temperatures, offsets, blends = (
            x[rows] for x in np.broadcast_arrays(self.temperatures, self.offsets, self.blends)
        )
        proba = softmax(log_proba(posterior.proba) / temperatures + offsets, axis=1)
        return (1 - blends.sum(axis=1, keepdims=True)) * proba + blends

    def error(self, marginals: Floats, error: Floats, mapped: Floats, rows: Indices) -> Floats:
        """A bound, to first order, on the Monte Carlo error that the marginals' own leaves after the map."""
        moves = mapped * error / np.maximum(marginals, error + 1e-300) / self.temperatures[rows]
        return (1 - 2 * mapped) * moves + mapped * moves.sum(axis=1, keepdims=True)

    def strays(self, network: Network, posterior: Posterior, tolerance: float) -> Indices:
        """The rows whose probabilities or label do not follow from the solver's own answer for the whole scope."""
        if self.proba is None:
            return np.arange(0)
        wanted = self.mapped(posterior) if self.status == "ok" else self.flat.copy()
        known = list(network.known_labels)
        wanted[known] = posterior.proba[known]
        favoured, chosen = wanted * self.favour, self.labels[:, None] == np.arange(network.n_classes)
        follows = (favoured * chosen).sum(axis=1) >= favoured.max(axis=1) - 1e-6
        return np.flatnonzero(~(follows & (abs(self.proba - wanted) <= tolerance).all(axis=1)))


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
    answer: Posterior  # likewise
    ep: Posterior  # the audited answer, on `network`
    exact: Posterior | None
    method: str  # the sampler's
    modes: list[Mode]
    tolerance: float
    weight_tolerance: float
    seed: int
    warmup: int

    @property
    def reference(self) -> str:
        return NAMES["exact" if self.exact else self.method]

    @property
    def solver(self) -> str:
        """The name of what gave the audited answer."""
        return NAMES[self.ep.method]

    @property
    def substantial(self) -> list[Mode]:
        """The modes that matter. The rest together could move a probability by a tenth of the tolerance."""
        from_here_on = np.cumsum([mode.share for mode in reversed(self.modes)])
        return self.modes[: (from_here_on > self.tolerance / 10).sum()]


class Evidence:
    """The answer against enumeration where there is one, or else against the chains, and the chains' own checks.

    ``labels`` has a line for each row, and ``weights`` for each column of the chains, as `_ranked` makes them.
    """

    def __init__(self, case: Case, chains: Chains) -> None:
        from pp_scope.audit.diagnostics import convergence  # ArviZ is slow to import

        self.sampled, self.sampled_error = chains.posterior(), chains.proba_error()
        self.checks, self.visits = chains.checks(*convergence(chains.stats["lp"])), chains.visits
        network, output, reference, noisy = case.network, case.output, case.exact or self.sampled, not case.exact
        self.strays = output.strays(case.whole, case.answer, case.tolerance)

        # The probabilities are those that a user gets.
        given, wanted = (output.mapped(each, case.positions) for each in (case.ep, reference))
        if output.proba is not None and output.status == "ok" and network is case.whole:
            given = output.proba
        gap, error = (
            abs(given - wanted),
            output.error(reference.proba, noisy * self.sampled_error, wanted, case.positions),
        )
        self.labels = _ranked(case, case.tolerance, gap, error, ep=given, reference=wanted)
        self.labels.insert(0, "id", case.row_ids[self.labels.index])
        self.labels.insert(0, "row", case.positions[self.labels.index])
        self.mean_gap = gap.mean()
        self.labels_differing = np.not_equal(*((each * output.favour).argmax(axis=1) for each in (given, wanted))).sum()

        (ep_mean, ep_sd), (mean, sd) = _moments(case.ep), _moments(reference)
        unit, prior = (
            np.maximum(sd, MIN_SD),
            np.vstack([network.design.mean, *(network.mixture.centres.T if network.mixture else [])]),
        )
        self.weights = _ranked(
            case,
            case.weight_tolerance,
            np.maximum(abs(ep_mean - mean), abs(ep_sd - sd)) / unit,
            # Only part of a weight's variance is estimated, so its standard deviation errs less than its mean.
            noisy * chains.column_error() / unit,
            ep_mean=ep_mean,
            reference_mean=mean,
            ep_sd=ep_sd,
            reference_sd=sd,
            moved=abs(mean - prior),
        )
        self.weights.insert(0, "feature", case.feature_names[self.weights.index])

    def entries(self, mode: int) -> int:
        """How often a chain moved into this mode."""
        return int((np.diff(1 * (self.visits == mode)) > 0).sum())


def _ranked(case: Case, tolerance: float, gap: Floats, error: Floats, **figures: Floats) -> pd.DataFrame:
    """Each line of these arrays at its worst class, the largest gap first, with its position as the index.

    It is ``beyond`` the tolerance if a gap exceeds that by more than chance explains, or is NaN, and ``close`` if
    chance could put a gap on either side.
    """
    worst = (gap + np.linspace(0, 1e-9, gap.shape[1])).argmax(axis=1)  # Of two classes' equal gaps, the second's.
    lines = {name: x[np.arange(len(x)), worst] for name, x in (figures | {"gap": gap, "error": error}).items()}
    over, margin = gap - tolerance, MARGIN * error
    marks = {"beyond": ~(over <= margin).all(axis=1), "close": (abs(over) < margin).any(axis=1)}
    table = pd.DataFrame({"class": case.class_names[worst]} | lines | marks)
    return table.sort_values("gap", ascending=False, na_position="first", kind="stable")


def _moments(posterior: Posterior) -> tuple[Floats, Floats]:
    """Means and standard deviations, (D + d, K), of the weights, any intercept, and a mixture's directions."""
    parts: list[Any] = [(posterior.weight_mean, posterior.weight_variance)]
    if posterior.intercept_mean is not None:
        parts.append(([posterior.intercept_mean], [posterior.intercept_variance]))
    mean, variance = map(per_class, np.hstack(parts))
    if centres := posterior.centres:
        mean, variance = np.vstack([mean, centres.mean.T]), np.vstack([variance, centres.variance.T])
    return mean, np.sqrt(abs(variance))
