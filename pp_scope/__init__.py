"""Classify a new scope by learning its unseen features, with no new labels."""

from typing import TYPE_CHECKING

import lazy_loader

from pp_scope.version import __version__ as __version__

if TYPE_CHECKING:
    from pp_scope.errors import InputError, ScopeWarning
    from pp_scope.estimator import ScopeClassifier
    from pp_scope.features.embeddings import EmbeddingModel
    from pp_scope.inference import Posterior, infer
    from pp_scope.loading import load
    from pp_scope.network import Network
    from pp_scope.scope.result import Scope
    from pp_scope.scope.tags.result import TagScope
    from pp_scope.streams import Stream
    from pp_scope.tagger import TagClassifier

__all__ = [
    "EmbeddingModel",
    "InputError",
    "Network",
    "Posterior",
    "Scope",
    "ScopeClassifier",
    "ScopeWarning",
    "Stream",
    "TagClassifier",
    "TagScope",
    "infer",
    "load",
]

# Names resolve on first use, so that `pp-scope --help` and serving import only what they need.
_HOMES = {
    "errors": ["InputError", "ScopeWarning"],
    "features.embeddings": ["EmbeddingModel"],
    "network": ["Network"],
    "inference": ["Posterior", "infer"],
    "scope.result": ["Scope"],
    "estimator": ["ScopeClassifier"],
    "scope.tags.result": ["TagScope"],
    "tagger": ["TagClassifier"],
    "streams": ["Stream"],
    "loading": ["load"],
}
__getattr__ = lazy_loader.attach(__name__, submod_attrs=_HOMES)[0]


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
