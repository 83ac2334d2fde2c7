"""The default's constants. docs/default.md gives the reasons, and comparisons/ablation.py what each is worth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pp_scope.network import Floats


@dataclass(frozen=True)
class Rules:
    """Strength is written as the *gain* Kρ, which acts alike for any number of classes K.

    Attributes
    ----------
    least_confidence
        Flat logits are sharpened until their `confidence` is this, so that coupling cannot drown timid ones.
    relevance_power
        A local word's value goes with this power of its relevance.
    base_gain, rows_per_gain, most_gain
        The gain on a familiar scope; the rows of a wholly new one that add one more; and the most that they add,
        which is also the limit of any boosted gain.
    answers_gain
        The base gain on hard answers. They show no doubt of their own, so the other rows must be able to outvote one.
    half_novelty
        A scope of this `novelty` counts as half new.
    full_agreement
        Couplings that agree with the flat probabilities less than this get less than the whole gain.
    half_departure
        Mean probabilities this far from the usual ones are as likely a new class mix as the flat model's bias.
    push
        The share of the log of the class mix that joins the logits, where the mix is believed.
    pull, coupled_pull
        The share of the flat model's apparent bias that is taken out; and what the strongest coupling adds to it.
    """

    least_confidence: float = 0.5
    relevance_power: float = 0.6
    base_gain: float = 1.5
    rows_per_gain: float = 200.0
    most_gain: float = 18.0
    answers_gain: float = 7.5
    half_novelty: float = 0.06
    full_agreement: float = 0.6
    half_departure: float = 0.5
    push: float = 1.0
    pull: float = 0.12
    coupled_pull: float = 1.6

    def newness(self, novelty: float) -> float:
        """From 0 to 1."""
        return novelty / (novelty + self.half_novelty)

    def gain(self, rows: float, newness: float, mix: Floats, sharpened: float, agreement: float) -> float:
        """The gentle gain. Timid flat logits are a poor guide, and so are couplings that follow something else."""
        wanted = self.base_gain * rows / (rows + _FEW_ROWS) + newness * min(rows / self.rows_per_gain, self.most_gain)
        agreed = 1.0 if agreement >= self.full_agreement else (agreement / self.full_agreement) ** 2
        return wanted * agreed * _balance(mix) / max(sharpened, 1) ** 2

    def gain_on_answers(self, rows: float, mix: Floats) -> float:
        """The gentle gain on hard answers."""
        return self.answers_gain * rows / (rows + _FEW_ROWS) * _balance(mix)

    def belief(self, mix: Floats, usual: Floats, rows: float) -> float:
        """How far the mean probabilities ``mix`` of so many rows are believed to show a new class mix: 0 to 1."""
        squared = departure(mix, usual) ** 2
        return squared / (squared + self.half_departure**2) * rows**2 / (rows**2 + _FEW_ROWS**2)

    def pulled(self, coupled_share: float, belief: float, training_mix: Floats | None) -> float:
        """The share of the apparent bias to take out. Coupling gave ``coupled_share`` of the logits' spread.

        The pull is toward equal classes, which a lopsided training set gives no reason to expect.
        """
        even = 1.0 if training_mix is None else _balance(training_mix) ** 2
        return min(self.pull + self.coupled_pull * float(coupled_share**1.5) * (1 - belief) * even, 1.0)


#: A scope of this many rows has half the base gain, and its class mix is half believed.
_FEW_ROWS = 30


def departure(mix: Floats, usual: Floats) -> float:
    """The distance between two class mixes. It is 1 from equal classes to a single one."""
    return float(np.sqrt((mix - usual) @ (mix - usual) * len(mix) / (len(mix) - 1)))


def _balance(mix: Floats) -> float:
    """From 1 for equal classes to 0 for a single one. A lopsided scope has less to divide."""
    return float(1 - mix @ mix) / (1 - 1 / len(mix))


def confidence(proba: Floats, weights: Floats) -> float:
    """The mean probability of each row's label, from 0 for a guess to 1. ``proba`` is (K, n)."""
    return float(len(proba) * (proba.max(axis=0) @ weights) - 1) / (len(proba) - 1)
