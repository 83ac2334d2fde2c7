"""Another model's scores, from Python or from a file, as probabilities that sum to one.

Scores have a row for each row of the data and a column for each class, with NaN in the gaps. A row of nothing but
gaps is one where the model failed, and stays so. A row with some gaps lists only the likeliest classes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError

Scores: TypeAlias = NDArray[np.float64]
#: Names a row, by its position, in a message.
Where: TypeAlias = Callable[[int], str]

#: Arithmetic in half precision leaves a probability this far outside 0 to 1.
_HAIR = 1e-3
#: The bounds on how far a row's sum may be from one. Between them, it depends on how the scores were rounded.
_LEAST_SLACK, _MOST_SLACK = 0.05, 0.5


def checked_probabilities(values: Scores, where: Where) -> Scores:
    """Rows that sum to one. The classes that a row leaves out share what remains."""
    for row, column in np.argwhere((values < -_HAIR) | (values > 1 + _HAIR))[:1]:
        raise InputError(
            f"{where(row)}: {values[row, column]:g} is not a probability between 0 and 1; "
            "divide percentages by 100, and give logits as `base_logits`"
        )
    gaps = np.isnan(values)
    proba = np.where(gaps, 0.0, values.clip(0, 1))
    remainder = 1 - proba.sum(axis=1, keepdims=True)
    proba += gaps * remainder.clip(0) / gaps.sum(axis=1, keepdims=True).clip(1)
    totals = proba.sum(axis=1)
    for row in np.flatnonzero(np.abs(totals - 1) > _slack(values))[:1]:
        raise InputError(
            f"{where(row)}: the probabilities sum to {totals[row]:.3g}, not 1; "
            "give a column for every class, and leave a row blank where the model failed"
        )
    return np.where(gaps.all(axis=1, keepdims=True), np.nan, proba / totals[:, None])


def probabilities_of_logits(values: Scores, where: Where) -> Scores:
    """The softmax of each row.

    The classes that a row leaves out share what remains, if it holds log-probabilities. Otherwise nothing says how
    much that is, and together they count as half of the least likely class that is listed.
    """
    gaps = np.isnan(values)
    failed = gaps.all(axis=1, keepdims=True)
    logits = np.where(failed, 0.0, np.where(gaps, -np.inf, values))
    largest = logits.max(axis=1, keepdims=True)
    for row in np.flatnonzero(np.isinf(largest))[:1]:
        raise InputError(f"{where(row)}: the largest logit is infinite")
    odds = np.exp(logits - largest)
    listed = np.exp(logits.clip(max=1)).sum(axis=1, keepdims=True)  # the clip only keeps it finite
    least = np.where(gaps, 1.0, odds).min(axis=1, keepdims=True)
    remainder = (1 - listed).clip(0) * np.exp(-largest.clip(min=-700))
    rest = np.where(listed <= 1 + _HAIR, remainder, least / 2)
    odds += gaps * rest / gaps.sum(axis=1, keepdims=True).clip(1)
    return np.where(failed, np.nan, odds / odds.sum(axis=1, keepdims=True))


def _slack(values: Scores) -> float:
    """Each class may be off by half of the last digit shown, which is at most the second decimal or the first."""
    tenths = 10 * np.nan_to_num(values)
    each = 0.049 if np.allclose(tenths, tenths.round(), rtol=0, atol=1e-5) else 0.005
    return float(np.clip(each * values.shape[1], _LEAST_SLACK, _MOST_SLACK)) + 1e-9
