"""Marks a repair as unsafe if it may break the program for some data.

A repair fits a step on fewer rows, and applies it to rows that it was not fitted on. The step may
then lack rows, return other columns, or return values outside its former range.
"""

from collections.abc import Iterable, Iterator

import libcst as cst

from leakguard.catalog import subset_fitting
from leakguard.catalog.methods import PRINT_CALLS
from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_argument,
    get_assignment_target,
    get_callee_name,
    get_keyword_argument,
    get_method_receiver,
    get_root_expression,
    has_starred_argument,
    is_constant,
    walk_tree,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.steps.consumers import CONVERSION_METHODS
from leakguard.fixes.steps.cross_validation import parse_cross_validation
from leakguard.fixes.steps.def_use import DefUseChain
from leakguard.fixes.steps.estimators import iter_component_calls, iter_model_calls
from leakguard.fixes.steps.step_types import FitStep, FormulaStep

_MAX_SAFE_COMPONENT_COUNT = 3
"""Every training set is assumed to have this many rows."""


def check_moved_steps(editor: SourceEditor, chain: DefUseChain, results: list[Expression]) -> None:
    """Check fitting `chain` on training rows. `results` are the values that it then affects."""
    program = editor.program
    for index, step in enumerate(chain.all_steps):
        later_uses = [
            later.data
            for later in chain.all_steps[index + 1 :]
            if not get_method_receiver(later.node, *CONVERSION_METHODS)
        ]
        if isinstance(step, FitStep):
            check_training_fit(editor, step.estimator or step.node, [*later_uses, *results])
        elif isinstance(step, FormulaStep) and (step.statistics or step.definitions):
            if any(isinstance(node, cst.Divide) for node in walk_tree(step.node)):
                editor.mark_unsafe(
                    f"{program.format_snippet(step.node)} divides by zero if a column is constant"
                    " in the training rows"
                )
            check_formula_range(editor, step, [*later_uses, *results])


def check_inner_folds(editor: SourceEditor, search: cst.Call) -> None:
    """Check fitting `search` on a subset of its rows. Decline if its `cv` may be row indices."""
    program = editor.program
    if cv := get_keyword_argument(search, "cv"):
        value = program.resolve_expression(cv)
        is_predefined = program.get_library_name(value) == "sklearn.PredefinedSplit"
        if is_predefined or not (program.get_call_kind(value) == "splitter" or is_constant(value)):
            raise RepairDeclinedError(
                f"the folds {program.format_snippet(cv)} may be invalid for a subset of the rows"
            )
    editor.mark_unsafe("the search's folds may need more rows or groups than a training set has")


def check_training_fit(
    editor: SourceEditor, estimator: Expression, results: list[Expression]
) -> None:
    """Check fitting the transformer or sampler `estimator` on a subset of its rows."""
    program = editor.program
    for call in iter_component_calls(program, estimator):
        if not _can_fit_any_subset(program, call):
            editor.mark_unsafe(f"{program.format_snippet(call)} may need more training rows")
        elif _has_variable_width(program, call) and (
            use := _find_sensitive_use(program, results, is_width_changed=True)
        ):
            editor.mark_unsafe(
                f"{program.format_snippet(call)} may return other columns than"
                f" {program.format_location(use)} expects"
            )
    check_transformer_range(editor, estimator, results)


def check_transformer_range(
    editor: SourceEditor, estimator: Expression, results: list[Expression]
) -> None:
    """Check applying `estimator` to rows that it was not fitted on."""
    program = editor.program
    names = {program.get_library_name(call) for call in iter_component_calls(program, estimator)}
    is_known = program.get_catalog_entry(program.find_constructor_call(estimator))
    if not is_known or names & {*subset_fitting.BOUNDED_SCALERS, "sklearn.minmax_scale"}:
        _check_range(editor, results)
        if names & subset_fitting.NON_NEGATIVE_CONSUMERS:
            editor.mark_unsafe(_format_range_reason(program, estimator))


def check_formula_range(editor: SourceEditor, step: FormulaStep, results: list[Expression]) -> None:
    calls = iter_component_calls(editor.program, step.node)
    if any(get_callee_name(call).endswith(("min", "max")) for call in calls):
        _check_range(editor, results)


def _check_range(editor: SourceEditor, results: list[Expression]) -> None:
    if use := _find_sensitive_use(editor.program, results, is_width_changed=False):
        editor.mark_unsafe(_format_range_reason(editor.program, use))


def _format_range_reason(program: ProgramIndex, use: Node) -> str:
    return (
        "held-out values may be outside the training range, which"
        f" {program.format_location(use)} may not accept"
    )


def _get_component_count(program: ProgramIndex, call: cst.Call) -> Expression | None:
    entry = program.get_catalog_entry(call)
    is_projection = entry and entry.role in subset_fitting.PROJECTION_ROLES
    count = (
        get_argument(call, 0, "n_components")
        if is_projection
        else get_keyword_argument(call, "n_components")
    )
    return program.resolve_expression(count) if count else None


def _is_small_count(count: Expression | None) -> bool:
    return isinstance(count, cst.Integer) and count.evaluated_value <= _MAX_SAFE_COMPONENT_COUNT


def _has_large_component_count(program: ProgramIndex, call: cst.Call) -> bool:
    count = _get_component_count(program, call)
    return not (count is None or isinstance(count, cst.Float) or _is_small_count(count))


def _can_fit_any_subset(program: ProgramIndex, call: cst.Call) -> bool:
    entry = program.get_catalog_entry(call)
    if entry is None or entry.kind not in ("transformer", "sampler", "model", "search"):
        return True
    if (
        has_starred_argument(call)
        or get_keyword_argument(call, *subset_fitting.SIZE_PARAMETERS)
        or _has_large_component_count(program, call)
    ):
        return False
    if entry.learns == "nothing":
        return entry.kind in ("transformer", "model") and not entry.tunes_penalty
    return program.get_library_name(call) in (
        subset_fitting.FIXED_WIDTH_TRANSFORMERS | subset_fitting.VARIABLE_WIDTH_TRANSFORMERS
    )


def _has_variable_width(program: ProgramIndex, call: cst.Call) -> bool:
    if program.get_library_name(call) in subset_fitting.VARIABLE_WIDTH_TRANSFORMERS:
        return not _is_small_count(_get_component_count(program, call))
    return get_keyword_argument(call, *subset_fitting.WIDTH_PARAMETERS) is not None


def _find_sensitive_use(
    program: ProgramIndex, results: Iterable[Expression], *, is_width_changed: bool
) -> Expression | None:
    """Return a use of `results` that is not known to accept another width, or another range."""
    for use in (use for result in results for use in _iter_uses(program, result)):
        call = program.get_enclosing_call(use)
        if program.get_attribute_access(use, "shape") or (
            call and get_callee_name(call) in (*PRINT_CALLS, "len")
        ):
            continue
        validation = parse_cross_validation(program, call)
        if validation:
            estimator = validation.estimator
        elif call and isinstance(call.func, cst.Attribute):
            estimator = call.func.value
        else:
            return use
        if not _can_accept_change(program, estimator, is_width_changed):
            return use
    return None


def _iter_uses(program: ProgramIndex, value: Expression) -> Iterator[Expression]:
    """Yield the reads of the variable that `value` binds or is assigned to, or else `value`."""
    if isinstance(value, cst.Name) and program.is_binding(value):
        yield from program.get_reads(value)
    elif name := program.find_target_name(value):
        yield from program.get_reads(name)
    elif (target := get_assignment_target(program.get_parent(value))) and (
        binding := program.get_unique_binding(get_root_expression(target))
    ):
        offset = program.get_end_offset(value)
        yield from (
            read for read in program.get_reads(binding) if program.get_start_offset(read) > offset
        )
    elif not isinstance(program.get_parent(value), cst.Expr):
        yield value


def _can_accept_change(
    program: ProgramIndex, estimator: Expression, is_width_changed: bool
) -> bool:
    calls = list(iter_model_calls(program, estimator))
    entries = [program.get_catalog_entry(call) for call in calls]
    if not entries or None in entries:
        return False
    if is_width_changed:
        return not any(
            entry and (entry.accumulates or entry.kind == "union") for entry in entries
        ) and not any(_has_large_component_count(program, call) for call in calls)
    names = (program.get_qualified_name(node) or "" for call in calls for node in walk_tree(call))
    return not any(
        f"{name.partition('.')[0]}.{name.rpartition('.')[2]}"
        in subset_fitting.NON_NEGATIVE_CONSUMERS
        for name in names
    )
