"""``pp-scope fit``: learn a model from labelled rows. ``compare`` shares its flags for a model and its columns."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import fields, replace
from typing import Any

import click

from pp_scope.batch.roles import TrainingRoles
from pp_scope.cli.common import (
    Command,
    Sectioned,
    check_files,
    flag,
    gather,
    json_option,
    note,
    print_json,
    progress,
    reading_options,
    strength_option,
)
from pp_scope.errors import InputError
from pp_scope.io.options import ReadOptions
from pp_scope.presets import DEFAULT_PRESETS, PAPER_PRESETS, PRESETS

SHOWN_CLASSES = 8
_EMBEDDING_OPTIONS = {
    "embeddings_prompt": "prompt",
    "embeddings_tokens": "max_tokens",
    "embeddings_pieces": "pieces",
    "embeddings_weights": "weights",
}


def _class_weight(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    if value is None or value == "balanced":
        return value
    weights = {}
    for part in value.split(",") if value.count("=") > 1 else [value]:
        name, _, number = part.rpartition("=")
        weights[name.strip()] = weight = click.FLOAT(number, parameter, context) if name else math.nan
        if weight is None or not 0 <= weight < math.inf:
            raise click.BadParameter("give balanced, or weights such as spam=5,ham=1")
    return weights


def _missing_values(context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]) -> list[str] | None:
    if any(re.search(r"\d,\d", entry) for entry in entries):
        raise click.BadParameter("repeat the flag for each number, and write its decimal mark as a point")
    return [code for entry in entries for code in entry.split(",")] or None


def model_options(command: Command) -> Command:
    """Add the flags; the command receives ``settings``, for `ScopeClassifier`, and ``validation``."""
    add = functools.partial(flag, "The model")
    flags = [
        add(
            "--preset",
            type=click.Choice(PRESETS),
            default="auto",
            metavar="NAME",
            help=f"auto (the default) needs no tuning; flat never adapts; "
            f"{', '.join(PAPER_PRESETS)} are the paper's models.",
        ),
        strength_option("The model", "chosen for each scope"),
        add("--embeddings", metavar="NAME|DIR", help="A sentence-embedding model, to use beside the words."),
        add("--embeddings-prompt", metavar="TEXT", help="What goes before each text, such as 'query: ' for e5."),
        add("--embeddings-tokens", type=int, metavar="N", help="Where it cuts a text. Default: the model's own limit."),
        add("--embeddings-pieces", is_flag=True, help="Embed a longer text in pieces, and average them."),
        add("--embeddings-weights", metavar="FILE", help="Another of its ONNX files, such as a quantised one."),
        add(
            "--class-weight",
            metavar="balanced|CLASS=WEIGHT,...",
            callback=_class_weight,
            help="Make some classes' errors count for more, as in scikit-learn.",
        ),
        add(
            "--missing",
            "missing_values",
            multiple=True,
            metavar="CODE",
            callback=_missing_values,
            help="A number or word that stands for an empty cell, such as -999. Repeat for several. It is saved.",
        ),
        add("--validation", metavar="FILE", help="Labelled rows of another scope, to tune the paper's presets on."),
    ]

    @functools.wraps(command)
    def checked(**given: Any) -> Any:
        if given["validation"] and (preset := given["settings"]["preset"]) in DEFAULT_PRESETS:
            raise InputError(f"--validation is for the paper's presets; {preset} does not use it")
        return command(**given)

    keys = ["preset", "strength", "embeddings", "class_weight", "missing_values", *_EMBEDDING_OPTIONS]
    return gather(checked, "settings", _settings, keys, flags)


def _settings(**given: Any) -> dict[str, Any]:
    values = {option: given.pop(flag) for flag, option in _EMBEDDING_OPTIONS.items()}
    if options := {option: value for option, value in values.items() if value is not None and value is not False}:
        if not given["embeddings"]:
            raise InputError("the --embeddings-... flags say how to run a model; name one with --embeddings")
        from pp_scope.features.embeddings import EmbeddingModel

        given["embeddings"] = EmbeddingModel(given["embeddings"], **options)
    return {name: value for name, value in given.items() if value is not None}


def classifier(settings: dict[str, Any], roles: TrainingRoles) -> Any:
    """The unfitted classifier that the flags describe."""
    from pp_scope.estimator import ScopeClassifier
    from pp_scope.tagger import TagClassifier

    if roles.tags and (roles.label != "label" or settings["preset"] not in DEFAULT_PRESETS):
        raise InputError("--tags stands in place of --label, and needs the preset auto or flat")
    return (TagClassifier if roles.tags else ScopeClassifier)(**settings)


def column_options(command: Command) -> Command:
    """Add the flags for columns but --scope and --time, which the command adds; it receives ``roles``."""
    add = functools.partial(flag, "Input columns (repeat a flag for several)")
    flags = [
        click.option(
            "--label", default="label", metavar="COL", help="The column of labels. Default: the one named label."
        ),
        click.option(
            "--tags",
            multiple=True,
            metavar="COL",
            help="Instead of --label: a column with any number of tags, such as 'billing; login'. Repeat for several.",
        ),
        click.option(
            "--weight", metavar="COL", help="A column of numbers that say how much each row counts in training."
        ),
        add("--text", multiple=True, metavar="COL", help="A column of text. Default: the one named text."),
        add("--categorical", multiple=True, metavar="COL", help="A column of categories, such as a sender."),
        add("--numeric", multiple=True, metavar="COL", help="A column of numbers."),
        add("--vectors", multiple=True, metavar="COL", help="A column of embedding vectors, computed already."),
        add("--all-columns", is_flag=True, help="Use every other column too, except ids and dates."),
        add("--width", type=click.IntRange(1), metavar="N", help="For svmlight: columns, new scopes' included."),
    ]
    return gather(command, "roles", TrainingRoles, [field.name for field in fields(TrainingRoles)], flags)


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
    from pp_scope.batch.training import fit_files
    from pp_scope.estimator import ScopeClassifier
    from pp_scope.io.names import read_names
    from pp_scope.spellings import some

    if names:
        if replace(roles, label="label", text=()) != TrainingRoles():
            raise click.UsageError("with --names there are no training rows, so only --label and --text name columns")
        with progress("Embedding the names", None):
            model = ScopeClassifier.from_names(read_names(names, roles.label, roles.text, reading), **settings)
        told = {"rows": 0, "classes": dict.fromkeys(map(str, model.classes_), 0)}
        made = f"made from the names of {len(model.classes_)} classes"
        counts = list(map(str, model.classes_))
    else:
        model = fit_files(classifier(settings, roles), train, roles, reading, validation=validation, progress=progress)
        told = {"columns": model.source_["columns"]} | (trained := model.source_["training"])
        counts = [f"{name} {rows:,}" for name, rows in trained["classes"].items()]
        made = f"fitted on {trained['rows']:,} rows of {len(counts)} {'tags' if roles.tags else 'classes'}"
    model.save(output)
    note(f"Wrote {output}, {made} ({some(counts, SHOWN_CLASSES)}).")
    columns = model.source_.get("columns", {})
    read = [*columns.get("numeric", ()), *columns.get("vectors", ())]
    if read and not (roles.numeric or roles.vectors or roles.all_columns):
        listed = ", ".join(read if len(read) <= 12 else [*read[:6], "...", *read[-6:]])
        note(f"With no column named text, it reads the numbers in {listed}; --numeric chooses other columns.")
    for sentence in model.validation_["summary"] if model.validation_ else ():
        note(sentence)
    if as_json:
        print_json({"output": output, "preset": model.preset} | told | {"validation": model.validation_})
