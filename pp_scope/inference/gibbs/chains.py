"""Four Gibbs chains on one network: their warm-up, their running sums, and the marginals that follow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from pp_scope.inference.gibbs import batches
from pp_scope.inference.gibbs.batches import BATCHES, Batch
from pp_scope.inference.gibbs.clusters import choose_clusters
from pp_scope.inference.gibbs.mixture import Conjugate, MixtureChains
from pp_scope.inference.gibbs.runner import Runner
from pp_scope.inference.layout import class_variances, from_channels, to_channels, variance_factor
from pp_scope.inference.posterior import Posterior, Status
from pp_scope.inference.potts import LabelModel
from pp_scope.inference.sampling import CHAINS, DRAWS, MAX_ERROR, MAX_R_HAT, MIN_ESS, WARMUP, check_settings, may_double
from pp_scope.io.progress import Advance
from pp_scope.network import Floats, Indices, Network


def solve(network: Network, *, draws: int | None = None, warmup: int = WARMUP, seed: int = 0) -> Posterior:
    """Marginals from four chains of ``draws`` each, started from labels drawn from the prior's logits.

    By default there are 1,000 draws, doubled until R-hat, the effective sample size and the Monte Carlo error pass.
    Chains can agree and still miss a mode; ``pp_scope.audit.audit`` looks for those.
    """
    check_settings(DRAWS if draws is None else draws, warmup, seed)
    rng = np.random.default_rng(seed)
    if network.mixture:
        return settled(MixtureChains(network, heaviest_starts(network), warmup, Conjugate(network, rng)), draws)
    return settled(GibbsChains(network, [softmax(network.prior_logits, axis=1)] * CHAINS, warmup, rng), draws)


def heaviest_starts(network: Network) -> list[Floats]:
    """Chains seldom leave a mixture's mode, so they begin in the heaviest that EP's search finds."""
    from pp_scope.inference.ep.driver import search

    return [softmax(search(network) if network.row_weights.any() else network.prior_logits, axis=1)] * CHAINS


def settled(chains: GibbsChains | MixtureChains, draws: int | None) -> Posterior:
    """The marginals after ``draws``, or by default after as many as the chains need."""
    network = chains.network
    while True:
        chains.extend(chains.n_draws or draws or DRAWS)
        _, r_hats, sizes = batches.score_convergence(chains.batches)
        r_hat, ess, posterior = r_hats.max(initial=1.0), sizes.min(initial=np.inf), chains.posterior()
        error = chains.proba_error().max()
        if not posterior.converged or (r_hat <= MAX_R_HAT and ess >= MIN_ESS and error <= MAX_ERROR):
            return posterior
        if draws or not may_double(network, chains.n_draws):
            name = "NUTS" if posterior.method == "nuts" else "Gibbs sampling"
            failure = (
                f"{name} did not converge in {chains.n_draws:,} draws "
                f"(R-hat {r_hat:.3f}, effective sample size {ess:.0f}, Monte Carlo error {error:.3f}). "
                "Raise draws, or run an audit to look for competing modes."
            )
            return replace(posterior, status=Status.EXHAUSTED, failure=failure)


class GibbsChains:
    """Warmed-up chains that can be extended. Each starts from labels drawn from one (n, K) array of ``starts``.

    No draw is kept. ``trace``, of shape (chains, draws, 1 + probes), holds each draw's log density, and then the sum of
    the free rows' probabilities against each (n, K) array of ``probes``. ``advance`` hears of the draws just made.
    """

    def __init__(
        self,
        network: Network,
        starts: Sequence[Floats],
        warmup: int,
        rng: np.random.Generator,
        advance: Advance | None = None,
        probes: Sequence[Floats] = (),
    ) -> None:
        self.network, self.warmup, self.n_draws = network, warmup, 0
        self._model = model = LabelModel(network)
        self._runner = runner = Runner(model, starts, rng, probes)
        probas = list(starts)
        if settling := warmup // 2:
            sums = runner.run(settling, advance).batch.proba
            probas = [self._per_class(total / settling) for total in sums.swapaxes(0, 1)]
        runner.use(choose_clusters(model, [*probas, *starts]), np.mean(probas, axis=0))
        runner.run(warmup - settling, advance)
        self.batches: list[Batch] = []
        self.trace = np.empty((len(starts), 0, 1 + len(probes)))
        self._weight_sums = np.zeros((2, len(network.design.variance), to_channels(network.logits).shape[1]))

    def extend(self, count: int, advance: Advance | None = None) -> None:
        """Add ``count`` draws to every chain. After the first call, as many as there are keeps the batches equal."""
        self.batches = [first + second for first, second in zip(self.batches[::2], self.batches[1::2], strict=True)]
        for part in np.array_split(np.arange(count), BATCHES - len(self.batches)):
            stretch = self._runner.run(len(part), advance)
            self.batches.append(stretch.batch)
            self.trace = np.concatenate([self.trace, stretch.trace], axis=1)
            self._weight_sums += stretch.weight_sums
        self.n_draws += count

    def posterior(self) -> Posterior:
        """Marginals. Each averages conditional moments, which errs less than counting draws."""
        network, design = self.network, self.network.design
        proba = self._per_class(batches.mean_proba(self.batches))
        first, second = self._weight_sums / (len(self.trace) * self.n_draws)
        prior = variance_factor(network.n_classes) * design.variance[:, None]
        widening = 1 + np.maximum(second - first**2, 0) / np.where(prior > 0, prior, 1)
        status, failure = Status.CONVERGED, ""
        if not (np.isfinite(self.trace).all() and np.isfinite(widening).all()):
            status, proba, widening = Status.NON_FINITE, softmax(network.prior_logits, axis=1), np.ones_like(widening)
            failure = "Gibbs sampling overflowed, and returned the prior's probabilities. Lower the prior variance."
        mean = design.mean if failure else self._model.weights_given(proba)
        run = {"status": status, "iterations": self.n_draws, "failure": failure}
        return Posterior.from_design(
            network, proba, mean, class_variances(design.variance, widening), method="gibbs", **run
        )

    def proba_error(self) -> Floats:
        """The Monte Carlo standard error of each probability, (n, K)."""
        error = np.zeros((self.network.n_rows, self.network.n_classes))
        error[self._model.rows] = batches.standard_error(self.batches, [b.proba for b in self.batches])[
            self._model.rows
        ]
        return error

    def weight_error(self, columns: Indices) -> Floats:
        """The same for some weights' means, (columns, K), which are linear in the probabilities."""
        part, k = self.network.design.take_columns(columns), self.network.n_classes
        free = np.isin(np.arange(self.network.n_rows), self._model.rows).astype(float)[:, None]
        sums = [part.transpose_dot((b.proba - b.draws / k).reshape(len(free), -1) * free) for b in self.batches]
        shape = len(columns), *self.batches[0].proba.shape[1:]
        error = batches.standard_error(self.batches, [total.reshape(shape) for total in sums])
        return np.broadcast_to(k * part.variance[:, None] * error, (len(columns), k))

    def further_draws(self, count: int, columns: Indices) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Draws from a copy of the chains, the same at each call, which the marginals do not count.

        Each is the log density (chains,), the probabilities (chains, n, K) and some weights (chains, columns, K).
        """
        runner, prior_mean = self._runner.fork(), self._model.known_weights[columns]
        for _ in range(count):
            deviations = from_channels(runner.weights[columns]).swapaxes(0, 1)
            stretch = runner.run(1)
            proba = np.stack([self._per_class(each) for each in stretch.batch.proba.swapaxes(0, 1)])
            yield stretch.trace[:, 0, 0], proba, prior_mean + deviations - deviations.mean(axis=2, keepdims=True)

    def _per_class(self, proba: Floats) -> Floats:
        """From (n, channels) in single precision to (n, K), with the rows that are not free exact."""
        free = proba[self._model.rows].astype(float)
        free = np.hstack([np.maximum(1 - free, 0), free]) if free.shape[1] == 1 else free
        return self._model.complete(free / free.sum(axis=1, keepdims=True))
