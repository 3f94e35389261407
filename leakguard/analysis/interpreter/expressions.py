"""Expression evaluation: one handler for each node type."""

from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from leakguard.analysis.interpreter.branches import evaluate_conditional
from leakguard.analysis.interpreter.comprehensions import handle_comprehension
from leakguard.analysis.interpreter.containers import extend_sequence, update_dict
from leakguard.analysis.interpreter.functions import define_function
from leakguard.analysis.interpreter.iteration import append_item, unpack_value
from leakguard.analysis.interpreter.modules import resolve_name
from leakguard.analysis.interpreter.reconciliation import execute_model_call, get_callee_name
from leakguard.analysis.interpreter.subscripts import set_dict_item
from leakguard.analysis.interpreter.targets import assign_target
from leakguard.analysis.state.context import Context, LoopState
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    get_constant,
    get_truth_value,
    resolve_value,
)
from leakguard.analysis.state.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    Constant,
    DictValue,
    SequenceItems,
    SequenceValue,
    SliceValue,
    Statistic,
    UnknownValue,
)
from leakguard.analysis.transfer import operators
from leakguard.analysis.transfer.indexing import SubscriptTuple
from leakguard.analysis.transfer.joins import join_alternatives
from leakguard.analysis.transfer.scoring import record_name
from leakguard.catalog.call_names import get_call_role

_NAMED_CONSTANTS = {"None": NONE, "True": TRUE, "False": FALSE}
_UNARY_OPERATORS = {cst.Not: "not", cst.BitInvert: "~", cst.Minus: "-"}
_COMPARISON_OPERATORS = {
    cst.LessThan: "<",
    cst.LessThanEqual: "<=",
    cst.GreaterThan: ">",
    cst.GreaterThanEqual: ">=",
    cst.Equal: "==",
    cst.NotEqual: "!=",
    cst.In: "in",
    cst.NotIn: "not in",
    cst.Is: "is",
    cst.IsNot: "is not",
}


def _handle_name(context: Context, node: cst.Name) -> AbstractValue:
    context.current_node = node
    return _NAMED_CONSTANTS.get(node.value) or resolve_name(context, node.value)


def _handle_number_literal(context: Context, node: cst.Integer | cst.Float) -> AbstractValue:
    if len(node.value) > 30:
        return context.create_unknown()
    return Constant(float(node.value) if isinstance(node, cst.Float) else int(node.value, 0))


def _handle_string_literal(context: Context, node: cst.SimpleString) -> AbstractValue:
    # Escape sequences are not decoded, because strings are only compared for equality.
    text = node.value
    is_plain = text[0] == text[-1] != text[1]
    return Constant(text[1:-1] if is_plain else node.raw_value)


def _handle_formatted_string(
    context: Context, node: cst.FormattedString | cst.TemplatedString
) -> AbstractValue:
    parts = [
        Constant(part.value)
        if isinstance(part, cst.FormattedStringText | cst.TemplatedStringText)
        else _evaluate_format_field(context, part)
        for part in node.parts
    ]
    return operators.concatenate_strings(context, parts)


def _evaluate_format_field(context: Context, part: cst.CSTNode) -> AbstractValue:
    return (
        context.evaluate_expression(part.expression)
        if isinstance(part, cst.FormattedStringExpression | cst.TemplatedStringExpression)
        else NONE
    )


def _handle_concatenated_string(context: Context, node: cst.ConcatenatedString) -> AbstractValue:
    return operators.concatenate_strings(
        context, [context.evaluate_expression(node.left), context.evaluate_expression(node.right)]
    )


def _handle_attribute(context: Context, node: cst.Attribute) -> AbstractValue:
    owner = context.evaluate_expression(node.value)
    context.current_node = node
    return context.get_attribute(owner, node.attr.value)


def _handle_subscript(context: Context, node: cst.Subscript) -> AbstractValue:
    container, key = context.evaluate_expression(node.value), context.evaluate_subscript_key(node)
    context.current_node = node
    return context.get_item(container, key)


def evaluate_subscript_key(context: Context, node: cst.Subscript) -> AbstractValue:
    keys = [_evaluate_index(context, element.slice) for element in node.slice]
    return (
        keys[0]
        if len(keys) == 1
        else SubscriptTuple(context.next_timestamp(), SequenceItems(tuple(keys)))
    )


def _evaluate_index(context: Context, node: cst.BaseSlice) -> AbstractValue:
    if type(node) is cst.Slice:
        bounds = (node.lower, node.upper, node.step)
        return SliceValue(
            *(context.evaluate_expression(bound) if bound else NONE for bound in bounds)
        )
    return context.evaluate_expression(node.value) if type(node) is cst.Index else NONE


def _handle_call(context: Context, node: cst.Call) -> AbstractValue:
    if type(node.func) is cst.Attribute:
        owner = context.evaluate_expression(node.func.value)
        context.current_node = node
        callee = context.get_method(owner, node.func.attr.value)
    else:
        callee = context.evaluate_expression(node.func)
    args, kwargs = _evaluate_arguments(context, node.args)
    context.current_node = node
    args = [resolve_value(arg) for arg in args]
    if get_call_role(get_callee_name(node)):
        return execute_model_call(context, node, callee, args, kwargs)
    return context.call_value(callee, args, kwargs)


def _evaluate_arguments(
    context: Context, nodes: Sequence[cst.Arg]
) -> tuple[list[AbstractValue], dict[str, AbstractValue]]:
    args: list[AbstractValue] = []
    kwargs: dict[str, AbstractValue] = {}
    for node in nodes:
        value = context.evaluate_expression(node.value)
        if node.keyword:
            kwargs[node.keyword.value] = value
        elif node.star == "*" and isinstance(value, UnknownValue):
            args += unpack_value(context, value, 2, None)
        elif node.star == "*":
            args += context.get_elements(value, LoopState(context.next_timestamp())).values
        elif not node.star:
            args.append(value)
        elif isinstance(value, DictValue):
            kwargs.update((str(key), entry) for key, entry in value.entries.items())
            if value.unknown_key_items != SequenceItems():
                kwargs["**"] = Statistic(
                    collect_taints(DictValue(0, unknown_key_items=value.unknown_key_items))
                )
        else:
            kwargs["**"] = (
                context.create_sequence([kwargs["**"], value]) if "**" in kwargs else value
            )
    return args, kwargs


def _handle_unary_operation(context: Context, node: cst.UnaryOperation) -> AbstractValue:
    value = context.evaluate_expression(node.expression)
    context.current_node = node
    return operators.apply_unary_operator(
        context, _UNARY_OPERATORS.get(type(node.operator), "+"), value
    )


def _handle_binary_operation(context: Context, node: cst.BinaryOperation) -> AbstractValue:
    left, right = context.evaluate_expression(node.left), context.evaluate_expression(node.right)
    context.current_node = node
    return operators.apply_binary_operator(
        context,
        operators.get_operator_symbol(node.operator),
        resolve_value(left),
        resolve_value(right),
    )


def _handle_comparison(context: Context, node: cst.Comparison) -> AbstractValue:
    left, results = context.evaluate_expression(node.left), []
    for target in node.comparisons:
        right = context.evaluate_expression(target.comparator)
        context.current_node = node
        operator = _COMPARISON_OPERATORS[type(target.operator)]
        results.append(
            operators.apply_comparison(context, operator, resolve_value(left), resolve_value(right))
        )
        left = right
    return results[0] if len(results) == 1 else join_alternatives(context, results)


def _handle_boolean_operation(context: Context, node: cst.BooleanOperation) -> AbstractValue:
    left = context.evaluate_expression(node.left)
    truth_value = get_truth_value(left)
    if truth_value is not None:
        return (
            left
            if truth_value is isinstance(node.operator, cst.Or)
            else context.evaluate_expression(node.right)
        )
    right = context.evaluate_expression(node.right)
    if any(isinstance(value, Statistic) and value.is_comparison for value in (left, right)):
        return Statistic(
            collect_taints(left, right), collect_scores(left, right), is_comparison=True
        )
    return join_alternatives(context, [left, right])


def _handle_conditional_expression(context: Context, node: cst.IfExp) -> AbstractValue:
    condition = context.evaluate_expression(node.test)
    context.current_node = node.test
    return evaluate_conditional(
        context,
        condition,
        lambda: context.evaluate_expression(node.body),
        lambda: context.evaluate_expression(node.orelse),
    )


def _handle_sequence_literal(
    context: Context, node: cst.List | cst.Tuple | cst.Set
) -> AbstractValue:
    if all(type(element) is cst.Element for element in node.elements):
        return context.create_sequence(
            [context.evaluate_expression(element.value) for element in node.elements]
        )
    sequence = context.create_sequence([])
    for element in node.elements:
        add_element = append_item if isinstance(element, cst.Element) else extend_sequence
        add_element(context, sequence, context.evaluate_expression(element.value))
    return sequence


def _handle_dict_literal(context: Context, node: cst.Dict) -> AbstractValue:
    mapping = context.create_dict({})
    for element in node.elements:
        if isinstance(element, cst.DictElement):
            key, value = map(context.evaluate_expression, (element.key, element.value))
            set_dict_item(context, mapping, key, value)
            record_name(context, get_constant(key), value)
        else:
            update_dict(context, mapping, context.evaluate_expression(element.value))
    return mapping


def _handle_named_expression(context: Context, node: cst.NamedExpr) -> AbstractValue:
    value = context.evaluate_expression(node.value)
    assign_target(context, node.target, value)
    return value


def _handle_yield(context: Context, node: cst.Yield) -> AbstractValue:
    frame = context.current_frame
    frame.yielded_values = frame.yielded_values or SequenceValue(
        frame.scope.created_at, SequenceItems()
    )
    if isinstance(node.value, cst.From):
        extend_sequence(context, frame.yielded_values, context.evaluate_expression(node.value.item))
    else:
        append_item(
            context,
            frame.yielded_values,
            context.evaluate_expression(node.value) if node.value else NONE,
        )
    return context.create_unknown()


EXPRESSION_HANDLERS: dict[type, Callable[[Context, Any], AbstractValue]] = {
    cst.Name: _handle_name,
    cst.Integer: _handle_number_literal,
    cst.Float: _handle_number_literal,
    cst.SimpleString: _handle_string_literal,
    cst.FormattedString: _handle_formatted_string,
    cst.TemplatedString: _handle_formatted_string,
    cst.Imaginary: lambda context, node: context.create_unknown(),
    cst.StarredElement: lambda context, node: context.evaluate_expression(node.value),
    cst.ConcatenatedString: _handle_concatenated_string,
    cst.Ellipsis: lambda context, node: Constant(...),
    cst.Attribute: _handle_attribute,
    cst.Subscript: _handle_subscript,
    cst.Call: _handle_call,
    cst.UnaryOperation: _handle_unary_operation,
    cst.BinaryOperation: _handle_binary_operation,
    cst.Comparison: _handle_comparison,
    cst.BooleanOperation: _handle_boolean_operation,
    cst.IfExp: _handle_conditional_expression,
    cst.List: _handle_sequence_literal,
    cst.Tuple: _handle_sequence_literal,
    cst.Set: _handle_sequence_literal,
    cst.Dict: _handle_dict_literal,
    cst.ListComp: handle_comprehension,
    cst.SetComp: handle_comprehension,
    cst.GeneratorExp: handle_comprehension,
    cst.DictComp: handle_comprehension,
    cst.StarredDictComp: handle_comprehension,
    cst.Lambda: define_function,
    cst.NamedExpr: _handle_named_expression,
    cst.Yield: _handle_yield,
    cst.Await: lambda context, node: context.evaluate_expression(node.expression),
}
