"""Which columns of a file a model reads, and how they become its X."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pp_scope.batch.roles import Roles, TrainingRoles
from pp_scope.errors import InputError, warn
from pp_scope.features.columns import as_numbers, bookkeeping, kind_of, sampled, split_names
from pp_scope.features.schema import Schema
from pp_scope.io.table import MAX_MATRIX_COLUMNS, Table
from pp_scope.spellings import name_some, some

#: The names under each of `KINDS`, and under "width" that of a matrix which has no names. A model saves this.
Columns: TypeAlias = Mapping[str, Any]

KINDS = ("text", "categorical", "numeric", "vectors")
SPARE_MATRIX_COLUMNS = 10_000
SHARED_BYTES = 2**27  # The inputs of a larger table share its memory. A copy is quicker to cut into scopes.
_CHOICE = "`text`, `categorical`, `numeric`, `vectors` or `all_columns=True`"


def choose_columns(
    table: Table,
    roles: TrainingRoles,
    labels: Sequence[str] = (),
    reserved: Iterable[str | None] = (),
    missing: Sequence[str] = (),
) -> Columns:
    """The columns that ``roles`` asks for; with none, or only vectors, also the one named text.

    ``labels`` can never be inputs. ``roles.all_columns`` leaves out ``reserved``, a frame's index, and `bookkeeping`.
    It is the default for a labelled table that has nothing but numbers and vectors besides.
    """
    asked = [(table.column(name), kind) for kind in KINDS for name in split_names(getattr(roles, kind), table)]
    if table.format == "svmlight" and not asked:  # New scopes bring new indices, and need columns to put them in.
        used = table.matrix().shape[1]
        return _by_kind({}, roles.width or min(MAX_MATRIX_COLUMNS, max(2 * used, used + SPARE_MATRIX_COLUMNS)))
    if table.format == "svmlight" or roles.width:
        raise InputError(f"{table.name}: an svmlight file has no columns to choose, and no other has a `width`")
    if roles.all_columns:
        asked += _kinds(table, [*labels, *dict(asked), *reserved], missing, roles.scope).items()
    elif (text := table.find("text")) and all(kind == "vectors" for _, kind in asked):
        asked.append((text, "text"))
    elif not asked:
        asked += _unasked(table, [*labels, *reserved], missing, roles.scope).items() if labels else ()
        if words := [name for name, kind in asked if kind in KINDS[:2]]:
            table.column("text", f"{_CHOICE}, since {name_some(words)} is not all numbers")
    chosen = {name: kind for name, kind in asked if kind in KINDS}
    for name, count in Counter([*labels, *(name for name, _ in asked)]).most_common(1):
        if count > 1:
            raise InputError(f"{table.name}: column {name!r} is the label or an input already, and is given twice")
    for name in split_names(roles.numeric, table):
        if not table.holds_vectors(name) and kind_of(cells := table.series(name, numeric=True), missing) != "numeric":
            strangers = name_some(as_numbers(cells, missing).strangers)
            raise InputError(f"{table.name}: column {name!r} holds {strangers}, which `missing_values` could declare")
    if left_out := some((f"{name!r} ({kind})" for name, kind in asked if kind not in KINDS), 12):
        warn(f"{table.name}: left out of the inputs: {left_out}; to read one, name it with `numeric` or `categorical`")
    if not chosen:
        table.column("text", _CHOICE)  # Most often, that is what has another name.
        raise InputError(f"{table.name} has no column to learn from, besides ids, dates and labels")
    is_alone = not roles.categorical and list(chosen.values()) == ["categorical"]  # As a frame of one column is read.
    return _by_kind(dict.fromkeys(chosen, "text") if is_alone else chosen)


def column_names(columns: Columns) -> list[str]:
    """All that are read."""
    return ["features"] if columns["width"] else [name for kind in KINDS for name in columns.get(kind, ())]


def read_inputs(table: Table, columns: Columns, renamed: Mapping[str, str] = {}) -> Any:
    """X: a list of texts, a sparse matrix, or a DataFrame with a fresh index.

    A numeric column of vectors, such as X, gives a column for each number: X[0], X[1] and so on. Texts and vectors
    may be ``renamed`` in this table.
    """
    if columns["width"]:
        return table.matrix(columns["width"])
    cells: dict[str, Any] = {
        name: table.joined(table.column(renamed.get(name, name), "`text`")) for name in columns["text"]
    }
    if cells and len(column_names(columns)) == 1:
        return cells.popitem()[1]
    for name in columns["categorical"]:
        cells[name] = [cell or None for cell in table.categories(name)]
    for name in columns.get("vectors", ()):
        cells[name] = list(table.vectors(table.column(renamed.get(name, name), "`vectors`")))
    spread = {name: table.vectors(name) for name in columns["numeric"] if table.holds_vectors(name)}
    data = {name: pd.Series(column, dtype=object) for name, column in cells.items()}
    data |= {name: table.series(name, numeric=True) for name in columns["numeric"] if name not in spread}
    frames = [pd.DataFrame(data, copy=table.data.nbytes < SHARED_BYTES)] if data else []
    for name, matrix in spread.items():
        frames.append(pd.DataFrame(matrix, columns=[f"{name}[{at}]" for at in range(matrix.shape[1])], copy=False))
    return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1)


def file_columns(schema: Schema, source: Mapping[str, Any]) -> Columns:
    """A fitted model's columns, and the "count" of X's. ``source`` has their names in the training file."""
    named = {kind: list(getattr(schema, kind)) for kind in KINDS} | {"width": 0 if schema.columns else schema.width}
    return source.get("columns", named) | {"count": schema.width}


def input_names(trained: Columns | None, roles: Roles) -> list[str]:
    """The columns that `file_inputs` may look up."""
    return [*roles.text, *roles.vectors, *(column_names(trained) if trained else ["text"] * (not roles.text))]


def file_inputs(table: Table, trained: Columns | None, roles: Roles) -> Any:
    """X, for a model with these `file_columns`, or for none."""
    if trained is None:
        asked = TrainingRoles(text=roles.text, numeric=roles.numeric, vectors=roles.vectors)
        return read_inputs(table, choose_columns(table, asked))
    if roles.numeric:
        raise InputError("a model reads the columns that it was fitted on, so leave out `numeric`")
    renamed: dict[str, str] = {}
    for kind, given in (("text", roles.text), ("vectors", roles.vectors)):
        own = trained.get(kind, ())
        if len(given) not in (0, len(own)):
            raise InputError(f"the model reads {len(own)} column(s) of {kind}, but `{kind}` names {len(given)}")
        renamed.update(zip(own, given, strict=False))
    if trained["width"] and table.format != "svmlight":
        return _as_matrix(table, trained["width"], [roles.scope, roles.id, roles.known, roles.time, roles.base_label])
    X = read_inputs(table, trained, renamed)
    if len(table) and trained["numeric"] and X.shape[1] != trained["count"]:
        raise InputError(f"the model reads {trained['count']:,} numbers a row, but {table.name} has {X.shape[1]:,}")
    return X


def _by_kind(kinds: Mapping[str, str], width: int | None = None) -> Columns:
    columns = {kind: [name for name in kinds if kinds[name] == kind] for kind in KINDS}
    return {kind: names for kind, names in columns.items() if names or kind != "vectors"} | {"width": width}


def _kinds(table: Table, reserved: Iterable[str | None], missing: Sequence[str], scope: str | None) -> dict[str, str]:
    """The kind of each filled column that has no other role, or else its `bookkeeping`, which may run by scope."""
    taken = {table.find(name) for name in ("id", *reserved) if name} | {*table.repeats, *table.index}
    sample, kinds = table.take(sampled(len(table))), {}
    scope = table.find(scope or "scope")
    by_scope = np.argsort(pd.factorize(sample.categories(scope))[0], kind="stable") if scope else slice(0)
    for name in ["text"] if table.format in ("folder", "mbox") else table.columns:
        if name in taken:
            continue
        if name in table.repeats.values() and any(copy != table.joined(name) for copy in table.copies(name)):
            kinds[name] = "text"
        elif table.holds_vectors(name):
            kinds[name] = "numeric" if name == "X" else "vectors"
        else:  # A column may be filled in so few rows that the sample has none.
            for cells in (part.series(name) for part in (sample, table)):
                if (cells.notna() & (cells != "")).any():
                    kind = kind_of(cells, missing)
                    kinds[name] = bookkeeping(cells, kind) or bookkeeping(cells.iloc[by_scope], kind) or kind
                    break
    return kinds


def _unasked(
    table: Table, reserved: Iterable[str | None], missing: Sequence[str] = (), scope: str | None = None
) -> dict[str, str]:
    is_matrix = "X" in table.columns and table.holds_vectors("X")
    return {"X": "numeric"} if is_matrix else _kinds(table, ["scope", *reserved], missing, scope)


def _as_matrix(table: Table, width: int, reserved: Iterable[str | None]) -> pd.DataFrame:
    """For a model that was fitted on a matrix, and so knows no names. A counter may have been among its columns."""
    kinds = _unasked(table, ["label", *reserved])
    for wanted in (KINDS[2:], (*KINDS[2:], "a counter")):
        names = {name: "numeric" for name, kind in kinds.items() if kind in wanted}
        frame = read_inputs(table, _by_kind(names)) if names else pd.DataFrame()
        if frame.shape[1] == width or not len(table):
            if len(names) > 1:
                warn(f"the model was fitted on a matrix with no names, so {table.name}'s columns are taken in order")
            return frame
    have = f"{table.name} must be an svmlight file, or hold just those besides id, scope and label"
    raise InputError(f"the model reads a matrix of {width:,} numbers a row, so {have}")
