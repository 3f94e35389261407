"""Measures the honest score of an unmodified script. `docs/audit.md` explains the method.

Imports `runtime.base`, `runtime.data`, `lint`, `reporters`, `project`, `parsing`, `documents`,
`catalog` and `model`.
"""

from leakguard.runtime.audit.audit_result import Audit
from leakguard.runtime.audit.driver import audit
from leakguard.runtime.audit.results import Alternative, AuditEstimate, Cause, Refusal, Shuffled

__all__ = ["Alternative", "Audit", "AuditEstimate", "Cause", "Refusal", "Shuffled", "audit"]
