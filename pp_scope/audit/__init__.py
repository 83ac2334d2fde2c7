"""Check EP against a sampler and enumeration. Importing this package imports no backend."""

from pp_scope.audit.result import Audit
from pp_scope.audit.run import audit
from pp_scope.audit.several import Audits, audit_each, choose_scopes
from pp_scope.audit.verdict import Verdict

__all__ = ["Audit", "Audits", "Verdict", "audit", "audit_each", "choose_scopes"]
