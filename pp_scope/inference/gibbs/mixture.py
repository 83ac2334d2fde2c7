"""Chains on a network that has a `Mixture`: conjugate Gibbs sampling, and running sums over any sampler's draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

from pp_scope.inference.gibbs import batches
from pp_scope.inference.gibbs.batches import BATCHES, Batch
from pp_scope.inference.posterior import Centres, Posterior, Status
from pp_scope.inference.potts import LabelModel, free_rows
from pp_scope.io.progress import Advance
from pp_scope.network import Floats, Indices, Network
from pp_scope.network.mixture import given


class Draw(NamedTuple):
    """One draw of each chain."""

    weights: Floats  # (chains, D, K)
    shift: Floats  # (chains, 1, d)
    centres: Floats  # (chains, K, d)
    mix: Floats  # (chains, K)


class Source(Protocol):
    """A sampler. ``divergences`` is None if it cannot diverge."""

    method: str
    divergences: int | None

    def draw(self, proba: Floats) -> Draw:
        """The next, given the last one's label probabilities (chains, K, n)."""

    def fork(self) -> Source:
        """A copy that runs on by itself."""


class Conjugate:
    """Draw the labels, offer to exchange two classes throughout, and draw all the rest given the labels."""

    method = "gibbs"
    divergences: int | None = None

    def __init__(self, network: Network, rng: np.random.Generator) -> None:
        self.network, self.rng, self._model = network, rng, LabelModel(network)

    def fork(self) -> Conjugate:
        other = copy(self)
        other.rng = deepcopy(self.rng)
        return other

    def draw(self, proba: Floats) -> Draw:
        network, rng, mixture, (chains, k, n) = self.network, self.rng, self.network.mixture, proba.shape
        assert mixture is not None
        chosen = (proba.cumsum(axis=1)[:, :-1] <= rng.random((chains, 1, n))).sum(axis=1)
        labels = (chosen[:, None] == np.arange(k)[:, None]) * (network.row_weights > 0) * 1.0
        counts, sums = mixture.tally(labels.swapaxes(1, 2))

        # The words' couplings cannot tell two classes apart, and a known label forbids the exchange.
        each, order = np.arange(chains)[:, None], np.tile(np.arange(k), (chains, 1))
        pair = rng.permuted(order, axis=1)[:, :2]
        order[each, pair] = pair[:, ::-1]
        scores = labels @ network.prior_logits
        gain = (scores[each, order, np.arange(k)] - scores.diagonal(axis1=1, axis2=2)).sum(axis=1)
        gain += mixture.log_evidence(counts[each, order], sums[each, order]) - mixture.log_evidence(counts, sums)
        order = np.where(rng.logistic(size=(chains, 1)) < gain[:, None], order, np.arange(k))
        counts, found = counts[each, order], given(mixture, counts[each, order], sums[each, order])

        moved = np.sqrt(found.shift_variance) * rng.standard_normal(found.shift.shape)
        own = np.sqrt(mixture.centre_variance * found.kept) * rng.standard_normal(found.centres.shape)
        mix = np.maximum(rng.standard_gamma(mixture.prior_counts + counts[..., 0]), 1e-300)
        weights = rng.standard_normal((chains, *network.design.mean.shape))
        if weights.size:
            weights = (weights - weights.mean(axis=2, keepdims=True)) * np.sqrt(k * network.design.variance[:, None])
            weights += [self._model.weights_given(chain.T) for chain in labels[each, order]]
        centres = found.centres + found.kept * moved + own
        return Draw(weights, found.shift + moved, centres, mix / mix.sum(axis=1, keepdims=True))


class MixtureChains:
    """As `GibbsChains`. Columns count the design's weights, and then the mixture's directions."""

    def __init__(
        self,
        network: Network,
        starts: Sequence[Floats],
        warmup: int,
        source: Source,
        advance: Advance | None = None,
        probes: Sequence[Floats] = (),
    ) -> None:
        self.network, self.warmup, self.n_draws, self.source = network, warmup, 0, source
        self._free = np.isin(np.arange(network.n_rows), free_rows(network))
        self._proba, self._leading = np.stack([start.T for start in starts]), np.mean(starts, axis=0).argmax(axis=1)
        self._probes = np.reshape([probe.T for probe in probes], (len(probes), self._proba[0].size))
        for _ in range(warmup):
            self._proba = self._seen(source.draw(self._proba))[1]
            if advance:
                advance(1)
        self.batches: list[Batch] = []
        self.trace = np.empty((len(starts), 0, 1 + len(probes)))
        self._sums: list[list[Floats]] = []  # for each batch: of each field of a draw, and of its square

    def extend(self, count: int, advance: Advance | None = None) -> None:
        """Add ``count`` draws to every chain. After the first call, as many as there are keeps the batches equal."""
        self.batches = [first + second for first, second in zip(self.batches[::2], self.batches[1::2], strict=True)]
        self._sums = [list(map(np.add, *pair)) for pair in zip(self._sums[::2], self._sums[1::2], strict=True)]
        rows, traces = np.arange(self.network.n_rows), []
        for part in np.array_split(np.arange(count), BATCHES - len(self.batches)):
            totals: list[Floats] = []
            for _ in part:
                logits, self._proba, log_density = self._seen(draw := self.source.draw(self._proba))
                score = (logits[:, self._leading, rows] - logits.mean(axis=1)) * self._free
                terms = [self._proba, score, score**2, *draw, *map(np.square, draw)]
                totals = list(map(np.add, totals, terms)) if totals else terms
                traces.append(np.column_stack([log_density, self._proba.reshape(len(score), -1) @ self._probes.T]))
            self.batches.append(Batch(len(part), totals[0].transpose(2, 0, 1), totals[1].T, totals[2].T))
            self._sums.append(totals[3:])
            if advance:
                advance(len(part))
        self.trace = np.concatenate([self.trace, np.stack(traces, axis=1)], axis=1)
        self.n_draws += count

    def posterior(self) -> Posterior:
        """Marginals. Labels average each draw's probabilities, which errs less than counting labels."""
        moments = [np.sum(each, axis=0).mean(axis=0) / self.n_draws for each in zip(*self._sums, strict=True)]
        mean = Draw(*moments[:4])
        variance = Draw(*(np.maximum(square - first**2, 0) for first, square in zip(mean, moments[4:], strict=True)))
        centres = Centres(mean.centres, variance.centres, mean.shift[0], variance.shift[0], mean.mix)
        run = {"method": self.source.method, "iterations": self.n_draws, "centres": centres}
        if not np.isfinite(self.trace).all():
            run |= {"status": Status.NON_FINITE, "failure": "Sampling overflowed. Lower the prior variance."}
        return Posterior.from_design(self.network, batches.mean_proba(self.batches), mean[0], variance[0], **run)

    def proba_error(self) -> Floats:
        """The Monte Carlo standard error of each probability, (n, K)."""
        return batches.standard_error(self.batches, [batch.proba for batch in self.batches])

    def weight_error(self, columns: Indices) -> Floats:
        """The same for some columns' means, (columns, K)."""
        sums = [_columns(Draw(*each[:4]), columns).swapaxes(0, 1) for each in self._sums]
        return batches.standard_error(self.batches, sums)

    def further_draws(self, count: int, columns: Indices) -> Iterator[tuple[Floats, Floats, Floats]]:
        """As `GibbsChains.further_draws`."""
        source, proba = self.source.fork(), self._proba
        for _ in range(count):
            _, proba, log_density = self._seen(draw := source.draw(proba))
            yield log_density, proba.swapaxes(1, 2), _columns(draw, columns)

    def _seen(self, draw: Draw) -> tuple[Floats, Floats, Floats]:
        """The rows' logits and probabilities (chains, K, n), and the log density with the labels summed out."""
        network, mixture, design = self.network, self.network.mixture, self.network.design
        assert mixture is not None
        constant = np.log(draw.mix) - mixture.precision * (draw.centres**2).sum(axis=2) / 2
        logits = mixture.precision * draw.centres @ mixture.points.T + constant[:, :, None]
        logits = logits * (network.row_weights > 0) + network.logits.T
        if draw.weights.size:
            logits += [design.dot(weights).T for weights in draw.weights]
        proba, top = softmax(logits, axis=1), logits.max(axis=1)
        log_density = (top - np.log(proba.max(axis=1))).sum(axis=1) + np.log(draw.mix) @ mixture.prior_counts
        for deviation, variance in (
            (draw.weights - design.mean, network.n_classes * design.variance[:, None]),
            (draw.shift, mixture.shift_variance),
            (draw.centres - mixture.centres - draw.shift, mixture.centre_variance),
        ):
            log_density -= (deviation**2 / np.where(variance > 0, variance, np.inf)).sum(axis=(1, 2)) / 2
        return logits, proba, log_density


def _columns(draw: Draw, columns: Indices) -> Floats:
    return np.concatenate([draw.weights, draw.centres.swapaxes(1, 2)], axis=1)[:, columns]
