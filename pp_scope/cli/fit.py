"""``pp-scope fit``: learn a model from labelled rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from pp_scope.batch.roles import TrainingRoles
from pp_scope.cli.common import Sectioned, check_files, json_option, note, print_json, progress, reading_options
from pp_scope.cli.training import classifier, column_options, model_options
from pp_scope.io import ReadOptions

SHOWN_CLASSES = 8


@click.command("fit", cls=Sectioned, short_help="Learn a model from labelled rows.")
@click.argument("train", nargs=-1)
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--scope", metavar="COL", help="The column that names each row's scope, if there are several.")
@click.option("--time", metavar="COL", help="A column of dates, by which later rows can be held out.")
@click.option(
    "--names",
    metavar="FILE",
    help="With no TRAIN: the classes, as lines of 'name' or 'name: description', or a table of label and text.",
)
@json_option
@model_options
@column_options
@reading_options
def command(
    train: tuple[str, ...],
    output: str,
    names: str | None,
    as_json: bool,
    validation: str | None,
    settings: dict[str, Any],
    roles: TrainingRoles,
    reading: ReadOptions,
) -> None:
    """Learn a model from the labelled rows of one or more files.

    TRAIN is CSV, TSV, JSON Lines, Parquet, Arrow, .npz, xlsx or svmlight, compressed or not; a folder with a
    subfolder of text, HTML or mail files for each label; or - for standard input. Rows with no label are left out.
    With --scope or --time, parts of the rows are held out in turn, to learn how far adapting can be trusted.

    \b
      pp-scope fit train.csv --scope site -o model.ppscope
      pp-scope fit tickets.csv --tags labels --scope team -o model.ppscope
      pp-scope fit measurements.npz --scope scope -o model.ppscope
      pp-scope fit --names classes.txt --embeddings Xenova/all-MiniLM-L6-v2 -o model.ppscope
      pp-scope fit train.csv labelled-since.csv --time date -o model.ppscope
      pp-scope fit mail.xlsx --text subject --text body --categorical sender --label queue -o model.ppscope
    """
    if bool(train) == bool(names):
        advice = "; with names, give any labels to `predict` as known ones" if names else ""
        raise click.UsageError(f"give either TRAIN, a file of labelled rows, or --names{advice}")
    check_files([output], [*train, validation, names])
    if names:
        return _from_names(names, output, as_json, settings, roles, reading)

    from pp_scope.batch.training import fit_files

    model = fit_files(classifier(settings, roles), train, roles, reading, validation=validation, progress=progress)
    model.save(output)
    trained = model.source_["training"]
    counts = [f"{name} {rows:,}" for name, rows in trained["classes"].items()]
    shown = ", ".join(counts[:SHOWN_CLASSES]) + ", ..." * (len(counts) > SHOWN_CLASSES)
    kind = "tags" if roles.tags else "classes"
    note(f"Wrote {output}, fitted on {trained['rows']:,} rows of {len(counts)} {kind} ({shown}).")
    read = [*model.source_["columns"]["numeric"], *model.source_["columns"].get("vectors", ())]
    if read and not (roles.numeric or roles.vectors or roles.all_columns):  # An id or a time may be among them.
        listed = ", ".join(read if len(read) <= 12 else [*read[:6], "...", *read[-6:]])
        note(f"With no column named text, it reads the numbers in {listed}; --numeric chooses other columns.")
    for sentence in model.validation_["summary"] if model.validation_ else ():
        note(sentence)
    if as_json:
        told = {"output": output, "preset": model.preset, "columns": model.source_["columns"]}
        print_json(told | trained | {"validation": model.validation_})


def _from_names(
    path: str, output: str, as_json: bool, settings: dict[str, Any], roles: TrainingRoles, reading: ReadOptions
) -> None:
    from pp_scope.estimator import ScopeClassifier
    from pp_scope.io.names import read_names

    if replace(roles, label="label", text=()) != TrainingRoles():
        raise click.UsageError("with --names there are no training rows, so only --label and --text name columns")
    with progress("Embedding the names", None):
        model = ScopeClassifier.from_names(read_names(path, roles.label, roles.text, reading), **settings)
    model.save(output)
    names = list(map(str, model.classes_))
    shown = ", ".join(names[:SHOWN_CLASSES]) + ", ..." * (len(names) > SHOWN_CLASSES)
    note(f"Wrote {output}, made from the names of {len(names)} classes ({shown}).")
    note(*model.validation_["summary"] if model.validation_ else ())
    if as_json:
        told = {"output": output, "preset": model.preset, "rows": 0, "classes": dict.fromkeys(names, 0)}
        print_json(told | {"validation": model.validation_})
