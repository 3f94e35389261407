"""Handlers for `cross_val_score`, `cross_val_predict` and related functions."""

import inspect
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv

from leakguard.runtime.audit.handlers import estimators
from leakguard.runtime.audit.handlers.row_selection import record_split_structure
from leakguard.runtime.audit.handlers.score_tags import (
    align_score_inputs,
    check_prediction_leaks,
    create_shadow_scores,
    infer_metric_name,
)
from leakguard.runtime.audit.shadow.operation import (
    EstimatorTag,
    TrackedOperation,
    UntrackableOperationError,
)
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ShadowRows,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.base.seeds import preserve_random_state
from leakguard.runtime.data import containers

# On larger test folds, the expected value of a metric hardly depends on their size.
_MAX_SMALL_FOLD_ROWS = 30


def _bind_cross_validation_inputs(
    operation: TrackedOperation,
) -> tuple[dict[str, Any], ShadowRows, ShadowRows, RuntimeTaintSet]:
    arguments = (
        inspect.signature(operation.function).bind(*operation.args, **operation.kwargs).arguments
    )
    metric = infer_metric_name(arguments["estimator"], arguments.get("scoring"))
    feature_rows, label_rows = align_score_inputs(
        operation, metric, arguments["X"], arguments.get("y"), arguments["estimator"]
    )
    record_split_structure(operation, arguments.get("cv"), feature_rows, arguments.get("groups"))
    # The estimator is cloned, so only its parameters' taints remain.
    estimator_tag = operation.tags.get_tag(arguments["estimator"])
    fit_taints = (
        estimator_tag.taints - estimator_tag.parameter_taints
        if isinstance(estimator_tag, EstimatorTag)
        else filter_taints(
            estimator_tag.taints if estimator_tag else (), "model", "statistic", "feature_selection"
        )
    )
    return (
        arguments,
        feature_rows,
        label_rows,
        exclude_taints(
            operation.input_taints - (fit_taints - feature_rows.all_taints), "prediction"
        ),
    )


def _refit_estimator(arguments: dict[str, Any]) -> Any:
    return clone(arguments["estimator"]).fit(
        arguments["X"], arguments["y"], **arguments.get("params") or {}
    )


def handle_cross_validate(operation: TrackedOperation) -> bool:
    """Handle cross-validation. Each fold's shadow score is that of one fit on all real rows."""
    if (
        not getattr(operation.function, "__module__", "").startswith("sklearn")
        or operation.name == "learning_curve"
    ):
        return False
    if operation.get_argument(2, "y") is None:
        return False
    arguments, feature_rows, label_rows, taints = _bind_cross_validation_inputs(operation)
    assert operation.score_metadata
    operation.score_metadata = replace(
        operation.score_metadata, is_per_fold=operation.name != "validation_curve"
    )
    real_count = len(feature_rows.row_ids)
    row_ids = label_rows.held_out.row_ids[: label_rows.held_out.original_count]
    test_sets = _divide_held_out_rows(operation, arguments, label_rows)
    folds = [(np.arange(real_count), real_count + indices) for indices in test_sets]
    options: dict[str, Any] = {"cv": folds, "groups": None}
    if len(folds) > 1:
        with preserve_random_state():
            options |= {"estimator": FrozenEstimator(_refit_estimator(arguments)), "params": None}
    options |= (
        {"n_permutations": 1}
        if operation.name == "permutation_test_score"
        else {"error_score": "raise"}
    )

    def score_shadow(shadow: Any) -> Any:
        def append_shadow_rows(value: Any, tag: Any) -> Any:
            if not isinstance(tag, ShadowRows):
                return value
            shadow_rows = (
                containers.take_and_renumber(shadow, np.arange(len(row_ids)))
                if value is arguments["X"]
                else tag.get_shadow_rows(row_ids)
            )
            return containers.concatenate_rows([value, shadow_rows])

        kwargs = {key: argument for key, argument in arguments.items() if key != "cv"}
        return operation.function(
            **{**operation.substitute_values(kwargs, append_shadow_rows), **options}
        )

    with preserve_random_state():
        taints = check_prediction_leaks(
            operation, taints, feature_rows, arguments["X"], lambda: _refit_estimator(arguments)
        )
        shadow = estimators.call_on_shadow(operation, score_shadow, arguments["X"], feature_rows)
    for metric, real_scores, shadow_score in _extract_test_scores(operation.result, shadow):
        metadata = replace(
            operation.score_metadata, metric=metric or operation.score_metadata.metric
        )
        if len(folds) > 1:
            shadow_score = np.mean(shadow_score)
        shadow_scores = create_shadow_scores(metadata, shadow_score + np.zeros_like(real_scores))
        operation.tags.set_tag(real_scores, AggregateTag(taints, shadow_scores, metadata))
    return True


def _divide_held_out_rows(
    operation: TrackedOperation, arguments: dict[str, Any], label_rows: ShadowRows
) -> list[Any]:
    """Return the indices of held-out test sets that are as small as the script's test folds.

    The mean of a metric over small folds is a different statistic from its value on many rows.
    """
    indices = np.arange(label_rows.held_out.original_count)
    if operation.name not in ("cross_val_score", "cross_validate"):
        return [indices]
    fold_count = len(
        next(iter(operation.result.values()))
        if isinstance(operation.result, dict)
        else operation.result
    )
    if not hasattr(splitter := arguments.get("cv"), "split") and not isinstance(
        splitter, int | None
    ):
        return [indices]
    with preserve_random_state():
        splits = check_cv(deepcopy(splitter)).split(
            arguments["X"], arguments["y"], arguments.get("groups")
        )
        test_size = len(next(splits)[1])
    set_count = min(round(len(indices) / test_size), fold_count)
    if test_size > _MAX_SMALL_FOLD_ROWS or set_count < 2:
        return [indices]
    labels = containers.to_matrix(label_rows.original_rows)[:, 0]
    if is_classifier(arguments["estimator"]):
        indices = np.argsort(containers.encode_values(labels), kind="stable")
        if test_size > 1:  # Each set needs every class, as a stratified fold does.
            class_sizes = np.bincount(containers.encode_values(labels))
            set_count = min(set_count, int(class_sizes.min()))
    return [indices[offset::set_count] for offset in range(set_count)]


def _extract_test_scores(real: Any, shadow: Any) -> list[tuple[str, Any, Any]]:
    if isinstance(real, dict):
        keys = [key for key in real if key.startswith("test_")]
        return [(key[5:].removeprefix("score"), real[key], shadow[key]) for key in keys]
    if isinstance(real, tuple):
        return [("", real[-len(real) % 3], shadow[-len(real) % 3])]
    return [("", real, shadow)]


def handle_cross_predict(operation: TrackedOperation) -> bool:
    operation.compute_result()
    if not operation.tags.get_row_tag(operation.get_argument(1, "X")):
        raise UntrackableOperationError(
            "audit cannot trace the rows that are predicted here back to the data"
        )
    arguments, feature_rows, _, taints = _bind_cross_validation_inputs(operation)
    operation.score_metadata = None
    with preserve_random_state():
        method = getattr(_refit_estimator(arguments), arguments.get("method", "predict"))
    shadow = estimators.call_on_shadow(operation, method, arguments["X"], feature_rows)
    return operation.tag_result(
        estimators.create_prediction_tag(operation, feature_rows, shadow, taints)
    )
