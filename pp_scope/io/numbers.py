"""Moved: import these from their new homes."""

from pp_scope.io.cells import parse_number as parse_number
