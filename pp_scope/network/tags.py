"""The networks of a scope's tags: one binary Eq. 2 for each, over the same rows and features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from pp_scope.network import Floats, Network

#: What all the tags' networks have alike.
_SHARED = (
    *("n_rows", "n_features", "local_features", "row_weights", "mixture"),
    *("prior_mean", "prior_variance", "coupling_strength"),
)


@dataclass(frozen=True, repr=False)
class TagNetworks:
    """``networks[t]`` is the `Network` of tag t, whose second class is that a row has the tag.

    It is ``shared`` with the scores of column t of ``log_odds``. ``known`` holds 1 or 0 where a row is known to have or
    to lack a tag, and NaN elsewhere.
    """

    shared: Network
    log_odds: Floats  # (n, T)
    known: Floats  # (n, T)

    def __len__(self) -> int:
        return self.log_odds.shape[1]

    def __getitem__(self, tag: int) -> Network:
        network = self.shared.with_scores(self.global_scores[:, tag])
        network.coupling_strength = self.shared.coupling_strength
        rows = np.flatnonzero(~np.isnan(self.known[:, tag]))
        network.known_labels = dict(zip(rows.tolist(), self.known[rows, tag].astype(int).tolist(), strict=True))
        return network

    def __getattr__(self, name: str) -> Any:
        if name not in _SHARED:
            raise AttributeError(f"the networks of tags have no {name!r}; take one of them, as scope.network[0]")
        return getattr(self.shared, name)

    def __repr__(self) -> str:
        return f"TagNetworks({self.n_rows} rows, {self.n_features} features, {len(self)} tags)"

    @staticmethod
    def posterior_of(whole: Any, tag: int) -> Any:
        """That of one tag's network, from the `Posterior` that has a column for each."""
        proba, mean, variance = (each[:, tag] for each in (whole.proba, whole.weight_mean, whole.weight_variance))
        return replace(whole, proba=np.column_stack([1 - proba, proba]), weight_mean=mean, weight_variance=variance)

    @cached_property
    def echoes(self) -> Floats:
        """What the others would add to each row's log-odds if they all had the tag with its mean probability.

        Eq. 2 counts labels from a half, and a row does not hear itself. So in a centred network the others seem to it
        to lie off their mean, which favours the rare label the more, the more the row's features could say.
        """
        weights = self.shared.row_weights
        shares = weights @ expit(self.log_odds) / max(weights.sum(), 1e-12)
        return np.outer(4 * self.shared.design.self_couplings(), 0.5 - shares)

    @cached_property
    def global_scores(self) -> Floats:
        """h, (n, T): half the log-odds, without the `echoes`."""
        return (self.log_odds - self.echoes) / 2

    @cached_property
    def known_labels(self) -> dict[int, Floats]:
        """The rows all of whose tags are known."""
        return {int(row): self.known[row] for row in np.flatnonzero(~np.isnan(self.known).any(axis=1))}
