"""Every name, parameter and flag of the two releases still works. tests/storage opens its files."""

import dataclasses
import json
import pkgutil
from pathlib import Path

import pytest

from tests.compatibility import listing

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text(encoding="utf-8"))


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
            assert not breaks(old, listing.parameters(value if member == "()" else getattr(value, member))), member


def test_every_exported_name_is_still_exported():
    assert set(RELEASED["names"]) <= {*listing.exported(), *listing.IN_THE_MANUAL_ONLY}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command):
    assert RELEASED["flags"][command].items() <= listing.flags()[command].items()
