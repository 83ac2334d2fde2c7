"""Another model's scores, in the forms that libraries return them, as a matrix with a column for each class."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.answers import answer_positions
from pp_scope.features.kinds import Integers, Labels, PerRow
from pp_scope.features.labels import is_blank
from pp_scope.network import Floats

#: Before a class's name, in the name of its column of probabilities.
PROBA = "p_"


def score_table(scores: PerRow, classes: Labels, name: str, rows: Alignment, merge: np.ufunc) -> Floats:
    """A column for each class, with NaN in the gaps. ``merge`` adds the scores of two spellings of one class."""
    if isinstance(scores, pd.Series) and isinstance(scores.name, str):
        scores = scores.to_frame()
    if isinstance(scores, pd.DataFrame) and not _is_unnamed(scores):
        places = _column_classes(scores.columns.tolist(), classes)
        if sorted(places[places >= 0]) == list(range(len(classes))):
            return score_matrix(scores.iloc[:, np.argsort(places)[-len(classes) :]], name)
        if scores.shape[1] > 1:
            raise InputError(f"{name} has the columns {list(scores.columns)}, but the classes are {classes.tolist()}")
        if len(classes) == 2 and places[0] == 0:  # A lone column stands for the second class, unless it is named.
            values = score_matrix(scores, name)
            return 1 - values if merge is np.add else -values
    if (listed := labelled_scores(scores, name)) is None:
        return score_matrix(scores, name)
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


def _column_classes(names: list[Hashable], classes: Labels) -> Integers:
    """Each column's class, or −1. If no column is named as a class, they may be named as in `predict`'s output."""
    places = answer_positions(names, classes, "", Alignment(0))
    if (places >= 0).any():
        return places
    return answer_positions([str(name).removeprefix(PROBA) for name in names], classes, "", Alignment(0))


def _is_unnamed(frame: pd.DataFrame) -> bool:
    """Whether the columns are only numbered, in order, as pandas and Polars do for an array."""
    numbers = range(frame.shape[1])
    names = frame.columns.tolist()
    return (frame.columns.dtype.kind == "i" and names == list(numbers)) or names == [f"column_{k}" for k in numbers]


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
