"""Restricts the fit of a transformer or search from all rows to the training subset."""

import libcst as cst

from leakguard.fixes.code.editor import SourceEditor
from leakguard.fixes.code.program import ProgramIndex
from leakguard.fixes.code.syntax import (
    Expression,
    get_elements,
    get_keyword_argument,
    get_method_receiver,
    is_constant,
)
from leakguard.fixes.errors import RepairDeclinedError
from leakguard.fixes.repairs.safety import check_inner_folds, check_training_fit
from leakguard.fixes.steps.cross_validation import find_search_constructor
from leakguard.fixes.steps.estimators import (
    find_fitted_uses,
    find_transform_results,
    require_movable_class,
)
from leakguard.fixes.steps.fit_steps import get_data_argument, get_labels_argument
from leakguard.fixes.steps.splits import SplitCall, find_train_test_pair, iter_split_calls

_CONCATENATION_FUNCTIONS = ("pandas.concat", "numpy.vstack", "numpy.concatenate", "scipy.vstack")
_REPAIR_DESCRIPTION = "fitted on the training rows only"


def restrict_fit_to_training_rows(editor: SourceEditor, cause: cst.Call) -> str | None:
    program = editor.program
    estimator, data, labels = (
        get_method_receiver(cause, "fit"),
        get_data_argument(cause),
        get_labels_argument(cause),
    )
    if estimator is None or data is None or len(cause.args) > (2 if labels else 1):
        return None
    arguments = [argument for argument in (data, labels) if argument]
    first_tables = [_get_first_concatenated_table(program, argument) for argument in arguments]
    split = None if all(first_tables) else _find_common_split(program, arguments)
    if not all(first_tables) and split is None:
        return None
    if search := find_search_constructor(program, estimator):
        check_inner_folds(editor, search)
    else:
        require_movable_class(program, estimator)
        check_training_fit(editor, estimator, find_transform_results(program, cause))
    if split is None:
        for argument, first_table in zip(arguments, first_tables, strict=True):
            program.require_stable_value(first_table or argument, cause)
            editor.replace_node(argument, program.render_source(first_table or argument))
        return _REPAIR_DESCRIPTION
    if not search:
        _require_no_full_transform(program, cause)
    _move_split_before_fit(editor, split, cause)
    for argument in arguments:
        pair = split.find_pair_by_value(program, argument)
        editor.replace_node(argument, pair.train.value if pair else program.render_source(argument))
    return _REPAIR_DESCRIPTION


def _find_common_split(program: ProgramIndex, arguments: list[Expression]) -> SplitCall | None:
    """Return the only split in the same function whose inputs include all of `arguments`."""
    scope = program.get_enclosing_function(arguments[0])
    splits = [
        split
        for split in iter_split_calls(program)
        if program.get_enclosing_function(split.call) is scope
        and all(split.find_pair_by_value(program, argument) for argument in arguments)
    ]
    return splits[0] if len(splits) == 1 else None


def _get_first_concatenated_table(program: ProgramIndex, node: Expression) -> Expression | None:
    """Return `train` in `concat([train, test])`. Verification rejects a wrong assumed order."""
    call = program.resolve_expression(node)
    if (
        not isinstance(call, cst.Call)
        or program.get_library_name(call) not in _CONCATENATION_FUNCTIONS
    ):
        return None
    items = get_elements(call.args[0].value) if call.args else None
    if (
        not items
        or len(items) < 2
        or not is_constant(get_keyword_argument(call, "axis") or cst.Integer("0"), "0")
    ):
        return None
    binding = program.get_unique_binding(node)
    if binding and any(map(program.can_mutate_value, program.get_reads(binding))):
        return None
    first_binding = program.get_unique_binding(items[0])
    pair = find_train_test_pair(program, first_binding) if first_binding else None
    return None if pair and first_binding is pair.test else items[0]


def _require_no_full_transform(program: ProgramIndex, fit: cst.Call) -> None:
    """Decline if the transformer of `fit` also transforms the full data, which is another use."""
    data = get_data_argument(fit)
    for use in find_fitted_uses(program, fit):
        call = program.get_method_call(use, "transform")
        transform_data = get_data_argument(call) if call else None
        if data and transform_data and program.has_same_value(data, transform_data):
            raise program.create_other_use_error(use)


def _move_split_before_fit(editor: SourceEditor, split: SplitCall, fit: cst.Call) -> None:
    program = editor.program
    statement = program.get_statement(fit)
    names = [name for pair in split.pairs for name in (pair.train, pair.test)]
    if program.is_dominator(split.statement, fit):
        for name in names[::2]:
            intervening_reads = (
                read for read in program.get_reads(name) if program.can_run_between(read, name, fit)
            )
            if program.find_reaching_bindings(name, fit) != [name] or any(
                map(program.can_mutate_value, intervening_reads)
            ):
                raise RepairDeclinedError(f"`{name.value}` has changed since the split")
        return
    if program.get_enclosing_block(statement) is not program.get_enclosing_block(split.statement):
        raise RepairDeclinedError(
            f"the split at {program.format_location(split.call)} cannot be moved before the fit"
        )
    program.require_stable_value(split.call, statement)
    for occurrence in (
        occurrence for name in names for occurrence in program.get_occurrences(name.value)
    ):
        is_between = (
            program.get_start_offset(statement)
            <= program.get_start_offset(occurrence)
            < program.get_start_offset(split.statement)
        )
        if is_between or (
            program.is_deferred(occurrence)
            and program.get_defining_scope(occurrence) is program.get_defining_scope(names[0])
        ):
            raise program.create_other_use_error(occurrence)
    comments = editor.remove_statements(split.statement)
    editor.insert_lines_above_comments(
        statement, [*comments, program.render_source(split.statement)]
    )
