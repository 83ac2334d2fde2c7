"""The few directions in weight space that a scope's labels can feel, and what draws in them imply.

With A diag(σ) = U S Vᵀ, the labels see the standardised weights ε only through u = Vᵀε, which has at most
as many rows as the scope. Every other direction keeps its prior, exactly, and need not be sampled.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from pp_scope.inference.posterior import Posterior, Status
from pp_scope.model import contrasts
from pp_scope.network import Floats, Indices, Network

#: Eigenvalues under this share of the largest are rounding error.
_RANK_TOLERANCE = 1e-12
_BLOCK_CELLS = 2**22


class RowSpace:
    """Coordinates u for one network. ``draws`` of them have shape (chains, draws, directions, K − 1)."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.rows = np.flatnonzero(network.row_weights)
        self.design = design = network.design.take_rows(self.rows)
        self.contrasts = contrasts(network.n_classes)
        self.prior_logits = network.prior_logits[self.rows]
        values, vectors = np.linalg.eigh(design.couplings())
        kept = np.flatnonzero(values > _RANK_TOLERANCE * values.max(initial=0.0))[::-1]
        self.loadings = vectors[:, kept] * np.sqrt(values[kept])  # U S
        self._dual = self.loadings / values[kept]  # U S⁻¹

    def draw_given(self, proba: Floats, rng: np.random.Generator) -> Floats:
        """A draw of u, given labels drawn independently from ``proba``, of shape (n, K)."""
        pull = self.loadings.T @ rng.multinomial(1, proba[self.rows]) @ self.contrasts.T
        return pull + rng.standard_normal(pull.shape)

    def logits(self, draws: Floats) -> Iterator[tuple[Indices, Floats]]:
        """Blocks of row positions, with each draw's logits, of shape (chains, draws, rows, K)."""
        step = max(1, _BLOCK_CELLS // (draws.shape[0] * draws.shape[1] * self.network.n_classes))
        for start in range(0, len(self.rows), step):
            block = slice(start, start + step)
            yield self.rows[block], self.prior_logits[block] + self._apply(self.loadings[block], draws)

    def weights(self, draws: Floats, features: Indices, rng: np.random.Generator) -> Floats:
        """Joint draws of some columns' weights, of shape (chains, draws, features, K)."""
        basis = self._basis(features)
        left, singular, _ = np.linalg.svd(basis, full_matrices=False)
        # The directions that were not sampled come from the prior: noise of covariance I − VVᵀ.
        noise = rng.standard_normal((*draws.shape[:2], len(features), draws.shape[3]))
        removed = left * (1 - np.sqrt(np.clip(1 - singular**2, 0, None)))
        standard = self._apply(basis, draws) + noise @ self.contrasts - self._apply(removed, left.T @ noise)
        return self.design.mean[features] + np.sqrt(self.design.variance[features, None]) * standard

    def posterior(self, draws: Floats, status: Status = Status.CONVERGED) -> Posterior:
        """Marginals. Labels average each draw's probabilities, which errs less than counting labels."""
        design, n_classes = self.design, self.network.n_classes
        proba = softmax(self.network.logits, axis=1)
        for rows, logits in self.logits(draws):
            proba[rows] = softmax(logits, axis=-1).mean(axis=(0, 1))

        pooled = draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
        mean, variance = design.mean.copy(), np.tile((n_classes - 1) * design.variance[:, None], n_classes)
        n_features, rank = len(design.variance), draws.shape[2]
        blocks = np.array_split(np.arange(n_features), 1 + n_features * rank // _BLOCK_CELLS)
        for label, contrast in enumerate(self.contrasts.T):
            values = pooled @ contrast
            centre = values.mean(axis=0)
            deviations = values - centre
            widening = deviations.T @ deviations / len(values) - (n_classes - 1) * np.eye(rank)
            for block in blocks:
                basis = self._basis(block) * np.sqrt(design.variance[block, None])
                mean[block, label] += basis @ centre
                variance[block, label] += np.sum(basis @ widening * basis, axis=1)
        return Posterior.from_design(self.network, proba, mean, variance, method="nuts", status=status)

    def _basis(self, features: Indices) -> Floats:
        """Some rows of V = diag(σ) Aᵀ U S⁻¹."""
        part = self.design.take_columns(features)
        return np.sqrt(part.variance[:, None]) * part.transpose_dot(self._dual)

    def _apply(self, matrix: Floats, draws: Floats) -> Floats:
        """matrix @ draw @ C for every draw, as one large product."""
        return np.moveaxis(np.tensordot(draws, matrix, axes=(2, 1)), 2, 3) @ self.contrasts
