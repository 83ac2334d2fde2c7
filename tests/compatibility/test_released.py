"""Every name, parameter and flag that the manual of commit 12f27b8 shows still works. tests/storage opens its files."""

import dataclasses
import inspect
import json
import pkgutil
from pathlib import Path

import click
import pytest

from pp_scope.cli.app import app

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text(encoding="utf-8"))


def parameters(function):
    """Each as `name`, with = after it if it is optional, and with * before it if it cannot be given by position."""
    marks = {"KEYWORD_ONLY": "*", "VAR_KEYWORD": "**", "VAR_POSITIONAL": "..."}
    return [
        marks.get(each.kind.name, "") + each.name + "=" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def breaks(old, new):
    """The parameters on which a call that was valid for ``old`` would fail, or change its meaning, under ``new``."""

    def bare(parameters, by_position=False):
        return [name.strip("*.=") for name in parameters if not (by_position and name.startswith("*"))]

    optional = {name.strip("*.=") for name in new if name.endswith("=") or name.startswith(("**", "..."))}
    now = bare(new, by_position=True)
    moved = [name for place, name in enumerate(bare(old, by_position=True)) if now[place : place + 1] != [name]]
    lost = [name for name in bare(old) if name not in bare(new)]
    required = [name for name in bare(new) if name not in optional and not {name, f"*{name}"} & set(old)]
    return sorted({*moved, *lost, *required})


def test_the_comparison_of_parameters_finds_each_kind_of_break():
    old = ["a", "b=", "*c="]
    assert breaks(old, ["a=", "b=", "c=", "*d="]) == []
    assert breaks(old, ["a", "d=", "b=", "*c="]) == breaks(old, ["a", "*b=", "*c="]) == ["b"]
    assert breaks(old, ["a", "b="]) == breaks(old, ["a", "b=", "*c"]) == ["c"]


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_keeps_its_members_and_their_parameters(name):
    value = pkgutil.resolve_name(name)
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    for member, old in RELEASED["names"][name].items():
        assert member == "()" or member in fields or hasattr(value, member), member
        if old is not None:
            assert not breaks(old, parameters(value if member == "()" else getattr(value, member))), member


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_a_command_keeps_its_flags(name):
    command = app.get_command(click.Context(app), name) if name else app
    options = [option for option in command.params if isinstance(option, click.Option)]
    takes_a_value = {flag: not option.is_flag for option in options for flag in option.opts + option.secondary_opts}
    assert RELEASED["flags"][name].items() <= takes_a_value.items()
