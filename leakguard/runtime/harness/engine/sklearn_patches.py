"""Shortens scikit-learn's set-up for each fit, which can take longer than a fit on few rows.

Each patch returns the same value as the helper that it replaces, and takes effect only in a thread
that is inside `patch_sklearn_helpers`. A helper that a release of scikit-learn lacks is skipped.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from sklearn import get_config
from sklearn.base import BaseEstimator

Function = Callable[..., Any]


def _memoise_for_arrays(function: Function) -> Function:
    """Memoise `function` for calls whose arguments are all plain numpy arrays."""
    results_by_count: dict[int, Any] = {}

    def call_function(*args: Any, **kwargs: Any) -> Any:
        for argument in args:
            if type(argument) is not np.ndarray:
                return function(*args, **kwargs)
        if kwargs or get_config()["array_api_dispatch"]:
            return function(*args, **kwargs)
        if len(args) not in results_by_count:
            results_by_count[len(args)] = function(*args)
        return results_by_count[len(args)]

    return call_function


def _memoise_parameter_names(get_names: Function) -> Function:
    get_cached_names = cache(get_names)
    return lambda cls: list(get_cached_names(cls))


def _skip_numpy_transfer(move_to: Function) -> Function:
    def move_arrays(*arrays: Any, xp: Any, device: Any) -> Any:
        if xp is np and len(arrays) == 1 and type(arrays[0]) is np.ndarray:
            return arrays[0]
        return move_to(*arrays, xp=xp, device=device)

    return move_arrays


def _skip_weight_validation(check_weights: Function) -> Function:
    """Return valid float64 weights unchanged. An ensemble validates them again for each tree."""

    def get_valid_weights(weights: Any, X: Any, **kwargs: Any) -> Any:
        is_valid = (
            kwargs == {"dtype": np.float64}
            and type(weights) is type(X) is np.ndarray
            and weights.dtype == np.float64
            and weights.shape == X.shape[:1]
            and weights.flags.c_contiguous
            and 0 < weights.sum() < np.inf
        )
        return weights if is_valid else check_weights(weights, X, **kwargs)

    return get_valid_weights


class _ConstantSeedSequence(ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [1] * n_words


def _skip_entropy_hashing(check_random_state: Function) -> Function:
    """Skip the state that `RandomState(seed)` derives from system entropy and then overwrites."""

    def create_random_state(seed: Any) -> Any:
        if not isinstance(seed, int | np.integer):
            return check_random_state(seed)
        random_state = np.random.RandomState(np.random.MT19937(_ConstantSeedSequence()))  # type: ignore[arg-type]
        random_state.seed(seed)
        return random_state

    return create_random_state


# No module may import one of these names from the module listed here: if that import ran during a
# fold, it would keep the patch.
_PATCHES: tuple[tuple[str, str, Callable[[Function], Function]], ...] = (
    ("sklearn.utils.validation", "_nw_into_df_or_series", _memoise_for_arrays),
    ("sklearn.linear_model._linear_loss", "get_namespace_and_device", _memoise_for_arrays),
    ("sklearn.linear_model._linear_loss", "move_to", _skip_numpy_transfer),
    ("sklearn.ensemble._forest", "check_random_state", _skip_entropy_hashing),
    ("sklearn.tree._classes", "check_random_state", _skip_entropy_hashing),
    ("sklearn.tree._classes", "_check_sample_weight", _skip_weight_validation),
    ("sklearn.externals.array_api_compat.common._aliases", "_unique_kwargs", cache),
)


class _ThreadState(threading.local):
    depth = 0
    """The number of nested `patch_sklearn_helpers` blocks in this thread."""


_THREAD_STATE = _ThreadState()


@contextmanager
def _patch_attribute(owner: Any, name: str, wrap: Callable[[Function], Function]) -> Iterator[None]:
    attribute = getattr(owner, "__dict__", {}).get(name)
    if attribute is None:
        yield
        return
    is_classmethod = isinstance(attribute, classmethod)
    original = attribute.__func__ if is_classmethod else attribute
    patched = wrap(original)

    def dispatch_by_thread(*args: Any, **kwargs: Any) -> Any:
        return (patched if _THREAD_STATE.depth else original)(*args, **kwargs)

    replacement = classmethod(dispatch_by_thread) if is_classmethod else dispatch_by_thread
    try:
        setattr(owner, name, replacement)
        yield
    finally:
        if vars(owner).get(name) is replacement:  # Otherwise other code has patched it since.
            setattr(owner, name, attribute)


class _SharedPatches:
    """Patches that stay installed while any thread is inside `patch_sklearn_helpers`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._patches = ExitStack()

    def acquire(self, user: object) -> None:
        with self._lock:
            self._users.add(user)
            if len(self._users) == 1:
                for owner, name, wrap in (
                    (BaseEstimator, "_get_param_names", _memoise_parameter_names),
                    *((sys.modules.get(module), name, wrap) for module, name, wrap in _PATCHES),
                ):
                    self._patches.enter_context(_patch_attribute(owner, name, wrap))

    def release(self, user: object) -> None:
        """Undo `acquire`, even if that call failed part-way."""
        with self._lock:
            self._users.discard(user)
            if not self._users:
                self._patches.close()


_SHARED_PATCHES = _SharedPatches()


@contextmanager
def patch_sklearn_helpers() -> Iterator[None]:
    user, previous_depth = object(), _THREAD_STATE.depth
    try:
        _SHARED_PATCHES.acquire(user)
        _THREAD_STATE.depth = previous_depth + 1
        yield
    finally:
        _THREAD_STATE.depth = previous_depth
        _SHARED_PATCHES.release(user)
