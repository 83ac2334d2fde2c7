"""Which columns are context, and whose meaning changes with them (Turney, 1996)."""

from pp_scope.context.analysis import identify
from pp_scope.context.files import analyse_table
from pp_scope.context.findings import ContextAnalysis
from pp_scope.context.learner import ContextClassifier
from pp_scope.context.scopes import rank_scopes
from pp_scope.context.strategies import ContextualExpander, ContextualNormaliser, ContextualWeighter

__all__ = [
    "ContextAnalysis",
    "ContextClassifier",
    "ContextualExpander",
    "ContextualNormaliser",
    "ContextualWeighter",
    "analyse_table",
    "identify",
    "rank_scopes",
]
