"""What `predict` and `audit` share: open a model, and read a table into its inputs."""

from __future__ import annotations

import dataclasses
import functools
import math
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pp_scope.cli.common import Command, base_proba_option, flag, gather, strength_option
from pp_scope.errors import InputError, ScopeWarning

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier
    from pp_scope.batch import Rows
    from pp_scope.io import Columns, Table

MAX_STRANGE_LABELS = 10  # A few new classes among known labels are worth a warning; more mean a wrong column.


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the user says about the rows to predict. Each field matches the flag of the same name."""

    scope: str | None = None
    text: tuple[str, ...] = ()
    id: str | None = None
    known: str | None = None
    base_proba: tuple[str, ...] = ()
    class_mix: tuple[str, ...] = ()
    strength: float | None = None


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
        add("--id", metavar="COL", help="The column of row ids. Default: the one named id, or else 1, 2, 3..."),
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
        strength_option("Columns, and what you know", "as the model was fitted"),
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
    if path and model.model_.recipe.flat is None and not roles.base_proba:
        raise InputError(f"{path} adapts another classifier; name the columns of its probabilities with --base-proba")
    return model if roles.strength is None else model.set_params(strength=roles.strength)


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
        known=known_column(table, table.column(roles.known, "--known"), classes) if roles.known else None,
        base_proba=base_proba,
        class_mix=_class_mix(roles.class_mix, classes) if roles.class_mix else None,
    )


def read_all_rows(model: ScopeClassifier, tables: Iterable[Table], roles: Roles) -> Iterator[Rows]:
    """`read_rows` for each chunk of one file, with a warning of scopes that go unused, or of no text."""
    start, blank = 0, True
    for table in tables:
        if not (roles.scope or start):
            _warn_of_pooling(model, table)
        rows = read_rows(model, table, roles, start)
        blank = blank and isinstance(rows.inputs, list) and not any(text.strip() for text in rows.inputs)
        yield rows
        start += len(table)
    if start and blank:
        message = f"{table.name}: the text of every row is empty; --text names another column"
        warnings.warn(message, ScopeWarning, stacklevel=2)


def _warn_of_pooling(model: ScopeClassifier, table: Table) -> None:
    column = table.find(getattr(model, "metadata_", {}).get("scope_column") or "scope")
    if column and len(set(table.categories(column))) > 1:
        advice = f"pass --scope {shlex.quote(column)} to adapt to each apart"
    elif not column and getattr(model, "fitted_with_scopes_", False):
        advice = "the model was fitted with scopes, so pass --scope if this file has several"
    else:
        return
    warnings.warn(f"all rows are pooled into one scope; {advice}", ScopeWarning, stacklevel=3)


def _inputs(model: ScopeClassifier, table: Table, text: Sequence[str]) -> Any:
    columns = _columns(model, table, text)
    if text and len(text) != len(columns.text):
        raise InputError(f"the model reads {len(columns.text)} text column(s), but --text names {len(text)}")
    if not text:
        return columns.inputs(table)
    inputs = dataclasses.replace(columns, text=tuple(table.column(name, "--text") for name in text)).inputs(table)
    return inputs if columns.is_plain_text else inputs.set_axis(list(columns.names), axis=1)


def _columns(model: ScopeClassifier, table: Table, text: Sequence[str]) -> Columns:
    from pp_scope.io import Columns

    if not hasattr(model, "classes_"):
        return Columns.choose(table, text)
    if "columns" in model.metadata_:  # It has the name that a lone text column had in the file.
        return Columns.from_json(model.metadata_["columns"])
    named = {kind: tuple(names) for kind, names in model.input_columns_.items()}
    return Columns(**named, width=None if any(named.values()) else model.n_features_in_)


def known_column(table: Table, column: str, classes: list[Any]) -> Any:
    import numpy as np

    from pp_scope.io.probabilities import match_class

    cells = table.categories(column)
    labels: dict[str, Any] = {"": None}
    for row, cell in zip(table.cells.index, cells, strict=True):
        if cell not in labels:
            try:
                labels[cell] = match_class(cell, classes, f"{table.name}, row {row}, column {column!r}")
            except InputError as error:
                labels[cell] = None
                if len(labels) > 1 + len(classes) + MAX_STRANGE_LABELS:
                    raise InputError(f"{error} (one of many such: does --known name the right column?)") from None
                warnings.warn(f"{error} (its rows are taken as unlabelled)", ScopeWarning, stacklevel=3)
    return np.array([labels[cell] for cell in cells], dtype=object)


def _class_mix(entries: Sequence[str], classes: list[Any]) -> dict[Any, float]:
    """Shares or counts. One class may be left out of shares, and gets what remains."""
    from pp_scope.io.numbers import parse_number
    from pp_scope.io.probabilities import match_class

    mix: dict[Any, float] = {}
    for part in (part for entry in entries for part in (entry.split(",") if entry.count("=") > 1 else [entry])):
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
