"""docs/cli.md is generated from the commands. To renew it: python -m tests.cli.test_reference"""

import inspect
import re
import textwrap

import click

from comparisons import results
from pp_scope.cli.app import COMMANDS, app
from pp_scope.cli.common import sections

LOADED = {name: app.get_command(click.Context(app), name) for name in COMMANDS}


def as_markdown(text):
    """Flags become code, and nothing else is taken for markup."""
    text = re.sub(r"([*_<|])", r"\\\1", " ".join(text.split()))
    return re.sub(r"(?<![\w`-])(--[a-z][a-z-]*)", r"`\1`", text)


def option_row(option, context):
    names, description = option.get_help_record(context)
    return [
        "`" + names.replace("|", "` or `") + "`",
        as_markdown(re.sub(r"\[[^]]*x[<>][^]]*]$", "", description)),
    ]


def reference():
    parts, seen = [], {}
    for name, command in LOADED.items():
        context = click.Context(command, info_name=name)
        parts += [
            f"## {name}",
            f"```sh\npp-scope {name} {' '.join(command.collect_usage_pieces(context))}\n```",
        ]
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            verbatim = textwrap.dedent(paragraph.removeprefix("\b\n"))
            parts.append(f"```sh\n{verbatim}\n```" if paragraph.startswith("\b") else as_markdown(paragraph))
        for title, options in sections(command, context):
            rows = [option_row(option, context) for option in options if "--help" not in option.opts]
            table = results.table([title, "Meaning"], rows)
            first = seen.setdefault(table, name)
            parts.append(table if first == name else f"{title}: as for [{first}](#{first}).")
    return "\n\n".join(parts)


def test_the_reference_is_current():
    page = (results.DOCS / "cli.md").read_text(encoding="utf-8")
    assert f"<!-- commands -->\n\n{reference()}\n\n<!-- /commands -->" in page, __doc__


def test_every_option_says_what_it_does():
    options = [option for command in LOADED.values() for option in command.params]
    assert not [option.name for option in options if isinstance(option, click.Option) and not option.help]


if __name__ == "__main__":
    results.publish("cli.md", "commands", reference())
