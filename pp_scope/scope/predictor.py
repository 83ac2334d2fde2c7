"""Serving: further rows of an adapted scope, one by one, from its learned weights. Imports no JAX."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import reusable
from pp_scope.features.kinds import Classifier, Data, Labels, PerRow
from pp_scope.features.outside import OutsideArguments
from pp_scope.io.output import PathLike
from pp_scope.learning.calibration import Calibration
from pp_scope.learning.linear import Linear
from pp_scope.learning.measurements.placement import Placer
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats


@dataclass
class Predictor:
    """logits = calibration.after(calibration.before(flat + update) + local).

    ``local`` holds the posterior means, and its intercept the centring and the scope intercept. Like the
    network, it leaves out a row that has no local feature. With measurements, ``placer`` gives the logits instead.
    """

    model: Trained
    local: Linear | None = None
    update: Linear | None = None
    calibration: Calibration = field(default_factory=Calibration)
    from_base: bool = False
    base_accuracy: float | None = None
    placer: Placer | None = None

    @property
    def classes_(self) -> Labels:
        """The labels, in the order of the columns of `predict_proba`."""
        return self.model.classes

    def predict_proba(
        self,
        X: Data,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_logits: PerRow | None = None,
    ) -> Floats:
        """Each row's probabilities. The rows do not affect each other.

        If the scope was adapted on top of another model's answers, these rows need that model's answers too.
        """
        given = OutsideArguments(
            base_proba, base_labels, None if base_labels is None else self.base_accuracy, base_logits
        )
        if self.from_base != (bool(given) or self.model.base is not None):
            raise InputError(
                "this scope was adapted on top of another classifier: pass base_proba, or base to load(), "
                "or base_labels or base_logits"
                if self.from_base
                else "this scope was not adapted on top of base_proba, so it takes none"
            )
        rows = self.model.read(X := reusable(X))
        alignment = Alignment.of(X, rows.n_rows)
        logits = self.model.logits(rows, self.model.outside(X, given, alignment))
        for notice in (*alignment.notices, *map(ScopeWarning, rows.notices)):
            warnings.warn(notice, stacklevel=2)
        if self.update:
            logits = logits + self.update.logits(rows)
        if self.placer:
            logits, present = self.placer.logits(rows, logits)
            return softmax(
                self.calibration.after(self.calibration.before(logits, 1.0 * present), 1.0 * present), axis=1
            )
        if not self.local:
            return softmax(logits, axis=1)
        features = self.local.features.transform(rows)
        inside = (np.diff(features.indptr) > 0).astype(float)
        logits = self.calibration.before(logits, inside)
        logits += features @ self.local.weights + inside[:, None] * self.local.intercept
        return softmax(self.calibration.after(logits, inside), axis=1)

    def predict(
        self,
        X: Data,
        base_proba: PerRow | None = None,
        *,
        base_labels: PerRow | None = None,
        base_logits: PerRow | None = None,
    ) -> Labels:
        """The most probable class under `predict_proba`."""
        proba = self.predict_proba(X, base_proba, base_labels=base_labels, base_logits=base_logits)
        return self.classes_[proba.argmax(axis=1)]

    def save(self, path: PathLike) -> None:
        """Write the weights alone, and a mixture's landmarks. `pp_scope.load` opens the file."""
        storage.save(path, "predictor", self)

    def use_base(self, base: Classifier) -> None:
        """Give a loaded predictor the classifier that its scope was adapted on top of."""
        self.model = self.model.given(base)
