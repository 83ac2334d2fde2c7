"""Which rows a person should see, so that the others have no more than a given error."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

#: With random labels, the bound fails with at most this probability.
RISK = 0.1
#: The shares of the rows that random labels can vouch for, and the points of a curve that has none.
_TESTED_STEPS, _CURVE_STEPS = 20, 100
#: The first share that is tested should hold this many times the fewest labels that could pass.
_ROOM = 1.5


@dataclass(frozen=True)
class Review:
    """Rows pass in the order of their ``chances`` of being wrong.

    ``known`` marks the rows whose labels were given, which always pass, and ``barred`` those that never do. ``wrong``
    has an entry for each of the other rows that was drawn at random and labelled; with None, the chances are believed.
    """

    chances: Floats
    known: Mask
    barred: Mask
    wrong: Mapping[int, bool] | None = field(default=None)

    def marks(self, max_error: float) -> Mask:
        """The rows for review. One that a random label has shown to be wrong is always among them."""
        if not (isinstance(max_error, Real) and 0 <= max_error <= 1):
            raise InputError(f"`max_error` must be a share from 0 to 1, such as 0.05; got {max_error!r}")
        review = ~self.known
        review[self._order[: self._passing(np.array([max_error], float))[0]]] = False
        review[[row for row, wrong in (self.wrong or {}).items() if wrong and max_error < 1]] = True
        return review

    def curve(self) -> pd.DataFrame:
        """See `Scope.review_curve`."""
        cuts, known = self._cuts(_CURVE_STEPS if self.wrong is None else _TESTED_STEPS), int(self.known.sum())
        errors = np.cumsum(self.chances[self._order])[cuts - 1]
        table = {
            "automated": (known + cuts) / len(self.chances),
            "rows": known + cuts,
            "error": errors / (known + cuts),
        }
        if self.wrong is None:
            table["max_error"] = self._bounds[cuts - 1]
            return pd.DataFrame(table)
        levels, (labels, wrong) = np.arange(1, 101) / 100, self._counts(cuts)
        table["error"] = np.where(labels > 0, wrong / np.maximum(labels, 1), np.nan) * cuts / (known + cuts)
        table["max_error"] = levels[(self._passing(levels) >= cuts[:, None]).argmax(axis=1)]
        return pd.DataFrame(table | {"random_labels": labels})

    def shortfall(self, max_error: float) -> str | None:
        """If no row passes, a sentence that says so, and what would let half of them."""
        if not len(self._order) or self._passing(np.array([max_error], float))[0]:
            return None
        cause = f"No row can meet an error of {100 * max_error:.3g}%"
        if self.wrong is not None:
            cause = (
                f"{len(self.wrong):,} random label(s) cannot vouch for an error of {100 * max_error:.3g}% in any rows"
            )
        if len(half := (curve := self.curve())[curve["automated"] >= 0.5]) == 0:
            return f"{cause}, so all go to review."
        least = np.ceil(round(100 * half["max_error"].min(), 6))
        return f"{cause}, so all go to review. Allowing {least:.0f}% would automate half of them."

    @cached_property
    def _order(self) -> Integers:
        """The rows that may pass. Ties are shuffled, since the order of a file may follow its classes."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~self.known & ~self.barred))
        return rows[np.argsort(self.chances[rows], kind="stable")]

    @cached_property
    def _bounds(self) -> Floats:
        """The least ``max_error`` at which each row passes: the expected errors so far plus one standard deviation."""
        chances = self.chances[self._order]
        errors = np.cumsum(chances) + np.sqrt(np.cumsum(chances * (1 - chances)))
        bounds = np.minimum(errors / (self.known.sum() + np.arange(1, len(chances) + 1)), 1.0)
        return np.minimum.accumulate(bounds[::-1])[::-1]

    def _cuts(self, steps: int) -> Integers:
        return np.unique(-(-np.arange(1, steps + 1) * len(self._order) // steps))[: len(self._order)]

    def _counts(self, cuts: Integers) -> tuple[Integers, Integers]:
        """The random labels among the rows up to each cut, and those of them that show an error."""
        seen = np.zeros((2, len(self.chances)), int)
        for row, wrong in (self.wrong or {}).items():
            seen[:, row] = 1, wrong
        labels, errors = np.cumsum(seen[:, self._order], axis=1)[:, cuts - 1]
        return labels, errors

    def _passing(self, levels: Floats) -> Integers:
        """How many rows pass at each of these values of ``max_error``.

        With random labels this is Learn then Test (Angelopoulos et al., 2021), by a fixed sequence: each share in turn
        gets the exact test that its error is too high, until one fails. Only the first wrong verdict can do harm, so
        each test may spend all of `RISK`. The model chooses only where the sequence starts, and sees no label for that.
        """
        if self.wrong is None:
            return np.searchsorted(self._bounds, levels, side="right")
        if not len(cuts := self._cuts(_TESTED_STEPS)):
            return np.zeros(len(levels), int)
        from scipy.stats import hypergeom

        (labels, errors), level = self._counts(cuts), levels[:, None]
        too_many = np.floor(level * cuts + 1e-9).astype(int) + 1
        p_values = np.where(
            labels > 0, hypergeom.cdf(errors, cuts, np.minimum(too_many, cuts), np.maximum(labels, 1)), 1
        )
        passes = (p_values <= RISK) | (too_many > cuts)
        due = len(self.wrong) * cuts / (~self.known).sum()
        leeway = (level - np.cumsum(self.chances[self._order])[cuts - 1] / cuts) * np.sqrt(due)
        possible = ((1 - level) ** (due / _ROOM) <= RISK) | (cuts == cuts[-1])
        skipped = np.arange(len(cuts)) < np.where(possible, leeway, -np.inf).argmax(axis=1)[:, None]
        return (cuts * (np.cumprod(passes | skipped, axis=1) * ~skipped)).max(axis=1)
