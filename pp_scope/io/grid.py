"""From rows of cells, as CSV and xlsx give them, to a header and the rows under it."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from pp_scope.errors import InputError
from pp_scope.io.cells import UNSAVED, NumberedRow, is_blank, name_key, warn
from pp_scope.io.options import MAX_FOOTER_ROWS
from pp_scope.io.source import Source
from pp_scope.spellings import is_missing

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20

_DATA = re.compile(r"[\s.,:/+\-TZ]*\d[\d\s.,:/+\-TZ]*")
_TOTAL = re.compile(r"(?i)(grand |sub)?(total[es]?|totaal|sum(me)?|gesamt|итого|合计)([\W\d]|rows?|records|count)*")
_NOTE = re.compile(
    r"(?i)# |©|\W*((report|generated|exported|printed|created|confidential|copyright|end of|page \d+)\b"
    r"|(source|notes?|filters?):|\d+ (rows?|records?)\b)"
)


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
    body = (row for row in chain(sample, rows) if row[0] > number and not _is_empty(row[1], len(header)))
    below = [cells for _, cells in filled[position + 1 :]]
    if len(below) > 2 and _are_units(below[0], below[1:]):
        _report(source.name, [filled[position + 1][0]], "look like units, but were read as data")
    usual = set(chain(*below[:-MAX_FOOTER_ROWS]))
    data = _without_footer(_without_headers(body, header, source), len(header), usual, source)
    return header, _fitted(data, header, below, source.name)


def _are_units(cells: list[str], below: list[list[str]]) -> bool:
    """Has the row no digit, yet something such as kg, above the columns that hold only numbers and dates?"""
    columns = ({cell for cell in column if not is_missing(cell)} for column in zip_longest(*below, fillvalue=""))
    above = [cell for cell, column in zip(cells, columns, strict=False) if column and all(map(_DATA.fullmatch, column))]
    return not all(map(is_missing, above)) and not re.search(r"\d", "".join(above))


def _is_empty(cells: list[str], width: int) -> bool:
    """In a file of one column, "" is a row with an empty cell, and only an empty line is no row."""
    return is_blank(cells) and not (width == 1 and cells == [""])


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
    """A footer opens with totals, or with a nearly empty row that is worded as a note or stands after a gap."""
    count, tail = source.options.footer_rows, deque[NumberedRow]()
    for latest in rows:
        tail.append(latest)
        if len(tail) > (MAX_FOOTER_ROWS + 1 if count is None else count):
            yield tail.popleft()
    start = 0 if count is not None else len(tail)
    filled = [[cell.strip() for cell in cells if cell.strip() and cell != UNSAVED] or [""] for _, cells in tail]
    sparse = [len(cells) <= max(1, width // 3) and any(map(str.isalpha, "".join(cells))) for cells in filled]
    seen = Counter(chain.from_iterable(filled))
    gaps = [row for row in range(1, len(tail)) if tail[row][0] > tail[row - 1][0] + 1]
    for row in range(len(tail) - 1, 0, -1) if count is None and width > 1 else ():
        words = [cell for cell in filled[row] if any(map(str.isalpha, cell))]
        # A word that other rows have too may be a class.
        is_total = len(words) == 1 and _TOTAL.fullmatch(words[0]) and seen[words[0]] == 1 and words[0] not in usual
        is_noted, is_apart = _NOTE.match(filled[row][0]), gaps[:1] == [row]
        if is_total or (is_noted and is_apart) or (sparse[row] and not sparse[row - 1] and (is_noted or is_apart)):
            start = row
        elif not (sparse[row] or is_noted):
            break
    yield from islice(tail, start)
    if count is None:
        _report(source.name, [n for n, _ in tail][start:], "were skipped as totals or a footer; see `footer_rows`")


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
