"""Introspection of estimators and scorers, including the private attributes of scorers."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.metrics import make_scorer

from leakguard.catalog import Catalog, Entry

_STEP_LIST_ATTRIBUTES = ("steps", "transformers_", "transformer_list", "transformers")
_WRAPPED_ESTIMATOR_ATTRIBUTES = ("best_estimator_", "estimator", "regressor")
_COMPONENT_ATTRIBUTES = (*_STEP_LIST_ATTRIBUTES, *_WRAPPED_ESTIMATOR_ATTRIBUTES)
# `TunedThresholdClassifierCV` has all of these except `error_score`, and no `best_estimator_`.
_SEARCH_PARAMETERS = ("estimator", "cv", "refit", "scoring", "error_score")
_CATALOGUED_METHODS = ("fit", "split")
_STANDARD_SCORER_TYPE = type(make_scorer(max))


def get_instance_state(estimator: object) -> Mapping[str, Any]:
    """Return the instance attributes of `estimator` without evaluating its properties."""
    return getattr(estimator, "__dict__", {})


def is_search(estimator: object) -> bool:
    """Return whether `estimator` has the parameters of `GridSearchCV`.

    No property of `estimator` is evaluated.
    """
    state, cls = get_instance_state(estimator), type(estimator)
    return all(name in state or hasattr(cls, name) for name in _SEARCH_PARAMETERS)


def has_search_result(estimator: object) -> bool:
    """Return whether fitting selected hyperparameters, even if `estimator` fails `is_search`."""
    return hasattr(estimator, "best_params_")


def get_steps(estimator: object) -> list[Any]:
    """Return the estimators in a `Pipeline`, `FeatureUnion` or `ColumnTransformer`."""
    state = get_instance_state(estimator)
    for name in _STEP_LIST_ATTRIBUTES:
        if name in state and isinstance(steps := state[name], list | tuple):
            estimators = (
                step[1] for step in steps if isinstance(step, tuple | list) and len(step) > 1
            )
            return [step for step in estimators if hasattr(step, "fit")]
    return []


def iter_components(estimator: object) -> Iterator[Any]:
    """Yield `estimator` and its nested estimators, outermost first, so the final model is last."""
    yield estimator
    state = get_instance_state(estimator)
    if not state.keys().isdisjoint(_COMPONENT_ATTRIBUTES):
        wrapped = [
            state[name] for name in _WRAPPED_ESTIMATOR_ATTRIBUTES if hasattr(state.get(name), "fit")
        ]
        for component in get_steps(estimator) or wrapped[:1]:
            yield from iter_components(component)


def get_catalog_entry(cls: type, catalog: Catalog) -> Entry | None:
    """Return the entry for `cls`, or for the base whose `fit` and `split` it inherits."""
    for base in cls.__mro__:
        # A project's entry names the public module: `sklearn.svm`, not `sklearn.svm._classes`.
        public_name = f"{base.__module__.partition('._')[0]}.{base.__name__}"
        name = f"{base.__module__}.{base.__name__}"
        if entry := catalog.get_user_entry(public_name) or catalog.get_entry(name):
            return entry
        if not vars(base).keys().isdisjoint(_CATALOGUED_METHODS):
            break
    return None


def is_metric_scorer(scorer: object) -> bool:
    """Return whether `scorer` wraps a metric function, as the result of `make_scorer` does."""
    return hasattr(scorer, "_score_func")


def is_standard_scorer(scorer: object) -> bool:
    """Return whether `scorer` has the exact class that `make_scorer` returns, not a subclass."""
    return type(scorer) is _STANDARD_SCORER_TYPE


def get_score_function(scorer: object) -> Any:
    """Return the metric function that `scorer` wraps, or `scorer` itself if it wraps none."""
    return getattr(scorer, "_score_func", scorer)


def get_scorer_sign(scorer: Any) -> int:
    """Return -1 if `scorer` negates its metric function, otherwise 1."""
    return int(scorer._sign)


def get_scorer_kwargs(scorer: Any) -> dict[str, Any]:
    """Return the keyword arguments that `scorer` passes to its metric function."""
    return dict(scorer._kwargs)
