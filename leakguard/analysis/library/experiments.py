"""Experiments: objects that split their data themselves, as in PyCaret and fastai."""

from dataclasses import replace

from leakguard.analysis.domain.facts import EvaluationPurpose
from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import (
    create_estimator,
    train_model,
)
from leakguard.analysis.library.labelled_frames import split_label_column
from leakguard.analysis.library.metrics import fit_symbolic_fold, score_model
from leakguard.analysis.library.splits import build_held_out_partition, handle_split
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import (
    filter_selection_taints,
    get_column_names,
)
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    CrossValidationRun,
    EstimatorValue,
    Statistic,
)
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.scoring import record_score_reports
from leakguard.analysis.transfer.tables import to_table_state
from leakguard.catalog import Entry

_CURRENT_EXPERIMENT_KEY = "experiment"


def handle_experiment(call: LibraryCall) -> AbstractValue:
    """Construct an experiment, or call a function that is a method of the current experiment."""
    context, name, states = call.context, call.short_name, call.context.storage.library_globals
    experiment = create_estimator(context, call.entry, call.name, (), call.kwargs)
    if name not in call.entry.methods:
        if call.entry.arguments:
            roles = {"X": call.get_catalog_argument("X") or NONE, **call.kwargs}
            _set_up_experiment(replace(call, args=(), kwargs=roles), experiment)
        return experiment
    current = states.entries.get(_CURRENT_EXPERIMENT_KEY)
    if call.entry.methods[name].startswith("setup") or current is None:
        current = experiment = create_estimator(context, call.entry, call.name, (), {})
        context.heap.set_item(states, states.entries, _CURRENT_EXPERIMENT_KEY, experiment)
    return context.call_method(current, name, *call.args, **call.kwargs)


def call_experiment_method(call: LibraryCall, experiment: EstimatorValue) -> AbstractValue:
    """Perform the action `call.name`. The keywords of `call` are roles."""
    context, action, params = call.context, call.name, experiment.params
    if action == "setup":
        _set_up_experiment(call, experiment)
        return experiment
    if action == "results" or "train" not in params:
        return params.get("results") or context.create_unknown()
    source_models = call.get_argument(None, "estimator") or NONE
    if action == "forecast" and _is_finalized(source_models):
        return context.create_source_table()  # The rows after the end of the series.
    if action in ("predict", "forecast"):
        return _predict_with_model(call, experiment, source_models)
    model = create_estimator(context, Entry("model"), experiment.name, [source_models], {})
    model.params["is_finalized"] = Constant(action == "finalize")
    frames = ["X", "test_data"] if action == "finalize" else ["train"]
    if action != "finalize":
        _cross_validate_model(call, experiment, model)
    for frame in (params[name] for name in frames if name in params):
        train_model(context, model, *split_label_column(context, frame, params), True)
    if action != "compare":
        return model
    taints = context.create_taints(
        TaintKind.PARAMETER_SEARCH, to_table_state(context, params["train"]).rows
    )
    best_model: AbstractValue = add_selection_taints(context, model, taints)
    if call.get_argument(None, "n_select") not in (None, Constant(1)):
        return context.create_sequence([best_model], is_exact=False)
    if call.get_constant_argument(None, "return_tuner"):
        return context.create_sequence([best_model, Statistic(taints)])
    return best_model


def _is_finalized(model: AbstractValue) -> bool:
    return isinstance(model, EstimatorValue) and model.params.get("is_finalized") == Constant(True)


def _set_up_experiment(call: LibraryCall, experiment: EstimatorValue) -> None:
    context = call.context
    roles = {**experiment.params, **call.kwargs}
    table = context.create_table(
        to_table_state(context, call.get_argument(None, "X") or context.create_unknown())
    )
    train: AbstractValue = table
    valid = call.get_argument(None, "test_data")
    if valid is None:
        # A custom splitter or a column of flags may keep groups and time order.
        is_custom = call.get_argument(None, "splitter")
        entry = Entry("split", shuffles=not experiment.entry.chronological)
        options: dict[str, AbstractValue] = {
            name: roles[name] for name in ("seed", "shuffle") if name in roles
        }
        if is_custom:
            entry, options = replace(entry, groups=True), {"shuffle": context.create_unknown()}
        sides = handle_split(
            LibraryCall(context, entry, call.name, [table], {**options, "stratify": table})
        )
        train, valid = (context.get_item(sides, Constant(index)) for index in (0, 1))
    for name, value in {**roles, "X": table, "train": train, "valid": valid}.items():
        context.heap.set_item(experiment, experiment.params, name, value)


def _cross_validate_model(
    call: LibraryCall, experiment: EstimatorValue, model: EstimatorValue
) -> None:
    context, params = call.context, experiment.params
    features, labels = split_label_column(context, params["train"], params)
    splitter = params.get("cv")
    if experiment.entry.chronological or isinstance(splitter, Constant):
        strategy = str(splitter.value) if isinstance(splitter, Constant) else "timeseries"
        entry = Entry(
            "splitter",
            stratifies=True,
            groups="group" in strategy,
            chronological="time" in strategy,
        )
        splitter = create_estimator(context, entry, strategy, (), {})
    partition = build_held_out_partition(context, splitter, features.rows, None)
    fold = fit_symbolic_fold(context, CrossValidationRun(model, features, labels, partition))
    # After a comparison, further cross-validation continues the same search.
    is_search = filter_selection_taints(model.state.selection_taints)
    purpose = EvaluationPurpose.SEARCH if is_search else EvaluationPurpose.RESULT
    _report_score(context, experiment, score_model(context, *fold, purpose))


def _predict_with_model(
    call: LibraryCall, experiment: EstimatorValue, model: AbstractValue
) -> AbstractValue:
    """Predict `X` or else the held-out rows, and report the score if they have labels."""
    context, params = call.context, experiment.params
    frame = call.get_argument(None, "X") or params["valid"]
    features, labels = split_label_column(context, frame, params)
    state = to_table_state(context, frame)
    if state.dropped_names.isdisjoint(get_column_names(params.get("target")) or ()):
        _report_score(context, experiment, score_model(context, model, features, labels))
    predicted = context.call_method(model, "predict", context.create_table(features))
    column = to_table_state(context, predicted).merged_column
    for name in ("prediction_label", "prediction_score", "Label", "Score"):  # PyCaret 3 and 2.
        state = state.set_column(name, column)
    return context.create_table(state)


def _report_score(context: Context, experiment: EstimatorValue, score: Statistic) -> None:
    record_score_reports(context, score)
    context.heap.set_item(experiment, experiment.params, "results", score)
