"""``pp-scope demo``: fit and predict a small synthetic sample, through the code of `fit` and `predict`."""

from __future__ import annotations

import csv
import io
import shlex
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pp_scope.cli.common import Sectioned, progress
from pp_scope.cli.fit import fit_table
from pp_scope.cli.model import Roles, open_model, read_rows
from pp_scope.demo import sample
from pp_scope.errors import InputError
from pp_scope.io import atomic_write, check_outputs

if TYPE_CHECKING:
    from pp_scope import Scope
    from pp_scope.batch import Rows

SHOWN_WORDS = 5


@click.command("demo", cls=Sectioned, short_help="Fit and predict a small synthetic sample.")
@click.option(
    "-o",
    "--output",
    default="pp-scope-demo",
    metavar="DIR",
    help="The folder to write. Default: pp-scope-demo.",
)
def command(output: str) -> None:
    """Fit and predict a small synthetic sample, and show the errors and the words that were learned.

    Needs no download. Leaves train.csv, new.csv, model.ppscope and predictions.csv in the folder, for you to
    imitate.
    """
    folder = Path(output)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write the demo in {folder}: it is a file")
    folder.mkdir(parents=True, exist_ok=True)
    train, new, model, predictions = paths = [
        folder / name for name in ("train.csv", "new.csv", "model.ppscope", "predictions.csv")
    ]
    check_outputs(paths, [])
    samples = {
        train: _csv(sample.messages(sample.TRAINING, date(2024, 7, 1), seed=0)),
        new: _csv(sample.messages(sample.NEW, date(2025, 1, 1), seed=1)),
    }
    _spare_other_files(paths, samples)
    for path, content in samples.items():
        with atomic_write(path, "wb") as handle:
            handle.write(content)
    click.echo("Synthetic data: messages to a help desk, labelled billing or technical.")
    click.echo(f"Trained on {_names(sample.TRAINING)}. The new scopes, {_names(sample.NEW)}, have words of their")
    click.echo("own. Their labels are used only to count errors.\n")

    from pp_scope.batch import predict_to_file
    from pp_scope.io import read_table

    fit_table(read_table(train), scope="scope").save(model)
    roles = Roles(scope="scope")
    classifier = open_model(str(model), roles)
    rows = read_rows(classifier, read_table(new), roles)
    run = predict_to_file(classifier, [rows], predictions, inspect=_new_words, progress=progress)
    _show_errors(read_table(predictions).cells, read_table(new).text("label"))
    click.echo("\nWords that training never saw, and the label that each was found to speak for:")
    for scope in sorted(run.scopes, key=lambda scope: scope.name):
        lines = [f"{label:<10} {', '.join(words)}" for label, words in scope.details.items()] or [scope.status]
        for position, line in enumerate(lines):
            click.echo(f"  {'' if position else scope.name:<8} {line}")
    train_name, new_name, model_name, out_name = (shlex.quote(str(path)) for path in paths)
    click.echo(
        "\nTo do the same by hand, or with your own files:\n"
        f"  pp-scope fit {train_name} --scope scope -o {model_name}\n"
        f"  pp-scope predict {model_name} {new_name} --scope scope -o {out_name}"
    )


def _csv(rows: list[dict[str, str]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _spare_other_files(paths: list[Path], samples: dict[Path, bytes]) -> None:
    """The demo's names are common ones. It replaces files only in a folder that holds its own sample."""
    present = [path for path in paths if path.exists()]
    ours = [path for path in present if path.read_bytes() == samples.get(path)]
    others = [path for path in present if path not in ours and (path in samples or not ours)]
    if others:
        raise InputError(f"{others[0]} is not the demo's, and would be replaced; choose another folder with -o")


def _names(businesses: tuple[sample.Business, ...]) -> str:
    return ", ".join(business.name for business in businesses[:-1]) + f" and {businesses[-1].name}"


def _new_words(scope: Scope, rows: Rows) -> dict[str, Any]:
    if scope.status != "ok":
        return {}
    features = scope.features()
    unseen = features[features["training_rows"] == 0]
    return {label: unseen["feature"][unseen["favours"] == label].tolist()[:SHOWN_WORDS] for label in scope.classes}


def _show_errors(predictions: Any, truth: list[str]) -> None:
    wrong = predictions[["flat_prediction", "prediction"]].ne(truth, axis=0)
    click.echo(f"  {'scope':<8} {'rows':>5} {'flat error':>12} {'adapted error':>15}")
    for name, rows in [*wrong.groupby(predictions["scope"]), ("all", wrong)]:
        flat, adapted = rows.mean()
        click.echo(f"  {name:<8} {len(rows):>5} {flat:>12.1%} {adapted:>15.1%}")
