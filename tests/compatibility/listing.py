"""Public names and flags. released.json came from commit 1c6e267, which has all of cf297e1:

cd CHECKOUT && PYTHONPATH=. python PATH/TO/listing.py > released.json
"""

import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module

import click

import pp_scope
from pp_scope.cli.app import app

IN_THE_MANUAL_ONLY = ["pp_scope.errors:DependencyError"]


def parameters(function):
    """Each as `name`, with = after it if it is optional, and with * before it if it cannot be given by position."""
    marks = {"KEYWORD_ONLY": "*", "VAR_KEYWORD": "**", "VAR_POSITIONAL": "..."}
    return [
        marks.get(each.kind.name, "") + each.name + "=" * (each.default is not each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def is_method(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def members(kind):
    """The parameters of each public method, and None for each other attribute."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pp_scope")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "set_"))}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    found = {name: getattr(kind, name, None) for name in sorted(names) if not name.startswith("_")}
    listed = {name: parameters(value) if is_method(value) else None for name, value in found.items()}
    return listed if issubclass(kind, BaseException | str) else {"()": parameters(kind)} | listed


def describe(value):
    if inspect.isclass(value):
        return members(value)
    return {"()": parameters(value)} if inspect.isroutine(value) else {}


def flags():
    """Each command's options, and whether each takes a value."""
    context = click.Context(app)
    commands = {"": app} | {name: app.get_command(context, name) for name in app.list_commands(context)}
    return {
        name: {
            spelling: not option.is_flag
            for option in command.params
            if isinstance(option, click.Option)
            for spelling in option.opts + option.secondary_opts
        }
        for name, command in commands.items()
    }


def exported():
    packages = [found.name for found in pkgutil.walk_packages(pp_scope.__path__, "pp_scope.") if found.ispkg]
    modules = map(import_module, ["pp_scope", *packages])
    return [f"{module.__name__}:{name}" for module in modules for name in getattr(module, "__all__", [])]


if __name__ == "__main__":
    names = {name: describe(pkgutil.resolve_name(name)) for name in exported() + IN_THE_MANUAL_ONLY}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in names.items())
    print(f'{{"flags": {json.dumps(flags())},\n"names": {{\n{lines}\n}}}}')
