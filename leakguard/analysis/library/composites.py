"""Composite estimators: pipelines, column transformers and parameter searches."""

from dataclasses import replace

from leakguard.analysis.domain.taints import TaintKind
from leakguard.analysis.library.call import LibraryCall
from leakguard.analysis.library.fitting import copy_value, create_estimator, set_estimator_state
from leakguard.analysis.library.splits import build_held_out_partition
from leakguard.analysis.state.context import Context
from leakguard.analysis.state.inspection import get_column_names, get_constant, resolve_value
from leakguard.analysis.state.table_state import TableState
from leakguard.analysis.state.values import (
    NONE,
    AbstractValue,
    Constant,
    CrossValidationRun,
    EstimatorValue,
    SequenceValue,
    SliceValue,
    Statistic,
)
from leakguard.analysis.transfer.indexing import select_columns
from leakguard.analysis.transfer.joins import add_selection_taints
from leakguard.analysis.transfer.tables import (
    concatenate_columns,
    to_optional_table_state,
    to_table_state,
)
from leakguard.catalog.early_stopping import VALIDATION_FEATURE_ARGUMENTS, VALIDATION_SET_ARGUMENTS
from leakguard.catalog.methods import LEARNING_METHODS, REFIT_METHODS

_ROUTED_PARAMETERS = (
    *VALIDATION_SET_ARGUMENTS, *VALIDATION_FEATURE_ARGUMENTS,
    *VALIDATION_FEATURE_ARGUMENTS.values(), "callbacks",
)  # fmt: skip
_STEP_PARAMETER_NAMES = ("steps", "stages", "transformers", "transformer_list")


def _get_step_specs(composite: EstimatorValue) -> list[tuple[AbstractValue, ...]]:
    """Return the steps of `composite`, each padded to (name, estimator, ...)."""
    if composite.entry.variadic:
        specs = [
            (NONE, *(arg.items.values if isinstance(arg, SequenceValue) else [arg]))
            for arg in composite.args
        ]
    else:
        step_arguments = [
            composite.params[name] for name in _STEP_PARAMETER_NAMES if name in composite.params
        ]
        steps = resolve_value([*step_arguments, *composite.args, NONE][0])
        values = steps.items.values if isinstance(steps, SequenceValue) else (steps,)
        specs = [
            value.items.values if isinstance(value, SequenceValue) else (NONE, value)
            for value in values
        ]
    return [spec for spec in specs if len(spec) > 1]


def get_steps(composite: EstimatorValue) -> list[AbstractValue]:
    return [spec[1] for spec in _get_step_specs(composite) if not isinstance(spec[1], Constant)]


def get_step(context: Context, estimator: EstimatorValue, key: AbstractValue) -> AbstractValue:
    """Return `estimator[key]`: a step of a composite, or an entry of a `Bunch`."""
    if estimator.entry.kind not in ("pipeline", "union"):
        return estimator.params.get(str(get_constant(key))) or context.create_unknown()
    steps_by_name = {spec[0]: spec[1] for spec in _get_step_specs(estimator)}
    steps = context.create_sequence(get_steps(estimator))
    if isinstance(key, SliceValue):
        entry = replace(estimator.entry, variadic=False)
        return create_estimator(context, entry, "Pipeline", [context.get_item(steps, key)], {})
    if isinstance(get_constant(key), int):
        return context.get_item(steps, key)
    class_matches = (
        step for step in steps.items.values if _get_class_name(step) == get_constant(key)
    )
    return steps_by_name.get(key) or next(class_matches, None) or context.create_unknown()


def _get_class_name(step: AbstractValue) -> str:
    return step.name.rpartition(".")[2].lower() if isinstance(step, EstimatorValue) else ""


def run_pipeline(
    call: LibraryCall,
    pipeline: EstimatorValue,
    features: AbstractValue,
    labels: AbstractValue | None,
) -> AbstractValue:
    context, name, steps = call.context, call.name, get_steps(pipeline)
    if not steps:
        return features
    features = context.create_table(
        to_table_state(context, features).add_taints(pipeline.state.selection_taints)
    )
    label_args = [labels] if labels else []
    for step in steps[:-1]:
        if isinstance(step, EstimatorValue) and step.entry.kind == "sampler":
            if name in LEARNING_METHODS:
                resampled = context.call_method(step, "fit_resample", features, *label_args)
                features = context.get_item(resampled, Constant(0))
                label_args = [context.get_item(resampled, Constant(1))]
        elif name in LEARNING_METHODS:
            features = context.call_method(step, "fit_transform", features, *label_args)
        else:
            features = context.call_method(step, "transform", features)
    kwargs = {key.partition("__")[2]: value for key, value in call.kwargs.items() if "__" in key}
    # With metadata routing, a validation set has no step prefix.
    kwargs |= {key: call.kwargs[key] for key in _ROUTED_PARAMETERS if key in call.kwargs}
    return context.call_method(steps[-1], name, features, *label_args, **kwargs)


def run_feature_union(
    call: LibraryCall, union: EstimatorValue, features: AbstractValue, labels: AbstractValue | None
) -> AbstractValue:
    context, table_state = call.context, to_table_state(call.context, features)
    if call.name in REFIT_METHODS and any(len(spec) > 2 for spec in _get_step_specs(union)):
        # A `ColumnTransformer` fits clones of its transformers.
        clone = copy_value(context, union, keeps_state=False)
        for attribute in ("args", "params"):
            context.heap.set_attribute(union, attribute, getattr(clone, attribute))
    parts: list[TableState] = []
    for spec in _get_step_specs(union):
        part = select_columns(context, table_state, spec[2]) if len(spec) > 2 else table_state
        step = spec[1]
        if step == Constant("drop"):
            continue
        if not isinstance(step, Constant):
            method = "fit_transform" if call.name in LEARNING_METHODS else "transform"
            label_args = [labels] if labels and call.name in LEARNING_METHODS else []
            part = to_table_state(
                context, context.call_method(step, method, context.create_table(part), *label_args)
            )
        parts.append(part)
    if union.params.get("remainder", Constant("drop")) != Constant("drop"):
        used_names = [get_column_names(spec[-1]) for spec in _get_step_specs(union)]
        remainder = table_state.remove_columns(name for names in used_names for name in names or ())
        parts.append(
            remainder.widen_columns(context.next_timestamp()) if None in used_names else remainder
        )
    combined = (
        concatenate_columns(parts) if parts else table_state.widen_columns(context.next_timestamp())
    )
    return context.create_table(
        combined.replace_rows(table_state.rows).add_taints(union.state.selection_taints)
    )


def fit_search(
    call: LibraryCall, search: EstimatorValue, features: AbstractValue, labels: AbstractValue | None
) -> None:
    context, table_state = call.context, to_table_state(call.context, features)
    estimator = search.params.get("estimator") or (
        search.args[0] if search.args else context.create_unknown()
    )
    search_taints = (
        context.create_taints(TaintKind.PARAMETER_SEARCH, table_state.rows)
        | search.state.selection_taints
    )
    best_estimator = add_selection_taints(
        context, copy_value(context, estimator, keeps_state=False), search_taints
    )
    best_estimator = (
        best_estimator if not isinstance(best_estimator, Statistic) else context.create_unknown()
    )
    kwargs = {key: value for key, value in call.kwargs.items() if key not in ("X", "y", "groups")}
    fitted = context.call_method(
        best_estimator, "fit", features, *([labels] if labels else []), **kwargs
    )
    best_estimator = (
        fitted
        if search.entry.by_name
        else add_selection_taints(context, resolve_value(best_estimator), search_taints)
    )
    partition = build_held_out_partition(
        context, search.params.get("cv"), table_state.rows, call.get_argument(None, "groups")
    )
    search_run = CrossValidationRun(
        estimator, table_state, to_optional_table_state(context, labels), partition
    )
    set_estimator_state(
        context,
        search,
        search.state._replace(
            fit_taints=search_taints, best_result=best_estimator, search_run=search_run
        ),
    )
