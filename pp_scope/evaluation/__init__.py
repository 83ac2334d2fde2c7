"""Compare methods on labelled data, one held-out scope at a time; and score predictions on later labels."""

from pp_scope.evaluation.comparison import compare, compare_files
from pp_scope.evaluation.later import score

__all__ = ["compare", "compare_files", "score"]
