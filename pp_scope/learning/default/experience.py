"""What held-out training scopes taught about adapting to this user's data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import softmax

from pp_scope.features.kinds import Integers
from pp_scope.learning.rules import Rules
from pp_scope.network import Floats


@dataclass(frozen=True)
class Approach:
    """One way to adapt to words.

    ``boost`` multiplies the gentle strength. ``steady`` is how far the class mix is drawn to training's, and ``free``
    how far the scope's own predictions may move it. With neither, the flat model's mix is held.
    """

    boost: float = 1.0
    steady: float = 0.0
    free: float = 1.0


@dataclass(frozen=True)
class Experience:
    """With its defaults, nothing is known, and the model adapts gently.

    Attributes
    ----------
    training_mix
        Each class's share of training.
    usual_mix
        The mean flat probabilities that an unremarkable scope has: midway between those of held-out rows, and those
        that they would have with equal classes.
    class_offset
        What the user's class weights add to the flat logits.
    embedding_share
        The part of the flat logits that comes from embeddings.
    sharpness
        The factor on adapted logits that calibrated them on held-out scopes.
    trials
        Figures of each held-out scope, by name: its "rows", "flat_error", "error", "novelty" and more.
    new_classes
        The number of classes, the last ones, that a scope's known labels added to training's.
    names
        The words of each class's name and description, if the flat model was made from those and no training rows.
    """

    training_rows: int = 0
    training_mix: Floats | None = None
    usual_mix: Floats | None = None
    class_offset: Floats | float = 0.0
    embedding_share: float = 0.5
    approach: Approach = field(default_factory=Approach)
    sharpness: float = 1.0
    trials: dict[str, Floats] = field(default_factory=dict)
    new_classes: int = 0
    names: tuple[str, ...] = ()

    def with_classes(self, count: int) -> Experience:
        """With further classes. Training's mix then says nothing of a scope's, which is left to its known labels."""
        mixes = {name: getattr(self, name) for name in ("training_mix", "usual_mix", "class_offset")}
        padded: dict[str, Any] = {name: np.pad(mix, (0, count)) for name, mix in mixes.items() if np.ndim(mix)}
        return replace(self, **padded, approach=replace(self.approach, steady=0.0, free=0.0), new_classes=count)


def candidates(rules: Rules) -> dict[Approach, float]:
    """The ways that are tried on held-out scopes, with their prior probabilities."""
    ways = product(rules.boosts, rules.mixes)
    return {Approach(boost, steady, free): first * second for (boost, first), (steady, free, second) in ways}


def support(logits: Floats, labels: Integers, rules: Rules) -> float:
    """What a scope adds to the log probability of the candidate that gave it these logits.

    It goes by macro-F1, so that no candidate can buy a lower error by giving up a rare class.
    """
    predicted, n_classes = logits.argmax(axis=1), logits.shape[1]
    either = np.bincount(np.concatenate([predicted, labels]), minlength=n_classes)
    both = np.bincount(labels[predicted == labels], minlength=n_classes)
    loss = 1 - np.mean(2 * both[either > 0] / either[either > 0])
    weight = rules.evidence_power * len(labels) / (len(labels) + rules.evidence_rows)
    return float(-weight * np.log(loss + rules.loss_floor))


def drift(counts: Floats, others: Floats) -> float:
    """How far a class mix lies from the ``others``', beyond chance. With two classes, it is the change in a share."""
    sizes, pooled = np.array([counts.sum(), others.sum()]), (counts + others) / (counts + others).sum()
    change, chance = counts / sizes[0] - others / sizes[1], pooled @ (1 - pooled) * (1 / sizes).sum()
    return float(np.sqrt(max(change @ change - chance, 0.0) / 2))


def averaged(total_support: Floats, drifts: Floats, rules: Rules) -> Approach:
    """The `candidates`' mean, since picking the best would follow the noise of a few scopes.

    But if no coupling is more probable than all the other strengths together, there is none. And training's mix can
    win a few scopes by luck, so it counts only as far as their ``drifts`` bear it out.
    """
    priors = candidates(rules)
    proba = softmax(np.log(list(priors.values())) + total_support)
    ways = np.array([(way.boost, way.steady, way.free) for way in priors])
    mean = Approach(*(proba @ ways).tolist())
    if len(drifts):
        mean = replace(mean, steady=mean.steady * max(1 - float(drifts.mean() / rules.most_drift) ** 2, 0.0))
    return replace(mean, boost=0.0) if proba[ways[:, 0] == 0].sum() > 0.5 else mean
