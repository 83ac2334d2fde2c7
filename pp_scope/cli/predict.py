"""``pp-scope predict``: adapt to each scope of a file, and write its predictions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from pp_scope.batch.roles import Roles
from pp_scope.cli.common import (
    OPTIONS,
    Sectioned,
    Timing,
    as_flags,
    check_files,
    flags,
    json_option,
    note,
    open_model,
    print_json,
    progress,
    reading_options,
    role_options,
    time_options,
)
from pp_scope.errors import InputError
from pp_scope.io.options import ReadOptions
from pp_scope.io.output import file_title, locked, output_format, write_frames

if TYPE_CHECKING:
    from pp_scope.batch.output import Record
    from pp_scope.batch.to_file import Run

SCOPE_FAILED, UNHEALTHY = 5, 6
SHOWN_ALERTS = 10
_SHARE, _COUNT = click.FloatRange(0, 1, max_open=True), click.IntRange(1)
#: The details that quote the user's rows. They are for files that the user asked for, and stay out of logs.
_QUOTING = ("report", "suggested", "drawn")


def _size(value: str) -> int:
    if not (match := re.fullmatch(r"(?=.*[1-9])(\d+\.?\d*) ?([kmgt])(i?)b?", value.strip().lower())):
        raise click.BadParameter("give a size such as 500MB or 4GiB")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix))


@click.command("predict", cls=Sectioned, short_help="Predict the rows of each new scope jointly.")
@click.argument("model", nargs=-1, metavar="[MODEL]")
@click.argument("data")
@flags(
    OPTIONS,
    ("-o --output OUT.csv !", "The predictions: .csv, .tsv, .jsonl or .parquet, or - for standard output."),
    ("--report R.html", "Write a page that shows each scope's health, and what was learned."),
    ("--save-predictors DIR", "Save each scope's predictor in this folder, for serving."),
    (
        "--method ep|gibbs",
        "ep, the default, is fast. gibbs samples the same model, for a scope where an audit doubts ep.",
        None,
        "ep",
    ),
)
@json_option
@flags(
    "More columns in the output",
    ("--keep COL *", "Copy this column of DATA; repeat for several."),
    (
        "--max-error SHARE",
        "Add review, true for the rows that a person should see so that the rest have about this error, "
        "such as 0.05; at most this error, with --random-from. It adds confidence too.",
        _SHARE,
    ),
    ("--confidence", "Add confidence, the estimated chance that the prediction is right."),
    ("--flat-proba", "Add flat_p_CLASS, the probabilities before adapting."),
    ("--reasons", "Add reasons, the features that spoke most for the prediction."),
)
@flags(
    "Failing a nightly job (status 6, once everything is written)",
    ("--fail-on-alert", "Fail if any scope raises an alert."),
    ("--fail-above SHARE", "Fail if any scope's expected error is above this.", _SHARE),
)
@role_options
@time_options
@flags(
    "Labelling a few rows",
    ("--suggest ASK.csv", "Write the rows that are most worth labelling, the best first."),
    ("--suggest-rows N", "How many, over all scopes. Default: 10.", _COUNT, 10),
    (
        "--known-from ASK.csv *",
        "Known labels from a file with the columns id and label, and scope if ids restart in each; "
        "such as a filled-in --suggest.",
    ),
    ("--draw CHECK.csv", "Write randomly drawn rows, whose labels can measure the error."),
    ("--draw-rows N", "How many of each scope. Default: 30.", _COUNT, 30),
    (
        "--random-from CHECK.csv *",
        "Labels of randomly drawn rows, such as a filled-in --draw. They change no prediction, and give "
        "valid intervals for each scope's error and class mix, and a guarantee for --max-error.",
    ),
)
@flags(
    "Many scopes",
    (
        "-j --jobs N",
        "Worker processes here, used if there is enough work to repay starting them; -1 for every core. Default: 1.",
        int,
        1,
    ),
    ("--scheduler ADDRESS", "Run on a Dask cluster, such as tcp://HOST:8786."),
    (
        "--memory SIZE",
        "A scope that needs more than this, such as 4GB, is predicted flat. Default: a worker's memory.",
        _size,
    ),
)
@reading_options
def command(
    model: tuple[str, ...],
    data: str,
    output: str,
    report: str | None,
    suggest: str | None,
    draw: str | None,
    roles: Roles,
    timing: Timing,
    reading: ReadOptions,
    **others: Any,
) -> None:
    """Adapt MODEL to each scope of DATA, and write one row for each input row, in order.

    The columns are id, scope, prediction, flat_prediction, status, and p_CLASS for each class. A scope that
    fails, does not converge or backs off gets flat predictions, and its status says why. An interrupted run
    resumes when the same command is given again.

    \b
      pp-scope predict model.ppscope new.csv --scope site -o out.csv
      pp-scope predict model.ppscope new.csv --time date --every 7d -o out.csv --report out.html
      pp-scope predict model.ppscope new.csv --keep subject --max-error 0.05 --fail-on-alert -o out.csv
      pp-scope predict answered.csv --base-label llm_answer -o out.csv

    Exit status: 0 done, 1 failed, 2 bad usage or input, 5 every row written, but a scope failed, 6 unhealthy.
    """
    from pp_scope.batch import Extras, Workers, predict_to_file, read_run
    from pp_scope.batch.output import Details

    given = SimpleNamespace(**others)
    files, known, random = [report, timing.state, suggest, draw], given.known_from, given.random_from
    if given.as_json and output == "-":
        raise InputError("--json and -o - both need standard output; write the predictions to a file")
    output_format(output)
    written = [] if output == "-" else [output, f"{output}.resume"]
    check_files([*written, *files], [*model, data, *known, *random])
    _spare_labels(suggest, "--suggest")
    _spare_labels(draw, "--draw")
    details = Details(bool(report), given.suggest_rows if suggest else 0, given.draw_rows if draw else 0)
    with locked(output, *files):
        adapter = open_model(model, roles)
        stream, roles = timing.open(adapter), replace(roles, time=timing.time)
        run = predict_to_file(
            adapter,
            read_run(
                adapter, data, roles, reading, known_from=known, random_from=random, stream=stream, progress=progress
            ),
            output,
            Workers(given.jobs, given.scheduler, given.memory),
            inspect=details,
            progress=progress,
            method=given.method,
            extras=Extras(given.max_error, given.confidence, given.flat_proba, given.reasons),
            save_predictors=given.save_predictors,
        )
        _tell(run, output, given.max_error)
        if stream and stream.state and timing.state:
            stream.save(timing.state)
        for kind, path, back in (("suggested", suggest, "--known-from"), ("drawn", draw, "--random-from")):
            if path:
                write_frames(path, [sheet := details.sheet(run.scopes, kind)])
                note(f"Wrote {len(sheet):,} row(s) to {path}; fill in 'label', and pass it to {back}.")
        if report:
            from pp_scope.reports.predict import write_report

            write_report(report, run.scopes, file_title(data))
            note(f"Wrote the report to {report}.")
    if given.as_json:
        print_json(_as_json(run, output))
    raise click.exceptions.Exit(_status(run.scopes, given.fail_on_alert, given.fail_above))


def _spare_labels(path: str | None, flag: str) -> None:
    """Refuse, before any work, to write a sheet over one that someone has filled in."""
    from pp_scope.io.reading import read_table

    filled = False
    if path and output_format(path) and Path(path).is_file():
        with suppress(InputError):
            filled = any(read_table(path).categories("label"))
    if filled:
        raise InputError(f"{path} holds labels; choose another name for {flag}")


def _status(records: Sequence[Record], on_alert: bool, limit: float | None) -> int:
    """The exit status. If scopes are unhealthy, it names them."""
    from pp_scope.spellings import name_some

    alerted = [r.name for r in records if on_alert and r.health["alerts"]]
    over = [r.name for r in records if limit is not None and r.health["expected_error"] > limit]
    if alerted:
        note(f"error: the scope(s) {name_some(alerted)} raised an alert (--fail-on-alert)")
    if over:
        note(f"error: the scope(s) {name_some(over)} expect more than {limit:.1%} of errors (--fail-above)")
    return SCOPE_FAILED if any(r.failed for r in records) else UNHEALTHY if alerted or over else 0


def _as_json(run: Run, output: str) -> dict[str, Any]:
    """What --json prints of a run. It quotes no row."""
    command = click.get_current_context().command
    scopes = [
        dict(
            vars(scope),
            warnings=[as_flags(text, command) for text in scope.warnings],
            details={key: value for key, value in scope.details.items() if key not in _QUOTING},
        )
        for scope in run.scopes
    ]
    return {
        "output": output,
        "rows": sum(scope.rows for scope in run.scopes),
        "classes": run.classes,
        "failed": sum(scope.failed for scope in run.scopes),
        "resumed": run.resumed,
        "scopes": scopes,
    }


def _tell(run: Run, output: str, max_error: float | None) -> None:
    """A few lines on what was written, and on its health."""
    from pp_scope.spellings import some

    scopes, where = run.scopes, "standard output" if output == "-" else output
    if run.resumed:
        note(f"Resumed: {run.resumed:,} scope(s) were already finished.")
    rows, changed = sum(scope.rows for scope in scopes), sum(scope.changed for scope in scopes)
    note(f"Wrote {rows:,} row(s) to {where}; {changed:,} differ from flat.")
    if not rows:
        return
    statuses = Counter(scope.status for scope in scopes).most_common()
    note(f"Scopes: {some(f'{count:,} {status!r}' for status, count in statuses)}.")
    error, health = sum(scope.health["expected_error"] * scope.rows for scope in scopes) / rows, scopes[0].health
    more = " (90% interval: {:.1%} to {:.1%}). {}".format(*health["error_interval"], health.get("basis", ""))
    note(f"Expected error: {error:.1%}{'.' if scopes[1:] else more}")
    if max_error is not None:  # A scope that was never judged has no count, and all its rows are marked.
        marked = sum(scope.details.get("review", scope.rows) for scope in scopes)
        note(f"{marked:,} row(s) ({marked / rows:.0%}) are marked for review.")
        if sure := sum("random_labels" in scope.health for scope in scopes):
            note(f"In {sure} of {len(scopes)} scope(s), random labels bound the rest's error with 90% confidence.")
    alerts = [f"scope {s.name!r}: {alert}" for s in scopes if s.name and not s.failed for alert in s.health["alerts"]]
    if further := len(alerts[SHOWN_ALERTS:]):
        alerts[SHOWN_ALERTS:] = [f"and {further:,} more, which --json lists by scope."]
    for alert in alerts:
        note(f"alert: {alert}")
