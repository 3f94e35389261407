"""Handlers for estimators: `fit` gets the real rows; `transform` and `predict` the shadow too."""

from collections.abc import Callable
from typing import Any

from leakguard.runtime.audit.handlers import comparisons, encoding
from leakguard.runtime.audit.handlers.row_selection import record_split_structure
from leakguard.runtime.audit.shadow.operation import (
    EstimatorTag,
    TrackedOperation,
    UntrackableOperationError,
)
from leakguard.runtime.audit.shadow.tags import (
    RuntimeTaintKind,
    RuntimeTaintSet,
    ShadowRows,
    ValueTag,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import ColumnSample
from leakguard.runtime.base.estimators import (
    get_catalog_entry,
    get_steps,
    has_search_result,
    is_search,
)
from leakguard.runtime.base.seeds import preserve_random_state
from leakguard.runtime.data import containers

_TAINT_KINDS_BY_LEARNS: dict[str, RuntimeTaintKind] = {
    "selection": "feature_selection",
    "target": "feature_selection",
    "vocabulary": "vocabulary",
}


def is_estimator_call(operation: TrackedOperation) -> bool:
    model = operation.first_argument
    return (
        operation.syntax_form == "method"
        and not containers.get_shape(model)
        and not operation.accessor_chain
        and (hasattr(model, "fit") or hasattr(model, "predict"))
    )


def get_model_name(model: Any) -> str:
    """Return the class name of the final estimator of a pipeline or a search."""
    if is_search(model):
        return get_model_name(getattr(model, "best_estimator_", model.estimator))
    steps = get_steps(model)
    return get_model_name(steps[-1]) if steps else type(model).__name__


def handle_fit(operation: TrackedOperation) -> bool:
    if not is_estimator_call(operation):
        return False
    model, previous_tag = operation.first_argument, operation.tags.get_tag(operation.first_argument)
    result = operation.compute_result()
    parameter_taints = (
        previous_tag.parameter_taints
        if isinstance(previous_tag, EstimatorTag)
        else previous_tag.taints
        if previous_tag
        else frozenset()
    )
    taints = _collect_fit_taints(operation, model)
    features = operation.tags.get_row_tag(operation.get_argument(1, "X"))
    labels = operation.tags.get_row_tag(operation.get_argument(2, "y"))
    if features and hasattr(model, "cv"):
        record_split_structure(operation, model.cv, features, operation.kwargs.get("groups"))
    if labels and operation.tracker.is_profiling and not operation.tracker.profile.training_labels:
        operation.tracker.profile.training_labels.append(ColumnSample.from_shadow_rows(labels))
    has_score_attribute = has_search_result(model) or hasattr(model, "oob_score_")
    tag = EstimatorTag(
        taints | parameter_taints, parameter_taints, operation if has_score_attribute else None
    )
    operation.tags.set_tag(model, tag)
    if result is not model and hasattr(result, "predict"):
        operation.tags.set_tag(result, tag)
    return True


def _collect_fit_taints(operation: TrackedOperation, model: Any) -> RuntimeTaintSet:
    """Return the taints of the fitted `model`. Untracked training rows do not make it untracked."""
    argument_taints = (
        tag.all_taints for value, tag in operation.tagged_inputs if value is not model
    )
    taints = exclude_taints(
        operation.callback_taints.union(*argument_taints),
        "untracked",
        "prediction",
        "comparison",
        "lookahead",
    )
    previous_tag = operation.tags.get_tag(model)
    accumulated = (
        previous_tag.taints if previous_tag and operation.name == "partial_fit" else frozenset()
    )
    return taints | accumulated | _create_estimator_taints(operation, model)


def _create_estimator_taints(operation: TrackedOperation, model: Any) -> RuntimeTaintSet:
    features = operation.tags.get_row_tag(operation.get_argument(1, "X"))
    if features is None:
        return frozenset()
    name = type(model).__name__
    entry = get_catalog_entry(type(model), operation.tracker.catalog)
    is_supervised = operation.get_argument(2, "y") is not None
    learns = entry.learns if entry and entry.kind == "transformer" else None
    if learns == "nothing":
        return frozenset()
    if learns is None and hasattr(model, "predict") and operation.name != "fit_transform":
        taints = {
            operation.create_taint(
                "model",
                f"{name} is trained on the scored rows",
                row_ids=features.row_ids,
                uses_labels=is_supervised,
            )
        }
        if has_search_result(model):
            taints.add(
                operation.create_taint(
                    "model_selection",
                    f"{name} selects hyperparameters on the scored rows",
                    row_ids=features.row_ids,
                    uses_labels=True,
                )
            )
        return frozenset(taints)
    kind = _TAINT_KINDS_BY_LEARNS.get(learns or "", "statistic")
    uses_labels = kind == "feature_selection" or (learns is None and is_supervised)
    description = f"{name} is fitted on the scored rows"
    taint = operation.create_taint(
        kind, description, row_ids=features.row_ids, uses_labels=uses_labels
    )
    return frozenset({taint})


def handle_train(operation: TrackedOperation) -> bool:
    """Handle training functions such as `xgboost.train`."""
    inputs = [rows for _, rows in operation.row_inputs[:1]]
    taints = operation.create_learned_taints(
        "model", "the model is trained on the scored rows", inputs
    )
    return operation.tag_result(ValueTag(exclude_taints(taints, "untracked")))


def handle_fit_and_apply(operation: TrackedOperation) -> bool:
    if not handle_fit(operation):
        return False
    model, method = operation.first_argument, operation.name.removeprefix("fit_")
    features = operation.get_argument(1, "X", operation.kwargs.get("y"))
    if operation.tags.get_row_tag(features) is None:
        return False
    if not hasattr(model, method):
        raise UntrackableOperationError(
            f"{type(model).__name__} has no `{method}`, so it cannot be applied to new rows",
            f"use a step that has both `fit` and `{method}`",
        )
    result_rows = _apply_fitted_method(operation, getattr(model, method))
    if isinstance(operation.result, tuple):  # PLS also transforms the labels.
        operation.tags.set_tag(operation.result[0], result_rows)
        return True
    return operation.tag_result(result_rows)


def handle_transform(operation: TrackedOperation) -> bool:
    if (
        not is_estimator_call(operation)
        or operation.tags.get_row_tag(operation.get_argument(1, "X")) is None
    ):
        return False
    operation.compute_result()
    return operation.tag_result(
        _apply_fitted_method(operation, getattr(operation.first_argument, operation.name))
    )


def _apply_fitted_method(operation: TrackedOperation, method: Callable[[Any], Any]) -> ShadowRows:
    value = operation.get_argument(1, "X", operation.kwargs.get("y"))
    rows = operation.tags.get_row_tag(value)
    model_tag = operation.tags.get_tag(operation.first_argument)
    assert rows
    shadow = (
        call_on_shadow(operation, method, value, rows)
        if len(rows.held_out)
        else containers.take_and_renumber(operation.result, [])
    )
    taints = rows.all_taints | (model_tag.taints if model_tag else frozenset())
    return ShadowRows(taints, containers.reset_integer_index(shadow), rows.held_out, rows.row_ids)


def call_on_shadow(
    operation: TrackedOperation, method: Callable[[Any], Any], value: Any, rows: ShadowRows
) -> Any:
    if rows.row_axis:
        raise UntrackableOperationError(
            "the model's input is transposed: its rows are the columns of the data",
            "store the data with one row for each sample",
        )
    with preserve_random_state():
        try:
            return method(containers.copy_container(rows.shadow_value))
        except ValueError, KeyError:
            filled = encoding.impute_unseen_values(operation, rows.shadow_value, value)
            return method(encoding.replace_unseen_categories(operation, filled, value))


def handle_predict(operation: TrackedOperation) -> bool:
    if not is_estimator_call(operation):
        return False
    result = operation.compute_result()
    value = (
        operation.args[1]
        if len(operation.args) > 1
        else next(iter(operation.kwargs.values()), None)
    )
    taints = exclude_taints(operation.input_taints, "prediction", "comparison")
    feature_inputs = [
        row_input for row_input in operation.row_inputs if row_input[0] is value
    ] or operation.row_inputs
    if not feature_inputs:
        row_count = next(iter(containers.get_shape(result)), 1)
        operation.tracker.score_recorder.predicted_row_counts[operation.site.site_id] += row_count
        taints |= {operation.create_taint("prediction"), *get_untracked_taints(operation, value)}
        return operation.tag_result(ValueTag(taints))
    rows = feature_inputs[0][1]
    if not len(rows.held_out):
        shadow = containers.take_and_renumber(result, [])
    elif feature_inputs[0][0] is value:
        shadow = call_on_shadow(
            operation,
            lambda shadow_features: operation.replay_call(
                lambda argument, _: shadow_features if argument is value else argument
            ),
            value,
            rows,
        )
    else:
        shadow = operation.replay_on_shadows(
            [tag for _, tag in operation.row_inputs], rows.held_out.row_ids
        )
    return operation.tag_result(create_prediction_tag(operation, rows, shadow, taints))


def create_prediction_tag(
    operation: TrackedOperation, features: ShadowRows, shadow: Any, taints: RuntimeTaintSet
) -> ShadowRows:
    taint = operation.create_taint(
        "prediction",
        get_model_name(operation.first_argument),
        leaks=operation.tracker.find_leaks(taints, features.row_ids),
    )
    rows = ShadowRows(
        taints | {taint},
        containers.reset_integer_index(shadow),
        features.held_out,
        features.row_ids,
    )
    if features.is_label_dependent and rows.is_label_dependent:
        return rows.add_taints(
            {comparisons.create_target_leak_taint(operation.tracker, operation.site, features)}
        )
    return rows


def get_untracked_taints(operation: TrackedOperation, value: Any) -> RuntimeTaintSet:
    """Return taints that explain why `value`, the input of a model or metric, is untracked."""
    tag = operation.tags.get_tag(value) or ValueTag(frozenset())
    if tag.has_taint("untracked"):
        return tag.taints
    last_taint = max(
        filter_taints(tag.taints, "statistic"),
        key=lambda taint: taint.site.location.sort_key,
        default=None,
    )
    reason = "the scored rows are computed here in a way that audit cannot repeat on held-out rows"
    if last_taint is None:
        reason = "audit cannot trace the rows that are scored here back to the data"
    site = last_taint.site if last_taint else operation.site
    return frozenset({operation.tracker.create_untracked_taint(site, reason)})
