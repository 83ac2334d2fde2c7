"""What is predicted: one class for each row, or any number of tags. All that differs between the two is here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from pp_scope.network import Floats


def indicator(labels: NDArray[np.integer], n_classes: int) -> NDArray[np.bool_]:
    """(n, K): whether each row has each class."""
    return labels[:, None] == np.arange(n_classes)


@dataclass(frozen=True)
class Target:
    """Exactly one of the ``classes`` for each row. The truth about some rows is their class positions."""

    classes: NDArray[Any]
    exclusive: ClassVar[bool] = True

    if TYPE_CHECKING:  # Only tags have them.

        @property
        def thresholds(self) -> Floats: ...

    def link(self, logits: Floats) -> Floats:
        """From logits to probabilities."""
        return softmax(logits, axis=1)

    def chosen(self, proba: Floats) -> NDArray[np.bool_]:
        """Whether each row is given each class, (n, K)."""
        return indicator(proba.argmax(axis=1), proba.shape[1])

    def labels(self, proba: Floats) -> Any:
        """Each row's label, as the user spelled it."""
        return self.classes[proba.argmax(axis=1)]

    def predictions(self, proba: Floats) -> NDArray[Any]:
        """What scikit-learn expects of ``predict``."""
        return np.asarray(self.labels(proba))

    def confidence(self, proba: Floats) -> Floats:
        """The probability that each row's label is right."""
        return proba.max(axis=1)

    def wrong(self, proba: Floats, truth: NDArray[Any]) -> NDArray[np.bool_]:
        """The rows whose label is not the truth."""
        return proba.argmax(axis=1) != truth


@dataclass(frozen=True)
class Tags(Target):
    """A row has each tag whose probability reaches its threshold, and is wrong if any of its tags is.

    The truth is a matrix of 0 and 1, with NaN where nothing is said. A row's tags err together, so the product of
    their chances of being right is taken to a ``power`` that held-out rows chose.
    """

    thresholds: Floats = field()
    power: float = 1.0
    exclusive: ClassVar[bool] = False

    def link(self, logits: Floats) -> Floats:
        return expit(logits)

    def chosen(self, proba: Floats) -> NDArray[np.bool_]:
        return proba >= self.thresholds

    def labels(self, proba: Floats) -> list[list[Any]]:
        return [self.classes[row].tolist() for row in self.chosen(proba)]

    def predictions(self, proba: Floats) -> NDArray[Any]:
        return self.chosen(proba).astype(np.intp)

    def confidence(self, proba: Floats) -> Floats:
        return np.where(self.chosen(proba), proba, 1 - proba).prod(axis=1) ** self.power

    def wrong(self, proba: Floats, truth: NDArray[Any]) -> NDArray[np.bool_]:
        return ((self.chosen(proba) != truth) & ~np.isnan(truth)).any(axis=1)
