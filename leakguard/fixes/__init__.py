"""Automatic repair of leaks in source code. May import `lint` and the layers that it may import.

`code` indexes and edits a file, `steps` recognises preprocessing steps and traces their results,
and `repairs` rewrites the code. A repair is accepted only after the edited file is analysed again.
"""

from leakguard.fixes.planning import FileEdit, FixPlan, apply_fixes, plan_fixes

__all__ = ["FileEdit", "FixPlan", "apply_fixes", "plan_fixes"]
