"""Handlers for calls that compute across rows: statistics, lags and windows."""

from leakguard.analysis.domain.data_sources import SourceColumn
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_taints,
    get_constant,
    get_polynomial,
    set_application_site,
)
from leakguard.analysis.state.table_state import ContainerKind, TableState, merge_columns
from leakguard.analysis.state.values import (
    AbstractValue,
    Constant,
    GroupedTable,
    SequenceValue,
    Statistic,
    TableValue,
    WindowedTable,
)
from leakguard.analysis.transfer.arithmetic import (
    apply_elementwise,
    apply_window,
    compute_association,
    create_statistic,
    derive_column,
    reduce_rows,
)
from leakguard.analysis.transfer.indexing import select_columns
from leakguard.analysis.transfer.positions import expand_rows, select_unknown_subset
from leakguard.analysis.transfer.scoring import score_matching_tables
from leakguard.analysis.transfer.statistics import relate_named_columns
from leakguard.analysis.transfer.tables import create_opaque_result, get_table_state
from leakguard.catalog import Entry, LearningKind

_TAINT_KINDS_BY_LEARNS: dict[LearningKind, TaintKind] = {
    "statistic": TaintKind.STATISTIC,
    "vocabulary": TaintKind.VOCABULARY,
    "screening": TaintKind.FEATURE_SCREENING,
    "selection": TaintKind.FEATURE_SELECTION,
    "target": TaintKind.TARGET_ENCODING,
}
BACKWARD_FILL_METHODS = ("bfill", "backfill", "backward", "nearest")
_LATE_AXIS_FUNCTIONS = ("quantile", "percentile", "largest", "smallest", "topk", "norm", "agg")


def get_taint_kind(entry: Entry) -> TaintKind | None:
    return TaintKind.ONE_HOT_ENCODING if entry.one_hot else _TAINT_KINDS_BY_LEARNS.get(entry.learns)


def is_rowwise_call(
    call: LibraryCall, state: TableState, position: int | None = None
) -> bool | None:
    """Return whether `call` operates within each row, or None if its axis is unknown."""
    axis = call.get_argument(position, "axis", "dim")
    if state.single_row_since:
        return True
    if axis is None:
        return False
    axes = [
        get_constant(value)
        for value in (axis.items.values if isinstance(axis, SequenceValue) else [axis])
    ]
    if None in axes:
        return None
    return (0 not in axes and "index" not in axes) != state.is_transposed


def handle_statistic(call: LibraryCall) -> AbstractValue:
    context, name = call.context, call.short_name
    if isinstance(call.first_argument, SequenceValue | Constant) and not get_table_state(
        context, call.first_argument
    ):
        return context.create_unknown()
    state = call.input_table
    if name == "size":
        return context.get_item(
            context.get_attribute(call.first_argument, "shape"),
            call.get_argument(1) or context.create_unknown(),
        )
    if name in ("nlargest", "nsmallest") and state.container_kind is ContainerKind.DATA_FRAME:
        return context.create_table(state.replace_rows(select_unknown_subset(context, state.rows)))
    is_axis_second = not any(word in name for word in _LATE_AXIS_FUNCTIONS)
    if is_axis_second and isinstance(call.get_argument(1), TableValue):
        return (
            apply_elementwise(context, call.args)
            if name in ("max", "min")
            else compute_association(context, [state])
        )
    is_rowwise = is_rowwise_call(
        call, state, 1 if is_axis_second else 2 if "." in call.name else None
    )
    merged = state.merged_column
    if is_rowwise is None:
        return create_opaque_result(context, *call.all_arguments)
    if is_rowwise or (call.entry.picks and merged.predictions and merged.compared_labels is None):
        return context.create_table(derive_column(context, state))
    return reduce_rows(context, state, get_taint_kind(call.entry) or TaintKind.STATISTIC)


def handle_association(call: LibraryCall) -> AbstractValue:
    context = call.context
    tables = [
        state for value in call.all_arguments if (state := get_table_state(context, value))
    ] or [call.input_table]
    if score := score_matching_tables(context, tables):
        return score
    state = tables[0]
    has_column_arguments = "pivot" in call.name or len(call.args) > 2
    if len(tables) > 1 or not (
        state.container_kind is ContainerKind.DATA_FRAME or has_column_arguments
    ):
        return compute_association(context, tables)
    all_columns = frozenset({SourceColumn(state.rows.source, None)})
    taints = create_statistic(
        context, state.rows, state.merged_column, TaintKind.STATISTIC, all_columns
    ).taints
    return relate_named_columns(
        Statistic(taints, source_table=state), call.other_arguments if has_column_arguments else []
    )


def apply_fit_transform(context: Context, state: TableState, kind: TaintKind) -> TableState:
    return state.add_taints(
        set_application_site(context.create_taints(kind, state.rows), context.current_site)
    )


def handle_fit_transform(call: LibraryCall) -> AbstractValue:
    context, state, name = call.context, call.input_table, call.short_name
    has_fixed_lambda = (
        name in ("boxcox", "yeojohnson") and call.get_argument(1, "lmbda") is not None
    )
    kind = get_taint_kind(call.entry)
    if kind is None or has_fixed_lambda or is_rowwise_call(call, state) is not False:
        return context.create_table(
            state.add_taints(
                set_application_site(collect_taints(*call.other_arguments), context.current_site)
            )
        )
    if state.container_kind is ContainerKind.COLUMN and call.entry.one_hot:
        state = state.replace_columns(state.merged_column, ContainerKind.DATA_FRAME)
    if call.name.startswith("sklearn.") and state.container_kind is ContainerKind.DATA_FRAME:
        state = state._replace(container_kind=ContainerKind.ARRAY)
    result = context.create_table(apply_fit_transform(context, state, kind))
    has_two_results = name in ("factorize", "boxcox", "yeojohnson") or call.get_constant_argument(
        None, "retbins"
    )
    return (
        context.create_sequence([result, reduce_rows(context, state)])
        if has_two_results
        else result
    )


def handle_bins(call: LibraryCall) -> AbstractValue:
    context, bins = call.context, call.get_argument(1, "bins")
    if isinstance(get_constant(bins), int):
        return context.create_table(
            apply_fit_transform(context, call.input_table, TaintKind.STATISTIC)
        )
    return context.create_table(
        call.input_table.add_taints(
            set_application_site(collect_taints(*call.other_arguments), context.current_site)
        )
    )


def handle_group_by(call: LibraryCall) -> AbstractValue:
    return create_grouped_table(
        call.context,
        call.input_table,
        [call.get_argument(1, "by") or call.context.create_unknown(), *call.args[2:]],
    )


def create_grouped_table(
    context: Context, state: TableState, keys: list[AbstractValue]
) -> GroupedTable:
    flat_keys = [
        value
        for key in keys
        for value in (key.items.values if isinstance(key, SequenceValue) else [key])
    ]
    columns = (
        get_table_state(context, key) or select_columns(context, state, key) for key in flat_keys
    )
    return GroupedTable(state, merge_columns(column.merged_column for column in columns))


def handle_lag(call: LibraryCall) -> AbstractValue:
    state = call.input_table
    is_array_roll = call.short_name == "roll" and state.container_kind is not ContainerKind.COLUMN
    if is_array_roll or is_rowwise_call(call, state) is not False:
        return call.context.create_table(state)
    return call.context.create_table(
        apply_window(call.context, state, _get_shift_taint_kind(call), has_own_row=False)
    )


def _get_shift_taint_kind(call: LibraryCall) -> TaintKind:
    periods = get_polynomial(call.get_argument(1, "periods", "n", "shift"))
    is_negative_shift = periods is not None and periods.sign == -1
    return (
        TaintKind.LOOKAHEAD
        if is_negative_shift != call.input_table.rows.order.is_newest_first
        else TaintKind.LOOKBACK
    )


def handle_window(call: LibraryCall) -> AbstractValue:
    context, state, name = call.context, call.input_table, call.short_name
    if is_rowwise_call(call, state) is not False:
        return context.create_table(state)
    if call.get_constant_argument(None, "reverse") is True:
        return context.create_table(apply_window(context, state, TaintKind.LOOKAHEAD, True))
    if name.startswith("cum"):
        # A cumulative total is no evidence of a time series, but it includes the row's own value.
        merged = state.merged_column
        new_columns = state.create_source_columns(context.next_timestamp())
        context.idioms.cumulative_column_inputs[new_columns] = merged.input_columns
        return context.create_table(
            state.replace_columns(
                merged._replace(
                    equivalent_columns=new_columns, input_columns=merged.input_columns | new_columns
                )
            )
        )
    kind = (
        TaintKind.LOOKAHEAD
        if call.get_constant_argument(None, "center") is True
        else _get_shift_taint_kind(call)
    )
    has_own_row = call.get_constant_argument(None, "closed") not in ("left", "neither")
    result = apply_window(context, state, kind, has_own_row)
    return (
        WindowedTable(result)
        if name in ("rolling", "expanding", "ewm")
        else context.create_table(result)
    )


def handle_backward_fill(call: LibraryCall) -> AbstractValue:
    state = call.input_table
    is_forward = call.get_constant_argument(1, "method") in ("pad", "ffill")
    if is_forward or is_rowwise_call(call, state) is not False:
        return call.apply_result(state)
    return call.apply_result(
        state.add_taints(call.context.create_taints(TaintKind.SMOOTHING, state.rows))
    )


def handle_smoothing(call: LibraryCall) -> AbstractValue:
    context = call.context
    state = next(
        (state for value in call.all_arguments if (state := get_table_state(context, value))), None
    )
    if state is None:
        return create_opaque_result(context, *call.all_arguments)
    # These functions operate on the last axis, which is the row axis only for a single column.
    is_along_rows = (
        state.container_kind is ContainerKind.COLUMN
        or call.get_constant_argument(None, "axis") == 0
    )
    is_trailing = call.entry.causal or (
        call.short_name == "convolve" and call.get_constant_argument(2, "mode") != "same"
    )
    if is_trailing and is_along_rows and not state.single_row_since:
        return context.create_table(
            apply_window(context, state, TaintKind.LOOKBACK, has_own_row=False)
        )
    if state.single_row_since or not is_along_rows:
        return context.create_table(state)
    if call.entry.chronological:
        context.facts.time_series_sources.update(subset.source for subset in state.rows.subsets)
    smoothed = apply_window(context, state, TaintKind.SMOOTHING, has_own_row=False)
    smoothed = smoothed.replace_columns(smoothed.merged_column)
    if not call.entry.transposes:
        return context.create_table(smoothed)
    components = context.create_table(
        smoothed._replace(container_kind=ContainerKind.ARRAY, is_transposed=True)
    )
    if call.short_name == "VMD":  # It also returns the spectra and the centre frequencies.
        return context.create_sequence([components, *(reduce_rows(context, state),) * 2])
    return components


def handle_sliding_windows(call: LibraryCall) -> AbstractValue:
    context, state = call.context, call.input_table
    if state.single_row_since or (
        call.short_name == "unfold" and call.get_constant_argument(1, "dimension") != 0
    ):
        return context.create_table(state)
    windows = apply_window(context, state, TaintKind.LOOKBACK, has_own_row=False)
    return context.create_table(
        windows.replace_rows(expand_rows(context, state.rows, PartitionKind.WINDOWING))._replace(
            container_kind=ContainerKind.ARRAY
        )
    )


def handle_time_series(call: LibraryCall) -> AbstractValue:
    state = call.input_table
    call.context.facts.time_series_sources.update(subset.source for subset in state.rows.subsets)
    if call.get_constant_argument(None, "method") in BACKWARD_FILL_METHODS:
        return handle_backward_fill(call)
    return (
        WindowedTable(state) if call.short_name == "resample" else call.context.create_table(state)
    )
