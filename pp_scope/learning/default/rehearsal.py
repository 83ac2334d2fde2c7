"""Choose the offset of each class's logit, by rehearsing the scope's network in mean field.

Couplings alone would move the class mix: centring draws it toward equal classes, and large classes swallow small
ones. So the offsets hold the mix where the flat model has it, and coupling only reorders the rows. The mix then moves
for two stated reasons alone: the scope's own mix as a prior (*push*), and the flat model's bias (*pull*).

Logits have the shape (K, n), and are sharpened already.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pp_scope.learning.default.experience import Approach
from pp_scope.learning.default.rules import Rules
from pp_scope.learning.mix import probabilities, shift_to_mix, spread
from pp_scope.network import Design, Floats

#: The mix may move during the first rounds, and the last ones settle the labels under it.
_MOVING_ROUNDS, _ROUNDS = 7, 10
_DAMPING, _SETTLED = 0.8, 5e-3
#: Added to each class's share, in units of 1/K, so that a class that seems absent is not ruled out.
_SHARE_FLOOR = 0.1
#: A steady mix stops this far short of training's for each logit that it would take.
_STEADY_SLACK = 1 / 3
#: Up to this many rows, the couplings are quicker as a dense matrix.
_DENSE_ROWS = 150


class Rehearsed(NamedTuple):
    """``lean`` joins the network's global logits. ``logits`` are its outcome, at the flat logits' spread."""

    lean: Floats  # (K,)
    logits: Floats  # (K, n)


@dataclass(frozen=True)
class Stage:
    """One scope's network at the gentle strength, and all else that is the same for every `Approach`.

    ``logits`` were multiplied by ``sharpened``. Without ``usual_mix`` or ``training_mix``, the mix is held.
    """

    rules: Rules
    design: Design
    logits: Floats
    sharpened: float
    newness: float
    known: Mapping[int, int]
    usual_mix: Floats | None
    training_mix: Floats | None
    may_push: bool = True

    def rehearse(self, approach: Approach) -> Rehearsed:
        """The offsets for one way to adapt."""
        weights, inside = self._weights, self.design.row_weights
        steadied = approach.steady * self._steadying if approach.steady else np.zeros(len(self.logits))
        logits = self.logits + steadied[:, None]
        proba, mean = probabilities(logits), logits @ weights
        mix, centred = proba @ weights, logits - mean[:, None]
        hold, move = mean, np.zeros(len(logits))
        for round_ in range(_ROUNDS):
            coupled = centred + approach.boost * self._field(proba) if approach.boost else centred
            widening = max(spread(coupled, weights) / self._spread, 1.0)
            coupled = coupled / widening
            if approach.boost:
                hold = shift_to_mix(coupled, weights, mix, start=hold, steps=2 if round_ else 4)
            held = coupled + hold[:, None]
            if approach.free and self.usual_mix is not None and round_ < _MOVING_ROUNDS:
                move = approach.free * self._move(held, move, widening, self.usual_mix)
            change = probabilities(widening * (held + move[:, None])) - proba
            proba = proba + _DAMPING * change
            if np.abs(change).max(axis=0) @ weights < _SETTLED * weights @ inside / 2:
                break
        return Rehearsed(widening * (hold + move) - mean + steadied, held + move[:, None])

    def _move(self, held: Floats, move: Floats, widening: float, usual: Floats) -> Floats:
        """The push and the pull, given the last ones."""
        rules, weights, n_classes = self.rules, self._weights, len(held)
        moved = held + move[:, None]
        proba = probabilities(moved)
        shares = proba @ weights
        mix = shares if self.sharpened == 1 else probabilities(moved / self.sharpened) @ weights
        belief = rules.belief(mix, usual, self._rows)
        prior = np.log((mix + _SHARE_FLOOR / n_classes) / (usual + _SHARE_FLOOR / n_classes))
        push = rules.push * self.may_push * belief * (prior - prior.mean()) / self.sharpened

        # Were each class's rows raised by one amount in its own logit, the mean logits would show only the mix.
        mean = held @ weights
        separation = np.einsum("kn,kn->n", held - mean[:, None], proba) @ weights / (1 - shares @ shares + 1e-6)
        bias = mean - mean.mean() - separation * (shares - 1 / n_classes)
        return push - self.newness * rules.pulled(1 - 1 / widening, belief, self.training_mix) * bias / self.sharpened

    def _field(self, proba: Floats) -> Floats:
        """What the other rows add to each row's logits, at the gentle strength."""
        n_classes = len(proba)
        excess = proba - 1 / n_classes
        if self.known:
            excess[:, list(self.known)] = np.eye(n_classes)[:, list(self.known.values())] - 1 / n_classes
        channels = excess[1:] if n_classes == 2 else excess  # Two classes mirror each other.
        if len(self._weights) <= _DENSE_ROWS:
            field = channels @ self._couplings
        else:
            field = self.design.couple(np.ascontiguousarray(channels.T)).T - channels * self._self_couplings
        return n_classes * (np.vstack([-field, field]) if n_classes == 2 else field)

    @cached_property
    def _steadying(self) -> Floats:
        """The shift toward training's mix. It fades where the scope plainly has another."""
        if self.training_mix is None or self.usual_mix is None:
            return np.zeros(len(self.logits))
        logits = self.logits / self.sharpened
        belief = self.rules.belief(probabilities(logits) @ self._weights, self.usual_mix, self._rows)
        shift = shift_to_mix(logits, self._weights, self.training_mix, slack=_STEADY_SLACK)
        return self.sharpened * (1 - belief) ** 2 * shift

    @cached_property
    def _rows(self) -> float:
        return float(self.design.row_weights.sum())

    @cached_property
    def _weights(self) -> Floats:
        return self.design.row_weights / self._rows

    @cached_property
    def _spread(self) -> float:
        return max(spread(self.logits, self._weights), 1e-6)

    @cached_property
    def _self_couplings(self) -> Floats:
        return self.design.self_couplings()

    @cached_property
    def _couplings(self) -> Floats:
        couplings = self.design.couplings()
        np.fill_diagonal(couplings, 0.0)
        return couplings
