"""Save a table as other programs do."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa

from pp_scope.batch.columns import choose_columns
from pp_scope.batch.roles import TrainingRoles
from pp_scope.io import ReadOptions
from pp_scope.io.table import Table


def table(options=None, **columns):
    """As a CSV file with these cells is read."""
    data = pa.table({name: pa.array(list(cells), pa.large_string()) for name, cells in columns.items()})
    return Table("in.csv", data, np.arange(len(data)) + 2, options or ReadOptions())


def chosen(table, label=None, reserved=(), **roles):
    """The columns that are read, by kind."""
    return choose_columns(table, TrainingRoles(**roles), [table.column(label)] if label else [], reserved)


def filled(columns):
    return {kind: names for kind, names in columns.items() if names}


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
