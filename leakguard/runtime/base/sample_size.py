"""The effective sample size of a score: how many independent observations it depends on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakguard.catalog.metrics import Support
from leakguard.runtime.base.folds import Fold, Indices, LeaveOneOutFolds


def get_tested_indices(folds: Sequence[Fold]) -> Indices:
    """Return the sorted indices of the rows that at least one of `folds` tests."""
    if isinstance(folds, LeaveOneOutFolds):
        return np.arange(len(folds))
    return np.unique(np.concatenate([fold.test for fold in folds]))


def compute_effective_sample_size(
    support: Support,
    folds: Sequence[Fold],
    *,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    positive_label: Any = None,
    predicted_positive_count: float | None = None,
) -> float:
    """Return the number of independent trials that a metric with `support` has on `folds`.

    `labels` (classes), `groups` and `weights` have one value for each row of the data set. A group
    is one trial, because its rows may be perfectly correlated. Unequal group sizes and weights
    lower the count by Kish's formula. Without `positive_label` or `predicted_positive_count`, a
    metric that needs it is counted on the rarest class.
    """
    indices = get_tested_indices(folds)
    row_weights = np.ones(len(indices)) if weights is None else np.asarray(weights)[indices]
    unit_indices = (
        np.arange(len(indices))
        if groups is None
        else np.unique(np.asarray(groups)[indices], return_inverse=True)[1]
    )
    total_size = _compute_kish_size(unit_indices, row_weights)
    if support == "rows" or labels is None or np.size(labels) != np.shape(labels)[0]:
        return total_size
    if support == "predicted positives" and predicted_positive_count is not None:
        return max(1.0, min(predicted_positive_count, total_size))
    classes, class_indices = np.unique(np.ravel(labels)[indices], return_inverse=True)
    sizes = {
        label: _compute_kish_size(unit_indices, row_weights * (class_indices == class_index))
        for class_index, label in enumerate(classes.tolist())
    }
    if support == "classes":  # The variance of a mean of one proportion for each class.
        return min(total_size, len(sizes) ** 2 / sum(1 / size for size in sizes.values()))
    rarest_size = min(sizes.values())
    return sizes.get(positive_label, rarest_size) if support == "positives" else rarest_size


def _compute_kish_size(unit_indices: Indices, row_weights: NDArray[Any]) -> float:
    unit_weights = np.bincount(unit_indices, row_weights)
    return float(unit_weights.sum() ** 2 / (unit_weights**2).sum()) if unit_weights.any() else 1.0
