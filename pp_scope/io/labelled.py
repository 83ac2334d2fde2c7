"""The label column of training files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError, warn
from pp_scope.io.table import Table
from pp_scope.spellings import training_classes

ID_COLUMN_ROWS = 20  # From this many rows on, a column that is mostly one-off values is no label.


def labelled_rows(table: Table, column: str = "label") -> tuple[Table, NDArray[np.object_]]:
    """The rows that have a label, and those labels. Warns of the others; refuses an id column and a single class."""
    [table], labels = labelled_tables([table], column)
    return table, labels


def labelled_tables(tables: Sequence[Table], column: str) -> tuple[list[Table], NDArray[np.object_]]:
    """`labelled_rows` of several files, judged together, since a file of corrections may hold each class once."""
    name, exact = tables[0].column(column, "`label`"), tables[0].options.exact_labels
    place = f"{' and '.join(table.name for table in tables)}, column {name!r}"
    cells = [cell for table in tables for cell in table.categories(table.column(column, "`label`"))]
    classes = training_classes(cells, place, warn, exact)
    found = np.array([None if label is None else str(label).strip() for label in classes], object)
    counts = Counter(labels := found[present := np.not_equal(found, None)])  # type: ignore[call-overload]
    rows, one_off = len(labels), sum(count == 1 for count in counts.values())
    if len(counts) < 2:
        only = f"only one class, {labels[0]!r}" if counts else "no labels"
        raise InputError(f"{place}: {only}; at least two classes are needed")
    is_id = (one_off == rows and (rows >= 6 or name.casefold() == "id")) or 2 * one_off > rows >= ID_COLUMN_ROWS
    if is_id and not exact:
        raise InputError(
            f"{place}: {len(counts):,} different values in {rows:,} rows look like ids, not classes; "
            "choose the label column with `label`, or pass `exact_labels=True` if each is a class"
        )
    numbers = [label for label in counts if re.fullmatch(r"\W*\d[\W\d]*", label)]
    advice = tables[-1].footer_advice(int(present[::-1].argmax()) + 1)
    if advice and numbers == [last := labels[-1]] and counts[last] == 1 < len(counts) - 1 and not exact:
        raise InputError(f"{place}: the last label, {last!r}, is the only number{advice}, or else `exact_labels=True`")
    if rows < len(cells):
        first = np.concatenate([table.rows for table in tables])[present.argmin()]
        warn(f"{place}: {len(cells) - rows:,} row(s) have no label, and are left out (first: row {first})")
    masks = np.split(present, np.cumsum([len(table) for table in tables])[:-1])
    return [table.take(mask) for table, mask in zip(tables, masks, strict=True) if mask.any()], labels
