"""Columns that hold another classifier's probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.io.table import Table
from pp_scope.scores import checked_probabilities, probabilities_of_logits
from pp_scope.spellings import Classes


def read_probabilities(
    table: Table, columns: Sequence[str], classes: Sequence[Any] | None = None, logits: bool = False
) -> pd.DataFrame:
    """A frame with a column for each class. A row sums to one, or is NaN where the classifier gave no answer.

    Each entry of ``columns`` is ``CLASS=COLUMN``, or a prefix that the class names follow, such as ``p_``.
    One column is enough for two classes. The frame follows ``classes``; without them, it is sorted by class.
    """
    argument = "`base_logits`" if logits else "`base_proba`"
    named = probability_columns(table, columns, argument)
    values = np.column_stack([_scores(table, column, logits) for column in named.values()])
    names = list(named) if classes is None else [Classes(classes).require(name, argument) for name in named]
    for twice in (name for name in names if names.count(name) > 1):
        raise InputError(f"{argument} gives two columns for the class {str(twice)!r}")
    if len(names) == 1 and (classes is None or len(classes) == 2):
        names += [f"not {names[0]}"] if classes is None else [c for c in classes if c != names[0]]
        values = np.column_stack([values, np.where(np.isnan(values), np.nan, 0.0) if logits else 1 - values])
    for absent in (c for c in (() if classes is None else classes) if c not in names):
        raise InputError(f"{table.name}: {argument} gives no column for the class {str(absent)!r}")
    check = probabilities_of_logits if logits else checked_probabilities
    values = check(values, lambda row: f"{table.name}, row {table.rows[row]}")
    frame = pd.DataFrame(values, columns=pd.Index(names, dtype=object))
    return frame.reindex(columns=sorted(names) if classes is None else list(classes))


def _scores(table: Table, column: str, logits: bool) -> NDArray[np.float64]:
    """The logarithm of a probability of zero is written as -inf."""
    if not logits:
        return table.numbers(column, allow_missing=True)
    never = np.array([cell.strip().casefold() in ("-inf", "-infinity") for cell in table.text(column)], bool)
    values = np.full(len(table), -np.inf)
    values[~never] = table.take(~never).numbers(column, allow_missing=True)
    return values


def probability_columns(table: Table, columns: Sequence[str], argument: str = "`base_proba`") -> dict[str, str]:
    """Class name → column name, for the entries that `read_probabilities` takes."""
    named: dict[str, str] = {}
    for entry in columns:
        name, equals, column = entry.rpartition("=")
        prefixed = [c for c in table.columns if c[: len(entry)].casefold() == entry.casefold() and c[len(entry) :]]
        found = [(name, table.column(column))] if equals else [(c[len(entry) :], c) for c in prefixed]
        if not (entry and found):
            advice = f"{argument} takes such a prefix, or CLASS=COLUMN for each class"
            raise InputError(f"{table.name} has no columns named {entry!r} followed by a class; {advice}")
        for name, column in found:
            if named.setdefault(name.strip(), column) != column:
                raise InputError(f"{argument} gives two columns for the class {name.strip()!r}")
    return named
