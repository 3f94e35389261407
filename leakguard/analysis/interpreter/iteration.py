"""Iteration over abstract values, unpacking, and appending to lists inside loops."""

from dataclasses import replace

from leakguard.analysis.domain.partitions import Interval, PartitionKind
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.library.artifacts import load_written_file
from leakguard.analysis.library.networks.loaders import iterate_dataset
from leakguard.analysis.library.networks.modules import get_network
from leakguard.analysis.library.splits import create_fold_value
from leakguard.analysis.state.context import Context, InductionVariable, LoopState
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    create_number,
    filter_selection_taints,
    find_tables,
    resolve_value,
)
from leakguard.analysis.state.strings import get_file_path
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    AbstractValue,
    ColumnNames,
    Constant,
    DictValue,
    EstimatorValue,
    ExternalSymbol,
    GroupedTable,
    InstanceValue,
    RangeValue,
    SequenceItems,
    SequenceValue,
    Statistic,
    SymbolicFolds,
    TableValue,
    UnknownValue,
    ZipValue,
)
from leakguard.analysis.transfer import masks, tensors
from leakguard.analysis.transfer.datasets import is_dataset
from leakguard.analysis.transfer.indexing import select_columns
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.positions import expand_rows, restrict_rows
from leakguard.analysis.transfer.tables import (
    get_table_state,
    infer_table_state,
    map_row_sets,
    split_labelled_dataset,
)


def get_elements(context: Context, value: AbstractValue, loop: LoopState) -> SequenceItems:
    value = resolve_value(value)
    match value:
        case SequenceValue(items=items):
            return _get_list_elements(context, items, loop)
        case DictValue(entries=entries, unknown_key_items=unknown_key_items):
            keys = [
                pair.items.values[0]
                for pair in unknown_key_items.values
                if isinstance(pair, SequenceValue)
            ]
            return SequenceItems((*map(Constant, entries), *keys), unknown_key_items.is_exact)
        case ZipValue(iterables):
            return _get_zip_elements(context, iterables, loop)
        case UnknownValue() if get_file_path(value) is not value and (
            lines := load_written_file(context, value)
        ):
            return get_elements(context, lines, loop)
        case InstanceValue() if context.networks.has_networks and is_dataset(value):
            return SequenceItems((iterate_dataset(context, value, loop),), is_exact=False)
        case EstimatorValue() if get_network(value):
            return SequenceItems((value,), is_exact=False)
        case InstanceValue() if not get_table_state(context, value):
            inner = context.call_method(value, "__iter__")
            return (
                SequenceItems((context.create_unknown(),), False)
                if inner is value
                else get_elements(context, inner, loop)
            )
    return SequenceItems((_create_symbolic_element(context, value, loop),), is_exact=False)


def _get_list_elements(context: Context, items: SequenceItems, loop: LoopState) -> SequenceItems:
    values = tuple(add_selection_taints(context, value, items.taints) for value in items.values)
    if items.is_exact:
        return SequenceItems(values)
    states = [table.state for table in find_tables(*values)]
    loop.is_over_folds = any(
        partition.loop_started_at for state in states for partition in state.rows.partitions
    )
    if len(values) == 1 and any(
        state.single_row_since == outer_loop.started_at
        for state in states
        for outer_loop in context.control.loop_stack
    ):
        loop.is_over_segments = True  # Several items for the current row of an outer loop.
    elif states and all(state.single_row_since for state in states):
        loop.is_over_rows = True
        values = tuple(_to_loop_row(context, value, loop) for value in values)
    return SequenceItems(
        values or (Statistic(items.taints) if items.taints else context.create_unknown(),),
        is_exact=False,
    )


def _to_loop_row(context: Context, value: AbstractValue, loop: LoopState) -> AbstractValue:
    if isinstance(value, SequenceValue) and value.items.is_exact:
        row_values = (
            item if isinstance(item, SequenceValue) else _to_loop_row(context, item, loop)
            for item in value.items.values
        )
        return context.create_sequence(row_values)
    if isinstance(value, TableValue | UnknownValue) and (state := get_table_state(context, value)):
        row = context.create_table(state._replace(single_row_since=loop.started_at))
        return row if isinstance(value, TableValue) else context.create_unknown(row)
    return value


def _get_zip_elements(
    context: Context, iterables: tuple[AbstractValue, ...], loop: LoopState
) -> SequenceItems:
    columns = [
        None if iterable is ZipValue.COUNTER else get_elements(context, iterable, loop)
        for iterable in iterables
    ]
    iterable_items = [items for items in columns if items]
    is_exact = all(items.is_exact for items in iterable_items)
    lengths = [len(items.values) for items in iterable_items]
    count = min(lengths, default=0) if is_exact or 0 in lengths else max(lengths)

    def get_element(items: SequenceItems | None, index: int) -> AbstractValue:
        if items is None:
            return Constant(index) if is_exact else context.create_unknown()
        return items.values[min(index, len(items.values) - 1)]

    rows = (
        context.create_sequence(get_element(items, index) for items in columns)
        for index in range(count)
    )
    return SequenceItems(tuple(rows), is_exact)


def _create_symbolic_element(
    context: Context, value: AbstractValue, loop: LoopState
) -> AbstractValue:
    match value:
        case RangeValue():
            symbol = context.next_timestamp()
            context.control.induction_variables[symbol] = InductionVariable(loop, value)
            loop.is_over_segments = bool(value.stop.symbols & context.idioms.row_length_symbols)
            return create_number(value.start + Polynomial.from_symbol(symbol))
        case SymbolicFolds():
            loop.is_over_folds = True
            return create_fold_value(
                context,
                SymbolicFolds(
                    replace(value.held_out_partition, loop_started_at=loop.started_at),
                    value.chunked_table,
                ),
            )
        case Statistic(taints, scores):
            return Statistic(taints, scores)
        case UnknownValue(inputs=(Statistic(taints),)) if value.member_of:
            return Statistic(taints)  # A field of an unknown call's report on a fitted model.
        case GroupedTable(state, key_column):
            group_key = context.create_unknown()
            loop.is_over_folds = True
            partition = masks.build_comparison_partition(
                context, state.replace_columns(key_column), "==", group_key
            )
            group = state.replace_rows(
                restrict_rows(
                    context, state.rows, replace(partition, loop_started_at=loop.started_at)
                )
            )
            return context.create_sequence([group_key, context.create_table(group)])
        case ColumnNames():
            return context.create_unknown()
        case ExternalSymbol(name) if name.startswith("matplotlib."):
            return value
    if table_state := get_table_state(context, value):
        return (
            _get_table_element(context, table_state, loop)
            if table_state.container_kind is not ContainerKind.DATA_FRAME
            else context.create_unknown()
        )
    inferred_state = infer_table_state(
        context, value if isinstance(value, UnknownValue) else context.create_unknown()
    )
    return context.create_unknown(
        context.create_table(inferred_state._replace(single_row_since=loop.started_at))
    )


def _get_table_element(context: Context, state: TableState, loop: LoopState) -> AbstractValue:
    if state.is_tensor:
        loop.is_over_rows = True
        return context.create_table(state)
    if state.is_group_aggregate:
        return Statistic(state.merged_column.taints)
    if state.is_transposed:
        return context.create_table(
            select_columns(context, state, context.create_unknown())._replace(is_transposed=False)
        )
    loop.is_over_rows = not state.single_row_since
    loop.is_over_segments = bool(state.single_row_since)
    if state.container_kind is ContainerKind.DATA_LOADER:
        loop.is_over_batches = True
        return tensors.create_batch(context, state)
    return context.create_table(
        state._replace(single_row_since=state.single_row_since or loop.started_at)
    )


def unpack_value(
    context: Context, value: AbstractValue, target_count: int, star_index: int | None
) -> list[AbstractValue]:
    """Return one value for each target of an unpacking such as `a, b, *c = value`."""
    value = resolve_value(value)
    if isinstance(value, InstanceValue) and value.class_value.field_names:
        value = context.create_sequence(
            context.get_attribute(value, name) for name in value.class_value.field_names
        )
    if isinstance(value, SymbolicFolds | ZipValue):
        value = SequenceValue(
            context.next_timestamp(),
            get_elements(context, value, LoopState(context.next_timestamp())),
        )
    if isinstance(value, SequenceValue) and value.items.is_exact:
        values = [
            add_selection_taints(context, item, value.items.taints) for item in value.items.values
        ]
        if star_index is not None and len(values) >= target_count - 1:
            end = len(values) - (target_count - star_index - 1)
            return [
                *values[:star_index],
                context.create_sequence(values[star_index:end]),
                *values[end:],
            ]
        if len(values) == target_count:
            return values
    if isinstance(value, TableValue) and value.state.is_tensor:
        return tensors.unpack_tensor(context, value, target_count)
    if isinstance(value, TableValue):
        state = value.state
        if (
            state.container_kind in (ContainerKind.LABELLED_DATASET, ContainerKind.DATA_LOADER)
            and target_count == 2
        ):
            return [
                context.create_table(component)
                for component in split_labelled_dataset(context, state)
            ]
        if state.container_kind is ContainerKind.COLUMN:
            return [context.create_table(state) for _ in range(target_count)]
        return [
            context.create_table(select_columns(context, state, Constant(i)))
            for i in range(target_count)
        ]
    if isinstance(value, Statistic):
        return [replace(value) for _ in range(target_count)]
    return [context.get_item(value, Constant(i)) for i in range(target_count)]


def append_item(context: Context, sequence: SequenceValue, value: AbstractValue) -> None:
    items = sequence.items
    loops = [loop for loop in context.control.loop_stack if loop.started_at > sequence.created_at]
    is_exact = items.is_exact and not any(loop.is_symbolic for loop in loops)
    taints = items.taints
    new_values = [value]
    if tensors.find_tensors(context, value):
        is_exact = is_exact and not any(loop.is_over_batches for loop in loops)
    elif find_tables(value):
        if not collect_scores(value) and any(loop.iteration_started_at for loop in loops):
            return  # The first iteration has already appended these rows.
        new_values = _expand_appended_rows(context, value, loops, sequence.created_at)
    elif not collect_scores(value):
        taints |= context.control.taints - filter_selection_taints(collect_taints(value))
    context.heap.set_attribute(
        sequence,
        "items",
        SequenceItems((*items.values, *new_values), is_exact, taints).widen_items(),
    )


def _expand_appended_rows(
    context: Context, value: AbstractValue, loops: list[LoopState], created_at: int
) -> list[AbstractValue]:
    """Return the items to append for `value`: two if a loop repeats it with the same rows."""
    state = get_table_state(context, value)
    if state is None:
        return [value]
    partitions = [
        partition
        for entered_at, partition in context.control.path_conditions
        if 0 < state.single_row_since < entered_at
    ]
    value = (
        map_row_sets(context, value, lambda rows: restrict_rows(context, rows, *partitions))
        if partitions
        else value
    )
    if any(
        loop.is_over_segments
        for loop in loops
        if created_at < state.single_row_since < loop.started_at
    ):
        return [
            map_row_sets(
                context, value, lambda rows: expand_rows(context, rows, PartitionKind.SEGMENTATION)
            )
        ]
    repeating_loops = [
        loop
        for loop in loops
        if loop.is_symbolic
        and not loop.is_over_segments
        and not _has_loop_variant_rows(context, state, loop)
    ]
    return [value, value] if repeating_loops and not state.merged_column.predictions else [value]


def _has_loop_variant_rows(context: Context, state: TableState, loop: LoopState) -> bool:
    """Return whether `state` has different rows in each iteration of `loop`."""
    if loop.is_over_rows or loop.is_over_folds or state.single_row_since == loop.started_at:
        return True
    if state.single_row_since and state.single_row_since < loop.started_at:
        # A row that no active loop iterates over was looked up by key.
        return all(
            outer_loop.started_at != state.single_row_since
            for outer_loop in context.control.loop_stack
        )
    if state.rows.source.site.timestamp > loop.started_at:
        return True
    return any(
        partition.axis > loop.started_at
        or (isinstance(partition.extent, Interval) and partition.kind is PartitionKind.POSITION)
        for partition in state.rows.partitions
    )
