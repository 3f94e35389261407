"""Scores a fitted plan as scikit-learn's scorers would. Higher is always better."""

import math
import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer, get_scorer_names

from leakguard.catalog.metrics import MetricProperties, get_metric
from leakguard.runtime.base.errors import FoldError, HarnessError
from leakguard.runtime.base.estimators import (
    get_score_function,
    get_scorer_kwargs,
    get_scorer_sign,
    is_search,
    is_standard_scorer,
)
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.fast_metrics import FAST_METRICS
from leakguard.runtime.harness.engine.shared_fitting import FittedPlan, Sharing
from leakguard.runtime.harness.engine.sklearn_names import get_sklearn_qualname
from leakguard.runtime.harness.engine.steps import get_last_step, is_weight_declined

_RANKING_FUNCTION_NAMES = ("roc_auc_score", "average_precision_score")
_METRICS_BY_SCORE_METHOD = {
    "ClassifierMixin.score": "accuracy",
    "KNeighborsClassifier.score": "accuracy",
    "DummyClassifier.score": "accuracy",
    "RegressorMixin.score": "r2",
    "DummyRegressor.score": "r2",
}


@dataclass(frozen=True, eq=False)
class ScoringMetric:
    name: str
    scorer: Any
    """None means the model's own `score` method."""
    is_builtin: bool = False
    label: str = ""
    """Its key, if `scoring` was a dict."""

    @property
    def is_full_model_required(self) -> bool:
        """Whether the scorer is custom, and so may read any step and the untransformed rows."""
        return self.scorer is not None and not is_standard_scorer(self.scorer)

    @property
    def sharing(self) -> Sharing:
        return Sharing.MODELS if self.is_full_model_required else Sharing.PREDICTIONS

    @cached_property
    def properties(self) -> MetricProperties:
        """The catalog's properties for a metric of scikit-learn. Any other has no `task`."""
        if self.is_builtin:
            return get_metric(self.name)
        if self._has_sklearn_function():
            name = get_score_function(self.scorer).__name__
            prefix = "neg_" if get_scorer_sign(self.scorer) < 0 else ""
            average = get_scorer_kwargs(self.scorer).get("average", "binary")
            return get_metric(prefix + name + ("" if average == "binary" else f"_{average}"))
        return MetricProperties(support="rarest class")

    @property
    def positive_label(self) -> Any:
        kwargs = get_scorer_kwargs(self.scorer) if is_standard_scorer(self.scorer) else {}
        return kwargs.get("pos_label", 1)

    @property
    def can_pool_predictions(self) -> bool:
        """Whether the predictions of several models can be scored together.

        A ranking metric cannot: leaving out a positive row lowers that model's scores, so a model
        without information would get an AUC near 0.
        """
        has_known_input = self.is_builtin or is_standard_scorer(self.scorer)
        function_name = getattr(get_score_function(self.scorer), "__name__", "")
        return has_known_input and function_name not in _RANKING_FUNCTION_NAMES

    def _has_sklearn_function(self) -> bool:
        function = get_score_function(self.scorer)
        return is_standard_scorer(self.scorer) and bool(get_sklearn_qualname(function))

    def get_scoring_inputs(self, fitted_plan: FittedPlan) -> tuple[Any, Dataset]:
        """Return the model to score, and the test rows in the form that it accepts."""
        model, dataset = (
            (fitted_plan.model, fitted_plan.raw_test)
            if self.is_full_model_required
            else (fitted_plan.steps[-1], fitted_plan.test)
        )
        assert dataset is not None
        if self.is_full_model_required or not fitted_plan.plan.steps[-1].traits.preserves_input:
            dataset = deepcopy(dataset)
        return model, dataset

    def score_fit(self, fitted_plan: FittedPlan) -> float:
        return self.compute_finite_score(*self.get_scoring_inputs(fitted_plan))

    def compute_score(self, model: Any, dataset: Dataset) -> Any:
        """Return the scorer's result unchanged: a number, or a dict of numbers."""
        while self.scorer is None and is_search(model) and model.scoring is None:
            # Unlike the search's, its `score` accepts `sample_weight`.
            model = model.best_estimator_
        consumer = model if self.scorer is None else self.scorer
        if dataset.weights is not None and is_weight_declined(consumer, "score"):
            dataset = replace(dataset, weights=None)
        name = (
            get_score_method_metric(model)
            if self.scorer is None
            else self.name
            if self.is_builtin
            else ""
        )
        if name in FAST_METRICS and dataset.weights is None:
            y = np.asarray(dataset.y)
            if y.ndim == 1 and (score := FAST_METRICS[name](model, dataset.X, y)) is not None:
                return score
        arguments = (dataset.X,) if dataset.y is None else (dataset.X, dataset.y)
        weight_kwargs = {} if dataset.weights is None else {"sample_weight": dataset.weights}
        if self.scorer is None:
            return model.score(*arguments, **weight_kwargs)
        return self.scorer(model, *arguments, **weight_kwargs)

    def compute_finite_score(self, model: Any, dataset: Dataset) -> float:
        """Return the score, or raise `FoldError` if it is undefined.

        In that case scikit-learn would return NaN, or warn and substitute a value.
        """
        error_prefix = f"{self.name} is undefined on {_describe_labels(dataset)}"
        if self.is_builtin and self.name == "r2" and _has_constant_labels(dataset):
            raise FoldError(f"{error_prefix}: score an error such as 'neg_mean_squared_error'")
        if self.is_builtin and self.name == "balanced_accuracy" and _has_constant_labels(dataset):
            raise FoldError(f"{error_prefix}: use fewer folds, or stratified folds")
        with warnings.catch_warnings():
            warnings.simplefilter("error", UndefinedMetricWarning)
            warnings.filterwarnings("error", "No positive class found")
            try:
                score = self.compute_score(model, dataset)
            except UserWarning as warning:
                raise FoldError(f"{error_prefix}: {warning}") from warning
        if isinstance(score, dict) or np.size(score) != 1:
            raise FoldError(f"scoring must return one number, not {score!r}")
        if not math.isfinite(number := float(np.asarray(score, dtype=float).item())):
            raise FoldError(f"{error_prefix}: the scorer returned {number}")
        return number


@dataclass(frozen=True)
class SearchScorer:
    """A search's custom scorer, applied as the search's `score` method would apply it."""

    scorer: Any
    metric_key: str | None
    """The key of the score to use if `scorer` returns a dict."""

    def __call__(self, model: Any, *arguments: Any, **weight_kwargs: Any) -> Any:
        if is_search(model):
            model = model.best_estimator_
        elif is_search(get_last_step(model)):
            return model.score(*arguments, **weight_kwargs)
        score = self.scorer(model, *arguments, **weight_kwargs)
        return (
            score[self.metric_key]
            if isinstance(score, dict) and self.metric_key in score
            else score
        )


def get_first_scoring(scoring: Any) -> Any:
    if isinstance(scoring, Mapping):
        scoring = list(scoring.values())
    return next(iter(scoring), None) if isinstance(scoring, list | tuple) else scoring


def create_metrics(scoring: Any, model: Any) -> list[ScoringMetric]:
    """Return one metric, or one for each entry if `scoring` is a list, tuple or dict."""
    if isinstance(scoring, Mapping):
        metrics = [
            replace(create_metric(scorer, model), label=str(label))
            for label, scorer in scoring.items()
        ]
    else:
        scorers = scoring if isinstance(scoring, list | tuple) else [scoring]
        metrics = [create_metric(scorer, model) for scorer in scorers]
    names = [metric.label or metric.name for metric in metrics]
    if not names or len(set(names)) < len(names):
        raise HarnessError(
            f"scoring must have metrics with distinct names, not {names}: use a dict"
        )
    return metrics


def create_metric(scoring: Any, model: Any) -> ScoringMetric:
    """Return the metric for `scoring`, or for the last step's `model.score` if that is None."""
    if scoring is None:
        if not hasattr(model, "score"):
            raise HarnessError(f"{type(model).__name__} has no score method: pass scoring=")
        return ScoringMetric(
            get_score_method_metric(model) or "score",
            None,
            is_builtin=bool(get_score_method_metric(model)),
        )
    if isinstance(scoring, str):
        if scoring not in get_scorer_names():
            raise HarnessError(
                f"{scoring!r} is not a scoring name: see sklearn.metrics.get_scorer_names()"
            )
        return ScoringMetric(scoring, get_scorer(scoring), is_builtin=True)
    if not callable(scoring):
        raise HarnessError(f"scoring must be one metric, as a name or a scorer, not {scoring!r}")
    name = getattr(get_score_function(scoring), "__name__", "score")
    if is_standard_scorer(scoring):
        return ScoringMetric(f"neg_{name}" if get_scorer_sign(scoring) < 0 else name, scoring)
    if str(getattr(scoring, "__module__", "")).startswith("sklearn.metrics.") and name != "score":
        raise HarnessError(f"{name} is a metric, not a scorer: pass make_scorer({name})")
    return ScoringMetric(name.replace("<lambda>", "score"), scoring)


def get_score_method_metric(model: Any) -> str:
    """Return the name of the metric that `model.score` computes, or "" if it is unknown."""
    return _METRICS_BY_SCORE_METHOD.get(
        get_sklearn_qualname(getattr(type(model), "score", None)), ""
    )


def _has_constant_labels(dataset: Dataset) -> bool:
    y = np.asarray(dataset.y)
    return bool((y == y[0]).all())


def _describe_labels(dataset: Dataset) -> str:
    if len(dataset) == 1:
        return "a single test row"
    is_constant = dataset.y is not None and _has_constant_labels(dataset)
    return f"{len(dataset)} test rows" + (
        " that all have one class or value" if is_constant else ""
    )
