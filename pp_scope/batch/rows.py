"""Moved to `scope.rows`."""

from pp_scope.scope.rows import POOLED as POOLED
from pp_scope.scope.rows import SEPARATOR as SEPARATOR
