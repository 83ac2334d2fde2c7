"""How much memory a scope will need, and how much there is."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from pp_scope.batch.rows import Rows

CHARACTERS_PER_WORD = 6
BYTES_PER_VALUE = 200
BYTES_PER_VALUE_AND_CLASS = 16
BYTES_PER_ROW_AND_CLASS = 200


def estimate_bytes(rows: Rows, n_classes: int) -> int:
    """The memory that adapting takes, beyond the libraries and the model. It adds up over a scope's pieces.

    A value is a word of text, a cell of a table or a non-zero of a matrix.
    """
    inputs = rows.inputs
    if isinstance(inputs, list):
        values = sum(map(len, inputs)) // CHARACTERS_PER_WORD
    elif isinstance(inputs, pd.DataFrame):
        cells = inputs.select_dtypes(exclude="number").to_numpy().flat
        values = inputs.size + sum(len(cell) for cell in cells if isinstance(cell, str)) // CHARACTERS_PER_WORD
    else:
        values = inputs.nnz
    per_value = BYTES_PER_VALUE + BYTES_PER_VALUE_AND_CLASS * n_classes
    past = estimate_bytes(rows.past, n_classes) if rows.past else 0
    return values * per_value + len(rows) * n_classes * BYTES_PER_ROW_AND_CLASS + past


def machine_bytes() -> int:
    """This machine's memory, or its container's limit if that is less."""
    total: int = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text(encoding="ascii")))
    return total


def show_bytes(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f}".removesuffix(".0") + f" {unit}"
