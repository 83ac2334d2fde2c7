"""``pp-scope compare``: does adapting help on this labelled file?"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from pp_scope.batch.roles import Roles, TrainingRoles
from pp_scope.cli.common import (
    Command,
    Sectioned,
    base_options,
    check_files,
    flag,
    gather,
    json_option,
    note,
    print_json,
    print_table,
    printable,
    progress,
    reading_options,
)
from pp_scope.cli.score import CLASSES, largest
from pp_scope.cli.training import classifier, column_options, model_options
from pp_scope.errors import InputError
from pp_scope.io import ReadOptions
from pp_scope.io.output import file_title
from pp_scope.presets import PAPER_PRESETS

if TYPE_CHECKING:
    from pp_scope.evaluation.result import Comparison

_SPLIT, _METHODS, _COST = "What is held out (give --scope or --time)", "Methods and scores", "For large files"
_BASE = "Another classifier, or an LLM, to compare and adapt"
#: The printed table: each score's key, title and format.
_COLUMNS = (
    ("error", "error", ".1%"),
    ("micro_f1", "micro-F1", ".3f"),
    ("macro_f1", "macro-F1", ".3f"),
    ("log_loss", "log loss", ".3f"),
    ("calibration_error", "calibration", ".3f"),
    ("fixed", "fixed", ","),
    ("broken", "broken", ","),
    ("average_precision", "AP", ".3f"),
    ("recall_at_precision", "recall", ".3f"),
    ("seconds", "seconds", ".1f"),
)


def _base_options(command: Command) -> Command:
    names = ["base_proba", "base_logits", "base_label", "base_accuracy"]
    return gather(command, "base", Roles, names, base_options(_BASE))


@click.command("compare", cls=Sectioned, short_help="Measure whether adapting helps on your labelled rows.")
@click.argument("data", nargs=-1, required=True)
@click.option("-o", "--output", metavar="R.html", help="Write a report.")
@json_option
@flag(_SPLIT, "--scope", metavar="COL", help="Hold out each scope in turn, and train on the others.")
@flag(_SPLIT, "--time", metavar="COL", help="Hold out each window of dates, and train on the earlier ones.")
@flag(
    _SPLIT,
    "--every",
    metavar="30d|auto",
    help="The length of a window. Default: up to eight windows that share the rows equally.",
)
@flag(
    _METHODS,
    "--methods",
    multiple=True,
    metavar="NAME,...",
    help="Run only these, besides commonest-class, flat, auto, --preset, and for another classifier base and "
    f"base-adapted. For any rows: {', '.join(PAPER_PRESETS)}, self-training, label-spreading, em-naive-bayes, "
    "prior-correction, tsvm. For numbers and tables: practitioner, standardised, coral, subspace-alignment, "
    "optimal-transport, dense-self-training, extra-trees. Default: all that suit the rows.",
)
@flag(
    _METHODS,
    "--rare",
    metavar="CLASS",
    help="Report average precision and recall for this class. Default: the smallest class, if it is rare.",
)
@flag(
    _METHODS,
    "--precision",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.9,
    metavar="P",
    help="The precision at which that recall is read. Default: 0.9.",
)
@flag(_COST, "--max-scopes", type=click.IntRange(1), metavar="N", help="Hold out only a random N scopes.")
@flag(_COST, "--max-train-rows", type=click.IntRange(2), metavar="N", help="Train on only a random N rows.")
@flag(_COST, "--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of those samples.")
@flag(_COST, "--jobs", "n_jobs", type=click.IntRange(1), metavar="N", help="Processes that share the scopes.")
@_base_options
@flag(_BASE, "--zero-shot", is_flag=True, help="It was never trained on such rows, so correct its bias.")
@model_options
@column_options
@reading_options
def command(
    data: tuple[str, ...],
    output: str | None,
    as_json: bool,
    methods: tuple[str, ...],
    zero_shot: bool,
    settings: dict[str, Any],
    roles: TrainingRoles,
    reading: ReadOptions,
    **how: Any,
) -> None:
    """Compare the flat model, the presets, plain scikit-learn and other methods on the labelled rows of DATA.

    Each held-out scope is predicted without its labels, which serve only to score the predictions. The
    model is the one that `fit` would make with the same flags.

    \b
      pp-scope compare tickets.csv --scope customer -o report.html
      pp-scope compare tickets.csv --time date --every 30d --base-proba p_ --json
    """
    if bool(roles.scope) == bool(roles.time):
        raise InputError("give either --scope COL or --time COL, to say what is held out")
    if how["every"] and not roles.time:
        raise InputError("--every is the length of a window of time, so it needs --time")
    check_files([output], [*data, how["validation"]])
    names = [name.strip() for entry in methods for name in entry.split(",")]

    from pp_scope.evaluation import compare_files

    estimator = classifier(settings, roles)
    if zero_shot:
        estimator.set_params(zero_shot=True)
    result = compare_files(data, roles, reading, estimator=estimator, methods=names or None, progress=progress, **how)

    if output:
        result.to_html(output, ", ".join(map(file_title, data)))
        note(f"Wrote {output}.")
    if as_json:
        print_json(result.summary)
    else:
        _print(result)


def _print(result: Comparison) -> None:
    import textwrap

    click.echo(textwrap.fill(printable(result.recommendation), 100) + "\n")
    print_table("method", [scores | {"name": name} for name, scores in result.summary["methods"].items()], _COLUMNS)
    if "micro_f1" in result.summary["methods"]["flat"]:
        click.echo()
        print_table("tag", largest(result.summary["by_class"]), CLASSES)
    for reason, names in groupby(skipped := result.summary["skipped"], skipped.get):
        click.echo(printable(f"{', '.join(names)} left out: {reason}"))
