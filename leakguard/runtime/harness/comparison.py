"""`compare`: the naive and honest estimates, and the optimism that each step contributes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakguard.project import load_catalog
from leakguard.runtime.base import plots
from leakguard.runtime.base.intervals import (
    Interval,
    compute_corrected_standard_error,
    compute_critical_value,
    count_independent_folds,
)
from leakguard.runtime.base.results import (
    ResultSummary,
    TextTable,
    format_interval,
    format_number,
)
from leakguard.runtime.harness.engine.jobs import HarnessJob, create_job
from leakguard.runtime.harness.engine.splitting import SplitScheme
from leakguard.runtime.harness.estimates import Estimate
from leakguard.runtime.harness.estimation import compute_estimate, compute_estimates
from leakguard.runtime.harness.hoisting import WHOLE_FUNCTION_STAGE_NAME, HoistStage, iter_stages
from leakguard.runtime.harness.predictions import Predictions
from leakguard.runtime.harness.tables import Columns, TabularResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# One-sided confidence levels, keyed by `uses_labels`. A step that does not use labels rarely
# inflates a score, so it needs stronger evidence.
_CONFIDENCE_BY_LABEL_USE = {True: 0.95, False: 0.995}
# A difference can be significant, because it is equal in every fold, and still be negligible.
_MIN_LEAK_STANDARD_ERRORS = 0.25


@dataclass(frozen=True)
class StepOptimism:
    """The increase in the score when this step is also fitted on all rows.

    `leaks` is true if the increase is statistically significant and not negligible.
    """

    name: str
    kind: str
    uses_labels: bool
    optimism: float
    standard_error: float
    leaks: bool


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(TabularResult):
    """The naive and honest estimates, and the contribution of each step to their difference.

    Attributes
    ----------
    naive, honest : Estimate
    optimism : float
        `naive.score - honest.score`: positive when the naive score is inflated.
    optimism_interval : (float, float)
        Its 95% interval, from the per-fold differences.
    leaks : bool
        Whether the optimism is statistically significant.
    steps : tuple of StepOptimism
        In the order they were hoisted out of the folds. Their optimism sums to `optimism`.
    """

    naive: Estimate
    honest: Estimate
    optimism: float
    optimism_interval: Interval
    leaks: bool
    steps: tuple[StepOptimism, ...]
    other_comparisons: tuple[Comparison, ...] = ()

    @property
    def by_metric(self) -> Mapping[str, Comparison]:
        """The comparison for each metric in `scoring`. The other attributes describe the first."""
        comparisons = replace(self, other_comparisons=()), *self.other_comparisons
        return {comparison.honest.metric: comparison for comparison in comparisons}

    @property
    def predictions(self) -> Predictions | None:
        """The out-of-fold predictions of the honest procedure."""
        return self.honest.predictions

    def build_columns(self) -> Columns:
        rows = [(name, step) for name, result in self.by_metric.items() for step in result.steps]
        step_columns = {
            field.name: [getattr(step, field.name) for _, step in rows]
            for field in fields(StepOptimism)
        }
        return {"metric": [name for name, _ in rows], **step_columns}

    @property
    def causes(self) -> tuple[StepOptimism, ...]:
        """The steps that leak, in descending order of optimism."""
        leaking_steps = (step for step in self.steps if step.leaks and self.leaks)
        return tuple(sorted(leaking_steps, key=lambda step: -step.optimism))

    @property
    def _is_training_score(self) -> bool:
        return any(step.name == WHOLE_FUNCTION_STAGE_NAME for step in self.steps)

    @property
    def _naive_label(self) -> str:
        return "naive (training)" if self._is_training_score else "naive"

    def build_summary(self) -> ResultSummary:
        scale = max(abs(self.naive.score), abs(self.honest.score))
        optimism_text = format_number(self.optimism, scale, sign="+")
        tables: list[TextTable] = [
            [
                ("", self.honest.metric, "95% interval"),
                (
                    self._naive_label,
                    format_number(self.naive.score, scale),
                    format_interval(self.naive.interval),
                ),
                (
                    "honest",
                    format_number(self.honest.score, scale),
                    format_interval(self.honest.interval),
                ),
                (
                    "optimism",
                    optimism_text,
                    format_interval(self.optimism_interval, scale, sign="+"),
                ),
            ]
        ]
        if self.steps:
            rows = [self._format_step_row(step, scale) for step in self.steps]
            tables.append([("fitted on all rows", "optimism", "standard error", ""), *rows])
        tables += [other.build_summary().tables[0] for other in self.other_comparisons]
        return ResultSummary(
            f"Naive against honest, on {self.honest.scheme}", tables, [self._format_conclusion()]
        )

    def draw_plot(self, axes: Axes) -> None:
        estimates = [
            (self._naive_label, self.naive.score, self.naive.interval, True),
            ("honest", self.honest.score, self.honest.interval, False),
        ]
        plots.draw_estimates(axes, estimates, self.honest.metric)

    def get_plot_functions(self) -> Sequence[plots.PlotFunction]:
        prediction_plots = self.predictions.get_plot_functions() if self.predictions else []
        return [*(result.draw_plot for result in self.by_metric.values()), *prediction_plots]

    def _format_step_row(self, step: StepOptimism, scale: float) -> tuple[str, ...]:
        return (
            f"{step.name} ({step.kind})",
            format_number(step.optimism, scale, sign="+"),
            format_number(step.standard_error, scale),
            "leaks" if step in self.causes else "",
        )

    def _format_conclusion(self) -> str:
        if not self.steps:
            return (
                "The estimator counts as one step, so there is nothing to hoist out of the folds."
            )
        if self._is_training_score:
            return (
                "The function cannot be split into steps, so the naive score is its training "
                "score. Report the honest one."
            )
        if self.causes:
            names = " and ".join(step.name for step in self.causes)
            return f"The naive score is inflated by {names}. Report the honest one."
        if self.leaks:
            return "The naive score is inflated by several steps together. Report the honest one."
        return "Any optimism is within the noise of these folds. Report the honest score."


def compare(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    repeats: int = 1,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: bool | None = None,
) -> Comparison:
    """Measure how much fitting an estimator's steps on all rows inflates its score.

    The naive procedure tunes the hyperparameters and fits every step before the last on all rows,
    and then cross-validates the last step. The honest procedure repeats all of it inside each of
    the same folds.

    Parameters
    ----------
    estimator : estimator or callable
        A pipeline, a search over one, any other scikit-learn estimator, or a function
        `fit(X, y) -> model`.
    X, y : array, sparse matrix, DataFrame or list
    groups : array-like, optional
        Rows of one group stay on one side of every split, a search's inner ones included.
    scoring : str, scorer, or a list or dict of them, optional
        As in scikit-learn. The default is what `estimator.score` measures. With several metrics,
        the result describes the first, and its `by_metric` has them all.
    cv : int, splitter or iterable of (train, test)
        An integer gives shuffled folds, stratified for a classifier.
    repeats : int
        The number of times to shuffle the rows and split them into `cv` folds.
    sample_weight : array-like, optional
        Row weights for the last step's fit and for the score.
    n_jobs : int, optional
        The number of joblib workers. The result does not depend on it.
    random_state : int or None
        Seeds the folds, and any estimator or splitter that has no seed of its own.
    progress : bool, optional
        Whether to show a progress bar. By default, only long runs do.

    Returns
    -------
    Comparison

    Raises
    ------
    HarnessError
        If the input is invalid, a fit fails or the metric is undefined on a fold.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.feature_selection import SelectKBest
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = np.random.default_rng(0).normal(size=(60, 2000)), np.arange(60) % 2
    >>> result = compare(make_pipeline(SelectKBest(k=50), GaussianNB()), X, y)
    >>> result.optimism > 0.3, [step.name for step in result.causes]
    (True, ['selectkbest'])
    """
    job = create_job(
        estimator,
        X,
        y,
        groups,
        scoring,
        sample_weight,
        n_jobs,
        random_state,
        progress=progress,
        accepts_several_metrics=True,
    )
    stage_estimates = _estimate_stages(*job.create_folds(cv, repeats=repeats))
    first_comparison, *other_comparisons = (
        _build_comparison(
            [replace(stage, estimate=stage.estimate.by_metric[name]) for stage in stage_estimates]
        )
        for name in stage_estimates[0].estimate.by_metric
    )
    return replace(first_comparison, other_comparisons=tuple(other_comparisons))


def _build_comparison(stage_estimates: Sequence[_StageEstimate]) -> Comparison:
    honest, naive = stage_estimates[0].estimate, stage_estimates[-1].estimate
    steps = [
        _compute_step_optimism(before.estimate, after)
        for before, after in pairwise(stage_estimates)
    ]
    total = _compute_step_optimism(
        honest, _StageEstimate(naive, uses_labels=any(step.uses_labels for step in steps))
    )
    if total.leaks:  # A step with over half of a significant total needs no test of its own.
        steps = [
            replace(step, leaks=step.leaks or step.optimism > total.optimism / 2) for step in steps
        ]
    has_leak = total.leaks or (total.optimism > 0 and any(step.leaks for step in steps))
    margin = _compute_estimate_critical_value(honest, 0.975) * total.standard_error
    interval = (total.optimism - margin, total.optimism + margin)
    return Comparison(naive, honest, total.optimism, interval, has_leak, tuple(steps))


@dataclass(frozen=True)
class _StageEstimate:
    """The estimate when step `name` and all earlier steps are fitted on all rows."""

    estimate: Estimate
    name: str = ""
    kind: str = ""
    uses_labels: bool = False


def _estimate_stages(job: HarnessJob, scheme: SplitScheme) -> list[_StageEstimate]:
    def create_stage_estimate(stage: HoistStage, estimate: Estimate) -> _StageEstimate:
        return _StageEstimate(estimate, stage.name, stage.kind, stage.uses_labels)

    remaining_stages = iter_stages(job, scheme, load_catalog(Path.cwd()))
    # The best candidate on all rows often equals a fold's best candidate, or has the same first
    # steps, so the two are estimated together and share fits.
    tuning_stages = [next(remaining_stages)] if job.shared_search is not None else []
    extra_plans = [stage.job.plan for stage in tuning_stages]
    (honest, *tuning_estimates), _ = compute_estimates(job, extra_plans, scheme, label="honest")
    return [
        _StageEstimate(honest),
        *map(create_stage_estimate, tuning_stages, tuning_estimates, strict=True),
        *(
            create_stage_estimate(stage, compute_estimate(stage.job, stage.scheme, label="naive"))
            for stage in remaining_stages
        ),
    ]


def _compute_step_optimism(before: Estimate, stage: _StageEstimate) -> StepOptimism:
    after = stage.estimate
    optimism = after.score - before.score
    if len(before.folds) > 1:
        standard_error = compute_corrected_standard_error(
            after.fold_scores - before.fold_scores, before.folds
        )
    else:
        standard_error = (
            math.hypot(before.standard_error, after.standard_error) if optimism else 0.0
        )
    confidence = _CONFIDENCE_BY_LABEL_USE[stage.uses_labels]
    noise_threshold = _compute_estimate_critical_value(before, confidence) * standard_error
    min_optimism = _MIN_LEAK_STANDARD_ERRORS * before.standard_error
    is_rounding_error = math.isclose(after.score, before.score, abs_tol=1e-12)
    has_leak = optimism > max(noise_threshold, min_optimism) and not is_rounding_error
    return StepOptimism(
        stage.name, stage.kind, stage.uses_labels, optimism, standard_error, has_leak
    )


def _compute_estimate_critical_value(estimate: Estimate, level: float) -> float:
    folds = estimate.folds
    sample_size = count_independent_folds(folds) if len(folds) > 1 else len(folds[0].test)
    return compute_critical_value(max(2, sample_size), level)
