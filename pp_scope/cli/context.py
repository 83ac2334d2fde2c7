"""``pp-scope context``: which columns are context, and whose meaning changes with them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import (
    Sectioned,
    flag,
    json_option,
    note,
    print_json,
    printable,
    progress,
    reading_options,
)
from pp_scope.errors import InputError
from pp_scope.io import ReadOptions, atomic_write, check_outputs

if TYPE_CHECKING:
    from pp_scope.context import ContextAnalysis, ScopeRanking
    from pp_scope.io import Table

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
    if output == "-":
        raise InputError("a report cannot be written to standard output; give -o a file name")
    check_outputs([output], [source])

    from pp_scope.io import read_table

    with progress(f"Reading {source}"):
        table = read_table(source, reading)
    analysis, ranking = _analyse(table, **options)
    if as_json:
        print_json(analysis.to_dict() | {"scopes": ranking and ranking.to_dict()})
    else:
        if ranking:
            _print_scopes(ranking)
        _print_roles(analysis)
        _print_section("How to read this", [*analysis.notes, *(ranking.notes if ranking else [])], None)
    if output:
        from pp_scope.reports.context import context_report

        with atomic_write(output) as file:
            file.write(context_report(analysis, ranking, table.name))
        note(f"Wrote {output}.")


def _analyse(
    table: Table, label: str, weight: str | None, exact: bool, epsilon: float | None, **options: Any
) -> tuple[ContextAnalysis, ScopeRanking | None]:
    from pp_scope.context import identify, rank_scopes
    from pp_scope.context.analysis import DEFAULT_LEVEL, check_level
    from pp_scope.context.files import as_frame
    from pp_scope.context.search import DEFAULT_BUDGET
    from pp_scope.io import labelled_rows

    if table.format == "svmlight":
        raise InputError(f"{table.name} is an svmlight file, which has no columns to analyse")
    label, weight = table.column(label, "--label"), weight and table.column(weight, "--weight")
    texts, ignore, categorical, group = (
        [table.column(name, f"--{kind}") for names in options.pop(kind) for name in _listed(names, table)]
        for kind in ("text", "ignore", "categorical", "group")
    )
    tested = not exact and epsilon is None and weight is None
    if texts and not tested:
        raise InputError("--text needs a plain sample: it cannot go with --exact, --weight or --epsilon")
    if tested and not texts and table.find("text") not in (None, label, *ignore, *categorical):
        texts = [table.column("text")]
    if not exact and weight is None:
        table, _ = labelled_rows(table, label)
    frame = as_frame(table, as_text=[label, *texts, *ignore, *categorical], weight=weight)

    level, budget, exhaustive = (options.pop(name) for name in ("level", "budget", "exhaustive"))
    if texts:  # two families of tests share the level
        check_level(level := DEFAULT_LEVEL if level is None else level)
        level /= 2
    options |= {"level": level, "group": group, "categorical": categorical}
    with progress("Examining subsets of columns") as advance:
        analysis = identify(
            frame,
            label,
            exact=exact,
            weight=weight,
            epsilon=epsilon,
            ignore=[*ignore, *texts],
            budget=DEFAULT_BUDGET if budget is None else budget,
            exhaustive=exhaustive,
            progress=advance,
            **options,
        )
    if not texts:
        return analysis, None
    analysis.notes.append("Roles leave the texts out: an “irrelevant” column may still be their scope.")
    with progress("Testing words"):
        return analysis, rank_scopes(frame, label, texts, ignore=ignore, **options)


def _listed(names: str, table: Table) -> list[str]:
    return [names] if table.find(names) else names.split(",")


def _print_roles(analysis: ContextAnalysis) -> None:
    click.echo(printable(analysis.headline()))
    features = analysis.features
    names = [*analysis.with_role("primary"), *analysis.with_role("contextual")]
    idle = analysis.with_role("irrelevant")
    listed = idle if len(features) <= SHOWN_COLUMNS else []
    rows = [
        [
            name,
            analysis.role_of(name),
            features[name].relevance,
            *features[name].sizes(),
            analysis.sensitivity_of(name),
        ]
        for name in [*names, *listed]
    ]
    if rows:
        _print_table(["column", "role", "relevance", "α", "β", "sensitive to"], rows)
    if idle and not listed:
        _print_section(
            f"Irrelevant ({len(idle):,})",
            [", ".join(idle[:SHOWN_COLUMNS]) + ", …" * (len(idle) > SHOWN_COLUMNS)],
        )
    witnesses = [witness for name in names if (witness := features[name].witness)]
    _print_section("Witnesses", [f"{each.feature}: {each.sentence(analysis.label)}" for each in witnesses])
    pairs = [f"{each.title()}. {each.sentence(analysis.label)}" for each in analysis.pairs()]
    _print_section("Sensitivity", pairs)
    _print_section("Shifts", [shift.sentence() for shift in analysis.shifts])


def _print_scopes(ranking: ScopeRanking) -> None:
    click.echo(printable(ranking.headline()))
    rows = [
        [
            each.column,
            str(each.scopes),
            str(len(each.words)),
            f"{each.own_vocabulary:+.1%}",
            f"{each.class_mix_shift:.2f}",
        ]
        for each in ranking.candidates
    ]
    if rows:
        _print_table(["candidate scope", "scopes", "dependent words", "own vocabulary", "class-mix shift"], rows)
    for each in ranking.candidates:
        _print_section(f"Words that depend on {each.column}", [word.sentence(each.column) for word in each.words])
    click.echo()


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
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
