"""An estimator as a flat list of steps, each of which can be fitted separately."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import copy, deepcopy
from dataclasses import KW_ONLY, dataclass, field
from inspect import Parameter, signature
from typing import Any

from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.estimators import is_search
from leakguard.runtime.base.seeds import derive_seed, set_global_seed
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.estimator_traits import EstimatorTraits
from leakguard.runtime.harness.engine.fit_caches.base import FitCache
from leakguard.runtime.harness.engine.inner_splits import (
    has_internal_validation,
    precompute_inner_folds,
)
from leakguard.runtime.harness.engine.paths import ParameterPath
from leakguard.runtime.harness.engine.samplers import build_resampled_dataset

PIPELINE_MODULES = ("sklearn.pipeline", "imblearn.pipeline")


@dataclass(frozen=True, eq=False)
class FitPlanStep:
    """One step of a plan. Steps with an equal `key` give the same model on the same rows."""

    name: str
    estimator: Any
    key: Hashable
    family_key: Hashable
    """Equal for steps that differ only along a `paths.ParameterPath`."""
    traits: EstimatorTraits
    _: KW_ONLY
    path: ParameterPath | None = None
    cache_class: type[FitCache] | None = None
    cache_key: Hashable = None
    """Equal for steps that can share an instance of `cache_class` on one training set."""
    cache: FitCache | None = None

    @property
    def is_sampler(self) -> bool:
        return hasattr(self.estimator, "fit_resample") and not hasattr(self.estimator, "transform")

    @property
    def is_seed_required(self) -> bool:
        """Whether the estimator would draw from the global generator.

        `random_state=None` means that only in scikit-learn and imbalanced-learn. In XGBoost it
        means the seed 0.
        """
        is_unseeded = getattr(self.estimator, "random_state", 0) is None
        return is_unseeded and type(self.estimator).__module__.startswith(("sklearn.", "imblearn."))

    def fit_estimator(self, dataset: Dataset, seed: int, *, is_last: bool = True) -> Any:
        if self._can_separate_copies(dataset):
            return self._fit_distinct_rows(dataset.convert_copies_to_weights(), seed)
        model = self._create_seeded_estimator(dataset, seed)
        with self._use_cache(model):
            model.fit(
                *self._get_fit_arguments(dataset),
                **self._get_weight_arguments(dataset, is_last=is_last),
            )
        return model

    def fit_transform_dataset(self, dataset: Dataset, seed: int) -> tuple[Any, Dataset]:
        """Fit as a non-final pipeline step, and return the model and the next step's input."""
        has_fit_transform = hasattr(self.estimator, "fit_transform")
        needs_separate_transform = not has_fit_transform or self._can_separate_copies(dataset)
        if needs_separate_transform and not self.is_sampler:
            model = self.fit_estimator(dataset, seed, is_last=False)
            return model, self.transform_dataset(model, dataset)
        model = self._create_seeded_estimator(dataset, seed)
        arguments = self._get_fit_arguments(dataset)
        weight_kwargs = self._get_weight_arguments(dataset, is_last=False)
        if self.is_sampler:
            return model, build_resampled_dataset(
                model, dataset, *model.fit_resample(*arguments, **weight_kwargs)
            )
        with self._use_cache(model):
            return model, dataset.replace_features(model.fit_transform(*arguments, **weight_kwargs))

    def transform_dataset(self, model: Any, dataset: Dataset) -> Dataset:
        if self.is_sampler:
            return dataset
        with self._use_cache(model):
            return dataset.replace_features(model.transform(self.copy_input_if_needed(dataset.X)))

    def _use_cache(self, model: Any) -> AbstractContextManager[None]:
        return nullcontext() if self.cache is None else self.cache.override_method(model)

    def copy_input_if_needed(self, values: Any) -> Any:
        """Return `values`, which other steps share, or a copy if this step might mutate them."""
        return values if self.traits.preserves_input else deepcopy(values)

    def _can_separate_copies(self, dataset: Dataset) -> bool:
        return dataset.has_copies() and has_internal_validation(self.estimator, len(dataset))

    def _fit_distinct_rows(self, dataset: Dataset, seed: int) -> Any:
        model = self._create_seeded_estimator(dataset, seed)
        if getattr(model, "early_stopping", None) == "auto":
            model.early_stopping = True  # "auto" would enable it if the copies were counted.
        try:
            model.fit(
                *self._get_fit_arguments(dataset),
                **self._get_weight_arguments(dataset, is_last=True),
            )
        except (TypeError, ValueError) as error:
            raise HarnessError(
                "the estimator holds out its own rows for early stopping, so copies of a row were "
                f"passed to it as sample_weight: {error}"
            ) from error
        return model

    def _create_seeded_estimator(self, dataset: Dataset, seed: int) -> Any:
        step_seed = derive_seed(seed, self.name)
        set_global_seed(step_seed)
        model = copy(self.estimator) if self.traits.is_flat else clone(self.estimator, safe=False)
        if self.is_seed_required and not self.traits.is_deterministic:
            model.random_state = step_seed  # Threads would share the global generator.
        has_split_constraints = (
            dataset.groups is not None
            or dataset.original_indices is not None
            or dataset.is_time_ordered
        )
        can_split = hasattr(model, "cv") or not self.traits.is_flat
        if is_search(model) or (has_split_constraints and can_split):
            precompute_inner_folds(model, dataset, seed)
        return model

    def _get_fit_arguments(self, dataset: Dataset) -> tuple[Any, ...]:
        return (
            (self.copy_input_if_needed(dataset.X),)
            if dataset.y is None
            else (self.copy_input_if_needed(dataset.X), self.copy_input_if_needed(dataset.y))
        )

    def _get_weight_arguments(self, dataset: Dataset, *, is_last: bool) -> dict[str, Any]:
        if dataset.weights is None or is_weight_declined(self.estimator, "fit"):
            return {}
        if is_last:
            return {_get_weight_parameter(self.estimator): dataset.weights.copy()}
        is_routing_enabled = get_config()["enable_metadata_routing"]
        if is_routing_enabled and get_routing_for_object(self.estimator).consumes(
            "fit", ["sample_weight"]
        ):
            return {"sample_weight": dataset.weights.copy()}
        return {}


def is_weight_declined(consumer: Any, method_name: str) -> bool:
    """Return whether an estimator or scorer declines `sample_weight` in metadata routing."""
    if not get_config()["enable_metadata_routing"]:
        return False
    method_request = getattr(get_routing_for_object(consumer), method_name, None)
    return getattr(method_request, "requests", {}).get("sample_weight") not in (None, True)


def _get_weight_parameter(estimator: Any) -> str:
    if not get_config()["enable_metadata_routing"]:
        if is_search(estimator):
            return _get_weight_parameter(estimator.estimator)
        if isinstance(estimator, Pipeline):
            name, last_step = estimator.steps[-1]
            return f"{name}__{_get_weight_parameter(last_step)}"
    parameters = signature(estimator.fit).parameters.values()
    if not any(
        parameter.name == "sample_weight" or parameter.kind is Parameter.VAR_KEYWORD
        for parameter in parameters
    ):
        raise HarnessError(f"{type(estimator).__name__} takes no sample_weight")
    return "sample_weight"


@dataclass(frozen=True, eq=False)
class FitPlan:
    """An unfitted `estimator`, and the sequence of steps that is equivalent to fitting it."""

    estimator: Any
    steps: tuple[FitPlanStep, ...]
    is_pairwise: bool
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The parameters that a search set to create this candidate."""
    wrap_in_search: Callable[[Any], Any] | None = None
    """Wraps the fitted estimator in the fitted search that selected it."""

    def assemble_model(self, fitted_steps: tuple[Any, ...]) -> Any:
        """Return the object that `estimator.fit` would have returned."""
        model = _replace_steps(self.estimator, iter(fitted_steps))
        return model if self.wrap_in_search is None else self.wrap_in_search(model)


def is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def is_plain_pipeline(estimator: Any) -> bool:
    """Return whether `estimator` is a pipeline whose `fit` only fits its steps in order."""
    if not isinstance(estimator, Pipeline) or type(estimator).__module__ not in PIPELINE_MODULES:
        return False
    return bool(estimator.steps) and not is_passthrough(estimator.steps[-1][1])


def iter_pipeline_steps(estimator: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf step with its name as `set_params` addresses it."""
    if is_plain_pipeline(estimator):
        for step_name, step in estimator.steps:
            yield from iter_pipeline_steps(step, f"{name}__{step_name}" if name else step_name)
    elif not is_passthrough(estimator):
        yield name, estimator


def get_last_step(estimator: Any) -> Any:
    return list(iter_pipeline_steps(estimator))[-1][1]


def _replace_steps(estimator: Any, fitted_steps: Iterator[Any]) -> Any:
    if not is_plain_pipeline(estimator):
        return estimator if is_passthrough(estimator) else next(fitted_steps)
    pipeline = copy(estimator)
    pipeline.steps = [(name, _replace_steps(step, fitted_steps)) for name, step in estimator.steps]
    return pipeline


def drop_first_step(pipeline: Any) -> Any:
    """Return a copy of a plain `pipeline` without the first step of `iter_pipeline_steps`."""
    (name, first_step), *later_steps = (
        step for step in pipeline.steps if not is_passthrough(step[1])
    )
    if len(list(iter_pipeline_steps(first_step))) > 1:
        later_steps.insert(0, (name, drop_first_step(first_step)))
    remaining = copy(pipeline)
    remaining.steps = later_steps
    return remaining


def describe_step(step: FitPlanStep) -> str:
    class_name = type(step.estimator).__name__
    return f"step {step.name!r} ({class_name})" if step.name else class_name
