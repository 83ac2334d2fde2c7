"""Read labelled files into the arguments of ``fit``, and fit a classifier that remembers their columns."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.batch.roles import TrainingRoles
from pp_scope.errors import InputError, ScopeWarning, warn
from pp_scope.features.alignment import Alignment
from pp_scope.features.columns import Columns, split_names
from pp_scope.features.tags import CELLS, training_tags
from pp_scope.io.labelled import labelled_rows, labelled_tables
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.io.reading import read_table
from pp_scope.io.table import Table
from pp_scope.scope.rows import joined


class Trainable(Protocol):
    """What `fit_files` needs of a `ScopeClassifier`."""

    source_: dict[str, Any]

    def set_params(self, **params: Any) -> Any: ...

    def fit(self, X: Any, y: Any, scopes: Any, *args: Any, **kwargs: Any) -> Any: ...


Model = TypeVar("Model", bound=Trainable)


@dataclass(frozen=True)
class Labelled:
    """The rows of one or more files that have a label. ``tables`` holds those rows of each file."""

    tables: list[Table]
    columns: Columns
    X: Any
    y: Any  # the labels, or an indicator frame of tags
    scopes: NDArray[np.object_] | None
    times: NDArray[np.datetime64] | None
    weights: NDArray[np.float64] | None
    unlabelled: int


def fit_files(
    classifier: Model,
    sources: PathLike | Sequence[PathLike],
    roles: TrainingRoles | None = None,
    options: ReadOptions | None = None,
    *,
    validation: PathLike | None = None,
    progress: Progress = silent,
) -> Model:
    """Fit a `ScopeClassifier` on the labelled rows of one file or several, as ``pp-scope fit`` does.

    The classifier is returned. Its ``source_`` records the columns, which `read_rows` then reads from new files.
    ``validation`` is a labelled file of another scope, for the paper's presets. ``roles.tags`` needs a `TagClassifier`.
    """
    roles = roles or TrainingRoles()
    with progress("Reading rows", None):
        rows = read_labelled(read_tables(sources, roles, options), roles)
        held_out = read_validation(validation, rows, roles, options)
    scopes = rows.scopes
    if scopes is not None and (blank := int((scopes == "").sum())):
        message = f"column {roles.scope!r}: {blank:,} row(s) have no scope, and are taken as one more"
        warnings.warn(message, ScopeWarning, stacklevel=2)
        scopes = np.where(scopes == "", "(blank)", scopes)
    classifier.set_params(**rows.columns.estimator_options())
    given = {"sample_weight": rows.weights} | ({} if held_out is None else {"validation": held_out})
    classifier.fit(rows.X, rows.y, scopes, **given, times=rows.times, progress=progress, exact_labels=True)
    counts = dict(Counter(rows.y.sum().astype(int).to_dict() if roles.tags else rows.y).most_common())
    classifier.source_ = {
        "columns": rows.columns.to_json(),
        "scope_column": roles.scope and rows.tables[0].column(roles.scope),
        "training": {"rows": len(rows.y), "unlabelled_rows": rows.unlabelled, "classes": counts},
    }
    return classifier


def read_tables(
    sources: PathLike | Sequence[PathLike], roles: TrainingRoles, options: ReadOptions | None = None
) -> list[Table]:
    """Each file, read on its own terms. A file with a header alone is allowed beside others."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not paths:
        raise InputError("give at least one file of labelled rows")
    inputs = [*roles.text, *roles.categorical, *roles.numeric, *roles.vectors]
    wanted = [
        *(roles.tags or [roles.label]),
        roles.scope,
        roles.time,
        roles.weight,
        *(inputs or ["text"] * (not roles.all_columns)),
    ]
    tables = [read_table(path, options, wanted=wanted, allow_empty=len(paths) > 1) for path in paths]
    return [table for table in tables if len(table)] or tables[:1]


def read_labelled(tables: Sequence[Table], roles: TrainingRoles, reserved: Sequence[str] = ()) -> Labelled:
    """The labelled rows of all the tables. The first decides the columns; ``reserved`` ones are never inputs."""
    first = tables[0]
    others = {"scope": roles.scope, "time": roles.time, "weight": roles.weight}
    label, *more = tag_columns(first, roles.tags) if roles.tags else [first.column(roles.label, "`label`")]
    for argument, name in others.items():
        if name and (column := first.column(name, f"`{argument}`")) in (label, *more):
            raise InputError(f"{first.name}: column {column!r} is the label, so it cannot also be the {argument}")

    def choose(table: Table) -> Columns:
        kinds = roles.text, roles.categorical, roles.numeric, roles.all_columns, roles.width
        return Columns.choose(
            table, *kinds, vectors=roles.vectors, label=label, reserved=[*others.values(), *reserved, *more]
        )

    columns = choose(first)
    for column in set(more) & set(columns.names):
        raise InputError(f"{first.name}: column {column!r} holds tags, so it cannot also be an input")
    if columns.width:
        columns = replace(columns, width=max(choose(table).width or 0 for table in tables))
    labelled, labels = tagged_tables(tables, roles.tags) if roles.tags else labelled_tables(tables, roles.label)
    if (
        columns.text
        and not columns.vectors
        and not any(cell.strip() for table in labelled for name in columns.names for cell in table.joined(name))
    ):
        raise InputError(f"{first.name}, column {columns.text[0]!r}: every labelled row is empty")
    inputs = [columns.inputs(table) for table in labelled]
    X = [text for texts in inputs for text in texts] if columns.is_plain_text and not columns.width else joined(inputs)
    scopes = joined([_scopes(table, roles.scope) for table in labelled]) if roles.scope else None
    times = (
        joined([t.dates(t.column(roles.time, "`time`"), allow_missing=True) for t in labelled]) if roles.time else None
    )
    weights = np.concatenate([_weights(table, roles.weight) for table in labelled]) if roles.weight else None
    return Labelled(labelled, columns, X, labels, scopes, times, weights, sum(map(len, tables)) - len(labels))


def read_validation(
    source: PathLike | None, training: Labelled, roles: TrainingRoles, options: ReadOptions | None
) -> tuple[Any, Any] | None:
    """The ``validation`` of ``fit``, from a labelled file that has the training rows' columns."""
    if source is None:
        return None
    table, labels = labelled_rows(
        read_table(source, options, wanted=[roles.label, *training.columns.names]), roles.label
    )
    return training.columns.inputs(table), labels


def tag_columns(table: Table, names: Sequence[str]) -> list[str]:
    """The columns that ``names`` stand for, with those that repeat their names."""
    named = [table.column(name, "`tags`") for name in split_names(names, table)]
    return list(dict.fromkeys([*named, *(column for column, first in table.repeats.items() if first in named)]))


def tagged_tables(tables: Sequence[Table], names: Sequence[str]) -> tuple[list[Table], pd.DataFrame]:
    """As `labelled_tables`, with an indicator frame for the labels."""
    place = f"{' and '.join(table.name for table in tables)}, column {', '.join(map(repr, names))}"
    cells = pd.concat([_cells(table, names) for table in tables], ignore_index=True)
    rows = Alignment(len(cells))
    try:
        tags, matrix = training_tags(cells, rows, tables[0].options.exact_labels, place)
    except InputError as error:
        raise InputError(f"{error} (choose with `tags`)") from None
    for notice in rows.notices:
        warn(str(notice))
    if not (present := ~np.isnan(matrix).all(axis=1)).all():
        first = np.concatenate([table.rows for table in tables])[present.argmin()]
        warn(
            f"{place}: {(~present).sum():,} row(s) have no label, and are left out (first: row {first}); "
            "write [] for a row that has no tag"
        )
    masks = np.split(present, np.cumsum([len(table) for table in tables])[:-1])
    kept = [table.take(mask) for table, mask in zip(tables, masks, strict=True) if mask.any()]
    return kept, pd.DataFrame(matrix[present], columns=[str(tag) for tag in tags])


def _cells(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Only columns of different names can be an indicator."""
    named = dict.fromkeys(table.column(name, "`tags`") for name in split_names(names, table))
    if len(named) > 1:
        copies = ((name, number, cells) for name in named for number, cells in enumerate(table.copies(name)))
        return pd.DataFrame({f"{name} ({number + 1})" if number else name: cells for name, number, cells in copies})
    return pd.DataFrame({(CELLS, number): cells for number, cells in enumerate(table.copies(*named))}, dtype=object)


def _scopes(table: Table, name: str) -> NDArray[np.object_]:
    if table.find(name):
        return table.scopes(name)
    warn(f"{table.name} has no column {name!r}, so its rows are taken as one scope")
    return np.full(len(table), table.name, dtype=object)


def _weights(table: Table, name: str) -> NDArray[np.float64]:
    column = table.column(name, "`weight`")
    weights = table.numbers(column)
    if (weights < 0).any():
        raise table.error(int(weights.argmin()), column, "is negative, and a weight cannot be")
    return weights
