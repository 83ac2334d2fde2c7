"""CSV, TSV and their relatives, by the csv module. The wanted columns show the separator."""

from __future__ import annotations

import csv
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from pp_scope.errors import InputError
from pp_scope.io import source as limits
from pp_scope.io.cells import Grid, NumberedRow, in_blocks, is_blank, name_key, warn
from pp_scope.io.encoding import read_lines
from pp_scope.io.grid import SAMPLE_ROWS, find_header, split_header
from pp_scope.io.source import Source, oversized

SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # For a file of one column, whose commas belong to the text.
_SAMPLE_LINES = 2000
_LIMIT_LOCK = threading.Lock()


def read_delimited(source: Source) -> Grid:
    lines: Iterator[str] = read_lines(source)
    sample = list(islice(lines, _SAMPLE_LINES))
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', "".join(sample[:1]), re.IGNORECASE):
        sample[0] = "\n"
    table = sample[(source.options.header_row or 1) - 1 :]
    separator = source.options.separator or (declared[1] if declared else _find_separator(table, source))
    bare, escaped = source.options.no_quotes, source.options.backslash_quotes
    if not (bare or escaped) and _breaks_quoting(table, separator):
        escaped = not _breaks_quoting(list(map(_unescaped, table)), separator)
        # Much TSV has no quoting at all, and each line is a whole row.
        is_even = len({line.count(separator) for line in table if line.strip()}) == 1
        bare = not escaped and is_even and separator in ("\t", _NO_SEPARATOR)
    if escaped:
        sample, table = (list(map(_unescaped, some)) for some in (sample, table))
        lines = map(_unescaped, lines)
    dialect = {"delimiter": separator, "quoting": csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL}
    rows = _first_rows(table, **dialect)
    header, *body = rows[find_header(rows, source)[0] :]
    dialect["skipinitialspace"] = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    row_names = _has_row_names(header, body, quoted=any(line.startswith(f'"{header[0]}"') for line in table))
    if row_names:
        warn(f"{source.name}: each row has a cell more than the header, so its first was taken for R's row name")
    numbered = _rows(chain(sample, lines), source, len(header), dialect)
    header, fitted = split_header(numbered, source, row_names)
    return Grid(header, in_blocks(fitted), separator)


def _parsed(lines: Iterable[str], **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line and its cells. The limit on a cell is a global setting, so it is raised only meanwhile."""
    reader = csv.reader(lines, **dialect)
    while True:
        with _LIMIT_LOCK:
            usual = csv.field_size_limit(limits.MAX_CELL_CHARACTERS)
            try:
                cells = next(reader, None)
            finally:
                csv.field_size_limit(usual)
        if cells is None:
            return
        yield reader.line_num, cells


def _unescaped(line: str) -> str:
    """Spark and MySQL put a backslash before a quote or a backslash. Any other stays, as in MySQL's \\N."""
    return re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else found[1], line)


def _first_rows(sample: list[str], **dialect: Any) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice((row for _, row in _parsed(sample, **dialect) if not is_blank(row)), SAMPLE_ROWS))
    return rows or [[""]]


def _find_separator(sample: list[str], source: Source) -> str:
    """The separator under which a row names the most wanted columns, and then most rows are as wide as it."""
    usual = "\t" if source.options.format == "tsv" else ","

    def merit(separator: str) -> tuple[int, bool, float, bool, str]:
        rows = _first_rows(sample, delimiter=separator, skipinitialspace=True)
        start, named = find_header(rows, source)
        fit = sum(len(row) == len(rows[start]) for row in rows[start:]) / len(rows)
        is_table = len(rows[start]) > 1 and bool(named or not start or (fit > 0.6 and len(rows) > start + 1))
        return named, is_table, fit, separator == usual, separator

    _, is_table, *_, separator = max(map(merit, SEPARATORS))
    return separator if is_table else _NO_SEPARATOR


def _breaks_quoting(sample: list[str], separator: str) -> bool:
    try:
        list(_parsed(sample, delimiter=separator, strict=True))
    except csv.Error as error:
        return "end of data" not in str(error) or len(sample) <= _SAMPLE_LINES / 2  # or the sample merely ends there
    return False


def _has_row_names(header: list[str], body: list[list[str]], quoted: bool) -> bool:
    """R's write.table puts a name or number before each row, and nothing above it."""
    names = [row[0] for row in body if len(row) == len(header) + 1 and not any(c.startswith(" ") for c in row[1:])]
    counted = names == [str(row + 1) for row in range(len(body))] and not name_key(header[0]).endswith("id")
    return len(set(names)) == len(body) and any(row[-1].strip() for row in body) and (quoted or counted)


def _rows(lines: Iterable[str], source: Source, width: int, dialect: dict[str, Any]) -> Iterator[NumberedRow]:
    """Parse strictly, and watch for a stray quote that a later one happens to close."""
    name, separator = source.name, dialect["delimiter"]
    number, line, quotes_needed = 0, 0, False
    suspects: list[tuple[int, int]] = []
    try:
        for number, (last, cells) in enumerate(_parsed(lines, strict=True, **dialect), 1):
            spanned, line = last - line, last
            if spanned > 1 and _are_rows(separator.join(cells), separator, width):
                suspects.append((spanned, number))
            elif not quotes_needed:
                quotes_needed = spanned > 1 or separator in "".join(cells)
            yield number, cells
    except csv.Error as error:
        place = f"{name}, row {number + 1}" + (f" (line {line + 1})" if line != number else "")
        if "field limit" in str(error):
            raise oversized(place) from None
        problem = "a cell opens with a quote that is not closed at its end, or the file is cut short"
        raise InputError(f"{place}: {problem}; {_remedy(source, separator, width)}") from None
    if suspects:
        spanned, number = max(suspects)
        message = f"{name}, row {number}: a quote joins {spanned:,} lines that each look like a row; "
        message += _remedy(source, separator, width)
        if width > 1 and not quotes_needed:
            raise InputError(message)
        if spanned > 2 and len(suspects) == 1:
            warn(message)


def _remedy(source: Source, separator: str, width: int) -> str:
    """A flag is offered only where the file gives it a chance."""
    if not source.options.backslash_quotes and any('\\"' in line for line in read_lines(source)):
        return "pass `backslash_quotes=True` if a backslash stands before each quote inside a cell"
    fits = all(line.rstrip(separator + "\r\n").count(separator) < width for line in read_lines(source))
    return "double the quotes inside a cell" + ", or pass `no_quotes=True` if quotes are plain text here" * fits


def _are_rows(text: str, separator: str, width: int) -> bool:
    """Have most lines the header's width? In prose a space follows the separator, and in a row none does."""
    lines = list(filter(None, text.splitlines()))
    rows = (line.split(separator) for line in lines if line.count(separator) == width - 1)
    whole = [row for row in rows if width == 1 or any(cell[:1].strip() for cell in row[1:])]
    return len(whole) > 1 and 4 * len(whole) >= 3 * len(lines)
