"""Assignment into a table, and dropping or renaming its columns."""

from dataclasses import replace

from leakguard.analysis.domain.partitions import Partition, PartitionKind
from leakguard.analysis.domain.taints import Taint, TaintSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    find_tables,
    get_column_names,
    get_constant,
    get_identity_key,
    set_application_site,
    to_screening_taints,
)
from leakguard.analysis.state.table_state import (
    ColumnState,
    ContainerKind,
    TableState,
    merge_columns,
)
from leakguard.analysis.state.values import (
    AbstractValue,
    ColumnNames,
    Constant,
    SequenceValue,
    TableValue,
)
from leakguard.analysis.transfer.indexing import (
    FULL_SLICE,
    select_columns,
    select_rows,
    split_subscript_key,
)
from leakguard.analysis.transfer.positions import find_extra_partitions
from leakguard.analysis.transfer.tables import get_table_state, remove_out_of_fold_taints


def write_subscript(
    context: Context,
    table: TableValue,
    key: AbstractValue,
    value: AbstractValue,
    is_indexer: bool = False,
) -> None:
    state = table.state
    row_key, column_key = split_subscript_key(state, key, is_indexer)
    value_state = get_table_state(context, value)
    if value_state and state.is_group_aggregate and not value_state.is_group_aggregate:
        value_state = value_state.replace_rows(state.rows)
    if row_key != FULL_SLICE and isinstance(get_constant(value), bool) and find_tables(row_key):
        partitions = find_extra_partitions(state.rows, select_rows(context, state, row_key).rows)
        if len(partitions) == 1 and column_key == FULL_SLICE:
            state = state._replace(
                mask_partitions=(partitions[0] if get_constant(value) else ~partitions[0],)
            )
            context.heap.set_attribute(table, "state", state)
            return
    if value_state and row_key != FULL_SLICE:
        value_state = remove_out_of_fold_taints(value_state)
    incoming = (
        value_state.merged_column
        if value_state
        else ColumnState(set_application_site(collect_taints(value), context.current_site))
    )
    if isinstance(value, Constant) and row_key == FULL_SLICE:
        incoming = ColumnState(assigned_constants=frozenset({(state.rows, value)}))
    incoming = incoming.add_taints(
        to_screening_taints(collect_taints(column_key), context.current_site)
    )
    if (
        selector := get_table_state(context, row_key)
    ) and selector.container_kind is not ContainerKind.INDEX:
        selector_column = selector.merged_column
        incoming = merge_columns(
            [
                incoming,
                ColumnState(selector_column.taints, input_columns=selector_column.input_columns),
            ]
        )
        incoming = incoming._replace(
            taints=_widen_group_taints(incoming.taints, selector.mask_partitions)
        )
    elif selector and value_state is None:
        context.idioms.fold_id_columns.update(
            select_columns(context, state, column_key).merged_column.equivalent_columns
        )
    if (
        state.is_synthetic
        and (value_state is None or value_state.is_synthetic)
        and state.container_kind is ContainerKind.ARRAY
    ):
        incoming = incoming._replace(input_columns=frozenset())
    context.heap.set_attribute(
        table,
        "state",
        _write_columns(context, state, column_key, incoming, value_state, row_key == FULL_SLICE),
    )
    if table.view_of and state.container_kind is ContainerKind.COLUMN:
        write_subscript(
            context, table.view_of[0], table.view_of[1], context.create_table(table.state)
        )


def _widen_group_taints(taints: TaintSet, mask: tuple[Partition, ...]) -> TaintSet:
    """Remove the partitions of `mask` from the rows of `taints`.

    A group's statistic that is written into that group's rows reaches every row set that contains
    some of them.
    """

    def widen_taint(taint: Taint) -> Taint:
        partitions = [
            partition
            for partition in taint.rows.partitions
            if partition.kind is PartitionKind.MASK and partition in mask
        ]
        related_columns = taint.related_columns.union(
            *(partition.group_columns for partition in partitions)
        )
        return (
            replace(
                taint,
                rows=taint.rows.remove_partitions(partitions),
                related_columns=related_columns,
            )
            if partitions
            else taint
        )

    return frozenset(map(widen_taint, taints))


def _write_columns(
    context: Context,
    state: TableState,
    key: AbstractValue,
    incoming: ColumnState,
    value_state: TableState | None,
    is_all_rows: bool,
) -> TableState:
    names = get_column_names(key)
    if not names:
        # The target columns are unknown, so all columns receive the taints that the table lacks.
        existing = state.merged_column
        added = ColumnState(
            incoming.taints - existing.taints,
            predictions=incoming.predictions,
            fold_taints=incoming.fold_taints,
        )
        if state.unnamed_columns is None and state.container_kind is ContainerKind.DATA_FRAME:
            state = state._replace(
                unnamed_columns=ColumnState.from_source_columns(
                    *state.create_source_columns(context.next_timestamp())
                )
            )
        return state.map_columns(lambda column: merge_columns([column, added]))
    for name in names:
        column = incoming
        if len(names) > 1:
            matching_column = value_state.named_columns.get(name) if value_state else None
            column = matching_column or state.get_column(name).add_taints(incoming.taints)
        if not is_all_rows:
            previous = state.get_column(name)
            column = merge_columns([previous, column])._replace(
                equivalent_columns=previous.equivalent_columns, assigned_constants=frozenset()
            )
        if not column.equivalent_columns:
            column = column._replace(
                equivalent_columns=state.create_source_columns(context.next_timestamp())
            )
        column = column._replace(
            input_columns=column.input_columns | column.equivalent_columns,
            assigned_at=context.current_site,
        )
        state = state.set_column(name, column)
    return state


def drop_columns(context: Context, state: TableState, key: AbstractValue) -> TableState:
    taints = to_screening_taints(collect_taints(key) | context.control.taints, context.current_site)
    values = key.items.values if isinstance(key, SequenceValue) else (key,)
    names = [name for value in values if isinstance(name := get_constant(value), str)]
    state = state.remove_columns(names)
    if len(names) < len(values):
        state = state.widen_columns(context.intern_key("without", get_identity_key(key)))
    return state.add_taints(taints)


def rename_columns(context: Context, state: TableState, names: AbstractValue) -> TableState:
    """Return `state` with all column names replaced by `names`."""
    if isinstance(names, ColumnNames):
        return state
    new_names = get_column_names(names) if isinstance(names, SequenceValue) else None
    if new_names and state.unnamed_columns is None and len(new_names) == len(state.named_columns):
        return state._replace(
            named_columns=dict(zip(new_names, state.named_columns.values(), strict=True))
        )
    if state.named_columns or not state.open_schema_sources:
        return state.select_unknown_columns(context.next_timestamp()).add_taints(
            to_screening_taints(collect_taints(names), context.current_site)
        )
    return state if not state.dropped_names else state.widen_columns(context.next_timestamp())
