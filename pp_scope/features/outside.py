"""What another model said about each row: probabilities, logits, its likeliest classes, or one hard answer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TypeGuard

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.frames import to_pandas
from pp_scope.features.inputs import as_text
from pp_scope.features.kinds import Integers, Labels, Mask, PerRow
from pp_scope.features.labels import MAX_CLASSES, cells, is_blank, name_some
from pp_scope.io.scores import checked_probabilities, probabilities_of_logits
from pp_scope.network import Floats

#: What a language model puts around an answer, and between its words.
_AROUND = " \t\r\n\u00a0\"'`“”‘’*.,!:;。[]"
_BETWEEN = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")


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

    def __post_init__(self) -> None:
        if sum(given is not None for given in (self.proba, self.labels, self.logits)) > 1:
            raise InputError("give only one of `base_proba`, `base_logits` and `base_labels`")
        if self.accuracy is not None and self.labels is None:
            raise InputError("`base_accuracy` is the share of `base_labels` that are right, so it needs them")
        if self.accuracy is not None and not (isinstance(self.accuracy, Real) and 0 < self.accuracy <= 1):
            raise InputError(f"`base_accuracy` must be above 0 and at most 1, such as 0.9; got {self.accuracy!r}")
        for name in ("proba", "labels", "logits"):  # They may be read twice: for their classes, and then in full.
            if isinstance(given := getattr(self, name), Iterator):
                object.__setattr__(self, name, list(given))

    def __bool__(self) -> bool:
        return any(given is not None for given in (self.proba, self.labels, self.logits))

    def classes(self) -> Labels:
        """The classes that these imply, for a classifier that was never fitted."""
        if self.labels is not None:
            answers = getattr(labels := to_pandas(self.labels), "array", labels)
            if isinstance(answers, pd.Categorical):
                return _distinct(answers.categories.tolist(), "base_labels")
            return _distinct(cells(labels, "base_labels"), "base_labels")
        name, scores = self._scores()
        if isinstance(scores := to_pandas(scores), pd.DataFrame) and scores.shape[1] > 1:
            return scores.columns.to_numpy()
        if (listed := _listed(scores, name)) is not None:
            return _distinct([label for row in listed for label, _ in row], name)
        return np.arange(max(_numbers(scores, name).shape[1], 2))

    def read(self, classes: Labels, rows: Alignment) -> Outside | None:
        """Checked, in the order of the classes and of X's rows."""
        if self.labels is not None:
            if self.accuracy is not None and self.accuracy <= 1 / len(classes):
                raise InputError(f"`base_accuracy` is {self.accuracy}, no better than a guess among the classes")
            answers = cells(rows.align(self.labels, "base_labels", sparse=True), "base_labels")
            return Outside(answers=_positions(answers, classes, "base_labels", rows), accuracy=self.accuracy)
        if not self:
            return None
        name, scores = self._scores()
        are_logits = self.logits is not None
        values = _table(rows.align(scores, name), classes, name, rows, np.logaddexp if are_logits else np.add)
        if len(classes) == 2 and values.shape[1] == 1:  # the second class's probability, or its log-odds
            values = np.hstack([np.where(np.isnan(values), np.nan, 0.0) if are_logits else 1 - values, values])
        if values.shape[1] != len(classes):
            raise InputError(f"{name} must have a column for each of {len(classes)} classes; got {values.shape}")
        check = probabilities_of_logits if are_logits else checked_probabilities
        return Outside(check(values, lambda row: f"{name}, row {row}"))

    def _scores(self) -> tuple[str, PerRow]:
        return ("base_proba", self.proba) if self.logits is None else ("base_logits", self.logits)


def _spelling(answer: object) -> str:
    """The same for answers that differ only in case, spacing, quotes or a full stop."""
    return _BETWEEN.sub(" ", as_text(answer).strip(_AROUND).casefold())


def _positions(answers: Sequence[Hashable], classes: Labels, name: str, rows: Alignment) -> Integers:
    """Each answer's class, or −1. A spelling that two classes share stands for neither."""
    exact = {label: position for position, label in enumerate(classes.tolist())}
    exact |= {as_text(label): position for label, position in exact.items() if as_text(label) not in exact}
    spellings = [_spelling(label) for label in classes.tolist()]
    loose = {spelling: position for position, spelling in enumerate(spellings) if spellings.count(spelling) == 1}
    found = {
        answer: -1 if is_blank(answer) else exact.get(answer, loose.get(_spelling(answer), -1))
        for answer in dict.fromkeys(answers)
    }
    if strangers := [answer for answer in answers if found[answer] < 0 and not is_blank(answer)]:
        rows.note(f"{len(strangers)} answers in `{name}` are no class, and were ignored: {name_some(strangers)}")
    return np.array([found[answer] for answer in answers], np.intp)


def _distinct(answers: Iterable[Hashable], name: str) -> Labels:
    """One class for each spelling, written as it most often is."""
    classes: dict[str, Hashable] = {}
    for answer, _ in Counter(answer for answer in answers if not is_blank(answer)).most_common():
        classes.setdefault(_spelling(answer), answer.strip(_AROUND) if isinstance(answer, str) else answer)
    classes.pop("", None)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"with no training data the classes are those in `{name}`, which has {len(classes)}; "
            f"there must be 2 to {MAX_CLASSES}"
        )
    found = pd.Index(list(classes.values()))
    return found.sort_values(key=(lambda index: index.map(str)) if found.dtype == object else None).to_numpy()


def _table(scores: PerRow, classes: Labels, name: str, rows: Alignment, merge: np.ufunc) -> Floats:
    """A column for each class, with NaN in the gaps. ``merge`` adds the scores of two spellings of one class."""
    if isinstance(scores, pd.Series) and isinstance(scores.name, str):
        scores = scores.to_frame()
    if isinstance(scores, pd.DataFrame) and not isinstance(scores.columns, pd.RangeIndex):
        places = _positions(scores.columns.tolist(), classes, name, replace(rows, notices=[]))
        if sorted(places[places >= 0]) == list(range(len(classes))):
            return _numbers(scores.iloc[:, np.argsort(places)[-len(classes) :]], name)
        if scores.shape[1] > 1:
            raise InputError(f"{name} has the columns {list(scores.columns)}, but the classes are {classes.tolist()}")
        if len(classes) == 2 and places[0] == 0:  # A lone column stands for the second class, unless it is named.
            values = _numbers(scores, name)
            return 1 - values if merge is np.add else -values
    if (listed := _listed(scores, name)) is None:
        return _numbers(scores, name)
    columns = _positions([label for row in listed for label, _ in row], classes, name, rows)
    numbers = _numbers([score for row in listed for _, score in row], name)[:, 0]
    kept = (columns >= 0) & ~np.isnan(numbers)
    lines = np.repeat(np.arange(len(listed)), [len(row) for row in listed])
    values = np.full((len(listed), len(classes)), merge.identity, float)
    filled = np.zeros(values.shape, bool)
    merge.at(values, (lines[kept], columns[kept]), numbers[kept])
    filled[lines[kept], columns[kept]] = True
    if merge is np.add:  # What went to labels that are no class is dealt out, if no class is left to take it.
        whole = np.intersect1d(lines[~kept], np.flatnonzero(filled.all(axis=1) & values.any(axis=1)))
        values[whole] /= values[whole].sum(axis=1, keepdims=True)
    return np.where(filled, values, np.nan)


def _listed(scores: PerRow, name: str) -> list[list[tuple[Hashable, object]]] | None:
    """Each row's pairs of label and score, if the scores come with labels."""
    if isinstance(scores, pd.DataFrame):
        scores = scores.iloc[:, 0] if scores.shape[1] == 1 else ()
    if not _holds_objects(scores):
        return None
    rows = list(scores)
    if not any(isinstance(row, Mapping) or (_is_list(row) and len(row) and _is_pair(row[0])) for row in rows):
        return None
    try:
        return [_pairs(row) for row in rows]
    except (TypeError, ValueError, KeyError):
        raise InputError(
            f"each row of {name} must be {{label: score}}, a list of labels with scores, or None"
        ) from None


def _pairs(row: object) -> list[tuple[Hashable, object]]:
    if isinstance(row, Mapping):
        if {"labels", "scores"} <= row.keys():
            return list(zip(row["labels"], row["scores"], strict=True))
        return [(row["label"], row["score"])] if {"label", "score"} <= row.keys() else list(row.items())
    if isinstance(row, list | tuple | np.ndarray):
        return [
            (label, score) for item in row for label, score in (_pairs(item) if isinstance(item, Mapping) else [item])
        ]
    if is_blank(row):
        return []
    raise TypeError


def _holds_objects(values: PerRow) -> bool:
    return not hasattr(values, "dtype") or values.dtype.kind == "O"


def _is_list(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple | np.ndarray)


def _as_line(row: object) -> Sequence[object]:
    """A row's cells, also where they are a list in the one cell of a frame's row."""
    while _is_list(row) and len(row) == 1:
        row = row[0]
    return row if _is_list(row) else [row]


def _is_pair(value: object) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, list | tuple) and len(value) == 2)


def _numbers(scores: PerRow, name: str) -> Floats:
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
