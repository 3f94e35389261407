"""The repair functions, and the table that maps rule codes to them.

A repair takes a `SourceEditor` and the call at a finding's location. It returns a description of
its edit, or None if the code does not match its pattern. It raises `RepairDeclinedError` if the
code matches but the edit would be wrong, and calls `mark_unsafe` if that depends on the data.

May import `model`, `catalog`, `fixes.errors`, `fixes.code`, `fixes.steps` and libcst.
"""

from collections.abc import Callable

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.fit_reuse import reuse_fit_on_split, reuse_training_fit
from leakguard.fixes.repairs.nested_cv import replace_best_score
from leakguard.fixes.repairs.relocation import move_step
from leakguard.fixes.repairs.training_rows import restrict_fit_to_training_rows
from leakguard.model.findings import Finding

RepairFunction = Callable[[SourceEditor, cst.Call], str | None]

_FEATURE_REPAIRS = (reuse_fit_on_split, move_step, restrict_fit_to_training_rows)
REPAIRS: dict[str, tuple[RepairFunction, ...]] = {
    "LG101": _FEATURE_REPAIRS,
    "LG102": _FEATURE_REPAIRS,
    "LG201": _FEATURE_REPAIRS,
    "LG202": (reuse_training_fit,),
    "LG302": (move_step,),
    "LG401": (restrict_fit_to_training_rows,),
    "LG402": (replace_best_score,),
    "LG502": _FEATURE_REPAIRS,
}
_NO_MATCH_REASONS = {
    "LG202": "no earlier fit on the same columns of the training rows can be found",
    "LG302": "the duplicate rows do not come from a sampler",
    "LG401": "the search is not fitted on the inputs of a hold-out split",
    "LG402": "the search and its `best_score_` are not in one function, under one name",
}


def repair_finding(editor: SourceEditor, finding: Finding) -> str:
    cause = editor.program.find_expression_at(finding.place)
    if isinstance(cause, cst.Call):
        for repair in REPAIRS[finding.code]:
            if description := repair(editor, cause):
                return description
    raise RepairDeclinedError(
        _NO_MATCH_REASONS.get(finding.code, "no repair supports this form of the step")
    )
