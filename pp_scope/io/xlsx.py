"""Excel workbooks, by openpyxl, which alone of the readers tells a cell's format and so can show 7 as 007."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from lxml import etree
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from pp_scope.errors import InputError, warn
from pp_scope.io.cells import UNSAVED, cell_text, is_blank, name_key
from pp_scope.io.layout import SAMPLE_ROWS, split_header
from pp_scope.io.source import Grid, NumberedRow, Source, in_blocks, typed


class _Shown(str):
    """A number or a date as text, for finding the header, with the ``value`` that the table then takes."""

    value: object


def read_xlsx(source: Source) -> Grid:
    header, rows = split_header(_sheet_rows(source), source)
    wanted = [i for i, name in enumerate(header) if name_key(name) in source.wanted]
    # Formulas alone, in columns that nobody asked for, do not make a row.
    rows = (r for r in rows if set(r[1]) - {"", UNSAVED} or any(r[1][i] for i in wanted))
    mark = source.options.decimal
    return Grid(header, in_blocks(rows, lambda cells: typed([getattr(c, "value", c or None) for c in cells], mark)))


def _sheet_rows(source: Source) -> Iterator[NumberedRow]:
    with source.damaged("not a readable xlsx file"), source.path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=True)
        with reader.archive as archive:
            source.check_expansion(sum(member.file_size for member in archive.infolist()))
            with warnings.catch_warnings(action="ignore"):  # They concern styles, which are not read.
                reader.read()
                paths = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
            sheet = _choose_sheet(reader.wb, source)
            with archive.open(paths[sheet.title]) as xml:
                rows, (merges, unsaved) = _cells(sheet, source), _merges_and_formulas(xml)
            # A sheet stores no trailing empty cells, so a short row is whole.
            sample = list(islice(rows, SAMPLE_ROWS))
            width, size = max((len(cells) for _, cells in sample), default=0), 0
            merged: dict[int, tuple[int, str]] = {}
            for number, cells in chain(sample, rows):
                cells += [""] * (width - len(cells))
                for column in unsaved.get(number, ()):
                    cells[column] = UNSAVED
                for column, last in merges.get(number, ()):
                    merged[column] = last, (cells[column : column + 1] or [""])[0]
                if not is_blank(cells):
                    for column, (last, text) in merged.items():
                        if number <= last and column < len(cells):
                            cells[column] = text
                    yield number, cells[:width] if is_blank(cells[width:]) else cells
                source.check_expansion(size := size + sum(map(len, cells), 32 * len(cells)))


def _merges_and_formulas(xml: IO[bytes]) -> tuple[dict[int, list[tuple[int, int]]], dict[int, list[int]]]:
    """By row: the column and last row of each merged cell, and the columns of formulas with no saved value.

    openpyxl tells of neither while it streams a sheet.
    """
    merges, unsaved = defaultdict(list), defaultdict(list)
    for _, element in etree.iterparse(xml, tag=("{*}row", "{*}mergeCell"), resolve_entities=False, huge_tree=True):
        if span := element.get("ref"):
            left, top, _, bottom = range_boundaries(span)
            merges[top].append((left - 1, bottom))
        for cell in (formula.getparent() for formula in element.iter("{*}f")):
            value = cell.findtext("{*}v")
            if cell.get("r") and not value and (value is None or cell.get("t") != "str"):
                row, column = coordinate_to_tuple(cell.get("r"))
                unsaved[row].append(column - 1)
        element.clear()
    return merges, unsaved


def _choose_sheet(book: Any, source: Source) -> Any:
    if (asked := source.options.sheet) is not None:
        for sheet in book.worksheets:
            if sheet.title.strip().casefold() == asked.strip().casefold():
                return sheet
        raise InputError(f"{source.name} has no sheet {asked!r}; it has {', '.join(book.sheetnames)}")
    sizes = {
        sheet: sum(sum(map(bool, cells)) for _, cells in islice(_cells(sheet, source), SAMPLE_ROWS))
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    largest = max(sizes, key=sizes.__getitem__)
    rivals = [sheet.title for sheet, size in sizes.items() if size and 2 * size >= sizes[largest]]
    if len(rivals) > 1:
        raise InputError(f"{source.name} has tables on several sheets ({', '.join(rivals)}); choose with `sheet`")
    if sum(map(bool, sizes.values())) > 1:
        warn(f"{source.name}: only its largest sheet, {largest.title!r}, was read (see `sheet`)")
    return largest


def _cells(sheet: Any, source: Source) -> Iterator[NumberedRow]:
    sheet.reset_dimensions()  # Some writers record a wrong size, which would cut the table short.
    for number, row in enumerate(sheet.iter_rows(), 1):
        if row:  # A cell in the last row has a million empty ones above it.
            yield number, [_shown(cell, source.options.decimal) for cell in row]


def _shown(cell: Any, decimal: str | None) -> str:
    if type(value := cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    text = "" if cell.data_type == "e" else cell_text(value, decimal)  # An error, such as #N/A, is a gap.
    if text and cell.data_type in "nd":
        (shown := _Shown(text)).value = value
        return shown
    return re.sub("_x(00[01][0-9A-Fa-f])_", lambda code: chr(int(code[1], 16)), text)
