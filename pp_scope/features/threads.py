"""Independent steps on many rows, each on a core of its own. NumPy and SciPy release the GIL in their long loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

#: On fewer rows, starting a thread costs more than it saves.
_WORTHWHILE_ROWS = 2000


def at_once(steps: Sequence[Callable[[], T]], n_rows: int) -> list[T]:
    """Each step's result, in order."""
    if n_rows < _WORTHWHILE_ROWS or len(steps) < 2:
        return [step() for step in steps]
    with ThreadPoolExecutor(len(steps)) as pool:
        return list(pool.map(lambda step: step(), steps))
