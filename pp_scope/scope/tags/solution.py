"""What adapting found of a scope's tags, as plain values."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from pp_scope.features.kinds import Mask
from pp_scope.features.tags import as_lists
from pp_scope.inference import Posterior
from pp_scope.network import Floats
from pp_scope.network.tags import TagNetworks
from pp_scope.scope.solution import Solution
from pp_scope.scope.tags.predictor import TagPredictor
from pp_scope.spellings import Classes


@dataclass(repr=False, eq=False)
class TagSolution(Solution):
    """The fields are described in `TagScope`."""

    network: TagNetworks  # type: ignore[assignment]
    predictor: TagPredictor
    own_logits: Floats = field(kw_only=True)
    lengths: Floats = field(kw_only=True)

    exclusive: ClassVar[bool] = False

    @property
    def thresholds(self) -> Floats:
        """The probability from which a row has each tag."""
        return self.predictor.thresholds_

    @property
    def indicator(self) -> Mask:
        """Whether each row has each tag, (n, T)."""
        return self.proba >= self.thresholds

    @property
    def labels(self) -> list[list[Any]]:  # type: ignore[override]
        """Each row's tags."""
        return as_lists(self.indicator, self.classes)

    @property
    def flat_labels(self) -> list[list[Any]]:  # type: ignore[override]
        """Each row's tags before adapting."""
        return as_lists(self.flat_proba >= self.thresholds, self.classes)

    @property
    def changed(self) -> Mask:
        """The rows that gained or lost a tag by adapting."""
        return (self.indicator != (self.flat_proba >= self.thresholds)).any(axis=1)

    @property
    def confidence(self) -> Floats:
        """The probability that all of a row's tags are right, and that none is missing."""
        return self.predictor.recipe.confidence(self.proba)

    def position(self, tag: Hashable) -> int:
        """The tag's column."""
        classes = Classes(self.classes)
        return classes.names.index(classes.require(tag, "tag"))

    def posterior_of(self, tag: int) -> Posterior:
        """The posterior of ``network[tag]``."""
        whole = self.posterior
        proba, mean, variance = (each[:, tag] for each in (whole.proba, whole.weight_mean, whole.weight_variance))
        return replace(whole, proba=np.column_stack([1 - proba, proba]), weight_mean=mean, weight_variance=variance)
