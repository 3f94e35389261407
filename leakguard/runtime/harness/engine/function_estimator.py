"""Adapts a function `fit(X, y) -> model` to the scikit-learn estimator interface."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from leakguard.catalog.metrics import get_metric
from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.data.dataset import Dataset


def _create_method_check(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self.model_, method)


class FunctionEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose `function` returns an object with `predict`, or a function of `X`."""

    def __init__(self, function: Callable[..., Any], is_classification: bool) -> None:
        self.function = function
        self.is_classification = is_classification

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.is_classification:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Any:
        fit_kwargs = {} if sample_weight is None else {"sample_weight": sample_weight}
        if groups is not None and "groups" in signature(self.function).parameters:
            fit_kwargs["groups"] = groups
        self.model_ = self.function(X, y, **fit_kwargs)
        if not hasattr(self.model_, "predict") and not callable(self.model_):
            raise HarnessError(
                "the function must return a model with predict(X), or a function of X, "
                f"not {type(self.model_).__name__}"
            )
        if self.is_classification:
            self.classes_ = np.asarray(getattr(self.model_, "classes_", np.unique(y)))
        return self

    def predict(self, X: Any) -> Any:
        return getattr(self.model_, "predict", self.model_)(X)

    @available_if(_create_method_check("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self.model_.predict_proba(X)

    @available_if(_create_method_check("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        return self.model_.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        metric = accuracy_score if self.is_classification else r2_score
        return metric(y, self.predict(X), sample_weight=sample_weight)


def wrap_function(
    function: Callable[..., Any], dataset: Dataset, scoring: Any
) -> FunctionEstimator:
    """Wrap `function` as a classifier or a regressor.

    Integer labels are classes, unless `scoring` names a regression metric or, if it is not a name,
    there are more than max(2, sqrt(n)) distinct labels.
    """
    if not dataset.has_classes():
        return FunctionEstimator(function, is_classification=False)
    if isinstance(scoring, str):
        return FunctionEstimator(
            function, is_classification=get_metric(scoring).task != "regression"
        )
    y = np.asarray(dataset.y)
    has_few_values = len(np.unique(y)) <= max(2, np.sqrt(len(y)))
    return FunctionEstimator(
        function, is_classification=has_few_values or y.dtype.kind not in "iuf"
    )
