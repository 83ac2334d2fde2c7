"""What every reader gives: columns in Arrow's form, each of the type that the file gave it, or else text."""

from __future__ import annotations

import datetime
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pp_scope.errors import ScopeWarning

#: A row's number, as a spreadsheet would show it, and its cells.
NumberedRow = tuple[int, list[str]]
#: Stands for a spreadsheet's formula that has no saved value. It is refused only if its column is used.
UNSAVED = "=..."
TEXT = pa.large_string()
BLOCK_CHARACTERS = 8_000_000


class Cells(NamedTuple):
    """Some rows, and the number of each in its file."""

    data: pa.Table
    rows: NDArray[np.int64]


class Grid(NamedTuple):
    """Column names, then blocks of rows of that width. ``index`` names the columns that were a frame's index."""

    header: list[str]
    blocks: Iterator[Cells]
    separator: str | None = None
    index: Sequence[str] = ()  # type: ignore[assignment]


def batches(rows: Iterator[tuple[int, Any]], size: Any) -> Iterator[tuple[NDArray[np.int64], list[Any]]]:
    """Numbered rows, gathered until their ``size`` adds up to a block's."""
    numbers, batch, total = [], [], 0
    for number, row in rows:
        numbers.append(number)
        batch.append(row)
        if (total := total + size(row)) >= BLOCK_CHARACTERS:
            yield np.array(numbers), batch
            numbers, batch, total = [], [], 0
    if batch:
        yield np.array(numbers), batch


def in_blocks(rows: Iterator[NumberedRow], column: Any = lambda cells: pa.array(cells, TEXT)) -> Iterator[Cells]:
    """Rows of text as blocks, in which a cell takes little more memory than its characters."""
    for numbers, batch in batches(rows, lambda cells: len("".join(cells)) + 8 * len(cells)):
        yield Cells(pa.table({str(at): column(cells) for at, cells in enumerate(zip(*batch, strict=True))}), numbers)


def typed(values: Sequence[Any], decimal: str | None = None) -> pa.Array:
    """Python's values as numbers, dates or vectors if they all are that, and otherwise as text."""
    kinds = {type(value) for value in values if value is not None and value == value}
    if kinds <= {int, float} or kinds in ({list}, {datetime.datetime}):
        try:
            if (column := pa.array(values, from_pandas=True)).type.num_fields == 0 or is_vector(column.type):
                return column
        except (pa.ArrowException, OverflowError):
            pass
    return pa.array([cell_text(value, decimal) for value in values], TEXT)


def stacked(blocks: Sequence[Cells], decimal: str | None) -> Cells:
    """One block, without copying. A column whose types cannot be reconciled becomes text."""
    tables = [block.data for block in blocks]
    for at, name in enumerate(tables[0].column_names):
        try:
            pa.unify_schemas([pa.schema([table.field(at)]) for table in tables], promote_options="permissive")
        except pa.ArrowException:
            tables = [table.set_column(at, name, pa.array(as_texts(table[at], decimal), TEXT)) for table in tables]
    return Cells(pa.concat_tables(tables, promote_options="permissive"), np.concatenate([b.rows for b in blocks]))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_vector(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and is_number(kind.value_type)


def as_texts(column: pa.ChunkedArray, decimal: str | None = None) -> list[str]:
    """`cell_text` of each cell."""
    if column.type == TEXT:
        return list(column.fill_null("").to_numpy())
    if pa.types.is_floating(column.type):  # by way of NumPy's text, or the float32 0.1 would be 0.10000000149
        return [cell_text(float(text), decimal) for text in column.to_numpy().astype(str)]
    return [cell_text(value, decimal) for value in column.to_pylist()]


def cell_text(value: object, decimal: str | None = None) -> str:
    """A typed value as a person would have typed it. Numbers take the decimal mark that the user named."""
    if value is None or value != value:
        return ""
    if isinstance(value, float | Decimal):
        text = str(value) if isinstance(value, float) else re.sub(r"(\.\d+?)0+$", r"\1", f"{value:f}")
        return text.removesuffix(".0").replace(".", decimal or ".")
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)


def name_key(name: str) -> str:
    """Column names match whatever their case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\u200b-]+", "", unicodedata.normalize("NFKC", name).casefold())


def distinct_names(header: Iterable[str]) -> dict[str, str]:
    """Distinct names, and what each was before a repeat got its number. A blank one is named by its position."""
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        name = base = " ".join(cell.replace("\u200b", "").split()) or f"column {position}"
        copy = 1
        while name in names:
            name = f"{base} ({(copy := copy + 1)})"
        names[name] = base
    return names


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def is_prose(cells: Sequence[str]) -> bool:
    """Whether most filled cells have four words or more, or over 40 characters."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(cell.count(" ") >= 3 or len(cell) > 40 for cell in filled) > len(filled)


def warn(message: str) -> None:
    warnings.warn(message, ScopeWarning, stacklevel=3)
