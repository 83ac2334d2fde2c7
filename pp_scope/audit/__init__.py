"""Check EP against NUTS and enumeration on one network. Importing this package imports no backend."""

from pp_scope.audit.result import Audit
from pp_scope.audit.run import audit
from pp_scope.audit.verdict import Verdict

__all__ = ["Audit", "Verdict", "audit"]
