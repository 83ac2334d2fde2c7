"""``pp-scope predict``: adapt to each scope of a file, and write its predictions."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import click

from pp_scope.batch.roles import Roles
from pp_scope.cli import outputs
from pp_scope.cli.common import Sectioned, flag, json_option, note, print_json, progress, reading_options
from pp_scope.cli.labelling import Labelling, labelling_options
from pp_scope.cli.model import open_model, role_options
from pp_scope.cli.timing import Timing, time_options
from pp_scope.errors import InputError
from pp_scope.io import ReadOptions, check_outputs
from pp_scope.io.output import file_title, locked
from pp_scope.io.writing import output_format

SCOPE_FAILED, UNHEALTHY = 5, 6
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
@click.option("--report", metavar="R.html", help="Write a page that shows each scope's health, and what was learned.")
@click.option("--save-predictors", metavar="DIR", help="Save each scope's predictor in this folder, for serving.")
@click.option(
    "--method",
    type=click.Choice(["ep", "gibbs"]),
    default="ep",
    metavar="ep|gibbs",
    help="ep, the default, is fast. gibbs samples the same model, for a scope where an audit doubts ep.",
)
@json_option
@outputs.output_options
@role_options
@time_options
@labelling_options
@flag(
    _MANY,
    "-j",
    "--jobs",
    default=1,
    metavar="N",
    help="Worker processes here, used if there is enough work to repay starting them; -1 for every core. Default: 1.",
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
    save_predictors: str | None,
    method: str,
    as_json: bool,
    columns: dict[str, Any],
    keep: tuple[str, ...],
    gate: outputs.Gate,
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
    resumes when the same command is given again.

    \b
      pp-scope predict model.ppscope new.csv --scope site -o out.csv
      pp-scope predict model.ppscope new.csv --time date --every 7d -o out.csv --report out.html
      pp-scope predict model.ppscope new.csv --keep subject --max-error 0.05 --fail-on-alert -o out.csv
      pp-scope predict answered.csv --base-label llm_answer -o out.csv

    Exit status: 0 done, 1 failed, 2 bad usage or input, 5 every row written, but a scope failed, 6 unhealthy.
    """
    if len(model) > 1:
        raise click.UsageError(f"give one model and one data file; got {len(model) + 1} files")
    if as_json and output == "-":
        raise InputError("--json and -o - both need standard output; write the predictions to a file")
    output_format(output)
    files = [report, timing.state, labelling.suggest, labelling.draw]
    if "-" in files:
        raise InputError("--report, --state, --suggest and --draw each need a file; only -o can be standard output")
    resume = None if output == "-" else f"{output}.resume"
    check_outputs([output, resume, *files], [*model, data, *labelling.known_from, *labelling.random_from])
    labelling.check()

    from pp_scope.batch import Extras, Workers, predict_to_file, read_run
    from pp_scope.batch.details import Details

    workers, extras = Workers(jobs, scheduler, memory), Extras(**columns)
    suggest, draw = labelling.suggest_rows * bool(labelling.suggest), labelling.draw_rows * bool(labelling.draw)
    with locked(output, *files):
        adapter = open_model(model[0] if model else None, roles)
        stream = timing.open(adapter)
        chunks = read_run(
            adapter,
            data,
            replace(roles, time=timing.time, keep=keep),
            reading,
            known_from=labelling.known_from,
            random_from=labelling.random_from,
            stream=stream,
            progress=progress,
        )
        run = predict_to_file(
            adapter,
            chunks,
            output,
            workers,
            inspect=Details(bool(report), suggest, draw),
            progress=progress,
            method=method,
            extras=extras,
            save_predictors=save_predictors,
        )
        outputs.tell(run, output, extras.max_error)
        if stream and timing.state and stream.has_state:
            stream.save(timing.state)
        asked = labelling.write(run.scopes)
        if report:
            from pp_scope.reports.predict import write_report

            with progress("Writing the report"):
                write_report(report, [scope.as_dict() for scope in run.scopes], file_title(data))
            note(f"Wrote the report to {report}.")
    if as_json:
        print_json(outputs.as_json(run, output) | asked)
    if complaint := gate.complaint(run.scopes):
        note(f"error: {complaint}")
    if any(scope.failed for scope in run.scopes):
        raise click.exceptions.Exit(SCOPE_FAILED)
    if complaint:
        raise click.exceptions.Exit(UNHEALTHY)
