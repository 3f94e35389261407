"""Handlers for metrics, and for cross-validation, which is modelled as one symbolic fold."""

from leakguard.analysis.domain.facts import EvaluationPurpose, Inconclusive
from leakguard.analysis.domain.partitions import PartitionKind
from leakguard.analysis.library.artifacts import load_written_file
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import copy_value, create_estimator
from leakguard.analysis.library.labelled_frames import split_label_column
from leakguard.analysis.library.networks.tensor_calls import score_tensors
from leakguard.analysis.library.splits import build_held_out_partition
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.table_state import TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    CrossValidationRun,
    EstimatorValue,
    FunctionValue,
    Statistic,
    UnknownValue,
)
from leakguard.analysis.transfer.arithmetic import compute_association
from leakguard.analysis.transfer.positions import restrict_rows
from leakguard.analysis.transfer.scoring import (
    infer_predictions,
    record_evaluations,
    record_score_reports,
)
from leakguard.analysis.transfer.tables import (
    get_table_state,
    remove_out_of_fold_taints,
    split_labelled_dataset,
    to_optional_table_state,
    to_table_state,
)
from leakguard.catalog import Entry
from leakguard.catalog.signatures import parse_parameters


def handle_metric(call: LibraryCall) -> AbstractValue:
    context = call.context
    arguments = [
        *call.args[:2],
        *(value for name, value in call.kwargs.items() if "weight" not in name),
    ]
    is_reduced = call.get_constant_argument(None, "reduction") != "none"
    if score := score_tensors(context, arguments, call.short_name, call.entry.curve, is_reduced):
        return score
    arrays = [
        value
        for value in arguments
        if isinstance(value, UnknownValue) or get_table_state(context, value)
    ]
    tables = [to_table_state(context, array) for array in arrays[:2]]
    if not tables:
        return context.create_unknown()
    # For a metric object, `call.name` is an unqualified method name such as `__call__`.
    metric_name = call.short_name if "." in call.name else None
    return score_predictions(context, tables, is_curve=call.entry.curve, metric_name=metric_name)


def score_predictions(
    context: Context,
    tables: list[TableState],
    purpose: EvaluationPurpose = EvaluationPurpose.RESULT,
    is_curve: bool = False,
    metric_name: str | None = None,
) -> Statistic:
    """Return the score of the table in `tables` that holds predictions.

    If none does, record the score as inconclusive, with `metric_name` in the reason.
    """
    pairs = list(zip(tables, tables[::-1], strict=True))
    for candidate, labels in sorted(pairs, key=lambda pair: not pair[0].merged_column.predictions):
        label_column = labels.merged_column
        if predicted := infer_predictions(context, candidate, labels):
            return record_evaluations(
                context,
                predicted,
                label_column.equivalent_columns if labels is not candidate else frozenset(),
                purpose,
                is_curve,
            )
    if all(table.is_synthetic and not table.rows.partitions for table in tables):
        return Statistic()  # No model produced these random numbers.
    context.facts.inconclusive_scores.append(
        _explain_unresolved_score(context, tables, metric_name)
    )
    # A metric of a single feature ranks that feature, like any association with the labels.
    return compute_association(context, tables)


def _explain_unresolved_score(
    context: Context, tables: list[TableState], metric_name: str | None
) -> Inconclusive:
    subject = f"the predictions passed to `{metric_name}`" if metric_name else "the predictions"
    unknown_sites = [
        *(
            table.rows.source.site
            for table in tables
            if table.rows.source.site in context.facts.unknown_calls
        ),
        *(
            partition.split.site
            for table in tables
            for partition in table.rows.partitions
            if partition.kind is PartitionKind.OPAQUE_CALL and partition.split
        ),
    ]
    if unknown_sites:
        reason = f"cannot resolve {subject}: the result of {{name}} ({{location}}) is unknown"
        cause = max(unknown_sites, key=lambda site: site.timestamp)
        return Inconclusive(context.current_site, reason, cause=cause)
    return Inconclusive(
        context.current_site,
        f"cannot resolve {subject}: no scored value is the output of a recognised model",
        'describe the model\'s class in `[[tool.leakguard.calls]]`, with `kind = "model"`',
    )


def score_model(
    context: Context,
    model: AbstractValue,
    features: TableState,
    labels: TableState | None,
    purpose: EvaluationPurpose = EvaluationPurpose.RESULT,
    is_curve: bool = False,
) -> Statistic:
    predicted = to_table_state(
        context, context.call_method(model, "predict", context.create_table(features))
    )
    return score_predictions(
        context, [predicted, labels] if labels else [predicted], purpose, is_curve
    )


def handle_model_score(call: LibraryCall) -> AbstractValue:
    context = call.context
    features = call.get_argument(1, "X")
    labels = call.get_argument(2, "y", "y_true")
    if features and call.entry.arguments:
        return _score_labelled_frame(call, features)
    if features is None or labels is None:
        return context.create_unknown()
    return score_model(
        context,
        call.get_argument(0, "estimator") or NONE,
        to_table_state(context, features),
        to_table_state(context, labels),
    )


def _score_labelled_frame(call: LibraryCall, frame: AbstractValue) -> Statistic:
    """Score a model, a function or a column of predictions on `frame`, and log the score."""
    context, model = call.context, call.get_catalog_argument("estimator")
    roles = {"target": call.get_argument(None, "target") or NONE}
    features, labels = split_label_column(context, frame, roles)
    if model is None:
        predicted = context.get_item(frame, call.get_argument(None, "predictions") or NONE)
    elif isinstance(model, FunctionValue):
        predicted = context.call_value(model, [context.create_table(features)])
    else:
        model = load_written_file(context, model) or model
        predicted = context.call_method(model, "predict", context.create_table(features))
    score = score_predictions(context, [to_table_state(context, predicted), labels])
    record_score_reports(context, score)
    return score


def handle_feature_importance(call: LibraryCall) -> AbstractValue:
    context = call.context
    tables = [
        to_table_state(context, value)
        for value in (call.get_argument(1, "X"), call.get_argument(2, "y"))
        if value
    ]
    return compute_association(context, tables) if tables else context.create_unknown()


def fit_symbolic_fold(
    context: Context, run: CrossValidationRun
) -> tuple[AbstractValue, TableState, TableState | None]:
    """Return a clone fitted on the fold's training rows, and the held-out features and labels."""
    model = copy_value(context, run.estimator, keeps_state=False)
    fold_tables = [
        [
            state.replace_rows(restrict_rows(context, state.rows, partition))
            for state in (run.features, run.labels)
            if state
        ]
        for partition in (~run.held_out_partition, run.held_out_partition)
    ]
    fitted = context.call_method(model, "fit", *map(context.create_table, fold_tables[0]))
    has_functional_fit = isinstance(model, EstimatorValue) and model.entry.by_name
    return (
        fitted if has_functional_fit else model,
        fold_tables[1][0],
        fold_tables[1][1] if run.labels else None,
    )


def _get_booster_dataset(call: LibraryCall) -> AbstractValue | None:
    return next(filter(None, map(call.get_catalog_argument, ("dtrain", "train_set", "pool"))), None)


def _get_run_argument(call: LibraryCall, position: int, role: str) -> AbstractValue | None:
    """Return the argument with `role`. `position` applies unless the entry declares `X`."""
    if any(parameter.role == "X" for parameter in parse_parameters(call.entry.arguments)):
        return call.get_catalog_argument(role)
    return call.get_argument(position, role)


def _get_splitter(call: LibraryCall, has_groups: bool) -> AbstractValue | None:
    """Return `cv`. For a fold count, return the splitter that `call.entry` describes, if any."""
    entry, cv = call.entry, call.get_argument(None, "cv")
    if not (entry.shuffles or entry.groups) or not (cv is None or isinstance(cv, Constant)):
        return cv
    shuffle = call.get_constant_argument(None, "shuffle")
    splitter_entry = Entry(
        "splitter",
        shuffles=entry.shuffles if shuffle is None else bool(shuffle),
        stratifies=True,
        groups=entry.groups and has_groups,
    )
    return create_estimator(call.context, splitter_entry, call.name, (), {})


def _build_cross_validation_run(call: LibraryCall) -> CrossValidationRun | None:
    context = call.context
    if dataset := _get_booster_dataset(call):
        model = create_estimator(
            context, Entry("model"), call.name, [call.get_catalog_argument("params") or NONE], {}
        )
        features, labels = split_labelled_dataset(context, to_table_state(context, dataset))
        splitter_entry = Entry(
            "splitter",
            shuffles=call.entry.shuffles
            and call.get_constant_argument(None, "shuffle") is not False,
            stratifies=True,
            chronological=call.get_constant_argument(None, "type") == "TimeSeries",
        )
        cv = call.get_argument(None, "folds") or create_estimator(
            context, splitter_entry, call.name, (), {}
        )
        return CrossValidationRun(
            model, features, labels, build_held_out_partition(context, cv, features.rows, None)
        )
    feature_argument = _get_run_argument(call, 1, "X")
    if feature_argument is None:
        return None
    features = to_table_state(context, feature_argument)
    # A permutation test uses `groups` to restrict the label permutations.
    groups = None if call.entry.permutes_labels else call.get_argument(None, "groups")
    splitter = _get_splitter(call, has_groups=groups is not None)
    partition = build_held_out_partition(context, splitter, features.rows, groups)
    return CrossValidationRun(
        _get_run_argument(call, 0, "estimator") or NONE,
        features,
        to_optional_table_state(context, _get_run_argument(call, 2, "y")),
        partition,
    )


def handle_cross_validation(call: LibraryCall) -> AbstractValue:
    context, run = call.context, _build_cross_validation_run(call)
    if run is None:
        return context.create_unknown()
    is_curve = call.entry.curve or _get_booster_dataset(call) is not None
    return score_model(context, *fit_symbolic_fold(context, run), is_curve=is_curve)


def handle_cross_prediction(call: LibraryCall) -> AbstractValue:
    context, run = call.context, _build_cross_validation_run(call)
    if run is None:
        return context.create_unknown()
    model, features, _ = fit_symbolic_fold(context, run)
    predicted = to_table_state(
        context, context.call_method(model, "predict", context.create_table(features))
    )
    return context.create_table(
        remove_out_of_fold_taints(predicted).replace_rows(run.features.rows)
    )
