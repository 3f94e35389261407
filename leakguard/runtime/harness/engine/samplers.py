"""Tracks rows through an imbalanced-learn sampler, which may drop, copy or synthesise them."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leakguard.runtime.base.folds import Indices
from leakguard.runtime.data.dataset import Dataset

SYNTHETIC_ROW_INDEX = -1


def find_source_indices(sampler: Any, original: Dataset, resampled: Dataset) -> Indices:
    """Return the index in `original` of each row of `resampled`, or `SYNTHETIC_ROW_INDEX`."""
    if len(getattr(sampler, "sample_indices_", ())) == len(resampled):
        return np.asarray(sampler.sample_indices_)
    indices_by_key: dict[Hashable, list[int]] = {}
    for index, key in enumerate(_iter_row_keys(original)):
        indices_by_key.setdefault(key, []).append(index)
    queues = {key: iter(indices) for key, indices in indices_by_key.items()}
    return np.array(
        [next(queues.get(key, iter(())), SYNTHETIC_ROW_INDEX) for key in _iter_row_keys(resampled)]
    )


def build_resampled_dataset(sampler: Any, original: Dataset, X: Any, y: Any) -> Dataset:
    """Return the sampler's output `X`, `y` as a dataset with weights and groups.

    A copied row keeps its weight and group. A synthetic row gets the mean weight of its class and a
    new group.
    """
    resampled = Dataset(X, y)
    if original.weights is None and original.groups is None and original.original_indices is None:
        return resampled
    source_indices = find_source_indices(sampler, original, resampled)
    synthetic_mask = source_indices == SYNTHETIC_ROW_INDEX

    def resample_ids(values: Any) -> Indices | None:
        if values is None:
            return None
        codes = np.unique(values, return_inverse=True)[1]
        result: Indices = np.where(
            synthetic_mask, codes.max() + np.cumsum(synthetic_mask), codes[source_indices]
        )
        return result

    weights = None
    if original.weights is not None:
        weights = original.weights[source_indices]
        original_labels, resampled_labels = np.ravel(original.y), np.ravel(y)
        for label in np.unique(resampled_labels[synthetic_mask]):
            weights[synthetic_mask & (resampled_labels == label)] = original.weights[
                original_labels == label
            ].mean()
    return Dataset(
        X, y, weights, resample_ids(original.groups), resample_ids(original.original_indices)
    )


def _iter_row_keys(dataset: Dataset) -> Iterator[Hashable]:
    labels = np.asarray(dataset.y).reshape(len(dataset), -1).tolist()
    if issparse(dataset.X):
        matrix = dataset.X.tolil()
        features = (
            tuple(zip(*row, strict=True)) for row in zip(matrix.rows, matrix.data, strict=True)
        )
    else:
        features = (tuple(row.tolist()) for row in np.asarray(dataset.X).reshape(len(dataset), -1))
    return ((*label, *row) for label, row in zip(labels, features, strict=True))
