"""Which columns of a file a model reads, and how they become its input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.schema import is_prose
from pp_scope.io.dates import parse_date
from pp_scope.io.table import MAX_MATRIX_COLUMNS, Table

SPARE_MATRIX_COLUMNS = 10_000


@dataclass(frozen=True)
class Columns:
    """Names by kind, or ``width`` for the sparse matrix of an svmlight file."""

    text: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    width: int | None = None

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
        label: str | None = None,
        reserved: Iterable[str | None] = (),
    ) -> Columns:
        """What the flags of a training command ask for; with none, the column named ``text``.

        ``label`` can never be an input. ``all_columns`` leaves out ``reserved``, ``id`` and dates.
        """
        if table.format == "svmlight":
            if text or categorical or numeric:
                raise InputError(f"{table.name} is an svmlight file, which has no columns to choose")
            # New scopes bring new indices, and need columns to put them in.
            used = table.matrix().shape[1]
            return cls(width=width or min(MAX_MATRIX_COLUMNS, max(2 * used, used + SPARE_MATRIX_COLUMNS)))
        if width is not None:
            raise InputError(f"--width is for svmlight files, and {table.name} is not one")
        if not (text or categorical or numeric or all_columns):
            text = [table.column("text", "--text, --categorical, --numeric or --all-columns")]
        asked = {"text": text, "categorical": categorical, "numeric": numeric}
        kinds = {kind: [table.column(name) for name in _split(names, table)] for kind, names in asked.items()}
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
        return cls(tuple(kinds["text"]), tuple(kinds["categorical"]), tuple(kinds["numeric"]))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Columns:
        return cls(tuple(stored["text"]), tuple(stored["categorical"]), tuple(stored["numeric"]), stored["width"])

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}

    @property
    def names(self) -> tuple[str, ...]:
        return ("features",) if self.width else self.text + self.categorical + self.numeric

    @property
    def is_plain_text(self) -> bool:
        return len(self.text) == len(self.names) == 1

    def estimator_options(self) -> dict[str, Any]:
        """The arguments that tell ``ScopeClassifier`` the kind of each column of `inputs`."""
        if self.width or self.is_plain_text:
            return {}
        return {"text_columns": list(self.text), "categorical_columns": list(self.categorical)}

    def inputs(self, table: Table) -> Any:
        """X for the estimator: a list of texts, a sparse matrix, or a DataFrame with a fresh index."""
        if self.width:
            if table.format != "svmlight":
                raise InputError(f"the model reads a matrix, so {table.name} must be an svmlight file")
            return table.matrix(self.width)
        if self.is_plain_text:
            return table.text(table.column(self.text[0], "--text"))
        data: dict[str, Any] = {name: pd.Series(table.text(name), dtype=object) for name in self.text}
        for name in self.categorical:
            data[name] = pd.Series([cell or None for cell in table.categories(name)], dtype=object)
        return pd.DataFrame(data | {name: table.numbers(name, allow_missing=True) for name in self.numeric})


def _split(names: Sequence[str], table: Table) -> list[str]:
    """A flag may list several columns with commas, unless a column has that very name."""
    return [part for name in names for part in ([name] if table.find(name) else name.split(","))]


def _kind(table: Table, name: str) -> str | None:
    filled = [cell for cell in table.text(name) if cell.strip()]
    row_numbers = name == "column 1" and len(set(filled)) == len(filled)
    if not filled or row_numbers or (table.format == "folder" and name != "text"):
        return None
    if table.is_numeric(name):
        return "numeric"
    # Codes such as 01234 would pass for the serial numbers of dates.
    if all(not c.strip().isdigit() and (parse_date(c, "dmy") or parse_date(c, "mdy")) for c in filled[:100]):
        return None
    return "text" if name.casefold() == "text" or is_prose(filled) else "categorical"
