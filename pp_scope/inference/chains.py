"""Four chains of either sampler: what a draw holds, the running sums over draws, and when those suffice.

Memory does not grow with the draws, since only their means in a few batches are kept. Every marginal averages a moment
given the rest of the draw, which errs less than counting draws.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference import NAMES, Posterior, Status
from pp_scope.inference.mixture import normalised, search
from pp_scope.inference.potts import LabelModel
from pp_scope.io.progress import Advance, Progress, silent
from pp_scope.network import Floats, Indices, Network

CHAINS, WARMUP, DRAWS = 4, 200, 1000
#: For each chain. Four chains then measure a Monte Carlo error with 31 degrees of freedom.
BATCHES = 8
#: What chains must meet to count as converged: the thresholds that ArviZ and Stan advise.
MAX_R_HAT, MIN_ESS = 1.01, 100 * CHAINS
#: The Monte Carlo error of a probability: the most that so many effective draws could leave.
MAX_ERROR = 0.5 / MIN_ESS**0.5
#: The least value of each count that a user gives, where that is not zero. These may also be None, for the default.
_LEAST = {"draws": BATCHES, "rows": 2, "max_scopes": 1}
#: Draws cannot measure a smaller marginal than this, so it is computed from the other rows' marginals.
_UNMEASURED = 1e-4
#: A score that varies less than this is a constant, but for rounding.
_CONSTANT_VARIANCE = 1e-8


class Draw(NamedTuple):
    """One draw of every chain, in the terms of `LabelModel`."""

    weights: Floats  # ε
    centres: Floats  # (chains, K, d)
    logits: Floats  # given those
    proba: Floats
    labels: Floats  # drawn from `proba`
    pull: Floats  # of the labels
    stats: dict[str, Any]  # each (chains,), under ArviZ's names; "lp" is the log density


class Check(NamedTuple):
    """One condition that the chains must meet before they may judge EP."""

    name: str
    value: float
    required: str
    passed: bool


class Sampler(ABC):
    """Warmed-up chains. The constructor takes the network, first probabilities (n, K) for the chains to share out, the
    number of draws to discard, and ``rng``. A shallow copy with a copy of ``rng`` makes the same draws.
    """

    method: str
    most_draws: float
    model: LabelModel
    rng: np.random.Generator

    @abstractmethod
    def draw(self) -> Draw: ...

    def first_probabilities(self, starts: Sequence[Floats]) -> Floats:
        return np.resize(self.model.of_free_rows(starts), (CHAINS, *self.model.fields.shape))

    def labelled(self, weights: Floats, centres: Any, mix: Any, stats: dict[str, Any]) -> Draw:
        """The draw with these parameters. Without a mixture, its ``centres`` and ``mix`` are not read."""
        model = self.model
        logits = model.fields + model.to_classes(model.loadings.dot(weights))
        if mixture := model.mixture:
            pulls = (mixture.precision * centres).astype(logits.dtype)
            logits += pulls @ mixture.points.T
            logits += (np.log(mix) - np.vecdot(pulls, centres) / 2)[..., None]
        else:
            centres = logits[..., :0]
        labels = choose(proba := normalised(logits)[0], self.rng)
        return Draw(weights, centres, logits, proba, labels, model.pull(labels), stats)

    def fork(self) -> Sampler:
        other = copy(self)
        other.rng = deepcopy(self.rng)
        return other


def choose(proba: Floats, rng: np.random.Generator) -> Floats:
    """One-hot labels from each row's probabilities."""
    chains, k, n = proba.shape
    passed = np.tri(k - 1, k, dtype=proba.dtype) @ proba <= rng.random((chains, 1, n))
    return np.equal(passed.sum(axis=1, keepdims=True), np.arange(k)[:, None]).astype(np.float32)


class Chains:
    """The tally of a sampler's draws. ``modes`` holds probabilities (n, K), those of the heaviest mode first.

    ``stats`` has the sampler's own for each draw, as (chains, draws), and ``visits`` the nearest mode. A row's *score*
    is its logit for the class that it has in the heaviest mode, less the mean of its logits.
    """

    def __init__(self, sampler: Sampler, modes: Sequence[Floats]) -> None:
        self.sampler, self.model, self._warm, self.n_draws = sampler, sampler.model, sampler.fork(), 0
        self._modes = self.model.of_free_rows(modes)
        self._leading = (np.arange(self.model.k)[:, None] == self._modes[0].argmax(axis=0)) - 1 / self.model.k
        self._trace: list[dict[str, Any]] = []
        self._batches: list[Any] = []
        self._pulls = np.zeros((2, len(self.model.scale) * CHAINS, self.model.k))  # their sum, and that of squares

    def rounds(self, draws: int | None, progress: Progress = silent) -> Iterator[None]:
        """Pause after so many ``draws``. By default, pause after 1,000 and after each doubling that is affordable."""
        while not self.n_draws or (not draws and 2 * self.n_draws <= self.sampler.most_draws):
            with progress("Sampling", count := self.n_draws or draws or DRAWS) as advance:
                self.extend(count, advance)
            yield

    @np.errstate(all="ignore")  # `posterior` reports an overflow
    def extend(self, count: int, advance: Advance = lambda done: None) -> None:
        """Add ``count`` draws to every chain. After the first call, as many as there are keeps the batches equal."""
        self._batches = [(a + b) / 2 for a, b in zip(self._batches[::2], self._batches[1::2], strict=True)]
        for part in np.array_split(np.arange(count), BATCHES - len(self._batches)):
            self._batches.append(sum(self._observe(advance) for _ in part) / len(part))
        self.n_draws += count
        self._proba, self._moments, *self._scores = map(np.array, zip(*self._batches, strict=True))
        self.stats = {name: np.array([each[name] for each in self._trace]).T for name in self._trace[0]}
        self.visits = self.stats.pop("mode")

    def _observe(self, advance: Advance) -> Any:
        """Make a draw. Returns the arrays whose means a batch keeps, inside one array, so that they add as one."""
        draw, contrasts = self.sampler.draw(), self.model.contrasts
        pull = draw.pull.reshape(-1, len(contrasts)).dot(contrasts)
        self._pulls[0] += pull
        self._pulls[1] += pull**2
        self._trace.append(draw.stats | {"mode": nearest(draw.proba, self._modes)})
        advance(1)
        score = (draw.logits * self._leading).sum(axis=1)
        return np.fromiter([draw.proba.astype(float), self.model.moments(draw.labels), score, score**2], object)

    @np.errstate(all="ignore")
    def posterior(self) -> Posterior:
        model, method = self.model, self.sampler.method
        first, second = self._pulls.reshape(2, -1, CHAINS, model.k).mean(axis=2) / self.n_draws
        proba, moments = self._proba.mean(axis=(0, 1)), self._moments.mean(axis=(0, 1))
        expected = softmax(model.logits(proba[None])[0], axis=0).clip(max=_UNMEASURED)
        proba = np.where(proba < _UNMEASURED, expected, proba)
        found = model.posterior(proba / proba.sum(axis=0), second - first**2, moments, method, iterations=self.n_draws)
        if np.isfinite(self.stats["lp"].sum() + second.sum()):
            return found
        failure = f"{NAMES[method]} overflowed, and returned the prior's probabilities. Lower the prior variance."
        prior = softmax(model.network.prior_logits, axis=1)
        return replace(found, proba=prior, status=Status.NON_FINITE, failure=failure)

    def proba_error(self) -> Floats:
        """The Monte Carlo standard error of each probability, (n, K)."""
        error = np.zeros_like(self.model.network.logits)
        error[self.model.rows] = _standard_error(self._proba).T
        return error

    def column_error(self) -> Floats:
        """The same for the mean of each *column*, (D + d, K): the design's weights, then the mixture's directions."""
        pulls = np.array([self.model.to_classes(self.model.pull(proba)) for proba in self._proba])
        return np.hstack([self.model.scale * _standard_error(pulls), _standard_error(self._moments[:, :, 0])]).T

    @np.errstate(all="ignore")
    def checks(self, r_hat: float = 1.0, bulk: float = np.inf, tail: float = np.inf) -> list[Check]:
        """The worst of every row's score, and of the log density's R-hat, bulk ESS and tail ESS, which are given.

        Running sums have no ranks, so a score has a plain split R-hat and no tail ESS.
        """
        r_hats, sizes = split_diagnostics(self._scores[0], self._scores[1], self.n_draws)
        return [
            _check("R-hat", r_hats.max(initial=r_hat), most=MAX_R_HAT),
            _check("bulk ESS", sizes.min(initial=bulk), MIN_ESS),
            _check("tail ESS", tail, MIN_ESS),
            _check("divergences", self.stats["diverging"].sum(), most=0)
            if "diverging" in self.stats
            else _check("Monte Carlo error", self.proba_error().max(), most=MAX_ERROR),
        ]

    def replay(self, count: int, columns: Indices) -> list[Floats]:
        """The first draws again, (chains, draws, …, K): every row's probabilities, and some columns."""
        model, sampler, draws = self.model, self._warm.fork(), []
        for _ in range(min(count, self.n_draws)):
            draw = sampler.draw()
            every = np.dstack([model.known_weights.T + model.scale * model.to_classes(draw.weights), draw.centres])
            draws.append(([*map(model.complete, draw.proba)], every.mT[:, columns]))
        return [np.stack(each, axis=1) for each in zip(*draws, strict=True)]


def _check(name: str, value: float, least: float = 0, most: float = np.inf) -> Check:
    return Check(name, value, f"at least {least:g}" if least else f"at most {most:g}", least <= value <= most)


def failures(checks: list[Check]) -> str:
    return "; ".join(f"{check.name} {check.value:.5g}, needs {check.required}" for check in checks if not check.passed)


def nearest(proba: Floats, modes: Floats) -> Indices:
    """The mode that lies nearest to each of a batch of probabilities or labels."""
    flat = modes.reshape(len(modes), -1)
    return (proba.reshape(len(proba), -1) @ flat.T - np.vecdot(flat, flat) / 2).argmax(axis=1)


def split_diagnostics(means: Floats, squares: Floats, n_draws: int) -> tuple[Floats, Floats]:
    """R-hat and ESS of those quantities that vary, from their means and mean squares (batches, chains, quantities)."""
    halves, of_squares = (np.mean(np.split(each, 2), axis=1) for each in (means, squares))
    within = np.maximum(of_squares - halves**2, 0).mean(axis=(0, 1))
    variance = within + halves.var(axis=(0, 1), ddof=1)
    varies = ~(variance < _CONSTANT_VARIANCE)  # a NaN stays, and fails every threshold
    return np.sqrt(variance / within * (1 - 2 / n_draws))[varies], (variance / _standard_error(means) ** 2)[varies]


def _standard_error(means: Floats) -> Floats:
    return means.std(axis=(0, 1), ddof=1) / np.sqrt(BATCHES * CHAINS)


def sample(
    kind: Callable[..., Sampler], network: Network, *, draws: int | None = None, warmup: int = WARMUP, seed: int = 0
) -> Posterior:
    """Marginals from four chains of ``draws`` each: by default 1,000, doubled until every diagnostic passes.

    They start from the prior's logits, or in a mixture's heaviest mode, which they seldom leave. Chains can agree and
    still miss a mode; ``pp_scope.audit.audit`` looks for those.
    """
    check_counts(draws=draws, warmup=warmup, seed=seed)
    starts = [softmax(search(network) if network.mixture else network.prior_logits, axis=1)]
    chains = Chains(kind(network, starts, warmup, np.random.default_rng(seed)), starts)
    for _ in chains.rounds(draws):
        posterior, failed = chains.posterior(), failures(chains.checks())
        if not (failed and posterior.converged):
            return posterior
    failure = (
        f"{NAMES[posterior.method]} did not converge in {chains.n_draws:,} draws ({failed}). "
        "Raise draws, or run an audit to look for competing modes."
    )
    return replace(posterior, status=Status.EXHAUSTED, failure=failure)


def check_counts(**counts: Any) -> None:
    for name, value in counts.items():
        least = _LEAST.get(name, 0)
        if not (int(value) >= least if isinstance(value, Integral) else value is None and least):
            raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")
