"""Tracking of scores computed without a metric function.

The script compares predictions with labels row by row, then aggregates the result.
"""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.audit.handlers import aggregates
from leakguard.runtime.audit.shadow.operation import (
    TrackedOperation,
    UntrackableOperationError,
    has_same_rows,
    intersect_held_out_rows,
)
from leakguard.runtime.audit.shadow.sites import InstrumentationSite
from leakguard.runtime.audit.shadow.tags import (
    LEARNED_KINDS,
    PERMUTED_ID_OFFSET,
    AggregateTag,
    HeldOutRows,
    RuntimeTaint,
    RuntimeTaintSet,
    ScoreMetadata,
    ShadowRows,
    ShadowScores,
    filter_taints,
)
from leakguard.runtime.audit.shadow.tracker import ColumnSample, ShadowTracker
from leakguard.runtime.data import containers

SCORE_PERTURBATION = 1e-6
_METRICS_BY_OPERATION = {
    **dict.fromkeys(("eq", "equal", "isclose"), "accuracy"),
    **dict.fromkeys(("ne", "not_equal", "xor"), "error rate"),
    **dict.fromkeys(("sub", "subtract"), "error"),
    **dict.fromkeys(("and", "logical_and", "mul", "where"), "score"),
    **dict.fromkeys(("corr", "corrcoef", "pearsonr", "spearmanr", "kendalltau"), "correlation"),
}
_METRIC_DIRECTIONS = {
    name: 1 if get_metric(name).greater_is_better else -1
    for name in _METRICS_BY_OPERATION.values()
    if name != "score"
}
_INVERTED_METRICS = {
    ("accuracy", -1): "error rate",
    ("error rate", 1): "accuracy",
    ("error", 1): "score",
}
_NORM_FUNCTIONS = frozenset({"std", "var", "norm", "__matmul__", "dot"})


def add_comparison_taints(
    operation: TrackedOperation, result: ShadowRows, aligned_inputs: list[ShadowRows]
) -> ShadowRows:
    """Return `result`, with comparison taints if `operation` compares predictions with labels."""
    metric = _infer_metric(operation)
    if metric is None or len(aligned_inputs) != 2 or result.has_taint("comparison"):
        return result
    taints = create_comparison_taints(operation.tracker, operation.site, metric, aligned_inputs)
    for taint in filter_taints(taints, "comparison"):
        _record_agreement(operation, taint, result)
    return result.add_taints(taints)


def _record_agreement(operation: TrackedOperation, taint: RuntimeTaint, rows: ShadowRows) -> None:
    """Record how good each row of a comparison is, so that its aggregates get a direction.

    A product, such as `(predicted == 1) & (y == 0)`, is better when it is higher if its factors are
    positively correlated on the script's own rows.
    """
    operation.tracker.agreements.pop(taint, None)
    direction = _METRIC_DIRECTIONS.get(taint.description)
    if direction is None and len(operation.row_inputs) == 2 and operation.name != "where":
        direction = _compute_correlation_sign(*(value for value, _ in operation.row_inputs))
    values = containers.to_matrix(rows.shadow_value)
    if direction and values.dtype.kind in "fiub" and not rows.row_axis:
        values = values.astype(float)
        values = np.abs(values) if taint.description == "error" else values
        operation.tracker.agreements[taint] = ColumnSample(
            rows.held_out.row_ids, direction * values
        )


def _compute_correlation_sign(left: Any, right: Any) -> int:
    """Return 1 or -1, or 0 if the arrays are not numeric, not aligned or not correlated."""
    left, right = containers.to_matrix(left), containers.to_matrix(right)
    if (
        left.shape != right.shape
        or not left.size
        or {left.dtype.kind, right.dtype.kind} - {*"fiub"}
    ):
        return 0
    covariance = np.nanmean((left - np.nanmean(left)) * (right - np.nanmean(right)))
    return int(np.sign(np.nan_to_num(covariance)))


def _infer_direction(operation: TrackedOperation, taint: RuntimeTaint) -> int:
    """Return 1 if higher values of the rows that `operation` aggregates are better, -1 or 0.

    The script may have inverted them since the comparison `taint`, as in `abs(error) < 5`.
    """
    default_direction = _METRIC_DIRECTIONS.get(taint.description, 0)
    agreement, rows = operation.tracker.agreements.get(taint), operation.row_inputs[0][1]
    if agreement is None or rows.row_axis or operation.name in _NORM_FUNCTIONS:
        return default_direction
    _, indices, row_indices = np.intersect1d(
        agreement.row_ids, rows.held_out.row_ids, return_indices=True
    )
    values = containers.to_matrix(rows.shadow_value)[row_indices]
    return _compute_correlation_sign(agreement.values[indices], values) or default_direction


def infer_loop_metric(
    inputs: list[ShadowRows], original_total: float, permuted_total: float
) -> str:
    """Name a total that a loop over `inputs` computes, on original and label-permuted rows."""
    vectors = [rows for rows in inputs if containers.is_vector(rows.shadow_value)]
    if len(vectors) != 2 or len(vectors[0].held_out) != len(vectors[1].held_out):
        return "score"
    left, right = (containers.to_vector(rows.shadow_value) for rows in vectors)
    boundary = [vectors[0].held_out.original_count]
    matches = np.split(left == right, boundary)
    totals = [original_total, permuted_total]
    if totals == [part.sum() for part in matches]:
        return "accuracy"
    if totals == [(~part).sum() for part in matches]:
        return "error rate"
    if "f" in (left.dtype.kind, right.dtype.kind) and not float(original_total).is_integer():
        original_distances, permuted_distances = np.split(np.abs(left - right), boundary)
        distance_change = permuted_distances.sum() - original_distances.sum()
        if distance_change * (permuted_total - original_total) > 0:
            return "error"
    return "score"


def get_perturbation(metric: str, unknown_factor: float) -> float:
    return SCORE_PERTURBATION * _METRIC_DIRECTIONS.get(metric, unknown_factor)


def select_scored_rows(
    operation: TrackedOperation, held_out: HeldOutRows, real_count: int
) -> HeldOutRows:
    """Return the rows of `held_out` that correspond to a score on `real_count` real rows.

    A score on one row is a different statistic from the same score on many: the RMSE of one row is
    its absolute error. So each visit of a leave-one-out loop gets the next held-out row.
    """
    if real_count != 1 or held_out.original_count < 2:
        return held_out
    visit_key = "single_row_score", operation.site.site_id
    operation.tracker.visit_counts[visit_key] += 1
    row_id = held_out.row_ids[operation.tracker.visit_counts[visit_key] % held_out.original_count]
    return HeldOutRows(held_out.row_ids[held_out.row_ids % PERMUTED_ID_OFFSET == row_id], 1.0)


def _infer_metric(operation: TrackedOperation) -> str | None:
    return _METRICS_BY_OPERATION.get(operation.name.strip("_"))


def create_comparison_taints(
    tracker: ShadowTracker, site: InstrumentationSite, metric: str, inputs: list[ShadowRows]
) -> RuntimeTaintSet:
    """Return the taints of a comparison, or none unless `inputs` are predictions and labels."""
    model_outputs = [rows for rows in inputs if rows.has_taint("prediction")]
    predictions = model_outputs or [rows for rows in inputs if rows.has_taint(*LEARNED_KINDS)]
    if not predictions and metric not in ("accuracy", "error rate"):
        return frozenset()
    label_inputs = [rows for rows in inputs if rows not in model_outputs and not rows.holds_indices]
    label_inputs = [
        rows for rows in label_inputs if model_outputs or containers.is_vector(rows.shadow_value)
    ]
    if not tracker.has_permuted_rows:
        candidates = [
            rows for rows in label_inputs if not rows.has_taint(*LEARNED_KINDS)
        ] or label_inputs
        record_label_candidates(tracker, site, 1 if model_outputs else 2, candidates)
    elif all(rows.is_label_dependent for rows in inputs) and label_inputs and not model_outputs:
        if metric in ("accuracy", "error rate"):
            comparison_taint = tracker.create_taint(site, "comparison", metric)
            return frozenset({comparison_taint, create_target_leak_taint(tracker, site, inputs[0])})
        return frozenset()
    else:
        label_inputs = [
            rows
            for rows in label_inputs
            if rows.is_label_dependent or rows.held_out.is_filtered_by_label
        ]
    if not label_inputs:
        return frozenset()
    taints = frozenset[RuntimeTaint]().union(*(rows.all_taints for rows in predictions))
    leaks = find_prediction_leaks(tracker, taints, inputs[0])
    return frozenset({tracker.create_taint(site, "comparison", metric, leaks=leaks)})


def find_prediction_leaks(
    tracker: ShadowTracker, taints: RuntimeTaintSet, scored_rows: ShadowRows
) -> Any:
    """Return the leaks in `taints` that affect `scored_rows`.

    A leak must affect both the predicted rows, which in cross-validation differ by fold, and the
    scored rows, which may be only some of them.
    """
    leaks = tracker.find_leaks(taints, scored_rows.row_ids)
    if prediction_taints := filter_taints(taints, "prediction"):
        causes = {leak.cause for taint in prediction_taints for leak in taint.leaks}
        return frozenset(leak for leak in leaks if leak.cause in causes)
    return leaks


def record_label_candidates(
    tracker: ShadowTracker,
    site: InstrumentationSite,
    uncertainty: int,
    candidates: list[ShadowRows],
) -> None:
    if tracker.is_profiling and candidates and site.site_id not in tracker.profile.targets:
        components = [component for rows in candidates for component in rows.components or (rows,)]
        tracker.profile.targets[site.site_id] = (
            uncertainty,
            [ColumnSample.from_shadow_rows(rows) for rows in components],
        )


def create_target_leak_taint(
    tracker: ShadowTracker, site: InstrumentationSite, features: ShadowRows
) -> RuntimeTaint:
    """Create the untracked taint that explains why predictions depend on the held-out labels."""
    if lookahead_taints := filter_taints(features.all_taints, "lookahead"):
        return tracker.create_untracked_taint(
            min(lookahead_taints, key=lambda taint: taint.site.location.sort_key).site,
            "a feature is computed from later rows of the series, so it is not available at"
            " prediction time",
            "use only earlier rows: trailing windows and positive shifts",
        )
    names: list[Any] = []
    if containers.is_dataframe(features.shadow_value):
        names = list(features.shadow_value.columns[features.label_dependent_cells.any(axis=0)])
    dependency_sites = [
        tracker.label_dependency_sites[name]
        for name in names
        if name in tracker.label_dependency_sites
    ]
    subject = f"the feature `{names[0]}`" if names else "a feature"
    return tracker.create_untracked_taint(
        next(
            iter(dependency_sites or (() if names else tracker.label_dependency_sites.values())),
            site,
        ),
        f"{subject} is the label or is computed from it: predictions change when the held-out"
        " labels are permuted",
        "drop the label, and everything computed from it, from the features",
    )


def tag_aggregate(operation: TrackedOperation) -> bool:
    """Attach shadow scores to a sum or mean that is a score or may be an operand of one."""
    inputs = [rows for _, rows in operation.row_inputs]
    first_value = (
        operation.result[0]
        if isinstance(operation.result, tuple) and operation.result
        else operation.result
    )
    if not aggregates.is_numeric(first_value) or not all(
        has_same_rows(rows, inputs[0]) for rows in inputs
    ):
        return False
    taints = operation.input_taints
    if (
        len(inputs) == 2
        and _infer_metric(operation) == "correlation"
        and inputs[0].has_taint("prediction") != inputs[1].has_taint("prediction")
    ):
        taints |= create_comparison_taints(operation.tracker, operation.site, "correlation", inputs)
    comparison_taint = min(
        filter_taints(taints, "comparison"), key=lambda taint: taint.site.site_id, default=None
    )
    if comparison_taint is not None and _is_score(operation, comparison_taint.description):
        direction = _infer_direction(operation, comparison_taint)
        operation.score_metadata = ScoreMetadata(
            comparison_taint.site,
            _INVERTED_METRICS.get(
                (comparison_taint.description, direction), comparison_taint.description
            ),
            inputs[0].row_ids,
            comparison_taint.leaks,
            has_direction=bool(direction),
        )
        tag = AggregateTag(
            taints,
            compute_shadow_scores(operation, inputs, operation.score_metadata, direction),
            operation.score_metadata,
        )
    elif (
        len(inputs) == 1
        and np.ndim(operation.result) == 0
        and _can_be_denominator(operation, inputs[0])
    ):
        counted_rows = (
            inputs[0].filter_shadow_rows(containers.to_mask(inputs[0].shadow_value))
            if _is_mask_count(operation)
            else None
        )
        if counted_rows is not None:
            counted_rows = replace(
                counted_rows,
                row_ids=counted_rows.row_ids[containers.to_mask(operation.row_inputs[0][0])],
            )
        learned_taints = operation.create_learned_taints("count" if counted_rows else "statistic")
        tag = AggregateTag(
            learned_taints,
            compute_shadow_scores(operation, inputs, None),
            counted_rows=counted_rows,
        )
    else:
        return False
    operation.result = aggregates.attach_aggregate_tag(
        operation.tags, operation.result, tag, first_only=True
    )
    return True


def _is_mask_count(operation: TrackedOperation) -> bool:
    return operation.name in ("sum", "count_nonzero") and containers.is_mask(
        operation.row_inputs[0][0]
    )


def _can_be_denominator(operation: TrackedOperation, rows: ShadowRows) -> bool:
    if (
        not containers.is_vector(rows.shadow_value)
        or not rows.held_out.original_count
        or isinstance(operation.result, bool | np.bool_)
    ):
        return False
    return _is_mask_count(operation) or rows.has_taint("prediction") or rows.is_label_dependent


def _is_score(operation: TrackedOperation, metric: str) -> bool:
    """Return whether `operation` aggregates a comparison into a score.

    A gradient also sums residuals, but they have both signs.
    """
    if metric == "correlation":
        return True
    has_multiple_inputs = any(
        rows is not operation.row_inputs[0][1] for _, rows in operation.row_inputs
    )
    if has_multiple_inputs or operation.name.startswith("arg"):
        return False
    values = containers.to_matrix(operation.row_inputs[0][0])
    if (
        values.dtype.kind not in "fiub"
        or operation.kind == "sort"
        or operation.name in ("unique", "value_counts")
    ):
        return False
    return operation.name in _NORM_FUNCTIONS or not ((values > 0).any() and (values < 0).any())


def compute_shadow_scores(
    operation: TrackedOperation,
    inputs: list[ShadowRows],
    metadata: ScoreMetadata | None,
    direction: int = 0,
) -> ShadowScores:
    """Aggregate the held-out rows, scaled to the real row count if the result is a total."""
    held_out = intersect_held_out_rows(inputs)
    if metadata and metadata.metric == "error":
        held_out = select_scored_rows(operation, held_out, len(inputs[0].row_ids))
    original_ids = held_out.row_ids[: held_out.original_count]
    if not len(original_ids) and operation.name not in ("sum", "count_nonzero"):
        raise UntrackableOperationError(
            "no held-out row of one outer fold reaches this score", "lower --folds"
        )
    aggregate = operation.replay_on_shadows(inputs, original_ids)
    doubled_aggregate = operation.replay_call(
        lambda value, tag: (
            containers.concatenate_rows([tag.get_shadow_rows(original_ids)] * 2)
            if isinstance(tag, ShadowRows)
            else value
        )
    )
    perturbation = 0.0
    if metadata is not None:
        # The perturbation of an unnamed total differs by site, so that it does not cancel in a
        # ratio of two totals and the ratio is still detected as a score.
        site_factor = 1 + zlib.crc32(bytes(operation.site.site_id % 251)) % 89 / 89
        perturbation = get_perturbation(metadata.metric, site_factor * (direction or 1))
    return aggregates.scale_shadow_scores(
        aggregate, doubled_aggregate, held_out.weight, perturbation
    )
