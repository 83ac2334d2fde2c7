"""CSV, TSV and their relatives: the separator and the quoting are found from a sample, and the csv module reads."""

from __future__ import annotations

import csv
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Any

from pp_scope.errors import InputError, warn
from pp_scope.io import source as limits
from pp_scope.io.cells import is_blank
from pp_scope.io.layout import SAMPLE_ROWS, find_header, split_header
from pp_scope.io.source import Grid, NumberedRow, Source, in_blocks, oversized

SEPARATORS = ",\t;| "
_NO_SEPARATOR = "\x1f"  # For a file of one column, whose commas belong to the text.
_SAMPLE_LINES = 2000
_LIMIT_LOCK = threading.Lock()
_QUOTES_ADVICE = (
    "unless the file is cut short, double the quotes inside a cell; or pass `no_quotes=True` if quotes are plain text "
    "here, or `backslash_quotes=True` if a backslash stands before each quote inside a cell"
)


def read_delimited(source: Source) -> Grid:
    options = source.options
    sample = list(islice(source.lines(), _SAMPLE_LINES))[(options.header_row or 1) - 1 :]
    separator = options.separator or _find_separator(sample, source)
    is_bare, is_escaped = options.no_quotes, options.backslash_quotes
    if not (is_bare or is_escaped) and _breaks_quoting(sample, separator):
        is_escaped = not _breaks_quoting(list(map(_unescaped, sample)), separator)
        # Much TSV has no quoting at all, and each line is a whole row.
        is_even = len({line.count(separator) for line in sample if line.strip()}) == 1
        is_bare = not is_escaped and is_even and separator in ("\t", _NO_SEPARATOR)
    first = _first_rows(sample, delimiter=separator)
    is_spaced = separator == " " or {cell[:1] for cell in first[find_header(first, source)[0]][1:]} == {" "}
    lines = map(_unescaped if is_escaped else str, source.lines())
    quoting = csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL
    header, rows = split_header(_rows(lines, source, separator, quoting=quoting, skipinitialspace=is_spaced), source)
    return Grid(header, in_blocks(rows), separator)


def _parsed(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The reader's rows. Its limit on a cell is a global setting, so that is raised only while it reads one."""

    def row() -> list[str] | None:
        with _LIMIT_LOCK:
            usual = csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
            try:
                return next(reader, None)
            finally:
                csv.field_size_limit(usual)

    return iter(row, None)


def _unescaped(line: str) -> str:
    """Spark and MySQL put a backslash before a quote or a backslash. Any other stays, as in MySQL's \\N."""
    return "\\".join(part.replace('\\"', '""') for part in line.split("\\\\"))


def _first_rows(sample: list[str], **dialect: Any) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(filterfalse(is_blank, _parsed(csv.reader(sample, **dialect))), SAMPLE_ROWS))
    return rows or [[""]]


def _find_separator(sample: list[str], source: Source) -> str:
    """The separator under which a row names the most wanted columns, and then most rows are as wide as it."""
    usual = "\t" if "tsv" in (source.options.format or source.suffix) else ","

    def merit(separator: str) -> tuple[float, bool, float, bool, str]:
        rows = _first_rows(sample, delimiter=separator, skipinitialspace=True)
        named: float
        start, named = find_header(rows, source)
        width, *below = map(len, rows[start:])
        fit = (1 + below.count(width)) / len(rows)
        is_table = width > 1 and bool(named or not start or (below and fit > 0.6))
        if separator == " ":  # Prose is full of spaces, so they must show more names than any other, in even rows.
            named = named - 0.5 if fit > 0.8 else -1
        return named, is_table, fit, separator == usual, separator

    _, is_table, *_, separator = max(map(merit, SEPARATORS))
    return separator if is_table else _NO_SEPARATOR


def _breaks_quoting(sample: list[str], separator: str) -> bool:
    try:
        list(_parsed(csv.reader(sample, delimiter=separator, strict=True)))
    except csv.Error as error:
        return "end of data" not in str(error) or len(sample) <= _SAMPLE_LINES / 2  # or the sample merely ends there
    return False


def _rows(lines: Iterable[str], source: Source, separator: str, **dialect: Any) -> Iterator[NumberedRow]:
    """Parse strictly, and watch for a stray quote that a later one happens to close."""
    reader = csv.reader(lines, delimiter=separator, strict=True, **dialect)
    number = line = width = 0
    needs_quotes, suspects = False, []
    try:
        for number, cells in enumerate(_parsed(reader), 1):
            spanned, line = reader.line_num - line, reader.line_num
            if spanned > 1 and _are_rows(separator.join(cells), separator, width):
                suspects.append((spanned, number))
            else:
                needs_quotes = needs_quotes or spanned > 1 or separator in "".join(cells)
            width = len(cells) or width
            yield number, cells
    except csv.Error as error:
        place = f"{source.name}, row {number + 1} (line {line + 1})"
        if "field limit" in str(error):
            raise oversized(place) from None
        raise InputError(f"{place}: a cell's opening quote is not closed at its end; {_QUOTES_ADVICE}") from None
    if suspects:
        spanned, number = max(suspects)
        message = f"{source.name}, row {number}: a quote joins {spanned} lines that look like rows; {_QUOTES_ADVICE}"
        if width > 1 and not needs_quotes:
            raise InputError(message)
        if spanned > 2 and len(suspects) == 1:
            warn(message)


def _are_rows(text: str, separator: str, width: int) -> bool:
    """Have most lines the width of a row? In prose a space follows the separator, and in a row none does."""
    lines = list(filter(None, text.splitlines()))
    rows = [line for line in lines if line.count(separator) == width - 1]
    tight = [row for row in rows if width == 1 or re.search(re.escape(separator) + r"[^\s,;|]", row)]
    return len(tight) > max(1, 0.7 * len(lines))
