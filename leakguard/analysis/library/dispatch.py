"""The handler for each catalog kind, and the fallback for calls without a catalog entry."""

from collections.abc import Callable, Mapping, Sequence

from leakguard.analysis.domain.taints import NO_TAINTS
from leakguard.analysis.library import (
    aggregations,
    column_expressions,
    columns,
    elementwise,
    estimators,
    experiments,
    forecasts,
    merges,
    metrics,
    rows,
    seeds,
    sources,
    splits,
    tuning,
)
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import to_statistic_taints
from leakguard.analysis.library.networks import loaders, modules, sessions
from leakguard.analysis.library.unread_arguments import call_handler
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import find_tables
from leakguard.analysis.state.values import AbstractValue, EstimatorValue, Statistic
from leakguard.analysis.transfer.scoring import record_score_reports, score_matching_tables
from leakguard.analysis.transfer.statistics import apply_statistic_function, is_statistic
from leakguard.analysis.transfer.tables import collect_table_states, create_opaque_result
from leakguard.catalog import EntryKind

CALL_HANDLERS: Mapping[EntryKind, Callable[[LibraryCall], AbstractValue]] = {
    # Data sources and sinks.
    "source": sources.handle_data_source,
    "archive": sources.handle_archive,
    "bundled": sources.handle_bundled_dataset,
    "random": sources.handle_random_array,
    "blank": sources.handle_empty_container,
    "save": sources.handle_save,
    "inert": sources.handle_inert_call,
    "plot": sources.handle_plot,
    "report": sources.handle_output_call,
    "path": sources.handle_path,
    "table": sources.handle_table_constructor,
    "dataset": sources.handle_dataset,
    # Neural networks.
    "batches": loaders.handle_data_loader,
    "length_sampler": loaders.handle_length_sampler,
    "graphs": loaders.handle_graph_dataset,
    "wrapper": modules.handle_wrapper,
    "gradient": estimators.handle_constructor,
    "launcher": estimators.handle_constructor,
    "session": sessions.handle_session,
    # Row-wise and column operations.
    "rowwise": elementwise.handle_rowwise_call,
    "operator": elementwise.handle_operator,
    "distinct": rows.handle_deduplication,
    "formula": elementwise.handle_formula,
    "list": elementwise.handle_list_conversion,
    "fill": elementwise.handle_fill,
    "lookup": elementwise.handle_lookup,
    "apply": elementwise.handle_apply,
    "transpose": elementwise.handle_transpose,
    "assign": columns.handle_assign,
    "drop": columns.handle_drop,
    "pop": columns.handle_pop,
    "select": columns.handle_select,
    "narrow": columns.handle_column_subset,
    "rename": columns.handle_rename,
    "reindex": columns.handle_reindex,
    "join": merges.handle_join,
    "stack": merges.handle_concatenation,
    "beside": merges.handle_concatenation,
    "matmul": elementwise.handle_matrix_product,
    "expression": column_expressions.handle_column_expression,
    "member": elementwise.handle_membership_test,
    # Computations across rows.
    "statistic": aggregations.handle_statistic,
    "count": aggregations.handle_statistic,
    "association": aggregations.handle_association,
    "fit_transform": aggregations.handle_fit_transform,
    "bins": aggregations.handle_bins,
    "group": aggregations.handle_group_by,
    "lag": aggregations.handle_lag,
    "window": aggregations.handle_window,
    "fill_backward": aggregations.handle_backward_fill,
    "smooth": aggregations.handle_smoothing,
    "windows": aggregations.handle_sliding_windows,
    "series": aggregations.handle_time_series,
    # Selection, reordering and repetition of rows.
    "positions": rows.handle_index_range,
    "permutation": rows.handle_permutation,
    "draw": rows.handle_random_choice,
    "where": rows.handle_where,
    "difference": rows.handle_difference,
    "delete": rows.handle_difference,
    "take": rows.handle_take,
    "head": rows.handle_head_or_tail,
    "tail": rows.handle_head_or_tail,
    "slice": rows.handle_slice,
    "rows": rows.handle_row_iteration,
    "align": rows.handle_align,
    "filter": rows.handle_filter,
    "sample": rows.handle_sample,
    "shuffle": rows.handle_shuffle,
    "sort": rows.handle_sort,
    "chunks": splits.handle_chunks,
    "repeat": rows.handle_row_expansion,
    "explode": rows.handle_row_expansion,
    "split": splits.handle_split,
    "splitter": estimators.handle_constructor,
    "time_split": forecasts.handle_time_split,
    "seed": seeds.handle_seed,
    # Estimators and scores.
    "model": estimators.handle_constructor,
    "transformer": estimators.handle_constructor,
    "sampler": estimators.handle_constructor,
    "pipeline": estimators.handle_constructor,
    "union": estimators.handle_constructor,
    "search": estimators.handle_constructor,
    "frozen": estimators.handle_constructor,
    "clone": estimators.handle_clone,
    "train": tuning.handle_train_function,
    "trainer": estimators.handle_constructor,
    "stopper": estimators.handle_constructor,
    "study": estimators.handle_constructor,
    "minimise": tuning.handle_optimiser,
    "cross_validate": metrics.handle_cross_validation,
    "cross_predict": metrics.handle_cross_prediction,
    "metric": metrics.handle_metric,
    "scorer": estimators.handle_constructor,
    "score_model": metrics.handle_model_score,
    "importance": metrics.handle_feature_importance,
    "settings": estimators.handle_constructor,
    "experiment": experiments.handle_experiment,
}

TABLE_CALL_KINDS: frozenset[EntryKind] = frozenset({
    "table", "rowwise", "operator", "distinct", "formula", "list", "fill", "lookup", "apply",
    "transpose", "assign", "drop", "pop", "select", "narrow", "rename", "reindex", "join", "stack",
    "beside", "matmul", "member", "statistic", "count", "association", "fit_transform", "bins",
    "group", "lag", "window", "fill_backward", "smooth", "windows", "series", "permutation",
    "where", "difference", "delete", "take", "head", "tail", "slice", "rows", "align", "filter",
    "sample", "shuffle", "sort", "chunks", "repeat", "explode",
})  # fmt: skip
"""The kinds whose first argument is a table. Given a statistic instead, they return a statistic."""

_DATA_EVIDENCE_KINDS = frozenset(
    {"batches", "graphs", "source", "archive", "bundled", "model", "transformer", "split"}
)


def dispatch_call(call: LibraryCall) -> AbstractValue:
    call, kind = call.bind_parameters(), call.entry.kind
    call.context.networks.has_networks |= call.entry.accumulates
    call.context.calls.has_data_evidence |= kind in _DATA_EVIDENCE_KINDS
    if kind in TABLE_CALL_KINDS and is_statistic(first := call.first_argument):
        others = call.other_arguments
        if all(table.state.is_group_aggregate for table in find_tables(*others)):
            return apply_statistic_function(
                call.context, call.entry, call.short_name, [first, *others]
            )
    return call_handler(CALL_HANDLERS[kind], call)


def handle_unknown_call(context: Context, values: Sequence[AbstractValue]) -> AbstractValue:
    """Return the result of a call that has no catalog entry.

    Any score in `values` counts as reported. If the first two arguments are predictions and their
    labels, the call is treated as a metric.
    """
    record_score_reports(context, *values)
    if len(values) > 2 and (
        score := score_matching_tables(context, collect_table_states(context, values[:2]))
    ):
        return score
    fit_taint_sets = [
        value.state.fit_taints for value in values if isinstance(value, EstimatorValue)
    ]
    return create_opaque_result(
        context, *values, Statistic(to_statistic_taints(NO_TAINTS.union(*fit_taint_sets)))
    )
