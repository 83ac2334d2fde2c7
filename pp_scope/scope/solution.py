"""What adapting to a scope found, as plain values. `Scope` adds the methods that interpret them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers, Labels, Mask
from pp_scope.inference import Posterior
from pp_scope.learning.auto import Auto
from pp_scope.learning.calibration import log_proba
from pp_scope.learning.default.experience import Experience
from pp_scope.learning.linear import Spelled
from pp_scope.learning.measurements.profile import Moved
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats, Network
from pp_scope.scope.error import with_mean
from pp_scope.scope.predictor import Predictor
from pp_scope.target import Target

OK = "ok"
EMPTY = "empty"
NO_ANSWER = "no answer"


@dataclass(repr=False, eq=False)
class Solution:
    """The fields are described in `Scope`."""

    proba: Floats
    flat_proba: Floats
    status: str
    network: Network
    posterior: Posterior
    predictor: Predictor
    local_names: list[str]
    training_counts: Integers
    new_share: float | None
    global_features: sparse.csr_array | None
    notices: tuple[Warning, ...] = ()
    empty: Mask | None = None
    unanswered: Mask | None = None
    answers: Integers | None = None
    spelled: tuple[Spelled, ...] = ()
    novelty: float | None = None
    passage: tuple[str, int] | None = None
    moved: Moved | None = None
    strangers: dict[int, str] = field(default_factory=dict)

    #: Whether a row has exactly one class, as it has unless they are tags.
    exclusive: ClassVar[bool] = True

    @property
    def classes(self) -> Labels:
        """The labels, in the order of the columns of ``proba``."""
        return self.predictor.classes_

    @property
    def target(self) -> Target:
        """Classes or tags."""
        return self.predictor.model.target

    @property
    def labels(self) -> Labels:
        """Each row's most probable class."""
        return self.classes[self.proba.argmax(axis=1)]

    @property
    def flat_labels(self) -> Labels:
        """Each row's most probable class before adapting."""
        return self.classes[self.flat_proba.argmax(axis=1)]

    @property
    def changed(self) -> Mask:
        """The rows whose label differs from the flat one."""
        return self.proba.argmax(axis=1) != self.flat_proba.argmax(axis=1)

    @property
    def confidence(self) -> Floats:
        """The probability that each row's label is right. Class weights choose a label, but make it no likelier."""
        proba, own = self.proba, (np.arange(len(self.proba)), self.proba.argmax(axis=1))
        if np.any(offset := self.experience.class_offset):
            proba = softmax(log_proba(proba) - offset, axis=1)
        return self._checked(proba[own], self.flat_proba[own]) if self.predictor.from_base else proba[own]

    def _checked(self, adapted: Floats, flat: Floats) -> Floats:
        """Another model errs, and fails to answer, on rows that share words. Agreement among rows then proves little.

        So hard answers stay no more often right than they were, and an unanswered row has only our own flat model.
        """
        confidence, guess = adapted.copy(), 1 / len(self.classes)
        if self.answers is not None and (rows := (self.answers >= 0) & ~self.known).any():
            accuracy = self.answers_accuracy
            prior = np.where(self.answers == self.proba.argmax(axis=1), accuracy, (1 - accuracy) * guess)
            midway = (adapted + prior)[rows] / 2
            confidence[rows] = with_mean(midway, accuracy) if midway.mean() > accuracy else midway
        if self.unanswered is not None:
            own = guess + self.rules.unanswered_trust * (adapted - guess)
            own = own if self.predictor.model.recipe.flat is None else np.clip(flat, own, adapted)
            confidence = np.where(self.unanswered & ~self.known, own, confidence)
        return confidence

    @property
    def answers_accuracy(self) -> float:
        """The share of another model's hard answers that are taken to be right."""
        return self.predictor.base_accuracy or self.rules.assumed_accuracy

    @property
    def known(self) -> Mask:
        """The rows whose labels were given."""
        known = np.zeros(len(self.proba), bool)
        known[list(self.network.known_labels)] = True
        return known

    @property
    def rules(self) -> Rules:
        """The hand-set numbers that were saved with the model."""
        return self.predictor.model.recipe.rules

    @property
    def experience(self) -> Experience:
        """What held-out training scopes showed of the model. They say nothing of another classifier."""
        recipe = self.predictor.model.recipe
        return recipe.experience if isinstance(recipe, Auto) and not self.predictor.from_base else Experience()

    @property
    def row_status(self) -> NDArray[np.object_]:
        """The scope's status; but "empty" for a row with no features, and "no answer" where an outside model failed."""
        status = np.full(len(self.proba), self.status, object)
        for name, rows in ((NO_ANSWER, self.unanswered), (EMPTY, self.empty)):
            if rows is not None:
                status[rows] = name
        return status

    @property
    def converged(self) -> bool:
        """Whether inference settled."""
        return self.posterior.converged

    @property
    def class_mix(self) -> dict[Hashable, float]:
        """The estimated share of each class."""
        return dict(zip(self.classes.tolist(), self.proba.mean(axis=0).tolist(), strict=True))

    def positions(self, among: ArrayLike | None) -> Integers:
        """The rows that ``among`` names, by position or as a mask; all of them for None."""
        rows = np.arange(len(self.proba))
        try:
            return rows if among is None else rows[chosen if len(chosen := np.asarray(among)) else slice(0)]
        except (IndexError, TypeError):
            raise InputError(f"among must hold positions from 0 to {len(rows) - 1}, or be a mask of the rows") from None
