"""docs/cli.md is generated from the commands. To renew it: python -m tests.cli.test_reference"""

import inspect
import re

import click

from comparisons import results
from pp_scope.cli.app import COMMANDS, app
from pp_scope.cli.common import OPTIONS

LOADED = {name: app.get_command(click.Context(app), name) for name in COMMANDS}


def as_markdown(text):
    """Flags become code, and nothing else is taken for markup."""
    pieces = re.sub(r"(?<![\w`-])(--[a-z][a-z-]*)", r"`\1`", " ".join(text.split())).split("`")
    pieces[::2] = [re.sub(r"([*_<|])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def option_line(option, context):
    names, description = option.get_help_record(context)
    return f"- `{names}`: " + as_markdown(re.sub(r"\s*\[[^]]*x[<>][^]]*]$", "", description))


def reference():
    """Each option is described once. The examples and the exit statuses are left to --help."""
    parts, first = [], {}
    for name, command in LOADED.items():
        context = click.Context(command, info_name=name)
        parts += [f"## {name}", f"`pp-scope {name} {' '.join(command.collect_usage_pieces(context))}`"]
        paragraphs = inspect.cleandoc(command.help).split("\n\n")
        parts += [as_markdown(each) for each in paragraphs if not each.startswith(("\b", "Exit status"))]
        shared, sections = {}, {OPTIONS: []}
        for option in command.params:
            if isinstance(option, click.Option):
                sections.setdefault(getattr(option, "section", OPTIONS), []).append(option)
        for title, options in sections.items():
            lines = {option_line(option, context): option for option in options}
            own = [line for line in lines if first.setdefault(line, name) == name]
            if own:
                parts += [f"**{title}**"] * (title != OPTIONS) + ["\n".join(own)]
            for line in [line for line in lines if line not in own]:
                shared.setdefault(first[line], []).append(f"`{lines[line].opts[-1]}`")
        parts += [f"As for [{other}](#{other}): {', '.join(flags)}." for other, flags in shared.items()]
    return "\n\n".join(parts)


def test_the_reference_is_current():
    page = (results.DOCS / "cli.md").read_text(encoding="utf-8")
    assert f"<!-- commands -->\n\n{reference()}\n\n<!-- /commands -->" in page, __doc__


def test_every_option_says_what_it_does():
    options = [option for command in LOADED.values() for option in command.params]
    assert not [option.name for option in options if isinstance(option, click.Option) and not option.help]


if __name__ == "__main__":
    results.publish("cli.md", "commands", reference())
