"""Handlers for statsmodels' forecasters: `ARIMA(train).fit().forecast(steps)`.

The held-out rows follow the script's own test rows. To keep the horizon, their forecast comes from
the same model refitted on all real rows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leakguard.runtime.audit.shadow.operation import TrackedOperation, UntrackableOperationError
from leakguard.runtime.audit.shadow.tags import (
    PERMUTED_ID_OFFSET,
    HeldOutRows,
    ShadowRows,
    ValueTag,
)
from leakguard.runtime.base.seeds import preserve_random_state
from leakguard.runtime.data import containers

_SHORT_HORIZON_NOTE = (
    "an outer fold is shorter than the horizon, so only its first steps are scored"
)


@dataclass(frozen=True, eq=False)
class ForecasterTag(ValueTag):
    constructor: TrackedOperation
    fit_operation: TrackedOperation | None = None


def is_forecaster_class(value: object) -> bool:
    return isinstance(value, type) and value.__module__.startswith("statsmodels.tsa.")


def handle_forecaster(operation: TrackedOperation) -> bool:
    if is_forecaster_class(operation.function) and len(operation.row_inputs) == 1:
        row_ids = operation.row_inputs[0][1].row_ids
        taints = operation.create_learned_taints("model", "the model is fitted on the scored rows")
        taints |= {operation.create_taint("time_series", operation.display_name, row_ids=row_ids)}
        return operation.tag_result(ForecasterTag(taints, operation))
    tag = operation.tags.get_tag(operation.first_argument)
    if not isinstance(tag, ForecasterTag) or operation.syntax_form != "method":
        return False
    if operation.name == "fit":
        return operation.tag_result(
            ForecasterTag(operation.input_taints, tag.constructor, operation)
        )
    if operation.name != "forecast" or tag.fit_operation is None:
        return False
    return operation.tag_result(_forecast_held_out_rows(operation, tag))


def _forecast_held_out_rows(operation: TrackedOperation, tag: ForecasterTag) -> ShadowRows:
    tracker, result = operation.tracker, operation.compute_result()
    training_series, training_rows = tag.constructor.row_inputs[0]
    series, rows = _find_whole_series(operation, training_series, training_rows)
    row_ids = rows.row_ids[len(training_series) : len(training_series) + len(result)]
    if len(row_ids) < len(result):
        raise UntrackableOperationError("this forecast extends beyond the data")
    held_out_ids = rows.held_out.row_ids[: rows.held_out.original_count]
    if tracker.request.fold is None:  # No row is held out: the shadow rows are copies.
        indices = np.flatnonzero(np.isin(row_ids, held_out_ids))
        held_out_ids, forecast = row_ids[indices], containers.take_and_renumber(result, indices)
    else:
        ranks = tracker.get_time_ranks(np.concatenate([rows.row_ids, held_out_ids]))
        if (np.diff(ranks) <= 0).any():
            raise UntrackableOperationError(
                "the series is not in the time order of the outer folds", "pass --time COLUMN"
            )
        if len(held_out_ids) < len(result):
            tracker.add_note(operation.site, _SHORT_HORIZON_NOTE)
        held_out_ids = held_out_ids[: len(result)]
        forecast = _refit_forecaster(tag, series).forecast(len(held_out_ids))
    order = np.tile(np.argsort(held_out_ids), 2)
    shadow_ids = np.sort(np.concatenate([held_out_ids, held_out_ids + PERMUTED_ID_OFFSET]))
    taints = operation.input_taints
    prediction_taint = operation.create_taint(
        "prediction", tag.constructor.name, leaks=tracker.find_leaks(taints, row_ids)
    )
    return ShadowRows(
        taints | {prediction_taint},
        containers.take_and_renumber(forecast, order),
        HeldOutRows(shadow_ids, 1).reweight_rows(len(row_ids)),
        row_ids,
    )


def _refit_forecaster(tag: ForecasterTag, series: Any) -> Any:
    assert tag.fit_operation
    with preserve_random_state():
        model = tag.constructor.replay_call(
            lambda value, value_tag: series if isinstance(value_tag, ShadowRows) else value
        )
        return model.fit(*tag.fit_operation.args[1:], **tag.fit_operation.kwargs)


def _find_whole_series(
    operation: TrackedOperation, prefix: Any, prefix_rows: ShadowRows
) -> tuple[Any, ShadowRows]:
    """Return the series that the script sliced the training rows `prefix` from, and its tag."""
    for table, rows in operation.tracker.sliced_tables.values():
        name = getattr(prefix, "name", None)
        series = table[name] if containers.is_dataframe(table) and name in table else table
        if (
            np.array_equal(rows.row_ids[: len(prefix)], prefix_rows.row_ids)
            and np.shape(series)[1:] == np.shape(prefix)[1:]
            and not containers.find_differences(
                containers.take_and_renumber(series, np.arange(len(prefix))), prefix
            ).any()
            and len(series) > len(prefix)
        ):
            return series, rows
    raise UntrackableOperationError(
        "the forecaster's training rows are not the start of a longer series",
        "transform the series first, and then slice it, as in `series[:-48]`",
    )
