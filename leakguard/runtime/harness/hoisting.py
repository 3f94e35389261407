"""Turns the honest procedure into the naive one by hoisting each step out of the folds.

A hoisted step is fitted once, on all rows, instead of on each fold's training rows.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import indexable
from sklearn.utils.validation import check_is_fitted

from leakguard.catalog import Catalog
from leakguard.runtime.base.estimators import get_catalog_entry, is_search
from leakguard.runtime.base.folds import Fold
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.jobs import HarnessJob
from leakguard.runtime.harness.engine.planning import FunctionStep
from leakguard.runtime.harness.engine.samplers import SYNTHETIC_ROW_INDEX, find_source_indices
from leakguard.runtime.harness.engine.search import SharedSearchStep
from leakguard.runtime.harness.engine.shared_fitting import create_fold_error
from leakguard.runtime.harness.engine.sklearn_names import get_sklearn_class_name
from leakguard.runtime.harness.engine.splitting import SplitScheme, create_split_scheme
from leakguard.runtime.harness.engine.steps import (
    PIPELINE_MODULES,
    FitPlanStep,
    describe_step,
    drop_first_step,
    get_last_step,
    is_plain_pipeline,
    iter_pipeline_steps,
)

TUNING_STAGE_NAME = "tuning"
WHOLE_FUNCTION_STAGE_NAME = "the whole function"
_LABEL_FREE_KINDS = ("nothing", "statistic", "vocabulary", "screening")
_WRAPPER_CLASS_NAMES = (
    "CalibratedClassifierCV",
    "FixedThresholdClassifier",
    "StackingClassifier",
    "StackingRegressor",
    "TransformedTargetRegressor",
    "TunedThresholdClassifierCV",
    "VotingClassifier",
    "VotingRegressor",
)
_NON_FEATURE_ESTIMATOR_PARAMETERS = ("final_estimator", "transformer")


@dataclass(frozen=True, eq=False)
class HoistStage:
    """The `job` left to cross-validate after step `name` and all earlier steps are hoisted."""

    name: str
    kind: str
    uses_labels: bool
    job: HarnessJob
    scheme: SplitScheme


def iter_stages(job: HarnessJob, scheme: SplitScheme, catalog: Catalog) -> Iterator[HoistStage]:
    """Yield a stage for each step, in fit order. The last stage is the naive procedure."""
    first_step, *later_steps = job.plan.steps
    if later_steps:
        stages = _hoist_step(first_step, job, scheme, catalog)
    elif is_search(first_step.estimator):
        stages = [_hoist_tuning(first_step, job, scheme)]
    elif isinstance(first_step, FunctionStep):
        stages = [_hoist_function(job, scheme)]
    elif (base_job := _create_base_pipeline_job(job)) is not None:
        yield from iter_stages(base_job, scheme, catalog)
        return
    else:
        yield from _hoist_wrapper_steps(first_step.estimator, job, scheme, catalog)
        return
    yield from stages
    job, scheme = stages[-1].job, stages[-1].scheme
    del stages
    yield from iter_stages(job, scheme, catalog)


def _hoist_tuning(search_step: FitPlanStep, job: HarnessJob, scheme: SplitScheme) -> HoistStage:
    if (
        isinstance(search_step, SharedSearchStep)
        and (search_result := job.search_on_all_rows()) is not None
    ):
        tuned_job = replace(job, plan=search_step.candidates[search_result.best_index])
    else:
        tuned_job = job.replace_estimator(
            clone(get_last_step(job.fit_on_all_rows()).best_estimator_)
        )
    return HoistStage(
        TUNING_STAGE_NAME, type(search_step.estimator).__name__, True, tuned_job, scheme
    )


def _hoist_function(job: HarnessJob, scheme: SplitScheme) -> HoistStage:
    """Hoist a fit function.

    If it is equivalent to fitting the estimator that it returns, continue with that estimator.
    Otherwise freeze the function's model, fitted on all rows.
    """
    fitted = job.fit_on_all_rows()
    returned_model = getattr(fitted.model_, "best_estimator_", fitted.model_)
    name = getattr(fitted.function, "__name__", "function")
    if hasattr(returned_model, "__sklearn_tags__") and (
        equivalent_job := _create_equivalent_job(returned_model, fitted, job)
    ):
        return HoistStage(TUNING_STAGE_NAME, name, True, equivalent_job, scheme)
    return HoistStage(
        WHOLE_FUNCTION_STAGE_NAME,
        name,
        True,
        job.replace_estimator(FrozenEstimator(fitted)),
        scheme,
    )


def _hoist_wrapper_steps(
    wrapper: Any, job: HarnessJob, scheme: SplitScheme, catalog: Catalog
) -> Iterator[HoistStage]:
    """Freeze, one at a time, the transformers of each pipeline that `wrapper` passes `X` to."""
    if get_sklearn_class_name(wrapper) not in _WRAPPER_CLASS_NAMES:
        return
    estimator = job.plan.estimator
    prefix = f"{name}__" if (name := job.plan.steps[0].name) else ""
    for name, pipeline in wrapper.get_params().items():
        if (
            "__" in name
            or name in _NON_FEATURE_ESTIMATOR_PARAMETERS
            or not is_plain_pipeline(pipeline)
        ):
            continue
        if name == "regressor":  # It is fitted on transformed labels.
            fitted = get_last_step(job.fit_on_all_rows()).regressor_
        else:
            fitted = job.replace_estimator(clone(pipeline)).fit_on_all_rows()
        for path, step in list(iter_pipeline_steps(fitted, prefix + name))[:-1]:
            if not hasattr(step, "transform") or _has_cross_fitting(step):
                break
            estimator = clone(estimator).set_params(**{path: FrozenEstimator(step)})
            yield HoistStage(
                path,
                _format_class_names(step),
                _can_use_labels(step, catalog),
                job.replace_estimator(estimator),
                scheme,
            )


def _create_base_pipeline_job(job: HarnessJob) -> HarnessJob | None:
    """Return a job with a plain `Pipeline` in place of a subclass, if both predict identically."""
    estimator = job.plan.steps[0].estimator
    if not isinstance(estimator, Pipeline):
        return None
    base_classes = (cls for cls in type(estimator).__mro__ if cls.__module__ in PIPELINE_MODULES)
    base_pipeline = next(base_classes)(estimator.steps)
    return (
        _create_equivalent_job(base_pipeline, job.fit_on_all_rows(), job)
        if is_plain_pipeline(base_pipeline)
        else None
    )


def _create_equivalent_job(estimator: Any, original: Any, job: HarnessJob) -> HarnessJob | None:
    """Return a job for `estimator` if, fitted on all rows, it predicts exactly like `original`."""
    try:
        equivalent_job = job.replace_estimator(clone(estimator))
        predictions = [
            model.predict(deepcopy(job.dataset.X))
            for model in (equivalent_job.fit_on_all_rows(), original)
        ]
    except ValueError, TypeError, AttributeError, RuntimeError:
        return None
    return equivalent_job if np.array_equal(*predictions) else None


def _hoist_step(
    step: FitPlanStep, job: HarnessJob, scheme: SplitScheme, catalog: Catalog
) -> list[HoistStage]:
    def fit_step(dataset: Dataset, seed: int) -> tuple[Any, Dataset]:
        try:
            return step.fit_transform_dataset(dataset, seed)
        except Exception as error:
            raise create_fold_error(f"fitting {describe_step(step)} failed", error) from error

    fitted, dataset = job.run_on_all_rows(fit_step)
    dataset = dataset.replace_features(*indexable(dataset.X))
    remaining_job = replace(job, dataset=dataset).replace_estimator(
        drop_first_step(job.plan.estimator)
    )
    remaining_scheme = (
        _split_resampled_rows(fitted, job, remaining_job, scheme) if step.is_sampler else scheme
    )
    step_stage = HoistStage(
        step.name,
        _format_class_names(step.estimator),
        _can_use_labels(step.estimator, catalog),
        remaining_job,
        remaining_scheme,
    )
    return _hoist_branches(step, fitted, job, step_stage, catalog) or [step_stage]


def _hoist_branches(
    step: FitPlanStep, fitted: Any, job: HarnessJob, step_stage: HoistStage, catalog: Catalog
) -> list[HoistStage]:
    """Freeze the branches of a `ColumnTransformer` or `FeatureUnion`, one at a time.

    The last stage is `step_stage`, renamed after the remaining branches. Return an empty list if
    `step` has no fitted branches.
    """
    if type(fitted) is ColumnTransformer:
        branches = fitted.named_transformers_
    elif type(fitted) is FeatureUnion:
        branches = fitted.named_transformers
    else:
        return []
    parameters = step.estimator.get_params()
    fitted_branches = {
        name: branch
        for name, branch in branches.items()
        if not isinstance(parameters[name], str) and _is_fitted(branch)
    }
    # A frozen target encoder would skip the cross-fitting that it does in `fit_transform`.
    names = sorted(fitted_branches, key=lambda name: _has_cross_fitting(fitted_branches[name]))
    frozen_names = [name for name in names[:-1] if not _has_cross_fitting(fitted_branches[name])]
    stages, estimator = [], job.plan.estimator
    for name in frozen_names:
        path, branch = f"{step.name}__{name}", fitted_branches.pop(name)
        estimator = clone(estimator).set_params(**{path: FrozenEstimator(branch)})
        stages.append(
            HoistStage(
                path,
                _format_class_names(branch),
                _can_use_labels(branch, catalog),
                job.replace_estimator(estimator),
                step_stage.scheme,
            )
        )
    if not fitted_branches:
        return []
    last_stage = replace(
        step_stage,
        name=" + ".join(f"{step.name}__{name}" for name in fitted_branches),
        kind=", ".join(map(_format_class_names, fitted_branches.values())),
        uses_labels=any(_can_use_labels(branch, catalog) for branch in fitted_branches.values()),
    )
    return [*stages, last_stage]


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError, TypeError, AttributeError:
        return False
    return True


def _iter_leaf_estimators(estimator: Any) -> Iterator[Any]:
    for _, step in iter_pipeline_steps(estimator):
        if type(step) in (ColumnTransformer, FeatureUnion):
            branches = getattr(step, "transformers", None) or step.transformer_list
            for branch in (*(entry[1] for entry in branches), getattr(step, "remainder", "drop")):
                yield from () if isinstance(branch, str) else _iter_leaf_estimators(branch)
        else:
            yield step


def _format_class_names(estimator: Any) -> str:
    return ", ".join(type(step).__name__ for _, step in iter_pipeline_steps(estimator))


def _has_cross_fitting(estimator: Any) -> bool:
    return any(isinstance(leaf, TargetEncoder) for leaf in _iter_leaf_estimators(estimator))


def _can_use_labels(estimator: Any, catalog: Catalog) -> bool:
    """Return whether fitting `estimator` may use labels. True for a step with no catalog entry."""
    entries = (get_catalog_entry(type(leaf), catalog) for leaf in _iter_leaf_estimators(estimator))
    return not all(
        entry is not None and entry.kind == "transformer" and entry.learns in _LABEL_FREE_KINDS
        for entry in entries
    )


def _split_resampled_rows(
    sampler: Any, original_job: HarnessJob, resampled_job: HarnessJob, scheme: SplitScheme
) -> SplitScheme:
    """Split the resampled rows with the original splitter where possible, as naive code would.

    Folds with fixed row indices keep their rows, and the added rows join every training set.
    """
    splitter, dataset = scheme.splitter, resampled_job.dataset
    has_fixed_indices = (
        isinstance(splitter, list | PredefinedSplit) or original_job.dataset.is_time_ordered
    )
    fold_count = len(scheme.folds)
    if (
        not has_fixed_indices
        and splitter.get_n_splits(dataset.X, dataset.y, dataset.groups) == fold_count
    ):
        return create_split_scheme(
            splitter,
            dataset,
            is_classification=original_job.is_classification,
            seed=original_job.seed,
        )
    source_indices = find_source_indices(sampler, original_job.dataset, dataset)
    added_mask = np.ones(len(source_indices), dtype=bool)
    added_mask[np.unique(source_indices, return_index=True)[1]] = False
    added_mask |= source_indices == SYNTHETIC_ROW_INDEX
    folds = [
        Fold(
            np.flatnonzero(added_mask | np.isin(source_indices, train)),
            np.flatnonzero(~added_mask & np.isin(source_indices, test)),
        )
        for train, test in scheme.folds
    ]
    return replace(scheme, folds=folds)
