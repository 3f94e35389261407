"""Converts an estimator to a `FitPlan`. An unrecognised estimator stays a single step."""

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import (
    GridSearchCV,
    ParameterGrid,
    ParameterSampler,
    RandomizedSearchCV,
)
from sklearn.utils import get_tags

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.estimators import is_search
from leakguard.runtime.base.seeds import use_global_seed
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine import estimator_traits
from leakguard.runtime.harness.engine.fit_caches import find_cache_class
from leakguard.runtime.harness.engine.fit_caches.tokens import TokenCache, get_analyzer_key
from leakguard.runtime.harness.engine.function_estimator import FunctionEstimator
from leakguard.runtime.harness.engine.paths import find_parameter_path
from leakguard.runtime.harness.engine.scoring import ScoringMetric, SearchScorer, create_metric
from leakguard.runtime.harness.engine.search import (
    NativeSearchStep,
    SharedSearchStep,
    get_error_score,
)
from leakguard.runtime.harness.engine.sklearn_patches import patch_sklearn_helpers
from leakguard.runtime.harness.engine.steps import (
    FitPlan,
    FitPlanStep,
    get_last_step,
    iter_pipeline_steps,
)

_StepCache = dict[Hashable, Any]
"""The steps and token caches that the candidates of one search share."""


@dataclass(frozen=True, eq=False)
class FunctionStep(FitPlanStep):
    def fit_estimator(self, dataset: Dataset, seed: int, *, is_last: bool = True) -> Any:
        groups = dataset.original_indices if dataset.groups is None else dataset.groups
        model = self._create_seeded_estimator(dataset, seed)
        return model.fit(
            *self._get_fit_arguments(dataset),
            groups=groups,
            **self._get_weight_arguments(dataset, is_last=is_last),
        )


def create_plan(estimator: Any, seed: int) -> FitPlan:
    """Return the plan for `estimator`, which must be an unfitted copy that no caller shares."""
    with use_global_seed(seed), patch_sklearn_helpers():
        return _build_plan(estimator, {}, {})


def get_final_estimator(estimator: Any) -> Any:
    """Return the estimator that makes the predictions, inside any pipelines and searches."""
    last_step = get_last_step(estimator)
    return get_final_estimator(last_step.estimator) if is_search(last_step) else last_step


def get_default_metric(estimator: Any) -> ScoringMetric:
    """Return the metric that `estimator.score` computes."""
    last_step = get_last_step(estimator)
    if isinstance(last_step, FunctionEstimator):
        return create_metric("accuracy" if last_step.is_classification else "r2", last_step)
    if not is_search(last_step):
        return create_metric(None, last_step)
    if last_step.scoring is None:
        return get_default_metric(last_step.estimator)
    metric_key = (
        last_step.refit
        if isinstance(last_step.refit, str)
        else getattr(last_step.refit, "metric", None)
    )
    scoring = last_step.scoring
    if not isinstance(scoring, str) and not callable(scoring):
        scoring = _get_scorers_by_name(scoring).get(metric_key or "")
        if scoring is None:
            raise HarnessError(
                "the search has several metrics and refit= names none: pass scoring="
            )
    metric = create_metric(scoring, last_step)
    return (
        ScoringMetric(metric.name, SearchScorer(scoring, metric_key))
        if metric.is_full_model_required
        else metric
    )


def _build_plan(estimator: Any, parameters: Mapping[str, Any], step_cache: _StepCache) -> FitPlan:
    named_steps = list(iter_pipeline_steps(estimator))
    if len({name for name, _ in named_steps}) < len(named_steps):
        raise HarnessError("the steps of a pipeline must have different names")
    # A parameter that addresses no step, such as `steps` itself, may have changed any of them.
    global_parameters = [
        key
        for key in parameters
        if not any(_is_step_parameter(key, name) for name, _ in named_steps)
    ]
    global_parameters = [
        key for key in global_parameters if not _is_skipped_step_parameter(key, parameters)
    ]
    steps = []
    for position, (name, step_estimator) in enumerate(named_steps, 1):
        step_parameters = {
            parameter: value
            for parameter, value in parameters.items()
            if parameter in global_parameters or _is_step_parameter(parameter, name)
        }
        step = _get_cached_step(
            name, step_estimator, step_parameters, step_cache, is_last=position == len(named_steps)
        )
        steps.append(step)
    return FitPlan(estimator, tuple(steps), get_tags(estimator).input_tags.pairwise, parameters)


def _is_step_parameter(parameter: str, step_name: str) -> bool:
    """Return whether `parameter` configures the step, or replaces it or an enclosing pipeline."""
    return (
        not step_name
        or f"{parameter}__".startswith(f"{step_name}__")
        or step_name.startswith(f"{parameter}__")
    )


def _is_skipped_step_parameter(parameter: str, parameters: Mapping[str, Any]) -> bool:
    return not list(iter_pipeline_steps(parameters[parameter]))


def _get_cached_step(
    name: str,
    estimator: Any,
    parameters: Mapping[str, Any],
    step_cache: _StepCache,
    *,
    is_last: bool,
) -> FitPlanStep:
    def build_key(*excluded: str) -> Hashable:
        excluded_paths = {f"{name}__{parameter}" if name else parameter for parameter in excluded}
        return name, frozenset(
            (parameter_path, _compute_value_key(value))
            for parameter_path, value in parameters.items()
            if parameter_path not in excluded_paths
        )

    if (step_key := (build_key(), is_last)) not in step_cache:
        key = build_key(*estimator_traits.get_ignored_parameters(estimator))
        step = _create_step(name, estimator, key, is_last=is_last)
        if path := find_parameter_path(estimator, is_last=is_last):
            family_key = build_key(*path.parameters), path.size_parameter
            step = replace(step, path=path, family_key=family_key)
        if cache_class := find_cache_class(estimator):
            cache_key = build_key(*cache_class.free_parameters)
            step = replace(step, cache_class=cache_class, cache_key=cache_key)
        if analyzer_key := get_analyzer_key(estimator):
            step = replace(step, cache=step_cache.setdefault(analyzer_key, TokenCache()))
        step_cache[step_key] = step
    cached_step: FitPlanStep = step_cache[step_key]
    return cached_step


def _compute_value_key(value: Any) -> object:
    """Return a key that is equal only for values that are certainly the same.

    `id` is safe as the fallback, because the candidates keep their values alive.
    """
    if isinstance(value, bool | int | float | str | np.number):
        return type(value), value
    return tuple(map(_compute_value_key, value)) if type(value) is tuple else id(value)


def _create_step(name: str, estimator: Any, key: Hashable, *, is_last: bool) -> FitPlanStep:
    if is_search(estimator):
        return _create_search_step(name, estimator, key)
    step_class = FunctionStep if isinstance(estimator, FunctionEstimator) else FitPlanStep
    return step_class(
        name, estimator, key, key, estimator_traits.get_traits(estimator, is_last=is_last)
    )


def _create_search_step(name: str, search: Any, key: Hashable) -> FitPlanStep:
    traits = estimator_traits.get_traits(search, is_last=True)
    search = copy(search)
    search.refit = search.refit or True
    if not callable(search.refit) and getattr(search, "return_train_score", False):
        search.return_train_score = False
    if type(search) in (GridSearchCV, RandomizedSearchCV) and not search.return_train_score:
        candidates = _create_candidate_plans(search)
        is_pairwise = get_tags(search).input_tags.pairwise
        if all(candidate.is_pairwise == is_pairwise for candidate in candidates):
            return SharedSearchStep(
                name, search, key, key, traits, candidates, _create_search_metrics(search)
            )
    if hasattr(search, "error_score") and get_error_score(search) is None:
        search.error_score = "raise"
    return NativeSearchStep(name, search, key, key, traits)


def _create_candidate_plans(search: Any) -> tuple[FitPlan, ...]:
    if type(search) is GridSearchCV:
        grid = list(ParameterGrid(search.param_grid))
    else:
        sampler_kwargs = {
            "n_iter": search.n_iter,
            "random_state": clone(search.random_state, safe=False),
        }
        grid = list(ParameterSampler(search.param_distributions, **sampler_kwargs))
    if not grid:
        raise HarnessError("the search has no candidates")
    step_cache: _StepCache = {}
    return tuple(
        _build_plan(_configure_estimator(search.estimator, parameters), parameters, step_cache)
        for parameters in grid
    )


def _configure_estimator(estimator: Any, parameters: Mapping[str, Any]) -> Any:
    try:
        return clone(estimator).set_params(**clone(dict(parameters), safe=False))
    except (ValueError, AttributeError) as error:
        raise HarnessError(f"the search cannot set {parameters}: {error}") from error


def _create_search_metrics(search: Any) -> dict[str, ScoringMetric]:
    if search.scoring is None:
        # Candidates may replace the last step, so each uses its own `score` method.
        return {"score": ScoringMetric(get_default_metric(search).name, None)}
    if isinstance(search.scoring, str) or callable(search.scoring):
        return {"score": create_metric(search.scoring, search)}
    scorers = _get_scorers_by_name(search.scoring)
    if not callable(search.refit):
        if search.refit not in scorers:
            raise HarnessError(
                f"the search has several metrics: refit= must be one of {[*scorers]}"
            )
        scorers = {search.refit: scorers[search.refit]}
    return {key: create_metric(scoring, search) for key, scoring in scorers.items()}


def _get_scorers_by_name(scoring: Any) -> dict[str, Any]:
    return dict(scoring) if isinstance(scoring, Mapping) else {name: name for name in scoring}
