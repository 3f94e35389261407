"""Methods that the catalog's `methods` key maps to scikit-learn's protocol or to another action."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from leakguard.analysis.domain.data_sources import DataSource
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library import experiments, forecasts
from leakguard.analysis.library.artifacts import record_file_write
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import copy_value
from leakguard.analysis.library.labelled_frames import split_label_column
from leakguard.analysis.state.inspection import (
    collect_taints,
    filter_selection_taints,
)
from leakguard.analysis.state.table_state import TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    EstimatorValue,
    ExternalSymbol,
    SequenceValue,
    Statistic,
)
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.scoring import record_score_reports
from leakguard.catalog.methods import FIT_METHODS, LEARNING_METHODS
from leakguard.catalog.signatures import bind_arguments, parse_method

type MethodCaller = Callable[[LibraryCall, EstimatorValue], AbstractValue]

_PASSED_ROLES = ("X_val", "y_val", "validation_data", "validation_split", "eval_set", "callbacks")


def call_described_method(
    call: LibraryCall, estimator: EstimatorValue, call_protocol_method: MethodCaller
) -> AbstractValue:
    """Perform the action that `estimator.entry.methods` gives for the method `call.name`."""
    context = call.context
    action, parameters = parse_method(estimator.entry.methods[call.name])
    arguments = {
        role: value
        for role, value in bind_arguments(parameters, call.args, call.kwargs).items()
        if value != NONE
    }
    if "." in action:
        return context.call_value(
            ExternalSymbol(action), [arguments[role] for role in ("X", "y") if role in arguments]
        )
    call = replace(call, name=action, args=(), kwargs=arguments)
    if estimator.entry.kind == "experiment" and action not in ("self", "inert"):
        return experiments.call_experiment_method(call, estimator)
    if handler := _ACTION_HANDLERS.get(action):
        return handler(call, estimator)
    series = arguments.get("X")
    if (
        isinstance(series, SequenceValue)
        and series.items.is_exact
        and estimator.entry.chronological
        and action.endswith("transform")
    ):
        # A list of series is transformed one series at a time.
        if action in LEARNING_METHODS:
            call_protocol_method(replace(call, name="fit"), estimator)
        return context.create_sequence(
            context.call_method(estimator, "transform", item) for item in series.items.values
        )
    call = _bind_labelled_data(call, estimator)
    if action == "select":
        return Statistic(context.create_taints(TaintKind.FEATURE_SELECTION, call.input_table.rows))
    if action == "search":
        call_protocol_method(replace(call, name="fit"), estimator)
        return Statistic(context.create_taints(TaintKind.PARAMETER_SEARCH, call.input_table.rows))
    result = call_protocol_method(call, estimator)
    if action == "fit" and (path := estimator.params.get("save_path")):
        record_file_write(context, path, estimator)
    if action == "score" and estimator.entry.accumulates:
        record_score_reports(context, result)
    return result


def _bind_labelled_data(call: LibraryCall, estimator: EstimatorValue) -> LibraryCall:
    """Return `call` with features and labels as its positional arguments."""
    context, arguments = call.context, dict(call.kwargs)
    is_fit = call.name in FIT_METHODS
    experiment = estimator.params.get("experiment")
    if isinstance(experiment, EstimatorValue) and "X" not in arguments:
        held_out = experiment.params.get("valid", NONE)
        arguments["X"] = experiment.params.get("train", NONE) if is_fit else held_out
        arguments["target"] = experiment.params.get("target", NONE)
        if is_fit:
            arguments["X_val"] = held_out
    if is_fit and "target" in arguments:
        for role in ("target", "columns", "ignored"):
            context.heap.set_item(estimator, estimator.params, role, arguments.get(role, NONE))
    options = {**estimator.params, **arguments}
    for features_role, labels_role in (("X", "y"), ("X_val", "y_val")):
        if features_role in arguments and labels_role not in arguments and "target" in options:
            arguments[features_role], arguments[labels_role] = map(
                context.create_table,
                split_label_column(context, arguments[features_role], options),
            )
    if call.name in ("predict", "transform"):
        arguments.pop("y", None)
    return replace(
        call,
        args=[arguments[role] for role in ("X", "y") if role in arguments],
        kwargs={role: arguments[role] for role in _PASSED_ROLES if role in arguments},
    )


def _get_best_parameters(call: LibraryCall, estimator: EstimatorValue) -> Statistic:
    state = estimator.state
    return Statistic(filter_selection_taints(state.fit_taints | state.selection_taints))


def _create_clone(call: LibraryCall, estimator: EstimatorValue) -> AbstractValue:
    """Return an unfitted model with the parameters in the arguments of `call`."""
    clone = copy_value(call.context, estimator, keeps_state=False)
    if isinstance(clone, EstimatorValue):
        clone.entry = replace(clone.entry, picks=False)
    taints = filter_selection_taints(collect_taints(*call.all_arguments))
    selected: AbstractValue = add_selection_taints(call.context, clone, taints)
    return selected


def _load_bundled_rows(call: LibraryCall, dataset: EstimatorValue) -> AbstractValue:
    context = call.context
    source = context.storage.data_sources.setdefault(dataset.name, DataSource(context.current_site))
    return context.create_table(TableState.from_rows(RowSet.from_source(source)))


_ACTION_HANDLERS: Mapping[str, MethodCaller] = {
    "self": lambda call, estimator: estimator,
    "inert": lambda call, estimator: call.context.create_unknown(),
    "best_models": lambda call, model: call.context.create_sequence([model], is_exact=False),
    "best_parameters": _get_best_parameters,
    "clone": _create_clone,
    "load": _load_bundled_rows,
    "forecast": forecasts.forecast_series,
    "backtest": forecasts.backtest_model,
    "score_backtest": forecasts.score_backtest,
}
