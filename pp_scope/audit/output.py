"""What a user was given for a scope, and the map by which it should follow from the network's marginals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from pp_scope.inference import Posterior, marginal_logits
from pp_scope.network import Floats, Indices, Network


@dataclass(frozen=True)
class Output:
    """``proba`` should be softmax(log(marginals) / temperatures + offset), and ``labels`` its largest column.

    A tag has a threshold, so its columns are first multiplied by ``favour``.

    The map is applied here afresh, so a fault in production's own use of it shows. A scope that was left flat should
    have the probabilities ``flat`` instead. With no ``proba``, the solver's marginals under the map are judged.
    """

    temperatures: Floats  # (n,)
    offset: Floats | float = 0.0  # (K,) or (n, K)
    proba: Floats | None = None
    labels: Indices | None = None
    flat: Floats | None = None
    favour: tuple[float, ...] = (1.0,)  # (K,)
    blends: Floats | None = None  # (n, K): each row's probabilities p then become (1 − Σ blend) · p + blend

    def mapped(self, network: Network, posterior: Posterior, rows: Indices | slice = slice(None)) -> Floats:
        """A posterior's probabilities under the map. The network has these ``rows`` of the scope."""
        if (self.temperatures == 1).all() and not np.any(self.offset) and self.blends is None:
            return posterior.proba
        offset = np.asarray(self.offset)[rows] if np.ndim(self.offset) == 2 else self.offset
        proba = softmax(marginal_logits(network, posterior) / self.temperatures[rows, None] + offset, axis=1)
        if self.blends is None:
            return proba
        return (1 - self.blends[rows].sum(axis=1, keepdims=True)) * proba + self.blends[rows]

    def error(self, marginals: Floats, error: Floats, mapped: Floats, rows: Indices) -> Floats:
        """A bound, to first order, on the Monte Carlo error that the marginals' own leaves after the map."""
        if mapped is marginals:
            return error
        moves = mapped * np.minimum(error / np.maximum(marginals, 1e-300), 1) / self.temperatures[rows, None]
        return (1 - 2 * mapped) * moves + mapped * moves.sum(axis=1, keepdims=True)

    def strays(self, network: Network, posterior: Posterior, tolerance: float) -> Indices:
        """The rows whose probabilities or label do not follow from the solver's own answer for the whole scope."""
        if self.proba is None or self.labels is None:
            return np.arange(0)
        wanted = self.mapped(network, posterior) if self.flat is None else self.flat.copy()
        wanted = np.where(np.isin(np.arange(len(wanted)), list(network.known_labels))[:, None], posterior.proba, wanted)
        favoured = wanted * np.array(self.favour)
        chosen = np.where(self.labels < 0, -1.0, favoured[np.arange(len(wanted)), self.labels])
        return np.flatnonzero(
            ~(np.abs(self.proba - wanted).max(axis=1) <= tolerance) | (chosen < favoured.max(axis=1) - 1e-6)
        )
