"""Saved files. They are written in the latest format, and read from any."""

from __future__ import annotations

from pp_scope.io.output import PathLike
from pp_scope.storage import archive, records, upgrades


def save(path: PathLike, kind: str, value: object) -> None:
    """Write ``value``, a dataclass or a mapping with the fields of this kind of `records.CONTENTS`."""
    archive.write(path, records.content(kind, value), records.describe)


def read(path: PathLike) -> archive.Tagged:
    """The kind of a file's content, and its constructor's arguments. A scope's ``predictor`` is such a pair in turn."""
    return archive.read(path, lambda content, number: records.read(upgrades.upgraded(content, number)))
