"""JSON Lines, and the layouts in which a table is written as one JSON value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io.cells import Grid, Numeral, cell_text, name_key
from pp_scope.io.encoding import read_lines
from pp_scope.io.source import Source

_DECODER = json.JSONDecoder(
    parse_int=Numeral, parse_float=Numeral, parse_constant=lambda text: "" if text == "NaN" else text, strict=False
)
_SURROGATE = re.compile("[\ud800-\udfff]")  # Half an emoji, left by cutting a text short, cannot be written.
_VALUE = re.compile(r"[^\s,]")


def read_json(source: Source) -> Grid:
    """Objects need not share their keys, so a first pass collects the columns."""
    keys = list({key: None for _, record in _records(source) for key in record})

    def text(value: object) -> str:
        return _SURROGATE.sub("\ufffd", cell_text(value, source.options.decimal))

    rows = ((number, [text(record.get(key)) for key in keys]) for number, record in _records(source))
    return Grid(list(map(text, keys)), rows)


def _records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    values = _values(source)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict) and (rows := _unfolded(first[0][1], source)) is not None:
        first = list(enumerate(rows, 1))
    for number, value in chain(first, values):
        if not isinstance(value, dict):
            raise InputError(f'{source.name}, row {number}: expected an object such as {{"text": "..."}}')
        if value:
            yield number, dict(_flattened(value, ""))


def _values(source: Source) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in the file, with arrays opened, and the row of each."""
    lines = read_lines(source)
    whole = re.match(r"\[|.*[{\[]$", next(filter(None, map(str.strip, read_lines(source))), ""))
    count = 0
    for line, text in [(1, "".join(lines))] if whole else enumerate(lines, 1):
        position, text = 0, text.rstrip()
        while start := _VALUE.search(text, position):
            try:
                value, position = _DECODER.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                place = f"{source.name}, line {line + error.lineno - 1}, character {error.colno}"
                raise InputError(f"{place}: not valid JSON ({error.msg.removesuffix(' at')})") from None
            except RecursionError:
                raise InputError(f"{source.name}, line {line}: the JSON is nested too deeply") from None
            for item in value if isinstance(value, list) else [value]:
                yield (count := count + 1) if whole else line, item


def _unfolded(only: dict[str, Any], source: Source) -> list[Any] | None:
    """The rows of a table that is one object, as pandas and web services write it. None if it is one row."""
    values, names_columns = list(only.values()), bool(source.wanted.intersection(map(name_key, only)))
    kinds = set(map(type, values))
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    texts = [name for name, value in only.items() if isinstance(value, list) and str in map(type, value)]
    with source.damaged("one JSON object of columns, which do not line up"):
        if kinds == {list} and {"columns", "data"} <= only.keys() and not tables:
            return [dict(zip(only["columns"], row, strict=True)) for row in only["data"]]
        if len(tables) == 1 and not names_columns:
            return tables[0]
        if kinds == {list} or (source.suffix == ".json" and any(name_key(name) in source.wanted for name in texts)):
            columns = {name: value for name, value in only.items() if isinstance(value, list)}
            return [only | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if kinds == {dict} and (names_columns or all(map(str.isdigit, values[0]))):
            return [{name: only[name].get(row) for name in only} for row in dict.fromkeys(chain(*values))]
    holds_rows = kinds == {dict} and (source.wanted.intersection(map(name_key, values[0])) or "0" in only)
    return values if holds_rows else None


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < 8:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
