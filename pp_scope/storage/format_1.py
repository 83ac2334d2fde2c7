"""Format 1, of the first release. It is read by rewriting its records as those of format 2."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pp_scope.storage import format_2
from pp_scope.storage.archive import Tagged, map_records

#: What `pp-scope fit` kept among the user's own metadata.
_SOURCE = ("columns", "scope_column", "training")


def read(record: Tagged) -> Tagged:
    """As `format_2.read`."""
    return format_2.read(map_records(record, _upgrade))


def _upgrade(record: Tagged) -> Tagged:
    if record.tag in _CHANGES:
        _CHANGES[record.tag](record.fields)
    return record


def _classifier(fields: dict[str, Any]) -> None:
    metadata = fields["metadata"]
    if isinstance(metadata, dict) and metadata.keys() >= set(_SOURCE):
        fields["source"] = {key: metadata.pop(key) for key in _SOURCE}


def _model(fields: dict[str, Any]) -> None:
    """The embedding model was a bare name in the recipe: not pinned, and always pooled by the mean."""
    if name := fields["recipe"].fields.pop("embeddings", None):
        kind = "folder" if Path(name).is_dir() or Path(name).is_absolute() else "hub"
        fields["schema"].fields["embedder"] = Tagged("embedder", {"name": name, "kind": kind, "pooling": "mean"})


_CHANGES = {"classifier": _classifier, "model": _model}
