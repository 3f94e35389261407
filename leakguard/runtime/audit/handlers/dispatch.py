"""Dispatch of an operation to handlers: by name, then by its kind in `rules/libraries/`."""

from collections.abc import Callable
from typing import Any

from leakguard.catalog.methods import (
    ASSIGNMENT_METHODS,
    FIT_AND_APPLY_METHODS,
    INSERT_METHODS,
    RESAMPLE_METHODS,
    SKLEARN_PREDICT_METHODS,
)
from leakguard.runtime.audit.handlers import (
    accessors,
    aggregates,
    assignments,
    constructors,
    cross_validation,
    data_loaders,
    encoding,
    estimators,
    expressions,
    files,
    forecasts,
    groupby,
    indexing,
    iterators,
    joins,
    keras_history,
    metric_functions,
    model_scores,
    networks,
    row_selection,
    rowwise,
    single_rows,
    time_series,
)
from leakguard.runtime.audit.shadow.operation import TrackedOperation, UntrackableOperationError
from leakguard.runtime.audit.shadow.tags import AggregateTag, ValueTag
from leakguard.runtime.audit.shadow.tracker import ColumnSample
from leakguard.runtime.data import containers

OperationHandler = Callable[[TrackedOperation], bool]


def _map_names_to_handler(names: str, handler: OperationHandler) -> dict[str, OperationHandler]:
    return dict.fromkeys(names.split(), handler)


HANDLERS_BY_NAME: dict[str, OperationHandler] = {
    "__getitem__": indexing.handle_getitem,
    **_map_names_to_handler("__setitem__ insert", assignments.handle_setitem),
    "__setattr__": assignments.handle_setattr,
    **_map_names_to_handler("__delitem__ pop", assignments.handle_item_removal),
    "assign": assignments.handle_assign,
    **_map_names_to_handler("__add__ __iadd__ extend append", joins.handle_list_extension),
    "__mul__": constructors.handle_list_repetition,
    **_map_names_to_handler("len shape size count", constructors.handle_row_count),
    **_map_names_to_handler("range arange", constructors.handle_range),
    **_map_names_to_handler(
        "zip enumerate map iterrows itertuples items iter tqdm", iterators.handle_iterator
    ),
    **_map_names_to_handler("fit partial_fit", estimators.handle_fit),
    **dict.fromkeys(FIT_AND_APPLY_METHODS, estimators.handle_fit_and_apply),
    **dict.fromkeys(RESAMPLE_METHODS | {"make_imbalance"}, row_selection.handle_resample),
    **_map_names_to_handler("transform inverse_transform", estimators.handle_transform),
    **dict.fromkeys(SKLEARN_PREDICT_METHODS, estimators.handle_predict),
    "load_model": files.handle_load_model,
    **_map_names_to_handler("score evaluate __call__", model_scores.handle_model_score),
    **_map_names_to_handler(
        "best_score_ oob_score_ cv_results_", model_scores.handle_score_attribute
    ),
    "split": row_selection.handle_fold_indices,
    "crosstab": metric_functions.handle_crosstab,
    "get_dummies": encoding.handle_get_dummies,
    **_map_names_to_handler("dropna query", row_selection.handle_row_filter),
    **_map_names_to_handler(
        "drop_duplicates nlargest nsmallest sort_values sort_index", row_selection.handle_reorder
    ),
    **_map_names_to_handler("ffill roll", time_series.handle_time_series),
    **_map_names_to_handler("hstack", joins.handle_stack),
    **_map_names_to_handler("compute_sample_weight", encoding.handle_column_mapping),
    "pipe": accessors.handle_pipe,
}

HANDLERS_BY_KIND: dict[str, OperationHandler] = {
    **_map_names_to_handler("source archive bundled", files.handle_load),
    "save": files.handle_save,
    **_map_names_to_handler("random draw permutation", constructors.handle_random_draw),
    "blank": constructors.handle_array_allocation,
    "metric": metric_functions.handle_metric,
    "cross_validate": cross_validation.handle_cross_validate,
    "cross_predict": cross_validation.handle_cross_predict,
    **_map_names_to_handler("split shuffle sample", row_selection.handle_split),
    **_map_names_to_handler("head tail", row_selection.handle_reorder),
    **_map_names_to_handler("take delete chunks repeat", row_selection.handle_index_selection),
    "drop": row_selection.handle_drop,
    "where": indexing.handle_where,
    "stack": joins.handle_stack,
    "join": joins.handle_merge,
    "lookup": encoding.handle_lookup,
    "fill": encoding.handle_fillna,
    **_map_names_to_handler("lag window smooth fill_backward", time_series.handle_time_series),
    "train": estimators.handle_train,
}

_UNTAGGED_INPUT_HANDLERS = frozenset(
    {
        files.handle_load,
        files.handle_load_model,
        constructors.handle_random_draw,
        constructors.handle_array_allocation,
        constructors.handle_range,
    }
    | {
        metric_functions.handle_metric,
        cross_validation.handle_cross_validate,
        model_scores.handle_model_score,
        estimators.handle_predict,
    }
)
"""The handlers that run even if no input of the operation is tagged."""

_MUTATING_METHODS = ASSIGNMENT_METHODS | INSERT_METHODS


def get_handlers(name: str, kind: str) -> list[OperationHandler]:
    return [
        handler for handler in (HANDLERS_BY_NAME.get(name), HANDLERS_BY_KIND.get(kind)) if handler
    ]


def is_tracked_without_tags(operation: TrackedOperation) -> bool:
    return (
        not _UNTAGGED_INPUT_HANDLERS.isdisjoint(get_handlers(operation.name, operation.kind))
        or networks.is_network_call(operation)
        or data_loaders.is_dataset_operation(operation)
        or expressions.is_column_reference(operation)
    )


def track_operation(operation: TrackedOperation) -> Any:
    """Execute `operation`, and return its tagged result."""
    tracker = operation.tracker
    with tracker.suspend_tracking():
        try:
            dispatch_operation(operation)
            _track_computed_labels(operation)
        except Exception as error:
            if operation.has_failed:
                raise
            _tag_untracked_result(operation, error)
    if operation.score_metadata and (
        operation.row_inputs or operation.score_metadata.attribute_site
    ):
        tracker.score_recorder.record_computed_score(operation.result)
    return operation.compute_result()


def dispatch_operation(operation: TrackedOperation) -> None:
    if operation.kwargs.get("inplace") is True and operation.row_inputs:
        return assignments.handle_in_place_call(operation, track_operation)
    handlers = [
        networks.handle_network_operation,
        keras_history.handle_keras_fit,
        forecasts.handle_forecaster,
        data_loaders.handle_dataset_operation,
        expressions.handle_expression,
        expressions.handle_frame_expressions,
        expressions.handle_polars_operation,
        single_rows.handle_single_row,
        accessors.handle_accessor,
        groupby.handle_groupby,
        time_series.handle_window,
        *get_handlers(operation.name, operation.kind),
        metric_functions.handle_indirect_score,
        rowwise.handle_row_operation,
        aggregates.handle_score_arithmetic,
        propagate_taints,
    ]
    any(handler(operation) for handler in handlers)
    return None


def propagate_taints(operation: TrackedOperation) -> bool:
    """Add the input taints to an untagged result, or to the receiver if the result is None."""
    result = operation.compute_result()
    if (
        result is None
        and operation.syntax_form != "function"
        and (receiver_tag := operation.tags.get_tag(operation.first_argument))
    ):
        operation.tags.set_tag(
            operation.first_argument, receiver_tag.add_taints(operation.input_taints)
        )
    elif operation.input_taints and operation.tags.get_tag(result) is None:
        operation.result = rowwise.tag_frozen_result(operation, result, operation.input_taints)
    return True


def _tag_untracked_result(operation: TrackedOperation, error: Exception) -> None:
    result = operation.compute_result()
    if isinstance(error, UntrackableOperationError):
        untracked_taint = operation.tracker.create_untracked_taint(
            error.site or operation.site, str(error), error.help
        )
    else:
        detail = str(error).strip().partition("\n")[0][:120]
        reason = (
            f"{operation.display_name} cannot be repeated on held-out rows"
            f" ({type(error).__name__}: {detail})"
        )
        untracked_taint = operation.tracker.create_untracked_taint(operation.site, reason)
    taints = (
        operation.input_taints
        if any(taint.kind == "untracked" for taint in operation.input_taints)
        else operation.input_taints | {untracked_taint}
    )
    if operation.name in _MUTATING_METHODS or (
        result is None and containers.get_shape(operation.first_argument)
    ):
        operation.tags.set_tag(
            operation.accessor_chain[0].first_argument
            if operation.accessor_chain
            else operation.first_argument,
            ValueTag(taints),
        )
    elif operation.score_metadata is not None:
        operation.result = aggregates.attach_aggregate_tag(
            operation.tags, result, AggregateTag(taints, None, operation.score_metadata)
        )
    else:
        operation.result = rowwise.tag_frozen_result(operation, result, taints)


def _track_computed_labels(operation: TrackedOperation) -> None:
    """Profile or permute labels that are in no source, where the script first computes them."""
    tracker, site_id = operation.tracker, operation.site.site_id
    is_candidate_site = (
        tracker.is_profiling or site_id in tracker.sources.label_origins.computation_sites
    )
    rows = operation.tags.get_row_tag(operation.result) if is_candidate_site else None
    if rows is None or not containers.is_vector(rows.shadow_value) or rows.has_taint("prediction"):
        return
    if tracker.is_profiling:
        if site_id not in tracker.profile.computed_columns:
            tracker.profile.computed_columns[site_id] = ColumnSample.from_shadow_rows(rows)
    elif not tracker.visit_counts["label_computation", site_id]:
        tracker.visit_counts["label_computation", site_id] += 1
        if tracker.request.mode == "shuffle":
            operation.result = tracker.sources.shuffle_labels(
                operation.result, {0: containers.to_vector(operation.result)}
            )
        operation.tag_result(tracker.sources.permute_labels(rows))
