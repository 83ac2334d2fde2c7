"""The maps on either side of the network, from flat logits to its scores and back, and the offset that gives a mix.

The functions on a class mix take logits of shape (K, n), since sums over the classes are then fast, and row weights
that sum to one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from pp_scope.inference import Posterior
from pp_scope.network import Floats, Network

#: Stands for a share of zero, which no finite offset gives.
_NO_SHARE = 1e-9
#: Keeps Newton's step finite where all rows are certain, and no step is longer than the second number.
_DAMPING, _LONGEST_STEP = 0.02, 2.0


def probabilities(logits: Floats) -> Floats:
    """The softmax over the classes."""
    powers = np.exp(logits - logits.max(axis=0))
    powers /= powers.sum(axis=0)
    return powers


def spread(logits: Floats, weights: Floats) -> float:
    """The root mean square of the logits, without what all rows share or all classes share."""
    centred = logits - (logits @ weights)[:, None]
    centred -= centred.sum(axis=0) / len(logits)
    return float(np.sqrt(np.einsum("kn,kn->n", centred, centred) @ weights / len(logits)))


def offset_to_mix(
    logits: Floats,
    weights: Floats,
    mix: Floats,
    *,
    slack: float = 0.0,
    start: Floats | None = None,
    steps: int = 200,
    precise: bool = False,
) -> Floats:
    """The offset b under which the mean probabilities are in proportion to mix · exp(−slack · b).

    With no slack they are ``mix`` itself. With some, logits that would have to move far stay short of it.
    """
    offset = np.zeros(len(logits)) if start is None else start
    wanted, own = np.log(mix + _NO_SHARE), (1 + slack + _DAMPING) * np.eye(len(logits))
    for _ in range(steps):
        proba = probabilities(logits + offset[:, None])
        found = proba @ weights + _NO_SHARE
        jacobian = own - (proba * weights) @ proba.T / found[:, None]
        step = np.linalg.solve(jacobian, wanted - np.log(found) - slack * offset)
        step -= step.mean()
        longest = np.abs(step).max()
        offset = offset + step / max(1.0, longest / _LONGEST_STEP)
        if np.abs(step * np.sqrt(np.maximum(found, mix))).max() < (1e-7 if precise else 5e-3):
            break
    return offset


def offset_to_given_mix(logits: Floats, mix: Floats | None) -> Floats | float:
    """The offset under which the mean probabilities of (n, K) logits are the user's ``mix``, if there is one."""
    return 0.0 if mix is None else offset_to_mix(logits.T, np.full(len(logits), 1 / len(logits)), mix, precise=True)


def departure(mix: Floats, usual: Floats) -> float:
    """The distance between two class mixes. It is 1 from equal classes to a single one."""
    return float(np.sqrt((mix - usual) @ (mix - usual) * len(mix) / (len(mix) - 1)))


def dissent(first: Floats, second: Floats) -> float:
    """The chance that two sets of (n, K) probabilities give a row different classes."""
    return 1 - float(np.vdot(first, second)) / len(first)


def balance(mix: Floats) -> float:
    """From 1 for equal classes to 0 for a single one."""
    return float(1 - mix @ mix) / (1 - 1 / len(mix))


#: A sampler's probability under this is no measurement.
_UNMEASURED = 1e-4


@dataclass(frozen=True)
class Calibration:
    """For a row that is wholly in the network, with flat logits x:

        global logits   = scale · (x + flat_offset) + network_offset
        reported logits = (log(marginals) + evening) / temperature + final_offset

    A row outside it keeps only the flat and the final offset, so it stays flat, and a near-copy lies between.
    ``final_offset`` holds the user's class weights and class mix. ``floor`` bounds x under its row's largest.
    Only a mixture has an ``evening``, which takes training's class mix out again. One of its clusters may be misnamed,
    so its reported probabilities p become (1 − Σ blend) · p + ``blend``.
    """

    flat_offset: Floats | float = 0.0
    scale: float = 1.0
    network_offset: Floats | float = 0.0
    temperature: float = 1.0
    final_offset: Floats | float = 0.0
    floor: float | None = None
    blend: Floats | None = None
    evening: Floats | float = 0.0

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
        logits = logits / self.temperatures(row_weights)[:, None] + self.offsets(row_weights)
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

    def offsets(self, row_weights: Floats) -> Floats | float:
        """What is added to each row after that division."""
        if not np.any(self.evening):
            return self.final_offset
        return self.final_offset + np.outer(row_weights > 0, self.evening) / self.temperature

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
