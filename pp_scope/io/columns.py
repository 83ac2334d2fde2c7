"""Moved: import these from their new homes."""

from pp_scope.features.columns import Columns as Columns
from pp_scope.features.columns import split_names as split_names
