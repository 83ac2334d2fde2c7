"""JSON and JSON Lines: objects one after another, or a whole table as pandas and web services lay it out."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io.cells import name_key
from pp_scope.io.source import Grid, Source, in_blocks, typed

# Half an emoji, left by cutting a text short, cannot be written. The first two choices step over what is whole.
_HALVES = re.compile(r"\\(?:(\\|u[dD][89abAB]..\\u[dD][c-fC-F]..)|u[dD][89a-fA-F]..)")
_VALUE = re.compile(r"[^\s,]")


class _Numeral(float):
    """A number with a last zero, which it keeps. It may be an id, such as 1.10."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


_DECODER = json.JSONDecoder(
    parse_float=lambda text: (_Numeral if text[-1] == "0" and text[-2] != "." else float)(text), strict=False
)


def read_json(source: Source) -> Grid:
    """Objects need not share their keys, so a first pass collects the columns."""
    with source.damaged("not a table of JSON objects"):
        keys = list(dict.fromkeys(chain.from_iterable(record for _, record in _records(source))))
    rows = ((number, list(map(record.get, keys))) for number, record in _records(source))
    return Grid(keys, in_blocks(rows, partial(typed, decimal=source.options.decimal)))


def _records(source: Source) -> Iterator[tuple[int, dict[str, Any]]]:
    values = _values(source)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(only := first[0][1], dict):
        first = list(enumerate(_unfolded(only, source), 1))
    for number, value in chain(first, values):
        if not isinstance(value, dict):
            raise InputError(f'{source.name}, row {number}: expected an object such as {{"text": "..."}}')
        if value:
            yield number, _flat(value)


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """What a nested object holds is named as user.name."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if type(value) is dict:
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _values(source: Source) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in the file, with arrays opened, and the row of each."""
    is_whole = re.match(r"\[|.*[{\[]$", next(filter(None, map(str.strip, source.lines())), ""))
    for line, text in enumerate(["".join(source.lines())] if is_whole else source.lines(), 1):
        values, position, text = [], 0, _HALVES.sub(lambda found: "\\" + (found[1] or "ufffd"), text.rstrip())
        while start := _VALUE.search(text, position):
            try:
                value, position = _DECODER.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                place = f"{source.name}, line {line + error.lineno - 1}, character {error.colno}"
                raise InputError(f"{place}: not valid JSON ({error.msg.removesuffix(' at')})") from None
            values += value if isinstance(value, list) else [value]
        yield from enumerate(values, line)


def _unfolded(only: dict[str, Any], source: Source) -> list[Any]:
    """The rows of a file that is one object. That may be a row itself, or hold the rows, or hold the columns."""
    values, wanted = list(only.values()), [name for name in only if name_key(name) in source.wanted]
    kinds = set(map(type, values))
    lists = {name: value for name, value in only.items() if isinstance(value, list)}
    tables = [value for value in lists.values() if dict in map(type, value[:1])]
    has_texts = source.suffix == ".json" and any(str in map(type, lists.get(name, ())) for name in wanted)
    with source.damaged("one JSON object of columns, which do not line up"):
        if len(tables) == 1 and not wanted:
            return tables[0]
        if kinds == {list} and {"columns", "data"} <= only.keys():
            return [dict(zip(only["columns"], row, strict=True)) for row in only["data"]]
        if kinds == {list} or has_texts:
            return [only | dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if kinds != {dict}:
        return [only]
    if wanted or all(map(str.isdigit, values[0])):
        return [{name: only[name].get(row) for name in only} for row in dict.fromkeys(chain(*values))]
    return values if "0" in only or source.wanted.intersection(map(name_key, values[0])) else [only]
