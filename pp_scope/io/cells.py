"""What a cell says, as people, spreadsheets and instruments write it: its text, its number, and a column's name."""

from __future__ import annotations

import datetime
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence, Sized
from decimal import Decimal
from functools import partial
from itertools import islice
from statistics import mode
from uuid import UUID

import pyarrow as pa

from pp_scope.spellings import whole

TEXT = pa.large_string()
text_array = partial(pa.array, type=TEXT)
#: Stands for a spreadsheet's formula that has no saved value. It is refused only if its column is used.
UNSAVED = "=..."
#: A whole number with a zero in front, such as 007, is a code.
PADDED = r"^\s*0\d+\s*$"

_PLAIN = str.maketrans("−–\u00a0\u202f\u2009’", "--   '")
_PLAIN |= {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # Full-width forms, as East Asian keyboards type.
_USUAL = re.compile(r"(?ai)[+-]?(\d+(\.\d*)?(e[+-]?\d+)?|inf(inity)?)")
_CURRENCY = re.compile(r"\s*[$€£¥₹]\s*")
#: A decimal mark is sought in this many cells, until this many have shown one.
MARKED_CELLS, _VOTES = 2000, 25
_TRUTHS = {"true": "1", "false": "0"}
_NUMBERS = {
    decimal: re.compile(
        rf"([+-]?(?:[1-9]\d{{0,2}}(?:(?:[{group} ']\d{{3}})+|(?:[{group}]\d\d)+[{group}]\d{{3}})(?:[{decimal}]\d*)?"
        rf"|(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:(?:[eE][+-]?|D[+-])\d+)?))"
        # Then comes its unit, such as mV, °C, %RH, m/s2 or deg C.
        r" ?(?![eED]-?\d)(%|(?:% ?|° ?)?[^\W\d_][\w/^·*°.-]{0,11}(?: [^\W\d_][\w/^-]{0,3})?|[°℃℉‰]|)"
    )
    for decimal, group in (".,", ",.")
}


def quantity(cell: str, decimal: str) -> tuple[float, str] | None:
    """The number that the cell spells with this decimal mark, and the unit after it or ""; or else None."""
    if _USUAL.fullmatch(cell) and (decimal == "." or "." not in cell):
        return float(cell), ""
    if len(cell) > 400:
        return None
    text = _CURRENCY.sub("", cell.translate(_PLAIN).strip().removeprefix("'"), count=1)
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)  # Accountants' negative numbers.
    if not (found := _NUMBERS[decimal].fullmatch(_TRUTHS.get(text.lower(), text))):
        return None
    value = float(re.sub(r"[ '.]" if decimal == "," else r"[ ',]", "", found[1]).replace(",", ".").replace("D", "e"))
    return (value / 100, "") if found[2] == "%" else (value, found[2])


def decimal_evidence(cells: Iterable[str]) -> str | None:
    """The decimal mark that the first telling cells show most often. 1,5 tells, and 1,500 does not."""
    marked = islice(filter(re.compile("[.,]").search, cells), MARKED_CELLS)
    fitting = ("".join(mark for mark in ".," if quantity(cell, mark)) for cell in marked)
    votes = list(islice(filter({".", ","}.__contains__, fitting), _VOTES))
    return mode(votes) if votes else None


def cell_text(value: object, decimal: str | None = None) -> str:
    """A typed value as a person would have typed it. Numbers take the decimal mark that the user named."""
    if value is None or (not isinstance(value, Sized) and value != value):
        return ""
    if isinstance(value, float | Decimal):
        text = str(value) if isinstance(value, float) else re.sub(r"(\.\d+?)0+$", r"\1", f"{value:f}")
        return text.removesuffix(".0").replace(".", decimal or ".")
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bytes):  # Databases keep a UUID as its 16 bytes.
        is_uuid = len(value) == 16 and not value.decode(errors="surrogateescape").isprintable()
        return str(UUID(bytes=value)) if is_uuid else value.decode(errors="backslashreplace")
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)


def as_texts(column: pa.ChunkedArray, decimal: str | None = None) -> list[str]:
    """`cell_text` of each cell."""
    if column.type == TEXT:
        return list(column.fill_null("").to_numpy())
    if pa.types.is_floating(column.type):  # by way of NumPy's text, or the float32 0.1 would be 0.10000000149
        return [cell_text(float(text), decimal) for text in column.to_numpy().astype(str)]
    return [cell_text(value, decimal) for value in column.to_pylist()]


def is_number(kind: pa.DataType) -> bool:
    """A truth counts as one."""
    return bool(re.match(r"u?int\d|(half)?float|double|decimal|bool", str(kind)))


def is_vector(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and is_number(kind.value_type)


def is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def name_key(name: str) -> str:
    """Column names match whatever their case, spaces, hyphens and underscores, and 1100.0 is 1100."""
    return re.sub(r"[\s_\u200b]|(?!^)-", "", whole(unicodedata.normalize("NFKC", name).casefold().strip()))


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored a frame's index. They are no features."""
    listed = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name in listed or re.fullmatch(r"__index_level_\d+__", name)]
