"""The folder in which JAX keeps its compiled programs between runs of the command."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

CACHE_BYTES = 256 * 2**20
_TROUBLE = re.compile("Error (reading|writing) persistent compilation cache entry")


def use_compilation_cache() -> None:
    """Keep JAX's compiled programs between runs. The environment carries the setting to worker processes."""
    path = _own_folder()
    if path is None or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return  # A read-only home costs only the time to compile.
    if os.access(path, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(path)
        # By default JAX keeps only what took a second to compile, and the solver's programs take less.
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # A limit also makes JAX lock the folder, so that workers never read a half-written program.
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))


def healed(warning: str) -> str:
    """What to show for a warning. If it is JAX's, of a damaged cache, our own folder is emptied first.

    JAX never replaces an entry, so one that was cut short would stay broken.
    """
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not folder or not _TROUBLE.match(warning):
        return warning
    if Path(folder) != _own_folder():
        return f"JAX cannot use its cache of compiled programs, which costs only time; delete {folder} to mend it"
    for entry in Path(folder).glob("[!.]*"):  # Its lock stays.
        with suppress(OSError):
            entry.unlink()
    return f"JAX could not use its cache of compiled programs, so {folder} was emptied; the results are unaffected"


def _own_folder() -> Path | None:
    from platformdirs import user_cache_path

    folder = os.environ.get("PP_SCOPE_CACHE", str(user_cache_path("pp-scope", appauthor=False)))
    return Path(folder, "jax") if folder else None
