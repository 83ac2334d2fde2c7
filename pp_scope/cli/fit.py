"""``pp-scope fit``: learn a model from labelled rows. ``compare`` shares its flags for a model and its columns."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import click

from pp_scope.batch.roles import TrainingRoles
from pp_scope.cli.common import (
    OPTIONS,
    Sectioned,
    check_files,
    flags,
    gathered,
    json_option,
    note,
    print_json,
    progress,
    reading_options,
    stacked,
)
from pp_scope.errors import InputError
from pp_scope.io.options import ReadOptions
from pp_scope.presets import DEFAULT_PRESETS, PAPER_PRESETS, PRESETS

SHOWN = 12  # classes or columns


def _settings(
    preset: str,
    strength: float | None,
    class_weight: Any,
    missing: tuple[str, ...],
    embeddings: Any,
    embeddings_prompt: str | None,
    embeddings_tokens: int | None,
    embeddings_pieces: bool,
    embeddings_weights: str | None,
) -> dict[str, Any]:
    """The estimator's parameters."""
    if any(re.search(r"\d,\d", entry) for entry in missing):
        raise InputError("--missing: repeat the flag for each number, and write its decimal mark as a point")
    options: dict[str, Any] = {
        "prompt": embeddings_prompt,
        "max_tokens": embeddings_tokens,
        "pieces": embeddings_pieces or None,
        "weights": embeddings_weights,
    }
    if options := {name: value for name, value in options.items() if value is not None}:
        if not embeddings:
            raise InputError("the --embeddings-... flags say how to run a model; name one with --embeddings")
        from pp_scope.features.embeddings import EmbeddingModel

        embeddings = EmbeddingModel(embeddings, **options)
    if class_weight not in (None, "balanced"):
        from pp_scope.batch.reading import numbers_by_class

        class_weight = numbers_by_class([class_weight], "--class-weight")
    return {
        "preset": preset,
        "strength": strength,
        "class_weight": class_weight,
        "missing_values": ",".join(missing).split(",") if missing else None,
        "embeddings": embeddings,
    }


def classifier(settings: dict[str, Any], roles: TrainingRoles, validation: str | None) -> Any:
    """The unfitted classifier that the flags describe."""
    from pp_scope.estimator import ScopeClassifier, TagClassifier

    if validation and settings["preset"] in DEFAULT_PRESETS:
        raise InputError(f"--validation is for the paper's presets; {settings['preset']} does not use it")
    if roles.tags and roles.label != "label":
        raise InputError("--tags stands in place of --label; give one of them")
    return (TagClassifier if roles.tags else ScopeClassifier)(**settings)


#: The command receives ``settings``, for `classifier`, and ``validation``.
model_options = stacked(
    flags(
        "The model",
        (
            "--preset NAME",
            "auto (the default) needs no tuning; flat never adapts; "
            f"{', '.join(PAPER_PRESETS)} are the paper's models.",
            click.Choice(PRESETS),
            "auto",
        ),
        (
            "--strength X",
            "How strongly to adapt, as the coupling strength; 0 is flat. Default: chosen for each scope.",
            float,
        ),
        ("--embeddings NAME|DIR", "A sentence-embedding model, to use beside the words."),
        ("--embeddings-prompt TEXT", "What goes before each text, such as 'query: ' for e5."),
        ("--embeddings-tokens N", "Where it cuts a text. Default: the model's own limit.", int),
        ("--embeddings-pieces", "Embed a longer text in pieces, and average them."),
        ("--embeddings-weights FILE", "Another of its ONNX files, such as a quantised one."),
        (
            "--class-weight balanced|CLASS=WEIGHT,...",
            "Make some classes' errors count for more, as in scikit-learn.",
        ),
        ("--missing CODE *", "A number or word that stands for an empty cell, such as -999. Repeat for several."),
        ("--validation FILE", "Labelled rows of another scope, to tune the paper's presets on."),
    ),
    gathered("settings", _settings),
)
#: The flags for columns but --scope and --time, which the command adds. It receives ``roles``.
column_options = stacked(
    flags(
        OPTIONS,
        ("--label COL", "The column of labels. Default: the one named label.", None, "label"),
        (
            "--tags COL *",
            "Instead of --label: a column with any number of tags, such as 'billing; login'. Repeat for several.",
        ),
        ("--weight COL", "A column of numbers that say how much each row counts in training."),
    ),
    flags(
        "Input columns (repeat a flag for several)",
        ("--text COL *", "A column of text. Default: the one named text."),
        ("--categorical COL *", "A column of categories, such as a sender."),
        ("--numeric COL *", "A column of numbers."),
        ("--vectors COL *", "A column of embedding vectors, computed already."),
        ("--all-columns", "Use every other column too, except ids, counters and dates."),
        ("--width N", "For svmlight: columns, new scopes' included.", click.IntRange(1)),
    ),
    gathered("roles", TrainingRoles),
)


@click.command("fit", cls=Sectioned, short_help="Learn a model from labelled rows.")
@click.argument("train", nargs=-1)
@flags(
    OPTIONS,
    ("-o --output MODEL !", "The model file to write."),
    ("--scope COL", "The column that names each row's scope, if there are several."),
    ("--time COL", "A column of dates, by which later rows can be held out."),
    (
        "--names FILE",
        "With no TRAIN: the classes, as lines of 'name' or 'name: description', or a table of label and text.",
    ),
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
        raise click.UsageError("give either TRAIN, a file of labelled rows, or --names")
    check_files([output], [*train, validation, names])
    from pp_scope.batch.training import fit_files, read_names
    from pp_scope.spellings import some

    model = classifier(settings, roles, validation)
    if names:
        if replace(roles, label="label", text=()) != TrainingRoles():
            raise click.UsageError("with --names there are no training rows, so only --label and --text name columns")
        with progress("Embedding the names"):
            model = model.from_names(read_names(names, roles.label, roles.text, reading), **settings)
        told: dict[str, Any] = {"rows": 0, "classes": dict.fromkeys(map(str, model.classes_), 0)}
    else:
        source = fit_files(model, train, roles, reading, validation=validation, progress=progress).source_
        told = {"columns": source["columns"]} | source["training"]
    model.save(output)
    made = "made from the names" if names else f"fitted on {told['rows']:,} rows"
    counts = [f"{name} {rows:,}" if rows else name for name, rows in told["classes"].items()]
    note(f"Wrote {output}, {made} of {len(counts)} {'tags' if roles.tags else 'classes'} ({some(counts, SHOWN)}).")
    if (read := told.get("columns", {}).get("numeric")) and not roles.numeric:
        note(f"It reads the numbers in {some(read, SHOWN)}; --numeric chooses other columns.")
    for sentence in model.validation_["summary"] if model.validation_ else ():
        note(sentence)
    if as_json:
        print_json({"output": output, "preset": model.preset, **told, "validation": model.validation_})
