"""Handlers for a model's own scores: `score`, `evaluate` and the results of a search."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from leakguard.runtime.audit.handlers import estimators
from leakguard.runtime.audit.handlers.score_tags import (
    align_score_inputs,
    check_prediction_leaks,
    create_named_tag,
    create_shadow_scores,
    get_metric_name,
    infer_metric_name,
    tag_score_result,
)
from leakguard.runtime.audit.shadow.operation import (
    EstimatorTag,
    TrackedOperation,
)
from leakguard.runtime.audit.shadow.tags import (
    AggregateTag,
    RuntimeTaintSet,
    ShadowRows,
    ShadowScores,
    exclude_taints,
    filter_taints,
)
from leakguard.runtime.base.estimators import is_metric_scorer
from leakguard.runtime.base.seeds import preserve_random_state
from leakguard.runtime.data import containers


def handle_model_score(operation: TrackedOperation) -> bool:
    """Handle `model.score(X, y)` and `scorer(model, X, y)`."""
    is_scorer = operation.name == "__call__" and is_metric_scorer(operation.function)
    if not (
        is_scorer or (operation.name != "__call__" and estimators.is_estimator_call(operation))
    ):
        return False
    model = operation.first_argument
    features = operation.get_argument(1, "X")
    labels = operation.get_argument(2, "y")
    if labels is None:
        return False
    metric = get_metric_name(operation.function) if is_scorer else infer_metric_name(model)
    feature_rows, label_rows = align_score_inputs(operation, metric, features, labels, model)
    taints = check_prediction_leaks(
        operation,
        exclude_taints(operation.input_taints, "prediction"),
        feature_rows,
        features,
        lambda: model,
    )

    def score_shadow(shadow: Any) -> Any:
        original_features = containers.take_and_renumber(
            shadow, np.arange(label_rows.held_out.original_count)
        )
        row_ids = label_rows.held_out.row_ids[: label_rows.held_out.original_count]
        return operation.replay_call(
            lambda value, tag: (
                original_features
                if value is features
                else tag.get_shadow_rows(row_ids)
                if isinstance(tag, ShadowRows)
                else value
            )
        )

    shadow_score = estimators.call_on_shadow(operation, score_shadow, features, feature_rows)
    if hasattr(model, "get_metrics_result"):
        return _tag_keras_scores(operation, taints, shadow_score)
    return tag_score_result(
        operation, taints, create_shadow_scores(operation.score_metadata, shadow_score)
    )


def _tag_keras_scores(operation: TrackedOperation, taints: RuntimeTaintSet, shadow: Any) -> bool:
    """Tag the result of Keras's `evaluate`: the loss, or a list or dict of it and the metrics."""
    real, names = operation.result, list(operation.first_argument.get_metrics_result())
    if isinstance(real, dict):
        names, real, shadow = list(real), list(real.values()), list(shadow.values())
    elif not isinstance(real, list):
        names, real, shadow = ["loss"], [real], [shadow]
    for name, real_score, shadow_score in zip(names, real, shadow, strict=True):
        if isinstance(real_score, float) and not name.startswith(("true_", "false_")):  # Counts.
            tag = create_named_tag(operation, taints, name, shadow_score)
            operation.tags.set_tag(real_score, tag)
    return True


def handle_score_attribute(operation: TrackedOperation) -> bool:
    """Handle `best_score_`, `cv_results_` and `oob_score_`."""
    model, tag = operation.first_argument, operation.tags.get_tag(operation.first_argument)
    if not isinstance(tag, EstimatorTag) or tag.fit_operation is None:
        return False
    result, fit_operation = operation.compute_result(), tag.fit_operation
    if operation.tags.find_tagged_values([result]):
        return True
    features, labels = fit_operation.get_argument(1, "X"), fit_operation.get_argument(2, "y")
    scorers = getattr(model, "scorer_", type(model).score)
    scorers = scorers if isinstance(scorers, dict) else {"score": scorers}
    refit_key = (
        model.refit if len(scorers) > 1 and isinstance(model.refit, str) else next(iter(scorers))
    )
    metric_names = {key: infer_metric_name(model) if key == "score" else key for key in scorers}
    metric = metric_names[refit_key]
    feature_rows, label_rows = align_score_inputs(operation, metric, features, labels, model)
    assert operation.score_metadata
    operation.score_metadata = replace(
        operation.score_metadata, site=fit_operation.site, attribute_site=operation.site
    )

    def refit_candidate(parameters: dict[str, Any]) -> Any:
        candidate = clone(model.estimator).set_params(**clone(parameters, safe=False))
        return candidate.fit(features, labels)

    def score_candidate(estimator: Any, key: str) -> float:
        original_indices = np.arange(label_rows.held_out.original_count)

        def score_rows(rows: Any) -> Any:
            return scorers[key](
                estimator,
                containers.take_and_renumber(rows, original_indices),
                label_rows.original_rows,
            )

        return float(estimators.call_on_shadow(operation, score_rows, features, feature_rows))

    with preserve_random_state():
        best_estimator = getattr(model, "best_estimator_", None)
        if best_estimator is None:
            best_estimator = (
                model if operation.name == "oob_score_" else refit_candidate(model.best_params_)
            )
        taints = check_prediction_leaks(
            operation,
            exclude_taints(operation.input_taints, "model")
            | filter_taints(feature_rows.all_taints, "untracked"),
            feature_rows,
            features,
            lambda: best_estimator,
        )
        if operation.name != "cv_results_":
            shadow = score_candidate(best_estimator, refit_key)
            shadow_scores = create_shadow_scores(operation.score_metadata, shadow)
            tag_score_result(operation, taints, shadow_scores)
        else:
            candidates = [refit_candidate(parameters) for parameters in result["params"]]
            for key in scorers:
                candidate_scores = np.array(
                    [score_candidate(candidate, key) for candidate in candidates]
                )
                metadata = replace(operation.score_metadata, metric=metric_names[key])
                shadow_scores = create_shadow_scores(metadata, candidate_scores)
                for cell in zip(*shadow_scores, strict=True):
                    operation.tracker.score_recorder.record_cell_metadata(
                        ShadowScores(*cell), metadata
                    )
                operation.tags.set_tag(
                    result[f"mean_test_{key}"], AggregateTag(taints, shadow_scores, metadata)
                )
    return True
