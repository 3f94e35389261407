"""A validated data set: the features, and every other array with one value per row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import indexable
from sklearn.utils.multiclass import type_of_target

from leakguard.runtime.base.errors import HarnessError
from leakguard.runtime.base.folds import Fold, Indices
from leakguard.runtime.data.containers import count_rows, find_missing, take_rows


@dataclass(frozen=True, eq=False)
class Dataset:
    X: Any
    y: Any = None
    weights: NDArray[np.float64] | None = None
    groups: NDArray[Any] | None = None
    original_indices: Indices | None = None
    """In a bootstrap sample, the index of the row that each row is a copy of."""
    is_time_ordered: bool = False
    """Whether the rows are a time series, so that no split may train on later rows."""
    time_gap: int = 0
    """In a time series, the number of rows to leave out between training and test rows."""

    def __len__(self) -> int:
        return count_rows(self.X)

    def take_rows(self, indices: Indices, *, columns: Indices | None = None) -> Dataset:
        X = take_rows(self.X, indices) if columns is None else self.X[np.ix_(indices, columns)]
        row_arrays = (self.y, self.weights, self.groups, self.original_indices)
        y, weights, groups, original_indices = (take_rows(values, indices) for values in row_arrays)
        return Dataset(X, y, weights, groups, original_indices, self.is_time_ordered, self.time_gap)

    def split_by_folds(
        self, folds: Sequence[Fold], *, is_pairwise: bool
    ) -> tuple[Dataset, list[Dataset]]:
        """Return the training subset, which all `folds` have in common, and each test subset.

        With `is_pairwise`, `X` is a precomputed kernel: only the training rows' columns are kept.
        """
        if is_pairwise and getattr(self.X, "shape", None) != (len(self), len(self)):
            raise HarnessError("a precomputed kernel or distance matrix X must be a square array")
        columns = folds[0].train if is_pairwise else None
        train = self.take_rows(folds[0].train, columns=columns)
        return train, [self.take_rows(fold.test, columns=columns) for fold in folds]

    def replace_features(self, X: Any) -> Dataset:
        return replace(self, X=X)

    def has_copies(self) -> bool:
        return self.original_indices is not None and bool(
            np.bincount(self.original_indices).max() > 1
        )

    def convert_copies_to_weights(self) -> Dataset:
        """Return the distinct rows of a bootstrap sample, weighted by how often each was drawn."""
        assert self.original_indices is not None
        _, first_indices, inverse_indices = np.unique(
            self.original_indices, return_index=True, return_inverse=True
        )
        return replace(
            self.take_rows(first_indices),
            weights=np.bincount(inverse_indices, self.weights).astype(float),
        )

    def has_classes(self) -> bool:
        return self.y is not None and type_of_target(self.y) in ("binary", "multiclass")

    def get_group_indices(self) -> Indices:
        """Return the index of each row's independent unit: its group, or else the row itself."""
        if self.groups is None:
            return np.arange(len(self))
        return np.unique(self.groups, return_inverse=True)[1]


def create_dataset(
    X: Any, y: Any = None, *, groups: Any = None, sample_weight: Any = None
) -> Dataset:
    optional_arrays = {"y": y, "groups": groups, "sample_weight": sample_weight}
    provided_arrays = {
        name: values for name, values in optional_arrays.items() if values is not None
    }
    validate_lengths({"X": X, **provided_arrays})
    for name, values in provided_arrays.items():
        reject_missing_values(name, values)
    if groups is not None:
        groups = np.asarray(groups)
        if groups.ndim != 1:
            raise HarnessError(f"groups must hold one value per row, but has shape {groups.shape}")
        if groups.dtype == object and len({isinstance(group, str) for group in groups}) > 1:
            raise HarnessError("groups mixes text with other values: give them all one type")
    if sample_weight is not None:
        sample_weight = np.asarray(sample_weight, dtype=float)
        if sample_weight.ndim != 1 or sample_weight.min() < 0 or not sample_weight.any():
            raise HarnessError("sample_weight must hold one non-negative weight per row, not all 0")
    X, y = indexable(X, y)
    return Dataset(X, y, sample_weight, groups)


def validate_lengths(columns: dict[str, Any]) -> None:
    lengths = {}
    for name, values in columns.items():
        if isinstance(values, str | dict) or not hasattr(values, "__len__"):
            raise HarnessError(
                f"{name} must be an array, table or list, not {type(values).__name__}"
            )
        lengths[name] = count_rows(values)
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length} rows" for name, length in lengths.items())
        raise HarnessError(f"inconsistent lengths: {counts}")
    if (length := max(lengths.values())) < 2:
        raise HarnessError(f"at least 2 rows are needed, but there are {length}")


def reject_missing_values(name: str, values: Any) -> None:
    if issparse(values):
        return
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # numpy converts a NaN among strings to "nan".
        array = np.asarray(values, dtype=object)
    if array.dtype.kind in "fmM":
        missing_mask = ~np.isfinite(array)
    elif array.dtype.kind == "O":
        missing_mask = find_missing(array)
    else:
        return
    if missing_mask.any():
        raise HarnessError(
            f"{name} is missing (NaN) or infinite in {missing_mask.sum()} of {missing_mask.size} "
            f"values, first in row {np.argwhere(missing_mask)[0, 0]}: drop or impute those rows"
        )
