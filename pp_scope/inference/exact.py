"""Exact inference for tiny scopes: integrate the weights out, and enumerate the labels."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference.posterior import Centres, Posterior
from pp_scope.inference.potts import LabelModel, free_rows
from pp_scope.network import Floats, Network
from pp_scope.network.mixture import given

#: The most labellings to enumerate: 20 free rows with two classes, 12 with three, 10 with four.
MAX_LABELLINGS = 2**20
_BLOCK_CELLS = 2**18


def is_enumerable(network: Network) -> bool:
    return len(free_rows(network)) * math.log2(network.n_classes) <= math.log2(MAX_LABELLINGS)


def solve(network: Network) -> Posterior:
    """Exact marginals. Rows with a known label or no local feature do not count towards the limit."""
    design, k = network.design, network.n_classes
    if not is_enumerable(network):
        raise InputError(
            f"exact inference would enumerate {k}^{len(free_rows(network))} labellings, and its limit is "
            f"{MAX_LABELLINGS:,}; use method='gibbs', 'nuts' or 'ep'"
        )
    model = LabelModel(network)
    energies = [model.log_mass(labels) for labels in _labellings(len(model.rows), k)]
    masses = np.split(softmax(np.concatenate(energies)), np.cumsum([len(block) for block in energies])[:-1])
    free_proba, covariance = _label_moments(model, masses)
    proba, features = model.complete(free_proba), design.take_rows(model.rows).dense()
    spread = np.stack([np.sum(features * (matrix @ features), axis=0) for matrix in covariance], axis=1)
    variance = (k - 1) * design.variance[:, None] + (k * design.variance[:, None]) ** 2 * spread
    centres = _centres(model, masses, proba) if network.mixture else None
    return Posterior.from_design(network, proba, model.weights_given(proba), variance, method="exact", centres=centres)


def _centres(model: LabelModel, masses: list[Floats], proba: Floats) -> Centres:
    """Each labelling's Gaussian, averaged. The shift is stacked under the centres."""
    network, mixture, first, second = model.network, model.network.mixture, np.zeros(()), np.zeros(())
    assert mixture is not None
    for mass, labels in zip(masses, _labellings(len(model.rows), network.n_classes), strict=True):
        found = given(mixture, *model.tally(labels))
        mean, variance = (
            np.hstack([found.centres, found.shift]),
            np.hstack([found.centre_variance, found.shift_variance]),
        )
        first, second = first + np.tensordot(mass, mean, 1), second + np.tensordot(mass, variance + mean**2, 1)
    variance, counts = np.maximum(second - first**2, 0), mixture.prior_counts + (network.row_weights > 0) @ proba
    return Centres(first[:-1], variance[:-1], first[-1], variance[-1], counts / counts.sum())


def _label_moments(model: LabelModel, masses: list[Floats]) -> tuple[Floats, Floats]:
    """The free rows' marginals (n, K), and each class's covariance between rows (K, n, n)."""
    n, k = len(model.rows), model.network.n_classes
    second = np.zeros((k, n, n))
    for mass, labels in zip(masses, _labellings(n, k), strict=True):
        second += (labels * mass[:, None]).transpose(0, 2, 1) @ labels
    first = np.diagonal(second, axis1=1, axis2=2)
    return first.T, second - first[:, :, None] * first[:, None, :]


def _labellings(n: int, k: int) -> Iterator[Floats]:
    """Every labelling, one-hot, in blocks of shape (K, labellings, n)."""
    step = max(1, _BLOCK_CELLS // max(1, n * k))
    for start in range(0, k**n, step):
        digits = np.arange(start, min(start + step, k**n))[:, None] // k ** np.arange(n) % k
        yield (digits == np.arange(k)[:, None, None]).astype(np.float64)
