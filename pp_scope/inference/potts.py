"""The network as the samplers and enumeration see it: the free rows' labels Y, and standardised weights ε.

The weights are λ = λ₀ + σ ε C, where ε is standard normal, C is `contrasts`, and λ₀ is their mean given the known
labels alone. With the *loadings* L = A diag(σ) and the *fields* f = h + A λ₀,

    labels given weights:   independent, with logits  f + L ε C
    weights given labels:   ε ~ N(Lᵀ Y Cᵀ, I)
    labels alone:           log p(Y) = Σ Y ∘ f + ½ |Lᵀ Y Cᵀ|² + constant

The last is a Potts model (Ising, for two classes). A mixture adds its evidence, which depends on the labels only
through each class's count and sum.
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
    """Labels, probabilities and logits are (batch, K, free rows). ε is (D, batch × (K − 1)), as products take it."""

    def __init__(self, network: Network, dtype: DTypeLike = float) -> None:
        self.network, self.rows, self.k, design = network, network.free_rows, network.n_classes, network.design
        self.scale, self.contrasts = np.sqrt(design.variance), contrasts(self.k).astype(dtype)
        values = (design.values[self.rows] * self.scale).tocsr()
        arrays = (
            values,
            design.row_weights[self.rows],
            design.offsets * self.scale,
            design.mean,
            np.ones_like(self.scale),
        )
        self.loadings = Design(*(each.astype(dtype) for each in arrays))
        self.known_weights = self.weights_given(self.complete(1 / self.k))
        self.fields = (network.logits + design.dot(self.known_weights))[self.rows].T.astype(dtype, "C")
        self.self_couplings = self.k * self.loadings.self_couplings()
        self.mixture: Any = None
        if mixture := network.mixture:
            self.mixture = mixture.replace(points=mixture.points[self.rows].astype(dtype))
            self.known_tally = mixture.tally(self.complete(0.0) * (network.row_weights[:, None] > 0))

    def complete(self, proba: Floats | float) -> Floats:
        """Probabilities for all rows, (n, K), from the free rows', (K, free rows). The others feel no weight."""
        whole = softmax(self.network.logits, axis=1)
        whole[self.rows] = np.transpose(proba)
        return whole

    def of_free_rows(self, arrays: Sequence[Floats]) -> Floats:
        """The reverse, for a batch of (n, K) arrays."""
        return np.array(arrays)[:, self.rows].mT.copy()

    def weights_given(self, proba: Floats) -> Floats:
        """The weights' mean, (D, K), given the labels' marginals for all rows."""
        design = self.network.design
        return design.mean + self.k * design.variance[:, None] * design.transpose_dot(proba - 1 / self.k)

    def pull(self, labels: Floats) -> Floats:
        """Lᵀ Y Cᵀ, the mean of ε given each labelling."""
        return self.loadings.transpose_dot(self.to_contrasts(labels))

    def to_contrasts(self, labels: Floats) -> Floats:
        """Y Cᵀ, as (rows, batch × (K − 1))."""
        return np.hstack(labels.mT @ self.contrasts.T)

    def to_classes(self, columns: Floats) -> Floats:
        """From that form, times C, to (batch, K, rows)."""
        return self.contrasts.T @ columns.T.reshape(columns.shape[1] // (self.k - 1), self.k - 1, len(columns))

    def tally(self, labels: Floats) -> list[Floats]:
        """`Mixture.tally` of each labelling, with the known rows."""
        return list(map(np.add, self.mixture.tally(labels.mT), self.known_tally))

    def logits(self, proba: Floats) -> Floats:
        """Each row's, given the others' probabilities: mean field."""
        logits = self.fields + self.coupled(proba)
        return logits + mean_field(self.mixture, proba.mT, *self.tally(proba)).mT if self.mixture else logits

    def log_mass(self, labels: Floats, coupled: bool = True) -> Floats:
        """log p(Y) of each labelling. Without ``coupled``, the term of the loadings is left out."""
        mass = np.sum(labels * (self.fields + self.coupled(labels) / 2 if coupled else self.fields), (1, 2), float)
        return mass + log_evidence(self.mixture, *self.tally(labels)) if self.mixture else mass

    def coupled(self, labels: Floats) -> Floats:
        """What the other rows add to each row's logits through the weights."""
        columns = self.to_contrasts(labels)
        product = self.loadings.couple(columns) if self._couplings is None else self._couplings @ columns
        return self.to_classes(product) - self.self_couplings * labels

    @cached_property
    def _couplings(self) -> Floats | None:
        """L Lᵀ, where that is faster than two products with L."""
        most_rows = min(_MAX_DENSE_ROWS, (_DENSE_ADVANTAGE * self.loadings.values.nnz) ** 0.5)
        return self.loadings.couplings() if len(self.rows) <= most_rows else None

    def moments(self, labels: Floats) -> Floats:
        """(batch, 2, K, d): the mean and the mean square of a mixture's centres, given each labelling."""
        if not self.mixture:
            return np.zeros((len(labels), 2, self.k, 0))
        found = given(self.mixture, *self.tally(labels))
        return np.stack([found.centres, found.centres**2 + found.centre_variance], axis=1)

    def posterior(self, proba: Floats, spread: Floats, moments: Floats, method: str, **run: Any) -> Posterior:
        """From the labels' mean, the variance (D, K) of their `pull` times C, and the mean of their `moments`."""
        whole, centres = self.complete(proba), None
        if self.mixture:
            counts = self.mixture.prior_counts + self.tally(proba)[0][:, 0]
            centres = Centres(moments[0], np.maximum(moments[1] - moments[0] ** 2, 0), counts / counts.sum())
        variance = self.scale[:, None] ** 2 * (self.k - 1 + spread)
        return Posterior.from_design(
            self.network, whole, self.weights_given(whole), variance, method, centres=centres, **run
        )
