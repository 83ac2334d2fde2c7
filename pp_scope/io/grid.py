"""From rows of cells, as CSV and xlsx give them, to a header and the rows under it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from pp_scope.errors import InputError
from pp_scope.io.cells import Grid, NumberedRow, is_blank, name_key, warn
from pp_scope.io.source import Source

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20

_DATA = re.compile(r"[\s.,:/+\-TZ]*\d[\d\s.,:/+\-TZ]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?", re.IGNORECASE)


def find_header(rows: Sequence[Sequence[str]], source: Source) -> tuple[int, int]:
    """The header's position among non-blank rows, and how many of the wanted columns it names.

    It is the row that names the most. If none names any, it is the first that is as full as the rows are.
    """
    top = range(min(len(rows), 1 if source.options.header_row else MAX_TITLE_ROWS + 1))
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in rows]
    usual = {i for i, count in Counter(chain.from_iterable(filled)).items() if 2 * count >= len(rows)}
    fullness = [(2 * len(filled[i]) > len(usual), usual - {0} <= filled[i]) for i in top]  # pandas leaves 0 blank.
    wordy = [not any(map(_DATA.fullmatch, rows[i])) for i in top]
    first = max(top, key=lambda i: (not rows[i][0].startswith("# "), fullness[i][1] and wordy[i], fullness[i][0], -i))
    named = [source.wanted.intersection(name_key(cell) for cell in row if len(cell) < 200) for row in rows[: len(top)]]
    # Further down, a cell may merely hold the word "text", as others of its column do.
    counts = [
        len(named[i]) * (i <= first or len(named[i]) > 1 or (wordy[i] and named.count(named[i]) == 1)) for i in top
    ]
    return (max(top, key=lambda i: (counts[i], fullness[i][0], -i)) if any(counts) else first), max(counts)


def split_header(rows: Iterator[NumberedRow], source: Source, row_names: bool = False) -> Grid:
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
    rest = (row for row in chain(sample, rows) if row[0] > number)
    return header, _body(rest, header, [cells for _, cells in filled[position + 1 :]], source)


def _body(
    rows: Iterable[NumberedRow], header: list[str], sample: list[list[str]], source: Source
) -> Iterator[NumberedRow]:
    width, keys = len(header), list(map(name_key, header))
    named = max(i for i, cell in enumerate(header) if cell.strip()) + 1
    spellings = {form(name) for name in header for form in (str, str.strip, str.lower, str.upper, str.title)} - {""}
    usual = max(width, min(map(len, sample), default=0))  # Every row may end with a separator.
    last_is_optional = any(is_blank(cells[width - 1 :]) for cells in sample)
    noted: dict[str, list[int]] = {}
    order, last = None, (0, [""])
    for number, cells in rows:
        # In a file of one column, "" is a row with an empty cell, and only an empty line is no row.
        if is_blank(cells) and not (width == 1 and cells == [""]):
            continue
        if width > 1 and (cells == header or len(spellings.intersection(cells)) > 1):
            again = (list(map(name_key, cells)) + [""] * width)[: max(width, len(cells))]
            is_header = source.wanted.intersection(again, keys) or min(map(len, filter(None, keys))) > 2
            if again == keys or (is_header and sorted(again) == sorted(keys) and len(set(keys)) == width):
                order = None if again == keys else list(map(again.index, keys))
                noted.setdefault("repeat the header, and were skipped", []).append(number)
                continue
            if source.wanted.intersection(again, keys) and 2 * len(spellings.intersection(cells)) >= len(cells):
                raise InputError(
                    f"{source.name}, row {number}: a second header, with other columns; split the file there"
                )
        # A stray separator pushes the later cells along, and the one that falls off the end may be empty.
        pushed = len(cells) > usual and (
            any(cell.startswith(" ") and cell.strip() for cell in cells[1:]) or (last_is_optional and cells[width - 1])
        )
        if pushed or not is_blank(cells[width:]):
            raise InputError(
                f"{source.name}, row {number}: {len(cells)} cells, but the header has {width}; "
                "quote any cell that holds the separator, or see `separator` and `header_row`"
            )
        if len(cells) < named:
            noted.setdefault("have fewer cells than the header, and the rest were read as empty", []).append(number)
        cells = cells if len(cells) == width else (cells + [""] * width)[:width]
        yield (last := (number, [cells[i] for i in order] if order else cells))
    if _TOTAL.fullmatch(last[1][0].strip()):
        noted["look like a line of totals, but were read as data"] = [last[0]]
    for what, numbers in noted.items():
        warn(f"{source.name}: {len(numbers):,} row(s) {what} (first: row {numbers[0]})")
