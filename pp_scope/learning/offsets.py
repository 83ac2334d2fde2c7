"""A cheap search, in mean field, for one setting of a scope's network: the offset of each class's logit.

Couplings alone would move the class mix: centring draws it toward equal classes, and large classes swallow small
ones. So the offsets hold the mix where the flat model has it, and coupling only reorders the rows. Three terms then
move it: toward training's mix, toward the scope's own, and against the flat model's bias.

Nothing that the search finds but the offsets reaches a user. Logits have the shape (K, n), and are sharpened already.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pp_scope.learning.plan import FEW_ROWS, SETTLED, departure, offset_to_mix, probabilities, spread
from pp_scope.network import DENSE_ROWS, Floats, Network

#: Mean probabilities this far from the usual ones are as likely a new class mix as the flat model's bias.
_HALF_DEPARTURE = 0.5
#: Each class has this much of an equal share to spare, so that its log stays finite.
_SPARE = 0.1
#: How much of the flat model's apparent bias the strongest coupling takes out, and the power by which that falls.
_DEBIAS, _DEBIAS_POWER = 2.4, 1.5
#: Training's mix is missed by this much for each logit that it would take.
_SLACK = 0.33
#: The rounds of the search, and the share of each step that is taken.
_ROUNDS, _DAMPING = 10, 0.8


@dataclass(frozen=True)
class OffsetSearch:
    """One scope's ``network`` at the gentle strength, and all else that is the same for every way.

    ``logits`` were multiplied by ``sharpening``. Without ``usual_mix`` and ``training_mix``, the mix is held.
    A ``passage`` biases the flat model, so the scope's own mix is then not followed.
    """

    network: Network
    logits: Floats
    sharpening: float
    newness: float
    usual_mix: Floats | None
    training_mix: Floats | None
    passage: bool

    def run(self, boost: float, steadiness: float, free: float) -> tuple[Floats, Floats]:
        """This way's offset for the global logits, and the logits that it forecasts, at the flat spread."""
        weights = self._weights
        steady = steadiness * self._toward_training if steadiness else np.zeros(len(self.logits))
        logits = self.logits + steady[:, None]
        proba, mean = probabilities(logits), logits @ weights
        mix, centred = proba @ weights, logits - mean[:, None]
        holding, moving = mean, np.zeros_like(mean)
        for round_ in range(_ROUNDS):
            coupled = centred + boost * self._field(proba) if boost else centred
            widening = max(spread(coupled, weights) / self._spread, 1.0)
            coupled = coupled / widening
            if boost:
                holding = offset_to_mix(coupled, weights, mix, start=holding, steps=2 * (1 + (not round_)))
            held = coupled + holding[:, None]
            if free and self.usual_mix is not None:
                moving = free * self._own_terms(held, moving, widening, self.usual_mix)
            change = probabilities(widening * (held + moving[:, None])) - proba
            proba = proba + _DAMPING * change
            if np.abs(change).max(axis=0) @ weights < SETTLED * weights @ self.network.row_weights / 2:
                break
        return widening * (holding + moving) - mean + steady, held + moving[:, None]

    def _own_terms(self, held: Floats, last: Floats, widening: float, usual: Floats) -> Floats:
        """The offset toward the scope's own mix, less that against the flat model's bias, given the ``last``."""
        weights, n_classes = self._weights, len(held)
        moved = held + last[:, None]
        proba = probabilities(moved)
        shares = proba @ weights
        mix = shares if self.sharpening == 1 else probabilities(moved / self.sharpening) @ weights
        belief, spare = self._belief(mix, usual), _SPARE / n_classes
        prior = np.log((mix + spare) / (usual + spare))
        own = (not self.passage) * belief * (prior - prior.mean())

        # Were each class's rows raised by one amount in its own logit, the mean logits would show only the mix.
        mean = held @ weights
        separation = np.einsum("kn,kn->n", held - mean[:, None], proba) @ weights / (1 - shares @ shares + 1e-6)
        bias = mean - mean.mean() - separation * (shares - 1 / n_classes)
        # Taking it out leads toward equal classes, which a lopsided training set gives no reason to expect.
        even = 1.0 if self.training_mix is None else balance(self.training_mix) ** 2
        taken = self.newness * min(_DEBIAS * (1 - 1 / widening) ** _DEBIAS_POWER * (1 - belief) * even, 1.0)
        return (own - taken * bias) / self.sharpening

    @cached_property
    def _toward_training(self) -> Floats:
        """The offset toward training's mix. It fades where the scope plainly has another.

        It is not sharpened with the logits: under a timid model it would give every row to the largest class.
        """
        if self.training_mix is None or self.usual_mix is None:
            return np.zeros(len(self.logits))
        logits = self.logits / self.sharpening
        belief = self._belief(probabilities(logits) @ self._weights, self.usual_mix)
        return (1 - belief) ** 2 * offset_to_mix(logits, self._weights, self.training_mix, slack=_SLACK)

    def _belief(self, mix: Floats, usual: Floats) -> float:
        """How far the mean probabilities ``mix`` are believed to show a new class mix, from 0 to 1."""
        squared, rows = departure(mix, usual) ** 2, self.network.row_weights.sum() ** 2
        return squared / (squared + _HALF_DEPARTURE**2) * rows / (rows + FEW_ROWS**2)

    def _field(self, proba: Floats) -> Floats:
        """What the other rows add to each row's logits, at the gentle strength."""
        n_classes, known = len(proba), self.network.known_labels
        excess = proba - 1 / n_classes
        if known:
            excess[:, list(known)] = np.eye(n_classes)[:, list(known.values())] - 1 / n_classes
        channels = excess[1:] if n_classes == 2 else excess  # Two classes mirror each other.
        if len(self._weights) <= DENSE_ROWS:
            field = channels @ self._couplings
        else:
            field = self.network.design.couple(np.ascontiguousarray(channels.T)).T
        field -= channels * self._self_couplings
        return n_classes * (np.vstack([-field, field]) if n_classes == 2 else field)

    @cached_property
    def _weights(self) -> Floats:
        return self.network.row_weights / self.network.row_weights.sum()

    @cached_property
    def _spread(self) -> float:
        return max(spread(self.logits, self._weights), 1e-6)

    @cached_property
    def _self_couplings(self) -> Floats:
        return self.network.design.self_couplings()

    @cached_property
    def _couplings(self) -> Floats:
        return self.network.design.couplings()


def balance(mix: Floats) -> float:
    """From 1 for equal classes to 0 for a single one."""
    return float(1 - mix @ mix) / (1 - 1 / len(mix))
