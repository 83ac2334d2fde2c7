"""Formats of one record to a line or object: JSON Lines, a JSON array, and svmlight."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io.grid import Record, Rows
from pp_scope.io.options import ReadOptions
from pp_scope.io.typed import cell_text

SVMLIGHT_PAIR = r"\d{1,18}:[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_SVMLIGHT_LINE = re.compile(r"(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?(.*)")
_PAIR = re.compile(SVMLIGHT_PAIR, re.ASCII)
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE = re.compile(r"\s*")

Lines = Callable[[], Iterator[str]]
"""Gives a file's lines from its start, each time it is called."""


def read_json(lines: Lines, name: str, options: ReadOptions) -> Rows:
    """Objects need not share their keys, so a first pass collects the columns."""
    names = list({key: None for _, record in _objects(lines, name, options) for key in record})
    records = ((number, [record.get(key, "") for key in names]) for number, record in _objects(lines, name, options))
    return names, records


def _objects(lines: Lines, name: str, options: ReadOptions) -> Iterator[tuple[int, dict[str, str]]]:
    # Numbers stay as typed: an id of 1.10, or of twenty digits, would not survive as a float.
    decoder = json.JSONDecoder(
        parse_int=str,
        parse_float=lambda text: text.replace(".", options.decimal or "."),
        parse_constant=lambda text: "" if text == "NaN" else text,
        strict=False,
    )
    first = next((line.strip() for line in lines() if line.strip()), "")
    whole = first.startswith("[") or first == "{"
    number = 0
    for line, text in [(1, "".join(lines()))] if whole else enumerate(lines(), 1):
        for value in _values(decoder, text.rstrip(), line, name):
            number = number + 1 if whole else line
            if not isinstance(value, dict):
                raise InputError(f'{name}, row {number}: expected an object such as {{"text": "..."}}')
            if value:
                yield number, dict(_flatten(value, ""))


def _values(decoder: json.JSONDecoder, text: str, line: int, name: str) -> Iterator[Any]:
    """The JSON values that follow one another in the text, with arrays opened."""
    position = 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            place = f"{name}, line {line + error.lineno - 1}, character {error.colno}"
            raise InputError(f"{place}: not valid JSON ({error.msg.removesuffix(' at')})") from None
        except RecursionError:
            raise InputError(f"{name}, line {line}: the JSON is nested too deeply") from None
        position += text[position : position + 1] == ","
        yield from value if isinstance(value, list) else [value]


def _flatten(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _flatten(value, f"{prefix}{key}.")
        else:  # Half an emoji, left by cutting a text short, cannot be written as UTF-8.
            yield _SURROGATE.sub("\ufffd", prefix + key), _SURROGATE.sub("\ufffd", cell_text(value, None))


def read_svmlight(lines: Lines, name: str) -> Rows:
    """Columns ``label``, ``qid`` and ``features``; `Table.matrix` turns the last into a sparse matrix."""

    def records() -> Iterator[Record]:
        for number, line in enumerate(lines(), 1):
            content = " ".join(line.partition("#")[0].split())
            if content:
                label, group, features = _SVMLIGHT_LINE.fullmatch(content).groups("")  # type: ignore[union-attr]
                for pair in features.split():
                    if not _PAIR.fullmatch(pair):
                        raise InputError(f"{name}, row {number}: {pair[:40]!r} is not index:number")
                yield number, [label, group, features]

    return ["label", "qid", "features"], records()
