"""Classifies estimators by their kind and by what they learn."""

import dis
import inspect
import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from leakguard.catalog import Entry, LearningKind
from leakguard.project import load_catalog
from leakguard.runtime.base.estimators import (
    get_catalog_entry,
    get_instance_state,
    get_steps,
    is_search,
    iter_components,
)
from leakguard.runtime.base.user_code import is_user_file

_KINDS_BY_SEVERITY: tuple[LearningKind, ...] = (
    "nothing", "vocabulary", "screening", "statistic", "selection", "target",
)  # fmt: skip
_NON_MEMORISING_CLASSES = frozenset(
    {"DummyClassifier", "DummyRegressor", "BaseLabelPropagation", "SelfTrainingClassifier"}
    | {"ClusterMixin", "OutlierMixin", "DensityMixin"}
)
_MAX_DEPTH = 8
_MAX_ITEMS = 8


def get_class_name(estimator: object) -> str:
    return type(estimator).__name__


def is_user_estimator(estimator: object) -> bool:
    """Return whether the `fit` method of `estimator` is defined in user code."""
    fit = getattr(type(estimator), "fit", None)
    return isinstance(fit, FunctionType) and _is_user_function(fit)


@lru_cache(maxsize=256)
def _is_user_function(function: FunctionType) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    return is_user_file(code.co_filename)


def can_memorise_rows(model: object) -> bool:
    return _NON_MEMORISING_CLASSES.isdisjoint([base.__name__ for base in type(model).__mro__])


def is_pairwise(estimator: object) -> bool:
    """Return whether `estimator` takes a precomputed kernel or distance matrix as its `X`."""
    return any(
        isinstance(value := get_instance_state(component).get(name), str) and value == "precomputed"
        for component in iter_components(estimator)
        for name in ("kernel", "metric")
    )


def compute_fingerprint(estimator: object) -> int:
    """Hash the fitted state: equal for a copy, and almost surely different for any other fit."""
    return hash(tuple(_iter_fitted_values(estimator, depth=0)))


def _iter_fitted_values(value: Any, depth: int) -> Iterator[object]:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield np.ravel(value[:256] if value.ndim else value).tobytes()
    elif isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        for item in value[:_MAX_ITEMS]:
            yield from _iter_fitted_values(item, depth + 1)
    elif hasattr(type(value), "fit") and depth < _MAX_DEPTH:
        yield get_class_name(value)
        for name, item in sorted(get_instance_state(value).items()):
            # Nearest-neighbour models have no other fitted state.
            if not name.startswith("_") or name == "_fit_X":
                yield from _iter_fitted_values(item, depth + 1)
        # Trees store their fitted state in an extension type.
        if hasattr(type(value), "feature_importances_"):
            yield from _iter_fitted_values(getattr(value, "feature_importances_", None), depth + 1)


def can_drop_columns(estimator: object) -> bool:
    """Return whether `estimator` might drop an input column before its final model."""
    return any(
        is_user_estimator(component)
        or get_class_name(component) in ("ColumnTransformer", "FunctionTransformer")
        for component in iter_components(estimator)
    )


def classify_transformer(transformer: object, has_labels: bool) -> tuple[str, LearningKind]:
    """Return the class name and the learning kind of the step with the highest severity."""
    steps = get_steps(transformer)
    if is_search(transformer):
        steps = [get_instance_state(transformer).get("best_estimator_")]
    if steps:
        results = (classify_transformer(step, has_labels) for step in steps)
        return max(results, key=lambda result: _KINDS_BY_SEVERITY.index(result[1]))
    if get_instance_state(transformer).get("strategy") == "constant":
        return get_class_name(transformer), "nothing"
    cls: type = type(transformer)
    entry = get_estimator_entry(cls)
    if entry is None:
        return get_class_name(transformer), _classify_fitted_state(transformer, has_labels)
    # Used as a transformer, a model is a projection, supervised if it has labels.
    if entry.kind == "model":
        return get_class_name(transformer), "selection" if has_labels else "statistic"
    if entry.learns in ("selection", "target") and not has_labels:
        return get_class_name(transformer), "screening"
    return get_class_name(transformer), entry.learns


def get_estimator_entry(cls: type) -> Entry | None:
    """Return the catalog entry for `cls`, or for the class whose `fit` it inherits."""
    return _load_estimator_entry(cls, os.getcwd())  # noqa: PTH109 (`Path.cwd` is slower)


@lru_cache(maxsize=1024)
def _load_estimator_entry(cls: type, working_directory: str) -> Entry | None:
    entry = get_catalog_entry(cls, load_catalog(Path(working_directory)))
    return entry if entry and entry.kind in ("transformer", "model", "frozen") else None


def _classify_fitted_state(transformer: Any, has_labels: bool) -> LearningKind:
    """Classify a transformer that has no catalog entry by the attributes that its `fit` set."""
    fit = inspect.unwrap(type(transformer).fit)
    instructions = list(dis.get_instructions(fit)) if inspect.isfunction(fit) else []
    accessed_names = {
        instruction.argval for instruction in instructions if instruction.opname.endswith("_ATTR")
    }
    parameters = inspect.signature(type(transformer).__init__).parameters
    fitted_values = [
        value
        for name, value in get_instance_state(transformer).items()
        if not name.endswith("_in_")
        and (name.endswith("_") or name in accessed_names)
        and (name not in parameters or hasattr(value, "fit"))
    ]
    nested_kinds = [
        classify_transformer(value, has_labels)[1]
        for value in fitted_values
        if hasattr(value, "fit")
    ]
    plain_values = [value for value in fitted_values if not hasattr(value, "fit")]
    own_kind: LearningKind = "statistic" if any(map(_has_floats, plain_values)) else "vocabulary"
    if not any(_has_floats(value) or np.iterable(value) for value in plain_values):
        own_kind = "nothing"
    elif has_labels and _is_label_parameter_read(fit, instructions):
        own_kind = "target" if any(map(_is_float_mapping, plain_values)) else "selection"
    return max([own_kind, *nested_kinds], key=_KINDS_BY_SEVERITY.index)


def _is_label_parameter_read(fit: Any, instructions: list[dis.Instruction]) -> bool:
    if not instructions or fit.__code__.co_argcount < 3:
        return False
    label_parameter = fit.__code__.co_varnames[2]
    loads = (
        instruction.argval
        for instruction in instructions
        if "LOAD" in instruction.opname
        and ("FAST" in instruction.opname or "DEREF" in instruction.opname)
    )
    return any(
        label_parameter in (names if isinstance(names, tuple) else (names,)) for names in loads
    )


def _has_floats(value: object) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set):
        return any(map(_has_floats, value))
    if hasattr(value, "__array__"):
        return np.issubdtype(np.asarray(value).dtype, np.floating)
    return isinstance(value, float) or hasattr(value, "transform")


def _is_float_mapping(value: object) -> bool:
    return (isinstance(value, Mapping) or hasattr(value, "iloc")) and _has_floats(value)
