"""Moved to `io.table`."""

from pp_scope.io.table import as_times as as_times
