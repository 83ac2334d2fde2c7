"""Look for the posterior's modes and weigh them, so that chains cannot agree by all missing one.

The search runs over labels, with the weights integrated out: mean-field ascent from EP's answer, from its
flipped and one-class versions, and from random weights. Each labelling belongs to its nearest mode, and a
mode's mass is estimated by importance sampling from its mean-field distribution.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import entr, logsumexp, softmax

from pp_scope.inference.chains import choose, nearest
from pp_scope.inference.mixture import ascend, given, log_densities, log_evidence
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Floats, Network

_RANDOM_STARTS, _MAX_MODES, _SAMPLES, _MAX_STEPS = 16, 12, 1000, 400
#: Flips and one-class starts are tried for the largest classes only.
_FLIPPED_CLASSES, _SOLE_CLASSES = 4, 8
#: With a mixture, so are this many of the likeliest exchanges of two classes.
_EXCHANGES = 6
#: On a large scope the samples are fewer: no more cells and products than these, unless that leaves under 32.
_SAMPLE_CELLS, _SAMPLE_PRODUCTS, _MIN_SAMPLES = 10**7, 10**9, 32
#: A mode whose mean-field bound is this many nats under the best is weighed by that bound alone.
_HOPELESS = 50.0
#: End points that differ by less than this in every probability are one mode.
_SAME = 0.25


class Mode(NamedTuple):
    start: str  # the first start that ended here
    proba: Floats  # (n, K)
    log_mass: float  # less that of the heaviest mode
    share: float
    holds_ep: bool

    def differing(self, other: Mode) -> int:
        """How many rows have another label there."""
        return int((self.proba.argmax(axis=1) != other.proba.argmax(axis=1)).sum())


def find_modes(network: Network, ep_proba: Floats, classes: Sequence[str], seed: int) -> list[Mode]:
    """The modes found, the heaviest first."""
    model, rng = LabelModel(network), np.random.default_rng(seed)
    # A broken answer is judged later, like any other.
    names, starts = zip(*_starts(network, np.nan_to_num(ep_proba, posinf=0), classes, rng), strict=True)
    logits = model.of_free_rows(starts)
    # The noise leaves saddles. The couplings without their diagonal have no eigenvalue under minus that diagonal, so
    # this step is stable.
    noisy, step = logits + 0.1 * rng.standard_normal(logits.shape), 1 / (1 + model.self_couplings / 2)
    ends, distinct = np.exp(ascend(model.logits, noisy, _MAX_STEPS, 1e-4, step)), [0]
    for index, end in enumerate(ends):
        if (np.abs(ends[distinct] - end).max(axis=(1, 2), initial=0) > _SAME).all():
            distinct.append(index)
    bounds = model.log_mass(ends) + entr(ends).sum(axis=(1, 2))
    kept = [0, *sorted(distinct[1:], key=lambda index: -bounds[index])[: _MAX_MODES - 1]]
    masses = bounds[kept]
    if len(rivals := np.flatnonzero(masses > masses.max() - _HOPELESS)) > 1:
        masses[rivals] = [_log_mass(model, ends[kept], place, rng) for place in rivals.tolist()]
    modes = [
        Mode(names[index], model.complete(ends[index]), mass, share, index == 0)
        for index, mass, share in zip(kept, masses - masses.max(), softmax(masses), strict=True)
    ]
    return sorted(modes, key=lambda mode: -mode.share)


def _starts(
    network: Network, proba: Floats, classes: Sequence[str], rng: np.random.Generator
) -> Iterator[tuple[str, Floats]]:
    design, mixture, prior, k = network.design, network.mixture, network.prior_logits, network.n_classes
    logits, largest = np.log(np.maximum(proba, 1e-6)), np.argsort(-proba.sum(axis=0), kind="stable")
    yield from [("EP's answer", logits), ("the prior", prior)]

    def exchanged(pair: tuple[int, ...]) -> np.ndarray:
        order = np.arange(k)
        order[[*pair]] = pair[::-1]
        return order

    pairs = list(combinations(sorted(largest[:_FLIPPED_CLASSES]), 2))
    if mixture:
        (counts, sums), scores = mixture.tally(proba), proba.T @ prior

        def cost(pair: tuple[int, int]) -> float:
            order = exchanged(pair)
            return -log_evidence(mixture, counts[order], sums[order]) - scores[order].trace()

        pairs += sorted(combinations(range(k), 2), key=cost)[:_EXCHANGES]
    for pair in dict.fromkeys(pairs):
        yield f"{classes[pair[0]]} and {classes[pair[1]]} flipped", logits[:, exchanged(pair)]
    for label in largest[:_SOLE_CLASSES]:
        yield f"every row {classes[label]}", np.tile(10.0 * (np.arange(k) == label), (network.n_rows, 1))
    if not mixture:
        for width in np.geomspace(2, 30, _RANDOM_STARTS):
            scale = width * np.sqrt(k * design.variance[:, None])
            yield "random weights", prior + design.dot(scale * rng.standard_normal(design.mean.shape))
        return
    points, found = mixture.points, given(mixture, counts, sums).centres
    for number in range(2 * _RANDOM_STARTS):
        centres, name = found.copy(), f"{classes[number % k]} moved to another row"
        centres[number % k] = points[np.argsort(((points - rng.choice(points)) ** 2).sum(axis=1))[:5]].mean(axis=0)
        if number >= 1.5 * _RANDOM_STARTS:
            shifted = mixture.centres + (found - mixture.centres).mean(axis=0)
            centres, name = rng.normal(shifted, np.sqrt(mixture.centre_variance)), "random centres"
        yield name, prior + log_densities(points, centres, np.full(centres.shape, 1 / mixture.precision))


def _log_mass(model: LabelModel, ends: Floats, place: int, rng: np.random.Generator) -> float:
    proposal, products = ends[place], model.design.values.nnz * len(model.contrasts)
    count = max(_MIN_SAMPLES, min(_SAMPLES, _SAMPLE_CELLS // proposal.size, _SAMPLE_PRODUCTS // max(products, 1)))
    labels = choose(np.broadcast_to(proposal, (count, *proposal.shape)), rng)
    if not len(own := labels[nearest(labels, ends) == place]):
        return -np.inf
    return logsumexp(model.log_mass(own) - np.log((own * proposal).sum(axis=1)).sum(axis=1)) - np.log(count)
