"""The scikit-learn face for tags."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from pp_scope.errors import InputError, issue
from pp_scope.estimator import ScopeClassifier
from pp_scope.features.alignment import Alignment
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.inputs import as_inputs, has_named_columns, reusable
from pp_scope.features.kinds import Data, Integers, PerRow
from pp_scope.features.outside import OutsideArguments
from pp_scope.features.tags import as_lists, exact_share
from pp_scope.io.progress import Progress, silent
from pp_scope.network import Floats
from pp_scope.scope.adapter import Adapter
from pp_scope.scope.parameters import LocalColumns
from pp_scope.scope.tags.fitting import fit_tags


class TagClassifier(ScopeClassifier):
    """A `ScopeClassifier` for rows that have any number of tags. `adapt` returns a `TagScope`.

    ``y`` holds a list or a set for each row, or a text such as "billing; login"; or it is an indicator matrix or
    frame, or a frame with one tag in each cell. An empty list is a row with no tag, and a missing value is no label.
    ``known_labels`` takes the same forms, and {tag: True or False} for a row of which only some tags are known.

    Parameters
    ----------
    class_weight
        {tag: weight} says how much worse it is to miss that tag than usual, and lowers its threshold to match.
        "balanced" sets the thresholds for macro-F1, under which a rare tag counts as much as a common one.

    The other parameters are those of `ScopeClassifier`, and ``preset`` is "auto" or "flat".

    Attributes
    ----------
    classes_
        The tags, in the order of the columns of `predict` and `predict_proba`.
    thresholds_
        The probability from which a row has each tag, as held-out rows advised.
    """

    base = estimator = options = None
    zero_shot = False

    def __init__(
        self,
        preset: str = "auto",
        *,
        strength: float | None = None,
        local_columns: LocalColumns | None = None,
        text_columns: Sequence[str] | None = None,
        categorical_columns: Sequence[str] | None = None,
        vector_columns: Sequence[str] | None = None,
        embeddings: EmbeddingSource | None = None,
        C: float | None = None,
        class_weight: Mapping[Hashable, float] | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.preset = preset
        self.strength = strength
        self.local_columns = local_columns
        self.text_columns = text_columns
        self.categorical_columns = categorical_columns
        self.vector_columns = vector_columns
        self.embeddings = embeddings
        self.C = C
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    @classmethod
    def from_names(cls, *names: Any, **parameters: Any) -> TagClassifier:
        """Not for tags: names cannot say how many a row has."""
        raise InputError("tags need training rows, since their names cannot say how many a row has")

    @property
    def thresholds_(self) -> Floats:
        """The probability from which a row has each tag."""
        tagging = self._ready(OutsideArguments()).tagging
        assert tagging is not None
        return tagging.thresholds

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Any,
        scopes: PerRow | None = None,
        sample_weight: PerRow | None = None,
        *,
        times: PerRow | None = None,
        progress: Progress | None = None,
        exact_labels: bool | None = None,
    ) -> TagClassifier:
        """Learn all the tags from texts, a table or a matrix. The arguments are those of `ScopeClassifier.fit`."""
        inputs = as_inputs(X := reusable(X))
        rows = Alignment.of(X, inputs.shape[0])
        given = y, scopes, sample_weight, times, progress or silent, exact_labels
        model, with_scopes = fit_tags(self._parameters(), inputs, rows, *given)
        self._adopt(model, with_scopes, {}, feature_names=list(inputs.columns) if has_named_columns(X) else None)
        issue(rows.notices)
        return self

    def predict(self, X: Data, scopes: PerRow | None = None, *, method: str = "ep") -> Integers:  # type: ignore[override]
        """An indicator matrix, as in scikit-learn: 1 where `predict_proba` reaches the tag's threshold."""
        return (self._predict(X, scopes, OutsideArguments(), method).proba >= self.thresholds_).astype(np.intp)

    def predict_tags(self, X: Data, scopes: PerRow | None = None, *, method: str = "ep") -> list[list[Any]]:
        """`predict`, as a list of tags for each row."""
        return as_lists(self.predict(X, scopes, method=method) > 0, self.classes_)

    def score(self, X: Data, y: PerRow, sample_weight: PerRow | None = None, scopes: PerRow | None = None) -> float:
        """The share of the rows whose tags are all right, which is scikit-learn's accuracy for several labels."""
        chosen = self.predict(X, scopes)
        share = exact_share(y, chosen, self.classes_, rows := Alignment.of(X, len(chosen)), sample_weight)
        issue(rows.notices)
        return share

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        return tags

    def __sklearn_clone__(self) -> TagClassifier:
        """As usual, except that a model behind ``embeddings`` is not copied."""
        bare = copy.copy(self).set_params(embeddings=None)
        return super(ScopeClassifier, bare).__sklearn_clone__().set_params(embeddings=self.embeddings)

    def to_record(self) -> dict[str, Any]:
        """What `save` writes."""
        record = super().to_record()
        del record["parameters"]["base"], record["parameters"]["estimator"]
        return record

    def _ready(self, given: OutsideArguments, method: str = "ep") -> Adapter:
        if not hasattr(self, "model_"):
            raise NotFittedError("this TagClassifier is not fitted yet: call fit")
        return super()._ready(given, method)
