"""Save a table as other programs do."""

import io

import numpy as np
import openpyxl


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
