"""Classify a new scope by learning its unseen features, with no new labels."""

from typing import TYPE_CHECKING

from pp_scope.lazy import lazy_names

if TYPE_CHECKING:
    from pp_scope.errors import InputError, ScopeWarning
    from pp_scope.estimator import ScopeClassifier
    from pp_scope.inference import Posterior, infer
    from pp_scope.network import Network
    from pp_scope.persistence import load
    from pp_scope.scope import Scope
    from pp_scope.streams import Stream

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Network",
    "Posterior",
    "Scope",
    "ScopeClassifier",
    "ScopeWarning",
    "Stream",
    "infer",
    "load",
]

# Names resolve on first use, so that `pp-scope --help` and serving import only what they need.
_HOMES = {
    "InputError": "errors",
    "Network": "network",
    "Posterior": "inference",
    "Scope": "scope",
    "ScopeClassifier": "estimator",
    "ScopeWarning": "errors",
    "Stream": "streams",
    "infer": "inference",
    "load": "persistence",
}
__getattr__ = lazy_names(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
