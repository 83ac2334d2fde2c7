"""Readers for the original Reuters-21578 and WebKB archives. Nothing is unpacked to disk."""

from __future__ import annotations

import html
import re
import tarfile
from collections.abc import Collection, Iterator
from datetime import datetime
from pathlib import Path, PurePosixPath

import pandas as pd

from comparisons.data import SCHOOLS

TOPICS = ("crude", "grain", "money-fx", "trade")
PAGE_TYPES = ("course", "faculty", "project", "student")

_STORY = re.compile(r"<REUTERS ([^>]*)>(.*?)</REUTERS>", re.DOTALL)
_DATE = re.compile(r"(\d+)-([A-Z]{3})-(\d{4})(?:\s+(\d\d):(\d\d):(\d\d))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_HEADERS = re.compile(r"\A(?:HTTP/.*\n)?(?:[\w -]*:.*\n)+\s*")


def read_reuters(path: Path) -> pd.DataFrame:
    """Every story, by id: ``id``, ``date``, ``topics``, ``modapte`` (is it in that split?) and ``text``.

    The text is the title and the body. A date whose time of day is garbled keeps its day.
    """
    stories = []
    for _, content in _files(path, "reut2-*.sgm"):
        for attributes, story in _STORY.findall(content):
            fields = dict(re.findall(r'(\w+)="([^"]*)"', attributes))
            parts = [_element(story, "TITLE"), _element(story, "BODY")]
            text = "\n".join(parts) if any(parts) else _element(story, "TEXT")
            stories.append(
                {
                    "id": int(fields["NEWID"]),
                    "date": _date(_element(story, "DATE")),
                    "topics": re.findall(r"<D>(.*?)</D>", _element(story, "TOPICS")),
                    "modapte": fields["TOPICS"] == "YES" and fields["LEWISSPLIT"] != "NOT-USED",
                    "text": html.unescape(text).strip(),
                }
            )
    return pd.DataFrame(stories).sort_values("id", ignore_index=True)


def single_topic(stories: pd.DataFrame, topics: Collection[str] = TOPICS) -> pd.DataFrame:
    """The ModApte stories with exactly one of the topics, oldest first: ``id, date, label, text``."""
    found = stories["topics"].map(lambda own: sorted(set(own) & set(topics)))
    rows = stories.assign(label=found.str[0])[stories["modapte"] & (found.str.len() == 1)]
    return rows.sort_values(["date", "id"], ignore_index=True)[["id", "date", "label", "text"]]


def read_webkb(path: Path) -> pd.DataFrame:
    """The four schools' pages of the four types: ``scope``, ``label``, ``page`` and ``html`` (no headers)."""
    pages = [
        (name.parts[-2], name.parts[-3], name.name, _HEADERS.sub("", content))
        for name, content in _files(path, "webkb/*/*/*")
        if name.parts[-2] in SCHOOLS and name.parts[-3] in PAGE_TYPES
    ]
    return pd.DataFrame(sorted(pages), columns=["scope", "label", "page", "html"])


def _files(path: Path, pattern: str) -> Iterator[tuple[PurePosixPath, str]]:
    if not path.exists():
        raise SystemExit(f"{path} is missing; set PP_SCOPE_DATA to the folder that holds the archives")
    found = False
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if member.isfile() and name.match(pattern) and (stream := archive.extractfile(member)):
                found = True
                yield name, stream.read().decode("latin-1")
    if not found:
        raise SystemExit(f"{path} holds no file named like {pattern}")


def _element(story: str, tag: str) -> str:
    match = re.search(rf"<{tag}\b[^>]*>(.*?)</{tag}>", story, re.DOTALL)
    return match[1] if match else ""


def _date(text: str) -> datetime | None:
    match = _DATE.search(text)
    if match is None:
        return None
    day, month, year, *clock = match.groups("0")
    hour, minute, second = map(int, clock)
    return datetime(int(year), _MONTHS.index(month) + 1, int(day), hour, minute, second)
