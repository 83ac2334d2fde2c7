"""Serving: further rows of an adapted scope, one by one, from its learned weights. Imports no JAX.

It speaks scikit-learn's protocol without its base classes, whose import would slow a server's start.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.alignment import Alignment
from pp_scope.features.inputs import reusable
from pp_scope.features.kinds import Classifier, Data, Labels, Mask, PerRow
from pp_scope.features.labels import as_labels
from pp_scope.features.outside import OutsideArguments
from pp_scope.io.output import PathLike
from pp_scope.learning.calibration import Calibration
from pp_scope.learning.linear import Linear
from pp_scope.learning.one_text import OneText
from pp_scope.learning.placement import Placer
from pp_scope.learning.trained import Trained
from pp_scope.network import Floats

if TYPE_CHECKING:
    from sklearn.utils import Tags


@dataclass(eq=False, repr=False)
class Predictor:
    """A fitted scikit-learn classifier that is never refitted, like a ``FrozenEstimator``.

    logits = calibration.after(calibration.before(flat + update) + local).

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

    def __repr__(self) -> str:
        local = len(self.local.features) if self.local else 0
        return f"Predictor({len(self.classes_)} classes, {local} local features)"

    @property
    def n_features_in_(self) -> int:
        """The number of columns that it reads."""
        return self.model.schema.width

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
        if (proba := self._one_text(X := reusable(X))) is not None:
            return proba
        rows = self.model.read(X)
        alignment = Alignment.of(X, rows.n_rows)
        logits = self.model.logits(rows, self.model.outside(X, given, alignment))
        issue((*alignment.notices, *map(ScopeWarning, rows.notices)))
        if self.update:
            logits = logits + self.update.logits(rows)
        if self.placer:
            logits, weights = self.placer.logits(rows, logits)
            return softmax(self.calibration.after(self.calibration.before(logits, weights), weights), axis=1)
        if not self.local:
            return softmax(logits, axis=1)
        features = self.local.features.transform(rows)
        return self._adapted(logits, features @ self.local.weights + self.local.intercept, np.diff(features.indptr) > 0)

    def _adapted(self, flat: Floats, local: Floats, has_local: Mask) -> Floats:
        inside = has_local.astype(float)
        logits = self.calibration.before(flat, inside) + inside[:, None] * local
        return softmax(self.calibration.after(logits, inside), axis=1)

    def _one_text(self, X: Data) -> Floats | None:
        """The same by a shorter way, where X is one text and the model reads only its words."""
        schema, flat = self.model.schema, self.model.recipe.flat
        if not (isinstance(X, list) and len(X) == 1 and isinstance(X[0], str)) or self.from_base or flat is None:
            return None
        linears = [each for each in (flat, self.update, self.local) if each]
        if schema.embedder or schema.columns != schema.text[:1] or not all(map(OneText.serves, linears)):
            return None
        if schema.blank or not (text := OneText(X[0])).has_words:
            return None
        logits = text.logits(flat)[0] + (text.logits(self.update)[0] if self.update else 0.0)
        if not self.local:
            return softmax(logits, axis=1)
        local, held = text.logits(self.local)
        return self._adapted(logits, local, np.array([held]))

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

    def score(self, X: Data, y: PerRow, sample_weight: PerRow | None = None) -> float:
        """The accuracy of `predict`."""
        from sklearn.metrics import accuracy_score

        predicted = self.predict(X)
        (rows := Alignment.of(X, len(predicted))).check_order(y, "y")
        issue(rows.notices)
        return float(accuracy_score(as_labels(y, len(predicted)), predicted, sample_weight=sample_weight))

    def fit(self, X: Data, y: PerRow | None = None, **ignored: Any) -> Predictor:
        """Changes nothing, so that a pipeline or a calibrator can be fitted around it."""
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """None: all is learned."""
        return {}

    def set_params(self, **params: Any) -> Predictor:
        """Refuses any, since nothing would change."""
        if params:
            raise InputError(f"a predictor is never refitted, so it has no parameter {next(iter(params))!r} to set")
        return self

    def __sklearn_clone__(self) -> Predictor:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(sparse=True, string=not self.model.schema.is_matrix)
        return Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags(), input_tags=inputs)

    def save(self, path: PathLike) -> None:
        """Write the weights alone, and a mixture's landmarks. `pp_scope.load` opens the file."""
        storage.save(path, "predictor", self)

    def use_base(self, base: Classifier) -> None:
        """Give a loaded predictor the classifier that its scope was adapted on top of."""
        self.model = self.model.given(base)
