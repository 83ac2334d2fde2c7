"""Look for the posterior's modes and weigh them, so that chains cannot agree by all missing one.

The search runs over labels, with the weights integrated out: mean-field ascent from EP's answer, from its
flipped and one-class versions, and from random weights. Each labelling belongs to its nearest mode, and a
mode's mass is estimated by importance sampling from its mean-field distribution.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, logsumexp, softmax

from pp_scope.audit.subject import Subject
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Floats, Mixture
from pp_scope.network.mixture import given, log_densities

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


@dataclass(frozen=True)
class Mode:
    start: str  # the first start that ended here
    proba: Floats  # (n, K)
    log_mass: float  # less that of the heaviest mode
    share: float
    holds_ep: bool


def find_modes(subject: Subject, ep_proba: Floats, seed: int) -> list[Mode]:
    """The modes found, the heaviest first."""
    model, rng = LabelModel(subject.network), np.random.default_rng(seed)
    starts = _starts(model, ep_proba, subject.class_names, rng)
    ends = _ascend(model, np.stack([logits[model.rows].T for _, logits in starts], axis=1), rng)
    distinct: list[int] = []
    for index in range(len(starts)):
        if all(np.abs(ends[:, index] - ends[:, other]).max(initial=0) > _SAME for other in distinct):
            distinct.append(index)
    bounds = model.log_mass(ends) + entr(ends).sum(axis=(0, 2))
    kept = [0, *sorted(distinct[1:], key=lambda index: -bounds[index])[: _MAX_MODES - 1]]
    masses = bounds[kept]
    if len(rivals := np.flatnonzero(masses > masses.max() - _HOPELESS)) > 1:
        masses[rivals] = [_log_mass(model, ends[:, kept], place, rng) for place in rivals.tolist()]
    masses -= masses.max()
    modes = [
        Mode(starts[index][0], model.complete(ends[:, index].T), float(mass), float(share), index == 0)
        for index, mass, share in zip(kept, masses, softmax(masses), strict=True)
    ]
    return sorted(modes, key=lambda mode: -mode.share)


def count_substantial(modes: list[Mode], tolerance: float) -> int:
    """How many of the first modes matter. The rest together could move a probability by tolerance / 10."""
    from_here_on = np.cumsum([mode.share for mode in reversed(modes)])
    return int((from_here_on > tolerance / 10).sum())


def closeness(proba: Floats, centres: Floats) -> Floats:
    """For ``proba`` (..., rows, K) and ``centres`` (modes, rows, K): sums over rows, largest at the nearest."""
    return np.tensordot(proba, centres, axes=((-2, -1), (1, 2))) - (centres**2).sum(axis=(1, 2)) / 2


def _starts(
    model: LabelModel, proba: Floats, classes: NDArray[np.object_], rng: np.random.Generator
) -> list[tuple[str, Floats]]:
    network, design = model.network, model.network.design
    proba = np.where(np.isfinite(proba), proba, 0.0)  # a broken answer is judged later, like any other
    logits, largest = np.log(np.maximum(proba, 1e-6)), np.argsort(-proba.sum(axis=0), kind="stable")
    prior = network.prior_logits
    starts = [("EP's answer", logits), ("the prior", prior)]
    for first, second in combinations(sorted(largest[:_FLIPPED_CLASSES]), 2):
        flipped = logits.copy()
        flipped[:, [first, second]] = logits[:, [second, first]]
        starts.append((f"{classes[first]} and {classes[second]} flipped", flipped))
    for label in largest[:_SOLE_CLASSES]:
        only = np.tile(10.0 * (np.arange(network.n_classes) == label), (network.n_rows, 1))
        starts.append((f"every row {classes[label]}", only))
    if network.mixture:
        return starts + _centre_starts(network.mixture, prior, proba, classes, rng)
    for width in np.geomspace(2, 30, _RANDOM_STARTS):
        scale = width * np.sqrt(network.n_classes * design.variance[:, None])
        starts.append(("random weights", prior + design.dot(scale * rng.standard_normal(design.mean.shape))))
    return starts


def _centre_starts(
    mixture: Mixture, prior: Floats, proba: Floats, classes: NDArray[np.object_], rng: np.random.Generator
) -> list[tuple[str, Floats]]:
    """The exchanges of two classes that cost least, each class moved to a random row, and centres from their prior."""
    k, (counts, sums), scores = len(classes), mixture.tally(proba), proba.T @ prior
    pairs = np.array(list(combinations(range(k), 2)))
    orders = np.tile(np.arange(k), (len(pairs), 1))
    np.put_along_axis(orders, pairs, pairs[:, ::-1], axis=1)
    masses = [mixture.log_evidence(counts[order], sums[order]) + scores[order].trace() for order in orders]
    starts = [
        ("{} and {} flipped".format(*classes[pairs[place]]), np.log(np.maximum(proba, 1e-6))[:, orders[place]])
        for place in np.argsort(masses)[::-1][:_EXCHANGES]
    ]
    found, variance = given(mixture, counts, sums).centres, np.full(sums.shape, 1 / mixture.precision)
    for number in range(2 * _RANDOM_STARTS):
        centres, name = found.copy(), f"{classes[number % k]} moved to another row"
        centres[number % k] = mixture.points[
            np.argsort(((mixture.points - rng.choice(mixture.points)) ** 2).sum(axis=1))[:5]
        ].mean(axis=0)
        if number >= 1.5 * _RANDOM_STARTS:
            moves = np.sqrt(mixture.centre_variance) * rng.standard_normal(found.shape)
            centres, name = mixture.centres + (found - mixture.centres).mean(axis=0) + moves, "random centres"
        starts.append((name, prior + log_densities(mixture.points, centres, variance)))
    return starts


def _ascend(model: LabelModel, logits: Floats, rng: np.random.Generator) -> Floats:
    """Mean-field fixed points, of shape (K, starts, free rows)."""
    # The couplings without their diagonal have no eigenvalue under minus that diagonal: this step is stable.
    step = 1 / (1 + model.self_couplings / 2)
    proba = softmax(logits + 0.1 * rng.standard_normal(logits.shape), axis=0)  # the noise leaves saddles
    moving = np.arange(proba.shape[1])
    for _ in range(_MAX_STEPS):
        change = softmax(model.free_fields + model.pull(proba[:, moving]), axis=0) - proba[:, moving]
        proba[:, moving] += step * change
        moving = moving[np.abs(change).max(axis=(0, 2), initial=0) > 1e-4]
        if not len(moving):
            break
    return proba


def _log_mass(model: LabelModel, ends: Floats, place: int, rng: np.random.Generator) -> float:
    centres = np.moveaxis(ends, 0, -1)
    proposal = centres[place] / centres[place].sum(axis=1, keepdims=True)
    network = model.network
    products = network.local_features.nnz * (network.n_classes - 1)
    count = max(_MIN_SAMPLES, min(_SAMPLES, _SAMPLE_CELLS // proposal.size, _SAMPLE_PRODUCTS // max(products, 1)))
    labels = rng.multinomial(1, proposal, size=(count, len(proposal))).astype(float)
    own = labels[closeness(labels, centres).argmax(axis=1) == place]
    log_proposal = np.log((own * proposal).sum(axis=2)).sum(axis=1)
    log_weights = model.log_mass(np.moveaxis(own, -1, 0)) - log_proposal
    return float(logsumexp(log_weights) - np.log(count)) if len(own) else -np.inf
