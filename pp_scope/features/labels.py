"""What the user gives beside X: labels, known labels, scope ids, weights and class mixes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment, to_pandas
from pp_scope.features.kinds import LISTS, ClassMix, Integers, KnownLabels, Labels, Mask, Objects, PerRow
from pp_scope.io.table import as_times
from pp_scope.network import Floats
from pp_scope.spellings import (
    TAGS_ADVICE,
    Classes,
    Note,
    class_of_each,
    in_order,
    lookalike_scopes,
    one_label,
    spelling,
    suggest,
    training_classes,
)
from pp_scope.spellings import name_some as name_some

MAX_CLASSES, MOST_NEW_CLASSES = 1000, 100
#: More labels than this, none of which comes twice, are ids or notes.
MOST_ONE_OFFS = 20
#: A near miss of a class is meant if it is given this often, and at least once for so many labels of that class.
_MEANT, _MEANT_AMONG = 3, 20


def as_labels(y: PerRow | None, n_rows: int) -> Labels:
    """One label for each row, of the type that it was given in."""
    from sklearn.utils.validation import column_or_1d

    if y is None:
        raise InputError("ScopeClassifier requires y to be passed, but the target y is None")
    y = list(y) if isinstance(y, Iterator) else to_pandas(y)
    advice = f"{TAGS_ADVICE}, and for one-hot labels pass y.argmax(axis=1)"
    if sparse.issparse(y):
        raise InputError(f"y should be a 1d array, but is a sparse matrix: {advice}")
    if isinstance(y, list | tuple):
        y = np.array(y) if set(map(type, y)) == {str} else np.fromiter(y, object)
    elif isinstance(y, pd.DataFrame) or pd.api.types.is_extension_array_dtype(y):
        y = cast(pd.Series, y).astype(object)  # NumPy alone would make floats of nullable integers.
    try:
        labels = column_or_1d(np.asarray(y), warn=True)
    except ValueError as error:
        raise InputError(f"{str(error).splitlines()[0]} ({advice})") from None
    if labels.dtype == object:
        labels = _plain_array([label if pd.api.types.is_scalar(label) else one_label(label, "y") for label in labels])
    if len(labels) != n_rows:
        raise InputError(f"X has {n_rows} rows, but y has {len(labels)} labels")
    if (missing := pd.isna(labels)).any():
        raise InputError(f"y contains NaN or None in {missing.sum()} rows, first in row {missing.argmax()}")
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.round(labels))).all():
        raise InputError("Unknown label type: y holds continuous values or infinity, not classes")
    return labels


def _plain_array(labels: list[Any]) -> Labels:
    """NumPy alone would make strings of a list of mixed types."""
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    return pd.Series(plain, dtype=object).infer_objects().to_numpy()


def training_labels(y: PerRow | None, rows: Alignment, exact: bool | None = None) -> tuple[Labels, Mask]:
    """Which rows have a label, and theirs, with the spellings of each class made one: see `class_of_each`."""
    labels, present = as_labels(y, rows.n_rows), np.ones(rows.n_rows, bool)
    rows.check_order(y, "y")
    if labels.dtype.kind in "OU":
        found = training_classes(given := labels.tolist(), "y", rows.note, exact)
        if not (present := np.array([label is not None for label in found])).all():
            rows.note(f"{(~present).sum():,} row(s) have no label, and are left out (first: row {present.argmin()})")
        if found != given:
            labels = _plain_array([label for label in found if label is not None])
    if not exact and len(pd.unique(labels)) == len(labels) > MOST_ONE_OFFS:
        raise InputError(
            f"y has {len(labels)} classes in as many rows, and looks like an id; "
            "pass `exact_labels=True` if each is a class"
        )
    return labels, present


def encode_labels(labels: Labels) -> tuple[Labels, Integers]:
    """The sorted classes, and each row's position among them."""
    try:
        classes, positions = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("Unknown label type: y mixes labels that cannot be compared") from None
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"only one class, {name_some(classes)}" if len(classes) == 1 else f"{len(classes)} classes"
        raise InputError(
            f"y has {found} in {len(labels)} rows; training needs at least two, and the limit is {MAX_CLASSES}"
        )
    return classes, positions


def class_positions(labels: Labels, classes: Labels, source: str) -> Integers:
    """Each label's position among the classes, which must hold them all."""
    known = Classes(classes)
    positions = {label: known.find(known.require(label, source)) for label in dict.fromkeys(labels.tolist())}
    return np.array([positions[label] for label in labels.tolist()], np.intp)


def labels_by_row(given: KnownLabels, classes: Labels, rows: Alignment, name: str) -> Objects:
    """Each row's class, or None for a blank. A label that is no class stays as it was given."""
    known, labels = Classes(classes), cells(rows.align(given, name, sparse=True), name)
    found: dict[Hashable, Any] = {}
    for row, label in enumerate(labels):
        if label not in found:
            position = known.find(label)
            single = known.names[position] if position is not None else one_label(label, rows.where(name, row))
            found[label] = None if known.is_no_label(single) else single
    return np.fromiter(map(found.get, labels), object, len(labels))


def note_strangers(strangers: Sequence[tuple[int, Any]], classes: Labels, rows: Alignment, advice: str = "") -> None:
    """Name the known labels that are no class, from pairs of row and label; and say what the first may mean."""
    for row, label in strangers[:1]:
        first = f"{rows.where('known_labels', row)}: {str(label)[:40]!r}; {suggest(label, classes, 'classes')}"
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
                f"{count} known label(s) {str(name)!r} look like a slip for {str(near)!r}, and were ignored; "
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
    given = rows.align(scopes, "scopes")
    if isinstance(given, pd.DataFrame):
        given = list(given.itertuples(index=False, name=None))
    ids = [tuple(id_) if isinstance(id_, LISTS) else id_ for id_ in _as_list(given)]
    ids = [id_[0] if isinstance(id_, tuple) and len(id_) == 1 else id_ for id_ in ids]
    names = {typed: scope_name(typed[1]) for typed in dict.fromkeys((type(id_), id_) for id_ in ids)}
    if doubt := lookalike_scopes(names.values()):
        rows.note(doubt)
    return np.array([names[type(id_), id_] for id_ in ids], object), np.fromiter(ids, object)


def scope_name(id_: Hashable) -> str:
    """The one name of all the spellings of a scope's id."""
    return repr(tuple(map(scope_name, id_))) if isinstance(id_, tuple) else spelling(id_)


def encode_scopes(scopes: PerRow, n_rows: int) -> Integers:
    """Each row's scope as 0, 1, …, or −1 where its id is blank."""
    names, _ = read_scopes(scopes, Alignment(n_rows))
    return pd.factorize(np.array([name or None for name in names], dtype=object))[0]


def class_shares(class_mix: ClassMix, classes: Labels, new: Sequence[Any] = ()) -> Floats:
    """From shares or counts, an amount for each class and then for each ``new`` one, or NaN if that is left out.

    Shares may also leave out one of the classes, which gets what remains.
    """
    every, name = with_new(classes, new), "`class_mix`"
    if isinstance(class_mix, Mapping | pd.Series):
        given = dict(class_mix)
        positions, class_mix = class_positions(np.fromiter(given, object), every, name), list(given.values())
    else:
        positions = np.arange(np.clip(np.size(class_mix), len(classes), len(every)))
    if len(set(positions)) < len(positions):
        raise InputError(f"{name} gives two shares for one class")
    shares = np.full(len(every), np.nan)
    shares[positions] = amounts = _amounts(class_mix, name, len(positions), may_vanish=len(positions) < len(classes))
    absent = np.flatnonzero(np.isnan(shares[: len(classes)]))
    if len(absent) > (amounts.sum() <= 1):
        raise InputError(f"{name} gives no share for the class {str(classes[absent[0]])!r}")
    shares[absent] = 1 - amounts.sum()
    return shares


def row_weights(sample_weight: PerRow | float, rows: Alignment) -> Floats:
    """``sample_weight``, checked."""
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows.n_rows, sample_weight)
    return _amounts(rows.align(sample_weight, "sample_weight"), "`sample_weight`", rows.n_rows)


def class_weights(class_weight: Mapping[Hashable, float] | str, classes: Labels, sizes: Floats) -> Floats:
    """Each class's weight. "balanced" gives every class the same total, from their ``sizes``."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return sizes.sum() / np.count_nonzero(sizes) / np.where(sizes > 0, sizes, np.inf)
    if not isinstance(class_weight, Mapping):
        raise InputError(f"`class_weight` must be 'balanced' or {{class: weight}}; got {class_weight!r}")
    # As in scikit-learn, spare keys are allowed once every class has its own: a fold may lack a class.
    find = Classes(classes).find
    weights = {find(name): weight for name, weight in class_weight.items()}
    if None in weights and len(weights) <= len(classes):
        strangers = name_some(name for name in class_weight if find(name) is None)
        raise InputError(f"`class_weight` names {strangers}, but the classes are {name_some(classes)}")
    return _amounts([weights.get(position, 1) for position in range(len(classes))], "`class_weight`", len(classes))


def row_times(times: PerRow, rows: Alignment) -> Floats:
    """Numbers as they are, and dates as seconds since 1970. A blank is NaN."""
    column = pd.Series(cells(rows.align(times, "times"), "times"))
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    return (as_times(column) - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def cells(values: PerRow, name: str) -> list[Hashable]:
    """One plain value for each row."""
    values = values.squeeze(axis=1) if isinstance(values, pd.DataFrame) else values
    listed = [cell if pd.api.types.is_scalar(cell) else one_label(cell, name) for cell in _as_list(values)]
    if getattr(values, "ndim", 1) != 1 or not all(map(pd.api.types.is_scalar, listed)):
        raise InputError(f"{name} must hold one value, or a blank, for each row")
    return listed


def is_blank(cell: object) -> bool:
    """Whether a cell is missing, or text with nothing but spaces."""
    return not cell.strip() if isinstance(cell, str) else pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _as_list(values: PerRow) -> list[Hashable]:
    """Python's own numbers and strings; but NumPy's dates stay, which would become bare integers."""
    if isinstance(values, np.ndarray | pd.Series | pd.Index) and values.dtype.kind not in "mM":
        return values.tolist()
    return list(values)


def _amounts(values: object, name: str, count: int, may_vanish: bool = False) -> Floats:
    try:
        amounts = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers") from None
    if amounts.shape != (count,):
        raise InputError(f"{name} must be {count} numbers; got the shape {amounts.shape}")
    if not (valid := np.isfinite(amounts) & (amounts >= 0)).all():
        raise InputError(f"{name} must hold numbers, none negative; got {amounts[valid.argmin()]}")
    if not (may_vanish or amounts.any()):
        raise InputError(f"{name} is all zero: at least one weight must be above zero")
    return amounts
