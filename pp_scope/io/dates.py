"""Dates as people, spreadsheets and logs write them, by dateutil. Times with an offset are converted to UTC.

dateutil would settle the order of day and month anew in each cell, so that is done here, once for a column.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache

from dateutil import parser

from pp_scope.io.options import DATE_ORDERS

_NUMERIC = re.compile(r"(?<![\d:.])(\d{1,4})(?:[./-] ?(\d\d?)[./-] ?| (\d\d?) (?=\d{4}))(\d{1,4})(?![\d:])\.?,?")
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"CET": 1, "CEST": 2, "BST": 1, "JST": 9, "UTC": 0, "GMT": 0, "Z": 0}
_EXCEL_EPOCH, _UNIX_EPOCH = datetime(1899, 12, 30), datetime(1970, 1, 1)


def unordered_day(cell: str) -> str | None:
    """The part of a cell, such as 01/02/2024, whose meaning depends on the order of day and month."""
    match = _NUMERIC.search(cell)
    return match[0] if match and len(match[1]) <= 2 else None


def possible_orders(days: Iterable[str]) -> list[str]:
    """The orders under which the most of these are dates.

    A short year can nearly always be read as coming first. That is ruled out where it would spread the
    dates further apart, as it does for 15/03/24 and 16/03/24, unless they have the dashes of ISO dates.
    """
    days = set(days)
    fits = {order: [date for day in days if (date := parse_date(day, order))] for order in DATE_ORDERS}
    spans = {o: max(fit) - min(fit) for o, fit in fits.items() if fit and len(fit) == max(map(len, fits.values()))}
    if "ymd" in spans and len(spans) > 1 and not any("-" in day for day in days):
        rival = min(span for order, span in spans.items() if order != "ymd")
        if spans["ymd"] > rival or (spans["ymd"] == rival and all("." in day for day in days)):
            del spans["ymd"]
    return list(spans) or ["dmy", "mdy"]


def is_date(cell: str) -> bool:
    """Is it a date in some order? Bare digits are not taken for one, since codes such as 01234 would pass."""
    return not cell.strip().isdigit() and any(parse_date(cell, order) for order in DATE_ORDERS)


def parse_date(cell: str, order: str) -> datetime | None:
    """The moment that the cell spells, or None. ``order`` matters only for an `unordered_day`."""
    with suppress(ValueError, ArithmeticError, KeyError):
        if len(text := " ".join(cell.split()).removeprefix("'")) <= 80:
            moment = (
                _from_number(text.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", text) else _parse(text, order)
            )
            return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return None


def _parse(text: str, order: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    text = re.sub(r"(\d{4}) ?[年년] ?(\d+) ?[月월] ?(\d+) ?[日일]", r"\1-\2-\3 ", text)
    # dateutil reads GMT+2 as two hours behind, as POSIX does; people and JavaScript mean ahead.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$", "", text)
    if match := _NUMERIC.search(text):
        parts = dict(zip("ymd" if len(match[1]) > 2 else order, filter(None, match.groups()), strict=False))
        year = datetime.strptime(parts["y"], "%Y" if len(parts["y"]) > 2 else "%y").year
        rest = text[: match.start()] + " " + text[match.end() :].removeprefix("T")
        return datetime.combine(datetime(year, int(parts["m"]), int(parts["d"])), _clock(rest))
    # It also fills whatever is missing from a default, so a date must come out the same under two.
    one = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_offset)
    if one != parser.parse(text, default=datetime(2004, 3, 1), tzinfos=_offset, dayfirst=not text[:4].isdigit()):
        raise ValueError(text)
    return one


@lru_cache(maxsize=86_400)
def _clock(text: str) -> time:
    """The time in what stands around a day. dateutil is slow, but a column's times of day repeat."""
    return parser.parse(f"1 Jan 2000 {text}", tzinfos=_offset).timetz()


def _offset(zone: str | None, seconds: int | None) -> int | None:
    return 3600 * _ZONES[zone] if zone and seconds is None else seconds


def _from_number(text: str) -> datetime:
    """The count of digits tells a year, an Excel serial, a packed date and Unix time apart."""
    digits = len(text.partition(".")[0])
    pattern = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}.get(digits)
    if pattern and "1500" <= text[:4] <= "2100":  # 240301 is not January of 2403.
        return datetime.strptime(text.removesuffix(".0"), pattern)
    if digits == 5:
        return _EXCEL_EPOCH + timedelta(seconds=round(float(text) * 86400))
    per_second = {9: 1, 10: 1, 12: 1e3, 13: 1e3, 15: 1e6, 16: 1e6, 18: 1e9, 19: 1e9}[digits]
    return _UNIX_EPOCH + timedelta(seconds=float(text) / per_second)
