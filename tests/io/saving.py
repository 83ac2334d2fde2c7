"""Save a table as other programs do."""

import io

import openpyxl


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
