"""What `predict` and `audit` share: the flags that describe the rows, and opening the model."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING

from pp_scope.batch.roles import Roles
from pp_scope.cli.common import Command, base_options, flag, gather, strength_option
from pp_scope.errors import InputError

if TYPE_CHECKING:
    from pp_scope.scope.adapter import Adapter

_BASE = "On top of another classifier, or an LLM (MODEL may be left out)"


def role_options(command: Command) -> Command:
    """Add the flags that describe the rows to predict; the command receives ``roles: Roles``."""
    add = functools.partial(flag, "Columns, and what you know")
    flags = [
        add("--scope", metavar="COL", help="The column that names each row's scope. Default: one scope."),
        add(
            "--text",
            multiple=True,
            metavar="COL",
            help="The text, if its column is not named as in training.",
        ),
        add("--vectors", multiple=True, metavar="COL", help="The same, for a column of embedding vectors."),
        add("--id", metavar="COL", help="The column of row ids. Default: the one named id, or else 1, 2, 3..."),
        add(
            "--known",
            metavar="COL",
            help="A column with the labels that you know, and empty cells elsewhere.",
        ),
        add("--new-classes", is_flag=True, help="A known label that the model lacks becomes a class of its scope."),
        add(
            "--class-mix",
            multiple=True,
            metavar="CLASS=SHARE,...",
            help="The classes' shares in every scope, such as spam=0.1,ham=0.9. Default: estimated.",
        ),
        strength_option("Columns, and what you know", "as the model was fitted"),
        add("--embeddings", metavar="DIR", help="Where the model's embedding model is, if it has moved since `fit`."),
        *base_options(_BASE),
        flag(_BASE, "--zero-shot", is_flag=True, help="It was never trained on such rows, so correct its bias."),
        flag(_BASE, "--numeric", multiple=True, metavar="COL,...", help="With no MODEL: the columns of measurements."),
        flag(
            _BASE,
            "--classes",
            multiple=True,
            metavar="CLASS,...",
            help="With no MODEL: the classes. Any other answer counts as none. Default: every answer or column.",
        ),
    ]
    names = [field.name for field in dataclasses.fields(Roles) if field.name not in ("time", "keep")]
    return gather(command, "roles", Roles, names, flags)


def open_model(path: str | None, roles: Roles) -> Adapter:
    """The saved model or, with no path, one that has no training data and relies on another classifier."""
    if path is None and not roles.has_base:
        raise InputError(
            "give a model and the data, or the data alone with --base-proba, --base-logits or --base-label"
        )
    if path is None and roles.embeddings:
        raise InputError("--embeddings finds a fitted model's embedder; with no model, give vectors with --vectors")
    from pp_scope.scope.adapter import Adapter

    adapter = Adapter() if path is None else Adapter.load(path, embeddings=roles.embeddings)
    if adapter.model and adapter.model.recipe.flat is None and not roles.has_base:
        raise InputError(f"{path} adapts another classifier; name the columns of its probabilities with --base-proba")
    if roles.zero_shot:
        adapter = dataclasses.replace(adapter, parameters=dataclasses.replace(adapter.parameters, zero_shot=True))
    adapter = adapter.learning(roles.new_classes)
    return adapter if roles.strength is None else adapter.with_strength(roles.strength)
