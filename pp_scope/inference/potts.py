"""The network with its weights integrated out: a Potts model over the labels (Ising, for two classes).

With A = ``network.design`` and J = A diag(σ²) Aᵀ,

    log p(y) = Σⱼ (h + Aμ)[j, yⱼ] + K/2 · Σⱼ Σₗ Jⱼₗ [yⱼ = yₗ] + constant

Given the one-hot labels Y, weight i has its prior covariance and the mean μᵢ + Kσᵢ² (Aᵀ(Y − 1/K))ᵢ.
A mixture adds its evidence, which depends on the labels only through each class's count and sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import softmax

from pp_scope.inference import Centres, Posterior
from pp_scope.inference.mixture import given, log_evidence, mean_field
from pp_scope.network import Design, Floats, Network, contrasts

#: A dense product costs about this many times less for each cell than a sparse one for each edge.
_DENSE_ADVANTAGE, _MAX_DENSE_ROWS = 20, 4000


class LabelModel:
    """The Potts model of a network's free rows. Labels, probabilities and logits are (batch, K, free rows).

    The weights are ``known_weights`` + u C, where C is `contrasts`, and u is (D, batch × (K − 1)) with the prior
    N(0, σ²). ``known_weights`` (D, K) and ``fields`` (K, free rows) feel the pull of the known rows alone.
    """

    def __init__(self, network: Network, dtype: DTypeLike = np.float64) -> None:
        self.network, self.rows, k = network, network.free_rows, network.n_classes
        arrays = vars(network.design.take_rows(self.rows)).values()
        self.design, self.contrasts = Design(*(each.astype(dtype) for each in arrays)), contrasts(k).astype(dtype)
        self.known_weights = self.weights_given(self.complete(1 / k))
        self.fields = (network.logits + network.design.dot(self.known_weights))[self.rows].T.astype(dtype, "C")
        self.self_couplings = k * self.design.self_couplings()
        self.mixture = network.mixture and network.mixture.replace(
            points=network.mixture.points[self.rows].astype(dtype)
        )
        self.inside = network.row_weights[:, None] > 0
        self.known_tally: Any = network.mixture and network.mixture.tally(self.inside * self.complete(0.0))

    def complete(self, proba: Floats | float) -> Floats:
        """Probabilities for all rows, (n, K), from the free rows', (K, free rows). The others feel no weight."""
        whole = softmax(self.network.logits, axis=1)
        whole[self.rows] = np.transpose(proba)
        return whole

    def of_free_rows(self, arrays: Sequence[Floats]) -> Floats:
        """The reverse, for a batch of (n, K) arrays."""
        return np.array(arrays)[:, self.rows].mT.astype(self.fields.dtype, "C")

    def weights_given(self, proba: Floats) -> Floats:
        """The weights' mean, (D, K), given the labels' marginals for all rows."""
        design, k = self.network.design, self.network.n_classes
        return design.mean + k * design.variance[:, None] * design.transpose_dot(proba - 1 / k)

    def mean_given(self, labels: Floats) -> Floats:
        """The same for u, given each of a batch of the free rows' labels."""
        return self.design.variance[:, None] * self.design.transpose_dot(self.to_contrasts(labels))

    def to_contrasts(self, labels: Floats) -> Floats:
        """(rows, batch × (K − 1)), as the sparse products take them."""
        return np.hstack(labels.mT @ self.contrasts.T)

    def to_classes(self, columns: Floats) -> Floats:
        """From that form to (batch, K, rows)."""
        k = self.network.n_classes
        return self.contrasts.T @ columns.T.reshape(columns.shape[1] // (k - 1), k - 1, len(columns))

    def tally(self, labels: Floats) -> list[Floats]:
        """`Mixture.tally` of each labelling, with the known rows. It is empty without a mixture."""
        return list(map(np.add, self.mixture.tally(labels.mT), self.known_tally)) if self.mixture else []

    def logits(self, proba: Floats) -> Floats:
        """Each row's, given the others' probabilities: mean field."""
        logits = self.fields + self._coupled(proba)
        return logits + mean_field(self.mixture, proba.mT, *self.tally(proba)).mT if self.mixture else logits

    def log_mass(self, labels: Floats) -> Floats:
        """log p(y) of each labelling, up to a constant."""
        mass = np.sum(labels * (self.fields + self._coupled(labels) / 2), axis=(1, 2))
        return mass + log_evidence(self.mixture, *self.tally(labels)) if self.mixture else mass

    def moments(self, labels: Floats, tally: list[Floats]) -> Floats:
        """(batch, 2, K + 1, d): the mean and the mean square of the centres, and under them the shift, given labels."""
        if self.mixture is None:
            return np.zeros((len(labels), 2, self.network.n_classes + 1, 0))
        found = given(self.mixture, *tally)
        mean = np.concatenate([found.centres, found.shift], axis=1)
        return np.stack([mean, mean**2 + np.hstack([found.centre_variance, found.shift_variance])], axis=1)

    def posterior(self, proba: Floats, spread: Floats, moments: Floats, method: str, **run: Any) -> Posterior:
        """From the labels' mean, the variance of `weights_given` them, and the mean of their `moments`."""
        network, proba, centres = self.network, self.complete(proba), None
        if self.mixture:
            mean, variance = moments[0], np.maximum(moments[1] - moments[0] ** 2, 0)
            counts = self.mixture.prior_counts + (self.inside * proba).sum(axis=0)
            centres = Centres(mean[:-1], variance[:-1], mean[-1], variance[-1], counts / counts.sum())
        variance = (network.n_classes - 1) * network.design.variance[:, None] + spread
        return Posterior.from_design(
            network, proba, self.weights_given(proba), variance, method, centres=centres, **run
        )

    def _coupled(self, labels: Floats) -> Floats | float:
        """What the other rows add to each row's logits through the weights. Its coupling with itself is a constant."""
        if not len(self.design.variance):
            return 0.0
        columns = self.to_contrasts(labels)
        coupled = self.design.couple(columns) if self._couplings is None else self._couplings @ columns
        return self.to_classes(coupled) - self.self_couplings * labels

    @cached_property
    def _couplings(self) -> Floats | None:
        """J, where that is faster than two products with A."""
        n = len(self.rows)
        dense = n <= _MAX_DENSE_ROWS and n**2 <= _DENSE_ADVANTAGE * self.design.values.nnz
        return self.design.couplings() if dense else None
