"""Classify a new scope by learning its unseen features, with no new labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pp_scope.version import __version__ as __version__

if TYPE_CHECKING:
    from pp_scope.errors import InputError as InputError
    from pp_scope.errors import ScopeWarning as ScopeWarning
    from pp_scope.estimator import ScopeClassifier as ScopeClassifier
    from pp_scope.estimator import TagClassifier as TagClassifier
    from pp_scope.features.embeddings import EmbeddingModel as EmbeddingModel
    from pp_scope.inference import Posterior as Posterior
    from pp_scope.inference import infer as infer
    from pp_scope.loading import load as load
    from pp_scope.network import Network as Network
    from pp_scope.scope.result import Scope as Scope
    from pp_scope.scope.result import TagScope as TagScope
    from pp_scope.streams import Stream as Stream

# Names resolve on first use, so that `pp-scope --help` and serving import only what they need.
_HOMES = {
    "EmbeddingModel": ".features.embeddings",
    "InputError": ".errors",
    "Network": ".network",
    "Posterior": ".inference",
    "Scope": ".scope.result",
    "ScopeClassifier": ".estimator",
    "ScopeWarning": ".errors",
    "Stream": ".streams",
    "TagClassifier": ".estimator",
    "TagScope": ".scope.result",
    "infer": ".inference",
    "load": ".loading",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
