"""Comprehensions and generator expressions, executed as their equivalent loops."""

from collections.abc import Callable

import libcst as cst

from leakguard.analysis.interpreter.branches import ExitKind, get_condition_partition
from leakguard.analysis.interpreter.containers import extend_sequence, update_dict
from leakguard.analysis.interpreter.iteration import append_item
from leakguard.analysis.interpreter.loops import execute_loop
from leakguard.analysis.interpreter.modules import bind_name
from leakguard.analysis.interpreter.subscripts import set_dict_item
from leakguard.analysis.interpreter.targets import assign_target
from leakguard.analysis.state.context import CallFrame, Context
from leakguard.analysis.state.inspection import collect_taints, get_truth_value
from leakguard.analysis.state.values import (
    AbstractValue,
    ColumnNames,
    DictValue,
    LexicalScope,
    SequenceValue,
    Statistic,
)
from leakguard.analysis.transfer.mutation import drop_columns

DictComprehensionNode = cst.DictComp | cst.StarredDictComp
ComprehensionNode = cst.ListComp | cst.SetComp | cst.GeneratorExp | DictComprehensionNode


def handle_comprehension(context: Context, node: ComprehensionNode) -> AbstractValue:
    outer_frame = context.current_frame
    iterable = context.evaluate_expression(node.for_in.iter)
    frame = CallFrame(
        outer_frame.unit,
        LexicalScope(context.next_timestamp(), outer_frame.scope),
        outer_frame.caller,
        outer_frame.receiver,
    )
    with context.enter_frame(frame):
        if isinstance(iterable, ColumnNames) and (
            names := _filter_column_names(context, node, iterable)
        ):
            return names
        result: SequenceValue | DictValue = (
            context.create_dict({})
            if isinstance(node, DictComprehensionNode)
            else context.create_sequence([])
        )

        def add_element(is_unconditional: bool) -> None:
            if isinstance(node, cst.DictComp) and isinstance(result, DictValue):
                set_dict_item(
                    context,
                    result,
                    context.evaluate_expression(node.key),
                    context.evaluate_expression(node.value),
                )
            elif isinstance(node, cst.StarredDictComp) and isinstance(result, DictValue):
                update_dict(context, result, context.evaluate_expression(node.value))
            elif not isinstance(node, DictComprehensionNode) and isinstance(result, SequenceValue):
                value = context.evaluate_expression(node.elt)
                context.current_node = node
                is_unpacked = isinstance(node.elt, cst.StarredElement)
                (extend_sequence if is_unpacked else append_item)(context, result, value)
                if not is_unconditional:
                    result.items = result.items._replace(is_exact=False)

        _execute_for_clause(context, node.for_in, iterable, add_element, is_unconditional=True)
    return result


def _execute_for_clause(
    context: Context,
    clause: cst.CompFor,
    iterable: AbstractValue,
    add_element: Callable[[bool], None],
    is_unconditional: bool,
) -> None:
    def execute_body(element: AbstractValue) -> ExitKind:
        assign_target(context, clause.target, element)
        conditions = [context.evaluate_expression(condition.test) for condition in clause.ifs]
        truth_values = [get_truth_value(condition) for condition in conditions]
        if False not in truth_values:
            outer_taints = context.control.taints
            context.control.taints |= collect_taints(
                *(condition for condition in conditions if isinstance(condition, Statistic))
            )
            depth = len(context.control.path_conditions)
            context.control.path_conditions += [
                (context.next_timestamp(), get_condition_partition(context, condition))
                for condition in conditions
            ]
            is_always_included = is_unconditional and None not in truth_values
            if inner_clause := clause.inner_for_in:
                _execute_for_clause(
                    context,
                    inner_clause,
                    context.evaluate_expression(inner_clause.iter),
                    add_element,
                    is_always_included,
                )
            else:
                add_element(is_always_included)
            context.control.taints = outer_taints
            del context.control.path_conditions[depth:]
        return ExitKind.NORMAL

    execute_loop(context, iterable, execute_body)


def _filter_column_names(
    context: Context, node: ComprehensionNode, names: ColumnNames
) -> ColumnNames | None:
    """Evaluate `[c for c in df.columns if c not in (...)]`; return None for any other form."""
    clause = node.for_in
    if isinstance(node, DictComprehensionNode) or clause.inner_for_in:
        return None
    if not isinstance(node.elt, cst.Name) or not node.elt.deep_equals(clause.target):
        return None
    bind_name(context, node.elt.value, context.create_unknown())
    state = names.table_state
    for test in (
        conjunct for condition in clause.ifs for conjunct in _split_conjunction(condition.test)
    ):
        if excluded := _get_excluded_operand(test, node.elt):
            key = context.evaluate_expression(excluded)
        else:
            key = Statistic(collect_taints(context.evaluate_expression(test)))
        context.current_node = node
        state = drop_columns(context, state, key)
    return ColumnNames(context.next_timestamp(), state)


def _split_conjunction(test: cst.BaseExpression) -> list[cst.BaseExpression]:
    if isinstance(test, cst.BooleanOperation) and isinstance(test.operator, cst.And):
        return _split_conjunction(test.left) + _split_conjunction(test.right)
    return [test]


def _get_excluded_operand(test: cst.BaseExpression, name: cst.Name) -> cst.BaseExpression | None:
    match test:
        case cst.Comparison(left=cst.Name(value=name.value), comparisons=[target]):
            if isinstance(target.operator, cst.NotEqual | cst.NotIn):
                return target.comparator
    return None
