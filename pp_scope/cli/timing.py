"""The flags of ``predict`` and ``audit`` that make scopes from time."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pp_scope.cli.common import Command, flag, gather, note
from pp_scope.errors import InputError

if TYPE_CHECKING:
    from pp_scope.scope.adapter import Adapter
    from pp_scope.streams import Stream


@dataclasses.dataclass(frozen=True)
class Timing:
    """Each field matches the flag of the same name."""

    time: str | None = None
    every: str | None = None
    past: int | None = None
    state: str | None = None

    def __post_init__(self) -> None:
        given = [name for name in ("every", "past", "state") if getattr(self, name) is not None]
        if given and not self.time:
            raise InputError(f"--{given[0]} needs --time, the column of dates")
        if self.time and not self.every:
            raise InputError("--time needs --every: a length such as 7d or 1mo, or auto")

    def open(self, model: Adapter) -> Stream | None:
        if not self.every:
            return None
        from pp_scope.streams import Stream

        earlier = self.state if self.state and Path(self.state).exists() else None
        if self.state and not earlier:
            note(f"{self.state} does not exist yet, so this run starts the stream.")
        return Stream(model, self.every, state=earlier, past=self.past)


def time_options(command: Command) -> Command:
    """Add the flags; the command receives ``timing: Timing``."""
    add = functools.partial(flag, "Scopes from time")
    flags = [
        add("--time", metavar="COL", help="A column of dates. With --scope, each scope is cut into windows."),
        add(
            "--every",
            metavar="LENGTH|auto",
            help="The windows' length, such as 6h, 30d, 2w or 1mo; auto cuts where the vocabulary changes.",
        ),
        add(
            "--past",
            type=click.IntRange(0),
            metavar="N",
            help="Each window draws on this many earlier rows of its scope; 0 for none. Default: 1000.",
        ),
        add(
            "--state",
            metavar="FILE",
            help="Continue from this file's recent rows; `predict` keeps the latest in it.",
        ),
    ]
    return gather(command, "timing", Timing, [field.name for field in dataclasses.fields(Timing)], flags)
