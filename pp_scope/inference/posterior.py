"""Moved."""

from pp_scope.inference import Centres, Posterior, Status, outside_trusted_range, trusted_strength  # noqa: F401
