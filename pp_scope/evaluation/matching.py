"""Which of the labels that came later belongs to which prediction."""

from __future__ import annotations

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pp_scope.batch.answers import LabelIndex, unescaped
from pp_scope.batch.asking import DRAWN, SUGGESTED
from pp_scope.batch.rows import POOLED, SEPARATOR
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import as_text, to_pandas
from pp_scope.features.kinds import Labels, Objects
from pp_scope.features.labels import cells
from pp_scope.features.tags import given_tags, read_cells
from pp_scope.io.options import ReadOptions
from pp_scope.io.reading import read_table
from pp_scope.io.table import Table
from pp_scope.spellings import Classes, listed, loose

#: From this many matched rows on, predictions that beat chance would show it.
CHANCE_ROWS = 50


class Names(NamedTuple):
    """The columns of the labels' table, as `score` takes them."""

    label: str
    id: str | None
    scope: str | None
    tags: Labels | None = None  # those of the predictions, if they are of tags


class Matched(NamedTuple):
    """A label or "" for each prediction, and the ids of the labels that found none."""

    labels: Objects
    unused: list[str]


def as_table(source: object, name: str, wanted: list[str | None], options: ReadOptions | None = None) -> Table:
    """A file, or a frame as if it were one."""
    if isinstance(frame := to_pandas(source), pd.DataFrame):
        typed = {str(key): [_as_cell(cell) for cell in frame[key].tolist()] for key in frame}
        return Table(name, pd.DataFrame(typed, dtype=object))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{name} must be a file's path or a frame, such as to_frame(); got a {type(source).__name__}")
    return read_table(source, options, wanted=wanted)


def texts(table: Table, name: str) -> Objects:
    """A column's cells, as they were before `predict` wrote them."""
    return np.array([unescaped(cell) for cell in table.categories(name)], dtype=object)


def scopes_of(made: Table) -> Objects:
    """The scope of each prediction."""
    return texts(made, "scope") if made.find("scope") else np.full(len(made), POOLED, dtype=object)


def match(made: Table, predictions: object, labels: object, names: Names, options: ReadOptions | None) -> Matched:
    """By the index if both have one, by scope and id in a table, and otherwise by order."""
    if names.tags is not None and not isinstance(labels, str | os.PathLike):
        labels = _as_tags(labels, len(made), names)
    if isinstance(labels, pd.Series):
        return _by_index(labels, predictions)
    if not isinstance(labels, str | os.PathLike) and not isinstance(to_pandas(labels), pd.DataFrame):
        ordered = cells(Alignment(len(made)).align(labels, "labels"), "labels")
        return Matched(np.array([as_text(cell).strip() for cell in ordered], dtype=object), [])
    given = as_table(labels, "labels", list(names[:3]), options)
    column = given.column(names.label, "`label`")
    found = texts(given, column) if names.tags is None else _tag_cells(given, column, names.tags)
    id_column = given.column(names.id, "`id`") if names.id else given.find("id")
    if isinstance(labels, pd.DataFrame) and not names.id and _goes_by_index(made, predictions, given, labels.index):
        return _by_index(pd.Series(found, labels.index), predictions)
    scope_column = given.column(names.scope, "`scope`") if names.scope else given.find("scope")
    scopes = given.scopes(scope_column) if scope_column else np.full(len(given), "", dtype=object)
    if id_column is None:
        return _by_order(made, given, found, scopes)
    matched = _by_id(made, given, found, scopes, texts(given, id_column))
    is_sheet = given.columns in (DRAWN, SUGGESTED)  # `predict` wrote it, with its own ids
    if not (names.id or is_sheet) and _are_row_numbers(texts(made, "id")):
        _check_row_numbers(made, given, found, matched)
    return matched


def _as_tags(labels: Any, n_rows: int, names: Names) -> object:
    """Tags in any form as a text for each row, unless they are in a column of a frame."""
    assert names.tags is not None
    if isinstance(labels := to_pandas(labels), pd.DataFrame) and Classes(labels.columns).find(names.label) is not None:
        return labels
    if isinstance(labels, pd.DataFrame) and all(Classes(names.tags).find(column) is None for column in labels):
        return labels
    index = labels.index if isinstance(labels, pd.Series | pd.DataFrame) else None
    found = given_tags(labels, names.tags, Alignment(n_rows if index is None else len(index), index), "labels")
    return found.cells(names.tags) if index is None else pd.Series(found.cells(names.tags), index, object)


def _tag_cells(given: Table, column: str, tags: Labels) -> Objects:
    found = read_cells(given.copies(column), tags, f"{given.name}, column {column!r}").cells(tags)
    return np.array([cell or "" for cell in found], object)


def _as_cell(value: object) -> str:
    if pd.api.types.is_scalar(value):
        return as_text(value)
    return str(value) if isinstance(value, tuple) else "" if (items := listed(value)) is None else str(items)


def _goes_by_index(made: Table, predictions: object, given: Table, index: pd.Index) -> bool:
    """`to_frame` has X's index for ids, which need not be the ids that X's own frame has in a column."""
    if not isinstance(predictions, pd.DataFrame) or not index.isin(predictions.index).all():
        return False
    if not (given.find("id") and made.find("id")):
        return True
    own, ids = texts(made, "id").tolist(), texts(given, "id").tolist()
    if own != list(map(_as_cell, predictions.index)) or ids == list(map(_as_cell, index)):
        return False
    if set(ids) <= set(own):
        raise InputError(
            "labels could be matched by its index or by its column 'id', and the two differ; "
            "pass the column of labels alone to go by the index, or id='id'"
        )
    return True


def _by_index(labels: pd.Series, predictions: object) -> Matched:
    if not isinstance(predictions, pd.DataFrame):
        raise InputError("a Series of labels needs a frame of predictions, whose index it shares")
    index = predictions.index
    if not labels.index.equals(index) and not (labels.index.is_unique and index.is_unique):
        raise InputError("the index of labels or of predictions repeats a value, so they cannot be matched")
    aligned = labels if labels.index.equals(index) else labels.astype(object).reindex(index)
    unused = labels.dropna().index.difference(index)
    return Matched(np.array([_as_cell(cell).strip() for cell in aligned.tolist()], object), list(map(str, unused)))


def _by_order(made: Table, given: Table, labels: Objects, scopes: Objects) -> Matched:
    """With no ids, the other columns that the two share must show that the order is the same."""
    advice = "no column 'id' to match them by (choose with `id`)"
    if len(given) != len(made):
        raise InputError(f"{given.name} has {len(given):,} rows for {len(made):,} predictions, and {advice}")
    own = _streams(made)
    differs = (own != POOLED) & (scopes != "") & (own != "") & (own != scopes)
    if made.find("text") and given.find("text"):
        differs |= texts(made, "text") != texts(given, "text")
    if differs.any():
        row = given.rows[differs.argmax()]
        raise InputError(f"{given.name} is not in the order of the predictions, from row {row} on, and has {advice}")
    if made.find("id") and not _are_row_numbers(texts(made, "id")):
        message = f"{given.name} is taken to be in the order of the predictions, since it has {advice}"
        warnings.warn(message, ScopeWarning, stacklevel=4)
    return Matched(labels, [])


def _by_id(made: Table, given: Table, labels: Objects, scopes: Objects, ids: Objects) -> Matched:
    own, own_ids = _streams(made), texts(made, made.column("id"))
    if np.array_equal(ids, own_ids) and ((own == POOLED) | (own == scopes)).all():
        return Matched(labels, [])  # The file that was predicted, in which an id may well repeat.
    index = LabelIndex(given.name, "name the column of scopes with `scope`")
    index.add(scopes, ids, [cell or None for cell in labels])
    names = np.where(own == POOLED, own, scopes_of(made))
    found = [index.find(name, id_, row) or "" for row, (name, id_) in enumerate(zip(names, own_ids, strict=True))]
    return Matched(np.array(found, dtype=object), index.unused())


def _check_row_numbers(made: Table, given: Table, labels: Objects, matched: Matched) -> None:
    """Predictions of a file with no ids are numbered 1, 2, 3..., and may only happen to share numbers with the labels.

    Real ids may look the same, so the match is refused only if something speaks against it.
    """
    own, ids = texts(made, "id"), texts(given, "id")
    if np.array_equal(own, ids):
        return
    predicted, by_id = (np.array(list(map(loose, cells))) for cells in (texts(made, "prediction"), matched.labels))
    right, present = predicted == by_id, by_id != ""
    chance = pd.Series(predicted[present]).value_counts(normalize=True).reindex(by_id[present]).fillna(0).mean()
    margin = 2 * np.sqrt(chance * (1 - chance) * present.sum())  # two standard deviations of the lucky matches
    doubt = None
    if len(given) == len(made) and (matched.unused or (predicted == list(map(loose, labels))).sum() > right.sum()):
        doubt = "they fit the order of the rows better"
    elif present.sum() >= CHANCE_ROWS and margin and right.sum() <= chance * present.sum() + margin:
        doubt = "so matched, they agree no more than by chance"
    elif made.find("text") and given.find("text") and not matched.unused and len(set(ids)) == len(ids):
        theirs = dict(zip(ids, texts(given, "text"), strict=True))
        if any(theirs.get(id_, text) != text for id_, text in zip(own, texts(made, "text"), strict=True)):
            doubt = "their texts differ"
    if doubt:
        raise InputError(
            f"the ids of {made.name} look like row numbers, as for a file with no ids, and not like those of "
            f"{given.name}: {doubt}. Predict again from a file with the ids, or remove them from the labels to match "
            "by order, or pass `id='id'` if the two are the same ids"
        )


def _streams(made: Table) -> Objects:
    """Each prediction's scope without its window, which stands alone where the rows had no scopes."""
    if not made.find("window"):
        return scopes_of(made)
    pairs = zip(scopes_of(made), texts(made, "window"), strict=True)
    return np.array([POOLED if name == last else name.removesuffix(SEPARATOR + last) for name, last in pairs], object)


def _are_row_numbers(ids: Objects) -> bool:
    return any(ids.tolist() == list(map(str, range(first, first + len(ids)))) for first in (0, 1))
