"""Which columns are context, and whose meaning changes with them (Turney, 1996)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pp_scope.context.analysis import identify
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.scopes import ScopeRanking, rank_scopes

if TYPE_CHECKING:
    from pp_scope.context.learner import ContextClassifier
    from pp_scope.context.strategies import ContextualExpander, ContextualNormaliser, ContextualWeighter

__all__ = [
    "ContextAnalysis",
    "ContextClassifier",
    "ContextualExpander",
    "ContextualNormaliser",
    "ContextualWeighter",
    "ScopeRanking",
    "identify",
    "rank_scopes",
]


def __getattr__(name: str) -> Any:
    """The learners need scikit-learn, which an analysis should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "learner" if name == "ContextClassifier" else "strategies"
    return getattr(import_module(f"{__name__}.{home}"), name)
