"""The maps on either side of the network: from flat logits to its global scores, and back to probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from pp_scope.inference import Posterior
from pp_scope.learning.mix import shift_to_mix, spread
from pp_scope.network import Floats, Network

#: A sampler's probability under this is no measurement.
_UNMEASURED = 1e-4


@dataclass(frozen=True)
class Calibration:
    """All but ``shift`` and ``offset`` apply as far as a row is in the network, so that a row outside it stays flat.

    Before the network, logits are raised to ``floor``, moved by ``shift``, multiplied by ``scale`` and moved by
    ``lean``. After it, they are divided by ``temperature``, and moved by ``offset`` and ``trim``.
    """

    shift: Floats | float = 0.0
    scale: float = 1.0
    temperature: float = 1.0
    offset: Floats | float = 0.0
    lean: Floats | float = 0.0
    trim: Floats | float = 0.0
    floor: float | None = None

    def floored(self, logits: Floats, row_weights: Floats) -> Floats:
        """Logits of which none is further than ``floor`` under the largest of its row."""
        if self.floor is None:
            return logits
        least = np.where(row_weights > 0, logits.max(axis=1) + self.floor, -np.inf)
        return np.maximum(logits, least[:, None])

    def before(self, logits: Floats, row_weights: Floats) -> Floats:
        """The network's global logits."""
        scaled = (self.floored(logits, row_weights) + self.shift) * self.scales(row_weights)[:, None]
        return scaled + row_weights[:, None] * self.lean

    def after(self, logits: Floats, row_weights: Floats) -> Floats:
        """The logits that are reported."""
        return logits / self.temperatures(row_weights)[:, None] + self.offset + row_weights[:, None] * self.trim

    def scales(self, row_weights: Floats) -> Floats:
        """Each row's factor before the network."""
        return np.where(row_weights > 0, self.scale, 1.0)

    def temperatures(self, row_weights: Floats) -> Floats:
        """Each row's divisor after it."""
        return row_weights * self.temperature + (1.0 - row_weights) * self.scales(row_weights)


@dataclass(frozen=True)
class Goal:
    """What the network's marginals are brought to. Coupling counts the same words twice, so they are too sure.

    They get the spread and the class mix of ``logits``, and are then multiplied by ``sharpness``. Their mean is then
    moved to ``class_mix``, if the user gave one, and last the user's class weights add ``tilt``. Marginals that
    are calibrated already are not ``tempered``.
    """

    logits: Floats
    sharpness: float
    class_mix: Floats | None
    tilt: Floats | float
    tempered: bool = True

    def calibration(self, planned: Calibration, network: Network, marginals: Floats) -> Calibration:
        """``planned``, with its steps after the network, whose `marginal_logits` these are."""
        weights = network.row_weights.copy()
        weights[list(network.known_labels)] = 0.0
        calibration = replace(planned, temperature=planned.scale)
        if weights.any() and self.tempered:
            weights /= weights.sum()
            wanted, found = spread(self.logits.T, weights), spread(marginals.T, weights)
            temperature = found / wanted if min(wanted, found) > 1e-6 else 1.0
            trim = shift_to_mix(marginals.T / temperature, weights, weights @ softmax(self.logits, axis=1))
            calibration = replace(planned, temperature=temperature / self.sharpness, trim=trim * self.sharpness)
        if self.class_mix is not None:
            logits, equal = calibration.after(marginals, network.row_weights), np.full(len(weights), 1 / len(weights))
            calibration = replace(calibration, offset=shift_to_mix(logits.T, equal, self.class_mix, precise=True))
        return replace(calibration, offset=calibration.offset + self.tilt)


def marginal_logits(network: Network, posterior: Posterior) -> Floats:
    """The log of the marginals. Sampling cannot measure a tiny one, which is then taken from the mean field."""
    logits = log_proba(posterior.proba)
    if posterior.method not in ("gibbs", "nuts"):
        return logits
    design, excess = network.design, posterior.proba - 1 / network.n_classes
    field = network.n_classes * (design.couple(excess) - design.self_couplings()[:, None] * excess)
    expected = np.minimum(log_softmax(network.prior_logits + field, axis=1), np.log(_UNMEASURED))
    return np.where(posterior.proba < _UNMEASURED, expected, logits)


def log_proba(proba: Floats) -> Floats:
    """Finite even where a probability is zero."""
    return np.log(np.maximum(proba, np.finfo(float).tiny))
