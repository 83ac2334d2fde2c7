"""The columns of a file that a model reads, as its X."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from pp_scope.batch.roles import Roles
from pp_scope.errors import InputError
from pp_scope.features.columns import Columns
from pp_scope.features.schema import Schema
from pp_scope.io.table import Table


class Trained(NamedTuple):
    """A model's columns as a file would have them, and the number of its numeric ones."""

    columns: Columns
    numbers: int


def file_columns(schema: Schema, source: Mapping[str, Any]) -> Trained:
    """``source`` has the name that a lone text column had in the training file."""
    named = {"vectors" if kind == "vector" else kind: tuple(names) for kind, names in schema.by_kind.items()}
    stored = source.get("columns") or named | {"width": None if any(named.values()) else schema.width}
    return Trained(Columns.from_json(stored), len(schema.numeric))


def input_names(trained: Trained | None, roles: Roles) -> list[str]:
    """The columns that `file_inputs` will look up."""
    if trained is None:
        return [*(roles.text or ["text"]), *roles.vectors]
    renamed = (trained.columns.text if roles.text else ()) + (trained.columns.vectors if roles.vectors else ())
    return [*roles.text, *roles.vectors, *(name for name in trained.columns.names if name not in renamed)]


def file_inputs(table: Table, model: Trained | None, roles: Roles) -> Any:
    """X, under the model's names for its columns."""
    if model is None:
        if not (roles.text or roles.numeric or roles.vectors or table.format == "svmlight"):
            table.column("text", "`text`, `numeric` or `vectors`")
        return Columns.choose(table, roles.text, numeric=roles.numeric, vectors=roles.vectors).inputs(table)
    if roles.numeric:
        raise InputError("a model reads the columns that it was fitted on, so leave out `numeric`")
    trained = here = model.columns
    for kind, names in (("text", roles.text), ("vectors", roles.vectors)):
        if names and len(names) != len(getattr(trained, kind)):
            count = len(getattr(trained, kind))
            raise InputError(f"the model reads {count} {kind.rstrip('s')} column(s), but `{kind}` names {len(names)}")
        if names:
            renamed: dict[str, Any] = {kind: tuple(table.column(name, f"`{kind}`") for name in names)}
            here = dataclasses.replace(here, **renamed)
    inputs = here.inputs(table, [roles.scope, roles.id, roles.known, roles.time, roles.base_label])
    if not isinstance(inputs, pd.DataFrame) or here.width:
        return inputs
    found, needed = inputs.shape[1] - len(here.names) + len(here.numeric), model.numbers
    if len(table) and found != needed:
        raise InputError(f"the model reads {needed:,} numbers a row, but {table.name} has {found:,}")
    return inputs if here == trained else inputs.rename(columns=dict(zip(here.names, trained.names, strict=True)))
