"""What `fit` and `compare` share: the flags that choose a model and its columns."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import click

from pp_scope.batch.roles import TrainingRoles
from pp_scope.cli.common import Command, flag, gather, strength_option
from pp_scope.errors import InputError
from pp_scope.presets import DEFAULT_PRESETS, PAPER_PRESETS, PRESETS

_EMBEDDING_OPTIONS = {
    "embeddings_prompt": "prompt",
    "embeddings_tokens": "max_tokens",
    "embeddings_pieces": "pieces",
    "embeddings_weights": "weights",
}


def _class_weight(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    if value is None or value == "balanced":
        return value
    weights = {}
    for part in value.split(",") if value.count("=") > 1 else [value]:
        name, _, number = part.rpartition("=")
        weights[name.strip()] = weight = click.FLOAT(number, parameter, context) if name else math.nan
        if weight is None or not 0 <= weight < math.inf:
            raise click.BadParameter("give balanced, or weights such as spam=5,ham=1")
    return weights


def model_options(command: Command) -> Command:
    """Add the flags; the command receives ``settings``, for `ScopeClassifier`, and ``validation``."""
    add = functools.partial(flag, "The model")
    flags = [
        add(
            "--preset",
            type=click.Choice(PRESETS),
            default="auto",
            metavar="NAME",
            help=f"auto (the default) needs no tuning; flat never adapts; "
            f"{', '.join(PAPER_PRESETS)} are the paper's models.",
        ),
        strength_option("The model", "chosen for each scope"),
        add("--embeddings", metavar="NAME|DIR", help="A sentence-embedding model, to use beside the words."),
        add("--embeddings-prompt", metavar="TEXT", help="What goes before each text, such as 'query: ' for e5."),
        add("--embeddings-tokens", type=int, metavar="N", help="Where it cuts a text. Default: the model's own limit."),
        add("--embeddings-pieces", is_flag=True, help="Embed a longer text in pieces, and average them."),
        add("--embeddings-weights", metavar="FILE", help="Another of its ONNX files, such as a quantised one."),
        add(
            "--class-weight",
            metavar="balanced|CLASS=WEIGHT,...",
            callback=_class_weight,
            help="Make some classes' errors count for more, as in scikit-learn.",
        ),
        add("--validation", metavar="FILE", help="Labelled rows of another scope, to tune the paper's presets on."),
    ]

    @functools.wraps(command)
    def checked(**given: Any) -> Any:
        if given["validation"] and (preset := given["settings"]["preset"]) in DEFAULT_PRESETS:
            raise InputError(f"--validation is for the paper's presets; {preset} does not use it")
        return command(**given)

    keys = ["preset", "strength", "embeddings", "class_weight", *_EMBEDDING_OPTIONS]
    return gather(checked, "settings", _settings, keys, flags)


def _settings(**given: Any) -> dict[str, Any]:
    values = {option: given.pop(flag) for flag, option in _EMBEDDING_OPTIONS.items()}
    if options := {option: value for option, value in values.items() if value is not None and value is not False}:
        if not given["embeddings"]:
            raise InputError("the --embeddings-... flags say how to run a model; name one with --embeddings")
        from pp_scope.features.embeddings import EmbeddingModel

        given["embeddings"] = EmbeddingModel(given["embeddings"], **options)
    return given


def classifier(settings: dict[str, Any], roles: TrainingRoles) -> Any:
    """The unfitted classifier that the flags describe."""
    from pp_scope.estimator import ScopeClassifier
    from pp_scope.tagger import TagClassifier

    if roles.tags and (roles.label != "label" or settings["preset"] not in DEFAULT_PRESETS):
        raise InputError("--tags stands in place of --label, and needs the preset auto or flat")
    return (TagClassifier if roles.tags else ScopeClassifier)(**settings)


def column_options(command: Command) -> Command:
    """Add the flags for columns but --scope and --time, which the command adds; it receives ``roles``."""
    add = functools.partial(flag, "Input columns (repeat a flag for several)")
    flags = [
        click.option(
            "--label", default="label", metavar="COL", help="The column of labels. Default: the one named label."
        ),
        click.option(
            "--tags",
            multiple=True,
            metavar="COL",
            help="Instead of --label: a column with any number of tags, such as 'billing; login'. Repeat for several.",
        ),
        click.option(
            "--weight", metavar="COL", help="A column of numbers that say how much each row counts in training."
        ),
        add("--text", multiple=True, metavar="COL", help="A column of text. Default: the one named text."),
        add("--categorical", multiple=True, metavar="COL", help="A column of categories, such as a sender."),
        add("--numeric", multiple=True, metavar="COL", help="A column of numbers."),
        add("--vectors", multiple=True, metavar="COL", help="A column of embedding vectors, computed already."),
        add("--all-columns", is_flag=True, help="Use every other column too, except ids and dates."),
        add("--width", type=click.IntRange(1), metavar="N", help="For svmlight: columns, new scopes' included."),
    ]
    return gather(command, "roles", TrainingRoles, [field.name for field in dataclasses.fields(TrainingRoles)], flags)
