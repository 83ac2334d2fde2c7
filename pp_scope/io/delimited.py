"""CSV, TSV and their relatives."""

from __future__ import annotations

import csv
import importlib.util
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io import source
from pp_scope.io.grid import SAMPLE_ROWS, Record, Rows, find_header, is_blank, split_header
from pp_scope.io.options import ReadOptions

SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # For a file of one column, whose commas belong to the text.
_SAMPLE_LINES = 2000


def read_delimited(lines: Iterator[str], name: str, options: ReadOptions, usual: str) -> tuple[Rows, str]:
    """The rows, and the separator that was found. ``usual`` wins a tie."""
    sample = list(islice(lines, _SAMPLE_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?\s*', sample[0], re.IGNORECASE) if sample else None
    if declared:
        sample[0] = "\n"
    separator = options.separator or (declared[1] if declared else _find_separator(sample, usual, options))
    dialect: dict[str, Any] = {"delimiter": separator, "strict": True}
    first = _parse(sample, delimiter=separator)
    header = first[find_header(first)] if first else []
    dialect["skipinitialspace"] = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    unquoted = separator in ("\t", _NO_SEPARATOR) and _has_bare_quotes(sample, dialect)
    if options.no_quotes or unquoted:
        dialect["quoting"] = csv.QUOTE_NONE
    return split_header(_records(chain(sample, lines), name, dialect), name, options.header_row), separator


@cache
def _parser() -> Any:
    """A private instance of the csv module's parser, because its limit on a cell is a global setting."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _reader(lines: Iterable[str], **dialect: Any) -> Any:
    _parser().field_size_limit(source.MAX_CELL_CHARACTERS)
    return _parser().reader(lines, **dialect)


def _records(lines: Iterable[str], name: str, dialect: dict[str, Any]) -> Iterator[Record]:
    reader = _reader(lines, **dialect)
    number, line = 0, 1
    try:
        for number, cells in enumerate(reader, 1):
            line = reader.line_num + 1
            yield number, cells
    except _parser().Error as error:
        place = f"{name}, row {number + 1}" + (f" (line {line})" if line != number + 1 else "")
        if "field limit" in str(error):
            raise source.oversized(place) from None
        raise InputError(
            f"{place}: a cell opens with a quote that is not closed at its end, or the file is cut short; "
            "double the quotes inside a cell, or pass --no-quotes if quotes are plain text here"
        ) from None


def _parse(sample: list[str], **dialect: Any) -> list[list[str]]:
    """The first non-blank rows, as far as they can be read."""
    rows: list[list[str]] = []
    with suppress(_parser().Error):
        rows.extend(islice((row for row in _reader(sample, **dialect) if not is_blank(row)), SAMPLE_ROWS))
    return rows


def _find_separator(sample: list[str], usual: str, options: ReadOptions) -> str:
    """The separator under which most rows are as wide as the header."""
    sample = sample[(options.header_row or 1) - 1 :]
    if next((line for line in sample if line.strip()), "").strip().strip('"').casefold() == "text":
        return _NO_SEPARATOR
    scores = {}
    for separator in SEPARATORS:
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
            rows = _parse(sample, delimiter=separator, quoting=quoting, skipinitialspace=True)
            start = find_header(rows) if rows and not options.header_row else 0
            width = len(rows[start]) if rows else 0
            fit = sum(1.0 if len(row) == width else 0.5 * (1 < len(row) < width) for row in rows[start:])
            if width > 1 and (start == 0 or (fit > 0.6 * len(rows) and len(rows) > start + 1)):
                scores[separator] = (fit / len(rows), separator == usual, width)
            if separator in scores or separator != "\t":
                break
    return max(scores, key=scores.__getitem__, default=_NO_SEPARATOR)


def _has_bare_quotes(sample: list[str], dialect: dict[str, Any]) -> bool:
    """Much TSV has no quoting at all: it breaks the quoting rules, and each line is a whole row."""
    reader = _reader(sample, **dialect)
    try:
        for _ in reader:
            pass
    except _parser().Error:
        cut_by_sampling = reader.line_num == _SAMPLE_LINES
        widths = {line.count(dialect["delimiter"]) for line in sample if line.strip()}
        return not cut_by_sampling and len(widths) == 1
    return False
