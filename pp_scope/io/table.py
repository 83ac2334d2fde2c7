"""A table whose cells keep their types, and which remembers where each came from, so that errors can say."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from pp_scope.errors import InputError, warn
from pp_scope.io.cells import (
    MARKED_CELLS,
    PADDED,
    TEXT,
    UNSAVED,
    as_texts,
    cell_text,
    decimal_evidence,
    is_number,
    is_vector,
    name_key,
    quantity,
)
from pp_scope.io.dates import fitting_formats, readings
from pp_scope.io.options import MAX_FOOTER_ROWS, TYPED_FORMATS, ReadOptions
from pp_scope.spellings import is_missing, lookalike_scopes, spelling, suggest, tidy, written

if TYPE_CHECKING:
    from scipy import sparse

MAX_MATRIX_COLUMNS = 50_000_000
_VECTOR = re.compile(r"\s*[\[{](?=.*\S[,\s]+\S)([-+\d.eE,\s\"]|null|None|nan|NaN)+[\]}]\s*", re.DOTALL)
_NULL = re.compile(r"\b(null|None|NULL|NA)\b")
_BETWEEN_NUMBERS = str.maketrans(dict.fromkeys('[]{}(),"', " "))


@dataclass(frozen=True, eq=False)
class Table:
    """``data`` holds the columns, as an Arrow table, and ``rows`` the number of each row in the source.

    Every method that takes a column's name ignores its case, spaces, hyphens and underscores.
    """

    name: str
    data: pa.Table
    rows: NDArray[np.int64]
    options: ReadOptions = field(default_factory=ReadOptions)
    format: str = "csv"
    separator: str | None = None
    #: For each column whose name the header repeats, such as "Comment (2)", the first column of that name.
    repeats: dict[str, str] = field(default_factory=dict)
    #: The columns that were a frame's index.
    index: Sequence[str] = ()
    #: Decimal marks, date orders and the like that a column has shown. A file's chunks share it, and so read alike.
    settled: dict[tuple[str, str], Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[str]:
        """The columns' names, in the file's order."""
        return list(self.data.column_names)

    def take(self, rows: ArrayLike | slice) -> Table:
        """The rows at these positions, or under this mask."""
        if np.array_equal(positions := np.arange(len(self))[rows], np.arange(len(self))):  # type: ignore[index]
            return self
        data = self.data[rows] if isinstance(rows, slice) else self.data.take(positions)
        return replace(self, data=data, rows=self.rows[positions])

    def find(self, name: str) -> str | None:
        """The column's name as the file spells it, or None. The label may be called y, unless that is a coordinate."""
        if self.data.schema.get_field_index(name) >= 0:
            return name
        close = [column for column in self.columns if name_key(column) == name_key(name)]
        if len(close) > 1:
            raise InputError(f"{self.name}: {name!r} could be {' or '.join(map(repr, close))}; spell it exactly")
        is_y = name == "label" and "y" in self.columns and ("x" not in self.columns or self.format == "npz")
        return close[0] if close else "y" if is_y else None

    def column(self, name: str, flag: str | None = None) -> str:
        """`find`, or an error with the nearest name and the flag or argument that chooses another column."""
        if found := self.find(name):
            return found
        hint = suggest(name, self.columns, "its columns")
        raise InputError(f"{self.name} has no column {name!r}; {hint}" + (f" (choose with {flag})" if flag else ""))

    def error(self, position: int, column: str, problem: str) -> InputError:
        """An error that names the file, row and column. ``problem`` goes on from the cell's content."""
        column = self.column(column)
        [cell] = as_texts(self.data[column].slice(position, 1), self.options.decimal)
        return InputError(f"{self.name}, row {self.rows[position]}, column {column!r}: {cell[:40]!r} {problem}")

    def footer_advice(self, count: int) -> str:
        """How to skip the last rows, to end a message with; or "" if they cannot be a footer."""
        may_be = self.format in ("csv", "tsv", "xlsx") and count <= min(MAX_FOOTER_ROWS, len(self) - 1)
        return f"; if it is in a footer, pass `footer_rows={count + (self.options.footer_rows or 0)}`" * may_be

    def values(self, name: str) -> pa.ChunkedArray:
        """The cells in the type that the file gave them."""
        first, *others = self._copies(name)
        if not all(map(first.equals, others)):
            raise InputError(f"{self.name} has two different columns named {self.column(name)!r}; rename one")
        return first

    def text(self, name: str) -> list[str]:
        """The cells exactly as typed."""
        return as_texts(self.values(name), self.options.decimal)

    def copies(self, name: str) -> list[list[str]]:
        """`text` of each column of this name, as an export has one for each comment or tag of a ticket."""
        return [as_texts(column, self.options.decimal) for column in self._copies(name)]

    def joined(self, name: str) -> list[str]:
        """The `copies` as one text for each row."""
        first, *others = copies = self.copies(name)
        return ["\n".join(dict.fromkeys(filter(None, row))) for row in zip(*copies, strict=True)] if others else first

    def _copies(self, name: str) -> list[pa.ChunkedArray]:
        name = self.column(name)
        columns = [name, *(column for column, first in self.repeats.items() if first == name)]
        for column in columns if self.format == "xlsx" else ():
            if self.data[column].type == TEXT and (row := self.data[column].index(UNSAVED).as_py()) >= 0:
                raise self.error(row, column, "is a formula with no saved value; save the file from a spreadsheet")
        return [self.data[column] for column in columns]

    def categories(self, name: str) -> NDArray[np.object_]:
        """The cells without spaces around them or characters that do not show, and with accents in one form."""
        return np.array(list(map(tidy, self.text(name))), dtype=object)

    def scopes(self, name: str) -> NDArray[np.object_]:
        """`categories`, with 7.0 read as 7. Beside a scope such as 7.1, and none named 7, it keeps its spelling."""
        cells, names = self.text(name), self.settled.setdefault(("scopes", ""), {})
        keys, before = {cell: spelling(cell) for cell in dict.fromkeys(cells)}, len(names)
        versions = any(re.fullmatch(r"\d+\.\d+", key) for key in keys.values())
        for cell, key in keys.items():
            names.setdefault(key, written(cell) if versions and key not in keys else key)
        if len(names) > before and (doubt := lookalike_scopes(names)):
            warn(f"{self.name}: {doubt}")
        return np.array([names[keys[cell]] for cell in cells], dtype=object)

    def series(self, name: str, numeric: bool = False) -> pd.Series:
        """The column as Python would hold it. What kind of input that is, `features.columns` decides for both.

        In a file that stores only text, a cell that spells a number becomes one, and any other stays as it is. So do
        codes such as 007, and the text of a file with types, unless the column is known to be ``numeric``.
        """
        if is_number((column := self.values(name)).type):
            return pd.Series(_floats(column), name=name, copy=False)
        if not numeric and (self.format in TYPED_FORMATS or column.type != TEXT):
            return pd.Series(self.text(name), None, "category" if pa.types.is_dictionary(column.type) else object, name)
        mark = (
            self.options.decimal or (self._decimal_mark(name) if numeric else decimal_evidence(_marked(column))) or "."
        )
        with suppress(pa.ArrowException):  # Nearly always, there is nothing but plain numbers and empty cells.
            if mark == "." and (numeric or not pc.any(pc.match_substring_regex(column, PADDED)).as_py()):
                return pd.Series(_floats(pc.if_else(pc.equal(column, ""), None, column)), name=name)

        @cache
        def held(cell: str) -> float | str:
            if (found := quantity(cell, mark)) and (numeric or not re.match(PADDED, cell)):
                return "{} {}".format(*found) if found[1] else found[0]
            if numeric and (quantity(cell, ".") or quantity(cell, ",")):
                raise self._refusal(cell, name, f"is no number with the decimal mark {mark!r} (see `decimal`)")
            return np.nan if is_missing(cell) else cell

        return pd.Series(map(held, self.text(name)), dtype=object, name=name).infer_objects()

    def numbers(self, name: str, allow_missing: bool = False) -> NDArray[np.float64]:
        """Nothing but finite numbers; with ``allow_missing``, NaN for an empty cell, NA and the like."""
        cells = self.series(name, numeric=True)
        values = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64)
        for row in np.flatnonzero(~np.isfinite(values) & (cells.notna().to_numpy() | (not allow_missing))).tolist():
            raise self.error(row, name, "is not a finite number")
        return values

    def _decimal_mark(self, name: str) -> str | None:
        """Other columns settle 1,234. They can only put 1.234 in doubt, except among semicolons."""
        column, key = self.values(name), ("decimal", self.column(name))
        mark = self.settled.get(key) or decimal_evidence(_marked(column))
        if not mark and (unsure := [cell for cell in islice(_marked(column), MARKED_CELLS) if quantity(cell, ",")]):
            shown, is_plain = self._marks_shown, self.separator != ";" and "," not in "".join(unsure)
            if ("," in shown) if is_plain else len(shown) != 1:
                problem = "could have a decimal mark or a thousands separator; pass `decimal='.'` or `decimal=','`"
                raise self._refusal(unsure[0], name, problem)
            mark = shown or "."
        self.settled[key] = mark
        return mark

    @cached_property
    def _marks_shown(self) -> str:
        return "".join({decimal_evidence(_marked(column)) or "" for column in self.data.columns})

    def _refusal(self, cell: str, name: str, problem: str) -> InputError:
        return self.error(self.text(name).index(cell), name, problem)

    def dates(self, name: str) -> NDArray[np.datetime64]:
        """``datetime64[us]``, in UTC where a cell gives an offset, and NaT where it is empty."""
        if pa.types.is_timestamp((column := self.values(name)).type):
            return np.asarray(column.to_numpy(), "datetime64[us]")
        cells, key = self.text(name), ("date", self.column(name))
        found = {cell: readings(cell, self.options.date_order) for cell in dict.fromkeys(cells)}
        if len(formats := self.settled.get(key) or fitting_formats(found)) == 1:
            self.settled[key] = formats
        moments = {}
        for cell, own in found.items():
            moments[cell], *others = set(map(own.get, formats)) or [None]
            if others:
                choices = " or ".join(map("`date_order={!r}`".format, formats))
                raise self._refusal(cell, name, f"does not show which is day, month and year; pass {choices}")
            if not (moments[cell] or is_missing(cell)):
                problem = "is not a date in the column's format; write all its dates alike, or see `date_order`"
                raise self.error(row := cells.index(cell), name, problem + self.footer_advice(len(self) - row))
        return np.array(list(map(moments.get, cells)), "datetime64[us]")

    def holds_vectors(self, name: str) -> bool:
        """Whether the first filled cells are lists of numbers. Uneven lists of whole numbers are rather tags."""
        if is_number((column := self.values(name)).type):
            return False
        first = [cell for cell in as_texts(column.drop_null()[:20]) if not is_missing(cell.strip("[]"))]
        is_even = len({len(cell.replace(",", " ").strip("[ ]").split()) for cell in first}) == 1
        return bool(first) and all(map(_VECTOR.fullmatch, first)) and (is_even or "." in "".join(first))

    def vectors(self, name: str) -> NDArray[np.floating]:
        """An (n, d) array from lists of numbers, or cells such as [0.1, -2]. What is missing is NaN."""

        def parsed(cell: str) -> NDArray[np.float64] | None:
            try:
                words = _NULL.sub("nan", cell).translate(_BETWEEN_NUMBERS).split()
                return None if is_missing(cell) else np.array(words, np.float64)
            except ValueError:
                raise self._refusal(cell, name, "is not a list of numbers, such as [0.1, -2]") from None

        if not is_vector((column := self.values(name)).type):
            column = pa.chunked_array([map(parsed, self.text(name))], pa.large_list(pa.float64()))
        lengths, numbers = pc.list_value_length(column).fill_null(0).to_numpy(), _floats(pc.list_flatten(column))
        width = next(iter(lengths[filled := lengths > 0]), 0)
        for row in np.flatnonzero(filled & (lengths != width)).tolist():
            raise self.error(row, name, f"has {lengths[row]} numbers, but the rows before it have {width}")
        matrix = present = numbers.reshape(filled.sum(), width)
        if not filled.all():
            (matrix := np.full((len(self), width), np.nan, numbers.dtype))[filled] = present
        return matrix

    def matrix(self, width: int | None = None) -> sparse.csr_matrix:
        """An svmlight file's features as a CSR matrix. Index i is column i, whether or not 0 is used."""
        from sklearn.datasets import load_svmlight_file

        lines = "".join(map("0 {}\n".format, self.text("features")))
        matrix, _ = load_svmlight_file(io.BytesIO(lines.encode()), zero_based=True)
        if (needed := matrix.shape[1]) > (width or MAX_MATRIX_COLUMNS):
            reason = (
                f"width is {width:,} (set when the model is fitted)" if width else f"limit is {MAX_MATRIX_COLUMNS:,}"
            )
            row = matrix.tocoo().row[matrix.indices.argmax()]
            raise self.error(row, "features", f"needs a width of {needed:,}, but the {reason}")
        matrix.resize(len(self), width or needed)
        return matrix


def as_times(times: ArrayLike) -> NDArray[np.datetime64]:
    """Dates, times or their spellings from Python, read as a file's would be. A blank is NaT."""
    if isinstance(times, str) or np.ndim(times) != 1:
        raise InputError("`times` must hold a date for each row, such as a column of a DataFrame")
    if (cells := pd.Series(times)).dtype.kind != "M":
        cells = ["" if pd.isna(cell) else cell_text(cell) for cell in cells.tolist()]
    return Table("times", pa.table({"times": cells}), np.arange(len(cells))).dates("times")


def _marked(column: pa.ChunkedArray) -> Iterator[str]:
    """The cells of text that have a point or a comma. They are made one by one, since the first few mostly tell."""
    with suppress(pa.ArrowException):  # It is no text.
        for texts in () if is_number(column.type) else column.cast(TEXT).chunks:
            yield from map(str, texts.filter(pc.match_substring_regex(texts, "[.,]")))


def _floats(column: pa.ChunkedArray) -> NDArray[np.floating]:
    """In the file's own precision and, if possible, without a copy."""
    return (column if column.type == pa.float32() else column.cast(pa.float64(), safe=False)).to_numpy()
