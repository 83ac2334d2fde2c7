"""Read labelled files, or the names of classes, into the arguments of ``fit``; and fit a classifier on files."""

from __future__ import annotations

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.batch.columns import KINDS, Columns, choose_columns, column_names, read_inputs
from pp_scope.batch.roles import TrainingRoles
from pp_scope.errors import InputError, issue, warn
from pp_scope.features.alignment import Alignment
from pp_scope.features.columns import split_names
from pp_scope.features.kinds import Mask, Objects
from pp_scope.features.schema import MissingValues, missing_codes
from pp_scope.features.tags import CELLS, training_tags
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent
from pp_scope.io.reading import read_table
from pp_scope.io.source import open_source
from pp_scope.io.table import Table
from pp_scope.scope.rows import joined
from pp_scope.spellings import training_classes

ID_COLUMN_ROWS = 20  # From this many rows on, a column that is mostly one-off values is no label.
_NAMES, _TEXTS = ("name", "class"), ("text", "description", "example", "examples")
#: A colon with no space after it is part of a name, as in type:bug.
_BEFORE_DESCRIPTION = re.compile(r":(?:\s|$)|\t")

#: A `ScopeClassifier` or a `TagClassifier`, which lie above this package.
Estimator = TypeVar("Estimator", bound=Any)


class Labelled(NamedTuple):
    """The rows of one or more files that have a label. ``tables`` holds those rows of each file."""

    tables: list[Table]
    columns: Columns
    X: Any
    y: Any  # the labels, or an indicator frame of tags
    scopes: Objects | None
    times: NDArray[np.datetime64] | None
    weights: NDArray[np.float64] | None

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that tell the estimator the kind of each column of X."""
        names = {"text": "text_columns", "categorical": "categorical_columns", "vectors": "vector_columns"}
        return {names[kind]: self.columns.get(kind) for kind in names if isinstance(self.X, pd.DataFrame)}


def fit_files(
    classifier: Estimator,
    sources: PathLike | Sequence[PathLike],
    roles: TrainingRoles | None = None,
    options: ReadOptions | None = None,
    *,
    validation: PathLike | None = None,
    progress: Progress = silent,
) -> Estimator:
    """Fit a `ScopeClassifier` on the labelled rows of one file or several, as ``pp-scope fit`` does.

    The classifier is returned. Its ``source_`` records the columns, which `read_rows` then reads from new files.
    ``validation`` is a labelled file of another scope, for the paper's presets. ``roles.tags`` needs a `TagClassifier`.
    """
    roles = roles or TrainingRoles()
    with progress("Reading rows", None):
        tables = read_tables(sources, roles, options)
        rows = read_labelled(tables, roles, missing=classifier.missing_values)
        given = {"validation": read_validation(validation, rows, roles, options)} if validation else {}
    if rows.scopes is not None and (blank := rows.scopes == "").any():
        warn(f"column {roles.scope!r}: {blank.sum():,} row(s) have no scope, and are taken as one more")
        rows.scopes[blank] = "(blank)"
    classifier.set_params(**rows.parameters).fit(
        rows.X,
        rows.y,
        rows.scopes,
        sample_weight=rows.weights,
        times=rows.times,
        progress=progress,
        exact_labels=True,
        **given,
    )
    counts = dict(Counter(rows.y.sum().astype(int).to_dict() if roles.tags else rows.y).most_common())
    classifier.source_ = {
        "columns": rows.columns,
        "scope_column": roles.scope and tables[0].column(roles.scope),
        "training": {"rows": len(rows.y), "unlabelled_rows": sum(map(len, tables)) - len(rows.y), "classes": counts},
    }
    return classifier


def read_tables(
    sources: PathLike | Sequence[PathLike], roles: TrainingRoles, options: ReadOptions | None = None
) -> list[Table]:
    """Each file, read on its own terms. A file with a header alone is allowed beside others."""
    if not (paths := [sources] if isinstance(sources, str | os.PathLike) else list(sources)):
        raise InputError("give at least one file of labelled rows")
    inputs = [name for kind in KINDS for name in getattr(roles, kind)] or ["text"] * (not roles.all_columns)
    wanted = [*(roles.tags or [roles.label]), roles.scope, roles.time, roles.weight, *inputs]
    tables = [read_table(path, options, wanted, allow_empty=len(paths) > 1) for path in paths]
    return list(filter(len, tables)) or tables[:1]


def read_labelled(
    tables: Sequence[Table], roles: TrainingRoles, reserved: Sequence[str] = (), missing: MissingValues = None
) -> Labelled:
    """The labelled rows of all the tables. The first decides the columns; ``reserved`` ones are never inputs."""
    first, others = tables[0], {"scope": roles.scope, "time": roles.time, "weight": roles.weight}
    labels = _tag_columns(first, roles.tags) or [first.column(roles.label, "`label`")]
    for argument, name in others.items():
        if name and (column := first.column(name, f"`{argument}`")) in labels:
            raise InputError(f"{first.name}: column {column!r} is the label, so it cannot also be the {argument}")
    choices = (
        choose_columns(table, roles, labels, [*others.values(), *reserved], missing_codes(missing))
        for table in (tables if first.format == "svmlight" else [first])
    )
    columns = max(choices, key=lambda choice: choice["width"] or 0)
    tables, y = labelled_tables(tables, roles.label, roles.tags)
    inputs = [read_inputs(table, columns) for table in tables]
    X = list(chain(*inputs)) if isinstance(inputs[0], list) else joined(inputs)
    if isinstance(X, list) and not any(map(str.strip, X)):
        raise InputError(f"{first.name}, column {columns['text'][0]!r}: every labelled row is empty")
    others_read: list[Any] = [
        np.concatenate([read(table, name) for table in tables]) if name else None
        for read, name in zip((_scopes, Table.dates, _weights), others.values(), strict=True)
    ]
    return Labelled(tables, columns, X, y, *others_read)


def read_validation(
    source: PathLike | None, training: Labelled, roles: TrainingRoles, options: ReadOptions | None
) -> tuple[Any, Any] | None:
    """The ``validation`` of ``fit``, from a labelled file that has the training rows' columns."""
    if source is None:
        return None
    [table], y = labelled_tables(
        [read_table(source, options, [roles.label, *column_names(training.columns)])], roles.label
    )
    return read_inputs(table, training.columns), y


def labelled_tables(tables: Sequence[Table], label: str, tags: Sequence[str] = ()) -> tuple[list[Table], Any]:
    """The rows that have a label, with a warning of the others; and those labels, or an indicator frame of ``tags``.

    Several files are judged together, since a file of corrections may hold each class once.
    """
    names = tags or [tables[0].column(label, "`label`")]
    place = f"{' and '.join(table.name for table in tables)}, column {', '.join(map(repr, names))}"
    y, present = _tags(tables, tags, place) if tags else _classes(tables, label, place)
    if not present.all():
        first = np.concatenate([table.rows for table in tables])[present.argmin()]
        advice = "; write [] for a row that has no tag" if tags else ""
        warn(f"{place}: {(~present).sum():,} row(s) have no label, and are left out (first: row {first}){advice}")
    masks = np.split(present, np.cumsum(list(map(len, tables)))[:-1])
    return [table.take(mask) for table, mask in zip(tables, masks, strict=True) if mask.any()], y


def _classes(tables: Sequence[Table], label: str, place: str) -> tuple[Objects, Mask]:
    """Refuses a column of ids, a single class, and a last row that is a total."""
    exact = tables[0].options.exact_labels
    cells = [cell for table in tables for cell in table.categories(table.column(label, "`label`"))]
    found = np.array([name and name.strip() for name in training_classes(cells, place, warn, exact)], object)
    counts = Counter(labels := found[present := pd.notna(found)])
    rows, one_off = len(labels), list(counts.values()).count(1)
    if len(counts) < 2:
        only = f"only one class, {labels[0]!r}" if counts else "no labels"
        raise InputError(f"{place}: {only}; at least two classes are needed")
    if not exact and (one_off == rows >= 6 or 2 * one_off > rows >= ID_COLUMN_ROWS):
        raise InputError(
            f"{place}: {len(counts):,} different values in {rows:,} rows look like ids, not classes; "
            "choose the label column with `label`, or pass `exact_labels=True` if each is a class"
        )
    numbers = [name for name in counts if re.fullmatch(r"\W*\d[\W\d]*", name)]
    advice = tables[-1].footer_advice(int(present[::-1].argmax()) + 1)
    if advice and numbers == [last := labels[-1]] and counts[last] == 1 < len(counts) - 1 and not exact:
        raise InputError(f"{place}: the last label, {last!r}, is the only number{advice}, or else `exact_labels=True`")
    return labels, present


def _tags(tables: Sequence[Table], names: Sequence[str], place: str) -> tuple[pd.DataFrame, Mask]:
    """Only columns of different names can be an indicator. Those that repeat a name hold a tag each."""

    def cells(table: Table) -> dict[Any, list[str]]:
        named = _tag_columns(table, names)
        return {
            (CELLS, at) if len(named) == 1 else f"{name} ({at + 1})" if at else name: copy
            for name in named
            for at, copy in enumerate(table.copies(name))
        }

    given = pd.concat([pd.DataFrame(cells(table), dtype=object) for table in tables], ignore_index=True)
    try:
        tags, matrix = training_tags(given, rows := Alignment(len(given)), tables[0].options.exact_labels, place)
    except InputError as error:
        raise InputError(f"{error} (choose with `tags`)") from None
    issue(rows.notices)
    present = np.asarray(~np.isnan(matrix).all(axis=1))
    return pd.DataFrame(matrix[present], columns=list(map(str, tags))), present


def _tag_columns(table: Table, names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(table.column(name, "`tags`") for name in split_names(names, table)))


def _scopes(table: Table, name: str) -> Objects:
    if table.find(name):
        return table.scopes(name)
    warn(f"{table.name} has no column {name!r}, so its rows are taken as one scope")
    return np.full(len(table), table.name, dtype=object)


def _weights(table: Table, name: str) -> NDArray[np.float64]:
    if ((weights := table.numbers(name)) < 0).any():
        raise table.error(int(weights.argmin()), name, "is negative, and a weight cannot be")
    return weights


def read_names(path: str, label: str, texts: Sequence[str], options: ReadOptions) -> list[Any] | dict[Any, Any]:
    """Lines of "name" or "name: description"; JSON as `from_names` takes it; or a table with a row for each text."""
    suffix = Path(path).suffix.lower()
    if options.format is None and suffix in ("", ".txt", ".json"):
        with open_source(path, options) as source:
            content = "".join(source.as_text().lines())
        if suffix != ".json":
            lines = [_BEFORE_DESCRIPTION.split(line.strip(), 1) for line in content.splitlines() if line.strip()]
            return _once([(name.strip(), more) for name, *more in lines], path)
        try:
            names = json.loads(content, object_pairs_hook=lambda pairs: _once(pairs, path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not JSON: {error}") from None
        if not (isinstance(names, list) and any(isinstance(each, dict) for each in names)):
            return names

    table = read_table(path, options)
    column = table.find(label) or next(filter(None, map(table.find, _NAMES * (label == "label"))), None)
    column = column or table.column(label, "`label`, or list one name a line in a .txt file")
    columns = [table.column(name, "`text`") for name in texts] or list(filter(None, map(table.find, _TEXTS)))
    if not columns and len(table.columns) > 1:
        raise InputError(f"{path} has no column named text or description; say which describes the classes with `text`")
    said: dict[str, list[str]] = defaultdict(list)
    for name, *more in zip(table.categories(column), *map(table.text, columns), strict=True):
        said[name] += more
    return dict(said) if columns else table.categories(column).tolist()


def _once(pairs: list[tuple[str, Any]], path: str) -> dict[str, Any]:
    if len(names := dict(pairs)) < len(pairs):
        raise InputError(
            f"{path} has duplicates of the name {mode(name for name, _ in pairs)!r:.60}; give each class once"
        )
    return names
