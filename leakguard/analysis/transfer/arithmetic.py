"""Element-wise operations, reductions, matrix products and windows on tables."""

from collections.abc import Sequence
from dataclasses import replace

from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import TEMPORAL_KINDS, Taint, TaintKind, TaintSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    convert_taint_kinds,
    merge_into_statistic,
    set_application_site,
)
from leakguard.analysis.state.table_state import (
    NO_COLUMNS,
    ColumnState,
    ContainerKind,
    SourceColumnSet,
    TableState,
    merge_columns,
)
from leakguard.analysis.state.values import AbstractValue, Statistic, UnknownValue
from leakguard.analysis.transfer.scoring import match_predictions_and_labels, record_evaluations
from leakguard.analysis.transfer.tables import get_primary_table, get_table_state


def classify_operands(
    context: Context, values: Sequence[AbstractValue]
) -> tuple[list[TableState], TaintSet]:
    """Return the table states among `values`, and the taints of the remaining values."""
    operands = [(value, get_table_state(context, value)) for value in values]
    row_operands = [
        (value, state)
        for value, state in operands
        if state
        and not state.is_group_aggregate
        and not (isinstance(value, UnknownValue) and state.single_row_since)
    ]
    table_operands = row_operands or [(value, state) for value, state in operands if state]
    non_tables = [
        value
        for value in values
        if not any(value is table_operand for table_operand, _ in table_operands)
    ]
    return [state for _, state in table_operands], set_application_site(
        collect_taints(*non_tables), context.current_site
    )


def apply_elementwise(
    context: Context, values: Sequence[AbstractValue], is_additive: bool = False
) -> AbstractValue:
    """Return the result of an operation that computes each row from that row of `values`."""
    tables, taints = classify_operands(context, values)
    if not tables:
        return merge_into_statistic(*values) or context.create_unknown()
    return context.create_table(
        combine_tables_elementwise(context, tables, is_additive).add_taints(taints)
    )


def combine_tables_elementwise(
    context: Context, tables: Sequence[TableState], is_additive: bool = False
) -> TableState:
    primary = get_primary_table(tables)
    if len(tables) == 1:
        return primary._replace(mask_partitions=())
    if len(tables) == 2 and _is_pairwise_operation(*tables):
        # Every row of one operand is paired with every row of the other, as in a distance matrix.
        query, reference = sorted(tables, key=lambda state: not state.single_row_since)
        return derive_column(context, query, ContainerKind.ARRAY).add_taints(
            reduce_rows(context, reference).taints
        )
    other_columns = merge_columns(state.merged_column for state in tables if state is not primary)
    is_synthetic_sum = is_additive and all(state.is_synthetic for state in tables)
    if is_synthetic_sum:
        # A sum of synthetic arrays injects a signal; it does not derive a feature.
        other_columns = other_columns._replace(input_columns=NO_COLUMNS)
    if (
        is_additive
        and context.idioms.cumulative_column_inputs.get(primary.merged_column.equivalent_columns)
        == other_columns.input_columns
    ):
        # A cumulative sum minus the current row's value no longer depends on that value.
        return primary.select_unknown_columns(context.next_timestamp())
    is_single_column = (
        primary.container_kind not in (ContainerKind.DATA_FRAME, ContainerKind.ARRAY)
        or len(primary.named_columns) == 1
        or (is_synthetic_sum and not primary.named_columns)
    )

    def combine_column(column: ColumnState) -> ColumnState:
        merged = merge_columns([column, other_columns])
        if other_columns.equivalent_columns == column.equivalent_columns or not is_single_column:
            return merged._replace(equivalent_columns=column.equivalent_columns)
        new_columns = primary.create_source_columns(context.next_timestamp())
        return merged._replace(
            equivalent_columns=new_columns, input_columns=merged.input_columns | new_columns
        )

    return primary.map_columns(combine_column)


def _is_pairwise_operation(left: TableState, right: TableState) -> bool:
    is_matrix_pair = ContainerKind.COLUMN not in (left.container_kind, right.container_kind)
    return (
        is_matrix_pair
        and left.rows.is_split_from(right.rows)
        and not (left.single_row_since and right.single_row_since)
    )


def gather_rows_by_key(context: Context, reference: TableState, key: TableState) -> TableState:
    """Return a table with the rows of `key` and values gathered from rows of `reference`.

    An example is the labels of each row's nearest neighbours.
    """
    taints = create_statistic(
        context,
        reference.rows,
        reference.merged_column,
        TaintKind.STATISTIC,
        reference.merged_column.input_columns,
    ).taints
    column = ColumnState.from_source_columns(
        *key.create_source_columns(context.next_timestamp())
    ).add_taints(key.merged_column.taints | taints)
    return key.replace_columns(column, ContainerKind.ARRAY)


def compare_with_labels(
    context: Context, left: AbstractValue, right: AbstractValue
) -> AbstractValue | None:
    """Compare predictions with labels, as the first step of a hand-written metric does.

    Return None unless the operands are predictions and their labels, not yet compared. For a single
    row the result is a score; otherwise it is a table whose reduction is a score.
    """
    tables, taints = classify_operands(context, [left, right])
    matched = match_predictions_and_labels(context, tables)
    if matched is None or matched[0].merged_column.compared_labels is not None:
        return None
    predicted, labels = matched
    label_column = labels.merged_column
    if predicted.single_row_since or labels.single_row_since:
        return record_evaluations(
            context, predicted.add_taints(taints), label_column.equivalent_columns
        )
    column = predicted.merged_column._replace(compared_labels=label_column.equivalent_columns)
    column = column._replace(input_columns=column.input_columns | label_column.input_columns)
    return context.create_table(predicted.replace_columns(column.add_taints(taints)))


def reduce_rows(
    context: Context, state: TableState, kind: TaintKind = TaintKind.STATISTIC
) -> Statistic:
    """Reduce each column of `state` across its rows, independently of the other columns."""
    merged = state.merged_column
    if merged.compared_labels is not None:
        return record_evaluations(context, state, merged.compared_labels)
    has_derived_column = any(
        not column.input_columns <= column.equivalent_columns for column in state.columns
    )
    related_columns = (
        merged.input_columns if has_derived_column and len(state.columns) == 1 else NO_COLUMNS
    )
    return create_statistic(context, state.rows, merged, kind, related_columns)


def compute_association(context: Context, tables: Sequence[TableState]) -> Statistic:
    """Return a statistic across rows that relates all columns of `tables` to each other."""
    merged = merge_columns(state.merged_column for state in tables)
    rows = RowSet.union(state.rows for state in tables)
    return create_statistic(context, rows, merged, TaintKind.STATISTIC, merged.input_columns)


def create_statistic(
    context: Context,
    rows: RowSet,
    column: ColumnState,
    kind: TaintKind,
    related_columns: SourceColumnSet,
) -> Statistic:
    inherited_taints = column.taints.difference(
        [taint for taint in column.taints if taint.kind in TEMPORAL_KINDS]
    )
    return Statistic(
        inherited_taints
        | {Taint(kind, context.current_site, rows, related_columns, column.input_columns)}
    )


def add_related_columns(taints: TaintSet, source_columns: SourceColumnSet) -> TaintSet:
    """Add `source_columns` to the related columns of each taint that covers every column."""
    return frozenset(
        replace(taint, related_columns=taint.related_columns | source_columns)
        if any(source_column.name is None for source_column in taint.related_columns)
        else taint
        for taint in taints
    )


def multiply_matrices(context: Context, left: AbstractValue, right: AbstractValue) -> AbstractValue:
    """Return `left @ right`, which is a statistic if the rows are the inner dimension."""
    left_state, right_state = get_table_state(context, left), get_table_state(context, right)
    if (
        left_state
        and right_state
        and not left_state.single_row_since
        and not right_state.is_transposed
        and not left_state.is_group_aggregate
    ):
        is_vector = left_state.container_kind is ContainerKind.COLUMN
        if left_state.is_transposed or is_vector:
            return compute_association(context, [left_state, right_state])
    if left_state and left_state.is_transposed and not right_state:
        return compute_association(context, [left_state])
    if (
        right_state
        and not left_state
        and right_state.container_kind is ContainerKind.COLUMN
        and isinstance(left, Statistic)
    ):
        return Statistic(compute_association(context, [right_state]).taints | left.taints)
    state = left_state or right_state
    if state is None:
        return merge_into_statistic(left, right) or context.create_unknown()
    taints = set_application_site(
        collect_taints(right if left_state else left), context.current_site
    )
    taints = convert_taint_kinds(taints, [TaintKind.STATISTIC], TaintKind.PROJECTION)
    result = derive_column(context, state, ContainerKind.ARRAY).add_taints(taints)
    return context.create_table(
        result._replace(is_transposed=state.is_transposed and left_state is None)
    )


def derive_column(
    context: Context, state: TableState, container_kind: ContainerKind = ContainerKind.COLUMN
) -> TableState:
    """Return one column, computed row by row from all columns of `state`."""
    merged, new_columns = state.merged_column, state.create_source_columns(context.next_timestamp())
    if (
        len(merged.equivalent_columns) == 1
        and not state.open_schema_sources
        and container_kind is ContainerKind.COLUMN
    ):
        return state.replace_columns(merged)
    return state.replace_columns(
        merged._replace(
            equivalent_columns=new_columns, input_columns=merged.input_columns | new_columns
        ),
        container_kind,
    )


def apply_window(
    context: Context, state: TableState, kind: TaintKind, has_own_row: bool
) -> TableState:
    """Return the columns of `state` as computed from neighbouring rows, by a lag or a window.

    `has_own_row` is whether the window includes the current row.
    """
    taints = context.create_taints(kind, state.rows)
    if kind is not TaintKind.SMOOTHING:
        context.facts.time_series_sources.update(subset.source for subset in state.rows.subsets)

    def transform_column(column: ColumnState) -> ColumnState:
        new_columns = state.create_source_columns(context.next_timestamp())
        inherited_taints = column.taints
        if kind is TaintKind.LOOKBACK and not has_own_row:
            inherited_taints = frozenset(
                taint for taint in inherited_taints if taint.kind is not TaintKind.LOOKAHEAD
            )
        input_columns = new_columns | column.input_columns if has_own_row else new_columns
        return ColumnState(
            inherited_taints | taints,
            new_columns,
            input_columns,
            column.predictions,
            column.compared_labels,
        )

    return state.map_columns(transform_column)
