"""A file's cells as typed columns, with the decimal marks and date orders that every command understands."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import pandas as pd

from pp_scope.context.columns import MAX_UNBINNED, is_ordered, typed
from pp_scope.io import Table
from pp_scope.io.dates import is_date
from pp_scope.io.numbers import is_missing


def as_frame(table: Table, as_text: Collection[str], weight: str | None) -> pd.DataFrame:
    def column(name: str) -> Any:
        if name == weight:
            return table.numbers(name)
        return table.categories(name) if name in as_text else _guessed(table, name)

    return pd.DataFrame({name: column(name) for name in table.columns})


def _guessed(table: Table, name: str) -> Any:
    # Plain numbers, by far the commonest, are parsed in bulk.
    if table.options.decimal is None and table.separator != ";":
        values = typed(table.cells[name])
        if is_ordered(values):
            return values.array
    if table.is_numeric(name):
        return table.numbers(name, allow_missing=True)
    cells = table.categories(name)
    first = [cell for cell in pd.unique(cells)[:100] if not is_missing(cell)]
    return table.dates(name, allow_missing=True) if len(first) > MAX_UNBINNED and all(map(is_date, first)) else cells
