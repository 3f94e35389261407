"""`HarnessJob`, a validated request, and the loop over outer folds that every estimate uses."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import TimeSeriesSplit

from leakguard.runtime.base.errors import FoldError, HarnessError
from leakguard.runtime.base.estimators import is_search, iter_components
from leakguard.runtime.base.folds import Fold, KFoldSplitter
from leakguard.runtime.base.seeds import derive_seed, resolve_seed, use_global_seed
from leakguard.runtime.base.workers import TaskExecutor
from leakguard.runtime.data.dataset import Dataset, create_dataset
from leakguard.runtime.harness.engine.function_estimator import wrap_function
from leakguard.runtime.harness.engine.planning import (
    create_plan,
    get_default_metric,
    get_final_estimator,
)
from leakguard.runtime.harness.engine.scoring import (
    ScoringMetric,
    create_metric,
    create_metrics,
    get_first_scoring,
)
from leakguard.runtime.harness.engine.search import SearchResult, SearchSample, SharedSearchStep
from leakguard.runtime.harness.engine.shared_fitting import (
    FittedPlan,
    Sharing,
    create_fold_error,
    fit_plan,
    fit_plans,
)
from leakguard.runtime.harness.engine.sklearn_patches import patch_sklearn_helpers
from leakguard.runtime.harness.engine.splitting import (
    GROUP_SPLITTERS,
    SplitScheme,
    create_split_scheme,
)
from leakguard.runtime.harness.engine.steps import FitPlan, iter_pipeline_steps

# Up to this many outer folds, each inner fold of a search is a separate task, which keeps every
# worker busy. More outer folds do that by themselves, and storing all inner folds would cost
# memory.
_MAX_FOLDS_FOR_INNER_TASKS = 50


@dataclass(frozen=True, eq=False)
class FoldResult[Value]:
    value: Value
    search_result: SearchResult | None


@dataclass(frozen=True, eq=False)
class HarnessJob:
    plan: FitPlan
    dataset: Dataset
    metric: ScoringMetric
    seed: int
    executor: TaskExecutor
    other_metrics: tuple[ScoringMetric, ...] = ()
    plans_by_fold: tuple[FitPlan, ...] = ()
    """If not empty, the plan that replaces `plan` in each outer fold."""

    @property
    def metrics(self) -> tuple[ScoringMetric, ...]:
        return self.metric, *self.other_metrics

    @property
    def sharing(self) -> Sharing:
        return max(metric.sharing for metric in self.metrics)

    @property
    def is_classification(self) -> bool:
        return bool(is_classifier(self.plan.estimator))

    @property
    def shared_search(self) -> SharedSearchStep | None:
        """The plan's step if the estimator is itself a search that the engine runs, else None."""
        first_step = self.plan.steps[0]
        return (
            first_step if isinstance(first_step, SharedSearchStep) and not first_step.name else None
        )

    def create_folds(
        self, cv: Any, *, shuffle: bool = True, repeats: int = 1
    ) -> tuple[HarnessJob, SplitScheme]:
        """Return this job, with `dataset.is_time_ordered` updated, and the outer folds of `cv`."""
        if cv is None or isinstance(cv, Integral):
            fold_count = 5 if cv is None else int(cv)
            cv = KFoldSplitter(fold_count, repeats, random_state=self.seed if shuffle else None)
        elif repeats != 1:
            raise HarnessError(
                f"repeats={repeats!r} requires an integer cv: pass one, or pass a repeated "
                "splitter as cv and omit repeats"
            )
        is_time_ordered = self.dataset.is_time_ordered and not isinstance(cv, GROUP_SPLITTERS)
        dataset = replace(self.dataset, is_time_ordered=is_time_ordered)
        scheme = create_split_scheme(
            cv, dataset, is_classification=self.is_classification, seed=self.seed
        )
        time_gap = dataset.time_gap or (cv.gap if isinstance(cv, TimeSeriesSplit) else 0)
        dataset = replace(dataset, is_time_ordered=scheme.is_time_ordered, time_gap=time_gap)
        return replace(self, dataset=dataset), scheme

    def enable_time_order(self) -> HarnessJob:
        return replace(self, dataset=replace(self.dataset, is_time_ordered=True))

    def replace_estimator(self, estimator: Any) -> HarnessJob:
        return replace(self, plan=create_plan(estimator, self.seed))

    def clone_for_each_fold(self, estimator: Any, fold_count: int) -> HarnessJob:
        """Clone `estimator` once per fold, like `cross_val_score`, if its clones can differ."""
        if not _has_xgboost_generator(estimator):
            return self
        template = deepcopy(estimator)
        plans = tuple(create_plan(clone(template), self.seed) for _ in range(fold_count))
        return replace(self, plans_by_fold=plans)

    def replace_metric(self, scoring: str) -> HarnessJob:
        return replace(self, metric=create_metric(scoring, None))

    def run_on_all_rows[Value](self, function: Callable[[Dataset, int], Value]) -> Value:
        """Call `function` with a deep copy of the dataset and a seed."""
        seed = derive_seed(self.seed, "all rows")
        try:
            with use_global_seed(seed):
                return function(deepcopy(self.dataset), seed)
        except Exception as error:
            raise create_fold_error("on all rows", error) from error

    def fit_on_all_rows(self) -> Any:
        return self.run_on_all_rows(partial(fit_plan, self.plan))

    def search_on_all_rows(self) -> SearchResult | None:
        first_step = self.plan.steps[0]
        if isinstance(first_step, SharedSearchStep) and len(self.plan.steps) == 1:
            sample = SearchSample(
                np.arange(len(self.dataset)), derive_seed(self.seed, "all rows"), "all rows, "
            )
            return first_step.run_searches(self.dataset, [sample], self.executor)[0]
        return _find_search_result(
            [step for _, step in iter_pipeline_steps(self.fit_on_all_rows())]
        )

    def iter_search_samples(self, folds: Sequence[Fold]) -> Iterator[SearchSample]:
        for number, fold in enumerate(folds, 1):
            yield SearchSample(
                fold.train, derive_seed(self.seed, number), f"fold {number} of {len(folds)}, "
            )

    def run_folds[Value](
        self, folds: Sequence[Fold], measure: Callable[[FittedPlan], Value], *, label: str = "folds"
    ) -> list[FoldResult[Value]]:
        """Fit the plan on each fold's training rows, and call `measure` on the fitted plan."""
        return [result for [result] in self.run_plans((), folds, measure, label=label)]

    def run_plans[Value](
        self,
        extra_plans: Sequence[FitPlan],
        folds: Sequence[Fold],
        measure: Callable[[FittedPlan], Value],
        *,
        label: str = "folds",
    ) -> list[list[FoldResult[Value]]]:
        """Return, for each fold, the results of `self.plan` and then of each of `extra_plans`.

        The plans share the fits that they have in common.
        """
        fold_plans: Sequence[tuple[FitPlan, SearchResult | None]] = [(self.plan, None)] * len(folds)
        if self.plans_by_fold:
            fold_plans = [(plan, None) for plan in self.plans_by_fold]
        elif self.shared_search is not None and len(folds) <= _MAX_FOLDS_FOR_INNER_TASKS:
            search_results = self.shared_search.run_searches(
                self.dataset, list(self.iter_search_samples(folds)), self.executor
            )
            fold_plans = [
                (self.shared_search.get_best_plan(search_result), search_result)
                for search_result in search_results
            ]
        tasks = (
            (
                [plan, *extra_plans],
                search_result,
                self.dataset,
                fold,
                sample,
                measure,
                self.sharing,
            )
            for (plan, search_result), fold, sample in zip(
                fold_plans, folds, self.iter_search_samples(folds), strict=True
            )
        )
        return self.executor.run_tasks(_run_fold, tasks, total=len(folds), label=label)

    def score_folds(self, folds: Sequence[Fold], *, label: str = "folds") -> list[float]:
        return [
            result.value for result in self.run_folds(folds, self.metric.score_fit, label=label)
        ]


def create_job(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    scoring: Any,
    sample_weight: Any,
    n_jobs: int | None,
    random_state: Any,
    *,
    progress: bool | None,
    accepts_several_metrics: bool = False,
) -> HarnessJob:
    """Validate the arguments that all estimates share, and build a job that never mutates them."""
    dataset = create_dataset(X, y, groups=groups, sample_weight=sample_weight)
    seed = resolve_seed(random_state)
    plan = create_plan(_clone_estimator(estimator, dataset, scoring), seed)
    _validate_labels(plan.estimator, dataset)
    if scoring is None:
        metrics = [get_default_metric(plan.estimator)]
    else:
        metrics = create_metrics(scoring, get_final_estimator(plan.estimator))
    if len(metrics) > 1 and not accepts_several_metrics:
        raise HarnessError(f"scoring must be one metric, as a name or a scorer, not {scoring!r}")
    searches = [step for step in plan.steps if is_search(step.estimator)]
    gaps = [
        step.estimator.cv.gap for step in searches if isinstance(step.estimator.cv, TimeSeriesSplit)
    ]
    if n_jobs is None and searches and isinstance(searches[-1], SharedSearchStep):
        n_jobs = searches[-1].estimator.n_jobs
    return HarnessJob(
        plan,
        replace(dataset, is_time_ordered=bool(gaps), time_gap=max(gaps, default=0)),
        metrics[0],
        seed,
        TaskExecutor(n_jobs, progress),
        tuple(metrics[1:]),
    )


def _validate_labels(estimator: Any, dataset: Dataset) -> None:
    if dataset.y is None and (is_classifier(estimator) or is_regressor(estimator)):
        raise HarnessError(f"{type(get_final_estimator(estimator)).__name__} needs labels: pass y")
    if is_classifier(estimator) and dataset.has_classes() and len(np.unique(dataset.y)) == 1:
        raise HarnessError("y has only one class, so there is nothing to classify")


def _clone_estimator(estimator: Any, dataset: Dataset, scoring: Any) -> Any:
    if isinstance(estimator, type):
        raise HarnessError(f"pass an instance, {estimator.__name__}(), not the class")
    if hasattr(estimator, "fit") and hasattr(estimator, "__sklearn_tags__"):
        return clone(deepcopy(estimator) if _has_xgboost_generator(estimator) else estimator)
    if callable(estimator):
        return wrap_function(estimator, dataset, get_first_scoring(scoring))
    raise HarnessError(
        "estimator must be a scikit-learn estimator or a function fit(X, y) -> model, "
        f"not {type(estimator).__name__}"
    )


def _has_xgboost_generator(estimator: Any) -> bool:
    """XGBoost's `get_params` draws an integer from a generator, so each clone has another seed."""
    return any(
        type(component).__module__.startswith("xgboost.")
        and isinstance(
            getattr(component, "random_state", None), np.random.RandomState | np.random.Generator
        )
        for component in iter_components(estimator)
    )


def _run_fold[Value](
    plans: Sequence[FitPlan],
    search_result: SearchResult | None,
    dataset: Dataset,
    fold: Fold,
    sample: SearchSample,
    measure: Callable[[FittedPlan], Value],
    sharing: Sharing,
) -> list[FoldResult[Value]]:
    results: dict[int, FoldResult[Value]] = {}
    fold_name = sample.error_prefix.removesuffix(", ")
    fits = fit_plans(
        plans,
        *dataset.split_by_folds([fold], is_pairwise=plans[0].is_pairwise),
        sample.seed,
        sharing,
    )
    with use_global_seed(sample.seed), patch_sklearn_helpers():
        for plan_indices, fit in fits:
            if isinstance(fit, FoldError):
                raise create_fold_error(fold_name, fit)
            [fitted_plan] = fit
            try:
                result = FoldResult(
                    measure(fitted_plan), search_result or _find_search_result(fitted_plan.steps)
                )
            except Exception as error:
                context = (
                    fold_name if isinstance(error, FoldError) else f"{fold_name}: scoring failed"
                )
                raise create_fold_error(context, error) from error
            results.update(dict.fromkeys(plan_indices, result))
    return [results[index] for index in range(len(plans))]


def _find_search_result(fitted_steps: Sequence[Any]) -> SearchResult | None:
    for step in reversed(fitted_steps):
        if is_search(step) and "params" in getattr(step, "cv_results_", ()):
            return SearchResult(step.cv_results_, int(step.best_index_))
    return None
