"""The ``pp-scope`` command: its subcommands, how errors and warnings reach the user, and JAX's cache."""

from __future__ import annotations

import gc
import os
import re
import signal
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from pp_scope.cli.common import as_flags, note
from pp_scope.errors import DependencyError, InputError
from pp_scope.version import __version__

COMMANDS = ("demo", "fit", "predict", "live", "export", "score", "versus", "audit", "compare", "context")
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
#: New objects between collections. At Python's default, a tenth of a short run goes on searching fresh imports.
GC_OBJECTS = 50_000
_CACHE_SETTINGS = {
    # By default JAX keeps only what took a second to compile, and the solver's programs take less.
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    # A limit also makes JAX lock the folder, so that workers never read a half-written program.
    "JAX_COMPILATION_CACHE_MAX_SIZE": str(256 * 2**20),
}
_TROUBLE = re.compile("Error (reading|writing) persistent compilation cache entry")


class App(click.Group):
    """Loads a command when it is called. Every warning and every failure is one line on standard error."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "export":
            return import_module("pp_scope.cli.live").export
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
                if os.getenv("PP_SCOPE_DEBUG"):
                    raise
                message, status = _explain(error)
                tell("error", message)
                ctx.exit(status)


def _explain(error: BaseException) -> tuple[str, int]:
    match error:
        case click.UsageError(ctx=ctx):
            where = f" (see {ctx.command_path} --help)" if ctx else ""
            return " ".join(error.format_message().split()) + where, BAD_INPUT
        case InputError():
            return str(error), BAD_INPUT
        case DependencyError():
            return str(error), FAILED
        case KeyboardInterrupt():
            return "interrupted", INTERRUPTED
        case MemoryError():
            return "out of memory", FAILED
        case OSError(strerror=str(cause), filename=file):
            status = BAD_INPUT if isinstance(error, FileNotFoundError | FileExistsError | IsADirectoryError) else FAILED
            return f"{file}: {cause}" if file else cause, status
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


def use_compilation_cache() -> None:
    """Keep JAX's compiled programs between runs. The environment carries the setting to worker processes."""
    if (path := _own_folder()) and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with suppress(OSError):  # A read-only home costs only the time to compile.
            path.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(path, os.W_OK):
            os.environ.update(_CACHE_SETTINGS | os.environ, JAX_COMPILATION_CACHE_DIR=str(path))


def healed(warning: str) -> str:
    """What to show for a warning. If it is JAX's, of damage in our own cache, that is emptied first.

    JAX never replaces an entry, so one that was cut short would stay broken.
    """
    folder = _own_folder()
    if not (folder and _TROUBLE.match(warning) and str(folder) == os.getenv("JAX_COMPILATION_CACHE_DIR")):
        return warning
    for entry in folder.glob("[!.]*"):  # Its lock stays.
        with suppress(OSError):
            entry.unlink()
    return f"JAX could not use its cache of compiled programs, so {folder} was emptied; the results are unaffected"


def _own_folder() -> Path | None:
    caches = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = os.getenv("PP_SCOPE_CACHE", Path(caches, "pp-scope"))
    return Path(folder, "jax") if folder else None
