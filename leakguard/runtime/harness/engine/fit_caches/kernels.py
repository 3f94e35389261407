"""Shares one RBF kernel matrix between support vector machines, with identical results.

libsvm computes each entry from dot products, and rounds it to single precision. A matrix product
is much faster but differs in the last bits, so each entry whose rounding it might change is
recomputed with libsvm's operations.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import ddot

from leakguard.runtime.harness.engine.fit_caches.base import FitCache

Array = NDArray[np.float64]

_MAX_KERNEL_CELLS = 2**21  # 16 MiB
_CHUNK_CELLS = 2**14
# Above this relative error, too many entries would have to be recomputed.
_MAX_RELATIVE_ERROR = 1e-10
_EPSILON = float(np.finfo(float).eps)


class RbfKernelCache(FitCache):
    method_name = "_dense_fit"
    free_parameters = ("C", "class_weight", "epsilon", "nu", "coef0", "degree")

    def __init__(self) -> None:
        self._features: Array | None = None
        self._kernel: Array | None = None
        self._test_kernels: list[tuple[Array, Array]] = []

    @staticmethod
    def is_applicable(estimator: Any) -> bool:
        # `probability=True` predicts during the fit, and so reads the kernel in double precision.
        return estimator.kernel == "rbf" and getattr(estimator, "probability", False) in (
            False,
            "deprecated",
        )

    def call_method(
        self, model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        X, y, sample_weight, solver_type, _ = args
        # libsvm drops the rows with a weight of 0, and then numbers the support vectors anew.
        if self._features is None and sample_weight.all():
            self._features, self._kernel = X, _compute_training_kernel(X, model._gamma)
        if self._kernel is None:
            return original(*args, **kwargs)
        original(self._kernel, y, sample_weight, solver_type, "precomputed", **kwargs)
        model.support_vectors_ = X[model.support_]
        return None

    def accelerate_prediction(self, model: Any) -> None:
        if self._kernel is not None and hasattr(model, "classes_"):
            model._dense_predict = partial(self._predict_class_indices, copy(model))

    def _predict_class_indices(self, model: Any, X: Array) -> Any:
        """Predict from a shared kernel, unless its rounding error could change a vote."""
        assert self._features is not None
        if len(X) * len(self._features) > _MAX_KERNEL_CELLS:
            return model._dense_predict(X)
        kernel = self._get_test_kernel(X, model._gamma)
        relative_error = _bound_relative_error(X, self._features, model._gamma)
        max_error = np.abs(model._dual_coef_).sum() * (
            relative_error + 2 * _EPSILON * len(model.support_)
        )
        decisions = _compute_pairwise_decisions(model, kernel)
        if not np.abs(decisions).min() > max_error:
            return model._dense_predict(X)
        # Each pair of classes has one vote, and the first class wins a tie.
        votes = np.where(decisions > 0, *np.triu_indices(len(model.classes_), 1))
        counts = [(votes == index).sum(axis=1) for index in range(len(model.classes_))]
        return np.argmax(counts, axis=0)

    def _get_test_kernel(self, X: Array, gamma: float) -> Array:
        assert self._features is not None
        for rows, kernel in self._test_kernels:
            if np.array_equal(rows, X):
                return kernel
        kernel = _compute_kernel(X, self._features, gamma)
        self._test_kernels = [*self._test_kernels[-1:], (X, kernel)]
        return kernel


def _compute_pairwise_decisions(model: Any, kernel: Array) -> Array:
    """Return libsvm's decision value for each row and pair of classes, up to rounding error."""
    boundaries = np.cumsum(model._n_support)[:-1]
    supports = np.split(model.support_, boundaries)
    coefficients = np.split(model._dual_coef_, boundaries, axis=1)
    # sums[i, j] is the contribution of class i's support vectors against its j-th other class.
    sums = np.array([a @ kernel[:, rows].T for a, rows in zip(coefficients, supports, strict=True)])
    first, second = np.triu_indices(len(supports), 1)
    return np.asarray((sums[first, second - 1] + sums[second, first]).T + model._intercept_)


def _compute_squared_norms(X: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", X, X))


def _bound_relative_error(left: Array, right: Array, gamma: float) -> float:
    """Bound the relative difference between any two evaluations of one entry of the kernel."""
    magnitude = _compute_squared_norms(left).max() + _compute_squared_norms(right).max()
    return float(_EPSILON * (gamma * magnitude * (2 * left.shape[1] + 8) + 8))


def _compute_kernel(left: Array, right: Array, gamma: float) -> Array:
    kernel: Array = left @ right.T
    kernel *= 2
    kernel -= _compute_squared_norms(left)[:, None]
    kernel -= _compute_squared_norms(right)
    kernel *= gamma
    np.exp(kernel, out=kernel)
    return kernel


def _compute_training_kernel(X: Array, gamma: float) -> Array | None:
    """Return a kernel that rounds to libsvm's, or None if it is too large or too inaccurate."""
    relative_error = _bound_relative_error(X, X, gamma)
    if len(X) ** 2 > _MAX_KERNEL_CELLS or not relative_error <= _MAX_RELATIVE_ERROR:
        return None
    kernel = _compute_kernel(X, X, gamma)
    cells = kernel.reshape(-1)
    for start in range(0, len(cells), _CHUNK_CELLS):
        chunk = cells[start : start + _CHUNK_CELLS]
        lower, upper = ((chunk * (1 + sign * relative_error)).astype("f4") for sign in (-1, 1))
        for index in np.flatnonzero(lower != upper).tolist():
            first, second = (X[row] for row in divmod(start + index, len(X)))
            distance = ddot(first, first) + ddot(second, second) - 2 * ddot(first, second)
            chunk[index] = math.exp(-gamma * distance)
    np.fill_diagonal(kernel, 1)  # libsvm reads the diagonal in double precision.
    return kernel
