"""Handlers for joins and concatenations of tables."""

from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.columns import flatten_arguments, is_column_axis
from leakguard.analysis.state.inspection import (
    collect_taints,
    get_column_names,
    merge_into_statistic,
    set_application_site,
)
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import NONE, AbstractValue, Statistic, UnknownValue
from leakguard.analysis.transfer import masks
from leakguard.analysis.transfer.positions import (
    expand_rows,
    find_extra_partitions,
    select_rows_by_mask,
    select_unknown_subset,
    subtract_rows,
)
from leakguard.analysis.transfer.tables import (
    collect_table_states,
    concatenate_columns,
    concatenate_rows,
    create_opaque_result,
    get_table_state,
    to_table_state,
)


def handle_join(call: LibraryCall) -> AbstractValue:
    context, right_value = call.context, call.get_argument(1, "right", "other") or NONE
    left = call.input_table
    right = (
        get_table_state(context, right_value)
        if not isinstance(right_value, UnknownValue)
        else to_table_state(context, right_value)
    )
    if right and left.is_group_aggregate and not right.is_group_aggregate:
        left, right = right, left
    if right is None:
        right = left.replace_columns(ColumnState(collect_taints(right_value)))
    elif right.is_group_aggregate and not left.is_group_aggregate:
        right = right.map_columns(
            lambda column: ColumnState(set_application_site(column.taints, context.current_site))
        )
    keys = get_column_names(call.get_argument(None, "on")) or ()
    right = right._replace(
        named_columns={
            name: column for name, column in right.named_columns.items() if name not in keys
        }
    )
    if (
        call.get_constant_argument(None, "direction")
        or call.get_constant_argument(None, "strategy")
    ) in (
        "forward",
        "nearest",
    ):
        right = right.add_taints(context.create_taints(TaintKind.LOOKAHEAD, left.rows))
    rows = _compute_joined_rows(call, left.rows, right)
    if call.get_constant_argument(None, "validate") in ("one_to_many", "1:m"):
        rows = expand_rows(context, rows, PartitionKind.SEGMENTATION)
    return context.create_table(
        concatenate_columns([left, right])
        .replace_rows(rows)
        ._replace(is_group_aggregate=left.is_group_aggregate)
    )


def _compute_joined_rows(call: LibraryCall, rows: RowSet, right: TableState) -> RowSet:
    """Return the `rows` that remain after a join with `right`, which can act as a split."""
    context = call.context
    join_type = call.get_constant_argument(None, "how") or call.get_constant_argument(
        3 if call.name == "join" else 2
    )
    if join_type in ("anti", "left_anti", "leftanti"):
        return subtract_rows(context, rows, right.rows)
    if call.get_argument(None, "indicator"):
        return select_unknown_subset(context, rows)
    if join_type not in (None, "inner", "semi", "left_semi", "right") or len(rows.subsets) > 1:
        return rows
    if partitions := [
        partition
        for partition in find_extra_partitions(rows, right.rows)
        if partition.kind is PartitionKind.RANDOM
    ]:
        return select_rows_by_mask(
            context, rows, masks.build_conjunction_mask(context, partitions, is_grouped=True)
        )
    has_all_rows = (
        right.is_group_aggregate or right.rows.is_superset_of(rows) or call.entry.keeps_rows
    )
    return rows if has_all_rows else select_unknown_subset(context, rows, "join", right.rows)


def handle_concatenation(call: LibraryCall) -> AbstractValue:
    context = call.context
    is_pairwise = call.short_name in ("append", "vstack", "union", "unionAll", "unionByName")
    parts = flatten_arguments(call.args[:2] if is_pairwise else [call.first_argument])
    if isinstance(call.first_argument, UnknownValue) and not is_pairwise:
        return create_opaque_result(context, call.first_argument)
    non_empty_parts = [
        part for part in parts if not (isinstance(part, UnknownValue) and part.is_empty_container)
    ]
    if not collect_table_states(context, non_empty_parts) and not (
        non_empty_parts and all(isinstance(part, UnknownValue) for part in non_empty_parts)
    ):
        return merge_into_statistic(*parts) or context.create_unknown()
    states = [
        to_table_state(context, part)
        for part in non_empty_parts
        if isinstance(part, UnknownValue) or get_table_state(context, part)
    ]
    taints = set_application_site(
        collect_taints(*(part for part in parts if isinstance(part, Statistic))),
        context.current_site,
    )
    is_flat = all(
        state.container_kind in (ContainerKind.COLUMN, ContainerKind.INDEX, ContainerKind.LIST)
        for state in states
    )
    is_aligned = all(state.rows == states[0].rows for state in states)
    is_horizontal = (
        is_column_axis(call, 1) or call.get_constant_argument(None, "how") == "horizontal"
    )
    if call.entry.kind == "beside":
        is_single_column = len({state.merged_column.equivalent_columns for state in states}) == 1
        is_horizontal = not (
            call.name == "numpy.hstack" and is_flat and (is_single_column or not is_aligned)
        )
    if is_horizontal:
        return context.create_table(concatenate_columns(states).add_taints(taints))
    if call.short_name == "vstack" and is_flat and is_aligned and not states[0].single_row_since:
        return context.create_table(concatenate_columns(states)._replace(is_transposed=True))
    return context.create_table(
        concatenate_rows(context, states).add_taints(taints)._replace(single_row_since=0)
    )
