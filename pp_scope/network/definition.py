"""Moved."""

from pp_scope.network import Network  # noqa: F401
