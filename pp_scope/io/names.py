"""The file of ``fit --names``: the classes, and any description or examples of each."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io.options import ReadOptions
from pp_scope.io.reading import read_table
from pp_scope.io.source import open_source

_NAMES, _TEXTS = ("name", "class"), ("text", "description", "example", "examples")
#: A colon with no space after it is part of a name, as in type:bug.
_BEFORE_DESCRIPTION = re.compile(r":(?:\s|$)|\t")


def read_names(path: str, label: str, texts: Sequence[str], options: ReadOptions) -> list[Any] | dict[Any, Any]:
    """Lines of "name" or "name: description"; JSON as `from_names` takes it; or a table with a row for each text."""
    suffix = Path(path).suffix.lower()
    if options.format is None and suffix in ("", ".txt", ".json"):
        with open_source(path, options) as source:
            content = "".join(source.as_text().lines())
        if suffix != ".json":
            lines = [_BEFORE_DESCRIPTION.split(line.strip(), 1) for line in content.splitlines() if line.strip()]
            if len(lines) == 1 and "," in lines[0][0]:
                raise InputError(f"{path} has only one name, {lines[0][0][:60]!r}; put each on a line of its own")
            return _once([(name.strip(), more) for name, *more in lines], path)
        try:
            names = json.loads(content, object_pairs_hook=lambda pairs: _once(pairs, path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not JSON: {error}") from None
        if not (isinstance(names, list) and any(isinstance(each, dict) for each in names)):
            return names

    table = read_table(path, options)
    column = table.find(label) or next(filter(None, map(table.find, _NAMES * (label == "label"))), None)
    if column is None:
        raise InputError(
            f"{path} needs a header with the column {label!r}, but has {', '.join(table.columns[:8])}; "
            "name that column with `label`, or list one name a line in a .txt file"
        )
    columns = [table.column(name, "`text`") for name in texts] or list(filter(None, map(table.find, _TEXTS)))
    if not columns and len(table.columns) > 1:
        raise InputError(f"{path} has no column named text or description; say which describes the classes with `text`")
    said: dict[str, list[str]] = {}
    for name, *more in zip(table.categories(column), *map(table.text, columns), strict=True):
        said.setdefault(name, []).extend(more)
    return said if columns else table.categories(column).tolist()


def _once(pairs: list[tuple[str, Any]], path: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for name, more in pairs:
        if name in names:
            raise InputError(f"{path} has duplicates of the name {name[:60]!r}; give each class once")
        names[name] = more
    return names
