"""Handlers for calls that select, reorder or repeat rows."""

from dataclasses import replace
from functools import partial, reduce

from leakguard.analysis.domain.data_sources import Provenance
from leakguard.analysis.domain.partitions import CategorySet, Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.polynomials import ONE, ZERO
from leakguard.analysis.domain.row_sets import RowOrder, RowSet
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.columns import (
    flatten_arguments,
    handle_column_subset,
    is_column_axis,
)
from leakguard.analysis.library.elementwise import handle_rowwise_call
from leakguard.analysis.library.seeds import SEED_PARAMETERS, draw_seed_key
from leakguard.analysis.library.splits import get_split_history
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    find_tables,
    get_column_names,
    get_identity_key,
    get_polynomial,
)
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnExpression,
    Constant,
    RangeValue,
    SequenceValue,
    SymbolicNumber,
    TableValue,
    UnknownValue,
    ZipValue,
)
from leakguard.analysis.transfer import masks
from leakguard.analysis.transfer.arithmetic import apply_elementwise
from leakguard.analysis.transfer.indexing import filter_by_mask, select_columns, select_rows
from leakguard.analysis.transfer.mutation import drop_columns
from leakguard.analysis.transfer.operators import apply_binary_operator, apply_comparison
from leakguard.analysis.transfer.positions import (
    create_row_indices,
    expand_rows,
    select_rows_by_mask,
    select_unknown_subset,
    shuffle_rows,
    slice_rows,
    subtract_rows,
    to_polynomial,
)
from leakguard.analysis.transfer.queries import parse_query_partition
from leakguard.analysis.transfer.tables import get_table_state, to_table_state, to_table_value


def _create_index_table(context: Context, rows: RowSet) -> TableValue:
    return context.create_table(TableState.from_rows(rows, ContainerKind.INDEX))


def handle_index_range(call: LibraryCall) -> AbstractValue:
    bounds = [get_polynomial(arg) for arg in call.args]
    if not bounds or len(bounds) > 2 or not bounds[0] or not bounds[-1]:
        return call.context.create_unknown()
    return to_table_value(
        call.context, RangeValue(bounds[0] if len(bounds) == 2 else ZERO, bounds[-1], ONE)
    )


def handle_permutation(call: LibraryCall) -> AbstractValue:
    if isinstance(call.first_argument, Constant | SymbolicNumber):
        return _create_index_table(
            call.context,
            shuffle_rows(
                call.context,
                create_row_indices(call.context, get_polynomial(call.first_argument)),
                draw_seed_key(call),
            ),
        )
    return handle_shuffle(call)


def handle_shuffle(call: LibraryCall) -> AbstractValue:
    context = call.context
    if isinstance(call.first_argument, SequenceValue) and not find_tables(call.first_argument):
        return NONE if call.entry.in_place else call.first_argument
    is_tf_data = call.input_table.container_kind in (
        ContainerKind.LABELLED_DATASET,
        ContainerKind.DATA_LOADER,
    ) and call.get_argument(1, "buffer_size")
    # The first parameter of Hugging Face's `Dataset.shuffle` is the seed.
    seed = call.get_argument(1) if call.name == "shuffle" and not is_tf_data else None
    order = shuffle_rows(context, call.input_table.rows, draw_seed_key(call, seed)).order
    if is_tf_data and call.get_constant_argument(None, "reshuffle_each_iteration") is not False:
        order = replace(order, is_reshuffled_on_read=True)
    if call.entry.in_place and isinstance(call.first_argument, SequenceValue):
        state = call.input_table
        element = context.create_table(
            state.replace_rows(RowSet(state.rows.subsets, order))._replace(
                single_row_since=context.next_timestamp()
            )
        )
        context.heap.set_attribute(
            call.first_argument, "items", context.create_sequence([element], is_exact=False).items
        )
        return NONE
    arrays = [
        arg
        for arg in call.args
        if arg is call.first_argument
        or isinstance(arg, TableValue | SequenceValue)
        or (isinstance(arg, UnknownValue) and "." in call.name)
    ] or [call.first_argument]
    results = [
        (state := to_table_state(context, arg)).replace_rows(RowSet(state.rows.subsets, order))
        for arg in arrays
    ]
    return (
        call.apply_result(results[0])
        if len(results) == 1
        else context.create_sequence(map(context.create_table, results))
    )


def handle_random_choice(call: LibraryCall) -> AbstractValue:
    context, is_choice = call.context, call.short_name == "choice"
    draw_seed_key(call)
    size = call.get_argument(1 if is_choice else 2, "size")
    population = (
        call.get_argument(0, "a")
        if is_choice
        else call.get_argument(1, "high") or call.get_argument(0)
    )
    if size is None or population is None:
        return context.create_unknown()
    if isinstance(size, SequenceValue) and len(size.items.values) == 1:
        size = size.items.values[0]
    has_replacement = call.get_constant_argument(2 if is_choice else None, "replace") is not False
    if is_choice and (
        state := get_table_state(context, population)
        or (isinstance(population, RangeValue) and call.input_table)
    ):
        return context.create_table(
            state.replace_rows(_sample_rows(context, state.rows, has_replacement))
        )
    if (
        isinstance(population, SymbolicNumber | UnknownValue)
        or population == size
        or not has_replacement
    ):
        return _create_index_table(
            context,
            _sample_rows(
                context, create_row_indices(context, get_polynomial(population)), has_replacement
            ),
        )
    container_kind = (
        ContainerKind.ARRAY if isinstance(size, SequenceValue) else ContainerKind.COLUMN
    )
    return context.create_source_table(Provenance.SYNTHETIC, container_kind, get_polynomial(size))


def _sample_rows(context: Context, rows: RowSet, has_replacement: bool, axis: int = 0) -> RowSet:
    axis = axis or context.next_timestamp()
    rows = shuffle_rows(
        context,
        rows.apply_partitions(
            Partition(
                PartitionKind.RANDOM,
                axis,
                split=SplitInfo(context.current_site, is_stratified=True),
            )
        ),
        axis,
    )
    return expand_rows(context, rows, PartitionKind.DUPLICATION) if has_replacement else rows


def handle_sample(call: LibraryCall) -> AbstractValue:
    context = call.context
    replace_argument = call.get_constant_argument(
        None, "replace", "with_replacement", "withReplacement"
    )
    if call.name == "sample" and isinstance(flag := call.get_constant_argument(1), bool):
        replace_argument = flag  # PySpark's first parameter is `withReplacement`.
    has_replacement = call.entry.copies if replace_argument is None else replace_argument is True
    if isinstance(call.first_argument, SequenceValue) and not find_tables(call.first_argument):
        return context.create_sequence(call.first_argument.items.values, is_exact=False)
    if is_column_axis(call):
        return handle_column_subset(call)
    if call.get_constant_argument(None, "frac", "fraction") == 1 and not has_replacement:
        keeps_order = call.get_constant_argument(None, "shuffle") is False
        return context.create_table(call.input_table) if keeps_order else handle_shuffle(call)
    seed, seed_argument = draw_seed_key(call), call.get_argument(None, *SEED_PARAMETERS)
    option_keys = (
        get_identity_key(value) for value in call.other_arguments if value is not seed_argument
    )
    axis = (
        context.intern_key("sample", seed, get_split_history(call.input_table.rows), *option_keys)
        if seed
        else context.next_timestamp()
    )
    arrays = [call.first_argument, *(arg for arg in call.args[1:] if isinstance(arg, TableValue))]
    states = [to_table_state(context, array) for array in arrays]
    results = [
        context.create_table(
            state.replace_rows(_sample_rows(context, state.rows, has_replacement, axis))
        )
        for state in states
    ]
    return results[0] if len(results) == 1 else context.create_sequence(results)


def handle_where(call: LibraryCall) -> AbstractValue:
    context = call.context
    if len(call.args) > 1:
        return apply_elementwise(context, call.args)
    mask = to_table_value(context, call.first_argument)
    rows = mask.state.rows if not mask.state.is_synthetic else create_row_indices(context)
    if mask.state.is_group_aggregate:
        return context.get_attribute(mask, "index")
    index = _create_index_table(
        context, select_rows_by_mask(context, rows, masks.get_mask_partitions(context, mask))
    )
    return context.create_sequence([index]) if call.short_name in ("where", "nonzero") else index


def handle_difference(call: LibraryCall) -> AbstractValue:
    context, state, removed = call.context, call.input_table, call.get_argument(1, "obj") or NONE
    if is_column_axis(call, 2):
        return context.create_table(drop_columns(context, state, removed))
    removed_state = get_table_state(context, removed) or select_rows(context, state, removed)
    return context.create_table(
        state.replace_rows(subtract_rows(context, state.rows, removed_state.rows))
    )


def handle_take(call: LibraryCall) -> AbstractValue:
    context, state, key = call.context, call.input_table, call.get_argument(1, "indices") or NONE
    if is_column_axis(call, 2):
        return context.create_table(select_columns(context, state, key))
    if isinstance(key, Constant | SymbolicNumber) or (
        state.container_kind is ContainerKind.LABELLED_DATASET and call.name == "take"
    ):
        return handle_head_or_tail(call)
    return context.create_table(select_rows(context, state, key))


def handle_head_or_tail(call: LibraryCall) -> AbstractValue:
    context, state = call.context, call.input_table
    count = to_polynomial(context, call.get_argument(1, "n") or Constant(5))
    bounds = (-count, None) if call.entry.kind == "tail" else (None, count)
    return context.create_table(state.replace_rows(slice_rows(context, state.rows, *bounds)))


def handle_slice(call: LibraryCall) -> AbstractValue:
    context, state, length = call.context, call.input_table, call.get_argument(2, "length")
    if state.container_kind is ContainerKind.COLUMN:
        return context.create_table(state)  # `.str.slice`
    if get_table_state(context, call.get_argument(1)):
        return handle_take(call)  # `DMatrix.slice`
    start = to_polynomial(context, call.get_argument(1, "offset") or Constant(0))
    return context.create_table(
        state.replace_rows(
            slice_rows(
                context,
                state.rows,
                start,
                start + to_polynomial(context, length) if length else None,
            )
        )
    )


def handle_row_iteration(call: LibraryCall) -> AbstractValue:
    context = call.context
    rows = context.create_table(call.input_table._replace(container_kind=ContainerKind.LIST))
    return (
        ZipValue((context.get_attribute(call.first_argument, "index"), rows))
        if call.short_name == "iterrows"
        else rows
    )


def handle_align(call: LibraryCall) -> AbstractValue:
    context, tables = call.context, (call.first_argument, call.get_argument(1, "other") or NONE)
    return context.create_sequence(
        context.create_table(to_table_state(context, table).widen_columns(context.next_timestamp()))
        for table in tables
    )


def handle_filter(call: LibraryCall) -> AbstractValue:
    context, state, condition = call.context, call.input_table, call.get_argument(1, "expr")
    if call.short_name == "where" and (
        call.get_argument(2, "other") or state.container_kind is ContainerKind.COLUMN
    ):
        return handle_rowwise_call(call)
    if call.short_name == "filter" and call.get_constant_argument(4, "axis") in (0, "index"):
        return _filter_by_index(call)
    if call.short_name == "filter" and (predicate := _combine_predicates(call)):
        condition = predicate
    if call.short_name == "filter" and (condition is None or isinstance(condition, SequenceValue)):
        return (
            context.create_table(select_columns(context, state, condition))
            if condition
            else handle_column_subset(call)
        )
    if isinstance(condition, ColumnExpression):
        condition = condition.evaluator(call.first_argument)
    if isinstance(condition, Constant) and (
        partition := parse_query_partition(context, state, str(condition.value))
    ):
        return call.apply_result(
            state.replace_rows(select_rows_by_mask(context, state.rows, [partition]))
        )
    if mask := get_table_state(context, condition):
        return call.apply_result(filter_by_mask(context, state, mask))
    return call.apply_result(
        state.replace_rows(select_unknown_subset(context, state.rows, get_identity_key(condition)))
    )


def _filter_by_index(call: LibraryCall) -> AbstractValue:
    """Select rows by their labels. Different `like` or `regex` patterns are assumed disjoint."""
    context, state = call.context, call.input_table
    if items := call.get_argument(1, "items"):
        return context.create_table(select_rows(context, state, items))
    pattern = call.get_argument(None, "like", "regex")
    partition = Partition(
        PartitionKind.MASK,
        context.intern_key("index_pattern"),
        CategorySet(get_identity_key(pattern), isinstance(pattern, Constant)),
        split=SplitInfo(context.current_site, is_grouped=True),
    )
    rows = select_rows_by_mask(context, state.rows, [partition])
    return context.create_table(state.replace_rows(rows))


def _combine_predicates(call: LibraryCall) -> AbstractValue | None:
    """Return the conjunction of polars' predicates and `column=value` keywords, if any."""
    context, frame = call.context, call.first_argument
    predicates = [
        value.evaluator(frame)
        for value in flatten_arguments(call.args[1:])
        if isinstance(value, ColumnExpression)
    ]
    predicates += [
        apply_comparison(context, "==", context.get_item(frame, Constant(name)), value)
        for name, value in call.kwargs.items()
        if name not in ("axis", "condition", "function", "items", "like", "predicate", "regex")
        and (predicates or len(call.args) == 1)
        and "function" not in call.kwargs
    ]
    return reduce(partial(apply_binary_operator, context, "&"), predicates) if predicates else None


def handle_deduplication(call: LibraryCall) -> AbstractValue:
    state = call.input_table
    if call.get_constant_argument(None, "keep") is False:
        return call.apply_result(
            state.replace_rows(select_unknown_subset(call.context, state.rows))
        )
    kinds = (
        (PartitionKind.DUPLICATION, PartitionKind.SEGMENTATION)
        if call.get_argument(1, "subset")
        else (PartitionKind.DUPLICATION,)
    )
    expansions = [partition for partition in state.rows.partitions if partition.kind in kinds]
    return call.apply_result(
        state.replace_rows(state.rows.remove_partitions(expansions)) if expansions else state
    )


def handle_sort(call: LibraryCall) -> AbstractValue:
    context = call.context
    if isinstance(call.first_argument, SequenceValue) and not find_tables(call.first_argument):
        return call.first_argument
    state, names = call.input_table, get_column_names(call.get_argument(1, "by"))
    is_argsort = call.short_name.startswith("arg")
    if is_argsort and (
        state.is_group_aggregate or state.container_kind is not ContainerKind.COLUMN
    ):
        return (
            context.get_attribute(call.first_argument, "index")
            if state.is_group_aggregate
            else context.create_table(state)
        )
    is_by_value = bool(names) and not context.idioms.date_column_names.intersection(names or ())
    permutation_id = context.intern_key(
        "sort",
        *map(get_identity_key, call.other_arguments),
        state.merged_column.equivalent_columns if is_argsort else None,
    )
    is_descending = call.get_constant_argument(
        None, "ascending"
    ) is False or call.get_constant_argument(None, "descending")
    is_newest_first = bool(is_descending) and not is_by_value and not is_argsort
    order = RowOrder(
        permutation_id,
        is_newest_first=is_newest_first,
        sorted_at=context.current_site if is_by_value else None,
    )
    rows = RowSet(state.rows.subsets, order)
    return (
        _create_index_table(context, rows)
        if is_argsort
        else call.apply_result(state.replace_rows(rows))
    )


def handle_row_expansion(call: LibraryCall) -> AbstractValue:
    context = call.context
    state = (
        call.input_table
        if isinstance(call.first_argument, UnknownValue)
        else get_table_state(context, call.first_argument)
    )
    if call.short_name == "json_normalize":
        state = call.input_table._replace(container_kind=ContainerKind.DATA_FRAME)
        if not (call.get_argument(1, "record_path") and call.get_argument(2, "meta")):
            return context.create_table(state)
    if state is None or state.single_row_since or is_column_axis(call, 2):
        return apply_elementwise(context, [call.first_argument])
    if call.short_name in ("melt", "unpivot", "wide_to_long"):
        state = state.widen_columns(context.next_timestamp())
    elif state.merged_column.predictions or call.get_constant_argument(None, "axis") not in (
        None,
        0,
    ):
        return context.create_table(state)
    # Repeating an array without an axis flattens it, which yields the labels of segments.
    is_frame_or_tile = state.container_kind is ContainerKind.DATA_FRAME or call.short_name == "tile"
    is_segment_labels = (
        not is_frame_or_tile and call.get_argument(2, "axis", "dim") is None and len(call.args) < 3
    )
    kind = (
        PartitionKind.SEGMENTATION
        if call.entry.kind == "explode"
        or (is_segment_labels and state.container_kind is not ContainerKind.INDEX)
        else PartitionKind.DUPLICATION
    )
    return context.create_table(state.replace_rows(expand_rows(context, state.rows, kind)))
