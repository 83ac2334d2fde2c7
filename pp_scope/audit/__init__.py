"""Check EP against a sampler and enumeration. Importing this package imports no backend."""

from pp_scope.audit.result import Audit, Audits, audit_each, choose_scopes
from pp_scope.audit.run import audit

__all__ = ["Audit", "Audits", "audit", "audit_each", "choose_scopes"]
