"""The class mix that some logits imply, and the offset of each class's logit that gives another.

Logits have the shape (K, n) here, since sums over the classes are then fast. Row weights sum to one.
"""

from __future__ import annotations

import numpy as np

from pp_scope.network import Floats

#: Stands for a share of zero, which no finite offset gives.
_NO_SHARE = 1e-9
#: Keeps Newton's step finite where all rows are certain, and no step is longer than the second number.
_DAMPING, _LONGEST_STEP = 0.02, 2.0


def probabilities(logits: Floats) -> Floats:
    """The softmax over the classes."""
    powers = np.exp(logits - logits.max(axis=0))
    powers /= powers.sum(axis=0)
    return powers


def spread(logits: Floats, weights: Floats) -> float:
    """The root mean square of the logits, without what all rows share or all classes share."""
    centred = logits - (logits @ weights)[:, None]
    centred -= centred.sum(axis=0) / len(logits)
    return float(np.sqrt(np.einsum("kn,kn->n", centred, centred) @ weights / len(logits)))


def offset_to_mix(
    logits: Floats,
    weights: Floats,
    mix: Floats,
    *,
    slack: float = 0.0,
    start: Floats | None = None,
    steps: int = 200,
    precise: bool = False,
) -> Floats:
    """The offset b under which the mean probabilities are in proportion to mix · exp(−slack · b).

    With no slack they are ``mix`` itself. With some, logits that would have to move far stay short of it.
    """
    offset = np.zeros(len(logits)) if start is None else start
    wanted, own = np.log(mix + _NO_SHARE), (1 + slack + _DAMPING) * np.eye(len(logits))
    for _ in range(steps):
        proba = probabilities(logits + offset[:, None])
        found = proba @ weights + _NO_SHARE
        jacobian = own - (proba * weights) @ proba.T / found[:, None]
        step = np.linalg.solve(jacobian, wanted - np.log(found) - slack * offset)
        step -= step.mean()
        longest = np.abs(step).max()
        offset = offset + step / max(1.0, longest / _LONGEST_STEP)
        if np.abs(step * np.sqrt(np.maximum(found, mix))).max() < (1e-7 if precise else 5e-3):
            break
    return offset


def offset_to_given_mix(logits: Floats, mix: Floats | None) -> Floats | float:
    """The offset under which the mean probabilities of (n, K) logits are the user's ``mix``, if there is one."""
    return 0.0 if mix is None else offset_to_mix(logits.T, np.full(len(logits), 1 / len(logits)), mix, precise=True)


def departure(mix: Floats, usual: Floats) -> float:
    """The distance between two class mixes. It is 1 from equal classes to a single one."""
    return float(np.sqrt((mix - usual) @ (mix - usual) * len(mix) / (len(mix) - 1)))


def balance(mix: Floats) -> float:
    """From 1 for equal classes to 0 for a single one."""
    return float(1 - mix @ mix) / (1 - 1 / len(mix))
