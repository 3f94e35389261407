"""Constructors, methods and attributes of library objects."""

from collections.abc import Callable

from leakguard.analysis.domain.facts import EvaluationPurpose
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library import adapters, column_expressions, composites
from leakguard.analysis.library.artifacts import load_written_file, record_file_write
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.elementwise import CALLABLE_TYPES
from leakguard.analysis.library.fitting import (
    copy_value,
    create_estimator,
    set_estimator_state,
    to_statistic_taints,
)
from leakguard.analysis.library.learners import (
    get_input_arguments,
    handle_model_method,
    handle_sampler_method,
    handle_transformer_method,
    inherit_layer_taints,
)
from leakguard.analysis.library.metrics import (
    fit_symbolic_fold,
    score_model,
)
from leakguard.analysis.library.networks import (
    modules,
    protocol,
    scorers,
    sessions,
    trainers,
    training,
)
from leakguard.analysis.library.sources import (
    handle_data_source,
    handle_dataset,
)
from leakguard.analysis.library.splits import build_held_out_partition
from leakguard.analysis.library.tuning import optimise_objective
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_scores,
    collect_taints,
    convert_taint_kinds,
    filter_selection_taints,
    find_tables,
)
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    BoundMethod,
    Constant,
    DictValue,
    EstimatorValue,
    ExternalSymbol,
    Statistic,
    SymbolicFolds,
)
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.scoring import record_model_selection
from leakguard.analysis.transfer.statistics import get_statistic_field
from leakguard.analysis.transfer.tables import create_opaque_result, to_table_state
from leakguard.catalog import Entry, EntryKind
from leakguard.catalog.methods import (
    FIT_METHODS,
    LEARNING_METHODS,
    PREDICT_METHODS,
    SCORE_METHODS,
    TRANSFORM_METHODS,
)
from leakguard.catalog.signatures import bind_arguments

_SELF_RETURNING_METHODS = frozenset(
    "to cuda cpu float double half eval train compile set_output manual_seed overwrite "
    "write".split()
)
_COMPOSITE_METHODS = LEARNING_METHODS | PREDICT_METHODS | SCORE_METHODS | TRANSFORM_METHODS
_SEARCH_SCORE_ATTRIBUTES = (
    "best_score_",
    "cv_results_",
    "grid_scores_",
    "avgMetrics",
    "validationMetrics",
)


def handle_constructor(call: LibraryCall) -> AbstractValue:
    is_loading = (
        call.short_name in ("load", "load_from_checkpoint", "load_model")
        or "model_file" in call.kwargs
    )
    if is_loading and (
        stored := load_written_file(
            call.context, call.get_argument(0, "filepath", "model_file", "path", "save_path")
        )
    ):
        return stored
    params = dict(call.kwargs)
    if call.entry.arguments:
        params |= bind_arguments(call.entry.arguments, call.args[:1], {})
        if isinstance(options := params.get("params"), DictValue):
            params |= {str(key): value for key, value in options.entries.items()}
    estimator = create_estimator(call.context, call.entry, call.name, call.args, params)
    if call.entry.shares_layers:
        inherit_layer_taints(call, estimator)
    return estimator


def handle_clone(call: LibraryCall) -> AbstractValue:
    return copy_value(call.context, call.get_argument(0, "estimator") or NONE, keeps_state=False)


def call_estimator_method(
    call: LibraryCall, estimator: EstimatorValue, receiver: AbstractValue
) -> AbstractValue:
    """Call a method of `estimator`.

    `receiver` is the object in the program: `estimator`, or an instance of a user-defined subclass.
    """
    if call.name in estimator.entry.methods:
        return adapters.call_described_method(
            call,
            estimator,
            lambda call, estimator: _call_protocol_method(call, estimator, receiver),
        )
    return _call_protocol_method(call, estimator, receiver)


def _call_protocol_method(
    call: LibraryCall, estimator: EstimatorValue, receiver: AbstractValue
) -> AbstractValue:
    context, name = call.context, call.name
    if estimator.entry.by_name and (
        result := column_expressions.call_spark_method(call, estimator)
    ):
        return result
    if modules.get_network(estimator) and (
        result := protocol.call_network_method(call, estimator, receiver)
    ):
        return result
    if result := _METHOD_HANDLERS.get(estimator.entry.kind, _handle_unmodelled_method)(
        call, estimator
    ):
        return receiver if result is estimator else result
    if name == "manual_seed" and call.args:
        context.heap.set_item(estimator, estimator.params, "seed", call.args[0])
    if name in _SELF_RETURNING_METHODS or (name.startswith("set_") and name.endswith("_request")):
        return receiver
    if name == "set_params":
        selection_taints = filter_selection_taints(collect_taints(*call.all_arguments))
        set_estimator_state(
            context,
            estimator,
            estimator.state._replace(
                selection_taints=estimator.state.selection_taints | selection_taints
            ),
        )
        for key, value in call.kwargs.items():
            context.heap.set_item(estimator, estimator.params, key, value)
        return receiver
    if name in ("save", "save_weights", "save_model") and (
        path := call.get_argument(0, "filepath")
    ):
        record_file_write(context, path, estimator)
        return NONE
    if name == "get_params":
        return Statistic(filter_selection_taints(estimator.state.selection_taints))
    if find_tables(*call.all_arguments):
        return create_opaque_result(context, *call.all_arguments)
    return get_estimator_attribute(context, estimator, f"{name}_")


def _handle_unmodelled_method(call: LibraryCall, estimator: EstimatorValue) -> None:
    return None


def _handle_composite_method(call: LibraryCall, composite: EstimatorValue) -> AbstractValue | None:
    features, labels = get_input_arguments(call)
    name = call.name
    if features is None or name not in _COMPOSITE_METHODS:
        return (
            call.context.create_table(to_table_state(call.context, features))
            if features and "inverse" in name
            else None
        )
    run_composite = (
        composites.run_pipeline
        if composite.entry.kind == "pipeline"
        else composites.run_feature_union
    )
    result = run_composite(call, composite, features, labels)
    return composite if name in FIT_METHODS else result


def _handle_search_method(call: LibraryCall, search: EstimatorValue) -> AbstractValue | None:
    features, labels = get_input_arguments(call)
    if features is None:
        return None
    if call.name in ("fit", "fit_transform"):
        composites.fit_search(call, search, features, labels)
        if call.name == "fit":
            return search
    best_estimator = search.state.best_result or call.context.create_unknown()
    return call.context.call_method(
        best_estimator, call.name.removeprefix("fit_"), *call.args, **call.kwargs
    )


def _handle_frozen_method(call: LibraryCall, frozen: EstimatorValue) -> AbstractValue | None:
    if call.name == "fit" or not frozen.args:
        return frozen
    wrapped = add_selection_taints(call.context, frozen.args[0], frozen.state.selection_taints)
    return call.context.call_method(
        wrapped, call.name.removeprefix("fit_"), *call.args, **call.kwargs
    )


def _handle_splitter_method(call: LibraryCall, splitter: EstimatorValue) -> AbstractValue | None:
    if call.name != "split":
        return None
    return SymbolicFolds(
        build_held_out_partition(
            call.context, splitter, call.input_table.rows, call.get_argument(2, "groups")
        )
    )


def _handle_study_method(call: LibraryCall, study: EstimatorValue) -> AbstractValue | None:
    if call.name == "tell" and (scores := collect_scores(*call.all_arguments)):
        best_value = Statistic(record_model_selection(call.context, scores), scores)
        set_estimator_state(call.context, study, study.state._replace(best_result=best_value))
        return NONE
    if call.name == "ask":
        return call.context.create_unknown()
    if call.name != "optimize":
        return None
    set_estimator_state(
        call.context,
        study,
        study.state._replace(
            best_result=optimise_objective(call.context, call.get_argument(0, "func") or NONE)
        ),
    )
    return NONE


def _handle_settings_method(call: LibraryCall, settings: EstimatorValue) -> AbstractValue | None:
    module, _, constructor_name = settings.name.rpartition(".")
    if constructor_name in ("default_rng", "RandomState", "Random"):
        return call.context.call_value(
            ExternalSymbol(f"{module}.{call.name}"),
            call.args,
            {**call.kwargs, "generator": settings},
        )
    if call.name.startswith("flow"):  # Keras' ImageDataGenerator.
        kind: EntryKind = "source" if call.name == "flow_from_directory" else "dataset"
        args = call.args[:2]
        if call.name == "flow_from_dataframe":
            args = [call.get_argument(0, "dataframe") or NONE]
        handler = handle_data_source if kind == "source" else handle_dataset
        return handler(
            LibraryCall(
                call.context,
                Entry(kind, arguments=("*", "subset:validation_subset")),
                call.name,
                args,
                call.kwargs,
            ).bind_parameters()
        )
    if call.name in ("apply_gradients", "replace"):  # Flax's TrainState.
        return settings
    if isinstance(function := settings.params.get(call.name), CALLABLE_TYPES):
        return call.context.call_value(function, call.args, call.kwargs)
    if settings.entry.chains:
        params = {**settings.params, call.name: call.context.create_sequence(call.args)}
        return create_estimator(call.context, settings.entry, settings.name, settings.args, params)
    return None


_METHOD_HANDLERS: dict[str, Callable[[LibraryCall, EstimatorValue], AbstractValue | None]] = {
    "model": handle_model_method,
    "transformer": handle_transformer_method,
    "sampler": handle_sampler_method,
    "pipeline": _handle_composite_method,
    "union": _handle_composite_method,
    "search": _handle_search_method,
    "frozen": _handle_frozen_method,
    "splitter": _handle_splitter_method,
    "trainer": trainers.call_trainer_method,
    "gradient": training.call_gradient_function,
    "launcher": training.call_launcher_method,
    "session": sessions.call_session_method,
    "study": _handle_study_method,
    "scorer": scorers.call_scorer_method,
    "settings": _handle_settings_method,
}


def get_estimator_attribute(
    context: Context, estimator: EstimatorValue, name: str
) -> AbstractValue:
    kind, state = estimator.entry.kind, estimator.state
    if signature := estimator.entry.methods.get(name):
        return estimator if signature == "self" else BoundMethod(estimator, name)
    if name in estimator.params:
        return estimator.params[name]
    if (
        name in PREDICT_METHODS
        or name in FIT_METHODS
        or name in ("transform", "fit_transform", "score")
    ):
        return BoundMethod(estimator, name)
    if name == "apply" and modules.get_network(estimator):
        return BoundMethod(estimator, name)
    if name == "module" and modules.get_network(estimator):
        return estimator
    if kind in ("pipeline", "union") and name.startswith("named_"):
        return estimator
    if kind == "pipeline" and name == "steps":
        return context.create_sequence(
            context.create_sequence([context.create_unknown(), step])
            for step in composites.get_steps(estimator)
        )
    if kind in ("pipeline", "union"):
        step = composites.get_step(context, estimator, Constant(name))
        return (
            step
            if isinstance(step, EstimatorValue)
            else _get_fitted_statistic(context, composites.get_steps(estimator))
        )
    if kind == "search":
        return _get_search_attribute(context, estimator, name)
    if kind == "study" and isinstance(state.best_result, Statistic):
        return get_statistic_field(state.best_result, name)
    if name in ("oob_score_", "best_score_", "best_score", "evals_result_"):
        context.facts.has_builtin_estimate = True
    if estimator.entry.tunes_penalty and name in ("alpha_", "C_", "l1_ratio_"):
        training_taints = frozenset(
            taint for taint in state.fit_taints if taint.kind is TaintKind.TRAINING
        )
        return Statistic(
            convert_taint_kinds(training_taints, [TaintKind.TRAINING], TaintKind.PARAMETER_SEARCH)
        )
    if kind == "transformer" and name == "labels_" and state.fit_taints:
        rows = next(iter(state.fit_taints)).rows
        return context.create_table(
            TableState(rows, ContainerKind.COLUMN, unnamed_columns=ColumnState(state.fit_taints))
        )
    return _get_fitted_statistic(context, [estimator])


def _get_fitted_statistic(context: Context, estimators: list[AbstractValue]) -> AbstractValue:
    states = [estimator.state for estimator in estimators if isinstance(estimator, EstimatorValue)]
    taints = frozenset().union(*(state.fit_taints | state.selection_taints for state in states))
    return Statistic(to_statistic_taints(taints)) if taints else context.create_unknown()


def _get_search_attribute(context: Context, search: EstimatorValue, name: str) -> AbstractValue:
    state = search.state
    if name in ("best_estimator_", "bestModel") and state.best_result:
        return state.best_result
    if name in _SEARCH_SCORE_ATTRIBUTES and state.search_run:
        split = state.search_run.held_out_partition.split
        with context.enter_call_site(split.site if split else context.current_site):
            fold = fit_symbolic_fold(context, state.search_run)
        with context.enter_loop():
            score = score_model(context, *fold, EvaluationPurpose.SEARCH)
        return Statistic(state.fit_taints if name == "best_score_" else frozenset(), score.scores)
    return Statistic(state.fit_taints) if state.fit_taints else context.create_unknown()
