"""What the commands share: tables of flags, messages, progress and JSON output. Imports nothing heavy."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pp_scope.batch.roles import Roles
from pp_scope.errors import InputError, with_flags
from pp_scope.io.options import DATE_ORDERS, FORMATS, ReadOptions
from pp_scope.io.output import check_outputs

if TYPE_CHECKING:
    from pp_scope.scope.adapter import Adapter
    from pp_scope.streams import Stream

LOG_EVERY_SECONDS = 30
OPTIONS = "Options"

Command = Callable[..., Any]
#: A flag as --help shows it; its help; and if it needs them, its type and its default.
#:
#: With no metavar, it is a switch. One in lower case lists its choices, as in "--method ep|gibbs". After "*" the flag
#: may be repeated, and after "!" it is required.
Row = tuple[Any, ...]


class Sectioned(click.Command):
    """Lists options under the headings of their tables."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {OPTIONS: []}
        for option in self.get_params(ctx):
            if record := option.get_help_record(ctx):
                sections.setdefault(getattr(option, "section", OPTIONS), []).append(record)
        for section, records in sections.items():
            with formatter.section(section):
                formatter.write_dl(records)


def flags(section: str, *rows: Row) -> Command:
    """A decorator that adds a table of flags to a command, under one heading."""
    heading = type("Flag", (click.Option,), {"section": section})

    def option(shown: str, text: str, kind: Any = None, default: Any = None) -> Command:
        names = shown.rstrip(" *!").split()
        metavar = None if names[-1].startswith("-") else names.pop()
        kind = click.Choice(metavar.split("|")) if metavar and metavar.islower() and not kind else kind
        given = {"is_flag": not metavar or None, "multiple": shown.endswith("*"), "required": shown.endswith("!")}
        if default is not None or "/" in shown:  # A pair of switches has a third state.
            given["default"] = default
        return click.option(*names, cls=heading, metavar=metavar, help=text, type=kind, **given)

    return stacked(*(option(*row) for row in rows))


def stacked(*decorators: Command) -> Command:
    """These decorators as one, in the order in which they would be written."""
    return functools.partial(functools.reduce, lambda inner, add: add(inner), decorators[::-1])


def gathered(name: str, build: Command, but: Sequence[str] = ()) -> Command:
    """A decorator by which a command gets the flags that ``build`` takes as one argument."""
    wanted = inspect.signature(build).parameters.keys() - but

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_one(**given: Any) -> Any:
            return command(**{name: build(**{key: given.pop(key) for key in wanted & set(given)})} | given)

        return with_one

    return decorate


def _separator(value: str) -> str:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if len(value) != 1 or value in '"\r\n':
        raise click.BadParameter("give one character, or 'tab'")
    return value


@dataclasses.dataclass(frozen=True)
class Timing:
    """The flags that make scopes from time."""

    time: str | None = None
    every: str | None = None
    past: int | None = None
    state: str | None = None

    def open(self, model: Adapter) -> Stream | None:
        """The stream that they describe, if any."""
        from pp_scope.streams import Stream

        if not self.every:
            if self != Timing():
                raise InputError("--time, --past and --state need --every: a length such as 7d, 1s or 100rows, or auto")
            return None
        if is_new := self.state and not Path(self.state).exists():
            note(f"{self.state} does not exist yet, so this run starts the stream.")
        return Stream(model, self.every, state=None if is_new else self.state, past=self.past)


def open_model(paths: Sequence[str], roles: Roles) -> Adapter:
    """The saved model or, with no path, one that has no training data and relies on another classifier."""
    from pp_scope.scope.adapter import Adapter

    if len(paths) > 1:
        raise click.UsageError(f"give one model and one data file; got {len(paths) + 1} files")
    if not (paths or roles.has_base):
        raise InputError(
            "give a model and the data, or the data alone with --base-proba, --base-logits or --base-label"
        )
    if roles.embeddings and not paths:
        raise InputError("--embeddings finds a fitted model's embedder; with no model, give vectors with --vectors")
    adapter = Adapter.load(paths[0], roles.embeddings) if paths else Adapter()
    parameters = dict(adapter.parameters)
    if roles.zero_shot:
        parameters["zero_shot"] = True
    if roles.strength is not None:
        parameters["strength"] = roles.strength
    return dataclasses.replace(adapter, parameters=parameters)


#: Those that name another classifier's answers, for `Roles`.
BASE_FLAGS = (
    (
        "--base-proba PREFIX|CLASS=COL *",
        "Your own classifier's probabilities: the prefix of their columns (p_ for p_ham and p_spam), "
        "or CLASS=COL for each class. A row may be blank, where the call failed.",
    ),
    ("--base-logits PREFIX|CLASS=COL *", "The same, for logits."),
    ("--base-label COL", "Its answers alone, such as an LLM's; blank where there is none."),
    (
        "--base-accuracy SHARE",
        "The share of those answers that are right. Default: from known labels, or else cautious.",
        click.FloatRange(0, 1, min_open=True),
    ),
    ("--zero-shot", "It was never trained on such rows, so correct its bias."),
)
#: The command receives ``roles: Roles``.
role_options = stacked(
    flags(
        "Columns, and what you know",
        ("--scope COL", "The column that names each row's scope. Default: one scope."),
        ("--text COL *", "The text, if its column is not named as in training."),
        ("--vectors COL *", "The same, for a column of embedding vectors."),
        ("--id COL", "The column of row ids. Default: the one named id, or else 1, 2, 3..."),
        ("--known COL", "A column with the labels that you know, and empty cells elsewhere."),
        ("--new-classes", "A known label that the model lacks becomes a class of its scope."),
        (
            "--class-mix CLASS=SHARE,... *",
            "The classes' shares in every scope, such as spam=0.1,ham=0.9. Default: estimated.",
        ),
        (
            "--strength X",
            "How strongly to adapt, as the coupling strength; 0 is flat. Default: as the model was fitted.",
            float,
        ),
        ("--embeddings DIR", "Where the model's embedding model is, if it has moved since `fit`."),
    ),
    flags(
        "On top of another classifier, or an LLM (MODEL may be left out)",
        *BASE_FLAGS,
        ("--numeric COL,... *", "With no MODEL: the columns of measurements."),
        (
            "--classes CLASS,... *",
            "With no MODEL: the classes. Any other answer counts as none. Default: every answer or column.",
        ),
    ),
    gathered("roles", Roles, but=["time"]),
)
#: The command receives ``timing: Timing``.
time_options = stacked(
    flags(
        "Scopes from time",
        ("--time COL", "A column of dates. With --scope, each scope is cut into windows."),
        (
            "--every LENGTH|auto",
            "The windows' length, such as 250ms, 1s, 6h, 30d, 2w or 1mo; or 100rows, which needs no --time; "
            "auto cuts where the vocabulary changes.",
        ),
        (
            "--past N",
            "Each window draws on this many earlier rows of its scope; 0 for none. Default: 1000.",
            click.IntRange(0),
        ),
        ("--state FILE", "Continue from this file's recent rows; `predict` keeps the latest in it."),
    ),
    gathered("timing", Timing),
)
#: The command receives ``reading: ReadOptions``.
reading_options = stacked(
    flags(
        "Reading files (detected unless given)",
        ("--format NAME", f"One of {', '.join(FORMATS)}.", click.Choice(FORMATS)),
        ("--encoding NAME", "Text encoding, such as utf-8 or cp1251."),
        ("--separator --sep CHAR", "Cell separator, or 'tab'.", _separator),
        ("--decimal MARK", "Decimal mark: a point or a comma.", click.Choice([".", ","])),
        (f"--date-order {'|'.join(DATE_ORDERS)}", "How to read a date such as 01/02/03."),
        ("--sheet NAME", "The sheet of an xlsx file."),
        ("--header-row N", "The row that holds the column names.", click.IntRange(1)),
        ("--footer-rows N", "How many rows at the end are not data.", click.IntRange(0)),
        ("--backslash-quotes", "A backslash stands before a quotation mark inside a cell."),
        ("--no-quotes", "Quotation marks are plain text, and enclose nothing."),
        (
            "--exact-labels/--loose-labels",
            "In training labels, every spelling is a class; or case never matters, and NA is no label.",
        ),
    ),
    gathered("reading", ReadOptions),
)


def check_files(outputs: Sequence[str | None], inputs: Sequence[str | None]) -> None:
    """`check_outputs`, for a command whose outputs cannot be standard output."""
    if "-" in outputs:
        raise InputError("this command's outputs go to files, and - is not one; --json prints the result")
    check_outputs(outputs, inputs)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def print_json(result: Any) -> None:
    """Print strict JSON: NumPy values become plain ones, and NaN and infinity become null."""
    text = json.dumps(result, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    click.echo(json.dumps(json.loads(text, parse_constant=lambda not_finite: None), indent=2))


def print_table(title: str, lines: Sequence[Mapping[str, Any]], columns: Sequence[tuple[str, str, str]]) -> None:
    """A line for each ``name``. ``columns`` holds each figure's key, title and format; absent ones are left out."""
    import pandas as pd

    table = {
        f" {heading}": ["-" if line[key] is None else format(line[key], spec) for line in lines]
        for key, heading, spec in columns
        if key in lines[0]
    }
    names = [printable(line["name"])[:40] for line in lines]
    click.echo(pd.DataFrame(table, names).rename_axis(columns=title).to_string())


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

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
    return bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
