"""Model selection inside libraries: early stopping, checkpoints and optimisers."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

from leakguard.analysis.domain.facts import EvaluationPurpose
from leakguard.analysis.domain.partitions import Partition, PartitionKind, SplitInfo
from leakguard.analysis.domain.taints import NO_TAINTS, TaintKind
from leakguard.analysis.library.artifacts import record_file_write
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import create_estimator, set_estimator_state, train_model
from leakguard.analysis.library.metrics import score_model
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_scores,
    get_constant,
)
from leakguard.analysis.state.table_state import ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    DictValue,
    EstimatorValue,
    SequenceValue,
    Statistic,
)
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.positions import restrict_rows
from leakguard.analysis.transfer.scoring import record_model_selection, record_score_reports
from leakguard.analysis.transfer.tables import (
    get_table_state,
    split_labelled_dataset,
    to_optional_table_state,
    to_table_state,
)
from leakguard.catalog import Entry
from leakguard.catalog.early_stopping import (
    STOPPING_PARAMETERS,
    VALIDATION_FEATURE_ARGUMENTS,
    VALIDATION_SET_ARGUMENTS,
    select_stopping_sets,
)
from leakguard.catalog.networks import ANY_VALIDATION_METRIC
from leakguard.catalog.signatures import bind_arguments


def get_features_and_labels(
    context: Context, value: AbstractValue, labels: AbstractValue | None
) -> tuple[TableState, TableState | None]:
    table_state = to_table_state(context, value)
    if labels is None and table_state.container_kind in (
        ContainerKind.LABELLED_DATASET,
        ContainerKind.DATA_LOADER,
    ):
        return split_labelled_dataset(context, table_state)
    return table_state, to_optional_table_state(context, labels)


def _get_items(value: AbstractValue) -> Sequence[AbstractValue]:
    return (
        value.items.values if isinstance(value, SequenceValue) and value.items.values else [value]
    )


def _list_validation_sets(
    context: Context, options: Mapping[str, AbstractValue]
) -> list[Sequence[AbstractValue]]:
    """Return each set in `options` as `(data set,)`, `(data set, name)` or `(X, y)`."""
    for name in VALIDATION_SET_ARGUMENTS:
        if (value := options.get(name, NONE)) != NONE:
            first, *rest = items = _get_items(value)
            is_dataset = (
                table_state := get_table_state(context, first)
            ) is not None and table_state.container_kind is ContainerKind.LABELLED_DATASET
            if isinstance(first, SequenceValue) or (
                is_dataset and rest and not isinstance(rest[0], Constant)
            ):
                return list(map(_get_items, items))
            return [items]
    for name, labels_name in VALIDATION_FEATURE_ARGUMENTS.items():
        if (value := options.get(name, NONE)) != NONE:
            return list(
                zip_longest(
                    *map(_get_items, (value, options.get(labels_name, NONE))), fillvalue=NONE
                )
            )
    return []


def _get_validation_data(
    context: Context,
    model: EstimatorValue,
    training: TableState,
    options: Mapping[str, AbstractValue],
) -> list[tuple[TableState, TableState | None]]:
    """Return the features and labels of the validation sets that can stop the training."""
    validation_sets = [(*items, NONE)[:2] for items in _list_validation_sets(context, options)]
    callbacks = (
        callback
        for callback in collect_reachable_values(options.get("callbacks", NONE))
        if isinstance(callback, EstimatorValue)
    )
    data_name = next(
        filter(None, (get_constant(callback.params.get("data_name")) for callback in callbacks)),
        None,
    )
    names = [get_constant(second) for _, second in validation_sets]
    selected = [
        get_features_and_labels(context, first, None if isinstance(second, Constant) else second)
        for first, second in select_stopping_sets(model.entry, validation_sets, data_name, names)
    ]
    # LightGBM skips the training set.
    return [tables for tables in selected if tables[0].rows != training.rows] or selected


def train_with_validation(
    context: Context,
    model: EstimatorValue,
    training_data: tuple[TableState, TableState | None],
    options: Mapping[str, AbstractValue],
) -> AbstractValue:
    """Train `model`, monitor the validation sets in `options`, and return the score history."""
    features, labels = training_data
    validation = _get_validation_data(context, model, features, options)
    if not validation and get_constant(options.get("validation_split", Constant(0))) != 0:
        partition = Partition(
            PartitionKind.POSITION,
            context.next_timestamp(),
            split=SplitInfo(context.current_site, True, is_chronological=True),
            is_held_out=True,
        )
        validation = [
            (features.replace_rows(restrict_rows(context, features.rows, partition)), labels)
        ]
        features = features.replace_rows(restrict_rows(context, features.rows, ~partition))
    initial_model = options.get("init_model") or options.get("xgb_model")
    if isinstance(initial_model, EstimatorValue):
        # In a loop's second iteration, a model from the first one was trained on another fold.
        is_loop_carried = (
            context.control.is_second_iteration
            and initial_model.created_at < context.control.loop_stack[-1].iteration_started_at
        )
        set_estimator_state(
            context,
            model,
            initial_model.state._replace(initialised_at=0)
            if is_loop_carried
            else initial_model.state,
        )
    train_model(
        context, model, features, labels, is_incremental=isinstance(initial_model, EstimatorValue)
    )
    if not validation:
        return context.create_dict({})
    with context.enter_loop():
        *_, score = [
            score_model(context, model, *tables, EvaluationPurpose.MONITORING)
            for tables in validation
        ]
    if model.entry.accumulates:
        # Neural network libraries print the score after each epoch.
        record_score_reports(context, score)
    stopping_taints = NO_TAINTS.union(
        *(context.create_taints(TaintKind.EARLY_STOPPING, table.rows) for table, _ in validation)
    )
    stoppers = [
        callback
        for callback in collect_reachable_values(options.get("callbacks", NONE))
        if isinstance(callback, EstimatorValue) and _has_validation_monitor(callback)
    ]
    for checkpoint in (stopper for stopper in stoppers if stopper.entry.picks):
        path = checkpoint.params.get("filepath") or (*checkpoint.args, NONE)[0]
        record_file_write(context, path, add_selection_taints(context, model, stopping_taints))
    if _has_early_stopping(model, options) or any(not stopper.entry.picks for stopper in stoppers):
        set_estimator_state(
            context,
            model,
            model.state._replace(fit_taints=model.state.fit_taints | stopping_taints),
        )
    return context.create_dict({ANY_VALIDATION_METRIC: score})


def _has_validation_monitor(callback: EstimatorValue) -> bool:
    params = bind_arguments(callback.entry.arguments, callback.args, callback.params)
    monitor = get_constant(params.get("monitor"))
    is_best_only = not callback.entry.picks or get_constant(params.get("save_best_only")) is True
    is_validation = not isinstance(monitor, str) or monitor.startswith("val")
    return callback.entry.kind == "stopper" and is_best_only and is_validation


def _has_early_stopping(model: EstimatorValue, options: Mapping[str, AbstractValue]) -> bool:
    if any(options.get(name, NONE) not in (NONE, Constant(0)) for name in STOPPING_PARAMETERS):
        return True
    if get_constant(options.get("load_best_model_at_end")) is True:
        return True
    return model.entry.picks and get_constant(options.get("use_best_model")) is not False


def handle_train_function(call: LibraryCall) -> AbstractValue:
    context, params = call.context, call.get_catalog_argument("params") or NONE
    dataset = (
        call.get_catalog_argument("dtrain")
        or call.get_catalog_argument("train_set")
        or context.create_unknown()
    )
    entry = Entry("model", picks=call.entry.picks, stops_on_every_set=call.entry.stops_on_every_set)
    model = create_estimator(context, entry, call.name, [params, *call.args[2:3]], call.kwargs)
    options = (
        {str(key): value for key, value in params.entries.items()}
        if isinstance(params, DictValue)
        else {}
    )
    options |= {**dict(zip(call.entry.arguments, call.args, strict=False)), **call.kwargs}
    train_with_validation(context, model, get_features_and_labels(context, dataset, None), options)
    return model


def optimise_objective(
    context: Context, objective: AbstractValue, *args: AbstractValue
) -> Statistic:
    """Return the best value of `objective`, and record model selection on the rows it scores."""
    with context.enter_loop():
        scores = collect_scores(context.call_value(objective, [context.create_unknown(), *args]))
    return Statistic(record_model_selection(context, scores), scores) if scores else Statistic()


def handle_optimiser(call: LibraryCall) -> AbstractValue:
    objective = call.get_argument(0, "fn", "fun", "func") or NONE
    extra_args = call.get_argument(None, "args")
    return Statistic(
        optimise_objective(
            call.context,
            objective,
            *(extra_args.items.values if isinstance(extra_args, SequenceValue) else ()),
        ).taints
    )
