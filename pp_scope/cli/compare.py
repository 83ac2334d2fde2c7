"""``pp-scope compare``: does adapting help on this labelled file?"""

from __future__ import annotations

import textwrap
from typing import Any

import click

from pp_scope.batch.roles import Roles, TrainingRoles
from pp_scope.cli.common import (
    BASE_FLAGS,
    Sectioned,
    check_files,
    flags,
    gathered,
    note,
    print_json,
    print_table,
    printable,
    progress,
    reading_options,
)
from pp_scope.cli.fit import classifier, column_options, model_options
from pp_scope.cli.score import CLASSES, largest, report_options
from pp_scope.io import ReadOptions
from pp_scope.io.output import file_title
from pp_scope.presets import PAPER_PRESETS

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
)


@click.command("compare", cls=Sectioned, short_help="Measure whether adapting helps on your labelled rows.")
@click.argument("data", nargs=-1, required=True)
@report_options
@flags(
    "What is held out (give --scope or --time)",
    ("--scope COL", "Hold out each scope in turn, and train on the others."),
    ("--time COL", "Hold out each window of dates, and train on the earlier ones."),
    ("--every LENGTH|auto", "The length of a window, such as 30d. Default: up to eight that share the rows equally."),
)
@flags(
    "Methods and scores",
    (
        "--methods NAME,... *",
        "Run only these, besides commonest-class, flat, auto, --preset, and for another classifier base and "
        f"base-adapted. For any rows: {', '.join(PAPER_PRESETS)}, self-training, label-spreading, em-naive-bayes, "
        "prior-correction, tsvm. For numbers and tables: practitioner, standardised, coral, subspace-alignment, "
        "optimal-transport, dense-self-training, extra-trees. Default: all that suit the rows.",
    ),
    ("--rare CLASS", "Report average precision and recall for this class. Default: the smallest, if it is rare."),
    ("--precision P", "The precision at which that recall is read. Default: 0.9.", float, 0.9),
)
@flags(
    "For large files",
    ("--max-scopes N", "Hold out only a random N scopes.", int),
    ("--max-train-rows N", "Train on only a random N rows.", int),
    ("--seed N", "The seed of those samples.", click.IntRange(0), 0),
    ("--jobs N", "Processes that share the scopes.", click.IntRange(1)),
)
@flags("Another classifier, or an LLM, to compare and adapt", *BASE_FLAGS)
@gathered("base", Roles, but=["scope", "time", "text", "numeric", "vectors", "strength", "embeddings"])
@model_options
@column_options
@reading_options
def command(
    data: tuple[str, ...],
    output: str | None,
    as_json: bool,
    methods: tuple[str, ...],
    jobs: int | None,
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
    check_files([output], [*data, how["validation"]])
    names = [name.strip() for entry in methods for name in entry.split(",")]

    from pp_scope.evaluation import compare_files

    estimator = classifier(settings, roles, how["validation"])
    if how["base"].zero_shot:
        estimator.set_params(zero_shot=True)
    result = compare_files(
        data, roles, reading, estimator=estimator, methods=names or None, n_jobs=jobs, progress=progress, **how
    )

    if output:
        result.to_html(output, ", ".join(map(file_title, data)))
        note(f"Wrote {output}.")
    if as_json:
        return print_json(result.summary)
    click.echo(textwrap.fill(printable(result.recommendation), 100) + "\n")
    print_table("method", [scores | {"name": name} for name, scores in result.summary["methods"].items()], _COLUMNS)
    if "micro_f1" in result.summary["methods"]["flat"]:
        click.echo()
        print_table("tag", largest(result.summary["by_class"]), CLASSES)
    for name, reason in result.summary["skipped"].items():
        click.echo(printable(f"{name} left out: {reason}"))
