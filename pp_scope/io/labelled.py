"""The label column of a training file."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.io.cells import warn
from pp_scope.io.table import Table

ID_COLUMN_ROWS = 20  # From this many rows on, a column that is mostly one-off values is no label.


def labelled_rows(table: Table, column: str = "label") -> tuple[Table, NDArray[np.object_]]:
    """The rows that have a label, and those labels as typed but for spaces around them.

    Warns of rows with no label and of labels that look alike; refuses an id column and a single class.
    """
    column = table.column(column, "`label`")
    labels = table.categories(column)
    present = labels != ""
    counts = Counter(labels[present])
    rows = int(present.sum())
    place = f"{table.name}, column {column!r}"
    if len(counts) < 2:
        found = f"only one class, {next(iter(counts))!r}" if counts else "no labels"
        raise InputError(f"{place}: {found}; at least two classes are needed")
    one_off = sum(count == 1 for count in counts.values())
    named_id = column.casefold() == "id" and one_off == rows
    if named_id or (rows >= ID_COLUMN_ROWS and 2 * one_off > rows) or (rows >= 6 and one_off == rows):
        raise InputError(
            f"{place}: {len(counts):,} different values in {rows:,} rows look like ids, not classes; "
            "choose the label column with `label`"
        )
    if rows < len(table):
        first = table.cells.index[int(np.argmin(present))]
        warn(f"{place}: {len(table) - rows:,} row(s) have no label, and are left out (first: row {first})")
    _warn_of_lookalikes({cell for cell in table.text(column) if cell.strip()}, place)
    return table.take(present), labels[present]


def _warn_of_lookalikes(typed: set[str], place: str) -> None:
    groups = defaultdict(list)
    for label in sorted(typed):
        groups["".join(unicodedata.normalize("NFKC", label).split()).casefold().rstrip(".")].append(label)
    alike = [" and ".join(map(repr, group)) for group in groups.values() if len(group) > 1]
    if alike:
        listed = "; ".join(alike[:5]) + "; ..." * (len(alike) > 5)
        warn(
            f"{place}: labels differ only by case, spaces, character width or a final period: {listed}. "
            "Spaces around a label are dropped; any other difference makes another class"
        )
