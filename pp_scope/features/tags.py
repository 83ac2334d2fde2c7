"""Tags as users have them, to a matrix with a column for each tag: 1, 0, or NaN where nobody has said."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.frames import to_pandas
from pp_scope.features.kinds import Integers, Labels, Mask, Objects
from pp_scope.network import Floats
from pp_scope.spellings import Classes, is_missing, listed, loose, name_some, read_tags, written

#: Each tag has a weight for every feature, so the model's size is their product.
MAX_TAGS = 500
_ANSWERS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}


def training_tags(y: Any, rows: Alignment, exact: bool | None = None) -> tuple[Labels, Floats]:
    """The tags, and their matrix. An indicator keeps its columns, in order; the tags of lists are sorted."""
    if y is None:
        raise InputError("TagClassifier requires y to be passed, but the target y is None")
    table = _as_table(y, "y")
    if len(table) != rows.n_rows:
        raise InputError(f"X has {rows.n_rows} rows, but y has {len(table)}")
    rows.check_order(y, "y")
    if (matrix := _indicator(table)) is not None:
        names = table.columns.tolist()
        if len(set(names)) < len(names):
            raise InputError(f"y has several columns named {name_some(table.columns[table.columns.duplicated()])}")
        _check_count(len(names))
    else:
        lists = read_tags(*(column for _, column in table.items()), where="y", note=rows.note, exact=exact)
        names = sorted({tag for row in lists for tag in row or ()}, key=lambda tag: (isinstance(tag, str), tag))
        _check_count(len(names))
        matrix = _from_lists(lists, {name: place for place, name in enumerate(names)}, len(names))
    if not (matrix == 1).any():
        raise InputError("no row of y has a tag")
    return pd.Series(names, dtype=object).infer_objects().to_numpy(), matrix


def given_tags(given: Any, classes: Labels, rows: Alignment, name: str) -> tuple[Floats, list[Hashable]]:
    """The matrix of what is said of some rows' tags, and the tags that were named but are not the model's.

    ``given`` is {row position: cell}, a cell for each row, or an indicator. A list is all of a row's tags, while
    {tag: True or False}, like an indicator's blank or absent column, says nothing of the others.
    """
    matrix = np.full((rows.n_rows, len(classes)), np.nan)
    if given is None:
        return matrix, []
    if isinstance(given, Mapping):
        for row in (row for row in given if row not in range(rows.n_rows)):
            advice = "" if rows.is_numbered else "; pass a Series to match labels to rows by index"
            raise InputError(f"{name} names row {row!r}, but X has the rows 0 to {rows.n_rows - 1}{advice}")
        if given and not rows.is_numbered:
            rows.note(f"the keys of {name} are taken as positions; pass a Series to match labels to rows by index")
        matrix[list(map(int, given))], strangers = read_cells([list(given.values())], classes, name)
        return matrix, strangers
    given = to_pandas(given)
    if isinstance(given, pd.DataFrame) and len(given) < rows.n_rows:  # A frame of the labelled rows alone.
        places = rows.align(pd.Series(range(len(given)), given.index), name, sparse=True)
        given = given.reset_index(drop=True).reindex([-1 if place is None else place for place in places])
    elif isinstance(given, pd.Series | pd.DataFrame):
        given = rows.align(given, name, sparse=True)
    table = _as_table(given, name)
    if len(table) != rows.n_rows:
        raise InputError(f"X has {rows.n_rows} rows, but {name} has {len(table)}")
    if (values := _indicator(table)) is None:
        return read_cells([column.tolist() for _, column in table.items()], classes, name)
    known = Classes(classes)
    places = [known.find(column) for column in table.columns]
    if isinstance(table.columns, pd.RangeIndex) and (None in places or len(places) == len(classes)):
        if len(places) != len(classes):
            raise InputError(f"{name} has {len(places)} columns, but the model has {len(classes)} tags")
        return values, []
    for place, column in zip(places, values.T, strict=True):
        if place is not None:
            matrix[:, place] = column
    return matrix, [column for column, place in zip(table.columns, places, strict=True) if place is None]


def known_tags(given: Any, classes: Labels, rows: Alignment) -> Floats:
    """`given_tags` for ``known_labels``. Tags that the model lacks are reported and skipped."""
    matrix, strangers = given_tags(given, classes, rows, "known_labels")
    if strangers:
        rows.note(f"known labels name tags that the model lacks, which were ignored: {name_some(strangers)}")
    return matrix


def read_cells(columns: Sequence[Sequence[Any]], classes: Labels, name: str) -> tuple[Floats, list[Hashable]]:
    """`given_tags` of one column of cells, or of several that are read together."""
    known, partial = Classes(classes), {row: each for row, cell in enumerate(columns[0]) if (each := _partial(cell))}

    def whole(cell: Any) -> Any:
        """A tag of the model's may have a comma in it. A word for a gap is no tag."""
        if isinstance(cell, Mapping) or _partial(cell) or (isinstance(cell, str) and not _is_said(cell, known)):
            return None
        return [cell] if isinstance(cell, str) and known.find(cell) is not None else cell

    lists = read_tags(*([*map(whole, column)] for column in columns), where=name, note=str, exact=True)
    named = dict.fromkeys(tag for row in (*lists, *partial.values()) for tag in row or ())
    places = {tag: place for tag in named if (place := known.find(tag)) is not None}
    matrix = _from_lists(lists, places, len(classes))
    for row, said in partial.items():
        for tag in said.keys() & places.keys():
            if (answer := _answer(said[tag])) is None:
                raise InputError(f"{name}: the tag {tag!r} must be true, false or blank; got {said[tag]!r:.40}")
            matrix[row, places[tag]] = answer
    return matrix, [tag for tag in named if tag not in places]


def wrong_rows(chosen: Mask | Integers, truth: Floats) -> Mask:
    """The rows that have a tag too many or too few, of those that ``truth`` speaks of."""
    return ((chosen != truth) & ~np.isnan(truth)).any(axis=1)


def exact_share(y: Any, chosen: Integers, classes: Labels, rows: Alignment, sample_weight: Any = None) -> float:
    """The share of the labelled rows whose tags are all right. Tags that the model lacks are reported, not counted."""
    truth, strangers = given_tags(y, classes, rows, "y")
    if strangers:
        rows.note(f"y has tags that the model lacks, which do not count: {name_some(strangers)}")
    weights = ~np.isnan(truth).all(axis=1) * (1.0 if sample_weight is None else np.asarray(sample_weight))
    if not weights.any():
        raise InputError("no row of y has a label")
    return float(np.average(~wrong_rows(chosen, truth), weights=weights))


def as_cells(matrix: Floats, classes: Labels) -> Objects:
    """{tag: True or False} for each row, or None where nothing is said. `given_tags` reads it back."""
    cells, names = np.full(len(matrix), None), classes.tolist()
    for row in np.flatnonzero(~np.isnan(matrix).all(axis=1)):
        cells[row] = {names[tag]: bool(matrix[row, tag]) for tag in np.flatnonzero(~np.isnan(matrix[row]))}
    return cells


def as_lists(chosen: Mask, classes: Labels) -> list[list[Any]]:
    """Each row's tags, in the order of the classes."""
    names = classes[np.nonzero(chosen)[1]].tolist()
    ends = np.cumsum(chosen.sum(axis=1)).tolist()
    return [names[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def as_text(tags: Iterable[Any]) -> str:
    """A cell that `read_tags` reads back as these tags, wherever it stands: a JSON list."""
    return json.dumps([str(tag) for tag in tags], ensure_ascii=False)


def _as_table(given: Any, name: str) -> pd.DataFrame:
    """One column of cells, or several of single values."""
    given = given.toarray() if sparse.issparse(given) else list(given) if isinstance(given, Iterator) else given
    given = to_pandas(given)
    if isinstance(given, pd.DataFrame):
        return given
    if isinstance(given, str | bytes | Mapping) or not (isinstance(given, Iterable) or hasattr(given, "__array__")):
        raise InputError(f"{name} must hold a list of tags for each row, or be an indicator matrix")
    if not isinstance(given, list | tuple | pd.Series) and (given := np.asarray(given)).ndim != 1:
        if given.ndim != 2:
            raise InputError(f"{name} must have one or two dimensions; got the shape {given.shape}")
        return pd.DataFrame(given)
    cells = list(given)
    widths = {len(cell) if isinstance(cell, list | tuple | np.ndarray) else 0 for cell in cells}
    numbers = len(widths) == 1 and widths.pop() > 1 and not any(isinstance(cell, str) for cell in cells[0])
    if numbers and _indicator(table := pd.DataFrame(list(map(list, cells)))) is not None:
        return table
    return pd.DataFrame({"tags": pd.Series(cells, dtype=object)}).set_axis([None], axis=1)


def _indicator(table: pd.DataFrame) -> Floats | None:
    """The table's numbers, if it has only yes, no and blanks. A column of cells, which has no name, is none."""
    if table.columns.tolist() == [None]:
        return None
    matrix = np.empty(table.shape)
    for place, (_, column) in enumerate(table.items()):
        try:
            codes, values = pd.factorize(column)
        except TypeError:  # lists
            return None
        if None in (answers := [_answer(value) for value in values]):
            if pd.api.types.is_float_dtype(column) and (column.dropna() % 1).any():
                raise InputError("Unknown label type: the tags hold continuous values; an indicator has only 0 and 1")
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


def _is_said(cell: str, known: Classes) -> bool:
    return listed(cell) is not None or not known.is_no_label(cell)


def _from_lists(lists: Sequence[list[Any] | None], places: Mapping[Any, int], width: int) -> Floats:
    matrix = np.zeros((len(lists), width))
    for row, tags in enumerate(lists):
        if tags is None:
            matrix[row] = np.nan
        else:
            matrix[row, [places[tag] for tag in tags if tag in places]] = 1
    return matrix


def _check_count(count: int) -> None:
    if count > MAX_TAGS:
        raise InputError(f"y has {count:,} different tags, and the limit is {MAX_TAGS}; keep the most common ones")
