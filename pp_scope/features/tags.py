"""Tags as users have them, to a matrix with a column for each tag: 1, 0, or NaN where nobody has said."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import LISTS, Integers, Labels, Mask, Objects
from pp_scope.features.labels import note_strangers
from pp_scope.network import Floats
from pp_scope.spellings import Classes, in_order, is_missing, listed, loose, name_some, read_tags, written

#: Each tag has a weight for every feature, so the model's size is their product.
MAX_TAGS = 500
#: Begins the names of columns that hold tags, and are no indicator even if those are called 0 and 1.
CELLS = "(cells)"
_ANSWERS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}


def training_tags(y: Any, rows: Alignment, exact: bool | None = None, where: str = "y") -> tuple[Labels, Floats]:
    """The tags, and their matrix. An indicator keeps its columns, in order; the tags of lists are sorted."""
    if y is None:
        raise InputError("TagClassifier requires y to be passed, but the target y is None")
    table = _as_table(y, "y", rows)
    rows.check_order(y, "y")
    if (matrix := _indicator(table)) is not None:
        names = table.columns.tolist()
        if table.columns.has_duplicates:
            raise InputError(f"y has several columns named {name_some(table.columns[table.columns.duplicated()])}")
    else:
        lists = read_tags(*(column for _, column in table.items()), where=where, note=rows.note, exact=exact)
        names = in_order({tag for row in lists for tag in row or ()})
    if len(names) > MAX_TAGS:
        raise InputError(f"{where} has {len(names):,} different tags, and the limit is {MAX_TAGS}; keep the commonest")
    if matrix is None:
        matrix = _from_lists(lists, Classes(names)).matrix
    if odd := [name for name in names if isinstance(name, float) and not name.is_integer()]:
        raise InputError(f"Unknown label type: y holds continuous values, such as {odd[0]}, not tags")
    if not (matrix == 1).any():
        raise InputError(f"no row of {where} has a tag")
    return pd.Series(names, dtype=object).infer_objects().to_numpy(), matrix


class Given(NamedTuple):
    """What is said of some rows' tags: their matrix, and each row's tags that the model lacks.

    ``unknown`` has a row and a tag wherever such a tag is named, even to say that the row does not have it.
    """

    matrix: Floats
    strangers: dict[int, list[Hashable]]
    unknown: Sequence[tuple[int, Hashable]] = ()

    @property
    def labelled(self) -> Mask:
        """The rows of which anything is said."""
        return ~np.isnan(self.matrix).all(axis=1) | self._strange

    def wrong(self, chosen: Mask | Integers) -> Mask:
        """The rows that have a tag too many or too few. One that the model lacks is always missed."""
        return ((chosen != self.matrix) & ~np.isnan(self.matrix)).any(axis=1) | self._strange

    def cells(self, classes: Labels) -> Objects:
        """A text that `given_tags` reads back for each row, or None where nothing is said."""
        cells, names = np.full(len(self.matrix), None), np.array([str(name) for name in classes], object)
        for row in np.flatnonzero(self.labelled).tolist():
            said, others = ~np.isnan(values := self.matrix[row]), map(str, self.strangers.get(row, ()))
            tags = dict(zip(names[said], (values[said] > 0).tolist(), strict=True)) | dict.fromkeys(others, True)
            cells[row] = json.dumps([tag for tag in tags if tags[tag]] if said.all() else tags, ensure_ascii=False)
        return cells

    @property
    def _strange(self) -> Mask:
        return np.isin(np.arange(len(self.matrix)), list(self.strangers))


def given_tags(given: Any, classes: Labels, rows: Alignment, name: str) -> Given:
    """``given`` is {row position: cell}, a cell for each row, or an indicator.

    A list is all of a row's tags. {tag: True or False}, like an indicator's blank or absent column, says nothing of
    the others.
    """
    if given is None or (isinstance(given, Mapping | pd.Series | pd.DataFrame) and not sparse.issparse(given)):
        given = rows.align({} if given is None else given, name, sparse=True)
    table = _as_table(given, name, rows)
    if (values := _indicator(table)) is None:
        return read_cells([column.tolist() for _, column in table.items()], classes, name)
    if isinstance(table.columns, pd.RangeIndex):
        if values.shape[1] != len(classes):
            raise InputError(f"{name} has {values.shape[1]} columns, but the model has {len(classes)} tags")
        return Given(values, {})
    said = [{tag: value > 0 for tag, value in zip(table, row, strict=True) if value >= 0} for row in values.tolist()]
    return read_cells([said], classes, name)


def known_tags(known_labels: Any, classes: Labels, rows: Alignment) -> Objects:
    """`Given.cells` of the known labels. A tag that the model lacks is skipped, and one that it may mean stays open."""
    given, names = given_tags(known_labels, classes, rows, "known_labels"), Classes(classes)
    note_strangers(given.unknown, classes, rows)
    for row, tag in given.unknown:
        if (near := names.near_miss(tag)) is not None and not given.matrix[row, names.find(near)]:
            given.matrix[row, names.find(near)] = np.nan
    return Given(given.matrix, {}).cells(classes)


def read_cells(columns: Sequence[Sequence[Any] | Objects], classes: Labels, name: str) -> Given:
    """`given_tags` of one column of cells, or of several that are read together."""
    known = Classes(classes)
    partial = {row: said for row, cell in enumerate(columns[0]) if (said := _partial(cell, name)) is not None}

    def whole(cell: Any) -> Any:
        """A tag of the model's may have a comma in it. A word for a gap is no tag."""
        if not isinstance(cell, str) or listed(cell) is not None:
            return cell
        return [cell] if known.find(cell) is not None else None if known.is_no_label(cell) else cell

    cells = ([None if row in partial else whole(cell) for row, cell in enumerate(column)] for column in columns)
    lists = read_tags(*cells, where=name, note=str, exact=True)
    return _from_lists(lists, known, partial)


def _as_table(given: Any, name: str, rows: Alignment) -> pd.DataFrame:
    """One column of cells, or several of single values, by position."""
    given = Alignment(rows.n_rows).align(given.toarray() if sparse.issparse(given) else given, name)
    if getattr(given, "ndim", 1) > 2:
        raise InputError(f"{name} must have one or two dimensions; got the shape {given.shape}")
    if getattr(given, "ndim", 1) == 2:
        return pd.DataFrame(given)
    cells = list(given)
    widths = {len(cell) if isinstance(cell, LISTS) else 0 for cell in cells}
    if len(widths) == 1 and widths.pop() > 1:
        table = pd.DataFrame(list(map(list, cells)))
        if (table.isna() | table.isin([0, 1])).all(axis=None):
            return table
    return pd.DataFrame({(CELLS, 0): pd.Series(cells, dtype=object)})


def _indicator(table: pd.DataFrame) -> Floats | None:
    """The table's numbers, if it has only yes, no and blanks."""
    if (CELLS, 0) in table.columns.tolist():
        return None
    matrix = np.empty(table.shape)
    for place, (_, column) in enumerate(table.items()):
        try:
            codes, values = pd.factorize(column)
        except TypeError:  # lists
            return None
        if None in (answers := [_answer(value) for value in values]):
            if table.shape[1] > 1 and all(map(pd.api.types.is_numeric_dtype, table.dtypes)):
                odd = values[answers.index(None)]
                raise InputError(f"Unknown label type: an indicator of tags has only 0 and 1, not {odd}; or give lists")
            return None
        matrix[:, place] = np.array([*answers, np.nan])[codes]
    return matrix


def _answer(value: object) -> float | None:
    if listed(value) is not None:
        return None
    return np.nan if is_missing(written(value)) else _ANSWERS.get(loose(value))


def _partial(cell: object, name: str) -> dict[Hashable, float] | None:
    """The answer for each tag, if the cell is {tag: True or False}."""
    if isinstance(cell, str) and cell.lstrip().startswith('{"'):
        with suppress(ValueError):
            cell = json.loads(cell)
    if not isinstance(cell, Mapping):
        return None
    said: dict[Hashable, Any] = {tag: each if isinstance(each, bool) else _answer(each) for tag, each in cell.items()}
    if None in said.values():
        raise InputError(f"{name}: each tag must be true, false or blank; got {cell!r:.80}")
    return said


def _from_lists(
    lists: list[list[Any] | None], known: Classes, partial: Mapping[int, dict[Hashable, float]] = {}
) -> Given:
    """A row with no list has only what ``partial`` says of it."""
    matrix, find = np.zeros((len(lists), len(known.names))), cache(known.find)
    strangers, unknown = dict[int, list[Hashable]](), []
    for row, tags in enumerate(lists):
        if tags is None:
            matrix[row] = np.nan
        for tag, answer in (partial.get(row) or dict.fromkeys(tags or (), 1)).items():
            if (place := find(tag)) is not None:
                matrix[row, place] = answer
            elif answer >= 0:
                unknown.append((row, tag))
                if answer:
                    strangers.setdefault(row, []).append(tag)
    return Given(matrix, strangers, unknown)
