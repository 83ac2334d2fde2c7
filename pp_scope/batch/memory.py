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
#: Where versions 2 and 1 of Linux's control groups keep a limit, by the controller that /proc names.
_LIMITS = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}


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


def machine_bytes(root: Path = Path("/")) -> int:
    """This machine's memory, or the tightest limit of this process's control group and those around it."""
    limits: list[int] = [psutil.virtual_memory().total]
    groups = ["0::/", "0:memory:/"]  # A container may see its own group as the root.
    with suppress(OSError):
        groups += (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines()
    for line in groups:
        _, controllers, group = line.split(":", 2)
        if controllers in _LIMITS:
            mount, name = _LIMITS[controllers]
            for folder in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                with suppress(OSError, ValueError):  # No such file, or "max".
                    limits.append(int((root / mount / folder / name).read_text(encoding="ascii")))
    return min(limits)


def show_bytes(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f}".removesuffix(".0") + f" {unit}"
