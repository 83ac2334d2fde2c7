"""Saved files: the archive, its writer, and a reader for each format."""

from __future__ import annotations

from typing import Any, NamedTuple

from pp_scope.io.output import PathLike
from pp_scope.storage import archive, format_1, format_2

_READERS = {1: format_1.read, 2: format_2.read}


class Content(NamedTuple):
    """What a file holds: one of `format_2.CONTENTS`, as the arguments of its constructor."""

    kind: str
    fields: dict[str, Any]


def save(path: PathLike, kind: str, value: object) -> None:
    """Write ``value``, which has the attributes of a content of this kind, in the latest format."""
    archive.write(path, max(_READERS), format_2.content(kind, value), format_2.describe)


def read(path: PathLike) -> Content:
    """Open a file of any format. A scope's ``predictor`` is a kind and its arguments in turn."""
    return Content(*archive.read(path, _READERS))
