"""Derives a PCA with fewer components from one complete decomposition."""

from typing import Any

import numpy as np

_SLICED_ATTRIBUTES = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
)
# Up to this size, `svd_solver="auto"` selects a solver without regard to `n_components`.
_MAX_AUTO_FULL_SIZE = 500


def has_complete_decomposition(estimator: Any, shape: tuple[int, ...] | None) -> bool:
    """Return whether a PCA decomposes data of `shape` completely, whatever its `n_components`."""
    if estimator.svd_solver != "auto" or shape is None:
        return estimator.svd_solver in ("full", "covariance_eigh")
    is_tall = shape[-1] <= 1000 and shape[0] >= 10 * shape[-1]
    return is_tall or max(shape) <= _MAX_AUTO_FULL_SIZE


def truncate_components(model: Any) -> bool:
    if model._fit_svd_solver not in ("full", "covariance_eigh"):
        return False
    model.n_components_ = model.n_components
    for name in _SLICED_ATTRIBUTES:
        setattr(model, name, np.array(getattr(model, name)[: model.n_components]))
    return True


def slice_scores(model: Any, largest_scores: Any) -> Any | None:
    """Return what `model.fit_transform` would, or None if `model.transform` gives the same."""
    return largest_scores[:, : model.n_components] if model._fit_svd_solver == "full" else None
