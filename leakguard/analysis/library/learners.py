"""Methods of models, neural networks, transformers, samplers and trainers."""

from dataclasses import replace

from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.artifacts import load_written_file
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import (
    apply_transformer,
    copy_value,
    create_estimator,
    fit_transformer,
    record_prediction,
    set_estimator_state,
    train_model,
)
from leakguard.analysis.library.metrics import score_model
from leakguard.analysis.library.statsmodels import get_training_data, select_formula_columns
from leakguard.analysis.library.tuning import get_features_and_labels, train_with_validation
from leakguard.analysis.state.inspection import (
    collect_reachable_values,
    collect_taints,
    filter_selection_taints,
)
from leakguard.analysis.state.table_state import ColumnState, ContainerKind, TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    EstimatorState,
    EstimatorValue,
    FunctionValue,
)
from leakguard.analysis.transfer.positions import create_row_indices, expand_rows
from leakguard.analysis.transfer.scoring import record_score_reports
from leakguard.analysis.transfer.tables import (
    to_table_state,
)
from leakguard.catalog import Entry
from leakguard.catalog.methods import (
    FIT_AND_APPLY_METHODS,
    FIT_METHODS,
    LEARNING_METHODS,
    PREDICT_METHODS,
    RESAMPLE_METHODS,
    SCORE_METHODS,
    STAGED_PREDICT_METHODS,
    TRANSFORM_METHODS,
    is_fit_method,
)


def inherit_layer_taints(call: LibraryCall, network: EstimatorValue) -> None:
    """Taint a `network` that reuses trained layers as a projection fitted on their labels."""
    inputs = call.get_argument(0, "inputs")
    previous_model = call.context.idioms.keras_models_by_input.get(inputs)
    inherited_taints = (
        previous_model.state.fit_taints if previous_model else collect_taints(*call.all_arguments)
    )
    call.context.idioms.keras_models_by_input[inputs] = network
    network.state = network.state._replace(
        fit_taints=frozenset(
            replace(taint, kind=TaintKind.PROJECTION)
            for taint in inherited_taints
            if taint.kind in (TaintKind.TRAINING, TaintKind.STATISTIC) and taint.related_columns
        )
    )


def get_input_arguments(call: LibraryCall) -> tuple[AbstractValue | None, AbstractValue | None]:
    labels = call.get_argument(1, "y")
    features = call.get_argument(0, "X", "x", "data", "generator", "exog", "raw_documents")
    return features, None if isinstance(labels, Constant) else labels


def handle_model_method(call: LibraryCall, model: EstimatorValue) -> AbstractValue | None:
    context, name = call.context, call.name
    features, labels = get_input_arguments(call)
    if model.entry.arguments[:1] in (("endog",), ("formula",)) and is_fit_method(name):
        fitted = create_estimator(context, model.entry, model.name, model.args, model.params)
        train_model(context, fitted, *get_training_data(context, model))
        return fitted
    if model.entry.chronological and ("forecast" in name or "predict" in name):
        # A forecast has no rows of its own: it takes the rows of the labels it is compared with.
        return context.create_table(
            record_prediction(
                context,
                model,
                TableState(create_row_indices(context), unnamed_columns=ColumnState()),
            )
        )
    if features is None:
        return _handle_weights_method(call, model)
    if name in FIT_METHODS or name in FIT_AND_APPLY_METHODS:
        training_data = get_features_and_labels(context, features, labels)
        if name == "partial_fit":
            train_model(context, model, *training_data, is_incremental=True)
            return model
        history = train_with_validation(
            context, model, training_data, {**model.params, **call.kwargs}
        )
        if name in FIT_METHODS:
            is_keras = model.entry.accumulates
            return (
                create_estimator(context, Entry("settings"), "", (), {"history": history})
                if is_keras
                else model
            )
    if name in PREDICT_METHODS or name == "fit_predict":
        inputs = select_formula_columns(
            context, model, get_features_and_labels(context, features, None)[0]
        )
        predicted = context.create_table(record_prediction(context, model, inputs))
        return (
            context.create_sequence([predicted], is_exact=False)
            if name in STAGED_PREDICT_METHODS
            else predicted
        )
    if name in SCORE_METHODS:
        score = score_model(context, model, *get_features_and_labels(context, features, labels))
        if name != "score":
            # Keras prints the score.
            record_score_reports(context, score)
        return score
    if name in ("transform", "fit_transform"):
        return context.create_table(
            apply_transformer(context, model, to_table_state(context, features))
        )
    return _handle_weights_method(call, model)


def _handle_weights_method(call: LibraryCall, model: EstimatorValue) -> AbstractValue | None:
    """Handle the methods that export, load or reset the weights of `model`."""
    context, name, first = call.context, call.name, call.get_argument(0, "filepath")
    if name == "apply" and not isinstance(first, FunctionValue):
        return None
    if name in ("state_dict", "get_weights"):
        return copy_value(context, model, keeps_state=True)
    if name in (
        "load_state_dict",
        "set_weights",
        "load_weights",
        "load_model",
        "apply",
        "reset_parameters",
    ):
        source = (
            load_written_file(context, first) if "load_w" in name or name == "load_model" else first
        ) or NONE
        states = [
            value.state
            for value in collect_reachable_values(source)
            if isinstance(value, EstimatorValue)
        ]
        state = states[0] if states else EstimatorState()
        for other_state in states[1:]:
            state = state._replace(
                fit_taints=state.fit_taints | other_state.fit_taints,
                selection_taints=state.selection_taints | other_state.selection_taints,
            )
        set_estimator_state(
            context,
            model,
            state._replace(
                selection_taints=state.selection_taints
                | filter_selection_taints(collect_taints(source)),
                initialised_at=context.next_timestamp(),
            ),
        )
        return model
    return None


def handle_transformer_method(
    call: LibraryCall, transformer: EstimatorValue
) -> AbstractValue | None:
    context, name = call.context, call.name
    features, labels = get_input_arguments(call)
    if features is None:
        return None
    if name == "inverse_transform" or (
        name == "__call__" and transformer.entry.learns == "nothing"
    ):
        return context.create_table(to_table_state(context, features))
    if name in LEARNING_METHODS:
        table_state = to_table_state(context, features)
        fit_transformer(
            context, transformer, table_state, name == "partial_fit", labels is not None
        )
        if name in FIT_METHODS:
            return transformer
    if name in TRANSFORM_METHODS or name in PREDICT_METHODS or name in LEARNING_METHODS:
        table_state = to_table_state(context, features)
        if transformer.entry.applies_function:
            function = transformer.params.get("func") or (*transformer.args, NONE)[0]
            return (
                context.call_value(function, [context.create_table(table_state)])
                if function != NONE
                else context.create_table(table_state)
            )
        if "predict" in name:
            table_state = table_state.select_unknown_columns(context.next_timestamp())._replace(
                container_kind=ContainerKind.COLUMN
            )
        return context.create_table(apply_transformer(context, transformer, table_state))
    return None


def handle_sampler_method(call: LibraryCall, sampler: EstimatorValue) -> AbstractValue | None:
    context = call.context
    if call.name not in RESAMPLE_METHODS:
        return None
    tables = [
        to_table_state(context, value or context.create_unknown())
        for value in get_input_arguments(call)
    ]
    if sampler.entry.drops_by_label:
        tables[0] = tables[0].add_taints(
            context.create_taints(TaintKind.ROW_SELECTION, tables[0].rows)
        )
    if sampler.entry.copies:
        tables = [
            table_state.replace_rows(
                expand_rows(context, table_state.rows, PartitionKind.DUPLICATION)
            )
            for table_state in tables
        ]
    return context.create_sequence(map(context.create_table, tables))
