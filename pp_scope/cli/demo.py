"""``pp-scope demo``: fit and predict a small synthetic sample, through the code of `fit` and `predict`."""

from __future__ import annotations

import shlex
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import OPTIONS, Sectioned, flags, progress
from pp_scope.errors import InputError
from pp_scope.io.output import atomic_write, check_outputs

if TYPE_CHECKING:
    from pp_scope import ScopeClassifier
    from pp_scope.scope.result import Scope
    from pp_scope.scope.rows import Rows

SHOWN_WORDS, SHOWN_SENSORS, STRETCH = 5, 3, 60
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
    if live:
        return _row_by_row(classifier, model, new)
    rows, learned = batch.read_rows(classifier, new, batch.Roles(scope="scope")), _moved if measurements else _new_words
    run = batch.predict_to_file(classifier, rows, predictions, inspect=learned, progress=progress)
    scores = evaluation.score(predictions, new)
    click.echo(_MEASUREMENTS if measurements else _TEXTS)
    click.echo("  scope     rows   flat error   adapted error")
    for name, figures in [*scores.by_scope().sort_index().iterrows(), ("all", scores.summary)]:
        click.echo("  {:<8} {rows:>5.0f} {flat_error:>12.1%} {error:>15.1%}".format(name, **figures))
    click.echo(
        "\nThe sensors that were found to have moved most:"
        if measurements
        else "\nWords that training never saw, and the label that each was found to speak for:"
    )
    for scope in sorted(run.scopes, key=lambda scope: scope.name):
        lines = [f"{label:<10} {found}" for label, found in scope.details.items()] or [scope.status]
        click.echo(f"  {scope.name:<8} " + f"\n{'':11}".join(lines))
    click.echo(
        "\nTo do the same by hand, or with your own files:\n"
        "  pp-scope fit {0} --scope scope{4} -o {2}\n"
        "  pp-scope predict {2} {1} --scope scope -o {3}".format(
            *(shlex.quote(str(path)) for path in paths), " --all-columns" * measurements
        )
    )


def _row_by_row(classifier: ScopeClassifier, model: Path, new: Path) -> None:
    import pandas as pd

    click.echo(f"{_MEASUREMENTS}\n  scope    rows       flat error   live error")
    for name, rows in pd.read_csv(new).groupby("scope"):
        answers = classifier.predict_flat_proba(rows), classifier.live().update(rows)
        wrong = [classifier.classes_[proba.argmax(axis=1)] != rows["label"].to_numpy() for proba in answers]
        for start in range(0, len(rows), STRETCH):
            flat, adapted = (each[start : start + STRETCH].mean() for each in wrong)
            click.echo(f"  {name:<8} {f'{start + 1}-{start + STRETCH}':<8} {flat:>12.1%} {adapted:>12.1%}")
    files = (shlex.quote(str(path)) for path in (model, new))
    click.echo("\nTo do the same by hand, or from a sensor:\n  pp-scope live {} --scope scope < {}".format(*files))


def _write_sample(paths: list[Path], measurements: bool) -> None:
    """The demo's names are common ones. It replaces files only in a folder that holds its own sample."""
    import pandas as pd

    from pp_scope import demo

    if (folder := paths[0].parent).is_file():
        raise InputError(f"cannot write the demo in {folder}: it is a file")
    folder.mkdir(parents=True, exist_ok=True)
    check_outputs(paths, [])
    tables = (
        demo.messages(demo.TRAINING, date(2024, 7, 1), seed=0),
        demo.messages(demo.NEW, date(2025, 1, 1), seed=1),
        demo.recordings(demo.TRAINING_PEOPLE, seed=0),
        demo.recordings(demo.NEW_PEOPLE, seed=1),
    )
    samples = [pd.DataFrame(rows).to_csv(index=False, lineterminator="\n").encode() for rows in tables]
    ours = [path for path in paths if path.exists() and path.read_bytes() in samples]
    for path in paths[:2] if ours else paths:
        if path.exists() and path not in ours:
            raise InputError(f"{path} is not the demo's, and would be replaced; choose another folder with -o")
    for path, content in zip(paths[:2], samples[2 * measurements :], strict=False):
        with atomic_write(path, "wb") as handle:
            handle.write(content)


def _new_words(scope: Scope, rows: Rows) -> dict[str, Any]:
    unseen = scope.features().query("training_rows == 0")
    words = {label: ", ".join(own[:SHOWN_WORDS]) for label, own in unseen.groupby("favours")["feature"]}
    return words if scope.status == "ok" else {}


def _moved(scope: Scope, rows: Rows) -> dict[str, Any]:
    lines = scope.shift().head(SHOWN_SENSORS).itertuples()
    return {line.measurement: f"{line.shift:+.1f} ± {2 * line.standard_error:.1f}" for line in lines}
