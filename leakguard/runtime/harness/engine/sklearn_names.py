"""Identifies scikit-learn's classes by name, because importing them all slows worker start-up."""

from typing import Any

_BOOSTER_MODULES = ("xgboost.sklearn", "lightgbm.sklearn")


def get_estimator_class_name(estimator: Any) -> str:
    """Return the result of `get_sklearn_class_name`, extended to XGBoost and LightGBM."""
    cls = type(estimator)
    return cls.__name__ if cls.__module__ in _BOOSTER_MODULES else get_sklearn_class_name(estimator)


def get_sklearn_class_name(estimator: Any) -> str:
    """Return the name of the exact class of `estimator`, or "" if it is not from scikit-learn."""
    return get_sklearn_qualname(type(estimator))


def get_sklearn_qualname(definition: Any) -> str:
    is_from_sklearn = str(getattr(definition, "__module__", "")).startswith("sklearn.")
    return str(definition.__qualname__) if is_from_sklearn else ""
