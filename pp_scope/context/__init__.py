"""Which columns are context, and whose meaning changes with them (Turney, 1996)."""

from typing import TYPE_CHECKING

from pp_scope.context.analysis import identify
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.scopes import ScopeRanking, rank_scopes
from pp_scope.lazy import lazy_names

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

# The learners need scikit-learn, which an analysis should not wait for.
_HOMES = {
    "ContextClassifier": "learner",
    "ContextualExpander": "strategies",
    "ContextualNormaliser": "strategies",
    "ContextualWeighter": "strategies",
}
__getattr__ = lazy_names(__name__, _HOMES)
