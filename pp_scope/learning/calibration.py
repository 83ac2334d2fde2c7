"""The maps on either side of the network: from flat logits to its global scores, and back to probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from pp_scope.inference import Posterior
from pp_scope.learning.mix import offset_to_given_mix, spread
from pp_scope.network import Floats, Network

#: A sampler's probability under this is no measurement.
_UNMEASURED = 1e-4


@dataclass(frozen=True)
class Calibration:
    """For a row that is wholly in the network, with flat logits x:

        global logits   = scale · (x + flat_offset) + network_offset
        reported logits = log(marginals) / temperature + final_offset

    A row outside it keeps only the flat and the final offset, so it stays flat, and a near-copy lies between.
    ``final_offset`` holds the user's class weights and class mix. ``floor`` bounds x under its row's largest.
    A mixture's whole cluster may be misnamed, so its reported probabilities p become (1 − Σ blend) · p + ``blend``.
    """

    flat_offset: Floats | float = 0.0
    scale: float = 1.0
    network_offset: Floats | float = 0.0
    temperature: float = 1.0
    final_offset: Floats | float = 0.0
    floor: float | None = None
    blend: Floats | None = None

    def floored(self, logits: Floats, row_weights: Floats) -> Floats:
        """Logits of which none is further than ``floor`` under the largest of its row."""
        if self.floor is None:
            return logits
        least = np.where(row_weights > 0, logits.max(axis=1) + self.floor, -np.inf)
        return np.maximum(logits, least[:, None])

    def before(self, logits: Floats, row_weights: Floats) -> Floats:
        """The network's global logits."""
        scaled = (self.floored(logits, row_weights) + self.flat_offset) * self.scales(row_weights)[:, None]
        return scaled + row_weights[:, None] * self.network_offset

    def after(self, logits: Floats, row_weights: Floats) -> Floats:
        """The logits that are reported."""
        logits = logits / self.temperatures(row_weights)[:, None] + self.final_offset
        if self.blend is None:
            return logits
        blends = np.outer(row_weights > 0, self.blend)
        return log_proba((1 - blends.sum(axis=1, keepdims=True)) * softmax(logits, axis=1) + blends)

    def scales(self, row_weights: Floats) -> Floats:
        """Each row's factor before the network."""
        return np.where(row_weights > 0, self.scale, 1.0)

    def temperatures(self, row_weights: Floats) -> Floats:
        """Each row's divisor after it."""
        inside = np.minimum(row_weights, 1.0)
        return inside * self.temperature + (1.0 - inside) * self.scales(row_weights)

    def fitted(self, network: Network, marginals: Floats, widest: float | None, mix: Floats | None) -> Calibration:
        """With what only the network's `marginal_logits` can settle.

        Coupling counts the same words twice, so the temperature rises until the logits' spread is at most ``widest``.
        The final offset then brings their mean probabilities to the user's ``mix``, if there is one.
        """
        fitted, weights = self, free_weights(network)
        if widest and weights.any():
            fitted = replace(self, temperature=max(self.temperature, spread(marginals.T, weights) / widest))
        tempered = marginals / fitted.temperatures(network.row_weights)[:, None]
        return replace(fitted, final_offset=self.final_offset + offset_to_given_mix(tempered, mix))


def free_weights(network: Network) -> Floats:
    """The rows' weights, with none on a known label. They sum to one, unless all are zero."""
    weights = network.row_weights.copy()
    weights[list(network.known_labels)] = 0.0
    return weights / (weights.sum() or 1.0)


def marginal_logits(network: Network, posterior: Posterior) -> Floats:
    """The log of the marginals. Sampling cannot measure a tiny one, which is then taken from the mean field."""
    logits = log_proba(posterior.proba)
    if posterior.method not in ("gibbs", "nuts"):
        return logits
    design, excess = network.design, posterior.proba - 1 / network.n_classes
    field = network.n_classes * (design.couple(excess) - design.self_couplings()[:, None] * excess)
    if network.mixture:
        field += network.mixture.messages(posterior.proba, network.row_weights > 0)
    expected = np.minimum(log_softmax(network.prior_logits + field, axis=1), np.log(_UNMEASURED))
    return np.where(posterior.proba < _UNMEASURED, expected, logits)


def log_proba(proba: Floats) -> Floats:
    """Finite even where a probability is zero."""
    return np.log(np.maximum(proba, np.finfo(float).tiny))
