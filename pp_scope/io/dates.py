"""Dates as people, spreadsheets and logs write them. Times with an offset are converted to UTC."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from dateutil import parser

_NUMERIC = re.compile(r"(\d{1,4})[./-] ?(\d{1,2})[./-] ?(\d{1,4})\.?(?:[\sT,]+(.+))?")
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"CET": 1, "CEST": 2, "BST": 1, "JST": 9, "UTC": 0, "GMT": 0, "Z": 0}
_EXCEL_EPOCH, _UNIX_EPOCH = datetime(1899, 12, 30), datetime(1970, 1, 1)


def needs_order(cell: str) -> bool:
    """Is this a date such as 01/02/2024, whose meaning depends on the order of day and month?"""
    match = _NUMERIC.fullmatch(cell.strip())
    return match is not None and len(match[1]) <= 2


def likeliest_orders(cells: Iterable[str]) -> list[str]:
    """The orders under which the most cells are dates. A short year seldom comes first."""
    days = {re.split(r"[\sT,]+(?=\d+:)", cell.strip())[0] for cell in cells}
    fits = {order: sum(parse_date(day, order) is not None for day in days) for order in ("dmy", "mdy", "ymd")}
    best = [order for order, count in fits.items() if count == max(fits.values())]
    dashed = all(re.fullmatch(r"\d\d-\d\d-\d\d", day) for day in days)
    return best if dashed or best == ["ymd"] else [order for order in best if order != "ymd"]


def parse_date(cell: str, order: str) -> datetime | None:
    """The moment that the cell spells, or None. ``order`` matters only where `needs_order` holds."""
    try:
        moment = _parse(" ".join(cell.split()).removeprefix("'"), order)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, ArithmeticError):
        return None


def _parse(text: str, order: str) -> datetime:
    if len(text) > 80:
        raise ValueError(text)
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        return _from_number(text.replace(",", "."))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    text = re.sub(r"(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日일]", r"\1-\2-\3 ", text).strip()
    if match := _NUMERIC.fullmatch(text):
        parts = dict(zip("ymd" if len(match[1]) > 2 else order, match.groups(), strict=False))
        year = datetime.strptime(parts["y"], "%Y" if len(parts["y"]) > 2 else "%y").year
        text = f"{datetime(year, int(parts['m']), int(parts['d'])):%Y-%m-%d} {match[4] or ''}"
    # dateutil reads GMT+2 as two hours behind, as POSIX does; people and JavaScript mean ahead.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$", "", text)
    # It also fills whatever is missing from a default, so a date must come out the same under two.
    one, other = (
        parser.parse(text, default=datetime(year, month, 1), tzinfos=_offset) for year, month in ((2000, 1), (2004, 3))
    )
    if one != other:
        raise ValueError(text)
    return one


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if seconds is None and zone is not None:
        if zone not in _ZONES:
            raise ValueError(zone)
        return 3600 * _ZONES[zone]
    return seconds


def _from_number(text: str) -> datetime:
    """The count of digits tells a year, an Excel serial, a packed date and Unix time apart."""
    digits = len(text.partition(".")[0])
    packed = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
    if digits in packed:
        return datetime.strptime(text.removesuffix(".0"), packed[digits])
    if digits == 5:
        return _EXCEL_EPOCH + timedelta(seconds=round(float(text) * 86400))
    for power, widths in enumerate([(9, 10), (12, 13), (15, 16), (18, 19)]):
        if digits in widths:
            return _UNIX_EPOCH + timedelta(seconds=float(text) / 1000**power)
    raise ValueError(text)
