"""``pp-scope context``: which columns are context, and whose meaning changes with them."""

from __future__ import annotations

from collections.abc import Sequence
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
    printable,
    progress,
    reading_options,
)
from pp_scope.io.options import ReadOptions

SHOWN = 10  # findings of each kind in the terminal
SHOWN_COLUMNS = 30


@click.command("context", cls=Sectioned, short_help="Find which columns are context, and for what.")
@click.argument("source", metavar="TABLE")
@flags(
    OPTIONS,
    ("--label COL", "The column of classes. Default: the one named label.", None, "label"),
    ("-o --output R.html", "Write a report."),
)
@json_option
@flags(
    "Columns (repeat a flag for several)",
    ("--text COL *", "Texts, to rank scopes for. Default: the one named text."),
    ("--ignore COL *", "Leave this column out."),
    ("--categorical COL *", "Never bin this column, or take it for an id."),
    ("--bins N", "Bins for numbers and dates. Default: 2 to 4, by the rows.", int),
)
@flags(
    "Evidence",
    ("--exact", "The table is the distribution itself, not a sample from it."),
    ("--weight COL", "Each row's probability (with --exact) or count."),
    ("--level P", "The chance of any false finding. Default: 0.05.", float),
    ("--epsilon E", "A fixed tolerance on probabilities, in place of tests.", float),
    ("--group COL *", "Rows that share these values are not independent."),
)
@flags(
    "Search",
    ("--budget N", "The work allowed. Default: 150000, some tens of seconds.", int),
    ("--exhaustive", "Refuse at once if not every subset of columns can be examined."),
    ("--seed N", "For random draws. Default: 0.", click.IntRange(0)),
)
@reading_options
def command(source: str, output: str | None, as_json: bool, reading: ReadOptions, **options: Any) -> None:
    """Sort the columns of TABLE into primary, contextual and irrelevant, with a witness for each finding.

    A contextual column says nothing about the label alone, but changes what another column means. If TABLE
    has texts, its other columns are also ranked as scopes, with the words whose meaning depends on each.

    \b
      pp-scope context trial.csv --label outcome --group patient -o context.html
      pp-scope context distribution.csv --label Y --weight p --exact
    """
    check_files([output], [source])

    from pp_scope.context import analyse_table
    from pp_scope.io import read_table

    wanted = [options["label"], options["weight"], *(options["text"] or ["text"]), *options["group"]]
    with progress(f"Reading {source}"):
        table = read_table(source, reading, wanted)
    given = {name: value for name, value in options.items() if value is not None}
    findings = analyse_table(table, **given, progress=progress)
    if as_json:
        print_json(findings.to_dict())
    else:
        _print(findings.summary(source))
    if output:
        findings.report(output)
        note(f"Wrote {output}.")


def _print(summary: dict[str, Any]) -> None:
    for line in summary["headlines"]:
        click.echo(printable(line))
    _print_table(
        ["candidate scope", "scopes", "dependent words", "own vocabulary", "class-mix shift"],
        [
            [c["column"], c["scopes"], len(c["words"]), f"{c['own_vocabulary']:+.1%}", f"{c['class_mix_shift']:.2f}"]
            for c in summary["candidates"]
        ],
    )
    for each in summary["candidates"]:
        _print_section(f"Words that depend on {each['column']}", each["words"])
    columns = summary["columns"]
    # The irrelevant columns come last.
    shown = max(SHOWN_COLUMNS, sum(c["role"] != "irrelevant" for c in columns))
    rows = [[c["name"], c["role"], c["relevance"], *c["sizes"], c["sensitive_to"]] for c in columns[:shown]]
    _print_table(["column", "role", "relevance", "α", "β", "sensitive to"], rows)
    if columns[shown:]:
        click.echo(f" {len(columns) - shown:,} more columns are irrelevant.")
    for title, key in {"Witnesses": "witnesses", "Sensitivity": "pairs", "Shifts": "shifts"}.items():
        _print_section(title, summary[key])
    _print_section("How to read this", summary["notes"], None)
    _print_section("What to run next", [summary["next"]["reason"]])
    if command := summary["next"]["command"]:
        click.echo(f"\n    {printable(command)}")


def _print_table(header: list[str], rows: list[list[object]]) -> None:
    if not rows:
        return
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    click.echo()
    Console().print(table)


def _print_section(title: str, lines: Sequence[str], limit: int | None = SHOWN) -> None:
    if not lines:
        return
    shown = [*dict.fromkeys(lines[:limit])]
    if limit and len(lines) > limit:
        shown.append(f"{len(lines) - limit:,} more are in the report (-o) and in --json.")
    click.secho(f"\n{printable(title)}", bold=True)
    for line in shown:
        click.echo(click.wrap_text(printable(line), 100, initial_indent="  - ", subsequent_indent="    "))
