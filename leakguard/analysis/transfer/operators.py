"""Unary, binary and comparison operators on abstract values."""

import operator as python
from collections.abc import Callable
from functools import partial
from typing import Any

from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    create_number,
    get_column_names,
    get_constant,
    get_identity_key,
    get_polynomial,
    get_truth_value,
    merge_into_statistic,
)
from leakguard.analysis.state.strings import expand_percent_template
from leakguard.analysis.state.table_state import ContainerKind
from leakguard.analysis.state.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    ColumnExpression,
    ColumnNames,
    Constant,
    DictValue,
    ExternalSymbol,
    SequenceItems,
    SequenceValue,
    Statistic,
    SymbolicNumber,
    SymbolicString,
    TableValue,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer import masks, tensors
from leakguard.analysis.transfer.arithmetic import (
    apply_elementwise,
    classify_operands,
    compare_with_labels,
    multiply_matrices,
)
from leakguard.analysis.transfer.deferred import defer_operation
from leakguard.analysis.transfer.scoring import is_candidate_comparison
from leakguard.analysis.transfer.tables import (
    concatenate_rows,
    get_table_state,
    infer_table_state,
    to_table_value,
)

_CONSTANT_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": python.add,
    "-": python.sub,
    "*": python.mul,
    "/": python.truediv,
    "//": python.floordiv,
    "%": python.mod,
    "<": python.lt,
    "<=": python.le,
    ">": python.gt,
    ">=": python.ge,
    "==": python.eq,
    "!=": python.ne,
}
_OPERATOR_SYMBOLS = {
    "Add": "+",
    "Subtract": "-",
    "Multiply": "*",
    "Divide": "/",
    "FloorDivide": "//",
    "Modulo": "%",
    "MatrixMultiply": "@",
    "BitAnd": "&",
    "BitOr": "|",
}
_MAX_STRING_LENGTH = 1_000


def get_operator_symbol(operator: object) -> str:
    """Return the symbol of a binary or augmented assignment operator node, or "?"."""
    return _OPERATOR_SYMBOLS.get(type(operator).__name__.removesuffix("Assign"), "?")


def apply_unary_operator(context: Context, operator: str, value: AbstractValue) -> AbstractValue:
    if isinstance(value, ColumnExpression):
        return defer_operation(partial(apply_unary_operator, context, operator), value)
    if operator == "not":
        truth_value = get_truth_value(value)
        if truth_value is not None:
            return Constant(not truth_value)
        return (
            value
            if isinstance(value, Statistic)
            else merge_into_statistic(value) or context.create_unknown()
        )
    if operator == "~" and isinstance(value, TableValue) and value.state.is_tensor:
        return tensors.invert_tensor(context, value.state)
    if operator == "~" and isinstance(value, TableValue | UnknownValue):
        return masks.invert_mask(context, to_table_value(context, value))
    if operator == "-" and (polynomial := get_polynomial(value)):
        return create_number(-polynomial)
    return apply_elementwise(context, [value])


def apply_binary_operator(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    if isinstance(left, ColumnExpression) or isinstance(right, ColumnExpression):
        return defer_operation(partial(apply_binary_operator, context, operator), left, right)
    if tensor := tensors.apply_tensor_operator(context, operator, left, right):
        return tensor
    if operator == "@":
        return multiply_matrices(context, left, right)
    if not isinstance(left, TableValue) and not isinstance(right, TableValue):
        result = _apply_builtin_operator(context, operator, left, right)
        if result is not None:
            return result
    if operator == "+" and (concatenated := _concatenate_row_lists(context, left, right)):
        return concatenated
    if operator in ("-", "?") and left == TRUE and isinstance(right, TableValue):
        return masks.invert_mask(context, right)
    left, right = _coerce_to_table(context, left, right), _coerce_to_table(context, right, left)
    if operator in ("-", "/") and (residuals := compare_with_labels(context, left, right)):
        return residuals
    result = apply_elementwise(context, [left, right], is_additive=operator in "+-")
    if isinstance(result, TableValue):
        if result.state.container_kind is ContainerKind.INDEX:
            result.state = result.state._replace(container_kind=ContainerKind.COLUMN)
        if operator in "&|" and isinstance(left, TableValue) and isinstance(right, TableValue):
            mask = (masks.intersect_masks if operator == "&" else masks.build_disjunction_mask)(
                context, left, right
            )
            result.state = result.state._replace(mask_partitions=mask)
    elif operator in "&|" and any(
        isinstance(operand, Statistic) and operand.is_comparison for operand in (left, right)
    ):
        return Statistic(collect_taints(result), collect_scores(result), is_comparison=True)
    return result


def _coerce_to_table(context: Context, value: AbstractValue, other: AbstractValue) -> AbstractValue:
    """Convert an unknown `value` to a table if `other` is a statistic of its own rows."""
    if not isinstance(value, UnknownValue) or not isinstance(other, Statistic):
        return value
    source = infer_table_state(context, value).rows.source
    return (
        to_table_value(context, value)
        if any(taint.rows.source is source for taint in other.taints)
        else value
    )


def _concatenate_row_lists(
    context: Context, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    def is_list(value: AbstractValue) -> bool:
        return isinstance(value, SequenceValue) or (
            isinstance(value, TableValue) and value.state.container_kind is ContainerKind.LIST
        )

    if not is_list(left) or not is_list(right):
        return None
    states = [state for value in (left, right) if (state := get_table_state(context, value))]
    return context.create_table(
        concatenate_rows(context, states)._replace(container_kind=ContainerKind.LIST)
    )


def _apply_builtin_operator(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    """Apply `operator` to strings, containers or numbers. Return None for other operands."""
    if any(
        isinstance(operand, SymbolicString) or isinstance(get_constant(operand), str)
        for operand in (left, right)
    ):
        if operator in "+/" and not isinstance(left, SequenceValue):
            return concatenate_strings(
                context, [left, Constant("/" if operator == "/" else ""), right]
            )
        if operator == "%" and isinstance(template := get_constant(left), str):
            args = right.items.values if isinstance(right, SequenceValue) else [right]
            fields = right.entries if isinstance(right, DictValue) else {}
            return concatenate_strings(
                context, expand_percent_template(context, template, args, fields)
            )
        return concatenate_strings(context, [left, context.create_unknown(), right])
    match left, operator, right:
        case SequenceValue(items=left_items), "+" | "|", SequenceValue(items=right_items):
            values = left_items.values + right_items.values
            is_exact = left_items.is_exact and right_items.is_exact
            return SequenceValue(
                context.next_timestamp(),
                SequenceItems(
                    values, is_exact, left_items.taints | right_items.taints
                ).widen_items(),
            )
        case SequenceValue(items=left_items), "-", SequenceValue(items=right_items) if (
            get_column_names(left) and get_column_names(right)
        ):
            return SequenceValue(
                context.next_timestamp(),
                left_items._replace(values=_exclude_values(left_items.values, right_items.values)),
            )
        case ColumnNames(table_state=state), "-", _ if names := get_column_names(right):
            return ColumnNames(context.next_timestamp(), state.remove_columns(names))
        case (SequenceValue(items=items), "*", _) | (_, "*", SequenceValue(items=items)):
            return SequenceValue(
                context.next_timestamp(),
                items._replace(values=items.values * 2, is_exact=False).widen_items(),
            )
        case (SequenceValue(items=items), "+", operand) | (
            operand,
            "+",
            SequenceValue(items=items),
        ):
            return SequenceValue(context.next_timestamp(), items.add_unordered_item(operand))
        case DictValue(), "|", DictValue():
            return DictValue(
                context.next_timestamp(), left.entries | right.entries, left.unknown_key_items
            )
    return _apply_numeric_operator(context, operator, left, right)


def _exclude_values(
    values: tuple[AbstractValue, ...], excluded: tuple[AbstractValue, ...]
) -> tuple[AbstractValue, ...]:
    return tuple(value for value in values if value not in excluded)


def _apply_numeric_operator(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    left_polynomial, right_polynomial = get_polynomial(left), get_polynomial(right)
    if left_polynomial is None or right_polynomial is None:
        return None
    if isinstance(left, UnknownValue) and not isinstance(right, SymbolicNumber) and operator == "/":
        # `left` may be an array rather than a number.
        return left if isinstance(right, Constant) else None
    if (
        isinstance(left, Constant)
        and isinstance(right, Constant)
        and operator in _CONSTANT_OPERATIONS
    ):
        is_division = operator in ("/", "//", "%")
        if not (is_division and not right.value):
            return Constant(_CONSTANT_OPERATIONS[operator](left.value, right.value))
    if operator in "+-*":
        result = (
            left_polynomial + right_polynomial
            if operator == "+"
            else left_polynomial - right_polynomial
            if operator == "-"
            else left_polynomial * right_polynomial
        )
    elif operator in ("/", "//") and right_polynomial.constant_value:
        result = left_polynomial * Polynomial.from_constant(1 / right_polynomial.constant_value)
    else:
        return SymbolicNumber(
            Polynomial.from_symbol(context.intern_key(operator, left_polynomial, right_polynomial))
        )
    return context.create_unknown() if result.is_over_term_limit else create_number(result)


def concatenate_strings(context: Context, parts: list[AbstractValue]) -> AbstractValue:
    """Return the concatenation of `parts`, preserving any scores among them."""
    if all(isinstance(part, Constant) for part in parts):
        joined = "".join(str(get_constant(part)) for part in parts)
        if len(joined) <= _MAX_STRING_LENGTH:
            return Constant(joined)
    if any(isinstance(part, TableValue) and part.state.single_row_since for part in parts):
        return apply_elementwise(context, parts)
    if context.networks.has_tensors:
        parts = [tensors.convert_to_printed_score(context, part) for part in parts]
    non_tables = [part for part in parts if not isinstance(part, TableValue)]
    string: AbstractValue = (
        context.create_sequence(non_tables, is_exact=False)
        if collect_scores(*non_tables)
        else merge_into_statistic(*non_tables)
        or SymbolicString(context.intern_key("text", *map(get_identity_key, parts)))
    )
    context.storage.string_parts[string] = parts
    return string


def apply_comparison(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    if isinstance(left, ColumnExpression) or isinstance(right, ColumnExpression):
        return defer_operation(partial(apply_comparison, context, operator), left, right)
    if operator in ("is not", "not in"):
        return apply_unary_operator(
            context,
            "not",
            apply_comparison(context, "is" if operator == "is not" else "in", left, right),
        )
    if operator == "is":
        return _evaluate_identity_test(context, left, right)
    if operator == "in":
        return _evaluate_membership_test(context, left, right)
    if tensor := tensors.apply_tensor_operator(context, operator, left, right):
        return tensor
    if isinstance(left, Constant) and isinstance(right, Constant):
        try:
            return Constant(_CONSTANT_OPERATIONS[operator](left.value, right.value))
        except TypeError:
            return context.create_unknown()
    if operator in ("==", "!="):
        if isinstance(left, TableValue) and left.state.mask_partitions and right in (TRUE, FALSE):
            return (
                left if (right == TRUE) == (operator == "==") else masks.invert_mask(context, left)
            )
        left, right = (
            _coerce_to_labels(context, left, right),
            _coerce_to_labels(context, right, left),
        )
        if comparison := compare_with_labels(context, left, right):
            return comparison
    return _build_comparison_mask(context, operator, left, right) or _compare_statistics(
        context, operator, left, right
    )


def _coerce_to_labels(
    context: Context, value: AbstractValue, other: AbstractValue
) -> AbstractValue:
    """Convert an unknown `value` to a table of labels if `other` holds predictions."""
    if (
        isinstance(value, UnknownValue)
        and isinstance(other, TableValue)
        and other.state.merged_column.predictions
    ):
        return to_table_value(context, value)
    return value


def _build_comparison_mask(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    if (
        isinstance(left, UnknownValue)
        and left.member_of
        and isinstance(right, Constant | SymbolicNumber)
    ):
        left = context.create_table(infer_table_state(context, left))
    tables, _ = classify_operands(context, [left, right])
    if not tables:
        return None
    result = to_table_value(context, apply_elementwise(context, [left, right]))
    if isinstance(right, TableValue) and not isinstance(left, TableValue):
        operator, right = masks.SWAPPED_OPERATORS[operator], left
    partition = masks.build_comparison_partition(context, tables[0], operator, right)
    return context.create_table(
        result.state._replace(container_kind=ContainerKind.COLUMN, mask_partitions=(partition,))
    )


def _compare_statistics(
    context: Context, operator: str, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    left_scores, right_scores = collect_scores(left), collect_scores(right)
    if operator != "!=" and is_candidate_comparison(context, left_scores, right_scores):
        return Statistic(
            collect_taints(left, right), left_scores | right_scores, is_comparison=True
        )
    return merge_into_statistic(left, right) or context.create_unknown()


def _evaluate_identity_test(
    context: Context, left: AbstractValue, right: AbstractValue
) -> AbstractValue:
    if isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(left.value is right.value)
    is_known = not isinstance(left, UnknownValue | UnionValue | ExternalSymbol)
    return FALSE if right == NONE and is_known else context.create_unknown()


def _evaluate_membership_test(
    context: Context, item: AbstractValue, container: AbstractValue
) -> AbstractValue:
    if isinstance(item, Constant):
        match container:
            case SequenceValue(items=items) if (
                items.is_exact and get_column_names(container) is not None
            ):
                return Constant(item in items.values)
            case DictValue(entries=entries, unknown_key_items=unknown_key_items) if (
                not unknown_key_items.values
            ):
                return Constant(item.value in entries)
            case Constant(str(text)) if isinstance(item.value, str):
                return Constant(item.value in text)
    if isinstance(container, TableValue):
        return context.create_unknown()
    return merge_into_statistic(container) or context.create_unknown()
