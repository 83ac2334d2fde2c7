"""Moved."""

from pp_scope.network import Floats  # noqa: F401
