"""Which columns of a file a model reads, and how they become its input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.io.cells import is_prose
from pp_scope.io.dates import is_date
from pp_scope.io.table import MAX_MATRIX_COLUMNS, Table

if TYPE_CHECKING:
    from scipy import sparse

SPARE_MATRIX_COLUMNS = 10_000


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

        ``label`` can never be an input. ``all_columns`` leaves out ``reserved``, ``id`` and dates.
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
            taken = {label, *chosen, *(table.find(name) for name in ("id", *reserved) if name)}
            for name in table.columns:
                if name not in taken and (kind := _kind(table, name)):
                    kinds[kind].append(name)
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

    def inputs(self, table: Table) -> list[str] | sparse.csr_matrix | pd.DataFrame:
        """X for the estimator: a list of texts, a sparse matrix, or a DataFrame with a fresh index."""
        if self.width:
            if table.format != "svmlight":
                raise InputError(f"the model reads a matrix, so {table.name} must be an svmlight file")
            return table.matrix(self.width)
        if self.is_plain_text:
            return table.joined(table.column(self.text[0], "`text`"))
        data = {name: pd.Series(table.joined(name), dtype=object) for name in self.text}
        for name in self.categorical:
            data[name] = pd.Series([cell or None for cell in table.categories(name)], dtype=object)
        data |= {name: pd.Series(table.numbers(name, allow_missing=True)) for name in self.numeric}
        for name in self.vectors:
            data[name] = pd.Series([None if np.isnan(row).all() else row for row in table.vectors(name)], dtype=object)
        return pd.DataFrame(data)


def split_names(names: Sequence[str], table: Table) -> list[str]:
    """An entry may list several columns with commas, unless a column has that very name."""
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]


def _kind(table: Table, name: str) -> str | None:
    filled = [cell for cell in table.joined(name) if cell.strip()]
    row_numbers = name == "column 1" and len(set(filled)) == len(filled)
    if not filled or row_numbers or name in table.repeats:
        return None
    if table.format in ("folder", "mbox"):
        return "text" if name == "text" else None
    if table.joined(name) != table.cells[name].tolist():
        return "text"
    if table.is_numeric(name):
        return "numeric"
    if all(map(is_date, filled[:100])):
        return None
    return "text" if name.casefold() == "text" or is_prose(filled) else "categorical"
