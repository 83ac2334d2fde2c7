"""Moved: import these from their new home."""

from pp_scope.cli.fit import classifier as classifier
from pp_scope.cli.fit import column_options as column_options
from pp_scope.cli.fit import model_options as model_options
