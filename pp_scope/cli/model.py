"""What `predict` and `audit` share: open a model, and read a table into its inputs."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pp_scope.cli.common import Command, base_proba_option, flag, gather
from pp_scope.errors import InputError, ScopeWarning

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier
    from pp_scope.batch import Rows
    from pp_scope.io import Columns, Table


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the columns of a file to predict are for. Each field matches the flag of the same name."""

    scope: str | None = None
    text: tuple[str, ...] = ()
    id: str | None = None
    known: str | None = None
    base_proba: tuple[str, ...] = ()
    class_mix: tuple[str, ...] = ()


def role_options(command: Command) -> Command:
    """Add the flags that describe the rows to predict; the command receives ``roles: Roles``."""
    add = functools.partial(flag, "Columns, and what you know")
    flags = [
        add("--scope", metavar="COL", help="The column that names each row's scope. Default: one scope."),
        add(
            "--text",
            multiple=True,
            metavar="COL",
            help="The text, if its column is not named as in training.",
        ),
        add(
            "--id", metavar="COL", help="The column of row ids. Default: the one named id, or else 1, 2, 3..."
        ),
        add(
            "--known",
            metavar="COL",
            help="A column with the labels that you know, and empty cells elsewhere.",
        ),
        base_proba_option("Columns, and what you know"),
        add(
            "--class-mix",
            multiple=True,
            metavar="CLASS=SHARE,...",
            help="The classes' shares in every scope, such as spam=0.1,ham=0.9. Default: estimated.",
        ),
    ]
    return gather(command, "roles", Roles, [field.name for field in dataclasses.fields(Roles)], flags)


def open_model(path: str | None, roles: Roles) -> ScopeClassifier:
    """The saved model or, with no path, one that has no training data and relies on ``--base-proba``."""
    if path is None and not roles.base_proba:
        raise InputError("give a model and the data, or the data alone with --base-proba")
    from pp_scope import ScopeClassifier, load

    model = ScopeClassifier() if path is None else load(path)
    if not isinstance(model, ScopeClassifier):
        raise InputError(f"{path} holds an adapted scope; this command needs the model that it came from")
    return model


def read_rows(model: ScopeClassifier, table: Table, roles: Roles, start: int = 0) -> Rows:
    """The table as the model's input. ``start`` is the number of rows that came before it in the file."""
    import numpy as np

    from pp_scope.batch.rows import POOLED, Rows, model_classes
    from pp_scope.io.probabilities import read_probabilities

    trained = model.classes_.tolist() if hasattr(model, "classes_") else None
    base_proba = read_probabilities(table, roles.base_proba, trained) if roles.base_proba else None
    classes = model_classes(model, base_proba)
    positions = start + np.arange(len(table))
    id_column = table.column(roles.id, "--id") if roles.id else table.find("id")
    scopes = table.categories(table.column(roles.scope, "--scope")) if roles.scope else [POOLED] * len(table)
    return Rows(
        positions=positions,
        ids=np.array(table.text(id_column) if id_column else (positions + 1).astype(str), dtype=object),
        scopes=np.array(scopes, dtype=object),
        inputs=_inputs(model, table, roles.text),
        known=_known(table, table.column(roles.known, "--known"), classes) if roles.known else None,
        base_proba=base_proba,
        class_mix=_class_mix(roles.class_mix, classes) if roles.class_mix else None,
    )


def read_all_rows(model: ScopeClassifier, tables: Iterable[Table], roles: Roles) -> Iterator[Rows]:
    """`read_rows` for each chunk of one file, with a warning if it seems to have scopes that go unused."""
    start = 0
    for table in tables:
        trained_with = getattr(model, "metadata_", {}).get("scope_column")
        column = None if roles.scope or start else table.find(trained_with or "scope")
        if column and len(set(table.categories(column))) > 1:
            message = f"all rows are pooled into one scope; pass --scope {column} to adapt to each apart"
            warnings.warn(message, ScopeWarning, stacklevel=2)
        elif trained_with and not (roles.scope or start or column):
            message = (
                "the model was fitted with scopes, but no --scope is given: all rows are pooled into one"
            )
            warnings.warn(message, ScopeWarning, stacklevel=2)
        yield read_rows(model, table, roles, start)
        start += len(table)


def _inputs(model: ScopeClassifier, table: Table, text: Sequence[str]) -> Any:
    columns = _columns(model, table, text)
    if text and len(text) != len(columns.text):
        raise InputError(f"the model reads {len(columns.text)} text column(s), but --text names {len(text)}")
    if not text:
        return columns.inputs(table)
    inputs = dataclasses.replace(columns, text=tuple(table.column(name, "--text") for name in text)).inputs(
        table
    )
    return inputs if columns.is_plain_text else inputs.set_axis(list(columns.names), axis=1)


def _columns(model: ScopeClassifier, table: Table, text: Sequence[str]) -> Columns:
    from pp_scope.io import Columns

    if not hasattr(model, "classes_"):
        return Columns.choose(table, text)
    if "columns" in model.metadata_:
        return Columns.from_json(model.metadata_["columns"])
    return Columns(text=("text",))


def _known(table: Table, column: str, classes: list[Any]) -> Any:
    import numpy as np

    from pp_scope.io.probabilities import match_class

    cells = table.categories(column)
    labels: dict[str, Any] = {"": None}
    for row, cell in zip(table.cells.index, cells, strict=True):
        if cell not in labels:
            labels[cell] = match_class(cell, classes, f"{table.name}, row {row}, column {column!r}")
    return np.array([labels[cell] for cell in cells], dtype=object)


def _class_mix(entries: Sequence[str], classes: list[Any]) -> dict[Any, float]:
    """Shares or counts. One class may be left out of shares, and gets what remains."""
    from pp_scope.io.numbers import parse_number
    from pp_scope.io.probabilities import match_class

    mix: dict[Any, float] = {}
    for part in (
        part for entry in entries for part in (entry.split(",") if entry.count("=") > 1 else [entry])
    ):
        name, equals, text = part.rpartition("=")
        share = parse_number(text, ".")
        if not equals or share is None or share < 0:
            raise InputError(f"--class-mix: {part!r} is not CLASS=SHARE, such as {classes[0]}=0.25")
        mix[match_class(name.strip(), classes, "--class-mix")] = share
    absent, total = [value for value in classes if value not in mix], math.fsum(mix.values())
    if len(absent) == 1 and total <= 1:
        mix[absent[0]], total = 1 - total, 1.0
    elif absent:
        raise InputError(f"--class-mix gives no share for the class {str(absent[0])!r}")
    if not total:
        raise InputError("--class-mix gives every class a share of zero")
    return {value: mix[value] / total for value in classes}
