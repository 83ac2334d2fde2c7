"""Which earlier rows a window draws on, and which rows the next run will need.

Earlier rows join the window's network as they are. Carrying their posterior forward instead would count
the model's own guesses as evidence, and a posterior of Eq. 2 is never narrower than its prior.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

DEFAULT_PAST = 1000
#: A known label outlasts its neighbours: a window draws on this many of the latest, however old.
LABELLED_ROWS = 200
#: The rows of an unfinished window that are remembered for the next run.
OPEN_WINDOW_ROWS = 5000


@dataclass(frozen=True)
class Timeline:
    """The rows of one scope in order of time, with an entry each. Methods return positions in that order."""

    windows: Any
    is_new: Any  # rather than remembered from an earlier run
    labelled: Any
    past: int

    def own(self, window: int) -> Any:
        """The rows to predict."""
        start, stop = np.searchsorted(self.windows, [window, window + 1])
        return start + np.flatnonzero(self.is_new[start:stop])

    def drawn_on(self, window: int) -> Any:
        """The window's rows from earlier runs, and the latest rows before it. None is of a later window."""
        start, stop = np.searchsorted(self.windows, [window, window + 1])
        earlier_runs = self._latest(start + np.flatnonzero(~self.is_new[start:stop]), OPEN_WINDOW_ROWS)
        return np.concatenate([self._latest(np.arange(start), self.past), earlier_runs])

    def to_remember(self) -> Any:
        """What the next run will draw on, and what this one would need in order to be repeated."""
        start = np.searchsorted(self.windows, self.windows[-1])
        last = self._latest(np.arange(start, len(self.windows)), max(OPEN_WINDOW_ROWS, self.past))
        first = self.drawn_on(self.windows[self.is_new][0])
        return np.unique(np.concatenate([first, self._latest(np.arange(start), self.past), last]))

    def _latest(self, rows: Any, count: int) -> Any:
        if not count:
            return rows[:0]
        return np.union1d(rows[self.labelled[rows]][-LABELLED_ROWS:], rows[-count:])
