"""``pp-scope compare``: does adapting help on this labelled file?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import (
    Sectioned,
    base_proba_option,
    column_options,
    flag,
    json_option,
    note,
    print_json,
    printable,
    progress,
    reading_options,
)
from pp_scope.errors import InputError
from pp_scope.io import ReadOptions, check_outputs

if TYPE_CHECKING:
    from pp_scope.evaluation import Comparison

_SPLIT, _METHODS, _COST = "What is held out (give --scope or --time)", "Methods and scores", "For large files"
#: The printed table: each score's key, title and format.
_COLUMNS = (
    ("error", "error", ".1%"),
    ("macro_f1", "macro-F1", ".3f"),
    ("log_loss", "log loss", ".3f"),
    ("calibration_error", "calibration", ".3f"),
    ("fixed", "fixed", ","),
    ("broken", "broken", ","),
    ("average_precision", "AP", ".3f"),
    ("recall_at_precision", "recall", ".3f"),
    ("seconds", "seconds", ".1f"),
)


@click.command("compare", cls=Sectioned, short_help="Measure whether adapting helps on your labelled rows.")
@click.argument("data")
@click.option("-o", "--output", metavar="R.html", help="Write a report.")
@click.option("--label", default="label", metavar="COL", help="The column of labels. Default: the one named label.")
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
    help="Run only these, besides flat and auto: paper-flat, paper-flat-global, unseen, unseen-fc, context, "
    "self-training, label-spreading, em-naive-bayes, prior-correction, tsvm. Default: all.",
)
@base_proba_option(_METHODS)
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
@column_options
@reading_options
def command(
    data: str,
    output: str | None,
    as_json: bool,
    methods: tuple[str, ...],
    reading: ReadOptions,
    **settings: Any,
) -> None:
    """Compare the flat model, the presets and other semi-supervised methods on the labelled rows of DATA.

    Each held-out scope is predicted without its labels, which serve only to score the predictions.

    \b
      pp-scope compare tickets.csv --scope customer -o report.html
      pp-scope compare tickets.csv --time date --every 30d --base-proba p_ --json
    """
    if bool(settings["scope"]) == bool(settings["time"]):
        raise InputError("give either --scope COL or --time COL, to say what is held out")
    if settings["every"] and not settings["time"]:
        raise InputError("--every is the length of a window of time, so it needs --time")
    if output == "-":
        raise InputError("the report cannot be written to standard output; give -o a file name")
    check_outputs([output], [data])
    names = [name.strip() for entry in methods for name in entry.split(",")]
    with progress(f"Reading {data}"):
        source, arguments = _read(data, reading, **settings)
        from pp_scope.evaluation import compare
    with _counted("Comparing") as show:
        result = compare(**arguments, methods=names or None, progress=show)

    if output:
        result.to_html(output, source)
        note(f"Wrote {output}.")
    if as_json:
        print_json(result.summary)
    else:
        _print(result)


def _read(
    data: str,
    reading: ReadOptions,
    label: str,
    scope: str | None,
    time: str | None,
    base_proba: tuple[str, ...],
    rare: str | None,
    inputs: dict[str, Any],
    **settings: Any,
) -> tuple[str, dict[str, Any]]:
    """The file's name, and the arguments of `compare`."""
    from pp_scope.io import Columns, labelled_rows, read_table
    from pp_scope.io.probabilities import match_class, probability_columns, read_probabilities

    table = read_table(data, reading)
    divider = table.column(scope or time or "", "--scope" if scope else "--time")
    if divider == table.column(label, "--label"):
        raise InputError(f"{table.name}: column {divider!r} is the label, so it cannot also say what is held out")
    reserved = [divider, *probability_columns(table, base_proba).values()]
    columns = Columns.choose(table, **inputs, label=label, reserved=reserved)
    table, labels = labelled_rows(table, label)
    classes = sorted(set(labels))
    return table.name, settings | columns.estimator_options() | {
        "X": columns.inputs(table),
        "y": labels,
        "scopes": table.categories(divider) if scope else None,
        "times": table.dates(divider, allow_missing=True) if time else None,
        "base_proba": read_probabilities(table, base_proba, classes) if base_proba else None,
        "rare": rare and match_class(rare, classes, "--rare"),
    }


@contextmanager
def _counted(description: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar that starts when its total is known."""
    with ExitStack() as stack:
        advance: list[Callable[..., None]] = []

        def show(done: int, total: int) -> None:
            if done:
                advance[0]()
            else:
                advance.append(stack.enter_context(progress(description, total)))

        yield show


def _print(result: Comparison) -> None:
    import textwrap

    def cell(value: float | None, spec: str) -> str:
        return "-" if value is None else format(value, spec)

    click.echo(textwrap.fill(printable(result.recommendation), 100) + "\n")
    columns = [column for column in _COLUMNS if column[0] in result.summary["methods"]["flat"]]
    line = ("{:<18}" + "".join(f"{{:>{max(len(title), 6) + 2}}}" for _, title, _ in columns)).format
    click.echo(line("method", *(title for _, title, _ in columns)))
    for name, scores in result.summary["methods"].items():
        click.echo(line(name, *(cell(scores[key], spec) for key, _, spec in columns)))
    for name, reason in result.summary["skipped"].items():
        click.echo(printable(f"{name:<18}left out: {reason}"))
