"""What kind of input a column is, by one set of rules for Python's frames and for files; and which a file gives."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pp_scope.errors import InputError, warn
from pp_scope.features.vectors import holds_vectors
from pp_scope.io.cells import PADDED, cell_text, decimal_evidence, quantity
from pp_scope.io.dates import is_date, readings
from pp_scope.io.table import MAX_MATRIX_COLUMNS, Table
from pp_scope.spellings import is_missing, name_some, some, spelling

SPARE_MATRIX_COLUMNS = 10_000
SHARED_BYTES = 2**27  # The inputs of a larger table share its memory. A copy is quicker to cut into scopes.
#: A column is judged by about this many of its rows, evenly spread.
SAMPLE = 2000
#: With fewer different values, a pattern may be chance, and whole numbers lose little as categories.
MANY = 15
_NEARLY_ALL = 0.85

_ID = re.compile(
    r"(?i:column 1|Unnamed: [\d.]+|index|level_0|__index_level_\d+__|nr\.?|#|counter|(.*[ _.-])?(uu|gu)?id"
    r"|(row|rec(ord)?|seq(uence)?|serial|sample|scan).?(n[or]\.?|num(ber)?|#)?)|No\.?|.*[a-z]I[dD]"
)
_TIME = re.compile(r"(?i)date|datum|day|stamp|^\W*time\W*$")
_DATES = ("date", "datetime", "datetime64", "timedelta", "timedelta64", "period")
_INPUTS = ("text", "categorical", "numeric", "vectors")


class Numbers(NamedTuple):
    """``values`` has NaN for an empty cell, and for the ``strangers``, which are no numbers in this ``unit``."""

    values: NDArray[np.float64]
    strangers: list[str]
    unit: str


def as_numbers(column: pd.Series, missing: Sequence[str] = (), unit: str = "", decimal: str | None = None) -> Numbers:
    """Cells of any type as numbers. ``missing`` holds the user's words for an empty cell.

    The unit is the commonest, unless one is given. The ``decimal`` mark counts only if the cells do not show theirs.
    """
    if column.dtype.kind in "biuf":
        return Numbers(column.to_numpy(np.float64, na_value=np.nan), [], "")
    codes, distinct = pd.factorize(_texts(column))
    if not (mark := decimal_evidence(distinct) or decimal):
        for cell in (cell for cell in distinct if "," in cell and quantity(cell, ",")):
            raise InputError(f"column {column.name!r}: {cell!r} could have a decimal mark or a thousands separator")
    found = {c: quantity(c, mark or ".") for c in distinct if not is_missing(c) and spelling(c) not in missing}
    units = Counter(each[1] for each in found.values() if each and each[1])
    unit = unit or max(units, key=units.__getitem__, default="")
    if 2 * units[unit] < sum(map(bool, found.values())) and unit in units:  # a stray 3rd among plain numbers
        unit = ""
    values = {cell: each[0] for cell, each in found.items() if each and each[1] in ("", unit)}
    strangers = [cell for cell in found if cell not in values]
    return Numbers(np.array([values.get(cell, np.nan) for cell in distinct])[codes], strangers, unit)


def kind_of(column: pd.Series, missing: Sequence[str] = (), alone: bool = False) -> str:
    """One of "text", "categorical", "numeric", "vectors" and "dates". Words that stand ``alone`` are a text."""
    if column.dtype.kind in "biuf":
        return "numeric"
    if holds_vectors(column):
        return "vectors"
    filled = _sample(column.dropna())
    if len(filled) and pd.api.types.infer_dtype(filled) in _DATES:
        return "dates"
    if str(column.name).casefold() == "text":
        return "text"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "text" if alone else "categorical"
    if _are_numbers(filled, missing):
        return "numeric"
    texts = [text for text in _texts(filled) if text]
    return "text" if alone or 2 * sum(t.count(" ") >= 3 or len(t) > 40 for t in texts) > len(texts) else "categorical"


def bookkeeping(column: pd.Series, kind: str) -> str | None:
    """What the column holds, if it says only when or in which order the rows were written, or tells them apart."""
    cells, is_named = _sample(column).dropna(), bool(_ID.fullmatch(name := str(column.name)))
    if kind == "vectors" or name == "text" or not len(cells):
        return None
    if kind == "numeric":
        values = as_numbers(cells, decimal=".").values
        return _numbering(values[np.isfinite(values)], name, is_named)
    texts = [text for text in _texts(cells) if not is_missing(text)]
    if all(map(is_date, texts[:100] or [""])):
        return "dates"
    are_codes = all(re.fullmatch(r"(?=.*\d)\S+", text) for text in texts) and nearly_all_differ(cells)
    return "ids" if are_codes or (is_named and kind == "categorical" and len(set(texts)) == len(texts)) else None


def nearly_all_differ(column: pd.Series) -> bool:
    """Whether hardly two filled cells are alike, so that as categories they could teach nothing."""
    texts = [text for text in _texts(_sample(column)) if text]
    return len(set(texts)) >= max(MANY, _NEARLY_ALL * len(texts))


def _sample(column: pd.Series) -> pd.Series:
    return column.iloc[:: 1 + len(column) // SAMPLE]


def _texts(column: pd.Series) -> NDArray[np.object_]:
    return np.array([cell_text(cell).strip() for cell in column.to_numpy(object, na_value=None)], object)


def _are_numbers(cells: pd.Series, missing: Sequence[str]) -> bool:
    """Two in three of the different cells must be numbers. A few whole ones beside words, as in 0, 1, 2+, are not."""
    values, strangers, unit = as_numbers(cells, missing, decimal=".")
    numbers, texts = np.unique(values[~np.isnan(values)]), [cell for cell in cells if isinstance(cell, str)]
    are_whole, are_many = (numbers == numbers.round()).all(), len(numbers) >= MANY
    if len(numbers) < max(1, 2 * len(strangers)) or (are_whole and any(re.match(PADDED, text) for text in texts)):
        return False
    if len(texts) == len(cells) and all(re.fullmatch(r"[\d.]*", text) for text in texts):
        return are_many and not are_whole  # Whoever stored plain numbers as text meant codes, such as zip codes.
    return are_many or not (are_whole and (strangers or unit))


def _numbering(values: NDArray[np.float64], name: str, is_named: bool) -> str | None:
    """A counter or a clock keeps its direction, but for a few restarts. Shuffled, it is still evenly spaced."""
    distinct, moves = np.unique(values), np.sign(np.diff(values))
    if not len(values):
        return None
    is_ordered = abs(moves.sum()) >= (2 * _NEARLY_ALL - 1) * np.count_nonzero(moves)
    are_whole, all_differ = (values == values.round()).all(), len(distinct) == len(values)
    # Excel's serial numbers are small enough to be measurements. Packed dates and Unix times are not.
    if distinct[0] > (1e4 if is_ordered or _TIME.search(name) else 1e7):
        moments = (readings(f"{value:.0f}").values() for value in values[:100])
        if all(any(2000 <= moment.year <= 2040 for moment in each) for each in moments):
            return "dates"
    if len(distinct) < MANY:
        return "a counter" if is_named and are_whole and all_differ else None
    gaps = np.diff(distinct)
    is_even = np.isclose(gaps, np.median(gaps), 0.5, 0).mean() >= _NEARLY_ALL
    counts = (is_ordered and (are_whole or is_even)) or (are_whole and (is_named or (is_even and all_differ)))
    return "a counter" if counts else None


@dataclass(frozen=True)
class Columns:
    """The columns of a file that a model reads, by kind; or ``width``, for the sparse matrix of an svmlight file."""

    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    width: int | None = None
    vectors: tuple[str, ...] = ()

    @classmethod
    def choose(
        cls,
        table: Table,
        text: Sequence[str] = (),
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        all_columns: bool = False,
        width: int | None = None,
        *,
        vectors: Sequence[str] = (),
        label: str | None = None,
        reserved: Iterable[str | None] = (),
        missing: Sequence[str] = (),
    ) -> Columns:
        """The columns asked for; with none, or only ``vectors``, also the one named ``text``.

        ``label`` can never be an input. ``all_columns`` leaves out ``reserved``, a frame's index, and `bookkeeping`.
        It is the default for a labelled table that has nothing but numbers and vectors besides.
        """
        if table.format == "svmlight":
            if text or categorical or numeric or vectors:
                raise InputError(f"{table.name} is an svmlight file, which has no columns to choose")
            # New scopes bring new indices, and need columns to put them in.
            used = table.matrix().shape[1]
            return cls(width=width or min(MAX_MATRIX_COLUMNS, max(2 * used, used + SPARE_MATRIX_COLUMNS)))
        if width is not None:
            raise InputError(f"`width` is for svmlight files, and {table.name} is not one")
        found: dict[str, str] = {}
        if not (text or categorical or numeric or all_columns) and (not vectors or table.find("text")):
            found = _unasked(table, [label, *reserved], missing) if label and not table.find("text") else {}
            if (kinds := set(found.values())).isdisjoint(("numeric", "vectors")) or "text" in kinds:
                found, text = {}, [table.column("text", "`text`, `categorical`, `numeric` or `all_columns=True`")]
            for odd in (name for name, kind in found.items() if kind == "categorical"):
                advice = "choose the inputs with `text`, `categorical` and `numeric`, or pass `all_columns=True`"
                raise InputError(
                    f"{table.name} has no column 'text', and its column {odd!r} is not all numbers; {advice}"
                )
        asked: dict[str, str] = {}
        for kind, names in zip(_INPUTS, (text, categorical, numeric, vectors), strict=True):
            for name in map(table.column, split_names(names, table)):
                if name in asked or (label and name == table.find(label)):
                    problem = "is given twice as" if name in asked else "is the label, so it cannot also be"
                    raise InputError(f"{table.name}: column {name!r} {problem} an input")
                asked[name] = kind
        for name in (name for name, kind in asked.items() if kind == "numeric" and not table.holds_vectors(name)):
            if kind_of(cells := table.series(name, numeric=True), missing) != "numeric":
                strangers = name_some(as_numbers(cells, missing).strangers)
                raise InputError(
                    f"{table.name}: column {name!r} holds {strangers}, which `missing_values` could declare"
                )
        if all_columns:
            found = _kinds(table, [label, *asked, *reserved], missing)
        if left_out := [f"{name!r} ({kind})" for name, kind in found.items() if kind not in _INPUTS]:
            advice = "to read one, name it with `numeric` or `categorical`"
            warn(f"{table.name}: left out of the inputs: {some(left_out, 12)}; {advice}")
        chosen = {name: kind for name, kind in (asked | found).items() if kind in _INPUTS}
        if not chosen:
            raise InputError(f"{table.name} has no column to learn from, besides ids, dates and labels")
        if not asked and list(chosen.values()) == ["categorical"]:
            return cls(text=tuple(chosen))  # as a frame of one column is read
        return cls.from_json({kind: [name for name in chosen if chosen[name] == kind] for kind in _INPUTS})

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Columns:
        """The inverse of `to_json`."""
        names: dict[str, Any] = {key: value if key == "width" else tuple(value) for key, value in stored.items()}
        return cls(**names)

    def to_json(self) -> dict[str, Any]:
        """The fields as plain values, with ``vectors`` only if there are any."""
        fields = asdict(self).items()
        return {key: value if key == "width" else list(value) for key, value in fields if value or key != "vectors"}

    @property
    def names(self) -> tuple[str, ...]:
        """All the columns that are read."""
        return ("features",) if self.width else self.text + self.categorical + self.numeric + self.vectors

    @property
    def is_plain_text(self) -> bool:
        """Whether one column of text is all that is read."""
        return len(self.text) == len(self.names) == 1

    def estimator_options(self) -> dict[str, Any]:
        """The arguments that tell ``ScopeClassifier`` the kind of each column of `inputs`."""
        if self.width or self.is_plain_text:
            return {}
        vectors = {"vector_columns": list(self.vectors)} if self.vectors else {}
        return {"text_columns": list(self.text), "categorical_columns": list(self.categorical)} | vectors

    def inputs(self, table: Table, reserved: Iterable[str | None] = ()) -> list[str] | sparse.csr_matrix | pd.DataFrame:
        """X for the estimator: a list of texts, a sparse matrix, or a DataFrame with a fresh index.

        A numeric column of vectors, such as X, gives a column for each number: X[0], X[1] and so on.
        """
        if self.width:
            return table.matrix(self.width) if table.format == "svmlight" else _as_matrix(table, self.width, reserved)
        if self.is_plain_text:
            return table.joined(table.column(self.text[0], "`text`"))
        spread = list(filter(table.holds_vectors, self.numeric))
        cells = {name: table.joined(name) for name in self.text}
        cells |= {name: [cell or None for cell in table.categories(name)] for name in self.categorical}
        cells |= {name: list(table.vectors(name)) for name in self.vectors}
        data = {name: pd.Series(column, dtype=object) for name, column in cells.items()}
        data |= {name: table.series(name, numeric=True) for name in self.numeric if name not in spread}
        frames = [pd.DataFrame(data, copy=table.data.nbytes < SHARED_BYTES)] if data else []
        for name in spread:
            matrix = table.vectors(name)
            frames.append(pd.DataFrame(matrix, columns=[f"{name}[{at}]" for at in range(matrix.shape[1])], copy=False))
        return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1)


def split_names(names: Sequence[str], table: Table) -> list[str]:
    """An entry may list several columns with commas, unless a column has that very name."""
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]


def _kinds(table: Table, reserved: Iterable[str | None], missing: Sequence[str] = ()) -> dict[str, str]:
    """The kind of each filled column that has no other role, or else its `bookkeeping`."""
    if table.format in ("folder", "mbox"):
        return {} if "text" in reserved else {"text": "text"}
    taken = {table.find(name) for name in ("id", *reserved) if name} | {*table.repeats, *table.index}
    sample, kinds = table.take(np.arange(0, len(table), 1 + len(table) // SAMPLE)), {}
    for name in (name for name in table.columns if name not in taken):
        if name in table.repeats.values() and any(copy != table.joined(name) for copy in table.copies(name)):
            kinds[name] = "text"
        elif table.holds_vectors(name):
            kinds[name] = "numeric" if name == "X" else "vectors"
        else:
            cells = sample.series(name)
            if not (cells.notna() & (cells != "")).any():  # It may be filled in just a few rows.
                cells = table.series(name).replace("", None).dropna()
            if len(cells):
                kinds[name] = bookkeeping(cells, kind := kind_of(cells, missing)) or kind
    return kinds


def _unasked(table: Table, reserved: Iterable[str | None], missing: Sequence[str] = ()) -> dict[str, str]:
    is_matrix = "X" in table.columns and table.holds_vectors("X")
    return {"X": "numeric"} if is_matrix else _kinds(table, ["scope", *reserved], missing)


def _as_matrix(table: Table, width: int, reserved: Iterable[str | None]) -> pd.DataFrame:
    """For a model that was fitted on a matrix, and so knows no names. A counter may have been among its columns."""
    kinds = _unasked(table, ["label", *reserved])
    for wanted in (("numeric", "vectors"), ("numeric", "vectors", "a counter")):
        names = tuple(name for name, kind in kinds.items() if kind in wanted)
        frame: Any = Columns(numeric=names).inputs(table) if names else pd.DataFrame()
        if frame.shape[1] == width or not len(table):
            if len(names) > 1:
                warn(
                    f"the model was fitted on a matrix with no names, so the columns of {table.name} are taken in order"
                )
            return frame
    have = f"{table.name} must be an svmlight file, or hold just those besides id, scope and label"
    raise InputError(f"the model reads a matrix of {width:,} numbers a row, so {have}")
