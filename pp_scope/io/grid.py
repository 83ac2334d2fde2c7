"""From a grid of cells, as CSV and xlsx give it, to a header and its rows."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from pp_scope.errors import InputError, ScopeWarning

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20

Record = tuple[int, list[str]]
"""A row's number, as a spreadsheet would show it, and its cells."""

Rows = tuple[list[str], Iterator[Record]]
"""What every reader gives: column names, then records of that width."""

_DATA = re.compile(r"[\d\s.,:/+\-TZ]*\d[\d\s.,:/+\-TZ]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?", re.IGNORECASE)


def is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The position of the header among non-blank rows: titles and notes above it fill fewer columns."""
    filled = [{i for i, cell in enumerate(row) if cell.strip()} for row in rows]
    uses = Counter(chain.from_iterable(filled))
    usual = {i for i, count in uses.items() if 2 * count >= len(rows)}
    top = range(min(len(rows), MAX_TITLE_ROWS + 1))
    comments = [i for i in top if rows[i][0].startswith("# ") and i + 1 < len(rows)]
    candidates = [i for i in top if i not in comments or i > len(comments)]
    # pandas and R leave the first name blank, above their row numbers.
    whole = next((i for i in candidates if usual - {0} <= filled[i]), None)
    if whole is not None and not any(_DATA.fullmatch(cell) for cell in rows[whole]):
        return whole
    return next((i for i in candidates if 2 * len(filled[i]) > len(usual) or i == whole), 0)


def split_header(records: Iterator[Record], name: str, header_row: int | None) -> Rows:
    """Take the header from the records, and give every later one its width."""
    if header_row is not None:
        records = (record for record in records if record[0] >= header_row)
    sample = list(islice(records, SAMPLE_ROWS))
    filled = [record for record in sample if not is_blank(record[1])]
    if not filled:
        raise InputError(f"{name} is empty" + (f" from row {header_row} on" if header_row else ""))
    position = 0 if header_row else find_header([cells for _, cells in filled])
    number, header = filled[position]
    if position:
        message = f"{name}: row {number} was taken as the header, and what is above it skipped (see --header-row)"
        warnings.warn(message, ScopeWarning, stacklevel=2)
    rest = (record for record in chain(sample, records) if record[0] > number)
    return header, _body(rest, header, name)


def _body(records: Iterable[Record], header: list[str], name: str) -> Iterator[Record]:
    width = len(header)
    named = max(i for i, cell in enumerate(header) if cell.strip()) + 1
    noted: Counter[str] = Counter()
    first: dict[str, int] = {}

    def note(what: str, number: int) -> None:
        noted[what] += 1
        first.setdefault(what, number)

    last: Record = 0, [""]
    for number, cells in records:
        # In a file of one column, "" is a row with an empty cell, and only an empty line is no row.
        if is_blank(cells) and not (width == 1 and cells == [""]):
            continue
        if cells == header and width > 1:
            note("repeat the header, and were skipped", number)
            continue
        if not is_blank(cells[width:]):
            raise InputError(
                f"{name}, row {number}: {len(cells)} cells, but the header has {width}; "
                "quote any cell that holds the separator, or see --separator and --header-row"
            )
        if len(cells) < named:
            note("have fewer cells than the header, and the rest were read as empty", number)
        last = number, cells
        yield number, cells if len(cells) == width else (cells + [""] * width)[:width]
    if _TOTAL.fullmatch(last[1][0].strip()):
        note("look like a line of totals, but were read as data", last[0])
    for what, count in noted.items():
        warnings.warn(f"{name}: {count:,} row(s) {what} (first: row {first[what]})", ScopeWarning, stacklevel=2)
