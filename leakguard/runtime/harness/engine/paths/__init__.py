"""Parameter paths: one fit at a parameter's largest value yields the exact fits at the others.

`_PATHS_BY_CLASS` is keyed on the exact class, because a subclass may override behaviour that a path
relies on. This package may import `runtime.data`, `catalog`, `engine.sklearn_names` and
`engine.estimator_traits`.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial, update_wrapper
from inspect import signature
from numbers import Integral, Real
from typing import Any

from leakguard.catalog.methods import SKLEARN_PREDICT_METHODS
from leakguard.runtime.data.dataset import Dataset
from leakguard.runtime.harness.engine.estimator_traits import has_frame_output
from leakguard.runtime.harness.engine.paths import components
from leakguard.runtime.harness.engine.paths.forests import SharedVotes
from leakguard.runtime.harness.engine.paths.neighbours import SharedNeighbours
from leakguard.runtime.harness.engine.paths.ridge import SharedGram
from leakguard.runtime.harness.engine.sklearn_names import get_estimator_class_name

ModelAdjuster = Callable[[Any], bool]
"""Updates a copy of the largest model to match its new parameters. Returns False if it cannot."""


@dataclass(frozen=True)
class ParameterPath:
    size_parameter: str
    """The parameter for which only the largest value is fitted."""
    create_adjuster: Callable[[Any, Dataset], ModelAdjuster]
    """Called once, with the largest model and its training data."""
    supports_estimator: Callable[[Any], bool] = lambda estimator: True
    prediction_parameters: tuple[str, ...] = ()
    size_type: type = Integral
    supports_dataset: Callable[[Any, Dataset], bool] = lambda estimator, dataset: True
    derive_output: Callable[[Any, Any], Any | None] = lambda model, largest_output: None
    """Derives a model's `fit_transform` from the largest's, or None if `transform` equals it."""
    is_model_complete: bool = False
    """Whether a derived model has all the right attributes, not only the right output."""

    @property
    def parameters(self) -> tuple[str, ...]:
        return (self.size_parameter, *self.prediction_parameters)


class FittedPath:
    def __init__(self, largest_model: Any, dataset: Dataset) -> None:
        self._largest_model, self._path = (
            largest_model,
            _PATHS_BY_CLASS[get_estimator_class_name(largest_model)],
        )
        self._adjust_model = self._path.create_adjuster(largest_model, dataset)

    def derive_model(self, estimator: Any) -> Any | None:
        """Return the model that fitting `estimator` would give, or None if it cannot be derived."""
        model = copy(self._largest_model)
        for name in self._path.parameters:
            setattr(model, name, getattr(estimator, name))
        return (
            model
            if self._adjust_model(model)
            or get_size_value(estimator) == get_size_value(self._largest_model)
            else None
        )


def _create_truncation_factory(*attributes: str) -> Callable[[Any, Dataset], ModelAdjuster]:
    def adjust_model(model: Any) -> bool:
        for name in attributes:
            setattr(model, name, getattr(model, name)[: get_size_value(model)])
        return True

    return lambda largest_model, dataset: adjust_model


def _create_prediction_limit_factory(
    get_limit_kwargs: Callable[[int], dict[str, Any]],
) -> Callable[[Any, Dataset], ModelAdjuster]:
    def adjust_model(largest_model: Any, model: Any) -> bool:
        for name in SKLEARN_PREDICT_METHODS:
            if method := getattr(largest_model, name, None):
                limited_method = partial(method, **get_limit_kwargs(get_size_value(model)))
                setattr(model, name, update_wrapper(limited_method, method))
        return True

    return lambda largest_model, dataset: partial(adjust_model, largest_model)


def _is_plain_xgboost(model: Any) -> bool:
    """Return whether a model with fewer trees is certain to be a prefix of `model`.

    DART reweights earlier trees, and extra keyword arguments or callbacks have unknown effects.
    """
    return model.booster in (None, "gbtree") and not (
        model.callbacks or model.early_stopping_rounds or getattr(model, "kwargs", None)
    )


def _is_plain_lightgbm(model: Any) -> bool:
    extra_parameters = model.get_params().keys() - signature(type(model)).parameters.keys()
    return bool(model.boosting_type == "gbdt" and extra_parameters <= {"verbose", "verbosity"})


# A selector ranks the features in `fit`, and applies `k` or `percentile` only in `transform`.
_RANKING_ADJUSTER_FACTORY = _create_truncation_factory()
# An ensemble draws its members' seeds sequentially, so a small one is a prefix of a large one.
_ENSEMBLE_PATH = ParameterPath("n_estimators", _create_truncation_factory("estimators_"))
_WEIGHTED_ENSEMBLE_PATH = ParameterPath(
    "n_estimators", _create_truncation_factory("estimators_", "estimator_weights_")
)
_ITERATION_PATH = ParameterPath("max_iter", _create_truncation_factory("_predictors"))
_FOREST_PATH = ParameterPath(
    "n_estimators", lambda largest_model, dataset: SharedVotes(largest_model)
)
_XGBOOST_PATH = ParameterPath(
    "n_estimators",
    _create_prediction_limit_factory(lambda size: {"iteration_range": (0, size)}),
    _is_plain_xgboost,
)
_LIGHTGBM_PATH = ParameterPath(
    "n_estimators",
    _create_prediction_limit_factory(lambda size: {"num_iteration": size}),
    _is_plain_lightgbm,
)
_NEIGHBOURS_PATH = ParameterPath(
    "n_neighbors",
    lambda largest_model, dataset: SharedNeighbours(largest_model),
    supports_estimator=lambda model: model.weights in ("uniform", "distance"),
    prediction_parameters=("weights",),
)
_PATHS_BY_CLASS = {
    "PCA": ParameterPath(
        "n_components",
        lambda largest_model, dataset: components.truncate_components,
        supports_estimator=lambda model: model.copy is True and not has_frame_output(model),
        supports_dataset=lambda model, dataset: components.has_complete_decomposition(
            model, getattr(dataset.X, "shape", None)
        ),
        derive_output=components.slice_scores,
    ),
    "SelectKBest": ParameterPath("k", _RANKING_ADJUSTER_FACTORY, is_model_complete=True),
    "SelectPercentile": ParameterPath(
        "percentile",
        _RANKING_ADJUSTER_FACTORY,
        supports_estimator=lambda model: model.percentile <= 100,
        size_type=Real,
        is_model_complete=True,
    ),
    "RandomForestClassifier": _FOREST_PATH,
    "RandomForestRegressor": _FOREST_PATH,
    "ExtraTreesClassifier": _FOREST_PATH,
    "ExtraTreesRegressor": _FOREST_PATH,
    "GradientBoostingClassifier": _ENSEMBLE_PATH,
    "GradientBoostingRegressor": _ENSEMBLE_PATH,
    "AdaBoostClassifier": _WEIGHTED_ENSEMBLE_PATH,
    "HistGradientBoostingClassifier": _ITERATION_PATH,
    "HistGradientBoostingRegressor": _ITERATION_PATH,
    "XGBClassifier": _XGBOOST_PATH,
    "XGBRegressor": _XGBOOST_PATH,
    "LGBMClassifier": _LIGHTGBM_PATH,
    "LGBMRegressor": _LIGHTGBM_PATH,
    "KNeighborsClassifier": _NEIGHBOURS_PATH,
    "KNeighborsRegressor": _NEIGHBOURS_PATH,
    "Ridge": ParameterPath(
        "alpha",
        SharedGram,
        supports_estimator=lambda model: (
            model.solver in ("auto", "cholesky") and not model.positive
        ),
        size_type=Real,
    ),
}


def find_parameter_path(estimator: Any, *, is_last: bool) -> ParameterPath | None:
    """Return the path of `estimator`, or None if it has none.

    An invalid size also gives None, so that the estimator's own `fit` raises the error.
    """
    path = _PATHS_BY_CLASS.get(get_estimator_class_name(estimator))
    if path is None or not isinstance(get_size_value(estimator), path.size_type):
        return None
    if is_last and hasattr(estimator, "transform") and not path.is_model_complete:
        return None  # `PCA.score` reads the variance of the discarded components.
    return path if get_size_value(estimator) > 0 and path.supports_estimator(estimator) else None


def get_size_value(estimator: Any) -> Any:
    return getattr(estimator, _PATHS_BY_CLASS[get_estimator_class_name(estimator)].size_parameter)
