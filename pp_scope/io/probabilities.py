"""Columns that hold another classifier's probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.io.table import Table

ROUNDING = 0.005  # A probability shown with two decimals is off by this much at most.


def read_probabilities(table: Table, columns: Sequence[str], classes: Sequence[Any] | None = None) -> pd.DataFrame:
    """A frame with a column for each class, whose rows sum to one.

    Each entry of ``columns`` is ``CLASS=COLUMN``, or a prefix that the class names follow, such as ``p_``.
    One column is enough for two classes. The frame follows ``classes``; without them, it is sorted by class.
    """
    named = probability_columns(table, columns)
    values = np.column_stack([table.numbers(column) for column in named.values()])
    for row, column in np.argwhere((values < 0) | (values > 1))[:1]:
        raise table.error(row, list(named.values())[column], "is not a probability between 0 and 1")
    names = list(named) if classes is None else [match_class(name, classes, "--base-proba") for name in named]
    if len(names) == 1 and (classes is None or len(classes) == 2):
        names += [f"not {names[0]}"] if classes is None else [c for c in classes if c != names[0]]
        values = np.column_stack([values, 1 - values])
    for absent in (c for c in (() if classes is None else classes) if c not in names):
        raise InputError(f"{table.name}: --base-proba gives no column for the class {str(absent)!r}")
    sums = values.sum(axis=1)
    for row in np.flatnonzero(np.abs(sums - 1) > min(0.5, ROUNDING * len(names)) + 1e-9)[:1]:
        raise InputError(
            f"{table.name}, row {table.cells.index[row]}: the probabilities sum to {sums[row]:.3g}, not 1; "
            "--base-proba must give one column for every class"
        )
    frame = pd.DataFrame(values / sums[:, None], columns=pd.Index(names, dtype=object))
    return frame.reindex(columns=sorted(names) if classes is None else list(classes))


def probability_columns(table: Table, columns: Sequence[str]) -> dict[str, str]:
    """Class name → column name, for the entries that `read_probabilities` takes."""
    named: dict[str, str] = {}
    for entry in columns:
        name, equals, column = entry.rpartition("=")
        found = [(name.strip(), table.column(column))] if equals else _prefixed(table, entry)
        for name, column in found:
            if named.setdefault(name, column) != column:
                raise InputError(f"--base-proba gives two columns for the class {name!r}")
    return named


def match_class(name: str, classes: Sequence[Any], source: str) -> Any:
    """The class that is written as ``name``. A model fitted in Python may have numbers or booleans."""
    spelled = {str(value).removesuffix(".0") if isinstance(value, float) else str(value): value for value in classes}
    spelled |= {str(value): value for value in classes}
    if name in spelled:
        return spelled[name]
    alike = [key for key in spelled if key.casefold() == name.casefold()]
    if len(alike) == 1 and isinstance(spelled[alike[0]], bool):
        return spelled[alike[0]]
    near = alike or get_close_matches(name, spelled, 1, 0.7)
    listed = ", ".join(repr(str(value)) for value in classes[:12]) + ", ..." * (len(classes) > 12)
    hint = f"did you mean {near[0]!r}?" if near else f"the classes are {listed}"
    raise InputError(f"{source}: {name[:40]!r} is not one of the model's classes; {hint}")


def _prefixed(table: Table, prefix: str) -> list[tuple[str, str]]:
    found = [
        (column[len(prefix) :].strip(), column)
        for column in table.columns
        if column[: len(prefix)].casefold() == prefix.casefold() and len(column) > len(prefix)
    ]
    if not found or not prefix:
        raise InputError(
            f"{table.name} has no columns named {prefix!r} followed by a class; "
            "--base-proba takes such a prefix, or CLASS=COLUMN for each class"
        )
    return found
