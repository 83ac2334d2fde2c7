"""``pp-scope audit``: check EP against a sampler on the networks that `predict` would build."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

from pp_scope.batch.roles import Roles
from pp_scope.cli.common import (
    OPTIONS,
    Sectioned,
    Timing,
    check_files,
    flags,
    json_option,
    note,
    open_model,
    print_json,
    printable,
    progress,
    reading_options,
    role_options,
    time_options,
)
from pp_scope.errors import InputError, issue
from pp_scope.io.options import ReadOptions

#: The exit status of each verdict.
STATUS = {"disagree": 3, "inconclusive": 4, "agree": 0}


@click.command("audit", cls=Sectioned, short_help="Check the fast answer against a sampler, on your data.")
@click.argument("model", nargs=-1, metavar="[MODEL]")
@click.argument("data")
@flags(
    OPTIONS,
    ("-o --output R.html", "Write a report: one page that opens offline."),
    ("--save-draws D.nc", "Write one scope's draws as netCDF, for ArviZ."),
)
@json_option
@flags(
    "The check",
    (
        "--method auto|nuts|gibbs",
        "The sampler to check against. Default: auto, which is NUTS on a small scope and Gibbs on a larger one.",
    ),
    (
        "--tolerance P",
        "The largest acceptable gap in any label probability. Default: 0.05.",
        click.FloatRange(0, 1, True, True),
    ),
    (
        "--weight-tolerance SD",
        "The same for any weight's mean or standard deviation, in standard deviations. Default: 0.25.",
        click.FloatRange(0, min_open=True),
    ),
    (
        "--rows N",
        "Audit a larger scope on a sample of N rows. Default: all, but at most 1,000 with --method nuts.",
        click.IntRange(2),
    ),
    ("--draws N", "Draws in each of four chains. Default: 1,000, doubled while in doubt.", click.IntRange(8)),
    ("--seed N", "For the sample and the chains. Default: 0.", click.IntRange(0)),
    ("--known-from ASK.csv *", "The known labels that `predict` was given."),
)
@flags(
    "Several scopes",
    ("--only NAME *", "Audit this scope; repeat for several."),
    ("--max-scopes N", "Without --only, audit the N largest scopes. Default: 5.", click.IntRange(1), 5),
)
@role_options
@time_options
@reading_options
def command(
    model: tuple[str, ...],
    data: str,
    output: str | None,
    save_draws: str | None,
    as_json: bool,
    only: tuple[str, ...],
    max_scopes: int,
    known_from: tuple[str, ...],
    roles: Roles,
    timing: Timing,
    reading: ReadOptions,
    **check: Any,
) -> None:
    """Adapt MODEL to DATA as `predict` does, sample the same model, and compare the answers.

    This checks inference, not accuracy, and needs no labels. The verdict is agree, disagree or inconclusive;
    for several scopes, it is the worst of theirs. Give it the flags that `predict` had, and it checks that
    very answer. A --state is only read.

    \b
      pp-scope audit model.ppscope new.csv -o audit.html
      pp-scope audit model.ppscope new.csv --scope site --only north --json

    Exit status: 0 agree, 1 failed, 2 bad usage or input, 3 disagree, 4 inconclusive.
    """
    named = bool(roles.scope or timing.time)
    if only and not named:
        raise InputError("--only picks among scopes; name their column with --scope")
    check_files([output, save_draws], [*model, data, timing.state, *known_from])

    from pp_scope.audit import Audits, choose_scopes
    from pp_scope.batch import read_run
    from pp_scope.batch.each import predicted

    classifier = open_model(model, roles)
    roles, stream = replace(roles, time=timing.time), timing.open(classifier)
    chunks = read_run(classifier, data, roles, reading, known_from=known_from, stream=stream, whole=True)
    scopes = {name: part for rows in chunks for name, part in rows.by_scope() if name}
    chosen = choose_scopes({name: len(part) for name, part in scopes.items()}, only, max_scopes)
    if save_draws and classifier.model and not classifier.model.target.exclusive:
        raise InputError("--save-draws is not for tags; in Python, each of scope.audit().parts saves its own")
    if save_draws and len(chosen) > 1:
        raise InputError(f"--save-draws keeps one scope's draws, not {len(chosen)}; pick it with --only")
    if skipped := len(scopes) - len(chosen):
        note(f"Auditing {len(chosen):,} of {len(scopes):,} scopes; --only and --max-scopes choose them.")

    options = {name: value for name, value in check.items() if value is not None}
    audits = Audits(skipped)
    for name in chosen:
        rows = scopes[name].with_past()
        note(f"Auditing {name if named else data}: {len(rows):,} row(s){', some earlier' * bool(scopes[name].past)}.")
        scope, table = predicted(classifier, scopes[name])
        issue(scope.notices)
        audit = scope.audit(table=table, row_ids=rows.ids, progress=progress, **options)
        audits.add(name, audit)
        for line in (f"{name}: {audit}" if named else str(audit)).split("\n"):
            click.echo(printable(line), err=as_json)
        if save_draws:
            audit.save_draws(save_draws)

    if output:
        audits.save_report(output)
        note(f"Wrote {output}.")
    if as_json:
        print_json(audits.to_dict())
    raise click.exceptions.Exit(STATUS[audits.verdict])
