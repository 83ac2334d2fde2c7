"""Gibbs sampling as an audit's `Sampler`."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pp_scope.audit.diagnostics import convergence
from pp_scope.audit.modes import Mode
from pp_scope.audit.reference import Draws, Reading
from pp_scope.audit.subject import Subject
from pp_scope.inference import sampling
from pp_scope.inference.gibbs import GibbsChains
from pp_scope.inference.gibbs.batches import score_convergence
from pp_scope.inference.gibbs.mixture import Conjugate, MixtureChains
from pp_scope.io.progress import Advance
from pp_scope.network import Floats, Indices

#: No draw is kept. For a chart, each chain makes this many more; for ArviZ, up to this many numbers in all.
_CHARTED_DRAWS, _KEPT_CELLS = 100, 50_000_000


class Summed:
    """Chains that keep running sums in place of draws: Gibbs sampling, and either sampler on a mixture."""

    def __init__(
        self,
        subject: Subject,
        modes: list[Mode],
        starts: list[Floats],
        warmup: int,
        seed: int,
        advance: Advance,
        method: str = "gibbs",
    ) -> None:
        self.subject, self.network, self.warmup, self.method = subject, subject.network, warmup, method
        # Each draw's `closeness` to each mode, less that to the first, is a probe less a constant.
        probes = [mode.proba - modes[0].proba for mode in modes[1:]]
        self._constants = np.array([(mode.proba**2 - modes[0].proba ** 2).sum() / 2 for mode in modes[1:]])
        # Not the stream of `infer(network, "gibbs", seed=seed)`, whose answer may be the one under audit.
        rng = np.random.default_rng(seed).spawn(1)[0]
        self.chains: GibbsChains | MixtureChains
        if not self.network.mixture:
            self.chains = GibbsChains(self.network, starts, warmup, rng, advance, probes)
        elif method == "gibbs":
            self.chains = MixtureChains(self.network, starts, warmup, Conjugate(self.network, rng), advance, probes)
        else:
            from pp_scope.inference.nuts import MixtureNuts

            source = MixtureNuts(self.network, starts, warmup, seed + 1)
            self.chains = MixtureChains(self.network, starts, 0, source, advance, probes)

    @property
    def dimensions(self) -> int:
        network, k = self.network, self.network.n_classes
        centres = network.mixture.points.shape[1] * (k + 1) + k - 1 if network.mixture else 0
        return len(network.design.variance) * (k - 1) + centres

    def extend(self, count: int, advance: Advance) -> None:
        self.chains.extend(count, advance)

    def may_double(self) -> bool:
        return sampling.may_double(self.network, self.chains.n_draws)

    def read(self) -> Reading:
        trace, (rows, r_hat, ess) = self.chains.trace, score_convergence(self.chains.batches)
        # Running sums have no ranks, so only the log density has a tail ESS.
        scores = {"quantity": self.subject.score_names(rows), "r_hat": r_hat, "ess_bulk": ess, "ess_tail": np.inf}
        table = pd.concat([convergence(trace[:, :, :1], ["log density"]), pd.DataFrame(scores)])
        nearness = np.concatenate([np.zeros_like(trace[:, :, :1]), trace[:, :, 1:] - self._constants], axis=2)
        posterior, error = self.chains.posterior(), self.chains.proba_error()
        divergences = self.chains.source.divergences if isinstance(self.chains, MixtureChains) else None
        return Reading(posterior, error, table, trace[:, :, 0], divergences, nearness.argmax(axis=-1))

    def watch(self, columns: Indices, labels: Indices, sd: Floats) -> tuple[Floats, Floats]:
        each, count = np.arange(len(columns)), min(self.chains.n_draws, _CHARTED_DRAWS)
        draws = np.stack(
            [weights[:, each, labels] for *_, weights in self.chains.further_draws(count, columns)], axis=1
        )
        # Only part of a weight's variance is estimated, so its standard deviation errs less than its mean.
        return draws, self.chains.weight_error(columns)[each, labels] / sd

    def keep(self, columns: Indices) -> Draws:
        network = self.network
        room = _KEPT_CELLS // (sampling.CHAINS * (network.n_rows + len(columns)) * network.n_classes)
        count = min(self.chains.n_draws, max(room, sampling.MIN_DRAWS))
        made = zip(*self.chains.further_draws(count, columns), strict=True)
        log_density, proba, weights = (np.stack(each, axis=1) for each in made)
        return Draws(proba[:, :, network.row_weights > 0], weights, {"lp": log_density})
