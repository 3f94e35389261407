"""Handlers for calls that compute each output row from the same input row."""

from leakguard.analysis.domain.partitions import (
    EXPANSION_KINDS,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.aggregations import (
    BACKWARD_FILL_METHODS,
    apply_fit_transform,
    handle_backward_fill,
    handle_fit_transform,
    handle_statistic,
)
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.columns import is_column_axis
from leakguard.analysis.state.inspection import collect_taints, set_application_site
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    BoundMethod,
    Constant,
    DictValue,
    ExternalSymbol,
    FunctionValue,
    PartialFunction,
    SequenceValue,
    Statistic,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer import masks
from leakguard.analysis.transfer.arithmetic import (
    apply_elementwise,
    classify_operands,
    derive_column,
    multiply_matrices,
)
from leakguard.analysis.transfer.operators import (
    apply_binary_operator,
    apply_comparison,
    apply_unary_operator,
)
from leakguard.analysis.transfer.positions import find_extra_partitions, subtract_rows
from leakguard.analysis.transfer.queries import parse_assignment, parse_formula_columns
from leakguard.analysis.transfer.tables import create_opaque_result, get_table_state, to_table_state

CALLABLE_TYPES = (FunctionValue, PartialFunction, ExternalSymbol, BoundMethod)


_OPERATORS_BY_FUNCTION = {
    **dict.fromkeys(("eq", "equal"), "=="),
    **dict.fromkeys(("ne", "not_equal"), "!="),
    **dict.fromkeys(("sub", "subtract"), "-"),
    **dict.fromkeys(("invert", "logical_not"), "~"),
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "logical_and": "&",
    "logical_or": "|",
}


def handle_rowwise_call(call: LibraryCall) -> AbstractValue:
    context, first = call.context, call.first_argument
    if call.entry.applies_function:
        return _apply_along_axis(call)
    if call.entry.learns != "nothing" and call.get_constant_argument(None, "axis") == 0:
        return handle_fit_transform(call)
    if call.short_name in ("Timestamp", "to_datetime") and isinstance(first, Constant):
        return first  # A date is compared by its text.
    if call.short_name == "to_datetime" and (parsed := get_table_state(context, first)):
        context.idioms.date_column_names.update(parsed.named_columns)
    if isinstance(first, UnknownValue) and not classify_operands(context, call.all_arguments)[0]:
        return first
    result = apply_elementwise(context, call.all_arguments)
    if not isinstance(result, TableValue):
        return result
    state = result.state
    if (
        isinstance(first, TableValue)
        and len(classify_operands(context, call.all_arguments)[0]) == 1
    ):
        is_predicate = call.short_name.startswith(("is", "not"))
        state = state._replace(
            mask_partitions=_build_missing_value_mask(call, state)
            if is_predicate
            else first.state.mask_partitions
        )
    if (
        call.short_name in ("to_numpy", "toarray")
        and state.container_kind is ContainerKind.DATA_FRAME
    ):
        state = state._replace(container_kind=ContainerKind.ARRAY)
    return call.apply_result(state)


def _apply_along_axis(call: LibraryCall) -> AbstractValue:
    context = call.context
    function, axis, array = (
        call.get_catalog_argument(name) or NONE for name in ("func1d", "axis", "arr")
    )
    state = to_table_state(context, array)
    if not isinstance(axis, Constant):
        return create_opaque_result(context, array)
    vector = (
        state._replace(container_kind=ContainerKind.COLUMN)
        if axis.value == 0
        else state._replace(single_row_since=context.next_timestamp())
    )
    result = context.call_value(function, [context.create_table(vector), *call.args[3:]])
    if isinstance(result, Statistic) and axis.value == 0:
        return result
    return context.create_table(
        state.add_taints(set_application_site(collect_taints(result), context.current_site))
    )


def _build_missing_value_mask(call: LibraryCall, state: TableState) -> tuple[Partition, ...]:
    partition = Partition(
        PartitionKind.MASK,
        call.context.intern_key("missing", state.merged_column.equivalent_columns),
        split=SplitInfo(call.context.current_site),
    )
    return (~partition if "not" in call.short_name.lower() else partition,)


def handle_operator(call: LibraryCall) -> AbstractValue:
    context = call.context
    symbol = _OPERATORS_BY_FUNCTION[call.short_name]
    left = call.first_argument
    right = call.get_argument(1, "other") or NONE
    if symbol == "~":
        return apply_unary_operator(context, symbol, left)
    left_state, right_state = get_table_state(context, left), get_table_state(context, right)
    is_frame_pair = (
        left_state
        and right_state
        and ContainerKind.COLUMN not in (left_state.container_kind, right_state.container_kind)
    )
    if (
        call.name == "subtract"
        and left_state
        and right_state
        and is_frame_pair
        and find_extra_partitions(left_state.rows, right_state.rows)
    ):
        # PySpark's `subtract` is a set difference of rows.
        return context.create_table(
            left_state.replace_rows(subtract_rows(context, left_state.rows, right_state.rows))
        )
    return (apply_binary_operator if symbol in "-&|" else apply_comparison)(
        context, symbol, left, right
    )


def handle_formula(call: LibraryCall) -> AbstractValue:
    context, state, text = call.context, call.input_table, call.get_constant_argument(1, "expr")
    if not isinstance(text, str):
        return create_opaque_result(context, *call.all_arguments)
    target, formula = parse_assignment(text)
    column = derive_column(context, state.keep_columns(parse_formula_columns(formula)))
    if target is None:
        return context.create_table(column)
    return call.apply_result(
        state.set_column(target, column.merged_column._replace(assigned_at=context.current_site))
    )


def handle_list_conversion(call: LibraryCall) -> AbstractValue:
    state = call.input_table
    return call.apply_result(
        state
        if state.container_kind is ContainerKind.INDEX
        else state._replace(container_kind=ContainerKind.LIST)
    )


def handle_fill(call: LibraryCall) -> AbstractValue:
    context, state = call.context, call.input_table
    method = call.get_constant_argument(None, "method", "strategy")
    if method in BACKWARD_FILL_METHODS:
        return handle_backward_fill(call)
    if method in ("mean", "min", "max"):
        return call.apply_result(apply_fit_transform(context, state, TaintKind.STATISTIC))
    value = call.get_argument(1, "value") or NONE
    if (
        isinstance(value, DictValue)
        and not value.unknown_key_items.values
        and state.container_kind is ContainerKind.DATA_FRAME
    ):
        for name, entry in value.entries.items():
            column = state.get_column(str(name)).add_taints(
                set_application_site(collect_taints(entry), context.current_site)
            )
            state = state.set_column(str(name), column)
        return call.apply_result(state)
    if (
        (value_state := get_table_state(context, value))
        and not value_state.is_group_aggregate
        and state.container_kind is ContainerKind.COLUMN
    ):
        state = state.map_columns(
            lambda column: column._replace(
                input_columns=column.input_columns | value_state.merged_column.input_columns
            )
        )
    return call.apply_result(
        state.add_taints(set_application_site(collect_taints(value), context.current_site))
    )


def handle_lookup(call: LibraryCall) -> AbstractValue:
    if call.short_name == "map" and isinstance(call.get_argument(1), CALLABLE_TYPES):
        return handle_apply(call)
    return call.apply_result(
        call.input_table.add_taints(
            set_application_site(collect_taints(*call.other_arguments), call.context.current_site)
        )
    )


def handle_apply(call: LibraryCall) -> AbstractValue:
    context = call.context
    state = call.input_table
    function = call.get_argument(1, "func", "function") or NONE
    extra_args = call.get_argument(None, "args")
    args = extra_args.items.values if isinstance(extra_args, SequenceValue) else ()
    if call.short_name == "pipe":
        return context.call_value(function, [call.first_argument, *call.args[2:]], call.kwargs)
    if call.short_name.startswith("agg") or isinstance(function, Constant):
        return handle_statistic(call)
    is_by_column = state.container_kind is ContainerKind.DATA_FRAME and not is_column_axis(call, 2)
    if is_by_column and call.short_name in ("apply", "transform", "progress_apply"):
        result = context.call_value(
            function,
            [context.create_table(state._replace(container_kind=ContainerKind.COLUMN)), *args],
        )
        return (
            result
            if isinstance(result, Statistic)
            else context.create_table(state.add_taints(collect_taints(result)))
        )
    if call.get_constant_argument(None, "batched") is True:
        batch = get_table_state(
            context, result := context.call_value(function, [context.create_table(state)])
        )
        expansions = (
            [partition for partition in batch.rows.partitions if partition.kind in EXPANSION_KINDS]
            if batch
            else []
        )
        return context.create_table(
            state.replace_rows(state.rows.apply_partitions(*expansions)).add_taints(
                collect_taints(result)
            )
        )
    result = context.call_value(
        function,
        [context.create_table(state._replace(single_row_since=context.next_timestamp())), *args],
    )
    taints = set_application_site(collect_taints(result), context.current_site)
    if not is_column_axis(call, 2) and state.container_kind is not ContainerKind.COLUMN:
        return context.create_table(state.add_taints(taints))
    if result_state := get_table_state(context, result):
        return context.create_table(
            state.replace_columns(result_state.merged_column, ContainerKind.COLUMN)
        )
    if state.container_kind is ContainerKind.COLUMN and not isinstance(function, UnknownValue):
        return context.create_table(state.add_taints(taints))
    return context.create_table(
        state.replace_columns(
            ColumnState.from_source_columns(
                *state.create_source_columns(context.next_timestamp())
            ).add_taints(taints)
        )
    )


def handle_membership_test(call: LibraryCall) -> AbstractValue:
    context = call.context
    state = call.input_table
    values = call.get_argument(1, "values", "test_elements") or NONE
    value_state = get_table_state(context, values)
    if value_state and (partitions := find_extra_partitions(state.rows, value_state.rows)):
        is_grouped = state.container_kind is not ContainerKind.INDEX or state.rows.subsets[
            -1
        ].has_partition_kind(PartitionKind.DUPLICATION)
        return context.create_table(
            state._replace(
                container_kind=ContainerKind.COLUMN,
                mask_partitions=masks.build_conjunction_mask(context, partitions, is_grouped),
            )
        )
    state = state.add_taints(set_application_site(collect_taints(values), context.current_site))
    return context.create_table(
        state._replace(
            container_kind=ContainerKind.COLUMN,
            mask_partitions=(masks.build_membership_partition(context, state, values),),
        )
    )


def handle_transpose(call: LibraryCall) -> AbstractValue:
    has_axes = len(call.args) > 1 or "axes" in call.kwargs
    return (
        handle_rowwise_call(call)
        if has_axes
        else call.context.get_attribute(call.context.create_table(call.input_table), "T")
    )


def handle_matrix_product(call: LibraryCall) -> AbstractValue:
    return multiply_matrices(call.context, call.first_argument, call.get_argument(1) or NONE)
