"""The network with its weights integrated out: a Potts model over the labels (Ising, for two classes).

With A = ``network.design`` and C = A diag(σ²) Aᵀ,

    log p(y) = Σⱼ (h + Aμ)[j, yⱼ] + K/2 · Σⱼ Σₗ Cⱼₗ [yⱼ = yₗ] + constant

Given the one-hot labels Y, weight i has its prior covariance and the mean μᵢ + Kσᵢ² (Aᵀ(Y − 1/K))ᵢ.
A mixture adds its evidence, which depends on the labels only through each class's count and sum.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import softmax

from pp_scope.network import Floats, Indices, Network
from pp_scope.network.mixture import given, quick_messages

#: A dense product costs about this many times less for each cell than a sparse one for each edge.
_DENSE_ADVANTAGE, _MAX_DENSE_ROWS = 20, 4000


def free_rows(network: Network) -> Indices:
    """The rows whose label is unknown and coupled to the weights."""
    free = network.row_weights > 0
    free[list(network.known_labels)] = False
    return np.flatnonzero(free)


class LabelModel:
    """The Potts model of a network's free rows. Batches of labels are one-hot: (K, batch, free rows)."""

    def __init__(self, network: Network) -> None:
        self.network, self.rows, k = network, free_rows(network), network.n_classes
        self._design = network.design.take_rows(self.rows)
        #: The weights' mean and every row's logits, (n, K), under the pull of the known rows alone.
        self.known_weights = self.weights_given(self.complete(np.full((len(self.rows), k), 1 / k)))
        self.fields = network.logits + network.design.dot(self.known_weights)
        self.free_fields = self.fields[self.rows].T[:, None, :]
        self.self_couplings = k * self._design.self_couplings()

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
        """What the other rows add to each row's logits; through a mixture, to a good approximation."""
        if (mixture := self.network.mixture) is None:
            return self._coupled(labels)
        proba, (counts, sums) = np.moveaxis(labels, 0, -1), self.tally(labels)
        logits = quick_messages(mixture, mixture.points[self.rows], proba, given(mixture, counts, sums))
        logits += np.log(mixture.prior_counts + np.maximum(counts.swapaxes(1, 2) - proba, 0))
        return self._coupled(labels) + np.moveaxis(logits, -1, 0)

    def tally(self, labels: Floats) -> tuple[Floats, Floats]:
        """`Mixture.tally` of each labelling, with the known rows."""
        mixture, inside = self.network.mixture, self.network.row_weights[:, None] > 0
        assert mixture is not None
        known = mixture.tally(inside * self.complete(np.zeros((len(self.rows), len(labels)))))
        by_class = labels.swapaxes(0, 1)
        return known[0] + by_class.sum(axis=2, keepdims=True), known[1] + by_class @ mixture.points[self.rows]

    def _coupled(self, labels: Floats) -> Floats:
        if not len(self._design.variance):
            return np.zeros_like(labels)
        # A row's labels sum to one, so the last class's pull is that of all ones less the other classes'.
        k, n = len(labels), len(self.rows)
        columns = np.vstack([labels[:-1].reshape((k - 1) * labels.shape[1], n), np.ones(n)])
        coupled = k * (self._design.couple(columns.T).T if self._couplings is None else columns @ self._couplings)
        pulls = coupled[:-1].reshape(k - 1, *labels.shape[1:])
        pulls = np.concatenate([pulls, [coupled[-1] - pulls.sum(axis=0)]])
        return pulls - self.self_couplings * labels  # a row's coupling with itself is a constant

    def log_mass(self, labels: Floats) -> Floats:
        """log p(y) of each labelling, up to a constant."""
        mass = np.sum(labels * (self.free_fields + self._coupled(labels) / 2), axis=(0, 2))
        return mass + self.network.mixture.log_evidence(*self.tally(labels)) if self.network.mixture else mass

    @cached_property
    def _couplings(self) -> Floats | None:
        """C, where that is faster than two products with A."""
        n = len(self.rows)
        dense = n <= _MAX_DENSE_ROWS and n**2 <= _DENSE_ADVANTAGE * self._design.values.nnz
        return self._design.couplings() if dense else None
