"""Read a file into the rows that a model predicts."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pp_scope.batch.roles import Roles
from pp_scope.batch.rows import POOLED, Rows
from pp_scope.batch.tagged import known_tag_column
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.alignment import Alignment
from pp_scope.features.answers import distinct_classes
from pp_scope.features.kinds import Labels
from pp_scope.features.outside import OutsideArguments
from pp_scope.io.columns import Columns, split_names
from pp_scope.io.numbers import parse_number
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import PathLike
from pp_scope.io.probabilities import read_probabilities
from pp_scope.io.reading import read_chunks, read_table
from pp_scope.io.table import Table
from pp_scope.scope.adapter import NO_MIX, Adaptable, Adapter
from pp_scope.scope.tags.predictor import NO_OUTSIDE
from pp_scope.spellings import Classes, one_label

MAX_STRANGE_LABELS = 10  # A few new classes among known labels are worth a warning; more mean a wrong column.


def read_rows(
    model: Adaptable,
    source: PathLike,
    roles: Roles | None = None,
    options: ReadOptions | None = None,
    whole: bool = False,
) -> Iterator[Rows]:
    """A file's rows, in chunks for `predict_to_file` or else ``whole``. A header alone gives a chunk of no rows.

    The file is read whole anyway where its answers in ``roles.base_label`` are all that names the classes.
    """
    adapter, roles = Adapter.of(model), roles or Roles()
    wanted = [roles.scope, roles.id, roles.known, roles.base_label, roles.time, *roles.text, *roles.vectors]
    if adapter.classes is None:
        wanted += [] if roles.text else ["text"]
    else:
        trained = _trained_columns(adapter)
        renamed = (trained.text if roles.text else ()) + (trained.vectors if roles.vectors else ())
        wanted += [name for name in trained.names if name not in renamed]
    if whole or (roles.base_label and adapter.classes is None and not roles.classes):
        return table_rows(adapter, [read_table(source, options, wanted=wanted, allow_empty=True)], roles)
    return table_rows(adapter, read_chunks(source, options, wanted=wanted, allow_empty=True), roles)


def table_rows(model: Adaptable, tables: Iterable[Table], roles: Roles) -> Iterator[Rows]:
    """The rows of each chunk of one file, with a warning of scopes that go unused, or of no text."""
    adapter, start, blank = Adapter.of(model), 0, True
    for table in tables:
        if len(table) and not (roles.scope or start):
            _warn_of_pooling(adapter, table)
        rows = _rows(adapter, table, roles, start)
        blank = blank and isinstance(rows.inputs, list) and not any(text.strip() for text in rows.inputs)
        yield rows
        start += len(table)
    if start and blank:
        message = f"{table.name}: the text of every row is empty; `text` names another column"
        warnings.warn(message, ScopeWarning, stacklevel=2)


def _rows(adapter: Adapter, table: Table, roles: Roles, start: int) -> Rows:
    if adapter.tagging and (roles.class_mix or roles.has_base):
        raise InputError(NO_MIX if roles.class_mix else NO_OUTSIDE)
    positions = start + np.arange(len(table))
    id_column = table.column(roles.id, "`id`") if roles.id else table.find("id")
    scopes = table.scopes(table.column(roles.scope, "`scope`")) if roles.scope else [POOLED] * len(table)
    unused = None if roles.scope else usual_scope_column(adapter, table)
    kept = [table.column(name, "`keep`") for name in split_names(roles.keep, table)]
    rows = Rows(
        positions=positions,
        ids=np.array(table.text(id_column) if id_column else (positions + 1).astype(str), dtype=object),
        scopes=np.array(scopes, dtype=object),
        inputs=_inputs(adapter, table, roles),
        times=table.dates(table.column(roles.time, "`time`"), allow_missing=True) if roles.time else None,
        kept=pd.DataFrame({name: table.joined(name) for name in kept}, dtype=object) if kept else None,
        has_ids=bool(id_column),
        filed_scopes=table.scopes(unused) if unused else None,
        **_outside(table, roles, adapter.classes),
    )
    classes, known = rows.classes(adapter), roles.known and table.column(roles.known, "`known`")
    return dataclasses.replace(
        rows,
        known=labels_in(table, known, adapter, classes) if known else None,
        class_mix=_class_mix(roles.class_mix, classes) if roles.class_mix else None,
    )


def _outside(table: Table, roles: Roles, classes: Labels | None) -> dict[str, Any]:
    """Another classifier's answers, as fields of `Rows`. With no ``classes``, the answers name them."""
    if roles.classes:
        classes = _named_classes(roles.classes, classes)
    if columns := roles.base_proba or roles.base_logits:
        names = None if classes is None else list(classes.tolist())
        return {"base_proba": read_probabilities(table, columns, names, logits=bool(roles.base_logits))}
    if not roles.base_label:
        return {}
    answers = table.categories(table.column(roles.base_label, "`base_label`"))
    if not len(table):
        return {"base_labels": pd.Categorical([], [] if classes is None else classes)}
    given, rows = OutsideArguments(labels=answers, accuracy=roles.base_accuracy), Alignment(len(table))
    if classes is None:
        classes = given.classes()
    outside = given.read(classes, rows)
    issue(rows.notices)
    assert outside is not None
    return {"base_labels": pd.Categorical.from_codes(outside.answers, classes), "base_accuracy": roles.base_accuracy}


def _named_classes(entries: Sequence[str], trained: Labels | None) -> Labels:
    if trained is not None:
        raise InputError("`classes` is for a run with no model; a model has its own")
    names = entries[0].split(",") if len(entries) == 1 else entries
    return distinct_classes(names, "classes")


def usual_scope_column(adapter: Adapter, table: Table) -> str | None:
    """The column that is named as the scopes were in training, or else "scope"."""
    return table.find(adapter.source.get("scope_column") or "scope") or table.find("scope")


def _warn_of_pooling(adapter: Adapter, table: Table) -> None:
    column = usual_scope_column(adapter, table)
    if column and len(set(table.scopes(column))) > 1:
        advice = f"pass `scope={column!r}` to adapt to each apart"
    elif not column and adapter.with_scopes:
        advice = "the model was fitted with scopes, so pass `scope` if this file has several"
    else:
        return
    warnings.warn(f"all rows are pooled into one scope; {advice}", ScopeWarning, stacklevel=3)


def _inputs(adapter: Adapter, table: Table, roles: Roles) -> Any:
    if adapter.classes is None:
        if not (roles.text or roles.numeric or roles.vectors or table.format == "svmlight"):
            table.column("text", "`text`, `numeric` or `vectors`")
        return Columns.choose(table, roles.text, numeric=roles.numeric, vectors=roles.vectors).inputs(table)
    if roles.numeric:
        raise InputError("a model reads the columns that it was fitted on, so leave out `numeric`")
    trained = here = _trained_columns(adapter)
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
    found, needed = inputs.shape[1] - len(here.names) + len(here.numeric), len(adapter.input_columns.get("numeric", ()))
    if len(table) and adapter.model and found != needed:
        raise InputError(f"the model reads {needed:,} numbers a row, but {table.name} has {found:,}")
    return inputs if here == trained else inputs.rename(columns=dict(zip(here.names, trained.names, strict=True)))


def _trained_columns(adapter: Adapter) -> Columns:
    if "columns" in adapter.source:  # It has the name that a lone text column had in the file.
        return Columns.from_json(adapter.source["columns"])
    named = {"vectors" if kind == "vector" else kind: tuple(names) for kind, names in adapter.input_columns.items()}
    return Columns(**named, width=None if any(named.values()) else adapter.n_features)


def labels_in(
    table: Table, column: str, model: Adapter, classes: list[Any], random: bool = False
) -> NDArray[np.object_]:
    """A column of known or ``random`` labels, as `Rows` holds them."""
    if model.tagging:
        return known_tag_column(table, column, classes, random)
    return known_column(table, column, classes, random, model.learns_classes)


def known_column(
    table: Table, column: str, classes: list[Any], random: bool = False, learns: bool = False
) -> NDArray[np.object_]:
    """The class that each cell spells, or None. Any other label stays, with a warning unless the run ``learns``."""
    cells = table.categories(column)
    known, labels, strangers = Classes(classes), dict[str, Any](), 0
    for row, cell in zip(table.rows, cells, strict=True):
        if cell not in labels:
            place = f"{table.name}, row {row}, column {column!r}"
            label = cell if known.find(cell) is not None else one_label(cell, place)
            try:
                labels[cell] = None if known.is_no_label(label) else known.require(label, place)
            except InputError as error:
                labels[cell] = label
                if learns:
                    continue
                advice = "" if random else "; `new_classes=True` learns a new class"
                if (strangers := strangers + 1) > MAX_STRANGE_LABELS:
                    raise InputError(f"{error} (one of many such: is this the right column?){advice}") from None
                fate = "count as wrong" if random else "are taken as unlabelled"
                warnings.warn(f"{error} (its rows {fate}){advice}", ScopeWarning, stacklevel=3)
    return np.array([labels[cell] for cell in cells], dtype=object)


def _class_mix(entries: Sequence[str], classes: list[Any]) -> dict[Any, float]:
    """Shares or counts. One class may be left out of shares, and gets what remains."""
    mix: dict[Any, float] = {}
    for part in (part for entry in entries for part in (entry.split(",") if entry.count("=") > 1 else [entry])):
        name, equals, text = part.rpartition("=")
        share = parse_number(text, ".")
        if not equals or share is None or share < 0:
            raise InputError(f"`class_mix`: {part!r} is not CLASS=SHARE, such as {classes[0]}=0.25")
        if mix.setdefault(value := Classes(classes).require(name.strip(), "`class_mix`"), share) != share:
            raise InputError(f"`class_mix` gives two shares for the class {str(value)!r}")
    absent, total = [value for value in classes if value not in mix], math.fsum(mix.values())
    if len(absent) == 1 and total <= 1:
        mix[absent[0]], total = 1 - total, 1.0
    elif absent:
        raise InputError(f"`class_mix` gives no share for the class {str(absent[0])!r}")
    if not total:
        raise InputError("`class_mix` gives every class a share of zero")
    return {value: mix[value] / total for value in classes}
