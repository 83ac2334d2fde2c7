"""What the user gives beside X: labels, known labels, scope ids, weights and class mixes."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_scalar

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.kinds import LISTS, ClassMix, Integers, KnownLabels, Labels, Mask, Objects, PerRow
from pp_scope.io.table import as_times
from pp_scope.network import Floats
from pp_scope.spellings import (
    Classes,
    Note,
    class_of_each,
    in_order,
    lookalike_scopes,
    name_some,
    one_label,
    spelling,
    suggest,
    training_classes,
)

MAX_CLASSES, MOST_NEW_CLASSES = 1000, 100
#: More labels than this, none of which comes twice, are ids or notes.
MOST_ONE_OFFS = 20
#: A near miss of a class is meant if it is given this often, and at least once for so many labels of that class.
_MEANT, _MEANT_AMONG = 3, 20


def as_labels(y: Any, n_rows: int) -> Labels:
    """One label for each row, of the type that it was given in."""
    y = Alignment(n_rows).align(y, "y")
    if isinstance(y, list | tuple) and set(map(type, y)) == {str}:
        y = np.array(y)
    if getattr(y, "shape", ())[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        warnings.warn("A column-vector y was passed when a 1d array was expected", DataConversionWarning, stacklevel=2)
    is_plain = type(y) in (np.ndarray, pd.Series) and y.ndim == 1 and isinstance(y.dtype, np.dtype) and y.dtype != "O"
    labels = np.asarray(y) if is_plain else _plain_array(cells(y, "y"))
    if (missing := pd.isna(labels)).any():
        raise InputError(f"y contains NaN or None in {missing.sum()} rows, first in row {missing.argmax()}")
    if labels.dtype.kind == "f" and not all(map(float.is_integer, labels.tolist())):
        raise InputError("Unknown label type: y holds continuous values or infinity, not classes")
    return labels


def _plain_array(labels: Iterable[Any]) -> Labels:
    """NumPy alone would make strings of a list of mixed types, and floats of long integers."""
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    return pd.Series(plain, dtype=object).infer_objects().to_numpy()


def training_labels(y: PerRow | None, rows: Alignment, exact: bool | None = None) -> tuple[Labels, Mask]:
    """Which rows have a label, and theirs, with the spellings of each class made one: see `class_of_each`."""
    labels = as_labels(y, rows.n_rows)
    rows.check_order(y, "y")
    given = labels.tolist()
    found = training_classes(given, "y", rows.note, exact) if labels.dtype.kind in "OU" else given
    note_unlabelled(present := pd.notna(np.array(found, object)), rows)
    if found != given:
        labels = _plain_array(compress(found, present))
    if not exact and len(set(found)) == len(found) > MOST_ONE_OFFS:
        raise InputError("y has a class for every row, and looks like an id; pass `exact_labels=True` if it is not")
    return labels, present


def note_unlabelled(labelled: Mask, rows: Alignment, advice: str = "") -> None:
    """Say how many training rows have no label, if any."""
    if count := (~labelled).sum():
        rows.note(f"{count:,} row(s) have no label, and are left out (first: row {labelled.argmin()}){advice}")


def encode_labels(labels: Labels) -> tuple[Labels, Integers]:
    """The sorted classes, and each row's position among them."""
    try:
        classes, positions = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("Unknown label type: y mixes labels that cannot be compared") from None
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only one class, {name_some(classes)}" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(f"y has {found}; training needs at least two, and the limit is {MAX_CLASSES}")
    return classes, positions


def class_positions(labels: Iterable[Any], classes: Labels, source: str) -> Integers:
    """Each label's position among the classes, which must hold them all."""
    known = Classes(classes)
    return np.array([known.find(known.require(label, source)) for label in labels], np.intp)


def labels_by_row(given: KnownLabels, classes: Labels, rows: Alignment, name: str) -> Objects:
    """Each row's class, or None for a blank. A label that is no class stays as it was given."""
    known, labels = Classes(classes), cells(rows.align(given, name, sparse=True), name)
    found: dict[Hashable, Any] = {}
    for row, label in enumerate(labels):
        if label not in found:
            if (position := known.find(label)) is not None:
                found[label] = known.names[position]
            else:
                found[label] = None if known.is_no_label(label) else one_label(label, rows.where(name, row))
    return np.fromiter(map(found.get, labels), object)


def note_strangers(strangers: Sequence[tuple[int, Any]], classes: Labels, rows: Alignment, advice: str = "") -> None:
    """Name the known labels that are no class, from pairs of row and label; and say what the first may mean."""
    for row, label in strangers[:1]:
        first = f"{rows.where('known_labels', row)}: {name_some([label])}; {suggest(label, classes, 'classes')}"
        named = name_some(label for _, label in strangers)
        rows.note(f"{len(strangers)} known labels are no class, and were ignored: {named}{advice} ({first})")


def new_classes_among(labels: Iterable[Any], classes: Labels, note: Note) -> list[Any]:
    """The classes that these labels add, sorted. A rare near miss of a class, or of a commoner new label, adds none."""
    old, given = Classes(classes), Counter(labels)
    strangers = [label for label in given.elements() if old.find(label) is None]
    spelled = class_of_each(strangers, "known labels", note, exact=False)
    counts = Counter(name for label in strangers if (name := spelled[label]) is not None)
    if len(counts) > MOST_NEW_CLASSES or len(counts) == counts.total() > MOST_ONE_OFFS:
        raise InputError(
            f"the known labels name {len(counts):,} new classes in {counts.total():,} rows ({name_some(counts)}), "
            f"as ids or notes would; check the column. At most {MOST_NEW_CLASSES} can be added: for more, fit again"
        )
    new: list[Any] = []
    for name, count in counts.most_common():
        near = Classes([*old.names, *(other for other in new if counts[other] > count)]).near_miss(name)
        if near is None or count >= max(_MEANT, given[near] / _MEANT_AMONG):
            new.append(int(name) if isinstance(name, float) and name.is_integer() else name)
        else:
            note(
                f"{count} known label(s) '{name}' look like a slip for '{near}', and were ignored; "
                "mend the spelling, or label more rows of a new class"
            )
    return in_order(new)


def with_new(classes: Labels, new: Sequence[Any]) -> Labels:
    """The classes, then the new ones. None changes its type to suit the others."""
    joined = [*classes.tolist(), *new]
    is_mixed = classes.dtype == object or len(set(map(type, joined))) > 1
    return np.array(joined, object if is_mixed else None) if new else classes


def read_scopes(scopes: PerRow, rows: Alignment) -> tuple[Objects, Objects]:
    """Each row's scope by name, which is empty where its id is blank; and by its id as it was given.

    7, 7.0 and "7" are one scope, as they would be in a file. The columns of a frame name a scope together.
    """
    ids = _as_list(rows.align(scopes, "scopes"))
    ids = [id_ if not isinstance(id_, LISTS) else id_[0] if len(id_) == 1 else tuple(id_) for id_ in ids]
    names = list(map(lru_cache(None, typed=True)(scope_name), ids))
    if doubt := lookalike_scopes(dict.fromkeys(names)):
        rows.note(doubt)
    return np.array(names, object), np.fromiter(ids, object)


def scope_name(id_: Hashable) -> str:
    """The one name of all the spellings of a scope's id."""
    return repr(tuple(map(scope_name, id_))) if isinstance(id_, tuple) else spelling(id_)


def encode_scopes(scopes: PerRow, n_rows: int) -> Integers:
    """Each row's scope as 0, 1, …, or −1 where its id is blank."""
    names, _ = read_scopes(scopes, Alignment(n_rows))
    return pd.factorize(pd.Series(names).mask(names == ""))[0]


def class_shares(class_mix: ClassMix, classes: Labels, new: Sequence[Any] = ()) -> Floats:
    """From shares or counts, an amount for each class and then for each ``new`` one, or NaN if that is left out.

    Shares may also leave out one of the classes, which gets what remains.
    """
    every, name = with_new(classes, new), "`class_mix`"
    if not isinstance(class_mix, Mapping | pd.Series):
        class_mix = dict(zip(every, _amounts(class_mix, name, len(classes)), strict=False))
    positions, shares = class_positions(given := dict(class_mix), every, name), np.full(len(every), np.nan)
    if len(set(positions)) < len(given):
        raise InputError(f"{name} gives two shares for one class")
    shares[positions] = amounts = _amounts(list(given.values()), name, len(given), len(given) < len(classes))
    absent = np.setdiff1d(range(len(classes)), positions)
    if len(absent) > (amounts.sum() <= 1):
        raise InputError(f"{name} gives no share for the class {name_some(classes[absent])}")
    shares[absent] = 1 - amounts.sum()
    return shares


def row_weights(sample_weight: PerRow | float, rows: Alignment) -> Floats:
    """``sample_weight``, checked."""
    given = [sample_weight] * rows.n_rows if isinstance(sample_weight, Real) else sample_weight
    return _amounts(rows.align(given, "sample_weight"), "`sample_weight`", rows.n_rows)


def class_weights(class_weight: Mapping[Hashable, float] | str, classes: Labels, sizes: Floats) -> Floats:
    """Each class's weight. "balanced" gives every class the same total, from their ``sizes``."""
    if str(class_weight) == "balanced":
        return sizes[sizes > 0].mean() / np.where(sizes, sizes, np.inf)
    if not isinstance(class_weight, Mapping):
        raise InputError(f"`class_weight` must be 'balanced' or {{class: weight}}; got {class_weight!r}")
    find = Classes(classes).find
    weights = {find(name): weight for name, weight in class_weight.items()}
    # As in scikit-learn, spare keys are allowed once every class has its own: a fold may lack a class.
    if len(weights) <= len(classes):
        class_positions(class_weight, classes, "`class_weight`")
    return _amounts([weights.get(position, 1) for position in range(len(classes))], "`class_weight`", len(classes))


def row_times(times: PerRow, rows: Alignment) -> Floats:
    """Numbers as they are, and dates as seconds since 1970. A blank is NaN."""
    column = pd.Series(cells(rows.align(times, "times"), "times"))
    if is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    return (as_times(column) - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def cells(values: PerRow, name: str) -> list[Hashable]:
    """One plain value for each row, also from a list or a table's row that holds only one."""
    found = [cell if is_scalar(cell) else one_label(cell, name) for cell in _as_list(values)]
    if not all(map(is_scalar, found)):
        raise InputError(f"{name} must hold one value, or a blank, for each row")
    return found


def is_blank(cell: object) -> bool:
    """Whether a cell is missing, or text with nothing but spaces."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def _as_list(values: PerRow) -> list[Any]:
    """Python's own numbers and strings, or a tuple for a frame's row. NumPy's dates would become bare integers."""
    if isinstance(values, pd.DataFrame):
        return list(values.itertuples(index=False, name=None))
    return values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind not in "mM" else list(values)


def _amounts(values: object, name: str, count: int, may_vanish: bool = False) -> Floats:
    with suppress(TypeError, ValueError):
        amounts = np.array(values, float)
        if (
            amounts.shape == (count,)
            and 0 <= amounts.min(initial=0) <= amounts.sum() < np.inf
            and (may_vanish or amounts.any())
        ):
            return amounts
    raise InputError(f"{name} must be {count} finite numbers, none negative, and at least one weight above zero")
