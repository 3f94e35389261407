"""Conversion of lists, records, data sets and unknown values to tables, and their concatenation."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import combinations

from leakguard.analysis.domain.data_sources import DataSource, SourceColumn
from leakguard.analysis.domain.partitions import CategorySet, Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.polynomials import ZERO
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_taints,
    find_tables,
    merge_into_statistic,
    resolve_value,
    set_application_site,
)
from leakguard.analysis.state.table_state import (
    ColumnState,
    ContainerKind,
    TableState,
    merge_columns,
    merge_table_states,
)
from leakguard.analysis.state.values import (
    AbstractValue,
    DictValue,
    InstanceValue,
    RangeValue,
    SequenceItems,
    SequenceValue,
    Statistic,
    SymbolicNumber,
    TableValue,
    UnionValue,
    UnknownValue,
    ZipValue,
)
from leakguard.analysis.transfer.datasets import convert_dataset, is_dataset
from leakguard.analysis.transfer.folds import mark_fold_complement
from leakguard.analysis.transfer.imprecision import create_imprecision_taints
from leakguard.analysis.transfer.label_leaks import find_label_leak
from leakguard.analysis.transfer.positions import (
    accumulate_loop_rows,
    create_row_indices,
    expand_rows,
    restrict_rows,
    slice_rows,
    widen_rows,
)

UNKNOWN_KEY_PREFIX = "?"
"""The name prefix of a member whose key is unknown and may be a mask."""
_MAX_NESTING_DEPTH = 4
_MAX_COMPARED_TABLES = 20


def get_table_state(
    context: Context, value: AbstractValue | None, depth: int = 0
) -> TableState | None:
    """Return the table state of `value`, or None if it is not known to hold rows."""
    match value:
        case TableValue(state=state):
            return state
        case UnknownValue(refined_value=TableValue(state=state)):
            return state
        case UnknownValue(refined_value=None) if find_tables(value):
            return _infer_derived_table(context, value)
        case SequenceValue() | DictValue() if depth < _MAX_NESTING_DEPTH and find_tables(value):
            return _convert_container_to_table(context, value, depth + 1)
        case ZipValue(iterables) if states := collect_table_states(context, iterables):
            return build_labelled_dataset(context, states)._replace(single_row_since=0)
        case InstanceValue(base_estimator=base) if base and base.entry.kind == "dataset":
            return convert_dataset(context, value, partial(get_table_state, context))
    return None


def collect_table_states(
    context: Context, values: Iterable[AbstractValue], depth: int = 0
) -> list[TableState]:
    return [state for value in values if (state := get_table_state(context, value, depth))]


def to_optional_table_state(context: Context, value: AbstractValue | None) -> TableState | None:
    return None if value is None else to_table_state(context, value)


def to_table_state(context: Context, value: AbstractValue) -> TableState:
    """Return the table state of `value`, creating a data source if it holds no known rows."""
    return to_table_value(context, value).state


def to_table_value(context: Context, value: AbstractValue) -> TableValue:
    value = resolve_value(value)
    if isinstance(value, TableValue):
        return value
    if isinstance(value, UnknownValue):
        table = TableValue(value.created_at, infer_table_state(context, value))
        value.refined_value = value.refined_value or table
        return table
    if isinstance(value, RangeValue):
        rows = slice_rows(context, create_row_indices(context), value.start, value.stop)
        index_rows = create_row_indices(context, value.stop) if value.start == ZERO else rows
        return context.create_table(TableState.from_rows(index_rows, ContainerKind.INDEX))
    if state := get_table_state(context, value):
        return context.create_table(state)
    if isinstance(value, InstanceValue) and is_dataset(value):
        return context.create_table(
            convert_dataset(context, value, partial(get_table_state, context))
        )
    if isinstance(value, UnionValue):
        states = [to_table_state(context, alternative) for alternative in value.alternatives]
        rows = widen_rows(context, RowSet.union(state.rows for state in states))
        return context.create_table(merge_table_states(rows, states))
    source = DataSource(context.current_site)
    if isinstance(value, SequenceValue | DictValue | Statistic | SymbolicNumber | InstanceValue):
        source = context.storage.data_sources.setdefault(("value", value), source)
    return context.create_table(
        TableState.from_rows(RowSet.from_source(source), ContainerKind.UNKNOWN).add_taints(
            collect_taints(value)
        )
    )


def select_member(context: Context, state: TableState, name: str) -> TableState:
    """Return `value[name]` or `value.name`, which may be a column or a separate table."""
    depth = sum(
        partition.kind is PartitionKind.MEMBER for partition in state.rows.subsets[0].partitions
    )
    partition = Partition(
        PartitionKind.MEMBER, context.intern_key("member", depth), CategorySet(name)
    )
    if name.startswith(UNKNOWN_KEY_PREFIX):
        partition = Partition(PartitionKind.UNKNOWN_SUBSET, context.intern_key("member", name))
    rows = restrict_rows(context, state.rows, partition)
    return state.replace_columns(state.get_column(name), ContainerKind.UNKNOWN).replace_rows(rows)


def infer_table_state(context: Context, value: UnknownValue) -> TableState:
    """Return the table state of the unknown `value`, without refining `value` to a table."""
    state = (
        _infer_derived_table(context, value)
        if find_tables(value)
        else _infer_source_table(context, value).add_taints(collect_taints(value))
    )
    for name, member in value.members.items():
        is_implicit_member = isinstance(member, UnknownValue) and member.member_of is not None
        if (not is_implicit_member or resolve_value(member) is not member) and (
            member_state := get_table_state(context, member)
        ):
            state = state.set_column(name, member_state.merged_column)
    return state


def _infer_source_table(context: Context, value: UnknownValue) -> TableState:
    if value.member_of:
        owner, name = value.member_of
        return select_member(
            context, get_table_state(context, owner) or _infer_source_table(context, owner), name
        )
    source = context.storage.data_sources.setdefault(
        ("value", value), DataSource(value.site, value.provenance)
    )
    # An empty array that is created in each iteration is filled for that iteration's row.
    loop_timestamps = [
        loop.started_at
        for loop in context.control.loop_stack
        if value.is_empty_container and loop.started_at < value.created_at
    ]
    return TableState.from_rows(RowSet.from_source(source), ContainerKind.UNKNOWN)._replace(
        single_row_since=max(loop_timestamps, default=0)
    )


def _infer_derived_table(context: Context, value: UnknownValue) -> TableState:
    """Return the state of `value`, the result of an unknown call on tables.

    A single input row remains that row; multiple input rows may become any rows.
    """
    input_state = find_tables(value)[0].state
    merged = input_state.merged_column.add_taints(collect_taints(value))
    new_columns = input_state.create_source_columns(value.created_at)
    if input_state.single_row_since:
        input_columns = (
            frozenset()
            if input_state.container_kind is ContainerKind.UNKNOWN
            else merged.input_columns
        )
        return input_state.replace_columns(
            merged._replace(
                equivalent_columns=new_columns, input_columns=input_columns | new_columns
            ),
            ContainerKind.UNKNOWN,
        )
    result = value
    while result.member_of and result.member_of[0].inputs is value.inputs:
        result = result.member_of[0]
    partition = Partition(PartitionKind.OPAQUE_CALL, value.created_at, split=SplitInfo(result.site))
    return (
        input_state.replace_columns(merged, ContainerKind.UNKNOWN)
        .widen_columns(value.created_at)
        .replace_rows(restrict_rows(context, input_state.rows, partition))
    )


def _convert_container_to_table(
    context: Context, value: SequenceValue | DictValue, depth: int
) -> TableState | None:
    if isinstance(value, DictValue):
        return _convert_record_to_table(
            context, {str(key): entry for key, entry in value.entries.items()}, value, depth
        )
    items = value.items.values
    items = (
        items
        if len(items) <= _MAX_COMPARED_TABLES
        else SequenceItems(items, False).widen_items().values
    )
    states = collect_table_states(context, items, depth)
    if not states:
        return None
    if value.items.is_exact and all(state.single_row_since for state in states):
        if len(states) == len(items):
            return build_labelled_dataset(context, states)
        return _convert_record_to_table(
            context, {str(i): item for i, item in enumerate(items)}, value, depth
        )
    if any(
        loop.started_at == states[0].single_row_since < value.created_at
        for loop in context.control.loop_stack
    ):
        # The items are values of the current iteration's row.
        return get_primary_table(states).replace_columns(
            merge_columns(state.merged_column for state in states), ContainerKind.ARRAY
        )
    if not any(state.single_row_since for state in states) and all(
        _has_aligned_rows(state, states[0]) for state in states
    ):
        return concatenate_columns(states)._replace(is_transposed=True)
    return concatenate_rows(context, states)._replace(single_row_since=0)


def _has_aligned_rows(state: TableState, other: TableState) -> bool:
    return state.rows == other.rows and not any(
        partition.loop_started_at for partition in state.rows.partitions
    )


def _convert_record_to_table(
    context: Context, entries: dict[str, AbstractValue], container: AbstractValue, depth: int
) -> TableState | None:
    """Return a table with one named column for each entry of a dict or a tuple."""
    entry_states = {name: get_table_state(context, entry, depth) for name, entry in entries.items()}
    unknown_key_values = (
        container.unknown_key_items.values if isinstance(container, DictValue) else ()
    )
    unnamed_states = collect_table_states(context, unknown_key_values, depth)
    states = [*filter(None, entry_states.values()), *unnamed_states]
    if not states:
        return None
    named_columns = {
        name: state.merged_column
        if state
        else ColumnState(set_application_site(collect_taints(entries[name]), context.current_site))
        for name, state in entry_states.items()
    }
    unnamed_columns = (
        merge_columns(state.merged_column for state in unnamed_states) if unnamed_states else None
    )
    primary = get_primary_table(states)
    container_kind = (
        ContainerKind.DATA_FRAME
        if isinstance(container, DictValue)
        else ContainerKind.LABELLED_DATASET
    )
    return TableState(
        primary.rows,
        container_kind,
        named_columns,
        unnamed_columns,
        single_row_since=primary.single_row_since,
    )


def get_primary_table(states: Sequence[TableState]) -> TableState:
    """Return the state with the most informative rows among the row-aligned `states`."""

    def get_rank(state: TableState) -> tuple[bool, ...]:
        is_segmented = state.rows.subsets[0].has_partition_kind(PartitionKind.SEGMENTATION)
        is_unconstrained = (
            state.container_kind is ContainerKind.UNKNOWN and not state.rows.partitions
        )
        return state.is_group_aggregate, not is_segmented, state.is_synthetic, is_unconstrained

    return min(
        states,
        key=lambda state: (
            get_rank(state),
            state.is_synthetic and state.container_kind is ContainerKind.COLUMN,
        ),
    )


def concatenate_columns(states: Sequence[TableState]) -> TableState:
    named_columns: dict[str, ColumnState] = {}
    for state in states:
        for name, column in state.named_columns.items():
            named_columns[name] = (
                merge_columns([named_columns[name], column]) if name in named_columns else column
            )
    unnamed_columns = [state.unnamed_columns for state in states if state.unnamed_columns]
    dropped_names = [state.dropped_names for state in states if state.open_schema_sources]
    primary = get_primary_table(states)
    is_frame = any(state.container_kind is ContainerKind.DATA_FRAME for state in states)
    return primary._replace(
        container_kind=ContainerKind.DATA_FRAME if is_frame else ContainerKind.ARRAY,
        named_columns=named_columns,
        unnamed_columns=merge_columns(unnamed_columns) if unnamed_columns else None,
        dropped_names=frozenset().union(*dropped_names),
        has_open_schema=bool(dropped_names),
        is_transposed=False,
        mask_partitions=(),
    )


def concatenate_rows(context: Context, states: Sequence[TableState]) -> TableState:
    accumulated = [accumulate_loop_table(context, state) for state in states]
    rows = widen_rows(context, RowSet.union(state.rows for state in accumulated))
    rows = mark_fold_complement(context, rows)
    pairs = combinations(
        accumulated[: _MAX_COMPARED_TABLES if context.calls.has_data_evidence else 3], 2
    )
    if expansion_kind := next(
        filter(None, (_detect_expansion_kind(*pair) for pair in pairs)), None
    ):
        rows = expand_rows(context, rows, expansion_kind)
    return merge_table_states(rows, accumulated)._replace(is_index_reset=False, mask_partitions=())


def _detect_expansion_kind(left: TableState, right: TableState) -> PartitionKind | None:
    """Return whether stacking `left` and `right` duplicates rows or segments them, or None."""
    if not left.rows.overlaps(right.rows):
        return None
    left_inputs, right_inputs = left.merged_column.input_columns, right.merged_column.input_columns
    if (
        left.single_row_since != right.single_row_since
        and left.merged_column.equivalent_columns.isdisjoint(right.merged_column.equivalent_columns)
    ):
        # These are different fields of one record.
        return None
    exclusive_named_inputs = [
        {source_column for source_column in inputs if isinstance(source_column.name, str)}
        for inputs in (left_inputs - right_inputs, right_inputs - left_inputs)
    ]
    return (
        PartitionKind.SEGMENTATION
        if all(exclusive_named_inputs) and not left.single_row_since
        else PartitionKind.DUPLICATION
    )


def accumulate_loop_table(context: Context, state: TableState) -> TableState:
    """Return the union of one iteration's `state` over all iterations of the ended loops."""
    rows = accumulate_loop_rows(context, state.rows)
    return state if rows == state.rows else remove_out_of_fold_taints(state).replace_rows(rows)


def remove_out_of_fold_taints(state: TableState) -> TableState:
    """Remove the taints whose rows are disjoint from `state.rows`, before folds are combined."""

    def filter_column_taints(column: ColumnState) -> ColumnState:
        taints = frozenset(
            taint for taint in column.taints if not taint.rows.is_disjoint_from(state.rows)
        )
        if taints == column.taints:
            return column
        return column._replace(taints=taints, fold_taints=frozenset({(state.rows, column.taints)}))

    return state.map_columns(filter_column_taints)


def map_row_sets(
    context: Context, value: AbstractValue, transform: Callable[[RowSet], RowSet], depth: int = 0
) -> AbstractValue:
    """Apply `transform` to the rows of a table, or of each table in a sequence or dict."""
    if depth < _MAX_NESTING_DEPTH and isinstance(value, SequenceValue):
        values = tuple(
            map_row_sets(context, child, transform, depth + 1) for child in value.items.values
        )
        return SequenceValue(context.next_timestamp(), value.items._replace(values=values))
    if depth < _MAX_NESTING_DEPTH and isinstance(value, DictValue):
        entries = {
            key: map_row_sets(context, child, transform, depth + 1)
            for key, child in value.entries.items()
        }
        return DictValue(context.next_timestamp(), entries, value.unknown_key_items)
    state = get_table_state(context, value)
    return context.create_table(state.replace_rows(transform(state.rows))) if state else value


def build_labelled_dataset(context: Context, states: Sequence[TableState]) -> TableState:
    """Combine features, labels and any further `states` into one table."""
    named_columns = {str(i): state.merged_column for i, state in enumerate(states)}
    if len(states) > 1 and (site := find_label_leak(context, states[0], states[-1])):
        input_columns = (
            named_columns["0"].input_columns | states[-1].merged_column.equivalent_columns
        )
        named_columns["0"] = named_columns["0"]._replace(
            input_columns=input_columns, assigned_at=site
        )
    primary = get_primary_table(states)
    return TableState(
        primary.rows,
        ContainerKind.LABELLED_DATASET,
        named_columns,
        single_row_since=primary.single_row_since,
    )


def split_labelled_dataset(context: Context, state: TableState) -> tuple[TableState, TableState]:
    """Return the features and the labels of a data set that holds both."""
    if "0" in state.named_columns and "1" in state.named_columns:
        features, labels = state.named_columns["0"], state.named_columns["1"]
    else:
        features = state.select_unknown_columns(context.intern_key("features")).merged_column
        labels = ColumnState.from_source_columns(
            SourceColumn(state.rows.source, context.intern_key("labels"))
        )
    return state.replace_columns(features, ContainerKind.ARRAY), state.replace_columns(labels)


def create_opaque_result(context: Context, *values: AbstractValue) -> AbstractValue:
    """Return the result of an unmodelled operation, which may depend on all of `values`."""
    inputs = collect_reachable_values(*values)
    tables = [value.state for value in inputs if isinstance(value, TableValue)]
    statistic = merge_into_statistic(*(value for value in inputs if isinstance(value, Statistic)))
    if not tables:
        return merge_into_statistic(*values) or context.create_unknown()
    primary = max(tables, key=lambda state: (not state.is_group_aggregate, state.single_row_since))
    if tensors := [state for state in tables if state.is_tensor]:
        # No call can give a batch other rows.
        column = merge_columns(state.merged_column for state in tensors)
        return context.create_table(tensors[0].replace_columns(column, ContainerKind.ARRAY))
    if len(tables) > 1:
        primary = primary.replace_columns(
            merge_columns(state.merged_column for state in tables), primary.container_kind
        )
    if not primary.single_row_since:
        primary = primary.add_taints(create_imprecision_taints(context, tables))
    return context.create_unknown(
        context.create_table(primary), *([statistic] if statistic else [])
    )


def convert_to_features(context: Context, state: TableState) -> TableState:
    """Return `state` as a model's input, in which another model's predictions are a statistic."""

    def consume_predictions(column: ColumnState) -> ColumnState:
        context.facts.consumed_predictions.update(column.predictions)
        return column._replace(predictions=frozenset(), compared_labels=None)

    return (
        state.map_columns(consume_predictions)
        if any(column.predictions for column in state.columns)
        else state
    )
