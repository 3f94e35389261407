"""Aligns the inputs of a library score, and tags its result."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.audit.handlers import aggregates, comparisons, estimators
from leakguard.runtime.audit.handlers.comparisons import SCORE_PERTURBATION
from leakguard.runtime.audit.shadow.operation import (
    TrackedOperation,
    UntrackableOperationError,
    has_same_rows,
    intersect_held_out_rows,
)
from leakguard.runtime.audit.shadow.reported_scores import CONFUSION_MATRIX_METRIC
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowRows,
    ShadowScores,
    filter_taints,
)
from leakguard.runtime.base.estimators import get_score_function
from leakguard.runtime.data import containers

_MAX_UNSEEN_CLASS_FRACTION = 0.2


def get_metric_name(scoring: Any) -> str:
    name = get_score_function(scoring)
    return str(getattr(name, "__name__", name)).removesuffix("_score")


def infer_metric_name(model: Any, scoring: Any = None) -> str:
    scoring = scoring or getattr(model, "scoring", None)
    if isinstance(scoring, str) or callable(scoring):
        return get_metric_name(scoring)
    if scoring is None and hasattr(model, "__sklearn_tags__"):
        return "accuracy" if is_classifier(model) else "r2" if is_regressor(model) else "score"
    return "score"


def create_shadow_scores(
    metadata: ScoreMetadata | None, shadow: Any, sign: int = 1
) -> ShadowScores:
    """Return the shadow scores of a mean. The perturbation identifies `metadata` in a table."""
    assert metadata
    identity = f"{metadata.site.site_id} {metadata.model} {metadata.metric} {metadata.cell_name}"
    factor = 1 + zlib.crc32(identity.encode()) / 2**40
    return aggregates.scale_shadow_scores(shadow, shadow, 1, sign * factor * SCORE_PERTURBATION)


def create_named_tag(
    operation: TrackedOperation, taints: RuntimeTaintSet, metric: str, shadow: Any, label: Any = ""
) -> AggregateTag:
    """Return the tag of one of several scores that `operation` returns. `label` is its class."""
    assert operation.score_metadata
    cell_name = metric if label == "" else f"{metric}[{label}]"
    metadata = replace(operation.score_metadata, metric=metric, cell_name=cell_name)
    sign = 1 if get_metric(metric).greater_is_better else -1
    shadow_scores = create_shadow_scores(metadata, shadow, sign)
    operation.tracker.score_recorder.record_cell_metadata(shadow_scores, metadata)
    return AggregateTag(taints, shadow_scores, metadata)


def tag_score_result(
    operation: TrackedOperation, taints: RuntimeTaintSet, shadow_scores: ShadowScores | None
) -> bool:
    operation.result = aggregates.attach_aggregate_tag(
        operation.tags,
        operation.compute_result(),
        AggregateTag(taints, shadow_scores, operation.score_metadata),
    )
    return True


def align_score_inputs(
    operation: TrackedOperation, metric: str, features: Any, labels: Any, model: Any = None
) -> tuple[ShadowRows, ShadowRows]:
    """Return the tags of `features` and `labels`, restricted to their common held-out rows."""
    operation.compute_result()
    operation.score_metadata = ScoreMetadata(
        operation.site,
        metric,
        np.arange(0),
        model="" if model is None else estimators.get_model_name(model),
    )
    input_rows = operation.tags.get_row_tag(features)
    label_rows = operation.tags.get_row_tag(labels)
    comparisons.record_label_candidates(
        operation.tracker, operation.site, 0, [label_rows] if label_rows else []
    )
    if input_rows is None or label_rows is None:
        operation.callback_taints |= estimators.get_untracked_taints(
            operation, features if input_rows is None else labels
        )
        raise UntrackableOperationError("the score cannot be computed on held-out rows")
    if not has_same_rows(input_rows, label_rows):
        raise UntrackableOperationError(
            "predictions are compared with the labels of other rows",
            "for a series, compute the label with `shift(-1)`",
        )
    if input_rows.has_taint("comparison") and input_rows.held_out.is_filtered_by_label:
        raise UntrackableOperationError(
            "the scored rows are selected by comparing their predictions with their labels"
        )
    operation.score_metadata = replace(operation.score_metadata, row_ids=label_rows.row_ids)
    held_out = intersect_held_out_rows([input_rows, label_rows])
    if not held_out.original_count:
        raise UntrackableOperationError(
            "no held-out row of one outer fold reaches this score", "lower --folds"
        )
    if metric not in ("accuracy", CONFUSION_MATRIX_METRIC):
        held_out = comparisons.select_scored_rows(operation, held_out, len(label_rows.row_ids))
    input_rows, label_rows = (
        rows.filter_shadow_rows(np.isin(rows.held_out.row_ids, held_out.row_ids))
        for rows in (input_rows, label_rows)
    )
    _validate_held_out_rows(operation, labels, label_rows)
    return input_rows, label_rows


def _validate_held_out_rows(
    operation: TrackedOperation, labels: Any, label_rows: ShadowRows
) -> None:
    fold = operation.tracker.request.fold
    if fold is None:
        return
    original_ids = label_rows.held_out.row_ids[: label_rows.held_out.original_count]
    if not np.isin(original_ids, fold[1]).all():
        raise UntrackableOperationError(
            "the score covers different rows in an outer fold than in the run on all rows"
        )
    real_labels = containers.to_vector(labels)
    held_out_labels = containers.to_vector(label_rows.original_rows)
    has_few_classes = (
        len(real_labels) >= 20 and len(set(real_labels.tolist())) <= len(real_labels) / 10
    )
    if (
        has_few_classes
        and (~np.isin(held_out_labels, real_labels)).mean() > _MAX_UNSEEN_CLASS_FRACTION
        and not label_rows.held_out.is_filtered_by_label
    ):
        raise UntrackableOperationError(
            "the scored rows lack classes that the data has, so they are not representative",
            "shuffle before you split, or select the classes by their label",
        )


def check_prediction_leaks(
    operation: TrackedOperation,
    taints: RuntimeTaintSet,
    feature_rows: ShadowRows,
    features: Any,
    get_model: Callable[[], Any],
) -> RuntimeTaintSet:
    """Record the score's leaks and return `taints`.

    An untracked taint is added if a prediction depends on its own row's label.
    """
    assert operation.score_metadata
    operation.score_metadata = replace(
        operation.score_metadata, leaks=operation.tracker.find_leaks(taints, feature_rows.row_ids)
    )
    if not feature_rows.is_label_dependent:
        return taints
    model = get_model()
    shadow = estimators.call_on_shadow(
        operation, getattr(model, "predict_proba", model.predict), features, feature_rows
    )
    return taints | filter_taints(
        estimators.create_prediction_tag(operation, feature_rows, shadow, taints).taints,
        "untracked",
    )
