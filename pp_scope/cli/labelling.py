"""The flags of ``predict`` that ask for labels, and take the answers back."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pp_scope.cli.common import Command, flag, gather, note
from pp_scope.errors import InputError

if TYPE_CHECKING:
    from pp_scope.batch import Record


@dataclasses.dataclass(frozen=True)
class Labelling:
    """Each field matches the flag of the same name."""

    suggest: str | None = None
    suggest_rows: int = 10
    known_from: tuple[str, ...] = ()
    draw: str | None = None
    draw_rows: int = 30
    random_from: tuple[str, ...] = ()

    def check(self) -> None:
        """Refuse, before any work, to write over labels that someone has filled in, or to judge by known ones."""
        from pp_scope.batch.asking import spare_labels
        from pp_scope.io.writing import output_format

        for argument, path in (("suggest", self.suggest), ("draw", self.draw)):
            if path:
                output_format(path)
                spare_labels(path, argument)
        if {Path(path).resolve() for path in self.known_from} & {Path(path).resolve() for path in self.random_from}:
            raise InputError("labels that guide the predictions (--known-from) cannot judge them too (--random-from)")

    def write(self, records: Sequence[Record]) -> dict[str, list[dict[str, str]]]:
        """Write the files that were asked for, and return their rows for --json."""
        from pp_scope.batch import asking
        from pp_scope.io.writing import write_frames

        details, told = [record.details for record in records], {}
        suggested = asking.share_suggestions((d["suggested"] for d in details if "suggested" in d), self.suggest_rows)
        drawn = [row for one in details for row in one.get("drawn", ())]
        for key, path, rows, columns, back in (
            ("suggested", self.suggest, suggested, asking.SUGGESTED, "--known-from"),
            ("drawn", self.draw, drawn, asking.DRAWN, "--random-from"),
        ):
            if path:
                write_frames(path, [asking.sheet(rows, columns)])
                note(f"Wrote {len(rows):,} row(s) to {path}; fill in 'label', and pass it to {back}.")
                told[key] = [{"id": row["id"], "scope": row["scope"]} for row in rows]
        return told


def labelling_options(command: Command) -> Command:
    """Add the flags; the command receives ``labelling: Labelling``."""
    add = functools.partial(flag, "Labelling a few rows")
    count = functools.partial(add, type=click.IntRange(1), metavar="N")
    flags = [
        add("--suggest", metavar="ASK.csv", help="Write the rows that are most worth labelling, the best first."),
        count(
            "--suggest-rows",
            default=Labelling.suggest_rows,
            help=f"How many, over all scopes. Default: {Labelling.suggest_rows}.",
        ),
        add(
            "--known-from",
            multiple=True,
            metavar="ASK.csv",
            help="Known labels from a file with the columns id and label, and scope if ids restart in each; "
            "such as a filled-in --suggest.",
        ),
        add("--draw", metavar="CHECK.csv", help="Write randomly drawn rows, whose labels can measure the error."),
        count(
            "--draw-rows", default=Labelling.draw_rows, help=f"How many of each scope. Default: {Labelling.draw_rows}."
        ),
        add(
            "--random-from",
            multiple=True,
            metavar="CHECK.csv",
            help="Labels of randomly drawn rows, such as a filled-in --draw. They change no prediction, and give "
            "valid intervals for each scope's error and class mix, and a guarantee for --max-error.",
        ),
    ]
    return gather(command, "labelling", Labelling, [field.name for field in dataclasses.fields(Labelling)], flags)
