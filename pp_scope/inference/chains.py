"""Four chains of either sampler: what a draw holds, the running sums over draws, and when those suffice.

Memory does not grow with the draws, since only their means in a few batches are kept. Every marginal averages a moment
given the rest of the draw, which errs less than counting draws.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference import NAMES, Posterior, Status
from pp_scope.inference.mixture import normalised, search
from pp_scope.inference.potts import LabelModel
from pp_scope.io.progress import Advance
from pp_scope.network import Floats, Indices, Network

CHAINS, WARMUP, DRAWS = 4, 200, 1000
#: For each chain. Four chains then measure a Monte Carlo error with 31 degrees of freedom.
BATCHES = 8
#: What chains must meet to count as converged: the thresholds that ArviZ and Stan advise.
MAX_R_HAT, MIN_ESS = 1.01, 100 * CHAINS
#: The Monte Carlo error of a probability: the most that so many effective draws could leave.
MAX_ERROR = 0.5 / MIN_ESS**0.5
#: A score that varies less than this is a constant, but for rounding.
_CONSTANT_VARIANCE = 1e-8


class Draw(NamedTuple):
    """One draw of every chain, in the terms of `LabelModel`."""

    weights: Floats  # u
    centres: Floats  # (chains, K, d)
    logits: Floats  # given those
    proba: Floats
    labels: Floats  # drawn from `proba`
    mean: Floats  # of u, given the labels
    tally: list[Floats]  # of the labels
    stats: dict[str, np.ndarray]  # each (chains,), under ArviZ's names; "lp" is the log density


class Check(NamedTuple):
    """One condition that the chains must meet before they may judge EP."""

    name: str
    value: float
    required: str
    passed: bool
    where: str


class Sampler(Protocol):
    """Warmed-up chains. A shallow copy with a copy of ``rng`` makes the same draws."""

    method: str
    dimensions: int
    most_draws: float
    rng: np.random.Generator

    def draw(self) -> Draw: ...


#: From the model, each chain's first label probabilities (chains, K, free rows), and the number of draws to discard.
WarmUp = Callable[[LabelModel, Floats, int, np.random.Generator, Advance], Sampler]


def observe(model: LabelModel, weights: Floats, centres: Floats, mix: Floats, rng: np.random.Generator) -> Draw:
    """The draw with these parameters. Its "lp" is the labels' factors alone, with the labels summed out."""
    logits, mean = model.fields, weights
    if mixture := model.mixture:
        pulls = (mixture.precision * centres).astype(logits.dtype)
        constants = (np.log(mix) - np.vecdot(pulls, centres) / 2).astype(logits.dtype)
        logits = logits + pulls @ mixture.points.T + constants[..., None]
    if len(weights) or not mixture:
        logits = logits + model.to_classes(model.design.dot(weights))
    proba, normaliser = normalised(logits)
    labels = choose(proba, rng)
    if len(weights):
        mean = model.mean_given(labels)
    return Draw(
        weights,
        centres,
        logits,
        proba,
        labels,
        mean,
        model.tally(labels),
        {"lp": normaliser.sum(axis=(1, 2), dtype=float)},
    )


def choose(proba: Floats, rng: np.random.Generator) -> Floats:
    """One-hot labels from each row's probabilities."""
    chains, k, n = proba.shape
    passed = np.tri(k - 1, k, dtype=proba.dtype) @ proba <= rng.random((chains, 1, n))
    return np.equal(passed.sum(axis=1, keepdims=True), np.arange(k)[:, None]).astype(np.float32)


class Chains:
    """The tally of a sampler's draws. Each chain starts from labels drawn from one (n, K) array of ``starts``.

    ``stats`` holds the sampler's own for each draw, as (chains, draws), and ``visits`` the nearest of the ``modes``.
    """

    @np.errstate(all="ignore")  # `posterior` reports an overflow
    def __init__(
        self,
        network: Network,
        warm_up: WarmUp,
        starts: Sequence[Floats],
        warmup: int,
        rng: np.random.Generator,
        modes: Sequence[Floats] = (),
        advance: Advance = lambda done: None,
    ) -> None:
        # Rounding is far below any Monte Carlo error, and single precision halves the time.
        self.model, self.warmup, self.n_draws = LabelModel(network, np.float32), warmup, 0
        first, self._modes = (self.model.of_free_rows(each) for each in (starts, modes or starts[:1]))
        self.sampler = warm_up(self.model, first, warmup, rng, advance)
        self._warm, self._leading = _fork(self.sampler), first.mean(axis=0).argmax(axis=0)
        self._trace: list[dict[str, np.ndarray]] = []
        self._batches: list[list[Floats]] = []
        self._weight_sums = np.zeros((2, len(self.model.known_weights) * CHAINS, network.n_classes))

    @property
    def may_double(self) -> bool:
        return 2 * self.n_draws <= self.sampler.most_draws

    @np.errstate(all="ignore")
    def extend(self, count: int, advance: Advance = lambda done: None) -> None:
        """Add ``count`` draws to every chain. After the first call, as many as there are keeps the batches equal."""
        model, pairs = self.model, zip(self._batches[::2], self._batches[1::2], strict=True)
        self._batches = [[(a + b) / 2 for a, b in zip(*pair, strict=True)] for pair in pairs]
        for part in np.array_split(np.arange(count), BATCHES - len(self._batches)):
            sums = [np.zeros(())] * 4
            for _ in part:
                draw = self.sampler.draw()
                score = draw.logits[:, self._leading, np.arange(len(model.rows))] - draw.logits.mean(axis=1)
                terms = [draw.proba, model.moments(draw.labels, draw.tally), score, score.astype(float) ** 2]
                sums = list(map(np.add, sums, terms))
                mean = draw.mean.reshape(-1, len(model.contrasts)).dot(model.contrasts)
                self._weight_sums[0] += mean
                self._weight_sums[1] += mean**2
                self._trace.append(draw.stats | {"mode": nearest(draw.proba, self._modes)})
                advance(1)
            self._batches.append([total / len(part) for total in sums])
        self.n_draws += count
        self._proba, self._moments, *self._scores = map(np.array, zip(*self._batches, strict=True))
        self.stats = {name: np.array([each[name] for each in self._trace]).T for name in self._trace[0]}
        self.visits = self.stats.pop("mode")

    @np.errstate(all="ignore")
    def posterior(self) -> Posterior:
        model, method = self.model, self.sampler.method
        first, second = self._weight_sums.reshape(2, -1, CHAINS, model.network.n_classes).mean(axis=2) / self.n_draws
        proba, moments = self._proba.mean(axis=(0, 1)), self._moments.mean(axis=(0, 1))
        found = model.posterior(
            proba / proba.sum(axis=0), np.maximum(second - first**2, 0), moments, method, iterations=self.n_draws
        )
        if np.isfinite(self.stats["lp"].sum() + second.sum()):
            return found
        failure = f"{NAMES[method]} overflowed, and returned the prior's probabilities. Lower the prior variance."
        return replace(
            found, proba=softmax(model.network.prior_logits, axis=1), status=Status.NON_FINITE, failure=failure
        )

    def proba_error(self) -> Floats:
        """The Monte Carlo standard error of each probability, (n, K)."""
        error = np.zeros_like(self.model.network.logits)
        error[self.model.rows] = _standard_error(self._proba).T
        return error

    def column_error(self) -> Floats:
        """The same for the mean of each *column*, (D + d, K): the design's weights, then the mixture's directions."""
        weights = np.array([self.model.to_classes(self.model.mean_given(proba)) for proba in self._proba])
        return np.hstack([_standard_error(weights), _standard_error(self._moments[:, :, 0, :-1])]).T

    def checks(self, row_ids: np.ndarray, ranked: Sequence[float] = (1.0, np.inf, np.inf)) -> list[Check]:
        """The worst of every row's score, and of the log density's ``ranked`` R-hat, bulk ESS and tail ESS.

        Running sums have no ranks, so a score has a plain split R-hat and no tail ESS.
        """
        rows, r_hats, sizes = split_diagnostics(self._scores[0], self._scores[1], self.n_draws)

        def worst(name: str, values: Sequence[float], sign: int, limit: float, where: str = "log density") -> Check:
            if place := int(np.argmax(np.multiply(sign, values))):  # the first NaN, if there is one
                where = f"score of row {row_ids[self.model.rows[rows[place - 1]]]}"
            required = f"at {'most' if sign > 0 else 'least'} {limit:g}"
            return Check(name, values[place], required, bool(sign * values[place] <= sign * limit), where)

        return [
            worst("R-hat", [ranked[0], *r_hats], 1, MAX_R_HAT),
            worst("bulk ESS", [ranked[1], *sizes], -1, MIN_ESS),
            worst("tail ESS", ranked[2:], -1, MIN_ESS),
            worst("divergences", [self.stats["diverging"].sum()], 1, 0, "all chains")
            if "diverging" in self.stats
            else worst("Monte Carlo error", [self.proba_error().max()], 1, MAX_ERROR, "all probabilities"),
        ]

    def replay(self, count: int, columns: Indices) -> tuple[Floats, Floats]:
        """The first draws again, (chains, draws, …, K): the probabilities of the rows inside, and some columns."""
        model, sampler, probas, weights = self.model, _fork(self._warm), [], []
        for _ in range(min(count, self.n_draws)):
            draw = sampler.draw()
            probas.append([model.complete(proba)[model.inside[:, 0]] for proba in draw.proba])
            every = np.dstack([model.known_weights.T + model.to_classes(draw.weights), draw.centres])
            weights.append(every.mT[:, columns])
        return np.stack(probas, axis=1), np.stack(weights, axis=1)


def failures(checks: list[Check]) -> str:
    return "; ".join(f"{check.name} {check.value:.5g}, needs {check.required}" for check in checks if not check.passed)


def _fork(sampler: Sampler) -> Sampler:
    other = copy(sampler)
    other.rng = deepcopy(sampler.rng)
    return other


def nearest(proba: Floats, modes: Floats) -> Indices:
    """The mode that lies nearest to each of a batch of probabilities or labels."""
    flat = modes.reshape(len(modes), -1).astype(float)
    return (proba.reshape(len(proba), -1) @ flat.T - np.vecdot(flat, flat) / 2).argmax(axis=1)


def split_diagnostics(means: Floats, squares: Floats, n_draws: int) -> tuple[Indices, Floats, Floats]:
    """The quantities that vary, with their R-hat and ESS, from means and mean squares (batches, chains, quantities)."""
    halves, of_squares = (np.mean(np.split(each, 2), axis=1) for each in (means, squares))
    within = np.maximum(of_squares - halves**2, 0).mean(axis=(0, 1))
    variance = within + halves.var(axis=(0, 1), ddof=1)
    varies = np.flatnonzero(~(variance < _CONSTANT_VARIANCE))  # a NaN stays, and fails every threshold
    with np.errstate(all="ignore"):
        r_hat, ess = np.sqrt(variance / within * (1 - 2 / n_draws)), variance / _standard_error(means) ** 2
    return varies, r_hat[varies], ess[varies]


def _standard_error(means: Floats) -> Floats:
    return means.std(axis=(0, 1), ddof=1) / np.sqrt(BATCHES * CHAINS)


def sample(
    warm_up: WarmUp, network: Network, *, draws: int | None = None, warmup: int = WARMUP, seed: int = 0
) -> Posterior:
    """Marginals from four chains of ``draws`` each: by default 1,000, doubled until every diagnostic passes.

    They start from the prior's logits, or in a mixture's heaviest mode, which they seldom leave. Chains can agree and
    still miss a mode; ``pp_scope.audit.audit`` looks for those.
    """
    check_settings(draws, warmup, seed)
    start = softmax(search(network) if network.mixture else network.prior_logits, axis=1)
    chains = Chains(network, warm_up, [start] * CHAINS, warmup, np.random.default_rng(seed))
    while True:
        chains.extend(chains.n_draws or draws or DRAWS)
        posterior, failed = chains.posterior(), failures(chains.checks(np.arange(network.n_rows)))
        if not (failed and posterior.converged):
            return posterior
        if draws or not chains.may_double:
            failure = (
                f"{NAMES[posterior.method]} did not converge in {chains.n_draws:,} draws ({failed}). "
                "Raise draws, or run an audit to look for competing modes."
            )
            return replace(posterior, status=Status.EXHAUSTED, failure=failure)


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")


def check_settings(draws: int | None, warmup: int, seed: int) -> None:
    check_count("draws", DRAWS if draws is None else draws, BATCHES)
    check_count("warmup", warmup, 0)
    check_count("seed", seed, 0)
