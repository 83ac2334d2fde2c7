"""CSV, TSV and their relatives, by the csv module; and the header and footer among such rows, or a workbook's."""

from __future__ import annotations

import csv
import re
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, islice, takewhile, zip_longest
from typing import Any

from pp_scope.errors import InputError, warn
from pp_scope.io import source as limits
from pp_scope.io.cells import UNSAVED, is_blank, name_key, quantity
from pp_scope.io.options import MAX_FOOTER_ROWS
from pp_scope.io.source import Grid, NumberedRow, Source, in_blocks, oversized
from pp_scope.spellings import is_missing

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20
SEPARATORS = ",\t;| "
_NO_SEPARATOR = "\x1f"  # For a file of one column, whose commas belong to the text.
_SAMPLE_LINES = 2000
#: Above a column whose values each come this many times, a word that it lacks is a sign of a header.
_REPEATS = 4
_LIMIT_LOCK = threading.Lock()
_QUOTES_ADVICE = (
    "unless the file is cut short, double the quotes inside a cell; or pass `no_quotes=True` if quotes are plain text "
    "here, or `backslash_quotes=True` if a backslash stands before each quote inside a cell"
)

_DATA = re.compile(r"[\s.,:/+\-TZ]*\d[\d\s.,:/+\-TZ]*")
_TOTAL = re.compile(r"(?i)(grand |sub)?(total[es]?|totaal|sum(me)?|gesamt|итого|合计)([\W\d]|rows?|records|count)*")
_NOTE = re.compile(
    r"(?i)# |©|\W*((report|generated|exported|printed|created|confidential|copyright|end of|page \d+)\b"
    r"|(source|notes?|filters?):|\d+ (rows?|records?)\b)"
)


def read_delimited(source: Source) -> Grid:
    lines: Iterator[str] = source.lines()
    table = list(islice(source.lines(), _SAMPLE_LINES))[(source.options.header_row or 1) - 1 :]
    separator = source.options.separator or _find_separator(table, source)
    bare, escaped = source.options.no_quotes, source.options.backslash_quotes
    if not (bare or escaped) and _breaks_quoting(table, separator):
        escaped = not _breaks_quoting(list(map(_unescaped, table)), separator)
        # Much TSV has no quoting at all, and each line is a whole row.
        is_even = len({line.count(separator) for line in table if line.strip()}) == 1
        bare = not escaped and is_even and separator in ("\t", _NO_SEPARATOR)
    if escaped:
        table, lines = list(map(_unescaped, table)), map(_unescaped, lines)
    dialect = {"delimiter": separator, "quoting": csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL}
    rows = _first_rows(table, skipinitialspace=separator == " ", **dialect)
    header, *body = rows[find_header(rows, source)[0] :]
    dialect["skipinitialspace"] = separator == " " or {cell[:1] for cell in header[1:]} == {" "}
    row_names = _has_row_names(header, body, quoted=any(line.startswith(f'"{header[0]}"') for line in table))
    if row_names:
        warn(f"{source.name}: each row has a cell more than the header, so its first was taken for R's row name")
    header, fitted = split_header(_rows(lines, source.name, len(header), dialect), source, row_names)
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

    def merit(separator: str) -> tuple[float, bool, float, bool, str]:
        rows = _first_rows(sample, delimiter=separator, skipinitialspace=True)
        named: float
        start, named = find_header(rows, source)
        fit = sum(len(row) == len(rows[start]) for row in rows[start:]) / len(rows)
        is_table = len(rows[start]) > 1 and bool(named or not start or (fit > 0.6 and len(rows) > start + 1))
        if separator == " ":  # Prose is full of spaces, so they must show more names than any other, in even rows.
            named = named - 0.5 if fit > 0.8 and named else -1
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


def _rows(lines: Iterable[str], name: str, width: int, dialect: dict[str, Any]) -> Iterator[NumberedRow]:
    """Parse strictly, and watch for a stray quote that a later one happens to close."""
    separator = dialect["delimiter"]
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
        place = f"{name}, row {number + 1} (line {line + 1})"
        if "field limit" in str(error):
            raise oversized(place) from None
        raise InputError(f"{place}: a cell's opening quote is not closed at its end; {_QUOTES_ADVICE}") from None
    if suspects:
        spanned, number = max(suspects)
        message = f"{name}, row {number}: a quote joins {spanned:,} lines that each look like a row; {_QUOTES_ADVICE}"
        if width > 1 and not quotes_needed:
            raise InputError(message)
        if spanned > 2 and len(suspects) == 1:
            warn(message)


def _are_rows(text: str, separator: str, width: int) -> bool:
    """Have most lines the header's width? In prose a space follows the separator, and in a row none does."""
    lines = list(filter(None, text.splitlines()))
    rows = (line.split(separator) for line in lines if line.count(separator) == width - 1)
    whole = [row for row in rows if width == 1 or any(cell[:1].strip() for cell in row[1:])]
    return len(whole) > 1 and 4 * len(whole) >= 3 * len(lines)


def find_header(rows: Sequence[Sequence[str]], source: Source) -> tuple[int, int]:
    """The header's position among non-blank rows, and how many of the wanted columns it names.

    It is the row that names the most. If none names any, it is the first that is as full as the rows are.
    """
    top = rows[: 1 if source.options.header_row else MAX_TITLE_ROWS + 1]
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in rows]
    usual = {i for i, count in Counter(chain.from_iterable(filled)).items() if 2 * count >= len(rows)}
    wide = [2 * len(columns) > len(usual) for columns in filled]
    wordy = [not any(map(_DATA.fullmatch, row)) for row in top]
    # pandas leaves the first name blank, above its row numbers.
    whole = [wordy[i] and usual - {0} <= filled[i] for i in range(len(top))]
    first = max(range(len(top)), key=lambda i: (not top[i][0].startswith("# "), whole[i], wide[i], -i))
    named = [source.wanted.intersection(name_key(cell) for cell in row if len(cell) < 200) for row in top]
    # Further down, a cell may merely hold the word "text", as others of its column do.
    counts = [
        len(names) if i <= first or len(names) > 1 or (wordy[i] and named.count(names) == 1) else 0
        for i, names in enumerate(named)
    ]
    return (max(range(len(top)), key=lambda i: (counts[i], wide[i], -i)) if any(counts) else first), max(counts)


def split_header(
    rows: Iterator[NumberedRow], source: Source, row_names: bool = False
) -> tuple[list[str], Iterator[NumberedRow]]:
    """Take the header from the rows, and give every later row its width. R names no column of ``row_names``."""
    start = source.options.header_row
    rows = (row for row in rows if row[0] >= (start or 0))
    sample = list(islice(rows, SAMPLE_ROWS))
    filled = [row for row in sample if not is_blank(row[1])]
    if not filled:
        raise InputError(f"{source.name} is empty" + (f" from row {start} on" if start else ""))
    position, _ = find_header([cells for _, cells in filled], source)
    number, header = filled[position]
    if position:
        warn(f"{source.name}: row {number} was taken as the header, and what is above it skipped (see `header_row`)")
    header = [""] * row_names + header
    below = [cells for _, cells in filled[position + 1 :]]
    # A logger that starts again writes all the rows of its header again.
    if units := _unit_rows(list(takewhile(header.__ne__, below))):
        warn(f"{source.name}: {len(units)} row(s) hold units or the like, and were skipped (below row {number})")
    skipped = units + [cells for _, cells in filled[:position] if len(header) > 1]
    # In a file of one column, "" is a row with an empty cell, and only an empty line is no row.
    body = (
        (at, cells)
        for at, cells in chain(sample, rows)
        if at > number and cells not in skipped and (not is_blank(cells) or (len(header), cells) == (1, [""]))
    )
    usual = set(chain(*below[:-MAX_FOOTER_ROWS]))
    data = _without_footer(_without_headers(body, header, source), len(header), usual, source)
    return header, _fitted(data, header, below, source.name)


def _unit_rows(rows: list[list[str]]) -> list[list[str]]:
    """The first rows, as long as they have words and no numbers above the columns of numbers and dates.

    A row of data whose readings failed is told apart by its other cells. They recur below, or are a text, or stand
    above too few repeats for a new value to be a surprise.
    """

    def unit(cell: str) -> str | None:
        found = quantity(cell, ".") or quantity(cell, ",")
        return "" if _DATA.fullmatch(cell) else found and found[1]

    def are_units(at: int) -> bool:
        filled = [each for each in zip_longest(*rows[at:], fillvalue="") if not is_missing(each[0]) and each[0] != "1"]
        words = unseen = 0
        for cell, *below in filled:
            column = list(filterfalse(is_missing, below))
            units = list(map(unit, column[len(column) // 2 :]))  # The header may have further rows.
            is_numeric = 3 * units.count(None) < len(units)
            if cell in column or (unit(cell) in set(units) - {None} if is_numeric else len(cell) > 30):
                return False
            words += is_numeric
            unseen += is_numeric or _REPEATS * len(set(column)) < len(column)
        return words > 0 and unseen >= min(2, len(filled))

    return [rows[at] for at in takewhile(are_units, range(4))]


def _without_headers(rows: Iterable[NumberedRow], header: list[str], source: Source) -> Iterator[NumberedRow]:
    """Files that were joined repeat the header, perhaps in another order, which the rows below then follow."""
    width, keys = len(header), list(map(name_key, header))
    spellings = {form(name) for name in header for form in (str, str.strip, str.lower, str.upper, str.title)} - {""}
    # Rows of data may well spell short names, such as a and b, in another order.
    distinct = len(set(keys)) == width and (source.wanted.intersection(keys) or min(map(len, keys)) > 2)
    order, repeats = None, []
    for number, cells in rows:
        if width > 1 and (len(shared := spellings.intersection(cells)) > 1 or cells == header):
            again = list(map(name_key, cells)) + [""] * (width - len(cells))
            if again == keys or (distinct and sorted(again) == sorted(keys)):
                order = None if again == keys else list(map(again.index, keys))
                repeats.append(number)
                continue
            if source.wanted.intersection(again, keys) and 2 * len(shared) >= len(cells):
                raise InputError(f"{source.name}, row {number}: a second header, with other columns; split the file")
        yield number, ["".join(cells[i : i + 1]) for i in order] + cells[width:] if order else cells
    _report(source.name, repeats, "repeat the header, and were skipped")


def _without_footer(rows: Iterable[NumberedRow], width: int, usual: set[str], source: Source) -> Iterator[NumberedRow]:
    count, tail = source.options.footer_rows, deque[NumberedRow]()
    for latest in rows:
        tail.append(latest)
        if len(tail) > (MAX_FOOTER_ROWS + 1 if count is None else count):
            yield tail.popleft()
    if count is None:
        start = _footer_start(tail, width, usual) if width > 1 else len(tail)
        yield from islice(tail, start)
        _report(source.name, [n for n, _ in tail][start:], "were skipped as totals or a footer; see `footer_rows`")


def _footer_start(tail: Sequence[NumberedRow], width: int, usual: set[str]) -> int:
    """A footer opens with totals, or with a nearly empty row that is worded as a note or stands after a gap."""
    filled = [[cell.strip() for cell in cells if cell.strip() and cell != UNSAVED] or [""] for _, cells in tail]
    words = [[cell for cell in cells if any(map(str.isalpha, cell))] for cells in filled]
    sparse = [own and len(cells) <= max(1, width // 3) for cells, own in zip(filled, words, strict=True)]
    seen = Counter(chain(usual, *words))  # A word that other rows have too may be a class.
    gaps = [row for row in range(1, len(tail)) if tail[row][0] > tail[row - 1][0] + 1]
    start = len(tail)
    for row in range(start - 1, 0, -1):
        is_total = [seen[word] for word in words[row]] == [1] and _TOTAL.fullmatch(words[row][0])
        is_noted, is_apart = _NOTE.match(filled[row][0]), gaps[:1] == [row]
        if is_total or (is_noted and is_apart) or (sparse[row] and not sparse[row - 1] and (is_noted or is_apart)):
            start = row
        elif not (sparse[row] or is_noted):
            break
    return start


def _fitted(
    rows: Iterable[NumberedRow], header: list[str], sample: list[list[str]], name: str
) -> Iterator[NumberedRow]:
    """Pad the short rows, and refuse the long ones, but for separators at the end of a row."""
    width, named = len(header), max(i for i, cell in enumerate(header) if cell.strip()) + 1
    usual = max(width, min(map(len, sample), default=0))
    last_is_optional = any(is_blank(cells[width - 1 :]) for cells in sample)
    short = []
    for number, cells in rows:
        # A stray separator pushes the later cells along, and the one that falls off the end may be empty.
        pushed = len(cells) > usual and (
            any(cell.startswith(" ") and cell.strip() for cell in cells[1:]) or (last_is_optional and cells[width - 1])
        )
        if pushed or not is_blank(cells[width:]):
            raise InputError(
                f"{name}, row {number}: {len(cells)} cells, but the header has {width}; "
                "quote any cell that holds the separator, or see `separator` and `header_row`"
            )
        if len(cells) < named:
            short.append(number)
        yield number, cells if len(cells) == width else (cells + [""] * width)[:width]
    _report(name, short, "have fewer cells than the header, and the rest were read as empty")


def _report(name: str, numbers: list[int], what: str) -> None:
    if numbers:
        warn(f"{name}: {len(numbers):,} row(s) {what} (first: row {numbers[0]})")
