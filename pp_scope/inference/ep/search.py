"""A mixture has many modes, and EP describes the one that it starts near. So it starts often, and keeps the heaviest.

A mode is weighed by the evidence of its soft labels plus their entropy, which bounds the log of its mass from below.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from pp_scope.network import RULED_OUT, Floats, Mixture, Network
from pp_scope.network.mixture import given, log_densities

#: From some logits (n, K), those of the fixed point that EP reaches.
Settle = Callable[[Floats], Floats]

#: The search ends once this many moves for each class have found nothing heavier, or after the second number in all.
PATIENCE, _MOST_MOVES = 6.0, 160
#: A gain of under this many nats is the same mode, settled a little further.
_GAIN = 0.05
#: The logit by which a move puts a row into a class or out of it.
_MOVE = 10.0


class Found(NamedTuple):
    log_mass: float
    logits: Floats  # normalised


def heaviest_mode(network: Network, settle: Settle, patience: float = PATIENCE) -> Floats:
    """The logits of the heaviest mode that a seeded search finds."""
    mixture, inside = network.mixture, network.row_weights[:, None] > 0
    assert mixture is not None

    def weighed(start: Floats) -> Found:
        logits = log_softmax(settle(start), axis=1)
        proba = inside * np.exp(logits)
        mass = (proba * (network.prior_logits - logits)).sum() + mixture.log_evidence(*mixture.tally(proba))
        return Found(float(mass) if np.isfinite(mass) else -np.inf, logits)

    def renamed(found: Found) -> Found:
        order = _best_names(network, mixture, inside * np.exp(found.logits))
        if (order == np.arange(len(order))).all():
            return found
        return max(found, weighed(found.logits[:, order]), key=lambda each: each.log_mass)

    first = first_logits(network)
    best = weighed(first)
    if not mixture.centre_variance.any():  # The classes then move as one, and cannot trade places.
        return max(best, weighed(first / 5), key=lambda each: each.log_mass).logits
    best, rng, idle = renamed(best), np.random.default_rng(0), 0
    for move in range(_MOST_MOVES):
        if move == 0:
            start = first / 5
        else:
            start = (_reseeded if move % 2 else _pooled)(mixture.points, best.logits, first, inside[:, 0], rng)
        found = renamed(weighed(start))
        best, idle = (found, 0) if found.log_mass > best.log_mass + _GAIN else (best, idle + 1)
        if idle >= patience * network.n_classes:
            break
    return best.logits


def first_logits(network: Network) -> Floats:
    """With every centre moved by the shift that the scope's mean alone implies, and then by the known rows."""
    mixture, inside = network.mixture, network.row_weights > 0
    assert mixture is not None
    mix = mixture.prior_counts / mixture.prior_counts.sum()
    moved = inside @ mixture.points / max(inside.sum(), 1) - mix @ mixture.centres
    noise = mixture.centre_variance * (mix @ mix) + 1 / (mixture.precision * max(inside.sum(), 1))
    centres = mixture.centres + moved * mixture.shift_variance / (mixture.shift_variance + noise)
    if (known := _known(network)).any():
        centres = given(mixture.replace(centres=centres), *mixture.tally(known)).centres
    densities = log_densities(mixture.points, centres, np.full(centres.shape, 1 / mixture.precision)) + np.log(mix)
    return network.prior_logits + inside[:, None] * densities


def _known(network: Network) -> Floats:
    """One-hot for the rows whose scores leave them one class, and zero for the rest."""
    possible = network.logits > RULED_OUT / 2
    return (possible & (possible.sum(axis=1) == (network.row_weights > 0))[:, None]).astype(float)


def _best_names(network: Network, mixture: Mixture, proba: Floats) -> np.ndarray:
    """For each class, the cluster that suits it best, by the global scores, the centres' prior and the mix's."""
    from scipy.optimize import linear_sum_assignment

    known = _known(network)
    counts, sums = mixture.tally(proba := proba * (1 - known.sum(axis=1, keepdims=True)))
    means, weights = sums / np.maximum(counts, 1e-9), mixture.precision * counts
    found = given(mixture, counts, sums)
    variance = mixture.centre_variance + 1 / np.maximum(weights, 1e-9)
    gain = log_densities(mixture.centres + found.shift, means, variance) + network.prior_logits.T @ proba
    if known.any():
        gain += known.T @ log_densities(mixture.points, means, np.full(means.shape, 1 / mixture.precision))
    gain += np.log(mixture.prior_counts)[:, None] * counts.T
    return linear_sum_assignment(np.nan_to_num(gain), maximize=True)[1]


def _reseeded(points: Floats, logits: Floats, first: Floats, inside: np.ndarray, rng: np.random.Generator) -> Floats:
    """A class that is easily spared gives its rows to the others, and takes those around a row that fits badly."""
    proba, k = np.exp(logits) * inside[:, None], logits.shape[1]
    needed = -(proba * np.log1p(-np.minimum(proba, 1 - 1e-9))).sum(axis=0)
    label, start = np.argsort(needed)[int(k * rng.random() ** 2)], logits.copy()
    start[:, label] = -1e9
    start = log_softmax(start, axis=1)
    centres = proba.T @ points / (proba.sum(axis=0)[:, None] + 1e-9)
    misfit = inside * (((points - proba @ centres) ** 2).sum(axis=1) + 1e-9)
    distances = ((points - points[rng.choice(len(points), p=misfit / misfit.sum())]) ** 2).sum(axis=1)
    start[:, label] = np.where(distances <= np.quantile(distances[inside], 0.5 / k), _MOVE, -_MOVE)
    return start


def _pooled(points: Floats, logits: Floats, first: Floats, inside: np.ndarray, rng: np.random.Generator) -> Floats:
    """Up to three classes pool their rows, and share them out afresh."""
    labels, start = rng.choice(logits.shape[1], min(3, logits.shape[1]), replace=False), logits.copy()
    shares = log_softmax(first[:, labels] / 5 + rng.standard_normal((len(first), len(labels))), axis=1)
    start[:, labels] = np.logaddexp.reduce(logits[:, labels], axis=1, keepdims=True) + shares
    return start
