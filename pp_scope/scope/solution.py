"""What adapting to a scope found, as plain values. `Scope` adds the methods that interpret them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit, softmax

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers, Labels, Mask
from pp_scope.inference import Posterior
from pp_scope.learning.flat import Terms
from pp_scope.learning.model import Model
from pp_scope.learning.outside import ASSUMED_ACCURACY
from pp_scope.learning.plan import Advice, log_proba
from pp_scope.learning.space import Moved
from pp_scope.network import Floats, per_class
from pp_scope.scope.predictor import Predictor
from pp_scope.target import Target

OK = "ok"
EMPTY = "empty"
NO_ANSWER = "no answer"
#: A row that another model left unanswered keeps this share of its confidence above guessing.
_UNANSWERED_TRUST = 0.2


class Group(NamedTuple):
    """Rows that fit no class, the most typical first; and the words or measurements that set them apart."""

    members: Integers
    words: list[str]


@dataclass(repr=False, eq=False)
class Solution:
    """The fields are described in `Scope`."""

    proba: Floats
    flat_proba: Floats
    status: str
    network: Any
    posterior: Posterior
    predictor: Predictor
    local_names: list[str]
    training_counts: Integers
    new_share: float | None = None
    terms: Terms | None = None
    account: str = ""
    advice: Advice | None = None
    novelty: float | None = None
    alerts: tuple[str, ...] = ()
    beyond: bool = False
    notices: tuple[Warning, ...] = ()
    empty: Any = None
    aside: Any = None
    unanswered: Mask | None = None
    answers: Integers | None = None
    moved: Moved | None = None
    strangers: dict[int, str] = field(default_factory=dict)
    groups: list[Group] | None = field(default=None, init=False)  # once they have been sought

    @property
    def model(self) -> Model:
        """That of the classifier, with any classes that the scope added."""
        return self.predictor.model

    @property
    def target(self) -> Target:
        """Classes or tags."""
        return self.model.target

    @property
    def classes(self) -> Labels:
        """The labels, in the order of the columns of ``proba``."""
        return self.target.classes

    @property
    def thresholds(self) -> Floats:
        """For tags, the probability from which a row has each."""
        return self.target.thresholds

    @property
    def indicator(self) -> Mask:
        """Whether each row is given each class or tag, (n, K)."""
        return self.target.chosen(self.proba)

    @property
    def labels(self) -> Any:
        """Each row's most probable class, or the list of its tags."""
        return self.target.labels(self.proba)

    @property
    def flat_labels(self) -> Any:
        """The same before adapting."""
        return self.target.labels(self.flat_proba)

    @property
    def changed(self) -> Mask:
        """The rows whose label differs from the flat one."""
        return (self.indicator != self.target.chosen(self.flat_proba)).any(axis=1)

    @property
    def confidence(self) -> Floats:
        """The probability that each row's label is right. Class weights choose a label, but make it no likelier."""
        if not self.target.exclusive:
            return self.target.confidence(self.proba)
        proba = self.proba
        own = np.arange(len(proba)), proba.argmax(axis=1)
        if np.any(offset := self.model.flat.class_offset) and not self.predictor.from_base:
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
            own = guess + _UNANSWERED_TRUST * (adapted - guess)
            own = own if self.model.flat.linear is None else np.clip(flat, own, adapted)
            confidence = np.where(self.unanswered & ~self.known, own, confidence)
        return confidence

    @property
    def answers_accuracy(self) -> float:
        """The share of another model's hard answers that are taken to be right."""
        return self.predictor.base_accuracy or ASSUMED_ACCURACY

    @property
    def known(self) -> Mask:
        """The rows whose labels were given."""
        return np.isin(np.arange(len(self.proba)), list(self.network.known_labels))

    @property
    def row_status(self) -> NDArray[np.object_]:
        """The scope's status; but "empty" for a row with no features, and "no answer" where an outside model failed."""
        status = np.full(len(self.proba), self.status, object)
        if self.unanswered is not None:
            status[self.unanswered] = NO_ANSWER
        status[self.empty] = EMPTY
        return status

    @property
    def converged(self) -> bool:
        """Whether inference settled."""
        return self.posterior.converged

    @property
    def class_mix(self) -> dict[Hashable, float]:
        """The estimated share of each class."""
        return dict(zip(self.classes.tolist(), self.proba.mean(axis=0).tolist(), strict=True))

    def influences(self, n: int | None = None) -> pd.DataFrame:
        """Each local feature's counts, and its influence on the first ``n`` rows. It ``favours`` a class's position."""
        features, mean = self.network.local_features[:n], per_class(self.posterior.weight_mean)
        weight = mean.max(axis=1)
        return pd.DataFrame(
            {
                "feature": pd.Series(self.local_names, dtype=object),
                "rows": np.bincount(features.indices, minlength=len(mean)),
                "training_rows": self.training_counts,
                "favours": mean.argmax(axis=1),
                "weight": weight,
                "influence": weight * (self.network.row_weights[:n] @ abs(features)),
            }
        )

    def positions(self, among: ArrayLike | None) -> Integers:
        """The rows that ``among`` names, by position or as a mask; all of them for None."""
        rows = np.arange(len(self.proba))
        try:
            return rows if among is None else rows[chosen if len(chosen := np.asarray(among)) else slice(0)]
        except (IndexError, TypeError):
            raise InputError(f"among must hold positions from 0 to {len(rows) - 1}, or be a mask of the rows") from None


def with_mean(chances: Floats, mean: float) -> Floats:
    """The chances, with their odds multiplied alike so that they have this mean."""
    from scipy.optimize import brentq

    logits, mean = logit(np.clip(chances, 1e-12, 1 - 1e-12)), np.clip(mean, 1e-12, 1 - 1e-12)
    needs = logit(mean) - logits
    return expit(logits + brentq(lambda shift: expit(logits + shift).mean() - mean, needs.min() - 1, needs.max() + 1))
