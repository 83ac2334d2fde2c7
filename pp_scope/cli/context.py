"""``pp-scope context``: which columns are context, and whose meaning changes with them."""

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
    printable,
    progress,
    reading_options,
)
from pp_scope.io.options import ReadOptions

SHOWN = 10  # findings of each kind in the terminal
SHOWN_COLUMNS = 30
_MORE = "There are more in the report (-o) and in --json."
#: The printed tables: each field's key, title and format.
_CANDIDATES = (
    ("scopes", "scopes", ","),
    ("words", "dependent words", ","),
    ("own_vocabulary", "own vocabulary", "+.1%"),
)
_COLUMNS = (("role", "role", ""), ("relevance", "relevance", ""), ("min_context", "α", ""), ("max_context", "β", ""))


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
    ("--budget N", "The work allowed. Default: 150000, some tens of seconds.", int, 150_000),
    ("--exhaustive", "Refuse at once if not every subset of columns can be examined."),
    ("--seed N", "For random draws. Default: 0.", click.IntRange(0), 0),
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
    findings = analyse_table(table, **options, progress=progress)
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
    for title, key, columns in (("candidate scope", "candidates", _CANDIDATES), ("column", "columns", _COLUMNS)):
        if lines := summary[key]:
            click.echo()
            print_table(title, lines[:SHOWN_COLUMNS], columns)
            if lines[SHOWN_COLUMNS:]:
                click.echo(_MORE)
    sections = {title: lines[:SHOWN] + [_MORE] * (len(lines) > SHOWN) for title, lines in summary["findings"].items()}
    sections |= {"How to read this": summary["notes"], "What to run next": [summary["next"]["reason"]]}
    for title in filter(sections.get, sections):
        click.secho(f"\n{title}", bold=True)
        for line in sections[title]:
            click.echo(click.wrap_text(printable(line), 100, initial_indent="  - ", subsequent_indent="    "))
    if command := summary["next"]["command"]:
        click.echo(f"\n    {printable(command)}")
