"""Identifies the copies, clones and conversions that can be skipped for an estimator."""

import re
from dataclasses import dataclass
from inspect import signature
from types import FunctionType
from typing import Any

import numpy as np
from sklearn import get_config

from leakguard.runtime.harness.engine.sklearn_names import get_sklearn_class_name

_IMMUTABLE_TYPES = (type(None), int, float, str, np.generic, range, slice)
_FLAT_VALUE_TYPES = (*_IMMUTABLE_TYPES, FunctionType)
_TRUSTED_PACKAGES = ("sklearn", "imblearn", "lightgbm", "xgboost", "numpy", "scipy")
_COPY_PARAMETER_PATTERN = re.compile(r"(^|__)copy")
_ARRAY_INPUT_MODULES = (
    "sklearn.discriminant_analysis",
    "sklearn.ensemble._forest",
    "sklearn.linear_model.",
    "sklearn.naive_bayes",
    "sklearn.neighbors.",
    "sklearn.preprocessing._data",
    "sklearn.svm.",
    "sklearn.tree.",
)
# For each class, a parameter and the values of it with which `random_state` has no effect.
_DETERMINISTIC_SETTINGS = {
    "ElasticNet": ("selection", ("cyclic",)),
    "Lasso": ("selection", ("cyclic",)),
    "LogisticRegression": ("solver", ("lbfgs", "newton-cg", "newton-cholesky")),
    "NuSVC": ("probability", (False, "deprecated")),
    "PCA": ("svd_solver", ("full", "covariance_eigh")),
    "Ridge": ("solver", ("auto", "cholesky", "svd")),
    "SVC": ("probability", (False, "deprecated")),
}
_IGNORED_PARAMETERS_BY_KERNEL = {
    "linear": ("gamma", "degree", "coef0"),
    "rbf": ("degree", "coef0"),
    "sigmoid": ("degree",),
}


def get_ignored_parameters(estimator: Any) -> tuple[str, ...]:
    """Return the parameters of `estimator` that have no effect, given its other parameters."""
    if get_sklearn_class_name(estimator) in ("SVC", "SVR", "NuSVC", "NuSVR"):
        return _IGNORED_PARAMETERS_BY_KERNEL.get(str(estimator.kernel), ())
    return ()


@dataclass(frozen=True)
class EstimatorTraits:
    """Properties of an estimator that permit optimisations. The defaults permit none."""

    preserves_input: bool = False
    """It does not mutate its input, so the input need not be copied."""
    is_flat: bool = False
    """It holds no object that `fit` could mutate, so a shallow copy is equivalent to a clone."""
    converts_to_array: bool = False
    """It converts a DataFrame to an array before anything else, and never uses the column names."""
    is_deterministic: bool = False
    """Its fit does not depend on the seed of the fold."""


def get_traits(estimator: Any, *, is_last: bool) -> EstimatorTraits:
    if not hasattr(estimator, "get_params") or not _is_input_preserved(estimator):
        return EstimatorTraits()
    module = type(estimator).__module__
    values = estimator.get_params(deep=False).values()
    is_flat = module.startswith("sklearn.") and all(
        isinstance(value, _FLAT_VALUE_TYPES) for value in values
    )
    # A step configured to return DataFrames takes their column names from its input.
    converts_to_array = (
        is_flat
        and module.startswith(_ARRAY_INPUT_MODULES)
        and (is_last or not has_frame_output(estimator))
    )
    return EstimatorTraits(
        preserves_input=True,
        is_flat=is_flat,
        converts_to_array=converts_to_array,
        is_deterministic=_is_deterministic(estimator),
    )


def has_frame_output(estimator: Any) -> bool:
    is_configured = hasattr(estimator, "_sklearn_output_config")
    return is_configured or get_config()["transform_output"] != "default"


def _is_input_preserved(value: Any) -> bool:
    """Return whether `value` contains only trusted library code and no `copy=False` parameter."""
    if isinstance(value, list | tuple):
        return all(map(_is_input_preserved, value))
    if isinstance(value, dict):
        is_in_place = any(
            _COPY_PARAMETER_PATTERN.search(str(key)) and value[key] is not True for key in value
        )
        return not is_in_place and all(map(_is_input_preserved, value.values()))
    if isinstance(value, _IMMUTABLE_TYPES):
        return True
    definition = value if isinstance(value, FunctionType | type) else type(value)
    if str(definition.__module__).partition(".")[0] not in _TRUSTED_PACKAGES:
        return False
    is_estimator = definition is not value and hasattr(value, "get_params")
    return not is_estimator or _is_input_preserved(value.get_params(deep=False))


def _is_deterministic(value: Any) -> bool:
    """Return whether `value`, which is trusted library code, never uses the global generator."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_deterministic, value.values() if isinstance(value, dict) else value))
    if isinstance(value, FunctionType):
        return "random_state" not in signature(value).parameters
    if isinstance(value, (*_IMMUTABLE_TYPES, type, np.ndarray, np.random.RandomState)):
        return True
    if not hasattr(value, "get_params"):
        return False
    parameters = value.get_params(deep=False)
    name, values = _DETERMINISTIC_SETTINGS.get(get_sklearn_class_name(value), ("", ()))
    is_unseeded = parameters.get("random_state", 0) is None and parameters.get(name) not in values
    return not is_unseeded and _is_deterministic(parameters)


def is_numpy_backed_series(values: Any) -> bool:
    return hasattr(values, "iloc") and values.ndim == 1 and isinstance(values.dtype, np.dtype)


def is_float_frame_pair(train: Any, test: Any) -> bool:
    """Return whether both are float64 DataFrames with equal columns that scikit-learn accepts."""
    if not all(hasattr(frame, "iloc") and frame.ndim == 2 for frame in (train, test)):
        return False
    names = train.columns
    if not (names.equals(test.columns) and names.is_unique and len(set(map(type, names))) == 1):
        return False
    return {*train.dtypes, *test.dtypes} == {np.dtype(np.float64)}
