"""``pp-scope demo``: fit and predict a small synthetic sample, through the code of `fit` and `predict`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import click

from pp_scope.cli.common import Sectioned, progress
from pp_scope.demo import sample


@click.command("demo", cls=Sectioned, short_help="Fit and predict a small synthetic sample.")
@click.option(
    "-o",
    "--output",
    default="pp-scope-demo",
    metavar="DIR",
    help="The folder to write. Default: pp-scope-demo.",
)
@click.option("--measurements", is_flag=True, help="Use sensor readings from new people, in place of texts.")
def command(output: str, measurements: bool) -> None:
    """Fit and predict a small synthetic sample, and show the errors and what was learned.

    Needs no download. Leaves train.csv, new.csv, model.ppscope and predictions.csv in the folder, for you to
    imitate.
    """
    from pp_scope.demo import gestures
    from pp_scope.demo.walk import run_demo

    demo = run_demo(output, progress, measurements)
    if measurements:
        click.echo("Synthetic data: four hand gestures, recorded by a band of six sensors.")
        click.echo(
            f"Trained on the people {_names(gestures.TRAINING)}. On {_names(gestures.NEW)}, who are new, the band"
        )
        click.echo("sits differently. Their labels are used only to count errors.\n")
    else:
        old, new = (_names([business.name for business in each]) for each in (sample.TRAINING, sample.NEW))
        click.echo("Synthetic data: messages to a help desk, labelled billing or technical.")
        click.echo(f"Trained on {old}. The new scopes, {new}, have words of their")
        click.echo("own. Their labels are used only to count errors.\n")
    click.echo(f"  {'scope':<8} {'rows':>5} {'flat error':>12} {'adapted error':>15}")
    for name, rows, flat, adapted in demo.errors.itertuples():
        click.echo(f"  {name:<8} {rows:>5.0f} {flat:>12.1%} {adapted:>15.1%}")
    click.echo(
        "\nThe sensors that were found to have moved most:"
        if measurements
        else "\nWords that training never saw, and the label that each was found to speak for:"
    )
    for scope in demo.scopes:
        lines = [f"{label:<10} {', '.join(words)}" for label, words in scope.details.items()] or [scope.status]
        for position, line in enumerate(lines):
            click.echo(f"  {'' if position else scope.name:<8} {line}")
    train_name, new_name, model_name, out_name = (shlex.quote(str(path)) for path in demo.files)
    columns = " --all-columns" * measurements
    click.echo(
        "\nTo do the same by hand, or with your own files:\n"
        f"  pp-scope fit {train_name} --scope scope{columns} -o {model_name}\n"
        f"  pp-scope predict {model_name} {new_name} --scope scope -o {out_name}"
    )


def _names(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"
