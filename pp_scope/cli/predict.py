"""``pp-scope predict``: adapt to each scope of a file, and write its predictions."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import Sectioned, flag, json_option, note, print_json, progress, reading_options
from pp_scope.cli.labelling import Answers, Labelling, labelling_options, suggestions
from pp_scope.cli.model import Roles, open_model, read_all_rows, role_options
from pp_scope.cli.stream import Timing, time_options
from pp_scope.errors import InputError
from pp_scope.io import ReadOptions, check_outputs
from pp_scope.io.writing import output_format

if TYPE_CHECKING:
    from pp_scope import Scope
    from pp_scope.batch import Rows, Run

SCOPE_FAILED = 5
_MANY = "Many scopes"


def _size(context: click.Context, parameter: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*) ?([kmgt])(i?)b?", value.strip().lower())
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)) if match else 0
    if not size:
        raise click.BadParameter("give a size such as 500MB or 4GiB")
    return size


@click.command("predict", cls=Sectioned, short_help="Predict the rows of each new scope jointly.")
@click.argument("model", nargs=-1, metavar="[MODEL]")
@click.argument("data")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT.csv",
    help="The predictions: .csv, .tsv, .jsonl or .parquet, or - for standard output.",
)
@click.option("--report", metavar="R.html", help="Write a page that shows what was learned, and what changed.")
@json_option
@role_options
@time_options
@labelling_options
@flag(
    _MANY,
    "-j",
    "--jobs",
    default=1,
    metavar="N",
    help="Worker processes here; -1 for every core. Default: 1.",
)
@flag(_MANY, "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://HOST:8786.")
@flag(
    _MANY,
    "--memory",
    metavar="SIZE",
    callback=_size,
    help="A scope that needs more than this, such as 4GB, is predicted flat. Default: a worker's memory.",
)
@reading_options
def command(
    model: tuple[str, ...],
    data: str,
    output: str,
    report: str | None,
    as_json: bool,
    roles: Roles,
    timing: Timing,
    labelling: Labelling,
    jobs: int,
    scheduler: str | None,
    memory: int | None,
    reading: ReadOptions,
) -> None:
    """Adapt MODEL to each scope of DATA, and write one row for each input row, in order.

    The columns are id, scope, prediction, flat_prediction, status, and p_CLASS for each class. A scope that
    fails, does not converge or backs off gets flat predictions, and its status says why. An interrupted run
    resumes when the same command is given again. With --base-proba, MODEL may be left out.

    \b
      pp-scope predict model.ppscope new.csv --scope site -o out.csv
      pp-scope predict model.ppscope new.csv --time date --every 7d -o out.csv --report out.html
      pp-scope predict scored.csv --base-proba p_ -o out.csv

    Exit status: 0 done, 1 failed, 2 bad usage or input, 5 every row written, but a scope failed.
    """
    if len(model) > 1:
        raise click.UsageError(f"give one model and one data file; got {len(model) + 1} files")
    if as_json and output == "-":
        raise InputError("--json and -o - both need standard output; write the predictions to a file")
    output_format(output)
    extras = [report, timing.state, labelling.suggest]
    if "-" in extras:
        raise InputError("--report, --state and --suggest each need a file; only -o can be standard output")
    resume = None if output == "-" else f"{output}.resume"
    check_outputs([output, resume, *extras], [*model, data, *labelling.known_from])
    labelling.check()

    from pp_scope.batch import Workers, predict_to_file
    from pp_scope.io import read_chunks, read_table

    workers = Workers(jobs, scheduler, memory)
    classifier = open_model(model[0] if model else None, roles)
    stream, answers = timing.open(classifier), Answers(labelling.known_from, classifier)
    if stream:
        chunks = timing.windows(stream, read_table(data, reading), roles, answers)
    else:
        chunks = answers.applied(read_all_rows(classifier, read_chunks(data, reading), roles))
    inspect = partial(_details, report=bool(report), suggest=labelling.suggest_rows if labelling.suggest else 0)
    run = predict_to_file(classifier, chunks, output, workers, inspect=inspect, progress=progress)
    _tell(run, output)
    if stream and timing.state and stream.has_state:
        stream.save(timing.state)
    suggested = {"suggested": labelling.write(run.scopes)} if labelling.suggest else {}
    if report:
        from pp_scope.reports.predict import write_report

        with progress("Writing the report"):
            write_report(report, run.scopes)
        note(f"Wrote the report to {report}.")
    if as_json:
        print_json(_as_json(run, output) | suggested)
    if any(scope.failed for scope in run.scopes):
        raise click.exceptions.Exit(SCOPE_FAILED)


def _details(scope: Scope, rows: Rows, report: bool, suggest: int) -> dict[str, Any]:
    from pp_scope.reports.digest import inspect
    from pp_scope.streams.stream import summary

    details = inspect(scope, rows) if report else summary(scope, rows)
    return details | ({"suggested": suggestions(scope, rows, suggest)} if suggest else {})


def _as_json(run: Run, output: str) -> dict[str, Any]:
    scopes = [asdict(scope) for scope in run.scopes]
    for scope in scopes:
        scope["details"] = {k: v for k, v in scope["details"].items() if k not in ("report", "suggested")}
    return {
        "output": output,
        "rows": sum(scope.rows for scope in run.scopes),
        "classes": run.classes,
        "failed": sum(scope.failed for scope in run.scopes),
        "resumed": run.resumed,
        "scopes": scopes,
    }


def _tell(run: Run, output: str) -> None:
    if run.resumed:
        note(f"Resumed: {run.resumed:,} scope(s) were already finished.")
    scopes = [scope for scope in run.scopes if scope.name]
    kinds = Counter("failed" if s.failed else "adapted" if s.status == "ok" else "left flat" for s in scopes)
    counts = ", ".join(f"{kinds[kind]:,} {kind}" for kind in ("adapted", "left flat", "failed") if kinds[kind])
    rows, changed = sum(scope.rows for scope in run.scopes), sum(scope.changed for scope in run.scopes)
    where = "standard output" if output == "-" else output
    note(f"Wrote {rows:,} row(s) to {where}; {changed:,} differ from flat. Scopes: {counts or 'none'}.")
    if len(scopes) == 1 and kinds["left flat"]:
        note(f"Status: {scopes[0].status}")
