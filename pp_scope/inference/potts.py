"""The network with its weights integrated out: a Potts model over the labels (Ising, for two classes).

With A = ``network.design`` and C = A diag(σ²) Aᵀ,

    log p(y) = Σⱼ (h + Aμ)[j, yⱼ] + K/2 · Σⱼ Σₗ Cⱼₗ [yⱼ = yₗ] + constant

Given the one-hot labels Y, weight i has its prior covariance and the mean μᵢ + Kσᵢ² (Aᵀ(Y − 1/K))ᵢ.
"""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from pp_scope.network import Floats, Indices, Network


def free_rows(network: Network) -> Indices:
    """The rows whose label is unknown and coupled to the weights."""
    free = network.row_weights > 0
    free[list(network.known_labels)] = False
    return np.flatnonzero(free)


class LabelModel:
    """The Potts model of a network's free rows. Batches of labels are one-hot: (K, batch, free rows)."""

    def __init__(self, network: Network) -> None:
        self.network, self.rows, k = network, free_rows(network), network.n_classes
        # The free rows get no pull of their own, which leaves that of the known rows.
        pulled = self.weights_given(self.complete(np.full((len(self.rows), k), 1 / k)))
        self.fields = (network.logits + network.design.dot(pulled))[self.rows].T[:, None, :]
        self.couplings = k * network.design.take_rows(self.rows).couplings()
        self.self_couplings = self.couplings.diagonal().copy()
        np.fill_diagonal(self.couplings, 0.0)  # a row's coupling with itself is a constant

    def complete(self, free_proba: Floats) -> Floats:
        """Probabilities for all rows, (n, K), from those of the free rows. The others feel no weight."""
        proba = softmax(self.network.logits, axis=1)
        proba[self.rows] = free_proba
        return proba

    def weights_given(self, proba: Floats) -> Floats:
        """The weights' mean, (D, K), given the labels' marginals for all rows."""
        design, k = self.network.design, self.network.n_classes
        return design.mean + k * design.variance[:, None] * design.transpose_dot(proba - 1 / k)

    def pull(self, labels: Floats) -> Floats:
        """What the other rows add to each row's logits."""
        return np.tensordot(labels, self.couplings, axes=1)

    def log_mass(self, labels: Floats) -> Floats:
        """log p(y) of each labelling, up to a constant."""
        return np.sum(labels * (self.fields + self.pull(labels) / 2), axis=(0, 2))
