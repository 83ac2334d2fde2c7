"""Which columns are context, and whose meaning changes with them (Turney, 1996)."""

from typing import TYPE_CHECKING

import lazy_loader

from pp_scope.context.analysis import identify
from pp_scope.context.files import TableFindings, analyse_table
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
    "TableFindings",
    "analyse_table",
    "identify",
    "rank_scopes",
]

# The learners need scikit-learn, which an analysis should not wait for.
_HOMES = {
    "learner": ["ContextClassifier"],
    "strategies": ["ContextualExpander", "ContextualNormaliser", "ContextualWeighter"],
}
__getattr__ = lazy_loader.attach(__name__, submod_attrs=_HOMES)[0]
