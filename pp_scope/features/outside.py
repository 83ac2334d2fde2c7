"""What another model said about each row: probabilities, logits, its likeliest classes, or one hard answer.

Scores have a row for each row of the data and a column for each class, with NaN in the gaps. A row of nothing but
gaps is one where the model failed, and stays so. A row with some gaps lists only the likeliest classes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment, reusable, to_pandas
from pp_scope.features.answers import answer_positions, classes_in_names, distinct_classes
from pp_scope.features.kinds import LISTS, Integers, Labels, Mask, PerRow
from pp_scope.features.labels import cells, is_blank
from pp_scope.network import Floats
from pp_scope.spellings import Classes, loose, name_some

#: Before a class's name, in the name of its column of probabilities.
PROBA = "p_"
_RENAME = "name each column as its class"
#: A name, or the rest of one, that only says that a column holds scores.
_SCORE_WORDS = re.compile(
    r"(?:[\W_]|p|pr|prob|proba|probs|probability|probabilities|scores?|logits?|conf|confidence|likelihood|pred|"
    r"predicted|prediction|y|hat|class|label|model|base|is|of|positive|pos|decision|margin)*?",
    re.IGNORECASE,
)
#: Arithmetic in half precision leaves a probability this far outside 0 to 1.
_HAIR = 1e-3
#: The bounds on how far a row's sum may be from one. Between them, it depends on how the scores were rounded.
_LEAST_SLACK, _MOST_SLACK = 0.05, 0.5


@dataclass(frozen=True)
class Outside:
    """Checked: either ``proba`` (n, K), with NaN where the model failed, or class positions, with −1 for none."""

    proba: Floats | None = None
    answers: Integers | None = None
    accuracy: float | None = None

    @property
    def unanswered(self) -> Mask:
        """The rows about which the model said nothing."""
        return np.isnan(self.proba[:, 0]) if self.proba is not None else np.asarray(self.answers) < 0


@dataclass(frozen=True)
class OutsideArguments:
    """``base_proba``, ``base_labels``, ``base_accuracy`` and ``base_logits``, as the user gave them."""

    proba: PerRow | None = None
    labels: PerRow | None = None
    accuracy: float | None = None
    logits: PerRow | None = None
    _doubts: list[str] = field(default_factory=list, init=False, compare=False)  # from `classes`, for `read` to tell

    def __post_init__(self) -> None:
        given = [name for name in ("proba", "labels", "logits") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError("give only one of `base_proba`, `base_logits` and `base_labels`")
        if self.accuracy is not None and self.labels is None:
            raise InputError("`base_accuracy` is the share of `base_labels` that are right, so it needs them")
        if self.accuracy is not None and not (isinstance(self.accuracy, Real) and 0 < self.accuracy <= 1):
            raise InputError(f"`base_accuracy` must be above 0 and at most 1, such as 0.9; got {self.accuracy!r}")
        for name in given:  # It may be read twice: for its classes, and then in full.
            object.__setattr__(self, name, reusable(getattr(self, name)))

    def __bool__(self) -> bool:
        return any(given is not None for given in (self.proba, self.labels, self.logits))

    def classes(self) -> Labels:
        """The classes that these imply, for a classifier that was never fitted."""
        if self.labels is not None:
            answers = getattr(labels := to_pandas(self.labels), "array", labels)
            if isinstance(answers, pd.Categorical):
                return distinct_classes(answers.categories.tolist(), "base_labels")
            return distinct_classes(cells(labels, "base_labels"), "base_labels", self._doubts.append)
        name, scores = self._scores()
        if isinstance(scores := to_pandas(scores), pd.DataFrame) and scores.shape[1] > 1:
            return scores.columns.to_numpy()
        if (listed := _labelled_scores(scores, name)) is not None:
            return distinct_classes([label for row in listed for label, _ in row], name, self._doubts.append)
        return np.arange(max(_score_matrix(scores, name).shape[1], 2))

    def read(self, classes: Labels, rows: Alignment) -> Outside | None:
        """Checked, in the order of the classes and of X's rows."""
        for doubt in self._doubts:
            rows.note(doubt)
        if self.labels is not None:
            if self.accuracy is not None and 0 < self.accuracy * len(classes) <= 1:
                raise InputError(f"`base_accuracy` is {self.accuracy}, no better than a guess among the classes")
            answers = cells(rows.align(self.labels, "base_labels", sparse=True), "base_labels")
            return Outside(answers=answer_positions(answers, classes, "base_labels", rows), accuracy=self.accuracy)
        if not self:
            return None
        name, scores = self._scores()
        are_logits = self.logits is not None
        if (listed := _labelled_scores(scores := rows.align(scores, name), name)) is None:
            values = _by_columns(scores, classes, name, rows, are_logits)
        else:
            values = _by_labels(listed, classes, name, rows, np.logaddexp if are_logits else np.add)
        if len(classes) == 2 and values.shape[1] == 1:  # the second class's probability, or its log-odds
            values = np.hstack([np.where(np.isnan(values), np.nan, 0.0) if are_logits else 1 - values, values])
        if values.shape[1] != len(classes):
            raise InputError(f"{name} must have a column for each of {len(classes)} classes; got {values.shape}")
        check = _probabilities_of_logits if are_logits else _checked_probabilities
        proba = check(values, partial(rows.where, name))
        proba[np.isnan(values).all(axis=1)] = np.nan
        return Outside(proba)

    def _scores(self) -> tuple[str, PerRow]:
        return ("base_proba", self.proba) if self.logits is None else ("base_logits", self.logits)


def _by_labels(
    listed: list[list[tuple[Hashable, object]]], classes: Labels, name: str, rows: Alignment, merge: np.ufunc
) -> Floats:
    """A column for each class, with NaN in the gaps. ``merge`` adds the scores of two spellings of one class."""
    columns = answer_positions([label for row in listed for label, _ in row], classes, name, rows)
    numbers = _score_matrix([score for row in listed for _, score in row], name)[:, 0]
    kept, lines = ~np.isnan(numbers), np.repeat(np.arange(len(listed)), list(map(len, listed)))
    values = np.full((len(listed), len(classes) + 1), np.nan)  # The last column takes the labels that are no class.
    values[places := (lines[kept], columns[kept])] = merge.identity
    merge.at(values, places, numbers[kept])
    if merge is np.add:  # What went to those is dealt out, if no class is left to take it.
        totals = values[:, :-1].sum(axis=1, keepdims=True)
        values /= np.where((totals > 0) & (values[:, -1:] >= 0), totals, 1)
    return values[:, :-1]


def _labelled_scores(scores: PerRow, name: str) -> list[list[tuple[Hashable, object]]] | None:
    """Each row's pairs of label and score, if the scores come with labels."""
    if isinstance(scores, pd.DataFrame):
        scores = scores.iloc[:, 0] if scores.shape[1] == 1 else ()
    if not (_holds_objects(scores) and any(map(_is_labelled, scores))):
        return None
    try:
        return list(map(_pairs, scores))
    except (TypeError, ValueError, KeyError):
        raise InputError(
            f"each row of {name} must be {{label: score}}, a list of labels with scores, or None"
        ) from None


def _by_columns(scores: PerRow, classes: Labels, name: str, rows: Alignment, are_logits: bool) -> Floats:
    """Columns go by their names, and by position only if they have none. A lone column is left for the second class."""
    if isinstance(scores, pd.Series) and scores.name is not None:
        scores = scores.to_frame()
    names = scores.columns.tolist() if isinstance(scores, pd.DataFrame) else []
    if names == [f"column_{number}" for number in range(len(names))]:  # as Polars numbers the columns of an array
        names = list(range(len(names)))
    is_numbered = repr(names) == repr(list(range(len(names))))  # and not 0.0, or False
    if len(names) > 1:
        # The words around the classes' names must give each class one column, and in only one way.
        complete = {
            words: tuple(own[at][0] for at in sorted(own))
            for words, own in classes_in_names(names, classes).items()
            if len(own) == sum(map(len, own.values())) == len(classes)
        }
        if (own := complete.get(("", "")) or complete.get((PROBA, ""))) or len(set(complete.values())) == 1:
            return _score_matrix(cast(pd.DataFrame, scores).iloc[:, list(own or complete.popitem()[1])], name)
        if not is_numbered:
            raise InputError(f"{name} has the columns {names}, but the classes are {classes.tolist()}; {_RENAME}")
    values = _score_matrix(scores, name)
    if values.shape[1] > 1:
        numbers = pd.to_numeric(pd.Series(classes), errors="coerce")
        if classes.dtype.kind in "OU" and numbers.notna().all() and not numbers.is_monotonic_increasing:
            rows.note(f"the columns of {name} have no names, so are taken in the order {name_some(classes)}; {_RENAME}")
    elif len(classes) == 2 and not is_numbered and _lone_class(names[0], classes, name) == 0:
        return -values if are_logits else 1 - values
    elif len(classes) == 2 and names == [0] and Classes(classes).find(0) == 0:
        rows.note(f"the one column of {name}, numbered 0, is taken for the class {str(classes[1])!r}; {_RENAME}")
    return values


def _lone_class(column: Hashable, classes: Labels, name: str) -> int:
    """The class that a name such as prob_billing has in it. One such as "score" stands for the second of the two."""
    found = classes_in_names([column], classes)
    plain = [key for key in sorted(found, key=lambda key: len("".join(key))) if _SCORE_WORDS.fullmatch(" ".join(key))]
    if plain:
        return next(iter(found[plain[0]]))
    is_yes = loose(classes[1]) in ("1", "true", "yes") and loose(classes[0]) in ("0", "-1", "false", "no")
    if found or not (is_yes or column == 1 or _SCORE_WORDS.fullmatch(str(column))):
        raise InputError(f"{name} has the one column {column!r}, but the classes are {classes.tolist()}; {_RENAME}")
    return 1


def _is_labelled(row: object) -> bool:
    first = next(iter(row), None) if isinstance(row, LISTS) else row
    return isinstance(first, Mapping) or (isinstance(first, list | tuple) and len(first) == 2)


def _pairs(row: Any) -> list[tuple[Hashable, object]]:
    if not isinstance(row, Mapping):
        items = () if is_blank(row) else row
        return [(label, score) for i in items for label, score in (_pairs(i) if isinstance(i, Mapping) else [i])]
    if {"labels", "scores"} <= row.keys():
        return list(zip(row["labels"], row["scores"], strict=True))
    return [(row["label"], row["score"])] if {"label", "score"} <= row.keys() else list(row.items())


def _holds_objects(values: PerRow) -> bool:
    return not hasattr(values, "dtype") or values.dtype.kind == "O"


def _as_line(row: Any) -> Any:
    """A row's cells, also where they are a list in the one cell of a frame's row."""
    return [row] if not isinstance(row, LISTS) else _as_line(row[0]) if len(row) == 1 else row


def _score_matrix(scores: PerRow, name: str) -> Floats:
    """Two axes of floats, from numbers of any type or their spellings. A blank cell or row is NaN."""
    table = np.asarray(scores) if hasattr(scores, "__array__") else scores
    if _holds_objects(table):
        lines = [[np.nan if is_blank(cell) else cell for cell in _as_line(row)] for row in table]
        width = max(map(len, lines), default=1)
        table = [[np.nan] * width if len(line) < 2 and all(map(is_blank, line)) else line for line in lines]
    try:
        values = np.array(table, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, as many in each row: {error!s:.80}") from None
    if values.ndim > 2:
        raise InputError(f"{name} must have a row for each row of X, and a column for each class; got {values.shape}")
    return values[:, None] if values.ndim == 1 else values


def _checked_probabilities(values: Floats, where: Callable[[int], str]) -> Floats:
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
    return proba / totals[:, None]


def _probabilities_of_logits(values: Floats, where: Callable[[int], str]) -> Floats:
    """The softmax of each row.

    The classes that a row leaves out share what remains, if it holds log-probabilities. Otherwise nothing says how
    much that is, and together they count as half of the least likely class that is listed.
    """
    for row in np.flatnonzero(np.isinf(np.fmax.reduce(values, axis=1))).tolist():
        raise InputError(f"{where(row)}: the largest logit is infinite")
    gaps = np.isnan(values)
    with np.errstate(all="ignore"):  # Large logits overflow the sum, and a row may have no gap, or nothing left.
        remainder = 1 - np.nansum(np.exp(values), axis=1)
        rest = np.where(remainder >= -_HAIR, np.log(remainder.clip(0)), np.fmin.reduce(values, axis=1) - np.log(2))
        each = rest - np.log(gaps.sum(axis=1))
    return softmax(np.where(gaps, each[:, None], values), axis=1)


def _slack(values: Floats) -> float:
    """Each class may be off by half of the last digit shown, which is at most the second decimal or the first."""
    tenths = 10 * np.nan_to_num(values)
    each = 0.049 if np.allclose(tenths, tenths.round(), rtol=0, atol=1e-5) else 0.005
    return float(np.clip(each * values.shape[1], _LEAST_SLACK, _MOST_SLACK)) + 1e-9
