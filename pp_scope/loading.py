"""Opening a saved file, whatever it holds."""

from __future__ import annotations

from typing import Any

from pp_scope import storage
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Classifier
from pp_scope.io.output import PathLike
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope


def load(path: PathLike, *, base: Classifier | None = None, embeddings: EmbeddingSource | None = None) -> Any:
    """Open a saved ``ScopeClassifier``, ``Scope`` or ``Predictor``.

    A file holds no code. Pass your own classifier again as ``base``, and your embedding function as ``embeddings``,
    which also takes the new place of an embedding model's folder. It must give the vectors that it gave before.
    """
    kind, fields = storage.read(path)
    if kind == "stream-state":
        from pp_scope.streams.state import State

        return State(**fields)
    serving = fields["predictor"].fields if kind == "scope" else fields
    serving["model"] = serving["model"].given(base, embeddings)
    if kind == "classifier":
        from pp_scope.estimator import ScopeClassifier  # which imports scikit-learn, and serving does without that

        given = {"base": base} | ({} if embeddings is None else {"embeddings": embeddings})
        return ScopeClassifier.from_record(**fields).set_params(**given)
    predictor = Predictor(**serving)
    if kind == "predictor":
        return predictor
    fields["predictor"] = predictor
    return Scope(**fields)
