"""A scope's local features and their prior variances, as a Network that has no global scores yet."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Mask
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.default.categories import category_variances
from pp_scope.learning.default.local import kinds_of
from pp_scope.learning.linear import as_scores
from pp_scope.network import Floats, Network


@dataclass(frozen=True)
class Couplings:
    """In ``shared``, words and embeddings couple at ρ = 1 together. ``categories`` holds the others' variances."""

    local: FeatureMap
    shared: Network
    categories: Floats

    @classmethod
    def of(
        cls,
        rows: FeatureRows,
        local: FeatureMap,
        proba: Floats,
        weights: Floats,
        known: dict[int, int],
        embedding_share: float,
        sharpened: float,
    ) -> Couplings:
        """A word's variance falls with its count, as in the paper's Unseen-fc: it must not outweigh many rare ones."""
        values, kinds = local.transform(rows), kinds_of(local, rows)
        counts = np.bincount(values.indices, np.repeat(weights, np.diff(values.indptr)), len(local))
        embedded, is_category = kinds == "embedding", kinds == "categories"
        variance = np.where(embedded, 1.0, 1 / np.maximum(counts, 2)) * ~is_category
        scores = as_scores(np.zeros_like(proba))
        network = Network(scores, values, 0.0, variance, centre=True, row_weights=weights, known_labels=known)
        if embedded.any() and (variance * ~embedded).any():
            words, vectors = _unit_variances(network, ~embedded), _unit_variances(network, embedded)
            network = network.replace(prior_variance=(1 - embedding_share) * words + embedding_share * vectors)
        categories = category_variances(local, rows, proba, sharpened) if is_category.any() else 0 * variance
        return cls(local, network.with_strength(1.0), categories)

    def agreement(self, proba: Floats) -> float:
        """How well the couplings fit the main contrast between the rows' probabilities: its Rayleigh quotient.

        It is 1 if that contrast is the pattern that coupling amplifies most. It is low if the strongest patterns are
        something else, such as sites pooled in one scope, or the topics within a class that fills the scope.
        """
        design, weights = self.shared.design, self.shared.row_weights
        centred = proba - weights @ proba / weights.sum()
        energies, directions = np.linalg.eigh(centred.T * weights @ centred)
        contrast = centred @ directions[:, -1]
        coupled = design.variance @ design.transpose_dot(contrast) ** 2 - design.self_couplings() @ contrast**2
        return max(float(coupled / max(energies[-1], 1e-12)), 0.0)

    def at_gain(self, gain: float) -> Network:
        """With Kρ = ``gain`` for words and embeddings, and the categories at their own strength."""
        network = self.shared.with_strength(gain / self.shared.n_classes)
        if self.categories.any():
            return network.replace(prior_variance=network.prior_variance + self.categories)
        return network


def _unit_variances(network: Network, chosen: Mask) -> Floats:
    variance = network.prior_variance * chosen
    strength = network.design.with_variance(variance).top_eigenvalue()
    return variance / strength if strength > 0 else 0 * variance
