"""Another model's scores, in the forms that libraries return them, as a matrix with a column for each class."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard, cast

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.answers import answer_positions, classes_in_names
from pp_scope.features.kinds import Labels, PerRow
from pp_scope.features.labels import is_blank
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


def score_table(scores: PerRow, classes: Labels, name: str, rows: Alignment, merge: np.ufunc) -> Floats:
    """A column for each class, with NaN in the gaps. ``merge`` adds the scores of two spellings of one class."""
    if (listed := labelled_scores(scores, name)) is None:
        return _by_columns(scores, classes, name, rows, are_logits=merge is not np.add)
    columns = answer_positions([label for row in listed for label, _ in row], classes, name, rows)
    numbers = score_matrix([score for row in listed for _, score in row], name)[:, 0]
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


def labelled_scores(scores: PerRow, name: str) -> list[list[tuple[Hashable, object]]] | None:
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


def _by_columns(scores: PerRow, classes: Labels, name: str, rows: Alignment, are_logits: bool) -> Floats:
    """Columns go by their names, and by position only if they have none. A lone column is left for the second class."""
    if isinstance(scores, pd.Series) and scores.name is not None:
        scores = scores.to_frame()
    names = scores.columns.tolist() if isinstance(scores, pd.DataFrame) else []
    if names == [f"column_{number}" for number in range(len(names))]:  # as Polars numbers the columns of an array
        names = list(range(len(names)))
    is_numbered = all(type(name) is int for name in names) and names == list(range(len(names)))
    if len(names) > 1:
        everyone = dict.fromkeys(range(len(classes)), 1)
        found = classes_in_names(names, classes)
        complete = {key: own for key, own in found.items() if {at: len(own[at]) for at in own} == everyone}
        own = complete.get(("", "")) or complete.get((PROBA, ""))
        if own or len({str(sorted(own.items())) for own in complete.values()}) == 1:
            own = own or next(iter(complete.values()))
            return score_matrix(cast(pd.DataFrame, scores).iloc[:, [own[at][0] for at in everyone]], name)
        if not is_numbered:
            raise InputError(f"{name} has the columns {names}, but the classes are {classes.tolist()}; {_RENAME}")
    values = score_matrix(scores, name)
    if values.shape[1] == 1 and len(classes) == 2 and not is_numbered and _lone_class(names[0], classes, name) == 0:
        return -values if are_logits else 1 - values
    if names == [0] and len(classes) == 2 and Classes(classes).find(0) == 0:
        rows.note(f"the one column of {name}, numbered 0, is taken for the class {str(classes[1])!r}; {_RENAME}")
    numbers = pd.to_numeric(pd.Series(classes), errors="coerce")
    if (
        values.shape[1] > 1
        and classes.dtype.kind in "OU"
        and numbers.notna().all()
        and not numbers.is_monotonic_increasing
    ):
        rows.note(f"the columns of {name} have no names, so are taken in the order {name_some(classes)}; {_RENAME}")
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


def score_matrix(scores: PerRow, name: str) -> Floats:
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
