"""Exact inference for tiny scopes: integrate the weights out, and enumerate the labels.

With A = ``network.design``, Y the one-hot labels and C = A diag(σ²) Aᵀ, what is left is a Potts model
(an Ising model for two classes):

    log p(y) = Σⱼ (h + Aμ)[j, yⱼ] + K/2 · Σⱼ Σₗ Cⱼₗ [yⱼ = yₗ] + constant

Given the labels, weight i is Gaussian with its prior covariance and mean μᵢ + Kσᵢ² (Aᵀ(Y − 1/K))ᵢ.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.inference.posterior import Posterior
from pp_scope.network import Floats, Network

#: The most labellings to enumerate: 20 free rows with two classes, 12 with three, 10 with four.
MAX_LABELLINGS = 2**20
_BLOCK_CELLS = 2**18


def free_rows(network: Network) -> NDArray[np.intp]:
    """The rows whose label is unknown and coupled to the weights."""
    free = network.row_weights > 0
    free[list(network.known_labels)] = False
    return np.flatnonzero(free)


def is_enumerable(network: Network) -> bool:
    return len(free_rows(network)) * math.log2(network.n_classes) <= math.log2(MAX_LABELLINGS)


def solve(network: Network) -> Posterior:
    """Exact marginals. Rows with a known label or no local feature do not count towards the limit."""
    design, k, free = network.design, network.n_classes, free_rows(network)
    if not is_enumerable(network):
        raise InputError(
            f"exact inference would enumerate {k}^{len(free)} labellings, and its limit is "
            f"{MAX_LABELLINGS:,}; use method='nuts' or 'ep'"
        )

    def weights_given(labels: Floats) -> Floats:
        return design.mean + k * design.variance[:, None] * design.transpose_dot(labels - 1 / k)

    proba = softmax(network.logits, axis=1)  # already right for every row that is not free
    proba[free] = 1 / k  # no pull of their own, which leaves that of the known rows
    fields = (network.logits + design.dot(weights_given(proba)))[free]
    features = design._replace(values=design.values[free], row_weights=design.row_weights[free]).dense()
    proba[free], covariance = _label_moments(fields, (features * design.variance) @ features.T)

    spread = np.stack([np.sum(features * (matrix @ features), axis=0) for matrix in covariance], axis=1)
    variance = (k - 1) * design.variance[:, None] + (k * design.variance[:, None]) ** 2 * spread
    return Posterior.from_design(network, proba, weights_given(proba), variance, method="exact")


def _label_moments(fields: Floats, couplings: Floats) -> tuple[Floats, Floats]:
    """The marginals (n, K) of the Potts model, and each class's covariance between rows (K, n, n)."""
    n, k = fields.shape
    couplings = couplings - np.diag(np.diag(couplings))  # a row's coupling with itself is a constant
    energies = [
        np.sum(labels * (fields.T[:, None] + k / 2 * labels @ couplings), axis=(0, 2))
        for labels in _labellings(n, k)
    ]
    masses = np.split(softmax(np.concatenate(energies)), np.cumsum([len(block) for block in energies])[:-1])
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
