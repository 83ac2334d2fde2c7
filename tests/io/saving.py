"""Save a table as other programs do."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa

from pp_scope.io import ReadOptions
from pp_scope.io.table import Table


def table(options=None, **columns):
    """As a CSV file with these cells is read."""
    data = pa.table({name: pa.array(list(cells), pa.large_string()) for name, cells in columns.items()})
    return Table("in.csv", data, np.arange(len(data)) + 2, options or ReadOptions())


def shown(table):
    """The cells as a frame of text."""
    return pd.DataFrame({name: table.text(name) for name in table.columns}, table.rows, dtype=object)


def npz(**arrays):
    np.savez_compressed(saved := io.BytesIO(), **arrays)
    return saved.getvalue()


def arrow(frame):
    frame.to_feather(saved := io.BytesIO())
    return saved.getvalue()


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        change(sheet)
    saved = io.BytesIO()
    book.save(saved)
    return saved.getvalue()
