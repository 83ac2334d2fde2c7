"""Tags as users have them, to a matrix with a column for each tag: 1, 0, or NaN where nobody has said."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import Integers, Labels, Mask, Objects, to_pandas
from pp_scope.features.labels import note_strangers
from pp_scope.network import Floats
from pp_scope.spellings import Classes, is_missing, listed, loose, name_some, read_tags, written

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
        if len(set(names)) < len(names):
            raise InputError(f"y has several columns named {name_some(table.columns[table.columns.duplicated()])}")
        _check_count(len(names), where)
    else:
        lists = read_tags(*(column for _, column in table.items()), where=where, note=rows.note, exact=exact)
        names = sorted({tag for row in lists for tag in row or ()}, key=lambda tag: (isinstance(tag, str), tag))
        _check_count(len(names), where)
        matrix = _from_lists(lists, {name: place for place, name in enumerate(names)}, len(names))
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
    partial = {row: said for row, cell in enumerate(columns[0]) if (said := _partial(cell)) is not None}

    def whole(cell: Any) -> Any:
        """A tag of the model's may have a comma in it. A word for a gap is no tag."""
        if not isinstance(cell, str) or listed(cell) is not None:
            return cell
        return [cell] if known.find(cell) is not None else None if known.is_no_label(cell) else cell

    cells = ([None if row in partial else whole(cell) for row, cell in enumerate(column)] for column in columns)
    lists = read_tags(*cells, where=name, note=str, exact=True)
    named = dict.fromkeys(tag for row in (*lists, *partial.values()) for tag in row or ())
    places = {tag: place for tag in named if (place := known.find(tag)) is not None}
    matrix = _from_lists(lists, places, len(classes))
    strangers = {row: found for row, tags in enumerate(lists) if (found := [t for t in tags or () if t not in places])}
    unknown = [(row, tag) for row, tags in strangers.items() for tag in tags]
    for row, said in partial.items():
        for tag, value in said.items():
            if (answer := value if value is True or value is False else _answer(value)) is None:
                raise InputError(f"{name}: the tag {tag!r} must be true, false or blank; got {value!r:.40}")
            if tag in places:
                matrix[row, places[tag]] = answer
            elif answer >= 0:
                unknown.append((row, tag))
                strangers |= {row: [*strangers.get(row, ()), tag]} if answer else {}
    return Given(matrix, strangers, unknown)


def _as_table(given: Any, name: str, rows: Alignment) -> pd.DataFrame:
    """One column of cells, or several of single values, by position."""
    given = given.toarray() if sparse.issparse(given) else to_pandas(given)
    if hasattr(given, "__array__") and not isinstance(given, pd.Series | pd.DataFrame):
        given = np.asarray(given)
    given = Alignment(rows.n_rows).align(given, name)
    if getattr(given, "ndim", 1) > 2:
        raise InputError(f"{name} must have one or two dimensions; got the shape {given.shape}")
    if getattr(given, "ndim", 1) == 2:
        return pd.DataFrame(given)
    cells = list(given)
    widths = {len(cell) if isinstance(cell, list | tuple | np.ndarray) else 0 for cell in cells}
    if len(widths) == 1 and widths.pop() > 1 and not any(isinstance(cell, str) for cell in cells[0]):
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


def _partial(cell: object) -> Mapping[Any, Any] | None:
    if isinstance(cell, str) and cell.lstrip().startswith('{"'):
        with suppress(ValueError):
            cell = json.loads(cell)
    return cell if isinstance(cell, Mapping) else None


def _from_lists(lists: Sequence[list[Any] | None], places: Mapping[Any, int], width: int) -> Floats:
    matrix = np.zeros((len(lists), width))
    for row, tags in enumerate(lists):
        if tags is None:
            matrix[row] = np.nan
        else:
            matrix[row, [places[tag] for tag in tags if tag in places]] = 1
    return matrix


def _check_count(count: int, where: str) -> None:
    if count > MAX_TAGS:
        raise InputError(
            f"{where} has {count:,} different tags, and the limit is {MAX_TAGS}; keep the most common ones"
        )
