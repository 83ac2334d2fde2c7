"""NUTS as an audit's `Sampler`. Importing this module imports NumPyro."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import softmax

from pp_scope.inference.nuts import Chains  # before ArviZ, which may try NumPyro itself and hide why it fails

# isort: split
from pp_scope.audit.diagnostics import convergence, monte_carlo_error
from pp_scope.audit.modes import Mode, closeness
from pp_scope.audit.reference import Draws, Reading
from pp_scope.audit.subject import Subject
from pp_scope.inference import sampling
from pp_scope.io.progress import Advance
from pp_scope.network import Floats, Indices

#: NUTS keeps its draws, so its chains are doubled only while they stay under both of these.
MAX_NUTS_DRAWS, MAX_CHAIN_CELLS = 4 * sampling.DRAWS, 5_000_000


class Nuts(Chains):
    method = "nuts"

    def __init__(
        self, subject: Subject, modes: list[Mode], starts: list[Floats], warmup: int, seed: int, advance: Advance
    ) -> None:
        self.subject, self.modes, self.seed = subject, modes, seed
        super().__init__(subject.network, starts, warmup, seed, advance)

    @property
    def dimensions(self) -> int:
        return self.draws[0, 0].size

    def may_double(self) -> bool:
        chain = self.draws[0]
        return 2 * len(chain) <= MAX_NUTS_DRAWS and 2 * chain.size <= MAX_CHAIN_CELLS

    def read(self) -> Reading:
        centres = np.stack([mode.proba for mode in self.modes])
        posterior, log_density = self.space.posterior(self.draws), self.stats["lp"]
        error, nearness = np.zeros_like(posterior.proba), np.zeros((*log_density.shape, len(centres)))
        tables = [convergence(log_density[:, :, None], ["log density"])]
        for rows, logits in self.space.logits(self.draws):
            proba = softmax(logits, axis=-1)
            nearness += closeness(proba, centres[:, rows])
            # With two classes, one probability says all.
            error[rows] = monte_carlo_error(proba[..., 1:] if proba.shape[-1] == 2 else proba)
            scores = logits[:, :, np.arange(len(rows)), posterior.proba[rows].argmax(axis=1)]
            tables.append(convergence(scores, self.subject.score_names(rows)))
        divergences = int(self.stats["diverging"].sum())
        return Reading(posterior, error, pd.concat(tables), log_density, divergences, nearness.argmax(axis=-1))

    def watch(self, columns: Indices, labels: Indices, sd: Floats) -> tuple[Floats, Floats]:
        draws = self._weights(columns)[:, :, np.arange(len(columns)), labels]
        return draws, np.maximum(monte_carlo_error(draws / sd), monte_carlo_error(draws / sd, of="sd"))

    def keep(self, columns: Indices) -> Draws:
        draws, n_classes = self.draws, self.subject.network.n_classes
        proba = [softmax(logits, axis=-1) for _, logits in self.space.logits(draws)]
        none = np.empty((*draws.shape[:2], 0, n_classes))
        return Draws(np.concatenate([none, *proba], axis=2), self._weights(columns), self.stats)

    def _weights(self, columns: Indices) -> Floats:
        return self.space.weights(self.draws, columns, np.random.default_rng(self.seed))
