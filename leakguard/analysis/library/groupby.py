"""Methods of `groupby` objects, whose statistics relate the group key to the values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from leakguard.analysis.domain.data_sources import DataSource, SourceColumn
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import TaintKind, TaintSet
from leakguard.analysis.library.columns import flatten_arguments
from leakguard.analysis.library.elementwise import CALLABLE_TYPES
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    get_column_names,
    get_constant,
    set_application_site,
)
from leakguard.analysis.state.table_state import (
    NO_COLUMNS,
    ColumnState,
    ContainerKind,
    TableState,
    merge_columns,
)
from leakguard.analysis.state.values import (
    AbstractValue,
    ColumnExpression,
    DictValue,
    GroupedTable,
    SequenceValue,
    Statistic,
)
from leakguard.analysis.transfer.arithmetic import create_statistic
from leakguard.analysis.transfer.tables import create_opaque_result, get_table_state

_COUNT_METHODS = frozenset({"count", "size", "len", "nunique"})
_NON_AGGREGATING_METHODS = frozenset(
    {"ffill", "fillna", "rank", "head", "tail", "sample", "bfill", "interpolate"}
)


def call_group_method(
    context: Context,
    group: GroupedTable,
    name: str,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    entry = context.catalog.get_method_entry(name)
    state, function = group.table_state, args[0] if args else None
    if name in _NON_AGGREGATING_METHODS or (entry and entry.kind in ("lag", "window")):
        return context.call_method(context.create_table(state), name, *args, **kwargs)
    if name in ("transform", "apply") and isinstance(function, CALLABLE_TYPES):
        result = add_group_keys(
            context, group, context.call_value(function, [context.create_table(state), *args[1:]])
        )
        if isinstance(result, Statistic):
            column = ColumnState(result.taints)
            return (
                _broadcast_to_rows(context, state, column)
                if name == "transform"
                else _create_aggregate_table(context, group, column)
            )
        return (
            result
            if get_table_state(context, result)
            else create_opaque_result(context, context.create_table(state))
        )
    if name == "transform":
        return _broadcast_to_rows(
            context,
            state,
            _aggregate_column(context, group, state.merged_column, get_constant(function)),
        )
    if name in ("cumcount", "ngroup"):
        return _broadcast_to_rows(context, state, ColumnState())
    if name in ("agg", "aggregate"):
        return _apply_aggregation_specs(context, group, args, kwargs)
    if (entry and entry.kind in ("statistic", "count", "head", "association")) or name in (
        "last",
        "len",
    ):
        named_columns = [
            state.get_column(column_name)
            for column_name in get_column_names(context.create_sequence(args)) or ()
        ]
        return _create_aggregate_table(
            context,
            group,
            _aggregate_column(
                context,
                group,
                merge_columns(named_columns) if named_columns else _get_aggregated_column(group),
                name,
            ),
        )
    return create_opaque_result(context, context.create_table(state))


def add_group_keys(context: Context, group: GroupedTable, result: AbstractValue) -> AbstractValue:
    """Convert `result`, computed on the entire table, to the result of computing it per group."""
    existing_taints = group.table_state.merged_column.taints

    def add_key_columns(taints: TaintSet) -> TaintSet:
        return frozenset(
            replace(
                taint,
                related_columns=taint.related_columns
                | taint.input_columns
                | group.key_column.input_columns,
            )
            if taint.kind is TaintKind.STATISTIC and taint not in existing_taints
            else taint
            for taint in taints
        )

    if state := get_table_state(context, result):
        return context.create_table(
            state.map_columns(lambda column: column._replace(taints=add_key_columns(column.taints)))
        )
    return (
        Statistic(add_key_columns(collect_taints(result)))
        if isinstance(result, Statistic)
        else result
    )


def _get_aggregated_column(group: GroupedTable) -> ColumnState:
    """Return the aggregated columns, merged.

    If `group` selects no columns, a column is related to the key only once the code names it.
    """
    merged = group.table_state.merged_column
    if group.has_selected_columns or group.table_state.container_kind is ContainerKind.COLUMN:
        return merged
    return merged._replace(
        input_columns=frozenset({SourceColumn(group.table_state.rows.source, None)})
    )


def _aggregate_column(
    context: Context, group: GroupedTable, values: ColumnState, function: object
) -> ColumnState:
    if (
        group.table_state.rows.subsets[0].has_partition_kind(PartitionKind.SEGMENTATION)
        and not values.taints
    ):
        # The aggregation recombines the segments of each original row.
        return ColumnState()
    related_columns = group.key_column.input_columns | (
        NO_COLUMNS if function in _COUNT_METHODS else values.input_columns
    )
    merged = merge_columns([values, group.key_column])
    return ColumnState(
        create_statistic(
            context, group.table_state.rows, merged, TaintKind.STATISTIC, related_columns
        ).taints
    )


def _apply_aggregation_specs(
    context: Context,
    group: GroupedTable,
    args: Sequence[AbstractValue],
    kwargs: Mapping[str, AbstractValue],
) -> AbstractValue:
    state = group.table_state
    named_columns: dict[str, ColumnState] = {}
    unnamed_columns: list[ColumnState] = []
    specs = [(None, value) for value in flatten_arguments(args)] + list(kwargs.items())
    for name, spec in specs:
        if isinstance(spec, ColumnExpression):
            name = name or spec.name
            column = ColumnState(
                collect_taints(
                    add_group_keys(context, group, spec.evaluator(context.create_table(state)))
                )
            )
        elif isinstance(spec, DictValue):
            pairs = spec.entries.items()
            column = merge_columns(
                _aggregate_column(
                    context, group, state.get_column(str(column_name)), get_constant(function_name)
                )
                for column_name, function_name in pairs
            )
        elif name and isinstance(spec, SequenceValue) and len(spec.items.values) == 2:
            source_name, function = map(get_constant, spec.items.values)
            column = _aggregate_column(context, group, state.get_column(str(source_name)), function)
        else:
            column = _aggregate_column(
                context, group, _get_aggregated_column(group), get_constant(spec)
            )
        if name:
            named_columns[name] = column
        else:
            unnamed_columns.append(column)
    return _create_aggregate_table(
        context, group, merge_columns(unnamed_columns) if unnamed_columns else None, named_columns
    )


def _create_aggregate_table(
    context: Context,
    group: GroupedTable,
    unnamed_columns: ColumnState | None,
    named_columns: Mapping[str, ColumnState] | None = None,
) -> AbstractValue:
    source = DataSource(context.current_site, group.table_state.rows.source.provenance)
    all_columns = frozenset({SourceColumn(group.table_state.rows.source, None)})
    unnamed_columns = unnamed_columns and unnamed_columns._replace(
        equivalent_columns=all_columns, input_columns=all_columns
    )
    container_kind = (
        ContainerKind.COLUMN
        if group.table_state.container_kind is ContainerKind.COLUMN
        else ContainerKind.DATA_FRAME
    )
    columns = {
        name: ColumnState.from_source_columns(SourceColumn(source, name)).add_taints(column.taints)
        for name, column in (named_columns or {}).items()
    }
    return context.create_table(
        TableState(
            RowSet.from_source(source),
            container_kind,
            columns,
            unnamed_columns,
            has_open_schema=True,
            is_group_aggregate=True,
        )
    )


def _broadcast_to_rows(context: Context, state: TableState, column: ColumnState) -> AbstractValue:
    new_column = ColumnState.from_source_columns(
        *state.create_source_columns(context.next_timestamp())
    )
    return context.create_table(
        state.replace_columns(
            new_column.add_taints(set_application_site(column.taints, context.current_site))
        )
    )
