"""JSON Lines, and the layouts in which a table is written as one JSON value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io.cells import name_key
from pp_scope.io.source import Grid, Source, in_blocks, typed


class _Numeral(float):
    """A number whose spelling would not survive as a float. Alone in a cell it may be an id, such as 1.10."""

    text: str


def _number(text: str) -> float:
    if (is_whole := text.lstrip("-").isdigit()) and len(text) < 16:
        return int(text)
    if not is_whole and (text[-1] != "0" or text[-2] == "."):
        return float(text)
    (number := _Numeral(text)).text = text
    return number


_DECODER = json.JSONDecoder(parse_int=_number, parse_float=_number, strict=False)
# Half an emoji, left by cutting a text short, cannot be written. The first two choices step over what is whole.
_HALVES = re.compile(r"\\(?:(\\|u[dD][89abAB]..\\u[dD][c-fC-F]..)|u[dD][89a-fA-F]..)")
_VALUE = re.compile(r"[^\s,]")


def read_json(source: Source) -> Grid:
    """Objects need not share their keys, so a first pass collects the columns. Nested ones are named as user.name."""
    decimal = source.options.decimal
    with source.damaged("not a table of JSON objects"):
        keys = list(dict.fromkeys(chain.from_iterable(record for _, record in _records(source))))
    rows = ((number, list(map(record.get, keys))) for number, record in _records(source))
    return Grid(keys, in_blocks(rows, lambda cells: typed(cells, decimal), weight=5))  # Python's floats are large.


def _flat(record: dict[str, Any], decimal: str, prefix: str = "") -> dict[str, Any]:
    """With no nested object, and with each `_Numeral` that is alone in a cell changed to its text."""
    flat = {}
    for key, value in record.items():
        if type(value) is dict:
            flat |= _flat(value, decimal, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value.text.replace(".", decimal) if type(value) is _Numeral else value
    return flat


def _records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    values = _values(source)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], dict) and (rows := _unfolded(first[0][1], source)) is not None:
        first = list(enumerate(rows, 1))
    for number, value in chain(first, values):
        if not isinstance(value, dict):
            raise InputError(f'{source.name}, row {number}: expected an object such as {{"text": "..."}}')
        if record := _flat(value, source.options.decimal or "."):
            yield number, record


def _values(source: Source) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in the file, with arrays opened, and the row of each."""
    lines = source.lines()
    whole = re.match(r"\[|.*[{\[]$", next(filter(None, map(str.strip, source.lines())), ""))
    count = 0
    for line, text in [(1, "".join(lines))] if whole else enumerate(lines, 1):
        position, text = 0, _HALVES.sub(lambda found: "\\" + (found[1] or "ufffd"), text.rstrip())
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
            return [dict(zip(map(str, only["columns"]), row, strict=True)) for row in only["data"]]
        if len(tables) == 1 and not names_columns:
            return tables[0]
        if kinds == {list} or (source.suffix == ".json" and any(name_key(name) in source.wanted for name in texts)):
            columns = {name: value for name, value in only.items() if isinstance(value, list)}
            return [only | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if kinds == {dict} and (names_columns or all(map(str.isdigit, values[0]))):
            return [{name: only[name].get(row) for name in only} for row in dict.fromkeys(chain(*values))]
    holds_rows = kinds == {dict} and (source.wanted.intersection(map(name_key, values[0])) or "0" in only)
    return values if holds_rows else None
