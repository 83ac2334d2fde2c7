"""What another model said about each row: probabilities, logits, its likeliest classes, or one hard answer.

Scores have a row for each row of the data and a column for each class, with NaN in the gaps. A row of nothing but
gaps is one where the model failed, and stays so. A row with some gaps lists only the likeliest classes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment, reusable, to_pandas
from pp_scope.features.answers import answer_positions, answered_classes, classes_in_names, distinct_classes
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


class OutsideArguments:
    """``base_proba``, ``base_labels``, ``base_accuracy`` and ``base_logits``, as the user gave them."""

    def __init__(
        self, proba: Any = None, labels: Any = None, accuracy: float | None = None, logits: Any = None
    ) -> None:
        self._name, self._accuracy = "", accuracy
        self._doubts: list[str] = []  # `classes` leaves them for `read` to tell.
        self.by_name = {"base_proba": proba, "base_labels": labels, "base_logits": logits}
        for name, values in self.by_name.items():
            if values is not None:
                if self._name:
                    raise InputError("give only one of `base_proba`, `base_logits` and `base_labels`")
                self._name, self._values = name, reusable(values)  # It may be read for its classes, and then in full.
        if accuracy is not None and labels is None:
            raise InputError("`base_accuracy` is the share of `base_labels` that are right, so it needs them")

    def __bool__(self) -> bool:
        return bool(self._name)

    def classes(self) -> Labels:
        """The classes that these imply, for a classifier that was never fitted."""
        name, values = self._name, to_pandas(self._values)
        if name == "base_labels":
            if isinstance(answers := getattr(values, "array", values), pd.Categorical):
                return distinct_classes(answers.categories, name)
            return answered_classes(cells(values, name), name, self._doubts.append)
        if isinstance(values, pd.DataFrame) and values.shape[1] > 1:
            return values.columns.to_numpy()
        if listed := _labelled_scores(values, name):
            return answered_classes(listed[1], name, self._doubts.append)
        return np.arange(max(_score_matrix(values, name).shape[1], 2))

    def read(self, classes: Labels, rows: Alignment) -> Outside | None:
        """Checked, in the order of the classes and of X's rows."""
        if not (name := self._name):
            return None
        for doubt in self._doubts:
            rows.note(doubt)
        given, accuracy = rows.align(self._values, name, sparse=name == "base_labels"), self._accuracy
        if name == "base_labels":
            if accuracy is not None and not (isinstance(accuracy, Real) and 1 / (len(classes) or 2) < accuracy <= 1):
                raise InputError(f"`base_accuracy` must be better than a guess, and at most 1; got {accuracy!r}")
            return Outside(None, answer_positions(cells(given, name), classes, name, rows), accuracy)
        are_logits = name == "base_logits"
        listed = _labelled_scores(given, name)
        values = (_by_labels if listed else _by_columns)(listed or given, classes, name, rows, are_logits)
        proba = (_probabilities_of_logits if are_logits else _checked_probabilities)(values, partial(rows.where, name))
        proba[np.isnan(values).all(axis=1)] = np.nan
        return Outside(proba)


def _labelled_scores(scores: PerRow, name: str) -> list[Any]:
    """If the scores come with labels: the row, the label and the score of them all, as three columns."""
    if isinstance(scores, pd.DataFrame):
        scores = scores.iloc[:, 0] if scores.shape[1] == 1 else ()
    if not (_holds_objects(scores) and any(map(_is_labelled, scores))):
        return []
    try:
        entries = [(at, *pair) for at, row in enumerate(scores) for pair in _pairs(row)]
    except (TypeError, ValueError):
        raise InputError(
            f"each row of {name} must be {{label: score}}, a list of labels with scores, or None"
        ) from None
    return [*zip(*entries, strict=True)] or [()] * 3


def _by_labels(listed: list[Any], classes: Labels, name: str, rows: Alignment, are_logits: bool) -> Floats:
    """A column for each class, with NaN in the gaps. The scores of two spellings of one class add up."""
    lines, labels, scores = listed
    numbers, merge = _score_matrix(scores, name)[:, 0], np.logaddexp if are_logits else np.add
    places = tuple(np.array([lines, answer_positions(labels, classes, name, rows)], int)[:, pd.notna(numbers)])
    values = np.full((rows.n_rows, len(classes) + 1), np.nan)  # The last column takes the labels that are no class.
    values[places] = merge.identity
    merge.at(values, places, numbers[pd.notna(numbers)])
    if not are_logits:  # What went to those is dealt out, if no class is left to take it.
        totals = values[:, :-1].sum(axis=1, keepdims=True)
        values /= np.where((totals > 0) & (values[:, -1:] >= 0), totals, 1)
    return values[:, :-1]


def _by_columns(scores: Any, classes: Labels, name: str, rows: Alignment, are_logits: bool) -> Floats:
    """Columns go by their names, and by position only if they have none. Two classes may have one column."""
    if isinstance(scores, pd.Series) and scores.name is not None:
        scores = scores.to_frame()
    names = list(getattr(scores, "columns", ()))
    found, every = classes_in_names(names, classes), list(range(len(classes)))
    is_numbered = all(repr(column) in (str(at), f"'column_{at}'") for at, column in enumerate(names))  # or by Polars
    unclear = InputError(f"{name} has the columns {names}, but the classes are {classes.tolist()}; {_RENAME}")
    if names[1:]:
        # The words around the classes' names must give each class one column, and in only one way.
        complete = {words: dict(pairs) for words, pairs in found.items() if sorted(at for at, _ in pairs) == every}
        usual = complete.get(("", "")) or complete.get((PROBA, ""))
        ways = [usual] if usual else list(complete.values())
        if ways and ways.count(ways[0]) == len(ways):
            return _score_matrix(scores.iloc[:, list(map(ways[0].get, every))], name)
        if not is_numbered:
            raise unclear
    values = _score_matrix(scores, name)
    if values.shape[1] == 1 and len(classes) == 2:
        if (own := 1 if is_numbered else _lone_class(names[0], found, classes)) is None:
            raise unclear
        if names == [0] and Classes(classes).find(0) == 0:
            rows.note(f"the one column of {name}, numbered 0, is taken for the class '{classes[1]}'; {_RENAME}")
        return np.insert(values, [1 - own], np.where(np.isnan(values), np.nan, 0) if are_logits else 1 - values, axis=1)
    if values.shape[1] != len(classes):
        raise InputError(f"{name} must have a column for each of {len(classes)} classes; got {values.shape}")
    numbers = pd.to_numeric(pd.Series(classes), errors="coerce")
    if classes.dtype.kind in "OU" and numbers.notna().all() and not numbers.is_monotonic_increasing:
        rows.note(f"the columns of {name} have no names, so are taken in the order {name_some(classes)}; {_RENAME}")
    return values


def _lone_class(column: Hashable, found: Mapping[tuple[str, str], Any], classes: Labels) -> int | None:
    """The class that a name such as prob_billing has in it. One such as "score" stands for the second of the two."""
    for words in sorted(found, key=lambda words: len("".join(words))):
        if _SCORE_WORDS.fullmatch(" ".join(words)):
            return int(found[words][0][0])
    is_yes = loose(classes[1]) in ("1", "true", "yes") and loose(classes[0]) in ("0", "-1", "false", "no")
    return 1 if not found and (is_yes or column == 1 or _SCORE_WORDS.fullmatch(str(column))) else None


def _is_labelled(row: object) -> bool:
    first = next(iter(row), None) if isinstance(row, LISTS) else row
    return isinstance(first, Mapping) or (isinstance(first, list | tuple) and len(first) == 2)


def _pairs(row: Any) -> Iterable[tuple[Hashable, object]]:
    match row:
        case {"labels": labels, "scores": scores}:
            return zip(labels, scores, strict=True)
        case {"label": label, "score": score}:
            return [(label, score)]
        case Mapping():
            return row.items()
    items = () if is_blank(row) else row
    return [(label, score) for i in items for label, score in (_pairs(i) if isinstance(i, Mapping) else [i])]


def _holds_objects(values: PerRow) -> bool:
    return getattr(values, "dtype", np.dtype(object)).kind == "O"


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
        values = np.array(table, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, as many in each row: {error!s:.80}") from None
    if values.ndim > 2:
        raise InputError(f"{name} must have two axes at most; got the shape {values.shape}")
    return values[:, None] if values.ndim == 1 else values


def _checked_probabilities(values: Floats, where: Callable[[Any], str]) -> Floats:
    """Rows that sum to one. The classes that a row leaves out share what remains."""
    for row, column in np.argwhere((values < -_HAIR) | (values > 1 + _HAIR)):
        raise InputError(
            f"{where(row)}: {values[row, column]:g} is not a probability between 0 and 1; "
            "divide percentages by 100, and give logits as `base_logits`"
        )
    gaps, proba = np.isnan(values), np.nan_to_num(values).clip(0, 1)
    # Each class may be off by half of the last digit shown, which is at most the second decimal or the first.
    each = 0.049 if np.allclose(proba, proba.round(1), 0, 1e-6) else 0.005
    slack = np.clip(each * values.shape[1], _LEAST_SLACK, _MOST_SLACK) + 1e-9
    proba += gaps * ((1 - proba.sum(axis=1)).clip(0) / gaps.sum(axis=1).clip(1))[:, None]
    totals = proba.sum(axis=1)
    for row in np.flatnonzero(abs(totals - 1) > slack):
        raise InputError(
            f"{where(row)}: the probabilities sum to {totals[row]:.3g}, not 1; "
            "give a column for every class, and leave a row blank where the model failed"
        )
    return proba / totals[:, None]


def _probabilities_of_logits(values: Floats, where: Callable[[Any], str]) -> Floats:
    """The softmax of each row.

    The classes that a row leaves out share what remains, if it holds log-probabilities. Otherwise nothing says how
    much that is, and together they count as half of the least likely class that is listed.
    """
    for row in np.flatnonzero(np.isinf(np.fmax.reduce(values, axis=1))):
        raise InputError(f"{where(row)}: the largest logit is infinite")
    gaps = np.isnan(values)
    with np.errstate(all="ignore"):  # Large logits overflow the sum, and a row may have no gap, or nothing left.
        remainder = 1 - np.nansum(np.exp(values), axis=1)
        rest = np.where(remainder >= -_HAIR, np.log(remainder.clip(0)), np.fmin.reduce(values, axis=1) - np.log(2))
        each = rest - np.log(gaps.sum(axis=1))
    return softmax(np.where(gaps, each[:, None], values), axis=1)
