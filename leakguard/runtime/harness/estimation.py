"""Computes an `Estimate` from a `HarnessJob`: fold scores, pooled scores and intervals."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaincinv

from leakguard.runtime.base.errors import FoldError
from leakguard.runtime.base.folds import Fold, LeaveOneOutFolds
from leakguard.runtime.base.intervals import (
    CONFIDENCE_LEVEL,
    UNBOUNDED,
    build_interval,
    compute_corrected_standard_error,
    compute_critical_value,
    count_independent_folds,
)
from leakguard.runtime.base.results import to_readonly_array
from leakguard.runtime.base.sample_size import compute_effective_sample_size
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.jobs import FoldResult, HarnessJob
from leakguard.runtime.harness.engine.leverage import compute_leave_one_out_predictions
from leakguard.runtime.harness.engine.responses import (
    ReplayModel,
    Responses,
    memoise_predictions,
    pool_responses,
    record_responses,
)
from leakguard.runtime.harness.engine.scoring import ScoringMetric, create_metric
from leakguard.runtime.harness.engine.shared_fitting import FittedPlan, create_fold_error
from leakguard.runtime.harness.engine.splitting import SplitScheme
from leakguard.runtime.harness.engine.steps import FitPlan
from leakguard.runtime.harness.estimates import Estimate
from leakguard.runtime.harness.predictions import Predictions, build_predictions, get_test_indices

Array = NDArray[np.float64]
StepInspector = Callable[[Sequence[Any]], Any]

_MAX_JACKKNIFE_BLOCKS = 20
# The blocks of a time series must be longer than its autocorrelation.
_MAX_TIME_SERIES_BLOCKS = 4
# For each metric, the loss of a residual, and the function of the mean loss.
_RESIDUAL_METRICS: dict[str, tuple[np.ufunc, np.ufunc]] = {
    "neg_mean_absolute_error": (np.absolute, np.positive),
    "neg_mean_squared_error": (np.square, np.positive),
    "neg_root_mean_squared_error": (np.square, np.sqrt),
}


@dataclass(frozen=True, eq=False)
class _FoldScore:
    score: float
    jackknife_scores: Sequence[float] = ()


@dataclass(frozen=True, eq=False)
class FoldMeasurement:
    scores: Sequence[_FoldScore | None]
    """One for each metric, or None if that metric is computed from pooled `responses`."""
    responses: Responses
    inspection: Any


def compute_estimate(job: HarnessJob, scheme: SplitScheme, *, label: str = "folds") -> Estimate:
    return compute_estimates(job, (), scheme, label=label)[0][0]


def compute_estimates(
    job: HarnessJob,
    extra_plans: Sequence[FitPlan],
    scheme: SplitScheme,
    *,
    label: str = "folds",
    inspect_steps: StepInspector | None = None,
) -> tuple[list[Estimate], list[FoldResult[FoldMeasurement]]]:
    """Return estimates for `job.plan` and each of `extra_plans`, and the former's fold results.

    `inspect_steps` is called with each fold's fitted steps, to give the `inspection` of its result.
    """
    if not extra_plans and (estimate := _estimate_from_one_fit(job, scheme)):
        return [estimate], []
    pooled_flags = [_is_pooled(metric, scheme) for metric in job.metrics]
    measure = partial(
        _measure_fold, job.metrics, pooled_flags, len(scheme.folds) == 1, inspect_steps
    )
    results_by_fold = job.run_plans(extra_plans, scheme.folds, measure, label=label)
    estimates = [
        _aggregate_folds(job, scheme, [result.value for result in fold_results])
        for fold_results in zip(*results_by_fold, strict=True)
    ]
    return estimates, [results[0] for results in results_by_fold]


def _is_pooled(metric: ScoringMetric, scheme: SplitScheme) -> bool:
    """Return whether `metric` is computed once, on the predictions of all folds."""
    has_single_rows = isinstance(scheme.folds, LeaveOneOutFolds) or (
        len(scheme.folds) > 1 and all(len(fold.test) == 1 for fold in scheme.folds)
    )
    if not (has_single_rows or scheme.is_pooled) or not metric.can_pool_predictions:
        return False
    if metric.is_builtin and metric.properties.is_row_mean:
        # scikit-learn cannot compute a metric of probabilities from one row.
        is_regression = metric.properties.task == "regression"
        return has_single_rows and not is_regression and metric.name != "accuracy"
    return True


def _measure_fold(
    metrics: Sequence[ScoringMetric],
    pooled_flags: Sequence[bool],
    is_single_fold: bool,
    inspect_steps: StepInspector | None,
    fitted_plan: FittedPlan,
) -> FoldMeasurement:
    assert fitted_plan.test is not None
    inspection = inspect_steps(fitted_plan.steps) if inspect_steps else None
    *transformers, model = fitted_plan.steps
    X, traits = fitted_plan.test.X, fitted_plan.plan.steps[-1].traits
    if traits.is_flat and not any(metric.is_full_model_required for metric in metrics):
        model = memoise_predictions(model, X)
        fitted_plan = replace(fitted_plan, steps=(*transformers, model))
    score_fold = _score_fold_with_jackknife if is_single_fold else _score_fold
    scores = [
        None if is_pooled else score_fold(metric, fitted_plan)
        for metric, is_pooled in zip(metrics, pooled_flags, strict=True)
    ]
    responses = record_responses(model, X, is_input_preserved=traits.preserves_input)
    return FoldMeasurement(scores, responses, inspection)


def _score_fold(metric: ScoringMetric, fitted_plan: FittedPlan) -> _FoldScore:
    return _FoldScore(metric.score_fit(fitted_plan))


def _score_fold_with_jackknife(metric: ScoringMetric, fitted_plan: FittedPlan) -> _FoldScore:
    """Score the test rows, then score them again without each block of rows.

    A single fold has no between-fold variance, so its standard error comes from this jackknife.
    """
    score = metric.score_fit(fitted_plan)
    model, dataset = metric.get_scoring_inputs(fitted_plan)
    if dataset.is_time_ordered:
        block_count = min(_MAX_TIME_SERIES_BLOCKS, len(dataset))
        block_indices = np.arange(len(dataset)) * block_count // len(dataset)
    else:
        block_indices = dataset.get_group_indices() % _MAX_JACKKNIFE_BLOCKS
        block_count = int(block_indices.max()) + 1
    if block_count == 1:
        return _FoldScore(score)
    subsets = (
        dataset.take_rows(np.flatnonzero(block_indices != block)) for block in range(block_count)
    )
    try:
        return _FoldScore(score, [metric.compute_finite_score(model, subset) for subset in subsets])
    except FoldError, ValueError:
        # The score depends on so few rows that its standard error is unbounded.
        return _FoldScore(score)


def _aggregate_folds(
    job: HarnessJob, scheme: SplitScheme, measurements: Sequence[FoldMeasurement]
) -> Estimate:
    responses = pool_responses([measurement.responses for measurement in measurements])
    predictions = build_predictions(responses, job.dataset.y, scheme.folds)
    estimates = []
    for index, metric in enumerate(job.metrics):
        build_estimate = partial(_build_estimate, job.dataset, metric, scheme, predictions)
        fold_scores = [score for fold in measurements if (score := fold.scores[index])]
        if not fold_scores:
            scores = _compute_pooled_scores(metric, job.dataset, scheme.folds, responses)
            estimates.append(build_estimate(scores, scheme_suffix=", pooled"))
        else:
            scores = np.array([fold_score.score for fold_score in fold_scores])
            estimates.append(build_estimate(scores, fold_scores[0].jackknife_scores))
    return _combine_metrics(estimates)


def _combine_metrics(estimates: Sequence[Estimate]) -> Estimate:
    return replace(estimates[0], other_estimates=tuple(estimates[1:]))


def _compute_pooled_scores(
    metric: ScoringMetric, dataset: Dataset, folds: Sequence[Fold], responses: Responses
) -> Array:
    """Score the `responses` of all folds together, and return each fold's pseudo-value."""
    if metric.scorer is None:
        metric = create_metric(metric.name, None)
    row_indices, fold_indices = get_test_indices(folds)
    rows = Dataset(np.arange(len(dataset)), dataset.y, dataset.weights).take_rows(row_indices)
    rows, model = rows.replace_features(np.arange(len(rows))), ReplayModel(responses)
    try:
        score = metric.compute_finite_score(model, rows)
        with warnings.catch_warnings(action="ignore"):
            jackknife_scores = [
                metric.compute_score(model, rows.take_rows(np.flatnonzero(fold_indices != index)))
                for index in range(len(folds))
            ]
    except Exception as error:
        raise create_fold_error("scoring the pooled predictions failed", error) from error
    if not np.isfinite(jackknife_scores).all():
        raise FoldError(f"{metric.name} has no standard error: it depends on a single fold")
    return _compute_pseudo_values(score, np.array(jackknife_scores, dtype=float))


def _compute_pseudo_values(score: float, jackknife_scores: Array) -> Array:
    """Return jackknife pseudo-values with the mean `score`. For a row mean they are its terms."""
    return score + (len(jackknife_scores) - 1) * (jackknife_scores.mean() - jackknife_scores)


def _estimate_from_one_fit(job: HarnessJob, scheme: SplitScheme) -> Estimate | None:
    if not isinstance(scheme.folds, LeaveOneOutFolds) or not all(
        metric.is_builtin and metric.name in _RESIDUAL_METRICS for metric in job.metrics
    ):
        return None
    if (y_pred := compute_leave_one_out_predictions(job)) is None:
        return None
    predictions = build_predictions(
        Responses({"predict": y_pred}, None), job.dataset.y, scheme.folds
    )
    residuals = np.asarray(job.dataset.y, dtype=float).reshape(y_pred.shape) - y_pred
    estimates = []
    for metric in job.metrics:
        compute_loss, transform_mean = _RESIDUAL_METRICS[metric.name]
        losses = compute_loss(residuals)
        jackknife_means = (losses.sum(axis=0) - losses).clip(0) / (len(losses) - 1)
        scores = -_compute_pseudo_values(
            transform_mean(losses.mean(axis=0)).mean(), transform_mean(jackknife_means).mean(axis=1)
        )
        estimates.append(
            _build_estimate(
                job.dataset, metric, scheme, predictions, scores, scheme_suffix=", from one fit"
            )
        )
    return _combine_metrics(estimates)


def _build_estimate(
    dataset: Dataset,
    metric: ScoringMetric,
    scheme: SplitScheme,
    predictions: Predictions | None,
    scores: ArrayLike,
    jackknife_scores: Sequence[float] = (),
    scheme_suffix: str = "",
) -> Estimate:
    values = to_readonly_array(scores)
    if len(values) > 1:
        standard_error = compute_corrected_standard_error(values, scheme.folds)
        margin = compute_critical_value(count_independent_folds(scheme.folds)) * standard_error
    elif jackknife_scores:
        standard_error = math.sqrt((len(jackknife_scores) - 1) * np.var(jackknife_scores))
        margin = compute_critical_value(len(jackknife_scores)) * standard_error
    else:
        standard_error = margin = math.inf
    mean, bounds = float(values.mean()), metric.properties.bounds
    if not bounds[0] - 1e-12 <= mean <= bounds[1] + 1e-12:
        bounds = UNBOUNDED  # A scorer's options can rescale its metric.
    mean = min(max(mean, bounds[0]), bounds[1])
    trial_count = _count_trials(dataset, metric, scheme.folds, predictions)
    interval = build_interval(mean, margin, bounds, trial_count)
    has_groups = dataset.groups is not None and not dataset.is_time_ordered
    if len(values) == 1 and has_groups and metric.properties.is_loss:
        group_count = compute_effective_sample_size("rows", scheme.folds, groups=dataset.groups)
        ends = *interval, *(mean * _compute_loss_ratios(group_count, is_root="root" in metric.name))
        interval = float(max(min(ends), bounds[0])), float(min(max(ends), bounds[1]))
    return Estimate(
        metric.label or metric.name,
        f"{scheme}{scheme_suffix}",
        mean,
        standard_error,
        interval,
        values,
        scheme.folds,
        predictions=predictions,
    )


def _compute_loss_ratios(group_count: float, *, is_root: bool) -> Array:
    """Return the exact interval for a mean of exponential losses, as multiples of the sample mean.

    A few test groups often miss those with large losses, and so understate their own variance.
    """
    quantiles = (1 + np.array([CONFIDENCE_LEVEL, -CONFIDENCE_LEVEL])) / 2
    ratios: Array = group_count / gammaincinv(group_count, quantiles)
    return np.sqrt(ratios) if is_root else ratios


def _count_trials(
    dataset: Dataset, metric: ScoringMetric, folds: Sequence[Fold], predictions: Predictions | None
) -> float | None:
    """Return the sample size for Wilson's interval, or None if `metric` is not like a proportion.

    A classifier's custom scorer may be one, so it is counted on the rarest class.
    """
    properties = metric.properties
    is_classifier = predictions is not None and predictions.classes is not None
    is_coefficient = is_classifier and properties.bounds == (-1, 1)
    if not (properties.is_fraction or is_coefficient or (is_classifier and not properties.task)):
        return None
    predicted_positive_count = None
    if predictions is not None and properties.support == "predicted positives":
        positive_fraction = np.mean(predictions.y_pred == metric.positive_label)
        predicted_positive_count = positive_fraction * len(np.unique(predictions.row_indices))
    return compute_effective_sample_size(
        properties.support,
        folds,
        labels=dataset.y if properties.support != "rows" and dataset.has_classes() else None,
        groups=None if dataset.is_time_ordered else dataset.groups,
        weights=dataset.weights,
        positive_label=metric.positive_label,
        predicted_positive_count=predicted_positive_count,
    )
