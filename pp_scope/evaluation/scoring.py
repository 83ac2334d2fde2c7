"""The one place where labels meet predictions, for `compare`, `score` and `versus`.

Classes and tags take the same form: a matrix with a column for each, in which a row of classes has a single 1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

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


class Answers(NamedTuple):
    """The classes that each row was given, (n, K); and their probabilities and each row's confidence, or else NaN."""

    chosen: Mask
    proba: Floats
    confidence: Floats


class Truth(NamedTuple):
    """Whether each row has each class, with NaN where nobody has said; and the number of rows that each stands for."""

    matrix: Floats
    weights: Floats

    def take(self, rows: Any) -> Truth:
        return Truth(self.matrix[rows], self.weights[rows])

    def wrong(self, chosen: Mask) -> Mask:
        """The rows that were given a class too many, or one too few."""
        return np.asarray(((chosen != self.matrix) & ~np.isnan(self.matrix)).any(axis=1))

    def mean(self, values: Any) -> float | None:
        """Over all the rows that these stand for."""
        return _ratio(self.weights @ values, self.weights.sum())

    def counts(self, chosen: Mask) -> list[Floats]:
        """For each class, the rows that were rightly given it, all that were given it, and all that have it."""
        has = self.matrix == 1
        return [self.weights @ cells for cells in (chosen & has, chosen & ~np.isnan(self.matrix), has)]

    def average_precision(self, proba: Floats, column: int) -> float | None:
        """How well one class's rows are ranked. It is None if no row has the class, or nothing ranks them."""
        has, ranks = self.matrix[:, column], proba[:, column]
        if np.isnan(ranks).any() or 1 not in has:
            return None
        return float(average_precision_score(has == 1, ranks, sample_weight=self.weights * ~np.isnan(has)))


_PerRow = TypeVar("_PerRow", Answers, Truth)


def join(parts: Sequence[_PerRow]) -> _PerRow:
    """The rows of all the parts, in their order."""
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def scope_weights(scopes: ArrayLike, labelled: Mask) -> Floats:
    """The number of its scope's rows that each labelled row stands for.

    `--draw` takes as many rows from a small scope as from a large one, so a plain mean would favour the small.
    """
    return 1 / pd.Series(labelled).groupby(np.asarray(scopes)).transform("mean").to_numpy()[labelled]


def label_scores(truth: Truth, chosen: Mask, tags: bool) -> Figures:
    """The error, and the mean F1 of the classes that occur or are predicted. Tags also get the F1 of all cells."""
    right, given, held = truth.counts(chosen)
    sizes = given + held
    macro_f1 = _ratio(2 * (right[sizes > 0] / sizes[sizes > 0]).sum(), np.count_nonzero(sizes))
    scores = {"error": truth.mean(truth.wrong(chosen)), "macro_f1": macro_f1}
    return scores | {"micro_f1": _ratio(2 * right.sum(), sizes.sum())} if tags else scores


def changes(was_wrong: Mask, wrong: Mask) -> Figures:
    """How many labelled rows went from wrong to right, and from right to wrong."""
    return {"fixed": int(np.sum(was_wrong & ~wrong)), "broken": int(np.sum(wrong & ~was_wrong))}


def probability_scores(truth: Truth, answers: Answers, tags: bool) -> Figures:
    """Log loss in nats, which for tags is the mean of their own; and the mean gap between confidence and accuracy."""
    counted = ~np.isnan(truth.matrix) if tags else truth.matrix == 1
    own = np.maximum(1 - abs(truth.matrix - answers.proba)[counted], PROBABILITY_FLOOR)
    gaps = np.bincount(_bins(answers), answers.confidence - ~truth.wrong(answers.chosen))
    return {"log_loss": float(-np.log(own).mean()), "calibration_error": float(abs(gaps).sum() / len(truth.matrix))}


def reliability(truth: Truth, answers: Answers) -> list[Any]:
    """Rows, mean confidence and accuracy in each occupied bin of confidence."""
    rows = pd.DataFrame({"confidence": answers.confidence, "accuracy": ~truth.wrong(answers.chosen)})
    bins = rows.groupby(_bins(answers))
    return bins.mean().assign(rows=bins.size()).to_dict("records")


def rare_scores(truth: Truth, proba: Floats, column: int, precision: float) -> Figures:
    """One class's average precision, and the highest recall of a threshold that is at least as precise as asked."""
    average, recall = truth.average_precision(proba, column), None
    if average is not None:
        precisions, recalls, _ = precision_recall_curve(truth.matrix[:, column], proba[:, column])
        recall = float(recalls[precisions >= precision].max())
    return {"average_precision": average, "recall_at_precision": recall}


def breakdown(truth: Truth, pair: Mapping[str, Answers], names: Sequence[str], tags: bool) -> Figures:
    """Which classes go wrong, for which others, and how much can run unattended: before adapting, and after."""
    sizes, mistakes = (truth.matrix == 1).sum(axis=0).tolist(), []
    lines: list[Figures] = [{"name": name, "rows": rows} for name, rows in zip(names, sizes, strict=True)]
    for prefix, (chosen, proba, _) in zip(("flat_", ""), pair.values(), strict=True):
        right, given, held = truth.counts(chosen)
        for column, line in enumerate(lines):
            line[f"{prefix}precision"] = _ratio(right[column], given[column])
            line[f"{prefix}recall"] = _ratio(right[column], held[column])
            if tags:
                line[f"{prefix}average_precision"] = truth.average_precision(proba, column)
        confused = truth.wrong(chosen) & (not tags)
        mistakes.append(Counter(zip(truth.matrix[confused].argmax(1), chosen[confused].argmax(1), strict=True)))
    before, after = mistakes
    return {
        "by_class": lines,
        "confusions": [
            {"label": names[key[0]], "predicted": names[key[1]], "rows": after[key], "flat_rows": before[key]}
            for key, _ in (after | before).most_common(CONFUSIONS)
        ],
        "automation": {name: automation(truth, own) for name, own in pair.items() if np.isfinite(own.confidence).all()},
    }


def automation(truth: Truth, answers: Answers) -> list[Figures]:
    """The error among the most confident rows, for growing shares of all rows.

    Rows of equal confidence share their errors, so that the order of the file decides nothing.
    """
    rank = 1 + np.unique(-answers.confidence, return_inverse=True)[1]
    rows, errors = (np.bincount(rank, truth.weights * each).cumsum() for each in (1, truth.wrong(answers.chosen)))
    taken = AUTOMATED_SHARES * rows[-1]
    curve = np.interp(taken, rows, errors) / taken
    return list(pd.DataFrame({"share": AUTOMATED_SHARES, "error": curve}).to_dict("records"))


def paired(gaps: Floats, rows: Floats, level: float = 0.95) -> Figures:
    """The ``mean`` of scopes' changes in error over all their rows, with Student's interval from ``low`` to ``high``.

    Scopes are the independent draws, and the standard error is a jackknife's: with equal scopes, this is the paired
    t-test. A few small scopes can agree by luck, so it is never below that of counting the rows that changed.
    """
    mean = float(np.average(gaps, weights=rows))
    if len(gaps) < 2:
        return {"mean": mean, "low": None, "high": None}
    without = (rows @ gaps - rows * gaps) / (rows.sum() - rows)
    error = np.sqrt(max((len(gaps) - 1) * without.var(), abs(gaps) @ rows / rows.sum() ** 2))
    freedom = max(1.0, rows.sum() ** 2 / (rows @ rows) - 1)  # unequal scopes count as fewer
    half = float(error * stats.t.ppf((1 + level) / 2, freedom))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def highest_mean(values: Floats, weights: Floats, level: float) -> float:
    """An upper confidence bound for the weighted mean of a random sample, whose values cannot exceed 1.

    It is a quantile of the Bayesian bootstrap, after adding one row of value 1 and of the largest weight: the worst
    that the sample may have missed (Gaffke's bound). With equal weights and values of 0 or 1, it is Clopper and
    Pearson's. Like rows are drawn together, as one gamma variable.
    """
    random, (total, mass) = np.random.default_rng(0), np.zeros((2, _BOOTSTRAP_DRAWS))
    for (value, weight), count in Counter([*zip(values, weights, strict=True), (1, weights.max())]).items():
        drawn = weight * random.gamma(count, size=_BOOTSTRAP_DRAWS)
        total += value * drawn
        mass += drawn
    return float(np.quantile(total / mass, level))


def _bins(answers: Answers) -> Any:
    return np.minimum(answers.confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole and np.isfinite(part) else None
