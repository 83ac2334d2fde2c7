"""A linear score over named features: γ, and anything else that is added to the logits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pp_scope.features.blocks import FeatureRows
from pp_scope.features.weighting import FeatureMap
from pp_scope.network import Floats


@dataclass(frozen=True)
class Linear:
    """logits = features(rows) @ weights + intercept, with a column for each class even when there are two."""

    features: FeatureMap
    weights: Floats  # (features, K)
    intercept: Floats  # (K,)

    def logits(self, rows: FeatureRows) -> Floats:
        return self.features.transform(rows) @ self.weights + self.intercept


def as_scores(logits: Floats) -> Floats:
    """Logits, or weights on them, in a Network's shape: half the log-odds when there are two classes."""
    return (logits[..., 1] - logits[..., 0]) / 2 if logits.shape[-1] == 2 else logits


def penalty(C: float) -> dict[str, Any]:
    """LogisticRegression's argument for the inverse penalty C. scikit-learn 1.10 replaces C by alpha = 1 / C."""
    from sklearn.linear_model import LogisticRegression

    return {"alpha": 1 / C} if "alpha" in LogisticRegression().get_params() else {"C": C}
