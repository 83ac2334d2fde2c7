"""The ``pp-scope`` command: its subcommands, and how errors and warnings reach the user."""

from __future__ import annotations

import gc
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from pp_scope.cli.cache import healed, use_compilation_cache
from pp_scope.cli.common import as_flags, note
from pp_scope.errors import DependencyError, InputError
from pp_scope.version import __version__

COMMANDS = ("demo", "fit", "predict", "score", "versus", "audit", "compare", "context")
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
#: New objects between collections. At Python's default, a tenth of a short run goes on searching fresh imports.
GC_OBJECTS = 50_000


class App(click.Group):
    """Loads a command when it is called. Every warning and every failure is one line on standard error."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"pp_scope.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        shown: set[str] = set()

        def tell(kind: str, message: str) -> None:
            note(f"{kind}: {as_flags(message, self.get_command(ctx, ctx.invoked_subcommand or ''))}")

        def show(message: Warning | str, *details: Any, **more: Any) -> None:
            if (text := healed(str(message))) not in shown:
                shown.add(text)
                tell("warning", text)

        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = show
            try:
                return super().invoke(ctx)
            except (click.exceptions.Exit, click.Abort, BrokenPipeError):
                raise
            except (Exception, KeyboardInterrupt) as error:
                if os.environ.get("PP_SCOPE_DEBUG"):
                    raise
                message, status = _explain(error)
                tell("error", message)
                ctx.exit(status)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, click.UsageError):
        where = f" (see {error.ctx.command_path} --help)" if error.ctx else ""
        return " ".join(error.format_message().split()) + where, BAD_INPUT
    if isinstance(error, click.ClickException):
        return error.format_message(), error.exit_code
    if isinstance(error, InputError):
        return str(error), BAD_INPUT
    if isinstance(error, DependencyError):
        return str(error), FAILED
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", INTERRUPTED
    if isinstance(error, MemoryError):
        return "out of memory", FAILED
    if isinstance(error, OSError) and error.strerror:
        status = BAD_INPUT if isinstance(error, FileNotFoundError | IsADirectoryError) else FAILED
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror, status
    return f"unexpected {type(error).__name__}: {error} (set PP_SCOPE_DEBUG=1 for the traceback)", FAILED


@click.group("pp-scope", cls=App, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, "--version")
def app() -> None:
    """Classify a new scope (a month, a site, an inbox) by learning its unseen words, with no new labels.

    Start with `pp-scope demo`. Exit status: 0 done, 1 failed, 2 bad usage or input.
    """


def main() -> None:
    """The entry point. It owns the process, so it alone may change the process's settings."""
    gc.set_threshold(GC_OBJECTS)
    use_compilation_cache()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="pp-scope")
    finally:
        gc.freeze()  # Python's last collection would walk every object of JAX and pandas, for nothing.
