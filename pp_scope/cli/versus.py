"""``pp-scope versus``: whether a retrained model should replace the one in use."""

from __future__ import annotations

import click

from pp_scope.batch.roles import Roles
from pp_scope.cli.common import (
    OPTIONS,
    Sectioned,
    flags,
    json_option,
    note,
    open_model,
    print_json,
    print_table,
    reading_options,
    role_options,
)
from pp_scope.cli.score import largest
from pp_scope.io import ReadOptions

KEEP_OLD = 7
_COLUMNS = (
    ("rows", "labels", ","),
    ("old_error", "old error", ".1%"),
    ("new_error", "new error", ".1%"),
    ("fixed", "fixed", ","),
    ("broken", "broken", ","),
)


@click.command("versus", cls=Sectioned, short_help="Set a retrained model beside the old one, on random labels.")
@click.argument("old")
@click.argument("new")
@click.argument("data")
@flags(
    OPTIONS,
    (
        "--random-from CHECK.csv *",
        "Labels of randomly drawn rows of DATA, such as a filled-in --draw, on which neither model was trained.",
    ),
    (
        "--margin SHARE",
        "Switch also if NEW is at worst this much worse, such as 0.03. Default: only if it is better.",
        click.FloatRange(0, 1, max_open=True),
        0.0,
    ),
)
@json_option
@role_options
@reading_options
def command(
    old: str,
    new: str,
    data: str,
    random_from: tuple[str, ...],
    margin: float,
    as_json: bool,
    roles: Roles,
    reading: ReadOptions,
) -> None:
    """Adapt the models OLD and NEW to each scope of DATA, and count their errors on the same random labels.

    Each label counts by the size of its scope, so the errors are those of all the rows.

    \b
      pp-scope versus desk.ppscope next.ppscope new.csv --random-from checked.csv && mv next.ppscope desk.ppscope

    Exit status: 0 switch, since NEW is better with 90% confidence; 7 keep OLD; 1 failed; 2 bad usage or input.
    """
    from pp_scope.evaluation.switching import versus

    found = versus(open_model([old], roles), open_model([new], roles), data, random_from, roles, reading, margin)
    if as_json:
        print_json(found)
    else:
        print_table("scope", [*largest(found["scopes"]), found | {"name": "(all)"}], _COLUMNS)
    most = 100 * found["most_change"]
    bound = f"at least {-most:.1f} points lower" if most < 0 else f"at most {most:.1f} points higher"
    note(f"{'Switch' if found['switch'] else 'Keep the old model'}: with 90% confidence, the new error is {bound}.")
    if not found["switch"]:
        if found["fixed"] >= found["broken"]:
            note("More random labels, or a --margin, may settle it.")
        raise click.exceptions.Exit(KEEP_OLD)
