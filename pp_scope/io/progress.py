"""How long work tells its caller how far it has got."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

#: Called with the amount of work just finished.
Advance = Callable[[int], object]
#: Called with a description of a step and its total amount of work (None if unknown), and entered for the step.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


def silent(description: str, total: int | None) -> AbstractContextManager[Advance]:
    """The ``Progress`` that shows nothing."""
    return nullcontext(lambda amount: None)
