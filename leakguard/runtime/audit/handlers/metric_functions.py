"""Handlers for metric functions, confusion matrices, reports and curves."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from numbers import Real
from operator import getitem
from typing import Any

import numpy as np
from sklearn.utils.multiclass import unique_labels

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.audit.handlers import aggregates, comparisons
from leakguard.runtime.audit.handlers.comparisons import SCORE_PERTURBATION
from leakguard.runtime.audit.handlers.score_tags import (
    align_score_inputs,
    create_named_tag,
    create_shadow_scores,
    get_metric_name,
    tag_score_result,
)
from leakguard.runtime.audit.shadow.operation import (
    EstimatorTag,
    TrackedOperation,
    UntrackableOperationError,
)
from leakguard.runtime.audit.shadow.reported_scores import CONFUSION_MATRIX_METRIC
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ShadowRows,
    ShadowScores,
    ValueTag,
)
from leakguard.runtime.data import containers

_REPORT_KEYS_BY_METRIC = {
    "macro F1": ("macro avg", "f1-score"),
    "accuracy": ("accuracy",),
    "weighted F1": ("avg_f1",),
    "geometric mean": ("avg_geo",),
}
_PER_CLASS_METRICS = ("precision", "recall", "f1")


def handle_metric(operation: TrackedOperation) -> bool:
    arguments = [*operation.args, *operation.kwargs.values()]
    if (
        not hasattr(operation.function, "__name__")
        or len(arguments) < 2
        or not containers.get_shape(arguments[0])
    ):
        return False
    if (
        isinstance(operation.tags.get_tag(arguments[0]), AggregateTag)
        or "_unsupervised" in operation.function.__module__
    ):
        return False  # `auc` of a curve, or a clustering metric.
    labels = operation.get_argument(0, "y_true")
    predictions = operation.args[1] if len(operation.args) > 1 else None
    if predictions is None:
        predictions = next(
            value
            for key, value in operation.kwargs.items()
            if key != "y_true" and containers.get_shape(value)
        )
    if (tag := operation.tags.get_tag(labels)) and tag.has_taint("prediction"):
        labels, predictions = predictions, labels
    metric = (
        CONFUSION_MATRIX_METRIC
        if operation.name == "confusion_matrix"
        else get_metric_name(operation.name)
    )
    try:
        prediction_rows, label_rows = align_score_inputs(operation, metric, predictions, labels)
    except UntrackableOperationError as error:
        if isinstance(operation.result, str):
            taint = operation.tracker.create_untracked_taint(operation.site, str(error), error.help)
            return _handle_classification_report(operation, operation.input_taints | {taint}, None)
        raise
    assert operation.score_metadata
    taints = operation.input_taints
    if not prediction_rows.has_taint("prediction") and prediction_rows.is_label_dependent:
        taints |= {
            comparisons.create_target_leak_taint(operation.tracker, operation.site, prediction_rows)
        }
    operation.score_metadata = replace(
        operation.score_metadata,
        leaks=comparisons.find_prediction_leaks(
            operation.tracker, prediction_rows.all_taints, label_rows
        ),
    )
    row_ids = label_rows.held_out.row_ids[: label_rows.held_out.original_count]

    def replay_metric(**overrides: Any) -> Any:
        return operation.replay_on_shadows(
            [rows for _, rows in operation.row_inputs], row_ids, **overrides
        )

    if isinstance(operation.result, str):
        return _handle_classification_report(operation, taints, replay_metric)
    if metric == CONFUSION_MATRIX_METRIC:
        classes = _get_classes(operation, labels, predictions)
        shadow_scores = _scale_confusion_matrix(
            operation, replay_metric(labels=classes), label_rows.held_out.weight
        )
        return tag_score_result(operation, taints, shadow_scores)
    if operation.catalog_entry and operation.catalog_entry.curve:
        return _handle_threshold_curve(operation, taints, prediction_rows, label_rows)
    if operation.name == "classification_report":
        return _handle_report_dictionary(operation, taints, replay_metric, labels, predictions)
    if operation.name == "precision_recall_fscore_support" or (
        operation.kwargs.get("average", "") is None and operation.name != "roc_auc_score"
    ):
        return _handle_per_class_scores(operation, taints, replay_metric, labels, predictions)
    sign = 1 if _is_greater_better(operation, labels, predictions) else -1
    shadow = replay_metric()
    if operation.kwargs.get("normalize") is False:
        weight = len(label_rows.row_ids) / len(row_ids)
        shadow_scores = aggregates.scale_shadow_scores(
            shadow, 2 * shadow, weight, sign * SCORE_PERTURBATION
        )
    else:
        shadow_scores = create_shadow_scores(operation.score_metadata, shadow, sign)
    return tag_score_result(operation, taints, shadow_scores)


def _get_classes(operation: TrackedOperation, labels: Any, predictions: Any) -> Any:
    classes = operation.kwargs.get("labels")
    if classes is not None:
        return classes
    return unique_labels(labels, predictions)


def _handle_per_class_scores(
    operation: TrackedOperation,
    taints: RuntimeTaintSet,
    replay_metric: Callable[..., Any],
    labels: Any,
    predictions: Any,
) -> bool:
    """Handle `average=None` and `precision_recall_fscore_support`, whose support is no score."""
    assert operation.score_metadata
    real, classes = operation.result, _get_classes(operation, labels, predictions)
    is_per_class = operation.kwargs.get("average") is None
    accepts_classes = "labels" in inspect.signature(operation.function).parameters
    shadow = replay_metric(labels=classes) if is_per_class and accepts_classes else replay_metric()
    parts = (
        zip(_PER_CLASS_METRICS, real, shadow, strict=False)
        if isinstance(real, tuple)
        else [(operation.score_metadata.metric, real, shadow)]
    )
    for metric, real_scores, shadow_scores in parts:
        if not np.ndim(real_scores):
            operation.tags.set_tag(
                real_scores, create_named_tag(operation, taints, metric, shadow_scores)
            )
            continue
        cells = [
            create_named_tag(operation, taints, metric, score, label).shadow_scores
            for label, score in zip(classes, shadow_scores, strict=True)
        ]
        metadata = replace(operation.score_metadata, metric=metric)
        operation.tags.set_tag(
            real_scores, AggregateTag(taints, ShadowScores(*np.array(cells).T), metadata)
        )
    return True


def _handle_report_dictionary(
    operation: TrackedOperation,
    taints: RuntimeTaintSet,
    replay_metric: Callable[..., Any],
    labels: Any,
    predictions: Any,
) -> bool:
    """Handle `classification_report(output_dict=True)`, whose `support` entries are no scores."""
    # Given the classes, the report has `micro avg` for `accuracy` if a held-out class is missing.
    shadow_report = replay_metric(zero_division=0, target_names=None) | replay_metric(
        labels=_get_classes(operation, labels, predictions), zero_division=0
    )
    for label, scores in operation.result.items():
        if not isinstance(scores, dict):
            tag = create_named_tag(operation, taints, label, shadow_report[label])
            operation.tags.set_tag(scores, tag)
            continue
        for key in [key for key in scores if key != "support"]:
            metric, shadow = key.removesuffix("-score"), shadow_report[label][key]
            tag = create_named_tag(operation, taints, metric, shadow, label)
            operation.tags.set_tag(scores[key], tag)
    return True


def handle_indirect_score(operation: TrackedOperation) -> bool:
    """Refuse a scoring function that a library calls, as in `pool.submit(cross_val_score, ...)`."""
    for argument in operation.args if operation.row_inputs else ():
        if not inspect.isfunction(argument):
            continue
        package = [part for part in argument.__module__.split(".") if not part.startswith("_")]
        entry = operation.tracker.catalog.get_entry(".".join([*package, argument.__name__]))
        if entry and entry.kind in ("metric", "cross_validate", "cross_predict"):
            operation.compute_result()
            untracked_taint = operation.tracker.create_untracked_taint(
                operation.site,
                f"`{argument.__name__}` runs inside {operation.display_name}, which audit does"
                " not follow",
                f"call `{argument.__name__}` directly",
            )
            taints = {untracked_taint, operation.create_taint("prediction")}
            return operation.tag_result(ValueTag(operation.input_taints | taints))
    return False


def _is_greater_better(operation: TrackedOperation, labels: Any, predictions: Any) -> bool:
    """Return the metric's direction, from the catalog or else by comparing two of its values."""
    entry, metric = operation.catalog_entry, get_metric(operation.name)
    if entry and entry.greater_is_better is not None:
        return entry.greater_is_better
    if metric.task or not isinstance(operation.result, Real):
        return metric.greater_is_better

    def score_predictions(values: np.ndarray) -> float:
        return float(
            operation.replay_call(lambda value, _: values if value is predictions else value)
        )

    with suppress(Exception):  # The metric may reject labels as predictions.
        perfect = np.array(labels)
        perfect_score = score_predictions(perfect)
        permuted_score = score_predictions(np.random.default_rng(0).permutation(perfect))
        if abs(perfect_score - permuted_score) > 0:
            return perfect_score > permuted_score
    if metric.is_loss or metric.is_fraction:
        return metric.greater_is_better
    raise UntrackableOperationError(
        f"cannot determine whether higher values of {operation.display_name} are better",
        "set `greater_is_better` in its [[tool.leakguard.calls]] table",
    )


def _scale_confusion_matrix(
    operation: TrackedOperation, matrix: Any, weight: float
) -> ShadowScores:
    doubling_factor = 1 if operation.kwargs.get("normalize") else 2
    shadow = matrix * (weight if doubling_factor == 2 else 1.0)
    return ShadowScores(
        shadow,
        shadow + SCORE_PERTURBATION * (2 * np.eye(*matrix.shape) - 1),
        shadow * doubling_factor,
    )


def handle_crosstab(operation: TrackedOperation) -> bool:
    inputs = [rows for _, rows in operation.row_inputs]
    if len(inputs) != 2 or inputs[0].has_taint("prediction") == inputs[1].has_taint("prediction"):
        return False
    (labels, _), (predictions, _) = sorted(
        operation.row_inputs, key=lambda row_input: row_input[1].has_taint("prediction")
    )
    prediction_rows, label_rows = align_score_inputs(
        operation, CONFUSION_MATRIX_METRIC, predictions, labels
    )
    assert operation.score_metadata
    operation.score_metadata = replace(
        operation.score_metadata,
        leaks=comparisons.find_prediction_leaks(
            operation.tracker, prediction_rows.all_taints, label_rows
        ),
    )
    shadow = operation.replay_on_shadows(
        inputs, label_rows.held_out.row_ids[: label_rows.held_out.original_count]
    ).reindex_like(operation.result)
    return tag_score_result(
        operation,
        operation.input_taints,
        _scale_confusion_matrix(operation, shadow.fillna(0), label_rows.held_out.weight),
    )


def _handle_classification_report(
    operation: TrackedOperation, taints: RuntimeTaintSet, replay_metric: Callable[..., Any] | None
) -> bool:
    """Record the scores of `classification_report` as reported here, since it returns text."""
    assert operation.score_metadata
    real_report = operation.function(*operation.args, **{**operation.kwargs, "output_dict": True})
    shadow_report = replay_metric and replay_metric(
        output_dict=True, target_names=None, zero_division=0
    )
    for metric, path in _REPORT_KEYS_BY_METRIC.items():
        if path[0] not in real_report:
            continue
        metadata = replace(operation.score_metadata, metric=metric)
        shadow = reduce(getitem, path, shadow_report) if shadow_report else None
        shadow_scores = None if shadow is None else create_shadow_scores(metadata, shadow)
        tag = AggregateTag(taints, shadow_scores, metadata)
        operation.tracker.score_recorder.record_score(
            operation.site, metric, reduce(getitem, path, real_report), tag
        )
    return True


def _handle_threshold_curve(
    operation: TrackedOperation,
    taints: RuntimeTaintSet,
    prediction_rows: ShadowRows,
    label_rows: ShadowRows,
) -> bool:
    """Compute the held-out curve at the real thresholds, so that a selected point carries over."""
    first_curve, second_curve, thresholds = operation.result
    scores = containers.to_vector(prediction_rows.original_rows)
    labels = containers.to_vector(label_rows.original_rows)
    positive_mask = labels == operation.kwargs.get("pos_label", 1)

    def count_at_thresholds(values: Any) -> Any:
        return len(values) - np.searchsorted(np.sort(values), thresholds)

    true_positives = count_at_thresholds(scores[positive_mask])
    false_positives = count_at_thresholds(scores[~positive_mask])
    if operation.name == "roc_curve":
        shadows = [false_positives / (~positive_mask).sum(), true_positives / positive_mask.sum()]
        shadows[0][-1] = shadows[1][-1] = 1
    elif operation.name == "precision_recall_curve":
        precision = np.where(
            true_positives + false_positives,
            true_positives / np.maximum(true_positives + false_positives, 1),
            1,
        )
        shadows = [np.append(precision, 1), np.append(true_positives / positive_mask.sum(), 0)]
    else:
        raise UntrackableOperationError(f"{operation.display_name} is not followed")
    for real, shadow, sign in zip(
        (first_curve, second_curve),
        shadows,
        (-1 if operation.name == "roc_curve" else 1, 1),
        strict=True,
    ):
        improved = shadow * (1 + sign * SCORE_PERTURBATION / (1.5 - sign / 2))
        tag = AggregateTag(taints, ShadowScores(shadow, improved, shadow), operation.score_metadata)
        operation.tags.set_tag(real, tag)
    selection_taints = operation.create_learned_taints(
        "model_selection", "a threshold is chosen on the scored rows"
    )
    operation.tags.set_tag(thresholds, EstimatorTag(selection_taints))
    return True
