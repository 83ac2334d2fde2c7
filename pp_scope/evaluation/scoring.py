"""The one place where labels meet predictions, for `compare`, `score` and `versus`.

Classes and tags take the same form: a matrix with a column for each, in which a row of classes has a single 1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import average_precision_score, precision_recall_curve

from pp_scope.features.kinds import Mask
from pp_scope.network import Floats

#: Log loss counts no probability as less than this, so one row costs 13.8 nats at most.
PROBABILITY_FLOOR = 1e-6
CALIBRATION_BINS = 10
CONFUSIONS = 15
AUTOMATED_SHARES = np.arange(1, 21) / 20
_BOOTSTRAP_DRAWS = 50_000

Figures = dict[str, Any]


class Marked(NamedTuple):
    """A model's answers beside the truth. Every field has an entry for each row."""

    truth: Floats  # whether the row has each class, with NaN where nobody has said
    weights: Floats  # the number of rows that it stands for
    chosen: Mask  # whether it was given each class
    proba: Any = None  # NaN where it is not known, like the next
    confidence: Any = None

    def take(self, rows: Any) -> Marked:
        return Marked(*(part[rows] for part in self))

    @property
    def wrong(self) -> Any:
        """The rows that were given a class too many, or one too few."""
        return (self.truth == ~self.chosen).any(axis=1)

    def mean(self, values: Any) -> float | None:
        """Over all the rows that these stand for."""
        return _ratio(self.weights @ values, self.weights.sum())

    def counts(self) -> Floats:
        """For each class, the rows that were rightly given it, all that were given it, and all that have it."""
        given, held = self.chosen & (self.truth >= 0), self.truth == 1
        return self.weights @ [given & held, given, held]

    def label_scores(self, tags: bool) -> Figures:
        """The error, and the mean F1 of the classes that occur or are predicted. Tags also get the F1 of all cells."""
        right, given, held = self.counts()
        f1 = [2 * hits / size for hits, size in zip(right, given + held, strict=True) if size]
        scores = {"error": self.mean(self.wrong), "macro_f1": _ratio(sum(f1), len(f1))}
        return scores | {"micro_f1": _ratio(2 * sum(right), sum(given + held))} if tags else scores

    def changes(self, before: Marked) -> Figures:
        """How many of the rows went from wrong to right, and from right to wrong."""
        return {"fixed": int(np.sum(before.wrong > self.wrong)), "broken": int(np.sum(before.wrong < self.wrong))}

    def probability_scores(self, tags: bool) -> Figures:
        """Log loss in nats, which for tags is the mean of their own; and the mean gap of confidence to accuracy."""
        misses = abs(self.truth - self.proba)[self.truth >= (0 if tags else 1)]
        bins = np.minimum(self.confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        gaps = np.bincount(bins, self.confidence - ~self.wrong)
        return {
            "log_loss": -np.log(np.maximum(1 - misses, PROBABILITY_FLOOR)).mean().item(),
            "calibration_error": abs(gaps).sum().item() / len(self.truth),
        }

    def average_precision(self, column: int) -> float | None:
        """How well one class's rows are ranked. It is None if no row has the class, or nothing ranks them."""
        has, ranks = self.truth[:, column], self.proba[:, column]
        if np.isnan(ranks).any() or 1 not in has:
            return None
        return float(average_precision_score(has == 1, ranks, sample_weight=self.weights * (has >= 0)))

    def rare_scores(self, column: int, precision: float) -> Figures:
        """One class's average precision, and the highest recall of a threshold that is at least as precise as asked."""
        average, recall = self.average_precision(column), None
        if average:
            precisions, recalls, _ = precision_recall_curve(self.truth[:, column], self.proba[:, column])
            recall = float(recalls[precisions >= precision].max())
        return {"average_precision": average, "recall_at_precision": recall}

    def automation(self) -> list[Any]:
        """The error among the most confident rows, for growing shares of all rows.

        Rows of equal confidence share their errors, so that the order of the file decides nothing.
        """
        rank = np.unique(-self.confidence, return_inverse=True)[1] + 1
        rows, errors = (np.bincount(rank, self.weights * each).cumsum() / sum(self.weights) for each in (1, self.wrong))
        curve = np.interp(AUTOMATED_SHARES, rows, errors) / AUTOMATED_SHARES
        return pd.DataFrame({"share": AUTOMATED_SHARES, "error": curve}).to_dict("records")

    def confusions(self) -> Counter[tuple[int, int]]:
        """How many rows of each class were taken for each other."""
        return Counter(zip(self.truth[self.wrong].argmax(axis=1), self.chosen[self.wrong].argmax(axis=1), strict=True))


def breakdown(pair: Mapping[str, Marked], names: Sequence[str], tags: bool) -> Figures:
    """Which classes go wrong, for which others, and how much can run unattended: before adapting, and after."""
    before, after = pair.values()
    lines = {"name": names, "rows": (after.truth == 1).sum(axis=0).tolist()}
    for prefix, own in {"flat_": before, "": after}.items():
        right, given, held = own.counts()
        lines |= {f"{prefix}precision": map(_ratio, right, given), f"{prefix}recall": map(_ratio, right, held)}
        if tags:
            lines[f"{prefix}average_precision"] = map(own.average_precision, range(len(names)))
    was, now = before.confusions(), after.confusions()
    return {
        "by_class": pd.DataFrame(lines, dtype=object).to_dict("records"),
        "confusions": [
            {"label": names[key[0]], "predicted": names[key[1]], "rows": now[key], "flat_rows": was[key]}
            for key, _ in (now | was).most_common(0 if tags else CONFUSIONS)
        ],
        "automation": {name: own.automation() for name, own in pair.items() if np.isfinite(own.confidence).all()},
    }


def scope_weights(scopes: ArrayLike, labelled: Mask) -> Floats:
    """The number of its scope's rows that each labelled row stands for.

    `--draw` takes as many rows from a small scope as from a large one, so a plain mean would favour the small.
    """
    return 1 / pd.Series(labelled).groupby(np.asarray(scopes)).transform("mean").to_numpy()[labelled]


def paired(gaps: Any, rows: Floats, level: float = 0.95) -> Figures:
    """The ``mean`` of scopes' changes in error over all their rows, with Student's interval from ``low`` to ``high``.

    Scopes are the independent draws, and the standard error is a jackknife's: with equal scopes, this is the paired
    t-test. A few small scopes can agree by luck, so it is never below that of counting the rows that changed.
    """
    shares = rows / rows.sum()
    mean = float(shares @ gaps)
    if len(gaps) < 2:
        return {"mean": mean, "low": None, "high": None}
    without = (mean - shares * gaps) / (1 - shares)
    variance = max((len(gaps) - 1) * np.var(without), shares @ abs(gaps) / rows.sum())
    freedom = max(1, 1 / (shares @ shares) - 1)  # Unequal scopes count as fewer.
    half = float(variance**0.5 * stats.t.interval(level, freedom)[1])
    return {"mean": mean, "low": mean - half, "high": mean + half}


def highest_mean(values: Floats, weights: Floats, level: float) -> float:
    """An upper confidence bound for the weighted mean of a random sample, whose values cannot exceed 1.

    It is a quantile of the Bayesian bootstrap, after adding one row of value 1 and of the largest weight: the worst
    that the sample may have missed (Gaffke's bound). With equal weights and values of 0 or 1, it is Clopper and
    Pearson's. Like rows are drawn together, as one gamma variable.
    """
    random, (total, mass) = np.random.default_rng(0), np.zeros((2, _BOOTSTRAP_DRAWS))
    for (value, weight), count in Counter([*zip(values, weights, strict=True), (1, weights.max())]).items():
        drawn = random.gamma(count, weight, _BOOTSTRAP_DRAWS)
        total += value * drawn
        mass += drawn
    return float(np.quantile(total / mass, level))


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole and np.isfinite(part) else None
