"""Selection of rows and columns from a table."""

from leakguard.analysis.domain.partitions import (
    CategorySet,
    Interval,
    Partition,
    PartitionKind,
    SplitInfo,
)
from leakguard.analysis.domain.polynomials import ONE, ZERO, Polynomial
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.state.context import Context, InductionVariable
from leakguard.analysis.state.inspection import (
    collect_taints,
    find_tables,
    get_column_names,
    get_constant,
    get_identity_key,
    get_polynomial,
    is_column_key,
    set_application_site,
    to_screening_taints,
)
from leakguard.analysis.state.table_state import (
    POSITIONAL_NAME_PREFIX,
    ColumnState,
    ContainerKind,
    TableState,
)
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    ColumnNames,
    Constant,
    RangeValue,
    SequenceItems,
    SequenceValue,
    SliceValue,
    SymbolicNumber,
    SymbolicString,
    TableValue,
    UnknownValue,
)
from leakguard.analysis.transfer import masks
from leakguard.analysis.transfer.arithmetic import (
    add_related_columns,
    apply_window,
    gather_rows_by_key,
)
from leakguard.analysis.transfer.positions import (
    expand_rows,
    get_row_count,
    is_row_indices,
    restrict_rows,
    select_rows_by_index,
    select_rows_by_mask,
    select_unknown_subset,
    slice_rows,
    to_polynomial,
)
from leakguard.analysis.transfer.tables import get_table_state, select_member, to_table_state

FULL_SLICE = SliceValue(NONE, NONE)
_CAUSAL_PREFIX_KINDS = (TaintKind.SMOOTHING, TaintKind.STATISTIC, TaintKind.PROJECTION)


class SubscriptTuple(SequenceValue):
    """The keys of `table[rows, columns]`, as opposed to a list."""


def split_subscript_key(
    state: TableState, key: AbstractValue, is_indexer: bool
) -> tuple[AbstractValue, AbstractValue]:
    """Return the row key and the column key of the subscript `key`."""
    if isinstance(key, SubscriptTuple):
        keys = [item for item in key.items.values if item != NONE] or [FULL_SLICE]
        rows = FULL_SLICE if keys[0] == Constant(...) else keys[0]
        columns = next((item for item in keys[1:] if item not in (FULL_SLICE, Constant(...))), None)
        pair = rows, columns or FULL_SLICE
    elif state.single_row_since or (not is_indexer and _is_column_selection(state, key)):
        return FULL_SLICE, key
    else:
        pair = key, FULL_SLICE
    return (pair[1], pair[0]) if state.is_transposed else pair


def _is_column_selection(state: TableState, key: AbstractValue) -> bool:
    if is_column_key(key) or isinstance(key, SymbolicString):
        return True
    if state.container_kind is ContainerKind.LABELLED_DATASET and isinstance(key, Constant):
        return str(key.value) in state.named_columns
    if isinstance(key, TableValue):
        return (
            state.container_kind is ContainerKind.DATA_FRAME
            and key.state.is_group_aggregate
            and not state.is_group_aggregate
        )
    return state.container_kind is ContainerKind.DATA_FRAME and not isinstance(key, SliceValue)


def read_subscript(
    context: Context, state: TableState, key: AbstractValue, is_indexer: bool = False
) -> TableState:
    if state.single_row_since and (variables := _find_slice_induction_variables(context, key)):
        for variable in variables:
            variable.loop.is_over_segments = True
        return state
    is_fold_index = (
        isinstance(key, TableValue)
        and is_row_indices(key.state.rows)
        and bool(key.state.rows.partitions)
        and not key.state.single_row_since
    )
    if state.single_row_since and (
        is_fold_index
        or (
            state.container_kind is ContainerKind.UNKNOWN
            and isinstance(key, SliceValue | TableValue | SubscriptTuple)
        )
    ):
        # An element of an unknown iterable may be a whole table rather than one row.
        return read_subscript(
            context, state._replace(single_row_since=0), key, is_indexer
        )._replace(single_row_since=state.single_row_since)
    if state.is_group_aggregate and isinstance(key, TableValue) and key.state.single_row_since:
        return key.state.add_taints(
            set_application_site(state.merged_column.taints, context.current_site)
        )
    row_key, column_key = split_subscript_key(state, key, is_indexer)
    is_ambiguous_key = isinstance(key, UnknownValue) and (key.is_parameter or find_tables(key))
    if (
        column_key is key
        and is_ambiguous_key
        and not any(table.state.single_row_since for table in find_tables(key))
    ):
        # `key` may be column names or a row mask.
        state = state.replace_rows(
            state.rows.apply_partitions(
                Partition(
                    PartitionKind.MEMBER,
                    context.intern_key("mask or columns"),
                    CategorySet(key, False),
                )
            )
        )
    return select_columns(context, select_rows(context, state, row_key), column_key)


def _find_slice_induction_variables(
    context: Context, key: AbstractValue
) -> list[InductionVariable]:
    keys = key.items.values if isinstance(key, SubscriptTuple) else (key,)
    inductions = (
        _find_induction_variable(context, get_polynomial(item.start))
        for item in keys
        if isinstance(item, SliceValue)
    )
    return [item[1] for item in inductions if item]


def select_columns(context: Context, state: TableState, key: AbstractValue) -> TableState:
    if isinstance(key, SliceValue) and key.is_unbounded:
        return state
    taints = to_screening_taints(collect_taints(key), context.current_site)
    name = get_constant(key)
    if isinstance(name, int) and str(name) in state.named_columns:
        return state.replace_columns(
            state.named_columns[str(name)],
            ContainerKind.ARRAY if name == 0 else ContainerKind.COLUMN,
        )
    if isinstance(name, str):
        if state.container_kind is ContainerKind.UNKNOWN and not state.single_row_since:
            return select_member(context, state, name)
        state = state.keep_columns([name])._replace(container_kind=ContainerKind.COLUMN)
    elif isinstance(key, SequenceValue) and (names := get_column_names(key)):
        state = state.keep_columns(names)._replace(container_kind=ContainerKind.DATA_FRAME)
        state = state if key.items.is_exact else state.widen_columns(context.next_timestamp())
    elif isinstance(key, ColumnNames):
        state = _select_matching_columns(context, state, key.table_state)
    else:
        if (
            state.open_schema_sources
            and not state.named_columns
            and not state.dropped_names
            and (positional_names := _get_positional_names(key))
        ):
            container_kind = (
                ContainerKind.COLUMN if isinstance(key, Constant) else state.container_kind
            )
            return state.replace_columns(
                state.keep_columns(positional_names).merged_column, container_kind
            ).add_taints(taints)
        parent_columns = (
            state.merged_column.equivalent_columns
            if state.container_kind is ContainerKind.COLUMN
            else None
        )
        selection_id = context.intern_key("columns", get_identity_key(key), parent_columns)
        is_single_column = isinstance(key, Constant | SymbolicNumber)
        return (
            state.select_unknown_columns(selection_id)
            .add_taints(taints)
            ._replace(
                container_kind=ContainerKind.COLUMN if is_single_column else state.container_kind
            )
        )
    if state.is_group_aggregate:
        state = state.map_columns(
            lambda column: column._replace(
                taints=add_related_columns(column.taints, column.equivalent_columns)
            )
        )
    return state.add_taints(taints)


def _get_positional_names(key: AbstractValue) -> list[str]:
    """Return placeholder names for the source columns that `key` selects by position."""
    match key:
        case Constant(int(position)):
            return [f"{POSITIONAL_NAME_PREFIX}{position}"]
        case SliceValue(Constant(int() | None as start), Constant(int(stop)), Constant(None)) if (
            0 < stop < 100
        ):
            return [f"{POSITIONAL_NAME_PREFIX}{i}" for i in range(max(start or 0, 0), stop)]
    return []


def _select_matching_columns(
    context: Context, state: TableState, reference: TableState
) -> TableState:
    """Select the columns that `reference` has, and add its feature selection taints."""
    selection_kinds = (TaintKind.FEATURE_SCREENING, TaintKind.FEATURE_SELECTION)
    taints = frozenset(
        taint for taint in reference.merged_column.taints if taint.kind in selection_kinds
    )
    state = state.remove_columns(
        reference.dropped_names - reference.named_columns.keys()
    ).add_taints(taints)
    return (
        state
        if reference.open_schema_sources
        else state.widen_columns(
            context.intern_key("like", reference.merged_column.equivalent_columns)
        )
    )


def select_rows(context: Context, state: TableState, key: AbstractValue) -> TableState:
    if state.is_group_aggregate and not isinstance(key, SliceValue | TableValue):
        return state.add_taints(collect_taints(key))
    match key:
        case SliceValue() if key.is_unbounded and key.step == NONE:
            return state
        case SliceValue():
            return _select_row_slice(context, state, key)
        case RangeValue(start, stop):
            return state.replace_rows(slice_rows(context, state.rows, start, stop))
        case (
            Constant(int())
            | SymbolicNumber()
            | SequenceValue(items=SequenceItems((Constant(int()) | SymbolicNumber(),), True))
        ):
            position = key.items.values[0] if isinstance(key, SequenceValue) else key
            row = _select_single_row(context, state, get_polynomial(position) or ZERO)
            return row._replace(single_row_since=0) if isinstance(key, SequenceValue) else row
    index = get_table_state(context, key)
    if index is None or (index.is_group_aggregate and not state.is_group_aggregate):
        # A statistic in `key` selects rows, or columns if the table is in fact a data frame.
        taints = to_screening_taints(collect_taints(key), context.current_site)
        return state.replace_rows(
            select_unknown_subset(context, state.rows, get_identity_key(key))
        ).add_taints(taints)
    if index.container_kind is ContainerKind.INDEX or (
        index.container_kind is ContainerKind.LIST and not index.mask_partitions
    ):
        return state.replace_rows(select_rows_by_index(context, state.rows, index.rows))._replace(
            single_row_since=index.single_row_since
        )
    if not index.mask_partitions and index.rows.is_split_from(state.rows):
        return gather_rows_by_key(context, state, index)
    if index.container_kind is ContainerKind.UNKNOWN and not index.mask_partitions:
        # `key` may be column names instead.
        state = (
            state.widen_columns(context.next_timestamp())
            if state.container_kind is ContainerKind.DATA_FRAME
            else state
        )
        return state.replace_rows(
            select_unknown_subset(context, state.rows, get_identity_key(key))
        )._replace(single_row_since=index.single_row_since)
    return filter_by_mask(context, state, index)


def filter_by_mask(context: Context, state: TableState, mask: TableState) -> TableState:
    partitions = masks.get_mask_partitions(context, context.create_table(mask))
    result = state.replace_rows(
        _select_subsets_by_constant(state.rows, mask, partitions)
        or select_rows_by_mask(context, state.rows, partitions)
    )
    label_columns = mask.merged_column.compared_labels
    if label_columns is None:
        return result
    if state.merged_column.predictions:
        # The selected predictions are expected to be counted, which yields a score.
        return state.map_columns(lambda column: column._replace(compared_labels=label_columns))
    # Filtering on correct predictions makes the row selection depend on the labels.
    return result.add_taints(set_application_site(mask.merged_column.taints, context.current_site))


def _select_subsets_by_constant(
    rows: RowSet, mask: TableState, partitions: tuple[Partition, ...]
) -> RowSet | None:
    """Return the subsets of a concatenation that `mask` selects by an indicator column."""
    partition, constants = partitions[0], mask.merged_column.assigned_constants
    if (
        len(constants) < 2
        or len(partitions) > 1
        or partition.kind not in (PartitionKind.MASK, PartitionKind.UNKNOWN_SUBSET)
    ):
        return None
    if not isinstance(partition.extent, CategorySet) or not partition.extent.is_known:
        return None
    expected = partition.extent.value if partition.kind is PartitionKind.MASK else Constant(True)
    selected = []
    for subset in rows.subsets:
        values = {
            value
            for assigned_rows, value in constants
            if assigned_rows.is_superset_of(RowSet((subset,)))
        }
        if len(values) != 1:
            return None
        selected += [subset] if (expected in values) != partition.is_negated else []
    return RowSet(tuple(selected), rows.order) if selected else None


def _find_induction_variable(
    context: Context, position: Polynomial | None
) -> tuple[int, InductionVariable] | None:
    symbols = (
        [symbol for symbol in position.symbols if symbol in context.control.induction_variables]
        if position
        else []
    )
    return (max(symbols), context.control.induction_variables[max(symbols)]) if symbols else None


def _select_single_row(context: Context, state: TableState, position: Polynomial) -> TableState:
    if position == -ONE and (last_row := _select_last_row_of_prefix(context, state)):
        return last_row
    induction = _find_induction_variable(context, position)
    end = None if position == Polynomial.from_constant(-1) else position + ONE
    state = state.replace_rows(slice_rows(context, state.rows, position, end))
    if induction is None:
        return state._replace(single_row_since=context.next_timestamp())
    symbol, variable = induction
    variable.loop.is_over_rows = True
    if position != variable.loop_range.start + Polynomial.from_symbol(symbol):
        # Relative to the current iteration's row, a neighbouring row's value is another column.
        state = state.select_unknown_columns(
            context.intern_key(
                "neighbour",
                position - Polynomial.from_symbol(symbol),
                state.merged_column.equivalent_columns,
            )
        )
    return state._replace(single_row_since=variable.loop.started_at)


def _select_last_row_of_prefix(context: Context, state: TableState) -> TableState | None:
    """Return `f(table[:i])[-1]` as the row `i - 1` of `table`, if `i` is a loop variable.

    Whatever `f` learns from the prefix, it has not seen a later row.
    """
    partitions = state.rows.subsets[0].partitions
    match partitions[-1:]:
        case (Partition(PartitionKind.POSITION, _, Interval(None, Polynomial() as end)) as prefix,):
            if state.merged_column.predictions or not _find_induction_variable(context, end):
                return None
        case _:
            return None

    def remove_prefix_taints(column: ColumnState) -> ColumnState:
        taints = (
            taint
            for taint in column.taints
            if taint.kind not in _CAUSAL_PREFIX_KINDS or prefix not in taint.rows.partitions
        )
        return column._replace(taints=frozenset(taints))

    table = state.map_columns(remove_prefix_taints)._replace(is_transposed=False)
    return _select_single_row(
        context, table.replace_rows(state.rows.remove_partitions([prefix])), end - ONE
    )


def _select_row_slice(context: Context, state: TableState, key: SliceValue) -> TableState:
    if key.step != NONE:
        if key.is_unbounded and key.step == Constant(-1):
            return state
        return state.replace_rows(select_unknown_subset(context, state.rows, key))
    if any(isinstance(get_constant(bound), str) for bound in (key.start, key.stop)):
        low, high = (
            None if bound == NONE else masks.to_interval_bound(context, bound)
            for bound in (key.start, key.stop)
        )
        partition = Partition(
            PartitionKind.MASK,
            masks.get_index_axis(context),
            Interval(low, high),
            split=SplitInfo(context.current_site),
        )
        return state.replace_rows(restrict_rows(context, state.rows, partition))
    start, stop = (
        None if bound == NONE else to_polynomial(context, bound) for bound in (key.start, key.stop)
    )
    result = state.replace_rows(slice_rows(context, state.rows, start, stop))
    induction = _find_induction_variable(context, start)
    if not induction or not start or not stop:
        return result
    symbol, variable = induction
    variable.loop.is_over_rows = True
    width = stop - start
    stride = start.substitute_symbol(symbol, variable.loop_range.step) - start.substitute_symbol(
        symbol, ZERO
    )
    if symbol in width.symbols or state.rows.order.is_shuffled:
        return result
    if any(
        partition.group_columns and partition.loop_started_at for partition in state.rows.partitions
    ):
        result = result.replace_rows(
            expand_rows(context, result.rows, PartitionKind.SEGMENTATION)
        )._replace(single_row_since=variable.loop.started_at)
    if width == stride:
        return result
    window = apply_window(context, result, TaintKind.LOOKBACK, has_own_row=False)
    rows = expand_rows(context, window.rows, PartitionKind.WINDOWING)
    return window.replace_rows(rows)._replace(
        single_row_since=variable.loop.started_at, container_kind=ContainerKind.ARRAY
    )


def get_table_index(context: Context, state: TableState) -> TableState:
    """Return `table.index`: the row labels, or the row positions if the index was reset."""
    if state.is_index_reset:
        return to_table_state(context, RangeValue(ZERO, get_row_count(context, state.rows), ONE))
    return state.replace_columns(
        ColumnState.from_source_columns(*state.create_source_columns(context.intern_key("index"))),
        ContainerKind.INDEX,
    )
