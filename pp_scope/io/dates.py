"""Dates as people, spreadsheets and logs write them. Times with an offset are converted to UTC.

Every part of a cell must be understood, and a column is read by the one format that fits it.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from statistics import multimode

#: The moment that a cell spells in each format that fits it: an order of `DATE_ORDERS`, or one of those below.
Readings = dict[str, datetime]
#: With the year first or the month in words.
PLAIN = "plain"

_NUMBER = re.compile(r"\d+([.,]\d+)?")
_ISO = re.compile(r"\d{4}-?(\d\d-?\d\d|W\d\d(-?\d)?)(T\d.*| \d\d(:.*)?)?")
_PERIOD = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d|(\d{4})-?Q([1-4])")  # as pandas writes a week or a quarter
_CLOCK = re.compile(
    r"(?<!\d)([01]?\d|2[0-3]|24(?=[:0.]+(?![\d:.])))"  # Only 24:00 itself ends a day.
    r"(?::([0-5]\d)(?::((?:[0-5]\d|(?<=59:)60)(?:[.,]\d+)?))?|(?= ?[ap]\.?m\b))(?![\d:]) ?(?:([ap])\.?m\b\.?)?"
    r" ?(z\b|ut\b|[a-z]{2,3}t\b|utc)? ?(?:([+-])(\d\d?):?(\d\d)?\b(?: [a-z]{2,3}[tc]\b)?)?"
)
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_ZONES |= {"cet": 1, "cest": 2, "bst": 1, "jst": 9, "utc": 0, "ut": 0, "gmt": 0, "z": 0, "": 0}
_FILLER = re.compile(
    r"\b(at|of|(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?)\b|(?<=\d)(st|nd|rd|th|t)\b|(?<=sep)t\b"
)
_NAMED_DAYS = ["%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %b"]
_PLAIN_DAYS = ["%Y %m %d", "%Y %m", "%m %Y", *_NAMED_DAYS, *(day.replace("%b", "%B") for day in _NAMED_DAYS)]
_ORDERED_DAYS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}


def readings(cell: str, order: str | None = None) -> Readings:
    """Empty if the cell is no date. Where the ``order`` is given, a date in it is as plain as any."""
    text = " ".join(cell[:200].split()).removeprefix("'")
    if _NUMBER.fullmatch(text):
        return _from_number(text.replace(",", "."))
    if period := _PERIOD.fullmatch(text):
        text = period[1] or f"{period[2]}-{3 * int(period[3]) - 2}"
    with suppress(ValueError, OverflowError):
        if _ISO.fullmatch(text):
            moment = datetime.fromisoformat(text)
            return {PLAIN: moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())}
    text = re.sub(r"(?<=\d)t(?=\d)|\([^\d]*\)$|\[\D*\]$", " ", text.lower())
    with suppress(KeyError, ValueError, OverflowError):
        time = _time(*clock.groups("")) if (clock := _CLOCK.search(text)) else timedelta()
        return {name: day + time for name, day in _days(_CLOCK.sub(" ", text, 1), order).items()}
    return {}


def _time(
    hours: str, minutes: str, seconds: str, half: str, zone: str, sign: str, zone_hours: str, zone_minutes: str
) -> timedelta:
    """From midnight in UTC. An unknown zone raises KeyError, and 13 am ValueError."""
    hour = datetime.strptime(f"{int(hours) or 12}{half}m", "%I%p").hour if half else int(hours)
    ahead = int(sign + zone_hours) + int(sign + (zone_minutes or "0")) / 60 if sign else _ZONES[zone]
    return timedelta(hours=hour - ahead, minutes=int(minutes or 0), seconds=float(seconds.replace(",", ".") or 0))


def fitting_formats(cells: dict[str, Readings]) -> list[str]:
    """The formats that fit the most cells. Only orders of day, month and year can tie.

    A short year can nearly always be read as coming first. That is ruled out where it would spread the
    dates further apart, as it does for 15/03/24 and 16/03/24, unless they have the dashes of ISO dates.
    """

    def span(name: str) -> int:
        days = [found[name].toordinal() for found in cells.values() if name in found]
        return max(days) - min(days)

    best, text = multimode(chain(*cells.values())), " ".join(cells)
    if not set(best) <= _ORDERED_DAYS.keys():
        return best[:1]
    if best[1:] and best[-1] == "ymd" and not re.search(r"\d-\d\d?-", text):
        has_dots = bool(re.search(r"\d\. ?\d+\.", text))  # They settle a tie.
        return best[:-1] if span("ymd") + has_dots > min(map(span, best[:-1])) else best
    return best


def is_date(cell: str) -> bool:
    """Is it a date in some format? Bare numbers are not taken for one, since codes such as 01234 would pass."""
    return not _NUMBER.fullmatch(cell) and bool(readings(cell))


@lru_cache(maxsize=2**14)
def _days(text: str, order: str | None) -> Readings:
    words = " ".join(re.findall(r"[a-z]+|\d+|[^\s,./:年月日년월일-]", _FILLER.sub(" ", text)))
    formats = {PLAIN: _PLAIN_DAYS + _ORDERED_DAYS.get(order, [])} if order else {PLAIN: _PLAIN_DAYS} | _ORDERED_DAYS
    return {name: day for name, patterns in formats.items() if (day := _parsed(words, patterns))}


def _parsed(text: str, patterns: list[str]) -> datetime | None:
    for pattern in patterns:
        with suppress(ValueError):
            return datetime.strptime(text, pattern)
    return None


def _from_number(text: str) -> Readings:
    """The count of digits tells a packed date such as 202403011015, an Excel serial and Unix time apart."""
    found, digits = {}, len(text.partition(".")[0])
    if digits in (4, 6, 8, 10, 12, 14) and "1500" <= text[:4] <= "2100":  # 240301 is not January of 2403.
        padded = text.removesuffix(".0") + "0101000000"[digits - 4 :]
        packed = _parsed(re.sub(r"(?<=\d{4})(\d\d)", r" \1", padded), ["%Y %m %d %H %M %S"])
        if packed and (digits < 10 or packed.year > 1969):
            found[f"packed in {digits} digits"] = packed
    if digits == 5:
        found["Excel"] = datetime(1899, 12, 30) + timedelta(seconds=round(float(text) * 86400))
    if digits in (9, 10, 12, 13, 15, 16, 18, 19):
        per_second = 1000 ** (digits // 3 - 3)
        found[f"Unix / {per_second}"] = datetime(1970, 1, 1) + timedelta(0, float(text) / per_second)
    return found
