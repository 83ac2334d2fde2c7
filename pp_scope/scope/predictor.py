"""Serving: further rows of an adapted scope, one by one, from its learned weights. Imports no JAX."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from pp_scope.errors import InputError
from pp_scope.io.output import PathLike
from pp_scope.learning.calibration import Calibration
from pp_scope.learning.linear import Linear
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats
from pp_scope.storage import archive


@dataclass
class Predictor:
    """logits = calibration.after(calibration.before(flat + update) + local).

    ``local`` holds the posterior means, and its intercept the centring and the scope intercept. Like the
    network, it leaves out a row that has no local feature.
    """

    model: Trained
    local: Linear | None = None
    update: Linear | None = None
    calibration: Calibration = field(default_factory=Calibration)
    from_base: bool = False

    def predict_proba(self, X: Any, base_proba: Any = None) -> Floats:
        """Each row's probabilities. The rows do not affect each other."""
        if self.from_base != (base_proba is not None or self.model.base is not None):
            raise InputError(
                "this scope was adapted on top of another classifier: pass base_proba, or base to load()"
                if self.from_base
                else "this scope was not adapted on top of base_proba, so it takes none"
            )
        rows = self.model.read(X)
        logits = self.model.logits(rows, self.model.base_proba(X, base_proba))
        if self.update:
            logits = logits + self.update.logits(rows)
        if not self.local:
            return softmax(logits, axis=1)
        features = self.local.features.transform(rows)
        inside = np.diff(features.indptr) > 0
        logits = self.calibration.before(logits, inside)
        logits += features @ self.local.weights + inside[:, None] * self.local.intercept
        return softmax(self.calibration.after(logits, inside), axis=1)

    def predict(self, X: Any, base_proba: Any = None) -> Any:
        return self.model.classes[self.predict_proba(X, base_proba).argmax(axis=1)]

    def save(self, path: PathLike) -> None:
        """Write the weights alone, with nothing about single rows. `pp_scope.load` opens the file."""
        archive.save(self, path)

    def use_base(self, base: Any) -> None:
        self.model = self.model.with_base(base)
