"""Which earlier rows a window draws on, and which rows the next run will need.

Earlier rows join the window's network as they are. Carrying their posterior forward instead would count
the model's own guesses as evidence, and a posterior of Eq. 2 is never narrower than its prior.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pp_scope.features.kinds import Integers, Mask

DEFAULT_PAST = 1000
#: A known label outlasts its neighbours: a window draws on this many of the latest, however old.
LABELLED_ROWS = 200
#: The rows of an unfinished window that are remembered for the next run.
OPEN_WINDOW_ROWS = 5000


@dataclass(frozen=True)
class Timeline:
    """The rows of one scope in order of time, with an entry each. Methods return positions in that order."""

    windows: Integers
    is_new: Mask  # rather than remembered from an earlier run
    labelled: Mask
    past: int

    def own(self, window: int) -> Integers:
        """The rows to predict."""
        start, stop = np.searchsorted(self.windows, [window, window + 1])
        return start + np.flatnonzero(self.is_new[start:stop])

    def drawn_on(self, window: int) -> Integers:
        """The window's rows from earlier runs, and the latest rows before it. None is of a later window."""
        start, stop = np.searchsorted(self.windows, [window, window + 1])
        earlier_runs = start + np.flatnonzero(~self.is_new[start:stop])
        labelled = earlier_runs[self.labelled[earlier_runs]][-LABELLED_ROWS:]
        return np.concatenate(
            [self._latest(0, start, self.past), np.union1d(labelled, earlier_runs[-OPEN_WINDOW_ROWS:])]
        )

    def to_remember(self) -> Integers:
        """What the next run will draw on, and what this one would need in order to be repeated."""
        start = int(np.searchsorted(self.windows, self.windows[-1]))
        last = self._latest(start, len(self.windows), max(OPEN_WINDOW_ROWS, self.past))
        first = self.drawn_on(self.windows[self.is_new][0])
        return np.unique(np.concatenate([first, self._latest(0, start, self.past), last]))

    @cached_property
    def _labelled_rows(self) -> Integers:
        return np.flatnonzero(self.labelled)

    def _latest(self, start: int, stop: int, count: int) -> Integers:
        """The last ``count`` rows of a stretch and its last labelled ones, at a cost that does not grow with it."""
        if not count:
            return np.arange(0)
        first, last = np.searchsorted(self._labelled_rows, [start, stop])
        return np.union1d(self._labelled_rows[first:last][-LABELLED_ROWS:], np.arange(max(start, stop - count), stop))
