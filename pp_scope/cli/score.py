"""``pp-scope score``: set predictions against the labels that came later."""

from __future__ import annotations

from typing import Any

import click

from pp_scope.cli.common import (
    OPTIONS,
    Sectioned,
    check_files,
    flags,
    json_option,
    note,
    print_json,
    print_table,
    reading_options,
    stacked,
)
from pp_scope.io import ReadOptions
from pp_scope.io.output import file_title

SHOWN_LINES = 30
report_options = stacked(flags(OPTIONS, ("-o --output R.html", "Write a report.")), json_option)
#: The printed tables: each figure's key, title and format.
_SCOPES = (
    ("rows", "rows", ","),
    ("flat_error", "flat error", ".1%"),
    ("error", "error", ".1%"),
    ("flat_micro_f1", "flat micro-F1", ".1%"),
    ("micro_f1", "micro-F1", ".1%"),
    ("expected_error", "expected", ".1%"),
    ("reviewed", "reviewed", ".1%"),
    ("unreviewed_error", "error of the rest", ".1%"),
)
CLASSES = (
    ("rows", "rows", ","),
    ("flat_precision", "flat precision", ".1%"),
    ("precision", "precision", ".1%"),
    ("flat_recall", "flat recall", ".1%"),
    ("recall", "recall", ".1%"),
    ("average_precision", "average precision", ".1%"),
)


@click.command("score", cls=Sectioned, short_help="Set predictions against labels that came later.")
@click.argument("predictions")
@click.argument("labels")
@report_options
@flags(
    "The columns of LABELS",
    ("--label --tags COL", "The labels or tags. Default: the one named label.", str, "label"),
    ("--id COL", "The row ids. Default: the one named id, or else the rows' order."),
    ("--scope COL", "The scopes, if ids restart in each. Default: the one named scope."),
)
@reading_options
def command(
    predictions: str, labels: str, output: str | None, as_json: bool, reading: ReadOptions, **columns: Any
) -> None:
    """Score PREDICTIONS, the output of `predict`, on the rows that LABELS has a label for.

    It shows flat beside adapted for each scope and class, and the error that was expected beside the real one.
    The figures speak for all rows only if the labelled ones were not picked for being hard. Each label counts by
    the size of its scope.

    \b
      pp-scope score out.csv labels.csv -o score.html
    """
    check_files([output], [predictions, labels])

    from pp_scope.evaluation import score

    scores = score(predictions, labels, options=reading, **columns)
    summary = scores.summary
    if summary["unlabelled_rows"]:
        note(f"Scored {summary['rows']:,} row(s); {summary['unlabelled_rows']:,} more have no label.")
    if summary["known_rows"]:
        note(f"Set apart {summary['known_rows']:,} row(s) whose label was known in predicting.")
    if output:
        scores.to_html(output, file_title(predictions))
        note(f"Wrote {output}.")
    if as_json:
        return print_json(summary)
    print_table("scope", [*largest(summary["scopes"]), summary | {"name": "(all)"}], _SCOPES)
    click.echo()
    print_table("tag" if "micro_f1" in summary else "class", largest(summary["by_class"]), CLASSES)


def largest(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As many as are worth printing."""
    if len(lines) <= SHOWN_LINES:
        return lines
    note(f"The largest {SHOWN_LINES} of {len(lines):,} are shown; --json lists them all.")
    return sorted(lines, key=lambda line: -line["rows"])[:SHOWN_LINES]
