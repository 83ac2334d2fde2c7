"""The table of rehearsals, and how a new scope is adapted as those most like it advise."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from pp_scope.features.weighting import Cached
from pp_scope.learning.plan import FEW_ROWS, log_proba
from pp_scope.network import Floats

#: The kinds of rehearsal that stand for an ordinary scope. Together they have two thirds of the prior probability.
WHOLE = ("whole", "moved")
#: Those that stand for rows of several scopes.
POOLED = ("familiar", "pooled")
#: Those whose error is mostly that of the classes that they happen to hold.
PARTIAL = ("one class", "few classes")
#: Likeness is Student's t with this many degrees of freedom, since a new scope is often beyond the few that were tried.
_FREEDOM = 4.0
#: A way's gain must pass this many standard errors, as in the usual rule for choosing by cross-validation.
_STANDARD_ERRORS = 1
#: Losses under about this cannot be told apart.
_FLOOR = 0.03
#: Each held-out scope multiplies a way's probability by its loss to minus this power.
_EVIDENCE = 40.0


@dataclass(frozen=True)
class Advice:
    """How like each rehearsal a scope is, and the probability that each way is the best for it. Both sum to one.

    ``signs`` are the scope's. The first of any planner's grows as the scope gets harder, and the second is how far the
    flat model's class mix is from the usual one.
    """

    likeness: Floats
    weights: Floats
    signs: Floats = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True)
class Rehearsals(Cached):
    """What came of adapting held-out training rows in each of the ``ways``. Each rehearsal is a row of the table.

    Attributes
    ----------
    ways, priors
        (C, settings) and (C,). If there are several, the first does nothing.
    temperatures, misnamed
        For each way, the temperature and the share of stray probability that calibrated it on whole scopes.
    unit, scopes
        What was held out: "scopes", "windows" or "rows", or None; and how many. "classes" means that every training
        scope had a class of its own, so that nothing shows how scopes differ.
    kinds, sizes, signs
        How each rehearsal was cut, its rows, and what could be seen of it without labels.
    losses, errors, doubts
        (R, C): half the Brier score, by which ways are compared; the error; and the error that the probabilities
        promised.
    limits
        The greatest `strangeness` and novelty of any rehearsal.
    passages, departure
        Whether any held-out scope repeated a passage of its own, such as a form's headings; and how far the flat
        model's class mix was from the usual one in any whole scope.
    """

    ways: Floats
    priors: Floats
    temperatures: Floats
    misnamed: Floats
    unit: str | None = None
    scopes: int = 0
    kinds: NDArray[np.str_] = field(default_factory=lambda: np.zeros(0, str))
    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    signs: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    losses: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    errors: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    doubts: Floats = field(default_factory=lambda: np.zeros((0, 1)))
    limits: Floats | None = None
    passages: bool = False
    departure: float = 0.0

    @classmethod
    def untried(cls, way: tuple[float, ...]) -> Rehearsals:
        """With no table, this is the only way."""
        return cls(np.array([way], float), np.ones(1), np.ones(1), np.zeros(1))

    def advise(self, signs: Floats, blends: bool, among: Floats | float = 1.0) -> Advice:
        """For a scope with these signs, by the rehearsals that ``among`` marks.

        A way's regret is the log of its loss over that of doing nothing, averaged by likeness, plus its standard error.
        Unless the planner ``blends``, the likeliest way gets all the weight.
        So does the first, if it is likelier than all the others.
        """
        if not len(self.kinds):
            return Advice(self.sizes, self.priors)
        shared = min(len(signs), self.signs.shape[1])
        distances = (((self.signs[:, :shared] - signs[:shared]) / self._scales[:shared]) ** 2).sum(axis=1)
        likeness = among * self._priors * (1 + distances / _FREEDOM) ** (-(_FREEDOM + shared) / 2)
        likeness /= likeness.sum() + np.finfo(float).tiny
        # Beside moves that we made up, the rows as they really are always have a say.
        real = self.kinds == "whole"
        counted = (2 * likeness + real / real.sum()) / 3 if self.unit == "rows" else likeness
        evidence = _EVIDENCE * max(self.scopes, 1) * (counted @ self._trust)
        mean = counted @ self._regrets
        error = np.sqrt(counted @ (self._regrets - mean) ** 2 * (counted @ counted))
        weights = softmax(log_proba(self.priors) - evidence * (mean + _STANDARD_ERRORS * error))
        weights = weights if blends and 2 * weights[0] < 1 else np.eye(len(weights))[weights.argmax()]
        return Advice(likeness, weights, signs)

    def way(self, advice: Advice) -> tuple[Floats, float, float]:
        """The settings that it advises, their temperature and their share of stray probability."""
        weights = advice.weights
        return weights @ self.ways, float(weights @ self.temperatures), float(weights @ self.misnamed)

    @cached_property
    def whole(self) -> NDArray[np.bool_]:
        """The rehearsals of ordinary scopes."""
        return np.isin(self.kinds, WHOLE)

    @cached_property
    def _trust(self) -> Floats:
        return self.sizes / (self.sizes + FEW_ROWS)

    @cached_property
    def _priors(self) -> Floats:
        return (1 + self.whole) * self._trust / np.bincount(self.whole)[self.whole * 1]

    @cached_property
    def _scales(self) -> Floats:
        """How far apart each sign lies in two rehearsals of one kind."""
        same = self.kinds[:, None] == self.kinds
        away = self.signs - same @ self.signs / same.sum(axis=1, keepdims=True)
        return np.sqrt(2 * (away**2).sum(axis=0) / max(len(away) - len(set(self.kinds)), 1)) + 1e-4

    @cached_property
    def _regrets(self) -> Floats:
        return np.log((self.losses + _FLOOR) / (self.losses[:, :1] + _FLOOR))
