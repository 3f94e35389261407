"""Replaces a fit or statistic on held-out rows with the one computed on the training rows."""

import libcst as cst

from leakguard.catalog.methods import REFIT_METHODS
from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    Node,
    get_callee_name,
    get_method_receiver,
    normalise_source,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.safety import check_formula_range, check_transformer_range
from leakguard.fixes.steps.counterparts import (
    find_training_counterpart,
    is_counterpart_pair,
    is_held_out,
)
from leakguard.fixes.steps.estimators import (
    find_fit_calls,
    find_fitted_uses,
    find_transform_results,
    require_movable_class,
    require_transform_support,
)
from leakguard.fixes.steps.fit_steps import get_data_argument
from leakguard.fixes.steps.formulas import (
    get_statistic_operand,
    parse_formula_step,
    suggest_statistic_name,
)
from leakguard.fixes.steps.step_types import FormulaStep

_TRANSFORMER_FIT_METHODS = ("fit", "fit_transform")
_REPAIR_DESCRIPTION = "reused the fit on the training rows"


def reuse_fit_on_split(editor: SourceEditor, cause: cst.Call) -> str | None:
    """Reuse the training fit if `cause` is fitted on the held-out subset of a split."""
    data = get_statistic_operand(editor.program, cause) or get_data_argument(cause)
    return reuse_training_fit(editor, cause) if data and is_held_out(editor.program, data) else None


def reuse_training_fit(editor: SourceEditor, cause: cst.Call) -> str | None:
    """Reuse the training fit in place of `cause`, which is known to learn from held-out rows."""
    program = editor.program
    if operand := get_statistic_operand(program, cause):
        return _reuse_statistic(editor, cause, operand)
    estimator, data = (
        get_method_receiver(cause, *_TRANSFORMER_FIT_METHODS),
        get_data_argument(cause),
    )
    if estimator is None or data is None:
        return None
    training_fit = find_training_counterpart(editor, _find_earlier_fits(program, cause), data)
    if training_fit is None:
        return None
    require_transform_support(program, estimator)
    name = _bind_fitted_estimator(editor, training_fit, cause)
    for refit in [*_find_intervening_refits(program, training_fit, cause), cause]:
        check_transformer_range(editor, estimator, find_transform_results(program, refit))
        _remove_refit(editor, refit, name)
    return _REPAIR_DESCRIPTION


def _get_fit_receiver(fit: cst.Call) -> Expression:
    return get_method_receiver(fit, *REFIT_METHODS) or fit


def _find_earlier_fits(program: ProgramIndex, refit: cst.Call) -> dict[cst.Call, Expression]:
    """Return the data of each fit that precedes `refit`.

    These are fits of the same variable or, if it has none, of an identical constructor call.
    """
    fits = {
        call: data
        for call in sorted(program.find_nodes(cst.Call), key=program.get_end_offset)
        if get_method_receiver(call, *_TRANSFORMER_FIT_METHODS)
        and (data := get_data_argument(call))
        and program.is_dominator(call, refit)
    }
    constructor = program.find_constructor_call(_get_fit_receiver(refit))
    return {
        call: data
        for call, data in fits.items()
        if _has_same_estimator_binding(program, call, refit)
    } or {
        call: data
        for call, data in fits.items()
        if constructor
        and (other := program.find_constructor_call(_get_fit_receiver(call)))
        and normalise_source(other) == normalise_source(constructor)
    }


def _has_same_estimator_binding(program: ProgramIndex, first: cst.Call, second: cst.Call) -> bool:
    binding = program.get_unique_binding(_get_fit_receiver(first))
    return binding is not None and binding is program.get_unique_binding(_get_fit_receiver(second))


def _find_intervening_refits(
    program: ProgramIndex, training_fit: cst.Call, refit: cst.Call
) -> list[cst.Call]:
    """Return the fits on other held-out rows between `training_fit` and `refit`.

    Such a fit, as on a validation set, overwrites the training fit, so it must be removed too.
    """
    refits = []
    for fit in find_fit_calls(program, _get_fit_receiver(training_fit)):
        is_between = program.can_run_between(fit, training_fit, refit) or (
            program.get_enclosing_function(fit) is not program.get_enclosing_function(training_fit)
        )
        if is_between and fit is not training_fit and fit is not refit:
            training_data, data = get_data_argument(training_fit), get_data_argument(fit)
            if not (
                training_data
                and data
                and get_method_receiver(fit, *_TRANSFORMER_FIT_METHODS)
                and is_counterpart_pair(program, training_data, data)
            ):
                raise RepairDeclinedError(
                    f"{program.format_snippet(_get_fit_receiver(fit))} is fitted on other data"
                    f" in between, at {program.format_location(fit)}"
                )
            refits.append(fit)
    return refits


def _bind_fitted_estimator(editor: SourceEditor, training_fit: cst.Call, refit: cst.Call) -> str:
    program, estimator = editor.program, _get_fit_receiver(training_fit)
    constructor = program.find_constructor_call(estimator)
    is_same_object = constructor is not None and constructor is program.find_constructor_call(
        _get_fit_receiver(refit)
    )
    if is_same_object or _has_same_estimator_binding(program, training_fit, refit):
        return program.render_source(_get_fit_receiver(refit))
    if other_uses := [
        use
        for use in find_fitted_uses(program, refit)
        if not program.get_method_call(use, "transform")
    ]:
        raise program.create_other_use_error(other_uses[0])
    if isinstance(estimator, cst.Name):
        program.require_stable_value(estimator, refit)
        return estimator.value
    if (name := program.get_assigned_name(training_fit)) and get_method_receiver(
        training_fit, "fit"
    ):
        if program.find_reaching_bindings(name, refit) != [name]:
            raise RepairDeclinedError(
                f"`{name.value}` is reassigned before the held-out rows are transformed"
            )
        return name.value
    statement = program.get_statement(training_fit)
    if program.get_enclosing_scopes(training_fit) != program.get_enclosing_scopes(statement):
        raise RepairDeclinedError(
            f"the estimator at {program.format_location(training_fit)}"
            " cannot be assigned to a variable"
        )
    _, entry = require_movable_class(program, estimator)
    new_name = editor.generate_unique_name(entry.role)
    editor.insert_lines_before(statement, [f"{new_name} = {program.render_source(estimator)}"])
    editor.replace_node(estimator, new_name)
    return new_name


def _remove_refit(editor: SourceEditor, fit: cst.Call, name: str) -> None:
    program, estimator, assigned_name = (
        editor.program,
        _get_fit_receiver(fit),
        editor.program.get_assigned_name(fit),
    )
    if get_method_receiver(fit, "fit_transform"):
        editor.replace_node(
            fit, f"{name}.transform({program.render_source(get_data_argument(fit) or fit)})"
        )
    elif isinstance(program.get_parent(fit), cst.Expr) or (
        assigned_name and assigned_name.value == name
    ):
        editor.insert_lines_before(
            program.get_statement(fit), editor.remove_statements(program.get_statement(fit))
        )
    else:
        editor.replace_node(fit, name)
    if program.render_source(estimator) != name:
        for use in find_fitted_uses(program, fit):
            if isinstance(use, cst.Name) and program.get_unique_binding(use) is not assigned_name:
                editor.replace_node(use, name)


def _reuse_statistic(editor: SourceEditor, cause: cst.Call, operand: Expression) -> str | None:
    """Rewrite `test.fillna(test.mean())` to use the mean that imputed the training rows."""
    program = editor.program
    if not (held_out_step := parse_formula_step(program, cause)) or held_out_step.definitions:
        return None
    candidates = {
        call: data
        for call in program.find_nodes(cst.Call)
        if get_callee_name(call) == get_callee_name(cause)
        and (data := get_statistic_operand(program, call))
        and program.is_dominator(call, held_out_step.node)
    }
    training_step = parse_formula_step(
        program, find_training_counterpart(editor, candidates, operand)
    )
    if training_step is None or training_step.definitions:
        return None
    check_formula_range(editor, held_out_step, [held_out_step.node])
    return _share_statistics(editor, training_step, held_out_step)


def _share_statistics(
    editor: SourceEditor, training_step: FormulaStep, held_out_step: FormulaStep
) -> str:
    program = editor.program

    def render_template(formula: FormulaStep, node: Node) -> str:
        return "".join(program.render_source(node, dict.fromkeys(formula.data_reads, "_")).split())

    statement = program.get_statement(training_step.node)
    is_same_formula = render_template(training_step, training_step.node) == render_template(
        held_out_step, held_out_step.node
    )
    is_same_scope = (
        program.get_enclosing_scopes(training_step.node)
        == program.get_enclosing_scopes(statement)
        == program.get_enclosing_scopes(held_out_step.node)
    )
    if (
        not is_same_formula
        or not is_same_scope
        or program.get_enclosing_loops(training_step.node)
        != program.get_enclosing_loops(held_out_step.node)
    ):
        raise RepairDeclinedError(
            "the training rows use a different formula, scope or loop,"
            f" at {program.format_location(training_step.node)}"
        )
    names: dict[str, str] = {}
    for statistic, held_out_statistic in zip(
        training_step.statistics, held_out_step.statistics, strict=True
    ):
        if (text := program.render_source(statistic)) not in names:
            names[text] = editor.generate_unique_name(suggest_statistic_name(program, statistic))
            editor.insert_lines_before(statement, [f"{names[text]} = {text}"])
        editor.replace_node(statistic, names[text])
        editor.replace_node(held_out_statistic, names[text])
    return _REPAIR_DESCRIPTION
