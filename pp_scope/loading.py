"""Opening a saved file, whatever it holds."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from pp_scope import storage
from pp_scope.errors import InputError
from pp_scope.features.embeddings import EmbeddingSource
from pp_scope.features.kinds import Classifier
from pp_scope.io.output import PathLike
from pp_scope.scope.live import Live
from pp_scope.scope.predictor import Predictor
from pp_scope.scope.result import Scope


def load(
    path: PathLike,
    *,
    base: Classifier | None = None,
    embeddings: EmbeddingSource | None = None,
    estimator: Classifier | None = None,
) -> Any:
    """Open a saved ``ScopeClassifier``, ``TagClassifier``, ``Scope``, ``Predictor`` or ``Live``.

    A file holds no code. Pass your own classifier again as ``base``, or a model's fitted ``estimator_`` as
    ``estimator``; and your embedding function as ``embeddings``, which also takes the new place of an embedding model's
    folder. It must give the vectors that it gave before.
    """
    kind, fields = storage.read(path)
    if kind == "stream-state":
        return SimpleNamespace(**fields)
    serving = fields["predictor"].fields if "predictor" in fields else fields
    if (base if serving["model"].estimated else estimator) is not None:
        raise InputError(
            "pass `estimator` if the model was fitted with one, and `base` if it adapts a ready classifier"
        )
    serving["model"] = model = serving["model"].given(estimator if base is None else base, embeddings)
    if kind == "classifier":  # It imports scikit-learn, and serving does without that.
        from pp_scope.estimator import ScopeClassifier, TagClassifier

        parameters, embedder = fields.pop("parameters"), model.schema.embedder
        parameters["embeddings"] = embedder and embedder.source if embeddings is None else embeddings  # the one in use
        if not model.target.exclusive:
            return TagClassifier(**parameters)._adopt(**fields)
        return ScopeClassifier(**parameters | {"base": base, "estimator": estimator})._adopt(**fields)
    fields["predictor"] = predictor = Predictor(**serving)
    if kind != "scope":
        return Live(predictor, fields["memory"]) if kind == "live" else predictor
    for name in ("empty", "aside"):  # Older files lack these masks.
        if fields.get(name) is None:
            fields[name] = np.zeros(len(fields["proba"]), bool)
    return Scope(**fields)
