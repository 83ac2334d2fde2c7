"""Serving: further rows of an adapted scope, one by one, from its learned weights. Imports no JAX.

It speaks scikit-learn's protocol without its base classes, whose import would slow a server's start.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit

from pp_scope import storage
from pp_scope.errors import InputError, ScopeWarning, issue
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Data, Labels, Mask, PerRow
from pp_scope.features.outside import OutsideArguments
from pp_scope.io.output import PathLike
from pp_scope.learning.flat import Linear
from pp_scope.learning.model import Model
from pp_scope.learning.one_text import OneText
from pp_scope.learning.placement import Neighbourhoods, Placer
from pp_scope.learning.plan import Calibration
from pp_scope.network import Floats
from pp_scope.scope.dense import export
from pp_scope.scope.rows import Rows, accuracy

if TYPE_CHECKING:
    from sklearn.utils import Tags


@dataclass(eq=False, repr=False)
class Predictor:
    """A fitted scikit-learn classifier that is never refitted, like a ``FrozenEstimator``.

    logits = calibration.after(calibration.before(flat + update) + local).

    ``local`` holds the posterior means, and its intercept the centring and the scope intercept. Like the
    network, it leaves out a row that has no local feature. With measurements, ``placer`` gives the logits instead.
    The other fields are those of the scope's `Plan`.
    """

    model: Model
    local: Linear | None = None
    update: Linear | None = None
    calibration: Calibration = field(default_factory=Calibration)
    from_base: bool = False
    base_accuracy: float | None = None
    placer: Placer | None = None
    shift: dict[str, Floats] = field(default_factory=dict)
    neighbourhoods: Neighbourhoods | None = None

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

    @property
    def thresholds_(self) -> Floats:
        """For tags, the probability from which a row has each."""
        return self.model.target.thresholds

    @property
    def embeddings(self) -> EmbeddingSource | None:
        """The embedding model that it really uses."""
        return embedder.source if (embedder := self.model.schema.embedder) else None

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
        model = self.model
        if self.from_base != (bool(given) or (model.base is not None and not model.estimated)):
            raise InputError(
                "this scope was adapted on top of another classifier: pass base_proba, or base to load(), "
                "or base_labels or base_logits"
                if self.from_base
                else "this scope was not adapted on top of base_proba, so it takes none"
            )
        if (proba := self._one_text(X)) is not None:
            return proba
        parsed = Rows.parse(model, X, given)
        rows, terms = model.read(parsed.inputs, shift=self.shift)
        issue((*parsed.notices, *map(ScopeWarning, rows.notices)))
        rows = self.neighbourhoods.added(rows) if self.neighbourhoods else rows
        logits = model.logits(terms, parsed.outside) + (self.update.logits(rows) if self.update else 0.0)
        if self.placer:
            logits, inside = self.placer.logits(rows, logits)
            return self._adapted(logits, 0.0, inside > 0)
        if not self.local:
            return model.target.link(logits)
        features = self.local.features.transform(rows)
        return self._adapted(logits, features @ self.local.weights + self.local.intercept, np.diff(features.indptr) > 0)

    def _adapted(self, flat: Floats, local: Floats | float, has_local: Mask) -> Floats:
        inside = has_local.astype(float)
        logits = self.calibration.before(flat, inside) + inside[:, None] * local
        return self.model.target.link(self.calibration.after(logits, inside))

    def _one_text(self, X: Data) -> Floats | None:
        """The same by a shorter way, where X is one text and the model reads only its words."""
        model, schema, flat = self.model, self.model.schema, self.model.flat.linear
        if not (isinstance(X, list) and len(X) == 1 and isinstance(X[0], str) and schema.columns == schema.text[:1]):
            return None
        if self.from_base or model.estimated or model.paper or model.flat.informing or schema.embedder or schema.blank:
            return None
        linears = filter(None, (flat, self.update, self.local))
        if not (flat and all(map(OneText.serves, linears)) and (text := OneText(X[0])).has_words):
            return None
        logits = text.logits(flat)[0] + (text.logits(self.update)[0] if self.update else 0.0)
        if not self.local:
            return model.target.link(logits)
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
        """The most probable class under `predict_proba`; or for tags, an indicator matrix, as in scikit-learn."""
        proba = self.predict_proba(X, base_proba, base_labels=base_labels, base_logits=base_logits)
        return self.model.target.predictions(proba)

    def predict_tags(self, X: Data) -> list[list[Any]]:
        """`predict`, as a list of tags for each row."""
        return list(self.model.target.labels(self.predict_proba(X)))

    @property
    def decision_function(self) -> Callable[[Data], Floats]:
        """For tags, their log-odds less those of the thresholds. Scorers such as "roc_auc" rank rows by this."""
        cuts, tiny = logit(self.thresholds_), np.finfo(float).eps

        def decision_function(X: Data) -> Floats:  # Scorers go by its name.
            return logit(self.predict_proba(X).clip(tiny, 1 - tiny)) - cuts

        return decision_function

    def score(self, X: Data, y: PerRow, sample_weight: PerRow | None = None) -> float:
        """The accuracy of `predict`. With tags, a row is right if all of them are."""
        return accuracy(self.model.target, self.predict_proba(X), X, y, sample_weight)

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

        inputs, tagged = InputTags(sparse=True, string=not self.model.schema.is_matrix), not self.model.target.exclusive
        labels = TargetTags(required=False, multi_output=tagged)
        return Tags("classifier", labels, classifier_tags=ClassifierTags(multi_label=tagged), input_tags=inputs)

    def get_metadata_routing(self) -> Any:
        """What a pipeline with metadata routing may pass to it."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def to_onnx(self, path: PathLike) -> None:
        """Write `predict_proba` as an ONNX graph from "X" to "probabilities". It is for numeric columns."""
        export(self, path)

    def save(self, path: PathLike) -> None:
        """Write the weights alone, and a mixture's landmarks. `pp_scope.load` opens the file."""
        storage.save(path, "predictor", self)
