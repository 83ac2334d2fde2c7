"""Formats whose cells have types: Parquet and xlsx. Their cells become text like any other's."""

from __future__ import annotations

import datetime
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any

from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io.grid import SAMPLE_ROWS, Record, Rows, is_blank, split_header
from pp_scope.io.options import ReadOptions
from pp_scope.io.source import check_expansion

_BATCH_ROWS = 1024


def cell_text(value: object, decimal: str | None) -> str:
    """A typed value as a person would have typed it. Numbers take the decimal mark that the user named."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal or ".")
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


@contextmanager
def _readable(name: str, kind: str) -> Iterator[None]:
    """The libraries raise errors of many types on a damaged file."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InputError(f"{name} is not a readable {kind} file ({' '.join(str(error).split())[:120]})") from None


def read_parquet(stream: IO[bytes], name: str, options: ReadOptions) -> Rows:
    import pyarrow.parquet

    with _readable(name, "Parquet"):
        file = pyarrow.parquet.ParquetFile(stream)
        unpacked = sum(file.metadata.row_group(i).total_byte_size for i in range(file.num_row_groups))
        names = list(file.schema_arrow.names)
    check_expansion(name, stream.seek(0, 2), unpacked)

    def records() -> Iterator[Record]:
        with _readable(name, "Parquet"):
            batches = file.iter_batches(_BATCH_ROWS)
            rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
            for number, row in enumerate(chain.from_iterable(rows), 1):
                yield number, [cell_text(value, options.decimal) for value in row]

    return names, records()


def read_xlsx(stream: IO[bytes], name: str, options: ReadOptions) -> Rows:
    return split_header(_sheet_records(stream, name, options), name, options.header_row)


def _sheet_records(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Record]:
    import openpyxl

    with _readable(name, "xlsx"):
        with zipfile.ZipFile(stream) as archive:
            check_expansion(name, stream.seek(0, 2), sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # They concern styles, which are not read.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        with closing(book):
            records = _cells(_choose_sheet(book, name, options), options)
            # A sheet stores no trailing empty cells, so a short row is whole.
            sample = list(islice(records, SAMPLE_ROWS))
            width = max((len(cells) for _, cells in sample), default=0)
            for number, cells in chain(sample, records):
                yield number, [] if is_blank(cells) else cells + [""] * (width - len(cells))


def _choose_sheet(book: Any, name: str, options: ReadOptions) -> Any:
    if options.sheet is not None:
        for sheet in book.worksheets:
            if sheet.title.strip().casefold() == options.sheet.strip().casefold():
                return sheet
        raise InputError(f"{name} has no sheet {options.sheet!r}; it has {', '.join(book.sheetnames)}")
    sizes = {
        sheet: sum(sum(map(bool, cells)) for _, cells in islice(_cells(sheet, options), SAMPLE_ROWS))
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    largest = max(sizes, key=sizes.__getitem__)
    rivals = [sheet.title for sheet, size in sizes.items() if size and 2 * size >= sizes[largest]]
    if len(rivals) > 1:
        raise InputError(f"{name} has tables on several sheets ({', '.join(rivals)}); choose with --sheet")
    if sum(map(bool, sizes.values())) > 1:
        message = f"{name}: only its largest sheet, {largest.title!r}, was read (see --sheet)"
        warnings.warn(message, ScopeWarning, stacklevel=2)
    return largest


def _cells(sheet: Any, options: ReadOptions) -> Iterator[Record]:
    sheet.reset_dimensions()  # Some writers record a wrong size, which would cut the table short.
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [_shown(cell, options.decimal) for cell in row]


def _shown(cell: Any, decimal: str | None) -> str:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))  # The number 7, shown as the id 007.
    return cell_text(cell.value, decimal).replace("_x000D_", "\r")
