"""What `fit` learns from: the rows, their labels, and how much each of them counts."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.kinds import Integers
from pp_scope.io.progress import Progress, silent
from pp_scope.learning.gauge import measured_blocks
from pp_scope.learning.mixture import FEWEST_ROWS
from pp_scope.learning.plan import Settings
from pp_scope.learning.views import is_table
from pp_scope.network import Floats
from pp_scope.target import indicator


@dataclass(frozen=True)
class Training:
    """Labels are class positions, or for tags a matrix with NaN where nothing is said.

    Scopes are small integers, with −1 for a blank id, and ``scope_names`` has each row's as the user wrote it.
    ``times`` are numbers that order the rows, with NaN for a blank. Every ``sample_weight`` is positive.
    ``class_weight`` has an entry for each class, and ``each_alike`` says that it was "balanced". ``X`` is the rows as
    the user's ``estimator`` takes them. What the user should hear of is added to ``notes``.
    """

    settings: Settings
    rows: FeatureRows
    labels: Any
    n_classes: int
    scopes: Integers | None = None
    validation: tuple[FeatureRows, Integers] | None = None
    sample_weight: Floats | None = None
    class_weight: Floats | None = None
    times: Floats | None = None
    progress: Progress = silent
    each_alike: bool = False
    X: Any = None
    scope_names: Any = None
    notes: list[str] = field(default_factory=list)

    @property
    def exclusive(self) -> bool:
        """Whether a row has one class, and not tags."""
        return np.ndim(self.labels) == 1

    @cached_property
    def strata(self) -> Integers:
        """What the folds deal rows out by: the class, or the rarest tag, so that each fold has some of every one."""
        if self.exclusive:
            return self.labels
        rarity = np.where(self.truth, self.truth.sum(axis=0), np.inf)
        return np.where(self.truth.any(axis=1), rarity.argmin(axis=1), self.n_classes)

    @cached_property
    def weights(self) -> Floats:
        """Each row's own weight. Their mean is one."""
        return (
            np.ones(len(self.labels)) if self.sample_weight is None else self.sample_weight / self.sample_weight.mean()
        )

    @cached_property
    def truth(self) -> Any:
        """(n, K): whether each row has each class or tag."""
        return indicator(self.labels, self.n_classes) if self.exclusive else self.labels == 1

    @cached_property
    def cells(self) -> Floats:
        """For tags, the weight of each cell: none where nothing was said."""
        return ~np.isnan(self.labels) * self.weights[:, None]

    @cached_property
    def follows_mix(self) -> bool:
        """A model of numbers or a table follows training's class mix. One of text weighs the classes alike."""
        return is_table(self.rows) or (not self.rows.texts and bool(measured_blocks(self.rows)))

    def rates(self, rows: Integers | slice = slice(None)) -> Floats:
        """The share of these rows that have each tag. It is never 0 or 1."""
        return ((self.truth[rows] * self.cells[rows]).sum(axis=0) + 0.5) / (self.cells[rows].sum(axis=0) + 1)

    def varies(self, rows: Integers | slice = slice(None)) -> Any:
        """Whether these rows show each class; or each tag, and its lack."""
        has = self.truth[rows].any(axis=0)
        return has if self.exclusive else has & (self.labels[rows] == 0).any(axis=0)

    def fitting_weights(self, rows: Integers, spare: float = 0.0) -> Floats:
        """With a mean of one. Where classes or tags count alike, each is taken to have ``spare`` more rows."""
        if not self.exclusive:
            return (self.cells[rows] / np.where(self.truth[rows], rates := self.rates(rows), 1 - rates) / 2).T
        weights, labels = self.weights[rows], self.labels[rows]
        if not self.follows_mix:
            sizes = np.bincount(labels)[labels]
            weights = weights * sizes / np.bincount(labels, weights)[labels] / (sizes + spare)
        return weights / weights.mean()

    def judging_weights(self, rows: Integers) -> Floats:
        """Those of held-out rows. In text each class counts alike, but for one of a very few rows."""
        return self.fitting_weights(rows, FEWEST_ROWS) if self.exclusive else self.weights[rows]
