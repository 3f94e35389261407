"""Shares one Gram matrix between all `alpha` values in a grid of ridge regressions."""

from copy import copy
from typing import Any

import numpy as np
from scipy import linalg

from leakguard.runtime.data.dataset import Dataset


class SharedGram:
    """A `ModelAdjuster` that repeats the arithmetic of the Cholesky solver.

    It is used only if it reproduces the coefficients of `largest_model` bit for bit.
    """

    def __init__(self, largest_model: Any, dataset: Dataset) -> None:
        X, y = dataset.X, np.asarray(dataset.y)
        self._is_usable = type(X) is np.ndarray and X.dtype == np.float64
        self._is_usable &= y.ndim == 1 and dataset.weights is None
        if not self._is_usable:
            return
        y = y.astype(float)
        self._X_mean = X.mean(axis=0) if largest_model.fit_intercept else np.zeros(X.shape[1])
        self._y_mean = y.mean() if largest_model.fit_intercept else 0.0
        X, target = X - self._X_mean, (y - self._y_mean)[:, None]
        self._wide_features = X if X.shape[1] > X.shape[0] else None
        self._gram = X.T @ X if self._wide_features is None else X @ X.T
        self._target = X.T @ target if self._wide_features is None else target
        recomputed = copy(largest_model)
        self._is_usable = (
            self(recomputed)
            and np.array_equal(recomputed.coef_, largest_model.coef_)
            and recomputed.intercept_ == largest_model.intercept_
        )

    def __call__(self, model: Any) -> bool:
        if not self._is_usable:
            return False
        penalised = self._gram.copy()
        penalised.flat[:: len(penalised) + 1] += model.alpha
        try:
            solution = linalg.solve(penalised, self._target, assume_a="pos", overwrite_a=True)
        except linalg.LinAlgError:
            return False
        model.coef_ = (
            solution if self._wide_features is None else self._wide_features.T @ solution
        ).ravel()
        model.intercept_ = self._y_mean - self._X_mean @ model.coef_
        return True
