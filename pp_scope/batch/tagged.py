"""Tags in the columns of files: those to train on, and those that are known of rows to predict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.tags import CELLS, read_cells, training_tags
from pp_scope.io.cells import warn
from pp_scope.io.columns import split_names
from pp_scope.io.table import Table


def tag_columns(table: Table, names: Sequence[str]) -> list[str]:
    """The columns that ``names`` stand for, with those that repeat their names."""
    named = [table.column(name, "`tags`") for name in split_names(names, table)]
    return list(dict.fromkeys([*named, *(column for column, first in table.repeats.items() if first in named)]))


def tagged_tables(tables: Sequence[Table], names: Sequence[str]) -> tuple[list[Table], pd.DataFrame]:
    """As `labelled_tables`, with an indicator frame for the labels."""
    place = f"{' and '.join(table.name for table in tables)}, column {', '.join(map(repr, names))}"
    cells = pd.concat([_cells(table, names) for table in tables], ignore_index=True)
    rows = Alignment(len(cells))
    try:
        tags, matrix = training_tags(cells, rows, tables[0].options.exact_labels, place)
    except InputError as error:
        raise InputError(f"{error} (choose with `tags`)") from None
    for notice in rows.notices:
        warn(str(notice))
    if not (present := ~np.isnan(matrix).all(axis=1)).all():
        first = np.concatenate([table.rows for table in tables])[present.argmin()]
        warn(
            f"{place}: {(~present).sum():,} row(s) have no label, and are left out (first: row {first}); "
            "write [] for a row that has no tag"
        )
    masks = np.split(present, np.cumsum([len(table) for table in tables])[:-1])
    kept = [table.take(mask) for table, mask in zip(tables, masks, strict=True) if mask.any()]
    return kept, pd.DataFrame(matrix[present], columns=[str(tag) for tag in tags])


def known_tag_column(table: Table, column: str, tags: list[Any], random: bool = False) -> NDArray[np.object_]:
    """As `known_column`. A tag that the model lacks is kept only in a ``random`` row, which it makes wrong."""
    place, classes = f"{table.name}, column {column!r}", np.array(tags, object)
    given = read_cells(table.copies(column), classes, place)
    return (given if random else given.without_strangers(place, warn)).cells(classes)


def _cells(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Only columns of different names can be an indicator."""
    named = dict.fromkeys(table.column(name, "`tags`") for name in split_names(names, table))
    if len(named) > 1:
        copies = ((name, number, cells) for name in named for number, cells in enumerate(table.copies(name)))
        return pd.DataFrame({f"{name} ({number + 1})" if number else name: cells for name, number, cells in copies})
    return pd.DataFrame({(CELLS, number): cells for number, cells in enumerate(table.copies(*named))}, dtype=object)
