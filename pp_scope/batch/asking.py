"""Rows for a person to label: those that would teach most, or a random draw that can judge the predictions."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pp_scope.batch.rows import Rows
from pp_scope.errors import InputError
from pp_scope.io.output import PathLike
from pp_scope.io.reading import read_table
from pp_scope.scope.excerpts import one_line, plain_inputs
from pp_scope.scope.result import Scope

SUGGESTED = ["id", "scope", "label", "prediction", "text"]
#: Drawn rows show no prediction, which would sway the person who labels them.
DRAWN = ["id", "scope", "label", "text"]
_TEXT_CHARACTERS = 2000

Entry = dict[str, Any]


def offer(scope: Scope, rows: Rows, count: int) -> dict[str, Any]:
    """One scope's best rows, and its claim on the labels, for `share_suggestions`."""
    return {
        "expected_errors": float((1 - scope.confidence[: len(rows)]).sum()),
        "rows": _entries(scope, rows, scope.suggest(count, among=range(len(rows)))),
    }


def share_suggestions(offers: Iterable[Mapping[str, Any]], count: int) -> list[Entry]:
    """The best ``count`` rows. Scopes share them in proportion to their expected errors, by the D'Hondt rule."""
    claims = [(one["expected_errors"] / rank, row) for one in offers for rank, row in enumerate(one["rows"], 1)]
    return [row for _, row in sorted(claims, key=lambda claim: -claim[0])[:count]]


def draw(scope: Scope, rows: Rows, count: int, seed: int = 0) -> list[Entry]:
    """``count`` of one scope's unlabelled rows, each as likely as any other, whatever was predicted."""
    random = np.random.default_rng([seed, zlib.crc32(rows.scopes[0].encode(errors="backslashreplace"))])
    return _entries(
        scope, rows, random.permutation(np.setdiff1d(np.arange(len(rows)), list(rows.known_labels)))[:count]
    )


def sheet(entries: list[Entry], columns: list[str]) -> pd.DataFrame:
    """The table for a person to fill in, indexed by the rows' positions in the input."""
    positions = np.array([entry["position"] for entry in entries], dtype=np.intp)
    return pd.DataFrame(entries, index=positions, columns=columns, dtype=object)


def spare_labels(path: PathLike, argument: str) -> None:
    """Refuse to write a sheet over one that someone has filled in."""
    try:
        filled = Path(path).is_file() and any(read_table(path).categories("label"))
    except InputError:
        return
    if filled:
        raise InputError(f"{path} holds labels; choose another name for `{argument}`")


def _entries(scope: Scope, rows: Rows, chosen: Any) -> list[Entry]:
    schema, labels, picked = scope.predictor.model.schema, scope.labels, rows.take(chosen)
    inputs = plain_inputs(picked.inputs, schema) if len(picked) else None
    return [
        {
            "position": int(picked.positions[row]),
            "id": str(picked.ids[row]),
            "scope": picked.scopes[row],
            "label": "",
            "prediction": str(labels[chosen[row]]),
            "text": one_line(inputs, schema, row, _TEXT_CHARACTERS),
        }
        for row in range(len(picked))
    ]
