"""What held-out training scopes taught about adapting to this user's data, and the candidates that they judge."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pp_scope.network import Floats


class Approach(NamedTuple):
    """One way to adapt.

    ``boost`` multiplies the gentle strength. ``steady`` is how far the class mix is drawn to training's, and ``free``
    how far the scope's own predictions may move it. With neither, the flat model's mix is held.
    """

    boost: float = 1.0
    steady: float = 0.0
    free: float = 1.0


GENTLE = Approach()
#: The prior probability of each boost, and of each (steady, free).
_BOOSTS = {0.0: 0.1, 0.5: 0.25, 1.0: 0.45, 2.0: 0.2}
_MIXES = {(0.0, 1.0): 0.6, (0.0, 0.0): 0.2, (1.0, 0.0): 0.2}
CANDIDATES = [Approach(boost, *mix) for boost, mix in product(_BOOSTS, _MIXES)]
_LOG_PRIOR = np.log(np.outer(list(_BOOSTS.values()), list(_MIXES.values()))).ravel()

#: On one scope, a tenth fewer errors make a candidate e times as probable.
_EVIDENCE = 10.0
#: Errors are compared after adding this, since a few rows say little where errors are rare.
_ERROR_FLOOR = 0.05
#: A scope of this many rows counts half.
_HALF_ROWS = 50
#: Where the held-out scopes' mixes `drift` this far, training's mix says nothing of the next one.
_MOST_DRIFT = 0.15


def support(errors: Floats, n_rows: int) -> Floats:
    """What one scope's error under each candidate adds to the log of that candidate's probability."""
    return -_EVIDENCE * n_rows / (n_rows + _HALF_ROWS) * np.log(errors + _ERROR_FLOOR)


def drift(counts: Floats, others: Floats) -> float:
    """How far a class mix lies from the ``others``', beyond chance. With two classes, it is the change in a share."""
    sizes, pooled = np.array([counts.sum(), others.sum()]), (counts + others) / (counts + others).sum()
    change, chance = counts / sizes[0] - others / sizes[1], pooled @ (1 - pooled) * (1 / sizes).sum()
    return float(np.sqrt(max(change @ change - chance, 0.0) / 2))


def averaged(total_support: Floats, drifts: Floats | None = None) -> Approach:
    """The candidates' mean, since picking the best would follow the noise of a few scopes.

    But if no coupling is more probable than all the other strengths together, there is none. And where the flat model
    is weak, training's mix wins a few scopes by luck, so it counts only as far as their ``drifts`` bear it out.
    """
    proba, candidates = softmax(_LOG_PRIOR + total_support), np.array(CANDIDATES)
    mean = Approach(*(proba @ candidates).tolist())
    if drifts is not None and len(drifts):
        mean = mean._replace(steady=mean.steady * max(1 - float(drifts.mean() / _MOST_DRIFT) ** 2, 0.0))
    return mean._replace(boost=0.0) if proba[candidates[:, 0] == 0].sum() > 0.5 else mean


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
    tilt
        What the user's class weights add to the flat logits. ``balanced`` says that they asked for equal classes.
    embedding_share
        The part of the flat logits that comes from embeddings.
    support
        The total `support` of each of `CANDIDATES`.
    sharpness
        The factor on adapted logits that calibrated them on held-out scopes.
    trials
        Figures of each held-out scope, by name: its "rows", "flat_error", "error", "novelty" and more.
    """

    training_rows: int = 0
    training_mix: Floats | None = None
    usual_mix: Floats | None = None
    tilt: Floats | float = 0.0
    balanced: bool = False
    embedding_share: float = 0.5
    support: Floats | None = None
    sharpness: float = 1.0
    trials: dict[str, Floats] = field(default_factory=dict)

    @property
    def approach(self) -> Approach:
        """How to adapt to a scope of which nothing else is known."""
        approach = GENTLE if self.support is None else averaged(self.support, self.trials.get("drift"))
        return approach._replace(steady=0.0, free=0.0) if self.balanced else approach

    @property
    def vouched(self) -> float:
        """The share of labels that adapting changed, and for the better, in every held-out scope."""
        if not self.trials:
            return 0.0
        return float(np.min(self.trials["changed"] * (self.trials["error"] < self.trials["flat_error"])))
