"""Compare methods on labelled data, one held-out scope at a time."""

from pp_scope.evaluation.comparison import Comparison, compare
from pp_scope.evaluation.methods import METHODS

__all__ = ["METHODS", "Comparison", "compare"]
