"""Moved."""

from pp_scope.audit.result import Audits  # noqa: F401
