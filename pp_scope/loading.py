"""Opening a saved file, whatever it holds."""

from __future__ import annotations

from typing import Any

from pp_scope import storage
from pp_scope.errors import InputError
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Classifier
from pp_scope.io.output import PathLike
from pp_scope.learning.tags.planner import Tagging
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope
from pp_scope.scope.tags.predictor import NO_OUTSIDE, TagPredictor
from pp_scope.scope.tags.result import TagScope


def load(path: PathLike, *, base: Classifier | None = None, embeddings: EmbeddingSource | None = None) -> Any:
    """Open a saved ``ScopeClassifier``, ``Scope`` or ``Predictor``, or their like for tags.

    A file holds no code. Pass your own classifier again as ``base``, and your embedding function as ``embeddings``,
    which also takes the new place of an embedding model's folder. It must give the vectors that it gave before.
    """
    kind, fields = storage.read(path)
    if kind == "stream-state":
        from pp_scope.streams.state import State

        return State(**fields)
    serving = fields["predictor"].fields if kind.endswith("scope") else fields
    tagged = isinstance(serving["model"].recipe, Tagging)
    if tagged and base is not None:
        raise InputError(NO_OUTSIDE)
    serving["model"] = serving["model"].given(base, embeddings)
    if kind == "classifier":  # It imports scikit-learn, and serving does without that.
        from pp_scope.estimator import ScopeClassifier
        from pp_scope.tagger import TagClassifier

        given = {name: value for name, value in (("base", base), ("embeddings", embeddings)) if value is not None}
        return (TagClassifier if tagged else ScopeClassifier).from_record(**fields).set_params(**given)
    predictor = (TagPredictor if tagged else Predictor)(**serving)
    if kind == "predictor":
        return predictor
    fields["predictor"] = predictor
    return (TagScope if tagged else Scope)(**fields)
