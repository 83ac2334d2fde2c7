"""A linear score over named features: γ, and anything else that is added to the logits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from scipy import sparse

from pp_scope.features.blocks import FeatureRows, as_dense, is_full
from pp_scope.features.kinds import Integers
from pp_scope.features.threads import at_once
from pp_scope.features.weighting import FeatureMap
from pp_scope.learning.spelling import Spelled, Spelling, times
from pp_scope.network import Floats


@dataclass(frozen=True)
class Terms:
    """A `Linear`'s logits for some rows, and the features that they came from."""

    logits: Floats
    features: sparse.csr_array
    spelled: tuple[Spelled, ...]

    def take(self, rows: Integers) -> Terms:
        """Those of these rows."""
        return Terms(self.logits[rows], self.features[rows], tuple(each.take(rows) for each in self.spelled))


@dataclass(frozen=True)
class Linear:
    """logits = features(rows) @ weights + intercept, with a column for each class even when there are two.

    Each of ``spellings`` adds what the spelling of a block's words says. A row that holds no feature at all gets
    the logits ``prior``, if there are any.
    """

    features: FeatureMap
    weights: Floats  # (features, K)
    intercept: Floats  # (K,)
    spellings: tuple[Spelling, ...] = ()
    prior: Floats | None = None  # (K,)

    def terms(self, rows: FeatureRows) -> Terms:
        """The logits of these rows, with their parts."""
        steps: list[Callable[[], Any]] = [partial(self.features.transform, rows)]
        steps += [partial(spelling.read, rows.blocks[spelling.block]) for spelling in self.spellings]
        features, *spelled = at_once(steps, rows.n_rows)
        product = as_dense(features) @ self.weights if is_full(features) else times(features, self.weights)
        logits = sum((times(each.values, each.weights) for each in spelled), product + self.intercept)
        if self.prior is not None:
            logits[rows.empty] = self.prior
        return Terms(logits, features, tuple(spelled))

    def logits(self, rows: FeatureRows) -> Floats:
        """Of shape (n, K)."""
        return self.terms(rows).logits


def as_scores(logits: Floats) -> Floats:
    """Logits, or weights on them, in a Network's shape: half the log-odds when there are two classes."""
    return (logits[..., 1] - logits[..., 0]) / 2 if logits.shape[-1] == 2 else logits


def penalty(C: float) -> dict[str, Any]:
    """LogisticRegression's argument for the inverse penalty C. scikit-learn 1.10 replaces C by alpha = 1 / C."""
    from sklearn.linear_model import LogisticRegression

    return {"alpha": 1 / C} if "alpha" in LogisticRegression().get_params() else {"C": C}
