"""Which columns of a file a model reads, and how they become its input."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.io.cells import as_texts, is_number, is_prose, warn
from pp_scope.io.dates import is_date
from pp_scope.io.table import MAX_MATRIX_COLUMNS, Table
from pp_scope.spellings import is_missing

if TYPE_CHECKING:
    from scipy import sparse

SPARE_MATRIX_COLUMNS = 10_000
SHARED_BYTES = 2**27  # The inputs of a larger table share its memory. A copy is quicker to cut into scopes.

#: The names of a column that numbers the rows, if its cells all differ.
_COUNTER = re.compile(r"column 1|Unnamed: [\d.]+|index|level_0|__index_level_\d+__|row.?(number)?|.*[ _.-](id|ID|Id)")
_VECTOR = re.compile(r"\s*[\[{](?=.*\S[,\s]+\S)([-+\d.eE,\s\"]|null|None|nan|NaN)+[\]}]\s*", re.DOTALL)


@dataclass(frozen=True)
class Columns:
    """Names by kind, or ``width`` for the sparse matrix of an svmlight file."""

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
    ) -> Columns:
        """The columns asked for; with none, or only ``vectors``, also the one named ``text``.

        ``label`` can never be an input. ``all_columns`` leaves out ``reserved``, ids, a frame's index and dates.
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
        if not (text or categorical or numeric or all_columns) and (not vectors or table.find("text")):
            kinds = _unasked(table, [label, *reserved]) if label and not table.find("text") else {}
            if kinds and kinds.keys() <= {"numeric", "vectors"}:
                return cls.from_json(kinds)
            if "numeric" in kinds and "text" not in kinds:
                odd = f"column {kinds['categorical'][0]!r} is not all numbers"
                advice = "choose the inputs with `text`, `categorical` and `numeric`, or pass `all_columns=True`"
                raise InputError(f"{table.name} has no column 'text', and its {odd}; {advice}")
            text = [table.column("text", "`text`, `categorical`, `numeric` or `all_columns=True`")]
        asked = {"text": text, "categorical": categorical, "numeric": numeric, "vectors": vectors}
        kinds = {kind: [table.column(name) for name in split_names(names, table)] for kind, names in asked.items()}
        chosen = [name for names in kinds.values() for name in names]
        label = label and table.find(label)
        for name in chosen:
            if name == label:
                raise InputError(f"{table.name}: column {name!r} is the label, so it cannot also be an input")
            if chosen.count(name) > 1:
                raise InputError(f"{table.name}: column {name!r} is given twice as an input")
        if all_columns:
            for kind, names in _by_kind(table, [label, *chosen, *reserved]).items():
                kinds[kind] += names
            if not any(kinds.values()):
                raise InputError(f"{table.name} has no column to learn from, besides ids, dates and labels")
        return cls.from_json(kinds)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Columns:
        """The inverse of `to_json`."""
        names: dict[str, Any] = {key: value if key == "width" else tuple(value) for key, value in stored.items()}
        return cls(**names)

    def to_json(self) -> dict[str, Any]:
        """The fields as plain values, with ``vectors`` only if there are any."""
        fields = {key: value for key, value in asdict(self).items() if value or key != "vectors"}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in fields.items()}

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
        data = {name: pd.Series(table.joined(name), dtype=object) for name in self.text}
        for name in self.categorical:
            data[name] = pd.Series([cell or None for cell in table.categories(name)], dtype=object)
        spread = [name for name in self.numeric if _holds_vectors(table, name)]
        data |= {name: table.floats(name) for name in self.numeric if name not in spread}
        for name in self.vectors:
            data[name] = pd.Series(list(_row_vectors(table, name)), dtype=object)
        frames = [pd.DataFrame(data, copy=table.data.nbytes < SHARED_BYTES)] if data else []
        for name in spread:
            matrix = table.vectors(name)
            frames.append(pd.DataFrame(matrix, columns=[f"{name}[{at}]" for at in range(matrix.shape[1])], copy=False))
        return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1)


def split_names(names: Sequence[str], table: Table) -> list[str]:
    """An entry may list several columns with commas, unless a column has that very name."""
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]


def _row_vectors(table: Table, name: str) -> Iterator[NDArray[np.floating] | None]:
    """Block by block, so that each vector is a view of what was read."""
    incomplete = []
    for start, end in pairwise(accumulate(map(len, table.values(name).chunks), initial=0)):
        gaps = np.isnan(matrix := table.take(slice(start, end)).vectors(name)).sum(axis=1)
        incomplete += list(start + np.flatnonzero((gaps > 0) & (gaps < matrix.shape[1])))
        yield from (row if len(row) and not gap else None for row, gap in zip(matrix, gaps, strict=True))
    for row in incomplete[:1]:
        warn(table.describe(int(row), name, "has missing values; any such row counts as having no vector"))


def _by_kind(table: Table, reserved: Iterable[str | None]) -> dict[str, list[str]]:
    taken = {table.find(name) for name in ("id", *reserved) if name}
    kinds = {name: kind for name in table.columns if name not in taken and (kind := _kind(table, name))}
    return {kind: [name for name in kinds if kinds[name] == kind] for kind in dict.fromkeys(kinds.values())}


def _unasked(table: Table, reserved: Iterable[str | None]) -> dict[str, list[str]]:
    is_matrix = "X" in table.columns and _holds_vectors(table, "X")
    return {"numeric": ["X"]} if is_matrix else _by_kind(table, ["scope", *reserved])


def _as_matrix(table: Table, width: int, reserved: Iterable[str | None]) -> pd.DataFrame:
    """For a model that was fitted on a matrix, and so knows no names."""
    kinds = _unasked(table, ["label", *reserved])
    names = (*kinds.get("numeric", ()), *kinds.get("vectors", ()))
    frame: Any = Columns(numeric=names).inputs(table) if names else pd.DataFrame()
    if frame.shape[1] != width and len(table):
        have = f"{table.name} must be an svmlight file, or hold just those besides id, scope and label"
        raise InputError(f"the model reads a matrix of {width:,} numbers a row, so {have}")
    if len(names) > 1:
        warn(f"the model was fitted on a matrix with no names, so the columns of {table.name} are taken in their order")
    return frame


def _holds_vectors(table: Table, name: str) -> bool:
    if is_number((column := table.values(name)).type):
        return False
    cells = (cell for start in range(0, len(table), 10) for cell in as_texts(column[start : start + 10]))
    first = list(islice((cell for cell in cells if not is_missing(cell.strip("[]"))), 10))
    is_even = len({len(cell.replace(",", " ").strip("[ ]").split()) for cell in first}) == 1
    return bool(first) and all(map(_VECTOR.fullmatch, first)) and (is_even or "." in "".join(first))


def _kind(table: Table, name: str) -> str | None:
    if name in table.repeats or name in table.index:
        return None
    if table.format in ("folder", "mbox"):
        return "text" if name == "text" else None
    if name in table.repeats.values() and any(copy != table.joined(name) for copy in table.copies(name)):
        return "text"
    if _COUNTER.fullmatch(name) and len({cell for cell in table.text(name) if "." not in cell}) == len(table):
        return None
    if _holds_vectors(table, name):
        return "numeric" if name == "X" else "vectors"
    if table.is_numeric(name):
        return "numeric" if table.values(name).null_count < len(table) else None
    filled = [cell for cell in table.text(name) if cell.strip()]
    if all(map(is_date, filled[:100])):
        return None
    return "text" if name.casefold() == "text" or is_prose(filled) else "categorical"
