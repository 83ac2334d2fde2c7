"""Formats 1 and 2. Each is read by rewriting its records as those of the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pp_scope.learning.default.experience import Approach, averaged
from pp_scope.learning.rules import Rules
from pp_scope.storage import records
from pp_scope.storage.archive import Tagged, map_records

#: What `pp-scope fit` kept among the user's own metadata.
_SOURCE = ("columns", "scope_column", "training")


def read_format_1(record: Tagged) -> Tagged:
    """As `records.read`."""
    return read_format_2(_changed(record, {"classifier": _classifier, "model": _model}))


def read_format_2(record: Tagged) -> Tagged:
    """As `records.read`."""
    return records.read(_changed(record, {"calibration": _calibration, "experience": _experience}))


def _changed(content: Tagged, changes: dict[str, Callable[[dict[str, Any]], None]]) -> Tagged:
    def change(record: Tagged) -> Tagged:
        if record.tag in changes:
            changes[record.tag](record.fields)
        return record

    return map_records(content, change)


def _classifier(fields: dict[str, Any]) -> None:
    metadata = fields["metadata"]
    if isinstance(metadata, dict) and metadata.keys() >= set(_SOURCE):
        fields["source"] = {key: metadata.pop(key) for key in _SOURCE}


def _model(fields: dict[str, Any]) -> None:
    """The embedding model was a bare name in the recipe: not pinned, and always pooled by the mean."""
    if name := fields["recipe"].fields.pop("embeddings", None):
        kind = "folder" if Path(name).is_dir() or Path(name).is_absolute() else "hub"
        fields["schema"].fields["embedder"] = Tagged("embedder", {"name": name, "kind": kind, "pooling": "mean"})


def _calibration(fields: dict[str, Any]) -> None:
    """A fourth offset, "trim", moved the rows of the network after it. The other three can do the same."""
    shift, lean, offset, trim = (fields.pop(name, 0.0) for name in ("shift", "lean", "offset", "trim"))
    fields.update(flat_offset=shift - trim, network_offset=lean + fields["scale"] * trim, final_offset=offset + trim)


def _experience(fields: dict[str, Any]) -> None:
    """The support of twelve candidates was kept, in place of the approach that they lead to."""
    support, balanced = fields.pop("support"), fields.pop("balanced")
    rules = Rules(
        boosts=((0.0, 0.1), (0.5, 0.25), (1.0, 0.45), (2.0, 0.2)),
        mixes=((0.0, 1.0, 0.6), (0.0, 0.0, 0.2), (1.0, 0.0, 0.2)),
        most_drift=0.15,
    )
    way = Approach() if support is None else averaged(support, fields["trials"].get("drift", np.zeros(0)), rules)
    approach = Tagged("approach", asdict(Approach(way.boost, 0.0, 0.0) if balanced else way))
    fields.update(class_offset=fields.pop("tilt"), approach=approach)
