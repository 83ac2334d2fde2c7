"""The table among the rows of a text file or a sheet: titles above it, its header, rows of units, and a footer."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, filterfalse, islice, takewhile, zip_longest

from pp_scope.errors import InputError, warn
from pp_scope.io.cells import UNSAVED, is_blank, name_key, quantity
from pp_scope.io.options import MAX_FOOTER_ROWS
from pp_scope.io.source import NumberedRow, Source
from pp_scope.spellings import is_missing

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 20
#: Above a column whose values each come this many times, a word that it lacks is a sign of a header.
_REPEATS = 4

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
    filled = [{at for at, cell in enumerate(row) if cell.strip()} for row in rows]
    usual = {at for at, count in Counter(chain(*filled)).items() if 2 * count >= len(rows)}
    wide = [2 * len(columns) > len(usual) for columns in filled]
    wordy = [not any(map(_DATA.fullmatch, row)) for row in top]
    # pandas leaves the first name blank, above its row numbers.
    looks = [(row[0][:2] != "# ", wordy[at] and usual - {0} <= filled[at], wide[at]) for at, row in enumerate(top)]
    first = looks.index(max(looks))
    named = [source.wanted.intersection(map(name_key, row)) for row in top]
    # Further down, a cell may merely hold the word "text", as others of its column do.
    merits = [
        (len(names) * (at <= first or len(names) > 1 or (wordy[at] and named.count(names) == 1)), wide[at])
        for at, names in enumerate(named)
    ]
    count, _ = best = max(merits)
    return merits.index(best) if count else first, count


def split_header(rows: Iterator[NumberedRow], source: Source) -> tuple[list[str], Iterator[NumberedRow]]:
    """The header, and the rows of data at its width."""
    start = source.options.header_row or 1
    # In a file of one column, "" is a row with an empty cell, and only an empty line is no row.
    rows = (row for row in rows if row[0] >= start and (not is_blank(row[1]) or row[1] == [""]))
    if not (sample := list(islice(rows, SAMPLE_ROWS))):
        raise InputError(f"{source.name} is empty" + f" from row {start} on" * (start > 1))
    above = [cells for _, cells in sample]
    position, _ = find_header(above, source)
    (number, header), above, below = sample[position], above[:position], above[position + 1 :]
    if above:
        warn(f"{source.name}: row {number} was taken as the header, and what is above it skipped (see `header_row`)")
    if _has_row_names(header, below, source):
        warn(f"{source.name}: each row has a cell more than the header, so its first was taken for R's row name")
        header = ["", *header]
    if units := _unit_rows(list(takewhile(header.__ne__, below))):
        warn(f"{source.name}: {len(units)} row(s) hold units or the like, and were skipped (below row {number})")
    # A logger that starts again writes all the rows of its header again.
    skipped = units + [*above, [""]] * (len(header) > 1)
    body = (row for row in chain(sample[position + 1 :], rows) if row[1] not in skipped)
    return header, _fitted(_without_footer(body, len(header), below, source), header, below, source)


def _has_row_names(header: list[str], body: list[list[str]], source: Source) -> bool:
    """R's write.table puts a name or number before each row, and nothing above it. Unasked, it quotes the header."""
    names = [row[0] for row in body if len(row) == len(header) + 1 and not _is_prose(row)]
    are_counted = names == [str(row + 1) for row in range(len(body))] and not name_key(header[0]).endswith("id")
    is_quoted = b'"' in source.start(5)  # A byte-order mark may come first.
    return len(set(names)) == len(body) and any(row[-1].strip() for row in body) and (is_quoted or are_counted)


def _is_prose(cells: list[str]) -> bool:
    """A space follows a separator that belongs to a text."""
    return any(map(re.compile(r" +\S").match, cells[1:]))


def _unit_rows(rows: list[list[str]]) -> list[list[str]]:
    """The first rows, as long as they have words and no numbers above the columns of numbers and dates.

    A row of data whose readings failed is told apart by its other cells. They recur below, or are a text, or stand
    above too few repeats for a new value to be a surprise.
    """

    def unit(cell: str) -> str | None:
        found = quantity(cell, ".") or quantity(cell, ",")
        return "" if _DATA.fullmatch(cell) else found and found[1]

    def are_units(at: int) -> bool:
        numeric, surprising = [], []
        for cell, *below in zip_longest(*rows[at:], fillvalue=""):
            if not is_missing(cell) and cell != "1":
                column = list(filterfalse(is_missing, below))
                units = list(map(unit, column[len(column) // 2 :]))  # The header may have further rows.
                is_numeric = 3 * units.count(None) < len(units)
                if cell in column or (unit(cell) in set(units) - {None} if is_numeric else len(cell) > 30):
                    return False
                numeric.append(is_numeric)
                surprising.append(is_numeric or _REPEATS * len(set(column)) < len(column))
        return any(numeric) and (sum(surprising) > 1 or all(surprising))

    return [rows[at] for at in takewhile(are_units, range(4))]


def _without_footer(
    rows: Iterable[NumberedRow], width: int, sample: list[list[str]], source: Source
) -> Iterator[NumberedRow]:
    count, tail = source.options.footer_rows, deque[NumberedRow]()
    for latest in rows:
        tail.append(latest)
        if len(tail) > (MAX_FOOTER_ROWS + 1 if count is None else count):
            yield tail.popleft()
    if count is None:
        start = _footer_start(tail, width, sample) if width > 1 else len(tail)
        yield from islice(tail, start)
        _report(source, [number for number, _ in tail][start:], "were skipped as totals or a footer; see `footer_rows`")


def _footer_start(tail: Sequence[NumberedRow], width: int, sample: list[list[str]]) -> int:
    """A footer opens with totals, or with a row that shows two signs of three.

    It is worded as a note; it is the first to be nearly empty; it is the first to stand after a gap.
    """
    filled = [[cell.strip() for cell in cells if cell.strip() not in ("", UNSAVED)] for _, cells in tail]
    words = [list(filter(re.compile(r"[^\W\d_]").search, cells)) for cells in filled]
    sparse = [own and len(cells) <= max(1, width // 3) for cells, own in zip(filled, words, strict=True)]
    seen = Counter(chain(*sample[:-MAX_FOOTER_ROWS], *words))  # A word that other rows have too may be a class.
    gap = next((row for row, (number, _) in enumerate(tail) if number > tail[0][0] + row), None)
    start = len(tail)
    for row in reversed(range(1, start)):
        is_noted = any(map(_NOTE.match, filled[row][:1]))
        is_total = list(map(seen.get, words[row])) == [1] and _TOTAL.fullmatch(words[row][0])
        if is_total or is_noted + bool(sparse[row] and not sparse[row - 1]) + (row == gap) > 1:
            start = row
        elif not (sparse[row] or is_noted):
            break
    return start


def _fitted(
    rows: Iterable[NumberedRow], header: list[str], sample: list[list[str]], source: Source
) -> Iterator[NumberedRow]:
    """Pad the short rows, and refuse the long ones, but for separators at the end of a row.

    Files that were joined repeat the header, perhaps in another order, which the rows below then follow.
    """
    width, keys, named = len(header), list(map(name_key, header)), len("\t".join(header).rstrip().split("\t"))
    spellings = {form(name) for name in header for form in (str, str.strip, str.lower, str.upper, str.title)} - {""}
    # Rows of data may well spell short names, such as a and b, in another order.
    may_move = len(set(keys)) == width and (source.wanted.intersection(keys) or min(map(len, keys)) > 2)
    usual = max(width, min(map(len, sample), default=0))
    is_last_optional = any(is_blank(cells[width - 1 :]) for cells in sample)
    order, repeats, short = None, [], []
    for number, given in rows:
        cells = given if len(given) == width else (given + [""] * width)[:width]
        if (shared := len(spellings.intersection(given))) > 1 or (given == header and width > 1):
            again = list(map(name_key, cells))
            if is_blank(given[width:]) and (again == keys or (may_move and set(again) == set(keys))):
                order = again != keys and list(map(again.index, keys))
                repeats.append(number)
                continue
            if source.wanted.intersection(again, keys) and 2 * shared >= len(given):
                raise InputError(f"{source.name}, row {number}: a second header, with other columns; split the file")
        # A stray separator pushes the later cells along, and the one that falls off the end may be empty.
        is_pushed = len(given) > usual and (_is_prose(given) or (is_last_optional and cells[-1]))
        if is_pushed or not is_blank(given[width:]):
            raise InputError(
                f"{source.name}, row {number}: {len(given)} cells, but the header has {width}; "
                "quote any cell that holds the separator, or see `separator` and `header_row`"
            )
        if len(given) < named:
            short.append(number)
        yield number, [cells[at] for at in order] if order else cells
    _report(source, repeats, "repeat the header, and were skipped")
    _report(source, short, "have fewer cells than the header, and the rest were read as empty")


def _report(source: Source, numbers: list[int], what: str) -> None:
    if numbers:
        warn(f"{source.name}: {len(numbers):,} row(s) {what} (first: row {numbers[0]})")
