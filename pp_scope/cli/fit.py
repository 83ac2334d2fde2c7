"""``pp-scope fit``: learn a model from labelled rows."""

from __future__ import annotations

import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import (
    Sectioned,
    column_options,
    flag,
    json_option,
    note,
    print_json,
    progress,
    reading_options,
    strength_option,
)
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.io import ReadOptions, check_outputs

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier
    from pp_scope.io import Table

PRESETS = ("auto", "flat", "paper-flat", "paper-flat-global", "unseen", "unseen-fc", "context")
_MODEL = "The model"


@click.command("fit", cls=Sectioned, short_help="Learn a model from labelled rows.")
@click.argument("train")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--label", default="label", metavar="COL", help="The column of labels. Default: the one named label.")
@click.option("--scope", metavar="COL", help="The column that names each row's scope, if there are several.")
@json_option
@flag(
    _MODEL,
    "--preset",
    type=click.Choice(PRESETS),
    default="auto",
    metavar="NAME",
    help=f"auto (the default) needs no tuning; flat never adapts; {', '.join(PRESETS[2:])} are the paper's models.",
)
@strength_option(_MODEL, "chosen for each scope")
@flag(_MODEL, "--embeddings", metavar="NAME|DIR", help="A sentence-embedding model, to use beside the words.")
@flag(
    _MODEL,
    "--validation",
    metavar="FILE",
    help="Labelled rows of another scope, to tune the paper's presets on.",
)
@column_options
@reading_options
def command(
    train: str,
    output: str,
    label: str,
    scope: str | None,
    as_json: bool,
    validation: str | None,
    inputs: dict[str, Any],
    reading: ReadOptions,
    **settings: Any,
) -> None:
    """Learn a model from the labelled rows of TRAIN.

    TRAIN is CSV, TSV, JSON Lines, Parquet, xlsx or svmlight, compressed or not; a folder with a subfolder of
    text or HTML files for each label; or - for standard input. Rows with no label are counted and left out.

    \b
      pp-scope fit train.csv -o model.ppscope
      pp-scope fit mail.xlsx --text subject --text body --categorical sender --label queue -o model.ppscope
    """
    if output == "-":
        raise InputError("a model cannot be written to standard output; give -o a file name")
    if validation and settings["preset"] in ("auto", "flat"):
        raise InputError(f"--validation is for the paper's presets; {settings['preset']} does not use it")
    check_outputs([output], [train, validation])

    from pp_scope.io import read_table

    with progress(f"Reading {train}"):
        table = read_table(train, reading)
        held_out = read_table(validation, reading) if validation else None
    model = fit_table(table, label, scope, inputs, held_out, **settings)
    model.save(output)
    trained = model.metadata_["training"]
    counts = [f"{name} {rows:,}" for name, rows in trained["classes"].items()]
    shown = ", ".join(counts[:8]) + ", ..." * (len(counts) > 8)
    note(f"Wrote {output}, fitted on {trained['rows']:,} rows of {len(counts)} classes ({shown}).")
    if as_json:
        print_json({"output": output, "preset": model.preset, "columns": model.metadata_["columns"], **trained})


def fit_table(
    table: Table,
    label: str = "label",
    scope: str | None = None,
    inputs: dict[str, Any] | None = None,
    held_out: Table | None = None,
    **settings: Any,
) -> ScopeClassifier:
    """A fitted model that remembers which columns it reads. ``settings`` go to `ScopeClassifier`."""
    from pp_scope.io import Columns, labelled_rows

    scope = scope and table.column(scope, "--scope")
    if scope == table.column(label, "--label"):
        raise InputError(f"{table.name}: column {scope!r} is the label, so it cannot also be the scope")
    columns = Columns.choose(table, **(inputs or {}), label=label, reserved=[scope])
    labelled, labels = labelled_rows(table, label)
    if columns.text and not any(cell.strip() for name in columns.names for cell in labelled.text(name)):
        raise InputError(f"{table.name}, column {columns.text[0]!r}: every labelled row is empty")
    scopes = labelled.categories(scope) if scope else None
    if scopes is not None and (blank := int((scopes == "").sum())):
        message = f"{table.name}, column {scope!r}: {blank:,} row(s) have no scope, and are taken as one more"
        warnings.warn(message, ScopeWarning, stacklevel=2)
        scopes[scopes == ""] = "(blank)"
    validation = None
    if held_out is not None:
        rows, answers = labelled_rows(held_out, label)
        validation = columns.inputs(rows), answers

    with progress(f"Fitting on {len(labels):,} rows"):
        from pp_scope import ScopeClassifier

        model = ScopeClassifier(**settings, **columns.estimator_options())
        model.fit(columns.inputs(labelled), labels, scopes=scopes, validation=validation)
    counts = dict(Counter(labels).most_common())
    training = {"rows": len(labels), "unlabelled_rows": len(table) - len(labels), "classes": counts}
    model.metadata_ |= {"columns": columns.to_json(), "scope_column": scope, "training": training}
    return model
