"""``pp-scope demo``: fit and predict a small synthetic sample, through the code of `fit` and `predict`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import OPTIONS, Sectioned, flags, print_table, progress
from pp_scope.errors import InputError
from pp_scope.io.output import atomic_write

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier
    from pp_scope.scope.result import Scope
    from pp_scope.scope.rows import Rows

SHOWN_WORDS, SHOWN_SENSORS, STRETCH = 5, 3, 60
_ERRORS = (("rows", "rows", "d"), ("flat_error", "flat error", ".1%"), ("error", "adapted error", ".1%"))
_TEXTS = """Synthetic data: messages to a help desk, labelled billing or technical.
Trained on bookshop, gym and hotel. The new scopes, airline, clinic and school, have words of their
own. Their labels are used only to count errors.
"""
_MEASUREMENTS = """Synthetic data: four hand gestures, recorded by a band of six sensors.
Trained on the people p1, p2, p3 and p4. On p5 and p6, who are new, the band
sits differently. Their labels are used only to count errors.
"""


@click.command("demo", cls=Sectioned, short_help="Fit and predict a small synthetic sample.")
@flags(
    OPTIONS,
    ("-o --output DIR", "The folder to write. Default: pp-scope-demo.", None, "pp-scope-demo"),
    ("--measurements", "Use sensor readings from new people, in place of texts."),
    ("--live", "The same readings, answered one by one as they would arrive."),
)
def command(output: str, measurements: bool, live: bool) -> None:
    """Fit and predict a small synthetic sample, and show the errors and what was learned.

    Needs no download. Leaves train.csv, new.csv, model.ppscope and predictions.csv in the folder, for you to
    imitate.
    """
    from pp_scope import ScopeClassifier, batch, demo, evaluation

    paths = [Path(output, name) for name in ("train.csv", "new.csv", "model.ppscope", "predictions.csv")]
    train, new, model, predictions = paths
    _write_sample(paths, measurements := measurements or live)
    roles = batch.TrainingRoles(scope="scope", numeric=demo.SENSORS * measurements)
    (classifier := batch.fit_files(ScopeClassifier(), train, roles, progress=progress)).save(model)
    click.echo(_MEASUREMENTS if measurements else _TEXTS)
    if live:
        print_table("scope and rows", list(_stretches(classifier, new)), _ERRORS)
        advice = "from a sensor:\n  pp-scope live {2} --scope scope < {1}"
    else:
        rows = batch.read_rows(classifier, new, batch.Roles(scope="scope"))
        run = batch.predict_to_file(classifier, rows, predictions, inspect=_moved if measurements else _new_words)
        scores = evaluation.score(predictions, new).summary
        print_table("scope", [*scores["scopes"], scores | {"name": "all"}], _ERRORS)
        click.echo(
            "\nThe sensors that were found to have moved most:"
            if measurements
            else "\nWords that training never saw, and the label that each was found to speak for:"
        )
        for scope in run.scopes:
            for label, found in scope.details.items() or [("", scope.status)]:
                click.echo(f"  {scope.name:<8} {label:<10} {found}")
        advice = (
            "with your own files:\n"
            "  pp-scope fit {0} --scope scope{4} -o {2}\n"
            "  pp-scope predict {2} {1} --scope scope -o {3}"
        )
    files = map(shlex.quote, map(str, paths))
    click.echo("\nTo do the same by hand, or " + advice.format(*files, " --all-columns" * measurements))


def _stretches(classifier: ScopeClassifier, new: Path) -> Iterator[dict[str, Any]]:
    """The errors of each person's rows, a stretch at a time, as they would arrive."""
    import pandas as pd

    for name, rows in pd.read_csv(new).groupby("scope"):
        live = classifier.live()
        for start in range(0, len(rows), STRETCH):
            part = rows[start : start + STRETCH]
            answers = classifier.predict_flat_proba(part), live.update(part)
            flat, adapted = ((classifier.classes_[proba.argmax(axis=1)] != part["label"]).mean() for proba in answers)
            yield {"name": f"{name} {start + 1}-{start + STRETCH}", "flat_error": flat, "error": adapted}


def _write_sample(paths: list[Path], measurements: bool) -> None:
    """The demo's names are common ones. It replaces files only in a folder that holds its own sample."""
    import pandas as pd

    from pp_scope import demo

    tables = (
        demo.messages(demo.TRAINING, date(2024, 7, 1), 0),
        demo.messages(demo.NEW, date(2025, 1, 1), 1),
        demo.recordings(demo.TRAINING_PEOPLE, 0),
        demo.recordings(demo.NEW_PEOPLE, 1),
    )
    samples = [pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode() for rows in tables]
    for path in paths[:2] if paths[0].exists() else paths:
        if path.exists() and path.read_bytes() not in samples:
            raise InputError(f"{path} is not the demo's, and would be replaced; choose another folder with -o")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path, content in zip(paths[:2], samples[2 * measurements :], strict=False):
        with atomic_write(path) as handle:
            handle.write(content)


def _new_words(scope: Scope, rows: Rows) -> dict[str, Any]:
    unseen = scope.features().query("training_rows == 0")
    words = {label: ", ".join(own[:SHOWN_WORDS]) for label, own in unseen.groupby("favours")["feature"]}
    return words if scope.status == "ok" else {}


def _moved(scope: Scope, rows: Rows) -> dict[str, Any]:
    lines = scope.shift().head(SHOWN_SENSORS).itertuples()
    return {line.measurement: f"{line.shift:+.1f} ± {2 * line.standard_error:.1f}" for line in lines}
