"""Leave-one-out for least squares and ridge regression from a single fit.

A row's leave-one-out residual is e / (1 - h), where e is its residual and h is its leverage.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from leakguard.runtime.harness.engine.jobs import HarnessJob
from leakguard.runtime.harness.engine.sklearn_names import get_sklearn_class_name
from leakguard.runtime.harness.engine.steps import iter_pipeline_steps

Array = NDArray[np.float64]

# A solver drops the directions whose singular value is below some fraction of the largest. Below
# the first ratio a direction is always dropped; above the second it is always retained.
_MAX_DROPPED_SINGULAR_RATIO = 1e-14
_MIN_RETAINED_SINGULAR_RATIO = 2e-6
_MIN_LEVERAGE_SLACK = 1e-6


def compute_leave_one_out_predictions(job: HarnessJob) -> Array | None:
    """Return a row of predictions for each row, or None if they might differ from refitting."""
    *earlier_steps, last_step = job.plan.steps
    if job.dataset.weights is not None or not _is_least_squares(last_step.estimator):
        return None
    if not all(_is_stateless(step.estimator) for step in earlier_steps):
        return None
    fitted = job.fit_on_all_rows()
    *transformers, model = (step for _, step in iter_pipeline_steps(fitted))
    dataset = job.dataset
    for step, transformer in zip(earlier_steps, transformers, strict=True):
        dataset = step.transform_dataset(transformer, dataset)
    if issparse(dataset.X) or np.asarray(dataset.X).dtype == np.float32:
        return None  # With sparse or float32 input, the solution is only approximate.
    leverage = _compute_leverage(np.asarray(dataset.X, dtype=float), model)
    if leverage is None:
        return None
    y = np.asarray(dataset.y, dtype=float).reshape(len(dataset), -1)
    residuals = y - np.reshape(model.predict(dataset.X), y.shape)
    return np.asarray(y - residuals / (1 - leverage)[:, None])


def _is_least_squares(model: Any) -> bool:
    if get_sklearn_class_name(model) == "Ridge":
        has_direct_solver = model.solver in ("auto", "cholesky", "svd")
        return has_direct_solver and np.ndim(model.alpha) == 0 and not model.positive
    return get_sklearn_class_name(model) == "LinearRegression" and not model.positive


def _is_stateless(step: Any) -> bool:
    if get_sklearn_class_name(step) == "FunctionTransformer":
        # Any other function might aggregate over rows, as `X - X.mean(axis=0)` does.
        return step.func is None or isinstance(step.func, np.ufunc)
    return get_sklearn_class_name(step) in ("PolynomialFeatures", "Normalizer", "Binarizer")


def _compute_leverage(X: Array, model: Any) -> Array | None:
    """Return the diagonal of the hat matrix, or None if removing a row could change the rank."""
    centred = X - X.mean(axis=0) if model.fit_intercept else X
    left_vectors, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    penalty = float(getattr(model, "alpha", 0))
    if penalty > 0:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
    else:
        shrinkage = singular_values > _MAX_DROPPED_SINGULAR_RATIO * singular_values.max()
    leverage: Array = left_vectors**2 @ shrinkage + model.fit_intercept / len(X)
    slack = 1 - leverage.max()
    if slack < _MIN_LEVERAGE_SLACK or not shrinkage.any():
        return None
    if penalty == 0:
        # Without one row, a singular value shrinks by at most a factor of sqrt(1 - h).
        min_singular_ratio = (
            singular_values[shrinkage].min() * np.sqrt(slack) / singular_values.max()
        )
        if min_singular_ratio < max(_MIN_RETAINED_SINGULAR_RATIO, getattr(model, "tol", 0)):
            return None
        if get_sklearn_class_name(model) == "Ridge" and not shrinkage.all():
            return None
    return leverage
