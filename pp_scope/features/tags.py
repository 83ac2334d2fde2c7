"""Tags as users have them, to a matrix with a column for each tag: 1, 0, or NaN where nobody has said."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, Labels, Mask, Objects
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
    table = _as_table(y, "y", rows)
    rows.check_order(y, "y")
    if (matrix := _indicator(table)) is None:
        lists = read_tags(*table.T.to_numpy(object), where=where, note=rows.note, exact=exact)
        names = pd.Index(in_order({tag for row in lists for tag in row or ()}), object)
    elif (names := table.columns).has_duplicates:
        raise InputError(f"y has several columns named {name_some(names[names.duplicated()])}")
    if len(names) > MAX_TAGS:
        raise InputError(f"{where} has {len(names):,} different tags, and the limit is {MAX_TAGS}; keep the commonest")
    if any(isinstance(name, float) and not name.is_integer() for name in names):
        raise InputError("Unknown label type: y holds continuous values, not tags")
    if matrix is None:
        matrix = _from_lists(lists, Classes(names)).matrix
    if 1 not in matrix:
        raise InputError(f"no row of {where} has a tag")
    return names.to_flat_index().infer_objects().to_numpy(), matrix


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
        return self.wrong(-1)  # Nothing that is said agrees with that.

    def wrong(self, chosen: Mask | Integers | int) -> Mask:
        """The rows that have a tag too many or too few. One that the model lacks is always missed."""
        wrong = ((chosen != self.matrix) & pd.notna(self.matrix)).any(axis=1)
        wrong[list(self.strangers)] = True
        return wrong

    def cells(self, classes: Labels) -> Objects:
        """A text that `given_tags` reads back for each row, or None where nothing is said."""
        cells, names = np.full(len(self.matrix), None), list(map(str, classes))
        for row in np.flatnonzero(self.labelled).tolist():
            said = {name: value > 0 for name, value in zip(names, self.matrix[row].tolist(), strict=True) if value >= 0}
            tags = said | dict.fromkeys(map(str, self.strangers.get(row, ())), True)
            is_whole = len(said) == len(names)
            cells[row] = json.dumps(list(filter(tags.get, tags)) if is_whole else tags, ensure_ascii=False)
        return cells


def given_tags(given: Any, classes: Labels, rows: Alignment, name: str) -> Given:
    """``given`` is {row position: cell}, a cell for each row, or an indicator.

    A list is all of a row's tags. {tag: True or False}, like an indicator's blank or absent column, says nothing of
    the others.
    """
    table = _as_table(rows.align({} if given is None else given, name, sparse=True), name, rows)
    if (values := _indicator(table)) is None:
        return read_cells(table.T.to_numpy(object), classes, name)
    if not isinstance(table.columns, pd.RangeIndex):
        return _from_lists([dict(zip(table, row, strict=True)) for row in values.tolist()], Classes(classes))
    if values.shape[1] != len(classes):
        raise InputError(f"{name} has {values.shape[1]} columns, but the model has {len(classes)} tags")
    return Given(values, {})


def known_tags(known_labels: Any, classes: Labels, rows: Alignment) -> Objects:
    """`Given.cells` of the known labels. A tag that the model lacks is skipped, and one that it may mean stays open."""
    given, names = given_tags(known_labels, classes, rows, "known_labels"), Classes(classes)
    note_strangers(given.unknown, classes, rows)
    for row, tag in given.unknown:
        if (near := names.find(names.near_miss(tag))) is not None:
            given.matrix[row, near] = given.matrix[row, near] or np.nan
    return Given(given.matrix, {}).cells(classes)


def read_cells(columns: Sequence[Sequence[Any] | Objects], classes: Labels, name: str) -> Given:
    """`given_tags` of one column of cells, or of several that are read together."""
    known = Classes(classes)
    partial = [_partial(cell, name) for cell in columns[0]]

    def whole(cell: Any, said: object) -> Any:
        """A tag of the model's may have a comma in it. A word for a gap is no tag."""
        if said is not None:
            return None
        if not isinstance(cell, str) or listed(cell) is not None:
            return cell
        return [cell] if known.find(cell) is not None else None if known.is_no_label(cell) else cell

    lists = read_tags(*(map(whole, column, partial) for column in columns), where=name, note=str, exact=True)
    return _from_lists([said or tags for said, tags in zip(partial, lists, strict=True)], known)


def _as_table(given: Any, name: str, rows: Alignment) -> pd.DataFrame:
    """One column of cells, or several of single values, by position. Even lists of 0 and 1 are an indicator's rows."""
    given = Alignment(rows.n_rows).align(given, name)
    if getattr(given, "ndim", 1) == 2:
        return pd.DataFrame(given)
    with suppress(TypeError, ValueError):
        if (matrix := np.array(list(given), float)).shape[1:] > (1,) and np.isin(np.nan_to_num(matrix), (0, 1)).all():
            return pd.DataFrame(matrix)
    return pd.DataFrame({(CELLS, 0): np.fromiter(given, object)})


def _indicator(table: pd.DataFrame) -> Floats | None:
    """The table's numbers, if it has only yes, no and blanks."""
    try:
        codes, values = pd.factorize(table.to_numpy().ravel())
    except TypeError:  # lists
        return None
    if (CELLS, 0) not in list(table) and None not in (answers := list(map(_answer, values))):
        return np.array([*answers, np.nan])[codes].reshape(table.shape)
    if table.shape[1] > 1 and all(map(is_numeric_dtype, table.dtypes)):
        raise InputError("Unknown label type: an indicator of tags has only 0 and 1; for other numbers, give lists")
    return None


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


def _from_lists(rows: Sequence[Any], known: Classes) -> Given:
    """Each row is a list of all its tags, or {tag: 1, 0 or NaN} for some of them, or None."""
    matrix, find = np.full((len(rows), len(known.names)), np.nan), cache(known.find)
    strangers, unknown = defaultdict(list), []
    for row, said in enumerate(rows):
        if isinstance(said, list):
            matrix[row], said = 0, dict.fromkeys(said, 1)
        for tag, answer in (said or {}).items():
            if (place := find(tag)) is not None:
                matrix[row, place] = answer
            elif answer >= 0:
                unknown.append((row, tag))
                if answer:
                    strangers[row].append(tag)
    return Given(matrix, strangers, unknown)
