"""Which rows a person should see, so that the others have no more than a given error."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from pp_scope.errors import InputError
from pp_scope.features.kinds import Integers, Mask
from pp_scope.network import Floats

#: With random labels, the bound fails with at most this probability.
RISK = 0.1
#: The shares of the rows that random labels can vouch for, and the points of a curve that has none.
_TESTED_STEPS, _CURVE_STEPS = 20, 100


@dataclass(frozen=True)
class Review:
    """Rows pass in the order of their ``chances`` of being wrong.

    ``known`` marks the rows whose labels were given, which always pass, and ``barred`` those that never do. ``wrong``
    has an entry for each of the other rows that was drawn at random and labelled; with None, the chances are believed.
    """

    chances: Floats
    known: Mask
    barred: Mask
    wrong: Mapping[int, bool] | None = None

    def marks(self, max_error: float) -> Mask:
        """The rows for review. One that a random label has shown to be wrong is always among them."""
        if not (isinstance(max_error, Real) and 0 <= max_error <= 1):
            raise InputError(f"`max_error` must be a share from 0 to 1, such as 0.05; got {max_error!r}")
        review = ~self.known
        review[self._order[: self._passing(max_error)]] = False
        review[[row for row, wrong in (self.wrong or {}).items() if wrong and max_error < 1]] = True
        return review

    def curve(self) -> pd.DataFrame:
        """See `Scope.review_curve`."""
        known, steps = self.known.sum(), self._steps
        if self.wrong is None:
            steps = steps.loc[self._cuts(_CURVE_STEPS)]
        rows = known + steps.index
        shares = steps.assign(error=steps["error"] * steps.index / rows).reset_index(drop=True)
        return pd.DataFrame({"automated": rows / len(self.chances), "rows": rows}).join(shares)

    def shortfall(self, max_error: float) -> str | None:
        """If no row passes, a sentence that says so, and what would let half of them."""
        if not len(self._order) or self._passing(max_error):
            return None
        who = "No row can meet" if self.wrong is None else f"{len(self.wrong):,} random label(s) cannot vouch for"
        cause = f"{who} an error of {100 * max_error:.3g}%, so all go to review."
        if (half := self.curve().query("2 * automated >= 1")).empty:
            return cause
        return f"{cause} Allowing {np.ceil(100 * half['max_error'].min() - 1e-6):.0f}% would automate half of them."

    @cached_property
    def _order(self) -> Integers:
        """The rows that may pass. Ties are shuffled, since the order of a file may follow its classes."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(~self.known & ~self.barred))
        return rows[np.argsort(self.chances[rows], kind="stable")]

    def _passing(self, max_error: float) -> int:
        """The number of rows that pass, besides the known ones."""
        return max(self._steps.index[self._steps["max_error"] <= max_error], default=0)

    def _cuts(self, steps: int) -> Integers:
        return np.unique(-(-np.arange(1, steps + 1) * len(self._order) // steps))[: len(self._order)]

    @cached_property
    def _steps(self) -> pd.DataFrame:
        """For each number of rows that may pass, their ``error``, and the least ``max_error`` that passes them.

        Without labels, that is their expected errors plus one standard deviation.
        """
        if self.wrong is not None and len(self._order):
            return self._tested(self.wrong)
        chances, rows = self.chances[self._order], np.arange(1, len(self._order) + 1)
        bounds = (np.cumsum(chances) + np.sqrt(np.cumsum(chances * (1 - chances)))) / (self.known.sum() + rows)
        least = np.minimum.accumulate(np.minimum(bounds, 1)[::-1])[::-1]
        return pd.DataFrame({"error": np.cumsum(chances) / rows, "max_error": least}, rows)

    def _tested(self, wrong: Mapping[int, bool]) -> pd.DataFrame:
        """Learn then Test (Angelopoulos et al., 2021): ever larger shares get an exact test, until one fails.

        Only the first wrong verdict can do harm, so each test may spend all of `RISK`. The sequence starts at the share
        whose bound the model expects to be lowest. That depends on no label and on no ``max_error``, so a larger
        ``max_error`` never passes fewer rows. Smaller shares are not tested, and nothing is claimed of them.
        """
        cuts = self._cuts(_TESTED_STEPS)
        due = max(len(wrong), 1) * cuts / (~self.known).sum()
        expected = due * np.cumsum(self.chances[self._order])[cuts - 1] / cuts
        cuts = cuts[np.argmin(betaincinv(expected + 1, due - expected + 1e-9, 1 - RISK)) :]
        seen = pd.Series(wrong, dtype=float).reindex(self._order)
        labels, errors = np.cumsum([seen.notna(), seen == 1], axis=1)[:, cuts - 1]
        bounds = np.maximum.accumulate(list(map(_most_wrong, cuts, labels, errors)) / cuts)
        measured = errors / np.where(labels > 0, labels, np.nan)
        return pd.DataFrame({"error": measured, "max_error": bounds, "random_labels": labels}, cuts)


def _most_wrong(rows: int, labels: int, errors: int) -> int:
    """The most wrong rows that the exact hypergeometric test leaves possible, if ``labels`` of them show ``errors``.

    The test's p-value for m more errors among the unlabelled rows is the chance that a beta-binomial is m or more.
    """
    from scipy.stats import betabinom  # Serving imports this module, and scipy.stats is slow to load.

    if errors == labels:
        return rows
    chances = betabinom.pmf(np.arange(rows - labels + 1), rows - labels, errors + 1, labels - errors)
    return errors + int(np.searchsorted(np.cumsum(chances), 1 - RISK))
