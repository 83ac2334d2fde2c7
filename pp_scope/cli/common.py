"""What the commands share: flags, messages, progress and JSON output. Imports nothing heavy."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import Any

import click

from pp_scope.errors import InputError, with_flags
from pp_scope.io.options import DATE_ORDERS, FORMATS, ReadOptions
from pp_scope.io.output import check_outputs

LOG_EVERY_SECONDS = 30

Command = Callable[..., Any]


class Flag(click.Option):
    """An option that --help lists under a heading of its own."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class Sectioned(click.Command):
    """Lists options under the headings of their `Flag`."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section, options in sections(self, ctx):
            with formatter.section(section):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])


def sections(command: click.Command, ctx: click.Context) -> list[tuple[str, list[click.Option]]]:
    options = [parameter for parameter in command.get_params(ctx) if isinstance(parameter, click.Option)]
    titles = {option: getattr(option, "section", "Options") for option in options}
    order = ["Options", *titles.values()]
    options.sort(key=lambda option: order.index(titles[option]))
    return [(title, list(group)) for title, group in groupby(options, titles.__getitem__)]


def flag(section: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    return click.option(*names, cls=Flag, section=section, **settings)


def _separator(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise click.BadParameter("give one character, or 'tab'")
    return value


def gather(command: Command, name: str, build: Command, keys: list[str], flags: list[Command]) -> Command:
    """Add the flags to a command, which receives them as one argument."""

    @functools.wraps(command)
    def gathered(*args: Any, **kwargs: Any) -> Any:
        kwargs[name] = build(**{key: kwargs.pop(key) for key in keys})
        return command(*args, **kwargs)

    return functools.reduce(lambda wrapped, add: add(wrapped), reversed(flags), gathered)


def reading_options(command: Command) -> Command:
    """Add the flags that say how to read a file; the command receives ``reading: ReadOptions``."""
    add = functools.partial(flag, "Reading files (detected unless given)")
    flags = [
        add("--format", type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}."),
        add("--encoding", metavar="NAME", help="Text encoding, such as utf-8 or cp1251."),
        add("--separator", "--sep", metavar="CHAR", callback=_separator, help="Cell separator, or 'tab'."),
        add(
            "--decimal",
            type=click.Choice([".", ","]),
            metavar="MARK",
            help="Decimal mark: a point or a comma.",
        ),
        add(
            "--date-order",
            type=click.Choice(DATE_ORDERS),
            metavar="|".join(DATE_ORDERS),
            help="How to read a date such as 01/02/03.",
        ),
        add("--sheet", metavar="NAME", help="The sheet of an xlsx file."),
        add("--header-row", type=click.IntRange(1), metavar="N", help="The row that holds the column names."),
        add("--footer-rows", type=click.IntRange(0), metavar="N", help="How many rows at the end are not data."),
        add("--backslash-quotes", is_flag=True, help="A backslash stands before a quotation mark inside a cell."),
        add("--no-quotes", is_flag=True, help="Quotation marks are plain text, and enclose nothing."),
        add(
            "--exact-labels/--loose-labels",
            default=None,
            help="In training labels, every spelling is a class; or case never matters, and NA is no label.",
        ),
    ]
    return gather(command, "reading", ReadOptions, [f.name for f in dataclasses.fields(ReadOptions)], flags)


def base_options(section: str) -> list[Command]:
    """The flags that name another classifier's answers, for `Roles`."""
    add = functools.partial(flag, section)
    return [
        add(
            "--base-proba",
            multiple=True,
            metavar="PREFIX|CLASS=COL",
            help="Your own classifier's probabilities: the prefix of their columns (p_ for p_ham and p_spam), "
            "or CLASS=COL for each class. A row may be blank, where the call failed.",
        ),
        add("--base-logits", multiple=True, metavar="PREFIX|CLASS=COL", help="The same, for logits."),
        add("--base-label", metavar="COL", help="Its answers alone, such as an LLM's; blank where there is none."),
        add(
            "--base-accuracy",
            type=click.FloatRange(0, 1, min_open=True),
            metavar="SHARE",
            help="The share of those answers that are right. Default: from known labels, or else cautious.",
        ),
    ]


def strength_option(section: str, default: str) -> Callable[[Command], Command]:
    def check(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
        if value is not None and not 0 <= value < math.inf:
            raise click.BadParameter("give a number, zero or more")
        return value

    text = f"How strongly to adapt, as the coupling strength; 0 is flat. Default: {default}."
    return flag(section, "--strength", type=float, callback=check, metavar="X", help=text)


def check_files(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """`check_outputs`, for a command whose outputs cannot be standard output."""
    if "-" in outputs:
        raise InputError("this command's outputs go to files, and - is not one; --json prints the result")
    check_outputs(outputs, inputs)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def print_json(result: Any) -> None:
    """Print strict JSON: NumPy values become plain ones, and NaN and infinity become null."""
    click.echo(json.dumps(_plain(result), indent=2, allow_nan=False, default=str))


def print_table(title: str, lines: Sequence[Mapping[str, Any]], columns: Sequence[tuple[str, str, str]]) -> None:
    """A line for each ``name``. ``columns`` holds each figure's key, title and format; absent ones are left out."""
    columns = [column for column in columns if column[0] in lines[0]]
    table = [[title, *(heading for _, heading, _ in columns)]]
    for line in lines:
        figures = ("-" if line[key] is None else format(line[key], spec) for key, _, spec in columns)
        table.append([printable(line["name"])[:40], *figures])
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    for name, *cells in table:
        click.echo("  ".join([name.ljust(first), *map(str.rjust, cells, others)]))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """One line, without the control characters by which a file's content could command a terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)


def as_flags(message: str, command: click.Command | None) -> str:
    """A message of the library's, naming this command's flags in place of Python's arguments."""
    return with_flags(message, {name for option in command.params for name in option.opts} if command else ())


def note(message: str) -> None:
    """Tell the user something, on standard error."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show work on standard error; call the result with the amount just done (1 unless given).

    A terminal gets a bar, which pulses if there is no total. A log gets a line now and then.
    """
    if sys.stderr.isatty():
        shown = _bars()
        with nullcontext() if shown.tasks else shown:  # A step within a step joins its display.
            task = shown.add_task(printable(description), total=total)
            try:
                yield lambda amount=1: shown.advance(task, amount)
            finally:
                shown.remove_task(task)
        return
    done, last = 0, time.monotonic()

    def advance(amount: int = 1) -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last >= LOG_EVERY_SECONDS:
            last = time.monotonic()
            note(f"{description}: {done:,}" + (f" of {total:,}" if total else ""))

    yield advance


@functools.cache
def _bars() -> Any:
    from rich import progress as bars
    from rich.console import Console

    label = bars.TextColumn("{task.description}", markup=False)
    count = bars.TaskProgressColumn("{task.completed:,.0f}/{task.total:,.0f}")
    columns = bars.SpinnerColumn(), label, bars.BarColumn(), count, bars.TimeElapsedColumn()
    return bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
