"""Patches library functions and classes, regardless of import order, and restores them."""

import builtins
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, wraps
from multiprocessing.pool import Pool
from types import CodeType, FunctionType
from typing import Any

import joblib
from sklearn import metrics, model_selection, preprocessing
from sklearn.base import BaseEstimator

from leakguard.catalog.methods import SKLEARN_PREDICT_METHODS
from leakguard.runtime.base.user_code import is_user_file
from leakguard.runtime.watch import (
    cross_validation,
    keras_models,
    scoring,
    searches,
    torch_modules,
    training,
    transforming,
    workers,
)
from leakguard.runtime.watch.calls import (
    HANDLERS,
    UNWATCHED,
    CallHandler,
    HandlerGenerator,
    InterceptedCall,
    intercept_call,
)
from leakguard.runtime.watch.registry import record_estimator_copy

_PREDICT_METHODS = SKLEARN_PREDICT_METHODS | {"score"}
_ESTIMATOR_HANDLERS: dict[str, CallHandler] = {
    **dict.fromkeys(("fit", "partial_fit", "fit_transform"), training.handle_fit),
    **dict.fromkeys(_PREDICT_METHODS, scoring.handle_predict),
    "transform": transforming.handle_transform,
    "fit_resample": transforming.handle_resample,
}
# By qualified name, the classes that the watch does not import, and the handler of each method.
_HANDLER_NAMES_BY_CLASS = {
    "leakguard.runtime.harness.engine.jobs.HarnessJob": {
        "create_folds": "harness_folds",
        "run_folds": "harness_resamples",
    },
    "torch.nn.modules.module.Module": {"_call_impl": "forward"},
}
_KERAS_HANDLER_NAMES = {
    "fit": "keras_fit",
    "evaluate": "keras_evaluate",
    "predict": "keras_predict",
}
_PATCHED_METHODS = frozenset({*_ESTIMATOR_HANDLERS, "split"}).union(
    *_HANDLER_NAMES_BY_CLASS.values()
)
_CROSS_VALIDATION_FUNCTIONS = (
    "cross_validate",
    "cross_val_score",
    "cross_val_predict",
    "learning_curve",
    "validation_curve",
    "permutation_test_score",
)
_METRIC_MODULES = ("._classification", "._regression", "._ranking")
_PROTOCOL_METHODS = _PATCHED_METHODS | {"get_params", "get_n_splits"}
_ORIGINAL_ATTRIBUTE = "_leakguard_original"

# These descriptors bypass the metaclass, whose attribute lookup could run arbitrary code.
_get_namespace = vars(type)["__dict__"].__get__
_get_mro = vars(type)["__mro__"].__get__


def _handle_copy(call: InterceptedCall) -> HandlerGenerator:
    record_estimator_copy(call.args[0], call.recording)
    yield UNWATCHED


HANDLERS.update(
    _ESTIMATOR_HANDLERS,
    copy=_handle_copy,
    cross_validate=cross_validation.handle_cross_validation,
    harness_folds=cross_validation.handle_harness_folds,
    harness_resamples=cross_validation.handle_harness_resamples,
    forward=torch_modules.handle_forward,
    keras_evaluate=keras_models.handle_keras_predict,
    keras_fit=keras_models.handle_keras_fit,
    keras_predict=keras_models.handle_keras_predict,
    metric=scoring.handle_metric,
    other_process=workers.handle_worker_process,
    parallel=workers.handle_parallel,
    scale=transforming.handle_scale,
    submit=workers.handle_submit,
    train_test_split=transforming.handle_train_test_split,
)


class PatchStack(ExitStack):
    """The active patches. `apply_patches` installs them, and `close` removes them."""

    def apply_patches(self) -> None:
        for cls in _collect_classes():
            if not _get_namespace(cls).keys().isdisjoint(_PATCHED_METHODS):
                self._patch_class(cls)
        for name, function in _iter_watched_functions():
            self._patch_function(name, function)
        self._patch_attribute(BaseEstimator, "__getstate__", "copy")
        self._patch_attribute(joblib.Parallel, "__call__", "parallel")
        self._patch_attribute(ProcessPoolExecutor, "submit", "other_process")
        self._patch_attribute(Pool, "Process", "other_process")
        self._patch_attribute(ThreadPoolExecutor, "submit", "submit")
        for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
            self._patch_attribute(Pool, method, "submit")
        search_base_class = model_selection.GridSearchCV.__base__
        for attribute in searches.SEARCH_RESULT_ATTRIBUTES:
            setattr(search_base_class, attribute, searches.WatchedAttribute(attribute))
            self.callback(delattr, search_base_class, attribute)
        self.callback(setattr, builtins, "__build_class__", builtins.__build_class__)
        builtins.__build_class__ = _BuildClassHook(builtins.__build_class__, self._patch_class)

    def _patch_class(self, cls: type) -> None:
        qualified_name = f"{_get_namespace(cls).get('__module__')}.{cls.__name__}"
        for method, name in _HANDLER_NAMES_BY_CLASS.get(qualified_name, {}).items():
            self._patch_attribute(cls, method, name)
        if qualified_name.startswith("keras.src.backend.") and "evaluate" in _get_namespace(cls):
            for method, name in _KERAS_HANDLER_NAMES.items():
                self._patch_attribute(cls, method, name)
        names = frozenset() if _is_keras_model(cls) else _get_watched_methods(cls)
        for base in _get_mro(cls) if names else ():
            for name in _get_namespace(base).keys() & names:
                self._patch_attribute(base, name, name)

    def _patch_attribute(self, owner: object, attribute: str, name: str) -> None:
        original = vars(owner)[attribute]
        if type(original).__name__ == "_AvailableIfDescriptor":
            self._patch_attribute(original, "fn", name)
        elif isinstance(original, staticmethod) and name == "other_process":
            setattr(owner, attribute, staticmethod(_create_wrapper(name, original.__func__)))
            self.callback(setattr, owner, attribute, original)
        elif isinstance(original, FunctionType) and not _is_wrapper(original):
            setattr(owner, attribute, _create_wrapper(name, original))
            self.callback(_restore_attribute, owner, attribute, original)

    def _patch_function(self, name: str, function: FunctionType) -> None:
        """Replace the function inside its `validate_params` closure, which every alias calls."""
        inner = getattr(function, "__wrapped__", None)
        for cell in function.__closure__ or ():
            if cell.cell_contents is inner:
                cell.cell_contents = _create_wrapper(name, inner)
                cell.cell_contents.__signature__ = _get_signature(inner)
                self.callback(setattr, cell, "cell_contents", inner)


_get_signature = cache(inspect.signature)


def _create_wrapper(name: str, function: Any) -> Any:
    @wraps(function)
    def run_patched_call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if name == "forward" and torch_modules.is_compiling():
            return function(*args, **kwargs)
        return intercept_call(name, function, args, kwargs)

    setattr(run_patched_call, _ORIGINAL_ATTRIBUTE, function)
    return run_patched_call


def _is_wrapper(function: object) -> bool:
    """Return whether `function` comes from `_create_wrapper`.

    `wraps` copies `_ORIGINAL_ATTRIBUTE` to an outer wrapper too, but its `__wrapped__` differs.
    """
    return getattr(function, _ORIGINAL_ATTRIBUTE, None) is getattr(function, "__wrapped__", ...)


def _restore_attribute(owner: object, attribute: str, original: object) -> None:
    if _is_wrapper(vars(owner).get(attribute)):
        setattr(owner, attribute, original)


def _get_watched_methods(cls: type) -> frozenset[str]:
    defined_methods = {
        name for base in _get_mro(cls) for name in _get_namespace(base).keys() & _PROTOCOL_METHODS
    }
    if {"split", "get_n_splits"} <= defined_methods:
        return frozenset({"split"})
    can_fit = not defined_methods.isdisjoint({"fit", "fit_resample"})
    can_apply = not defined_methods.isdisjoint({*_PREDICT_METHODS, "transform"})
    if (
        (can_fit and "get_params" in defined_methods)
        or _is_mixin(cls)
        or (can_fit and can_apply and _is_user_class(cls))
    ):
        return frozenset(_ESTIMATOR_HANDLERS)
    return frozenset()


def _is_keras_model(cls: type) -> bool:
    modules = (_get_namespace(base).get("__module__") for base in _get_mro(cls))
    return "keras.src.trainers.trainer" in modules


def _is_mixin(cls: type) -> bool:
    """Return whether `cls` has an estimator as a direct subclass, which inherits its methods."""
    subclasses: list[type] = type.__subclasses__(cls)
    return any(BaseEstimator in _get_mro(subclass) for subclass in subclasses)


def _is_user_class(cls: type) -> bool:
    functions = (value for value in _get_namespace(cls).values() if isinstance(value, FunctionType))
    return any(is_user_file(function.__code__.co_filename) for function in functions)


def _collect_classes() -> list[type]:
    classes_by_id: dict[int, type] = {}
    pending = [object]
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in classes_by_id:
                classes_by_id[id(cls)] = cls
                pending.append(cls)
    return list(classes_by_id.values())


def _iter_watched_functions() -> Iterator[tuple[str, FunctionType]]:
    yield "train_test_split", model_selection.train_test_split
    yield "scale", preprocessing.scale
    for name in _CROSS_VALIDATION_FUNCTIONS:
        yield "cross_validate", getattr(model_selection, name)
    for name in metrics.__all__:
        function = getattr(metrics, name)
        is_metric = inspect.isfunction(function) and function.__module__.endswith(_METRIC_MODULES)
        if is_metric and name != "auc":  # `auc` takes a curve, not labels.
            yield "metric", function


class _BuildClassHook:
    """A replacement for `__build_class__` that patches estimators defined or imported later."""

    def __init__(
        self, build_class: Callable[..., Any], patch_class: Callable[[type], None]
    ) -> None:
        self._build_class = build_class
        self._patch_class = patch_class

    # Metaclasses such as pydantic's read their caller's frame. As a property, `__call__` can
    # return the original builtin, which adds no frame, when the caller defines no estimator.
    @property
    def __call__(self) -> Callable[..., Any]:
        caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        bodies = (value for value in caller.f_code.co_consts if isinstance(value, CodeType))  # type: ignore[union-attr]
        if any(_has_watched_methods(body) for body in bodies):
            return self._build_patched_class
        return self._build_class

    def _build_patched_class(self, *args: Any, **kwargs: Any) -> Any:
        cls = self._build_class(*args, **kwargs)
        if isinstance(cls, type):
            self._patch_class(cls)
        return cls


def _has_watched_methods(body: CodeType) -> bool:
    return not body.co_flags & inspect.CO_NEWLOCALS and not _PATCHED_METHODS.isdisjoint(
        body.co_names
    )
