"""Cells as text: what every reader gives, and how names and ids are compared."""

from __future__ import annotations

import datetime
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from pp_scope.errors import ScopeWarning

#: A row's number, as a spreadsheet would show it, and its cells.
NumberedRow = tuple[int, list[str]]
#: Stands for a spreadsheet's formula that has no saved value. It is refused only if its column is used.
UNSAVED = "=..."


class Grid(NamedTuple):
    """What every reader gives: column names, then rows of that width."""

    header: list[str]
    rows: Iterator[NumberedRow]
    separator: str | None = None


class Numeral(str):
    """A number in JSON, as typed: an id of 1.10, or of twenty digits, would not survive as a float."""


def cell_text(value: object, decimal: str | None = None) -> str:
    """A typed value as a person would have typed it. Numbers take the decimal mark that the user named."""
    if type(value) is str:
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, Decimal):
        value = Numeral(re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", f"{value:f}"))
    if isinstance(value, float):
        value = Numeral(str(value).removesuffix(".0"))
    if isinstance(value, Numeral):
        return str(value).replace(".", decimal or ".")
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)


def name_key(name: str) -> str:
    """Column names match whatever their case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\u200b-]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def is_prose(cells: Sequence[str]) -> bool:
    """Whether most filled cells have four words or more, or over 40 characters."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(cell.count(" ") >= 3 or len(cell) > 40 for cell in filled) > len(filled)


def warn(message: str) -> None:
    warnings.warn(message, ScopeWarning, stacklevel=3)
