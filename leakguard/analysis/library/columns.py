"""Handlers for calls that add, select, drop or rename columns."""

from collections.abc import Sequence

from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.aggregations import BACKWARD_FILL_METHODS
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_column_names, get_constant, merge_into_statistic
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnExpression,
    Constant,
    DictValue,
    ExternalSymbol,
    FunctionValue,
    SequenceValue,
)
from leakguard.analysis.transfer.indexing import select_columns, select_rows
from leakguard.analysis.transfer.mutation import drop_columns, rename_columns, write_subscript
from leakguard.analysis.transfer.positions import select_unknown_subset, subtract_rows
from leakguard.analysis.transfer.tables import concatenate_columns, get_table_state, to_table_value

_NUMERIC_DTYPES = (Constant("number"), ExternalSymbol("numpy.number"))


def is_column_axis(call: LibraryCall, position: int | None = None) -> bool:
    return call.get_constant_argument(position, "axis", "dim") in (1, -1, "columns")


def handle_assign(call: LibraryCall) -> AbstractValue:
    context = call.context
    table = context.create_table(call.input_table)
    keyword_columns = list(call.kwargs.items()) if not call.entry.in_place else []
    assignments: list[tuple[AbstractValue, AbstractValue]] = [
        (Constant(name), value) for name, value in keyword_columns
    ]
    if call.entry.in_place:
        assignments.append(
            (call.get_argument(2, "column") or NONE, call.get_argument(3, "value") or NONE)
        )
    elif call.short_name == "withColumn":
        assignments.append((call.get_argument(1) or NONE, call.get_argument(2) or NONE))
    else:
        assignments += [
            (_get_expression_name(context, value), value)
            for value in flatten_arguments(call.args[1:])
        ]
    for key, value in assignments:
        if isinstance(value, ColumnExpression):
            value = value.evaluator(table)
        elif isinstance(value, FunctionValue):
            value = context.call_value(value, [table])
        value_state = get_table_state(context, value)
        if value_state and value_state.rows.subsets[0].has_partition_kind(
            PartitionKind.SEGMENTATION
        ):
            table.state = table.state.replace_rows(value_state.rows)
        write_subscript(context, table, key, value)
    return call.apply_result(table.state)


def flatten_arguments(values: Sequence[AbstractValue]) -> list[AbstractValue]:
    """Flatten `values`, each of which is one argument or a sequence of arguments."""
    return [
        value
        for argument in values
        for value in (argument.items.values if isinstance(argument, SequenceValue) else [argument])
    ]


def _get_expression_name(context: Context, value: AbstractValue) -> AbstractValue:
    return (
        Constant(value.name)
        if isinstance(value, ColumnExpression) and value.name
        else context.create_unknown()
    )


def handle_select(call: LibraryCall) -> AbstractValue:
    context, state, requested = call.context, call.input_table, flatten_arguments(call.args[1:])
    if index := next(
        (
            candidate
            for value in requested
            if (candidate := get_table_state(context, value))
            and candidate.container_kind is ContainerKind.INDEX
        ),
        None,
    ):
        return context.get_item(
            context.create_table(state._replace(container_kind=ContainerKind.ARRAY)),
            context.create_table(index),
        )
    if len(call.args) == 2 and not any(isinstance(value, ColumnExpression) for value in requested):
        if state.container_kind is ContainerKind.UNKNOWN and not get_column_names(call.args[1]):
            return context.get_item(context.create_table(state), call.args[1])
        return context.create_table(select_columns(context, state, call.args[1]))
    parts = []
    for value in requested:
        result = (
            value.evaluator(call.first_argument)
            if isinstance(value, ColumnExpression)
            else context.get_item(call.first_argument, value)
        )
        part = get_table_state(context, result)
        if part and isinstance(value, ColumnExpression) and value.name:
            part = part.keep_columns([]).set_column(value.name, part.merged_column)
        parts.append(part or result)
    tables = [part for part in parts if isinstance(part, TableState)]
    if not tables:
        return (
            merge_into_statistic(*(part for part in parts if isinstance(part, AbstractValue)))
            or context.create_unknown()
        )
    return context.create_table(
        concatenate_columns(tables)._replace(container_kind=ContainerKind.DATA_FRAME)
    )


def handle_drop(call: LibraryCall) -> AbstractValue:
    context, state = call.context, call.input_table
    labels, columns = call.get_argument(1, "labels"), call.get_argument(None, "columns", "subset")
    axis = call.get_constant_argument(2, "axis")
    has_column_names = (
        len(call.args) > 1 and axis not in (0, "index") and _has_column_labels(labels)
    )
    if labels and (axis in (1, "columns") or has_column_names):
        columns = (
            labels
            if axis in (1, "columns")
            else context.create_sequence(flatten_arguments(call.args[1:]))
        )
        labels = None
    if columns:
        state = drop_columns(context, state, columns)
    if removed := labels or call.get_argument(None, "index"):
        index = get_table_state(context, removed)
        rows = (
            subtract_rows(context, state.rows, index.rows)
            if index
            else select_unknown_subset(context, state.rows)
        )
        state = state.replace_rows(rows)
    return call.apply_result(state)


def _has_column_labels(labels: AbstractValue | None) -> bool:
    """Return whether `labels` are strings, and so are assumed to name columns.

    polars and PySpark drop columns by default, and pandas row labels are rarely strings.
    """
    return labels is not None and bool(get_column_names(labels))


def handle_pop(call: LibraryCall) -> AbstractValue:
    context = call.context
    table = to_table_value(context, call.first_argument)
    key = call.get_argument(1, "item") or NONE
    column = select_columns(context, table.state, key)
    context.heap.set_attribute(table, "state", drop_columns(context, table.state, key))
    return context.create_table(column._replace(container_kind=ContainerKind.COLUMN))


def handle_column_subset(call: LibraryCall) -> AbstractValue:
    context, state = call.context, call.input_table
    requested = call.get_argument(None, "columns", "items")
    if call.name == "reindex" and (labels := call.get_argument(1, "labels", "index")):
        if is_column_axis(call):
            requested = labels
        else:
            if get_table_state(context, labels):
                state = select_rows(context, state, labels)
            if call.get_constant_argument(None, "method") in BACKWARD_FILL_METHODS:
                state = state.add_taints(context.create_taints(TaintKind.SMOOTHING, state.rows))
            if not requested:
                return context.create_table(state)
    if requested:
        return context.create_table(select_columns(context, state, requested))
    widened = state.widen_columns(context.next_timestamp())
    if call.get_argument(1, "include") in _NUMERIC_DTYPES:
        # Columns that the program computed are assumed to be numeric.
        widened = widened._replace(named_columns=state.named_columns)
    return context.create_table(widened)


def handle_rename(call: LibraryCall) -> AbstractValue:
    context = call.context
    state = call.input_table
    mapping = call.get_argument(1, "columns", "mapper")
    if call.short_name == "set_axis":
        return context.create_table(
            rename_columns(context, state, mapping or NONE) if is_column_axis(call, 2) else state
        )
    if len(call.args) == 3 and isinstance(mapping, Constant):
        mapping = DictValue(context.next_timestamp(), {mapping.value: call.args[2]})
    if isinstance(mapping, Constant) and len(state.columns) == 1:
        return call.apply_result(
            state.keep_columns([]).set_column(str(mapping.value), state.merged_column)
        )
    if state.container_kind is ContainerKind.COLUMN and not isinstance(mapping, DictValue):
        return call.apply_result(state.replace_columns(state.merged_column))
    if not isinstance(mapping, DictValue):
        return call.apply_result(
            state.widen_columns(context.next_timestamp())
            if state.named_columns or state.dropped_names
            else state
        )
    renamed = {
        name: state.get_column(str(old_name))
        for old_name, new_name in mapping.entries.items()
        if isinstance(name := get_constant(new_name), str)
    }
    state = state.remove_columns(map(str, mapping.entries))
    if state.is_group_aggregate and renamed:
        state = state._replace(unnamed_columns=None)
    return call.apply_result(state._replace(named_columns={**state.named_columns, **renamed}))


def handle_reindex(call: LibraryCall) -> AbstractValue:
    state = call.input_table
    if call.short_name == "set_index":
        return call.apply_result(
            state.remove_columns(get_column_names(call.get_argument(1, "keys")) or ())._replace(
                is_index_reset=False
            )
        )
    if isinstance(name := call.get_constant_argument(None, "name"), str):
        state = state.keep_columns([]).set_column(name, state.merged_column)
    container_kind = ContainerKind.DATA_FRAME if state.is_group_aggregate else state.container_kind
    return call.apply_result(state._replace(is_index_reset=True, container_kind=container_kind))
