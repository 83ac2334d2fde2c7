"""Saved files: the archive, its writer, and a reader for each format."""

from __future__ import annotations

from typing import Any, NamedTuple

from pp_scope.io.output import PathLike
from pp_scope.storage import archive, records, upgrades

_READERS = {1: upgrades.read_format_1, 2: upgrades.read_format_2, 3: upgrades.read_format_3, 4: records.read}


class Content(NamedTuple):
    """What a file holds: one of `records.CONTENTS`, as the arguments of its constructor."""

    kind: str
    fields: dict[str, Any]


def save(path: PathLike, kind: str, value: object) -> None:
    """Write ``value``, which has the attributes of a content of this kind, in the latest format."""
    archive.write(path, max(_READERS), records.content(kind, value), records.describe)


def read(path: PathLike) -> Content:
    """Open a file of any format. A scope's ``predictor`` is a kind and its arguments in turn."""
    return Content(*archive.read(path, _READERS))
