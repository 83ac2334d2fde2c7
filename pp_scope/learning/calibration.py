"""The maps on either side of the network: from flat logits to its global scores, and back to probabilities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from pp_scope.network import Floats

#: No logit is shifted further than this, even for a class whose share is zero.
_LARGEST_SHIFT = 30.0


@dataclass(frozen=True)
class Calibration:
    """``scale`` and ``temperature`` apply as far as a row is in the network, so that a row outside it stays flat.

    ``shift`` and ``offset`` move each class's logit, to meet a class mix that the user gave.
    """

    shift: Floats | float = 0.0
    scale: float = 1.0
    temperature: float = 1.0
    offset: Floats | float = 0.0

    def before(self, logits: Floats, row_weights: Any) -> Floats:
        return (logits + self.shift) * self.scales(row_weights)[:, None]

    def after(self, logits: Floats, row_weights: Any) -> Floats:
        return logits / self.temperatures(row_weights)[:, None] + self.offset

    def scales(self, row_weights: Any) -> Floats:
        return np.where(row_weights > 0, self.scale, 1.0)

    def temperatures(self, row_weights: Any) -> Floats:
        return row_weights * self.temperature + (1.0 - row_weights) * self.scales(row_weights)


def log_proba(proba: Floats) -> Floats:
    return np.log(np.maximum(proba, np.finfo(float).tiny))


def bounded(logits: Floats, row_weights: Floats) -> Floats:
    """Logits that sum to zero in each row, with outlying rows cut to twice the ninth decile's length."""
    logits = logits - logits.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(logits, axis=1)
    limit = 2 * np.quantile(lengths, 0.9, weights=row_weights, method="inverted_cdf")
    return logits * (limit / np.maximum(lengths, limit))[:, None] if limit else logits


def spread(logits: Floats, row_weights: Floats) -> float:
    """The root mean square of the `bounded` logits."""
    return float(np.sqrt(np.average((bounded(logits, row_weights) ** 2).mean(axis=1), weights=row_weights)))


def shift_to_mix(logits: Floats, class_mix: Floats) -> Floats:
    """The shift of each class's logit under which the mean probabilities are ``class_mix``."""
    from scipy.optimize import minimize

    def dual(shift: Floats) -> tuple[float, Floats]:
        normaliser = logsumexp(logits + shift, axis=1, keepdims=True)
        return normaliser.mean() - class_mix @ shift, np.exp(logits + shift - normaliser).mean(axis=0) - class_mix

    bounds = [(-_LARGEST_SHIFT, _LARGEST_SHIFT)] * len(class_mix)
    options = {"ftol": 0, "gtol": 1e-7}
    return minimize(dual, np.zeros(len(class_mix)), jac=True, bounds=bounds, options=options).x
