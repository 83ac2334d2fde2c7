"""Compare methods on labelled data, one held-out scope at a time; and score predictions on later labels."""

from pp_scope.evaluation.comparison import compare
from pp_scope.evaluation.files import compare_files
from pp_scope.evaluation.later import Scores, score
from pp_scope.evaluation.methods import METHODS
from pp_scope.evaluation.result import Comparison

__all__ = ["METHODS", "Comparison", "Scores", "compare", "compare_files", "score"]
