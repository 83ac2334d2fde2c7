"""A table of text cells that remembers where each came from, so that errors can say."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pp_scope.errors import InputError
from pp_scope.io.cells import UNSAVED, name_key, warn
from pp_scope.io.dates import parse_date, possible_orders, unordered_day
from pp_scope.io.numbers import decimal_evidence, parse_number
from pp_scope.io.options import ReadOptions
from pp_scope.spellings import is_missing, lookalike_scopes, spelling, tidy, written

if TYPE_CHECKING:
    from scipy import sparse

MAX_MATRIX_COLUMNS = 50_000_000


@dataclass(frozen=True)
class Table:
    """``cells`` holds only `str`, with "" for an empty cell; its index is the row number in the source.

    Every method that takes a column's name ignores its case, spaces, hyphens and underscores.
    """

    name: str
    cells: pd.DataFrame
    options: ReadOptions = field(default_factory=ReadOptions)
    format: str = "csv"
    separator: str | None = None
    #: Decimal marks, date orders and the like that a column has shown. A file's chunks share it, and so read alike.
    settled: dict[tuple[str, str], str] = field(default_factory=dict)
    #: For each column whose name the header repeats, such as "Comment (2)", the first column of that name.
    repeats: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        """The columns' names, in the file's order."""
        return list(self.cells.columns)

    def take(self, rows: ArrayLike) -> Table:
        """The rows at these positions, or under this mask."""
        return replace(self, cells=self.cells.iloc[rows])

    def find(self, name: str) -> str | None:
        """The column's name as the file spells it, or None."""
        close = [name] if name in self.cells else [c for c in self.columns if name_key(c) == name_key(name)]
        if len(close) > 1:
            raise InputError(f"{self.name}: {name!r} could be {' or '.join(map(repr, close))}; spell it exactly")
        return close[0] if close else None

    def column(self, name: str, flag: str | None = None) -> str:
        """`find`, or an error with the nearest name and the flag or argument that chooses another column."""
        found = self.find(name)
        if found is not None:
            return found
        keys = {name_key(column): column for column in self.columns}
        near = get_close_matches(name_key(name), keys, 1, 0.7) or [key for key in keys if name_key(name) in key]
        listed = ", ".join(repr(column[:30]) for column in self.columns[:12]) + ", ..." * (len(keys) > 12)
        hint = f"did you mean {keys[near[0]][:60]!r}?" if near else f"its columns are {listed}"
        raise InputError(f"{self.name} has no column {name!r}; {hint}" + (f" (choose with {flag})" if flag else ""))

    def error(self, position: int, column: str, problem: str) -> InputError:
        """An error about one cell: ``problem`` continues a sentence that starts with the cell's content."""
        return InputError(self.describe(position, column, problem))

    def describe(self, position: int, column: str, problem: str) -> str:
        """A message that names the file, row, column and cell, and the ``problem``."""
        column = self.column(column)
        cell = self.cells[column].iloc[position]
        shown = cell if len(cell) <= 40 else cell[:40] + "..."
        return f"{self.name}, row {self.cells.index[position]}, column {column!r}: {shown!r} {problem}"

    def text(self, name: str) -> list[str]:
        """The cells exactly as typed."""
        first, *others = self._copies(name)
        if any(other != first for other in others):
            raise InputError(f"{self.name} has two different columns named {self.column(name)!r}; rename one")
        return first

    def joined(self, name: str) -> list[str]:
        """`text`, from all the columns of this name, as an export has one for each comment on a ticket."""
        first, *others = self._copies(name)
        rows = zip(first, *others, strict=True)
        return ["\n".join(dict.fromkeys(filter(None, row))) for row in rows] if others else first

    def _copies(self, name: str) -> list[list[str]]:
        name = self.column(name)
        columns = [name, *(column for column, first in self.repeats.items() if first == name)]
        copies = [self.cells[column].tolist() for column in columns]
        for column, cells in zip(columns, copies, strict=True):
            if self.format == "xlsx" and UNSAVED in cells:
                problem = "is a formula with no saved value; open the file in a spreadsheet and save it"
                raise self.error(cells.index(UNSAVED), column, problem)
        return copies

    def categories(self, name: str) -> NDArray[np.object_]:
        """The cells without spaces around them or characters that do not show, and with accents in one form."""
        return np.array(list(map(tidy, self.text(name))), dtype=object)

    def scopes(self, name: str) -> NDArray[np.object_]:
        """`categories`, with 7.0 read as 7. Beside a scope such as 7.1, and none named 7, it keeps its spelling."""
        cells = self.text(name)
        keys = {cell: spelling(cell) for cell in dict.fromkeys(cells)}
        versions = any(re.fullmatch(r"\d+\.\d+", key) for key in keys.values())
        is_new = any(("scope", key) not in self.settled for key in keys.values())
        names = {
            cell: self.settled.setdefault(("scope", key), written(cell) if versions and key not in keys else key)
            for cell, key in keys.items()
        }
        if is_new and (doubt := lookalike_scopes(key for kind, key in self.settled if kind == "scope")):
            warn(f"{self.name}: {doubt}")
        return np.array([names[cell] for cell in cells], dtype=object)

    def is_numeric(self, name: str) -> bool:
        """Is every cell a number or missing? Codes such as 007 are not. Warns when nearly all are."""
        cells = self.text(name)
        values = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
        if not values or any(re.match(r"\s*0\d", cell) for cell in values):
            return False
        mark = self.options.decimal or decimal_evidence(values) or "."
        others = [cell for cell in values if len(cell) > 400 or parse_number(cell, mark) is None]
        if others and 10 * len(others) <= len(values):
            warn(self.describe(cells.index(others[0]), name, "is not a number, so the column is read as categories"))
        return not others

    def numbers(self, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
        """Finite numbers; with ``allow_missing``, NaN for an empty cell, NA and the like."""
        cells = self.text(name)
        mark = self._decimal_mark(name, cells)
        values = {cell: parse_number(cell, mark) for cell in dict.fromkeys(cells)}
        for cell, value in values.items():
            if value is None and not (allow_missing and is_missing(cell)):
                other = parse_number(cell, "," if mark == "." else ".") is not None
                hint = f" with the decimal mark {mark!r} (see `decimal`)" if other else ""
                raise self.error(cells.index(cell), name, f"is not a finite number{hint}")
        return np.array([values[cell] for cell in cells], dtype=np.float64)

    def _decimal_mark(self, name: str, cells: list[str]) -> str:
        key, marked = ("decimal", self.column(name)), [c for c in dict.fromkeys(cells) if "." in c or "," in c]
        mark = self.options.decimal or self.settled.get(key) or decimal_evidence(marked)
        if marked and not mark:
            # 1.234 is taken at its word, except among semicolons, which come with decimal commas.
            doubtful = [cell for cell in marked if "," in cell or self.separator == ";"]
            unsure = [cell for cell in doubtful if None not in (parse_number(cell, "."), parse_number(cell, ","))]
            marks = {decimal_evidence(self.cells[c].iloc[:1000]) for c in self.columns} - {None} if unsure else {"."}
            if len(marks) != 1:
                problem = "could have a decimal mark or a thousands separator; pass `decimal='.'` or `decimal=','`"
                raise self.error(cells.index(unsure[0]), name, problem)
            mark = marks.pop()
        return self.settled.setdefault(key, mark) if mark else "."

    def dates(self, name: str, allow_missing: bool = False) -> NDArray[np.datetime64]:
        """``datetime64[us]``, in UTC where a cell gives an offset; with ``allow_missing``, NaT if empty."""
        cells = self.text(name)
        days = {cell: day for cell in dict.fromkeys(cells) if (day := unordered_day(cell))}
        key = "order", self.column(name)
        given = self.options.date_order or self.settled.get(key)
        orders = [given] if given else possible_orders(days.values())
        if len(orders) == 1:
            self.settled[key] = orders[0]
        elif unsure := [cell for cell, day in days.items() if len({parse_date(day, o) for o in orders}) > 1]:
            choices = " or ".join(f"`date_order={order!r}`" for order in orders)
            problem = f"does not show which is day, month and year; pass {choices}"
            raise self.error(cells.index(unsure[0]), name, problem)
        values = {cell: parse_date(cell, orders[0]) for cell in dict.fromkeys(cells)}
        for cell, value in values.items():
            if value is None and not (allow_missing and is_missing(cell)):
                hint = f" in the order {orders[0]} (see `date_order`)" if cell in days else ""
                raise self.error(cells.index(cell), name, f"is not a date{hint}")
        return np.array([values[cell] for cell in cells], dtype="datetime64[us]")

    def vectors(self, name: str) -> NDArray[np.float64]:
        """An (n, d) array from cells such as [0.1, -2]. The row of a missing cell is NaN."""
        rows: dict[int, NDArray[np.float64]] = {}
        for position, cell in enumerate(self.text(name)):
            if not is_missing(numbers := cell.strip(" []{}()\r\n")):
                try:
                    rows[position] = np.array(numbers.replace(",", " ").replace('"', " ").split(), dtype=np.float64)
                except ValueError:
                    raise self.error(position, name, "is not a list of numbers, such as [0.1, -2]") from None
        matrix = np.full((len(self), len(next(iter(rows.values()), ()))), np.nan)
        for position, row in rows.items():
            width = self.settled.setdefault(("width", self.column(name)), str(len(row)))
            if len(row) != int(width):
                raise self.error(position, name, f"has {len(row):,} numbers, but the rows before it have {width}")
            if not np.isfinite(row).all() and not np.isnan(row).all():
                raise self.error(position, name, "holds a number that is not finite")
            matrix[position] = row
        return matrix

    def matrix(self, width: int | None = None) -> sparse.csr_matrix:
        """An svmlight file's features as a CSR matrix. Index i is column i, whether or not 0 is used."""
        from scipy import sparse

        rows = self.text("features")
        starts = np.cumsum([0, *(row.count(":") for row in rows)])
        fields = " ".join(rows).replace(":", " ").split()
        indices, values = np.array(fields[0::2], dtype=np.int64), np.array(fields[1::2], dtype=np.float64)
        limit = MAX_MATRIX_COLUMNS if width is None else width
        reason = (
            f"the limit is {limit:,}" if width is None else f"the width is {limit:,} (set when the model is fitted)"
        )
        for wrong, problem in (
            (~np.isfinite(values), "holds a number that is not finite"),
            (indices >= limit, f"needs a width of {indices.max(initial=0) + 1:,}, but {reason}"),
        ):
            if wrong.any():
                raise self.error(int(np.searchsorted(starts, wrong.argmax(), "right")) - 1, "features", problem)
        shape = (len(rows), width or int(indices.max(initial=0)) + 1)
        matrix = sparse.csr_matrix((values, indices, starts), shape=shape)
        matrix.sum_duplicates()
        return matrix
