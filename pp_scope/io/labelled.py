"""The label column of training files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.io.cells import warn
from pp_scope.io.table import Table
from pp_scope.spellings import class_of_each, one_label, refuse_joined_tags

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
    if not exact:
        single = {cell: str(one_label(cell, place)).strip() for cell in dict.fromkeys(cells)}
        cells = [single[cell] for cell in cells]
    classes = class_of_each(cells, place, warn, exact)
    present = np.array([classes[cell] is not None for cell in cells], bool)
    labels = np.array([classes[cell] for cell in cells], object)[present]
    counts, rows = Counter(labels), len(labels)
    if len(counts) < 2:
        found = f"only one class, {next(iter(counts))!r}" if counts else "no labels"
        raise InputError(f"{place}: {found}; at least two classes are needed")
    one_off = sum(count == 1 for count in counts.values())
    if not exact:
        refuse_joined_tags(counts, place)
        numbers = [label for label in counts if not any(map(str.isalpha, label)) and any(map(str.isdigit, label))]
        if (
            numbers == [last := labels[-1]]
            and counts[last] == 1 < len(counts) - 1
            and tables[-1].options.footer_rows is None
        ):
            advice = "pass `footer_rows=1` to skip it, or `footer_rows=0` if it is a class"
            raise InputError(f"{place}: the last label, {last!r}, is the only number, as in a row of totals; {advice}")
        if (one_off == rows and (rows >= 6 or name.casefold() == "id")) or 2 * one_off > rows >= ID_COLUMN_ROWS:
            raise InputError(
                f"{place}: {len(counts):,} different values in {rows:,} rows look like ids, not classes; "
                "choose the label column with `label`, or pass `exact_labels=True` if each is a class"
            )
    if rows < len(cells):
        first = np.concatenate([table.rows for table in tables])[present.argmin()]
        warn(f"{place}: {len(cells) - rows:,} row(s) have no label, and are left out (first: row {first})")
    masks = np.split(present, np.cumsum([len(table) for table in tables])[:-1])
    return [table.take(mask) for table, mask in zip(tables, masks, strict=True) if mask.any()], labels
