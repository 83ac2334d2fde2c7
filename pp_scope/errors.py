"""The errors and warnings that pp_scope raises on purpose.

Messages name Python's arguments. One that a flag also sets stands in backticks, as `date_order`, `date_order='dmy'`
or `no_quotes=True`, and the command line shows it through `with_flags`.
"""

import re
import shlex
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

#: The arguments whose flags have another name. Any other flag is its argument with hyphens.
FLAGS = {
    "base_labels": "--base-label",
    "categorical_columns": "--categorical",
    "exact_labels=False": "--loose-labels",
    "known_labels": "--known",
    "missing_values": "--missing",
    "n_jobs": "--jobs",
    "sample_weight": "--weight",
    "scopes": "--scope",
    "text_columns": "--text",
    "times": "--time",
    "vector_columns": "--vectors",
}


class InputError(ValueError):
    """Bad input or usage. The message is one line that names the cause; the CLI exits with status 2."""


class DependencyError(RuntimeError):
    """An optional or broken dependency stops this job. The message says what to install."""


class ScopeWarning(UserWarning):
    """The result is valid, but something about the data deserves the user's attention."""


def warn(message: str) -> None:
    """Tell the user something about the data."""
    warnings.warn(message, ScopeWarning, stacklevel=3)


@contextmanager
def refusing(problem: str, advice: str = "") -> Iterator[None]:
    """Around a library at work on the user's files, where each raises errors of its own types."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InputError(f"{problem} ({' '.join(str(error).split()):.160}){advice}") from None


def install_advice(extra: str) -> str:
    """How to get an optional part. The project's name on PyPI is not ours, so it is never given."""
    return f"run pip install '.[{extra}]' in the folder of pp_scope's source"


def issue(notices: Iterable[Warning], depth: int = 0) -> None:
    """Warn at the user's line. ``depth`` counts the calls between the public method and the caller of this."""
    for notice in notices:
        warnings.warn(notice, stacklevel=3 + depth)


def with_flags(message: str, flags: Container[str]) -> str:
    """The message, with each argument in backticks spelled as its flag, if that is among ``flags``."""

    def spell(match: re.Match[str]) -> str:
        name, value = (match[1], None) if match[1] in FLAGS else match.group(2, 3)
        flag = FLAGS.get(name, "--" + name.replace("_", "-"))
        if flag not in flags:
            return match[0]
        return flag if value in (None, "True") else flag + " " + shlex.quote(value.strip("'\""))

    return re.sub(r"`(([a-z_]+)(?:=([^`]+))?)`", spell, message)
