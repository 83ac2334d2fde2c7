"""Scores of predictions, and paired intervals over scopes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve

from pp_scope.features.kinds import Integers
from pp_scope.network import Floats

#: Log loss counts no probability as less than this, so one row costs 13.8 nats at most.
PROBABILITY_FLOOR = 1e-6
CALIBRATION_BINS = 10


class Paired(NamedTuple):
    """A mean difference, its interval and the two-sided p-value of zero. One scope gives only the mean."""

    mean: float
    low: float | None = None
    high: float | None = None
    p: float | None = None


def paired(differences: ArrayLike, weights: ArrayLike = 1.0, level: float = 0.95, least_error: float = 0.0) -> Paired:
    """Student's interval for a weighted mean of scopes' differences, with a delete-one-scope jackknife.

    Scopes, not rows, are the independent draws. With equal weights this is the paired t-test exactly.
    ``least_error`` is a floor under the standard error.
    """
    values = np.asarray(differences, dtype=float)
    sizes = np.broadcast_to(np.asarray(weights, dtype=float), values.shape)
    count, total = len(values), float(sizes @ values)
    mean = total / float(sizes.sum())
    if count < 2:
        return Paired(mean)
    without = (total - sizes * values) / (sizes.sum() - sizes)
    error = max(float(np.sqrt((count - 1) * without.var())), least_error)
    freedom = max(1.0, sizes.sum() ** 2 / (sizes**2).sum() - 1)  # unequal scopes count as fewer
    half = error * float(stats.t.ppf((1 + level) / 2, freedom))
    p = 2 * float(stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)
    return Paired(mean, mean - half, mean + half, p)


def label_scores(truth: Integers, proba: Floats) -> dict[str, float]:
    """Error, and the mean F1 of the classes that occur or are predicted."""
    predicted = proba.argmax(axis=1)
    return {
        "error": float(np.mean(predicted != truth)),
        "macro_f1": float(f1_score(truth, predicted, average="macro", zero_division=0)),
    }


def probability_scores(truth: Integers, proba: Floats) -> dict[str, float]:
    """Log loss in nats, and the expected calibration error of the likeliest class."""
    own = np.maximum(proba[np.arange(len(truth)), truth], PROBABILITY_FLOOR)
    return {"log_loss": float(-np.log(own).mean()), "calibration_error": calibration_error(reliability(truth, proba))}


def calibration_error(bins: list[dict[str, float]]) -> float:
    """The mean gap between confidence and accuracy."""
    gaps = [part["rows"] * abs(part["confidence"] - part["accuracy"]) for part in bins]
    return sum(gaps) / sum(part["rows"] for part in bins)


def reliability(truth: Integers, proba: Floats) -> list[dict[str, float]]:
    """`binned`, of the likeliest class."""
    return binned(proba.max(axis=1), proba.argmax(axis=1) == truth)


def binned(confidence: Floats, right: NDArray[np.bool_]) -> list[dict[str, float]]:
    """Rows, mean confidence and accuracy in each occupied bin of confidence; the bins are equally wide."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return [
        {
            "rows": int(rows.sum()),
            "confidence": float(confidence[rows].mean()),
            "accuracy": float(right[rows].mean()),
        }
        for rows in (bins == index for index in np.unique(bins))
    ]


def rare_scores(present: NDArray[np.bool_], score: Floats, precision: float) -> dict[str, float | None]:
    """Average precision, and the highest recall of a threshold that is at least as precise as asked."""
    if not present.any():
        return {"average_precision": None, "recall_at_precision": None}
    precisions, recalls, _ = precision_recall_curve(present, score)
    return {
        "average_precision": float(average_precision_score(present, score)),
        "recall_at_precision": float(recalls[precisions >= precision].max()),
    }


def changes(truth: Integers, before: Floats, after: Floats) -> dict[str, int]:
    """How many rows went from wrong to right, and from right to wrong."""
    was, now = before.argmax(axis=1) == truth, after.argmax(axis=1) == truth
    return {"fixed": int(np.sum(now & ~was)), "broken": int(np.sum(was & ~now))}
