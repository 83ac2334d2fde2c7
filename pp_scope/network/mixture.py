"""Moved."""

from pp_scope.inference.mixture import given, left_out, log_densities, quick_messages  # noqa: F401
