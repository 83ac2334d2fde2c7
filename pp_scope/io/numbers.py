"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

_PLAIN = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
_PLAIN |= {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}  # Full-width forms, as East Asian keyboards type.
_USUAL = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]*)?(?:e-[0-9]+)?")
_SURELY_POINT = re.compile(r"-?0\.[0-9]+")
_CURRENCY = re.compile(r"\s*[$€£¥₹]\s*")


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group} ']\d{{3}})+|(?:[{group}]\d\d)+[{group}]\d{{3}})"
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def parse_number(cell: str, decimal: str) -> float | None:
    """The finite number that the cell spells with this decimal mark, or None."""
    if decimal == "." and _USUAL.fullmatch(cell):
        return float(cell)
    text = _CURRENCY.sub("", cell.translate(_PLAIN).strip().removeprefix("'"), count=1)
    percent = text.endswith("%")
    text = text.removesuffix("%").rstrip()
    if text.startswith("(") and text.endswith(")"):  # Accountants' negative numbers.
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if len(text) > 400 or not _PATTERNS[decimal].fullmatch(text):
        return None
    value = float(re.sub(r"[ '.]" if decimal == "," else r"[ ',]", "", text).replace(",", "."))
    return (value / 100 if percent else value) if math.isfinite(value) else None


def decimal_evidence(cells: Iterable[str]) -> str | None:
    """The decimal mark under which more of the cells are numbers, or None if that does not settle it."""
    marked = [cell for cell in cells if len(cell) < 50 and ("." in cell or "," in cell)]
    if not any("," in cell for cell in marked) and any(map(_SURELY_POINT.fullmatch, marked)):
        return "."
    point, comma = (sum(parse_number(cell, mark) is not None for cell in marked) for mark in ".,")
    return None if point == comma else "." if point > comma else ","
