"""Creating, copying, fitting and applying estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from leakguard.analysis.domain.facts import Prediction
from leakguard.analysis.domain.row_sets import RowSet
from leakguard.analysis.domain.taints import NO_TAINTS, TEMPORAL_KINDS, TaintKind, TaintSet
from leakguard.analysis.library.aggregations import get_taint_kind
from leakguard.analysis.library.seeds import advance_global_generators
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_taints,
    convert_taint_kinds,
    filter_selection_taints,
    get_constant,
    resolve_value,
    set_application_site,
    to_screening_taints,
)
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    DictValue,
    EstimatorState,
    EstimatorValue,
    InstanceValue,
    SequenceValue,
    TableValue,
    UnionValue,
    UnknownValue,
)
from leakguard.analysis.transfer.imprecision import (
    create_imprecision_taints,
    filter_imprecision_taints,
)
from leakguard.analysis.transfer.label_leaks import find_label_leak
from leakguard.analysis.transfer.tables import convert_to_features
from leakguard.catalog import Entry

_MAX_NESTING_DEPTH = 6
_FIXED_VOCABULARY_PARAMETERS = ("vocabulary", "categories", "mapping")


def create_estimator(
    context: Context,
    entry: Entry,
    name: str,
    args: Sequence[AbstractValue],
    params: Mapping[str, AbstractValue],
) -> EstimatorValue:
    arguments = [*args, *params.values()]
    nested_estimators = [
        value for value in collect_reachable_values(*arguments) if isinstance(value, EstimatorValue)
    ]
    # A parameter computed from the data, such as the number of classes, is not a leak.
    argument_taints = collect_taints(*arguments)
    selection_taints = filter_selection_taints(argument_taints).union(
        *(estimator.state.selection_taints for estimator in nested_estimators)
    )
    selection_taints |= filter_imprecision_taints(argument_taints)
    is_prefit = (
        get_constant(params.get("prefit")) is True or get_constant(params.get("cv")) == "prefit"
    )
    if is_prefit or entry.kind == "frozen":
        fit_taints = frozenset().union(
            *(estimator.state.fit_taints for estimator in nested_estimators)
        )
        selection_taints |= convert_taint_kinds(
            fit_taints, [TaintKind.TRAINING], get_taint_kind(entry) or TaintKind.TRAINING
        )
    selection_taints |= to_screening_taints(
        collect_taints(params.get("vocabulary", NONE)), context.current_site
    )
    if entry.accumulates:
        advance_global_generators(context, name)
    timestamp = context.next_timestamp()
    return EstimatorValue(
        timestamp,
        entry,
        name,
        tuple(args),
        dict(params),
        EstimatorState(selection_taints=selection_taints, initialised_at=timestamp),
        context.current_site,
    )


def copy_value(
    context: Context, value: AbstractValue, keeps_state: bool, depth: int = 0
) -> AbstractValue:
    """Return a deep copy of `value`, or scikit-learn's `clone` of it if `keeps_state` is false."""

    def copy_child(child: AbstractValue) -> AbstractValue:
        return copy_value(context, child, keeps_state, depth + 1)

    if depth > _MAX_NESTING_DEPTH:
        return value
    match resolve_value(value):
        case TableValue(state=table_state):
            return context.create_table(table_state)
        case SequenceValue(items=items):
            return SequenceValue(
                context.next_timestamp(),
                items._replace(values=tuple(map(copy_child, items.values))),
            )
        case DictValue(entries=entries, unknown_key_items=unknown_key_items):
            return DictValue(
                context.next_timestamp(),
                {key: copy_child(child) for key, child in entries.items()},
                unknown_key_items,
            )
        case UnionValue(alternatives):
            return UnionValue(tuple(map(copy_child, alternatives)))
        case EstimatorValue(state=state) as estimator:
            timestamp = context.next_timestamp()
            state = (
                state._replace(initialised_at=timestamp)
                if keeps_state
                else EstimatorState(NO_TAINTS, state.selection_taints, timestamp)
            )
            params = {key: copy_child(child) for key, child in estimator.params.items()}
            args = tuple(map(copy_child, estimator.args))
            return replace(estimator, created_at=timestamp, args=args, params=params, state=state)
        case InstanceValue(class_value=cls, attributes=attributes, base_estimator=base):
            base_copy = base and copy_child(base)
            attributes = {name: copy_child(child) for name, child in attributes.items()}
            return InstanceValue(
                context.next_timestamp(),
                cls,
                attributes,
                base_copy if isinstance(base_copy, EstimatorValue) else None,
            )
        case UnknownValue(inputs=()) if not keeps_state:
            return context.create_unknown()
    return value


def set_estimator_state(context: Context, estimator: EstimatorValue, state: EstimatorState) -> None:
    context.heap.set_attribute(estimator, "state", state)


def train_model(
    context: Context,
    model: EstimatorValue,
    features: TableState,
    labels: TableState | None,
    is_incremental: bool = False,
) -> None:
    features, state = convert_to_features(context, features), model.state
    advance_global_generators(context, model.name)
    feature_column = features.merged_column
    label_column = labels.merged_column if labels else ColumnState()
    fit_taints = feature_column.taints | context.create_taints(
        TaintKind.TRAINING,
        features.rows,
        label_column.equivalent_columns | feature_column.input_columns,
    )
    if is_incremental or model.entry.accumulates or get_constant(model.params.get("warm_start")):
        fit_taints |= state.fit_taints | _create_cross_fold_taints(
            context, features.rows, state.initialised_at
        )
        for loop in context.control.loop_stack:
            loop.trained_models.append(model)
    leak_site = labels and find_label_leak(context, features, labels)
    set_estimator_state(
        context,
        model,
        EstimatorState(
            fit_taints,
            state.selection_taints,
            state.initialised_at,
            label_column.equivalent_columns,
            labels,
            leak_site,
        ),
    )


def _create_cross_fold_taints(context: Context, rows: RowSet, initialised_at: int) -> TaintSet:
    """Return the taints of a model initialised before a fold loop, which trains on every fold."""
    active_loops = {
        loop.started_at for loop in context.control.loop_stack if loop.started_at > initialised_at
    }
    folds = [
        partition
        for partition in rows.partitions
        if partition.loop_started_at in active_loops
        and partition.split
        and not partition.split.is_chronological
    ]
    return (
        context.create_taints(TaintKind.CROSS_FOLD_TRAINING, rows.remove_partitions(folds))
        if folds
        else NO_TAINTS
    )


def _create_fold_file_taints(
    context: Context, model: EstimatorValue, features: TableState
) -> TaintSet:
    """Return an imprecision taint if `model` keeps training while a loop reads each fold's files.

    Whether such files share rows depends on the split that wrote them.
    """
    started_at = features.rows.source.loop_started_at
    is_retained = started_at > model.state.initialised_at and any(
        loop.started_at == started_at and model in loop.trained_models
        for loop in context.control.loop_stack
    )
    if not is_retained or not any(
        taint.kind is TaintKind.TRAINING and taint.rows.source.loop_started_at == started_at
        for taint in model.state.fit_taints
    ):
        return NO_TAINTS
    return create_imprecision_taints(
        context,
        [features],
        "cannot determine whether the rows of {name} ({location}) are in the training file of an "
        "earlier iteration: the model is created before the loop, and keeps training",
        "if the files are the folds of one data set, create the model inside the loop",
    )


def record_prediction(context: Context, model: EstimatorValue, features: TableState) -> TableState:
    features, state = convert_to_features(context, features), model.state
    taints = state.fit_taints | state.selection_taints | features.merged_column.taints
    taints |= _create_fold_file_taints(context, model, features)
    for layer in collect_reachable_values(*model.args) if model.entry.accumulates else ():
        if isinstance(layer, EstimatorValue) and layer.entry.kind == "transformer":
            taints |= layer.state.fit_taints
    prediction = Prediction(
        context.current_site,
        features.rows,
        taints,
        state.label_columns,
        state.label_table.merged_column.taints if state.label_table else NO_TAINTS,
        state.label_table.rows if state.label_table else None,
        state.label_leak_site,
        model.entry.classifier,
        model_name=model.name,
        model_site=model.site,
    )
    if not features.single_row_since:
        context.facts.predictions.append(prediction)
    context.idioms.prediction_inputs[prediction] = model, features
    column = ColumnState.from_source_columns(
        *features.create_source_columns(context.next_timestamp())
    )
    column = column._replace(
        taints=to_statistic_taints(taints - filter_selection_taints(taints)),
        predictions=frozenset({prediction}),
    )
    return features.replace_columns(column)._replace(is_group_aggregate=False)


def to_statistic_taints(taints: TaintSet) -> TaintSet:
    """Convert a model's `taints` for use of its output or weights as another model's input."""
    retained = frozenset(
        taint
        for taint in taints
        if taint.kind not in (*TEMPORAL_KINDS, TaintKind.CROSS_FOLD_TRAINING)
    )
    return convert_taint_kinds(retained, [TaintKind.TRAINING], TaintKind.STATISTIC)


def fit_transformer(
    context: Context,
    transformer: EstimatorValue,
    table_state: TableState,
    is_incremental: bool = False,
    has_labels: bool = False,
) -> None:
    params, state = transformer.params, transformer.state
    kind = get_taint_kind(transformer.entry) if transformer.name else TaintKind.UNKNOWN_FIT
    if has_labels and transformer.entry.uses_labels:
        kind = TaintKind.FEATURE_SELECTION
    has_fixed_vocabulary = any(
        isinstance(params.get(name), SequenceValue | DictValue)
        for name in _FIXED_VOCABULARY_PARAMETERS
    )
    has_fixed_vocabulary = has_fixed_vocabulary and not transformer.entry.learns_weights
    if (
        kind is None
        or has_fixed_vocabulary
        or get_constant(params.get("strategy")) in ("constant", "missing")
    ):
        return
    fit_taints = context.create_taints(kind, table_state.rows)
    set_estimator_state(
        context,
        transformer,
        state._replace(fit_taints=fit_taints | state.fit_taints if is_incremental else fit_taints),
    )


def apply_transformer(
    context: Context, transformer: EstimatorValue, table_state: TableState
) -> TableState:
    state = transformer.state
    taints = state.fit_taints | state.selection_taints
    params = transformer.params
    if get_constant(params.get("k")) == "all" or get_constant(params.get("percentile")) == 100:
        taints = state.selection_taints  # The selector keeps every column.
    if not transformer.name:
        table_state = table_state.widen_columns(context.next_timestamp())
    if transformer.entry.kind == "model":
        kind = get_taint_kind(transformer.entry) or TaintKind.UNKNOWN_FIT
        if transformer.entry.uses_labels and state.label_table:
            kind = TaintKind.FEATURE_SELECTION
        taints = convert_taint_kinds(taints, [TaintKind.TRAINING], kind)
    container_kind = (
        ContainerKind.ARRAY
        if table_state.container_kind is ContainerKind.DATA_FRAME
        and transformer.entry.learns != "target"
        else table_state.container_kind
    )
    return table_state.add_taints(set_application_site(taints, context.current_site))._replace(
        container_kind=container_kind
    )
