"""Series that are cut at a point in time, and the forecasts that continue them, as in darts."""

import re
from dataclasses import replace

from leakguard.analysis.domain.partitions import Interval, PartitionKind
from leakguard.analysis.domain.polynomials import Polynomial
from leakguard.analysis.domain.row_sets import RowSet, RowSubset
from leakguard.analysis.domain.taints import NO_TAINTS, TaintKind
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import (
    create_estimator,
    record_prediction,
    train_model,
)
from leakguard.analysis.library.metrics import score_predictions
from leakguard.analysis.library.splits import build_held_out_partition
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_constant
from leakguard.analysis.state.table_state import ColumnState, TableState
from leakguard.analysis.state.values import FALSE, NONE, AbstractValue, EstimatorValue
from leakguard.analysis.transfer.positions import (
    get_row_count,
    restrict_rows,
    slice_rows,
    subtract_rows,
    to_polynomial,
)
from leakguard.analysis.transfer.tables import get_table_state, to_table_state
from leakguard.catalog import Entry

_DATE_PATTERN = re.compile(r"(\d{4})-?(\d\d)?-?(\d\d)?")


def handle_time_split(call: LibraryCall) -> AbstractValue:
    """Cut a series at a point. `entry.parts` lists the sides to return: `before` and `after`."""
    context, state = call.context, call.input_table
    context.facts.time_series_sources.update(subset.source for subset in state.rows.subsets)
    point = _get_position(context, state.rows, call.get_argument(1, "split_point") or NONE)
    bounds = {"before": (None, point), "after": (point, None)}
    sides = [
        context.create_table(state.replace_rows(slice_rows(context, state.rows, *bounds[side])))
        for side in call.entry.parts
    ]
    return sides[0] if len(sides) == 1 else context.create_sequence(sides)


def _get_position(context: Context, rows: RowSet, point: AbstractValue) -> Polynomial:
    """Return the position of `point`, which is a fraction of `rows`, an index or a time."""
    value = get_constant(point)
    if isinstance(value, str) and (date := _DATE_PATTERN.fullmatch(value)):
        # Dates are comparable with each other, but not with indices.
        day = Polynomial.from_symbol(context.intern_key("day"))
        return day * Polynomial.from_constant(int("".join(date.groups("01"))))
    position = to_polynomial(context, point)
    return position * get_row_count(context, rows) if isinstance(value, float) else position


def _get_later_rows(context: Context, rows: RowSet) -> RowSet:
    """Return the rows after the end of `rows`, which are new if `rows` has no upper bound."""
    last_subsets = {subset.source: subset for subset in rows.subsets}
    later_subsets = []
    for subset in last_subsets.values():
        for index, partition in reversed(list(enumerate(subset.partitions))):
            extent = partition.extent
            if partition.kind is PartitionKind.OPAQUE_CALL:
                return rows.apply_partitions(replace(partition, axis=context.next_timestamp()))
            if isinstance(extent, Interval) and extent.high and not partition.is_negated:
                later = replace(partition, extent=Interval(extent.high, None), is_held_out=True)
                later_subsets.append(RowSubset(subset.source, (*subset.partitions[:index], later)))
                break
    return (
        RowSet(tuple(later_subsets)) if later_subsets else context.create_source_table().state.rows
    )


def forecast_series(call: LibraryCall, model: EstimatorValue) -> AbstractValue:
    """Predict the rows after the argument `X`, or else after the training series."""
    context = call.context
    if state := get_table_state(context, call.get_argument(None, "n")):
        # Validation and cross-validation pass the rows to predict in place of the horizon.
        return context.create_table(record_prediction(context, model, state))
    training_rows = [t.rows for t in model.state.fit_taints if t.kind is TaintKind.TRAINING]
    if series := call.get_argument(None, "X"):
        state = to_table_state(context, series)
    else:
        rows = RowSet.union(training_rows) if training_rows else call.input_table.rows
        state = TableState(rows, unnamed_columns=ColumnState())
    later = state.replace_rows(_get_later_rows(context, state.rows))
    return context.create_table(record_prediction(context, model, later))


def backtest_model(call: LibraryCall, model: EstimatorValue) -> AbstractValue:
    """Predict a series from `start` on, with a model refitted on each prefix unless `retrain`."""
    context, state = call.context, call.input_table
    rows, start = state.rows, call.get_argument(None, "start")
    is_refitted = call.get_argument(None, "retrain") != FALSE
    if start_state := get_table_state(context, start):
        rows = start_state.rows
    elif start:
        rows = slice_rows(context, rows, _get_position(context, rows, start), None)
    elif is_refitted:
        splitter = create_estimator(context, Entry("splitter", chronological=True), "", (), {})
        rows = restrict_rows(context, rows, build_held_out_partition(context, splitter, rows, None))
    if is_refitted:
        model = replace(
            model,
            created_at=context.next_timestamp(),
            state=model.state._replace(fit_taints=NO_TAINTS),
        )
        train_model(
            context, model, state.replace_rows(subtract_rows(context, state.rows, rows)), None
        )
    return context.create_table(record_prediction(context, model, state.replace_rows(rows)))


def score_backtest(call: LibraryCall, model: EstimatorValue) -> AbstractValue:
    forecast = call.get_argument(None, "forecast") or backtest_model(call, model)
    return score_predictions(call.context, [to_table_state(call.context, forecast)])
