"""``pp-scope context``: which columns are context, and whose meaning changes with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from pp_scope.cli.common import (
    Sectioned,
    check_files,
    flag,
    json_option,
    note,
    print_json,
    printable,
    progress,
    reading_options,
)
from pp_scope.io import ReadOptions

SHOWN = 10  # findings of each kind in the terminal
SHOWN_COLUMNS = 30
_COLUMNS, _EVIDENCE, _SEARCH = "Columns (repeat a flag for several)", "Evidence", "Search"


@click.command("context", cls=Sectioned, short_help="Find which columns are context, and for what.")
@click.argument("source", metavar="TABLE")
@click.option("--label", default="label", metavar="COL", help="The column of classes. Default: the one named label.")
@click.option("-o", "--output", metavar="R.html", help="Write a report.")
@json_option
@flag(
    _COLUMNS,
    "--text",
    multiple=True,
    metavar="COL",
    help="Texts, to rank scopes for. Default: the one named text.",
)
@flag(_COLUMNS, "--ignore", multiple=True, metavar="COL", help="Leave this column out.")
@flag(
    _COLUMNS,
    "--categorical",
    multiple=True,
    metavar="COL",
    help="Never bin this column, or take it for an id.",
)
@flag(
    _COLUMNS,
    "--bins",
    type=int,
    metavar="N",
    help="Bins for numbers and dates. Default: 2 to 4, by the rows.",
)
@flag(_EVIDENCE, "--exact", is_flag=True, help="The table is the distribution itself, not a sample from it.")
@flag(_EVIDENCE, "--weight", metavar="COL", help="Each row's probability (with --exact) or count.")
@flag(_EVIDENCE, "--level", type=float, metavar="P", help="The chance of any false finding. Default: 0.05.")
@flag(
    _EVIDENCE,
    "--epsilon",
    type=float,
    metavar="E",
    help="A fixed tolerance on probabilities, in place of tests.",
)
@flag(
    _EVIDENCE,
    "--group",
    multiple=True,
    metavar="COL",
    help="Rows that share these values are not independent.",
)
@flag(
    _SEARCH,
    "--budget",
    type=int,
    metavar="N",
    help="The work allowed. Default: 150000, some tens of seconds.",
)
@flag(
    _SEARCH,
    "--exhaustive",
    is_flag=True,
    help="Refuse at once if not every subset of columns can be examined.",
)
@flag(_SEARCH, "--seed", type=click.IntRange(0), default=0, metavar="N", help="For random draws. Default: 0.")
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
        _print_section(f"Words that depend on {each['column']}", [word["sentence"] for word in each["words"]])
    columns = summary["columns"]
    idle = [c["name"] for c in columns if c["role"] == "irrelevant" and len(columns) > SHOWN_COLUMNS]
    _print_table(
        ["column", "role", "relevance", "α", "β", "sensitive to"],
        [
            [c["name"], c["role"], c["relevance"], *c["sizes"], c["sensitive_to"]]
            for c in columns
            if c["name"] not in idle
        ],
    )
    if idle:
        _print_section(
            f"Irrelevant ({len(idle):,})", [", ".join(idle[:SHOWN_COLUMNS]) + ", …" * (len(idle) > SHOWN_COLUMNS)]
        )
    for title, key in (("Witnesses", "witnesses"), ("Sensitivity", "pairs")):
        _print_section(title, [f"{each['title']}. {each['sentence']}" for each in summary[key]])
    _print_section("Shifts", summary["shifts"])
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
