"""Fits many plans on one fold, traversing them as a prefix tree so shared steps are fitted once."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import zip_longest
from typing import Any

import numpy as np

from leakguard.runtime.base.errors import FoldError, HarnessError
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine import estimator_traits
from leakguard.runtime.harness.engine.fit_caches.base import FitCache
from leakguard.runtime.harness.engine.paths import FittedPath, get_size_value
from leakguard.runtime.harness.engine.steps import FitPlan, FitPlanStep, describe_step

_Siblings = list[tuple[FitPlanStep, list[int]]]
"""The steps of one family, each with the indices of the plans that contain it."""


@dataclass(frozen=True, eq=False)
class FittedPlan:
    """A fitted plan, with the test rows before (`raw_test`) and after (`test`) its transformers."""

    plan: FitPlan
    steps: tuple[Any, ...]
    raw_test: Dataset | None
    test: Dataset | None
    fit_seconds: float

    @property
    def model(self) -> Any:
        return self.plan.assemble_model(self.steps)


class Sharing(IntEnum):
    """What shared work must leave unchanged. Each level includes the ones below it."""

    PREDICTIONS = 0
    MODELS = 1
    FIT_TIMES = 2


@dataclass(eq=False)
class _StepFamily:
    """Steps that differ only along a `ParameterPath`. `largest_step` is fitted on first use."""

    largest_step: FitPlanStep
    path: FittedPath | None = None
    largest_output: Dataset | None = None
    has_failed: bool = False

    def derive_step(
        self, step: FitPlanStep, dataset: Dataset, seed: int, *, is_last: bool
    ) -> tuple[Any, Dataset] | None:
        """Return the result of `_fit_step`, or None if `step` needs a fit of its own."""
        if self.path is None and not self.has_failed:
            try:
                model, self.largest_output = _fit_step(
                    self.largest_step, dataset, seed, is_last=is_last
                )
            except Exception:
                self.has_failed = True  # Each step's own fit decides whether it fails too.
            else:
                self.path = FittedPath(model, dataset)
        if self.path is None or (model := self.path.derive_model(step.estimator)) is None:
            return None
        if is_last:
            return model, dataset
        assert step.path is not None and self.largest_output is not None
        output = step.path.derive_output(model, self.largest_output.X)
        if output is None:
            return model, step.transform_dataset(model, dataset)
        return model, dataset.replace_features(output)


@dataclass(frozen=True, eq=False)
class _FitBranch:
    """Plans that share `fitted_steps` and have the same next step."""

    plan_indices: list[int]
    fitted_steps: tuple[Any, ...]
    train: Dataset
    tests: Sequence[Dataset]
    fit_seconds: float = 0.0
    family: _StepFamily | None = None
    cache: FitCache | None = None


def fit_plans(
    plans: Sequence[FitPlan],
    train: Dataset,
    tests: Sequence[Dataset],
    seed: int,
    sharing: Sharing,
) -> Iterator[tuple[list[int], list[FittedPlan] | FoldError]]:
    """Yield the indices of the plans that share each distinct fit, with that fit or its error.

    A fit has one `FittedPlan` for each of `tests`, or just one if `tests` is empty. A dataset is
    released as soon as no pending branch needs it.
    """
    raw_tests = tests if sharing >= Sharing.MODELS else ()
    pending_branches = _split_branch(
        _FitBranch(list(range(len(plans))), (), train, tests), plans, sharing
    )
    del train, tests
    while pending_branches:
        branch = pending_branches.pop()
        plan = plans[branch.plan_indices[0]]
        step = plan.steps[len(branch.fitted_steps)]
        is_last = len(branch.fitted_steps) == len(plan.steps) - 1
        try:
            branch = _fit_next_step(branch, step, seed, sharing, is_last=is_last)
        except Exception as error:
            yield (
                branch.plan_indices,
                create_fold_error(f"fitting {describe_step(step)} failed", error),
            )
            continue
        if is_last:
            yield (
                branch.plan_indices,
                [
                    FittedPlan(plan, branch.fitted_steps, raw_test, test, branch.fit_seconds)
                    for raw_test, test in list(zip_longest(raw_tests, branch.tests))
                    or [(None, None)]
                ],
            )
        else:
            pending_branches += _split_branch(branch, plans, sharing)


def fit_plan(plan: FitPlan, train: Dataset, seed: int) -> Any:
    [(_, fitted_plans)] = fit_plans([plan], train, (), seed, Sharing.MODELS)
    if isinstance(fitted_plans, FoldError):
        raise fitted_plans
    return fitted_plans[0].model


def create_fold_error(context: str, error: Exception) -> FoldError:
    type_prefix = "" if isinstance(error, HarnessError) else f"{type(error).__name__}: "
    fold_error = FoldError(f"{context}: {type_prefix}{error}")
    fold_error.__cause__ = error.__cause__ if isinstance(error, FoldError) else error
    return fold_error


def _fit_step(
    step: FitPlanStep, train: Dataset, seed: int, *, is_last: bool
) -> tuple[Any, Dataset]:
    """Return the fitted step, and the training rows of the next step."""
    if is_last:
        return step.fit_estimator(train, seed), train
    return step.fit_transform_dataset(train, seed)


def _fit_next_step(
    branch: _FitBranch, step: FitPlanStep, seed: int, sharing: Sharing, *, is_last: bool
) -> _FitBranch:
    start_time = time.perf_counter()
    if branch.cache is not None or sharing is Sharing.FIT_TIMES:
        step = replace(step, cache=branch.cache)
    derived = branch.family and branch.family.derive_step(step, branch.train, seed, is_last=is_last)
    model, train = derived or _fit_step(step, branch.train, seed, is_last=is_last)
    if branch.cache is not None and sharing is Sharing.PREDICTIONS:
        branch.cache.accelerate_prediction(model)
    tests = [test if is_last else step.transform_dataset(model, test) for test in branch.tests]
    seconds = branch.fit_seconds + time.perf_counter() - start_time
    return _FitBranch(branch.plan_indices, (*branch.fitted_steps, model), train, tests, seconds)


def _split_branch(
    branch: _FitBranch, plans: Sequence[FitPlan], sharing: Sharing
) -> list[_FitBranch]:
    """Group the plans of `branch` by their next step. The branch to process first is last."""
    depth = len(branch.fitted_steps)
    families: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for plan_index in branch.plan_indices:
        steps = plans[plan_index].steps
        is_last = depth == len(steps) - 1
        step = steps[depth]
        if sharing >= Sharing.MODELS and is_last:
            families[plan_index][plan_index].append(plan_index)
        else:
            family_key = step.family_key if _can_use_path(step, branch.train, sharing) else step.key
            families[family_key, is_last][step.key].append(plan_index)
    remaining_steps = [plans[plan_index].steps[depth:] for plan_index in branch.plan_indices]
    if sharing is Sharing.PREDICTIONS and all(
        steps[0].traits.converts_to_array for steps in remaining_steps
    ):
        branch = _convert_to_arrays(
            branch, include_labels=all(len(steps) == 1 for steps in remaining_steps)
        )
    families_by_cache: dict[Hashable, list[_Siblings]] = defaultdict(list)
    for family_key, indices_by_key in families.items():
        siblings = [
            (plans[indices[0]].steps[depth], indices) for indices in indices_by_key.values()
        ]
        step = siblings[0][0]
        can_use_cache = step.cache_class is not None and sharing < Sharing.FIT_TIMES
        families_by_cache[step.cache_key if can_use_cache else (family_key,)].append(siblings)
    return [
        child
        for cache_families in families_by_cache.values()
        for child in _iter_child_branches(branch, cache_families)
    ][::-1]


def _can_use_path(step: FitPlanStep, train: Dataset, sharing: Sharing) -> bool:
    if step.path is None or not step.path.supports_dataset(step.estimator, train):
        return False
    return sharing <= (Sharing.MODELS if step.path.is_model_complete else Sharing.PREDICTIONS)


def _iter_child_branches(branch: _FitBranch, families: list[_Siblings]) -> Iterator[_FitBranch]:
    """Yield a branch for each step of `families`. If there are several, they share one cache."""
    cache, cache_class = None, families[0][0][0].cache_class
    if len(families) > 1 and cache_class is not None:
        cache = cache_class()
        families.sort(key=lambda siblings: cache_class.get_fit_order(siblings[0][0].estimator))
    for siblings in families:
        family = None
        if len(siblings) > 1:
            siblings.sort(key=lambda sibling: get_size_value(sibling[0].estimator))
            family = _StepFamily(replace(siblings[-1][0], cache=cache))
        for _, plan_indices in siblings:
            yield replace(branch, plan_indices=plan_indices, family=family, cache=cache)


def _convert_to_arrays(branch: _FitBranch, *, include_labels: bool) -> _FitBranch:
    """Convert pandas objects to arrays once, instead of in each of the next steps."""
    train, tests = branch.train, branch.tests
    if include_labels and estimator_traits.is_numpy_backed_series(train.y):
        train = replace(train, y=np.asarray(train.y))
    if tests and all(estimator_traits.is_float_frame_pair(train.X, test.X) for test in tests):
        train, *tests = (
            dataset.replace_features(np.asarray(dataset.X)) for dataset in (train, *tests)
        )
    return replace(branch, train=train, tests=tests)
